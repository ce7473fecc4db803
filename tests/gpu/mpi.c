/* An MPI program whose buffers and windows lie on a GPU. It checks every byte, and knows nothing of
 * Sluice. Its arguments name the parts to run.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "memory.h"

#define WORLD MPI_COMM_WORLD
#define LONG (((size_t)1 << 20) + 8)
#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))

static int rank, ranks, left, right;

static void fail(int line, const char *condition)
{
	fprintf(stderr, "rank %d: mpi.c:%d: failed: %s\n", rank, line, condition);
	MPI_Abort(WORLD, 1);
}

static uint64_t seed_of(int sender, size_t nth)
{
	return 1 + nth * (size_t)ranks + (size_t)sender;
}

/* Round the ring. Each pair of kinds gets fresh buffers, and so the last pair's addresses. */
static void exchange(enum kind from, enum kind to)
{
	static const int lengths[] = { 0, 8, 300, 20000, 300000, LONG };
	uint8_t *out = gpu_alloc(from, LONG), *in = gpu_alloc(to, LONG);
	static size_t nth;

	for (size_t i = 0; i < sizeof(lengths) / sizeof(*lengths); i++, nth++) {
		const int length = lengths[i];
		MPI_Message message;
		MPI_Request request;

		gpu_fill(out, (size_t)length, seed_of(rank, nth));
		(nth % 5 ? MPI_Isend : MPI_Issend)(out, length, MPI_BYTE, right, 0, WORLD,
		                                   &request);
		if (nth % 7 < 5) {
			MPI_Recv(in, LONG, MPI_BYTE, left, 0, WORLD, MPI_STATUS_IGNORE);
		} else {
			MPI_Mprobe(left, 0, WORLD, &message, MPI_STATUS_IGNORE);
			MPI_Mrecv(in, length, MPI_BYTE, &message, MPI_STATUS_IGNORE);
		}
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		CHECK(gpu_filled(in, (size_t)length, seed_of(left, nth)));
		CHECK(gpu_filled(in + length, LONG - (size_t)length, 0));
	}
	gpu_free(from, out, LONG);
	gpu_free(to, in, LONG);
}

static void messages(void)
{
	static const enum kind pairs[][2] = { { PLAIN, PLAIN },    { PLAIN, PLAIN },
		                              { PLAIN, HOST },     { HOST, PLAIN },
		                              { MANAGED, POOLED }, { POOLED, VIRTUAL },
		                              { VIRTUAL, MANAGED } };

	for (size_t i = 0; i < sizeof(pairs) / sizeof(*pairs); i++)
		exchange(pairs[i][0], pairs[i][1]);
}

/* Blocks with gaps go out, and come back into other gaps. */
static void datatypes(void)
{
	enum {
		BLOCKS = 50,
		BLOCK = 1000,
		STRIDE = 1500
	};
	uint8_t *spread = gpu_alloc(PLAIN, LONG), *packed = gpu_alloc(PLAIN, LONG);
	MPI_Datatype vector;

	MPI_Type_vector(BLOCKS, BLOCK, STRIDE, MPI_BYTE, &vector);
	MPI_Type_commit(&vector);
	for (size_t i = 0; i < BLOCKS; i++)
		gpu_fill(spread + i * STRIDE, BLOCK, seed_of(rank, i));
	MPI_Sendrecv(spread, 1, vector, right, 0, packed, BLOCKS * BLOCK, MPI_BYTE, left, 0, WORLD,
	             MPI_STATUS_IGNORE);
	gpu_fill(spread, LONG, 0);
	MPI_Sendrecv(packed, BLOCKS * BLOCK, MPI_BYTE, left, 0, spread, 1, vector, right, 0, WORLD,
	             MPI_STATUS_IGNORE);
	for (size_t i = 0; i < BLOCKS; i++) {
		CHECK(gpu_filled(packed + i * BLOCK, BLOCK, seed_of(left, i)));
		CHECK(gpu_filled(spread + i * STRIDE, BLOCK, seed_of(rank, i)));
		CHECK(gpu_filled(spread + i * STRIDE + BLOCK, STRIDE - BLOCK, 0));
	}
	MPI_Type_free(&vector);
}

static void collectives(void)
{
	uint8_t *bytes = gpu_alloc(PLAIN, LONG);
	int64_t value = rank + 1;

	gpu_fill(bytes, LONG, rank ? 0 : 3);
	MPI_Bcast(bytes, LONG, MPI_BYTE, 0, WORLD);
	CHECK(gpu_filled(bytes, LONG, 3));
	gpu_copy(bytes, &value, sizeof(value));
	MPI_Allreduce(bytes, bytes + 8, 1, MPI_INT64_T, MPI_SUM, WORLD);
	gpu_copy(&value, bytes + 8, sizeof(value));
	CHECK(value == ranks * (ranks + 1) / 2);
}

static void put_and_get(MPI_Win window, const uint8_t *base, enum kind kind)
{
	uint8_t *local = gpu_alloc(kind, LONG);

	for (int length = 100; length <= (int)LONG; length *= 100) {
		const size_t nth = (size_t)length + kind;

		gpu_fill(local, (size_t)length, seed_of(rank, nth));
		MPI_Win_fence(0, window);
		MPI_Put(local, length, MPI_BYTE, right, 8, length, MPI_BYTE, window);
		MPI_Win_fence(0, window);
		CHECK(gpu_filled(base + 8, (size_t)length, seed_of(left, nth)));
		gpu_fill(local, (size_t)length, 0);
		MPI_Get(local, length, MPI_BYTE, right, 8, length, MPI_BYTE, window);
		MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
		CHECK(gpu_filled(local, (size_t)length, seed_of(rank, nth)));
	}
	gpu_free(kind, local, LONG);
}

/* On the first word at `target`, to which `origins` ranks do the same. */
static void count_up(MPI_Win window, uint8_t *base, enum kind kind, int target, int origins)
{
	int64_t *words = (void *)gpu_alloc(kind, 16), value = 1, last = -1;

	gpu_copy(words, &value, sizeof(value));
	gpu_fill(base, 8, 0);
	MPI_Barrier(WORLD);
	MPI_Win_lock(MPI_LOCK_SHARED, target, 0, window);
	for (int i = 0; i < 10; i++) {
		MPI_Accumulate(words, 1, MPI_INT64_T, target, 0, 1, MPI_INT64_T, MPI_SUM, window);
		MPI_Win_flush(target, window);
		MPI_Fetch_and_op(words, words + 1, MPI_INT64_T, target, 0, MPI_SUM, window);
		MPI_Win_flush(target, window);
		gpu_copy(&value, words + 1, sizeof(value));
		CHECK(value > last + 1);
		last = value;
	}
	MPI_Win_unlock(target, window);
	MPI_Barrier(WORLD);
	gpu_copy(&value, base, sizeof(value));
	CHECK(value == (origins == 1 || rank == target ? (int64_t)20 * origins : 0));
}

static MPI_Win gpu_window(uint8_t **base)
{
	MPI_Win window;

	*base = gpu_alloc(PLAIN, LONG);
	MPI_Win_create(*base, LONG, 1, MPI_INFO_NULL, WORLD, &window);
	return window;
}

static void windows(void)
{
	uint8_t *base;
	MPI_Win window = gpu_window(&base);

	put_and_get(window, base, PLAIN);
	put_and_get(window, base, HOST);
	count_up(window, base, HOST, right, 1);
	MPI_Win_free(&window);
}

/* Open MPI's own components would do these with the CPU, and crash. */
static void more_windows(void)
{
	uint8_t *base;
	MPI_Win window = gpu_window(&base);

	count_up(window, base, PLAIN, 0, ranks);
	MPI_Win_free(&window);
	MPI_Win_allocate(LONG, 1, MPI_INFO_NULL, WORLD, &base, &window);
	put_and_get(window, base, PLAIN);
	put_and_get(window, base, HOST);
	count_up(window, base, PLAIN, 0, ranks);
	MPI_Win_free(&window);
}

/* With the driver loaded, and never started. */
static void host(void)
{
	int value = rank;

	MPI_Sendrecv_replace(&value, 1, MPI_INT, right, 0, left, 0, WORLD, MPI_STATUS_IGNORE);
	CHECK(value == left);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} parts[] = { { "messages", messages },         { "datatypes", datatypes },
		      { "collectives", collectives },   { "windows", windows },
		      { "more-windows", more_windows }, { "host", host } };

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	for (int i = 1; i < argc; i++) {
		size_t part = 0;

		while (strcmp(parts[part].name, argv[i]) != 0)
			CHECK(++part < sizeof(parts) / sizeof(*parts));
		if (parts[part].run != host)
			gpu_start(rank);
		parts[part].run();
	}
	return MPI_Finalize();
}
