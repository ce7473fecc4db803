/* fake_adapter.c: a device that only registers memory. */
#include "fake_adapter.h"

#include <sys/mman.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

struct registration {
	struct sl_keys keys;
	size_t length;
};

struct fake_adapter adapter;
struct unit_env unit;
struct sl_regcache *cache;
size_t page;

static enum sl_atomicity atomicity(__attribute__((unused)) struct sl_domain *domain)
{
	return adapter.atomicity;
}

/* Whole pages are registered, and their first word may lie outside any object. */
__attribute__((no_sanitize("address"))) static int
register_memory(__attribute__((unused)) struct sl_domain *domain, void *start, size_t length,
                unsigned access, struct sl_keys **keys)
{
	struct registration *registration;

	if (adapter.error)
		return adapter.error;
	if (adapter.bytes + length > adapter.most_bytes)
		return -ENOMEM;
	registration = calloc(1, sizeof(*registration));
	if (!registration)
		return -ENOMEM;
	/* Pinning takes the faults that the access would. */
	if (!adapter.on_demand)
		madvise((void *)((uintptr_t)start & -page), length,
		        access & SL_ACCESS_LOCAL_WRITE ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
	registration->keys.lkey[0] = *(const uint32_t *)start;
	registration->length = length;
	adapter.last_access = access;
	adapter.regions++;
	adapter.bytes += length;
	*keys = &registration->keys;
	return 0;
}

static bool pins_pages(__attribute__((unused)) const struct sl_keys *keys)
{
	return !adapter.on_demand;
}

static void deregister_memory(__attribute__((unused)) struct sl_domain *domain,
                              struct sl_keys *keys)
{
	struct registration *registration = SL_OWNER(keys, struct registration, keys);

	adapter.regions--;
	adapter.bytes -= registration->length;
	free(registration);
}

static const struct sl_device device = { .caps = SL_CAP_RDMA,
	                                 .register_memory = register_memory,
	                                 .deregister_memory = deregister_memory,
	                                 .pins_pages = pins_pages,
	                                 .atomicity = atomicity };

uint32_t word_at_registration(const struct sl_pin *pin)
{
	return sl_pin_keys(pin)->lkey[0];
}

void open_cache(bool watched, const char *const *settings)
{
	page = (size_t)sysconf(_SC_PAGESIZE);
	adapter = (struct fake_adapter){ .domain = { &device, 1 }, .most_bytes = SIZE_MAX };
	assert_int_equal(unit_env_init(&unit, settings), 0);
	if (watched) {
		unit.system.memory = NULL;
		unit.system.memory_limits = sl_linux.memory_limits;
	}
	assert_int_equal(sl_regcache_open(&unit.env, &adapter.domain, &cache), 0);
}

void close_cache(void)
{
	sl_regcache_close(cache);
	assert_int_equal(adapter.regions, 0);
}

char *map_pages(size_t count)
{
	char *start = mmap(NULL, (count + 2) * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_int_equal(mprotect(start + page, count * page, PROT_READ | PROT_WRITE), 0);
	return start + page;
}

void unmap_pages(char *start, size_t count)
{
	assert_int_equal(munmap(start - page, (count + 2) * page), 0);
}

bool hits(const void *start, size_t length, unsigned access)
{
	struct sl_stats stats = { 0 };
	struct sl_pin *pin;

	assert_int_equal(sl_regcache_pin(cache, start, length, access, &stats, &pin), 0);
	assert_int_equal(stats.reg_hits + stats.reg_misses, 1);
	sl_regcache_release(cache, pin);
	return stats.reg_hits;
}

bool kernel_can_watch(void)
{
	struct sl_watcher watcher;
	int error = sl_memory_linux.open_watcher(&watcher);

	if (error)
		puts(sl_watcher_refusal(error));
	else
		sl_memory_linux.close_watcher(&watcher);
	return !error;
}
