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

/* NULL, after saying so, for one that is unreadable or cut short. */
json_t *sl_read_statistics(const char *path);
/* Of the files in the array @paths, or with an @id only that job's. */
void sl_job_report_read(struct sl_job_report *job, json_t *paths, const char *id);
void sl_job_report_free(struct sl_job_report *job);

/* The forms of a report. */
void sl_write_summary(const struct sl_job_report *job, FILE *file);
void sl_write_json(const struct sl_job_report *job, FILE *file);
void sl_write_page(const struct sl_job_report *job, FILE *file);

#endif
