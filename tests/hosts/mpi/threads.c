/* Sixteen threads a rank, each in conversation with its twins on the neighbouring ranks. */
#include "window.h"

#include <pthread.h>
#include <stdlib.h>

#define THREADS 16
#define BURST 8

static pthread_barrier_t start;

static void *converse(void *argument)
{
	const int tag = *(const int *)argument, bursts = scaled(25, 3);
	char *out = allocate(BURST * MIXED_MAX), *in = allocate(MIXED_MAX);
	MPI_Request sends[BURST];
	MPI_Status status;

	pthread_barrier_wait(&start);
	for (int burst = 0; burst < bursts; burst++) {
		uint64_t first = ((uint64_t)tag * bursts + burst) * BURST;

		for (int i = 0; i < BURST; i++) {
			uint64_t seed = seed_of(rank, first + i);
			char *buf = out + i * MIXED_MAX;

			fill(buf, mixed_size(seed), seed);
			if (i == BURST - 1)
				MPI_Issend(buf, mixed_size(seed), MPI_BYTE, right, tag, WORLD,
				           &sends[i]);
			else
				MPI_Isend(buf, mixed_size(seed), MPI_BYTE, right, tag, WORLD,
				          &sends[i]);
		}
		for (int i = 0; i < BURST; i++) {
			uint64_t seed = seed_of(left, first + i);

			MPI_Recv(in, MIXED_MAX, MPI_BYTE, left, tag, WORLD, &status);
			verify_received(in, mixed_size(seed), seed, &status);
		}
		for (int i = 0; i < BURST; i++)
			MPI_Wait(&sends[i], &status);
		/* A starved thread holds up all the others here, and so cannot go unnoticed. */
		pthread_barrier_wait(&start);
	}
	free(out);
	free(in);
	return NULL;
}

void check_threads(void)
{
	pthread_t threads[THREADS];
	int tags[THREADS];

	pthread_barrier_init(&start, NULL, THREADS);
	for (int i = 0; i < THREADS; i++) {
		tags[i] = i;
		CHECK(!pthread_create(&threads[i], NULL, converse, &tags[i]), "no thread %d", i);
	}
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	pthread_barrier_destroy(&start);
}

static struct window shared;

/* Each thread has a part of the data to itself, and all share the counter. */
static void *use_window(void *argument)
{
	const MPI_Aint own = WINDOW_AT(&shared, right, data) + (intptr_t)argument * 4096;
	int64_t out[128], in[256];
	MPI_Datatype spaced;
	MPI_Request request;

	MPI_Type_vector(COUNT_OF(out), 1, 2, MPI_INT64_T, &spaced);
	MPI_Type_commit(&spaced);
	for (long turn = 0; turn < scaled(2000, 100); turn++) {
		fill(out, sizeof(out), seed_of((int)(intptr_t)argument, (uint64_t)turn));
		MPI_Put(out, COUNT_OF(out), MPI_INT64_T, right, own, 1, spaced, shared.win);
		window_increment(&shared, 0);
		MPI_Win_flush(right, shared.win);
		MPI_Rget(in, 1, spaced, right, own, 1, spaced, shared.win, &request);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		for (size_t i = 0; i < COUNT_OF(out); i++)
			CHECK(in[2 * i] == out[i], "word %zu of turn %ld is wrong", i, turn);
	}
	MPI_Type_free(&spaced);
	return NULL;
}

void check_threaded_windows(void)
{
	pthread_t threads[3];

	for (enum window_kind kind = WINDOW_CREATED; kind <= WINDOW_DYNAMIC; kind++) {
		shared = window_open(kind);
		MPI_Win_lock_all(0, shared.win);
		for (intptr_t i = 0; i < (intptr_t)COUNT_OF(threads); i++)
			CHECK(!pthread_create(&threads[i], NULL, use_window, (void *)i),
			      "no thread");
		for (size_t i = 0; i < COUNT_OF(threads); i++)
			pthread_join(threads[i], NULL);
		MPI_Win_unlock_all(shared.win);
		MPI_Barrier(WORLD);
		CHECK(rank || shared.memory->counter ==
		                      scaled(2000, 100) * ranks * (long)COUNT_OF(threads),
		      "the counter is at %ld", (long)shared.memory->counter);
		window_close(&shared);
	}
}

static _Atomic long streamed;
static _Atomic bool flushed;

static void *stream_updates(void *argument)
{
	for (const int64_t one = 1; !flushed; streamed++)
		MPI_Accumulate(&one, 1, MPI_INT64_T, right, WINDOW_AT(&shared, right, counter), 1,
		               MPI_INT64_T, MPI_SUM, shared.win);
	return argument;
}

/* A flush ends though another thread never stops posting. */
void check_threaded_flush(void)
{
	pthread_t thread;

	shared = window_open(WINDOW_CREATED);
	MPI_Win_lock_all(0, shared.win);
	CHECK(!pthread_create(&thread, NULL, stream_updates, NULL), "no thread");
	for (long turn = 1; turn <= 100; turn++) {
		for (const long before = streamed; streamed < before + 300;)
			pause_for(1e-4);
		MPI_Win_flush(right, shared.win);
	}
	flushed = true;
	pthread_join(thread, NULL);
	MPI_Win_unlock_all(shared.win);
	window_close(&shared);
}

#define WORDS 200000

static MPI_Datatype doomed;

static void *send_spaced(void *words)
{
	MPI_Ssend(words, 1, doomed, 0, 0, MPI_COMM_SELF);
	return NULL;
}

/* A type is freed, and its memory used again, while another thread's send waits with it. */
void check_threaded_free(void)
{
	int *words = allocate(3 * sizeof(int) * WORDS), *in = words + 2L * WORDS;
	pthread_t thread;

	for (int i = 0; i < WORDS; i++)
		words[2L * i] = i;
	MPI_Type_vector(WORDS, 1, 2, MPI_INT, &doomed);
	MPI_Type_commit(&doomed);
	CHECK(!pthread_create(&thread, NULL, send_spaced, words), "no thread");
	MPI_Probe(0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
	MPI_Type_free(&doomed);
	MPI_Type_vector(WORDS / 2, 2, 3, MPI_INT, &doomed);
	MPI_Type_commit(&doomed);
	MPI_Recv(in, WORDS, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
	pthread_join(thread, NULL);
	for (int i = 0; i < WORDS; i++)
		CHECK(in[i] == i, "word %d holds %d", i, in[i]);
	MPI_Type_free(&doomed);
	free(words);
}
