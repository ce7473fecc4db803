#include "link/ring/recall.h"

#include "link/ring/grant.h"
#include "link/ring/read.h"
#include "link/send.h"

/* Half of what earns a ring, so that two slow peers do not keep trading one. */
static bool sent_few(const struct sl_link *link, const struct sl_peer *peer)
{
	return 2 * (peer->credits.taken - peer->reader.taken_at_tick) <
	       link->env->config.ring_after;
}

void sl_rings_tick(struct sl_link *link)
{
	link->ticks++;
	link->quiet_rings = 0;
	for (uint32_t i = 0; i < link->ring_count; i++) {
		struct sl_peer *peer = link->rings[i];

		if (peer->credits.taken != peer->reader.taken_at_tick)
			sl_peer_watch(link, peer);
		peer->reader.quiet = !peer->reader.recalled && sent_few(link, peer);
		peer->reader.taken_at_tick = peer->credits.taken;
		link->quiet_rings += peer->reader.quiet;
	}
}

void sl_ring_recall_one(struct sl_link *link, const struct sl_vbuf_pool *pool, unsigned slot_size)
{
	for (uint32_t i = 0; link->quiet_rings && i < link->ring_count; i++) {
		struct sl_peer *peer = link->rings[i];
		struct sl_ring_reader *ring = &peer->reader;

		if (!ring->quiet ||
		    (pool && (peer->pool != pool || ring->store->slot_size < slot_size)))
			continue;
		ring->quiet = false;
		link->quiet_rings--;
		if (sent_few(link, peer)) {
			ring->recalled =
				!sl_link_send_word(link, peer, SL_MESSAGE_RECALL, peer->epoch);
			return;
		}
	}
}

int sl_ring_take_recall(struct sl_link *link, struct sl_peer *peer, uint32_t epoch)
{
	if (epoch != peer->epoch)
		return 0;
	peer->credits.limit.slots = 0;
	peer->direct_limit = 0;
	return sl_link_send_word(link, peer, SL_MESSAGE_RETURNED, epoch);
}

const char *sl_ring_take_return(struct sl_link *link, struct sl_peer *peer, uint32_t epoch)
{
	struct sl_ring_store *store = peer->reader.store;
	uint64_t head;

	if (epoch != peer->epoch)
		return NULL;
	if (!store || !peer->reader.recalled || sl_link_peek_ring(peer, &head))
		return "the return of a ring that it was not asked for, or still uses";
	sl_ring_revoke(link, peer);
	link->stats.rings_revoked++;
	/* Bytes of a frame that changed nothing may still be landing, which only the end of the
	 * registration rules out. */
	if (!sl_peer_can(peer, SL_CAP_MAPPED)) {
		sl_memory_free(store->pool->source, &store->memory);
		*store = (struct sl_ring_store){ 0 };
	}
	return NULL;
}
