#include "link/ring.h"

#include "base/checksum.h"

struct sl_ring_shape sl_ring_shape(unsigned slots, unsigned slot_size, unsigned placement)
{
	unsigned framing = SL_HEAD_SIZE + (placement == SL_PLACED_HEAD_LAST ? 0 : SL_TRAILER_SIZE);

	/* An odd number of lines apart, the heads do not compete for one cache set. */
	return (struct sl_ring_shape){ .stride = slot_size | SL_CACHE_LINE,
		                       .slots = (uint16_t)slots,
		                       .capacity = (uint16_t)(slot_size - framing),
		                       .placement = (uint8_t)placement };
}

static uint64_t tail_of(const struct sl_ring_shape *shape, uint16_t count, uint64_t head,
                        const uint8_t *body, uint32_t length)
{
	if (shape->placement == SL_PLACED_IN_ORDER)
		return SL_RING_TAIL;
	return sl_checksum64(head + count * UINT64_C(0x9e3779b97f4a7c15), body, length);
}

void sl_ring_seal(const struct sl_ring_shape *shape, uint16_t count, uint8_t *frame,
                  uint32_t length)
{
	uint8_t *body = frame + SL_HEAD_SIZE;
	uint64_t head, tail;

	memcpy(&head, frame, sizeof(head));
	tail = tail_of(shape, count, head, body, length);
	memcpy(body + length, &tail, sizeof(tail));
}

void sl_ring_reset(struct sl_ring_reader *reader, uint16_t count)
{
	if (reader->shape.placement != SL_PLACED_HEAD_LAST)
		memset(reader->base, 0, sl_ring_bytes(reader->shape));
	for (unsigned i = reader->shape.slots; i-- > 0;) {
		sl_ring_seek(reader, (uint16_t)(count + i));
		*reader->next = reader->stale;
	}
	reader->announced = 0;
}

bool sl_ring_confirm(const struct sl_ring_reader *reader, uint16_t count, uint64_t head)
{
	const uint64_t *body = reader->next + 1;
	uint32_t length = sl_head_length(head);
	uint64_t tail;

	if (length > reader->shape.capacity || (reader->by_immediate && !reader->announced))
		return false;
	tail = __atomic_load_n(body + length / 8, __ATOMIC_ACQUIRE);
	return tail == tail_of(&reader->shape, count, head, (const uint8_t *)body, length);
}

void sl_ring_vacate(struct sl_ring_reader *reader, uint32_t length)
{
	if (reader->shape.placement == SL_PLACED_IN_ORDER)
		memset(reader->next + 1, 0, length + SL_TRAILER_SIZE);
	reader->announced -= reader->by_immediate;
}
