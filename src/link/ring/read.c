#include "link/ring/read.h"

#include "link/internal.h"

static bool has_landed(const struct sl_peer *peer, uint64_t head)
{
	const struct sl_ring_reader *ring = &peer->reader;

	return sl_head_length(head) <= ring->shape.capacity &&
	       (!ring->by_immediate || ring->announced) &&
	       sl_ring_confirm(ring, peer->credits.consumed.slots, head);
}

/* The body that a frame points to, or NULL. */
static const uint8_t *follow_reference(const struct sl_peer *peer, const uint64_t *frame,
                                       uint64_t head)
{
	const uint8_t *start =
		sl_lane_reach(sl_peer_lane(peer), __atomic_load_n(frame + 1, __ATOMIC_RELAXED),
	                      SL_HEAD_SIZE + sl_head_length(head));

	if (!start)
		return NULL;
	__builtin_prefetch(start);
	sl_link_fetch_packet(start, head);
	return start + SL_HEAD_SIZE;
}

/* While one packet of a stream is copied, the start of the next and the frame after it arrive. */
static void look_past_reference(const struct sl_peer *peer, uint64_t head)
{
	const struct sl_ring_reader *ring = &peer->reader;
	uint16_t count = peer->credits.consumed.slots;
	const uint64_t *frame =
		(const void *)(ring->base + sl_ring_offset(&ring->shape, count + 1));
	uint64_t next = __atomic_load_n(frame, __ATOMIC_RELAXED);

	if (!(next & SL_HEAD_REFERENCE) ||
	    sl_head_sequence(next) != (uint16_t)(sl_head_sequence(head) + 1))
		return;
	follow_reference(peer, frame, next);
	__builtin_prefetch(ring->base + sl_ring_offset(&ring->shape, count + 2));
}

bool sl_link_read_ring(struct sl_link *link, struct sl_peer *peer, struct sl_packet *packet)
{
	uint64_t head = sl_ring_head(&peer->reader);
	int lead = sl_packet_lead(peer, sl_head_sequence(head));

	if (!sl_ring_head_is_new(&peer->reader, head) || lead > 0 || !sl_peer_first_path(peer) ||
	    (!sl_peer_can(peer, SL_CAP_MAPPED) && !has_landed(peer, head)))
		return false;
	*packet = (struct sl_packet){ peer, (const uint8_t *)(peer->reader.next + 1),
		                      sl_head_length(head), SL_FROM_RING, head };
	if (packet->head & SL_HEAD_REFERENCE && sl_peer_can(peer, SL_CAP_MAPPED)) {
		packet->body = follow_reference(peer, peer->reader.next, head);
		look_past_reference(peer, head);
	} else if (packet->length > peer->reader.shape.capacity) {
		packet->body = NULL;
	}
	if (lead || !packet->body) {
		sl_link_reject(link, peer, "a ring frame out of sequence or out of bounds");
		return false;
	}
	return sl_packet_admit(link, packet, sl_peer_first_path(peer)->port);
}
