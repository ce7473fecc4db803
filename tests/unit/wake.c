/* What an endpoint that sleeps costs its peers on shared memory. */
#include "unit.h"

#include <poll.h>

#include "device/shm/calls.h"
#include "transport/wait.h"

/* With all their credits spent, they give more work than one arming will do. */
#define SENDERS 6
#define CREDITS 512

static struct sl_system linux_that_counts;
static struct sl_shm_calls calls;
static _Atomic unsigned wake_ups;
static sluice_context *context;
static sluice_endpoint *sleeper, *senders[SENDERS];

static int count_wake_up(int fd, struct sl_shm_name to, const void *data, size_t length)
{
	wake_ups += to.role == SL_SHM_WAKE;
	return sl_shm_linux.send_datagram(fd, to, data, length);
}

static int advance(sluice_endpoint *endpoint)
{
	struct sluice_completion done;

	return sluice_poll(endpoint, &done, 1, sizeof(done));
}

/* Each sender knows the sleeper as peer 0. */
static void connect_to_sleeper(sluice_endpoint *sender)
{
	uint8_t address[SLUICE_ADDRESS_SIZE];
	sluice_peer peer;

	assert_int_equal(sluice_endpoint_address(sleeper, address), 0);
	assert_int_equal(sluice_peer_add(sender, address, &peer), 0);
	assert_int_equal(sluice_recv(sleeper, SLUICE_ANY_PEER, NULL, 0, 0, 0, 0, NULL), 0);
	assert_int_equal(sluice_inject(sender, peer, NULL, 0, 0, 0, 0), 0);
	while (!advance(sleeper))
		advance(sender);
}

static int set_up(__attribute__((unused)) void **state)
{
	const struct sluice_endpoint_attr attr = { .size = sizeof(attr) };

	calls = sl_shm_linux;
	calls.send_datagram = count_wake_up;
	linux_that_counts = sl_linux;
	linux_that_counts.shm = &calls;
	assert_int_equal(sl_context_open(&linux_that_counts,
	                                 UNIT_SETTINGS("SLUICE_DEVICES=shm", "SLUICE_IDLE=sleep",
	                                               "SLUICE_RING_SLOTS=0", "SLUICE_CREDITS=512"),
	                                 &context),
	                 0);
	assert_int_equal(sluice_endpoint_open(context, &attr, &sleeper), 0);
	for (unsigned i = 0; i < SENDERS; i++) {
		assert_int_equal(sluice_endpoint_open(context, &attr, &senders[i]), 0);
		connect_to_sleeper(senders[i]);
	}
	return 0;
}

static int tear_down(__attribute__((unused)) void **state)
{
	for (unsigned i = 0; i < SENDERS; i++)
		assert_int_equal(sluice_endpoint_close(senders[i]), 0);
	assert_int_equal(sluice_endpoint_close(sleeper), 0);
	return sluice_context_close(context);
}

/* Returns the system calls that they took. */
static unsigned cost_of_writes(sluice_endpoint *sender, unsigned count)
{
	wake_ups = 0;
	while (count--)
		assert_int_equal(sluice_inject(sender, 0, NULL, 0, 0, 0, 0), 0);
	return wake_ups;
}

/* Holds the sleeper, so that the service thread cannot disarm it meanwhile. */
static unsigned cost_of_ten_writes(void)
{
	unsigned cost;

	sl_gate_lock(&sleeper->gate);
	cost = cost_of_writes(senders[0], 10);
	sl_gate_unlock(&sleeper->gate);
	return cost;
}

UNIT_TEST(each_arming_costs_one_wake_up)
{
	struct pollfd descriptor = { .fd = sluice_wait_fd(sleeper), .events = POLLIN };

	for (unsigned round = 0; round < 3; round++) {
		while (sluice_arm(sleeper))
			advance(sleeper);
		assert_int_equal(cost_of_ten_writes(), 1);
		assert_int_equal(poll(&descriptor, 1, 0), 1);
	}
}

UNIT_TEST(a_wait_that_timed_out_costs_nothing)
{
	assert_int_equal(sluice_wait(sleeper, 1), -ETIMEDOUT);
	assert_int_equal(cost_of_ten_writes(), 0);
}

static void *send_once_asleep(void *unused)
{
	while (!sl_gate_has(&sleeper->gate, SL_GATE_ARMED))
		sched_yield();
	sluice_inject(senders[1], 0, NULL, 0, 1, 0, 0);
	return unused;
}

UNIT_TEST(a_wait_that_a_message_ended_costs_nothing)
{
	pthread_t thread;

	assert_int_equal(sluice_recv(sleeper, SLUICE_ANY_PEER, NULL, 0, 1, 0, 0, NULL), 0);
	assert_int_equal(pthread_create(&thread, NULL, send_once_asleep, NULL), 0);
	assert_int_equal(sluice_wait(sleeper, 10000), 0);
	assert_int_equal(pthread_join(thread, NULL), 0);
	assert_false(sl_gate_has(&sleeper->gate, SL_GATE_ARMED));
	assert_int_equal(cost_of_ten_writes(), 0);
}

static void poll_until_it_has_slept(sluice_endpoint *endpoint)
{
	for (uint64_t sleeps = 0; !sleeps;) {
		advance(endpoint);
		assert_int_equal(sluice_statistic(endpoint, "sleeps", &sleeps), 0);
	}
}

UNIT_TEST(a_poll_that_slept_costs_nothing)
{
	poll_until_it_has_slept(sleeper);
	assert_false(sl_gate_has(&sleeper->gate, SL_GATE_ARMED));
	assert_int_equal(cost_of_ten_writes(), 0);
}

/* The service thread's arming takes the datagram, and a quiet receive leaves no completion. */
UNIT_TEST(async_progress_passes_a_wake_up_on_to_the_caller)
{
	struct pollfd descriptor = { .fd = sluice_wait_fd(sleeper), .events = POLLIN };
	int status;

	assert_int_equal(sluice_recv(sleeper, SLUICE_ANY_PEER, NULL, 0, 0, 0, SLUICE_QUIET, NULL),
	                 0);
	while (sluice_arm(sleeper))
		advance(sleeper);
	sl_gate_lock(&sleeper->gate);
	cost_of_writes(senders[0], 1);
	status = sl_wait_arm(sleeper, SL_GATE_ASYNC_ARMED);
	sl_endpoint_unlock(sleeper);
	assert_int_equal(status, 0);
	assert_int_equal(poll(&descriptor, 1, 0), 1);
}

UNIT_TEST(a_member_of_a_group_that_slept_costs_one_wake_up_at_most)
{
	const struct sluice_endpoint_attr attr = { .size = sizeof(attr), .group = sleeper };
	sluice_endpoint *other;

	assert_int_equal(sluice_endpoint_open(context, &attr, &other), 0);
	poll_until_it_has_slept(other);
	assert_in_range(cost_of_ten_writes(), 0, 1);
	assert_int_equal(sluice_endpoint_close(other), 0);
}

static void arm_under_a_flood(enum sl_gate_flag flag)
{
	unsigned cost;
	int status;

	sl_endpoint_lock(sleeper);
	for (unsigned i = 0; i < SENDERS; i++)
		cost_of_writes(senders[i], CREDITS - 20);
	status = sl_wait_arm(sleeper, flag);
	cost = cost_of_writes(senders[0], 10);
	sl_endpoint_unlock(sleeper);
	assert_int_equal(status, -EAGAIN);
	assert_int_equal(cost, 0);
}

UNIT_TEST(a_caller_that_could_not_arm_costs_nothing)
{
	arm_under_a_flood(SL_GATE_ARMED);
}

UNIT_TEST(async_progress_that_could_not_arm_costs_nothing)
{
	arm_under_a_flood(SL_GATE_ASYNC_ARMED);
}

#define WAKE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		WAKE_TEST(each_arming_costs_one_wake_up),
		WAKE_TEST(a_wait_that_timed_out_costs_nothing),
		WAKE_TEST(a_wait_that_a_message_ended_costs_nothing),
		WAKE_TEST(a_poll_that_slept_costs_nothing),
		WAKE_TEST(async_progress_passes_a_wake_up_on_to_the_caller),
		WAKE_TEST(a_member_of_a_group_that_slept_costs_one_wake_up_at_most),
		WAKE_TEST(a_caller_that_could_not_arm_costs_nothing),
		WAKE_TEST(async_progress_that_could_not_arm_costs_nothing),
	};

	return UNIT_RUN(tests);
}
