/* polling.c: what polls that find nothing cost, alone and beside other threads of the rank. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

#include "mpibench.h"

enum {
	/* The scheduler deals in milliseconds, so these tests run for so many times as long. */
	SLICED = 30,
	STEPS_PER_TEST = 1000,
	THREADS_MAX = 64
};

static int empty_probe(const struct point *point, long count)
{
	int found;

	(void)point;
	while (count--) {
		MPI_Iprobe(MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
		if (found)
			fail("a probe found a message that nobody sent");
	}
	return 1;
}

static void work(void)
{
	volatile uint64_t state = 1;

	for (int step = 0; step < STEPS_PER_TEST; step++)
		state = state * 6364136223846793005U + 1;
}

static void *compute(void *stop)
{
	while (!atomic_load((atomic_bool *)stop))
		work();
	return NULL;
}

static void start_thread(pthread_t *thread, void *(*run)(void *), void *argument)
{
	if (pthread_create(thread, NULL, run, argument))
		fail("cannot start a thread");
}

/* The time of a piece of work and an MPI_Test, while a second thread computes on the same core. */
static double work_and_test(const struct point *point, double seconds)
{
	atomic_bool stop = false;
	MPI_Request request;
	pthread_t thread;
	double start, taken;
	long pieces = 0;
	int done;

	MPI_Irecv(NULL, 0, MPI_BYTE, !point->rank, 0, MPI_COMM_WORLD, &request);
	start_thread(&thread, compute, &stop);
	start = MPI_Wtime();
	for (; (taken = MPI_Wtime() - start) < SLICED * seconds; pieces++) {
		work();
		MPI_Test(&request, &done, MPI_STATUS_IGNORE);
	}
	atomic_store(&stop, true);
	pthread_join(thread, NULL);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Send(NULL, 0, MPI_BYTE, !point->rank, 0, MPI_COMM_WORLD);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	return taken * 1e6 / (double)pieces;
}

struct talker {
	pthread_t thread;
	int rank, tag;
	double until;
	long exchanges;
};

/* With the thread of the same tag at the other rank. Rank 0's word says whether they go on. */
static void *talk(void *argument)
{
	struct talker *talker = argument;

	for (long ours = 1, theirs = 1; talker->rank ? theirs : ours; talker->exchanges++) {
		ours = MPI_Wtime() < talker->until;
		MPI_Sendrecv(&ours, 1, MPI_LONG, !talker->rank, talker->tag, &theirs, 1, MPI_LONG,
		             !talker->rank, talker->tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	}
	return NULL;
}

/* The time of one exchange, with as many threads in each rank as the point's size. */
static double threads_talk(const struct point *point, double seconds)
{
	struct talker talkers[THREADS_MAX];
	long exchanges = 0;
	double start;

	if (point->size > THREADS_MAX)
		fail("too many threads");
	MPI_Barrier(MPI_COMM_WORLD);
	start = MPI_Wtime();
	for (int i = 0; i < point->size; i++) {
		talkers[i] = (struct talker){ .rank = point->rank,
			                      .tag = i,
			                      .until = start + SLICED * seconds };
		start_thread(&talkers[i].thread, talk, &talkers[i]);
	}
	for (int i = 0; i < point->size; i++) {
		pthread_join(talkers[i].thread, NULL);
		exchanges += talkers[i].exchanges;
	}
	return (MPI_Wtime() - start) * 1e6 / (double)exchanges;
}

const struct test polling_tests[] = {
	{ "empty-probe", MICROSECONDS, .run = empty_probe },
	{ "work-and-test", MICROSECONDS, .once = work_and_test },
	{ "threads", MICROSECONDS, .once = threads_talk, .threads = true },
	{ .name = NULL },
};
