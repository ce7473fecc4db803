/* onesided.c: the public calls for regions, puts, gets and atomics. */
#include <errno.h>

#include "link/account.h"
#include "rma/mapped.h"
#include "transport/endpoint.h"

#define COMMON_FLAGS (SLUICE_FENCE | SLUICE_QUIET | SLUICE_NOW | SLUICE_GPU)

int sluice_region_register(sluice_context *context, void *base, size_t length, uint32_t access,
                           sluice_region **region)
{
	if (!context || !region)
		return -EINVAL;
	return sl_region_open(context->regions, base, length, access, false, region);
}

int sluice_region_alloc(sluice_context *context, size_t length, uint32_t access,
                        sluice_region **region)
{
	if (!context || !region)
		return -EINVAL;
	return sl_region_open(context->regions, NULL, length, access, true, region);
}

void *sluice_region_base(const sluice_region *region)
{
	return region ? region->base : NULL;
}

uint64_t sluice_region_key(const sluice_region *region)
{
	return region ? region->key : 0;
}

int sluice_region_close(sluice_region *region)
{
	if (!region)
		return -EINVAL;
	sl_region_close(region);
	return 0;
}

SL_INLINE void count_access(sluice_endpoint *endpoint, sluice_peer peer,
                            const struct sl_access *access)
{
	struct sl_link *link = &endpoint->link;

	++*(access->kind == SL_RMA_ATOMIC ? &link->stats.atomic_ops : &link->stats.rma_ops);
	sl_account(link, link->table.peers[peer], access->length, access->rights == SL_RMA_READ);
}

static SL_NOINLINE int submit(sluice_endpoint *endpoint, sluice_peer peer, struct sl_access *access,
                              const struct iovec *iov, size_t count, void *context)
{
	bool atomic = access->kind == SL_RMA_ATOMIC;
	bool fast = sl_enter(endpoint);
	struct sl_request *request = sl_request_new(&endpoint->requests);
	int error = -ENOMEM;

	if (sl_likely(request)) {
		error = atomic ? 0 : sl_request_set_iov(&endpoint->requests, request, iov, count);
		if (!atomic)
			access->length = request->buffer.length;
		if (!error && access->flags & SLUICE_COPY && access->length > SLUICE_INJECT_MAX)
			error = -EMSGSIZE;
		if (!error && sl_unlikely(access->flags & SLUICE_GPU))
			error = sl_rma_find_gpu(endpoint->rma, access, request);
		request->done = (struct sluice_completion){
			.context = context,
			.flags = (atomic ? SLUICE_ATOMIC : SLUICE_RMA) |
			         (access->rights & SL_RMA_READ ? SLUICE_READ : SLUICE_WRITE),
			.message_length = access->length,
			.peer = peer,
		};
		request->traits |= access->flags & SLUICE_QUIET ? SL_TRAIT_QUIET : 0;
		if (sl_likely(!error))
			error = sl_rma_post(endpoint->rma, peer, access, request);
		if (sl_unlikely(error))
			sl_request_free(&endpoint->requests, request);
		else
			count_access(endpoint, peer, access);
	}
	sl_leave(endpoint, fast);
	return error;
}

/* SLUICE_NOW. */
SL_INLINE int try_now(sluice_endpoint *endpoint, sluice_peer peer, struct sl_access access,
                      const struct iovec *iov, size_t count)
{
	bool atomic = access.kind == SL_RMA_ATOMIC, fast, done;
	struct sl_buffer buffer = { 0 };

	if (!atomic) {
		if (count != 1 || !iov || !iov->iov_base)
			return -EAGAIN;
		buffer.bytes = iov->iov_base;
		access.length = buffer.length = iov->iov_len;
	}
	fast = sl_enter(endpoint);
	done = sl_rma_try(endpoint->rma, peer, &access, &buffer);
	if (sl_likely(done)) {
		endpoint->requests
			.succeeded[access.rights & SL_RMA_READ ? SL_COUNT_READ : SL_COUNT_WRITE]++;
		count_access(endpoint, peer, &access);
	}
	sl_leave(endpoint, fast);
	return done ? 0 : -EAGAIN;
}

SL_INLINE int post(sluice_endpoint *endpoint, sluice_peer peer, struct sl_access access,
                   const struct iovec *iov, size_t count, void *context)
{
	struct sl_access copy;

	if ((access.flags & (SLUICE_NOW | SLUICE_GPU)) == SLUICE_NOW)
		return try_now(endpoint, peer, access, iov, count);
	if (access.flags & SLUICE_NOW)
		return -EAGAIN;
	copy = access;
	return submit(endpoint, peer, &copy, iov, count, context);
}

int sluice_put(sluice_endpoint *endpoint, sluice_peer peer, const struct iovec *iov, size_t count,
               uint64_t address, uint64_t key, uint64_t data, uint32_t flags, void *context)
{
	struct sl_access access = { .kind = SL_RMA_PUT,
		                    .rights = SL_RMA_WRITE,
		                    .flags = flags,
		                    .key = key,
		                    .address = address,
		                    .data = data };

	if (flags & ~(COMMON_FLAGS | SLUICE_DATA | SLUICE_COPY))
		return -EINVAL;
	return post(endpoint, peer, access, iov, count, context);
}

int sluice_get(sluice_endpoint *endpoint, sluice_peer peer, const struct iovec *iov, size_t count,
               uint64_t address, uint64_t key, uint32_t flags, void *context)
{
	struct sl_access access = { .kind = SL_RMA_GET,
		                    .rights = SL_RMA_READ,
		                    .flags = flags,
		                    .key = key,
		                    .address = address };

	if (flags & ~COMMON_FLAGS)
		return -EINVAL;
	return post(endpoint, peer, access, iov, count, context);
}

/* Blocks with no gaps are left as one, which has quicker ways to travel. */
SL_INLINE bool set_strides(struct sl_access *access, uint64_t length, uint64_t block,
                           uint64_t stride)
{
	access->block = block < length && block < stride ? block : 0;
	access->stride = stride;
	return !length || sl_strides_are_valid(length, block, stride);
}

static int post_strided(sluice_endpoint *endpoint, sluice_peer peer, bool put, struct iovec buffer,
                        const struct sluice_strided *target, uint32_t flags, void *context)
{
	struct sl_access access = { .kind = put ? SL_RMA_PUT : SL_RMA_GET,
		                    .rights = put ? SL_RMA_WRITE : SL_RMA_READ,
		                    .flags = flags };
	struct sluice_strided known;
	int error = target ? sl_read_sized(&known, sizeof(known), target) : -EINVAL;

	if (error)
		return error;
	if (flags & ~(COMMON_FLAGS | (put ? SLUICE_COPY : 0)) ||
	    !set_strides(&access, buffer.iov_len, known.block, known.stride))
		return -EINVAL;
	access.key = known.key;
	access.address = known.address;
	return post(endpoint, peer, access, &buffer, 1, context);
}

int sluice_put_strided(sluice_endpoint *endpoint, sluice_peer peer, const void *buffer,
                       size_t length, const struct sluice_strided *target, uint32_t flags,
                       void *context)
{
	return post_strided(endpoint, peer, true, (struct iovec){ (void *)buffer, length }, target,
	                    flags, context);
}

int sluice_get_strided(sluice_endpoint *endpoint, sluice_peer peer, void *buffer, size_t length,
                       const struct sluice_strided *target, uint32_t flags, void *context)
{
	return post_strided(endpoint, peer, false, (struct iovec){ buffer, length }, target, flags,
	                    context);
}

size_t sluice_atomic_max_count(sluice_context *context, uint32_t op, uint32_t type)
{
	return context ? sl_regions_atomic_max(context->regions, op, type) : 0;
}

int sluice_atomic(sluice_endpoint *endpoint, sluice_peer peer, const struct sluice_atomic *atomic,
                  uint32_t flags, void *context)
{
	struct sl_access access;
	size_t inputs, most;

	if (!atomic || atomic->size < offsetof(struct sluice_atomic, block) || !atomic->count ||
	    flags & ~COMMON_FLAGS)
		return -EINVAL;
	most = sl_regions_atomic_max(endpoint->context->regions, atomic->op, atomic->type);
	if (atomic->count > most)
		return most ? -EMSGSIZE : -EOPNOTSUPP;
	inputs = sl_atomic_inputs(atomic->op);
	if ((inputs > 0 && !atomic->operand) || (inputs > 1 && !atomic->compare))
		return -EINVAL;
	access = (struct sl_access){
		.kind = SL_RMA_ATOMIC,
		.rights =
			(inputs ? SL_RMA_WRITE : 0) | (atomic->result || !inputs ? SL_RMA_READ : 0),
		.op = (uint8_t)atomic->op,
		.type = (uint8_t)atomic->type,
		.flags = flags,
		.key = atomic->key,
		.address = atomic->address,
		.length = atomic->count * sl_atomic_size(atomic->op, atomic->type),
		.operand = atomic->operand,
		.compare = atomic->compare,
		.result = atomic->result,
	};
	if (atomic->size >= sizeof(*atomic) && sl_unlikely(atomic->block) &&
	    !set_strides(&access, access.length, atomic->block, atomic->stride))
		return -EINVAL;
	return post(endpoint, peer, access, NULL, 0, context);
}

/* The peer may never have been contacted. */
static bool is_flushed(sluice_endpoint *endpoint, sluice_peer peer)
{
	if (peer == SLUICE_ANY_PEER)
		return sl_rma_idle(endpoint->rma, NULL);
	return !endpoint->link.table.peers[peer] ||
	       sl_rma_idle(endpoint->rma, endpoint->link.table.peers[peer]);
}

static bool is_flushed_locally(sluice_endpoint *endpoint, sluice_peer peer)
{
	return is_flushed(endpoint, peer) ||
	       sl_rma_locally_idle(endpoint->rma, peer == SLUICE_ANY_PEER
	                                                  ? NULL
	                                                  : endpoint->link.table.peers[peer]);
}

static bool is_known(const sluice_endpoint *endpoint, sluice_peer peer)
{
	return peer == SLUICE_ANY_PEER || peer < endpoint->link.table.count;
}

int sluice_fence(sluice_endpoint *endpoint, sluice_peer peer)
{
	bool fast = sl_enter(endpoint);
	bool known = is_known(endpoint, peer);

	if (known && !is_flushed(endpoint, peer))
		sl_rma_fence(endpoint->rma,
		             peer == SLUICE_ANY_PEER ? NULL : endpoint->link.table.peers[peer]);
	sl_leave(endpoint, fast);
	return known ? 0 : -EINVAL;
}

SL_INLINE int flush(sluice_endpoint *endpoint, sl_condition *done, sluice_peer peer, int timeout_ms)
{
	bool fast = sl_enter(endpoint);
	bool known = is_known(endpoint, peer), flushed = known && done(endpoint, peer);

	sl_leave(endpoint, fast);
	if (!known)
		return -EINVAL;
	return flushed ? 0 : sl_run_until(endpoint->context, endpoint, done, peer, timeout_ms);
}

int sluice_flush(sluice_endpoint *endpoint, sluice_peer peer, int timeout_ms)
{
	/* Puts into mapped memory are plain stores, which the caller's next loads could pass. */
	atomic_thread_fence(memory_order_seq_cst);
	return flush(endpoint, is_flushed, peer, timeout_ms);
}

int sluice_flush_local(sluice_endpoint *endpoint, sluice_peer peer, int timeout_ms)
{
	return flush(endpoint, is_flushed_locally, peer, timeout_ms);
}
