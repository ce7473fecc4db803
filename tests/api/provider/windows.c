/* One-sided operations through the provider: counters, pieces, and errors at the origin. */
#include "rig.h"

static uint64_t window[4], key;
static struct fid_mr *region;

#define AT(word) ((uintptr_t)(window + (word)))

static int open_window(__attribute__((unused)) void **state)
{
	open_sides((struct shape){ .two_queues = true });
	memset(window, 0, sizeof(window));
	assert_ok(fi_mr_reg(sides[1].domain, window, sizeof(window),
	                    FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0, 0, &region, NULL));
	key = fi_mr_key(region);
	return 0;
}

/* A region may outlive its domain. */
static int close_window(__attribute__((unused)) void **state)
{
	close_sides();
	return fi_close(&region->fid);
}

UNIT_TEST(each_operation_counts_once)
{
	struct fid_cntr *counter = sides[0].one_sided;
	uint64_t value = 5, seen[2];

	assert_ok(fi_inject_write(sides[0].ep, &value, sizeof(value), 1, AT(0), key));
	assert_ok(fi_inject_atomic(sides[0].ep, &value, 1, 1, AT(1), key, FI_UINT64, FI_SUM));
	value = 6;
	assert_ok(fi_cntr_wait(counter, 2, -1));
	assert_ok(fi_read(sides[0].ep, seen, sizeof(seen), NULL, 1, AT(0), key, seen));
	await_success(sides[0].tx, seen);
	assert_int_equal(seen[0], 5);
	assert_int_equal(seen[1], 5);
	assert_int_equal(fi_cntr_read(counter), 3);
	assert_int_equal(fi_cntr_wait(counter, 4, 0), -FI_ETIMEDOUT);

	assert_ok(fi_cntr_set(counter, 100));
	assert_ok(fi_writedata(sides[0].ep, &value, sizeof(value), NULL, 9, 1, AT(2), key, &value));
	await_success(sides[0].tx, &value);
	assert_int_equal(await_success(sides[1].rx, NULL).data, 9);
	assert_int_equal(window[2], 6);
	assert_int_equal(fi_cntr_read(counter), 101);
	assert_int_equal(fi_cntr_read(sides[1].one_sided), 0);
}

UNIT_TEST(atomics_gather_their_operands)
{
	uint64_t operands[] = { 10, 20, 30 }, expected[] = { 0, 1, 0 }, old[] = { 7, 7, 7 };
	const struct fi_ioc backwards[] = { { operands + 2, 1 }, { operands, 2 } };
	const struct fi_ioc compare = { expected, 3 };
	struct fi_ioc results[] = { { old, 1 }, { old + 1, 2 } };
	size_t count;

	assert_ok(fi_compare_atomicv(sides[0].ep, backwards, NULL, 2, &compare, NULL, 1, results,
	                             NULL, 2, 1, AT(0), key, FI_UINT64, FI_CSWAP, old));
	await_success(sides[0].tx, old);
	assert_memory_equal(old, ((uint64_t[]){ 0, 0, 0 }), sizeof(old));
	assert_memory_equal(window, ((uint64_t[]){ 30, 0, 20, 0 }), sizeof(window));

	results[0].addr = expected;
	assert_int_equal(fi_fetch_atomicv(sides[0].ep, backwards, NULL, 2, results, NULL, 2, 1,
	                                  AT(0), key, FI_UINT64, FI_SUM, old),
	                 -FI_EOPNOTSUPP);
	assert_ok(fi_fetch_atomicvalid(sides[0].ep, FI_UINT32, FI_ATOMIC_READ, &count));
	assert_int_equal(fi_atomicvalid(sides[0].ep, FI_UINT32, FI_ATOMIC_READ, &count),
	                 -FI_EOPNOTSUPP);
	assert_int_equal(fi_atomicvalid(sides[0].ep, FI_LONG_DOUBLE, FI_SUM, &count),
	                 -FI_EOPNOTSUPP);
	assert_int_equal(fi_compare_atomicvalid(sides[0].ep, FI_INT64, FI_MSWAP, &count),
	                 -FI_EOPNOTSUPP);
}

UNIT_TEST(mpich_hears_no_refusal_for_a_type_that_is_offered)
{
	size_t count;

	setenv("FI_SLUICE_MPICH_ATOMICS", "1", 1);
	assert_ok(fi_compare_atomicvalid(sides[0].ep, FI_INT64, FI_MIN, &count));
	assert_int_equal(fi_atomicvalid(sides[0].ep, FI_LONG_DOUBLE, FI_SUM, &count),
	                 -FI_EOPNOTSUPP);
	unsetenv("FI_SLUICE_MPICH_ATOMICS");
	assert_int_equal(fi_compare_atomicvalid(sides[0].ep, FI_INT64, FI_MIN, &count),
	                 -FI_EOPNOTSUPP);
}

UNIT_TEST(a_bad_access_fails_at_the_origin)
{
	uint64_t value = 1;

	assert_ok(fi_write(sides[0].ep, &value, sizeof(value), NULL, 1, AT(0), key + 1, &value));
	await_failure(sides[0].tx, &value, FI_ENOKEY);
	assert_ok(fi_write(sides[0].ep, &value, sizeof(value), NULL, 1, AT(3) + 1, key, &value));
	await_failure(sides[0].tx, &value, ERANGE);
	assert_int_equal(fi_cntr_readerr(sides[0].one_sided), 2);
	assert_int_equal(fi_cntr_read(sides[0].one_sided), 0);
	assert_memory_equal(window, ((uint64_t[4]){ 0 }), sizeof(window));
	send_tagged("still here", 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(each_operation_counts_once, open_window,
		                                close_window),
		cmocka_unit_test_setup_teardown(atomics_gather_their_operands, open_window,
		                                close_window),
		cmocka_unit_test_setup_teardown(mpich_hears_no_refusal_for_a_type_that_is_offered,
		                                open_window, close_window),
		cmocka_unit_test_setup_teardown(a_bad_access_fails_at_the_origin, open_window,
		                                close_window),
	};

	return UNIT_RUN(tests);
}
