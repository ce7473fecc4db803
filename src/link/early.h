/* early.h: copies of the packets that came before their turn, or that come in pieces. */
#ifndef SL_LINK_EARLY_H
#define SL_LINK_EARLY_H

#include "link/link.h"

struct sl_early {
	struct sl_list node; /* in its peer's `early`, in sequence order */
	uint16_t sequence, size;
	uint16_t missing; /* grains, of one that comes as datagrams */
	uint8_t port;
	uint64_t have[SL_PACKET_SIZE_MAX / SL_DATAGRAM_GRAIN / 64];
	uint64_t packet[]; /* the head and the body */
};

static inline struct sl_early *sl_early_of(struct sl_list *node)
{
	return SL_OWNER(node, struct sl_early, node);
}

/* The peer's copy of a packet that is not consumed yet, or NULL with `next` set for sl_early_add().
 */
struct sl_early *sl_early_find(struct sl_peer *peer, uint16_t sequence, struct sl_list **next);
/* Its bytes are for the caller to fill in. NULL without memory. */
struct sl_early *sl_early_add(struct sl_link *link, struct sl_peer *peer, struct sl_list *next,
                              uint16_t sequence, uint32_t size, unsigned port);
void sl_early_drop_first(struct sl_link *link, struct sl_peer *peer);
/* Follows each change, to keep the link's `reordering` right. */
void sl_early_review(struct sl_link *link, struct sl_peer *peer);

#endif
