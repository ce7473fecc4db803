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

/* Applies the peer's tally; false if that was the end of the peer. */
SL_INLINE bool sl_link_take_ack(struct sl_link *link, struct sl_peer *peer, union sl_counts tally)
{
	if (tally.both == peer->credits.returned.both)
		return true;
	if (sl_unlikely(sl_credits_return(&peer->credits, tally) == SL_RETURN_IMPOSSIBLE)) {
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

SL_INLINE bool sl_link_has_ring(const struct sl_peer *peer)
{
	return peer->ring;
}

/* Reads the head of the ring's next slot, and returns whether a frame has begun to arrive. */
SL_INLINE bool sl_link_peek_ring(const struct sl_peer *peer, uint64_t *head)
{
	*head = sl_ring_head(&peer->reader);
	return sl_ring_head_is_new(&peer->reader, *head);
}

SL_INLINE const uint8_t *sl_link_next_frame(const struct sl_peer *peer)
{
	return (const uint8_t *)peer->reader.next;
}

SL_INLINE bool sl_link_ring_updated(const struct sl_peer *peer)
{
	return __atomic_load_n(peer->reader.update, __ATOMIC_RELAXED) != peer->reader.seen_update;
}

/* False if that was the end of the peer. */
bool sl_link_take_update(struct sl_link *link, struct sl_peer *peer);

/* A sender that does not poll would leave the ring for the channel, with its slots long free. */
static inline void sl_link_look_for_slots(struct sl_link *link, struct sl_peer *peer)
{
	if (peer->ring && !sl_credits_have_slot(&peer->credits) && sl_link_ring_updated(peer))
		sl_link_take_update(link, peer);
}

/* A reader that has fallen behind fetches the frames that are likely to be there already. */
SL_INLINE void sl_link_read_ahead(const struct sl_peer *peer)
{
	const struct sl_ring_reader *ring = &peer->reader;

	for (unsigned i = 1; i <= SL_RING_AHEAD; i++)
		__builtin_prefetch(ring->base +
		                   sl_ring_offset(&ring->shape, peer->credits.consumed.slots + i));
}

/* The first lines of a packet are asked for together, where reading it would wait for its header
 * and only then for its payload. */
SL_INLINE void sl_link_fetch_packet(const void *start, uint64_t head)
{
	uint32_t size = SL_MIN(SL_HEAD_SIZE + sl_head_length(head), 1024);

	for (uint32_t at = SL_CACHE_LINE; at < size; at += SL_CACHE_LINE)
		__builtin_prefetch((const uint8_t *)start + at);
}

/* Whether a new head is that of the next packet, whole in its slot, with nothing unusual about it.
 */
SL_INLINE bool sl_link_frame_is_plain(const struct sl_peer *peer, bool mapped, uint64_t head)
{
	return sl_head_sequence(head) == sl_counts_sequence(peer->credits.consumed) &&
	       sl_head_length(head) - 1 < peer->plain_capacity &&
	       !((head ^ peer->full) & (SL_HEAD_FULL | SL_HEAD_URGENT | SL_HEAD_REFERENCE)) &&
	       (mapped || sl_ring_confirm(&peer->reader, peer->credits.consumed.slots, head));
}

/* Yields the next frame of a peer that has a ring, if it is whole and its turn has come. */
bool sl_link_read_ring(struct sl_link *link, struct sl_peer *peer, struct sl_packet *packet);

/* Acknowledgements are lazy. Should this process die, its peer on the node still learns from this
 * whether a message was lost. */
SL_INLINE void sl_link_show_consumed(const struct sl_peer *peer)
{
	atomic_store_explicit(peer->shared.our_ack, peer->credits.consumed.both,
	                      memory_order_relaxed);
}

SL_INLINE void sl_link_consume_frame(struct sl_link *link, struct sl_peer *peer, bool mapped,
                                     uint64_t head)
{
	if (!mapped)
		sl_ring_wipe(&peer->reader, sl_head_length(head));
	sl_ring_step(&peer->reader);
	if (sl_unlikely(sl_credits_consume_slot(&peer->credits)))
		sl_link_owe(link, peer);
	if (mapped)
		sl_link_show_consumed(peer);
}

/* False if the rails have neither a send completion nor an arrival. One port is polled here. */
SL_INLINE bool sl_link_rails_stirred(struct sl_link *link)
{
	if (link->polled_ports) {
		if (link->polled_ports > 1 || link->holding || link->rails[0]->signals)
			return true;
		if (sl_rail_next_arrival(link->rails[0], &link->arrival)) {
			link->arrival_rail = link->rails[0];
			return link->holding = true;
		}
	}
	return link->rails[SL_LOCAL_RAIL] && sl_rail_has_packets(link->rails[SL_LOCAL_RAIL]);
}

static inline void sl_link_complete_sends(struct sl_link *link)
{
	for (unsigned i = 0; i < link->polled_ports; i++)
		if (link->rails[i]->signals)
			sl_sendq_complete(link, link->rails[i]);
}

/* Yields a packet from the channel, an early one whose turn has come, or a frame that holds up one
 * of those. */
bool sl_link_next_packet(struct sl_link *link, struct sl_packet *packet);

void sl_link_consume(struct sl_link *link, const struct sl_packet *packet);

/* Handles SL_MESSAGE_RING. Returns NULL, or what is wrong with it. */
const char *sl_link_take_ring(struct sl_link *link, struct sl_peer *peer,
                              const struct sl_message *message);

#endif
