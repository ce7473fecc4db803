#include "gpus.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "../common/locate.h"
#include "../common/tool.h"
#include "gpu/driver.h"

const char *sl_gpu_vendor_here(void)
{
	const struct sl_gpu_driver *driver =
		sl_gpu_driver(&(struct sl_env){ .system = &sl_linux }, NULL);

	return driver ? driver->name : NULL;
}

/* With srun, a script or --env, the mpirun on the path stands for the job's MPI. */
bool sl_open_mpi_has_cuda(const struct sl_command *command)
{
	char launcher[PATH_MAX], *pattern;
	glob_t found;
	bool has;

	if (!sl_find_program(command->mpi_launcher ? command->mpi_launcher : "mpirun", launcher))
		return false;
	*strrchr(launcher, '/') = '\0';
	pattern = sl_format("%s/../lib*/openmpi/mca_*cuda.so", launcher);
	has = !glob(pattern, 0, NULL, &found);
	globfree(&found);
	free(pattern);
	return has;
}
