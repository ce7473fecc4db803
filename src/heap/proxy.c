/* proxy.c: drains the kernels' ring into one-sided operations, and raises the signals that come. */
#include <time.h>

#include "heap/heap.h"

#define BATCH 32
/* A kernel cannot wake a thread, so this one polls: always at first, and later between naps. */
#define EAGER_FOR (20 * SL_MILLISECOND)
#define SHORT_NAP (SL_MILLISECOND / 20)
#define LONG_NAP (2 * SL_MILLISECOND)
/* Time in which this thread did not run counts against no kernel's wait. */
#define LONGEST_TICK_MS 10

enum {
	FINISHED,
	WRITING,
	READING
};

static void refuse(sluice_heap *heap, uint64_t fault)
{
	static const char *const causes[] = {
		[SL_KERNEL_BAD_RANK] =
			"named a rank that the heap does not have; ranks count from 0",
		[SL_KERNEL_BAD_RANGE] = "named bytes outside the heap; both ends of a put or a get "
					"must lie in it",
		[SL_KERNEL_BAD_ALIGNMENT] = "added to a word that is not aligned to 8 bytes",
		[SL_KERNEL_BAD_SIGNAL] = "named a signal that the heap does not have; raise "
					 "`signals` in its attributes",
		[SL_KERNEL_BAD_TEAM] = "named a team that lacks its own rank, goes beyond the last "
				       "rank, or has an id of SLUICE_TEAMS or more",
		[SL_KERNEL_TIMED_OUT] =
			"waited for longer than `timeout_ms`; check that the kernels "
			"that it waits for are running, or raise that limit",
		[SL_KERNEL_GARBLED] = "has overwritten the ring; look for its stray store",
	};

	if (fault == SL_KERNEL_ABORTED)
		sl_heap_fail(heap, -ECANCELED, "the program has aborted it");
	else
		sl_heap_fail(heap, sl_kernel_errno(fault), "a kernel %s",
		             causes[SL_MIN(fault, (uint64_t)SL_KERNEL_GARBLED)]);
}

static void operation_failed(sluice_heap *heap, int error, sluice_peer peer)
{
	uint32_t rank = 0;

	while (rank + 1 < heap->shape.ranks && heap->members[rank].peer != peer)
		rank++;
	sl_heap_fail(heap, error, "an operation on rank %u failed; look for that rank's own error",
	             rank);
}

static int start(sluice_heap *heap, const struct sl_kernel_operation *operation, uint8_t *state)
{
	const struct sl_heap_member *target = &heap->members[operation->rank];
	const struct iovec local = { heap->base + operation->local, operation->length };
	const uint64_t address = target->base + operation->remote;
	const struct sluice_atomic add = { .size = sizeof(add),
		                           .op = SLUICE_OP_ADD,
		                           .type = SLUICE_UINT64,
		                           .count = 1,
		                           .address = address,
		                           .key = target->key,
		                           .operand = &operation->amount };
	uint32_t flags = operation->length ? SLUICE_GPU : 0;

	*state = WRITING;
	switch (operation->kind) {
	case SL_KERNEL_FENCE:
		*state = FINISHED;
		return 0;
	case SL_KERNEL_ADD:
		return sluice_atomic(heap->endpoint, target->peer, &add, 0, state);
	case SL_KERNEL_GET:
		*state = READING;
		return sluice_get(heap->endpoint, target->peer, &local, !!local.iov_len, address,
		                  target->key, flags, state);
	default:
		flags |= operation->kind == SL_KERNEL_PUT ? 0 : SLUICE_DATA;
		return sluice_put(
			heap->endpoint, target->peer, &local, !!local.iov_len, address, target->key,
			(uint64_t)operation->signal << 32 | operation->amount, flags, state);
	}
}

/* Returns whether there was an entry. It is copied first, so it cannot change once it is checked.
 */
static bool take_entry(sluice_heap *heap)
{
	const uint64_t ticket = heap->taken + 1, index = ticket % SL_KERNEL_SLOTS;
	const struct sl_kernel_slot *slot = &heap->ring->slots[index];
	const uint64_t found = __atomic_load_n(&slot->ticket, __ATOMIC_ACQUIRE);
	struct sl_kernel_operation operation;
	int error;

	if (found == (ticket > SL_KERNEL_SLOTS ? ticket - SL_KERNEL_SLOTS : 0))
		return false;
	operation = *(const volatile struct sl_kernel_operation *)&slot->operation;
	error = found != ticket || ticket - heap->done > SL_KERNEL_SLOTS
	                ? SL_KERNEL_GARBLED
	                : sl_kernel_check(&heap->shape, &operation);
	/* Behind sluice_fence(), a signal would still follow a put that has failed. */
	if (!error && operation.kind == SL_KERNEL_FENCE && heap->done != heap->taken)
		return false;
	if (error)
		refuse(heap, (uint64_t)error);
	else if ((error = start(heap, &operation, &heap->state[index])))
		operation_failed(heap, error, heap->members[operation.rank].peer);
	else
		heap->taken = ticket;
	return true;
}

/* Before a kernel is told of bytes that an adapter may have written. */
static bool show_writes(sluice_heap *heap)
{
	int error = heap->staged ? 0 : heap->gpu->flush_remote_writes(heap->place.device);

	if (!error)
		return true;
	sl_heap_fail(heap, -EIO, "%s cannot flush writes to the GPU (%s); check the GPU's health",
	             heap->gpu->name, heap->gpu->explain(error));
	return false;
}

static void raise_signal(sluice_heap *heap, uint64_t data)
{
	if (data >> 32 >= sl_kernel_all_signals(&heap->shape))
		sl_heap_fail(heap, -EPROTO, "a peer raised a signal that the heap does not have");
	else if (show_writes(heap))
		__atomic_fetch_add(&sl_heap_host_signals(heap)[data >> 32], (uint32_t)data,
		                   __ATOMIC_RELEASE);
}

static void complete(sluice_heap *heap, const struct sluice_completion *done)
{
	uint8_t *state = done->context;

	if (done->status)
		operation_failed(heap, done->status, done->peer);
	else if (done->flags & SLUICE_RECV)
		sl_heap_take_note(heap, done);
	else if (done->flags & SLUICE_REMOTE_WRITE)
		raise_signal(heap, done->data);
	else if (*state == WRITING || show_writes(heap))
		*state = FINISHED;
}

static void retire(sluice_heap *heap)
{
	const uint64_t before = heap->done;

	while (heap->done < heap->taken &&
	       heap->state[(heap->done + 1) % SL_KERNEL_SLOTS] == FINISHED)
		heap->done++;
	if (heap->done != before)
		__atomic_store_n(&heap->ring->done, heap->done, __ATOMIC_RELEASE);
}

static void tick(sluice_heap *heap)
{
	const uint64_t now = sl_now(heap->env) / SL_MILLISECOND, passed = now - heap->ticked_at;

	if (!passed)
		return;
	heap->ticked_at = now;
	__atomic_fetch_add(&heap->ring->clock, SL_MIN(passed, (uint64_t)LONGEST_TICK_MS),
	                   __ATOMIC_RELAXED);
	sl_heap_watch(heap);
}

bool sl_heap_step(sluice_heap *heap)
{
	const uint64_t fault = __atomic_load_n(&heap->ring->fault, __ATOMIC_ACQUIRE);
	struct sluice_completion done[BATCH];
	int entries = 0, count;

	if (fault && !heap->error)
		refuse(heap, fault);
	while (entries < BATCH && !heap->error && take_entry(heap))
		entries++;
	count = sluice_poll(heap->endpoint, done, BATCH, sizeof(*done));
	if (count < 0)
		sl_heap_fail(heap, count, "its endpoint cannot be polled");
	for (int i = 0; i < count; i++)
		complete(heap, &done[i]);
	retire(heap);
	tick(heap);
	return !heap->error && (entries || count > 0);
}

void sl_heap_rest(const sluice_heap *heap, uint64_t quiet_for)
{
	const bool in_use = heap->ring_in_use && !heap->error;

	if (in_use && (quiet_for < EAGER_FOR || heap->done != heap->taken))
		heap->env->system->yield(heap->env->system);
	else
		nanosleep(&(struct timespec){ .tv_nsec = in_use ? SHORT_NAP : LONG_NAP }, NULL);
}

static void *serve(void *argument)
{
	sluice_heap *heap = argument;
	uint64_t worked_at = sl_now(heap->env);
	int previous, error = heap->gpu->enter(heap->place, &previous);

	if (error)
		sl_heap_fail(heap, -EIO,
		             "its thread cannot use the GPU (%s); check the GPU's health",
		             heap->gpu->explain(error));
	while (!heap->stopping) {
		if (sl_heap_step(heap))
			worked_at = sl_now(heap->env);
		else
			sl_heap_rest(heap, sl_now(heap->env) - worked_at);
	}
	if (!error)
		heap->gpu->leave(previous);
	return NULL;
}

int sl_heap_start_thread(sluice_heap *heap)
{
	const struct sl_system *system = heap->env->system;
	int error = system->start_thread(system, serve, heap, &heap->thread);

	heap->started = !error;
	return error;
}

void sl_heap_stop_thread(sluice_heap *heap)
{
	heap->stopping = true;
	if (heap->started)
		heap->env->system->join_thread(heap->env->system, heap->thread);
}
