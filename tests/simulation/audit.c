#include "audit.h"

#include "connection/internal.h"

static const char *audit_credits(const struct sl_peer *peer)
{
	const struct sl_credits *credits = &peer->credits;
	uint16_t channel = credits->spent.credits - credits->returned.credits;
	uint16_t ring = credits->spent.slots - credits->returned.slots;
	uint16_t owed_credits = credits->consumed.credits - credits->reported.credits;
	uint16_t owed_slots = credits->consumed.slots - credits->reported.slots;

	/* A replay may hold more than it has credits for, and a ring may have been returned. The
	 * observer on the wire counts what is sent. */
	if ((channel > SL_MAX(credits->limit.credits, SL_FIRST_PACKETS) && !peer->epoch) ||
	    channel > SL_WINDOW_MAX || ring > peer->writer.shape.slots)
		return "more packets are in flight than the peer allowed";
	if (sl_peer_can(peer, SL_CAP_MAPPED) ? peer->held_count > (uint32_t)channel + ring
	                                     : peer->held_count != (uint32_t)channel + ring)
		return "the vbufs held are not those of the packets in flight";
	if (!peer->status && !peer->update_due && !peer->update_queued &&
	    (owed_credits >= credits->threshold.credits || owed_slots >= credits->threshold.slots))
		return "credits are owed and no update is on its way";
	if (peer->direct_limit && !peer->watched)
		return "a send could pass unwatched";
	if (!peer->watched && (channel || ring || !sl_backlog_empty(&peer->backlog)))
		return "a peer with packets under way is not watched";
	if (peer->direct_limit && !sl_backlog_empty(&peer->backlog))
		return "a send could overtake the backlog";
	return NULL;
}

/* The vbufs that only a send queue holds. */
static uint32_t count_posted(const struct sl_list *posts)
{
	uint32_t count = 0;

	sl_list_each (node, posts) {
		struct sl_post *post = sl_post_of(node);

		count += post->owner == SL_POST_VBUF &&
		         SL_OWNER(post, struct sl_vbuf, post)->holds == 1;
	}
	return count;
}

const char *sim_link_audit(const struct sl_link *link)
{
	uint32_t held[SL_DEVICE_COUNT] = { 0 };

	if (link->cm.strayed)
		return "a connection took a step that its state machine lacks";
	if (link->env->config.atomics != SL_ATOMICS_ADAPTER &&
	    link->cm.pooled > link->connections && !link->paused)
		return "there are more connections than the pool allows";
	sl_link_each_peer (peer, link) {
		const char *broken = audit_credits(peer);

		if (broken)
			return broken;
		if (sl_peer_can(peer, SL_CAP_FAILOVER) && sl_peer_first_path(peer) && peer->up &&
		    !sl_is_pooled(peer))
			return "a peer has lanes outside the pool";
		if (!peer->pool)
			continue;
		held[peer->pool - link->pools] += peer->held_count + !!peer->spare;
		sl_peer_each_path (path, peer, SL_FOR_MESSAGES)
			held[peer->pool - link->pools] +=
				count_posted(&path->waiting) + count_posted(&path->flying);
	}
	for (unsigned id = 0; id < SL_DEVICE_COUNT; id++) {
		const struct sl_vbuf_pool *pool = &link->pools[id];

		if (held[id] + pool->free_count + pool->resting_count + pool->set_aside !=
		    pool->total)
			return "a vbuf is lost or counted twice";
	}
	return NULL;
}
