/* regcache.h: registrations of users' buffers, kept until their pages change. Thread-safe. */
#ifndef SL_MEMORY_REGCACHE_H
#define SL_MEMORY_REGCACHE_H

#include <sys/uio.h>

#include "base/stats.h"
#include "device/device.h"

struct sl_regcache;
/* One reference to a registration that covers the range asked for. */
struct sl_pin;

int sl_regcache_open(const struct sl_env *env, struct sl_domain *domain,
                     struct sl_regcache **cache);
/* Every pin has been released. */
void sl_regcache_close(struct sl_regcache *cache);
/* False when each use registers anew: userfaultfd is refused, or a cap is 0. */
bool sl_regcache_keeps(const struct sl_regcache *cache);
/* The caps allow one, and the kernel does not. */
bool sl_regcache_was_refused(const struct sl_regcache *cache);
/* Also false while this buffer goes uncached because the program keeps writing to it, on a kernel
 * where a write looks like a change of pages, or because it is of a kind that is never kept. Ask
 * once for each transfer. */
bool sl_regcache_would_keep(struct sl_regcache *cache, const void *start);
/* Drops the registrations that nobody holds. */
void sl_regcache_flush(struct sl_regcache *cache);
/* Drops those whose pages changed, so that they do not stay locked. Cheap if there are none. */
void sl_regcache_sweep(struct sl_regcache *cache);

/* Counts a hit or a miss. -EFAULT: the range is not mapped. Any other error: it is mapped, but
 * cannot be registered even after eviction, so copy it. Logs nothing. */
int sl_regcache_pin(struct sl_regcache *cache, const void *start, size_t length, unsigned access,
                    struct sl_stats *stats, struct sl_pin **pin);
/* The same for a part of a buffer that is all in use. A hit checks only the part, and a miss
 * registers the whole. */
int sl_regcache_pin_part(struct sl_regcache *cache, struct iovec part, struct iovec whole,
                         unsigned access, struct sl_stats *stats, struct sl_pin **pin);
/* Takes another reference to a held pin, if the cache has not kept it and it covers `part`. */
bool sl_regcache_share(struct sl_regcache *cache, struct sl_pin *pin, struct iovec part);
bool sl_regcache_in_region(struct sl_regcache *cache, struct iovec run, unsigned access);
/* Registers exactly this range, whose owner keeps it mapped. Until it is released, it also serves
 * sl_regcache_pin(), whatever the caps and the kind of memory. Its rkeys die with its last pin. */
int sl_regcache_pin_region(struct sl_regcache *cache, void *start, size_t length, unsigned access,
                           struct sl_pin **pin);
void sl_regcache_release_region(struct sl_regcache *cache, struct sl_pin *pin);
void sl_regcache_release(struct sl_regcache *cache, struct sl_pin *pin);
const struct sl_keys *sl_pin_keys(const struct sl_pin *pin);

#endif
