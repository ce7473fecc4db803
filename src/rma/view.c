/* view.c: an origin's cache of one peer's regions, and its mappings of the allocated ones. */
#include "rma/internal.h"

/* Regions further up a peer's table share these places. */
#define VIEWS_MAX 1024U

static void forget(const struct sl_rma *rma, struct sl_view *view)
{
	struct sl_domain *heap = sl_domain_with(rma->link->attr.domains, SL_CAP_MAPPED);

	if (view->mapping)
		heap->ops->heap_unmap(heap, view->mapping, view->length);
	*view = (struct sl_view){ 0 };
}

void sl_views_drop(struct sl_rma *rma, struct sl_rma_peer *target)
{
	const struct sl_peer *peer = target->peer;

	for (uint32_t i = 0; i < target->view_count; i++)
		forget(rma, &target->views[i]);
	sl_free(rma->link->env, target->views);
	target->views = NULL;
	target->view_count = 0;
	/* An answer is as old as its question, so the marks stay until it has come. */
	if (target->resolving || !sl_peer_is_up(peer))
		return;
	target->epoch = peer->epoch;
	target->incarnation = peer->incarnation;
	target->closings = sl_peer_closings(peer);
}

static int make_room(struct sl_rma *rma, struct sl_rma_peer *target, uint32_t index)
{
	uint32_t count = SL_MAX(target->view_count, 2);
	struct sl_view *views;

	while (count <= index && count < VIEWS_MAX)
		count *= 2;
	if (count == target->view_count)
		return 0;
	views = sl_zalloc(rma->link->env, count * sizeof(*views));
	if (!views)
		return -ENOMEM;
	sl_copy(views, target->views, target->view_count * sizeof(*views));
	sl_free(rma->link->env, target->views);
	target->views = views;
	target->view_count = count;
	return 0;
}

/* A region that cannot be mapped is reached as a registered one is. */
static int map(struct sl_lane *lane, struct sl_view *view, uint64_t offset)
{
	void *mapping = NULL;
	int error = view->address % sizeof(uint64_t)
	                    ? -EPROTO
	                    : lane->rail->ops->heap_map(lane, offset, view->length,
	                                                view->flags & SL_RMA_WRITE, &mapping);

	view->mapping = mapping;
	return error;
}

int sl_views_add(struct sl_rma *rma, struct sl_operation *operation,
                 const struct sl_wire_rma *answer)
{
	struct sl_rma_peer *target = operation->target;
	const struct sl_peer *peer = target->peer;
	struct sl_view *view;
	int error = make_room(rma, target, (uint32_t)answer->key);

	if (error)
		return error;
	view = &target->views[answer->key & (target->view_count - 1)];
	forget(rma, view);
	*view = (struct sl_view){ .key = answer->key,
		                  .address = answer->address,
		                  .length = answer->length,
		                  .flags = answer->flags };
	memcpy(view->rkey, answer->rkey, sizeof(view->rkey));
	if (!operation->status)
		operation->status = sl_verdict_status(sl_view_judge(view, &operation->access));
	if (!sl_peer_can(peer, SL_CAP_MAPPED) || peer->crc || !(view->flags & SL_RMA_IN_HEAP))
		return 0;
	return map(sl_peer_lane(peer), view, answer->data);
}
