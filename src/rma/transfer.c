/* transfer.c: pieces that need no CPU at the target: RDMA, adapter atomics, cross-memory copies. */
#include "rma/internal.h"

/* An endpoint's work requests, and one peer's share of them. */
#define CHUNKS 128U
#define CHUNKS_PER_PEER 64U
/* Each has this much registered memory. Copying so little is cheaper than finding a registration.
 */
#define BOUNCE_SIZE 512U

struct sl_chunk {
	struct sl_post post;
	struct sl_operation *operation;
	uint64_t offset;
	uint8_t *bounce;
	struct sl_pin *pins[SL_MAX_SGE];
	uint8_t pin_count;
};

/* Describes the buffer from the operation's offset on, and returns the length described. */
static size_t gather(const struct sl_operation *operation, struct sl_work *work,
                     const struct sl_rail *rail, size_t most)
{
	size_t length = 0;

	most = SL_MIN(SL_MIN(most, rail->max_transfer),
	              operation->access.length - operation->offset);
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
	struct sl_lane *lane = sl_peer_shm_lane(operation->target->peer);
	struct sl_work work;
	size_t length;
	int error;

	aim(operation, &work, 0);
	length = gather(operation, &work, lane->rail, SIZE_MAX);
	error = sl_shm_copy(lane, &work);
	if (error)
		return give_up(operation, error);
	rma->link->bytes_sent[SL_SHM_PORT] += length;
	operation->offset += length;
	return true;
}

static struct sl_memory_source adapters(const struct sl_rma *rma)
{
	return (struct sl_memory_source){ .verbs = rma->link->attr.verbs };
}

static SL_COLD bool open_chunks(struct sl_rma *rma)
{
	if (!rma->bounce.base && sl_memory_alloc(adapters(rma), CHUNKS * BOUNCE_SIZE,
	                                         SL_ACCESS_LOCAL_WRITE, &rma->bounce))
		return false;
	rma->chunks = sl_zalloc(rma->link->env, CHUNKS * sizeof(*rma->chunks));
	for (unsigned i = 0; rma->chunks && i < CHUNKS; i++) {
		rma->chunks[i].post.owner = SL_POST_RMA;
		rma->chunks[i].bounce = rma->bounce.base + i * BOUNCE_SIZE;
		sl_list_append(&rma->spare_chunks, &rma->chunks[i].post.node);
	}
	return rma->chunks;
}

void sl_transfer_close(struct sl_rma *rma)
{
	sl_memory_free(adapters(rma), &rma->bounce);
	sl_free(rma->link->env, rma->chunks);
}

/* A chunk aimed at the operation's next byte, which stays spare until it is launched; or NULL. */
static struct sl_chunk *next_chunk(struct sl_rma *rma, struct sl_operation *operation,
                                   const struct sl_view *view, const struct sl_path *path)
{
	struct sl_chunk *chunk;

	if (!path || sl_list_empty(&rma->spare_chunks) ||
	    operation->target->chunks == CHUNKS_PER_PEER)
		return NULL;
	chunk = SL_OWNER(rma->spare_chunks.previous, struct sl_chunk, post.node);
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

static void use_bounce(const struct sl_rma *rma, struct sl_chunk *chunk, const struct sl_path *path,
                       uint32_t length)
{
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
		SL_MIN(buffer->length - operation->offset, rma->link->env->config.rndv_chunk);
	struct sl_path *path;
	struct sl_chunk *chunk;
	int error;

	if (!rma->chunks && !open_chunks(rma))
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

	if (!rma->chunks && !open_chunks(rma))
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
static void recover(struct sl_rma *rma, const struct sl_chunk *chunk)
{
	struct sl_operation *operation = chunk->operation;
	const struct sl_post *post = &chunk->post;

	if (post->status != -ECANCELED) {
		sl_views_drop(rma, operation->target);
		if (operation->refusals++ == 2)
			operation->status = post->status;
	} else if (operation->access.kind == SL_RMA_ATOMIC && post->was_posted) {
		operation->status = -ECOMM;
	}
	operation->offset = SL_MIN(operation->offset, chunk->offset);
	operation->moved = false;
}

void sl_rma_finished(struct sl_rma *rma, struct sl_post *post)
{
	struct sl_chunk *chunk = SL_OWNER(post, struct sl_chunk, post);
	struct sl_operation *operation = chunk->operation;
	const struct sl_access *access = &operation->access;

	if (post->status)
		recover(rma, chunk);
	else if (access->kind == SL_RMA_GET && !chunk->pin_count)
		sl_buffer_write(&operation->request->buffer, chunk->offset, chunk->bounce,
		                post->length);
	else if (access->result)
		memcpy(access->result, chunk->bounce, sizeof(uint64_t));
	if (access->kind == SL_RMA_ATOMIC) {
		operation->target->posted_atomics--;
		rma->link->stats.adapter_atomics += !post->status;
	}
	unpin(rma, chunk);
	operation->target->chunks--;
	sl_list_append(&rma->spare_chunks, &post->node);
	sl_operation_landed(rma, operation);
}
