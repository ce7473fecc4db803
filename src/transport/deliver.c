#include "transport/deliver.h"

#include <errno.h>

#include "link/ring/grant.h"
#include "link/ring/recall.h"
#include "link/send.h"
#include "transport/unexpected.h"

static void bind_receive(struct sl_request *receive, const struct sl_envelope *envelope)
{
	sl_describe_message(receive, envelope);
	receive->offset = 0;
	if (envelope->length > receive->buffer.length) {
		receive->done.length = receive->buffer.length;
		receive->done.status = receive->done.status ? receive->done.status : -EMSGSIZE;
	}
}

/* Queues an unexpected message, with `room` for its payload. */
static struct sl_request *keep(sluice_endpoint *endpoint, struct sl_matcher *matcher,
                               const struct sl_envelope *envelope, bool rts, size_t room)
{
	struct sl_request *message = sl_request_new(&endpoint->requests);

	if (!message)
		return NULL;
	message->buffer = (struct sl_buffer){ .bytes = message->unexpected.bytes, .length = room };
	if (room > sizeof(message->unexpected.bytes) &&
	    sl_request_alloc_bytes(&endpoint->requests, message, room)) {
		sl_request_free(&endpoint->requests, message);
		return NULL;
	}
	sl_describe_message(message, envelope);
	message->offset = 0;
	message->traits |= rts ? SL_TRAIT_RENDEZVOUS : 0;
	message->state = SL_REQUEST_UNEXPECTED;
	message->unexpected.own_send = NULL;
	sl_list_append(&matcher->unexpected, &message->node);
	sl_unexpected_add(endpoint, endpoint->link.table.peers[envelope->peer],
	                  message->buffer.length);
	endpoint->link.stats.unexpected++;
	return message;
}

/* Stores the next part of an eager message in its receive, or in its unexpected copy. */
static void take_part(sluice_endpoint *endpoint, struct sl_peer *peer, struct sl_request *request,
                      const void *bytes, size_t length)
{
	bool matched =
		request->state != SL_REQUEST_UNEXPECTED && request->state != SL_REQUEST_CLAIMED;

	sl_buffer_write(&request->buffer, request->offset, bytes, length);
	request->offset += length;
	if (request->offset < request->done.message_length) {
		peer->delivery.arriving = request;
		if (matched)
			request->state = SL_REQUEST_RECEIVING;
		return;
	}
	if (peer->delivery.arriving == request)
		peer->delivery.arriving = NULL;
	if (matched)
		sl_request_finish(&endpoint->requests, request);
}

/* The receive that takes the message, or else its unexpected copy. NULL without memory. */
static struct sl_request *match_or_keep(sluice_endpoint *endpoint,
                                        const struct sl_envelope *envelope, bool rts, size_t room)
{
	struct sl_matcher *matcher = &endpoint->matchers[envelope->flags & SL_MESSAGE_UNTAGGED];
	struct sl_request *receive = sl_match_receive(matcher, envelope->peer, envelope->wire.tag);

	if (!receive)
		return keep(endpoint, matcher, envelope, rts, room);
	if (receive->traits & SL_TRAIT_MULTI)
		receive = sl_multi_recv_carve(endpoint, receive, envelope->length);
	else
		sl_match_remove(matcher, receive);
	if (receive)
		bind_receive(receive, envelope);
	return receive;
}

static int take_eager(sluice_endpoint *endpoint, struct sl_peer *peer,
                      const struct sl_message *message, const char **flaw)
{
	struct sl_envelope envelope = sl_eager_envelope(peer, message);
	struct sl_request *request;

	if (envelope.length < message->fixed.length ||
	    envelope.length > sl_peer_eager_limit(peer)) {
		*flaw = "an eager message of an impossible length";
		return -EPROTO;
	}
	request = match_or_keep(endpoint, &envelope, false, envelope.length);
	if (!request)
		return -ENOMEM;
	peer->delivery.envelope = envelope.wire;
	take_part(endpoint, peer, request, message->payload, message->fixed.length);
	return 0;
}

_Static_assert(sizeof(struct sl_wire_gpu) > sizeof(((struct sl_request_unexpected *)0)->bytes),
               "an offer that is kept must not share its place with the window");

static int take_rts(sluice_endpoint *endpoint, struct sl_peer *peer,
                    const struct sl_message *message, const char **flaw)
{
	size_t offered = message->fixed.length;
	struct sl_wire_gpu offer;
	struct sl_wire_rts rts;
	struct sl_envelope envelope;
	struct sl_request *request;

	if (offered && offered != sizeof(offer)) {
		*flaw = "a rendezvous request with a payload of an impossible length";
		return -EPROTO;
	}
	memcpy(&rts, message->header, sizeof(rts));
	sl_copy(&offer, message->payload, offered);
	envelope =
		(struct sl_envelope){ rts.envelope, rts.length, peer->index, message->fixed.flags };
	request = match_or_keep(endpoint, &envelope, true, offered);
	if (!request)
		return -ENOMEM;
	if (request->state == SL_REQUEST_UNEXPECTED) {
		request->unexpected.window = rts.window;
		request->unexpected.send_id = message->fixed.word;
		sl_copy(request->buffer.bytes, &offer, offered);
	} else {
		sl_rndv_receive(&endpoint->rndv, peer, request, &rts.window, message->fixed.word,
		                offered ? &offer : NULL);
	}
	return 0;
}

static const char *take_more(sluice_endpoint *endpoint, struct sl_peer *peer,
                             const struct sl_message *message)
{
	struct sl_request *request = peer->delivery.arriving;

	if (!request || message->fixed.type != SL_MESSAGE_MORE ||
	    message->fixed.length > request->done.message_length - request->offset)
		return "parts of a message that do not add up";
	take_part(endpoint, peer, request, message->payload, message->fixed.length);
	return NULL;
}

static const char *take_confirmation(sluice_endpoint *endpoint, struct sl_peer *peer, uint32_t id)
{
	struct sl_request *send = sl_request_by_id(&endpoint->requests, id);

	if (!send || send->state != SL_REQUEST_CONFIRMING || send->done.peer != peer->index)
		return "a confirmation that no send waits for";
	peer->delivery.unconfirmed--;
	sl_request_finish(&endpoint->requests, send);
	return NULL;
}

int sl_deliver(sluice_endpoint *endpoint, struct sl_peer *peer, const struct sl_message *message)
{
	const char *flaw = NULL;
	int status = 0;

	switch (peer->delivery.arriving ? SL_MESSAGE_MORE : message->fixed.type) {
	case SL_MESSAGE_SHORT:
	case SL_MESSAGE_EAGER:
		status = take_eager(endpoint, peer, message, &flaw);
		break;
	case SL_MESSAGE_MORE:
		flaw = take_more(endpoint, peer, message);
		break;
	case SL_MESSAGE_RTS:
		status = take_rts(endpoint, peer, message, &flaw);
		break;
	case SL_MESSAGE_RING:
		flaw = sl_ring_take_grant(&endpoint->link, peer, message);
		break;
	case SL_MESSAGE_RECALL:
		status = sl_ring_take_recall(&endpoint->link, peer, message->fixed.word);
		break;
	case SL_MESSAGE_RETURNED:
		flaw = sl_ring_take_return(&endpoint->link, peer, message->fixed.word);
		break;
	case SL_MESSAGE_EVICT:
	case SL_MESSAGE_KEEP:
		status = sl_cm_take_eviction(&endpoint->link, peer, &message->fixed);
		break;
	case SL_MESSAGE_RMA:
		status = sl_rma_handle(endpoint->rma, peer, message, &flaw);
		break;
	case SL_MESSAGE_THROTTLE:
		sl_throttle_take(&endpoint->link, peer, message->fixed.word);
		break;
	case SL_MESSAGE_CONFIRM:
		status = sl_link_send_word(&endpoint->link, peer, SL_MESSAGE_CONFIRMED,
		                           message->fixed.word);
		break;
	case SL_MESSAGE_CONFIRMED:
		flaw = take_confirmation(endpoint, peer, message->fixed.word);
		break;
	default:
		flaw = sl_rndv_handle(&endpoint->rndv, peer, message);
	}
	if (!flaw)
		return status;
	sl_link_reject(&endpoint->link, peer, flaw);
	return -EPROTO;
}

static void hand_over(sluice_endpoint *endpoint, struct sl_request *send,
                      struct sl_request *receive)
{
	int status = sl_gpu_move(&receive->buffer, 0, &send->buffer, 0, receive->done.length);

	if (status)
		receive->done.status = status;
	sl_request_finish(&endpoint->requests, receive);
	sl_request_finish(&endpoint->requests, send);
}

int sl_deliver_to_self(sluice_endpoint *endpoint, const struct sl_peer *self,
                       struct sl_request *send, bool synchronous)
{
	struct sl_envelope envelope = { { send->done.tag, send->done.data },
		                        send->buffer.length,
		                        send->done.peer,
		                        send->out.flags };
	bool waits = synchronous || sl_request_gpu(send) ||
	             (envelope.length > SLUICE_INJECT_MAX &&
	              (endpoint->link.head_flags || envelope.length > self->eager_max));
	struct sl_request *request;

	if (sl_unexpected_refuses_own(endpoint, self, &envelope))
		return -ENOBUFS;
	request = match_or_keep(endpoint, &envelope, waits, waits ? 0 : envelope.length);
	if (!request)
		return -ENOMEM;
	if (request->state != SL_REQUEST_UNEXPECTED) {
		hand_over(endpoint, send, request);
	} else if (waits) {
		request->unexpected.own_send = send;
	} else {
		sl_buffer_read(&send->buffer, 0, request->buffer.bytes, envelope.length);
		request->offset = envelope.length;
		sl_request_finish(&endpoint->requests, send);
	}
	endpoint->link.stats.sent_self++;
	return 0;
}

void sl_deliver_unexpected(sluice_endpoint *endpoint, struct sl_request *message,
                           struct sl_request *receive, bool discarding)
{
	const struct sluice_completion *found = &message->done;
	struct sl_envelope envelope = { { found->tag, found->data },
		                        found->message_length,
		                        found->peer,
		                        sl_message_flags(found->flags) };
	struct sl_peer *peer = endpoint->link.table.peers[found->peer];
	bool rts = message->traits & SL_TRAIT_RENDEZVOUS;

	sl_peer_watch(&endpoint->link, peer);
	bind_receive(receive, &envelope);
	if (discarding && receive->done.status == -EMSGSIZE)
		receive->done.status = 0;
	if (message->unexpected.own_send) {
		hand_over(endpoint, message->unexpected.own_send, receive);
	} else if (peer->status && (rts || message->offset < envelope.length)) {
		receive->done.length = 0;
		sl_request_fail(&endpoint->requests, receive, peer->status);
	} else if (rts) {
		sl_rndv_receive(&endpoint->rndv, peer, receive, &message->unexpected.window,
		                message->unexpected.send_id,
		                message->buffer.length ? (const void *)message->buffer.bytes
		                                       : NULL);
	} else {
		take_part(endpoint, peer, receive, message->buffer.bytes, message->offset);
	}
	sl_unexpected_remove(endpoint, peer, message->buffer.length);
	sl_request_free(&endpoint->requests, message);
}
