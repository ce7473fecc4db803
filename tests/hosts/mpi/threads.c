/* Sixteen threads a rank, each in conversation with its twins on the neighbouring ranks. */
#include "checked.h"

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
