#include "link/ring/widen.h"

#include "link/ring/grant.h"
#include "link/ring/recall.h"
#include "link/ring/write.h"

/* A wide slot holds a power of two of payload, with its headers. */
#define LEAST_PAYLOAD SL_KIB
#define HEADROOM (2 * SL_CACHE_LINE)
/* Times SLUICE_RING_AFTER. By then, vbufs have cost about as much as the new ring's pages will. */
#define MISFITS 16

static struct sl_ring_store *take_wide_store(struct sl_link *link, const struct sl_peer *peer,
                                             uint16_t slot_size)
{
	struct sl_ring_store *stores = link->ring_store + (size_t)SL_DEVICE_COUNT * SL_MAX_RINGS;
	size_t bytes = sl_pool_ring_bytes(peer->pool, slot_size);

	for (unsigned i = 0; i < SL_MAX_WIDE_RINGS && stores[i].pool; i++)
		bytes += sl_pool_ring_bytes(peer->pool, stores[i].slot_size);
	return sl_ring_take_store(stores, SL_MAX_WIDE_RINGS, peer->pool, slot_size,
	                          bytes <= sl_ring_wide_budget(&link->env->config));
}

static SL_COLD void widen(struct sl_link *link, struct sl_peer *peer)
{
	struct sl_ring_reader *ring = &peer->reader;
	struct sl_request *request = sl_request_new(link->attr.requests);
	unsigned payload = LEAST_PAYLOAD;

	while (payload + HEADROOM - SL_HEAD_SIZE < ring->longest_misfit)
		payload *= 2;
	ring->misfits = 0;
	ring->longest_misfit = 0;
	if (!request)
		return;
	ring->wider = take_wide_store(link, peer, (uint16_t)(payload + HEADROOM));
	if (ring->wider) {
		sl_ring_offer(link, peer, request, ring->wider);
		return;
	}
	sl_request_free(link->attr.requests, request);
	sl_ring_recall_one(link, peer->pool, payload + HEADROOM);
}

/* The pieces of a long message go through vbufs in any case. */
static bool is_piece(const struct sl_packet *packet)
{
	unsigned type = packet->length ? packet->body[0] : SL_MESSAGE_MORE;

	return type == SL_MESSAGE_MORE || type == SL_MESSAGE_DATA ||
	       packet->peer->delivery.arriving;
}

void sl_ring_count_misfit(struct sl_link *link, const struct sl_packet *packet)
{
	struct sl_peer *peer = packet->peer;
	struct sl_ring_reader *ring = &peer->reader;
	uint32_t length = sl_head_length(packet->head);

	if (ring->wider || ring->recalled || link->oversubscribed ||
	    length <= ring->shape.capacity || length > SL_WIDEST_BODY || is_piece(packet))
		return;
	ring->longest_misfit = (uint16_t)SL_MAX(ring->longest_misfit, length);
	if (++ring->misfits == MISFITS * link->env->config.ring_after)
		widen(link, peer);
}

void sl_ring_leave(struct sl_peer *peer, const struct sl_ring_writer *old)
{
	sl_ring_empty((uint8_t *)(uintptr_t)peer->writer.base, &peer->writer.shape,
	              peer->credits.spent.slots);
	sl_publish_frame(peer, (uint8_t *)(uintptr_t)old->base + sl_ring_update_offset(old->shape),
	                 sl_head_make(peer->credits.spent, 0, 0) | SL_HEAD_REFERENCE);
}

bool sl_ring_follow_writer(struct sl_link *link, struct sl_peer *peer)
{
	struct sl_ring_reader *ring = &peer->reader, old = *ring;
	uint16_t count = peer->credits.consumed.slots, end = sl_head_ack(old.seen_update).slots;

	if (!old.wider || (uint16_t)(end - count) > old.shape.slots) {
		sl_link_reject(link, peer, "a move to a ring that it was not offered");
		return false;
	}
	ring->store = old.wider;
	ring->wider = NULL;
	ring->base = ring->store->memory.base;
	ring->shape = sl_ring_shape(old.shape.slots, ring->store->slot_size, old.shape.placement);
	ring->plain_capacity = old.plain_capacity ? ring->shape.capacity : 0;
	sl_ring_seek(ring, count);
	for (; count != end; count++)
		memcpy(ring->base + sl_ring_offset(&ring->shape, count),
		       old.base + sl_ring_offset(&old.shape, count), old.store->slot_size);
	old.store->taken = false;
	link->stats.rings_widened++;
	ring->seen_update = __atomic_load_n(ring->update, __ATOMIC_ACQUIRE);
	return true;
}
