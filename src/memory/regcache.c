/* regcache.c: finds, makes, evicts and invalidates registrations.
 *
 * Invariant: a registration is in `cached` only if its pages were watched before it was made, and
 * it serves a look-up only after the watcher has checked the pages and the log is read to its end.
 *
 * A registration covers the pages asked for and no more. The caller is using those, so they cannot
 * change during a miss. Others can: the kernel reports MADV_DONTNEED before it drops them.
 */
#include "memory/regcache.h"

#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#include "base/list.h"
#include "memory/interval_tree.h"
#include "memory/kind.h"

#define WRITING (SL_ACCESS_LOCAL_WRITE | SL_ACCESS_REMOTE_WRITE | SL_ACCESS_REMOTE_ATOMIC)

/* Write protection costs a fault for each page that is then written. This many hits repay it. */
#define HITS_TO_REPAY 8
#define LONGEST_BACKOFF 1024
#define BACKOFF_BITS 12

/* A buffer that the program keeps writing is protected in vain. So each time, it must miss more
 * often before it is protected again. Enough hits, or an event for its pages, reset the count. */
struct backoff {
	uint16_t left, next;
};

struct sl_pin {
	struct sl_interval range;
	struct sl_keys *keys;
	size_t references;
	uint64_t hits;
	bool write_protected;
	bool for_one_use;   /* it is neither a region's, nor was it ever cached */
	bool cached;        /* otherwise it ends with its last reference */
	struct sl_list lru; /* while cached and not referenced */
};

struct sl_regcache {
	const struct sl_env *env;
	struct sl_domain *domain;
	const struct sl_memory_calls *calls;
	uintptr_t page_size;
	uint64_t most_bytes, most_entries, lockable;
	bool enabled; /* otherwise the watcher is not open */

	pthread_mutex_t lock;
	struct sl_interval_tree regions, cached;
	struct sl_list lru;      /* least recently used first */
	uint64_t bytes, entries; /* of `cached` */
	struct sl_watcher watcher;
	struct backoff backoffs[1 << BACKOFF_BITS]; /* by the first page's hash; collisions only
	                                               cost time */
};

static struct sl_pin *pin_of(struct sl_interval *range)
{
	return range ? SL_OWNER(range, struct sl_pin, range) : NULL;
}

static size_t length_of(const struct sl_pin *pin)
{
	return pin->range.end - pin->range.start;
}

/* Backing off from write protection. */

static struct backoff *backoff_of(struct sl_regcache *cache, uintptr_t address)
{
	uint64_t page = address & -cache->page_size;

	return &cache->backoffs[page * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BACKOFF_BITS)];
}

static void lengthen_backoff(struct backoff *backoff)
{
	backoff->left = backoff->next;
	backoff->next = (uint16_t)SL_MIN(4 * SL_MAX(backoff->next, 1), LONGEST_BACKOFF);
}

static void reset_backoff(struct backoff *backoff)
{
	*backoff = (struct backoff){ 0 };
}

/* Counts one use. */
static bool backs_off(struct backoff *backoff)
{
	if (!backoff->left)
		return false;
	backoff->left--;
	return true;
}

/* Dropping registrations. */

static void destroy(struct sl_regcache *cache, struct sl_pin *pin)
{
	cache->domain->ops->deregister_memory(cache->domain, pin->keys);
	sl_free(cache->env, pin);
}

static void forget(struct sl_regcache *cache, struct sl_pin *pin)
{
	sl_interval_remove(&cache->cached, &pin->range);
	cache->bytes -= length_of(pin);
	cache->entries--;
	pin->cached = false;
	if (!pin->references) {
		sl_list_remove(&pin->lru);
		destroy(cache, pin);
	}
}

/* Evicts until `bytes` have been freed or nothing is idle, and returns whether any were. */
static bool evict(struct sl_regcache *cache, uint64_t bytes)
{
	uint64_t before = cache->bytes;
	struct sl_list *oldest;

	while (before - cache->bytes < bytes && (oldest = sl_list_pop(&cache->lru)))
		forget(cache, SL_OWNER(oldest, struct sl_pin, lru));
	return cache->bytes != before;
}

static void invalidate(struct sl_regcache *cache, struct sl_change change)
{
	struct sl_interval *stale;

	while ((stale = sl_interval_overlapping(&cache->cached, change.extent.start,
	                                        change.extent.end))) {
		if (!change.only_protected)
			reset_backoff(backoff_of(cache, stale->start));
		forget(cache, pin_of(stale));
	}
}

/* Returns whether any registration was forgotten. */
static bool invalidate_changed(struct sl_regcache *cache)
{
	uint64_t before = cache->entries;
	struct sl_change change;

	while (cache->enabled && cache->calls->next_change(&cache->watcher, &change))
		invalidate(cache, change);
	return cache->entries != before;
}

/* Finding registrations. */

static struct sl_pin *find_cached(struct sl_regcache *cache, struct sl_extent pages,
                                  unsigned access)
{
	enum sl_page_state state;
	struct sl_pin *pin;

	invalidate_changed(cache);
	pin = pin_of(sl_interval_covering(&cache->cached, pages.start, pages.end, access));
	if (!pin)
		return NULL;
	state = cache->calls->check_pages(&cache->watcher, pages, pin->write_protected);
	if (state == SL_PAGES_STALE)
		invalidate(cache, (struct sl_change){ .extent = pages, .only_protected = true });
	if (state != SL_PAGES_VALID || invalidate_changed(cache))
		return NULL;
	if (++pin->hits == HITS_TO_REPAY)
		reset_backoff(backoff_of(cache, pin->range.start));
	return pin;
}

/* Making registrations. */

/* The caller copies what cannot be registered, so memory that would fault must be told apart. */
static int explain_failure(const struct sl_regcache *cache, const struct sl_interval *range,
                           int error)
{
	const struct sl_system *system = cache->env->system;
	void *start = (void *)range->start;
	size_t length = range->end - range->start;
	struct sl_memory_kind kind;

	if (!system->is_mapped(system, start, length))
		return -EFAULT;
	if (error != -EFAULT)
		return error;
	if (!sl_memory_kind_of(cache->env, start, length, &kind) &&
	    !(range->rights & WRITING ? kind.writable : kind.readable))
		return -EFAULT;
	return -EOPNOTSUPP;
}

static int register_evicting(struct sl_regcache *cache, struct sl_pin *pin)
{
	const struct sl_system *system = cache->env->system;
	void *start = (void *)pin->range.start;
	size_t length = length_of(pin);
	int error;

	/* With on-demand paging an adapter takes any address, and fails the queue pair later. */
	if (cache->env->config.odp && !system->is_mapped(system, start, length))
		return -EFAULT;
	do
		error = cache->domain->ops->register_memory(cache->domain, start, length,
		                                            pin->range.rights, &pin->keys);
	while ((error == -ENOMEM || error == -EAGAIN || error == -ENOSPC) &&
	       length <= cache->lockable && evict(cache, SL_MAX(length, 1)));
	return error ? explain_failure(cache, &pin->range, error) : 0;
}

static int create(struct sl_regcache *cache, struct sl_extent extent, unsigned access,
                  struct sl_pin **created)
{
	struct sl_pin *pin = sl_alloc(cache->env, sizeof(*pin));
	int error;

	if (!pin)
		return -ENOMEM;
	*pin = (struct sl_pin){
		.range = { .start = extent.start, .end = extent.end, .rights = access },
		.references = 1
	};
	error = register_evicting(cache, pin);
	if (error)
		sl_free(cache->env, pin);
	else
		*created = pin;
	return error;
}

static bool make_room(struct sl_regcache *cache, size_t length)
{
	while (cache->entries >= cache->most_entries || cache->bytes + length > cache->most_bytes)
		if (!evict(cache, 1))
			return false;
	return true;
}

static enum sl_watch watch(struct sl_regcache *cache, struct sl_extent pages)
{
	enum sl_watch watched;

	if (!cache->enabled || pages.end - pages.start > cache->most_bytes)
		return SL_UNWATCHED;
	if (backs_off(backoff_of(cache, pages.start)) || !cache->calls->is_settled(&cache->watcher))
		return SL_UNWATCHED;
	invalidate_changed(cache);
	watched = cache->calls->watch_pages(&cache->watcher, pages);
	/* Memory of this kind is never kept, so its next uses had better be copied. */
	if (watched == SL_UNWATCHED)
		lengthen_backoff(backoff_of(cache, pages.start));
	return watched;
}

static SL_NOINLINE int miss(struct sl_regcache *cache, struct sl_extent pages, unsigned access,
                            bool may_keep, struct sl_pin **pin)
{
	size_t length = pages.end - pages.start;
	enum sl_watch watched = may_keep ? watch(cache, pages) : SL_UNWATCHED;
	bool keep = watched != SL_UNWATCHED && make_room(cache, length);
	/* Registering for writing lifts the protection, also on pages that other registrations
	 * share. */
	bool were_protected =
		keep && watched == SL_WATCHED_IF_PROTECTED && cache->calls->is_protected(pages);
	int error = create(cache, pages, access, pin);

	if (error || !keep)
		return error;
	(*pin)->write_protected =
		watched == SL_WATCHED_IF_PROTECTED && cache->domain->ops->pins_pages((*pin)->keys);
	if ((*pin)->write_protected && !were_protected)
		lengthen_backoff(backoff_of(cache, pages.start));
	if ((*pin)->write_protected && !cache->calls->protect_pages(pages, were_protected))
		return 0;
	/* What watching and protecting have logged concerns older registrations only. */
	invalidate_changed(cache);
	(*pin)->cached = true;
	sl_interval_insert(&cache->cached, &(*pin)->range);
	cache->bytes += length;
	cache->entries++;
	return 0;
}

static bool wraps(const struct sl_regcache *cache, const void *start, size_t length)
{
	uintptr_t end;

	return __builtin_add_overflow((uintptr_t)start, length, &end) || end > -cache->page_size;
}

static struct sl_extent pages_of(const struct sl_regcache *cache, struct iovec run)
{
	uintptr_t start = (uintptr_t)run.iov_base;

	return (struct sl_extent){ start & -cache->page_size,
		                   sl_align_up(start + run.iov_len, cache->page_size) };
}

int sl_regcache_pin(struct sl_regcache *cache, const void *start, size_t length, unsigned access,
                    struct sl_stats *stats, struct sl_pin **pin)
{
	struct iovec whole = { (void *)start, length };

	return sl_regcache_pin_part(cache, whole, whole, access, stats, pin);
}

int sl_regcache_pin_part(struct sl_regcache *cache, struct iovec part, struct iovec whole,
                         unsigned access, struct sl_stats *stats, struct sl_pin **pin)
{
	uintptr_t start = (uintptr_t)part.iov_base;
	struct sl_pin *found;
	int error = 0;

	if (wraps(cache, whole.iov_base, whole.iov_len))
		return -EFAULT;
	pthread_mutex_lock(&cache->lock);
	found = pin_of(sl_interval_covering(&cache->regions, start, start + part.iov_len, access));
	if (!found && part.iov_len)
		found = find_cached(cache, pages_of(cache, part), access);
	if (found) {
		if (!found->references++)
			sl_list_unlink(&found->lru);
		stats->reg_hits++;
		*pin = found;
	} else {
		stats->reg_misses++;
		error = miss(cache, pages_of(cache, whole), access, part.iov_len > 0, pin);
		if (!error)
			(*pin)->for_one_use = !(*pin)->cached;
	}
	pthread_mutex_unlock(&cache->lock);
	return error;
}

bool sl_regcache_in_region(struct sl_regcache *cache, struct iovec run, unsigned access)
{
	uintptr_t start = (uintptr_t)run.iov_base;
	bool found;

	pthread_mutex_lock(&cache->lock);
	found = sl_interval_covering(&cache->regions, start, start + run.iov_len, access);
	pthread_mutex_unlock(&cache->lock);
	return found;
}

bool sl_regcache_share(struct sl_regcache *cache, struct sl_pin *pin, struct iovec part)
{
	uintptr_t start = (uintptr_t)part.iov_base;
	bool shared;

	pthread_mutex_lock(&cache->lock);
	shared = pin->for_one_use && start >= pin->range.start &&
	         start + part.iov_len <= pin->range.end;
	pin->references += shared;
	pthread_mutex_unlock(&cache->lock);
	return shared;
}

void sl_regcache_release(struct sl_regcache *cache, struct sl_pin *pin)
{
	bool ended;

	pthread_mutex_lock(&cache->lock);
	ended = !--pin->references && !pin->cached;
	if (!pin->references && pin->cached)
		sl_list_append(&cache->lru, &pin->lru);
	pthread_mutex_unlock(&cache->lock);
	if (ended)
		destroy(cache, pin);
}

int sl_regcache_pin_region(struct sl_regcache *cache, void *start, size_t length, unsigned access,
                           struct sl_pin **pin)
{
	struct sl_extent extent = { (uintptr_t)start, (uintptr_t)start + length };
	int error;

	if (wraps(cache, start, length))
		return -EFAULT;
	pthread_mutex_lock(&cache->lock);
	error = create(cache, extent, access, pin);
	if (!error)
		sl_interval_insert(&cache->regions, &(*pin)->range);
	pthread_mutex_unlock(&cache->lock);
	return error;
}

void sl_regcache_release_region(struct sl_regcache *cache, struct sl_pin *pin)
{
	pthread_mutex_lock(&cache->lock);
	sl_interval_remove(&cache->regions, &pin->range);
	pthread_mutex_unlock(&cache->lock);
	sl_regcache_release(cache, pin);
}

const struct sl_keys *sl_pin_keys(const struct sl_pin *pin)
{
	return pin->keys;
}

/* The cache as a whole. */

/* Half of what may be locked is left for rings, vbufs and regions. */
static void choose_caps(struct sl_regcache *cache)
{
	const struct sl_config *config = &cache->env->config;
	struct sl_memory_limits limits = cache->env->system->memory_limits(cache->env->system);

	cache->lockable = limits.privileged ? UINT64_MAX : limits.locked;
	cache->most_entries = config->reg_cache_entries;
	cache->most_bytes = cache->lockable / 2 / SL_MAX(cache->domain->port_count, 1);
	cache->most_bytes = sl_config_or(config->reg_cache_bytes,
	                                 SL_MIN(cache->most_bytes, limits.physical / 4));
}

bool sl_regcache_was_refused(const struct sl_regcache *cache)
{
	return cache->most_bytes && cache->most_entries && !cache->enabled;
}

int sl_regcache_open(const struct sl_env *env, struct sl_domain *domain, struct sl_regcache **cache)
{
	struct sl_regcache *opened = sl_zalloc(env, sizeof(*opened));

	if (!opened)
		return -ENOMEM;
	opened->env = env;
	opened->domain = domain;
	opened->calls = sl_memory_calls(env);
	opened->page_size = (uintptr_t)sysconf(_SC_PAGESIZE);
	pthread_mutex_init(&opened->lock, NULL);
	sl_list_init(&opened->lru);
	choose_caps(opened);
	if (opened->most_bytes && opened->most_entries) {
		int error = opened->calls->open_watcher(&opened->watcher);

		opened->enabled = !error;
		if (error)
			sl_info(env, "running without a registration cache: %s",
			        sl_watcher_refusal(error));
	}
	*cache = opened;
	return 0;
}

void sl_regcache_close(struct sl_regcache *cache)
{
	sl_regcache_flush(cache);
	if (cache->enabled)
		cache->calls->close_watcher(&cache->watcher);
	pthread_mutex_destroy(&cache->lock);
	sl_free(cache->env, cache);
}

bool sl_regcache_keeps(const struct sl_regcache *cache)
{
	return cache->enabled;
}

bool sl_regcache_would_keep(struct sl_regcache *cache, const void *start)
{
	uintptr_t address = (uintptr_t)start;
	bool backing_off;

	if (!sl_regcache_keeps(cache))
		return false;
	pthread_mutex_lock(&cache->lock);
	backing_off = backoff_of(cache, address)->left &&
	              !sl_interval_overlapping(&cache->cached, address, address + 1) &&
	              backs_off(backoff_of(cache, address));
	pthread_mutex_unlock(&cache->lock);
	return !backing_off;
}

void sl_regcache_flush(struct sl_regcache *cache)
{
	pthread_mutex_lock(&cache->lock);
	evict(cache, UINT64_MAX);
	pthread_mutex_unlock(&cache->lock);
}

void sl_regcache_sweep(struct sl_regcache *cache)
{
	if (!cache->enabled || !cache->calls->is_behind(&cache->watcher))
		return;
	pthread_mutex_lock(&cache->lock);
	invalidate_changed(cache);
	pthread_mutex_unlock(&cache->lock);
}
