/* mpibench.h: what a benchmark gives to the timing loop in main.c. */
#ifndef MPIBENCH_H
#define MPIBENCH_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdnoreturn.h>

struct point {
	int rank, ranks;
	int size;          /* bytes in a message, or in its blocks; or the length of a queue */
	char *send, *recv; /* page-aligned, written once, and big enough for every slot */
	double started;    /* line_clock() before MPI_Init */
};

struct test {
	const char *name;
	enum {
		MICROSECONDS,
		MEGABYTES_PER_SECOND,
		MEBIBYTES,
		CALLS
	} unit;
	enum {
		TWO_RANKS,
		ALL_RANKS
	} ranks;
	/* Runs the pattern @count times, and returns how many messages or steps were in each. */
	int (*run)(const struct point *point, long count);
	/* These three may be NULL. */
	int (*slots)(const struct point *point); /* messages in each buffer, if not one */
	void (*prepare)(const struct point *point);
	void (*finish)(const struct point *point);
	/* In place of `run`, for a test that has no warm-up. Rank 0's result is the figure. */
	double (*once)(const struct point *point, double seconds);
	bool threads; /* it needs MPI_THREAD_MULTIPLE */
	bool gpu;     /* its buffers are on a GPU */
};

/* Each list ends with a NULL name. */
extern const struct test pt2pt_tests[], matching_tests[], application_tests[], window_tests[],
	crowd_tests[], polling_tests[];

noreturn void fail(const char *reason);

/* Before MPI_Init, where an MPI looks for the GPU in use. Returns NULL, or why there is none. */
const char *gpu_open(void);
char *gpu_allocate(size_t bytes);
/* Before a point and after it, through the buffers of `on_host`. */
void gpu_fill(const struct point *on_gpu, const struct point *on_host);
void gpu_check(const struct point *on_gpu, const struct point *on_host);

static inline int all_ranks(const struct point *point)
{
	return point->ranks;
}

static inline char *slot(char *buffer, const struct point *point, int index)
{
	return buffer + (size_t)index * (size_t)point->size;
}

#endif
