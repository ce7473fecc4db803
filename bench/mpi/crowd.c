/* crowd.c: many ranks on one node. A cold test counts its first rounds, so it must be a job's
 * first.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "../line.h"
#include "mpibench.h"

enum {
	COLD_ROUNDS = 20,
	BUSY_ROUNDS = 300,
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

/* To follow that, since a transport may do the work of a first contact in MPI_Init. */
static double since_start(const struct point *point, double seconds)
{
	(void)seconds;
	return largest(line_clock() - point->started) / 1e3;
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

static double mebibytes_in(const char *path, const char *key)
{
	FILE *file = fopen(path, "r");
	char line[256];

	while (file && fgets(line, sizeof(line), file)) {
		if (!strncmp(line, key, strlen(key))) {
			fclose(file);
			return strtod(line + strlen(key), NULL) / 1024;
		}
	}
	fail("cannot read the memory in use from /proc");
}

/* The rank's own pages and page tables, and its share of the node's shared pages, mapped or not. */
static double mebibytes(const struct point *point)
{
	double sum;

	MPI_Barrier(MPI_COMM_WORLD);
	sum = mebibytes_in("/proc/self/status", "RssAnon:") +
	      mebibytes_in("/proc/self/status", "VmPTE:") +
	      mebibytes_in("/proc/meminfo", "Shmem:") / point->ranks;
	MPI_Barrier(MPI_COMM_WORLD);
	return sum;
}

/* The most that any rank gains while all send to all, for long enough to count as busy peers. */
static double memory_gained(const struct point *point, double seconds)
{
	const double before = mebibytes(point);

	(void)seconds;
	time_rounds(point, greet_everyone, BUSY_ROUNDS);
	return largest(mebibytes(point) - before);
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

/* A ping-pong, while `each` sends from rank 0 wait for each further rank to come back to MPI. */
static double beside_absent(const struct point *point, double seconds, int each)
{
	const int sends = point->rank ? 0 : (point->ranks - 2) * each;
	const struct timespec settle = { .tv_nsec = 50000000 };
	MPI_Request *requests = new_requests(sends + 1);
	double latency = 0;

	time_rounds(point, greet_everyone, 1);
	if (point->rank > 1) {
		nanosleep(&(struct timespec){ .tv_sec = ABSENT_SECONDS }, NULL);
		for (int i = 0; i < each; i++)
			MPI_Recv(point->recv, point->size, MPI_CHAR, 0, 2, MPI_COMM_WORLD,
			         MPI_STATUS_IGNORE);
	} else {
		nanosleep(&settle, NULL);
		for (int i = 0; i < sends; i++)
			MPI_Isend(slot(point->send, point, 1), point->size, MPI_CHAR, 2 + i / each,
			          2, MPI_COMM_WORLD, &requests[i]);
		latency = ping_pong(point, seconds < 0.05 ? 10 * seconds : 0.5);
	}
	wait_for_all(requests, sends);
	return latency;
}

static double beside_sends(const struct point *point, double seconds)
{
	return beside_absent(point, seconds, SENDS_TO_ABSENT);
}

static double beside_nothing(const struct point *point, double seconds)
{
	return beside_absent(point, seconds, 0);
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
	{ "start", MICROSECONDS, ALL_RANKS, .once = since_start },
	{ "cold-alltoall", MICROSECONDS, ALL_RANKS, .slots = all_ranks, .once = cold_all_to_all },
	{ "cold-incast", MICROSECONDS, ALL_RANKS, .slots = all_ranks, .once = cold_incast },
	{ "memory", MEBIBYTES, ALL_RANKS, .slots = all_ranks, .once = memory_gained },
	{ "absent", MICROSECONDS, ALL_RANKS, .slots = all_ranks, .once = beside_sends },
	{ "absent-idle", MICROSECONDS, ALL_RANKS, .slots = all_ranks, .once = beside_nothing },
	{ .name = NULL },
};
