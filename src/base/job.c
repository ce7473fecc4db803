#include "base/job.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/notify.h"

static int32_t number_in(const struct sl_env *env, const char *variable)
{
	const char *text = sl_getenv(env, variable);
	char *end;
	long number = text ? strtol(text, &end, 10) : -1;

	return number >= 0 && number < INT32_MAX && end != text && !*end ? (int32_t)number : -1;
}

struct sl_job sl_job_of(const struct sl_env *env)
{
	/* An MPI's launcher comes first, since it may start its daemons through one of the rest. */
	static const char *const places[][2] = {
		{ "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE" },
		{ "PMI_RANK", "PMI_SIZE" },
		{ "PMIX_RANK", "SLURM_STEP_NUM_TASKS" },
		{ "FLUX_TASK_RANK", "FLUX_JOB_SIZE" },
		{ "SLURM_PROCID", "SLURM_STEP_NUM_TASKS" },
	};
	/* Hydra names no job, so sluice-run's socket stands in. */
	static const char *const ids[] = { "SLURM_JOB_ID", "PBS_JOBID",      "LSB_JOBID",
		                           "FLUX_JOB_ID",  "PMIX_NAMESPACE", SL_NOTIFY_VARIABLE };
	struct sl_job job = { .rank = SL_NO_RANK };

	for (size_t i = 0; i < SL_COUNT(places) && job.rank == SL_NO_RANK; i++) {
		job.rank = number_in(env, places[i][0]);
		job.ranks = job.rank == SL_NO_RANK ? 0 : SL_MAX(number_in(env, places[i][1]), 0);
	}
	for (size_t i = 0; i < SL_COUNT(ids) && !job.id[0]; i++)
		if (sl_getenv(env, ids[i]))
			snprintf(job.id, sizeof(job.id), "%s", sl_getenv(env, ids[i]));
	return job;
}
