/* job.h: the statistics files of a job's processes, put together. */
#ifndef SL_REPORT_JOB_H
#define SL_REPORT_JOB_H

#include <stdint.h>

#include "../common/values.h"

/* Payload from one rank to another: what the first sent or put, and what the second fetched. */
struct sl_flow {
	int64_t from, to;
	uint64_t bytes;
};

struct sl_job_report {
	json_t *processes;                     /* by rank. One that had none is given a number. */
	json_t *counters, *bytes_sent, *sizes; /* sums, with the keys of the files */
	struct sl_flow *flows;                 /* by rank, each pair once */
	size_t flow_count;
	int64_t ranks; /* one more than the highest */
	size_t unfinished;
};

struct sl_choice {
	const char *name; /* of a job or of a run; NULL for all files */
	bool or_nameless; /* also those that name no run */
};

/* The name of a statistics file's run, or else of its job. */
const char *sl_run_of(const json_t *file);
/* Of the files in the array @paths. It names those that are unreadable or cut short. */
void sl_job_report_read(struct sl_job_report *job, json_t *paths, struct sl_choice choice);
void sl_job_report_free(struct sl_job_report *job);

/* The forms of a report. */
void sl_write_summary(const struct sl_job_report *job, FILE *file);
void sl_write_json(const struct sl_job_report *job, FILE *file);
void sl_write_page(const struct sl_job_report *job, FILE *file);

#endif
