#include "link/throttle.h"

#include "link/internal.h"
#include "link/send.h"

/* The word goes ahead of a long backlog, but not between the parts of a message. */
void sl_throttle_set(struct sl_link *link, struct sl_peer *peer, bool on)
{
	struct sl_list *backlog = &peer->credits.backlog, *before = backlog->next;
	struct sl_request *request;

	if (peer->status) {
		peer->throttling = 0;
		return;
	}
	if (sl_throttle_is_set(peer) == on || !(request = sl_request_new(link->attr.requests)))
		return;
	if (before != backlog && sl_request_of(before)->out.type == SL_MESSAGE_EAGER &&
	    sl_request_of(before)->offset)
		before = before->next;
	sl_link_make_internal(peer, request, SL_MESSAGE_THROTTLE, ++peer->throttling);
	request->state = SL_REQUEST_QUEUED;
	sl_list_append(before, &request->node);
	peer->direct_limit = 0;
	sl_peer_make_ready(link, peer);
}

static void unpark(struct sl_link *link, struct sl_peer *peer)
{
	sl_list_splice(&peer->parked, &peer->credits.backlog);
	sl_list_splice(&peer->credits.backlog, &peer->parked);
	sl_peer_make_ready(link, peer);
}

/* A later word may have gone ahead of an earlier one. */
void sl_throttle_take(struct sl_link *link, struct sl_peer *peer, uint32_t word)
{
	if ((int32_t)(word - peer->throttle) <= 0)
		return;
	peer->throttle = word;
	peer->direct_limit = 0;
	if (!sl_throttled(peer))
		unpark(link, peer);
}

void sl_throttle_park(const struct sl_link *link, struct sl_peer *peer)
{
	while (!sl_list_empty(&peer->credits.backlog)) {
		struct sl_request *request = sl_request_of(peer->credits.backlog.next);

		if (request->out.type == SL_MESSAGE_EAGER ? request->offset
		                                          : request->out.type != SL_MESSAGE_RTS)
			return;
		if (link->closing && request->traits & SL_TRAIT_INJECT &&
		    sl_list_empty(&peer->parked))
			return;
		sl_list_append(&peer->parked, sl_list_pop(&peer->credits.backlog));
	}
}

void sl_throttle_begin_closing(struct sl_link *link)
{
	link->closing = true;
	sl_list_each (node, &link->contacted) {
		struct sl_peer *peer = SL_OWNER(node, struct sl_peer, contacted);

		if (!sl_list_empty(&peer->parked) && !peer->status)
			unpark(link, peer);
	}
}
