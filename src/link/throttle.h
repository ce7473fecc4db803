/* throttle.h: making one peer start no further message. credit/backlog.h says how it waits. */
#ifndef SL_LINK_THROTTLE_H
#define SL_LINK_THROTTLE_H

#include "link/link.h"

/* The receiver's side. Without memory nothing changes, and the caller tries again later. */
void sl_throttle_set(struct sl_link *link, struct sl_peer *peer, bool on);

static inline bool sl_throttle_is_set(const struct sl_peer *peer)
{
	return peer->throttling % 2;
}

/* The sender's side. */
void sl_throttle_take(struct sl_link *link, struct sl_peer *peer, uint32_t word);
/* Lets the injects pass from now on: their callers take them for sent, and they are few. */
void sl_throttle_begin_closing(struct sl_link *link);

/* Whether such a word may be among the packets that a sender has not read. */
static inline bool sl_throttle_may_wait(const struct sl_peer *peer)
{
	return peer->full && sl_credits_superseded(&peer->credits);
}

#endif
