#include "rndv/rndv.h"

#include <errno.h>

#include "link/send.h"
#include "link/serve.h"
#include "rndv/tuner.h"

/* Pieces smaller than this, on average, are cheaper to pack than to register. */
#define LARGE_PIECE (16 * SL_KIB)

#define WORTH_TIMING (8 * SL_KIB)
#define NO_MESSAGE SL_MESSAGE_TYPES

void sl_rndv_init(struct sl_rndv *rndv, struct sl_chunks *chunks)
{
	*rndv = (struct sl_rndv){ .link = chunks->link, .chunks = chunks };
	sl_list_init(&rndv->active);
}

static bool in_large_pieces(const struct sl_buffer *buffer)
{
	return !buffer->pieces || buffer->length / buffer->pieces >= LARGE_PIECE;
}

static void unpin(struct sl_rndv *rndv, struct sl_request *request)
{
	if (request->rndv.pin)
		sl_regcache_release(rndv->chunks->cache, request->rndv.pin);
	request->rndv.pin = NULL;
}

/* Lets the peer reach the first `length` bytes of a buffer that is in one piece. */
static int open_window(struct sl_rndv *rndv, const struct sl_peer *peer, struct sl_request *request,
                       size_t length, unsigned access, struct sl_wire_window *window)
{
	if (sl_peer_can(peer, SL_CAP_RDMA)) {
		int status = sl_regcache_pin(rndv->chunks->cache, request->buffer.bytes, length,
		                             access, &rndv->link->stats, &request->rndv.pin);

		if (status) {
			request->rndv.pin = NULL;
			return status;
		}
		memcpy(window->rkey, sl_pin_keys(request->rndv.pin)->rkey, sizeof(window->rkey));
	}
	window->address = (uintptr_t)request->buffer.bytes;
	window->incarnation = rndv->link->incarnation;
	window->flags |= SL_WINDOW_OPEN;
	return 0;
}

static void take_window(struct sl_request *request, const struct sl_wire_window *window)
{
	request->rndv.keyed = window->flags & SL_WINDOW_OPEN;
	request->rndv.address = window->address;
	request->rndv.incarnation = window->incarnation;
	memcpy(sl_rndv_keys(request), window->rkey, sizeof(window->rkey));
}

/* Every packet has a CRC, and bytes that the adapter moves by itself have none. */
static bool must_copy(const struct sl_rndv *rndv, const struct sl_peer *peer)
{
	const struct sl_config *config = &rndv->link->env->config;

	return config->rndv == SL_RNDV_COPY || config->crc || peer->crc;
}

static bool may_move_directly(const struct sl_rndv *rndv, const struct sl_peer *peer,
                              const struct sl_buffer *buffer, size_t length)
{
	const struct sl_config *config = &rndv->link->env->config;

	if (must_copy(rndv, peer) || buffer->pieces == SL_PACKED ||
	    !sl_peer_can(peer, SL_CAP_RDMA | SL_CAP_COPY | SL_CAP_STREAM))
		return false;
	return !sl_peer_can(peer, SL_CAP_RDMA) || config->rndv != SL_RNDV_AUTO ||
	       length >= SL_WORTH_REGISTERING ||
	       (length &&
	        sl_regcache_would_keep(rndv->chunks->cache, sl_buffer_run(buffer, 0).iov_base));
}

static void report_unmapped(const struct sl_rndv *rndv, struct sl_request *request)
{
	sl_error(rndv->link->env,
	         "the %zu-byte buffer at %p is not mapped, or not for this use; that operation "
	         "fails",
	         request->buffer.length, sl_buffer_run(&request->buffer, 0).iov_base);
	request->done.status = -EFAULT;
}

/* A GPU's buffer is only ever read by its receiver, or staged. */
static SL_NOINLINE void show_gpu(struct sl_rndv *rndv, const struct sl_peer *peer,
                                 struct sl_gpu_buffer *buffer, struct sl_wire_window *window)
{
	window->flags = SL_WINDOW_GPU;
	if (must_copy(rndv, peer))
		return;
	if (sl_peer_can(peer, SL_CAP_RDMA) &&
	    sl_gpu_buffer_register(buffer, SL_ACCESS_REMOTE_READ)) {
		memcpy(window->rkey, buffer->share->registration.keys->rkey, sizeof(window->rkey));
		window->flags |= SL_WINDOW_OPEN;
	} else if (!sl_peer_can(peer, SL_CAP_MAPPED) || !sl_gpu_buffer_offer(buffer)) {
		return;
	}
	window->address = (uintptr_t)buffer->pieces.bytes;
	window->incarnation = rndv->link->incarnation;
}

void sl_rndv_send(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request)
{
	const struct sl_buffer *buffer = &request->buffer;
	struct sl_wire_window window = { 0 };

	sl_link_make_rts(rndv->link, peer, request);
	if (sl_request_gpu(request)) {
		show_gpu(rndv, peer, sl_request_gpu(request), &window);
	} else if (may_move_directly(rndv, peer, buffer, buffer->length) &&
	           in_large_pieces(buffer)) {
		request->rndv.readable = true;
		window.flags = SL_WINDOW_READABLE | SL_WINDOW_MAY_PUT |
		               (buffer->pieces ? SL_WINDOW_SCATTERED : 0);
		if (!buffer->pieces && rndv->link->env->config.rndv != SL_RNDV_PUT &&
		    !sl_peer_can(peer, SL_CAP_STREAM) &&
		    open_window(rndv, peer, request, buffer->length, SL_ACCESS_REMOTE_READ,
		                &window) == -EFAULT)
			report_unmapped(rndv, request);
	}
	/* The RTS goes even for an unmapped buffer, or its receive would wait for ever. */
	request->out.header.rts.window = window;
	sl_link_send(rndv->link, peer, request);
}

/* Ends a transfer: at once, or when its last message, of `type`, has left. */
static void conclude(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request,
                     unsigned type)
{
	unpin(rndv, request);
	peer->rndv.transfers--;
	if (type != NO_MESSAGE) {
		sl_request_set_out(request, type, request->rndv.remote_id, SL_REQUEST_IDLE);
	} else if (request->traits & SL_TRAIT_CONFIRMED) {
		sl_link_make_confirm(peer, request, 0);
	} else {
		sl_request_finish(rndv->link->attr.requests, request);
		return;
	}
	sl_link_send(rndv->link, peer, request);
}

/* The receiver's side. */

static void send_cts(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request,
                     struct sl_wire_cts *cts)
{
	struct sl_request_rndv *part = &request->rndv;

	cts->receive_id = request->id;
	request->out.header.cts = *cts;
	part->from = cts->from;
	part->until = cts->until;
	part->last = cts->last;
	part->expecting = true;
	part->writable = cts->window.flags & SL_WINDOW_OPEN;
	sl_request_set_out(request, SL_MESSAGE_CTS, part->remote_id, SL_REQUEST_RECEIVING);
	sl_link_send(rndv->link, peer, request);
}

/* Called whenever our own reading or the sender's part has ended. */
static void continue_receive(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request)
{
	struct sl_request_rndv *part = &request->rndv;
	struct sl_stats *stats = &rndv->link->stats;
	struct sl_wire_cts cts = { .last = true };

	if (part->moving || part->expecting)
		return;
	if (!part->last && request->offset < part->end && request->done.status != -EFAULT) {
		cts.from = request->offset;
		cts.until = part->end;
		cts.suspect = true;
		part->protocol = SL_RNDV_COPY;
		send_cts(rndv, peer, request, &cts);
		return;
	}
	if (sl_rndv_tuner(peer, request))
		sl_tuner_end(peer->rndv.tuner, rndv->link->env, request->done.length,
		             part->protocol == SL_RNDV_COPY ? SL_BY_PIPELINE : SL_BY_CROSS_MEMORY);
	stats->rndv_get += part->protocol == SL_RNDV_GET;
	stats->rndv_put += part->protocol == SL_RNDV_PUT;
	stats->rndv_copy += part->protocol == SL_RNDV_COPY;
	request->out.header.cts = cts;
	conclude(rndv, peer, request, part->last ? NO_MESSAGE : SL_MESSAGE_CTS);
}

static bool uses_single_copy(const struct sl_rndv *rndv, struct sl_peer *peer, uint64_t length)
{
	const struct sl_env *env = rndv->link->env;

	if (env->config.rndv == SL_RNDV_AUTO && length < sl_config_or(env->config.cma_min, 0))
		return false;
	return sl_peer_can_copy(peer) &&
	       (env->config.rndv != SL_RNDV_AUTO || env->config.cma_min != SL_AUTO ||
	        rndv->link->oversubscribed ||
	        (length >= WORTH_TIMING && peer->rndv.tuner &&
	         sl_tuner_choose(peer->rndv.tuner, length, sl_now(env)) == SL_BY_CROSS_MEMORY));
}

/* The bytes that the receiver reads itself; `put` says whether the rest may be written to it. */
static uint64_t plan(const struct sl_rndv *rndv, struct sl_peer *peer,
                     const struct sl_request *request, uint32_t rts_flags, bool *put)
{
	const struct sl_config *config = &rndv->link->env->config;
	uint64_t length = request->done.length;
	bool get = rts_flags & SL_WINDOW_OPEN && in_large_pieces(&request->buffer);

	*put = false;
	if (!may_move_directly(rndv, peer, &request->buffer, length) ||
	    (rts_flags & (SL_WINDOW_GPU | SL_WINDOW_OPEN)) == SL_WINDOW_GPU)
		return 0;
	if (sl_peer_can(peer, SL_CAP_STREAM))
		return rts_flags & SL_WINDOW_READABLE && in_large_pieces(&request->buffer) ? length
		                                                                           : 0;
	if (sl_peer_can(peer, SL_CAP_COPY) && !uses_single_copy(rndv, peer, length))
		return 0;
	*put = rts_flags & SL_WINDOW_MAY_PUT && !request->buffer.pieces;
	if (config->rndv == SL_RNDV_PUT)
		return 0;
	/* Both CPUs copy a half, unless the other has messages of ours to read. A sender that may
	 * not be running is waited for only while others keep this CPU busy. */
	if (config->rndv == SL_RNDV_AUTO && sl_peer_can(peer, SL_CAP_COPY) && get && *put &&
	    !peer->rndv.unmatched && (!rndv->link->oversubscribed || !sl_list_empty(&rndv->active)))
		return length / 2 / SL_CACHE_LINE * SL_CACHE_LINE;
	*put &= config->rndv == SL_RNDV_AUTO && rts_flags & SL_WINDOW_SCATTERED;
	return get ? length : 0;
}

/* The same for a GPU's buffer, which reads all or nothing. */
static SL_NOINLINE uint64_t plan_gpu(const struct sl_rndv *rndv, const struct sl_peer *peer,
                                     struct sl_request *request,
                                     const struct sl_wire_window *window,
                                     const struct sl_wire_gpu *offer)
{
	struct sl_gpu_buffer *buffer = sl_request_gpu(request);
	uint64_t length = request->done.length;

	if (!length || must_copy(rndv, peer))
		return 0;
	if (sl_peer_can(peer, SL_CAP_MAPPED))
		return offer && sl_gpu_buffer_map(buffer, peer->index, offer, window->address,
		                                  length)
		               ? length
		               : 0;
	return sl_peer_can(peer, SL_CAP_RDMA) && window->flags & SL_WINDOW_OPEN &&
	                       sl_gpu_buffer_register(buffer, SL_ACCESS_LOCAL_WRITE)
	               ? length
	               : 0;
}

void sl_rndv_receive(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request,
                     const struct sl_wire_window *window, uint32_t send_id,
                     const struct sl_wire_gpu *offer)
{
	struct sl_request_rndv *part = &request->rndv;
	struct sl_wire_cts cts = { .until = request->done.length };
	bool put = false;

	*part = (struct sl_request_rndv){ .remote_id = send_id,
		                          .with_gpu = window->flags & SL_WINDOW_GPU ||
		                                      sl_request_gpu(request) };
	sl_list_init(&part->node);
	request->traits |= SL_TRAIT_RENDEZVOUS;
	request->state = SL_REQUEST_RECEIVING;
	request->offset = 0;
	peer->rndv.transfers++;
	/* Without the memory for one, nothing is timed and the pipeline is used. */
	if (sl_peer_can(peer, SL_CAP_COPY) && !peer->rndv.tuner)
		peer->rndv.tuner = sl_tuner_new(
			rndv->link->env,
			rndv->link->tuning.single_copy_first ? SL_BY_CROSS_MEMORY : SL_BY_PIPELINE);
	if (sl_rndv_tuner(peer, request))
		sl_tuner_begin(peer->rndv.tuner, rndv->link->env, cts.until,
		               peer->rndv.transfers - peer->rndv.unmatched == 1 &&
		                       cts.until >= WORTH_TIMING);

	cts.from = sl_request_gpu(request) ? plan_gpu(rndv, peer, request, window, offer)
	                                   : plan(rndv, peer, request, window->flags, &put);
	cts.last = !cts.from;
	if (cts.from < cts.until && put &&
	    open_window(rndv, peer, request, cts.until,
	                SL_ACCESS_LOCAL_WRITE | SL_ACCESS_REMOTE_WRITE, &cts.window) == -EFAULT) {
		report_unmapped(rndv, request);
		cts.until = 0;
	}
	if (cts.from < cts.until) {
		part->protocol = cts.window.flags ? SL_RNDV_PUT : SL_RNDV_COPY;
		/* A sender that expected a stream to read its buffer has not looked at that. */
		cts.suspect = !cts.window.flags && sl_peer_can(peer, SL_CAP_FAILOVER) &&
		              (window->flags & (SL_WINDOW_READABLE | SL_WINDOW_OPEN)) ==
		                      SL_WINDOW_READABLE;
		send_cts(rndv, peer, request, &cts);
	}
	if (cts.from) {
		take_window(request, window);
		sl_rndv_enqueue(rndv, peer, request, SL_RNDV_GET, cts.from);
	}
	continue_receive(rndv, peer, request);
}

static const char *take_data(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request,
                             const struct sl_message *message)
{
	struct sl_request_rndv *part = &request->rndv;
	struct sl_wire_data data;
	uint64_t offset;

	memcpy(&data, message->header, sizeof(data));
	offset = data.offset;
	/* A put that turns to copying goes on from where it failed. */
	if (offset > part->until || message->fixed.length > part->until - offset ||
	    (part->writable ? offset < part->from : offset != part->from))
		return "rendezvous data outside the range that was asked for";
	if (part->writable && !sl_transfer_is_mapped(rndv->chunks, request, offset, part->until))
		report_unmapped(rndv, request);
	part->writable = false;
	if (part->protocol == SL_RNDV_PUT)
		part->protocol = SL_RNDV_COPY;
	if (request->done.status != -EFAULT)
		sl_buffer_write(&request->buffer, offset, message->payload, message->fixed.length);
	if (sl_rndv_tuner(peer, request))
		sl_tuner_packet(peer->rndv.tuner, rndv->link->env, request->done.length,
		                message->fixed.length, rndv->link->events);
	part->from = offset + message->fixed.length;
	part->expecting = part->from < part->until;
	return NULL;
}

/* The sender's side. */

static void continue_send(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request,
                          int fault)
{
	struct sl_request_rndv *part = &request->rndv;
	unsigned type = part->protocol == SL_RNDV_PUT ? SL_MESSAGE_DONE : NO_MESSAGE;

	if (fault == -EFAULT) {
		type = SL_MESSAGE_ABORT;
	} else if (fault) {
		sl_rndv_enqueue(rndv, peer, request, SL_RNDV_COPY, part->end);
		return;
	}
	if (part->last) {
		conclude(rndv, peer, request, type);
	} else if (type == NO_MESSAGE) {
		request->state = SL_REQUEST_AWAITING_CTS;
	} else {
		sl_request_set_out(request, type, part->remote_id, SL_REQUEST_AWAITING_CTS);
		sl_link_send(rndv->link, peer, request);
	}
}

static const char *take_cts(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request,
                            const struct sl_message *message)
{
	struct sl_request_rndv *part = &request->rndv;
	struct sl_wire_cts cts;

	memcpy(&cts, message->header, sizeof(cts));
	if (cts.from > cts.until || cts.until > request->buffer.length ||
	    (cts.from == cts.until && !cts.last))
		return "a request for bytes outside the message";
	if (request->traits & SL_TRAIT_PACKED &&
	    (cts.from || !cts.last || cts.suspect || cts.window.flags))
		return "a request for bytes that can only be copied in order";
	if (sl_request_gpu(request) && cts.window.flags)
		return "a request to write bytes that can only be read or copied";
	if (sl_serve_uses(peer, request))
		return "an answer to a send that it is still reading";
	peer->rndv.unmatched -= part->expecting;
	peer->rndv.matched += part->expecting;
	part->expecting = false;
	part->remote_id = cts.receive_id;
	part->last = cts.last;
	take_window(request, &cts.window);
	request->offset = cts.from;
	request->state = SL_REQUEST_SENDING;
	/* An empty last CTS confirms the send by itself. */
	if (cts.from == cts.until && request->traits & SL_TRAIT_CONFIRMED) {
		request->traits &= ~SL_TRAIT_CONFIRMED;
		peer->delivery.unconfirmed--;
	}
	if (cts.from == cts.until)
		conclude(rndv, peer, request, NO_MESSAGE);
	else if (request->done.status == -EFAULT)
		continue_send(rndv, peer, request, -EFAULT);
	else if (cts.suspect && !sl_transfer_is_mapped(rndv->chunks, request, cts.from, cts.until))
		sl_rndv_moved(rndv, peer, request, -EFAULT);
	else
		sl_rndv_enqueue(rndv, peer, request,
		                cts.window.flags & SL_WINDOW_OPEN ? SL_RNDV_PUT : SL_RNDV_COPY,
		                cts.until);
	return NULL;
}

void sl_rndv_moved(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request,
                   int fault)
{
	/* The rest is to be copied, which would crash on a page that is not mapped. */
	if (fault &&
	    !sl_transfer_is_mapped(rndv->chunks, request, request->offset, request->rndv.end))
		fault = -EFAULT;
	if (fault == -EFAULT && !sl_request_gpu(request))
		report_unmapped(rndv, request);
	if (request->done.flags & SLUICE_SEND)
		continue_send(rndv, peer, request, fault);
	else
		continue_receive(rndv, peer, request);
}

const char *sl_rndv_handle(struct sl_rndv *rndv, struct sl_peer *peer,
                           const struct sl_message *message)
{
	struct sl_request *request =
		sl_request_by_id(rndv->link->attr.requests, message->fixed.word);
	unsigned type = message->fixed.type;
	const char *flaw = NULL;

	if (!request || !(request->traits & SL_TRAIT_RENDEZVOUS) ||
	    request->done.peer != peer->index ||
	    request->state !=
	            (type == SL_MESSAGE_CTS ? SL_REQUEST_AWAITING_CTS : SL_REQUEST_RECEIVING))
		return "a message for a rendezvous that is not waiting for it";
	if (type == SL_MESSAGE_CTS)
		return take_cts(rndv, peer, request, message);
	if (!request->rndv.expecting || (type == SL_MESSAGE_DONE && !request->rndv.writable))
		return "rendezvous data that was not asked for";
	if (type == SL_MESSAGE_DATA)
		flaw = take_data(rndv, peer, request, message);
	else
		request->rndv.expecting = false;
	if (type == SL_MESSAGE_ABORT)
		request->done.status = -EFAULT;
	if (!flaw)
		continue_receive(rndv, peer, request);
	return flaw;
}

void sl_rndv_abandon(struct sl_rndv *rndv, struct sl_request *request)
{
	unpin(rndv, request);
	sl_list_remove(&request->rndv.node);
	if (request->rndv.moving)
		sl_transfer_stop(rndv->chunks, request);
}

void sl_rndv_lose(struct sl_rndv *rndv, struct sl_peer *peer)
{
	peer->rndv.transfers = peer->rndv.unmatched = 0;
	sl_free(rndv->link->env, peer->rndv.tuner);
	peer->rndv.tuner = NULL;
}
