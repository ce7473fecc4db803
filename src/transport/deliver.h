/* deliver.h: where messages meet receives. */
#ifndef SL_TRANSPORT_DELIVER_H
#define SL_TRANSPORT_DELIVER_H

#include "transport/endpoint.h"

/* A user's message, as matching sees it. */
struct sl_envelope {
	struct sl_wire_envelope wire;
	uint64_t length;
	uint32_t peer;
	uint8_t flags; /* of the wire */
};

SL_INLINE struct sl_matcher *sl_matcher_for(sluice_endpoint *endpoint, uint64_t flags)
{
	return &endpoint->matchers[!!(flags & SLUICE_UNTAGGED)];
}

/* The envelope of an SL_MESSAGE_SHORT or an SL_MESSAGE_EAGER. */
SL_INLINE struct sl_envelope sl_eager_envelope(const struct sl_peer *peer,
                                               const struct sl_message *message)
{
	struct sl_envelope envelope = { peer->delivery.envelope, message->fixed.length, peer->index,
		                        message->fixed.flags };

	if (message->fixed.type != SL_MESSAGE_SHORT) {
		memcpy(&envelope.wire, message->header, sizeof(envelope.wire));
		envelope.length = message->fixed.word;
	}
	return envelope;
}

SL_INLINE void sl_describe_message(struct sl_request *request, const struct sl_envelope *envelope)
{
	request->done.flags = sl_receive_flags(envelope->flags);
	request->done.length = request->done.message_length = envelope->length;
	request->done.data = envelope->wire.data;
	request->done.tag = envelope->wire.tag;
	request->done.peer = envelope->peer;
}

/* Delivers a short or an eager message that is whole and fits the oldest receive, if that has no
 * traits. Otherwise it changes nothing, and the message is for sl_deliver(). */
SL_INLINE bool sl_deliver_plainly(sluice_endpoint *endpoint, struct sl_peer *peer,
                                  const struct sl_message *message)
{
	struct sl_list *posted = &endpoint->matchers[0].posted;
	struct sl_request *receive = sl_request_of(posted->next);
	struct sl_envelope envelope;

	if (sl_unlikely(message->fixed.type > SL_MESSAGE_EAGER))
		return false;
	envelope = sl_eager_envelope(peer, message);
	if (sl_unlikely(envelope.length != message->fixed.length ||
	                envelope.flags & SL_MESSAGE_UNTAGGED || peer->delivery.arriving ||
	                sl_list_empty(posted) || receive->traits ||
	                envelope.length > receive->buffer.length ||
	                !sl_receive_matches(receive, envelope.peer, envelope.wire.tag)))
		return false;
	peer->delivery.envelope = envelope.wire;
	sl_list_unlink(&receive->node);
	sl_request_queue(&endpoint->requests, receive);
	endpoint->requests.succeeded[SL_COUNT_RECV]++;
	sl_describe_message(receive, &envelope);
	sl_copy(receive->buffer.bytes, message->payload, envelope.length);
	return true;
}

/* Handles a message from the wire. Returns 0; -ENOMEM, having changed nothing; or -EPROTO, having
 * given the peer up. */
int sl_deliver(sluice_endpoint *endpoint, struct sl_peer *peer, const struct sl_message *message);
/* Delivers a send to the endpoint itself, and takes the request unless it fails. A
 * `synchronous` one finishes only once it is matched. */
int sl_deliver_to_self(sluice_endpoint *endpoint, const struct sl_peer *self,
                       struct sl_request *send, bool synchronous);

/* Gives an unexpected message, which is out of its queue, to a receive. With `discarding`, it is
 * no failure that the message does not fit. */
void sl_deliver_unexpected(sluice_endpoint *endpoint, struct sl_request *message,
                           struct sl_request *receive, bool discarding);

/* Cuts the receive for a message of `length` out of a posted multi-receive buffer, which leaves
 * its queue when too little is left. NULL without memory. */
struct sl_request *sl_multi_recv_carve(sluice_endpoint *endpoint, struct sl_request *buffer,
                                       size_t length);
/* The caller is being given this child's completion. */
void sl_multi_recv_reported(sluice_endpoint *endpoint, struct sl_request *child);
/* Ends a posted receive with an error. */
void sl_receive_withdraw(sluice_endpoint *endpoint, struct sl_request *receive, int status);

/* Fails what waited for a peer that is gone. */
void sl_fail_peer(sluice_endpoint *endpoint, struct sl_peer *peer);
/* The caller is being given this completion, and so may have learnt of its peer's end. */
void sl_loss_reported(sluice_endpoint *endpoint, const struct sluice_completion *failed);
/* At close: the error of a peer with which sends were lost unknown to the caller, or 0. */
int sl_loss_unreported(const sluice_endpoint *endpoint);
/* Sets a timer, after which a receive that still waits for a closed peer draws a warning. */
void sl_expect_orphans(sluice_endpoint *endpoint);
void sl_report_orphans(sluice_endpoint *endpoint);
/* Tells the link which peers receives wait for, since it waits for a paused one only so long. */
void sl_mark_awaited(sluice_endpoint *endpoint);
/* May free the record of any peer to which no operation refers. */
void sl_take_census(sluice_endpoint *endpoint);

#endif
