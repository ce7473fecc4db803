/* fake_adapter.c: takes the place of the verbs device's registration calls at link time. */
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

struct sl_verbs adapter;
struct unit_env unit;
struct sl_regcache *cache;
size_t page;

unsigned sl_verbs_port_count(__attribute__((unused)) const struct sl_verbs *verbs)
{
	return 1;
}

enum sl_atomicity sl_verbs_atomicity(const struct sl_verbs *verbs)
{
	return verbs->atomicity;
}

/* Whole pages are registered, and their first word may lie outside any object. */
__attribute__((no_sanitize("address"))) int sl_verbs_register(struct sl_verbs *verbs, void *start,
                                                              size_t length, unsigned access,
                                                              struct sl_keys **keys)
{
	struct registration *registration;

	if (verbs->error)
		return verbs->error;
	if (verbs->bytes + length > verbs->most_bytes)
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
	verbs->last_access = access;
	verbs->regions++;
	verbs->bytes += length;
	*keys = &registration->keys;
	return 0;
}

bool sl_verbs_pins_pages(__attribute__((unused)) const struct sl_keys *keys)
{
	return !adapter.on_demand;
}

void sl_verbs_deregister(struct sl_verbs *verbs, struct sl_keys *keys)
{
	struct registration *registration = SL_OWNER(keys, struct registration, keys);

	verbs->regions--;
	verbs->bytes -= registration->length;
	free(registration);
}

uint32_t word_at_registration(const struct sl_pin *pin)
{
	return sl_pin_keys(pin)->lkey[0];
}

void open_cache(bool watched, const char *const *settings)
{
	page = (size_t)sysconf(_SC_PAGESIZE);
	adapter = (struct sl_verbs){ .most_bytes = SIZE_MAX };
	assert_int_equal(unit_env_init(&unit, settings), 0);
	if (watched) {
		unit.system.memory = NULL;
		unit.system.memory_limits = sl_linux.memory_limits;
	}
	assert_int_equal(sl_regcache_open(&unit.env, &adapter, &cache), 0);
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
