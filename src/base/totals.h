/* totals.h: what a process's endpoints have counted, and its form as JSON. No locks, and no I/O. */
#ifndef SL_BASE_TOTALS_H
#define SL_BASE_TOTALS_H

#include <stdio.h>

#include "base/job.h"
#include "base/stats.h"

#define SL_TOTALS_DEVICES 64

struct sl_totals {
	char host[sizeof(((struct sl_env *)NULL)->host)]; /* the first that had a name */
	char node[SL_PROCESS_NAME_SIZE];
	long pid;
	struct sl_job job;
	uint64_t elapsed; /* since the first endpoint opened */
	bool finished;    /* every endpoint has closed */
	uint64_t counts[SL_COUNT(sl_statistic_names)], sizes[SL_SIZE_CLASSES];
	size_t device_count;
	struct {
		char name[64];
		uint64_t bytes;
	} devices[SL_TOTALS_DEVICES];
	void *endpoints, *peers; /* trees of tsearch(), by the endpoint's id */
};

void sl_totals_add_device(struct sl_totals *totals, struct sl_device_bytes device);
/* False without memory. */
bool sl_totals_add_endpoint(struct sl_totals *totals, uint64_t endpoint);
/* What our endpoint `own` has started for a peer's so far. Returns whether that was news. */
bool sl_totals_set_peer(struct sl_totals *totals, uint64_t own, uint64_t endpoint, int32_t rank,
                        struct sl_traffic traffic);
/* One thread at a time. */
void sl_totals_print(const struct sl_totals *totals, FILE *file);

#endif
