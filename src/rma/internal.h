/* internal.h: what the files of rma/ share.
 *
 * Invariant: a peer's operations start in the order of their calls. Each is cut into pieces, which
 * are copies, chunks or active messages, and finishes once all of them have landed.
 */
#ifndef SL_RMA_INTERNAL_H
#define SL_RMA_INTERNAL_H

#include <errno.h>

#include "connection/connection.h"
#include "link/send.h"
#include "rma/atomic.h"
#include "rma/rma.h"

/* An active message whose reply has not come. */
struct sl_am_pending {
	struct sl_request *operation;
	uint64_t offset;
	uint16_t length; /* of the reply's payload */
	uint8_t kind;
};

struct sl_rma_peer {
	struct sl_peer *peer;
	struct sl_list operations; /* the unfinished ones */
	struct sl_list *next;      /* none before this one has a piece to start */
	struct sl_list active;     /* in the endpoint's list while it has operations */
	bool fenced, looking_up, woken, warned;
	bool in_doubt;      /* some cancelled chunks may have landed */
	uint32_t chunks;    /* in flight */
	uint32_t borrowers; /* operations that use the caller's memory */
	/* Atomics in flight. They keep their order because only one of these is ever above 0. */
	uint32_t am_atomics, adapter_atomics;

	/* The key cache. It is valid while the peer's next three values stay the same. */
	struct sl_region_info *keys;
	uint32_t key_count, epoch, incarnation;
	uint64_t regions_closed;

	uint32_t requests, replies;      /* active messages sent, and replied to */
	uint64_t waiting_since, wake_at; /* for the next reply; `wake_at` is 0 until it is timed */
	/* A target that had to be woken is not polling, so the next `bypass_left` small accesses go
	 * by cross-memory copy. That starts from `bypass_length`, which wake-ups double and replies
	 * wear down. */
	uint32_t bypass_left, bypass_length;
	struct sl_am_pending pending[SL_RMA_WINDOW];

	/* As its target: the requests served, and the first reply of the last window. */
	uint32_t served, sample_id;
	uint32_t deferred; /* its requests in the endpoint's list of that name */
};

struct sl_rma {
	struct sl_link *link;
	struct sl_chunks *chunks;
	struct sl_requests *requests;
	struct sl_regions *regions;
	struct sl_list active;
	/* Copies of the atomics that wait for the owner's next call or for a lock, and of the
	 * requests behind. */
	struct sl_list deferred;
	struct sl_close_counter close_counter;
	bool adapter_atomics; /* ours can issue them */
	bool serial;
};

/* From its first byte at the target to its last. */
SL_INLINE uint64_t sl_access_span(const struct sl_access *access)
{
	return sl_unlikely(access->block)
	               ? (access->length / access->block - 1) * access->stride + access->block
	               : access->length;
}

SL_INLINE enum sl_rma_status sl_access_check(const struct sl_region_info *info,
                                             const struct sl_access *access)
{
	uint64_t offset = access->address - info->address, span = sl_access_span(access);
	uint64_t starts = access->address;

	if (sl_unlikely(access->block))
		starts |= access->block | access->stride;
	if (offset > info->length || span > info->length - offset)
		return SL_RMA_OUTSIDE;
	if (access->rights & ~info->flags)
		return SL_RMA_FORBIDDEN;
	if (access->kind == SL_RMA_ATOMIC &&
	    starts & (sl_atomic_size(access->op, access->type) - 1))
		return SL_RMA_MISALIGNED;
	return SL_RMA_OK;
}

static inline int sl_rma_error(enum sl_rma_status status)
{
	static const int errors[SL_RMA_STATUSES] = { 0,      ENOKEY,     ERANGE, EACCES,
		                                     EINVAL, EOPNOTSUPP, EIO };

	return -errors[status];
}

/* memmove stores a word twice, which would set a flag again after its reader has cleared it. */
SL_INLINE void sl_rma_copy(bool put, uint8_t *remote, void *local, size_t length)
{
	void *to = put ? remote : local, *from = put ? local : remote;

	if (sl_likely(length == sizeof(uint64_t)))
		memmove(to, from, sizeof(uint64_t));
	else if (length == sizeof(uint32_t))
		memmove(to, from, sizeof(uint32_t));
	else
		memmove(to, from, length);
}

/* locked.c: false, with nothing done, if another process keeps the lock for long. */
bool sl_locked_apply(pthread_mutex_t *lock, const struct sl_access *access, uint8_t *remote);

/* gpu.c: sl_access_apply(), where the region or the buffer is a GPU's. Returns 0, -EIO or -ENOMEM.
 */
int sl_gpu_apply(struct sl_rma *rma, const struct sl_region_info *info,
                 const struct sl_access *access, const struct sl_buffer *buffer);

/* strided.c */
typedef void sl_updater(const struct sl_access *access, void *target);
void sl_strided_update(const struct sl_access *access, uint8_t *remote, sl_updater *update);
void sl_strided_copy(const struct sl_access *access, uint8_t *remote, uint8_t *local);
/* Aims `header` at the bytes from `offset` on. Returns how many of `length` one request can take.
 */
size_t sl_strided_cut(const struct sl_access *access, uint64_t offset, size_t length,
                      struct sl_wire_rma *header);

/* Does a checked access to a region that is mapped here, for its origin or for its target.
 * False: its lock is taken, so try again later. */
SL_INLINE bool sl_access_apply(const struct sl_region_info *info, const struct sl_access *access,
                               const struct sl_buffer *buffer)
{
	uint8_t *remote = (uint8_t *)info->mapping + (access->address - info->address);
	bool put = access->kind == SL_RMA_PUT;

	/* Only a copy has its address taken, so that an inlined caller's can stay in registers. */
	if (access->kind == SL_RMA_ATOMIC || sl_unlikely(access->block)) {
		const struct sl_access copy = *access;

		if (copy.kind != SL_RMA_ATOMIC)
			sl_strided_copy(&copy, remote, buffer->bytes);
		else if (info->lock)
			return sl_locked_apply(info->lock, &copy, remote);
		else
			sl_strided_update(&copy, remote, sl_atomic_apply);
	} else if (!buffer->pieces)
		sl_rma_copy(put, remote, buffer->bytes, buffer->length);
	else
		for (uint32_t i = 0; i < buffer->pieces; remote += buffer->iov[i++].iov_len)
			sl_rma_copy(put, remote, buffer->iov[i].iov_base, buffer->iov[i].iov_len);
	return true;
}

/* origin.c */
/* The peer's record, made at first use; NULL without memory. */
struct sl_rma_peer *sl_rma_peer(struct sl_rma *rma, struct sl_peer *peer);
/* One of its pieces is back, and no longer counted as flying. */
void sl_operation_landed(struct sl_rma *rma, struct sl_request *operation);

/* keycache.c */
/* Empties the cache, and makes it valid for the peer as it is now. */
SL_COLD void sl_key_cache_drop(struct sl_rma *rma, struct sl_rma_peer *target);
/* Keeps what a reply says of the operation's region, and fails the operation if that does not
 * admit it. Returns 0, -ENOMEM or -EPROTO. */
int sl_key_cache_add(struct sl_rma *rma, struct sl_request *operation,
                     const struct sl_wire_rma *reply, const uint8_t *payload);

SL_INLINE uint64_t sl_peer_regions_closed(const struct sl_peer *peer)
{
	return sl_peer_can(peer, SL_CAP_MAPPED) ? sl_lane_regions_closed(sl_peer_lane(peer)) : 0;
}

/* What is known of a key, or NULL. The peer is connected, and no lookup is in flight. */
SL_INLINE const struct sl_region_info *sl_key_cache_find(struct sl_rma *rma,
                                                         struct sl_rma_peer *target, uint64_t key)
{
	const struct sl_peer *peer = target->peer;
	const struct sl_region_info *info;

	if (sl_unlikely(target->epoch != peer->epoch || target->incarnation != peer->incarnation ||
	                target->regions_closed != sl_peer_regions_closed(peer)))
		sl_key_cache_drop(rma, target);
	if (!target->key_count)
		return NULL;
	info = &target->keys[key & (target->key_count - 1)];
	return info->key == key && key ? info : NULL;
}

/* am.c */
/* Sends the operation's next piece, its key lookup or its notice. False: there is no room. */
bool sl_am_request(struct sl_rma *rma, struct sl_request *operation, enum sl_rma_kind kind);
/* Returns 0, -ENOMEM or -EPROTO. */
int sl_am_take_reply(struct sl_rma *rma, struct sl_rma_peer *target,
                     const struct sl_wire_rma *reply, const struct sl_message *message);
/* Wakes a target whose reply is late, and says once what stuck operations wait for. */
void sl_am_check_timeout(struct sl_rma *rma, struct sl_rma_peer *target, bool resting);
/* Sends an internal request, whose buffer is the payload. */
void sl_am_send(struct sl_rma *rma, struct sl_peer *peer, struct sl_request *request,
                const struct sl_wire_rma *header, uint32_t number);

/* target.c */
/* Serves the deferred requests that it can, and drops those of lost peers. */
void sl_target_resume(struct sl_rma *rma);
/* Queues the completion that tells of a peer's put with data. False without memory. */
bool sl_target_notify(struct sl_rma *rma, const struct sl_peer *peer, const struct sl_access *put);

#endif
