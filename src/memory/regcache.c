/* regcache.c: finds, makes, evicts and invalidates registrations.
 *
 * Invariant: a registration is in `kept` only if its pages were watched before it was made, and it
 * serves a look-up only after the watcher has checked the pages and the log is read to its end.
 *
 * A registration covers the pages asked for and no more. The caller is using those, so they cannot
 * change during a miss. Others can: the kernel reports MADV_DONTNEED before it drops them.
 */
#include "memory/regcache.h"

#include <errno.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/list.h"
#include "memory/monitor.h"
#include "memory/ranges.h"

#define WRITING (SL_ACCESS_LOCAL_WRITE | SL_ACCESS_REMOTE_WRITE | SL_ACCESS_REMOTE_ATOMIC)

/* Marks cost the program a fault for each page that it then writes, which this many hits repay. */
#define HITS_TO_REPAY 8
#define LONGEST_REST 1024
#define REST_BITS 12

/* Each time that a buffer is marked, it must miss more often before it is marked again. Enough
 * hits, or an event that takes its pages, let it start afresh. */
struct rest {
	uint16_t left, next;
};

struct sl_pin {
	struct sl_range range;
	struct sl_keys *keys;
	size_t holds;
	uint64_t hits;
	bool marked;
	bool kept;           /* otherwise it ends with its last hold */
	struct sl_list idle; /* while kept and not held */
};

struct sl_regcache {
	const struct sl_env *env;
	struct sl_verbs *verbs;
	uintptr_t page_size;
	uint64_t most_bytes, most_entries, lockable;
	bool keeps, watching;

	pthread_mutex_t lock;
	struct sl_ranges regions, kept;
	struct sl_list idle;     /* least recently used first */
	uint64_t bytes, entries; /* of `kept` */
	struct sl_watcher watcher;
	struct rest rests[1 << REST_BITS]; /* by the first page's hash; collisions only cost time */
};

static struct sl_pin *pin_of(struct sl_range *range)
{
	return range ? SL_OWNER(range, struct sl_pin, range) : NULL;
}

static size_t length_of(const struct sl_pin *pin)
{
	return pin->range.end - pin->range.start;
}

/* Buffers that the program writes between transfers. */

static struct rest *rest_of(struct sl_regcache *cache, uintptr_t address)
{
	uint64_t page = address & -cache->page_size;

	return &cache->rests[page * UINT64_C(0x9e3779b97f4a7c15) >> (64 - REST_BITS)];
}

static void lengthen_rest(struct rest *rest)
{
	rest->left = rest->next;
	rest->next = (uint16_t)SL_MIN(4 * SL_MAX(rest->next, 1), LONGEST_REST);
}

static void end_rests(struct rest *rest)
{
	*rest = (struct rest){ 0 };
}

/* Counts one use. */
static bool is_resting(struct rest *rest)
{
	if (!rest->left)
		return false;
	rest->left--;
	return true;
}

/* Dropping registrations. */

static void destroy(struct sl_regcache *cache, struct sl_pin *pin)
{
	sl_verbs_deregister(cache->verbs, pin->keys);
	sl_free(cache->env, pin);
}

static void forget(struct sl_regcache *cache, struct sl_pin *pin)
{
	sl_ranges_remove(&cache->kept, &pin->range);
	cache->bytes -= length_of(pin);
	cache->entries--;
	pin->kept = false;
	if (!pin->holds) {
		sl_list_remove(&pin->idle);
		destroy(cache, pin);
	}
}

/* Evicts until `bytes` have been freed or nothing is idle, and returns whether any were. */
static bool evict(struct sl_regcache *cache, uint64_t bytes)
{
	uint64_t before = cache->bytes;
	struct sl_list *oldest;

	while (before - cache->bytes < bytes && (oldest = sl_list_pop(&cache->idle)))
		forget(cache, SL_OWNER(oldest, struct sl_pin, idle));
	return cache->bytes != before;
}

static void forget_overlapping(struct sl_regcache *cache, struct sl_change change)
{
	struct sl_range *stale;

	while ((stale = sl_ranges_overlapping(&cache->kept, change.extent.start,
	                                      change.extent.end))) {
		if (!change.only_marked)
			end_rests(rest_of(cache, stale->start));
		forget(cache, pin_of(stale));
	}
}

/* Returns whether any registration was forgotten. */
static bool forget_changed(struct sl_regcache *cache)
{
	uint64_t before = cache->entries;
	struct sl_change change;

	while (cache->watching && sl_watcher_next(&cache->watcher, &change))
		forget_overlapping(cache, change);
	return cache->entries != before;
}

/* Finding registrations. */

static struct sl_pin *find_kept(struct sl_regcache *cache, struct sl_extent pages, unsigned access)
{
	enum sl_verdict verdict;
	struct sl_pin *pin;

	forget_changed(cache);
	pin = pin_of(sl_ranges_covering(&cache->kept, pages.start, pages.end, access));
	if (!pin || !cache->watching)
		return pin;
	verdict = sl_watcher_check(&cache->watcher, pages, pin->marked);
	if (verdict == SL_SUSPECT)
		forget_overlapping(cache,
		                   (struct sl_change){ .extent = pages, .only_marked = true });
	if (verdict != SL_AS_LOGGED || forget_changed(cache))
		return NULL;
	if (++pin->hits == HITS_TO_REPAY)
		end_rests(rest_of(cache, pin->range.start));
	return pin;
}

/* Making registrations. */

/* The caller copies what cannot be registered, so memory that would fault must be told apart. */
static int explain_failure(const struct sl_regcache *cache, const struct sl_range *range, int error)
{
	const struct sl_system *system = cache->env->system;
	struct sl_mapping whole;

	if (!system->is_mapped(system, (void *)range->start, range->end - range->start))
		return -EFAULT;
	if (error != -EFAULT)
		return error;
	if (!system->simulated &&
	    !sl_mappings_around((struct sl_extent){ range->start, range->end }, &whole) &&
	    !(range->rights & WRITING ? whole.writable : whole.readable))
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
		error = sl_verbs_register(cache->verbs, start, length, pin->range.rights,
		                          &pin->keys);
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
		.range = { .start = extent.start, .end = extent.end, .rights = access }, .holds = 1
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
	if (!cache->keeps || pages.end - pages.start > cache->most_bytes)
		return SL_UNWATCHED;
	if (!cache->watching)
		return SL_WATCHED;
	if (is_resting(rest_of(cache, pages.start)) || !sl_watcher_settled(&cache->watcher))
		return SL_UNWATCHED;
	forget_changed(cache);
	return sl_watcher_add(&cache->watcher, pages);
}

static SL_NOINLINE int miss(struct sl_regcache *cache, struct sl_extent pages, unsigned access,
                            bool may_keep, struct sl_pin **pin)
{
	size_t length = pages.end - pages.start;
	enum sl_watch watched = may_keep ? watch(cache, pages) : SL_UNWATCHED;
	bool keep = watched != SL_UNWATCHED && make_room(cache, length);
	/* Registering for writing clears marks, also on pages that other registrations share. */
	bool were_marked = keep && watched == SL_WATCHED_IF_MARKED && sl_watcher_marked(pages);
	int error = create(cache, pages, access, pin);

	if (error || !keep)
		return error;
	(*pin)->marked = watched == SL_WATCHED_IF_MARKED && sl_verbs_pins_pages((*pin)->keys);
	if ((*pin)->marked && !were_marked)
		lengthen_rest(rest_of(cache, pages.start));
	if ((*pin)->marked && !sl_watcher_mark(pages, were_marked))
		return 0;
	/* What watching and marking have logged concerns older registrations only. */
	forget_changed(cache);
	(*pin)->kept = true;
	sl_ranges_insert(&cache->kept, &(*pin)->range);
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
	found = pin_of(sl_ranges_covering(&cache->regions, start, start + part.iov_len, access));
	if (!found && part.iov_len)
		found = find_kept(cache, pages_of(cache, part), access);
	if (found) {
		if (!found->holds++)
			sl_list_unlink(&found->idle);
		stats->reg_hits++;
		*pin = found;
	} else {
		stats->reg_misses++;
		error = miss(cache, pages_of(cache, whole), access, part.iov_len > 0, pin);
	}
	pthread_mutex_unlock(&cache->lock);
	return error;
}

void sl_regcache_release(struct sl_regcache *cache, struct sl_pin *pin)
{
	bool ended;

	pthread_mutex_lock(&cache->lock);
	ended = !--pin->holds && !pin->kept;
	if (!pin->holds && pin->kept)
		sl_list_append(&cache->idle, &pin->idle);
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
		sl_ranges_insert(&cache->regions, &(*pin)->range);
	pthread_mutex_unlock(&cache->lock);
	return error;
}

void sl_regcache_release_region(struct sl_regcache *cache, struct sl_pin *pin)
{
	pthread_mutex_lock(&cache->lock);
	sl_ranges_remove(&cache->regions, &pin->range);
	pthread_mutex_unlock(&cache->lock);
	sl_regcache_release(cache, pin);
}

const struct sl_keys *sl_pin_keys(const struct sl_pin *pin)
{
	return pin->keys;
}

/* The cache as a whole. */

static uint64_t locked_memory_limit(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct capabilities[_LINUX_CAPABILITY_U32S_3] = { 0 };
	struct rlimit limit;

	if (!syscall(SYS_capget, &header, capabilities) &&
	    capabilities[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK))
		return UINT64_MAX;
	return getrlimit(RLIMIT_MEMLOCK, &limit) ? UINT64_MAX : limit.rlim_cur;
}

/* Half of what may be locked is left for rings, vbufs and regions. */
static void choose_caps(struct sl_regcache *cache)
{
	const struct sl_config *config = &cache->env->config;
	uint64_t memory = 1024 * SL_MIB;

	cache->lockable = UINT64_MAX;
	if (!cache->env->system->simulated) {
		memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * cache->page_size;
		cache->lockable = locked_memory_limit();
	}
	cache->most_entries = config->reg_cache_entries;
	cache->most_bytes = cache->lockable / 2 / SL_MAX(sl_verbs_port_count(cache->verbs), 1);
	cache->most_bytes =
		sl_config_or(config->reg_cache_bytes, SL_MIN(cache->most_bytes, memory / 4));
}

int sl_regcache_open(const struct sl_env *env, struct sl_verbs *verbs, struct sl_regcache **cache)
{
	struct sl_regcache *opened = sl_zalloc(env, sizeof(*opened));

	if (!opened)
		return -ENOMEM;
	opened->env = env;
	opened->verbs = verbs;
	opened->page_size = (uintptr_t)sysconf(_SC_PAGESIZE);
	pthread_mutex_init(&opened->lock, NULL);
	sl_list_init(&opened->idle);
	choose_caps(opened);
	opened->keeps = opened->most_bytes && opened->most_entries;
	if (opened->keeps && !env->system->simulated) {
		int error = sl_watcher_open(&opened->watcher);

		opened->keeps = opened->watching = !error;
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
	if (cache->watching)
		sl_watcher_close(&cache->watcher);
	pthread_mutex_destroy(&cache->lock);
	sl_free(cache->env, cache);
}

bool sl_regcache_keeps(const struct sl_regcache *cache)
{
	return cache->keeps;
}

bool sl_regcache_would_keep(struct sl_regcache *cache, const void *start)
{
	uintptr_t address = (uintptr_t)start;
	bool resting;

	if (!cache->watching)
		return cache->keeps;
	pthread_mutex_lock(&cache->lock);
	resting = rest_of(cache, address)->left &&
	          !sl_ranges_overlapping(&cache->kept, address, address + 1) &&
	          is_resting(rest_of(cache, address));
	pthread_mutex_unlock(&cache->lock);
	return !resting;
}

void sl_regcache_flush(struct sl_regcache *cache)
{
	pthread_mutex_lock(&cache->lock);
	evict(cache, UINT64_MAX);
	pthread_mutex_unlock(&cache->lock);
}

void sl_regcache_sweep(struct sl_regcache *cache)
{
	if (!cache->watching || !sl_watcher_behind(&cache->watcher))
		return;
	pthread_mutex_lock(&cache->lock);
	forget_changed(cache);
	pthread_mutex_unlock(&cache->lock);
}
