#include "request/request.h"

#include <errno.h>
#include <malloc.h>

#define SLAB_SIZE 64U

void sl_requests_init(struct sl_requests *pool, const struct sl_env *env)
{
	*pool = (struct sl_requests){ .env = env };
	sl_list_init(&pool->finished);
}

static bool worth_sparing(size_t length)
{
	return length >= 2 * (size_t)SL_PAGE && length <= 256 * SL_KIB;
}

static void free_block(struct sl_requests *pool, const struct sl_buffer *buffer)
{
	void *unwanted = buffer->bytes;

	if (!buffer->pieces && worth_sparing(buffer->length)) {
		struct iovec *spare = &pool->spares[pool->next_spare++ % SL_COUNT(pool->spares)];

		unwanted = spare->iov_base;
		*spare = (struct iovec){ buffer->bytes, buffer->length };
	}
	sl_free(pool->env, unwanted);
}

static void *take_block(struct sl_requests *pool, size_t length)
{
	for (size_t i = 0; worth_sparing(length) && i < SL_COUNT(pool->spares); i++) {
		void *block = pool->spares[i].iov_base;

		if (pool->spares[i].iov_len == length) {
			pool->spares[i] = (struct iovec){ 0 };
			return block;
		}
	}
	return sl_alloc(pool->env, length);
}

/* The request keeps the buffer's length. */
static struct sl_gpu_buffer *take_gpu(struct sl_request *request)
{
	struct sl_gpu_buffer *buffer = sl_request_gpu(request);

	request->traits &= ~SL_TRAIT_GPU;
	request->buffer.pieces = 0;
	return buffer;
}

static SL_COLD void close_gpu(struct sl_request *request, bool finished)
{
	int status = request->done.status;

	status = sl_gpu_buffer_close(take_gpu(request),
	                             finished && (!status || status == -EMSGSIZE));
	if (status)
		request->done.status = status;
}

static void release_bytes(struct sl_requests *pool, struct sl_request *request)
{
	if (sl_likely(!(request->traits & (SL_TRAIT_ALLOCATED | SL_TRAIT_CELL | SL_TRAIT_GPU)))) {
		request->buffer.pieces = 0;
		return;
	}
	if (request->traits & SL_TRAIT_GPU) {
		close_gpu(request, false);
	} else if (request->traits & SL_TRAIT_ALLOCATED) {
		free_block(pool, &request->buffer);
	} else {
		memcpy(request->buffer.bytes, &pool->cells, sizeof(pool->cells));
		pool->cells = request->buffer.bytes;
	}
	request->traits &= ~(SL_TRAIT_ALLOCATED | SL_TRAIT_CELL);
	request->buffer.pieces = 0;
}

static void *take_cell(struct sl_requests *pool)
{
	void *cell = pool->cells;

	if (!cell)
		return sl_alloc(pool->env, SLUICE_INJECT_MAX);
	memcpy(&pool->cells, cell, sizeof(pool->cells));
	return cell;
}

static void free_cells(struct sl_requests *pool)
{
	while (pool->cells)
		sl_free(pool->env, take_cell(pool));
}

void sl_requests_destroy(struct sl_requests *pool)
{
	for (uint32_t id = 0; id < pool->total; id++)
		if (sl_request_by_id(pool, id))
			release_bytes(pool, sl_request_by_id(pool, id));
	for (size_t i = 0; i < SL_COUNT(pool->spares); i++)
		sl_free(pool->env, pool->spares[i].iov_base);
	free_cells(pool);
	for (uint32_t slab = 0; slab < pool->total / SLAB_SIZE; slab++)
		sl_free(pool->env, pool->slabs[slab]);
	sl_free(pool->env, pool->slabs);
}

bool sl_requests_grow(struct sl_requests *pool)
{
	uint32_t count = pool->total / SLAB_SIZE;
	struct sl_request *slab;

	while (pool->first_gap < count && pool->slabs[pool->first_gap])
		pool->first_gap++;
	if (pool->total > UINT32_MAX - SLAB_SIZE)
		return false;
	if (count == pool->slab_capacity) {
		uint32_t capacity = 2 * count + 4;
		struct sl_request **slabs = sl_grow(pool->env, pool->slabs, count * sizeof(void *),
		                                    capacity * sizeof(void *));

		if (!slabs)
			return false;
		pool->slabs = slabs;
		pool->slab_capacity = capacity;
	}
	slab = sl_zalloc(pool->env, SLAB_SIZE * sizeof(*slab));
	if (!slab)
		return false;
	pool->slabs[pool->first_gap] = slab;
	for (uint32_t i = SLAB_SIZE; i-- > 0;) {
		slab[i].id = pool->first_gap * SLAB_SIZE + i;
		sl_request_return(pool, &slab[i]);
	}
	pool->total += pool->first_gap == count ? SLAB_SIZE : 0;
	return true;
}

void sl_requests_trim(struct sl_requests *pool)
{
	uint32_t count = pool->total / SLAB_SIZE;
	uint8_t *free_in = sl_zalloc(pool->env, count);
	struct sl_list **link = &pool->free;

	if (!free_in)
		return;
	for (struct sl_list *node = pool->free; node; node = node->next)
		free_in[sl_request_of(node)->id / SLAB_SIZE]++;
	while (*link) {
		if (free_in[sl_request_of(*link)->id / SLAB_SIZE] == SLAB_SIZE)
			*link = (*link)->next;
		else
			link = &(*link)->next;
	}
	for (uint32_t slab = 0; slab < count; slab++) {
		if (free_in[slab] != SLAB_SIZE)
			continue;
		sl_free(pool->env, pool->slabs[slab]);
		pool->slabs[slab] = NULL;
	}
	pool->first_gap = 0;
	sl_free(pool->env, free_in);
	free_cells(pool);
	/* The allocator by itself returns only what lies at the top of its heap. */
	malloc_trim(0);
}

struct sl_request *sl_request_by_id(const struct sl_requests *pool, uint32_t id)
{
	struct sl_request *slab = id < pool->total ? pool->slabs[id / SLAB_SIZE] : NULL;

	return slab ? &slab[id % SLAB_SIZE] : NULL;
}

void sl_request_free(struct sl_requests *pool, struct sl_request *request)
{
	release_bytes(pool, request);
	pool->injects -= !!(request->traits & SL_TRAIT_INJECT);
	request->traits = 0;
	request->state = SL_REQUEST_IDLE;
	request->done.status = 0;
	sl_request_return(pool, request);
}

int sl_request_set_pieces(struct sl_requests *pool, struct sl_request *request,
                          const struct iovec *iov, size_t count)
{
	struct sl_buffer buffer = { 0 };
	uint32_t pieces = 0;

	if (count > SLUICE_IOV_MAX || (count && !iov))
		return -EINVAL;
	for (size_t i = 0; i < count; i++) {
		if (!iov[i].iov_len)
			continue;
		if (!iov[i].iov_base ||
		    __builtin_add_overflow(buffer.length, iov[i].iov_len, &buffer.length))
			return -EINVAL;
		buffer.bytes = iov[i].iov_base;
		pieces++;
	}
	if (pieces > 1) {
		buffer.iov = sl_alloc(pool->env, pieces * sizeof(*iov));
		if (!buffer.iov)
			return -ENOMEM;
		for (size_t i = 0; i < count; i++)
			if (iov[i].iov_len)
				buffer.iov[buffer.pieces++] = iov[i];
		request->traits |= SL_TRAIT_ALLOCATED;
	}
	request->buffer = buffer;
	return 0;
}

int sl_request_set_packer(struct sl_request *request, const struct iovec *iov, size_t count,
                          bool sending)
{
	struct sluice_packer *packer = count == 1 && iov ? iov->iov_base : NULL;

	if (!packer || (sending ? !packer->pack : !packer->unpack))
		return -EINVAL;
	request->buffer =
		(struct sl_buffer){ .packer = packer, .length = iov->iov_len, .pieces = SL_PACKED };
	request->traits |= SL_TRAIT_PACKED;
	return 0;
}

int sl_request_alloc_bytes(struct sl_requests *pool, struct sl_request *request, size_t length)
{
	bool small = length <= SLUICE_INJECT_MAX;
	uint8_t *bytes = small ? take_cell(pool) : take_block(pool, length);

	if (!bytes)
		return -ENOMEM;
	release_bytes(pool, request);
	request->buffer.bytes = bytes;
	request->buffer.length = length;
	request->traits |= small ? SL_TRAIT_CELL : SL_TRAIT_ALLOCATED;
	return 0;
}

void sl_request_drop_bytes(struct sl_requests *pool, struct sl_request *request)
{
	release_bytes(pool, request);
	request->buffer = (struct sl_buffer){ 0 };
}

int sl_request_find_gpu(struct sl_requests *pool, struct sl_request *request, struct sl_gpu *gpu)
{
	struct sl_gpu_buffer *buffer;
	int status = request->traits & SL_TRAIT_PACKED
	                     ? -EINVAL
	                     : sl_gpu_buffer_open(gpu, &request->buffer, 0, &buffer);

	if (status || !buffer)
		return status;
	release_bytes(pool, request);
	request->buffer = sl_gpu_as_packer(buffer);
	request->traits |= SL_TRAIT_GPU;
	return 0;
}

int sl_request_leave_gpu(struct sl_requests *pool, struct sl_request *request)
{
	struct sl_buffer source = request->buffer;
	struct sl_gpu_buffer *buffer = take_gpu(request);
	int status = sl_request_alloc_bytes(pool, request, source.length), late;

	if (!status)
		sl_buffer_read(&source, 0, request->buffer.bytes, source.length);
	late = sl_gpu_buffer_close(buffer, !status);
	return status ? status : late;
}

int sl_requests_reserve_cell(struct sl_requests *pool)
{
	if (!pool->cells)
		pool->cells = sl_zalloc(pool->env, SLUICE_INJECT_MAX);
	return pool->cells ? 0 : -ENOMEM;
}

int sl_request_copy_bytes(struct sl_requests *pool, struct sl_request *request)
{
	uint8_t copy[SLUICE_INJECT_MAX];
	size_t length = request->buffer.length;
	int status;

	if (length > sizeof(copy))
		return -EMSGSIZE;
	sl_buffer_read(&request->buffer, 0, copy, length);
	status = sl_request_alloc_bytes(pool, request, length);
	if (!status)
		memcpy(request->buffer.bytes, copy, length);
	return status;
}

static void count_finished(struct sl_requests *pool, const struct sluice_completion *done)
{
	uint64_t *counts = done->status ? pool->failed : pool->succeeded;

	if (done->flags & SLUICE_SEND)
		counts[SL_COUNT_SEND]++;
	else if (done->flags & SLUICE_RECV)
		counts[SL_COUNT_RECV]++;
	else if (done->flags & SLUICE_READ)
		counts[SL_COUNT_READ]++;
	else if (done->flags & SLUICE_WRITE)
		counts[SL_COUNT_WRITE]++;
}

void sl_request_finish(struct sl_requests *pool, struct sl_request *request)
{
	if (sl_unlikely(request->traits & SL_TRAIT_GPU))
		close_gpu(request, true);
	if (!(request->traits & SL_TRAIT_INTERNAL))
		count_finished(pool, &request->done);
	if (request->traits & (SL_TRAIT_INTERNAL | SL_TRAIT_INJECT) ||
	    (request->traits & SL_TRAIT_QUIET && !request->done.status))
		sl_request_free(pool, request);
	else
		sl_request_queue(pool, request);
}
