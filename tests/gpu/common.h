/* common.h: what the tests of the C API on GPU memory share.
 *
 * GPU_WAY names the statistic that a long transfer between two plain buffers must raise.
 */
#ifndef TESTS_GPU_COMMON_H
#define TESTS_GPU_COMMON_H

#include "../api/job.h"
#include "memory.h"

#define BOTH_RIGHTS (SLUICE_REMOTE_READ | SLUICE_REMOTE_WRITE)
/* A case's argument. */
#define PAIR(first, second) ((first)*KINDS + (second))
#define GPU_CASE(case_name, function, ...)                                                \
	{                                                                                 \
		.name = (case_name), .run = (function), .prepare = start_gpu, __VA_ARGS__ \
	}

static inline void start_gpu(struct rank *rank)
{
	gpu_start(rank->id);
}

static inline enum kind kind_of(const struct rank *rank, int id)
{
	return (enum kind)(id ? rank->argument % KINDS : rank->argument / KINDS);
}

static inline const char *usual_way(void)
{
	return getenv("GPU_WAY") ? getenv("GPU_WAY") : "gpu_ipc";
}

static inline uint64_t counted(const struct rank *rank, const char *name)
{
	return job_statistic(rank->endpoint, name);
}

struct window {
	uint64_t address, key;
};

/* Collective: the region of rank `owner`. */
static inline struct window share_region(struct rank *rank, int owner, sluice_region *region)
{
	struct window window = { (uintptr_t)sluice_region_base(region), sluice_region_key(region) };

	job_broadcast(rank, owner, &window, sizeof(window));
	return window;
}

#endif
