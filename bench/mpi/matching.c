/* matching.c: the time of a round trip in which rank 1 matches one message among many.
 *
 * Its queue holds one entry for each tag below the point's size. Both ranks draw the same random
 * tags, and each entry that is used is replaced, so the queue keeps its length.
 */
#include <stdint.h>
#include <stdlib.h>

#include "mpibench.h"

static MPI_Request *posted;
static long *payloads;

static int random_tag(const struct point *point)
{
	static uint64_t state = 1;

	state = state * 6364136223846793005U + 1442695040888963407U;
	return (int)((state >> 33) % (uint64_t)point->size);
}

static void send_tag(const struct point *point, int tag)
{
	const long payload = tag;

	MPI_Send(&payload, 1, MPI_LONG, !point->rank, tag, MPI_COMM_WORLD);
}

static void check(long payload, int tag)
{
	if (payload != tag)
		fail("a receive matched the wrong message");
}

static void recv_tag(const struct point *point, int tag)
{
	long payload;

	MPI_Recv(&payload, 1, MPI_LONG, !point->rank, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	check(payload, tag);
}

static void post(int tag)
{
	payloads[tag] = -1;
	MPI_Irecv(&payloads[tag], 1, MPI_LONG, 0, tag, MPI_COMM_WORLD, &posted[tag]);
}

static void complete(int tag)
{
	MPI_Wait(&posted[tag], MPI_STATUS_IGNORE);
	check(payloads[tag], tag);
}

static void post_all(const struct point *point)
{
	posted = calloc((size_t)point->size, sizeof(MPI_Request));
	payloads = calloc((size_t)point->size, sizeof(*payloads));
	if (!posted || !payloads)
		fail("out of memory");
	for (int tag = 0; point->rank && tag < point->size; tag++)
		post(tag);
}

static int match_posted(const struct point *point, long count)
{
	const int reply = point->size;

	while (count--) {
		const int tag = random_tag(point);

		if (point->rank) {
			complete(tag);
			post(tag);
			send_tag(point, reply);
		} else {
			send_tag(point, tag);
			recv_tag(point, reply);
		}
	}
	return 1;
}

static void complete_all(const struct point *point)
{
	for (int tag = 0; tag < point->size; tag++) {
		if (point->rank)
			complete(tag);
		else
			send_tag(point, tag);
	}
	free(posted);
	free(payloads);
}

static void send_all(const struct point *point)
{
	for (int tag = 0; !point->rank && tag < point->size; tag++)
		send_tag(point, tag);
}

static int match_unexpected(const struct point *point, long count)
{
	const int reply = point->size;

	while (count--) {
		const int tag = random_tag(point);

		if (point->rank) {
			/* The second receive waits for the replacement, which paces the loop. */
			recv_tag(point, tag);
			recv_tag(point, reply);
			send_tag(point, reply);
		} else {
			send_tag(point, tag);
			send_tag(point, reply);
			recv_tag(point, reply);
		}
	}
	return 1;
}

static void recv_all(const struct point *point)
{
	for (int tag = 0; point->rank && tag < point->size; tag++)
		recv_tag(point, tag);
}

/* A round trip with MPI_ANY_TAG, while as many receives and as many messages as the point's size
 * wait on another communicator at rank 1. */
static MPI_Comm other;

static void crowd(const struct point *point)
{
	MPI_Comm_dup(MPI_COMM_WORLD, &other);
	posted = calloc((size_t)point->size, sizeof(MPI_Request));
	if (!posted)
		fail("out of memory");
	for (int i = 0; i < point->size; i++) {
		if (point->rank)
			MPI_Irecv(NULL, 0, MPI_BYTE, 1, MPI_ANY_TAG, other, &posted[i]);
		else
			MPI_Isend(NULL, 0, MPI_BYTE, 1, i, other, &posted[i]);
	}
}

static int match_any_tag(const struct point *point, long count)
{
	for (long turn = 0, payload; turn < 2 * count; turn++) {
		if (turn % 2 == point->rank)
			send_tag(point, 1);
		else
			MPI_Recv(&payload, 1, MPI_LONG, !point->rank, MPI_ANY_TAG, MPI_COMM_WORLD,
			         MPI_STATUS_IGNORE);
	}
	return 1;
}

static void disperse(const struct point *point)
{
	for (int i = 0; point->rank && i < point->size; i++) {
		MPI_Recv(NULL, 0, MPI_BYTE, 0, i, other, MPI_STATUS_IGNORE);
		MPI_Send(NULL, 0, MPI_BYTE, 1, i, other);
	}
	for (int i = 0; i < point->size; i++)
		MPI_Wait(&posted[i], MPI_STATUS_IGNORE);
	free(posted);
	MPI_Comm_free(&other);
}

const struct test matching_tests[] = {
	{ "match-posted", MICROSECONDS, .run = match_posted, .prepare = post_all,
	  .finish = complete_all },
	{ "match-unexpected", MICROSECONDS, .run = match_unexpected, .prepare = send_all,
	  .finish = recv_all },
	{ "match-any-tag", MICROSECONDS, .run = match_any_tag, .prepare = crowd,
	  .finish = disperse },
	{ .name = NULL },
};
