/* One-sided operations through the provider: counters, pieces, and errors at the origin. */
#include "rig.h"

static uint64_t window[4], key;
static struct fid_mr *region;

#define AT(word) ((uintptr_t)(window + (word)))

/* The state is the sides' shape, or NULL. */
static int open_window(void **state)
{
	open_sides(*state ? *(struct shape *)*state : (struct shape){ .two_queues = true });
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
	assert_int_equal(fi_compare_atomicvalid(sides[0].ep, FI_DOUBLE, FI_MSWAP, &count),
	                 -FI_EOPNOTSUPP);
}

UNIT_TEST(every_swap_has_its_own_condition)
{
	/* Each word starts as 5, and is compared with -1, 5 and 6. */
	static const int64_t compared[] = { -1, 5, 6 }, operands[] = { 10, 10, 10 };
	static const int64_t results[][3] = {
		[FI_CSWAP] = { 5, 10, 5 },     [FI_CSWAP_NE] = { 10, 5, 10 },
		[FI_CSWAP_LE] = { 10, 10, 5 }, [FI_CSWAP_LT] = { 10, 5, 5 },
		[FI_CSWAP_GE] = { 5, 10, 10 }, [FI_CSWAP_GT] = { 5, 5, 10 },
		[FI_MSWAP] = { 10, 0, 3 },
	};

	for (enum fi_op op = FI_CSWAP; op <= FI_MSWAP; op++) {
		int64_t old[3] = { 0 };
		size_t count;

		window[0] = window[1] = window[2] = 5;
		assert_ok(fi_compare_atomicvalid(sides[0].ep, FI_INT64, op, &count));
		assert_int_equal(fi_fetch_atomicvalid(sides[0].ep, FI_INT64, op, &count),
		                 -FI_EOPNOTSUPP);
		assert_ok(fi_compare_atomic(sides[0].ep, operands, 3, NULL, compared, NULL, old,
		                            NULL, 1, AT(0), key, FI_INT64, op, old));
		await_success(sides[0].tx, old);
		assert_memory_equal(old, ((int64_t[]){ 5, 5, 5 }), sizeof(old));
		assert_memory_equal(window, results[op], sizeof(old));
	}
}

/* Returns the answer of a new endpoint to a question that has no meaning, or why it failed. */
static int answer_with_switch(const char *value)
{
	struct fid_ep *ep;
	size_t count;
	int error;

	setenv("FI_SLUICE_MPICH_ATOMICS", value, 1);
	error = fi_endpoint(sides[0].domain, sides[0].info, &ep, NULL);
	unsetenv("FI_SLUICE_MPICH_ATOMICS");
	if (error)
		return error;
	assert_int_equal(fi_atomicvalid(ep, FI_LONG_DOUBLE, FI_SUM, &count), -FI_EOPNOTSUPP);
	error = fi_compare_atomicvalid(ep, FI_INT64, FI_MIN, &count);
	assert_ok(fi_close(&ep->fid));
	return error;
}

UNIT_TEST(mpich_hears_no_refusal_while_its_switch_is_on)
{
	static const char *const on[] = { "1", "on", "Yes", " TRUE " };
	static const char *const off[] = { "0", "OFF", "no", "false", "" };

	for (size_t i = 0; i < SL_COUNT(on); i++)
		assert_ok(answer_with_switch(on[i]));
	for (size_t i = 0; i < SL_COUNT(off); i++)
		assert_int_equal(answer_with_switch(off[i]), -FI_EOPNOTSUPP);
	assert_int_equal(answer_with_switch("maybe"), -FI_EINVAL);
}

UNIT_TEST(others_hear_the_truth_whatever_the_switch)
{
	assert_int_equal(answer_with_switch("1"), -FI_EOPNOTSUPP);
}

/* Adds to a word of side 1, which makes no call, and waits for that. */
static int add_while_away(int timeout_ms)
{
	const uint64_t one = 1;

	assert_ok(fi_inject_atomic(sides[0].ep, &one, 1, 1, AT(0), key, FI_UINT64, FI_SUM));
	return fi_cntr_wait(sides[0].one_sided, 1, timeout_ms);
}

UNIT_TEST(atomics_need_no_call_by_the_target)
{
	assert_ok(add_while_away(-1));
	assert_int_equal(window[0], 1);
}

UNIT_TEST(atomics_wait_for_a_call_by_mpich)
{
	assert_int_equal(add_while_away(200), -FI_ETIMEDOUT);
	assert_int_equal(fi_av_insert(sides[1].av, sides[0].name, 1, NULL, 0, NULL), 1);
	assert_int_equal(window[0], 0);
	while (!fi_cntr_read(sides[0].one_sided))
		fi_cntr_read(sides[1].one_sided);
	assert_int_equal(window[0], 1);
}

static void write_and_add(uint64_t flags, int error)
{
	static uint64_t value = 7;
	const struct fi_msg_rma write = {
		.msg_iov = &(struct iovec){ &value, sizeof(value) },
		.iov_count = 1,
		.addr = 1,
		.rma_iov = &(struct fi_rma_iov){ AT(0), sizeof(value), key },
		.rma_iov_count = 1,
	};
	const struct fi_msg_atomic add = {
		.msg_iov = &(struct fi_ioc){ &value, 1 },
		.iov_count = 1,
		.addr = 1,
		.rma_iov = &(struct fi_rma_ioc){ AT(0), 1, key },
		.rma_iov_count = 1,
		.datatype = FI_UINT64,
		.op = FI_SUM,
	};

	assert_int_equal(fi_writemsg(sides[0].ep, &write, flags), error);
	assert_int_equal(fi_atomicmsg(sides[0].ep, &add, flags), error);
}

UNIT_TEST(a_fence_is_refused_beside_sends)
{
	write_and_add(FI_FENCE, -FI_EBADFLAGS);
}

UNIT_TEST(a_fence_is_kept_without_sends)
{
	write_and_add(FI_COMMIT_COMPLETE, -FI_EBADFLAGS);
	for (int i = 0; i < 2; i++)
		write_and_add(FI_FENCE, 0);
	assert_ok(fi_cntr_wait(sides[0].one_sided, 4, -1));
	assert_int_equal(window[0], 14);
}

UNIT_TEST(a_wait_ends_at_each_failure_once)
{
	struct fid_cntr *counter = sides[0].one_sided;
	uint64_t value = 1;

	for (uint64_t failures = 1; failures <= 2; failures++) {
		assert_ok(fi_write(sides[0].ep, &value, sizeof(value), NULL, 1, AT(0), key + 1,
		                   &value));
		await_failure(sides[0].tx, &value, FI_ENOKEY);
		if (failures == 1)
			assert_int_equal(fi_cntr_wait(counter, 1, 1000), -FI_EAVAIL);
		else
			assert_int_equal(fi_cntr_readerr(counter), failures);
		assert_int_equal(fi_cntr_wait(counter, 1, 0), -FI_ETIMEDOUT);
	}
	assert_ok(fi_cntr_seterr(counter, 0));
	assert_int_equal(fi_cntr_wait(counter, 1, 0), -FI_ETIMEDOUT);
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

#define SHAPED(test, shape) \
	cmocka_unit_test_prestate_setup_teardown(test, open_window, close_window, shape)

int main(void)
{
	struct shape mpich = { .host = MPICH }, one_sided = { .caps = FI_RMA | FI_ATOMIC };
	const struct CMUnitTest tests[] = {
		SHAPED(each_operation_counts_once, NULL),
		SHAPED(atomics_gather_their_operands, NULL),
		SHAPED(every_swap_has_its_own_condition, NULL),
		SHAPED(mpich_hears_no_refusal_while_its_switch_is_on, &mpich),
		SHAPED(others_hear_the_truth_whatever_the_switch, NULL),
		SHAPED(atomics_need_no_call_by_the_target, NULL),
		SHAPED(atomics_wait_for_a_call_by_mpich, &mpich),
		SHAPED(a_fence_is_refused_beside_sends, NULL),
		SHAPED(a_fence_is_kept_without_sends, &one_sided),
		SHAPED(a_wait_ends_at_each_failure_once, NULL),
		SHAPED(a_bad_access_fails_at_the_origin, NULL),
	};

	return UNIT_RUN(tests);
}
