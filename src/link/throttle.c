/* throttle.c: making one peer start no further message. credit/backlog.h says how it waits. */
#include "link/internal.h"
#include "link/send.h"

/* The word leaves ahead of the next credit update, so no more than a window can follow it. */
void sl_throttle_set(struct sl_link *link, struct sl_peer *peer, bool on)
{
	struct sl_request *request;

	if (peer->status) {
		peer->throttling = 0;
		return;
	}
	if (sl_throttle_is_set(peer) == on || !(request = sl_request_new(link->attr.requests)))
		return;
	sl_peer_watch(link, peer);
	sl_link_make_internal(peer, request, SL_MESSAGE_THROTTLE, ++peer->throttling);
	sl_backlog_push_front(&peer->backlog, request);
	sl_peer_serve(link, peer);
}

void sl_throttle_take(struct sl_link *link, struct sl_peer *peer, uint32_t word)
{
	sl_backlog_throttle(&peer->backlog, word);
	peer->direct_limit = 0;
	sl_peer_make_ready(link, peer);
}

void sl_throttle_begin_closing(struct sl_link *link)
{
	link->closing = true;
	sl_link_each_peer (peer, link) {
		if (sl_list_empty(&peer->backlog.parked) || peer->status)
			continue;
		sl_backlog_unpark(&peer->backlog);
		sl_peer_make_ready(link, peer);
	}
}
