#include "link/ring/grant.h"

#include "link/internal.h"
#include "link/ring/recall.h"
#include "link/ring/widen.h"
#include "link/send.h"

/* After a context switch, a poll finds none of the rings in the cache. */
#define RINGS_ON_SHARED_CORES 4

unsigned sl_ring_sleeper_slots(const struct sl_peer *peer, bool reader_may_sleep)
{
	if (sl_peer_can(peer, SL_CAP_MAPPED) || !reader_may_sleep)
		return 0;
	return 1U << (31 - __builtin_clz(peer->granted / 2U));
}

static unsigned placement_of(const struct sl_peer *peer)
{
	if (sl_peer_can(peer, SL_CAP_MAPPED))
		return SL_PLACED_HEAD_LAST;
	for (unsigned i = 0; i < peer->path_count[SL_FOR_MESSAGES]; i++)
		if (!peer->paths[SL_FOR_MESSAGES][i].lane->in_order)
			return SL_PLACED_ANY_ORDER;
	return SL_PLACED_IN_ORDER;
}

struct sl_ring_store *sl_ring_take_store(struct sl_ring_store *stores, unsigned count,
                                         const struct sl_vbuf_pool *pool, uint16_t slot_size,
                                         bool may_allocate)
{
	for (struct sl_ring_store *store = stores; store < stores + count; store++) {
		if (store->taken || (store->pool && store->slot_size < slot_size))
			continue;
		if (!store->pool &&
		    (!may_allocate ||
		     sl_memory_alloc(pool->source, sl_pool_ring_bytes(pool, slot_size),
		                     SL_ACCESS_LOCAL_WRITE | SL_ACCESS_REMOTE_WRITE |
		                             SL_ACCESS_POLLED | SL_ACCESS_SPARE,
		                     &store->memory)))
			return NULL;
		store->slot_size = store->pool ? store->slot_size : slot_size;
		store->pool = pool;
		store->taken = true;
		return store;
	}
	return NULL;
}

void sl_ring_offer(struct sl_link *link, struct sl_peer *peer, struct sl_request *request,
                   const struct sl_ring_store *store)
{
	struct sl_wire_ring *ring = &request->out.header.ring;

	*ring = (struct sl_wire_ring){ .address = store->memory.remote,
		                       .slots = peer->reader.shape.slots,
		                       .slot_size = store->slot_size,
		                       .placement = peer->reader.shape.placement };
	if (store->memory.keys)
		memcpy(ring->rkey, store->memory.keys->rkey, sizeof(ring->rkey));
	sl_link_make_internal(peer, request, SL_MESSAGE_RING, peer->epoch);
	sl_link_send(link, peer, request);
}

static struct sl_ring_store *take_first_store(struct sl_link *link, const struct sl_peer *peer)
{
	return sl_ring_take_store(link->ring_store + (peer->pool - link->pools) * SL_MAX_RINGS,
	                          link->env->config.ring_peers, peer->pool,
	                          sl_pool_slot_size(peer->pool), true);
}

void sl_ring_grant(struct sl_link *link, struct sl_peer *peer)
{
	const struct sl_config *config = &link->env->config;
	unsigned for_sleeper = sl_ring_sleeper_slots(peer, link->attr.may_sleep);
	unsigned slots = for_sleeper ? SL_MIN(for_sleeper, peer->ring_slots) : peer->ring_slots;
	uint64_t most = link->oversubscribed ? SL_MIN(config->ring_peers, RINGS_ON_SHARED_CORES)
	                                     : config->ring_peers;
	struct sl_ring_store *store;
	struct sl_request *request;

	peer->channel_packets = 0;
	/* To the reader of a ring that an adapter writes, a damaged frame looks like one still
	 * landing. */
	if (!slots || !peer->up || sl_peer_on_datagrams(peer) || link->paused ||
	    !sl_peer_can(peer, peer->crc ? SL_CAP_MAPPED : SL_CAP_MAPPED | SL_CAP_RDMA))
		return;
	request = sl_request_new(link->attr.requests);
	if (!request)
		return;
	store = link->ring_count < most ? take_first_store(link, peer) : NULL;
	if (!store) {
		sl_request_free(link->attr.requests, request);
		/* Only one that has earned a ring twice within a tick is busier than a quiet one.
		 */
		if (peer->ring_missed_at == link->ticks + 1)
			sl_ring_recall_one(link, NULL, 0);
		peer->ring_missed_at = link->ticks + 1;
		return;
	}
	peer->reader = (struct sl_ring_reader){
		.store = store,
		.base = store->memory.base,
		.shape = sl_ring_shape(slots, store->slot_size, placement_of(peer)),
		.by_immediate = for_sleeper != 0,
		.taken_at_tick = peer->credits.taken - config->ring_after,
	};
	sl_ring_reset(&peer->reader, peer->credits.consumed.slots);
	peer->credits.threshold.slots = sl_credits_threshold(slots);
	peer->reader.plain_capacity = peer->crc || for_sleeper ? 0 : peer->reader.shape.capacity;
	link->rings[link->ring_count++] = peer;
	link->stats.rings++;
	sl_ring_offer(link, peer, request, store);
}

void sl_ring_revoke(struct sl_link *link, struct sl_peer *peer)
{
	unsigned at = 0;

	if (!peer->reader.store)
		return;
	while (link->rings[at] != peer)
		at++;
	link->rings[at] = link->rings[--link->ring_count];
	peer->reader.store->taken = sl_peer_may_linger(peer);
	if (peer->reader.wider)
		peer->reader.wider->taken = sl_peer_may_linger(peer);
	peer->reader.store = peer->reader.wider = NULL;
}

const char *sl_ring_take_grant(struct sl_link *link, struct sl_peer *peer,
                               const struct sl_message *message)
{
	struct sl_ring_writer writer = { .updates = peer->writer.updates }, old = peer->writer;
	bool mapped = sl_peer_can(peer, SL_CAP_MAPPED), has_one = peer->credits.limit.slots;
	struct sl_wire_ring ring;
	const char *flaw;

	if (message->fixed.word != peer->epoch)
		return NULL;
	memcpy(&ring, message->header, sizeof(ring));
	flaw = sl_wire_ring_check(&ring);
	if (flaw)
		return flaw;
	writer.shape = sl_ring_shape(ring.slots, ring.slot_size, ring.placement);
	memcpy(writer.rkey, ring.rkey, sizeof(writer.rkey));
	writer.base = mapped ? (uintptr_t)sl_lane_reach(sl_peer_lane(peer), ring.address,
	                                                sl_ring_bytes(writer.shape))
	                     : ring.address;
	if (!writer.base || !sl_peer_first_path(peer) || sl_peer_can(peer, SL_CAP_STREAM) ||
	    mapped != (ring.placement == SL_PLACED_HEAD_LAST) ||
	    (has_one && (!mapped || old.shape.slots != ring.slots ||
	                 writer.shape.capacity <= old.shape.capacity)))
		return "a ring that cannot be used";
	peer->writer = writer;
	peer->credits.limit.slots = ring.slots;
	/* Frames could pass an update in the mailbox without end, so it moves to the ring. */
	if (mapped) {
		sl_lane_send_update(sl_peer_lane(peer), 0);
		sl_emit_mapped_update(link, peer);
	}
	if (has_one)
		sl_ring_leave(peer, &old);
	sl_peer_make_ready(link, peer);
	return NULL;
}
