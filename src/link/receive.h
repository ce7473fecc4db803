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
bool sl_link_inspect_frame(struct sl_link *link, struct sl_packet *packet);
void sl_link_returned(struct sl_link *link, struct sl_peer *peer);
void sl_link_owe(struct sl_link *link, struct sl_peer *peer);
void sl_link_consume_channel(struct sl_link *link, const struct sl_packet *packet);

/* Applies the peer's tally; false if that was the end of the peer. */
SL_INLINE bool sl_link_take_tally(struct sl_link *link, struct sl_peer *peer, union sl_tally tally)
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

SL_INLINE bool sl_link_ring_stirred(const struct sl_peer *peer)
{
	return sl_ring_head_is_new(&peer->reader, sl_ring_head(&peer->reader));
}

/* Yields the next frame of a peer that has a ring, if it is whole and its turn has come. */
SL_INLINE bool sl_link_read_ring(struct sl_link *link, struct sl_peer *peer,
                                 struct sl_packet *packet)
{
	const struct sl_ring_reader *ring = &peer->reader;
	uint64_t head = sl_ring_head(ring);

	if (!sl_ring_head_is_new(ring, head))
		return false;
	*packet = (struct sl_packet){ peer, (const uint8_t *)(ring->next + 1), sl_head_length(head),
		                      SL_FROM_RING, head };
	if (sl_unlikely(sl_head_sequence(head) != sl_tally_sequence(peer->credits.consumed) ||
	                packet->length > ring->shape.capacity || peer->crc ||
	                (head ^ peer->full) & (SL_HEAD_FULL | SL_HEAD_REFERENCE))) {
		struct sl_packet unusual = *packet;

		if (!sl_link_inspect_frame(link, &unusual))
			return false;
		*packet = unusual;
		return true;
	}
	if (!peer->on_shm && !sl_ring_confirm(ring, peer->credits.consumed.slots, head))
		return false;
	return sl_link_take_tally(link, peer, sl_head_tally(head));
}

SL_INLINE void sl_link_consume_frame(struct sl_link *link, struct sl_peer *peer, uint64_t head)
{
	bool owed = sl_credits_consume_slot(&peer->credits);

	if (!peer->on_shm)
		sl_ring_vacate(&peer->reader, sl_head_length(head));
	sl_ring_seek(&peer->reader, peer->credits.consumed.slots);
	if (sl_unlikely(owed || head & SL_HEAD_URGENT))
		sl_link_owe(link, peer);
}

/* Drains the send completions, and returns whether sl_link_next_packet() may have anything. */
SL_INLINE bool sl_link_poll_rails(struct sl_link *link)
{
	for (unsigned i = 0; i < link->polled_rails; i++) {
		struct sl_rail *rail = link->rails[i];

		if (rail->signals)
			sl_sendq_complete(link, rail);
	}
	if (link->polled_rails == 1 && !link->holding) {
		link->arrival_rail = link->rails[0];
		link->holding = sl_verbs_next_arrival(link->rails[0], &link->arrival);
	}
	return link->holding || link->polled_rails > 1 ||
	       (link->shm && sl_shm_has_arrivals(link->shm));
}

/* Yields a packet from the channel, an early one whose turn has come, or a frame that holds up one
 * of those. */
bool sl_link_next_packet(struct sl_link *link, struct sl_packet *packet);

static inline void sl_link_consume(struct sl_link *link, const struct sl_packet *packet)
{
	if (packet->source == SL_FROM_RING)
		sl_link_consume_frame(link, packet->peer, packet->head);
	else
		sl_link_consume_channel(link, packet);
}

/* Handles SL_MESSAGE_RING. Returns NULL, or what is wrong with it. */
const char *sl_link_take_ring(struct sl_link *link, struct sl_peer *peer,
                              const struct sl_message *message);

#endif
