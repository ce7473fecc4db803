/* tuning.c: the table of profiles, and which one this CPU gets. */
#include "base/tuning.h"

static const struct sl_tuning profiles[] = {
	[SL_TUNING_GENERIC] = { .local_eager_max = 16 * SL_KIB },
	/* The string instruction overwrites whole lines without fetching them from their last
	 * reader. At that speed a rendezvous repays its round trip only above 128 KiB. */
	[SL_TUNING_ZEN5] = { .local_eager_max = 128 * SL_KIB, .string_copy = true },
	/* Even a string copy waits for each line that the reader still has, and a reader gets a
	 * line sooner from the shared cache than from the writer's own. */
	[SL_TUNING_SAPPHIRE_RAPIDS] = { .local_eager_max = 16 * SL_KIB,
	                                .moves_lines = true,
	                                .single_copy_first = true },
};

#ifdef __x86_64__
#include <cpuid.h>

#define ERMS (1U << 9)
#define CLDEMOTE (1U << 25)
#define ZEN5_FAMILY 0x1a

static enum sl_tuning_choice detect(void)
{
	unsigned eax, vendor, ebx, ecx, edx, family;

	if (!__get_cpuid(0, &eax, &vendor, &ecx, &edx) || !__get_cpuid(1, &eax, &ebx, &ecx, &edx))
		return SL_TUNING_GENERIC;
	family = (eax >> 8 & 0xf) + (eax >> 20 & 0xff);
	if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx))
		return SL_TUNING_GENERIC;
	if (vendor == signature_AMD_ebx && family >= ZEN5_FAMILY && ebx & ERMS)
		return SL_TUNING_ZEN5;
	if (vendor == signature_INTEL_ebx && ecx & CLDEMOTE)
		return SL_TUNING_SAPPHIRE_RAPIDS;
	return SL_TUNING_GENERIC;
}

bool sl_gains_from_relaxed_ordering(void)
{
	unsigned eax, vendor, ecx, edx;

	return __get_cpuid(0, &eax, &vendor, &ecx, &edx) && vendor == signature_AMD_ebx;
}
#else
#define detect() SL_TUNING_GENERIC

bool sl_gains_from_relaxed_ordering(void)
{
	return false;
}
#endif

struct sl_tuning sl_tuning(const struct sl_config *config)
{
	return profiles[config->tuning == SL_TUNING_AUTO ? detect() : config->tuning];
}
