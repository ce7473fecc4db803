/* atomic.h: the atomic operations, as a CPU applies them. */
#ifndef SL_RMA_ATOMIC_H
#define SL_RMA_ATOMIC_H

#include "request/request.h"

/* The bytes that one call may update. Its operands are copied if it has to wait. */
#define SL_ATOMIC_MAX (64 * SL_KIB)

/* An element's size, or 0 if there is no such operation on such a type. */
static inline size_t sl_atomic_size(uint32_t op, uint32_t type)
{
	const uint32_t bitwise = 1U << SLUICE_OP_OR | 1U << SLUICE_OP_AND | 1U << SLUICE_OP_XOR |
	                         1U << SLUICE_OP_MASKED_SWAP;

	if (op > SLUICE_OP_MASKED_SWAP || type > SLUICE_DOUBLE)
		return 0;
	if (type < SLUICE_FLOAT)
		return (size_t)1 << type / 2;
	return bitwise >> op & 1 ? 0 : type == SLUICE_FLOAT ? sizeof(float) : sizeof(double);
}

/* The arrays that an operation takes: none, the operands, or those and the values to compare. */
static inline size_t sl_atomic_inputs(uint32_t op)
{
	return op == SLUICE_OP_LOAD ? 0 : op >= SLUICE_OP_COMPARE_SWAP ? 2 : 1;
}

/* Whether one work request does it. */
static inline bool sl_atomic_suits_adapter(uint32_t op, uint32_t type, size_t length)
{
	return (type == SLUICE_INT64 || type == SLUICE_UINT64) && length == sizeof(uint64_t) &&
	       (op == SLUICE_OP_ADD || op == SLUICE_OP_LOAD || op == SLUICE_OP_COMPARE_SWAP);
}

/* Updates an aligned array, element by element. The access's own arrays may be unaligned. */
void sl_atomic_apply(const struct sl_access *access, void *target);

#endif
