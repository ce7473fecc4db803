/* chunk.h: moves bytes between a request's buffer and a peer's memory, without the peer's CPU.
 *
 * A transfer is cut into chunks, each one work request, one cross-memory copy or one copy between
 * GPUs. Its owner, rndv/ or rma/, decides when the next one goes and what a failure means.
 * Invariant: a byte that is not in place is in [offset, end), in flight, or in a failed chunk.
 */
#ifndef SL_CHUNK_CHUNK_H
#define SL_CHUNK_CHUNK_H

#include "link/link.h"
#include "memory/regcache.h"

/* Small chunks that an endpoint may have in flight. */
#define SL_BOUNCE_BUFFERS 128U
/* Where the cache would not keep it, a copy beats registering and deregistering below this. */
#define SL_WORTH_REGISTERING (512 * SL_KIB)

/* Registered buffers of one size, which are allocated at first use. */
struct sl_bounce_pool {
	struct sl_memory memory;
	uint32_t size;
	uint8_t count, free_count, *free[SL_BOUNCE_BUFFERS];
};

/* An endpoint's engine. */
struct sl_chunks {
	struct sl_link *link;
	struct sl_regcache *cache; /* NULL if no device registers memory */
	struct sl_gpu *gpu;
	struct sl_list spare;
	struct sl_memory_source source; /* of the bounce buffers */
	struct sl_bounce_pool small, large;
};

void sl_chunks_init(struct sl_chunks *chunks, struct sl_link *link, struct sl_regcache *cache,
                    struct sl_gpu *gpu);
void sl_chunks_destroy(struct sl_chunks *chunks);

static inline void sl_transfer_start(struct sl_request *request, uint64_t from, uint64_t end)
{
	request->offset = from;
	request->transfer = (struct sl_request_transfer){ .end = end };
	sl_list_init(&request->transfer.failed);
}

/* Whether any bytes are left to post. */
static inline bool sl_transfer_has_bytes(const struct sl_request *request)
{
	return request->offset < request->transfer.end || !sl_list_empty(&request->transfer.failed);
}

/* The same, and makes the next of them [offset, end): the range of a failed chunk, if need be. */
bool sl_transfer_next_range(struct sl_chunks *chunks, struct sl_request *request);
/* Gives up the bytes that are left to post. Returns the offset of the first, or UINT64_MAX. */
uint64_t sl_transfer_stop(struct sl_chunks *chunks, struct sl_request *request);

/* Whether that part of the buffer can be copied to or from messages without a crash. The driver
 * checks a GPU's. */
bool sl_transfer_is_mapped(const struct sl_chunks *chunks, const struct sl_request *request,
                           uint64_t from, uint64_t until);

/* Reads or writes the next chunk of [offset, end); `address` goes with the buffer's first byte, and
 * `rkeys` has a key for each of the peer's ports. A cross-memory copy is done on return; a work
 * request is counted in transfer.flying until it is taken back. Returns 0; -EAGAIN to be called
 * again; -EFAULT for a buffer that is not mapped, which in a cross-memory copy may be the peer's;
 * or another error if the bytes must go in messages. A GPU's buffer that has its mapping is copied
 * by the GPU, and counted as a work request is. */
int sl_transfer_post(struct sl_chunks *chunks, struct sl_peer *peer, struct sl_request *request,
                     enum sl_opcode opcode, uint64_t address, const uint32_t *rkeys);
/* Posts an operation that is one adapter atomic. Fails as sl_connection_atomic_path(), or -ENOMEM.
 */
int sl_transfer_post_atomic(struct sl_chunks *chunks, struct sl_peer *peer,
                            struct sl_request *request, bool first_port, const uint32_t *rkeys);

/* Adds the copies between GPUs that have ended to the link's `finished`; with `all`, it waits for
 * every one. No event announces their end, so until then each pass counts as work. */
void sl_chunks_follow_gpu(struct sl_chunks *chunks, bool all);
/* Takes a post from the link's `finished`, and returns its request. One that failed is kept, for
 * its range to be posted again. */
struct sl_request *sl_chunk_take_back(struct sl_chunks *chunks, struct sl_post *post);
/* A cancelled one-sided write must not land twice. Call this before posting it again, as
 * sl_doubt_landed() allows: it cuts off what has landed. -ECOMM: an atomic's outcome is lost. */
int sl_transfer_trim_landed(struct sl_chunks *chunks, const struct sl_peer *peer,
                            struct sl_request *request);

#endif
