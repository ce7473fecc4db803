/* queue.c: the transfers to one peer take turns by the chunk, so a short one never waits long. */
#include <errno.h>

#include "gpu/stage.h"
#include "link/send.h"
#include "rndv/rndv.h"
#include "rndv/tuner.h"

#define STEPS_PER_TURN 8

/* Keeps a transfer queued while it has bytes to post, and ends it once nothing is in flight. */
static void update(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request,
                   int fault)
{
	if (fault == -EFAULT || !request->rndv.fault)
		request->rndv.fault = (int16_t)fault;
	if (!request->rndv.fault && sl_transfer_has_bytes(request)) {
		sl_list_append_once(&peer->rndv.queue, &request->rndv.node);
		sl_list_append_once(&rndv->active, &peer->rndv.active);
		rndv->link->busy = true;
		return;
	}
	sl_list_remove(&request->rndv.node);
	if (request->transfer.flying)
		return;
	request->offset = sl_transfer_stop(rndv->chunks, request);
	request->offset = SL_MIN(request->offset, request->rndv.end);
	request->rndv.moving = false;
	sl_rndv_moved(rndv, peer, request, request->rndv.fault);
}

void sl_rndv_enqueue(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request,
                     enum sl_rndv_choice protocol, uint64_t end)
{
	request->rndv.protocol = (uint8_t)protocol;
	request->rndv.end = end;
	request->rndv.fault = 0;
	request->rndv.moving = true;
	sl_transfer_start(request, request->offset, end);
	update(rndv, peer, request, 0);
}

/* A chunk that was cancelled with its connection is simply posted again. */
void sl_rndv_chunk_back(struct sl_rndv *rndv, struct sl_request *request, int status)
{
	update(rndv, rndv->link->table.peers[request->done.peer], request,
	       status == -ECANCELED ? 0 : status);
}

static int post_chunk(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request)
{
	bool get = request->rndv.protocol == SL_RNDV_GET;
	struct sl_tuner *tuner = get ? sl_rndv_tuner(peer, request) : NULL;
	uint64_t start = tuner ? sl_now(rndv->link->env) : 0, offset = request->offset;
	int status;

	/* The peer has resumed, or is reached by another device than the window was made for. */
	if (sl_peer_can(peer, SL_CAP_RDMA)
	            ? !request->rndv.keyed || request->rndv.incarnation != peer->incarnation
	            : sl_peer_can(peer, SL_CAP_STREAM) && (!get || request->rndv.with_gpu))
		return -ESTALE;
	status = sl_transfer_post(rndv->chunks, peer, request, get ? SL_WORK_READ : SL_WORK_WRITE,
	                          request->rndv.address, sl_rndv_keys(request));
	/* The sender copies as much meanwhile: the other half, or a message of ours. */
	if (tuner && !status)
		sl_tuner_record(tuner, request->done.length, SL_BY_CROSS_MEMORY,
		                sl_now(rndv->link->env) - start, 2 * (request->offset - offset));
	/* A cross-memory copy does not say whose buffer faulted. sl_rndv_moved() looks at ours. */
	return status == -EFAULT && sl_peer_can(peer, SL_CAP_COPY) ? -EACCES : status;
}

static int send_data(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request)
{
	struct sl_wire_data header = { .offset = request->offset };
	struct sl_passing data = { .type = SL_MESSAGE_DATA,
		                   .word = request->rndv.remote_id,
		                   .header = &header,
		                   .buffer = &request->buffer,
		                   .offset = request->offset,
		                   .length = request->transfer.end - request->offset };
	ssize_t sent;

	/* Only bytes that have left the GPU are sent, so a copy that fails sends no wrong ones. */
	if (sl_request_gpu(request)) {
		size_t staged;

		/* Peers that must wait would push each other's bytes out of the stages. */
		if (!sl_link_has_room(rndv->link, peer, &data))
			return -EAGAIN;
		staged = sl_gpu_stage_read(sl_request_gpu(request), data.offset).iov_len;
		if (!staged)
			return -EFAULT;
		data.length = SL_MIN(data.length, staged);
	}
	sent = sl_link_send_now(rndv->link, peer, &data);
	if (sent < 0)
		return -EAGAIN;
	request->offset += (size_t)sent;
	return 0;
}

static void serve(struct sl_rndv *rndv, struct sl_peer *peer)
{
	uint64_t turn = rndv->link->env->config.rndv_chunk;

	for (unsigned step = 0; step < STEPS_PER_TURN && !sl_list_empty(&peer->rndv.queue);
	     step++) {
		struct sl_request *request =
			SL_OWNER(peer->rndv.queue.next, struct sl_request, rndv.node);
		bool copying = request->rndv.protocol == SL_RNDV_COPY;
		bool launches = sl_request_gpu(request);
		uint64_t before;
		int status;

		sl_transfer_next_range(rndv->chunks, request);
		before = request->offset;
		status = (copying ? send_data : post_chunk)(rndv, peer, request);
		if (status == -EAGAIN)
			return;
		rndv->link->events++;
		/* Its turn is over, and update() puts it last. */
		if (before / turn != request->offset / turn)
			sl_list_remove(&request->rndv.node);
		update(rndv, peer, request, status);
		if (sl_peer_can(peer, SL_CAP_COPY) && !copying && !launches)
			return;
	}
}

void sl_rndv_advance(struct sl_rndv *rndv)
{
	sl_list_each_safe (node, &rndv->active) {
		struct sl_peer *peer = SL_OWNER(node, struct sl_peer, rndv.active);

		serve(rndv, peer);
		if (sl_list_empty(&peer->rndv.queue))
			sl_list_remove(node);
		else
			rndv->link->busy = true;
	}
}
