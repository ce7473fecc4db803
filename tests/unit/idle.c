/* When an endpoint gives its core away. */
#include "unit.h"

#include <pthread.h>

#include "transport/endpoint.h"

#define POLLS 100000

static sluice_endpoint *endpoint;
static _Atomic uint64_t yielded_time;
static uint64_t yield_takes, pause_between;
static unsigned yields;

static uint64_t read_clock(const struct sl_system *system)
{
	(void)system;
	return SL_SECOND + yielded_time;
}

static bool count_yield(const struct sl_system *system)
{
	(void)system;
	yielded_time += yield_takes;
	yields++;
	return true;
}

static bool always(struct sl_rail *rail, bool waiting)
{
	return rail && waiting;
}

static void *poll_idly(void *unused)
{
	for (unsigned i = 0; i < POLLS; i++)
		sluice_poll(endpoint, NULL, 0, sizeof(struct sluice_completion));
	return unused;
}

/* Counts this thread's yields, each of which another task takes for that long. */
static unsigned yields_of(uint64_t nanoseconds, bool with_second_thread, bool peers_share_cores)
{
	const struct sluice_endpoint_attr attr = { .size = sizeof(attr),
		                                   .flags = SLUICE_ENDPOINT_THREAD_SAFE };
	struct sl_system system = sl_linux;
	sluice_context *context;
	struct sl_device device;
	pthread_t second;

	system.now = read_clock;
	system.yield = count_yield;
	yield_takes = nanoseconds;
	assert_int_equal(sl_context_open(&system, UNIT_SETTINGS("SLUICE_DEVICES=shm"), &context),
	                 0);
	assert_int_equal(sluice_endpoint_open(context, &attr, &endpoint), 0);
	device = sl_shm_device;
	device.oversubscribed = peers_share_cores ? always : device.oversubscribed;
	endpoint->link.rails[SL_LOCAL_RAIL]->ops = &device;
	if (with_second_thread) {
		assert_int_equal(pthread_create(&second, NULL, poll_idly, NULL), 0);
		assert_int_equal(pthread_join(second, NULL), 0);
	}
	yields = 0;
	poll_idly(NULL);
	yielded_time += pause_between;
	if (pause_between)
		poll_idly(NULL);
	assert_int_equal(sluice_endpoint_close(endpoint), 0);
	assert_int_equal(sluice_context_close(context), 0);
	return yields;
}

UNIT_TEST(a_yield_that_loses_a_time_slice_is_not_repeated)
{
	assert_int_equal(yields_of(4 * SL_MILLISECOND, false, false), 1);
}

UNIT_TEST(but_it_is_tried_again_later)
{
	pause_between = SL_SECOND;
	assert_int_equal(yields_of(4 * SL_MILLISECOND, false, false), 2);
	pause_between = 0;
}

UNIT_TEST(short_yields_go_on)
{
	assert_true(yields_of(5 * SL_MICROSECOND, true, false) > POLLS / 2);
}

UNIT_TEST(a_peer_may_have_the_core_for_as_long_as_it_likes)
{
	assert_true(yields_of(4 * SL_MILLISECOND, false, true) > POLLS / 2);
}

UNIT_TEST(unless_it_could_be_a_thread_that_spins_on_a_lock_of_the_caller)
{
	assert_int_equal(yields_of(4 * SL_MILLISECOND, true, true), 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_yield_that_loses_a_time_slice_is_not_repeated),
		cmocka_unit_test(but_it_is_tried_again_later),
		cmocka_unit_test(short_yields_go_on),
		cmocka_unit_test(a_peer_may_have_the_core_for_as_long_as_it_likes),
		cmocka_unit_test(unless_it_could_be_a_thread_that_spins_on_a_lock_of_the_caller),
	};

	return UNIT_RUN(tests);
}
