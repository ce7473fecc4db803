/* cacheline.h: hints that move a cache line before it is needed. Every CPU accepts them. */
#ifndef SL_BASE_CACHELINE_H
#define SL_BASE_CACHELINE_H

#include "base/compiler.h"

SL_INLINE void sl_prefetch_for_write(const void *line)
{
#ifdef __x86_64__
	/* The builtin gives a read prefetch, unless the whole build targets a CPU with this one. */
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

/* For a spin loop, whose speculative loads would keep taking the line from its writer. */
SL_INLINE void sl_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("isb");
#endif
}

#endif
