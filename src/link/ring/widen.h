/* widen.h: a mapped ring starts with narrow slots, and longer packets earn it wider ones.
 *
 * The reader offers a second ring with as many slots. The writer empties it, goes on there with the
 * same count, and leaves that count in the old ring's update word. The reader then copies over the
 * frames that it has not consumed, whose slots the writer may not use before they are acknowledged.
 */
#ifndef SL_LINK_RING_WIDEN_H
#define SL_LINK_RING_WIDEN_H

#include "link/receive.h"

/* The longest that earns a wider ring: 8 KiB, with a message's header and a CRC. */
#define SL_WIDEST_BODY (8 * SL_KIB + 32)

/* The bytes that all of an endpoint's wider rings may take. */
static inline size_t sl_ring_wide_budget(const struct sl_config *config)
{
	return config->ring_slot_size == SL_AUTO ? 24 * SL_KIB * config->ring_slots : 0;
}

/* The reader has delivered a packet to which a frame pointed. */
void sl_ring_count_misfit(struct sl_link *link, const struct sl_packet *packet);
/* The writer has adopted the wider ring, and written an update there. */
void sl_ring_leave(struct sl_peer *peer, const struct sl_ring_writer *old);
/* The reader has seen that. Afterwards `seen_update` is the wider ring's. False if that was the end
 * of the peer. */
bool sl_ring_follow_writer(struct sl_link *link, struct sl_peer *peer);

#endif
