/* Puts, gets and atomics where the buffer or the region is a GPU's. */
#include "common.h"

#define SIZE (MIB + 777)
#define ADDS 50

static int put(struct rank *rank, sluice_peer to, void *bytes, size_t length, uint64_t address,
               uint64_t key, uint32_t flags)
{
	struct op op = { 0 };

	CHECK_OK(sluice_put(rank->endpoint, to, &(struct iovec){ bytes, length }, 1, address, key,
	                    0, SLUICE_GPU | flags, &op));
	return job_wait(rank->endpoint, &op);
}

static int get(struct rank *rank, sluice_peer from, void *bytes, size_t length, uint64_t address,
               uint64_t key)
{
	struct op op = { 0 };

	CHECK_OK(sluice_get(rank->endpoint, from, &(struct iovec){ bytes, length }, 1, address, key,
	                    SLUICE_GPU, &op));
	return job_wait(rank->endpoint, &op);
}

/* The last rank's. One on the host is of the kind that peers map. */
static struct window open_window(struct rank *rank, uint32_t rights, sluice_region **region)
{
	const enum kind kind = kind_of(rank, 1);

	*region = NULL;
	if (rank->id == rank->size - 1 && kind == HOST)
		CHECK_OK(sluice_region_alloc(rank->context, SIZE, rights, region));
	else if (rank->id == rank->size - 1)
		CHECK_OK(sluice_region_register(rank->context, gpu_alloc(kind, SIZE + 64) + 64,
		                                SIZE, rights | SLUICE_GPU, region));
	return share_region(rank, rank->size - 1, *region);
}

/* The target makes no call, so its service thread, which has no context, serves what it must. */
static void transfers(struct rank *rank)
{
	static const size_t lengths[] = { 1, 200, 600, 40 * KIB, SIZE - 3 };
	uint8_t *local = gpu_alloc(kind_of(rank, 0), SIZE);
	sluice_region *region;
	const struct window at = open_window(rank, BOTH_RIGHTS, &region);

	for (size_t i = 0; i < COUNT(lengths); i++) {
		const size_t length = lengths[i];

		if (!rank->id) {
			gpu_fill(local, length, i + 1);
			CHECK_OK(put(rank, rank->other, local, length, at.address + 3, at.key,
			             i ? 0 : SLUICE_COPY));
		}
		job_barrier_away(rank);
		if (region) {
			uint8_t *base = sluice_region_base(region);

			CHECK(gpu_filled(base + 3, length, i + 1) && gpu_filled(base, 3, 0) &&
			      gpu_filled(base + 3 + length, SIZE - 3 - length, 0));
			gpu_fill(base + 3, length, i + 100);
		}
		job_barrier_away(rank);
		if (!rank->id) {
			CHECK_OK(get(rank, rank->other, local, length, at.address + 3, at.key));
			CHECK(gpu_filled(local, length, i + 100) &&
			      gpu_filled(local + length, SIZE - length, 0));
		}
	}
	if (!rank->id && rank->argument == PAIR(PLAIN, PLAIN))
		CHECK_THAT(counted(rank, rank->size == 1 ? "gpu_ipc" : usual_way()), >=, 4);
	job_barrier_away(rank);
}

static void strided(struct rank *rank)
{
	const size_t block = 24, stride = 100, blocks = 40, length = block * blocks;
	uint8_t *local = gpu_alloc(kind_of(rank, 0), length), *whole = gpu_alloc(HOST, SIZE);
	sluice_region *region;
	const struct window at = open_window(rank, BOTH_RIGHTS, &region);
	const struct sluice_strided target = { sizeof(target), at.address, at.key, block, stride };
	struct op op = { 0 };

	if (!rank->id) {
		gpu_fill(local, length, 5);
		CHECK_OK(sluice_put_strided(rank->endpoint, rank->other, local, length, &target,
		                            SLUICE_GPU, &op));
		CHECK_OK(job_wait(rank->endpoint, &op));
		gpu_fill(local, length, 0);
		CHECK_OK(sluice_get_strided(rank->endpoint, rank->other, local, length, &target,
		                            SLUICE_GPU, &op));
		CHECK_OK(job_wait(rank->endpoint, &op));
		CHECK(gpu_filled(local, length, 5));
	}
	job_barrier(rank);
	if (region) {
		gpu_copy(whole, sluice_region_base(region), SIZE);
		for (size_t i = 0; i < blocks; i++) {
			CHECK(gpu_filled(whole + i * stride + block, stride - block, 0));
			memmove(whole + i * block, whole + i * stride, block);
		}
		CHECK(gpu_filled(whole, length, 5));
	}
	free(whole);
}

/* A get behind a fence sees the put, and so does a target that is told of it. */
static void order(struct rank *rank)
{
	uint8_t *out = gpu_alloc(PLAIN, SIZE), *in = gpu_alloc(PLAIN, SIZE);
	sluice_region *region;
	const struct window at = open_window(rank, BOTH_RIGHTS, &region);
	struct op ops[2] = { 0 };

	if (region) {
		CHECK_EQUAL(job_next(rank->endpoint).data, 42);
		CHECK(gpu_filled(sluice_region_base(region), SIZE, 9));
		return;
	}
	gpu_fill(out, SIZE, 9);
	CHECK_OK(sluice_put(rank->endpoint, rank->other, &(struct iovec){ out, SIZE }, 1,
	                    at.address, at.key, 42, SLUICE_GPU | SLUICE_DATA, &ops[0]));
	CHECK_OK(sluice_get(rank->endpoint, rank->other, &(struct iovec){ in, SIZE }, 1, at.address,
	                    at.key, SLUICE_GPU | SLUICE_FENCE, &ops[1]));
	CHECK(!job_wait(rank->endpoint, &ops[0]) && !job_wait(rank->endpoint, &ops[1]));
	CHECK(gpu_filled(in, SIZE, 9));
}

/* Every rank, the owner too, draws tickets from two counters that have a gap between them. */
static void atomics(struct rank *rank)
{
	uint64_t *arrays = (void *)gpu_alloc(kind_of(rank, 0), 48), values[3] = { 1, 2 };
	const uint64_t total = (uint64_t)ADDS * rank->size;
	_Atomic uint8_t *drawn = rank->shared;
	sluice_region *region;
	const struct window at = open_window(rank, BOTH_RIGHTS, &region);
	struct sluice_atomic atomic = { .size = sizeof(atomic),
		                        .op = SLUICE_OP_ADD,
		                        .type = SLUICE_UINT64,
		                        .count = 2,
		                        .address = at.address,
		                        .key = at.key,
		                        .operand = arrays,
		                        .compare = arrays + 2,
		                        .result = arrays + 4,
		                        .block = 8,
		                        .stride = 16 };
	const sluice_peer owner = rank->peers[rank->size - 1];
	struct op op = { 0 };

	gpu_copy(arrays, values, 16);
	for (int i = 0; i < ADDS; i++) {
		CHECK_OK(sluice_atomic(rank->endpoint, owner, &atomic, SLUICE_GPU, &op));
		CHECK_OK(job_wait(rank->endpoint, &op));
		gpu_copy(values, atomic.result, 16);
		CHECK(values[0] < total && !drawn[values[0]]++ && values[1] < 2 * total);
	}
	job_barrier(rank);
	if (!rank->id) {
		atomic.op = SLUICE_OP_COMPARE_SWAP;
		gpu_copy(arrays + 2, (uint64_t[]){ total, 0 }, 16);
		CHECK_OK(sluice_atomic(rank->endpoint, owner, &atomic, SLUICE_GPU, &op));
		CHECK_OK(job_wait(rank->endpoint, &op));
	}
	job_barrier(rank);
	if (region) {
		gpu_copy(values, sluice_region_base(region), sizeof(values));
		CHECK(values[0] == 1 && values[1] == 0 && values[2] == 2 * total);
	}
	gpu_free(kind_of(rank, 0), arrays, 48);
}

/* Each round's region has the last one's address, and other memory. */
static void reuse(struct rank *rank)
{
	uint8_t *local = gpu_alloc(PLAIN, SIZE);
	struct window last = { 0 };

	for (uint64_t round = 1; round <= 4; round++) {
		sluice_region *region;
		const struct window at = open_window(rank, BOTH_RIGHTS, &region);
		uint8_t *base = sluice_region_base(region);

		if (!rank->id) {
			gpu_fill(local, SIZE, round);
			CHECK_OK(put(rank, rank->other, local, SIZE, at.address, at.key, 0));
			CHECK_EQUAL(get(rank, rank->other, local, SIZE, last.address, last.key),
			            -ENOKEY);
		}
		last = at;
		job_barrier(rank);
		if (region) {
			CHECK(gpu_filled(base, SIZE, round));
			CHECK_OK(sluice_region_close(region));
			gpu_free(PLAIN, base - 64, 0);
		}
	}
}

static void refusals(struct rank *rank)
{
	uint8_t *local = gpu_alloc(PLAIN, SIZE);
	sluice_region *region;
	const struct window at = open_window(rank, SLUICE_REMOTE_READ, &region);

	if (region) {
		CHECK_EQUAL(
			sluice_region_register(rank->context, local, 64 * MIB, SLUICE_GPU, &region),
			-EFAULT);
		CHECK_EQUAL(sluice_region_alloc(rank->context, 8, SLUICE_GPU, &region), -EINVAL);
		return;
	}
	CHECK_EQUAL(put(rank, rank->other, local, SIZE, at.address, at.key, 0), -EACCES);
	CHECK_EQUAL(get(rank, rank->other, local, SIZE, at.address - 1, at.key), -ERANGE);
	CHECK_EQUAL(get(rank, rank->other, local, SIZE, at.address + 1, at.key), -ERANGE);
	CHECK_EQUAL(get(rank, rank->other, (void *)4096, 8 * KIB, at.address, at.key), -EFAULT);
	CHECK_OK(get(rank, rank->other, local, SIZE, at.address, at.key));
	CHECK_EQUAL(sluice_get(rank->endpoint, rank->other, &(struct iovec){ &(uint64_t){ 0 }, 8 },
	                       1, at.address, at.key, SLUICE_NOW, NULL),
	            -EAGAIN);
}

static const struct job_case cases[] = {
	GPU_CASE("plain-plain", transfers, .argument = PAIR(PLAIN, PLAIN)),
	GPU_CASE("plain-host", transfers, .argument = PAIR(PLAIN, HOST)),
	GPU_CASE("host-plain", transfers, .argument = PAIR(HOST, PLAIN)),
	GPU_CASE("managed-virtual", transfers, .argument = PAIR(MANAGED, VIRTUAL)),
	GPU_CASE("virtual-plain", transfers, .argument = PAIR(VIRTUAL, PLAIN)),
	GPU_CASE("plain-pooled", transfers, .argument = PAIR(PLAIN, POOLED)),
	GPU_CASE("self/plain-plain", transfers, .argument = PAIR(PLAIN, PLAIN), .ranks = 1),
	GPU_CASE("self/plain-host", transfers, .argument = PAIR(PLAIN, HOST), .ranks = 1),
	GPU_CASE("self/host-managed", transfers, .argument = PAIR(HOST, MANAGED), .ranks = 1),
	GPU_CASE("strided/plain-plain", strided, .argument = PAIR(PLAIN, PLAIN)),
	GPU_CASE("strided/plain-host", strided, .argument = PAIR(PLAIN, HOST)),
	GPU_CASE("strided/self", strided, .argument = PAIR(PLAIN, PLAIN), .ranks = 1),
	GPU_CASE("order", order, .argument = PAIR(PLAIN, PLAIN)),
	GPU_CASE("atomics/plain-plain", atomics, .argument = PAIR(PLAIN, PLAIN), .ranks = 3),
	GPU_CASE("atomics/plain-host", atomics, .argument = PAIR(PLAIN, HOST)),
	GPU_CASE("atomics/host-managed", atomics, .argument = PAIR(HOST, MANAGED)),
	GPU_CASE("reuse", reuse, .argument = PAIR(PLAIN, PLAIN)),
	GPU_CASE("refusals", refusals, .argument = PAIR(PLAIN, PLAIN)),
};

int main(int argc, char **argv)
{
	return job_main(argc, argv, cases, COUNT(cases));
}
