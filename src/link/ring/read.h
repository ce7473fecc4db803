/* read.h: polling a peer's ring, and taking its frames. */
#ifndef SL_LINK_RING_READ_H
#define SL_LINK_RING_READ_H

#include "link/receive.h"

SL_INLINE bool sl_link_has_ring(const struct sl_peer *peer)
{
	return peer->reader.store;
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

/* Whether nothing has come, and nothing is to be done. Asking an adapter would take a call. */
SL_INLINE bool sl_link_is_still(const struct sl_link *link)
{
	uint64_t head;

	if (link->polled_ports || link->busy ||
	    (link->rails[SL_LOCAL_RAIL] && sl_rail_has_packets(link->rails[SL_LOCAL_RAIL])))
		return false;
	for (size_t i = link->ring_count; i-- > 0;)
		if (sl_link_peek_ring(link->rings[i], &head) ||
		    sl_link_ring_updated(link->rings[i]))
			return false;
	return true;
}

/* False if that was the end of the peer. */
bool sl_link_take_update(struct sl_link *link, struct sl_peer *peer);

/* A sender that does not poll would leave the ring for the channel, with its slots long free. */
static inline void sl_link_look_for_slots(struct sl_link *link, struct sl_peer *peer)
{
	if (peer->reader.store && !sl_credits_have_slot(&peer->credits) &&
	    sl_link_ring_updated(peer))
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
	       sl_head_length(head) - 1 < peer->reader.plain_capacity &&
	       !((head ^ peer->full) & (SL_HEAD_FULL | SL_HEAD_URGENT | SL_HEAD_REFERENCE)) &&
	       (mapped || sl_ring_confirm(&peer->reader, peer->credits.consumed.slots, head));
}

/* Yields the next frame of a peer that has a ring, if it is whole and its turn has come. */
bool sl_link_read_ring(struct sl_link *link, struct sl_peer *peer, struct sl_packet *packet);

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

#endif
