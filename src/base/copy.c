#include "base/copy.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZED
#endif
#endif

/* The sanitizers cannot see into assembly. */
#if defined(__x86_64__) && !defined(SANITIZED)
#include <cpuid.h>
#include <stdatomic.h>

/* The C library knows when a copy is so long that it should pass the caches by. */
#define STRING_COPY_MAX SL_MIB
#define FAST_STRINGS (1U << 9)
#define ZEN_5 0x1a

/* Between two cores of a Zen 5 the string instruction beats a loop, and not every C library knows.
 * On a Zen 3 it runs at half the speed. For other CPUs, the C library's choice stands. */
static SL_COLD bool strings_win(void)
{
	unsigned eax, ebx, ecx, edx;

	if (!__get_cpuid(0, &eax, &ebx, &ecx, &edx) || ebx != signature_AMD_ebx ||
	    !__get_cpuid(1, &eax, &ebx, &ecx, &edx) ||
	    (eax >> 8 & 0xf) + (eax >> 20 & 0xff) < ZEN_5)
		return false;
	return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && ebx & FAST_STRINGS;
}

bool sl_copy_uses_strings(void)
{
	static _Atomic int known; /* negative: no */
	int answer = atomic_load_explicit(&known, memory_order_relaxed);

	if (sl_unlikely(!answer)) {
		answer = strings_win() ? 1 : -1;
		atomic_store_explicit(&known, answer, memory_order_relaxed);
	}
	return answer > 0;
}
#else
bool sl_copy_uses_strings(void)
{
	return false;
}
#endif

SL_NOINLINE void sl_copy_long(void *to, const void *from, size_t length)
{
#ifdef FAST_STRINGS
	/* The string instruction overwrites whole lines without first fetching them from the core
	 * that read them last. */
	if (length >= SL_STRING_COPY_MIN && length <= STRING_COPY_MAX && sl_copy_uses_strings()) {
		__asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(length) : : "memory");
		return;
	}
#endif
	memcpy(to, from, length);
}
