/* traffic.c: the operations and patterns of job.h. */
#include <sched.h>
#include <time.h>

#include "job.h"

#define WARM_UP_TAG 0x7761726d

static int poll_or_yield(sluice_endpoint *endpoint, struct sluice_completion *done, size_t count)
{
	int found = sluice_poll(endpoint, done, count, sizeof(*done));

	CHECK_THAT(found, >=, 0);
	if (!found)
		sched_yield();
	return found;
}

int job_poll(sluice_endpoint *endpoint)
{
	struct sluice_completion done[16];
	int count = poll_or_yield(endpoint, done, COUNT(done));

	for (int i = 0; i < count; i++) {
		struct op *op = done[i].context;

		CHECK(op && !op->finished);
		op->done = done[i];
		__atomic_store_n(&op->finished, true, __ATOMIC_RELEASE);
	}
	return count;
}

int job_wait(sluice_endpoint *endpoint, struct op *op)
{
	while (!__atomic_load_n(&op->finished, __ATOMIC_ACQUIRE))
		job_poll(endpoint);
	op->finished = false;
	return op->done.status;
}

struct sluice_completion job_next(sluice_endpoint *endpoint)
{
	struct sluice_completion done;

	while (!poll_or_yield(endpoint, &done, 1))
		;
	return done;
}

void job_poll_for(sluice_endpoint *endpoint, int milliseconds)
{
	for (long end = job_milliseconds() + milliseconds; job_milliseconds() < end;)
		if (!job_poll(endpoint))
			job_sleep(1);
}

uint64_t job_statistic(sluice_endpoint *endpoint, const char *name)
{
	uint64_t value;

	CHECK_OK(sluice_statistic(endpoint, name, &value));
	return value;
}

uint64_t job_succeeded(sluice_endpoint *endpoint, uint32_t kind)
{
	uint64_t count;

	CHECK_OK(sluice_count(endpoint, kind, &count, NULL));
	return count;
}

void job_send(sluice_endpoint *endpoint, sluice_peer to, size_t length, uint64_t tag)
{
	void *bytes = job_alloc(length);
	struct op op = { 0 };

	job_fill(bytes, length, tag);
	CHECK_OK(sluice_send(endpoint, to, bytes, length, tag, 0, 0, &op));
	CHECK_OK(job_wait(endpoint, &op));
	free(bytes);
}

void job_recv(sluice_endpoint *endpoint, sluice_peer from, size_t length, uint64_t tag)
{
	void *bytes = job_alloc(length);
	struct op op = { 0 };

	CHECK_OK(sluice_recv(endpoint, from, bytes, length, tag, 0, 0, &op));
	CHECK_OK(job_wait(endpoint, &op));
	CHECK_EQUAL(op.done.length, length);
	CHECK_EQUAL(op.done.tag, tag);
	CHECK(job_filled(bytes, length, tag));
	free(bytes);
}

void job_warm_up(struct rank *rank)
{
	for (int round = 0; rank->id < 2 && round < 24; round++) {
		job_send(rank->endpoint, rank->peers[!rank->id], 8, WARM_UP_TAG);
		job_recv(rank->endpoint, rank->peers[!rank->id], 8, WARM_UP_TAG);
	}
}

void *job_alloc(size_t length)
{
	void *bytes = calloc(1, length ? length : 1);

	CHECK(bytes);
	return bytes;
}

/* No two words of a message are equal, so a piece in the wrong place shows. */
static uint64_t pattern(uint64_t seed, size_t offset)
{
	uint64_t word = (offset + 1) * UINT64_C(0x9e3779b97f4a7c15) +
	                (seed + 1) * UINT64_C(0xd1342543de82ef95);

	return word ^ word >> 32;
}

void job_fill(void *bytes, size_t length, uint64_t seed)
{
	size_t whole = length / 8 * 8;
	uint64_t word;

	for (size_t at = 0; at < whole; at += 8) {
		word = pattern(seed, at);
		memcpy((char *)bytes + at, &word, 8);
	}
	word = pattern(seed, whole);
	memcpy((char *)bytes + whole, &word, length - whole);
}

bool job_filled(const void *bytes, size_t length, uint64_t seed)
{
	size_t whole = length / 8 * 8;
	uint64_t word;

	for (size_t at = 0; at < whole; at += 8) {
		memcpy(&word, (const char *)bytes + at, 8);
		if (word != pattern(seed, at))
			return false;
	}
	word = pattern(seed, whole);
	return !memcmp((const char *)bytes + whole, &word, length - whole);
}

long job_milliseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void job_sleep(int milliseconds)
{
	struct timespec left = { milliseconds / 1000, milliseconds % 1000 * 1000000L };

	while (nanosleep(&left, &left))
		;
}
