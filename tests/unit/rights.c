/* Checks that regions and the cache give the adapter the rights asked for, and no more. */
#include "fake_adapter.h"

#include "rma/region.h"

#define LOCAL (SLUICE_READ | SLUICE_WRITE)
#define WRITABLE (SL_ACCESS_LOCAL_WRITE | SL_ACCESS_REMOTE_WRITE)

static struct sl_regions *regions;
static char *memory;

static void begin(const char *const *settings, enum sl_atomicity atomicity)
{
	open_cache(false, settings);
	adapter.atomicity = atomicity;
	assert_int_equal(sl_regions_open(&unit.env,
	                                 &(struct sl_domains){ .by_id = { &adapter.domain } },
	                                 cache, &regions),
	                 0);
	memory = map_pages(4);
}

static void end(void)
{
	sl_regions_close(regions);
	close_cache();
	unmap_pages(memory, 4);
}

static struct sluice_region *open_region(uint32_t access)
{
	struct sluice_region *region;

	assert_int_equal(sl_region_open(regions, memory, 4 * page, access, false, &region), 0);
	return region;
}

/* Origins must be told of the adapter's atomics exactly if it would allow them. */
static unsigned granted(uint32_t access)
{
	struct sluice_region *region = open_region(access);

	assert_int_equal(!(region->flags & SL_RMA_ADAPTER_MAY),
	                 !(adapter.last_access & SL_ACCESS_REMOTE_ATOMIC));
	sl_region_close(region);
	return adapter.last_access;
}

UNIT_TEST(a_region_has_only_the_remote_rights_asked_for)
{
	begin(NULL, SL_ATOMIC_NONE);
	assert_int_equal(granted(0), 0);
	assert_int_equal(granted(SLUICE_WRITE), 0);
	assert_int_equal(granted(SLUICE_READ), SL_ACCESS_LOCAL_WRITE);
	assert_int_equal(granted(LOCAL), SL_ACCESS_LOCAL_WRITE);
	assert_int_equal(granted(SLUICE_REMOTE_READ), SL_ACCESS_REMOTE_READ);
	assert_int_equal(granted(SLUICE_REMOTE_READ | LOCAL),
	                 SL_ACCESS_REMOTE_READ | SL_ACCESS_LOCAL_WRITE);
	assert_int_equal(granted(SLUICE_REMOTE_WRITE | LOCAL), WRITABLE);
	end();
}

UNIT_TEST(the_adapters_atomics_read_so_they_need_both_rights)
{
	begin(NULL, SL_ATOMIC_GLOBAL);
	assert_int_equal(granted(SLUICE_REMOTE_WRITE), WRITABLE);
	assert_int_equal(granted(SLUICE_REMOTE_READ), SL_ACCESS_REMOTE_READ);
	assert_int_equal(granted(SLUICE_REMOTE_READ | SLUICE_REMOTE_WRITE),
	                 WRITABLE | SL_ACCESS_REMOTE_READ | SL_ACCESS_REMOTE_ATOMIC);
	end();

	begin(UNIT_SETTINGS("SLUICE_ATOMICS=adapter"), SL_ATOMIC_GLOBAL);
	assert_int_equal(granted(LOCAL), SL_ACCESS_LOCAL_WRITE);
	assert_int_equal(granted(SLUICE_REMOTE_WRITE), WRITABLE | SL_ACCESS_REMOTE_ATOMIC);
	end();
}

UNIT_TEST(a_local_region_serves_all_but_a_peers_access)
{
	begin(NULL, SL_ATOMIC_NONE);
	open_region(LOCAL);
	assert_true(hits(memory, page, 0) && hits(memory, page, SL_ACCESS_LOCAL_WRITE));
	assert_false(hits(memory, page, SL_ACCESS_REMOTE_READ));
	assert_int_equal(adapter.last_access, SL_ACCESS_REMOTE_READ);
	assert_int_equal(adapter.bytes, 5 * page);
	end();
}

UNIT_TEST(the_cache_joins_neither_rights_nor_ranges)
{
	const unsigned rights[] = { 0, SL_ACCESS_LOCAL_WRITE, SL_ACCESS_REMOTE_READ, WRITABLE };

	begin(NULL, SL_ATOMIC_NONE);
	for (size_t i = 0; i < SL_COUNT(rights); i++) {
		assert_false(hits(memory, 2 * page, rights[i]));
		assert_int_equal(adapter.last_access, rights[i]);
	}
	assert_false(hits(memory + page, 2 * page, SL_ACCESS_REMOTE_READ));
	assert_int_equal(adapter.last_access, SL_ACCESS_REMOTE_READ);
	assert_int_equal(adapter.bytes, 10 * page);
	end();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_region_has_only_the_remote_rights_asked_for),
		cmocka_unit_test(the_adapters_atomics_read_so_they_need_both_rights),
		cmocka_unit_test(a_local_region_serves_all_but_a_peers_access),
		cmocka_unit_test(the_cache_joins_neither_rights_nor_ranges),
	};

	return UNIT_RUN(tests);
}
