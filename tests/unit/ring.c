/* A ring frame is taken only when it is whole, whatever its slot held before. */
#include "unit.h"

#include "link/ring/ring.h"

#define SLOTS 4
#define SLOT_SIZE 128

/* Payloads are made of tail flags, or repeat the last lap's but for their end. */
static size_t make_frame(const struct sl_ring_shape *shape, uint16_t count, uint64_t *frame,
                         uint64_t *seed)
{
	uint32_t words = 1 + (uint32_t)(unit_random(seed) >> 8) % (shape->capacity / 8U);

	frame[0] =
		sl_head_make((union sl_counts){ 0 }, count, 8 * words) | sl_ring_lap(shape, count);
	for (uint32_t i = 1; i <= words; i++)
		frame[i] = SL_RING_TAIL;
	frame[words] ^= count % 3 ? 0 : unit_random(seed);
	sl_ring_seal(shape, count, (uint8_t *)frame, frame[0], 8 * words);
	return words + 2;
}

static void land_word_by_word(enum sl_placement placement)
{
	static _Alignas(SL_CACHE_LINE) uint8_t memory[(SLOTS + 1) * (SLOT_SIZE + SL_CACHE_LINE)];
	struct sl_ring_reader reader = { .base = memory,
		                         .shape = sl_ring_shape(SLOTS, SLOT_SIZE, placement) };
	uint16_t count = 0xfff9;
	uint64_t seed = 1;

	memset(memory, 0xff, sizeof(memory));
	sl_ring_reset(&reader, count);
	for (unsigned round = 0; round < 70000; round++, count++, sl_ring_step(&reader)) {
		uint64_t frame[SLOT_SIZE / 8], order[SLOT_SIZE / 8] = { 0 };
		size_t words = make_frame(&reader.shape, count, frame, &seed);

		for (size_t i = 0; i < words; i++) {
			size_t other =
				placement == SL_PLACED_IN_ORDER ? i : unit_random(&seed) % (i + 1);

			order[i] = order[other];
			order[other] = i;
		}
		for (size_t landed = 0; landed <= words; landed++) {
			uint64_t head = sl_ring_head(&reader);

			assert_int_equal(sl_ring_head_is_new(&reader, head) &&
			                         sl_ring_confirm(&reader, count, head),
			                 !memcmp(reader.next, frame, 8 * words));
			if (landed < words)
				reader.next[order[landed]] = frame[order[landed]];
		}
		sl_ring_wipe(&reader, sl_head_length(frame[0]));
	}
}

UNIT_TEST(in_order_the_tail_flag_decides)
{
	land_word_by_word(SL_PLACED_IN_ORDER);
}

UNIT_TEST(in_any_order_the_checksum_decides)
{
	land_word_by_word(SL_PLACED_ANY_ORDER);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(in_order_the_tail_flag_decides),
		cmocka_unit_test(in_any_order_the_checksum_decides),
	};

	return UNIT_RUN(tests);
}
