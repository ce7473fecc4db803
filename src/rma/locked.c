/* locked.c: atomics on a region with SLUICE_LOCKED_ATOMICS. Under its lock, an array is updated by
 * plain loops. Their lengths are whole cache lines, so the compiler turns them into vector code.
 */
#include <time.h>

#include "rma/internal.h"

#define SPINS 128
/* The holder is then stopped, and other work must not wait for it. */
#define LONGEST_WAIT (2 * SL_MILLISECOND)

typedef void line_update(uint8_t *target, const uint8_t *operand, size_t lines);

/* Neither side need be aligned, since a bitwise operation treats any type as words. */
#define DEFINE_UPDATE(name, type, expression)                                                \
	static void name##_##type(uint8_t *restrict target, const uint8_t *restrict operand, \
	                          size_t lines)                                              \
	{                                                                                    \
		typedef type element __attribute__((aligned(1)));                            \
		element *old = (element *)target;                                            \
		const element *new = (const element *)operand;                               \
                                                                                             \
		for (size_t i = 0; i < lines * (SL_CACHE_LINE / sizeof(type)); i++)          \
			old[i] = (type)(expression);                                         \
	}

#define DEFINE_ORDERED(type)                                        \
	DEFINE_UPDATE(min, type, new[i] < old[i] ? new[i] : old[i]) \
	DEFINE_UPDATE(max, type, old[i] < new[i] ? new[i] : old[i])

/* Signed integers wrap as unsigned ones do, and so share their sums and products. */
#define DEFINE_ARITHMETIC(type)                   \
	DEFINE_ORDERED(type)                      \
	DEFINE_UPDATE(add, type, old[i] + new[i]) \
	DEFINE_UPDATE(multiply, type, 1U * old[i] * new[i])

DEFINE_ORDERED(int8_t)
DEFINE_ORDERED(int16_t)
DEFINE_ORDERED(int32_t)
DEFINE_ORDERED(int64_t)
DEFINE_ARITHMETIC(uint8_t)
DEFINE_ARITHMETIC(uint16_t)
DEFINE_ARITHMETIC(uint32_t)
DEFINE_ARITHMETIC(uint64_t)
DEFINE_ARITHMETIC(float)
DEFINE_ARITHMETIC(double)
DEFINE_UPDATE(any, uint64_t, old[i] | new[i])
DEFINE_UPDATE(both, uint64_t, old[i] & new[i])
DEFINE_UPDATE(one, uint64_t, old[i] ^ new[i])
DEFINE_UPDATE(swap, uint64_t, new[i])

#define ROW(ordered, wrapping)                                                                \
	{                                                                                     \
		[SLUICE_OP_MIN] = min_##ordered, [SLUICE_OP_MAX] = max_##ordered,             \
		[SLUICE_OP_ADD] = add_##wrapping, [SLUICE_OP_MULTIPLY] = multiply_##wrapping, \
		[SLUICE_OP_OR] = any_uint64_t, [SLUICE_OP_AND] = both_uint64_t,               \
		[SLUICE_OP_XOR] = one_uint64_t, [SLUICE_OP_SWAP] = swap_uint64_t              \
	}

/* By enum sluice_type. The operations that are left out are seldom given long arrays. */
static line_update *const updates[][SLUICE_OP_MASKED_SWAP + 1] = {
	ROW(int8_t, uint8_t),    ROW(uint8_t, uint8_t),   ROW(int16_t, uint16_t),
	ROW(uint16_t, uint16_t), ROW(int32_t, uint32_t),  ROW(uint32_t, uint32_t),
	ROW(int64_t, uint64_t),  ROW(uint64_t, uint64_t), ROW(float, float),
	ROW(double, double),
};

static void update_array(const struct sl_access *access, void *target)
{
	line_update *update = updates[access->type][access->op];
	size_t length = access->length, whole = length / SL_CACHE_LINE * SL_CACHE_LINE;
	uint8_t *bytes = target;

	if (!update && access->op != SLUICE_OP_LOAD) {
		sl_atomic_apply(access, target);
		return;
	}
	if (access->result)
		sl_copy(access->result, bytes, length);
	if (update && whole)
		update(bytes, access->operand, whole / SL_CACHE_LINE);
	if (update && whole < length) {
		uint8_t old[SL_CACHE_LINE] = { 0 }, new[SL_CACHE_LINE] = { 0 };

		sl_copy(old, bytes + whole, length - whole);
		sl_copy(new, access->operand + whole, length - whole);
		update(old, new, 1);
		sl_rma_copy(true, bytes + whole, old, length - whole);
	}
}

static SL_COLD int wait_for(pthread_mutex_t *lock)
{
	struct timespec until;
	int error = EBUSY;

	for (unsigned i = 0; i < SPINS && (error = pthread_mutex_trylock(lock)) == EBUSY; i++)
		sl_relax();
	if (error != EBUSY)
		return error;
	clock_gettime(CLOCK_REALTIME, &until);
	until.tv_nsec += LONGEST_WAIT;
	until.tv_sec += until.tv_nsec / (long)SL_SECOND;
	until.tv_nsec %= (long)SL_SECOND;
	return pthread_mutex_timedlock(lock, &until);
}

bool sl_locked_apply(pthread_mutex_t *lock, const struct sl_access *access, uint8_t *remote)
{
	int error = pthread_mutex_trylock(lock);

	if (error == EBUSY)
		error = wait_for(lock);
	/* Its holder died with some elements updated, as it could have between two atomics. */
	if (error == EOWNERDEAD)
		error = pthread_mutex_consistent(lock);
	if (error)
		return false;
	/* One element is stored once, by one instruction, since the owner may be watching it. */
	sl_strided_update(access, remote,
	                  access->length <= sizeof(uint64_t) ? sl_atomic_apply : update_array);
	pthread_mutex_unlock(lock);
	return true;
}
