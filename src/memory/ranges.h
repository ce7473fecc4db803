/* ranges.h: a set of address ranges that may overlap, as an intrusive interval tree. */
#ifndef SL_MEMORY_RANGES_H
#define SL_MEMORY_RANGES_H

#include "base/compiler.h"

struct sl_range {
	uintptr_t start, end;
	unsigned rights; /* a set of bits */

	/* The tree's own. */
	uint64_t rank;
	uintptr_t last_end; /* the highest `end` at or below this node */
	struct sl_range *parent, *child[2];
};

/* Empty when zeroed. */
struct sl_ranges {
	struct sl_range *root;
	uint64_t insertions;
};

void sl_ranges_insert(struct sl_ranges *ranges, struct sl_range *range);
void sl_ranges_remove(struct sl_ranges *ranges, struct sl_range *range);
/* Any range that starts at or before `start`, ends at or after `end` and has all of `rights`. */
struct sl_range *sl_ranges_covering(const struct sl_ranges *ranges, uintptr_t start, uintptr_t end,
                                    unsigned rights);

/* Any range that shares a byte with this one, which is not empty. */
static inline struct sl_range *sl_ranges_overlapping(const struct sl_ranges *ranges,
                                                     uintptr_t start, uintptr_t end)
{
	return sl_ranges_covering(ranges, end - 1, start + 1, 0);
}

#endif
