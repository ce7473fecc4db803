/* buffer.h: a caller's bytes, in one piece, in several, or behind a packer. */
#ifndef SL_MEMORY_BUFFER_H
#define SL_MEMORY_BUFFER_H

#include <sys/uio.h>

#include "memory/copy.h"
#include "sluice.h"

/* In place of a number of pieces. Such bytes have no address, and are moved once and in order. */
#define SL_PACKED UINT32_MAX

struct sl_buffer {
	union {
		uint8_t *bytes;               /* when `pieces` is 0 */
		struct sluice_packer *packer; /* when it is SL_PACKED */
		struct iovec *iov;            /* otherwise; none is empty */
	};
	size_t length;
	uint32_t pieces;
};

/* The run of contiguous bytes that starts at `offset`, inside a buffer with no packer. */
struct iovec sl_buffer_run(const struct sl_buffer *buffer, size_t offset);
void sl_buffer_read(const struct sl_buffer *buffer, size_t offset, void *to, size_t length);
/* Drops what falls past the buffer's end. */
void sl_buffer_write(const struct sl_buffer *buffer, size_t offset, const void *from,
                     size_t length);
/* Copies `length` bytes of `from`, or as many as `to` holds. */
void sl_buffer_copy(const struct sl_buffer *to, size_t to_offset, const struct sl_buffer *from,
                    size_t from_offset, size_t length);

#endif
