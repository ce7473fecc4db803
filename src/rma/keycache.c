/* keycache.c: what an origin knows of one peer's regions, and its mappings of them. */
#include "rma/internal.h"

/* The cache is direct-mapped, by a region's index in the peer's table. */
#define KEYS_MAX 1024U

static void forget(const struct sl_rma *rma, struct sl_region_info *info)
{
	struct sl_domain *heap = sl_domain_with(rma->link->attr.domains, SL_CAP_MAPPED);

	if (info->mapping)
		heap->ops->heap_unmap(heap, info->mapping,
		                      sl_region_span(info->length, info->flags));
	sl_free(rma->link->env, info->offer);
	*info = (struct sl_region_info){ 0 };
}

void sl_key_cache_drop(struct sl_rma *rma, struct sl_rma_peer *target)
{
	const struct sl_peer *peer = target->peer;

	for (uint32_t i = 0; i < target->key_count; i++)
		forget(rma, &target->keys[i]);
	sl_free(rma->link->env, target->keys);
	target->keys = NULL;
	target->key_count = 0;
	/* The reply to a lookup in flight may be stale already, so the cache stays invalid. */
	if (target->looking_up || !peer->up)
		return;
	target->epoch = peer->epoch;
	target->incarnation = peer->incarnation;
	target->regions_closed = sl_peer_regions_closed(peer);
}

static int make_room(struct sl_rma *rma, struct sl_rma_peer *target, uint32_t index)
{
	uint32_t count = SL_MAX(target->key_count, 2);
	struct sl_region_info *keys;

	while (count <= index && count < KEYS_MAX)
		count *= 2;
	if (count == target->key_count)
		return 0;
	keys = sl_grow(rma->link->env, target->keys, target->key_count * sizeof(*keys),
	               count * sizeof(*keys));
	if (!keys)
		return -ENOMEM;
	target->keys = keys;
	target->key_count = count;
	return 0;
}

int sl_key_cache_add(struct sl_rma *rma, struct sl_request *operation,
                     const struct sl_wire_rma *reply, const uint8_t *payload)
{
	struct sl_rma_peer *target = operation->rma.target;
	const struct sl_peer *peer = target->peer;
	struct sl_region_info *info;
	int error = make_room(rma, target, (uint32_t)reply->key);

	if (error)
		return error;
	info = &target->keys[reply->key & (target->key_count - 1)];
	forget(rma, info);
	*info = (struct sl_region_info){ .key = reply->key,
		                         .address = reply->address,
		                         .length = reply->length,
		                         .flags = reply->flags,
		                         .on_gpu = reply->op != SL_RMA_ON_HOST };
	memcpy(info->rkey, payload, sizeof(info->rkey));
	/* Without the memory for its offer, the region is reached by messages. */
	if (reply->op == SL_RMA_OFFERED &&
	    (info->offer = sl_alloc(rma->link->env, sizeof(*info->offer))))
		memcpy(info->offer, payload + sizeof(info->rkey), sizeof(*info->offer));
	if (!operation->done.status)
		operation->done.status =
			sl_rma_error(sl_access_check(info, &operation->rma.access));
	if (!sl_peer_can(peer, SL_CAP_MAPPED) || peer->crc || info->on_gpu ||
	    !(info->flags & SL_RMA_IN_HEAP))
		return 0;
	if (info->address % sizeof(uint64_t) || info->length > PTRDIFF_MAX)
		return -EPROTO;
	/* A region that cannot be mapped is reached as a registered one is. A lock has to be
	 * written. */
	error = sl_peer_lane(peer)->rail->ops->heap_map(
		sl_peer_lane(peer), reply->data, sl_region_span(info->length, info->flags),
		info->flags & (SL_RMA_WRITE | SL_RMA_LOCKED), &info->mapping);
	if (info->mapping && info->flags & SL_RMA_LOCKED)
		info->lock = sl_region_lock_in(info->mapping, info->length);
	return error;
}
