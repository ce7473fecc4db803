/* Collectives, on the world and on communicators cut from it. */
#include "checked.h"

#include <stdlib.h>

static void move_blocks(MPI_Comm comm, int me, int members, size_t len)
{
	char *out = allocate(members * len), *in = allocate(members * len);
	int root = len % members;
	MPI_Request request;

	if (me == root)
		fill(in, len, seed_of(root, len));
	MPI_Bcast(in, len, MPI_BYTE, root, comm);
	verify(in, len, seed_of(root, len));

	for (int i = 0; i < members; i++)
		fill(out + i * len, len, seed_of(me, i));
	MPI_Alltoall(out, len, MPI_BYTE, in, len, MPI_BYTE, comm);
	for (int i = 0; i < members; i++)
		verify(in + i * len, len, seed_of(i, me));

	fill(out, len, seed_of(me, len));
	MPI_Iallgather(out, len, MPI_BYTE, in, len, MPI_BYTE, comm, &request);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	for (int i = 0; i < members; i++)
		verify(in + i * len, len, seed_of(i, len));
	free(out);
	free(in);
}

static void sum_words(MPI_Comm comm, int me, int members, long count)
{
	long *words = allocate(count * sizeof(*words));

	for (long i = 0; i < count; i++)
		words[i] = (i + 1) * (me + 1);
	MPI_Allreduce(MPI_IN_PLACE, words, count, MPI_LONG, MPI_SUM, comm);
	for (long i = 0; i < count; i++)
		CHECK(words[i] == (i + 1) * members * (members + 1) / 2, "sum %ld of %ld is %ld", i,
		      count, words[i]);
	free(words);
}

static void exercise(MPI_Comm comm)
{
	size_t max = scaled(2 * MIB, 128 * KIB);
	int me, members;

	MPI_Comm_rank(comm, &me);
	MPI_Comm_size(comm, &members);
	for (size_t len = 1; len <= max; len = len * 5 + 2) {
		move_blocks(comm, me, members, len);
		sum_words(comm, me, members, len / 8 + 1);
	}
}

void check_collectives(void)
{
	MPI_Comm half;

	exercise(WORLD);
	MPI_Comm_split(WORLD, ranks > 2 ? rank % 2 : 0, -rank, &half);
	exercise(half);
	MPI_Comm_free(&half);
}
