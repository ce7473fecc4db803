/* Targets in blocks, and operations that are complete at their origin alone. */
#include <signal.h>

#include "onesided.h"

#define LENGTH (400 * KIB)

static struct sluice_strided blocks_of(const struct window *window, uint64_t offset, uint64_t block,
                                       uint64_t stride)
{
	return (struct sluice_strided){ sizeof(struct sluice_strided), window->address + offset,
		                        window->key, block, stride };
}

static int move(const struct window *window, bool put, void *bytes, size_t length,
                struct sluice_strided target)
{
	struct op op = { 0 };
	int status = put ? sluice_put_strided(window->endpoint, window->peer, bytes, length,
	                                      &target, 0, &op)
	                 : sluice_get_strided(window->endpoint, window->peer, bytes, length,
	                                      &target, 0, &op);

	return status ? status : job_wait(window->endpoint, &op);
}

/* Blocks shorter and longer than a packet, the last of which ends with the region. */
static void puts_and_gets(struct rank *rank)
{
	static const size_t blocks[] = { 1, 8, 24, 1000, 70001 };
	struct window window = window_open(rank, rank->size - 1, LENGTH, REMOTE);
	uint8_t *bytes = job_alloc(LENGTH), *image = job_alloc(LENGTH), *found = job_alloc(LENGTH);

	for (size_t i = 0; rank->id == 0 && i < COUNT(blocks); i++) {
		const size_t block = blocks[i], stride = block + 3, count = LENGTH / 2 / stride;
		const size_t start = LENGTH - (count - 1) * stride - block, length = count * block;

		job_fill(bytes, length, i);
		for (size_t at = 0; at < count; at++)
			memcpy(image + start + at * stride, bytes + at * block, block);
		CHECK_OK(move(&window, true, bytes, length,
		              blocks_of(&window, start, block, stride)));
		CHECK_EQUAL(move(&window, true, found, length,
		                 blocks_of(&window, start + 1, block, stride)),
		            -ERANGE);
		CHECK_OK(window_get(&window, 0, found, LENGTH));
		CHECK(!memcmp(found, image, LENGTH));
		CHECK_OK(move(&window, false, found, length,
		              blocks_of(&window, start, block, stride)));
		CHECK(job_filled(found, length, i));
	}
	job_barrier_away(rank);
	window_close(rank, &window);
	free(bytes);
	free(image);
	free(found);
}

static void atomics(struct rank *rank)
{
	static uint32_t operand[12000], compare[COUNT(operand)], result[COUNT(operand)],
		image[COUNT(operand) / 3 * 5];
	struct window window = window_open(rank, rank->size - 1, sizeof(image), REMOTE);
	struct sluice_atomic atomic = { .op = SLUICE_OP_ADD,
		                        .type = SLUICE_UINT32,
		                        .count = COUNT(operand),
		                        .operand = operand,
		                        .compare = compare,
		                        .result = result,
		                        .block = 12,
		                        .stride = 20 };

	for (uint32_t i = 0; rank->id == 0 && i < COUNT(operand); i++) {
		operand[i] = i + 1;
		compare[i] = i % 2 ? 2 * (i + 1) : 0;
	}
	if (rank->id == 0) {
		CHECK_OK(window_atomic(&window, atomic));
		CHECK_OK(window_atomic(&window, atomic));
		CHECK(!memcmp(result, operand, sizeof(result)));
		atomic.op = SLUICE_OP_COMPARE_SWAP;
		CHECK_OK(window_atomic(&window, atomic));
		atomic.stride = 18;
		CHECK_EQUAL(window_atomic(&window, atomic), -EINVAL);
		CHECK_OK(window_get(&window, 0, image, sizeof(image)));
	}
	for (uint32_t at = 0, i = 0; rank->id == 0 && at < COUNT(image); at++) {
		i += at % 5 < 3;
		CHECK_EQUAL(image[at], at % 5 < 3 ? i * (1 + i % 2) : 0);
	}
	job_barrier_away(rank);
	window_close(rank, &window);
}

static void bad_shapes(struct rank *rank)
{
	struct window window = window_open(rank, 1, LENGTH, REMOTE);
	uint8_t bytes[32];

	CHECK_EQUAL(move(&window, false, bytes, 32, blocks_of(&window, 0, 0, 8)), -EINVAL);
	CHECK_EQUAL(move(&window, false, bytes, 32, blocks_of(&window, 0, 12, 16)), -EINVAL);
	CHECK_EQUAL(move(&window, false, bytes, 32, blocks_of(&window, 0, 8, 4)), -EINVAL);
	CHECK_EQUAL(move(&window, false, bytes, 32, blocks_of(&window, 0, 8, UINT64_C(1) << 63)),
	            -EINVAL);
	CHECK_EQUAL(move(&window, false, bytes, 32, blocks_of(&window, 0, 8, UINT64_C(1) << 61)),
	            -ERANGE);
	CHECK_EQUAL(sluice_get_strided(rank->endpoint, window.peer, bytes, 32, NULL, 0, NULL),
	            -EINVAL);
	CHECK_OK(move(&window, false, bytes, 0, blocks_of(&window, 0, 8, 16)));
	window_close(rank, &window);
}

/* With the target stopped, only what still needs the caller's memory is waited for. */
static void local_completion(struct rank *rank)
{
	struct window window = window_open(rank, 1, 24, REMOTE);
	uint64_t word = 5, old = 0;
	struct sluice_atomic add = {
		.op = SLUICE_OP_ADD, .type = SLUICE_UINT64, .count = 1, .operand = &word
	};

	job_warm_up(rank);
	if (rank->id == 0) {
		job_stop(1);
		CHECK_OK(window_post_atomic(&window, add, SLUICE_QUIET, NULL));
		CHECK_OK(sluice_put(rank->endpoint, window.peer, &(struct iovec){ &word, 8 }, 1,
		                    window.address + 8, window.key, 0, SLUICE_QUIET | SLUICE_COPY,
		                    NULL));
		CHECK_OK(sluice_flush_local(rank->endpoint, window.peer, 0));
		CHECK_OK(sluice_flush_local(rank->endpoint, SLUICE_ANY_PEER, 0));
		CHECK_EQUAL(sluice_flush(rank->endpoint, window.peer, 0), -ETIMEDOUT);
		add.result = &old;
		CHECK_OK(window_post_atomic(&window, add, SLUICE_QUIET, NULL));
		CHECK_EQUAL(sluice_flush_local(rank->endpoint, window.peer, 20), -ETIMEDOUT);
		CHECK_EQUAL(sluice_flush_local(rank->endpoint, SLUICE_ANY_PEER, 0), -ETIMEDOUT);
		CHECK_OK(kill(job_pid(1), SIGCONT));
		CHECK_OK(sluice_flush_local(rank->endpoint, window.peer, -1));
		CHECK_EQUAL(old, 5);
		CHECK_OK(sluice_flush(rank->endpoint, window.peer, -1));
	}
	window_close(rank, &window);
}

int main(int argc, char **argv)
{
	static const struct job_case cases[] = {
		ON_EVERY_WAY(puts_and_gets, .ranks = 2),
		CASE_ON("/self", puts_and_gets, REGISTERED, .ranks = 1),
		ON_EVERY_WAY(atomics, .ranks = 2),
		CASE_ON("/locked", atomics, ALLOCATED | LOCKED, .ranks = 2),
		CASE_ON("/small-packets", atomics, REGISTERED, .settings = "SLUICE_VBUF_SIZE=512"),
		CASE_ON("", bad_shapes, REGISTERED, .ranks = 2),
		CASE_ON("", local_completion, REGISTERED, .ranks = 2),
	};

	return job_main(argc, argv, cases, COUNT(cases));
}
