/* buffer.h: a caller's bytes in a GPU's memory, for the length of one operation.
 *
 * To the rest of the engine such a buffer is a packer, so whatever copies a packer stages it, and
 * the CPU never sees its addresses. The quicker ways each start with a share.
 */
#ifndef SL_GPU_BUFFER_H
#define SL_GPU_BUFFER_H

#include "gpu/share.h"
#include "memory/buffer.h"

/* For the statistics. Staging any part counts as staging. */
enum sl_gpu_way {
	SL_GPU_UNUSED,
	SL_GPU_IPC,
	SL_GPU_DIRECT,
	SL_GPU_STAGED
};

struct sl_gpu_buffer {
	struct sluice_packer packer; /* in any order; it reads zeros after a failure */
	struct sl_buffer pieces;     /* some may be the host's */
	struct sl_gpu *gpu;
	struct sl_gpu_site *site;
	struct sl_gpu_memory memory; /* plain only if it holds the one piece whole */
	struct sl_gpu_share *share;  /* or NULL */
	struct sl_buffer offer;      /* the share's, as a payload */
	int status;                  /* -EIO once a copy has failed */
	uint8_t stages;              /* that it holds */
	uint8_t way;
	const uint8_t *result; /* not NULL: bytes for it, which only a success writes */
	_Alignas(uint64_t) uint8_t room[];
};

/* Leaves `*opened` NULL if every piece is the host's. Otherwise it has `room` more bytes, and a
 * copy of the list. Fails as sl_gpu_classify() and sl_gpu_find_site(). */
int sl_gpu_buffer_open(struct sl_gpu *gpu, const struct sl_buffer *pieces, size_t room,
                       struct sl_gpu_buffer **opened);
/* Lands what was written, counts a success, and frees it. Returns its status. */
int sl_gpu_buffer_close(struct sl_gpu_buffer *buffer, bool succeeded);
/* The same two for one of the caller's own, in memory that is known. */
int sl_gpu_buffer_begin(struct sl_gpu_buffer *buffer, struct sl_gpu *gpu,
                        const struct sl_gpu_memory *memory, struct sl_buffer pieces);
int sl_gpu_buffer_end(struct sl_gpu_buffer *buffer, bool succeeded);

static inline struct sl_buffer sl_gpu_as_packer(struct sl_gpu_buffer *buffer)
{
	return (struct sl_buffer){ .packer = &buffer->packer,
		                   .length = buffer->pieces.length,
		                   .pieces = SL_PACKED };
}

/* NULL for any other kind of buffer. */
struct sl_gpu_buffer *sl_gpu_buffer_of(const struct sl_buffer *buffer);

/* Copies from any memory to the host's. */
int sl_gpu_fetch(struct sl_gpu *gpu, void *to, const void *from, size_t length);
/* sl_buffer_copy(), which between two GPUs needs no stage. Returns the status of `from`. */
int sl_gpu_move(const struct sl_buffer *to, size_t to_offset, const struct sl_buffer *from,
                size_t from_offset, size_t length);

/* Each gives the buffer its share, or returns false. A mapping is of the `length` bytes that the
 * peer has at `address`, and its offer is off the wire. */
bool sl_gpu_buffer_offer(struct sl_gpu_buffer *buffer);
bool sl_gpu_buffer_map(struct sl_gpu_buffer *buffer, uint32_t peer, const struct sl_wire_gpu *offer,
                       uint64_t address, size_t length);
bool sl_gpu_buffer_register(struct sl_gpu_buffer *buffer, unsigned access);

static inline bool sl_gpu_buffer_has(const struct sl_gpu_buffer *buffer,
                                     enum sl_gpu_share_kind kind)
{
	return buffer->share && buffer->share->need.kind == kind;
}

/* Starts a copy to or from the peer's `address`, which is mapped. */
int sl_gpu_buffer_launch(struct sl_gpu_buffer *buffer, bool to_peer, size_t offset,
                         uint64_t address, size_t length, struct sl_gpu_flight *flight);

#endif
