/* sluice_device.h: put, get and signal from inside a CUDA or HIP kernel, on a symmetric heap.
 *
 * Every rank opens a heap of the same length on its GPU, and passes sluice_heap_device() to its
 * kernels. A pointer into the rank's own heap names the same place in any other's. Calls return 0
 * or a negative errno. The first failure at any rank ends the heap at all of them, and every wait.
 */
#ifndef SLUICE_DEVICE_H
#define SLUICE_DEVICE_H

#include <sluice.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

#define SLUICE_SIGNALS_MAX 1048576
#define SLUICE_TEAMS 32

typedef struct sluice_heap sluice_heap;
/* A heap as kernels see it. It lies in the GPU's memory. */
typedef struct sluice_device sluice_device;

struct sluice_heap_attr {
	size_t size;
	uint32_t rank, ranks;
	size_t length;       /* bytes; the same at every rank */
	uint32_t signals;    /* counters, which start at 0; the same at every rank */
	uint32_t timeout_ms; /* a longer wait fails with -ETIMEDOUT; 0 for no limit */
	/* Gathers `length` bytes of each rank into `all`, in the order of ranks. Returns 0 if it
	 * has. */
	int (*all_gather)(void *argument, const void *mine, void *all, size_t length);
	void *argument;
};

/* Collective. Allocates zeroed memory on the calling thread's GPU, exchanges the keys, and starts
 * a thread that serves the kernels. A failure also prints its cause. */
int sluice_heap_open(sluice_context *context, const struct sluice_heap_attr *attr,
                     sluice_heap **heap);
/* Aligned to 256 bytes. */
void *sluice_heap_base(const sluice_heap *heap);
sluice_device *sluice_heap_device(const sluice_heap *heap);
/* Returns 0, or the error that has ended the heap. Any thread may ask at any time. */
int sluice_heap_status(const sluice_heap *heap);
/* Ends the heap at every rank with -ECANCELED, as after a launch that has failed. */
int sluice_heap_abort(sluice_heap *heap);
/* Collective, once the rank's own kernels have ended. Completes what they started, frees the heap
 * and returns its status. After a failure it waits for no other rank's call. */
int sluice_heap_close(sluice_heap *heap);

#pragma GCC visibility pop

/* The ranks first, first + stride, and so on. Teams that share a rank differ in `id`, which is
 * below SLUICE_TEAMS and stays with its team while the heap lasts. The team of all ranks has 0. */
struct sluice_team {
	uint32_t first, stride, size, id;
};

#ifdef __cplusplus
}
#endif

#if defined(__CUDACC__) || defined(__HIPCC__)
#include <sluice/device_gpu.h>
#endif

#ifdef SLUICE_DEVICE_CALL

SLUICE_DEVICE_CALL uint32_t sluice_device_rank(const sluice_device *device);
SLUICE_DEVICE_CALL struct sluice_team sluice_device_world(const sluice_device *device);

/* Both ends of a put or a get lie in the heap, and do not overlap. A put may return at once: its
 * source stays unchanged until a quiet or a barrier, or until the target has seen its signal. */
SLUICE_DEVICE_CALL int sluice_device_put(sluice_device *device, uint32_t rank, void *to,
                                         const void *from, size_t length);
/* Then adds `amount` to a signal of that rank. With a `length` of 0 the pointers are not used. */
SLUICE_DEVICE_CALL int sluice_device_put_signal(sluice_device *device, uint32_t rank, void *to,
                                                const void *from, size_t length, uint32_t signal,
                                                uint32_t amount);
/* Returns with the bytes in place. */
SLUICE_DEVICE_CALL int sluice_device_get(sluice_device *device, uint32_t rank, void *to,
                                         const void *from, size_t length);
/* Atomic with every other such call, from any rank. */
SLUICE_DEVICE_CALL int sluice_device_add(sluice_device *device, uint32_t rank, uint64_t *word,
                                         uint64_t amount);
/* Waits until a signal of this rank has reached `count`. The puts that raised it are then seen. */
SLUICE_DEVICE_CALL int sluice_device_wait(sluice_device *device, uint32_t signal, uint64_t count);
/* The caller's later operations take effect at each rank after its earlier ones to that rank. */
SLUICE_DEVICE_CALL int sluice_device_fence(sluice_device *device);
/* Waits until the caller's earlier operations have taken effect. */
SLUICE_DEVICE_CALL int sluice_device_quiet(sluice_device *device);
/* A quiet, and then waits for one caller at each rank of the team. */
SLUICE_DEVICE_CALL int sluice_device_barrier(sluice_device *device, struct sluice_team team);

/* The same, done once for a block. All its threads call, with the same arguments, and succeed or
 * fail together. Each call covers what any of them did before, and synchronises them. */

SLUICE_DEVICE_CALL int sluice_device_put_block(sluice_device *device, uint32_t rank, void *to,
                                               const void *from, size_t length);
SLUICE_DEVICE_CALL int sluice_device_put_signal_block(sluice_device *device, uint32_t rank,
                                                      void *to, const void *from, size_t length,
                                                      uint32_t signal, uint32_t amount);
SLUICE_DEVICE_CALL int sluice_device_get_block(sluice_device *device, uint32_t rank, void *to,
                                               const void *from, size_t length);
SLUICE_DEVICE_CALL int sluice_device_add_block(sluice_device *device, uint32_t rank, uint64_t *word,
                                               uint64_t amount);
SLUICE_DEVICE_CALL int sluice_device_wait_block(sluice_device *device, uint32_t signal,
                                                uint64_t count);
SLUICE_DEVICE_CALL int sluice_device_fence_block(sluice_device *device);
SLUICE_DEVICE_CALL int sluice_device_quiet_block(sluice_device *device);
SLUICE_DEVICE_CALL int sluice_device_barrier_block(sluice_device *device, struct sluice_team team);

#include <sluice/device_calls.h>

#endif

#endif
