/* Threads share an endpoint and a table of regions, while peers' accesses arrive. */
#include <pthread.h>
#include <sched.h>

#include "onesided.h"

#define THREADS 4
#define ROUNDS 100

struct worker {
	pthread_t thread;
	struct rank *rank;
	const struct window *window;
	uint64_t slot;
};

static void *work(void *argument)
{
	const struct worker *worker = argument;

	for (uint64_t round = 1; round <= ROUNDS; round++) {
		sluice_region *region;
		uint64_t back = 0;

		CHECK_OK(sluice_region_alloc(worker->rank->context, 100, REMOTE, &region));
		CHECK_OK(window_add(worker->window, 0, 1, NULL));
		CHECK_OK(window_put(worker->window, worker->slot, &round, sizeof(round)));
		CHECK_OK(sluice_flush(worker->window->endpoint, worker->window->peer, -1));
		CHECK_OK(window_get(worker->window, worker->slot, &back, sizeof(back)));
		CHECK_EQUAL(back, round);
		CHECK_OK(sluice_region_close(region));
	}
	return NULL;
}

static void shared_endpoint(struct rank *rank)
{
	struct window window = window_open(rank, 1, 8 * (1 + 2 * THREADS), REMOTE);
	struct worker workers[THREADS];
	uint64_t total;

	for (int i = 0; i < THREADS; i++) {
		workers[i] = (struct worker){ .rank = rank,
			                      .window = &window,
			                      .slot = 8 * (1 + rank->id * THREADS + i) };
		CHECK_OK(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
	}
	for (int i = 0; i < THREADS; i++)
		CHECK_OK(pthread_join(workers[i].thread, NULL));
	job_barrier(rank);
	CHECK_OK(window_add(&window, 0, 0, &total));
	CHECK_EQUAL(total, 2 * THREADS * ROUNDS);
	window_close(rank, &window);
}

/* The service thread is applying a stream of atomics; once the close returns, it applies none. */
static void closing_under_fire(struct rank *rank)
{
	for (int round = 0; round < 10; round++) {
		struct window window = window_open(rank, 1, 8, REMOTE);
		uint64_t *word = (uint64_t *)(void *)window.bytes, applied = 0;
		int status = 0;

		while (!word && !(status = window_add(&window, 0, 1, NULL)))
			applied++;
		if (word) {
			while (__atomic_load_n(word, __ATOMIC_RELAXED) < 10)
				sched_yield();
			CHECK_OK(sluice_region_close(window.region));
			*(uint64_t *)rank->shared = *word;
			free(window.to_free);
		}
		job_barrier(rank);
		CHECK(word || (status == -ENOKEY && applied == *(uint64_t *)rank->shared));
	}
}

static const struct job_case cases[] = {
	ON_EVERY_WAY(shared_endpoint, .endpoint_flags = SLUICE_ENDPOINT_THREAD_SAFE),
	CASE_ON("", closing_under_fire, REGISTERED, .settings = "SLUICE_ATOMICS=cpu"),
};

int main(int argc, char **argv)
{
	return job_main(argc, argv, cases, COUNT(cases));
}
