/* Sleeping without losing a wake-up or using the CPU, and advancing without the application. */
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#include "job.h"

enum manner {
	WAIT,
	EPOLL,
	POLL
};

static int watch(sluice_endpoint *endpoint)
{
	struct epoll_event event = { .events = EPOLLIN };
	int poller = epoll_create1(0);

	CHECK_OK(epoll_ctl(poller, EPOLL_CTL_ADD, sluice_wait_fd(endpoint), &event));
	return poller;
}

/* Returns how often it slept. */
static int sleep_until(struct rank *rank, int poller, struct op *op)
{
	struct epoll_event event;
	int sleeps = 0;

	while (!op->finished) {
		if (rank->argument == WAIT) {
			CHECK_OK(sluice_wait(rank->endpoint, -1));
			CHECK_THAT(job_poll(rank->endpoint), >, 0);
			sleeps++;
		} else if (!job_poll(rank->endpoint) && rank->argument == EPOLL) {
			int status = sluice_arm(rank->endpoint);

			CHECK(!status || status == -EAGAIN);
			sleeps += !status && epoll_wait(poller, &event, 1, -1) == 1;
		}
	}
	CHECK_OK(job_wait(rank->endpoint, op));
	return sleeps;
}

static long microseconds(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Each answer comes after a random delay, to land at every point of falling asleep. A wake-up that
 * is lost is made good only by the 200 ms tick, so many would run the case out of time. */
static void no_lost_wake_up(struct rank *rank)
{
	static const size_t lengths[] = { 8, 8, 0, 8, 3000, 8, 8, 20000, 8, 8, 100000 };
	int poller = watch(rank->endpoint), rounds = job_on_verbs() ? 400 : 4000, sleeps = 0;
	unsigned seed = (unsigned)rank->id + 1;
	static char bytes[100000];
	struct op op = { 0 };

	for (int round = 0; round < rounds; round++) {
		size_t length = lengths[(size_t)round % COUNT(lengths)];

		if (round % 2 == rank->id) {
			long until = microseconds(CLOCK_MONOTONIC) + rand_r(&seed) % 120;

			job_fill(bytes, length, (uint64_t)round);
			while (microseconds(CLOCK_MONOTONIC) < until)
				;
			CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes, length, 1, 0, 0,
			                     &op));
		} else {
			CHECK_OK(sluice_recv(rank->endpoint, rank->other, bytes, length, 1, 0, 0,
			                     &op));
		}
		sleeps += sleep_until(rank, poller, &op);
		CHECK(job_filled(bytes, length, (uint64_t)round));
	}
	CHECK_THAT(sleeps, >, 0);
	close(poller);
}

/* A sleeper that is out of credits is woken by their return, and a sleeping receiver returns them.
 */
static void flood_between_sleepers(struct rank *rank)
{
	int poller = watch(rank->endpoint);
	static struct op ops[2000];
	static char bytes[600];

	for (size_t i = 0; i < COUNT(ops); i++)
		if (rank->id == 0)
			CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes, i % 600, 1, 0, 0,
			                     &ops[i]));
		else
			CHECK_OK(sluice_recv(rank->endpoint, rank->other, bytes, 600, 1, 0, 0,
			                     &ops[i]));
	for (size_t i = 0; i < COUNT(ops); i++) {
		sleep_until(rank, poller, &ops[i]);
		CHECK(rank->id == 0 || ops[i].done.length == i % 600);
	}
	close(poller);
}

/* The time is that of the whole process, service thread included. */
static void idle_costs_little(struct rank *rank)
{
	int poller = rank->argument == POLL ? -1 : watch(rank->endpoint);
	struct op op = { 0 };
	long used, passed;

	job_warm_up(rank);
	if (rank->id == 0) {
		job_sleep(1500);
		job_send(rank->endpoint, rank->other, 0, 1);
		return;
	}
	used = microseconds(CLOCK_PROCESS_CPUTIME_ID);
	passed = microseconds(CLOCK_MONOTONIC);
	CHECK_OK(sluice_recv(rank->endpoint, rank->other, NULL, 0, 1, 0, 0, &op));
	sleep_until(rank, poller, &op);
	used = microseconds(CLOCK_PROCESS_CPUTIME_ID) - used;
	passed = microseconds(CLOCK_MONOTONIC) - passed;
	fprintf(stderr, "%.2f%% of a core\n", 100.0 * (double)used / (double)passed);
	CHECK_THAT(100 * used, <, (rank->argument == POLL ? 5 : 1) * passed);
}

static void timeouts(struct rank *rank)
{
	struct op op = { 0 };
	struct sluice_completion own = { .context = &op };
	long start = job_milliseconds();
	int poller = watch(rank->endpoint);
	struct epoll_event event;

	CHECK_EQUAL(sluice_wait(rank->endpoint, 0), -ETIMEDOUT);
	CHECK_EQUAL(sluice_wait(rank->endpoint, 300), -ETIMEDOUT);
	CHECK_THAT(job_milliseconds() - start, >=, 300);
	while (sluice_arm(rank->endpoint))
		job_poll(rank->endpoint);
	CHECK_OK(sluice_post_completion(rank->endpoint, &own, sizeof(own)));
	CHECK_EQUAL(epoll_wait(poller, &event, 1, 0), 1);
	CHECK_EQUAL(sluice_arm(rank->endpoint), -EAGAIN);
	CHECK_OK(sluice_wait(rank->endpoint, 0));
	CHECK_OK(job_wait(rank->endpoint, &op));
}

/* The service thread finds the death, and the sleeper must hear of it. */
static void death_wakes_a_sleeper(struct rank *rank)
{
	struct op op = { 0 };

	job_warm_up(rank);
	job_barrier(rank);
	if (rank->id) {
		job_sleep(100);
		raise(SIGKILL);
	}
	CHECK_OK(sluice_recv(rank->endpoint, rank->other, NULL, 0, 1, 0, 0, &op));
	CHECK_OK(sluice_wait(rank->endpoint, -1));
	CHECK_EQUAL(job_wait(rank->endpoint, &op), -ECONNRESET);
}

static void transfer_needs_no_calls(struct rank *rank)
{
	size_t length = 64 * MIB;
	char *bytes = job_alloc(length);
	struct op op = { 0 };

	if (rank->id) {
		CHECK_OK(sluice_recv(rank->endpoint, rank->other, bytes, length, 1, 0, 0, &op));
		job_barrier_away(rank);
		while (!job_filled(bytes, length, 1))
			job_sleep(50);
	} else {
		job_fill(bytes, length, 1);
		job_barrier_away(rank);
		job_sleep(50);
		CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes, length, 1, 0, 0, &op));
	}
	job_barrier_away(rank);
	CHECK_OK(job_wait(rank->endpoint, &op));
	free(bytes);
}

/* Only the idle member is polled, yet the other's rendezvous finishes. */
static void group_advances(struct rank *rank)
{
	struct sluice_endpoint_attr attr = { .size = sizeof(attr), .group = rank->endpoint };
	sluice_endpoint *idle, *passing;
	static char bytes[4 * MIB];
	struct op op = { 0 };
	uint64_t done = 0;

	CHECK_OK(sluice_endpoint_open(rank->context, &attr, &passing));
	CHECK_OK(sluice_endpoint_open(rank->context, &attr, &idle));
	CHECK_OK(sluice_endpoint_close(passing));
	if (rank->id == 0) {
		job_fill(bytes, sizeof(bytes), 1);
		CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes, sizeof(bytes), 1, 0, 0,
		                     &op));
	} else {
		CHECK_OK(sluice_recv(rank->endpoint, rank->other, bytes, sizeof(bytes), 1, 0, 0,
		                     &op));
	}
	while (!done) {
		CHECK_OK(job_poll(idle));
		CHECK_OK(sluice_count(rank->endpoint, rank->id ? SLUICE_RECV : SLUICE_SEND, &done,
		                      NULL));
	}
	CHECK(job_filled(bytes, sizeof(bytes), 1));
	CHECK_OK(job_wait(rank->endpoint, &op));
	CHECK_OK(sluice_endpoint_close(idle));
}

/* A member that is only ever helped must still have its timers run. */
static void group_notices_a_death(struct rank *rank)
{
	struct sluice_endpoint_attr attr = { .size = sizeof(attr), .group = rank->endpoint };
	sluice_endpoint *idle;

	job_warm_up(rank);
	/* On verbs, only an acknowledgement tells the survivor that none of its messages was lost.
	 */
	if (job_on_network())
		job_poll_for(rank->endpoint, 1000);
	job_barrier(rank);
	if (rank->id)
		raise(SIGKILL);
	CHECK_OK(sluice_endpoint_open(rank->context, &attr, &idle));
	while (!job_logged("lost peer"))
		for (int polls = 0; polls < 100000; polls++)
			CHECK_OK(sluice_poll(idle, NULL, 0, sizeof(struct sluice_completion)));
	CHECK_OK(sluice_endpoint_close(idle));
}

#define SLEEPER(name, run, manner, knobs)                                                      \
	{                                                                                      \
		name, run, knobs, .argument = (manner), .endpoint_flags = SLUICE_ENDPOINT_WAIT \
	}
#define UNAIDED(protocol)                                                          \
	{                                                                          \
		"progress/" protocol, transfer_needs_no_calls,                     \
			.settings = "SLUICE_PROGRESS=thread SLUICE_RNDV=" protocol \
	}

int main(int argc, char **argv)
{
	static const struct job_case cases[] = {
		SLEEPER("wake/wait", no_lost_wake_up, WAIT, ""),
		SLEEPER("wake/epoll", no_lost_wake_up, EPOLL, ""),
		SLEEPER("wake/channel", no_lost_wake_up, EPOLL, "SLUICE_RING_SLOTS=0"),
		SLEEPER("wake/progress-thread", no_lost_wake_up, EPOLL, "SLUICE_PROGRESS=thread"),
		SLEEPER("flood/wait", flood_between_sleepers, WAIT,
		        "SLUICE_CREDITS=2 SLUICE_RING_SLOTS=2"),
		SLEEPER("flood/epoll", flood_between_sleepers, EPOLL,
		        "SLUICE_CREDITS=2 SLUICE_SQ_DEPTH=4 SLUICE_VBUF_MAX=8"),
		SLEEPER("idle/wait", idle_costs_little, WAIT, ""),
		SLEEPER("idle/epoll", idle_costs_little, EPOLL, ""),
		{ "idle/poll", idle_costs_little, "SLUICE_IDLE=sleep", .argument = POLL },
		SLEEPER("timeouts", timeouts, WAIT, ""),
		{ "death", death_wakes_a_sleeper, "SLUICE_OUTAGE_LIMIT=2s",
		  .endpoint_flags = SLUICE_ENDPOINT_WAIT, .killed = 2 },
		UNAIDED("auto"),
		UNAIDED("put"),
		UNAIDED("copy"),
		{ "group/death", group_notices_a_death, "SLUICE_OUTAGE_LIMIT=2s SLUICE_IDLE=spin",
		  .killed = 2 },
		{ "group", group_advances, .settings = "SLUICE_RNDV=copy" },
	};

	return job_main(argc, argv, cases, COUNT(cases));
}
