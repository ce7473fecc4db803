#include "link/ring/ring.h"

#include "base/checksum.h"

struct sl_ring_shape sl_ring_shape(unsigned slots, unsigned slot_size, unsigned placement)
{
	unsigned framing = SL_HEAD_SIZE + (placement == SL_PLACED_HEAD_LAST ? 0 : SL_TRAILER_SIZE);

	/* An odd number of lines apart, the heads of long slots do not compete for one cache set.
	 */
	return (struct sl_ring_shape){
		.stride = slot_size | (slot_size > 2 * SL_CACHE_LINE ? SL_CACHE_LINE : 0),
		.slots = (uint16_t)slots,
		.mask = (uint16_t)(slots - 1),
		.capacity = (uint16_t)(slot_size - framing),
		.placement = (uint8_t)placement
	};
}

uint64_t sl_ring_checksum(uint16_t count, uint64_t head, const void *body, uint32_t length)
{
	return sl_checksum64(head + count * UINT64_C(0x9e3779b97f4a7c15), body, length);
}

void sl_ring_empty(uint8_t *base, const struct sl_ring_shape *shape, uint16_t count)
{
	for (unsigned i = 0; i < shape->slots; i++, count++)
		__atomic_store_n((uint64_t *)(void *)(base + sl_ring_offset(shape, count)),
		                 sl_ring_lap(shape, count) ^ SL_HEAD_LAP, __ATOMIC_RELAXED);
}

void sl_ring_seek(struct sl_ring_reader *reader, uint16_t count)
{
	reader->end = reader->base + (size_t)reader->shape.slots * reader->shape.stride;
	reader->next = (void *)(reader->base + sl_ring_offset(&reader->shape, count));
	reader->stale = sl_ring_lap(&reader->shape, count) ^ SL_HEAD_LAP;
	reader->update = &reader->seen_update;
	if (reader->shape.placement == SL_PLACED_HEAD_LAST)
		reader->update = (void *)(reader->base + sl_ring_update_offset(reader->shape));
}

void sl_ring_reset(struct sl_ring_reader *reader, uint16_t count)
{
	memset(reader->base, 0, sl_ring_bytes(reader->shape));
	sl_ring_empty(reader->base, &reader->shape, count);
	sl_ring_seek(reader, count);
	reader->announced = 0;
	reader->seen_update = 0;
}
