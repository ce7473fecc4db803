#include "vbuf/vbuf.h"

#include <errno.h>

#define CHUNK_BUFFERS 16U

struct sl_vbuf_chunk {
	struct sl_vbuf_chunk *next;
	struct sl_memory memory;
	struct sl_vbuf buffers[];
};

/* An odd number of lines apart, the buffers' first lines do not compete for one cache set. */
static size_t stride(uint32_t size)
{
	return size | SL_CACHE_LINE;
}

size_t sl_vbuf_pool_first_chunk(uint32_t size, uint32_t cap)
{
	return sl_align_up(SL_MIN(cap, CHUNK_BUFFERS) * stride(size), SL_PAGE);
}

size_t sl_vbuf_pool_extent(uint32_t size, uint32_t cap)
{
	return (cap / CHUNK_BUFFERS + 1) * sl_vbuf_pool_first_chunk(size, cap);
}

static void set_limit(struct sl_vbuf_pool *pool, uint32_t limit)
{
	pool->limit = limit;
	pool->plenty = SL_VBUF_RESERVE + pool->total - SL_MIN(pool->total, limit / 2);
}

void sl_vbuf_pool_retry(struct sl_vbuf_pool *pool)
{
	set_limit(pool, pool->cap);
}

int sl_vbuf_pool_grow(struct sl_vbuf_pool *pool)
{
	uint32_t count = SL_MIN(pool->cap - pool->total, CHUNK_BUFFERS);
	struct sl_vbuf_chunk *chunk =
		sl_zalloc(pool->env, sizeof(*chunk) + count * sizeof(chunk->buffers[0]));
	int status = -ENOMEM;

	if (chunk)
		status = sl_memory_alloc(pool->source, sl_vbuf_pool_first_chunk(pool->size, count),
		                         pool->total ? SL_ACCESS_SPARE : 0, &chunk->memory);
	if (status) {
		sl_free(pool->env, chunk);
		set_limit(pool, pool->total);
		return status;
	}
	chunk->next = pool->chunks;
	pool->chunks = chunk;
	pool->total += count;
	set_limit(pool, pool->limit);
	while (count--) {
		struct sl_vbuf *vbuf = &chunk->buffers[count];

		vbuf->data = chunk->memory.base + count * stride(pool->size);
		vbuf->memory = &chunk->memory;
		vbuf->post.owner = SL_POST_VBUF;
		vbuf->holds = 1;
		sl_list_init(&vbuf->departures);
		sl_vbuf_release(pool, vbuf);
	}
	return 0;
}

void sl_vbuf_pool_init(struct sl_vbuf_pool *pool, const struct sl_env *env,
                       struct sl_domain *domain, uint32_t size, uint32_t cap)
{
	*pool = (struct sl_vbuf_pool){
		.limit = cap, .cap = cap, .size = size, .source.domain = domain, .env = env
	};
}

struct sl_vbuf *sl_vbuf_reclaim(struct sl_vbuf_pool *pool, struct sl_vbuf *vbuf)
{
	struct sl_vbuf *rested;

	if (pool->resting_count < SL_MIN(SL_VBUF_RESTING_MAX, pool->cap / 8) &&
	    sl_vbuf_available(pool) && !sl_vbuf_pool_pressed(pool)) {
		pool->resting[pool->resting_count++] = vbuf;
		return sl_vbuf_take(pool);
	}
	if (!pool->resting_count)
		return vbuf;
	if (++pool->next_rested >= pool->resting_count)
		pool->next_rested = 0;
	rested = pool->resting[pool->next_rested];
	pool->resting[pool->next_rested] = vbuf;
	return rested;
}

void sl_vbuf_pool_destroy(struct sl_vbuf_pool *pool)
{
	while (pool->chunks) {
		struct sl_vbuf_chunk *chunk = pool->chunks;

		pool->chunks = chunk->next;
		sl_memory_free(pool->source, &chunk->memory);
		sl_free(pool->env, chunk);
	}
}
