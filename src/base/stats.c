/* stats.c: the process's totals, and their JSON file. */
#include "base/stats.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MOST_DEVICES 64

/* In the order of struct sl_stats, which holds nothing else. */
#define NAME_OF(name) #name,
static const char *const names[] = { SL_STATISTICS(NAME_OF) };

/* The file sums over contexts, so this is the process's and not a context's. */
static pthread_mutex_t totals_lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
	pid_t process;
	char host[sizeof(((struct sl_env *)NULL)->host)]; /* the first that had a name */
	uint64_t counts[SL_COUNT(names)];
	size_t device_count;
	struct {
		char name[64];
		uint64_t bytes;
	} devices[MOST_DEVICES];
} totals;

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
	for (size_t i = 0; i < SL_COUNT(names); i++) {
		if (!strcmp(name, names[i])) {
			*value = ((const uint64_t *)stats)[i];
			return 0;
		}
	}
	return -ENOENT;
}

static void add_device(const struct sl_device_bytes *device)
{
	size_t longest = sizeof(totals.devices[0].name) - 1, i = 0;

	while (i < totals.device_count &&
	       strncmp(totals.devices[i].name, device->device, longest) != 0)
		i++;
	if (i == MOST_DEVICES)
		return;
	if (i == totals.device_count)
		strncpy(totals.devices[totals.device_count++].name, device->device, longest);
	totals.devices[i].bytes += device->bytes;
}

static void write_string(FILE *file, const char *text)
{
	fputc('"', file);
	for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
		if (*at < ' ' || *at > '~' || *at == '"' || *at == '\\')
			fprintf(file, "\\u%04x", *at);
		else
			fputc(*at, file);
	}
	fputc('"', file);
}

static bool write_totals(const char *path)
{
	FILE *file = fopen(path, "we");
	bool failed;

	if (!file)
		return false;
	fputs("{\n", file);
	if (totals.host[0]) {
		fputs("  \"host\": ", file);
		write_string(file, totals.host);
		fputs(",\n", file);
	}
	for (size_t i = 0; i < SL_COUNT(names); i++)
		fprintf(file, "  \"%s\": %" PRIu64 ",\n", names[i], totals.counts[i]);
	fputs("  \"bytes_sent\": {", file);
	for (size_t i = 0; i < totals.device_count; i++) {
		fputs(i ? ", " : "", file);
		write_string(file, totals.devices[i].name);
		fprintf(file, ": %" PRIu64, totals.devices[i].bytes);
	}
	fputs("}\n}\n", file);
	failed = ferror(file);
	return !fclose(file) && !failed;
}

void sl_stats_publish(const struct sl_env *env, const struct sl_stats *stats,
                      const struct sl_device_bytes *devices, size_t device_count)
{
	char process[SL_PROCESS_NAME_SIZE], *colon;
	char path[sizeof(env->config.stats) + sizeof(process) + sizeof(".json")];

	if (!env->config.stats[0])
		return;
	env->system->process_name(env->system, process, sizeof(process));
	colon = strrchr(process, ':');
	if (colon)
		*colon = '.';
	snprintf(path, sizeof(path), "%s.%s.json", env->config.stats, process);

	pthread_mutex_lock(&totals_lock);
	/* A forked child starts from nothing. */
	if (totals.process != getpid()) {
		memset(&totals, 0, sizeof(totals));
		totals.process = getpid();
	}
	if (!totals.host[0])
		memcpy(totals.host, env->host, sizeof(totals.host));
	for (size_t i = 0; i < SL_COUNT(names); i++)
		totals.counts[i] += ((const uint64_t *)stats)[i];
	for (size_t i = 0; i < device_count; i++)
		add_device(&devices[i]);
	if (!write_totals(path))
		sl_warn(env,
		        "cannot write %s: %s; SLUICE_STATS must start with a writable directory",
		        path, strerror(errno));
	pthread_mutex_unlock(&totals_lock);
}
