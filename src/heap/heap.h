/* heap.h: the host's side of a symmetric heap. */
#ifndef SL_HEAP_HEAP_H
#define SL_HEAP_HEAP_H

#include <stdatomic.h>
#include <string.h>

#include "gpu/share.h"
#include "sluice_device.h"

#include "sluice/device_layout.h"

/* What a rank tells the others. */
struct sl_heap_card {
	int32_t error;
	uint32_t rank;
	struct sl_kernel_shape shape;
	uint64_t key;
	uint64_t context; /* tells apart the places of one process */
	char address[SLUICE_ADDRESS_SIZE];
	char bus_id[32];
	struct sl_wire_gpu memory;
	uint64_t exported; /* whether that has a handle */
};

struct sl_heap_member {
	uint64_t base, key;
	bool held;    /* its memory is this process's, and stays until we let go */
	void *opened; /* its handle's mapping, or NULL */
	sluice_peer peer;
};

struct sluice_heap {
	const struct sl_env *env;
	struct sl_kernel_shape shape;
	uint32_t rank, timeout_ms;
	sluice_endpoint *endpoint;
	sluice_region *region;
	struct sl_heap_member *members;

	const struct sl_gpu_driver *gpu;
	struct sl_gpu_place place;
	char *base; /* on the GPU: the program's bytes, the signals, the kernels' view, the peers */
	sluice_device *view;
	struct sl_kernel_ring *ring; /* the host's signals follow it */
	bool pinned, ring_in_use;
	bool staged; /* no adapter touches the heap */

	/* The rest belongs to whichever thread calls sl_heap_step(). */
	void *thread;
	bool started;
	atomic_bool stopping;
	/* The ring has copies of the first two, which are never read back. */
	atomic_int error;
	uint64_t done,
		taken; /* tickets: all have taken effect up to one, and been read up to the other */
	uint8_t state[SL_KERNEL_SLOTS]; /* of the tickets between `done` and `taken` */
	uint64_t ticked_at;
	bool parting;
	uint32_t farewells; /* rank 0 gets one from each rank, and each gets one back */
};

static inline uint64_t *sl_heap_host_signals(const sluice_heap *heap)
{
	return (uint64_t *)(heap->ring + 1);
}

/* memory.c. All but the first need the thread in the heap's place. Each logs its failure. */

int sl_heap_find_gpu(sluice_heap *heap);
int sl_heap_driver_failed(const sluice_heap *heap, const char *what, int error);
/* Fills in the card's part about memory. */
int sl_heap_allocate(sluice_heap *heap, struct sl_heap_card *card);
/* Returns what a kernel can reach of a rank on this node. */
struct sl_kernel_peer sl_heap_map(sluice_heap *heap, const struct sl_heap_card *ours,
                                  const struct sl_heap_card *theirs);
int sl_heap_write_view(sluice_heap *heap, const struct sl_kernel_peer *peers);
/* Fails the heap unless the GPU is well, and every operation that a kernel began has been read. */
void sl_heap_check_kernels(sluice_heap *heap);
void sl_heap_unmap(sluice_heap *heap);
void sl_heap_free(sluice_heap *heap);

/* proxy.c */

/* Serves the ring, the endpoint and the clock once, and returns whether there was work. */
bool sl_heap_step(sluice_heap *heap);
/* Between steps. `quiet_for` is the time since the last that had work. */
void sl_heap_rest(const sluice_heap *heap, uint64_t quiet_for);
int sl_heap_start_thread(sluice_heap *heap);
void sl_heap_stop_thread(sluice_heap *heap);

/* members.c */

/* Listens for the other ranks, and begins to watch one of them. */
int sl_heap_join(sluice_heap *heap);
/* Ends the heap at every rank, and prints why; unless it has ended before. */
SL_COLD SL_PRINTF(3) void sl_heap_fail(sluice_heap *heap, int error, const char *format, ...);
void sl_heap_take_note(sluice_heap *heap, const struct sluice_completion *note);
void sl_heap_watch(sluice_heap *heap);
/* Says that this rank is closing. Once sl_heap_may_leave(), so is every other. */
void sl_heap_part(sluice_heap *heap);
bool sl_heap_may_leave(const sluice_heap *heap);

#endif
