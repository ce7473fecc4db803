/* gpu.h: a simulated GPU for each process, behind the driver's table.
 *
 * Its memory is a view of the applications' own, at addresses that fault when the CPU touches them.
 * A copy lands only when it is waited for.
 */
#ifndef SIM_GPU_H
#define SIM_GPU_H

#include "gpu/driver.h"
#include "world/process.h"

#define SIM_GPU_BASE (UINT64_C(1) << 60)

struct sim_gpu_traits {
	bool dmabuf, peer_memory; /* the ways in which its adapters reach it */
	unsigned refusal_odds;    /* of the calls that Sluice can do without */
};

/* Forgets every GPU. Those of this run show the memory from `bytes` on. */
void sim_gpu_reset(uint8_t *bytes);
void sim_gpu_plug(struct sim_process *process, struct sim_gpu_traits traits);
/* Makes a range an allocation of the running process, and returns its address on the GPU. */
uint8_t *sim_gpu_alloc(uint8_t *bytes, size_t length, enum sl_gpu_kind kind);
/* Any later copy of its owner's to or from it fails the run. */
void sim_gpu_free(const uint8_t *address);
/* Fails the run if the process has left a stream, an event, a mapping or pinned memory. */
void sim_gpu_check_released(const struct sim_process *process);

static inline bool sim_is_gpu_address(uint64_t address)
{
	return address >= SIM_GPU_BASE;
}

/* Where the bytes at any address lie. */
uint8_t *sim_pointer(uint64_t address);

/* For the adapters: 0 or an errno. `fd` is the dmabuf's, or -1 for a plain registration. */
int sim_gpu_admit(uint64_t address, size_t length, int fd, uint64_t offset);

#endif
