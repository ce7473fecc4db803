/* write.h: small messages, straight into a peer's ring. */
#ifndef SL_LINK_RING_WRITE_H
#define SL_LINK_RING_WRITE_H

#include "base/cacheline.h"
#include "link/sendq.h"

#define SL_DIRECT_OVERHEAD (sizeof(struct sl_wire_message) + sizeof(struct sl_wire_envelope))

/* The header cache. Notes an eager message's envelope, and returns whether it can be left out. */
SL_INLINE bool sl_omit_envelope(struct sl_link *link, struct sl_peer *peer, uint64_t tag,
                                uint64_t data, bool whole)
{
	if (whole && peer->sent_envelope.tag == tag && peer->sent_envelope.data == data) {
		link->stats.short_headers++;
		return true;
	}
	peer->sent_envelope.tag = tag;
	peer->sent_envelope.data = data;
	return false;
}

/* Writes a whole message, and returns its size. */
SL_INLINE uint32_t sl_write_small(struct sl_link *link, struct sl_peer *peer, uint8_t *at,
                                  const void *bytes, size_t length, uint64_t tag, uint64_t data,
                                  uint8_t flags)
{
	uint64_t fixed = (uint64_t)flags << 8 | (uint64_t)length << 16;
	uint32_t size = sizeof(fixed);

	if (!sl_omit_envelope(link, peer, tag, data, true)) {
		fixed |= SL_MESSAGE_EAGER | (uint64_t)length << 32;
		memcpy(at + size, &tag, sizeof(tag));
		memcpy(at + size + sizeof(tag), &data, sizeof(data));
		size = SL_DIRECT_OVERHEAD;
	}
	sl_copy(at + size, bytes, length);
	memcpy(at, &fixed, sizeof(fixed));
	return size + (uint32_t)sl_align_up(length, 8);
}

/* The head of the packet that follows `spent`. Every head is made here, and returns the credits
 * that are owed. */
SL_INLINE uint64_t sl_make_head(const struct sl_link *link, struct sl_peer *peer,
                                union sl_counts spent, uint32_t length)
{
	return sl_head_make(sl_credits_report(&peer->credits), sl_counts_sequence(spent), length) |
	       link->head_flags;
}

/* Spends a slot, and gives the head of its frame the ring's flag. */
SL_INLINE uint64_t sl_spend_slot(struct sl_peer *peer, uint64_t head)
{
	head |= sl_ring_lap(&peer->writer.shape, peer->credits.spent.slots);
	sl_counts_add_slot(&peer->credits.spent);
	return head;
}

SL_INLINE uint64_t sl_slot(const struct sl_peer *peer, uint16_t count)
{
	return peer->writer.base + sl_ring_offset(&peer->writer.shape, count);
}

SL_INLINE uint64_t sl_next_slot(const struct sl_peer *peer)
{
	return sl_slot(peer, peer->credits.spent.slots);
}

/* Follows each write to a mapped peer. */
SL_INLINE void sl_wake_reader(const struct sl_peer *peer)
{
	if (sl_unlikely(atomic_load_explicit(peer->shared.wake, memory_order_relaxed)))
		sl_lane_wake(sl_peer_lane(peer));
}

SL_INLINE void sl_publish_frame(struct sl_peer *peer, uint8_t *frame, uint64_t head)
{
	__atomic_store_n((uint64_t *)(void *)frame, head, __ATOMIC_RELEASE);
	sl_wake_reader(peer);
}

/* In lines.c: after a frame of several lines, and after a message that went alone. */
void sl_lines_after_frame(const struct sl_peer *peer, const uint8_t *frame, uint32_t size);
void sl_lines_after_message(const struct sl_link *link, const struct sl_peer *peer);

/* Takes the lines of coming frames from the reader's cache, guessing that they will be as long as
 * the last. A reader that keeps up is watching the next head, so heads are taken only in a burst,
 * and well ahead. */
SL_INLINE void sl_claim_ahead(const struct sl_link *link, const struct sl_peer *peer,
                              const uint8_t *frame, uint32_t size)
{
	const struct sl_ring_writer *ring = &peer->writer;
	unsigned in_flight = (uint16_t)(peer->credits.spent.slots - peer->credits.returned.slots);
	const uint8_t *base = (const uint8_t *)(uintptr_t)ring->base;

	if (in_flight > 1 && in_flight + SL_RING_AHEAD < ring->shape.slots)
		sl_prefetch_for_write(
			base +
			sl_ring_offset(&ring->shape, peer->credits.spent.slots + SL_RING_AHEAD));
	if (size <= SL_CACHE_LINE - SL_HEAD_SIZE)
		return;
	if (link->tuning.moves_lines) {
		sl_lines_after_frame(peer, frame, size);
	} else if (size < SL_STRING_COPY_MIN && in_flight < ring->shape.slots) {
		base += sl_ring_offset(&ring->shape, peer->credits.spent.slots);
		for (uint32_t at = SL_CACHE_LINE; at < SL_HEAD_SIZE + size; at += SL_CACHE_LINE)
			sl_prefetch_for_write(base + at);
	}
}

/* A frame that answers all of ours is likely to be answered in turn. The line for that is on its
 * way while the caller handles the frame. */
SL_INLINE void sl_claim_for_reply(const struct sl_peer *peer, uint64_t head)
{
	uint16_t answered = sl_head_ack(head).slots;

	if (answered == peer->credits.spent.slots && answered != peer->credits.returned.slots &&
	    peer->direct_limit)
		sl_prefetch_for_write((const void *)(uintptr_t)sl_next_slot(peer));
}

/* Keeps the vbuf of the packet that follows `spent`, until the peer acknowledges it. */
SL_INLINE void sl_hold(struct sl_peer *peer, struct sl_vbuf *vbuf, unsigned way, uint32_t length,
                       union sl_counts spent)
{
	vbuf->way = (uint8_t)way;
	vbuf->length = (uint16_t)length;
	vbuf->spent = spent;
	sl_list_append(&peer->held, &vbuf->node);
	peer->held_count++;
}

/* Whether sl_link_send_direct() may be given a message of this length. */
SL_INLINE bool sl_link_may_send_direct(const struct sl_peer *peer, size_t length)
{
	return length < peer->direct_limit && sl_credits_have_slot(&peer->credits) &&
	       (sl_peer_can(peer, SL_CAP_MAPPED) ||
	        (sl_sendq_clear(sl_peer_first_path(peer)) && sl_vbuf_plentiful(peer->pool)));
}

/* `mapped` is a constant, so that each device gets its own code. A posted frame goes inline,
 * and its vbuf stays behind for a replay. */
SL_INLINE void sl_link_send_direct(struct sl_link *link, struct sl_peer *peer, bool mapped,
                                   const void *bytes, size_t length, uint64_t tag, uint64_t data,
                                   uint8_t flags)
{
	struct sl_vbuf *vbuf = mapped ? NULL : sl_vbuf_take(peer->pool);
	uint8_t *frame = mapped ? (uint8_t *)(uintptr_t)sl_next_slot(peer) : vbuf->data;
	struct sl_path *path = sl_peer_first_path(peer);
	union sl_counts spent;
	uint32_t size;
	uint64_t slot, head;

	link->stats.sent_ring++;
	link->bytes_sent[mapped ? SL_LOCAL_RAIL : path->port] += length;
	size = sl_write_small(link, peer, frame + SL_HEAD_SIZE, bytes, length, tag, data, flags);
	spent = peer->credits.spent;
	head = sl_spend_slot(peer, sl_make_head(link, peer, spent, size));
	if (mapped) {
		sl_publish_frame(peer, frame, head);
		sl_claim_ahead(link, peer, frame, size);
		return;
	}
	sl_hold(peer, vbuf, SL_WAY_RING, size, spent);
	slot = sl_slot(peer, spent.slots);
	sl_ring_seal(&peer->writer.shape, spent.slots, frame, head, size);
	if (sl_unlikely(sl_lane_write_inline(
		    path->lane, frame, SL_HEAD_SIZE + size + SL_TRAILER_SIZE, slot,
		    peer->writer.rkey[path->peer_port], sl_sendq_signal(path, 1, false))))
		sl_path_fault(link, path, SL_POST_REFUSED);
}

#endif
