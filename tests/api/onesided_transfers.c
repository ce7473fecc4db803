/* Puts and gets move the right bytes, in every shape, whatever the target is doing. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "onesided.h"

#define LOCKABLE (8 * MIB)
#define NOBODY 65534
#define STARVED "SLUICE_CREDITS=2 SLUICE_SQ_DEPTH=4 SLUICE_CQ_DEPTH=16 SLUICE_VBUF_SIZE=512"

static const size_t lengths[] = { 0,   1,   4,    7,    8,     9,        64,           256,
	                          511, 513, 4096, 8193, 16500, 64 * KIB, 300 * KIB + 3 };
#define LONGEST (300 * KIB + 3)

/* Each range has a zero byte on both sides, which must stay so. */
static void put_and_get_back(const struct window *window, size_t length)
{
	uint8_t *out = job_alloc(length + 2), *back = job_alloc(length + 2);

	CHECK_OK(window_put(window, 2, out, length + 2));
	job_fill(out + 1, length, length);
	CHECK_OK(window_put(window, 3, out + 1, length));
	memset(back, 0xff, length + 2);
	CHECK_OK(window_get(window, 2, back, length + 2));
	CHECK(job_filled(back + 1, length, length) && !back[0] && !back[length + 1]);
	free(out);
	free(back);
}

static void sizes(struct rank *rank, int owner, void (*barrier)(struct rank *))
{
	struct window window = window_open(rank, owner, LONGEST + 4, REMOTE);

	for (size_t i = 0; rank->id == 0 && i < COUNT(lengths); i++)
		put_and_get_back(&window, lengths[i]);
	barrier(rank);
	if (window.bytes)
		CHECK(job_filled(window.bytes + 3, LONGEST, LONGEST));
	if (rank->id == 0)
		CHECK_EQUAL(job_statistic(rank->endpoint, "rma_ops"), 3 * COUNT(lengths));
	window_close(rank, &window);
}

static void to_polling_target(struct rank *rank)
{
	sizes(rank, 1, job_barrier);
}

static void to_absent_target(struct rank *rank)
{
	sizes(rank, 1, job_barrier_away);
}

static void to_self(struct rank *rank)
{
	sizes(rank, 0, job_barrier);
}

static void many_chunks(struct rank *rank)
{
	struct window window = window_open(rank, 1, 5 * MIB, REMOTE);

	if (rank->id == 0)
		put_and_get_back(&window, 5 * MIB - 5);
	window_close(rank, &window);
}

/* Cuts `bytes` into pieces, some empty, some tiny and some large, that lie in reverse order. */
static size_t scatter(uint8_t *bytes, size_t length, struct iovec *iov, unsigned twist)
{
	static const size_t steps[] = { 5, 0, 3000, 1, 700, 20000, 9, 0, 513 };
	size_t count = 0;

	for (size_t left = length; left; count++) {
		size_t step = steps[(count + twist) % COUNT(steps)];

		step = count == SLUICE_IOV_MAX - 1 || step > left ? left : step;
		left -= step;
		iov[count] = (struct iovec){ bytes + left, step };
	}
	return count;
}

static void check_pieces(const struct iovec *iov, size_t count, const uint8_t *expected)
{
	for (size_t i = 0; i < count; expected += iov[i++].iov_len)
		CHECK(!memcmp(iov[i].iov_base, expected, iov[i].iov_len));
}

static void scattered(struct rank *rank)
{
	static uint8_t pieces[100 * KIB], whole[sizeof(pieces)];
	struct window window = window_open(rank, 1, sizeof(whole), REMOTE);
	struct iovec iov[SLUICE_IOV_MAX];
	struct op op = { 0 };

	for (size_t length = 100; rank->id == 0 && length <= sizeof(whole); length *= 32) {
		size_t count = scatter(pieces, length, iov, 0);

		job_fill(pieces, length, length);
		CHECK_OK(sluice_put(rank->endpoint, window.peer, iov, count, window.address,
		                    window.key, 0, 0, &op));
		CHECK_OK(job_wait(rank->endpoint, &op));
		CHECK_OK(window_get(&window, 0, whole, length));
		check_pieces(iov, count, whole);
		count = scatter(pieces, length, iov, 3);
		CHECK_OK(sluice_get(rank->endpoint, window.peer, iov, count, window.address,
		                    window.key, 0, &op));
		CHECK_OK(job_wait(rank->endpoint, &op));
		check_pieces(iov, count, whole);
	}
	window_close(rank, &window);
}

static void notices(struct rank *rank, int owner)
{
	struct window window = window_open(rank, owner, LONGEST, REMOTE);
	uint8_t *bytes = job_alloc(LONGEST);

	for (size_t i = 0; i < COUNT(lengths); i++) {
		struct iovec iov = { bytes, lengths[i] };

		job_fill(bytes, lengths[i], i);
		if (rank->id == 0)
			CHECK_OK(sluice_put(rank->endpoint, window.peer, &iov, 1, window.address,
			                    window.key, UINT64_MAX - i, SLUICE_DATA | SLUICE_QUIET,
			                    NULL));
		if (rank->id == owner) {
			struct sluice_completion done = job_next(rank->endpoint);

			CHECK(job_filled(window.bytes, lengths[i], i));
			CHECK_EQUAL(done.flags, SLUICE_RMA | SLUICE_REMOTE_WRITE | SLUICE_DATA);
			CHECK(done.data == UINT64_MAX - i && done.length == lengths[i]);
			CHECK(done.peer == rank->peers[0] && done.buffer == window.bytes);
		}
		CHECK_OK(sluice_flush(rank->endpoint, SLUICE_ANY_PEER, -1));
		job_barrier(rank);
	}
	CHECK_EQUAL(job_poll(rank->endpoint), 0);
	window_close(rank, &window);
	free(bytes);
}

static void with_data(struct rank *rank)
{
	notices(rank, 1);
}

static void with_data_to_self(struct rank *rank)
{
	notices(rank, 0);
}

/* Far more than may be outstanding, from a source that is rewritten at once. */
static void flood(struct rank *rank)
{
	const uint64_t count = 1000;
	struct window window = window_open(rank, 1, count * sizeof(uint64_t), REMOTE);
	uint64_t word, succeeded, failed;
	struct iovec iov = { &word, sizeof(word) };

	for (word = 0; rank->id == 0 && word < count; word++)
		CHECK_OK(sluice_put(rank->endpoint, window.peer, &iov, 1,
		                    window.address + word * sizeof(word), window.key, 0,
		                    SLUICE_COPY | SLUICE_QUIET, NULL));
	CHECK_OK(sluice_flush(rank->endpoint, window.peer, -1));
	CHECK_OK(sluice_count(rank->endpoint, SLUICE_WRITE, &succeeded, &failed));
	CHECK(succeeded == (rank->id ? 0 : count) && !failed);
	job_barrier_away(rank);
	for (word = 0; window.bytes && word < count; word++)
		CHECK(!memcmp(window.bytes + word * sizeof(word), &word, sizeof(word)));
	CHECK_EQUAL(job_poll(rank->endpoint), 0);
	window_close(rank, &window);
}

/* The fenced put reads what the get before it brings, so it cannot start early unnoticed. */
static void fences(struct rank *rank)
{
	static uint8_t relay[100 * KIB];
	struct window window = window_open(rank, 1, 2 * sizeof(relay), REMOTE);
	struct iovec iov = { relay, sizeof(relay) };

	for (unsigned round = 0; round < 6; round++) {
		if (window.bytes)
			job_fill(window.bytes, sizeof(relay), round);
		job_barrier(rank);
		if (rank->id == 0) {
			CHECK_OK(sluice_get(rank->endpoint, window.peer, &iov, 1, window.address,
			                    window.key, SLUICE_QUIET, NULL));
			if (round % 3)
				CHECK_OK(sluice_fence(rank->endpoint, round % 3 == 1
				                                              ? window.peer
				                                              : SLUICE_ANY_PEER));
			CHECK_OK(sluice_put(rank->endpoint, window.peer, &iov, 1,
			                    window.address + sizeof(relay), window.key, 0,
			                    SLUICE_QUIET | (round % 3 ? 0 : SLUICE_FENCE), NULL));
			CHECK_OK(sluice_flush(rank->endpoint, window.peer, -1));
		}
		job_barrier(rank);
		if (window.bytes)
			CHECK(job_filled(window.bytes + sizeof(relay), sizeof(relay), round));
	}
	window_close(rank, &window);
}

/* More regions than an origin keeps, so that their keys evict each other. */
static void many_regions(struct rank *rank)
{
	static uint64_t words[1100], keys[COUNT(words)];
	struct window window = window_open(rank, 1, sizeof(keys), REMOTE), one = window;
	sluice_region *region;

	for (size_t i = 0; window.bytes && i < COUNT(words); i++) {
		CHECK_OK(sluice_region_register(rank->context, &words[i], sizeof(*words), REMOTE,
		                                &region));
		keys[i] = sluice_region_key(region);
	}
	if (window.bytes)
		memcpy(window.bytes, keys, sizeof(keys));
	job_barrier(rank);
	CHECK_OK(window_get(&window, 0, keys, sizeof(keys)));
	for (uint64_t turn = 0; rank->id == 0 && turn < 2 * COUNT(words); turn += 4) {
		one.address = (uintptr_t)&words[turn % COUNT(words)];
		one.key = keys[turn % COUNT(words)];
		CHECK_OK(window_put(&one, 0, &turn, sizeof(turn)));
	}
	job_barrier(rank);
	for (size_t i = 0; window.bytes && i < COUNT(words); i++)
		CHECK_EQUAL(words[i], i % 4 ? 0 : COUNT(words) + i);
	window_close(rank, &window);
}

static void stop_target(const struct window *window)
{
	uint64_t word = 0;

	CHECK_OK(window_put(window, 0, &word, sizeof(word)));
	job_stop(1);
}

/* Once a key is known, nothing runs at the target, not even its service thread. */
static void to_stopped_target(struct rank *rank)
{
	struct window window;

	if (job_on_tcp())
		job_skip("over TCP, only the target's own threads reach its memory");
	window = window_open(rank, 1, LONGEST + 4, REMOTE);
	if (rank->id == 0) {
		stop_target(&window);
		for (size_t i = 0; i < COUNT(lengths); i++)
			put_and_get_back(&window, lengths[i]);
		CHECK_OK(kill(job_pid(1), SIGCONT));
	}
	window_close(rank, &window);
}

/* Messages do need the target: a flush times out, a warning says why, and its death ends them. */
static void to_dying_target(struct rank *rank)
{
	struct window window = window_open(rank, 1, 8, REMOTE);
	static struct op ops[100];
	uint64_t word;
	struct iovec iov = { &word, sizeof(word) };

	while (rank->id == 1)
		job_poll_for(rank->endpoint, 1000);
	stop_target(&window);
	for (size_t i = 0; i < COUNT(ops); i++)
		CHECK_OK(sluice_get(rank->endpoint, window.peer, &iov, 1, window.address,
		                    window.key, 0, &ops[i]));
	CHECK_EQUAL(sluice_flush(rank->endpoint, window.peer, 1000), -ETIMEDOUT);
	CHECK_EQUAL(job_logged("for an answer"), 1);
	CHECK_OK(kill(job_pid(1), SIGKILL));
	CHECK_OK(sluice_flush(rank->endpoint, window.peer, -1));
	for (size_t i = 0; i < COUNT(ops); i++)
		CHECK_EQUAL(job_wait(rank->endpoint, &ops[i]), -ECONNRESET);
	CHECK_EQUAL(sluice_get(rank->endpoint, window.peer, &iov, 1, window.address, window.key, 0,
	                       ops),
	            -ECONNRESET);
}

/* A resume gives every region new adapter keys. */
static void across_pause(struct rank *rank)
{
	struct window window = window_open(rank, 1, 64 * KIB, REMOTE);

	for (int pausing = 0; pausing < 2; pausing++) {
		if (rank->id == 0)
			put_and_get_back(&window, 100);
		job_barrier(rank);
		if (rank->id == pausing) {
			CHECK_OK(sluice_pause(rank->context, 10000));
			CHECK_OK(sluice_resume(rank->context));
		}
		job_exchange_addresses(rank);
		if (rank->id == 0)
			put_and_get_back(&window, 40 * KIB);
	}
	window_close(rank, &window);
}

/* Even a plain copy waits for the resume, and a warning says so. */
static void while_paused(struct rank *rank)
{
	struct window window = window_open(rank, 1, 8, REMOTE);
	uint64_t word = 0;
	struct iovec iov = { &word, sizeof(word) };

	if (rank->id == 0) {
		CHECK_OK(window_put(&window, 0, &word, sizeof(word)));
		CHECK_OK(sluice_pause(rank->context, 10000));
		job_fill(&word, sizeof(word), 1);
		CHECK_OK(sluice_put(rank->endpoint, window.peer, &iov, 1, window.address,
		                    window.key, 0, SLUICE_QUIET, NULL));
		CHECK_EQUAL(sluice_flush(rank->endpoint, window.peer, 800), -ETIMEDOUT);
		CHECK_EQUAL(job_logged("one of the two has paused"), 1);
		CHECK_OK(sluice_resume(rank->context));
	}
	job_exchange_addresses(rank);
	CHECK_OK(sluice_flush(rank->endpoint, window.peer, -1));
	job_barrier(rank);
	CHECK(!window.bytes || job_filled(window.bytes, sizeof(word), 1));
	window_close(rank, &window);
}

/* Shared mappings are never cached, so only the explicit registration can spare the misses. */
static void explicit_registration(struct rank *rank)
{
	const size_t length = 256 * KIB;
	struct window window = window_open(rank, 1, length, REMOTE);
	uint8_t *bytes =
		mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	sluice_region *region;
	struct op op = { 0 };

	CHECK_OK(sluice_region_register(rank->context, bytes, length,
	                                REMOTE | SLUICE_READ | SLUICE_WRITE, &region));
	CHECK_OK(window_put(&window, 0, bytes + 1, length - 1));
	CHECK_OK(window_get(&window, 0, bytes + 1, length - 1));
	if (rank->id == 0)
		CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes, length, 0, 0, 0, &op));
	else
		CHECK_OK(sluice_recv(rank->endpoint, rank->other, bytes, length, 0, 0, 0, &op));
	CHECK_OK(job_wait(rank->endpoint, &op));
	CHECK_THAT(job_statistic(rank->endpoint, "reg_hits"), >, 0);
	CHECK_EQUAL(job_statistic(rank->endpoint, "reg_misses"), 0);
	CHECK_OK(sluice_region_close(region));
	CHECK_OK(window_put(&window, 0, bytes, length));
	if (rank->id == 0)
		CHECK_THAT(job_statistic(rank->endpoint, "reg_misses"), >, 0);
	window_close(rank, &window);
}

/* Leaves room for the queues and the vbufs, but not for a window of that size. */
static void limit_locked_memory(struct rank *rank)
{
	struct rlimit limit = { LOCKABLE, LOCKABLE };

	(void)rank;
	CHECK_OK(setrlimit(RLIMIT_MEMLOCK, &limit));
	if (!geteuid())
		CHECK_OK(setuid(NOBODY));
}

static void beyond_locked_memory(struct rank *rank)
{
	struct window window = window_open(rank, 1, LOCKABLE, REMOTE);

	CHECK_EQUAL(job_logged("reach it by messages"), rank->id);
	if (rank->id == 0)
		put_and_get_back(&window, LONGEST);
	window_close(rank, &window);
}

static const struct job_case cases[] = {
	ON_EVERY_WAY(to_polling_target, .ranks = 2),
	ON_EVERY_WAY(to_absent_target, .ranks = 2),
	CASE_ON("/no-cma", to_absent_target, REGISTERED, .settings = "SLUICE_CMA=off",
	        .shm_only = true),
	CASE_ON("/starved", to_absent_target, REGISTERED, .settings = STARVED),
	CASE_ON("/starved-messages", to_absent_target, REGISTERED,
	        .settings = STARVED " SLUICE_CRC=on SLUICE_RING_SLOTS=0"),
	CASE_ON("", to_self, REGISTERED, .ranks = 1),
	ON_EVERY_WAY(many_chunks, .ranks = 2),
	ON_EVERY_WAY(scattered, .ranks = 2),
	ON_EVERY_WAY(with_data, .ranks = 2),
	CASE_ON("", with_data_to_self, ALLOCATED, .ranks = 1),
	ON_EVERY_WAY(flood, .ranks = 2),
	CASE_ON("/starved", flood, REGISTERED, .settings = STARVED),
	ON_EVERY_WAY(fences, .ranks = 2),
	CASE_ON("", many_regions, REGISTERED, .ranks = 2),
	CASE_ON("", to_stopped_target, ALLOCATED, .ranks = 2),
	CASE_ON("", to_dying_target, REGISTERED, .killed = 2,
	        .settings = "SLUICE_CRC=on SLUICE_STALL_WARNING=300ms SLUICE_OUTAGE_LIMIT=2s"),
	ON_EVERY_WAY(across_pause, .ranks = 2),
	CASE_ON("", while_paused, ALLOCATED, .settings = "SLUICE_STALL_WARNING=300ms"),
	CASE_ON("", explicit_registration, REGISTERED, .verbs_only = true),
	CASE_ON("", beyond_locked_memory, REGISTERED, .verbs_only = true,
	        .prepare = limit_locked_memory),
};

int main(int argc, char **argv)
{
	return job_main(argc, argv, cases, COUNT(cases));
}
