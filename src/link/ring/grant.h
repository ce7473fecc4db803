/* grant.h: giving a busy peer a ring, and taking up the ring that a peer gives. */
#ifndef SL_LINK_RING_GRANT_H
#define SL_LINK_RING_GRANT_H

#include "link/link.h"

static inline uint16_t sl_pool_slot_size(const struct sl_vbuf_pool *pool)
{
	return (uint16_t)sl_config_or(pool->env->config.ring_slot_size,
	                              pool->source.domain->ops->ring_slot_size);
}

/* The memory that one of this endpoint's rings may need. */
static inline size_t sl_pool_ring_bytes(const struct sl_vbuf_pool *pool, unsigned slot_size)
{
	return sl_align_up(sl_ring_bytes(sl_ring_shape(pool->env->config.ring_slots, slot_size, 0)),
	                   SL_PAGE);
}

/* The slots that a sleeper's ring gets out of its credits, or 0 if it needs none. */
unsigned sl_ring_sleeper_slots(const struct sl_peer *peer, bool reader_may_sleep);

/* One of `count` stores whose slots are at least that wide, or NULL. */
struct sl_ring_store *sl_ring_take_store(struct sl_ring_store *stores, unsigned count,
                                         const struct sl_vbuf_pool *pool, uint16_t slot_size,
                                         bool may_allocate);
/* Tells the peer of a store for its ring, with a new request. */
void sl_ring_offer(struct sl_link *link, struct sl_peer *peer, struct sl_request *request,
                   const struct sl_ring_store *store);

void sl_ring_grant(struct sl_link *link, struct sl_peer *peer);
/* Stops polling its ring, whose store is then free for another. */
void sl_ring_revoke(struct sl_link *link, struct sl_peer *peer);

/* Returns NULL, or what is wrong with the ring. */
const char *sl_ring_take_grant(struct sl_link *link, struct sl_peer *peer,
                               const struct sl_message *message);

#endif
