/* What the simulated adapter is asked to register, for buffers that the cache does not keep. */
#include "pair.h"

#define LENGTH (8 * SL_MIB)
#define SPAN (2 * SL_MIB)

static _Alignas(4096) uint8_t buffers[2][LENGTH];
static sluice_region *region;

static void start(const char *const *settings)
{
	begin(settings);
	for (size_t i = 0; i < LENGTH; i++)
		buffers[1][i] = (uint8_t)(i % 251);
	pass_message();
	enter(0);
	assert_int_equal(sluice_region_register(ranks[0].context, buffers[0], LENGTH,
	                                        SLUICE_REMOTE_READ | SLUICE_REMOTE_WRITE, &region),
	                 0);
}

static void finish(void)
{
	enter(0);
	assert_int_equal(sluice_region_close(region), 0);
	end();
}

/* Rank 1 puts its bytes, and gets them back. */
static void put_and_get(size_t length)
{
	const struct iovec iov = { buffers[1], length };
	uint64_t address = (uintptr_t)buffers[0], key = sluice_region_key(region);

	memset(buffers[0], 0, length);
	assert_int_equal(sluice_put(enter(1), peers[1], &iov, 1, address, key, 0, 0, NULL), 0);
	assert_int_equal(await(1).status, 0);
	memset(buffers[1], 0, length);
	assert_int_equal(sluice_get(enter(1), peers[1], &iov, 1, address, key, 0, NULL), 0);
	assert_int_equal(await(1).status, 0);
	for (size_t i = 0; i < length; i++)
		if (buffers[1][i] != i % 251)
			fail_msg("byte %zu is wrong", i);
}

static void count_from_now(void)
{
	ranks[1].process.registrations = ranks[1].process.registered_bytes = 0;
}

static void each_byte_is_registered_once(const char *const *settings)
{
	start(settings);
	put_and_get(8);
	count_from_now();
	put_and_get(LENGTH);
	assert_int_equal(ranks[1].process.registered_bytes, 2 * LENGTH);
	assert_int_equal(ranks[1].process.registrations, 2 * LENGTH / SPAN);
	finish();
}

UNIT_TEST(a_long_buffer_that_does_not_fit_the_cache_is_registered_once)
{
	each_byte_is_registered_once(UNIT_SETTINGS("REG_CACHE_BYTES=64k"));
}

UNIT_TEST(and_so_it_is_with_no_cache)
{
	each_byte_is_registered_once(UNIT_SETTINGS("REG_CACHE_ENTRIES=0"));
}

UNIT_TEST(a_shorter_one_is_not_registered_at_all)
{
	start(UNIT_SETTINGS("REG_CACHE_ENTRIES=0"));
	put_and_get(8);
	put_and_get(513);
	count_from_now();
	for (size_t length = 513; length < 512 * SL_KIB; length = 2 * length - 7)
		put_and_get(length);
	assert_int_equal(ranks[1].process.registrations, 0);
	finish();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_long_buffer_that_does_not_fit_the_cache_is_registered_once),
		cmocka_unit_test(and_so_it_is_with_no_cache),
		cmocka_unit_test(a_shorter_one_is_not_registered_at_all),
	};

	return UNIT_RUN(tests);
}
