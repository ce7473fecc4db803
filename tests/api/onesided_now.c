/* Puts, gets and atomics with SLUICE_NOW. */
#include "onesided.h"

static int put_now(const struct window *window, uint64_t offset, uint64_t word)
{
	return sluice_put(window->endpoint, window->peer, &(struct iovec){ &word, 8 }, 1,
	                  window->address + offset, window->key, 0, SLUICE_NOW, NULL);
}

static int get_now(const struct window *window, uint64_t offset, uint64_t *word)
{
	return sluice_get(window->endpoint, window->peer, &(struct iovec){ word, 8 }, 1,
	                  window->address + offset, window->key, SLUICE_NOW, NULL);
}

static int add_now(const struct window *window, uint64_t offset, uint64_t amount, uint64_t *old)
{
	const struct sluice_atomic add = { .op = SLUICE_OP_ADD,
		                           .type = SLUICE_UINT64,
		                           .count = 1,
		                           .address = offset,
		                           .operand = &amount,
		                           .result = old };

	return window_post_atomic(window, add, SLUICE_NOW, NULL);
}

static void on_mapped_memory(struct rank *rank, const struct window *window)
{
	struct sluice_completion done;
	uint64_t word = 0;

	CHECK_OK(put_now(window, 0, 40));
	CHECK_OK(add_now(window, 0, 2, &word));
	CHECK_EQUAL(word, 40);
	CHECK_OK(get_now(window, 0, &word));
	CHECK_EQUAL(word, 42);
	CHECK_EQUAL(put_now(window, 9, 1), -EAGAIN);
	CHECK_EQUAL(add_now(window, 4, 1, &word), -EAGAIN);
	CHECK_EQUAL(sluice_poll(rank->endpoint, &done, 1, sizeof(done)), 0);
	CHECK_EQUAL(job_succeeded(rank->endpoint, SLUICE_WRITE), 1);
	CHECK_EQUAL(job_succeeded(rank->endpoint, SLUICE_READ), 3);
}

static void done_or_refused(struct rank *rank)
{
	bool mapped = rank->argument & ALLOCATED && !job_on_network();
	struct window window = window_open(rank, 1, 16, REMOTE), stale = window;
	uint64_t word = 0;

	if (!rank->id) {
		CHECK_EQUAL(put_now(&window, 8, 1), -EAGAIN);
		CHECK_OK(window_get(&window, 0, &word, sizeof(word)));
		if (mapped)
			on_mapped_memory(rank, &window);
		else
			CHECK_EQUAL(put_now(&window, 0, 1) + add_now(&window, 0, 1, &word),
			            -2 * EAGAIN);
	}
	job_barrier(rank);
	if (rank->id) {
		CHECK_EQUAL(((uint64_t *)(void *)window.bytes)[0], mapped ? 42 : 0);
		CHECK_EQUAL(((uint64_t *)(void *)window.bytes)[1], 0);
	}
	window_close(rank, &window);
	job_barrier(rank);
	if (!rank->id)
		CHECK_EQUAL(get_now(&stale, 0, &word), -EAGAIN);
}

int main(int argc, char **argv)
{
	static const struct job_case cases[] = {
		CASE_ON("/registered", done_or_refused, REGISTERED, .ranks = 2),
		CASE_ON("/allocated", done_or_refused, ALLOCATED, .ranks = 2),
		CASE_ON("/locked", done_or_refused, ALLOCATED | LOCKED, .ranks = 2),
	};

	return job_main(argc, argv, cases, COUNT(cases));
}
