/* measure.h: the client's side: times each size, and prints a table for each test. */
#ifndef SL_PERF_MEASURE_H
#define SL_PERF_MEASURE_H

#include "session.h"

struct sl_plan {
	bool latency, stream, check, on_gpu;
	double seconds; /* for each point */
	uint32_t sizes[64];
	unsigned size_count;
};

void sl_measure(struct sl_session *session, const struct sl_plan *plan);

#endif
