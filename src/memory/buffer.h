/* buffer.h: a caller's bytes, in one piece or several. */
#ifndef SL_MEMORY_BUFFER_H
#define SL_MEMORY_BUFFER_H

#include <sys/uio.h>

#include "memory/copy.h"

struct sl_buffer {
	union {
		uint8_t *bytes;    /* when `pieces` is 0 */
		struct iovec *iov; /* otherwise; none is empty */
	};
	size_t length;
	uint32_t pieces;
};

/* The run of contiguous bytes that starts at `offset`, which lies inside the buffer. */
struct iovec sl_buffer_run(const struct sl_buffer *buffer, size_t offset);
void sl_buffer_read(const struct sl_buffer *buffer, size_t offset, void *to, size_t length);
/* Drops what falls past the buffer's end. */
void sl_buffer_write(const struct sl_buffer *buffer, size_t offset, const void *from,
                     size_t length);
/* Copies the first `length` bytes of `from`, or as many as `to` holds. */
void sl_buffer_copy(const struct sl_buffer *to, const struct sl_buffer *from, size_t length);

#endif
