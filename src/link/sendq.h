/* sendq.h: posting on a path, behind its extended send queue.
 *
 * Invariant: a post takes a send-queue slot and a completion-queue entry until a completion covers
 * it. Unsignalled posts with no signalled one behind them hold less than half of either, so the
 * rest always comes back, whatever the peers' software does.
 */
#ifndef SL_LINK_SENDQ_H
#define SL_LINK_SENDQ_H

#include "link/path.h"

#define SL_POST_REFUSED "the adapter refused a work request"

SL_INLINE uint32_t sl_sendq_room(const struct sl_path *path)
{
	const struct sl_lane *lane = path->lane;

	return SL_MIN(lane->depth - (lane->posted - lane->completed), lane->rail->cq_room);
}

/* Whether a post would leave at once. */
SL_INLINE bool sl_sendq_clear(const struct sl_path *path)
{
	const struct sl_lane *lane = path->lane;

	return !path->waiting_count && lane->posted - lane->completed != lane->depth &&
	       lane->rail->cq_room;
}

/* Counts `count` posts about to leave; returns the flag for the last of them. */
SL_INLINE unsigned sl_sendq_signal(struct sl_path *path, unsigned count, bool needed)
{
	const struct sl_lane *lane = path->lane;

	path->unsignalled += count;
	if (!needed && path->unsignalled < path->signal_interval &&
	    lane->rail->cq_room - count > lane->rail->cq_depth / 2)
		return 0;
	path->unsignalled = 0;
	return SL_WORK_SIGNALLED;
}

void sl_sendq_push(struct sl_link *link, struct sl_path *path, struct sl_post *post);
/* Pushes and posts a transfer. A write comes back only once its bytes are in the peer's memory,
 * which the adapter's acknowledgement does not say. */
void sl_sendq_transfer(struct sl_link *link, struct sl_path *path, struct sl_post *post);
/* Posts what there is room for, in chains. */
void sl_sendq_flush(struct sl_link *link, struct sl_path *path);
/* Drains a rail's send completions. */
void sl_sendq_complete(struct sl_link *link, struct sl_rail *rail);
/* Takes back everything from a path whose lane has closed. */
void sl_sendq_cancel(struct sl_link *link, struct sl_path *path);
/* Makes the peer's adapter show that it is there. */
void sl_sendq_probe(struct sl_link *link, struct sl_path *path);

#endif
