/* Checks the registration cache's hits, caps, regions and errors, where mappings never change. */
#include "fake_adapter.h"

#include <sys/mman.h>

#define PAGES 64

static struct sl_stats stats;
static char *memory;

static void begin(const char *const *settings)
{
	open_cache(false, settings);
	memory = map_pages(PAGES);
}

static void end(void)
{
	close_cache();
	unmap_pages(memory, PAGES);
}

static bool page_hits(size_t index)
{
	return hits(memory + index * page, page, 0);
}

static struct sl_pin *hold(size_t index)
{
	struct sl_pin *pin;

	assert_int_equal(sl_regcache_pin(cache, memory + index * page, 1, 0, &stats, &pin), 0);
	return pin;
}

static int pin_error(const void *start, size_t length, unsigned access)
{
	struct sl_pin *pin;

	return sl_regcache_pin(cache, start, length, access, &stats, &pin);
}

UNIT_TEST(a_hit_covers_the_range_and_the_access)
{
	begin(NULL);
	assert_false(hits(memory + page + 10, page, SL_ACCESS_REMOTE_READ));
	assert_int_equal(adapter.bytes, 2 * page);
	assert_true(hits(memory + page, 2 * page, SL_ACCESS_REMOTE_READ));
	assert_true(hits(memory + 2 * page, 1, 0));
	assert_false(hits(memory + page - 1, 2, 0));
	assert_false(hits(memory + page, 2 * page + 1, 0));
	assert_false(hits(memory + page, 1, SL_ACCESS_LOCAL_WRITE));
	end();
}

UNIT_TEST(the_least_recently_used_goes_first)
{
	begin(UNIT_SETTINGS("SLUICE_REG_CACHE_ENTRIES=3"));
	assert_false(page_hits(0) || page_hits(1) || page_hits(2));
	assert_true(page_hits(0));
	assert_false(page_hits(3));
	assert_true(page_hits(0) && page_hits(2) && page_hits(3));
	for (size_t i = 4; i < PAGES; i++) {
		assert_false(page_hits(i));
		assert_int_equal(adapter.regions, 3);
	}
	end();
}

UNIT_TEST(bytes_are_capped)
{
	char setting[64];

	snprintf(setting, sizeof(setting), "SLUICE_REG_CACHE_BYTES=%ld", 4 * sysconf(_SC_PAGESIZE));
	begin(UNIT_SETTINGS(setting));
	assert_false(page_hits(0) || page_hits(1) || hits(memory + 8 * page, 3 * page, 0));
	assert_int_equal(adapter.bytes, 4 * page);
	/* What could never fit is not kept, and drives nothing out. */
	assert_false(hits(memory + 16 * page, 5 * page, 0));
	assert_int_equal(adapter.bytes, 4 * page);
	assert_true(page_hits(1) && page_hits(9));
	end();
}

UNIT_TEST(a_cap_of_zero_keeps_nothing)
{
	const char *const caps[] = { "SLUICE_REG_CACHE_BYTES=0", "SLUICE_REG_CACHE_ENTRIES=0" };

	for (size_t i = 0; i < SL_COUNT(caps); i++) {
		begin(UNIT_SETTINGS(caps[i]));
		assert_false(sl_regcache_keeps(cache) || page_hits(0));
		assert_int_equal(adapter.regions, 0);
		end();
	}
}

UNIT_TEST(what_is_held_is_never_dropped)
{
	struct sl_pin *first, *again, *second;

	begin(UNIT_SETTINGS("SLUICE_REG_CACHE_ENTRIES=1"));
	first = hold(0);
	again = hold(0);
	second = hold(1);
	sl_regcache_release(cache, again);
	sl_regcache_flush(cache);
	assert_int_equal(adapter.regions, 2);
	sl_regcache_release(cache, second);
	sl_regcache_release(cache, first);
	assert_int_equal(adapter.regions, 1);
	sl_regcache_flush(cache);
	assert_int_equal(adapter.regions, 0);
	end();
}

UNIT_TEST(a_refusal_evicts_just_enough)
{
	begin(NULL);
	adapter.most_bytes = 4 * page;
	assert_false(page_hits(0) || page_hits(1) || page_hits(2) || page_hits(3));
	assert_false(hits(memory + 8 * page, 2 * page, 0));
	assert_true(page_hits(2) && page_hits(3));
	assert_int_equal(pin_error(memory, 5 * page, 0), -ENOMEM);
	end();
}

UNIT_TEST(only_bad_memory_is_a_fault)
{
	begin(NULL);
	assert_false(page_hits(0));
	adapter.error = -EFAULT;
	assert_int_equal(pin_error(memory + page, 1, 0), -EOPNOTSUPP);
	assert_int_equal(pin_error(memory, SIZE_MAX, 0), -EFAULT);
	assert_true(page_hits(0));

	/* The kernel looks at the locked-memory limit before it looks at the range. */
	munmap(memory + 2 * page, page);
	adapter.error = -ENOMEM;
	assert_int_equal(pin_error(memory, 4 * page, 0), -EFAULT);
	adapter.error = 0;
	unit.env.config.odp = 1;
	assert_int_equal(pin_error(memory, 4 * page, 0), -EFAULT);
	end();
}

UNIT_TEST(a_region_serves_transfers_until_released)
{
	struct sl_pin *region, *transfer;

	begin(UNIT_SETTINGS("SLUICE_REG_CACHE_ENTRIES=0"));
	assert_int_equal(sl_regcache_pin_region(cache, memory + 8, 2 * page, 0, &region), 0);
	assert_int_equal(adapter.bytes, 2 * page);
	assert_true(hits(memory + 8, 2 * page, 0));
	assert_false(hits(memory + 7, 2, 0) || hits(memory + 8, 1, SL_ACCESS_LOCAL_WRITE));
	transfer = hold(1);
	sl_regcache_release_region(cache, region);
	assert_false(page_hits(1));
	assert_int_equal(adapter.regions, 1);
	sl_regcache_release(cache, transfer);
	assert_int_equal(adapter.regions, 0);
	end();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_hit_covers_the_range_and_the_access),
		cmocka_unit_test(the_least_recently_used_goes_first),
		cmocka_unit_test(bytes_are_capped),
		cmocka_unit_test(a_cap_of_zero_keeps_nothing),
		cmocka_unit_test(what_is_held_is_never_dropped),
		cmocka_unit_test(a_refusal_evicts_just_enough),
		cmocka_unit_test(only_bad_memory_is_a_fault),
		cmocka_unit_test(a_region_serves_transfers_until_released),
	};

	return UNIT_RUN(tests);
}
