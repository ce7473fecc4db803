/* recall.h: taking a ring back from a peer that has gone quiet, for one that is busy.
 *
 * The reader sends SL_MESSAGE_RECALL and polls on. The writer stops using the ring, and answers on
 * the channel. Packets are consumed in order, so by that answer every frame has been.
 */
#ifndef SL_LINK_RING_RECALL_H
#define SL_LINK_RING_RECALL_H

#include "link/link.h"

/* Finds the rings that were quiet since the last tick, and has the others' peers watched. */
void sl_rings_tick(struct sl_link *link);
/* Recalls a quiet ring, if there is one: any, or one of that pool with slots that wide. */
void sl_ring_recall_one(struct sl_link *link, const struct sl_vbuf_pool *pool, unsigned slot_size);
/* Returns 0 or -ENOMEM. */
int sl_ring_take_recall(struct sl_link *link, struct sl_peer *peer, uint32_t epoch);
/* Returns NULL, or what is wrong. */
const char *sl_ring_take_return(struct sl_link *link, struct sl_peer *peer, uint32_t epoch);

#endif
