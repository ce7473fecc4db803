/* mappings.h: what the kernel says about the process's memory. Not for a hot path. */
#ifndef SL_MEMORY_MAPPINGS_H
#define SL_MEMORY_MAPPINGS_H

#include "base/compiler.h"

struct sl_extent {
	uintptr_t start, end;
};

struct sl_memory_kind {
	bool readable, writable;
	bool private_anonymous; /* no file and no other process can take its pages away */
	bool huge;              /* from MAP_HUGETLB */
};

struct sl_mapping {
	struct sl_extent extent;
	struct sl_memory_kind kind;
};

/* Visits, in order, the mappings that overlap `range`. Returns 0 or a negative errno. */
int sl_mappings_visit(struct sl_extent range, void (*visit)(const struct sl_mapping *, void *),
                      void *argument);
/* Describes the mappings that hold `range` as one: their whole extent, and what is true of them
 * all. Returns -EFAULT if the range has a hole. */
int sl_mappings_around(struct sl_extent range, struct sl_mapping *whole);

#endif
