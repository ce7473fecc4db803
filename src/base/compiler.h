/* compiler.h: hints to the compiler, and small arithmetic. */
#ifndef SL_BASE_COMPILER_H
#define SL_BASE_COMPILER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define sl_likely(condition) __builtin_expect(!!(condition), 1)
#define sl_unlikely(condition) __builtin_expect(!!(condition), 0)
#define SL_INLINE static inline __attribute__((always_inline))
#define SL_UNUSED __attribute__((unused))
#define SL_NOINLINE __attribute__((noinline))
/* On the definition of a small function that the fast path calls from another file. With link-time
 * optimisation it is inlined there. */
#define SL_LINK_INLINE extern inline __attribute__((always_inline))
#define SL_COLD __attribute__((cold, noinline))
#define SL_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

#define SL_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define SL_OWNER(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define SL_MIN(a, b) ((a) < (b) ? (a) : (b))
#define SL_MAX(a, b) ((a) > (b) ? (a) : (b))

#define SL_CACHE_LINE 64
/* What shared and registered memory is aligned to; the system's page may be a multiple. */
#define SL_PAGE 4096
#define SL_KIB UINT64_C(1024)
#define SL_MIB (1024 * SL_KIB)

/* Times are nanoseconds. */
#define SL_MICROSECOND UINT64_C(1000)
#define SL_MILLISECOND (1000 * SL_MICROSECOND)
#define SL_SECOND (1000 * SL_MILLISECOND)
#define SL_NEVER UINT64_MAX

/* `alignment` is a power of two. */
static inline size_t sl_align_up(size_t value, size_t alignment)
{
	return (value + alignment - 1) & ~(alignment - 1);
}

#endif
