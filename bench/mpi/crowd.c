/* crowd.c: many ranks on one node. A cold test counts its first rounds, so it must be a job's first.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "mpibench.h"

enum {
	COLD_ROUNDS = 20,
	SENDS_TO_ABSENT = 64,
	ABSENT_SECONDS = 1
};

static MPI_Request *new_requests(int count)
{
	MPI_Request *requests = calloc((size_t)count, sizeof(MPI_Request));

	if (!requests)
		fail("out of memory");
	return requests;
}

static void wait_for_all(MPI_Request *requests, int count)
{
	for (int i = 0; i < count; i++)
		MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
	free(requests);
}

/* MPI_Alltoall would send short messages to only a few ranks. */
static void greet_everyone(const struct point *point)
{
	MPI_Request *requests = new_requests(2 * point->ranks);

	for (int step = 0; step < point->ranks; step++) {
		const int other = (point->rank + step) % point->ranks;

		MPI_Irecv(slot(point->recv, point, other), point->size, MPI_CHAR, other, 0,
		          MPI_COMM_WORLD, &requests[step]);
		MPI_Isend(slot(point->send, point, other), point->size, MPI_CHAR, other, 0,
		          MPI_COMM_WORLD, &requests[point->ranks + step]);
	}
	wait_for_all(requests, 2 * point->ranks);
}

static void all_to_all(const struct point *point)
{
	MPI_Alltoall(point->send, point->size, MPI_CHAR, point->recv, point->size, MPI_CHAR,
	             MPI_COMM_WORLD);
}

static void incast(const struct point *point)
{
	MPI_Request *requests;

	if (point->rank) {
		MPI_Send(point->send, point->size, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
		return;
	}
	requests = new_requests(point->ranks);
	for (int other = 1; other < point->ranks; other++)
		MPI_Irecv(slot(point->recv, point, other), point->size, MPI_CHAR, other, 0,
		          MPI_COMM_WORLD, &requests[other - 1]);
	wait_for_all(requests, point->ranks - 1);
}

static double largest(double value)
{
	MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
	return value;
}

/* The microseconds of a round at the slowest rank. */
static double time_rounds(const struct point *point, void (*round)(const struct point *), int count)
{
	double start;

	MPI_Barrier(MPI_COMM_WORLD);
	start = MPI_Wtime();
	for (int done = 0; done < count; done++)
		round(point);
	return largest(MPI_Wtime() - start) * 1e6 / count;
}

static double first_contact(const struct point *point, double seconds)
{
	(void)seconds;
	return time_rounds(point, greet_everyone, 1);
}

static double cold_all_to_all(const struct point *point, double seconds)
{
	(void)seconds;
	return time_rounds(point, all_to_all, COLD_ROUNDS);
}

static double cold_incast(const struct point *point, double seconds)
{
	(void)seconds;
	return time_rounds(point, incast, COLD_ROUNDS);
}

/* The process's share of the pages that it has in memory, and its page tables. */
static double mebibytes(void)
{
	static const char *const places[][2] = { { "/proc/self/smaps_rollup", "Pss:" },
		                                 { "/proc/self/status", "VmPTE:" } };
	double sum = 0;
	char line[256];

	for (int i = 0; i < 2; i++) {
		const size_t length = strlen(places[i][1]);
		FILE *file = fopen(places[i][0], "r");

		if (!file)
			fail("cannot read this process's memory in /proc");
		while (fgets(line, sizeof(line), file))
			if (!strncmp(line, places[i][1], length))
				sum += strtod(line + length, NULL) / 1024;
		fclose(file);
	}
	return sum;
}

/* The most that any rank gains while all of them send to all. */
static double memory_gained(const struct point *point, double seconds)
{
	double before;

	(void)seconds;
	MPI_Barrier(MPI_COMM_WORLD);
	before = mebibytes();
	time_rounds(point, greet_everyone, 5 * COLD_ROUNDS);
	return largest(mebibytes() - before);
}

/* Between ranks 0 and 1. The first byte says whether another trip follows. */
static double ping_pong(const struct point *point, double seconds)
{
	const double start = MPI_Wtime();
	long trips = 0;

	do {
		point->send[0] = (char)(MPI_Wtime() - start < seconds);
		if (!point->rank)
			MPI_Send(point->send, point->size, MPI_CHAR, 1, 1, MPI_COMM_WORLD);
		MPI_Recv(point->recv, point->size, MPI_CHAR, !point->rank, 1, MPI_COMM_WORLD,
		         MPI_STATUS_IGNORE);
		if (point->rank)
			MPI_Send(point->recv, point->size, MPI_CHAR, 0, 1, MPI_COMM_WORLD);
		trips++;
	} while (point->recv[0]);
	return (MPI_Wtime() - start) * 1e6 / 2 / (double)trips;
}

/* A ping-pong, while rank 0's sends to all further ranks wait for those to come back to MPI. */
static double beside_absent(const struct point *point, double seconds)
{
	const int sends = point->rank ? 0 : (point->ranks - 2) * SENDS_TO_ABSENT;
	const struct timespec settle = { .tv_nsec = 50000000 };
	MPI_Request *requests = new_requests(sends + 1);
	double latency = 0;

	time_rounds(point, greet_everyone, 1);
	if (point->rank > 1) {
		nanosleep(&(struct timespec){ .tv_sec = ABSENT_SECONDS }, NULL);
		for (int i = 0; i < SENDS_TO_ABSENT; i++)
			MPI_Recv(point->recv, point->size, MPI_CHAR, 0, 2, MPI_COMM_WORLD,
			         MPI_STATUS_IGNORE);
	} else {
		nanosleep(&settle, NULL);
		for (int i = 0; i < sends; i++)
			MPI_Isend(slot(point->send, point, 1), point->size, MPI_CHAR,
			          2 + i / SENDS_TO_ABSENT, 2, MPI_COMM_WORLD, &requests[i]);
		latency = ping_pong(point, seconds < 0.05 ? 10 * seconds : 0.5);
	}
	wait_for_all(requests, sends);
	return latency;
}

static int token(const struct point *point, long count)
{
	const int next = (point->rank + 1) % point->ranks;
	const int previous = (point->rank + point->ranks - 1) % point->ranks;

	while (count--) {
		if (!point->rank)
			MPI_Send(point->send, point->size, MPI_CHAR, next, 0, MPI_COMM_WORLD);
		MPI_Recv(point->recv, point->size, MPI_CHAR, previous, 0, MPI_COMM_WORLD,
		         MPI_STATUS_IGNORE);
		if (point->rank)
			MPI_Send(point->recv, point->size, MPI_CHAR, next, 0, MPI_COMM_WORLD);
	}
	return point->ranks;
}

const struct test crowd_tests[] = {
	{ "token", MICROSECONDS, ALL_RANKS, .run = token },
	{ "first-contact", MICROSECONDS, ALL_RANKS, .slots = all_ranks, .once = first_contact },
	{ "cold-alltoall", MICROSECONDS, ALL_RANKS, .slots = all_ranks, .once = cold_all_to_all },
	{ "cold-incast", MICROSECONDS, ALL_RANKS, .slots = all_ranks, .once = cold_incast },
	{ "memory", MEBIBYTES, ALL_RANKS, .slots = all_ranks, .once = memory_gained },
	{ "absent", MICROSECONDS, ALL_RANKS, .slots = all_ranks, .once = beside_absent },
	{ .name = NULL },
};
