/* line.h: the time that one cache line takes from one core to another.
 *
 * No transport can beat it. It also shows when a hypervisor has moved the cores: between dies the
 * line takes several times as long as within one, and so does every message.
 */
#ifndef BENCH_LINE_H
#define BENCH_LINE_H

#include <sched.h>
#include <stdatomic.h>
#include <time.h>

enum {
	LINE_BATCHES = 4,
	LINE_TRIPS = 200,
	LINE_PATIENCE = 10000
};

static inline double line_clock(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

/* Sides 0 and 1 call this together, on a counter that starts at 0. Returns nanoseconds. */
static inline double line_time(atomic_long *ball, int side)
{
	double best = 0;

	/* The best batch, since one may be interrupted and the first waits for the other side. */
	for (int batch = 0; batch < LINE_BATCHES; batch++) {
		const double start = line_clock();
		double taken;

		for (int trip = 0; trip < LINE_TRIPS; trip++) {
			long turn;

			for (long spins = 0; (turn = atomic_load(ball)) % 2 != side; spins++)
				if (spins > LINE_PATIENCE)
					sched_yield();
			atomic_store_explicit(ball, turn + 1, memory_order_release);
		}
		taken = (line_clock() - start) / (2 * LINE_TRIPS);
		if (!batch || taken < best)
			best = taken;
	}
	return best;
}

#endif
