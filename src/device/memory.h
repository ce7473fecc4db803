/* memory.h: memory that peers can reach, from either device. */
#ifndef SL_DEVICE_MEMORY_H
#define SL_DEVICE_MEMORY_H

#include "device/shm/shm.h"
#include "device/verbs/verbs.h"

/* One of the two is set. */
struct sl_memory_source {
	struct sl_verbs *verbs;
	struct sl_rail *shm;
};

struct sl_memory {
	uint8_t *base;
	uint64_t remote;      /* how a peer names `base`: an address, or an offset in the segment */
	struct sl_keys *keys; /* verbs only */
};

/* The memory is zeroed. */
static inline int sl_memory_alloc(struct sl_memory_source source, size_t length, unsigned access,
                                  struct sl_memory *memory)
{
	void *base = NULL;
	int status;

	*memory = (struct sl_memory){ 0 };
	if (source.shm) {
		status = sl_shm_alloc(source.shm, length, &base, &memory->remote);
	} else {
		status = sl_verbs_alloc(source.verbs, length, access, &base, &memory->keys);
		memory->remote = (uintptr_t)base;
	}
	memory->base = status ? NULL : base;
	return status;
}

/* Shared memory goes back when its rail closes. */
static inline void sl_memory_free(struct sl_memory_source source, const struct sl_memory *memory)
{
	if (source.verbs && memory->base)
		sl_verbs_free(source.verbs, memory->base, memory->keys);
}

#endif
