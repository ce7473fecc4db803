/* receive.h: the packets of every peer, once each and in sequence order.
 *
 * A packet is yielded again and again until it is consumed, so a caller that runs out of memory
 * leaves it where it is and loses nothing.
 */
#ifndef SL_LINK_RECEIVE_H
#define SL_LINK_RECEIVE_H

#include "link/sendq.h"

enum sl_source {
	SL_FROM_RING,
	SL_FROM_CHANNEL,
	SL_FROM_EARLY
};

struct sl_packet {
	struct sl_peer *peer;
	const uint8_t *body;
	uint32_t length; /* a multiple of 8 */
	uint8_t source;
	uint64_t head;
};

/* The rarer halves of the calls below. */
void sl_link_returned(struct sl_link *link, struct sl_peer *peer);
void sl_link_owe(struct sl_link *link, struct sl_peer *peer);

/* Applies the peer's ack; false if that was the end of the peer. */
SL_INLINE bool sl_link_take_ack(struct sl_link *link, struct sl_peer *peer, union sl_counts ack)
{
	if (ack.both == peer->credits.returned.both)
		return true;
	if (sl_unlikely(!sl_credits_return(&peer->credits, ack))) {
		sl_link_reject(link, peer, "credits for packets that were never sent");
		return false;
	}
	if (peer->held_count || !peer->direct_limit)
		sl_link_returned(link, peer);
	return true;
}

/* The same for the head of the next packet. */
SL_INLINE bool sl_link_take_packet_ack(struct sl_link *link, struct sl_peer *peer, uint64_t head)
{
	return sl_head_ack(head).both == peer->credits.returned.both ||
	       sl_credits_superseded(&peer->credits) ||
	       sl_link_take_ack(link, peer, sl_head_ack(head));
}

/* Acknowledgements are lazy. Should this process die, its peer on the node still learns from this
 * whether a message was lost. */
SL_INLINE void sl_link_show_consumed(const struct sl_peer *peer)
{
	atomic_store_explicit(peer->shared.our_ack, peer->credits.consumed.both,
	                      memory_order_relaxed);
}

/* False if the rails have neither a send completion nor an arrival. A lone adapter is polled here.
 */
SL_INLINE bool sl_link_rails_stirred(struct sl_link *link)
{
	if (link->polled_ports) {
		if (link->polled_ports > 1 || link->holding || link->datagram_ticks ||
		    link->polled[0]->signals || link->polled[0]->port)
			return true;
		if (sl_rail_next_arrival(link->polled[0], &link->arrival)) {
			link->arrival_rail = link->polled[0];
			return link->holding = true;
		}
	}
	return link->rails[SL_LOCAL_RAIL] && sl_rail_has_packets(link->rails[SL_LOCAL_RAIL]);
}

static inline void sl_link_complete_sends(struct sl_link *link)
{
	for (unsigned i = 0; i < link->polled_ports; i++)
		if (link->polled[i]->signals)
			sl_sendq_complete(link, link->polled[i]);
}

/* The stream's reads finish, and its writes stall, while it is asked for arrivals. */
static inline void sl_link_follow_stream(struct sl_link *link)
{
	struct sl_rail *stream = sl_link_stream(link);

	if (!stream)
		return;
	if (stream->signals)
		sl_sendq_complete(link, stream);
	sl_link_hurry(link, stream);
}

/* Yields a packet from the channel, an early one whose turn has come, or a frame that holds up one
 * of those. */
bool sl_link_next_packet(struct sl_link *link, struct sl_packet *packet);

/* The same, without a look at the channel. */
bool sl_link_next_early(struct sl_link *link, struct sl_packet *packet);

void sl_link_consume(struct sl_link *link, const struct sl_packet *packet);

#endif
