/* copy.h: every copy that the CPU makes into or out of a caller's buffer. */
#ifndef SL_MEMORY_COPY_H
#define SL_MEMORY_COPY_H

#include <string.h>

#include "base/tuning.h"

/* From here up a copy may be a string instruction. */
#define SL_STRING_COPY_MIN 2048

/* Copies are handed no context, so the process's last call decides how all of them are made. */
void sl_copy_tune(struct sl_tuning tuning);

/* memcpy of more than 32 bytes. */
void sl_copy_long(void *to, const void *from, size_t length);

/* memcpy, without a call for the smallest messages. Either pointer may be NULL with no length. */
SL_INLINE void sl_copy(void *to, const void *from, size_t length)
{
	uint8_t *target = to;
	const uint8_t *source = from;

	if (sl_likely(length - 8 <= 8)) {
		memcpy(target, source, 8);
		memcpy(target + length - 8, source + length - 8, 8);
	} else if (length > 32) {
		sl_copy_long(target, source, length);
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
