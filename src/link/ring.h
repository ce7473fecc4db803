/* ring.h: the two ends of a ring of fixed slots, which lives in the reader's memory.
 *
 * A frame is a packet at the start of a slot; packet number `count` of the ring takes slot
 * count % slots. Its head flag flips with each lap, so the last lap's head never passes for it.
 * On verbs a tail follows the body: a constant where bytes land in order, for which the reader
 * wipes each frame that it has read, and otherwise a checksum salted with the count.
 */
#ifndef SL_LINK_RING_H
#define SL_LINK_RING_H

#include "device/memory.h"
#include "wire/packet.h"

struct sl_ring_shape {
	uint32_t stride;
	uint16_t slots;    /* a power of two; 0: there is no ring */
	uint16_t capacity; /* of a body */
	uint8_t placement;
};

struct sl_ring_writer {
	uint64_t base; /* in our mapping of the peer's segment, or in the peer's address space */
	struct sl_ring_shape shape;
	uint32_t rkey[SL_MAX_PORTS];
};

struct sl_ring_reader {
	uint64_t *next; /* the slot that fills next */
	uint64_t stale; /* the head flag that it has until then */
	uint8_t *base;
	struct sl_ring_shape shape;
	/* Where each frame comes with an immediate, its slot stands for a receive as well: so the
	 * frame is read only once that receive has been posted again. */
	bool by_immediate;
	uint16_t announced;
};

struct sl_ring_shape sl_ring_shape(unsigned slots, unsigned slot_size, unsigned placement);

static inline size_t sl_ring_bytes(struct sl_ring_shape shape)
{
	return (size_t)shape.slots * shape.stride;
}

SL_INLINE size_t sl_ring_offset(const struct sl_ring_shape *shape, uint16_t count)
{
	return (size_t)(count & (shape->slots - 1U)) * shape->stride;
}

SL_INLINE uint64_t sl_ring_lap(const struct sl_ring_shape *shape, uint16_t count)
{
	return count & shape->slots ? SL_HEAD_LAP : 0;
}

/* Appends the tail to a frame for verbs, whose head is in place. */
void sl_ring_seal(const struct sl_ring_shape *shape, uint16_t count, uint8_t *frame,
                  uint32_t length);

/* Points the reader at packet `count`. */
SL_INLINE void sl_ring_seek(struct sl_ring_reader *reader, uint16_t count)
{
	reader->next = (void *)(reader->base + sl_ring_offset(&reader->shape, count));
	reader->stale = sl_ring_lap(&reader->shape, count) ^ SL_HEAD_LAP;
}

/* Empties a ring that nobody can write to, with packet `count` the next to come. */
void sl_ring_reset(struct sl_ring_reader *reader, uint16_t count);

SL_INLINE uint64_t sl_ring_head(const struct sl_ring_reader *reader)
{
	return __atomic_load_n(reader->next, __ATOMIC_ACQUIRE);
}

SL_INLINE bool sl_ring_head_is_new(const struct sl_ring_reader *reader, uint64_t head)
{
	return (head ^ reader->stale) & SL_HEAD_LAP;
}

/* Whether all of a frame from verbs has landed, given its new head. */
bool sl_ring_confirm(const struct sl_ring_reader *reader, uint16_t count, uint64_t head);
/* Done with a frame from verbs. */
void sl_ring_vacate(struct sl_ring_reader *reader, uint32_t length);

#endif
