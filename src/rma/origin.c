/* origin.c: each peer's queue of operations, and the choice of a protocol for each piece. */
#include "rma/mapped.h"

/* Closing a region voids the key cache. After this many lookups, the target checks the key. */
#define LOOKUPS_MAX 3
#define REFUSALS_MAX 3
#define CHUNKS_PER_PEER 64U
#define SMALL_PUT (16 * SL_KIB)
#define SMALL_GET (4 * SL_KIB)

static struct sl_rma_peer *target_of(struct sl_list *node)
{
	return SL_OWNER(node, struct sl_rma_peer, active);
}

int sl_rma_open(struct sl_chunks *chunks, struct sl_regions *regions, bool serial,
                struct sl_rma **opened)
{
	struct sl_link *link = chunks->link;
	struct sl_rma *rma = sl_zalloc(link->env, sizeof(*rma));

	if (!rma)
		return -ENOMEM;
	rma->link = link;
	rma->chunks = chunks;
	rma->requests = link->attr.requests;
	rma->regions = regions;
	rma->adapter_atomics = sl_domains_atomicity(link->attr.domains) != SL_ATOMIC_NONE;
	rma->serial = serial;
	sl_list_init(&rma->active);
	sl_list_init(&rma->deferred);
	if (link->rails[SL_LOCAL_RAIL]) {
		rma->close_counter.count = link->rails[SL_LOCAL_RAIL]->regions_closed;
		sl_regions_join(regions, &rma->close_counter);
	}
	*opened = rma;
	return 0;
}

void sl_rma_close(struct sl_rma *rma)
{
	if (rma->close_counter.count)
		sl_regions_leave(rma->regions, &rma->close_counter);
	sl_free(rma->link->env, rma);
}

struct sl_rma_peer *sl_rma_peer(struct sl_rma *rma, struct sl_peer *peer)
{
	struct sl_rma_peer *record = peer->rma;

	if (record || !(record = sl_zalloc(rma->link->env, sizeof(*record))))
		return record;
	record->peer = peer;
	record->requests = record->replies = peer->rma_counts.made;
	record->served = peer->rma_counts.served;
	record->next = &record->operations;
	sl_list_init(&record->operations);
	sl_list_init(&record->active);
	return peer->rma = record;
}

/* Starting pieces. Each of these returns false if the operation must wait. */

static SL_NOINLINE bool apply_with_gpu(struct sl_rma *rma, struct sl_request *operation,
                                       const struct sl_region_info *info)
{
	const struct sl_peer *peer = operation->rma.target->peer;
	int status = sl_gpu_apply(rma, info, &operation->rma.access, &operation->buffer);

	if (status == -ENOMEM)
		return false;
	operation->done.status = status;
	operation->offset = operation->transfer.end;
	rma->link->bytes_sent[SL_LOCAL_RAIL] += peer->self ? 0 : operation->offset;
	return true;
}

static bool move_mapped(struct sl_rma *rma, struct sl_request *operation,
                        const struct sl_region_info *info)
{
	if (sl_unlikely(info->on_gpu) && operation->rma.target->peer->self)
		return apply_with_gpu(rma, operation, info);
	if (operation->offset || !sl_access_mapped(rma, operation->rma.target->peer, info,
	                                           &operation->rma.access, &operation->buffer))
		return false;
	operation->offset = operation->transfer.end;
	return true;
}

/* A buffer that faults ends the operation, as does a port that an atomic needs and cannot reach.
 * After any other failure, messages can still do it. */
static bool post_chunk(struct sl_rma *rma, struct sl_request *operation,
                       const struct sl_region_info *info)
{
	const struct sl_access *access = &operation->rma.access;
	struct sl_rma_peer *target = operation->rma.target;
	bool atomic = access->kind == SL_RMA_ATOMIC;
	bool must = atomic && info->flags & SL_RMA_ADAPTER_MUST;
	uint32_t flying = operation->transfer.flying;
	int error;

	if (target->chunks == CHUNKS_PER_PEER)
		return false;
	if (atomic)
		error = sl_transfer_post_atomic(rma->chunks, target->peer, operation, must,
		                                info->rkey);
	else
		error = sl_transfer_post(rma->chunks, target->peer, operation,
		                         access->kind == SL_RMA_GET ? SL_WORK_READ : SL_WORK_WRITE,
		                         access->address, info->rkey);
	if (error == -EAGAIN || (error == -ENOMEM && must))
		return false;
	target->chunks += operation->transfer.flying - flying;
	target->adapter_atomics += atomic && !error;
	if (error && !atomic &&
	    !sl_transfer_is_mapped(rma->chunks, operation, operation->offset,
	                           operation->transfer.end))
		error = -EFAULT;
	if (error == -EFAULT || error == -ENETUNREACH)
		operation->done.status = error;
	operation->rma.by_message = error;
	return true;
}

static bool move_atomic(struct sl_rma *rma, struct sl_request *operation,
                        const struct sl_region_info *info)
{
	const struct sl_access *access = &operation->rma.access;
	const struct sl_rma_peer *target = operation->rma.target;
	const struct sl_peer *peer = target->peer;
	bool must = info->flags & SL_RMA_ADAPTER_MUST;
	bool can = info->flags & SL_RMA_ADAPTER_MAY && rma->adapter_atomics &&
	           (sl_peer_can(peer, SL_CAP_RDMA) || (must && sl_peer_can(peer, SL_CAP_STREAM))) &&
	           sl_atomic_suits_adapter(access->op, access->type, access->length);

	/* An earlier atomic that was cancelled may still be among the finished posts. */
	if (can && (must || !(peer->crc || info->mapping || operation->rma.by_message)))
		return !target->am_atomics && sl_list_empty(&rma->link->finished) &&
		       post_chunk(rma, operation, info);
	if (must) {
		operation->done.status = -EOPNOTSUPP;
		return true;
	}
	if (target->adapter_atomics || (peer->self && rma->serial && rma->link->borrowed))
		return false;
	return (!target->am_atomics && move_mapped(rma, operation, info)) ||
	       (!peer->self && sl_am_request(rma, operation, SL_RMA_ATOMIC));
}

/* A target that is polling serves a small access in less time than the system call takes. */
static bool uses_single_copy(struct sl_rma_peer *target, const struct sl_access *access)
{
	bool small = access->length <= (access->kind == SL_RMA_PUT ? SMALL_PUT : SMALL_GET);

	if (small && !target->bypass_left)
		return false;
	target->bypass_left -= small;
	return sl_peer_can_copy(target->peer);
}

static bool fails_unmapped(struct sl_rma *rma, struct sl_request *operation)
{
	if (operation->offset || operation->rma.access.length <= SMALL_GET ||
	    sl_transfer_is_mapped(rma->chunks, operation, 0, operation->transfer.end))
		return false;
	operation->done.status = -EFAULT;
	return true;
}

/* A put or a get whose buffer or region is a GPU's. The CPU's own copies would crash on either. */
static SL_NOINLINE bool move_with_gpu(struct sl_rma *rma, struct sl_request *operation,
                                      const struct sl_region_info *info)
{
	const struct sl_access *access = &operation->rma.access;
	const struct sl_peer *peer = operation->rma.target->peer;
	struct sl_gpu_buffer *buffer = sl_request_gpu(operation);

	if (peer->self || (info->mapping && !operation->offset && !operation->transfer.flying))
		return apply_with_gpu(rma, operation, info);
	if (operation->rma.by_message || peer->crc || access->block)
		return sl_am_request(rma, operation, access->kind);
	if (sl_peer_can(peer, SL_CAP_RDMA)
	            ? info->flags & SL_RMA_REGISTERED
	            : sl_peer_can(peer, SL_CAP_MAPPED) && buffer && info->offer &&
	                      sl_gpu_buffer_map(buffer, peer->index, info->offer, access->address,
	                                        access->length))
		return post_chunk(rma, operation, info);
	operation->rma.by_message = !fails_unmapped(rma, operation);
	return true;
}

static bool move_piece(struct sl_rma *rma, struct sl_request *operation,
                       const struct sl_region_info *info)
{
	const struct sl_access *access = &operation->rma.access;
	const struct sl_peer *peer = operation->rma.target->peer;

	if (access->kind == SL_RMA_ATOMIC)
		return move_atomic(rma, operation, info);
	if (sl_unlikely(info->on_gpu || sl_request_gpu(operation)))
		return move_with_gpu(rma, operation, info);
	if (move_mapped(rma, operation, info))
		return true;
	/* Messages are a stream's only way, and a copy would crash where other devices refuse. */
	if (sl_peer_can(peer, SL_CAP_STREAM) && fails_unmapped(rma, operation))
		return true;
	if (!operation->rma.by_message && !peer->crc && !access->block &&
	    (sl_peer_can(peer, SL_CAP_RDMA) ? info->flags & SL_RMA_REGISTERED
	                                    : uses_single_copy(operation->rma.target, access)))
		return post_chunk(rma, operation, info);
	return sl_am_request(rma, operation, access->kind);
}

static bool move_within(struct sl_rma *rma, struct sl_request *operation,
                        const struct sl_region_info *info)
{
	operation->done.status = sl_rma_error(sl_access_check(info, &operation->rma.access));
	while (!operation->done.status && sl_transfer_next_range(rma->chunks, operation))
		if (!move_piece(rma, operation, info))
			return false;
	return true;
}

static bool move_to_self(struct sl_rma *rma, struct sl_request *operation)
{
	struct sl_region_info info;
	struct sluice_region *region =
		sl_region_hold(rma->regions, operation->rma.access.key, rma->serial, &info);
	bool moved;

	if (!region) {
		operation->done.status = -ENOKEY;
		return true;
	}
	moved = move_within(rma, operation, &info);
	sl_region_release(region);
	return moved;
}

static bool move(struct sl_rma *rma, struct sl_request *operation)
{
	struct sl_rma_peer *target = operation->rma.target;
	const struct sl_access *access = &operation->rma.access;
	const struct sl_region_info *info;

	if (target->peer->self)
		return move_to_self(rma, operation);
	if (!target->peer->up)
		return false;
	info = sl_key_cache_find(rma, target, access->key);
	if (info)
		return move_within(rma, operation, info);
	if (operation->rma.lookups < LOOKUPS_MAX) {
		if (sl_am_request(rma, operation, SL_RMA_LOOKUP))
			operation->rma.lookups += sl_peer_can(target->peer, SL_CAP_MAPPED);
		return false;
	}
	/* Each reply had the access inside the region, or the operation would have failed. */
	while (sl_transfer_next_range(rma->chunks, operation))
		if (!sl_am_request(rma, operation, access->kind))
			return false;
	return true;
}

static bool has_bytes(const struct sl_request *operation)
{
	return !operation->rma.started || sl_transfer_has_bytes(operation);
}

static bool has_more(const struct sl_request *operation)
{
	return !operation->done.status &&
	       (has_bytes(operation) || (operation->rma.notify && !operation->transfer.flying));
}

static bool start(struct sl_rma *rma, struct sl_request *operation)
{
	const struct sl_peer *peer = operation->rma.target->peer;

	if (operation->rma.access.flags & SLUICE_FENCE &&
	    operation->rma.target->operations.next != &operation->node)
		return false;
	if (has_bytes(operation) && !move(rma, operation))
		return false;
	operation->rma.started = true;
	if (!has_more(operation))
		return true;
	if (peer->self ? !sl_target_notify(rma, peer, &operation->rma.access)
	               : !sl_am_request(rma, operation, SL_RMA_NOTIFY))
		return false;
	operation->rma.notify = false;
	return true;
}

/* The queue. */

static bool borrows(const struct sl_access *access)
{
	return access->kind == SL_RMA_ATOMIC ? !!access->result : !(access->flags & SLUICE_COPY);
}

static void finish(struct sl_rma *rma, struct sl_request *operation)
{
	struct sl_rma_peer *target = operation->rma.target;

	if (target->next == &operation->node)
		target->next = operation->node.next;
	sl_transfer_stop(rma->chunks, operation);
	sl_list_unlink(&operation->node);
	target->borrowers -= borrows(&operation->rma.access);
	if (sl_list_empty(&target->operations)) {
		sl_list_remove(&target->active);
		target->fenced = false;
	}
	if (target->requests == target->replies)
		target->wake_at = 0;
	sl_request_finish(rma->requests, operation);
	rma->link->events++;
}

/* For a target that has closed, or is connected again. */
static SL_COLD void trim_landed(struct sl_rma *rma, struct sl_rma_peer *target)
{
	target->in_doubt = false;
	sl_list_each (node, &target->operations)
		if (sl_transfer_trim_landed(rma->chunks, target->peer, sl_request_of(node)))
			sl_request_of(node)->done.status = -ECOMM;
}

static void run(struct sl_rma *rma, struct sl_rma_peer *target)
{
	if (sl_unlikely(target->in_doubt) && (target->peer->up || target->peer->self))
		trim_landed(rma, target);
	while (target->next != &target->operations && !target->looking_up && !rma->link->paused) {
		struct sl_request *operation = sl_request_of(target->next);

		if (has_more(operation) && !start(rma, operation))
			break;
		target->next = operation->node.next;
		if (!operation->transfer.flying)
			finish(rma, operation);
	}
	rma->link->busy |=
		target->next != &target->operations || target->requests != target->replies;
}

void sl_operation_landed(struct sl_rma *rma, struct sl_request *operation)
{
	struct sl_rma_peer *target = operation->rma.target;

	if (has_more(operation))
		target->next = target->operations.next;
	else if (!operation->transfer.flying)
		finish(rma, operation);
	rma->link->busy |= target->next != &target->operations;
}

void sl_rma_chunk_back(struct sl_rma *rma, struct sl_request *operation, int status)
{
	struct sl_rma_peer *target = operation->rma.target;

	target->chunks--;
	target->in_doubt |= status == -ECANCELED;
	/* A key that the target's adapter refused is looked up again, to learn what was wrong. */
	if (status && status != -ECANCELED) {
		sl_key_cache_drop(rma, target);
		operation->rma.by_message |= status == -EIO && sl_request_gpu(operation);
		if (++operation->rma.refusals == REFUSALS_MAX)
			operation->done.status = status;
	}
	if (operation->rma.access.kind == SL_RMA_ATOMIC) {
		target->adapter_atomics--;
		rma->link->stats.adapter_atomics += !status;
	}
	sl_operation_landed(rma, operation);
}

/* Keeps what the caller may reuse as soon as the call returns, unless sl_rma_find_gpu() has. */
static int copy_inputs(struct sl_rma *rma, struct sl_request *request)
{
	struct sl_access *access = &request->rma.access;
	size_t inputs = sl_atomic_inputs(access->op);
	int error;

	if (access->kind != SL_RMA_ATOMIC)
		return access->flags & SLUICE_COPY ? sl_request_copy_bytes(rma->requests, request)
		                                   : 0;
	if (!inputs || access->flags & SLUICE_GPU)
		return 0;
	error = sl_request_alloc_bytes(rma->requests, request, inputs * access->length);
	if (error)
		return error;
	sl_copy(request->buffer.bytes, access->operand, access->length);
	access->operand = request->buffer.bytes;
	if (inputs > 1)
		access->compare = memcpy(request->buffer.bytes + access->length, access->compare,
		                         access->length);
	return 0;
}

static SL_NOINLINE int enqueue(struct sl_rma *rma, uint32_t index, const struct sl_access *access,
                               struct sl_request *operation)
{
	struct sl_link *link = rma->link;
	struct sl_rma_peer *target;
	struct sl_peer *peer;
	int error = sl_cm_contact(link, index, &peer);

	if (error || peer->status)
		return error ? error : peer->status;
	target = sl_rma_peer(rma, peer);
	if (!target)
		return -ENOMEM;
	operation->rma = (struct sl_request_rma){ .access = *access,
		                                  .target = target,
		                                  .notify = access->flags & SLUICE_DATA };
	sl_transfer_start(operation, 0, access->length);
	error = copy_inputs(rma, operation);
	if (error)
		return error;
	operation->state = SL_REQUEST_ONE_SIDED;
	operation->rma.access.flags |= target->fenced ? SLUICE_FENCE : 0;
	target->fenced = false;
	target->borrowers += borrows(access);
	sl_list_append(&target->operations, &operation->node);
	sl_list_append_once(&rma->active, &target->active);
	if (target->next == &target->operations) {
		target->next = &operation->node;
		run(rma, target);
	}
	return 0;
}

int sl_rma_post(struct sl_rma *rma, uint32_t index, const struct sl_access *access,
                struct sl_request *request)
{
	if (sl_request_gpu(request) || !sl_rma_try(rma, index, access, &request->buffer))
		return enqueue(rma, index, access, request);
	sl_request_finish(rma->requests, request);
	return 0;
}

void sl_rma_fence(struct sl_rma *rma, struct sl_peer *peer)
{
	if (!peer)
		sl_list_each (node, &rma->active)
			target_of(node)->fenced = true;
	else if (!sl_rma_idle(rma, peer))
		peer->rma->fenced = true;
}

void sl_rma_advance(struct sl_rma *rma, bool resting)
{
	if (sl_unlikely(!sl_list_empty(&rma->deferred)))
		sl_target_resume(rma);
	sl_list_each_safe (node, &rma->active) {
		struct sl_rma_peer *target = target_of(node);
		uint32_t pieces = target->requests + target->chunks;

		run(rma, target);
		rma->link->events += pieces != target->requests + target->chunks;
		if (!sl_list_empty(&target->operations))
			sl_am_check_timeout(rma, target, resting);
	}
}

bool sl_rma_idle(const struct sl_rma *rma, const struct sl_peer *peer)
{
	if (!peer)
		return sl_list_empty(&rma->active);
	return !peer->rma || sl_list_empty(&peer->rma->operations);
}

bool sl_rma_locally_idle(const struct sl_rma *rma, const struct sl_peer *peer)
{
	if (peer)
		return !peer->rma || !peer->rma->borrowers;
	sl_list_each (node, &rma->active)
		if (target_of(node)->borrowers)
			return false;
	return true;
}

void sl_rma_lose(struct sl_rma *rma, struct sl_peer *peer)
{
	struct sl_rma_peer *target = peer->rma;

	if (!target)
		return;
	/* A target may close as soon as it sees the last put, before the origin knows of that. */
	if (peer->status == -EPIPE)
		trim_landed(rma, target);
	sl_list_each_safe (node, &target->operations) {
		struct sl_request *operation = sl_request_of(node);

		if (operation->done.status || has_more(operation) || operation->transfer.flying) {
			operation->done.status = peer->status;
			peer->delivery.dropped = true;
		}
		finish(rma, operation);
	}
	sl_rma_let_go(rma, peer);
}

void sl_rma_mark_awaited(struct sl_rma *rma)
{
	sl_list_each (node, &rma->active)
		target_of(node)->peer->delivery.awaited = true;
	sl_list_each (node, &rma->deferred)
		rma->link->table.peers[sl_request_of(node)->done.peer]->delivery.awaited = true;
}

void sl_rma_let_go(struct sl_rma *rma, struct sl_peer *peer)
{
	struct sl_rma_peer *record = peer->rma;

	if (!record)
		return;
	peer->rma_counts = (struct sl_rma_counts){ record->requests, record->served };
	sl_key_cache_drop(rma, record);
	sl_free(rma->link->env, record);
	peer->rma = NULL;
}
