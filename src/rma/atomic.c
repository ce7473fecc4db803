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
static uint64_t combine_reals(uint32_t op, uint32_t type, uint64_t old, uint64_t operand)
{
	double left = real_of(type, old), right = real_of(type, operand);
	union element result = { 0 };
	double value;

	switch (op) {
	case SLUICE_OP_ADD:
		value = left + right;
		break;
	case SLUICE_OP_MULTIPLY:
		value = left * right;
		break;
	case SLUICE_OP_LOGICAL_OR:
		value = left != 0 || right != 0;
		break;
	case SLUICE_OP_LOGICAL_AND:
		value = left != 0 && right != 0;
		break;
	default:
		value = (left != 0) != (right != 0);
	}
	if (type == SLUICE_FLOAT)
		result.single = (float)value;
	else
		result.real = value;
	return result.bits;
}

static uint64_t combine_integers(uint32_t op, uint64_t old, uint64_t operand)
{
	switch (op) {
	case SLUICE_OP_MULTIPLY:
		return old * operand;
	case SLUICE_OP_LOGICAL_OR:
		return old || operand;
	case SLUICE_OP_LOGICAL_AND:
		return old && operand;
	case SLUICE_OP_LOGICAL_XOR:
		return !old != !operand;
	case SLUICE_OP_OR:
		return old | operand;
	case SLUICE_OP_AND:
		return old & operand;
	default:
		return old ^ operand;
	}
}

static uint64_t combine(uint32_t op, uint32_t type, uint64_t old, uint64_t operand,
                        uint64_t compare)
{
	switch (op) {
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
	case SLUICE_OP_MASKED_SWAP:
		return (operand & compare) | (old & ~compare);
	default:
		return type >= SLUICE_FLOAT ? combine_reals(op, type, old, operand)
		                            : combine_integers(op, old, operand);
	}
}

#define DEFINE_UPDATE(bits)                                                                       \
	SL_INLINE uint64_t update_##bits(uint32_t op, uint32_t type, void *target,                \
	                                 uint##bits##_t operand, uint##bits##_t compare)          \
	{                                                                                         \
		uint##bits##_t *word = target, old = compare;                                     \
                                                                                                  \
		if (op == SLUICE_OP_ADD && type < SLUICE_FLOAT)                                   \
			return __atomic_fetch_add(word, operand, __ATOMIC_SEQ_CST);               \
		if (op == SLUICE_OP_SWAP)                                                         \
			return __atomic_exchange_n(word, operand, __ATOMIC_SEQ_CST);              \
		if (op == SLUICE_OP_COMPARE_SWAP) {                                               \
			__atomic_compare_exchange_n(word, &old, operand, false, __ATOMIC_SEQ_CST, \
			                            __ATOMIC_SEQ_CST);                            \
			return old;                                                               \
		}                                                                                 \
		old = __atomic_load_n(word, __ATOMIC_SEQ_CST);                                    \
		while (op != SLUICE_OP_LOAD &&                                                    \
		       !__atomic_compare_exchange_n(                                              \
			       word, &old,                                                        \
			       (uint##bits##_t)combine(op, type, old, operand, compare), true,    \
			       __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))                               \
			continue;                                                                 \
		return old;                                                                       \
	}

DEFINE_UPDATE(8)
DEFINE_UPDATE(16)
DEFINE_UPDATE(32)
DEFINE_UPDATE(64)

/* `size` is a constant in each of its copies. */
SL_INLINE void apply(size_t size, uint32_t op, uint32_t type, uint8_t *target, size_t length,
                     const uint8_t *operand, const uint8_t *compare, uint8_t *result)
{
	for (size_t at = 0; at < length; at += size) {
		uint64_t value = 0, old = 0;

		if (op != SLUICE_OP_LOAD)
			memcpy(&value, operand + at, size);
		if (sl_atomic_inputs(op) > 1)
			memcpy(&old, compare + at, size);
		if (size == 8)
			old = update_64(op, type, target + at, value, old);
		else if (size == 4)
			old = update_32(op, type, target + at, (uint32_t)value, (uint32_t)old);
		else if (size == 2)
			old = update_16(op, type, target + at, (uint16_t)value, (uint16_t)old);
		else
			old = update_8(op, type, target + at, (uint8_t)value, (uint8_t)old);
		if (result)
			memcpy(result + at, &old, size);
	}
}

void sl_atomic_apply(uint32_t op, uint32_t type, uint8_t *target, size_t length,
                     const uint8_t *operand, const uint8_t *compare, uint8_t *result)
{
	size_t size = sl_atomic_size(op, type);

	if (size == 8)
		apply(8, op, type, target, length, operand, compare, result);
	else if (size == 4)
		apply(4, op, type, target, length, operand, compare, result);
	else if (size == 2)
		apply(2, op, type, target, length, operand, compare, result);
	else
		apply(1, op, type, target, length, operand, compare, result);
}
