#include "memory/copy.h"

#include <stdatomic.h>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZED
#endif
#endif

/* The C library knows when a copy is so long that it should bypass the caches. */
#define STRING_COPY_MAX SL_MIB

static atomic_bool string_copy;

void sl_copy_tune(struct sl_tuning tuning)
{
	string_copy = tuning.string_copy;
}

SL_NOINLINE void sl_copy_long(void *to, const void *from, size_t length)
{
/* The sanitizers cannot see into assembly. */
#if defined(__x86_64__) && !defined(SANITIZED)
	if (length >= SL_STRING_COPY_MIN && length <= STRING_COPY_MAX && string_copy) {
		__asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(length) : : "memory");
		return;
	}
#endif
	memcpy(to, from, length);
}
