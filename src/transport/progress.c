/* progress.c: the progress engine, and the completion queue that it fills.
 *
 * A pass polls the rings, drains the completion queues, and delivers what they hold in sequence
 * order. Only if that, or a call since the last pass, has left the link busy does it go on to send
 * updates, drain the extended send queues and the backlogs, and advance transfers.
 */
#include <errno.h>

#include "link/receive.h"
#include "transport/deliver.h"
#include "transport/idle.h"

/* Packets taken from one source in a pass, so that a flood cannot keep the caller. */
#define RING_BUDGET 32
#define CHANNEL_BUDGET 128

/* The common case: a whole message that fits the oldest receive, which is a plain one. */
SL_INLINE bool deliver_plainly(sluice_endpoint *endpoint, struct sl_peer *peer,
                               const struct sl_message *message)
{
	struct sl_list *posted = &endpoint->matchers[0].posted;
	struct sl_request *receive = sl_request_of(posted->next);
	struct sl_wire_envelope envelope = peer->seen_envelope;
	size_t length = message->fixed.length;

	if (message->fixed.type == SL_MESSAGE_EAGER && message->fixed.word == length)
		memcpy(&envelope, message->header, sizeof(envelope));
	else if (sl_unlikely(message->fixed.type != SL_MESSAGE_SHORT))
		return false;
	if (sl_unlikely(message->fixed.flags & SL_MESSAGE_UNTAGGED || peer->arriving ||
	                sl_list_empty(posted) || receive->traits ||
	                length > receive->buffer.length ||
	                !sl_receive_matches(receive, peer->index, envelope.tag)))
		return false;
	peer->seen_envelope = envelope;
	sl_list_unlink(&receive->node);
	sl_list_append(&endpoint->requests.finished, &receive->node);
	endpoint->requests.succeeded[SL_COUNT_RECV]++;
	receive->state = SL_REQUEST_IDLE;
	receive->done.flags = sl_receive_flags(message->fixed.flags);
	receive->done.length = receive->done.message_length = length;
	receive->done.data = envelope.data;
	receive->done.tag = envelope.tag;
	receive->done.peer = peer->index;
	sl_copy(receive->buffer.bytes, message->payload, length);
	return true;
}

static SL_COLD void stop_for_memory(sluice_endpoint *endpoint, struct sl_peer *peer, uint32_t at)
{
	peer->resume_at = at;
	if (!endpoint->out_of_memory)
		sl_warn(endpoint->link.env,
		        "out of memory for a message from peer %s; it waits until there is some. "
		        "Post "
		        "receives earlier, or lower SLUICE_UNEXPECTED_MAX",
		        peer->name);
	endpoint->out_of_memory = true;
}

/* Returns whether the packet is done with, and its peer still there. */
static SL_NOINLINE bool deliver_packet(sluice_endpoint *endpoint, struct sl_peer *peer,
                                       const uint8_t *body, uint32_t length)
{
	for (uint32_t at = peer->resume_at, size; at < length; at += size) {
		struct sl_message message;
		int status = 0;

		size = sl_message_parse(body + at, length - at, &message);
		if (!size) {
			sl_link_reject(&endpoint->link, peer, "a message that overruns its packet");
			return false;
		}
		if (!deliver_plainly(endpoint, peer, &message))
			status = sl_deliver(endpoint, peer, &message);
		if (status == -ENOMEM)
			stop_for_memory(endpoint, peer, at);
		if (status || peer->status)
			return false;
	}
	peer->resume_at = 0;
	return true;
}

static SL_NOINLINE void drain_ring(sluice_endpoint *endpoint, struct sl_peer *peer)
{
	struct sl_link *link = &endpoint->link;
	unsigned budget = RING_BUDGET;
	struct sl_message message;
	struct sl_packet packet;

	while (sl_link_read_ring(link, peer, &packet)) {
		if (sl_unlikely(!packet.length ||
		                sl_message_parse(packet.body, packet.length, &message) !=
		                        packet.length ||
		                !deliver_plainly(endpoint, peer, &message)) &&
		    !deliver_packet(endpoint, peer, packet.body, packet.length))
			return;
		sl_link_consume_frame(link, peer, packet.head);
		link->events++;
		if (!--budget)
			return;
	}
}

static SL_NOINLINE void drain_channel(sluice_endpoint *endpoint)
{
	struct sl_link *link = &endpoint->link;
	struct sl_packet packet;

	for (unsigned i = 0; i < CHANNEL_BUDGET && sl_link_next_packet(link, &packet); i++) {
		if (!deliver_packet(endpoint, packet.peer, packet.body, packet.length))
			return;
		sl_link_consume(link, &packet);
		link->events++;
	}
}

static void take_back_posts(sluice_endpoint *endpoint)
{
	while (!sl_list_empty(&endpoint->link.finished)) {
		struct sl_post *post = sl_post_of(sl_list_pop(&endpoint->link.finished));

		if (post->owner == SL_POST_RNDV)
			sl_rndv_finished(&endpoint->rndv, post);
		else
			sl_rma_finished(endpoint->rma, post);
		endpoint->link.events++;
	}
}

static SL_NOINLINE void advance(sluice_endpoint *endpoint)
{
	struct sl_link *link = &endpoint->link;

	if (!sl_list_empty(&link->reordering))
		drain_channel(endpoint);
	sl_link_advance(link);
	take_back_posts(endpoint);
	while (!sl_list_empty(&link->lost)) {
		sl_fail_peer(endpoint, SL_OWNER(sl_list_pop(&link->lost), struct sl_peer, trouble));
		link->events++;
	}
	sl_rndv_advance(&endpoint->rndv);
	sl_rma_advance(endpoint->rma, false);
	take_back_posts(endpoint);
}

SL_INLINE void progress(sluice_endpoint *endpoint)
{
	struct sl_link *link = &endpoint->link;

	/* Backwards, since a peer that is given up leaves its place to the last. */
	for (size_t i = link->ring_count; i-- > 0;)
		if (sl_link_ring_stirred(link->rings[i]))
			drain_ring(endpoint, link->rings[i]);
	if (sl_link_poll_rails(link))
		drain_channel(endpoint);
	if (sl_unlikely(link->busy))
		advance(endpoint);
}

bool sl_endpoint_progress(sluice_endpoint *endpoint)
{
	uint32_t before = endpoint->link.events;

	progress(endpoint);
	return endpoint->link.events != before;
}

/* Packets first: a peer's farewell must not overtake what it sent before. */
void sl_endpoint_attend(sluice_endpoint *endpoint)
{
	sl_gate_clear(&endpoint->gate, SL_DETOUR_MAIL);
	sl_endpoint_progress(endpoint);
	sl_link_control(&endpoint->link);
	sl_endpoint_progress(endpoint);
	sl_report_orphans(endpoint);
}

SL_INLINE int report(sluice_endpoint *endpoint, uint8_t *to, size_t count, size_t size)
{
	struct sl_requests *requests = &endpoint->requests;
	int written = 0;

	for (; (size_t)written < count && !sl_list_empty(&requests->finished);
	     written++, to += size) {
		struct sl_request *request = sl_request_of(requests->finished.next);
		bool plain = !request->traits && !request->done.status;

		if (sl_unlikely(!plain) && request->done.status && size < sizeof(request->done))
			return written ? written : -ENOBUFS;
		sl_list_unlink(&request->node);
		if (sl_unlikely(!plain) && request->traits & SL_TRAIT_CHILD)
			sl_multi_recv_reported(endpoint, request);
		if (size < sizeof(request->done))
			memcpy(to, &request->done, SLUICE_COMPLETION_BRIEF);
		else
			memcpy(to, &request->done, sizeof(request->done));
		if (sl_likely(plain))
			sl_request_return(requests, request);
		else
			sl_request_free(requests, request);
	}
	return written;
}

int sluice_poll(sluice_endpoint *endpoint, struct sluice_completion *completions, size_t count,
                size_t size)
{
	enum sl_rest rest = SL_REST_NONE;
	int written = 0;
	bool fast;

	fast = sl_enter(endpoint);
	progress(endpoint);
	if (sl_list_empty(&endpoint->requests.finished))
		rest = sl_idle_count(endpoint);
	else if (sl_likely(size >= SLUICE_COMPLETION_BRIEF || !count))
		written = report(endpoint, (uint8_t *)completions, SL_MIN(count, INT32_MAX), size);
	else
		written = -EINVAL;
	sl_leave(endpoint, fast);
	if (sl_unlikely(rest))
		sl_idle_rest(endpoint, rest);
	return written;
}

int sluice_post_completion(sluice_endpoint *endpoint, const struct sluice_completion *completion,
                           size_t size)
{
	struct sl_request *request;
	bool fast;

	if (!completion || size < SLUICE_COMPLETION_BRIEF)
		return -EINVAL;
	fast = sl_enter(endpoint);
	request = sl_request_new(&endpoint->requests);
	if (request) {
		request->done = (struct sluice_completion){ 0 };
		memcpy(&request->done, completion, SL_MIN(size, sizeof(request->done)));
		sl_list_append(&endpoint->requests.finished, &request->node);
	}
	sl_leave(endpoint, fast);
	return request ? 0 : -ENOMEM;
}
