/* calls.c: runs the kernels over each way that ranks can reach each other, and ends their waits. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>

#include "../../tools/perf/cuda.h"
#include "gather.h"

enum way {
	STORES,
	NETWORK,
	MIXED,    /* the last rank is on the network */
	TWO_GPUS, /* which, on the stand-in, have no atomics on each other */
	UNMAPPED  /* on the node, and yet by the ring */
};

static void open_context(struct rank *rank)
{
	const bool remote = rank->argument == NETWORK ||
	                    (rank->argument == MIXED && rank->id == rank->size - 1);
	const char *settings[] = { remote                    ? "SLUICE_DEVICES=tcp:lo"
		                   : rank->argument == MIXED ? "SLUICE_DEVICES=shm,tcp:lo"
		                                             : "SLUICE_DEVICES=shm",
		                   NULL };
	const struct sluice_context_attr attr = { .size = sizeof(attr),
		                                  .settings = job_on_verbs() ? NULL : settings };
	struct sl_cuda cuda;
	const char *no_gpu;

	if (rank->argument == UNMAPPED)
		setenv("SLUICE_GPU_IPC", "off", 1);
	if ((no_gpu = sl_cuda_open(&cuda, rank->argument == TWO_GPUS ? rank->id : 0)))
		job_fail(__FILE__, __LINE__, "%s", no_gpu);
	CHECK_OK(sluice_context_open(&attr, &rank->context));
}

static struct outcome run(sluice_heap *heap, enum kernel kernel, uint32_t argument)
{
	const struct outcome outcome = launch((struct task){
		sluice_heap_device(heap), sluice_heap_base(heap), kernel, argument });

	if (outcome.failed_line)
		job_fail("kernels.c", (int)outcome.failed_line, "in kernel %d, with the heap at %d",
		         kernel, sluice_heap_status(heap));
	return outcome;
}

static uint64_t tickets(sluice_heap *heap)
{
	return run(heap, COUNT_TICKETS, 0).tickets;
}

static void every_kernel(struct rank *rank)
{
	for (enum kernel kernel = THREAD_TRANSFERS; kernel <= TEAMS; kernel++) {
		sluice_heap *heap = open_heap(rank, heap_attr(rank));
		const bool far = rank->argument == NETWORK || rank->argument == UNMAPPED ||
		                 (rank->argument == MIXED && rank->id >= rank->size - 2);

		run(heap, kernel, 0);
		if (rank->argument == STORES)
			CHECK_EQUAL(tickets(heap), 0);
		else if (kernel == FENCE && far) /* Some networks keep order even without one. */
			CHECK_EQUAL(tickets(heap), 5 * BLOCKS);
		else if (kernel == FLOOD)
			CHECK(far ? tickets(heap) > 2200 : tickets(heap) < 10);
		CHECK_OK(sluice_heap_status(heap));
		CHECK_OK(sluice_heap_close(heap));
	}
	CHECK_EQUAL(job_logged("sluice["), 0);
}

/* On the network, a death shows only as an outage. */
static void open_impatiently(struct rank *rank)
{
	setenv("SLUICE_OUTAGE_LIMIT", "2s", 1);
	open_context(rank);
}

/* Only rank 0 watches the one that dies, so the last must be told. */
static void death(struct rank *rank, enum kernel kernel)
{
	sluice_heap *heap = open_heap(rank, heap_attr(rank));

	run(heap, ADDS, 0);
	meet_all(rank);
	if (rank->id == 1)
		raise(SIGKILL);
	CHECK_EQUAL(run(heap, kernel, 1).error, ECONNRESET);
	CHECK_EQUAL(sluice_heap_status(heap), -ECONNRESET);
	CHECK_EQUAL(sluice_heap_close(heap), -ECONNRESET);
	CHECK_EQUAL(job_logged("the heap of rank"), 1);
}

static void death_in_wait(struct rank *rank)
{
	death(rank, WAIT_FOR_NOBODY);
}

static void death_in_barrier(struct rank *rank)
{
	death(rank, BARRIER_OF_ALL);
}

static void death_with_full_ring(struct rank *rank)
{
	death(rank, FILL_THE_RING);
}

/* Rank 0's mistake ends the wait of rank 1. */
static void misuse(struct rank *rank)
{
	static const struct {
		int error;
		const char *cause;
	} expected[MISUSES] = {
		[NO_SUCH_RANK] = { EINVAL, "named a rank" },
		[TARGET_OUTSIDE] = { ERANGE, "outside the heap" },
		[SOURCE_OUTSIDE] = { ERANGE, "outside the heap" },
		[LENGTH_WRAPS] = { ERANGE, "outside the heap" },
		[MISALIGNED_WORD] = { EINVAL, "not aligned" },
		[NO_SUCH_SIGNAL] = { EINVAL, "named a signal" },
		[WAIT_FOR_NO_SUCH_SIGNAL] = { EINVAL, "named a signal" },
		[TEAM_WITHOUT_US] = { EINVAL, "named a team" },
		[TEAM_TOO_LARGE] = { EINVAL, "named a team" },
		[NO_SUCH_TEAM] = { EINVAL, "named a team" },
	};

	for (uint32_t which = 0; which < MISUSES; which++) {
		const char *cause =
			rank->id ? "see what rank 0 has printed" : expected[which].cause;
		const int before = job_logged(cause);
		sluice_heap *heap = open_heap(rank, heap_attr(rank));

		CHECK_EQUAL(run(heap, rank->id ? WAIT_FOR_NOBODY : MISUSE, which).error,
		            expected[which].error);
		CHECK_EQUAL(sluice_heap_status(heap), -expected[which].error);
		CHECK_EQUAL(sluice_heap_close(heap), -expected[which].error);
		CHECK_EQUAL(job_logged(cause), before + 1);
	}
}

static void timeout(struct rank *rank)
{
	struct sluice_heap_attr attr = heap_attr(rank);
	sluice_heap *heap;
	long start;

	attr.timeout_ms = rank->id ? 0 : 100;
	heap = open_heap(rank, attr);
	start = job_milliseconds();
	CHECK_EQUAL(run(heap, WAIT_FOR_NOBODY, 0).error, ETIMEDOUT);
	CHECK(rank->id || job_milliseconds() - start >= 90);
	CHECK_EQUAL(sluice_heap_close(heap), -ETIMEDOUT);
	CHECK_EQUAL(job_logged("longer than `timeout_ms`"), !rank->id);
}

static void *play_ping_pong(void *argument)
{
	struct rank *rank = argument;
	const char *asked = getenv("TRIPS");
	const uint32_t trips = asked ? (uint32_t)atoi(asked) : 200;
	sluice_heap *heap;
	long start;

	open_context(rank);
	heap = open_heap(rank, heap_attr(rank));
	CHECK_EQUAL(tickets(heap), 0);
	meet_all(rank);
	start = job_milliseconds();
	run(heap, PING_PONG, trips);
	if (asked && !rank->id)
		fprintf(stderr, "%.2f us a hop\n",
		        (double)(job_milliseconds() - start) * 500 / trips);
	CHECK_EQUAL(tickets(heap), rank->argument == STORES ? 0 : trips);
	CHECK_OK(sluice_heap_close(heap));
	job_close(rank);
	return NULL;
}

/* Rank 0 has failed and closed, and the kernel of rank 1 still stores into its heap. */
static void *outlive_peer(void *argument)
{
	struct rank *rank = argument;
	sluice_heap *heap;

	open_context(rank);
	heap = open_heap(rank, heap_attr(rank));
	if (!rank->id) {
		CHECK_OK(sluice_heap_abort(heap));
		CHECK_EQUAL(sluice_heap_close(heap), -ECANCELED);
	}
	meet_all(rank);
	if (rank->id) {
		CHECK_EQUAL(run(heap, BARRIER_OF_ALL, 0).error, ECANCELED);
		CHECK_EQUAL(sluice_heap_close(heap), -ECANCELED);
	}
	job_close(rank);
	return NULL;
}

/* The kernels of two processes take turns on a GPU, but those of one run together. */
static void in_one_process(struct rank *rank, void *(*play)(void *))
{
	struct rank ranks[2];
	pthread_t threads[2];

	for (int id = 0; id < 2; id++) {
		ranks[id] =
			(struct rank){ id, 2, .argument = rank->argument, .shared = rank->shared };
		CHECK_OK(pthread_create(&threads[id], NULL, play, &ranks[id]));
	}
	for (int id = 0; id < 2; id++)
		CHECK_OK(pthread_join(threads[id], NULL));
}

static void one_process(struct rank *rank)
{
	in_one_process(rank, play_ping_pong);
}

static void one_process_failing(struct rank *rank)
{
	in_one_process(rank, outlive_peer);
}

#define CASE(title, function, way, count) \
	title, function, .argument = (way), .ranks = (count), .unopened = true

int main(int argc, char **argv)
{
	static const struct job_case cases[] = {
		{ CASE("alone", every_kernel, STORES, 1), .prepare = open_context },
		{ CASE("stores", every_kernel, STORES, 5), .prepare = open_context },
		{ CASE("network", every_kernel, NETWORK, 3), .prepare = open_context },
		{ CASE("mixed", every_kernel, MIXED, 3), .prepare = open_context },
		{ CASE("two-gpus", every_kernel, TWO_GPUS, 3), .prepare = open_context,
		  .on_request = true },
		{ CASE("unmapped", every_kernel, UNMAPPED, 3), .prepare = open_context },
		{ CASE("death/wait", death_in_wait, STORES, 3), .prepare = open_context,
		  .killed = 2 },
		{ CASE("death/barrier", death_in_barrier, NETWORK, 3), .prepare = open_impatiently,
		  .killed = 2 },
		{ CASE("death/full-ring", death_with_full_ring, NETWORK, 3),
		  .prepare = open_impatiently, .killed = 2 },
		{ CASE("misuse", misuse, STORES, 2), .prepare = open_context },
		{ CASE("timeout", timeout, STORES, 2), .prepare = open_context },
		{ CASE("one-process/stores", one_process, STORES, 1) },
		{ CASE("one-process/failing", one_process_failing, STORES, 1) },
		{ CASE("one-process/network", one_process, NETWORK, 1) },
	};

	return job_main(argc, argv, cases, COUNT(cases));
}
