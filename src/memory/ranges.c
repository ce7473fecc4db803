/* ranges.c: a treap. It is ordered by start, and no node has a higher rank than its parent. */
#include "memory/ranges.h"

#include "base/checksum.h"

static void refresh(struct sl_range *node)
{
	node->last_end = node->end;
	for (int side = 0; side < 2; side++)
		if (node->child[side])
			node->last_end = SL_MAX(node->last_end, node->child[side]->last_end);
}

static void refresh_upwards(struct sl_range *node)
{
	for (; node; node = node->parent)
		refresh(node);
}

static struct sl_range **link_to(struct sl_ranges *ranges, const struct sl_range *node)
{
	struct sl_range *parent = node->parent;

	return parent ? &parent->child[parent->child[1] == node] : &ranges->root;
}

static void rotate_above_parent(struct sl_ranges *ranges, struct sl_range *node)
{
	struct sl_range *parent = node->parent;
	int side = parent->child[1] == node;
	struct sl_range *inner = node->child[!side];

	*link_to(ranges, parent) = node;
	node->parent = parent->parent;
	node->child[!side] = parent;
	parent->parent = node;
	parent->child[side] = inner;
	if (inner)
		inner->parent = parent;
	refresh(parent);
}

void sl_ranges_insert(struct sl_ranges *ranges, struct sl_range *range)
{
	struct sl_range **link = &ranges->root;

	/* Not drawn from the address, so that a simulation repeats wherever its heap lies. */
	range->rank = sl_checksum64(ranges->insertions++, NULL, 0);
	range->parent = range->child[0] = range->child[1] = NULL;
	while (*link) {
		range->parent = *link;
		link = &range->parent->child[range->start >= range->parent->start];
	}
	*link = range;
	while (range->parent && range->parent->rank < range->rank)
		rotate_above_parent(ranges, range);
	refresh_upwards(range);
}

void sl_ranges_remove(struct sl_ranges *ranges, struct sl_range *range)
{
	struct sl_range **child = range->child, *heir;

	while (child[0] && child[1])
		rotate_above_parent(ranges, child[child[1]->rank > child[0]->rank]);
	heir = child[0] ? child[0] : child[1];
	*link_to(ranges, range) = heir;
	if (heir)
		heir->parent = range->parent;
	refresh_upwards(range->parent);
}

static struct sl_range *search(struct sl_range *node, uintptr_t start, uintptr_t end,
                               unsigned rights)
{
	for (; node && node->last_end >= end; node = node->child[0]) {
		struct sl_range *found;

		if (node->start > start)
			continue;
		if (node->end >= end && !(rights & ~node->rights))
			return node;
		found = search(node->child[1], start, end, rights);
		if (found)
			return found;
	}
	return NULL;
}

struct sl_range *sl_ranges_covering(const struct sl_ranges *ranges, uintptr_t start, uintptr_t end,
                                    unsigned rights)
{
	return search(ranges->root, start, end, rights);
}
