#include "base/copy.h"

#ifdef __x86_64__
#include <immintrin.h>

/* From here up the C library uses a string instruction. On AMD cores that runs at half speed for
 * some distances between the two buffers. */
#define STRING_COPY_MIN 2048
#define PAGE_SIZE 4096

__attribute__((target("avx2"))) static inline void copy_line(uint8_t *to, const uint8_t *from)
{
	__m256i low = _mm256_loadu_si256((const void *)from);
	__m256i high = _mm256_loadu_si256((const void *)(from + 32));

	_mm256_storeu_si256((void *)to, low);
	_mm256_storeu_si256((void *)(to + 32), high);
}

__attribute__((target("avx2"))) static void copy_lines(uint8_t *to, const uint8_t *from,
                                                       size_t length)
{
	size_t last = length - SL_CACHE_LINE, first = -(uintptr_t)to % SL_CACHE_LINE;
	size_t lines = (last - first + SL_CACHE_LINE - 1) / SL_CACHE_LINE;
	/* A load waits for an earlier store to the same place in another page, and stores to a
	 * peer's lines are slow. So the loads run away from the stores. */
	bool backwards = ((uintptr_t)to - (uintptr_t)from) % PAGE_SIZE < PAGE_SIZE / 4;
	size_t step = backwards ? -(size_t)SL_CACHE_LINE : SL_CACHE_LINE;
	size_t at = backwards ? first + (lines - 1) * SL_CACHE_LINE : first;

	for (; lines; lines--, at += step) {
		copy_line(to + at, from + at);
		/* Keeps the compiler from turning the loop back into memcpy. */
		__asm__("" ::: "memory");
	}
	copy_line(to, from);
	copy_line(to + last, from + last);
}
#endif

SL_NOINLINE void sl_copy_long(void *to, const void *from, size_t length)
{
#ifdef __x86_64__
	if (length >= STRING_COPY_MIN && length <= 64 * SL_KIB && __builtin_cpu_is("amd") &&
	    __builtin_cpu_supports("avx2")) {
		copy_lines(to, from, length);
		return;
	}
#endif
	memcpy(to, from, length);
}
