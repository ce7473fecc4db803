#include "base/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int32_t number_in(const struct sl_env *env, const char *variable)
{
	const char *text = sl_getenv(env, variable);
	char *end;
	long number = text ? strtol(text, &end, 10) : -1;

	return number >= 0 && number < INT32_MAX && end != text && !*end ? (int32_t)number : -1;
}

static const char *text_in(const struct sl_env *env, const char *variable)
{
	const char *text = sl_getenv(env, variable);

	return text ? text : "";
}

/* All ranks must agree. Hydra names no launch, and only some of its ranks may be in a step. */
static void name_run(const struct sl_env *env, struct sl_job *job)
{
	if (*text_in(env, SL_RUN_VARIABLE))
		snprintf(job->run, sizeof(job->run), "%s", text_in(env, SL_RUN_VARIABLE));
	else if (*text_in(env, "OMPI_COMM_WORLD_RANK"))
		snprintf(job->run, sizeof(job->run), "%s", text_in(env, "PMIX_NAMESPACE"));
	else if (*text_in(env, "SLURM_STEP_ID") && !*text_in(env, "MPI_LOCALNRANKS"))
		snprintf(job->run, sizeof(job->run), "%s.%s", text_in(env, "SLURM_JOB_ID"),
		         text_in(env, "SLURM_STEP_ID"));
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
	static const char *const ids[] = { "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID",
		                           "FLUX_JOB_ID" };
	struct sl_job job = { .rank = SL_NO_RANK };

	for (size_t i = 0; i < SL_COUNT(places) && job.rank == SL_NO_RANK; i++) {
		job.rank = number_in(env, places[i][0]);
		job.ranks = job.rank == SL_NO_RANK ? 0 : SL_MAX(number_in(env, places[i][1]), 0);
	}
	name_run(env, &job);
	for (size_t i = 0; i < SL_COUNT(ids) && !job.id[0]; i++)
		snprintf(job.id, sizeof(job.id), "%s", text_in(env, ids[i]));
	if (!job.id[0])
		memcpy(job.id, job.run, sizeof(job.id));
	return job;
}
