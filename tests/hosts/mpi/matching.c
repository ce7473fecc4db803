/* Scenarios about which receive a message meets, and when. */
#include "checked.h"

#include <stdlib.h>

static const size_t one_size_a_protocol[] = { 0, 8, 1000, 12000, 300000 };

/* Every rank, rank 0 too, sends to rank 0; each sender's messages must keep their order. */
void check_wildcards(void)
{
	int count = scaled(2000, 100);
	MPI_Request *sends = allocate(count * sizeof(*sends));
	char **out = allocate(count * sizeof(*out)), *in = allocate(MIXED_MAX);
	int *next = allocate(ranks * sizeof(*next));

	for (int i = 0; i < count; i++) {
		uint64_t seed = seed_of(rank, i);

		out[i] = allocate(mixed_size(seed));
		fill(out[i], mixed_size(seed), seed);
		MPI_Isend(out[i], mixed_size(seed), MPI_BYTE, 0, i % 7, WORLD, &sends[i]);
	}
	for (int i = 0; rank == 0 && i < count * ranks; i++) {
		int source = i % 3 == 0 && next[i % ranks] < count ? i % ranks : MPI_ANY_SOURCE;
		MPI_Status status;
		uint64_t seed;

		MPI_Recv(in, MIXED_MAX, MPI_BYTE, source, MPI_ANY_TAG, WORLD, &status);
		source = status.MPI_SOURCE;
		CHECK(status.MPI_TAG == next[source] % 7, "message %d of rank %d has tag %d",
		      next[source], source, status.MPI_TAG);
		seed = seed_of(source, next[source]++);
		verify_received(in, mixed_size(seed), seed, &status);
	}
	for (int i = 0; i < count; i++) {
		MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
		free(out[i]);
	}
	free(next);
	free(in);
	free(out);
	free(sends);
}

/* Exact and wildcard receives that all fit a message are served in the order of their posting. */
void check_posted_order(void)
{
	enum {
		COUNT = 200
	};
	MPI_Request recvs[COUNT];
	int got[COUNT];

	for (int i = 0; i < COUNT; i++) {
		uint64_t kind = seed_of(rank, i);

		MPI_Irecv(&got[i], 1, MPI_INT, kind & 1 ? left : MPI_ANY_SOURCE,
		          kind & 2 ? 5 : MPI_ANY_TAG, WORLD, &recvs[i]);
	}
	MPI_Barrier(WORLD);
	for (int i = 0; i < COUNT; i++)
		MPI_Send(&i, 1, MPI_INT, right, 5, WORLD);
	for (int i = 0; i < COUNT; i++) {
		MPI_Wait(&recvs[i], MPI_STATUS_IGNORE);
		CHECK(got[i] == i, "receive %d took message %d", i, got[i]);
	}
}

static void cancel_unmatched(int source)
{
	MPI_Request recv;
	MPI_Status status;
	int word, cancelled;

	MPI_Irecv(&word, 1, MPI_INT, source, 6, WORLD, &recv);
	MPI_Cancel(&recv);
	MPI_Wait(&recv, &status);
	MPI_Test_cancelled(&status, &cancelled);
	CHECK(cancelled, "a receive that nothing matched was not cancelled");
}

/* A probe leaves a message in place, a matched probe takes it away, and a cancel takes none. */
static void probe_two(size_t len)
{
	char *out[2] = { allocate(len), allocate(len) }, *in = allocate(len);
	MPI_Request sends[2];
	MPI_Message message;
	MPI_Status status;
	int found, count;

	cancel_unmatched(left);
	cancel_unmatched(MPI_ANY_SOURCE);
	MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &status);
	CHECK(!found, "a probe found a message that nobody sent");
	MPI_Barrier(WORLD);
	for (int i = 0; i < 2; i++) {
		fill(out[i], len, seed_of(rank, i));
		MPI_Isend(out[i], len, MPI_BYTE, right, 6, WORLD, &sends[i]);
	}
	MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
	MPI_Get_count(&status, MPI_BYTE, &count);
	CHECK(status.MPI_SOURCE == left && status.MPI_TAG == 6 && (size_t)count == len,
	      "the probe saw %d bytes from rank %d with tag %d", count, status.MPI_SOURCE,
	      status.MPI_TAG);
	MPI_Mprobe(left, 6, WORLD, &message, &status);
	MPI_Recv(in, len, MPI_BYTE, left, 6, WORLD, &status);
	verify_received(in, len, seed_of(left, 1), &status);
	MPI_Mrecv(in, len, MPI_BYTE, &message, &status);
	verify_received(in, len, seed_of(left, 0), &status);
	for (int i = 0; i < 2; i++) {
		MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
		free(out[i]);
	}
	free(in);
}

void check_probes(void)
{
	for (size_t i = 0; i < COUNT_OF(one_size_a_protocol); i++)
		probe_two(one_size_a_protocol[i]);
}

/* A synchronous send is not complete when its message has merely arrived. */
void check_synchronous(void)
{
	for (size_t i = 0; i < COUNT_OF(one_size_a_protocol); i++) {
		size_t len = one_size_a_protocol[i];
		char *out = allocate(len), *in = allocate(len);
		MPI_Request request;
		MPI_Status status;
		int done;

		fill(out, len, seed_of(rank, i));
		MPI_Issend(out, len, MPI_BYTE, right, 7, WORLD, &request);
		MPI_Probe(left, 7, WORLD, &status);
		MPI_Barrier(WORLD);
		MPI_Test(&request, &done, &status);
		CHECK(!done, "a synchronous send of %zu bytes ended before its receive began", len);
		MPI_Barrier(WORLD);
		MPI_Recv(in, len, MPI_BYTE, left, 7, WORLD, &status);
		verify_received(in, len, seed_of(left, i), &status);
		MPI_Wait(&request, &status);

		fill(out, len, seed_of(rank, ~i));
		MPI_Irecv(in, len, MPI_BYTE, left, 7, WORLD, &request);
		MPI_Ssend(out, len, MPI_BYTE, right, 7, WORLD);
		MPI_Wait(&request, &status);
		verify_received(in, len, seed_of(left, ~i), &status);
		free(out);
		free(in);
	}
}
