/* copy.h: moving bytes, and moving cache lines before they are needed. */
#ifndef SL_BASE_COPY_H
#define SL_BASE_COPY_H

#include <string.h>

#include "base/compiler.h"

/* From here up a copy may be a string instruction. */
#define SL_STRING_COPY_MIN 2048

/* How bytes get to another core fastest. */
enum sl_cpu {
	SL_CPU_PLAIN,
	SL_CPU_STRINGS, /* AMD from Zen 5: by string instruction, which not every C library knows */
	SL_CPU_MESH,    /* Intel from Sapphire Rapids: with lines claimed early, and demoted */
};

enum sl_cpu sl_cpu(void);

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

SL_INLINE void sl_prefetch_for_write(const void *line)
{
#ifdef __x86_64__
	/* The builtin only reads, unless the whole build is for a CPU that is known to have this.
	 */
	__asm__("prefetchw %0" : : "m"(*(const char *)line));
#else
	__builtin_prefetch(line, 1);
#endif
}

/* Moves a line from this core's caches to the one that all cores share. */
SL_INLINE void sl_demote(const void *line)
{
#ifdef __x86_64__
	__asm__("cldemote %0" : : "m"(*(const char *)line));
#else
	(void)line;
#endif
}

/* Between two looks at a line: loads that run ahead take it from its writer, and are thrown away.
 */
SL_INLINE void sl_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("isb");
#endif
}

#endif
