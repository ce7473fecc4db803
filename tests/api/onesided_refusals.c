/* A bad access fails alone: the target's memory stays as it was, and messages go on. */
#include "onesided.h"

#define ADAPTER .settings = "SLUICE_ATOMICS=adapter", .verbs_only = true
#define LENGTH (40 * KIB)

static uint8_t local[LENGTH + 1];

static void expect_of_each_kind(const struct window *window, uint64_t offset, int status)
{
	uint64_t old;

	CHECK_EQUAL(window_put(window, offset, local, 8), status);
	CHECK_EQUAL(window_get(window, offset, local, 8), status);
	CHECK_EQUAL(window_add(window, offset, 1, &old), status);
}

static struct window open_filled(struct rank *rank, uint32_t access)
{
	struct window window = window_open(rank, rank->size - 1, LENGTH, access);

	if (window.bytes)
		job_fill(window.bytes, LENGTH, 1);
	job_barrier(rank);
	return window;
}

static void close_unharmed(struct rank *rank, struct window *window)
{
	job_barrier(rank);
	if (window->bytes)
		CHECK(job_filled(window->bytes, LENGTH, 1));
	job_send(rank->endpoint, rank->other, 100, 7);
	job_recv(rank->endpoint, rank->other, 100, 7);
	window_close(rank, window);
}

/* Each case runs on both ranks, so the owner tries the same on itself. */

static void wrong_key(struct rank *rank)
{
	struct window window = open_filled(rank, REMOTE), wrong = window;
	const uint64_t keys[] = { 0, UINT64_MAX, window.key + 1, window.key ^ UINT64_C(1) << 32,
		                  window.key + 1024 };

	for (size_t i = 0; i < COUNT(keys); i++) {
		wrong.key = keys[i];
		expect_of_each_kind(&wrong, 0, -ENOKEY);
		CHECK_OK(window_get(&window, 0, local, 8));
	}
	close_unharmed(rank, &window);
}

static void outside(struct rank *rank)
{
	struct window window = open_filled(rank, REMOTE);
	const uint64_t offsets[] = { LENGTH, -UINT64_C(8), UINT64_C(1) << 63, -window.address - 8 };

	for (size_t i = 0; i < COUNT(offsets); i++)
		expect_of_each_kind(&window, offsets[i], -ERANGE);
	CHECK_EQUAL(window_put(&window, 0, local, LENGTH + 1), -ERANGE);
	CHECK_EQUAL(window_put(&window, LENGTH - 7, local, 8), -ERANGE);
	CHECK_OK(window_get(&window, LENGTH - 8, local, 8));
	close_unharmed(rank, &window);
}

static void against_rights(struct rank *rank)
{
	struct window window = open_filled(rank, SLUICE_READ | SLUICE_WRITE);
	uint64_t old;
	struct sluice_atomic load = {
		.op = SLUICE_OP_LOAD, .type = SLUICE_UINT64, .count = 1, .result = &old
	};

	expect_of_each_kind(&window, 0, -EACCES);
	close_unharmed(rank, &window);

	window = open_filled(rank, SLUICE_REMOTE_READ);
	CHECK_EQUAL(window_put(&window, 0, local, LENGTH), -EACCES);
	CHECK_EQUAL(window_add(&window, 0, 1, NULL), -EACCES);
	CHECK_OK(window_atomic(&window, load));
	CHECK(job_filled(&old, sizeof(old), 1));
	close_unharmed(rank, &window);

	window = open_filled(rank, SLUICE_REMOTE_WRITE);
	CHECK_EQUAL(window_get(&window, 0, local, LENGTH), -EACCES);
	CHECK_EQUAL(window_add(&window, 0, 1, &old), -EACCES);
	CHECK_EQUAL(window_atomic(&window, load), -EACCES);
	CHECK_OK(window_add(&window, 0, 0, NULL));
	close_unharmed(rank, &window);
}

static void misaligned(struct rank *rank)
{
	struct window window = open_filled(rank, REMOTE);

	for (uint64_t offset = 1; offset < 8; offset++)
		CHECK_EQUAL(window_add(&window, offset, 1, NULL), -EINVAL);
	close_unharmed(rank, &window);
}

/* The origin knows the key, and the region's place and memory have gone to another. */
static void closed_region(struct rank *rank)
{
	for (int first = 0; first < 3; first++) {
		struct window closed = window_open(rank, 1, LENGTH, REMOTE), window;

		expect_of_each_kind(&closed, 0, 0);
		window_close(rank, &closed);
		window = open_filled(rank, REMOTE);
		CHECK_EQUAL(first == 0   ? window_put(&closed, 0, local, LENGTH)
		            : first == 1 ? window_get(&closed, 0, local, LENGTH)
		                         : window_add(&closed, 0, 1, NULL),
		            -ENOKEY);
		expect_of_each_kind(&closed, 0, -ENOKEY);
		CHECK_OK(window_get(&window, 0, local, 8));
		close_unharmed(rank, &window);
	}
}

/* A quiet failure still completes, a failed put notifies nobody, and its neighbours succeed. */
static void among_good_ones(struct rank *rank)
{
	struct window closed = window_open(rank, 1, 8, REMOTE), window = open_filled(rank, REMOTE);
	struct iovec iov = { local, LENGTH }, word = { local, 8 };
	struct op op = { 0 };
	uint64_t succeeded, failed;

	CHECK_OK(window_put(&closed, 0, local, 8));
	window_close(rank, &closed);
	job_fill(local, LENGTH, 1);
	for (int i = 0; i < 9; i++)
		CHECK_OK(i == 4 ? sluice_put(rank->endpoint, closed.peer, &word, 1, closed.address,
		                             closed.key, 1, SLUICE_QUIET | SLUICE_DATA, &op)
		                : sluice_put(rank->endpoint, window.peer, &iov, 1, window.address,
		                             window.key, 0, SLUICE_QUIET, NULL));
	CHECK_OK(sluice_flush(rank->endpoint, window.peer, -1));
	CHECK_EQUAL(job_wait(rank->endpoint, &op), -ENOKEY);
	CHECK_OK(sluice_count(rank->endpoint, SLUICE_WRITE, &succeeded, &failed));
	CHECK(succeeded == 9 && failed == 1);
	close_unharmed(rank, &window);
}

/* Each rank draws tickets from the other while its own stale access is refused. */
static void among_atomics(struct rank *rank)
{
	struct window closed[2], windows[2], *window = &windows[!rank->id];
	struct iovec word = { local, 8 };
	static struct op ops[40];
	uint64_t one = 1, tickets[COUNT(ops)];
	struct sluice_atomic add = {
		.op = SLUICE_OP_ADD, .type = SLUICE_UINT64, .count = 1, .operand = &one
	};
	struct op stale = { 0 };

	for (int owner = 0; owner < 2; owner++) {
		windows[owner] = window_open(rank, owner, 8, REMOTE);
		CHECK_OK(window_add(&windows[owner], 0, 0, NULL));
		closed[owner] = window_open(rank, owner, 8, REMOTE);
	}
	CHECK_OK(window_put(&closed[!rank->id], 0, local, 8));
	for (int owner = 0; owner < 2; owner++)
		window_close(rank, &closed[owner]);
	for (size_t i = 0; i < COUNT(ops); i++) {
		if (i == COUNT(ops) / 2)
			CHECK_OK(sluice_put(rank->endpoint, rank->other, &word, 1,
			                    closed[!rank->id].address, closed[!rank->id].key, 0, 0,
			                    &stale));
		add.result = &tickets[i];
		CHECK_OK(window_post_atomic(window, add, 0, &ops[i]));
	}
	CHECK_EQUAL(job_wait(rank->endpoint, &stale), -ENOKEY);
	for (size_t i = 0; i < COUNT(ops); i++) {
		CHECK_OK(job_wait(rank->endpoint, &ops[i]));
		CHECK_EQUAL(tickets[i], i);
	}
	for (int owner = 0; owner < 2; owner++)
		window_close(rank, &windows[owner]);
}

/* Constants can be registered with every right, but not written. */
static void read_only_memory(struct rank *rank)
{
	static const char constant[4096] __attribute__((aligned(8))) = "constant";
	struct window window = { rank->endpoint, rank->other, .address = (uintptr_t)constant };
	sluice_region *region;

	CHECK_OK(sluice_region_register(rank->context, (void *)constant, sizeof(constant),
	                                REMOTE | SLUICE_READ | SLUICE_WRITE, &region));
	window.key = sluice_region_key(region);
	job_broadcast(rank, 1, &window.key, sizeof(window.key));
	window.peer = rank->peers[1];
	CHECK_EQUAL(window_put(&window, 0, local, 8), -EACCES);
	CHECK_EQUAL(window_add(&window, 0, 1, NULL), -EACCES);
	CHECK_OK(window_get(&window, 0, local, sizeof(constant)));
	CHECK(!memcmp(local, constant, sizeof(constant)));
}

static void unmapped_buffer(struct rank *rank)
{
	void *unmapped = (void *)4096; /* no process maps its first 64 KiB */
	struct window window = open_filled(rank, REMOTE);

	if (rank->id == 0) {
		CHECK_EQUAL(window_put(&window, 0, unmapped, LENGTH), -EFAULT);
		CHECK_EQUAL(window_get(&window, 0, unmapped, LENGTH), -EFAULT);
	}
	close_unharmed(rank, &window);
}

static void bad_regions(struct rank *rank)
{
	sluice_context *context = rank->context;
	sluice_region *region;

	CHECK_EQUAL(sluice_region_register(context, NULL, 8, REMOTE, &region), -EFAULT);
	CHECK_EQUAL(sluice_region_register(context, local, SIZE_MAX, REMOTE, &region), -EFAULT);
	CHECK_EQUAL(job_logged("not mapped"), 2);
	CHECK_EQUAL(sluice_region_register(context, local, 8, SLUICE_QUIET, &region), -EINVAL);
	CHECK_EQUAL(sluice_region_register(context, local, 8, REMOTE, NULL), -EINVAL);
	CHECK_EQUAL(sluice_region_alloc(context, 0, REMOTE, &region), -EINVAL);
	CHECK_EQUAL(sluice_region_alloc(context, SIZE_MAX, REMOTE, &region), -ENOMEM);
	CHECK_EQUAL(sluice_region_close(NULL), -EINVAL);
	CHECK_OK(sluice_region_register(context, NULL, 0, REMOTE, &region));
	CHECK_OK(sluice_region_close(region));
}

static void bad_calls(struct rank *rank)
{
	struct window window = open_filled(rank, REMOTE);
	sluice_endpoint *endpoint = rank->endpoint;
	struct iovec iov[SLUICE_IOV_MAX + 1] = { { local, SLUICE_INJECT_MAX + 1 }, { NULL, 1 } };
	uint64_t at = window.address, key = window.key;
	struct sluice_atomic good = {
		.op = SLUICE_OP_ADD, .type = SLUICE_DOUBLE, .count = 1, .operand = local
	};
	struct sluice_atomic bad[] = { good, good, good, good, good, good, good };
	const int errors[] = {
		EINVAL, EINVAL, EINVAL, EMSGSIZE, EOPNOTSUPP, EOPNOTSUPP, EOPNOTSUPP
	};

	CHECK_EQUAL(sluice_put(endpoint, 99, iov, 1, at, key, 0, 0, NULL), -EINVAL);
	CHECK_EQUAL(sluice_put(endpoint, window.peer, iov, 1, at, key, 0, SLUICE_COPY, NULL),
	            -EMSGSIZE);
	CHECK_EQUAL(sluice_put(endpoint, window.peer, iov, 2, at, key, 0, 0, NULL), -EINVAL);
	CHECK_EQUAL(sluice_put(endpoint, window.peer, NULL, 1, at, key, 0, 0, NULL), -EINVAL);
	CHECK_EQUAL(sluice_get(endpoint, window.peer, iov, COUNT(iov), at, key, 0, NULL), -EINVAL);
	CHECK_EQUAL(sluice_get(endpoint, window.peer, iov, 1, at, key, SLUICE_DATA, NULL), -EINVAL);
	CHECK_EQUAL(sluice_fence(endpoint, 99), -EINVAL);
	CHECK_EQUAL(sluice_flush(endpoint, 99, 0), -EINVAL);
	bad[0].count = 0;
	bad[1].operand = NULL;
	bad[2].op = SLUICE_OP_COMPARE_SWAP;
	bad[3].count = sluice_atomic_max_count(rank->context, good.op, good.type) + 1;
	bad[4].op = SLUICE_OP_XOR;
	bad[5].op = 256;
	bad[6].type = SLUICE_DOUBLE + 1;
	for (size_t i = 0; i < COUNT(bad); i++)
		CHECK_EQUAL(window_post_atomic(&window, bad[i], 0, NULL), -errors[i]);
	CHECK_EQUAL(job_poll(endpoint), 0);
	close_unharmed(rank, &window);
}

static const struct job_case cases[] = {
	ON_EVERY_WAY(wrong_key, .ranks = 2),
	ON_EVERY_WAY(outside, .ranks = 2),
	ON_EVERY_WAY(against_rights, .ranks = 2),
	CASE_ON("/adapter", against_rights, REGISTERED, ADAPTER),
	ON_EVERY_WAY(misaligned, .ranks = 2),
	CASE_ON("/adapter", misaligned, REGISTERED, ADAPTER),
	ON_EVERY_WAY(closed_region, .ranks = 2),
	CASE_ON("/adapter", closed_region, REGISTERED, ADAPTER),
	ON_EVERY_WAY(among_good_ones, .ranks = 2),
	CASE_ON("/adapter", among_atomics, REGISTERED, ADAPTER),
	CASE_ON("", read_only_memory, REGISTERED, .ranks = 2),
	CASE_ON("", unmapped_buffer, REGISTERED, .ranks = 2),
	CASE_ON("", bad_regions, REGISTERED, .ranks = 1),
	CASE_ON("", bad_calls, REGISTERED, .ranks = 2),
};

int main(int argc, char **argv)
{
	return job_main(argc, argv, cases, COUNT(cases));
}
