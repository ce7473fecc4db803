/* region.c: registering, allocating, finding and closing regions. */
#include "rma/region.h"

#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#include "memory/kind.h"
#include "rma/atomic.h"

#define KNOWN_ACCESS                                                             \
	(SLUICE_READ | SLUICE_WRITE | SLUICE_REMOTE_READ | SLUICE_REMOTE_WRITE | \
	 SLUICE_LOCKED_ATOMICS | SLUICE_GPU)

struct sl_regions {
	const struct sl_env *env;
	struct sl_regcache *cache;
	struct sl_domain *heap, *adapters; /* or NULL */
	uint8_t adapter; /* SL_RMA_ADAPTER_MAY and _MUST, for regions that it can write */
	size_t page_size;
	atomic_flag told_of_refusal;

	pthread_rwlock_t lock;
	struct sluice_region **table;
	uint32_t capacity, first_free, generation;
	struct sl_list counters;
};

int sl_regions_open(const struct sl_env *env, const struct sl_domains *domains,
                    struct sl_regcache *cache, struct sl_regions **regions)
{
	enum sl_atomicity atomicity = sl_domains_atomicity(domains);
	struct sl_regions *opened = sl_zalloc(env, sizeof(*opened));
	pthread_rwlockattr_t attr;

	if (!opened)
		return -ENOMEM;
	opened->env = env;
	opened->cache = cache;
	opened->heap = sl_domain_with(domains, SL_CAP_MAPPED);
	opened->adapters = sl_domain_with(domains, SL_CAP_RDMA);
	if (env->config.atomics == SL_ATOMICS_ADAPTER)
		opened->adapter = SL_RMA_ADAPTER_MAY | SL_RMA_ADAPTER_MUST;
	else if (env->config.atomics == SL_ATOMICS_AUTO && atomicity == SL_ATOMIC_GLOBAL)
		opened->adapter = SL_RMA_ADAPTER_MAY;
	opened->page_size = (size_t)sysconf(_SC_PAGESIZE);
	/* One process's keys are then unlikely to be valid in another. */
	opened->generation = (uint32_t)sl_random(env);
	sl_list_init(&opened->counters);
	pthread_rwlockattr_init(&attr);
	pthread_rwlockattr_setkind_np(&attr, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
	pthread_rwlock_init(&opened->lock, &attr);
	pthread_rwlockattr_destroy(&attr);
	*regions = opened;
	return 0;
}

void sl_regions_close(struct sl_regions *regions)
{
	if (!regions)
		return;
	for (uint32_t i = 0; i < regions->capacity; i++)
		if (regions->table[i])
			sl_region_close(regions->table[i]);
	pthread_rwlock_destroy(&regions->lock);
	sl_free(regions->env, regions->table);
	sl_free(regions->env, regions);
}

size_t sl_regions_atomic_max(const struct sl_regions *regions, uint32_t op, uint32_t type)
{
	size_t size = sl_atomic_size(op, type);

	if (regions->adapter & SL_RMA_ADAPTER_MUST)
		return sl_atomic_suits_adapter(op, type, size);
	return size ? SL_ATOMIC_MAX >> __builtin_ctzl(size) : 0;
}

void sl_regions_join(struct sl_regions *regions, struct sl_close_counter *counter)
{
	pthread_rwlock_wrlock(&regions->lock);
	sl_list_append(&regions->counters, &counter->node);
	pthread_rwlock_unlock(&regions->lock);
}

void sl_regions_leave(struct sl_regions *regions, struct sl_close_counter *counter)
{
	pthread_rwlock_wrlock(&regions->lock);
	sl_list_remove(&counter->node);
	pthread_rwlock_unlock(&regions->lock);
}

/* The memory of allocated regions. */

static int take_memory(struct sluice_region *region)
{
	const struct sl_regions *regions = region->regions;
	const struct sl_system *system = regions->env->system;
	struct sl_domain *heap = regions->heap;

	if (region->length / regions->page_size >= (size_t)sysconf(_SC_PHYS_PAGES))
		return -ENOMEM;
	if (heap) {
		int error =
			heap->ops->heap_alloc(heap, sl_region_span(region->length, region->flags),
		                              &region->base, &region->heap_offset);

		region->flags |= error ? 0 : SL_RMA_IN_HEAP;
		return error;
	}
	region->base = system->alloc(system, region->length, regions->page_size);
	if (!region->base)
		return -ENOMEM;
	memset(region->base, 0, region->length);
	return 0;
}

static void destroy(struct sluice_region *region)
{
	struct sl_regions *regions = region->regions;

	if (region->gpu) {
		sl_gpu_deregister(regions->env, regions->adapters, &region->gpu->registration);
		pthread_mutex_destroy(&region->gpu->lock);
		sl_free(regions->env, region->gpu);
	}
	if (region->pin)
		sl_regcache_release_region(regions->cache, region->pin);
	if (region->flags & SL_RMA_IN_HEAP)
		regions->heap->ops->heap_free(regions->heap, region->base,
		                              sl_region_span(region->length, region->flags),
		                              region->heap_offset);
	else if (region->allocated && !regions->heap)
		sl_free(regions->env, region->base);
	sl_free(regions->env, region);
}

/* Opening and closing. */

/* An adapter takes no lock, and a region that nobody may write needs none. */
static bool is_locked(const struct sl_regions *regions, uint32_t access)
{
	return access & SLUICE_LOCKED_ATOMICS && access & SLUICE_REMOTE_WRITE &&
	       !(regions->adapter & SL_RMA_ADAPTER_MUST);
}

/* The kernel frees it if a peer on the node dies with it. */
static void make_lock(struct sluice_region *region)
{
	pthread_mutexattr_t attr;

	region->lock = region->flags & SL_RMA_IN_HEAP
	                       ? sl_region_lock_in(region->base, region->length)
	                       : &region->own_lock;
	pthread_mutexattr_init(&attr);
	pthread_mutexattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(region->lock, &attr);
	pthread_mutexattr_destroy(&attr);
}

/* An adapter's atomic always reads, so it needs both rights, unless it is the only way. */
static uint8_t adapter_atomics(const struct sl_regions *regions, uint32_t access)
{
	bool may_read = access & SLUICE_REMOTE_READ || regions->adapter & SL_RMA_ADAPTER_MUST;

	return access & SLUICE_REMOTE_WRITE && may_read && !is_locked(regions, access)
	               ? regions->adapter
	               : 0;
}

/* Local use brings no remote right. A rendezvous that needs one registers its own buffer. */
static unsigned adapter_access(const struct sl_regions *regions, uint32_t access)
{
	unsigned rights = 0;

	if (access & (SLUICE_READ | SLUICE_REMOTE_WRITE))
		rights |= SL_ACCESS_LOCAL_WRITE;
	if (access & SLUICE_REMOTE_READ)
		rights |= SL_ACCESS_REMOTE_READ;
	if (access & SLUICE_REMOTE_WRITE)
		rights |= SL_ACCESS_REMOTE_WRITE;
	if (adapter_atomics(regions, access))
		rights |= SL_ACCESS_REMOTE_ATOMIC;
	return rights;
}

static int pin(struct sluice_region *region, uint32_t access)
{
	struct sl_regions *regions = region->regions;
	int error = sl_regcache_pin_region(regions->cache, region->base, region->length,
	                                   adapter_access(regions, access), &region->pin);

	/* MPIs ask for every right, even on constants. */
	if (error == -EFAULT && access & (SLUICE_READ | SLUICE_REMOTE_WRITE)) {
		access &= SLUICE_WRITE | SLUICE_REMOTE_READ;
		region->flags &= (uint8_t)~SL_RMA_WRITE;
		error = sl_regcache_pin_region(regions->cache, region->base, region->length,
		                               adapter_access(regions, access), &region->pin);
	}
	if (!error) {
		region->flags |= SL_RMA_REGISTERED | adapter_atomics(regions, access);
		return 0;
	}
	region->pin = NULL;
	if (error == -EFAULT || regions->adapter & SL_RMA_ADAPTER_MUST)
		return error;
	if (!atomic_flag_test_and_set(&regions->told_of_refusal))
		sl_warn(regions->env,
		        "the adapter refused a region of %zu bytes (%s), so peers reach it by "
		        "messages, which is slower; check 'ulimit -l'",
		        region->length, strerror(-error));
	return 0;
}

static int grow(struct sl_regions *regions)
{
	uint32_t capacity = 2 * regions->capacity + 16;
	struct sluice_region **table =
		capacity > INT32_MAX
			? NULL
			: sl_grow(regions->env, regions->table, regions->capacity * sizeof(*table),
	                          capacity * sizeof(*table));

	if (!table)
		return -ENOMEM;
	regions->table = table;
	regions->capacity = capacity;
	return 0;
}

/* Takes the lowest free place, which keeps the origins' caches small. */
static int insert(struct sluice_region *region)
{
	struct sl_regions *regions = region->regions;
	int error = 0;

	pthread_rwlock_wrlock(&regions->lock);
	while (regions->first_free < regions->capacity && regions->table[regions->first_free])
		regions->first_free++;
	if (regions->first_free == regions->capacity)
		error = grow(regions);
	if (!error) {
		regions->generation = regions->generation % UINT32_MAX + 1;
		region->key = (uint64_t)regions->generation << 32 | regions->first_free;
		regions->table[regions->first_free] = region;
	}
	pthread_rwlock_unlock(&regions->lock);
	return error;
}

/* Virtual memory may go on past the allocation that the driver names. */
static int find_memory(struct sluice_region *region, uint32_t access)
{
	const struct sl_env *env = region->regions->env;
	uintptr_t start = (uintptr_t)region->base;
	struct sl_gpu_memory memory = { .kind = SL_GPU_HOST };

	if (region->length > UINTPTR_MAX - start)
		return -EFAULT;
	if (access & SLUICE_GPU && sl_gpu_classify(env, region->base, &memory))
		return -EIO;
	if (memory.kind == SL_GPU_HOST)
		return env->system->is_mapped(env->system, region->base, region->length) ? 0
		                                                                         : -EFAULT;
	if (memory.kind == SL_GPU_PLAIN && start + region->length > memory.base + memory.size)
		return -EFAULT;
	region->gpu = sl_zalloc(env, sizeof(*region->gpu));
	if (!region->gpu)
		return -ENOMEM;
	region->gpu->memory = memory;
	region->flags &= (uint8_t)~SL_RMA_LOCKED;
	pthread_mutex_init(&region->gpu->lock, NULL);
	return 0;
}

static int open_region(struct sl_regions *regions, void *base, size_t length, uint32_t access,
                       bool allocate, struct sluice_region **opened)
{
	struct sluice_region *region;
	int error = 0;

	if (access & ~KNOWN_ACCESS || (allocate && (!length || access & SLUICE_GPU)))
		return -EINVAL;
	region = sl_alloc(regions->env, sizeof(*region));
	if (!region)
		return -ENOMEM;
	*region = (struct sluice_region){
		.regions = regions,
		.base = base,
		.length = length,
		.allocated = allocate,
		.flags = (access & SLUICE_REMOTE_READ ? SL_RMA_READ : 0) |
		         (access & SLUICE_REMOTE_WRITE ? SL_RMA_WRITE : 0) |
		         (is_locked(regions, access) ? SL_RMA_LOCKED : 0),
	};
	if (allocate)
		error = take_memory(region);
	else if (length)
		error = find_memory(region, access);
	if (!error && region->flags & SL_RMA_LOCKED)
		make_lock(region);
	if (!error && regions->cache && length && !region->gpu)
		error = pin(region, access);
	region->examined = allocate || region->pin || region->gpu || !length;
	if (!error)
		error = insert(region);
	if (error)
		destroy(region);
	else
		*opened = region;
	return error;
}

int sl_region_open(struct sl_regions *regions, void *base, size_t length, uint32_t access,
                   bool allocate, struct sluice_region **region)
{
	int error = open_region(regions, base, length, access, allocate, region);

	if (error)
		sl_error(regions->env, "cannot %s a region of %zu bytes: %s",
		         allocate ? "allocate" : "register", length,
		         error == -EINVAL   ? "its access holds an unknown flag, or it is empty"
		         : error == -EIO    ? "the GPU's driver has failed"
		         : error == -EFAULT ? "part of it is not mapped, or cannot be read"
		                            : "no room; check the job's memory, 'ulimit -l', "
		                              "'ulimit -v' and 'ulimit -f'");
	return error;
}

void sl_region_close(struct sluice_region *region)
{
	struct sl_regions *regions = region->regions;
	uint32_t index = (uint32_t)region->key;

	pthread_rwlock_wrlock(&regions->lock);
	regions->table[index] = NULL;
	regions->first_free = SL_MIN(regions->first_free, index);
	if (region->cached_on_node)
		sl_list_each (node, &regions->counters)
			atomic_fetch_add(SL_OWNER(node, struct sl_close_counter, node)->count, 1);
	pthread_rwlock_unlock(&regions->lock);
	destroy(region);
}

/* Finding. */

/* Drops the rights that the pages lack, so that a peer's access cannot crash this process. It waits
 * for the first access, since most regions never see one. */
static SL_COLD void examine(struct sluice_region *region)
{
	struct sl_memory_kind kind;

	if (!sl_memory_kind_of(region->regions->env, region->base, region->length, &kind))
		region->flags &= (uint8_t) ~((kind.readable ? 0 : SL_RMA_READ) |
		                             (kind.writable ? 0 : SL_RMA_WRITE));
	region->examined = true;
}

struct sluice_region *sl_region_hold(struct sl_regions *regions, uint64_t key, bool serial,
                                     struct sl_region_info *info)
{
	struct sluice_region *region;

	pthread_rwlock_rdlock(&regions->lock);
	region = (uint32_t)key < regions->capacity ? regions->table[(uint32_t)key] : NULL;
	if (!region || region->key != key) {
		pthread_rwlock_unlock(&regions->lock);
		return NULL;
	}
	if (sl_unlikely(!region->examined))
		examine(region);
	*info = (struct sl_region_info){ .key = key,
		                         .address = (uintptr_t)region->base,
		                         .length = region->length,
		                         .mapping = region->gpu ? NULL : region->base,
		                         .lock = region->lock,
		                         .flags = region->flags,
		                         .on_gpu = region->gpu,
		                         .gpu = region->gpu };
	if (serial)
		info->flags = (info->flags & ~(SL_RMA_ADAPTER_MAY | SL_RMA_ADAPTER_MUST)) |
		              SL_RMA_OWNER_ONLY;
	if (region->pin && info->flags & (SL_RMA_READ | SL_RMA_WRITE))
		memcpy(info->rkey, sl_pin_keys(region->pin)->rkey, sizeof(info->rkey));
	return region;
}

const struct sl_wire_gpu *sl_region_share(struct sluice_region *region, bool on_node,
                                          struct sl_region_info *info)
{
	const struct sl_regions *regions = region->regions;
	const struct sl_env *env = regions->env;
	struct sl_region_gpu *gpu = region->gpu;
	struct sl_extent range = { info->address, info->address + info->length };
	unsigned access = (info->flags & SL_RMA_READ ? SL_ACCESS_REMOTE_READ : 0) |
	                  (info->flags & SL_RMA_WRITE ? SL_ACCESS_REMOTE_WRITE : 0);
	const char *why = NULL;
	bool offered;

	if (gpu->memory.kind != SL_GPU_PLAIN || !access)
		return NULL;
	pthread_mutex_lock(&gpu->lock);
	if (on_node && env->config.gpu_ipc && !gpu->offer_sought) {
		gpu->offer_sought = true;
		gpu->offered = sl_gpu_describe(env, &gpu->memory, &gpu->offer, &why);
	}
	if (!on_node && env->config.gpu_direct && regions->adapters && !gpu->registration_sought) {
		gpu->registration_sought = true;
		sl_gpu_register(env, regions->adapters, &gpu->memory, range, access,
		                &gpu->registration, &why);
	}
	if (!on_node && gpu->registration.keys) {
		info->flags |= SL_RMA_REGISTERED;
		memcpy(info->rkey, gpu->registration.keys->rkey, sizeof(info->rkey));
	}
	offered = on_node && gpu->offered;
	pthread_mutex_unlock(&gpu->lock);
	if (why)
		sl_info(env,
		        "a region on a GPU cannot be shown to %s (%s), so it is reached by "
		        "messages; "
		        "'sluice-info --check' says more",
		        on_node ? "the node's peers" : "the adapter", why);
	return offered ? &gpu->offer : NULL;
}

void sl_region_release(struct sluice_region *region)
{
	pthread_rwlock_unlock(&region->regions->lock);
}
