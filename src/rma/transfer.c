/* transfer.c: pieces that need no CPU at the target: RDMA, adapter atomics, cross-memory copies. */
#include "rma/internal.h"

#define CHUNKS_PER_PEER 64U
/* Copying so little is cheaper than finding a registration. */
#define BOUNCE_SIZE 512U

/* A work request; and after it has failed, the hole that it left. */
struct sl_chunk {
	union {
		struct sl_post post;
		struct sl_one_sided_post one_sided;
	};
	struct sl_operation *operation;
	uint64_t offset;
	uint8_t *bounce; /* or NULL */
	struct sl_pin *pins[SL_MAX_SGE];
	uint8_t pin_count;
	bool in_doubt;
};

static struct sl_chunk *chunk_of(struct sl_list *node)
{
	return SL_OWNER(node, struct sl_chunk, post.node);
}

/* Describes the buffer from the operation's offset on, and returns the length described. */
static size_t gather(const struct sl_operation *operation, struct sl_work *work,
                     const struct sl_rail *rail, size_t most)
{
	size_t length = 0;

	most = SL_MIN(SL_MIN(most, rail->max_transfer), operation->end - operation->offset);
	while (length < most && work->sge_count < SL_MIN(rail->max_sge, SL_MAX_SGE)) {
		struct iovec run =
			sl_buffer_run(&operation->request->buffer, operation->offset + length);
		uint32_t step = (uint32_t)SL_MIN(run.iov_len, most - length);

		work->sge[work->sge_count++] = (struct sl_sge){ (uintptr_t)run.iov_base, step, 0 };
		length += step;
	}
	return length;
}

static void aim(const struct sl_operation *operation, struct sl_work *work, uint32_t rkey)
{
	work->opcode = operation->access.kind == SL_RMA_GET ? SL_WORK_READ : SL_WORK_WRITE;
	work->flags = work->sge_count = 0;
	work->remote_address = operation->access.address + operation->offset;
	work->rkey = rkey;
}

/* A buffer that faults ends the operation. After any other failure, messages can still do it. */
static bool give_up(struct sl_operation *operation, int error)
{
	if (error == -EFAULT)
		operation->status = error;
	operation->by_message = true;
	return true;
}

bool sl_transfer_across(struct sl_rma *rma, struct sl_operation *operation)
{
	struct sl_lane *lane = sl_peer_lane(operation->target->peer);
	struct sl_work work;
	size_t length;
	int error;

	aim(operation, &work, 0);
	length = gather(operation, &work, lane->rail, SIZE_MAX);
	error = lane->rail->ops->copy(lane, &work);
	if (error)
		return give_up(operation, error);
	rma->link->bytes_sent[SL_LOCAL_RAIL] += length;
	operation->offset += length;
	return true;
}

static struct sl_memory_source adapters(const struct sl_rma *rma)
{
	return (struct sl_memory_source){ .domain = sl_domain_with(rma->link->attr.domains,
		                                                   SL_CAP_RDMA) };
}

static SL_COLD bool stock_up(struct sl_rma *rma)
{
	struct sl_chunk *chunk;

	if (!rma->bounce.base) {
		if (sl_memory_alloc(adapters(rma), SL_BOUNCE_BUFFERS * BOUNCE_SIZE,
		                    SL_ACCESS_LOCAL_WRITE, &rma->bounce))
			return false;
		for (; rma->free_bounce_count < SL_BOUNCE_BUFFERS; rma->free_bounce_count++)
			rma->free_bounce[rma->free_bounce_count] = rma->free_bounce_count;
	}
	chunk = sl_zalloc(rma->link->env, sizeof(*chunk));
	if (!chunk)
		return false;
	chunk->post.owner = SL_POST_RMA;
	sl_list_append(&rma->spare_chunks, &chunk->post.node);
	return true;
}

static bool has_spare_chunk(struct sl_rma *rma)
{
	return !sl_list_empty(&rma->spare_chunks) || stock_up(rma);
}

void sl_transfer_close(struct sl_rma *rma)
{
	sl_memory_free(adapters(rma), &rma->bounce);
	while (!sl_list_empty(&rma->spare_chunks))
		sl_free(rma->link->env, chunk_of(sl_list_pop(&rma->spare_chunks)));
}

/* A chunk aimed at the operation's next byte, which stays spare until it is launched; or NULL. */
static struct sl_chunk *next_chunk(struct sl_rma *rma, struct sl_operation *operation,
                                   const struct sl_view *view, const struct sl_path *path)
{
	struct sl_chunk *chunk = chunk_of(rma->spare_chunks.previous);

	if (!path || !rma->free_bounce_count || operation->target->chunks == CHUNKS_PER_PEER)
		return NULL;
	chunk->operation = operation;
	chunk->offset = operation->offset;
	aim(operation, &chunk->post.work, view->rkey[path->peer_port]);
	return chunk;
}

static bool launch(struct sl_rma *rma, struct sl_path *path, struct sl_chunk *chunk)
{
	struct sl_operation *operation = chunk->operation;

	operation->offset += chunk->post.length;
	operation->flying++;
	operation->target->chunks++;
	sl_list_unlink(&chunk->post.node);
	sl_link_transfer(rma->link, path, &chunk->post);
	return true;
}

static void use_bounce(struct sl_rma *rma, struct sl_chunk *chunk, const struct sl_path *path,
                       uint32_t length)
{
	chunk->bounce =
		rma->bounce.base + (size_t)rma->free_bounce[--rma->free_bounce_count] * BOUNCE_SIZE;
	chunk->post.length = length;
	chunk->post.work.sge_count = 1;
	chunk->post.work.sge[0] = (struct sl_sge){ (uintptr_t)chunk->bounce, length,
		                                   rma->bounce.keys->lkey[path->port] };
}

static void unpin(struct sl_rma *rma, struct sl_chunk *chunk)
{
	while (chunk->pin_count)
		sl_regcache_release(sl_regions_cache(rma->regions),
		                    chunk->pins[--chunk->pin_count]);
}

static int pin(struct sl_rma *rma, struct sl_chunk *chunk, const struct sl_path *path)
{
	struct sl_work *work = &chunk->post.work;

	for (unsigned i = 0; i < work->sge_count; i++) {
		int error = sl_regcache_pin(
			sl_regions_cache(rma->regions), (void *)(uintptr_t)work->sge[i].address,
			work->sge[i].length,
			work->opcode == SL_WORK_READ ? SL_ACCESS_LOCAL_WRITE : 0, &rma->link->stats,
			&chunk->pins[i]);

		if (error) {
			unpin(rma, chunk);
			return error;
		}
		work->sge[i].lkey = sl_pin_keys(chunk->pins[chunk->pin_count++])->lkey[path->port];
	}
	return 0;
}

bool sl_transfer_rdma(struct sl_rma *rma, struct sl_operation *operation,
                      const struct sl_view *view)
{
	const struct sl_buffer *buffer = &operation->request->buffer;
	size_t length =
		SL_MIN(operation->end - operation->offset, rma->link->env->config.rndv_chunk);
	struct sl_path *path;
	struct sl_chunk *chunk;
	int error;

	if (!has_spare_chunk(rma))
		return give_up(operation, -ENOMEM);
	path = sl_link_transfer_path(rma->link, operation->target->peer, true, length);
	chunk = next_chunk(rma, operation, view, path);
	if (!chunk)
		return false;
	if (sl_buffer_run(buffer, operation->offset).iov_len > BOUNCE_SIZE) {
		chunk->post.length =
			(uint32_t)gather(operation, &chunk->post.work, path->lane->rail, length);
		error = pin(rma, chunk, path);
		return error ? give_up(operation, error) : launch(rma, path, chunk);
	}
	length = SL_MIN(length, BOUNCE_SIZE);
	use_bounce(rma, chunk, path, (uint32_t)length);
	if (operation->access.kind == SL_RMA_PUT) {
		sl_buffer_read(buffer, operation->offset, chunk->bounce, length);
		if (length <= path->lane->rail->max_inline)
			chunk->post.work.flags = SL_WORK_INLINE;
	}
	return launch(rma, path, chunk);
}

bool sl_transfer_atomic(struct sl_rma *rma, struct sl_operation *operation,
                        const struct sl_view *view)
{
	const struct sl_access *access = &operation->access;
	struct sl_peer *peer = operation->target->peer;
	bool swaps = access->op == SLUICE_OP_COMPARE_SWAP;
	struct sl_path *path;
	struct sl_chunk *chunk;
	struct sl_work *work;
	int error;

	if (!has_spare_chunk(rma))
		return !(view->flags & SL_RMA_ADAPTER_MUST) && give_up(operation, -ENOMEM);
	/* An earlier one that was cancelled may still be among the finished posts. */
	if (!sl_list_empty(&rma->link->finished))
		return false;
	error = sl_link_atomic_path(rma->link, peer, view->flags & SL_RMA_ADAPTER_MUST, &path);
	if (error == -EAGAIN)
		return false;
	if (error) {
		operation->status = error;
		return true;
	}
	chunk = next_chunk(rma, operation, view, path);
	if (!chunk)
		return false;
	use_bounce(rma, chunk, path, sizeof(uint64_t));
	work = &chunk->post.work;
	work->opcode = swaps ? SL_WORK_COMPARE_SWAP : SL_WORK_FETCH_ADD;
	work->compare_add = work->swap = 0;
	if (access->op != SLUICE_OP_LOAD)
		memcpy(swaps ? &work->swap : &work->compare_add, access->operand, sizeof(uint64_t));
	if (swaps)
		memcpy(&work->compare_add, access->compare, sizeof(uint64_t));
	operation->target->posted_atomics++;
	return launch(rma, path, chunk);
}

/* A key that the target's adapter refused is resolved again, which tells what was wrong with it. */
static void leave_hole(struct sl_rma *rma, struct sl_chunk *chunk)
{
	struct sl_operation *operation = chunk->operation;
	const struct sl_post *post = &chunk->post;

	chunk->in_doubt = post->status == -ECANCELED && operation->access.kind != SL_RMA_GET;
	operation->target->in_doubt |= chunk->in_doubt;
	if (post->status != -ECANCELED) {
		sl_views_drop(rma, operation->target);
		if (operation->refusals++ == 2)
			operation->status = post->status;
	}
	sl_list_append(&operation->holes, &chunk->post.node);
	operation->moved = false;
}

bool sl_transfer_next_hole(struct sl_rma *rma, struct sl_operation *operation)
{
	struct sl_chunk *hole;

	if (sl_list_empty(&operation->holes))
		return false;
	hole = chunk_of(sl_list_pop(&operation->holes));
	operation->offset = hole->offset;
	operation->end = hole->offset + hole->post.length;
	sl_list_append(&rma->spare_chunks, &hole->post.node);
	return true;
}

/* Where the target cannot tell, a put is done again, and an atomic is not. */
static void settle_hole(struct sl_rma *rma, struct sl_chunk *hole)
{
	struct sl_operation *operation = hole->operation;
	int64_t landed = sl_doubt_landed(operation->target->peer, &hole->one_sided);

	hole->in_doubt = false;
	if (operation->access.kind == SL_RMA_ATOMIC &&
	    (landed < 0 || (landed && operation->access.result)))
		operation->status = -ECOMM;
	if (landed <= 0)
		return;
	hole->offset += (uint64_t)landed;
	hole->post.length -= (uint32_t)landed;
	if (hole->post.length)
		return;
	sl_list_unlink(&hole->post.node);
	sl_list_append(&rma->spare_chunks, &hole->post.node);
	operation->moved = operation->offset == operation->end && sl_list_empty(&operation->holes);
}

void sl_transfer_settle(struct sl_rma *rma, struct sl_rma_peer *target)
{
	target->in_doubt = false;
	sl_list_each (node, &target->operations)
		sl_list_each_safe (hole, &SL_OWNER(node, struct sl_operation, node)->holes)
			if (chunk_of(hole)->in_doubt)
				settle_hole(rma, chunk_of(hole));
}

void sl_rma_finished(struct sl_rma *rma, struct sl_post *post)
{
	struct sl_chunk *chunk = chunk_of(&post->node);
	struct sl_operation *operation = chunk->operation;
	const struct sl_access *access = &operation->access;

	if (post->status) {
		leave_hole(rma, chunk);
	} else {
		sl_list_append(&rma->spare_chunks, &post->node);
		if (access->kind == SL_RMA_GET && chunk->bounce)
			sl_buffer_write(&operation->request->buffer, chunk->offset, chunk->bounce,
			                post->length);
		else if (access->result && chunk->bounce)
			memcpy(access->result, chunk->bounce, sizeof(uint64_t));
	}
	if (access->kind == SL_RMA_ATOMIC) {
		operation->target->posted_atomics--;
		rma->link->stats.adapter_atomics += !post->status;
	}
	if (chunk->bounce)
		rma->free_bounce[rma->free_bounce_count++] =
			(uint8_t)((size_t)(chunk->bounce - rma->bounce.base) / BOUNCE_SIZE);
	chunk->bounce = NULL;
	unpin(rma, chunk);
	operation->target->chunks--;
	sl_operation_landed(rma, operation);
}
