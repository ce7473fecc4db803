/* mapped.h: an origin's accesses to a region that it has mapped, which need no queue. */
#ifndef SL_RMA_MAPPED_H
#define SL_RMA_MAPPED_H

#include "rma/internal.h"

/* Does a whole access that the region admits, unless it is not mapped here for that. */
SL_INLINE bool sl_access_mapped(struct sl_rma *rma, const struct sl_peer *peer,
                                const struct sl_region_info *info, const struct sl_access *access,
                                const struct sl_buffer *buffer)
{
	if (!info->mapping ||
	    (access->kind == SL_RMA_ATOMIC && info->flags & SL_RMA_OWNER_ONLY && !peer->self))
		return false;
	/* Earlier puts have completed, so they must be visible before this is done. */
	if (access->rights == SL_RMA_READ)
		atomic_thread_fence(memory_order_seq_cst);
	else
		atomic_thread_fence(memory_order_acq_rel);
	if (!sl_access_apply(info, access, buffer))
		return false;
	rma->link->bytes_sent[SL_LOCAL_RAIL] +=
		sl_peer_can(peer, SL_CAP_MAPPED) ? access->length : 0;
	return true;
}

/* Does an access to the peer of that index at once, if nothing is ahead of it. False: nothing is
 * done, and only sl_rma_post() will say whether it is in error. */
SL_INLINE bool sl_rma_try(struct sl_rma *rma, uint32_t index, const struct sl_access *access,
                          const struct sl_buffer *buffer)
{
	const struct sl_peer *peer = sl_link_peer(rma->link, index);
	const struct sl_region_info *info;

	if (!peer || !sl_peer_can(peer, SL_CAP_MAPPED) || !peer->up || !peer->rma ||
	    !sl_list_empty(&peer->rma->operations) || rma->link->paused ||
	    access->flags & SLUICE_DATA || !access->length)
		return false;
	info = sl_key_cache_find(rma, peer->rma, access->key);
	return info && !sl_access_check(info, access) &&
	       sl_access_mapped(rma, peer, info, access, buffer);
}

#endif
