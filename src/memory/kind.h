/* kind.h: where the engine asks what kind of memory a buffer is. Not for a hot path. */
#ifndef SL_MEMORY_KIND_H
#define SL_MEMORY_KIND_H

#include "memory/calls.h"

/* What holds for every page of the buffer. Returns -EFAULT if part of it is not mapped. */
static inline int sl_memory_kind_of(const struct sl_env *env, const void *start, size_t length,
                                    struct sl_memory_kind *kind)
{
	struct sl_extent extent = { (uintptr_t)start, (uintptr_t)start + length };
	struct sl_mapping whole;
	int error = sl_memory_calls(env)->mappings_around(extent, &whole);

	*kind = whole.kind;
	return error;
}

#endif
