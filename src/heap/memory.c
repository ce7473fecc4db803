/* memory.c: a heap's memory on the GPU and on the host, and the mappings of its peers' heaps. */
#include <pthread.h>
#include <unistd.h>

#include "heap/heap.h"

#define ALIGNMENT 256
#define ZEROS SL_MIB

/* The heaps' memory in this process. A rank that fails closes at once, while the kernels of another
 * may still store there. Between processes, the driver keeps what is mapped. */
static pthread_mutex_t allocations_lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation {
	struct allocation *next;
	uint64_t base;
	uint32_t holds;
} * allocations;

/* Adds to its holds, and frees it with the last. False if there is none at `base`. */
static bool hold(const sluice_heap *heap, uint64_t base, int change)
{
	struct allocation **at = &allocations, *found;
	bool last;

	pthread_mutex_lock(&allocations_lock);
	while ((found = *at) && found->base != base)
		at = &found->next;
	last = found && !(found->holds += (uint32_t)change);
	if (last)
		*at = found->next;
	pthread_mutex_unlock(&allocations_lock);
	if (last) {
		heap->gpu->free((void *)(uintptr_t)base);
		sl_free(heap->env, found);
	}
	return found != NULL;
}

static size_t signals_offset(const sluice_heap *heap)
{
	return sl_align_up(heap->shape.length, ALIGNMENT);
}

static size_t signal_bytes(const sluice_heap *heap)
{
	return sl_align_up(sl_kernel_all_signals(&heap->shape) * sizeof(uint64_t), ALIGNMENT);
}

static struct sl_kernel_peer reach(const sluice_heap *heap, char *base, bool atomics)
{
	return (struct sl_kernel_peer){ base,
		                        atomics ? (void *)(base + signals_offset(heap)) : NULL };
}

int sl_heap_driver_failed(const sluice_heap *heap, const char *what, int error)
{
	sl_error(heap->env,
	         "cannot open a heap of %zu bytes: %s cannot %s (%s); check that this process "
	         "sees a GPU, and that it has room",
	         (size_t)heap->shape.length, heap->gpu->name, what, heap->gpu->explain(error));
	return error == SL_GPU_OUT_OF_MEMORY ? -ENOMEM : -EIO;
}

int sl_heap_find_gpu(sluice_heap *heap)
{
	const char *why;
	int error;

	heap->gpu = sl_gpu_driver(heap->env, &why);
	if (!heap->gpu) {
		sl_error(heap->env, "cannot open a heap: %s", why);
		return -ENODEV;
	}
	error = heap->gpu->place(-1, &heap->place);
	if (error)
		sl_heap_driver_failed(heap, "start", error);
	return error ? -ENODEV : 0;
}

/* Fills `length` bytes on the GPU with copies of the `size` at `from`. */
static int fill(const sluice_heap *heap, void *to, size_t length, const void *from, size_t size)
{
	void *stream;
	int error = heap->gpu->stream_create(&stream, SL_GPU_STREAM_NON_BLOCKING), waited;

	if (error)
		return error;
	for (size_t at = 0; !error && at < length; at += size)
		error = heap->gpu->copy((char *)to + at, from, SL_MIN(size, length - at), stream);
	waited = heap->gpu->stream_wait(stream);
	heap->gpu->stream_destroy(stream);
	return error ? error : waited;
}

static int allocate_on_gpu(sluice_heap *heap)
{
	const size_t zeroed = signals_offset(heap) + signal_bytes(heap);
	const size_t size =
		zeroed + sizeof(*heap->view) + heap->shape.ranks * sizeof(struct sl_kernel_peer);
	struct allocation *allocation = sl_alloc(heap->env, sizeof(*allocation));
	void *base, *zeros;
	int error = allocation ? heap->gpu->alloc_coherent(&base, size) : SL_GPU_OUT_OF_MEMORY;

	if (error) {
		sl_free(heap->env, allocation);
		return sl_heap_driver_failed(heap, "allocate it", error);
	}
	pthread_mutex_lock(&allocations_lock);
	*allocation = (struct allocation){ allocations, (uintptr_t)base, 1 };
	allocations = allocation;
	pthread_mutex_unlock(&allocations_lock);
	heap->base = base;
	heap->view = (void *)(heap->base + zeroed);
	zeros = sl_zalloc(heap->env, ZEROS);
	error = zeros ? fill(heap, base, zeroed, zeros, ZEROS) : SL_GPU_OUT_OF_MEMORY;
	sl_free(heap->env, zeros);
	return error ? sl_heap_driver_failed(heap, "clear it", error) : 0;
}

static int allocate_ring(sluice_heap *heap)
{
	const size_t page = (size_t)sysconf(_SC_PAGESIZE);
	const size_t size = sl_align_up(sizeof(*heap->ring) + signal_bytes(heap), page);
	int error = SL_GPU_OUT_OF_MEMORY;

	heap->ring = heap->env->system->alloc(heap->env->system, size, page);
	if (heap->ring)
		error = heap->gpu->host_register(memset(heap->ring, 0, size), size,
		                                 SL_GPU_HOST_PORTABLE | SL_GPU_HOST_MAPPED);
	heap->pinned = !error;
	return error ? sl_heap_driver_failed(heap, "pin its ring", error) : 0;
}

int sl_heap_allocate(sluice_heap *heap, struct sl_heap_card *card)
{
	int error = allocate_on_gpu(heap);
	const char *why;

	if (error || (error = allocate_ring(heap)))
		return error;
	card->context =
		heap->place.context ? (uintptr_t)heap->place.context : (uint64_t)heap->place.device;
	/* Without these, peers take the ring. */
	card->exported =
		sl_gpu_describe(heap->env,
	                        &(struct sl_gpu_memory){ heap->place, (uintptr_t)heap->base,
	                                                 heap->shape.length, 0, SL_GPU_PLAIN },
	                        &card->memory, &why) &&
		heap->env->config.gpu_ipc &&
		!heap->gpu->bus_id(card->bus_id, sizeof(card->bus_id) - 1, heap->place.device);
	return 0;
}

/* Over PCI Express, one GPU's atomics on another's memory need not be atomic. */
static bool atomics_reach(const sluice_heap *heap, const struct sl_heap_card *ours,
                          const struct sl_heap_card *theirs)
{
	if (!memcmp(ours->bus_id, theirs->bus_id, sizeof(ours->bus_id)))
		return true;
	return !theirs->bus_id[sizeof(theirs->bus_id) - 1] &&
	       heap->gpu->has_atomics_on(heap->place.device, theirs->bus_id);
}

struct sl_kernel_peer sl_heap_map(sluice_heap *heap, const struct sl_heap_card *ours,
                                  const struct sl_heap_card *theirs)
{
	const struct sl_kernel_peer none = { 0 };
	struct sl_heap_member *member = &heap->members[theirs->rank];
	struct sl_gpu_handle handle;
	void *base;
	int error;

	if (theirs->memory.process == ours->memory.process) {
		member->held = theirs->context == ours->context && hold(heap, member->base, 1);
		return member->held ? reach(heap, (char *)(uintptr_t)member->base, true) : none;
	}
	memcpy(&handle, theirs->memory.handle, sizeof(handle));
	error = theirs->exported && heap->env->config.gpu_ipc
	                ? heap->gpu->ipc_open(&base, handle, SL_GPU_IPC_PEER_ACCESS)
	                : SL_GPU_UNSUPPORTED;
	if (error) {
		sl_info(heap->env, "the heap of rank %u cannot be mapped (%s)", theirs->rank,
		        heap->gpu->explain(error));
		return none;
	}
	member->opened = base;
	return reach(heap, base, atomics_reach(heap, ours, theirs));
}

int sl_heap_write_view(sluice_heap *heap, const struct sl_kernel_peer *peers)
{
	const size_t table = heap->shape.ranks * sizeof(*peers);
	sluice_device view = { .shape = heap->shape,
		               .rank = heap->rank,
		               .timeout_ms = heap->timeout_ms,
		               .own = peers[heap->rank],
		               .peers = (void *)(heap->view + 1) };
	void *ring;
	int error = heap->gpu->host_device_pointer(&ring, heap->ring, 0);

	if (!error) {
		view.ring = ring;
		view.host_signals = heap->ring_in_use ? (void *)(view.ring + 1) : NULL;
		error = fill(heap, heap->view, sizeof(view), &view, sizeof(view));
	}
	if (!error)
		error = fill(heap, heap->view + 1, table, peers, table);
	return error ? sl_heap_driver_failed(heap, "describe it to kernels", error) : 0;
}

void sl_heap_check_kernels(sluice_heap *heap)
{
	uint64_t tickets = 0;
	int error = fill(heap, &tickets, sizeof(tickets), &heap->view->tickets, sizeof(tickets));

	if (error)
		sl_heap_fail(heap, -EIO,
		             "the GPU does not answer (%s); look for a kernel that has faulted",
		             heap->gpu->explain(error));
	else if (tickets > heap->taken)
		sl_heap_fail(heap, -EPROTO,
		             "a kernel is still inside a call; close the heap once its kernels "
		             "have ended");
}

void sl_heap_unmap(sluice_heap *heap)
{
	for (uint32_t rank = 0; rank < heap->shape.ranks; rank++) {
		struct sl_heap_member *member = &heap->members[rank];

		if (member->opened)
			heap->gpu->ipc_close(member->opened);
		if (member->held)
			hold(heap, member->base, -1);
		member->opened = NULL;
		member->held = false;
	}
}

void sl_heap_free(sluice_heap *heap)
{
	sl_heap_unmap(heap);
	if (heap->base)
		hold(heap, (uintptr_t)heap->base, -1);
	heap->pinned = heap->pinned && heap->gpu->host_unregister(heap->ring);
}
