#include "report.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../common/tool.h"
#include "totals.h"

/* Too few events say nothing about a knob. */
#define ENOUGH_EVENTS 1000

/* Returns the path of the next statistics file, which the caller frees, or NULL at the end. */
static char *next_file(const struct sl_report *report, DIR *dir, struct timespec *written)
{
	const size_t len = strlen(report->stem);
	const struct dirent *entry;
	struct stat status;

	while (dir && (entry = readdir(dir))) {
		if (strncmp(entry->d_name, report->stem, len) != 0 ||
		    fnmatch(".*.[0-9]*.json", entry->d_name + len, 0) ||
		    fstatat(dirfd(dir), entry->d_name, &status, 0))
			continue;
		*written = status.st_mtim;
		return sl_format("%s/%s", report->dir, entry->d_name);
	}
	if (dir)
		closedir(dir);
	return NULL;
}

static bool is_later(struct timespec a, struct timespec b)
{
	return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

/* Compares files with files, since a file server's clock need not agree with ours. */
static void use_prefix(struct sl_report *report, const char *prefix)
{
	const char *slash = strrchr(prefix, '/');
	struct timespec written;
	char *path;

	report->dir = slash ? sl_format("%.*s", (int)(slash - prefix) + 1, prefix) : sl_format(".");
	report->stem = sl_format("%s", slash ? slash + 1 : prefix);
	for (DIR *dir = opendir(report->dir); (path = next_file(report, dir, &written)); free(path))
		if (is_later(written, report->newest_before))
			report->newest_before = written;
}

static char *make_scratch_dir(const char *parent)
{
	char *pattern = sl_format("%s/.sluice-report.XXXXXX", parent);
	char *dir = mkdtemp(pattern) ? realpath(pattern, NULL) : NULL;

	free(pattern);
	return dir;
}

void sl_report_begin(struct sl_report *report)
{
	const char *own = getenv("SLUICE_STATS"), *tmp = getenv("TMPDIR");
	char *prefix;

	*report = (struct sl_report){ 0 };
	if (own && *own) {
		use_prefix(report, own);
		return;
	}
	/* Of all folders, the working directory is the likeliest to be shared with other nodes. */
	report->dir = make_scratch_dir(".");
	if (!report->dir)
		report->dir = make_scratch_dir(tmp && *tmp ? tmp : "/tmp");
	if (!report->dir)
		sl_die("no folder for the report's files: %m; set SLUICE_STATS to a writable "
		       "prefix");
	report->scratch = true;
	report->stem = sl_format("stats");
	prefix = sl_format("%s/%s", report->dir, report->stem);
	setenv("SLUICE_STATS", prefix, 1);
	free(prefix);
}

static void print_bytes(const struct sl_totals *totals)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB" };
	static const char group[] = "bytes_sent.";
	const char *separator = "";

	fputs("  bytes sent    ", stderr);
	for (size_t i = 0; i < totals->count; i++) {
		double amount = totals->items[i].sum;
		size_t unit = 0;

		if (strncmp(totals->items[i].name, group, strlen(group)) != 0)
			continue;
		for (; amount >= 1024 && unit + 1 < SL_LENGTH(units); unit++)
			amount /= 1024;
		fprintf(stderr, "%s%s %.*f %s", separator, totals->items[i].name + strlen(group),
		        unit ? 1 : 0, amount, units[unit]);
		separator = ", ";
	}
	fputs(*separator ? "\n" : "none\n", stderr);
}

static double percent(double part, double whole)
{
	return whole > 0 ? 100 * part / whole : 0;
}

static void print_summary(const struct sl_totals *totals)
{
#define TOTAL(name) sl_totals_get(totals, #name)
	const double sent =
		TOTAL(sent_ring) + TOTAL(sent_channel) + TOTAL(sent_datagram) + TOTAL(sent_rndv);
	const double lookups = TOTAL(reg_hits) + TOTAL(reg_misses);
	const double starved = percent(TOTAL(backlogged), sent);
	const double queued = percent(TOTAL(ext_queued), sent);
	const double hit_rate = percent(TOTAL(reg_hits), lookups);

	fprintf(stderr, "Sluice report: %u process%s\n", totals->files,
	        totals->files == 1 ? "" : "es");
	print_bytes(totals);
	fprintf(stderr,
	        "  messages      %.0f: ring %.0f, channel %.0f, rendezvous %.0f, datagram %.0f\n",
	        sent, TOTAL(sent_ring), TOTAL(sent_channel), TOTAL(sent_rndv),
	        TOTAL(sent_datagram));
	fprintf(stderr, "  rendezvous    get %.0f, put %.0f, copy %.0f\n", TOTAL(rndv_get),
	        TOTAL(rndv_put), TOTAL(rndv_copy));
	fprintf(stderr, "  one-sided     %.0f puts and gets, %.0f atomics\n", TOTAL(rma_ops),
	        TOTAL(atomic_ops));
	if (TOTAL(gpu_ipc) + TOTAL(gpu_direct) + TOTAL(gpu_staged) > 0)
		fprintf(stderr,
		        "  GPU buffers   %.0f from GPU to GPU, %.0f by the adapter, %.0f staged "
		        "through the host\n",
		        TOTAL(gpu_ipc), TOTAL(gpu_direct), TOTAL(gpu_staged));
	fprintf(stderr,
	        "  waited        %.0f for credits (%.1f%%), %.0f for a full queue (%.1f%%)\n",
	        TOTAL(backlogged), starved, TOTAL(ext_queued), queued);
	if (TOTAL(no_reg_cache) > 0)
		fputs("  registration  no cache: the kernel refused it, so large messages were "
		      "slower\n",
		      stderr);
	else if (lookups > 0)
		fprintf(stderr, "  registration  %.1f%% cache hits in %.0f look-ups\n", hit_rate,
		        lookups);
	else
		fputs("  registration  cache not used\n", stderr);
	fprintf(stderr,
	        "  connections   %.0f made, %.0f evicted; %.0f packets sent again as datagrams\n",
	        TOTAL(connections), TOTAL(evictions), TOTAL(retransmits));
	fprintf(stderr, "  rails         %.0f failovers, %.0f failbacks\n", TOTAL(failovers),
	        TOTAL(failbacks));
	if (TOTAL(fallbacks) > 0)
		fprintf(stderr,
		        "  fallbacks     %.0f peers reached by TCP from nodes with an adapter\n",
		        TOTAL(fallbacks));

	if (sent >= ENOUGH_EVENTS && starved > 10)
		fputs("  try: raise SLUICE_CREDITS or SLUICE_RING_SLOTS; senders outran "
		      "receivers\n",
		      stderr);
	/* On TCP, messages wait there on purpose. */
	if (sent >= ENOUGH_EVENTS && queued > 10 && !(TOTAL(bytes_sent.tcp) > 0))
		fputs("  try: raise SLUICE_SQ_DEPTH and SLUICE_CQ_DEPTH; send queues were often "
		      "full\n",
		      stderr);
	if (TOTAL(evictions) >= ENOUGH_EVENTS)
		fputs("  try: raise SLUICE_CONNECTIONS if 'sluice-info --check' shows room; busy "
		      "peers took turns\n",
		      stderr);
	if (TOTAL(no_reg_cache) > 0)
		fputs("  try: allow userfaultfd, on Linux 5.15 or later; 'sluice-info --check' on "
		      "a node says what bars it\n",
		      stderr);
	else if (lookups >= ENOUGH_EVENTS && hit_rate < 50)
		fputs("  try: SLUICE_RNDV=copy; most buffers were registered for one use\n",
		      stderr);
	if (TOTAL(failovers) + TOTAL(fallbacks) > 0)
		fputs("  try: sluice-info --check on each node; SLUICE_DEVICES can skip a bad "
		      "rail\n",
		      stderr);
#undef TOTAL
}

void sl_report_end(struct sl_report *report)
{
	struct sl_totals totals = { 0 };
	struct timespec written;
	char *path;

	for (DIR *dir = opendir(report->dir); (path = next_file(report, dir, &written));
	     free(path)) {
		if (is_later(written, report->newest_before) && !sl_totals_add_file(&totals, path))
			fprintf(stderr, "%s: left out %s, which is not a whole statistics file\n",
			        sl_tool_name, path);
		if (report->scratch)
			unlink(path);
	}
	if (totals.files)
		print_summary(&totals);
	else
		fprintf(stderr,
		        "%s: no report: no process left statistics in %s. Ranks write them at "
		        "MPI_Finalize; if they ran on other nodes, set SLUICE_STATS to a prefix on "
		        "a shared file system\n",
		        sl_tool_name, report->dir);
	if (report->scratch)
		rmdir(report->dir);
	sl_totals_free(&totals);
	free(report->dir);
	free(report->stem);
}
