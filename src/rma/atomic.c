/* atomic.c: every operation is one atomic instruction, or a loop around a compare-and-swap. */
#include "rma/atomic.h"

#include <string.h>

/* An element travels in the low bytes of 64 bits. */
union element {
	uint64_t bits;
	float single;
	double real;
};

static double real_of(uint32_t type, uint64_t bits)
{
	union element element = { bits };

	return type == SLUICE_FLOAT ? element.single : element.real;
}

/* Neither holds of a NaN. */
static bool is_below(uint32_t type, uint64_t left, uint64_t right)
{
	uint64_t sign;

	if (type >= SLUICE_FLOAT)
		return real_of(type, left) < real_of(type, right);
	/* With their sign bits flipped, signed integers compare as unsigned ones do. */
	sign = type % 2 ? 0 : UINT64_C(1) << ((8U << type / 2) - 1);
	return (left ^ sign) < (right ^ sign);
}

static bool is_equal(uint32_t type, uint64_t left, uint64_t right)
{
	return type >= SLUICE_FLOAT ? real_of(type, left) == real_of(type, right) : left == right;
}

/* Rounding a float's sum or product through a double gives the same float. */
static uint64_t bits_of(uint32_t type, double value)
{
	union element element = { 0 };

	if (type == SLUICE_FLOAT)
		element.single = (float)value;
	else
		element.real = value;
	return element.bits;
}

/* The new value, for the operations that no one instruction does. An add is of reals. */
static uint64_t combine(uint32_t op, uint32_t type, uint64_t old, uint64_t operand,
                        uint64_t compare)
{
	bool real = type >= SLUICE_FLOAT;
	uint64_t one = real ? bits_of(type, 1) : 1;

	switch (op) {
	case SLUICE_OP_ADD:
		return bits_of(type, real_of(type, old) + real_of(type, operand));
	case SLUICE_OP_MULTIPLY:
		return real ? bits_of(type, real_of(type, old) * real_of(type, operand))
		            : old * operand;
	case SLUICE_OP_LOGICAL_OR:
		return is_equal(type, old, 0) && is_equal(type, operand, 0) ? 0 : one;
	case SLUICE_OP_LOGICAL_AND:
		return is_equal(type, old, 0) || is_equal(type, operand, 0) ? 0 : one;
	case SLUICE_OP_LOGICAL_XOR:
		return is_equal(type, old, 0) == is_equal(type, operand, 0) ? 0 : one;
	case SLUICE_OP_OR:
		return old | operand;
	case SLUICE_OP_AND:
		return old & operand;
	case SLUICE_OP_XOR:
		return old ^ operand;
	case SLUICE_OP_MIN:
		return is_below(type, operand, old) ? operand : old;
	case SLUICE_OP_MAX:
		return is_below(type, old, operand) ? operand : old;
	case SLUICE_OP_COMPARE_SWAP_NE:
		return is_equal(type, compare, old) ? old : operand;
	case SLUICE_OP_COMPARE_SWAP_LE:
		return is_below(type, compare, old) || is_equal(type, compare, old) ? operand : old;
	case SLUICE_OP_COMPARE_SWAP_LT:
		return is_below(type, compare, old) ? operand : old;
	case SLUICE_OP_COMPARE_SWAP_GE:
		return is_below(type, old, compare) || is_equal(type, compare, old) ? operand : old;
	case SLUICE_OP_COMPARE_SWAP_GT:
		return is_below(type, old, compare) ? operand : old;
	default: /* SLUICE_OP_MASKED_SWAP */
		return (operand & compare) | (old & ~compare);
	}
}

#define CAS(word, old, value)                                                       \
	__atomic_compare_exchange_n(word, old, (__typeof__(*(word)))(value), false, \
	                            __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)

#define DEFINE_APPLY(bits)                                                                         \
	static void apply_##bits(const struct sl_access *access, uint##bits##_t *word)             \
	{                                                                                          \
		uint32_t op = access->op, type = access->type;                                     \
                                                                                                   \
		for (size_t at = 0; at < access->length; at += sizeof(*word), word++) {            \
			uint##bits##_t operand = 0, compare = 0, old;                              \
                                                                                                   \
			if (op != SLUICE_OP_LOAD)                                                  \
				memcpy(&operand, access->operand + at, sizeof(operand));           \
			if (sl_atomic_inputs(op) > 1)                                              \
				memcpy(&compare, access->compare + at, sizeof(compare));           \
			if (op == SLUICE_OP_ADD && type < SLUICE_FLOAT) {                          \
				old = __atomic_fetch_add(word, operand, __ATOMIC_SEQ_CST);         \
			} else if (op == SLUICE_OP_SWAP) {                                         \
				old = __atomic_exchange_n(word, operand, __ATOMIC_SEQ_CST);        \
			} else if (op == SLUICE_OP_COMPARE_SWAP) {                                 \
				old = compare;                                                     \
				CAS(word, &old, operand);                                          \
			} else {                                                                   \
				old = __atomic_load_n(word, __ATOMIC_SEQ_CST);                     \
				while (op != SLUICE_OP_LOAD &&                                     \
				       !CAS(word, &old, combine(op, type, old, operand, compare))) \
					continue;                                                  \
			}                                                                          \
			if (access->result)                                                        \
				memcpy(access->result + at, &old, sizeof(old));                    \
		}                                                                                  \
	}

DEFINE_APPLY(8)
DEFINE_APPLY(16)
DEFINE_APPLY(32)
DEFINE_APPLY(64)

void sl_atomic_apply(const struct sl_access *access, void *target)
{
	size_t size = sl_atomic_size(access->op, access->type);

	if (size == 8)
		apply_64(access, target);
	else if (size == 4)
		apply_32(access, target);
	else if (size == 2)
		apply_16(access, target);
	else
		apply_8(access, target);
}
