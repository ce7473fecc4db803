/* gpus.h: whether an MPI's own support for GPUs should be turned on. */
#ifndef SL_TOOLS_GPUS_H
#define SL_TOOLS_GPUS_H

#include "command.h"

/* The name of this node's driver, or NULL. It is only loaded, since starting it takes long. */
const char *sl_gpu_vendor_here(void);
/* Whether the job's Open MPI was built for CUDA. Any other aborts when it is told to use CUDA. */
bool sl_open_mpi_has_cuda(const struct sl_command *command);

#endif
