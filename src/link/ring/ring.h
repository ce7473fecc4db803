/* ring.h: the two ends of a ring of fixed slots, which lives in the reader's memory.
 *
 * A frame is a packet at the start of a slot; packet number `count` of the ring takes slot
 * count % slots. Its head flag flips with each lap, so the last lap's head never passes for it.
 * Where an adapter writes it, a tail follows the body: a constant if bytes land in order, for which
 * the reader wipes each frame that it has read, and otherwise a checksum salted with the count.
 * In a mapped ring, a word after the last slot takes the writer's credit updates.
 */
#ifndef SL_LINK_RING_RING_H
#define SL_LINK_RING_RING_H

#include "device/device.h"
#include "wire/packet.h"

/* In a mapped ring, how many slots ahead each end fetches cache lines during a burst. */
#define SL_RING_AHEAD 8U

struct sl_ring_shape {
	uint32_t stride;
	uint16_t slots; /* a power of two; 0: there is no ring */
	uint16_t mask;
	uint16_t capacity; /* of a body */
	uint8_t placement;
};

struct sl_ring_writer {
	uint64_t base; /* in our mapping of the peer's segment, or in the peer's address space */
	struct sl_ring_shape shape;
	uint16_t updates; /* numbers them, so that each differs from the last */
	uint32_t rkey[SL_MAX_PORTS];
};

/* The memory of a ring, which passes from peer to peer. */
struct sl_ring_store {
	struct sl_memory memory;
	const struct sl_vbuf_pool *pool; /* whose source it is from */
	uint16_t slot_size;
	bool taken;
};

struct sl_ring_reader {
	struct sl_ring_store *store; /* NULL: there is no ring */
	uint64_t *next;              /* the slot that fills next */
	uint64_t stale;              /* the head flag that it has until then */
	const uint64_t *update;      /* unless mapped, it points to `seen_update` */
	uint64_t seen_update;
	uint8_t *base, *end;
	struct sl_ring_shape shape;
	/* Where each frame comes with an immediate, its slot stands for a receive as well: so the
	 * frame is read only once that receive has been posted again. */
	bool by_immediate;
	uint16_t announced;
	uint32_t plain_capacity; /* 0 if its frames have a CRC or an immediate to wait for */
	/* Of a mapped ring: the wider one that its writer has been offered, and what earns that. */
	struct sl_ring_store *wider;
	uint32_t misfits;
	uint16_t longest_misfit;
	uint64_t taken_at_tick;
	bool quiet; /* during the last whole tick */
	bool recalled;
};

struct sl_ring_shape sl_ring_shape(unsigned slots, unsigned slot_size, unsigned placement);

static inline size_t sl_ring_update_offset(struct sl_ring_shape shape)
{
	return (size_t)shape.slots * shape.stride + SL_CACHE_LINE;
}

static inline size_t sl_ring_bytes(struct sl_ring_shape shape)
{
	return sl_ring_update_offset(shape) + SL_CACHE_LINE;
}

SL_INLINE size_t sl_ring_offset(const struct sl_ring_shape *shape, uint16_t count)
{
	return (size_t)(count & shape->mask) * shape->stride;
}

SL_INLINE uint64_t sl_ring_lap(const struct sl_ring_shape *shape, uint16_t count)
{
	return count & shape->slots ? SL_HEAD_LAP : 0;
}

uint64_t sl_ring_checksum(uint16_t count, uint64_t head, const void *body, uint32_t length);

SL_INLINE uint64_t sl_ring_tail(const struct sl_ring_shape *shape, uint16_t count, uint64_t head,
                                const void *body, uint32_t length)
{
	return shape->placement == SL_PLACED_IN_ORDER ? SL_RING_TAIL
	                                              : sl_ring_checksum(count, head, body, length);
}

/* Puts the head and the tail around a body that an adapter will write. */
SL_INLINE void sl_ring_seal(const struct sl_ring_shape *shape, uint16_t count, uint8_t *frame,
                            uint64_t head, uint32_t length)
{
	uint64_t tail = sl_ring_tail(shape, count, head, frame + SL_HEAD_SIZE, length);

	memcpy(frame, &head, sizeof(head));
	memcpy(frame + SL_HEAD_SIZE + length, &tail, sizeof(tail));
}

SL_INLINE void sl_ring_step(struct sl_ring_reader *reader)
{
	uint8_t *next = (uint8_t *)reader->next + reader->shape.stride;

	if (sl_unlikely(next == reader->end)) {
		next = reader->base;
		reader->stale ^= SL_HEAD_LAP;
	}
	reader->next = (void *)next;
}

/* Marks each slot as empty, with packet `count` the next to come. */
void sl_ring_empty(uint8_t *base, const struct sl_ring_shape *shape, uint16_t count);
/* Points a reader that has its base and its shape at packet `count`. */
void sl_ring_seek(struct sl_ring_reader *reader, uint16_t count);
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

/* Whether all of an adapter's frame has landed, given its new head and a length that fits. */
SL_INLINE bool sl_ring_confirm(const struct sl_ring_reader *reader, uint16_t count, uint64_t head)
{
	const uint64_t *body = reader->next + 1;
	uint32_t length = sl_head_length(head);
	uint64_t tail = __atomic_load_n(body + length / 8, __ATOMIC_ACQUIRE);

	return tail == sl_ring_tail(&reader->shape, count, head, body, length);
}

/* Done with an adapter's frame. Its slot is zero beyond it, and at least a cache line long. */
SL_INLINE void sl_ring_wipe(const struct sl_ring_reader *reader, uint32_t length)
{
	const uint32_t little = 32;

	if (reader->shape.placement != SL_PLACED_IN_ORDER)
		return;
	if (sl_likely(length + SL_TRAILER_SIZE <= little))
		memset(reader->next + 1, 0, little);
	else
		memset(reader->next + 1, 0, length + SL_TRAILER_SIZE);
}

#endif
