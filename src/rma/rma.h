/* rma.h: one-sided operations, as transport/ drives them. */
#ifndef SL_RMA_RMA_H
#define SL_RMA_RMA_H

#include "chunk/chunk.h"
#include "rma/region.h"

/* An endpoint's one-sided traffic. */
struct sl_rma;

/* `serial` is SLUICE_ENDPOINT_SERIAL_ATOMICS. */
int sl_rma_open(struct sl_chunks *chunks, struct sl_regions *regions, bool serial,
                struct sl_rma **opened);
/* Every peer is gone, and sl_rma_lose() has been called for each. */
void sl_rma_close(struct sl_rma *rma);

/* Whether `length` bytes, which are not 0, are whole blocks that neither overlap nor wrap. */
static inline bool sl_strides_are_valid(uint64_t length, uint64_t block, uint64_t stride)
{
	uint64_t span;

	return block && length && length % block == 0 && stride >= block &&
	       !__builtin_mul_overflow(length / block, stride, &span);
}

/* For SLUICE_GPU, before the access is posted: has its arrays go through the driver if need be. */
int sl_rma_find_gpu(struct sl_rma *rma, struct sl_access *access, struct sl_request *request);
/* Starts an access to the peer of that index. Its completion is `request`, which also has the
 * buffer of a put or a get. After a failure the request is still the caller's. */
int sl_rma_post(struct sl_rma *rma, uint32_t index, const struct sl_access *access,
                struct sl_request *request);
/* Makes the next operation to `peer` or, with NULL, to each peer wait for the earlier ones. */
void sl_rma_fence(struct sl_rma *rma, struct sl_peer *peer);

/* Handles SL_MESSAGE_RMA. Returns 0; -ENOMEM, having changed nothing, to be given it again; or
 * -EPROTO with `flaw` set. */
int sl_rma_handle(struct sl_rma *rma, struct sl_peer *peer, const struct sl_message *message,
                  const char **flaw);
/* One of the operation's chunks has been taken back, with this status. */
void sl_rma_chunk_back(struct sl_rma *rma, struct sl_request *operation, int status);
/* Called in each pass while the link is busy; sets `busy` again while it has work, and counts the
 * link's `events` when it got further. With `resting`, no pass may follow for a while. */
void sl_rma_advance(struct sl_rma *rma, bool resting);
/* Whether no operation of ours is unfinished, to `peer` or, with NULL, to any. */
bool sl_rma_idle(const struct sl_rma *rma, const struct sl_peer *peer);
/* The same of those that still use the caller's memory. */
bool sl_rma_locally_idle(const struct sl_rma *rma, const struct sl_peer *peer);
/* Fails the operations to a peer that is gone, whose posts are back and whose backlog is emptied.
 * The active messages that were in the backlog are left for the caller to fail. */
void sl_rma_lose(struct sl_rma *rma, struct sl_peer *peer);
/* For a census. */
void sl_rma_mark_awaited(struct sl_rma *rma);
/* Frees what it holds of a peer with which nothing is under way. */
void sl_rma_let_go(struct sl_rma *rma, struct sl_peer *peer);

#endif
