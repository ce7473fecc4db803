/* interval_tree.h: a set of address ranges that may overlap, as an intrusive interval tree. */
#ifndef SL_MEMORY_INTERVAL_TREE_H
#define SL_MEMORY_INTERVAL_TREE_H

#include "base/compiler.h"

struct sl_interval {
	uintptr_t start, end;
	unsigned rights; /* a set of bits */

	/* The tree's own. */
	uint64_t rank;
	uintptr_t last_end; /* the highest `end` at or below this node */
	struct sl_interval *parent, *child[2];
};

/* Empty when zeroed. */
struct sl_interval_tree {
	struct sl_interval *root;
	uint64_t insertions;
};

void sl_interval_insert(struct sl_interval_tree *tree, struct sl_interval *range);
void sl_interval_remove(struct sl_interval_tree *tree, struct sl_interval *range);
/* Any range that starts at or before `start`, ends at or after `end` and has all of `rights`. */
struct sl_interval *sl_interval_covering(const struct sl_interval_tree *tree, uintptr_t start,
                                         uintptr_t end, unsigned rights);

/* Any range that shares a byte with this one, which is not empty. */
static inline struct sl_interval *sl_interval_overlapping(const struct sl_interval_tree *tree,
                                                          uintptr_t start, uintptr_t end)
{
	return sl_interval_covering(tree, end - 1, start + 1, 0);
}

#endif
