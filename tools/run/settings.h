/* settings.h: the environment that puts an MPI job on Sluice.
 *
 * Everything travels in variables, and each MPI ignores those of the others. So the launcher's
 * arguments stay as they are, and the launcher may sit inside a script.
 */
#ifndef SL_TOOLS_SETTINGS_H
#define SL_TOOLS_SETTINGS_H

#include "command.h"

struct sl_launch {
	const char *provider_dir, *component_dir;
	struct sl_command command;
	bool all_traffic; /* take traffic within a node from MPICH and MVAPICH too */
	bool libfabric;   /* Open MPI goes through the provider, and not the native components */
	bool print;       /* also write each setting as a shell command */
};

/* Whether SLUICE_DEVICES, inherited or given in @command, is shared memory or adapters alone. */
bool sl_one_kind_of_device(const struct sl_command *command);

/* Whether an option in @command names Open MPI's way to libfabric. */
bool sl_asks_for_libfabric(const struct sl_command *command);

void sl_apply_settings(const struct sl_launch *launch);

/* Whether the user's own choice of components leaves Open MPI's windows to another transport. */
bool sl_windows_go_elsewhere(const struct sl_launch *launch, bool open_mpi_4);

/* Exits if one of the launcher's arguments would take the job off Sluice. */
void sl_refuse_conflicts(const struct sl_launch *launch);

#endif
