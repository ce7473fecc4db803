#include "base/stats.h"

#include <errno.h>
#include <string.h>

#define NAME_OF(name) #name,
const char *const sl_statistic_names[] = { SL_STATISTICS(NAME_OF) };

static int sum_bytes(const struct sl_device_bytes *devices, size_t device_count, const char *wanted,
                     uint64_t *value)
{
	uint64_t sum = 0;
	bool found = false;

	for (size_t i = 0; i < device_count; i++) {
		if (!wanted || !strcmp(wanted, devices[i].device)) {
			sum += devices[i].bytes;
			found = true;
		}
	}
	if (found)
		*value = sum;
	return found ? 0 : -ENOENT;
}

int sl_stats_find(const struct sl_stats *stats, const struct sl_device_bytes *devices,
                  size_t device_count, const char *name, uint64_t *value)
{
	static const char group[] = "bytes_sent.";

	if (!strcmp(name, "bytes_sent"))
		return sum_bytes(devices, device_count, NULL, value);
	if (!strncmp(name, group, strlen(group)))
		return sum_bytes(devices, device_count, name + strlen(group), value);
	for (size_t i = 0; i < SL_COUNT(sl_statistic_names); i++) {
		if (!strcmp(name, sl_statistic_names[i])) {
			*value = ((const uint64_t *)stats)[i];
			return 0;
		}
	}
	return -ENOENT;
}
