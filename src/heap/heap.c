/* heap.c: the host's public calls: opening a heap with the other ranks, and closing it. */
#include "heap/heap.h"

#include "rma/region.h"
#include "transport/endpoint.h"

#define LENGTH_MAX (UINT64_C(1) << 48)

/* Opening takes two all-gathers. A rank that fails goes through both all the same, so that the
 * others fail with it and none waits for ever. */
struct opening {
	sluice_context *context;
	struct sluice_heap_attr attr;
	struct sl_heap_card ours, *cards;
	struct sl_kernel_peer *peers;
	int32_t *outcomes; /* an error, or whether the rank needs the ring */
	bool entered;
	int previous;
};

static int open_own_part(sluice_heap *heap, struct opening *opening)
{
	const struct sluice_endpoint_attr attr = {
		.size = sizeof(attr), .flags = SLUICE_ENDPOINT_THREAD_SAFE | SLUICE_ENDPOINT_NO_IDLE
	};
	const uint32_t access =
		SLUICE_READ | SLUICE_WRITE | SLUICE_REMOTE_READ | SLUICE_REMOTE_WRITE | SLUICE_GPU;
	int error;

	if (!heap->shape.length || heap->shape.length > LENGTH_MAX ||
	    heap->shape.signals > SLUICE_SIGNALS_MAX) {
		sl_error(heap->env,
		         "cannot open a heap: give it a `length` from 1 byte to 256 TiB, "
		         "and at most SLUICE_SIGNALS_MAX `signals`");
		return -EINVAL;
	}
	if (heap->rank >= heap->shape.ranks) {
		sl_error(heap->env, "cannot open a heap: give it a `rank` below `ranks`");
		return -EINVAL;
	}
	if ((error = sl_heap_find_gpu(heap)))
		return error;
	if ((error = heap->gpu->enter(heap->place, &opening->previous)))
		return sl_heap_driver_failed(heap, "use the GPU", error);
	opening->entered = true;
	if ((error = sl_heap_allocate(heap, &opening->ours)) ||
	    (error = sluice_endpoint_open(opening->context, &attr, &heap->endpoint)) ||
	    (error = sluice_region_register(opening->context, heap->base, heap->shape.length,
	                                    access, &heap->region)))
		return error;
	/* Without a flush, a running kernel might see a signal before the adapter's bytes. */
	heap->staged =
		!heap->endpoint->gpu.adapters || heap->gpu->flush_remote_writes(heap->place.device);
	if (heap->staged) {
		heap->endpoint->gpu.adapters = NULL;
		if (heap->region->gpu)
			heap->region->gpu->registration_sought = true;
	}
	opening->ours.key = sluice_region_key(heap->region);
	return sluice_endpoint_address(heap->endpoint, opening->ours.address);
}

static int gather(const sluice_heap *heap, const struct opening *opening, const void *mine,
                  void *all, size_t length)
{
	if (!opening->attr.all_gather(opening->attr.argument, mine, all, length))
		return 0;
	sl_error(heap->env, "cannot open a heap: the program's `all_gather` has failed");
	return -ECOMM;
}

static int blame(const sluice_heap *heap, uint32_t rank, int error)
{
	if (rank != heap->rank)
		sl_error(heap->env, "cannot open a heap: see what rank %u has printed", rank);
	return error < 0 ? error : -EPROTO;
}

static int check_cards(const sluice_heap *heap, const struct sl_heap_card *cards)
{
	for (uint32_t rank = 0; rank < heap->shape.ranks; rank++) {
		if (cards[rank].error)
			return blame(heap, rank, cards[rank].error);
		if (cards[rank].rank == rank &&
		    !memcmp(&cards[rank].shape, &heap->shape, sizeof(heap->shape)))
			continue;
		sl_error(heap->env,
		         "cannot open a heap: the attributes of rank %u do not fit; give all ranks "
		         "the same `length`, `signals` and `ranks`, and gather in the order of "
		         "`rank`",
		         rank);
		return -EINVAL;
	}
	return 0;
}

static bool is_on_node(sluice_heap *heap, uint32_t rank)
{
	const bool fast = sl_enter(heap->endpoint);
	const bool shares = sl_link_shares_memory(&heap->endpoint->link, heap->members[rank].peer);

	sl_leave(heap->endpoint, fast);
	return shares || rank == heap->rank;
}

/* An endpoint's first copy on a GPU sets up what it needs, and that may wait for running kernels.
 */
static int warm_up(sluice_heap *heap)
{
	const struct sl_heap_member *self = &heap->members[heap->rank];
	struct sluice_completion done = { 0 };
	char byte;
	int result = sluice_get(heap->endpoint, self->peer, &(struct iovec){ &byte, 1 }, 1,
	                        self->base, self->key, 0, NULL);

	while (!result)
		result = sluice_poll(heap->endpoint, &done, 1, sizeof(done));
	return result < 0 ? result : done.status;
}

/* Returns an error, or whether some rank is beyond this one's atomics. */
static int meet_members(sluice_heap *heap, struct opening *opening)
{
	uint32_t stores = 0, atomics = 0;
	int error = 0;

	for (uint32_t rank = 0; !error && rank < heap->shape.ranks; rank++) {
		const struct sl_heap_card *card = &opening->cards[rank];

		heap->members[rank].base = card->memory.base;
		heap->members[rank].key = card->key;
		error = sluice_peer_add(heap->endpoint, card->address, &heap->members[rank].peer);
		if (!error && is_on_node(heap, rank))
			opening->peers[rank] = sl_heap_map(heap, &opening->ours, card);
		stores += !!opening->peers[rank].heap;
		atomics += !!opening->peers[rank].signals;
	}
	if (error || (error = warm_up(heap))) {
		sl_error(heap->env, "cannot open a heap: its endpoint has failed (%s)",
		         strerror(-error));
		return error;
	}
	sl_info(heap->env, "of the heap's %u ranks, kernels reach %u by stores and %u by atomics",
	        heap->shape.ranks, stores, atomics);
	return atomics < heap->shape.ranks;
}

static int open_together(sluice_heap *heap, struct opening *opening)
{
	int32_t outcome;
	int error;

	opening->ours.rank = heap->rank;
	opening->ours.shape = heap->shape;
	opening->ours.error = open_own_part(heap, opening);
	if ((error = gather(heap, opening, &opening->ours, opening->cards, sizeof(opening->ours))))
		return error;
	outcome = opening->ours.error ? opening->ours.error : check_cards(heap, opening->cards);
	if (!outcome)
		outcome = meet_members(heap, opening);
	error = gather(heap, opening, &outcome, opening->outcomes, sizeof(outcome));
	if (error || outcome < 0)
		return error ? error : outcome;
	for (uint32_t rank = 0; rank < heap->shape.ranks; rank++) {
		if (opening->outcomes[rank] < 0)
			return blame(heap, rank, opening->outcomes[rank]);
		heap->ring_in_use |= opening->outcomes[rank];
	}
	if ((error = sl_heap_write_view(heap, opening->peers)) || (error = sl_heap_join(heap)) ||
	    (error = sl_heap_start_thread(heap)))
		sl_heap_fail(heap, error, "it could not be started; check the job's memory");
	return error;
}

/* `entered` says that the thread is in the heap's place, which it leaves here. */
static void destroy(sluice_heap *heap, bool entered, int previous)
{
	if (heap->endpoint)
		sluice_endpoint_close(heap->endpoint);
	if (heap->region)
		sluice_region_close(heap->region);
	if (entered) {
		sl_heap_free(heap);
		heap->gpu->leave(previous);
	}
	/* Memory that the driver still holds must not be handed out again. */
	if (!heap->pinned)
		sl_free(heap->env, heap->ring);
	sl_free(heap->env, heap->members);
	sl_free(heap->env, heap);
}

static int open_heap(const struct sl_env *env, struct opening *opening, sluice_heap **opened)
{
	const struct sluice_heap_attr *attr = &opening->attr;
	sluice_heap *heap = sl_zalloc(env, sizeof(*heap));
	int error = -ENOMEM;

	if (!heap) {
		sl_error(env, "cannot open a heap; check the job's memory");
		return error;
	}
	heap->env = env;
	heap->shape = (struct sl_kernel_shape){ attr->length, attr->ranks, attr->signals };
	heap->rank = attr->rank;
	heap->timeout_ms = attr->timeout_ms;
	heap->members = sl_zalloc(env, attr->ranks * sizeof(*heap->members));
	opening->cards = sl_zalloc(env, attr->ranks * sizeof(*opening->cards));
	opening->peers = sl_zalloc(env, attr->ranks * sizeof(*opening->peers));
	opening->outcomes = sl_zalloc(env, attr->ranks * sizeof(*opening->outcomes));
	if (heap->members && opening->cards && opening->peers && opening->outcomes)
		error = open_together(heap, opening);
	else
		sl_error(env, "cannot open a heap of %u ranks; check the job's memory",
		         attr->ranks);
	sl_free(env, opening->cards);
	sl_free(env, opening->peers);
	sl_free(env, opening->outcomes);
	if (error) {
		destroy(heap, opening->entered, opening->previous);
		return error;
	}
	heap->gpu->leave(opening->previous);
	*opened = heap;
	return 0;
}

int sluice_heap_open(sluice_context *context, const struct sluice_heap_attr *attr,
                     sluice_heap **heap)
{
	struct opening opening = { .context = context };

	if (!context || !attr || !heap)
		return -EINVAL;
	if (!sl_read_sized(&opening.attr, sizeof(opening.attr), attr) && opening.attr.all_gather &&
	    opening.attr.ranks && opening.attr.ranks <= INT32_MAX)
		return open_heap(&context->env, &opening, heap);
	sl_error(&context->env,
	         "cannot open a heap: set `size`, `ranks` and `all_gather` in its attributes");
	return -EINVAL;
}

void *sluice_heap_base(const sluice_heap *heap)
{
	return heap ? heap->base : NULL;
}

sluice_device *sluice_heap_device(const sluice_heap *heap)
{
	return heap ? heap->view : NULL;
}

int sluice_heap_status(const sluice_heap *heap)
{
	if (!heap)
		return -EINVAL;
	return heap->error ? heap->error
	                   : sl_kernel_errno(__atomic_load_n(&heap->ring->fault, __ATOMIC_ACQUIRE));
}

int sluice_heap_abort(sluice_heap *heap)
{
	if (!heap)
		return -EINVAL;
	if (!sluice_heap_status(heap))
		__atomic_store_n(&heap->ring->fault, SL_KERNEL_ABORTED, __ATOMIC_RELEASE);
	return 0;
}

static bool is_drained(const sluice_heap *heap)
{
	return heap->done == heap->taken;
}

static void serve_until(sluice_heap *heap, bool (*condition)(const sluice_heap *))
{
	const uint64_t began = sl_now(heap->env), warn_after = heap->env->config.stall_warning;
	bool warned = !warn_after;

	while (sl_heap_step(heap) || !(heap->error || condition(heap))) {
		const uint64_t waited = sl_now(heap->env) - began;

		if (heap->timeout_ms && waited > heap->timeout_ms * SL_MILLISECOND)
			sl_heap_fail(heap, -ETIMEDOUT,
			             "closing took longer than `timeout_ms`; every rank must call "
			             "sluice_heap_close()");
		if (!warned && (warned = waited > warn_after))
			sl_warn(heap->env, "closing a heap waits for the other ranks; each must "
			                   "call sluice_heap_close()");
		sl_heap_rest(heap, waited);
	}
}

int sluice_heap_close(sluice_heap *heap)
{
	int previous = 0, error;
	bool entered;

	if (!heap)
		return -EINVAL;
	sl_heap_stop_thread(heap);
	entered = !heap->gpu->enter(heap->place, &previous);
	serve_until(heap, is_drained);
	if (entered && !heap->error)
		sl_heap_check_kernels(heap);
	/* No heap may be freed while a peer has it mapped. */
	if (entered)
		sl_heap_unmap(heap);
	if (!heap->error) {
		sl_heap_part(heap);
		serve_until(heap, sl_heap_may_leave);
	}
	error = heap->error;
	destroy(heap, entered, previous);
	return error;
}
