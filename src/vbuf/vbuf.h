/* vbuf.h: a pool of packet buffers that a device can send from.
 *
 * It grows in chunks up to a cap. The last SL_VBUF_RESERVE buffers go only to credit updates, which
 * need no answer to be freed; so acknowledgements flow even when data holds all the rest.
 */
#ifndef SL_VBUF_VBUF_H
#define SL_VBUF_VBUF_H

#include "device/device.h"
#include "device/post.h"
#include "wire/packet.h"

#define SL_VBUF_RESERVE 2
#define SL_VBUF_RESTING_MAX 64

struct sl_vbuf {
	struct sl_list node; /* in the pool, or among its peer's unacknowledged packets */
	uint8_t *data;
	uint64_t head;         /* as it was when it was numbered, with no length */
	union sl_counts spent; /* its peer's, just before it */
	uint16_t length;       /* of the body */
	uint8_t way, messages;
	uint8_t holds;             /* the peer's acknowledgement and the send queue, one each */
	bool open;                 /* it has never been posted, so more messages may join it */
	struct sl_list departures; /* requests that move on when it is posted */
	const struct sl_memory *memory;
	struct sl_post post;
};

struct sl_vbuf_pool {
	struct sl_list *free; /* a stack through node.next: the warmest first */
	uint32_t free_count, plenty, total;
	uint32_t limit; /* the cap, or the total for a while after growth has failed */
	uint32_t cap, size;
	struct sl_vbuf_chunk *chunks;
	struct sl_memory_source source;
	const struct sl_env *env;
	uint32_t set_aside; /* never to be used again */
	uint32_t spares;    /* that peers keep for their next packets */
	uint32_t resting_count, next_rested;
	struct sl_vbuf *resting[SL_VBUF_RESTING_MAX];
};

/* The bytes of a device's memory that a pool may come to hold, and those it starts with. */
size_t sl_vbuf_pool_extent(uint32_t size, uint32_t cap);
size_t sl_vbuf_pool_first_chunk(uint32_t size, uint32_t cap);

/* It has no buffer until it grows. */
void sl_vbuf_pool_init(struct sl_vbuf_pool *pool, const struct sl_env *env,
                       struct sl_domain *domain, uint32_t size, uint32_t cap);
void sl_vbuf_pool_destroy(struct sl_vbuf_pool *pool);
SL_COLD int sl_vbuf_pool_grow(struct sl_vbuf_pool *pool);

/* Trades a buffer that another core has just read for one that has rested, since lines that have
 * left that core's nearest cache are cheaper to take. */
struct sl_vbuf *sl_vbuf_reclaim(struct sl_vbuf_pool *pool, struct sl_vbuf *vbuf);

/* The buffer that will be given in trade after `later` others, or NULL. */
static inline const struct sl_vbuf *sl_vbuf_rested_next(const struct sl_vbuf_pool *pool,
                                                        unsigned later)
{
	return pool->resting_count
	               ? pool->resting[(pool->next_rested + 1 + later) % pool->resting_count]
	               : NULL;
}

static inline struct sl_vbuf *sl_vbuf_of(struct sl_list *node)
{
	return SL_OWNER(node, struct sl_vbuf, node);
}

/* Lets a pool whose growth failed try again. */
void sl_vbuf_pool_retry(struct sl_vbuf_pool *pool);

static inline uint32_t sl_vbuf_pool_in_use(const struct sl_vbuf_pool *pool)
{
	return pool->total - pool->free_count - pool->resting_count - pool->spares;
}

/* More than half of the limit is in use. */
static inline bool sl_vbuf_pool_pressed(const struct sl_vbuf_pool *pool)
{
	return pool->total - pool->free_count + SL_VBUF_RESERVE > pool->limit / 2;
}

/* Data may take a buffer without growing the pool or pressing it. */
SL_INLINE bool sl_vbuf_plentiful(const struct sl_vbuf_pool *pool)
{
	return pool->free_count > pool->plenty;
}

/* Whether data may take a buffer now. */
static inline bool sl_vbuf_available(struct sl_vbuf_pool *pool)
{
	return sl_likely(pool->free_count > SL_VBUF_RESERVE) ||
	       (pool->total < pool->limit && !sl_vbuf_pool_grow(pool) &&
	        pool->free_count > SL_VBUF_RESERVE);
}

/* The pool has a free buffer. It comes with one hold. */
SL_INLINE struct sl_vbuf *sl_vbuf_take(struct sl_vbuf_pool *pool)
{
	struct sl_vbuf *vbuf = sl_vbuf_of(pool->free);

	pool->free = vbuf->node.next;
	pool->free_count--;
	vbuf->holds = 1;
	return vbuf;
}

SL_INLINE void sl_vbuf_release(struct sl_vbuf_pool *pool, struct sl_vbuf *vbuf)
{
	if (--vbuf->holds)
		return;
	vbuf->node.next = pool->free;
	pool->free = &vbuf->node;
	pool->free_count++;
}

static inline uint64_t sl_vbuf_remote(const struct sl_vbuf *vbuf)
{
	return vbuf->memory->remote + (uint64_t)(vbuf->data - vbuf->memory->base);
}

#endif
