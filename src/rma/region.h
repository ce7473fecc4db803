/* region.h: a context's table of regions. Thread-safe.
 *
 * A key is a generation, which no earlier region had, and in its low half an index in the table.
 * Invariant: this process touches a region for a peer only while it holds the table, and closing
 * a region waits for every hold.
 */
#ifndef SL_RMA_REGION_H
#define SL_RMA_REGION_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/list.h"
#include "device/domains.h"
#include "gpu/share.h"
#include "memory/regcache.h"
#include "wire/rma.h"

struct sl_regions;

/* What an origin needs to know of a region. */
struct sl_region_info {
	uint64_t key, address, length;
	void *mapping;         /* where this process has its bytes, or NULL */
	pthread_mutex_t *lock; /* with `mapping` and SL_RMA_LOCKED */
	uint32_t rkey[SL_MAX_PORTS];
	uint8_t flags;
	bool on_gpu; /* it then has no mapping */
	union {
		struct sl_region_gpu *gpu; /* for its owner */
		struct sl_wire_gpu *offer; /* for a peer, which owns it; or NULL */
	};
};

/* A region in a GPU's memory. Most are never looked up, so its shares are made then. */
struct sl_region_gpu {
	struct sl_gpu_memory memory;
	pthread_mutex_t lock; /* around each atomic, and guards the rest */
	struct sl_wire_gpu offer;
	struct sl_gpu_registration registration;
	bool offer_sought, offered, registration_sought;
};

struct sluice_region {
	struct sl_regions *regions;
	uint64_t key;
	void *base;
	size_t length;
	uint64_t heap_offset;
	struct sl_pin *pin;        /* or NULL */
	struct sl_region_gpu *gpu; /* or NULL */
	pthread_mutex_t *lock,
		own_lock; /* with SL_RMA_LOCKED; the second unless it is in the heap */
	bool allocated;
	_Atomic uint8_t flags;
	_Atomic bool examined;       /* `flags` allows nothing that the pages forbid */
	_Atomic bool cached_on_node; /* a peer on the node has looked its key up */
};

/* The bytes of the heap file that a region takes, and where among them its lock is. */
static inline size_t sl_region_span(size_t length, uint8_t flags)
{
	return flags & SL_RMA_LOCKED ? sl_align_up(length, SL_CACHE_LINE) + SL_CACHE_LINE : length;
}

static inline pthread_mutex_t *sl_region_lock_in(void *mapping, size_t length)
{
	return (void *)((uint8_t *)mapping + sl_align_up(length, SL_CACHE_LINE));
}

_Static_assert(sizeof(pthread_mutex_t) <= SL_CACHE_LINE, "a lock has one line");

/* An endpoint's count of closed regions, which its peers on the node read. */
struct sl_close_counter {
	struct sl_list node;
	_Atomic uint64_t *count;
};

/* `cache` is NULL without SL_CAP_RDMA. */
int sl_regions_open(const struct sl_env *env, const struct sl_domains *domains,
                    struct sl_regcache *cache, struct sl_regions **regions);
/* Closes the regions that are still open. */
void sl_regions_close(struct sl_regions *regions);
size_t sl_regions_atomic_max(const struct sl_regions *regions, uint32_t op, uint32_t type);
void sl_regions_join(struct sl_regions *regions, struct sl_close_counter *counter);
void sl_regions_leave(struct sl_regions *regions, struct sl_close_counter *counter);

/* Registers the caller's memory, or with `allocate` new memory. Logs a failure. */
int sl_region_open(struct sl_regions *regions, void *base, size_t length, uint32_t access,
                   bool allocate, struct sluice_region **region);
void sl_region_close(struct sluice_region *region);

/* Holds the table and describes the key's region, or returns NULL and holds nothing. With
 * `serial`, only the owner's CPU may apply atomics there. */
struct sluice_region *sl_region_hold(struct sl_regions *regions, uint64_t key, bool serial,
                                     struct sl_region_info *info);
/* For a held region on a GPU: adds to `info` the keys for a peer on the network. For one
 * `on_node` it returns the offer instead, or NULL. */
const struct sl_wire_gpu *sl_region_share(struct sluice_region *region, bool on_node,
                                          struct sl_region_info *info);
void sl_region_release(struct sluice_region *region);

#endif
