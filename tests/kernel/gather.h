/* gather.h: the attributes of a heap among the ranks of a job. */
#ifndef SL_TESTS_GATHER_H
#define SL_TESTS_GATHER_H

#include <stdatomic.h>

#include "../api/job.h"
#include "kernels.h"

/* In the job's shared bytes. It serves ranks that are threads too. */
struct gathering {
	atomic_uint arrivals;
	char bytes[JOB_SHARED_SIZE - 64];
};

static inline void meet_all(const struct rank *rank)
{
	struct gathering *gathering = rank->shared;
	const unsigned size = (unsigned)rank->size, all = (gathering->arrivals++ / size + 1) * size;

	while (gathering->arrivals < all)
		job_sleep(1);
}

static inline int all_gather(void *argument, const void *mine, void *all, size_t length)
{
	const struct rank *rank = argument;
	struct gathering *gathering = rank->shared;

	CHECK((size_t)rank->size * length <= sizeof(gathering->bytes));
	memcpy(gathering->bytes + (size_t)rank->id * length, mine, length);
	meet_all(rank);
	memcpy(all, gathering->bytes, (size_t)rank->size * length);
	meet_all(rank);
	return 0;
}

/* The limit is there so that no failure leaves a kernel spinning. */
static inline struct sluice_heap_attr heap_attr(struct rank *rank)
{
	return (struct sluice_heap_attr){ .size = sizeof(struct sluice_heap_attr),
		                          .rank = (uint32_t)rank->id,
		                          .ranks = (uint32_t)rank->size,
		                          .length = HEAP_LENGTH,
		                          .signals = HEAP_SIGNALS,
		                          .timeout_ms = 40000,
		                          .all_gather = all_gather,
		                          .argument = rank };
}

static inline sluice_heap *open_heap(struct rank *rank, struct sluice_heap_attr attr)
{
	sluice_heap *heap;

	CHECK_OK(sluice_heap_open(rank->context, &attr, &heap));
	return heap;
}

#endif
