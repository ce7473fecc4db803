/* origin.c: each peer's queue of operations, and the way that their pieces take. */
#include "rma/internal.h"

/* A peer on the node that closes regions faster than it answers is left to check the key itself. */
#define RESOLVES_MAX 3
#define SMALL_PUT (16 * SL_KIB)
#define SMALL_GET (4 * SL_KIB)

static struct sl_operation *operation_of(struct sl_list *node)
{
	return SL_OWNER(node, struct sl_operation, node);
}

static struct sl_rma_peer *target_of(struct sl_list *node)
{
	return SL_OWNER(node, struct sl_rma_peer, active);
}

int sl_rma_open(struct sl_link *link, struct sl_regions *regions, bool serial,
                struct sl_rma **opened)
{
	struct sl_rma *rma = sl_zalloc(link->env, sizeof(*rma));

	if (!rma)
		return -ENOMEM;
	rma->link = link;
	rma->requests = link->attr.requests;
	rma->regions = regions;
	rma->adapter_atomics = sl_domains_atomicity(link->attr.domains) != SL_ATOMIC_NONE;
	rma->serial = serial;
	sl_list_init(&rma->active);
	sl_list_init(&rma->deferring);
	sl_list_init(&rma->spare_operations);
	sl_list_init(&rma->spare_chunks);
	if (link->rails[SL_LOCAL_RAIL]) {
		rma->closings.count = link->rails[SL_LOCAL_RAIL]->regions_closed;
		sl_regions_join(regions, &rma->closings);
	}
	*opened = rma;
	return 0;
}

void sl_rma_close(struct sl_rma *rma)
{
	if (!rma)
		return;
	if (rma->closings.count)
		sl_regions_leave(rma->regions, &rma->closings);
	while (!sl_list_empty(&rma->spare_operations))
		sl_free(rma->link->env, operation_of(sl_list_pop(&rma->spare_operations)));
	sl_transfer_close(rma);
	sl_free(rma->link->env, rma);
}

struct sl_rma_peer *sl_rma_peer(struct sl_rma *rma, struct sl_peer *peer)
{
	struct sl_rma_peer *record = peer->rma;

	if (record || !(record = sl_zalloc(rma->link->env, sizeof(*record))))
		return record;
	record->peer = peer;
	record->next = &record->operations;
	sl_list_init(&record->operations);
	sl_list_init(&record->active);
	sl_list_init(&record->deferred);
	sl_list_init(&record->deferring);
	return peer->rma = record;
}

/* Accesses to memory that this process has mapped. */

SL_INLINE void copy_run(bool put, uint8_t *remote, void *local, size_t length)
{
	sl_rma_copy(put ? remote : local, put ? local : remote, length);
}

SL_INLINE bool may_touch(const struct sl_view *view, const struct sl_access *access)
{
	return view->mapping && !(view->flags & SL_RMA_OWNER_ONLY && access->kind == SL_RMA_ATOMIC);
}

/* Earlier puts have completed, so they must be visible before this is done. */
SL_INLINE void touch(const struct sl_view *view, const struct sl_access *access,
                     const struct sl_buffer *buffer)
{
	uint8_t *remote = view->mapping + (access->address - view->address);
	bool put = access->kind == SL_RMA_PUT;

	if (access->rights == SL_RMA_READ)
		atomic_thread_fence(memory_order_seq_cst);
	else
		atomic_thread_fence(memory_order_acq_rel);
	if (access->kind == SL_RMA_ATOMIC) {
		sl_atomic_apply(access->op, access->type, remote, access->length, access->operand,
		                access->compare, access->result);
		return;
	}
	if (!buffer->pieces)
		copy_run(put, remote, buffer->bytes, buffer->length);
	for (uint32_t i = 0; i < buffer->pieces; remote += buffer->iov[i++].iov_len)
		copy_run(put, remote, buffer->iov[i].iov_base, buffer->iov[i].iov_len);
}

/* Starting pieces. Each of these returns false if the operation must wait. */

static bool move_atomic(struct sl_rma *rma, struct sl_operation *operation,
                        const struct sl_view *view)
{
	const struct sl_access *access = &operation->access;
	const struct sl_rma_peer *target = operation->target;
	const struct sl_peer *peer = target->peer;
	bool must = view->flags & SL_RMA_ADAPTER_MUST;
	bool can = view->flags & SL_RMA_ADAPTER_MAY && rma->adapter_atomics &&
	           sl_peer_can(peer, SL_CAP_RDMA) &&
	           sl_atomic_suits_adapter(access->op, access->type, access->length);

	if (can && (must || !(peer->crc || view->mapping || operation->by_message)))
		return !target->asked_atomics && sl_transfer_atomic(rma, operation, view);
	if (must) {
		operation->status = -EOPNOTSUPP;
		return true;
	}
	if (target->posted_atomics || (sl_peer_is_self(peer) && rma->serial && rma->link->borrowed))
		return false;
	if (!may_touch(view, access) || target->asked_atomics || operation->offset)
		return sl_question_ask(rma, operation, SL_RMA_ATOMIC);
	touch(view, access, NULL);
	operation->offset = access->length;
	return true;
}

/* A target that is polling answers a small access in less time than the system call takes. */
static bool copies_across(struct sl_rma_peer *target, const struct sl_access *access)
{
	bool small = access->length <= (access->kind == SL_RMA_PUT ? SMALL_PUT : SMALL_GET);

	if (small && !target->spared)
		return false;
	target->spared -= small;
	return sl_peer_can_copy(target->peer);
}

static bool move_piece(struct sl_rma *rma, struct sl_operation *operation,
                       const struct sl_view *view)
{
	const struct sl_access *access = &operation->access;
	const struct sl_peer *peer = operation->target->peer;

	if (access->kind == SL_RMA_ATOMIC)
		return move_atomic(rma, operation, view);
	if (view->mapping) {
		touch(view, access, &operation->request->buffer);
		rma->link->bytes_sent[SL_LOCAL_RAIL] +=
			sl_peer_can(peer, SL_CAP_MAPPED) ? access->length : 0;
		operation->offset = access->length;
		return true;
	}
	if (!operation->by_message && !peer->crc) {
		if (sl_peer_can(peer, SL_CAP_COPY) && copies_across(operation->target, access))
			return sl_transfer_across(rma, operation);
		if (sl_peer_can(peer, SL_CAP_RDMA) && view->flags & SL_RMA_REGISTERED)
			return sl_transfer_rdma(rma, operation, view);
	}
	return sl_question_ask(rma, operation, access->kind);
}

static bool has_range(struct sl_rma *rma, struct sl_operation *operation)
{
	return operation->offset < operation->end || sl_transfer_next_hole(rma, operation);
}

static bool move_within(struct sl_rma *rma, struct sl_operation *operation,
                        const struct sl_view *view)
{
	operation->status = sl_verdict_status(sl_view_judge(view, &operation->access));
	while (!operation->status && has_range(rma, operation))
		if (!move_piece(rma, operation, view))
			return false;
	return true;
}

static bool move_to_self(struct sl_rma *rma, struct sl_operation *operation)
{
	struct sl_view view;
	struct sluice_region *region = sl_target_hold(rma, operation->access.key, &view);
	bool moved;

	if (!region) {
		operation->status = -ENOKEY;
		return true;
	}
	moved = move_within(rma, operation, &view);
	sl_region_release(region);
	return moved;
}

static bool move(struct sl_rma *rma, struct sl_operation *operation)
{
	struct sl_rma_peer *target = operation->target;
	const struct sl_access *access = &operation->access;
	const struct sl_view *view;

	if (sl_peer_is_self(target->peer))
		return move_to_self(rma, operation);
	if (!sl_peer_is_up(target->peer))
		return false;
	view = sl_views_find(rma, target, access->key);
	if (view)
		return move_within(rma, operation, view);
	if (operation->resolves < RESOLVES_MAX) {
		if (sl_question_ask(rma, operation, SL_RMA_RESOLVE))
			operation->resolves += sl_peer_can(target->peer, SL_CAP_MAPPED);
		return false;
	}
	/* Each answer had the access inside the region, or the operation would have failed. */
	while (has_range(rma, operation))
		if (!sl_question_ask(rma, operation, access->kind))
			return false;
	return true;
}

static bool notify(struct sl_rma *rma, struct sl_operation *operation)
{
	const struct sl_access *access = &operation->access;
	const struct sl_peer *peer = operation->target->peer;
	struct sl_request *notice;

	if (!sl_peer_is_self(peer))
		return sl_question_ask(rma, operation, SL_RMA_NOTIFY);
	notice = sl_request_new(rma->requests);
	if (notice)
		sl_target_notify(rma, notice, peer->index, access->address, access->length,
		                 access->data);
	return notice;
}

static bool has_more(const struct sl_operation *operation)
{
	return !operation->status &&
	       (!operation->moved || (operation->notify && !operation->flying));
}

static bool start(struct sl_rma *rma, struct sl_operation *operation)
{
	if (operation->access.flags & SLUICE_FENCE &&
	    operation->target->operations.next != &operation->node)
		return false;
	if (!operation->moved && !(operation->moved = move(rma, operation)))
		return false;
	if (has_more(operation)) {
		if (!notify(rma, operation))
			return false;
		operation->notify = false;
	}
	return true;
}

/* The queue. */

static void finish(struct sl_rma *rma, struct sl_operation *operation)
{
	struct sl_rma_peer *target = operation->target;

	if (target->next == &operation->node)
		target->next = operation->node.next;
	while (sl_transfer_next_hole(rma, operation))
		continue;
	sl_list_unlink(&operation->node);
	sl_list_append(rma->spare_operations.next, &operation->node);
	if (sl_list_empty(&target->operations)) {
		sl_list_remove(&target->active);
		target->fenced = false;
	}
	if (target->asked == target->answered)
		target->knock_at = 0;
	sl_request_fail(rma->requests, operation->request, operation->status);
	rma->link->events++;
}

static void run(struct sl_rma *rma, struct sl_rma_peer *target)
{
	if (sl_unlikely(target->in_doubt) &&
	    (sl_peer_is_up(target->peer) || sl_peer_is_self(target->peer)))
		sl_transfer_settle(rma, target);
	while (target->next != &target->operations && !target->resolving && !rma->link->paused) {
		struct sl_operation *operation = operation_of(target->next);

		if (has_more(operation) && !start(rma, operation))
			break;
		target->next = operation->node.next;
		if (!operation->flying)
			finish(rma, operation);
	}
	rma->link->busy |= target->next != &target->operations || target->asked != target->answered;
}

void sl_operation_landed(struct sl_rma *rma, struct sl_operation *operation)
{
	struct sl_rma_peer *target = operation->target;

	operation->flying--;
	if (has_more(operation))
		target->next = target->operations.next;
	else if (!operation->flying)
		finish(rma, operation);
	rma->link->busy |= target->next != &target->operations;
}

/* Keeps what the caller may reuse as soon as the call returns. */
static int copy_inputs(struct sl_rma *rma, struct sl_access *access, struct sl_request *request)
{
	size_t inputs = sl_atomic_inputs(access->op);
	int error;

	if (access->kind != SL_RMA_ATOMIC)
		return access->flags & SLUICE_COPY ? sl_request_copy_bytes(rma->requests, request)
		                                   : 0;
	if (!inputs)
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
                               struct sl_request *request)
{
	struct sl_link *link = rma->link;
	struct sl_operation *operation;
	struct sl_rma_peer *target;
	struct sl_peer *peer;
	int error = sl_link_contact(link, index, &peer);

	if (error || peer->status)
		return error ? error : peer->status;
	target = sl_rma_peer(rma, peer);
	if (!target)
		return -ENOMEM;
	operation = sl_list_empty(&rma->spare_operations)
	                    ? sl_alloc(link->env, sizeof(*operation))
	                    : operation_of(sl_list_pop(&rma->spare_operations));
	if (!operation)
		return -ENOMEM;
	*operation = (struct sl_operation){ .access = *access,
		                            .request = request,
		                            .target = target,
		                            .end = access->length,
		                            .notify = access->flags & SLUICE_DATA };
	sl_list_init(&operation->holes);
	error = copy_inputs(rma, &operation->access, request);
	if (error) {
		sl_list_append(&rma->spare_operations, &operation->node);
		return error;
	}
	/* Getting the one-sided paths remakes the connection, which would void a resolved key. */
	if (!peer->crc && access->kind != SL_RMA_ATOMIC)
		sl_link_want_one_sided(link, peer);
	request->state = SL_REQUEST_ONE_SIDED;
	operation->access.flags |= target->fenced ? SLUICE_FENCE : 0;
	target->fenced = false;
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
	const struct sl_peer *peer = sl_link_peer(rma->link, index);
	const struct sl_view *view;

	if (!peer || !sl_peer_can(peer, SL_CAP_MAPPED) || !sl_peer_is_up(peer) || !peer->rma ||
	    !sl_list_empty(&peer->rma->operations) || rma->link->paused ||
	    access->flags & SLUICE_DATA || !access->length)
		return enqueue(rma, index, access, request);
	view = sl_views_find(rma, peer->rma, access->key);
	if (!view || !may_touch(view, access) || sl_view_judge(view, access))
		return enqueue(rma, index, access, request);
	touch(view, access, &request->buffer);
	rma->link->bytes_sent[SL_LOCAL_RAIL] += access->length;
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
	if (sl_unlikely(!sl_list_empty(&rma->deferring)))
		sl_target_resume(rma);
	sl_list_each_safe (node, &rma->active) {
		struct sl_rma_peer *target = target_of(node);
		uint32_t pieces = target->asked + target->chunks;

		run(rma, target);
		rma->link->events += pieces != target->asked + target->chunks;
		if (!sl_list_empty(&target->operations))
			sl_question_remind(rma, target, resting);
	}
}

bool sl_rma_idle(const struct sl_rma *rma, const struct sl_peer *peer)
{
	if (!peer)
		return sl_list_empty(&rma->active);
	return !peer->rma || sl_list_empty(&peer->rma->operations);
}

void sl_rma_lose(struct sl_rma *rma, struct sl_peer *peer)
{
	struct sl_rma_peer *target = peer->rma;

	if (!target)
		return;
	/* A target may close as soon as it sees the last put, before the origin knows of that. */
	if (peer->status == -EPIPE)
		sl_transfer_settle(rma, target);
	sl_list_each_safe (node, &target->operations) {
		struct sl_operation *operation = operation_of(node);

		if (operation->status || has_more(operation) || operation->flying) {
			operation->status = peer->status;
			peer->delivery.dropped = true;
		}
		finish(rma, operation);
	}
	sl_target_drop_deferred(rma, target);
	sl_views_drop(rma, target);
	sl_free(rma->link->env, target);
	peer->rma = NULL;
}
