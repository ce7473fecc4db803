/* interval_tree.c: a treap. It is ordered by start, and no node has a higher rank than its parent.
 */
#include "memory/interval_tree.h"

#include "base/checksum.h"

static void refresh(struct sl_interval *node)
{
	node->last_end = node->end;
	for (int side = 0; side < 2; side++)
		if (node->child[side])
			node->last_end = SL_MAX(node->last_end, node->child[side]->last_end);
}

static void refresh_upwards(struct sl_interval *node)
{
	for (; node; node = node->parent)
		refresh(node);
}

static struct sl_interval **link_to(struct sl_interval_tree *tree, const struct sl_interval *node)
{
	struct sl_interval *parent = node->parent;

	return parent ? &parent->child[parent->child[1] == node] : &tree->root;
}

static void rotate_above_parent(struct sl_interval_tree *tree, struct sl_interval *node)
{
	struct sl_interval *parent = node->parent;
	int side = parent->child[1] == node;
	struct sl_interval *inner = node->child[!side];

	*link_to(tree, parent) = node;
	node->parent = parent->parent;
	node->child[!side] = parent;
	parent->parent = node;
	parent->child[side] = inner;
	if (inner)
		inner->parent = parent;
	refresh(parent);
}

void sl_interval_insert(struct sl_interval_tree *tree, struct sl_interval *range)
{
	struct sl_interval **link = &tree->root;

	/* Not drawn from the address, so that a simulation repeats wherever its heap lies. */
	range->rank = sl_checksum64(tree->insertions++, NULL, 0);
	range->parent = range->child[0] = range->child[1] = NULL;
	while (*link) {
		range->parent = *link;
		link = &range->parent->child[range->start >= range->parent->start];
	}
	*link = range;
	while (range->parent && range->parent->rank < range->rank)
		rotate_above_parent(tree, range);
	refresh_upwards(range);
}

void sl_interval_remove(struct sl_interval_tree *tree, struct sl_interval *range)
{
	struct sl_interval **child = range->child, *heir;

	while (child[0] && child[1])
		rotate_above_parent(tree, child[child[1]->rank > child[0]->rank]);
	heir = child[0] ? child[0] : child[1];
	*link_to(tree, range) = heir;
	if (heir)
		heir->parent = range->parent;
	refresh_upwards(range->parent);
}

static struct sl_interval *search(struct sl_interval *node, uintptr_t start, uintptr_t end,
                                  unsigned rights)
{
	for (; node && node->last_end >= end; node = node->child[0]) {
		struct sl_interval *found;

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

struct sl_interval *sl_interval_covering(const struct sl_interval_tree *tree, uintptr_t start,
                                         uintptr_t end, unsigned rights)
{
	return search(tree->root, start, end, rights);
}
