/* buffer.h: a caller's bytes, in one piece or several. */
#ifndef SL_BASE_BUFFER_H
#define SL_BASE_BUFFER_H

#include <string.h>
#include <sys/uio.h>

#include "base/compiler.h"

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

/* memcpy, without a call for the smallest messages. Either pointer may be NULL with no length. */
SL_INLINE void sl_copy(void *to, const void *from, size_t length)
{
	uint8_t *target = to;
	const uint8_t *source = from;

	if (sl_likely(length - 8 <= 8)) {
		memcpy(target, source, 8);
		memcpy(target + length - 8, source + length - 8, 8);
	} else if (length > 32) {
		memcpy(target, source, length);
	} else if (length > 16) {
		memcpy(target, source, 16);
		memcpy(target + length - 16, source + length - 16, 16);
	} else if (length >= 4) {
		memcpy(target, source, 4);
		memcpy(target + length - 4, source + length - 4, 4);
	} else if (length) {
		target[0] = source[0];
		target[length / 2] = source[length / 2];
		target[length - 1] = source[length - 1];
	}
}

#endif
