/* command.h: what a launcher's own options ask for.
 *
 * Each launcher reads options up to the program, and again after a colon. The words between belong
 * to the program, and are never looked at.
 */
#ifndef SL_TOOLS_COMMAND_H
#define SL_TOOLS_COMMAND_H

#include <stdbool.h>
#include <stddef.h>

/* A variable that an option gives to the ranks. An MCA parameter has its variable's name. */
struct sl_assignment {
	char *name, *value;
	char *spelling; /* the option, as it was written */
	bool yields;    /* to the launcher's own environment */
};

struct sl_command {
	const char *launcher;     /* without its folder; NULL if it is none that we know */
	const char *mpi_launcher; /* as it was written, if it is an MPI's own; or NULL */
	bool has_program;
	bool may_leave_node;     /* its options, or the batch system, name hosts */
	char *drops_environment; /* the option that does, or NULL */
	const char *cure;        /* for that */
	struct sl_assignment *assignments;
	size_t assignment_count;
};

void sl_command_read(struct sl_command *command, char *const words[]);
void sl_command_free(struct sl_command *command);

/* The value that an option gives to a variable, whatever the environment has; or NULL. */
const char *sl_option_for(const struct sl_command *command, const char *name);

/* Whether srun, given this value of --export, hands on its whole environment. */
bool sl_slurm_exports_all(const char *list);

#endif
