/* Collectives, on the world and on communicators cut from it. */
#include "window.h"

#include <stdlib.h>
#include <string.h>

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

/* Each rank is busy with one partner after another, for ms= each, with an all-to-all in between. */
void check_shifting(void)
{
	struct window window = window_open(WINDOW_CREATED);
	char out[256], in[256];

	MPI_Win_lock_all(0, window.win);
	for (int turn = 1; turn <= setting("turns", 4); turn++) {
		int partner = rank ^ (1 + (turn - 1) % (ranks - 1)), over[2] = { 0 };
		double end = MPI_Wtime() + setting("ms", 600) / 1e3;

		CHECK(partner < ranks, "the number of ranks is no power of two");
		move_blocks(WORLD, rank, ranks, turn % 2 ? 100 : 20 * KIB);
		for (long round = 0; !over[0] || !over[1]; round++) {
			over[0] = round >= setting("rounds", 40) && MPI_Wtime() > end;
			fill(out, sizeof(out), seed_of(rank, round));
			out[0] = (char)over[0];
			MPI_Sendrecv(out, sizeof(out), MPI_BYTE, partner, 0, in, sizeof(in),
			             MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
			over[1] = in[0] != 0;
			fill(out, sizeof(out), seed_of(partner, round));
			CHECK(!memcmp(in + 1, out + 1, sizeof(in) - 1), "round %ld is wrong",
			      round);
			if (round % 16 == 0)
				window_put_and_get(&window, partner, round % 32 ? 100 : 30 * KIB,
				                   seed_of(rank, round));
		}
		CHECK(window_increment(&window, partner) == turn - 1, "the counter is wrong");
		MPI_Barrier(WORLD);
	}
	MPI_Win_unlock_all(window.win);
	window_close(&window);
}
