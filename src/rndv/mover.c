#include "rndv/mover.h"

#include <errno.h>

#include "link/send.h"
#include "rndv/tuner.h"

#define STEPS_PER_TURN 8
/* A cached registration covers this many chunks; the next is made while those are on the wire. */
#define CHUNKS_PER_PIN 8
#define SMALLEST_STRIPE (32 * SL_KIB)
/* A cross-memory copy is one system call, and there is nothing for it to overlap with. */
#define CHUNKS_PER_CALL 4

struct chunk {
	struct sl_post post;
	struct sl_request *request;
	uint64_t offset;
	struct sl_pin *pins[SL_MAX_SGE];
};

enum step {
	BLOCKED,
	STEPPED
};

void sl_rndv_init(struct sl_rndv *rndv, struct sl_link *link, struct sl_regcache *cache)
{
	rndv->link = link;
	rndv->cache = cache;
	sl_list_init(&rndv->moving);
	sl_list_init(&rndv->spare);
}

void sl_rndv_destroy(struct sl_rndv *rndv)
{
	while (!sl_list_empty(&rndv->spare))
		sl_free(rndv->link->env,
		        SL_OWNER(sl_list_pop(&rndv->spare), struct chunk, post.node));
}

bool sl_rndv_mapped(const struct sl_rndv *rndv, const struct sl_buffer *buffer, uint64_t from,
                    uint64_t until)
{
	const struct sl_system *system = rndv->link->env->system;

	while (from < until) {
		struct iovec run = sl_buffer_run(buffer, from);

		if (!system->is_mapped(system, run.iov_base, SL_MIN(run.iov_len, until - from)))
			return false;
		from += run.iov_len;
	}
	return true;
}

static void enlist(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request)
{
	sl_list_append_once(&peer->rndv.queue, &request->rndv.node);
	sl_list_append_once(&rndv->moving, &peer->rndv.active);
	rndv->link->busy = true;
}

void sl_mover_start(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request,
                    enum sl_rndv_choice protocol, uint64_t end)
{
	struct sl_request_rndv *transfer = &request->rndv;

	transfer->protocol = (uint8_t)protocol;
	transfer->end = transfer->rewind = end;
	transfer->fault = 0;
	transfer->moving = true;
	enlist(rndv, peer, request);
}

/* With nothing in flight, goes back to the first chunk that failed, or stops. */
static void settle(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request)
{
	struct sl_request_rndv *transfer = &request->rndv;
	int fault = transfer->fault;

	if (!fault && request->offset < transfer->end)
		return;
	sl_list_remove(&transfer->node);
	if (transfer->flying)
		return;
	request->offset = SL_MIN(request->offset, transfer->rewind);
	if (fault == -ECANCELED) {
		sl_mover_start(rndv, peer, request, transfer->protocol, transfer->end);
		return;
	}
	transfer->moving = false;
	sl_mover_stopped(rndv, peer, request, fault);
}

static void note_fault(struct sl_request_rndv *transfer, uint64_t offset, int fault)
{
	transfer->rewind = SL_MIN(transfer->rewind, offset);
	if (!transfer->fault || transfer->fault == -ECANCELED || fault == -EFAULT)
		transfer->fault = fault;
}

static void recycle(struct sl_rndv *rndv, struct chunk *chunk)
{
	for (unsigned i = 0; i < chunk->post.work.sge_count; i++)
		if (chunk->pins[i])
			sl_regcache_release(rndv->cache, chunk->pins[i]);
	sl_list_append(&rndv->spare, &chunk->post.node);
}

void sl_rndv_finished(struct sl_rndv *rndv, struct sl_post *post)
{
	struct chunk *chunk = SL_OWNER(post, struct chunk, post);
	struct sl_request *request = chunk->request;
	int fault = post->status;

	/* A cross-memory copy does not say on which side the hole was. */
	if (fault == -EFAULT &&
	    sl_rndv_mapped(rndv, &request->buffer, chunk->offset, chunk->offset + post->length))
		fault = -EACCES;
	if (fault)
		note_fault(&request->rndv, chunk->offset, fault);
	request->rndv.flying--;
	recycle(rndv, chunk);
	settle(rndv, rndv->link->table.peers[request->done.peer], request);
}

/* The same buffer is always cut the same way, so that its next transfer hits the cache. */
static int pin(struct sl_rndv *rndv, const struct sl_request *request, uint64_t offset,
               struct iovec *run, struct sl_pin **pin)
{
	uint64_t span = CHUNKS_PER_PIN * rndv->link->env->config.rndv_chunk;
	unsigned access = request->rndv.protocol == SL_RNDV_GET ? SL_ACCESS_LOCAL_WRITE : 0;
	struct iovec whole = *run;

	if (!request->buffer.pieces && sl_regcache_keeps(rndv->cache)) {
		uint64_t start = offset / span * span;

		whole.iov_base = request->buffer.bytes + start;
		whole.iov_len = SL_MIN(span, request->rndv.end - start);
		run->iov_len = SL_MIN(run->iov_len, start + whole.iov_len - offset);
	}
	return sl_regcache_pin_part(rndv->cache, *run, whole, access, &rndv->link->stats, pin);
}

/* Gathers up to `length` bytes of the local buffer into the chunk's work request. */
static int gather(struct sl_rndv *rndv, const struct sl_path *path, struct chunk *chunk,
                  size_t length)
{
	const struct sl_request *request = chunk->request;
	struct sl_post *post = &chunk->post;
	unsigned entries = SL_MIN(path->lane->rail->max_sge, SL_MAX_SGE);

	while (post->length < length && post->work.sge_count < entries) {
		uint64_t offset = chunk->offset + post->length;
		struct iovec run = sl_buffer_run(&request->buffer, offset);
		struct sl_pin **held = &chunk->pins[post->work.sge_count];
		struct sl_sge *entry = &post->work.sge[post->work.sge_count];

		run.iov_len = SL_MIN(run.iov_len, length - post->length);
		if (sl_peer_can(path->peer, SL_CAP_RDMA)) {
			int status = pin(rndv, request, offset, &run, held);

			if (status)
				return status;
			entry->lkey = sl_pin_keys(*held)->lkey[path->port];
		}
		entry->address = (uintptr_t)run.iov_base;
		entry->length = (uint32_t)run.iov_len;
		post->length += entry->length;
		post->work.sge_count++;
	}
	return 0;
}

static size_t chunk_length(const struct sl_rndv *rndv, const struct sl_peer *peer,
                           const struct sl_request *request)
{
	uint64_t length = rndv->link->env->config.rndv_chunk;

	if (sl_peer_can(peer, SL_CAP_COPY))
		length *= CHUNKS_PER_CALL;
	else if (peer->pairs > 1)
		length = SL_MIN(length, SL_MAX(request->rndv.end / ((uint64_t)2 * peer->pairs),
		                               SMALLEST_STRIPE));
	return SL_MIN(length, request->rndv.end - request->offset);
}

static enum step post_chunk(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request)
{
	struct sl_request_rndv *transfer = &request->rndv;
	size_t length = chunk_length(rndv, peer, request);
	struct sl_path *path = sl_link_transfer_path(rndv->link, peer, false, length);
	struct sl_wire_window window = transfer->window;
	struct chunk *chunk;
	int status = -ESTALE;
	uint64_t start;

	if (!path)
		return BLOCKED;
	chunk = sl_list_empty(&rndv->spare)
	                ? sl_alloc(rndv->link->env, sizeof(*chunk))
	                : SL_OWNER(sl_list_pop(&rndv->spare), struct chunk, post.node);
	if (!chunk)
		return BLOCKED;
	*chunk = (struct chunk){ .request = request, .offset = request->offset };
	chunk->post.owner = SL_POST_RNDV;
	chunk->post.work.opcode = transfer->protocol == SL_RNDV_GET ? SL_WORK_READ : SL_WORK_WRITE;
	chunk->post.work.remote_address = window.address + request->offset;
	chunk->post.work.rkey = window.rkey[path->peer_port];
	if (sl_peer_can(peer, SL_CAP_COPY) || window.incarnation == peer->incarnation)
		status = gather(rndv, path, chunk, SL_MIN(length, path->lane->rail->max_transfer));
	if (status) {
		note_fault(transfer, request->offset, status);
		recycle(rndv, chunk);
		return STEPPED;
	}
	request->offset += chunk->post.length;
	transfer->flying++;
	start = peer->rndv.tuner ? sl_now(rndv->link->env) : 0;
	sl_link_transfer(rndv->link, path, &chunk->post);
	/* The sender copies as much meanwhile: the other half, or a message of ours. */
	if (peer->rndv.tuner && transfer->protocol == SL_RNDV_GET && !chunk->post.status)
		sl_tuner_record(peer->rndv.tuner, request->done.length, SL_BY_CROSS_MEMORY,
		                sl_tuner_cost(sl_now(rndv->link->env) - start,
		                              2 * (size_t)chunk->post.length));
	return STEPPED;
}

static enum step copy_packet(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request)
{
	struct sl_wire_data header = { .offset = request->offset };
	struct sl_passing data = { .type = SL_MESSAGE_DATA,
		                   .word = request->rndv.remote_id,
		                   .header = &header,
		                   .buffer = &request->buffer,
		                   .offset = request->offset,
		                   .length = request->rndv.end - request->offset };
	ssize_t sent = sl_link_send_now(rndv->link, peer, &data);

	if (sent < 0)
		return BLOCKED;
	request->offset += (size_t)sent;
	return STEPPED;
}

/* The transfers to one peer take turns by the chunk, so a short one never waits for a long one. */
static void serve(struct sl_rndv *rndv, struct sl_peer *peer)
{
	uint64_t turn = rndv->link->env->config.rndv_chunk;

	for (unsigned step = 0; step < STEPS_PER_TURN && !sl_list_empty(&peer->rndv.queue);
	     step++) {
		struct sl_request *request =
			SL_OWNER(peer->rndv.queue.next, struct sl_request, rndv.node);
		bool copying = request->rndv.protocol == SL_RNDV_COPY;
		uint64_t before = request->offset;

		if ((copying ? copy_packet : post_chunk)(rndv, peer, request) == BLOCKED)
			return;
		rndv->link->events++;
		if (before / turn != request->offset / turn) {
			sl_list_unlink(&request->rndv.node);
			sl_list_append(&peer->rndv.queue, &request->rndv.node);
		}
		settle(rndv, peer, request);
		if (sl_peer_can(peer, SL_CAP_COPY) && !copying)
			return;
	}
}

void sl_rndv_advance(struct sl_rndv *rndv)
{
	sl_list_each_safe (node, &rndv->moving) {
		struct sl_peer *peer = SL_OWNER(node, struct sl_peer, rndv.active);

		serve(rndv, peer);
		if (sl_list_empty(&peer->rndv.queue))
			sl_list_remove(node);
		else
			rndv->link->busy = true;
	}
}
