/* job.h: this process's place in its job, as its launcher and the batch system tell it. */
#ifndef SL_BASE_JOB_H
#define SL_BASE_JOB_H

#include "base/env.h"

#define SL_NO_RANK (-1)
/* sluice-run's name for a launch. It starts as the knobs do, so that it reaches every rank. */
#define SL_RUN_VARIABLE "SLUICE_RUN_ID"

struct sl_job {
	int32_t rank;  /* or SL_NO_RANK */
	int32_t ranks; /* or 0 */
	char id[64];   /* may be empty */
	char run[64];  /* one launch within it; may be empty */
};

struct sl_job sl_job_of(const struct sl_env *env);

#endif
