/* yama.c: lets the job's own ranks, and nobody else, use the cross-memory calls on this process.
 *
 * Under Yama's scope 1 a process may name one other, whose descendants are then admitted too. A
 * node's ranks all descend from their launcher's daemon, which starts nothing but jobs.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/shm/shm.h"

/* Room for a few wrappers between the daemon and a rank. */
#define MOST_GENERATIONS 16

/* As the kernel gives them: in brackets, and cut to 15 letters. */
static const char *const daemons[] = { "(prted)",          "(prterun)",         "(orted)",
	                               "(orterun)",        "(mpirun)",          "(mpiexec)",
	                               "(mpirun.openmpi)", "(mpiexec.openmpi)", "(hydra_pmi_proxy)",
	                               "(mpispawn)",       "(slurmstepd)",      "(palsd)" };

static pid_t find_daemon(const struct sl_system *system)
{
	char path[32] = "/proc/self/stat", text[128];

	for (unsigned generation = 0; generation < MOST_GENERATIONS; generation++) {
		/* "PID (NAME) STATE PARENT", where the name may hold brackets. */
		const char *end = system->read_file(system, path, text, sizeof(text))
		                          ? strrchr(text, ')')
		                          : NULL;
		const char *name = end ? strchr(text, '(') : NULL;

		if (!name || strlen(end) < sizeof(") S "))
			break;
		for (size_t i = 0; generation && i < SL_COUNT(daemons); i++)
			if (!strncmp(name, daemons[i], (size_t)(end + 1 - name)))
				return (pid_t)strtol(text, NULL, 10);
		snprintf(path, sizeof(path), "/proc/%ld/stat",
		         strtol(end + strlen(") S "), NULL, 10));
	}
	return 0;
}

bool sl_yama_is_relational(const struct sl_system *system)
{
	char scope[4];

	return system->read_file(system, "/proc/sys/kernel/yama/ptrace_scope", scope,
	                         sizeof(scope)) &&
	       *scope == '1';
}

void sl_yama_admit_job(const struct sl_env *env)
{
	pid_t daemon;

	if (!env->config.cma || !sl_yama_is_relational(env->system))
		return;
	daemon = find_daemon(env->system);
	if (daemon)
		sl_shm_calls(env)->set_ptracer(daemon);
	else
		sl_info(env,
		        "Yama bars the cross-memory calls, and no launcher that Sluice knows "
		        "started this process; 'sysctl kernel.yama.ptrace_scope=0' allows them");
}
