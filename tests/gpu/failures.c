/* One rank's first call of the stand-in fails, then its second, and so on to the last; once, and
 * then for good. Every operation must end: with the right bytes, or with an error that was printed.
 * It prints the names of the calls, each with what came of it.
 */
#include <stdio.h>

#include "common.h"

#define SIZE (300 * KIB)

struct trial {
	struct rank *rank;
	uint8_t *plain, *pooled;
	uint64_t seed;
	bool failed;
};

/* Both ranks learn the outcome. */
static bool succeeded(struct trial *trial, int who, int status)
{
	job_broadcast(trial->rank, who, &status, sizeof(status));
	CHECK(!status || status == -EIO || status == -EFAULT);
	trial->failed |= status;
	return !status;
}

/* The receive goes first, so that a refusal at either end leaves nothing behind. */
static void message(struct trial *trial, uint8_t *bytes, size_t length)
{
	struct rank *rank = trial->rank;
	sluice_endpoint *endpoint = rank->endpoint;
	struct op op = { 0 };
	int status = 0;

	trial->seed++;
	gpu_fill(bytes, length, rank->id ? 0 : trial->seed);
	if (rank->id)
		status = sluice_recv(endpoint, rank->other, bytes, length, 0, 0, SLUICE_GPU, &op);
	if (!succeeded(trial, 1, status))
		return;
	if (!rank->id)
		status = sluice_send(endpoint, rank->other, bytes, length, 0, 0, SLUICE_GPU, &op);
	if (!succeeded(trial, 0, status)) {
		CHECK(!rank->id || (!sluice_cancel(endpoint, &op) && job_wait(endpoint, &op)));
		return;
	}
	status = job_wait(endpoint, &op);
	CHECK(status || gpu_filled(bytes, length, trial->seed));
	succeeded(trial, 0, status);
	succeeded(trial, 1, status);
}

static bool finishes(struct trial *trial, int status, struct op *op)
{
	if (!trial->rank->id && !status)
		status = job_wait(trial->rank->endpoint, op);
	return succeeded(trial, 0, status);
}

static void transfer(struct trial *trial, struct window at, bool put, size_t length)
{
	struct rank *rank = trial->rank;
	const struct iovec iov = { trial->plain, length };
	struct op op = { 0 };
	int status = 0;

	trial->seed++;
	gpu_fill(trial->plain, length, put == !rank->id ? trial->seed : 0);
	job_barrier(rank);
	if (!rank->id && put)
		status = sluice_put(rank->endpoint, rank->other, &iov, 1, at.address, at.key, 0,
		                    SLUICE_GPU, &op);
	else if (!rank->id)
		status = sluice_get(rank->endpoint, rank->other, &iov, 1, at.address, at.key,
		                    SLUICE_GPU, &op);
	CHECK(!finishes(trial, status, &op) || gpu_filled(trial->plain, length, trial->seed));
}

static void swap(struct trial *trial, struct window at)
{
	struct rank *rank = trial->rank;
	const struct sluice_atomic atomic = { .size = sizeof(atomic),
		                              .op = SLUICE_OP_SWAP,
		                              .type = SLUICE_UINT64,
		                              .count = 1,
		                              .address = at.address,
		                              .key = at.key,
		                              .operand = trial->plain,
		                              .result = trial->plain };
	struct op op = { 0 };

	gpu_fill(trial->plain, 8, trial->seed + rank->id);
	job_barrier(rank);
	CHECK(!finishes(trial,
	                rank->id ? 0
	                         : sluice_atomic(rank->endpoint, rank->other, &atomic, SLUICE_GPU,
	                                         &op),
	                &op) ||
	      gpu_filled(trial->plain, 8, trial->seed + !rank->id));
}

static void run_operations(struct trial *trial)
{
	struct rank *rank = trial->rank;
	sluice_region *region = NULL;
	struct window at;

	message(trial, trial->plain, 8);
	message(trial, trial->plain, SIZE);
	message(trial, trial->pooled, SIZE);
	if (!succeeded(trial, 1,
	               rank->id ? sluice_region_register(rank->context, trial->plain, SIZE,
	                                                 BOTH_RIGHTS | SLUICE_GPU, &region)
	                        : 0))
		return;
	at = share_region(rank, 1, region);
	transfer(trial, at, true, 1000);
	transfer(trial, at, false, 1000);
	swap(trial, at);
}

static void in_turn(struct rank *rank)
{
	void (*fail)(long, bool) = gpu_stand_in("stand_in_fail");
	const char *(*failed_call)(void) = gpu_stand_in("stand_in_failed");
	const int victim = (int)rank->argument % 2;
	struct trial trial = { .rank = rank };
	char name[64] = "none yet";

	if (!fail)
		job_skip("only the stand-in fails on demand");
	/* The primary context is retained once in a process's life, at its second call. */
	trial.pooled = gpu_alloc(POOLED, SIZE);
	fail(2, false);
	CHECK_EQUAL(sluice_is_gpu_memory(trial.pooled), -EIO);
	printf("%s: error\n", failed_call());
	fail(0, false);
	for (long number = 1; *name; number++) {
		const int said = job_logged("driver could not");

		trial.plain = gpu_alloc(PLAIN, SIZE);
		trial.pooled = gpu_alloc(POOLED, SIZE);
		trial.failed = false;
		job_open(rank);
		fail(rank->id == victim ? number : 0, rank->argument / 2);
		run_operations(&trial);
		job_barrier(rank);
		job_close(rank);
		snprintf(name, sizeof(name), "%s", failed_call() ? failed_call() : "");
		fail(0, false);
		if (*name)
			printf("%s: %s\n", name, trial.failed ? "error" : "fallback");
		CHECK(rank->id != victim || !trial.failed || job_logged("driver could not") > said);
		job_broadcast(rank, victim, name, sizeof(name));
		CHECK(*name || !trial.failed);
		/* This also takes back what a call that failed has left. */
		gpu_reset();
	}
}

static const struct job_case cases[] = {
	GPU_CASE("sender/once", in_turn, .unopened = true, .argument = 0, .seconds = 800),
	GPU_CASE("receiver/once", in_turn, .unopened = true, .argument = 1, .seconds = 800),
	GPU_CASE("sender/for-good", in_turn, .unopened = true, .argument = 2, .seconds = 800),
	GPU_CASE("receiver/for-good", in_turn, .unopened = true, .argument = 3, .seconds = 800),
};

int main(int argc, char **argv)
{
	return job_main(argc, argv, cases, COUNT(cases));
}
