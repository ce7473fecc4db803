#include "base/copy.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZED
#endif
#endif

#ifdef __x86_64__
#include <cpuid.h>
#include <stdatomic.h>

/* The C library knows when a copy is so long that it should pass the caches by. */
#define STRING_COPY_MAX SL_MIB
#define FAST_STRINGS (1U << 9)
#define CAN_DEMOTE (1U << 25)
#define ZEN_5 0x1a

static SL_COLD enum sl_cpu identify(void)
{
	unsigned eax, vendor, ebx, ecx, edx, family;

	if (!__get_cpuid(0, &eax, &vendor, &ecx, &edx) || !__get_cpuid(1, &eax, &ebx, &ecx, &edx))
		return SL_CPU_PLAIN;
	family = (eax >> 8 & 0xf) + (eax >> 20 & 0xff);
	if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx))
		return SL_CPU_PLAIN;
	if (vendor == signature_AMD_ebx && family >= ZEN_5 && ebx & FAST_STRINGS)
		return SL_CPU_STRINGS;
	return vendor == signature_INTEL_ebx && ecx & CAN_DEMOTE ? SL_CPU_MESH : SL_CPU_PLAIN;
}

enum sl_cpu sl_cpu(void)
{
	static _Atomic int known; /* the answer plus one */
	int answer = atomic_load_explicit(&known, memory_order_relaxed);

	if (sl_unlikely(!answer)) {
		answer = (int)identify() + 1;
		atomic_store_explicit(&known, answer, memory_order_relaxed);
	}
	return (enum sl_cpu)(answer - 1);
}
#else
enum sl_cpu sl_cpu(void)
{
	return SL_CPU_PLAIN;
}
#endif

SL_NOINLINE void sl_copy_long(void *to, const void *from, size_t length)
{
/* The sanitizers cannot see into assembly. */
#if defined(__x86_64__) && !defined(SANITIZED)
	/* The string instruction overwrites whole lines without first fetching them from the core
	 * that read them last. */
	if (length >= SL_STRING_COPY_MIN && length <= STRING_COPY_MAX &&
	    sl_cpu() == SL_CPU_STRINGS) {
		__asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(length) : : "memory");
		return;
	}
#endif
	memcpy(to, from, length);
}
