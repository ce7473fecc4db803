/* A pool on shared memory: its cap, its reserve, and buffers that rest. */
#include "unit.h"

#include "device/shm/shm.h"
#include "vbuf/vbuf.h"

#define SIZE 16384
#define CAP 72

static struct unit_env unit;
static struct sl_vbuf_pool pool;

/* The segment has room for a pool of `room` buffers. */
static void open_pool(uint32_t room)
{
	struct sl_rail_attr attr = { .memory = sl_vbuf_pool_extent(SIZE, room) };
	struct sl_domain *domain;
	char why[100];

	assert_int_equal(unit_env_init(&unit, NULL), 0);
	attr.endpoint = sl_random(&unit.env);
	assert_int_equal(sl_shm_device.open_domain(&unit.env, &domain, why, sizeof(why)), 0);
	sl_vbuf_pool_init(&pool, &unit.env, domain, SIZE, CAP);
	assert_int_equal(sl_shm_device.open_rail(domain, 0, &attr, &pool.source.rail), 0);
	assert_int_equal(sl_vbuf_pool_grow(&pool), 0);
}

static void close_pool(void)
{
	sl_vbuf_pool_destroy(&pool);
	sl_shm_device.close(pool.source.rail);
	sl_shm_device.close_domain(pool.source.domain);
}

/* Takes all that data may have, and checks that no two overlap. */
static uint32_t take_all(void)
{
	const struct sl_vbuf *taken[CAP];
	uint32_t count = 0;

	for (; count < CAP && sl_vbuf_available(&pool); count++) {
		taken[count] = sl_vbuf_take(&pool);
		memset(taken[count]->data, (int)count, SIZE);
	}
	for (uint32_t i = 0; i < count; i++) {
		assert_true(taken[i]->data[0] == i && taken[i]->data[SIZE - 1] == i);
		assert_ptr_equal((uint8_t *)sl_shm_rail(pool.source.rail)->segment +
		                         sl_vbuf_remote(taken[i]),
		                 taken[i]->data);
	}
	return count;
}

UNIT_TEST(data_stops_at_the_reserve)
{
	open_pool(CAP);
	assert_true(pool.total < CAP && !sl_vbuf_pool_pressed(&pool));
	assert_int_equal(take_all(), CAP - SL_VBUF_RESERVE);
	assert_true(pool.free_count > 0 && sl_vbuf_pool_pressed(&pool));
	close_pool();
}

UNIT_TEST(a_pool_that_cannot_grow_keeps_its_reserve_too)
{
	open_pool(CAP / 3);
	assert_in_range(take_all(), CAP / 3, CAP / 2);
	assert_true(pool.free_count == SL_VBUF_RESERVE && sl_vbuf_pool_pressed(&pool));
	close_pool();
}

UNIT_TEST(a_buffer_rests_before_it_is_used_again_and_none_is_lost)
{
	const struct sl_vbuf *last = NULL;

	open_pool(CAP);
	for (unsigned round = 0; round < 100; round++) {
		struct sl_vbuf *vbuf;

		assert_true(sl_vbuf_available(&pool));
		vbuf = sl_vbuf_take(&pool);
		assert_ptr_not_equal(vbuf, last);
		last = vbuf;
		vbuf->length = SIZE;
		sl_vbuf_release(&pool, sl_vbuf_reclaim(&pool, vbuf));
	}
	assert_in_range(pool.resting_count, 1, CAP / 8);
	assert_int_equal(take_all() + pool.resting_count, CAP - SL_VBUF_RESERVE);
	close_pool();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(data_stops_at_the_reserve),
		cmocka_unit_test(a_pool_that_cannot_grow_keeps_its_reserve_too),
		cmocka_unit_test(a_buffer_rests_before_it_is_used_again_and_none_is_lost),
	};

	return UNIT_RUN(tests);
}
