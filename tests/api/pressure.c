/* The cap on unexpected payload, and what Sluice says when sends stand still. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "job.h"

static long resident_mib(void)
{
	FILE *file = fopen("/proc/self/statm", "r");
	char line[128], *second;

	CHECK(file && fgets(line, sizeof(line), file));
	fclose(file);
	strtol(line, &second, 10);
	return strtol(second, NULL, 10) * getpagesize() / (long)MIB;
}

/* Blocking sends of 64 MiB in all stop at the cap of 4 MiB, and none is lost. */
static void flood(struct rank *rank)
{
	_Atomic size_t *sent = rank->shared;
	size_t count = job_on_verbs() ? 2000 : 16000, length = 4 * KIB, seen;
	long before;

	job_warm_up(rank);
	before = resident_mib();
	if (rank->id == 0) {
		for (; *sent < count; ++*sent)
			job_send(rank->endpoint, rank->other, length, *sent);
		CHECK_THAT(job_statistic(rank->endpoint, "held_back"), >, 0);
		return;
	}
	do {
		seen = *sent;
		job_poll_for(rank->endpoint, 300);
	} while (*sent != seen || seen < 3 * MIB / length);
	CHECK_THAT(seen * length, <=, 5 * MIB);
	CHECK_THAT(resident_mib() - before, <=, 16);
	for (size_t i = 0; i < count; i++)
		job_recv(rank->endpoint, rank->other, length, i);
}

static void last_one_first(struct rank *rank)
{
	size_t count = job_on_verbs() ? 2000 : 20000;
	static char bytes[KIB];

	if (rank->id) {
		for (size_t i = count; i-- > 0;) {
			struct op op = { 0 };

			CHECK_OK(
				sluice_recv(rank->endpoint, rank->other, bytes, KIB, i, 0, 0, &op));
			CHECK_OK(job_wait(rank->endpoint, &op));
			CHECK(op.done.length == KIB && job_filled(bytes, KIB, 1));
			memset(bytes, 0, KIB);
		}
		return;
	}
	job_fill(bytes, KIB, 1);
	for (size_t i = 0; i < count; i++) {
		CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes, KIB, i, 0, SLUICE_QUIET,
		                     NULL));
		/* One at a time up to the cap, since a long queue switches to rendezvous. */
		while (job_succeeded(rank->endpoint, SLUICE_SEND) <= i &&
		       !job_statistic(rank->endpoint, "held_back"))
			CHECK_OK(job_poll(rank->endpoint));
	}
	while (job_succeeded(rank->endpoint, SLUICE_SEND) < count)
		CHECK_OK(job_poll(rank->endpoint));
	CHECK_THAT(job_statistic(rank->endpoint, "held_back"), >, 0);
}

/* Once the receiver has caught up, messages are eager again. */
static void cap_lifts(struct rank *rank)
{
	static char bytes[4 * KIB];
	static struct op ops[200];
	uint64_t rendezvous;

	job_fill(bytes, sizeof(bytes), 1);
	for (size_t i = 0; rank->id == 0 && i < COUNT(ops); i++)
		CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes, sizeof(bytes), 1, 0, 0,
		                     &ops[i]));
	(rank->id ? job_recv : job_send)(rank->endpoint, rank->other, 0, 2);
	for (size_t i = 0; i < COUNT(ops); i++)
		if (rank->id)
			job_recv(rank->endpoint, rank->other, sizeof(bytes), 1);
		else
			CHECK_OK(job_wait(rank->endpoint, &ops[i]));
	job_warm_up(rank);
	rendezvous = job_statistic(rank->endpoint, "sent_rndv");
	(rank->id ? job_recv : job_send)(rank->endpoint, rank->other, sizeof(bytes), 3);
	CHECK(rank->id || rendezvous);
	CHECK_EQUAL(job_statistic(rank->endpoint, "sent_rndv"), rendezvous);
}

/* Rank 1 only sends. What rank 0 holds stays bounded, rank 2 still reaches it, nothing is lost, and
 * the memory goes back. */
static void flood_of_envelopes(struct rank *rank)
{
	uint64_t count = 600000, cap = (uint64_t)rank->argument, seen;
	long before = resident_mib(), most;
	struct op op = { 0 };

	for (uint64_t i = 0; rank->id == 1 && i < count; i++)
		while (sluice_inject(rank->endpoint, rank->peers[0], &i, sizeof(i), 1, 0, 0))
			job_sleep(1);
	if (rank->id == 2) {
		job_recv(rank->endpoint, rank->peers[0], 8, 2);
		for (int i = 0; i < 20; i++)
			job_send(rank->endpoint, rank->peers[0], 40 * KIB / (i + 1), 3);
	}
	if (rank->id)
		return;
	do {
		seen = job_statistic(rank->endpoint, "unexpected");
		job_poll_for(rank->endpoint, 200);
	} while (seen != job_statistic(rank->endpoint, "unexpected") || seen < cap);
	/* One window may follow: 32 credits and 64 slots, each with 128 messages. */
	CHECK_THAT(seen, <=, cap + (32 + 64) * UINT64_C(128));
	CHECK_EQUAL(job_logged("SLUICE_UNEXPECTED_MESSAGES"), 1);
	most = resident_mib();
	job_send(rank->endpoint, rank->peers[2], 8, 2);
	for (int i = 0; i < 20; i++)
		job_recv(rank->endpoint, rank->peers[2], 40 * KIB / (i + 1), 3);
	for (uint64_t i = 0; i < count; i++) {
		CHECK_OK(sluice_recv(rank->endpoint, rank->peers[1], &seen, 8, 1, 0, 0, &op));
		CHECK_OK(job_wait(rank->endpoint, &op));
		CHECK_EQUAL(seen, i);
	}
	job_poll_for(rank->endpoint, 500);
#ifndef __SANITIZE_ADDRESS__
	CHECK_THAT(resident_mib() - before, <=, (most - before) / 4);
#endif
}

/* Rank 0 sends more packets than a 16-bit counter holds, and all that time a frame from rank 1
 * waits unread, with the tally that it had when it was written. */
static void unread_frame(struct rank *rank)
{
	_Atomic long *taken = rank->shared;
	long count = rank->argument;

	job_warm_up(rank);
	job_barrier(rank);
	if (rank->id)
		job_send(rank->endpoint, rank->other, 8, 1);
	job_barrier_away(rank);
	for (long i = 0; i < count; i++) {
		if (rank->id) {
			job_recv(rank->endpoint, rank->other, 0, 2);
			++*taken;
			continue;
		}
		while (i - *taken > 16)
			continue;
		CHECK_OK(sluice_inject(rank->endpoint, rank->other, NULL, 0, 2, 0, 0));
	}
	if (rank->id == 0)
		job_recv(rank->endpoint, rank->other, 8, 1);
	job_warm_up(rank);
}

enum obstacle {
	CONNECTION,
	CREDITS,
	MATCH,
	CAP,
	NOTHING
};

static void stall_is_explained(struct rank *rank)
{
	const char *const causes[] = { job_on_network() ? "for an acknowledgement"
		                                        : "for a connection",
		                       "for credits", "for a match", "for the memory cap" };
	enum obstacle obstacle = (enum obstacle)rank->argument;
	size_t length = obstacle == MATCH || obstacle == NOTHING ? 200 * KIB : KIB;
	static char bytes[200 * KIB];
	static struct op ops[200];

	if (obstacle != CONNECTION)
		job_warm_up(rank);
	job_barrier(rank);
	if (rank->id) {
		if (obstacle <= CREDITS)
			raise(SIGSTOP);
		job_barrier(rank);
		for (size_t i = 0; i < COUNT(ops); i++)
			job_recv(rank->endpoint, rank->other, length, 1);
		return;
	}
	if (obstacle <= CREDITS)
		job_await_stop(1);
	job_fill(bytes, length, 1);
	for (size_t i = 0; i < COUNT(ops); i++)
		CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes, length, 1, 0, 0, &ops[i]));
	while (obstacle != NOTHING && !job_logged("have waited"))
		job_poll_for(rank->endpoint, 50);
	job_poll_for(rank->endpoint, 700);
	CHECK_EQUAL(job_logged("have waited"), obstacle != NOTHING);
	CHECK(obstacle == NOTHING || job_logged(causes[obstacle]));
	CHECK_OK(kill(job_pid(1), SIGCONT));
	job_barrier(rank);
	for (size_t i = 0; i < COUNT(ops); i++)
		CHECK_OK(job_wait(rank->endpoint, &ops[i]));
}

static void path_is_logged(struct rank *rank)
{
	job_warm_up(rank);
	CHECK_EQUAL(job_logged("path 1 of"), 1);
	CHECK_EQUAL(job_logged("by shared memory"), !job_on_network());
}

#define WARN "SLUICE_STALL_WARNING=300ms "

int main(int argc, char **argv)
{
	static const struct job_case cases[] = {
		{ "flood", flood, .settings = "SLUICE_UNEXPECTED_MAX=4M" },
		{ "last-first", last_one_first, .settings = "SLUICE_UNEXPECTED_MAX=1M" },
		{ "last-first/no-room", last_one_first,
		  .settings = "SLUICE_UNEXPECTED_MAX=0 SLUICE_CREDITS=2" },
		{ "cap-lifts", cap_lifts,
		  .settings = "SLUICE_UNEXPECTED_MAX=64K SLUICE_CREDITS=4" },
		{ "envelopes", flood_of_envelopes, "SLUICE_UNEXPECTED_MESSAGES=200000",
		  .argument = 200000, .ranks = 3, .shm_only = true },
		{ "unread-frame/half", unread_frame, .argument = 40000, .shm_only = true },
		{ "unread-frame/whole", unread_frame, .argument = 65530, .shm_only = true },
		{ "stall/connection", stall_is_explained, WARN, .argument = CONNECTION },
		{ "stall/credits", stall_is_explained, WARN "SLUICE_CREDITS=2 SLUICE_RING_SLOTS=0",
		  .argument = CREDITS },
		{ "stall/match", stall_is_explained, WARN, .argument = MATCH },
		{ "stall/cap", stall_is_explained, WARN "SLUICE_UNEXPECTED_MAX=4K SLUICE_CREDITS=4",
		  .argument = CAP },
		{ "stall/off", stall_is_explained, "SLUICE_STALL_WARNING=0", .argument = NOTHING },
		{ "path-logged", path_is_logged, .settings = "SLUICE_LOG=info" },
	};

	return job_main(argc, argv, cases, COUNT(cases));
}
