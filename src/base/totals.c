#include "base/totals.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

struct party {
	uint64_t endpoint, own;
	int32_t rank;
	struct sl_traffic traffic;
};

/* twalk() passes nothing of its caller's on. */
static struct {
	FILE *file;
	const char *separator;
	void (*print)(FILE *file, const struct party *party);
} walk;

void sl_totals_add_device(struct sl_totals *totals, struct sl_device_bytes device)
{
	size_t longest = sizeof(totals->devices[0].name) - 1, i = 0;

	while (i < totals->device_count &&
	       strncmp(totals->devices[i].name, device.device, longest) != 0)
		i++;
	if (i == SL_TOTALS_DEVICES)
		return;
	if (i == totals->device_count)
		strncpy(totals->devices[totals->device_count++].name, device.device, longest);
	totals->devices[i].bytes += device.bytes;
}

static int compare(const void *one, const void *other)
{
	return memcmp(one, other, offsetof(struct party, rank));
}

static struct party *find_or_add(void **tree, struct party key)
{
	struct party **found = tfind(&key, tree, compare);
	struct party *party = found ? *found : malloc(sizeof(*party));

	if (found || !party)
		return party;
	*party = key;
	if (tsearch(party, tree, compare))
		return party;
	free(party);
	return NULL;
}

bool sl_totals_add_endpoint(struct sl_totals *totals, uint64_t endpoint)
{
	return find_or_add(&totals->endpoints, (struct party){ .endpoint = endpoint });
}

bool sl_totals_set_peer(struct sl_totals *totals, uint64_t own, uint64_t endpoint, int32_t rank,
                        struct sl_traffic traffic)
{
	struct party *party =
		find_or_add(&totals->peers, (struct party){ .endpoint = endpoint, .own = own });

	if (!party || (party->rank == rank && !memcmp(&party->traffic, &traffic, sizeof(traffic))))
		return false;
	party->rank = rank;
	party->traffic = traffic;
	return true;
}

static void print_string(FILE *file, const char *text)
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

/* What is not known is left out. */
static void print_text(FILE *file, const char *key, const char *text)
{
	if (!*text)
		return;
	fprintf(file, "  \"%s\": ", key);
	print_string(file, text);
	fputs(",\n", file);
}

static void print_endpoint(FILE *file, const struct party *party)
{
	fprintf(file, "\"%016" PRIx64 "\"", party->endpoint);
}

static void print_peer(FILE *file, const struct party *party)
{
	fputs("\n    {", file);
	if (party->rank != SL_NO_RANK)
		fprintf(file, "\"rank\": %" PRId32 ", ", party->rank);
	fputs("\"endpoint\": ", file);
	print_endpoint(file, party);
	fprintf(file, ", \"sent\": %" PRIu64 ", \"fetched\": %" PRIu64 "}", party->traffic.sent,
	        party->traffic.fetched);
}

static void visit(const void *node, VISIT when, SL_UNUSED int depth)
{
	if (when != postorder && when != leaf)
		return;
	fputs(walk.separator, walk.file);
	walk.separator = ",";
	walk.print(walk.file, *(const struct party *const *)node);
}

static void print_tree(FILE *file, const char *key, const void *tree,
                       void (*print)(FILE *, const struct party *))
{
	walk.file = file;
	walk.separator = "";
	walk.print = print;
	fprintf(file, "  \"%s\": [", key);
	twalk(tree, visit);
	fputs("],\n", file);
}

void sl_totals_print(const struct sl_totals *totals, FILE *file)
{
	const char *separator = "";

	fputs("{\n", file);
	print_text(file, "host", totals->host);
	print_text(file, "release", PACKAGE_VERSION);
	print_text(file, "job", totals->job.id);
	print_text(file, "run", totals->job.run);
	print_text(file, "node", totals->node);
	if (totals->job.rank != SL_NO_RANK)
		fprintf(file, "  \"rank\": %" PRId32 ",\n", totals->job.rank);
	fprintf(file, "  \"pid\": %ld,\n  \"elapsed_ms\": %" PRIu64 ",\n  \"finished\": %s,\n",
	        totals->pid, totals->elapsed / SL_MILLISECOND, totals->finished ? "true" : "false");
	for (size_t i = 0; i < SL_COUNT(totals->counts); i++)
		fprintf(file, "  \"%s\": %" PRIu64 ",\n", sl_statistic_names[i], totals->counts[i]);
	print_tree(file, "endpoints", totals->endpoints, print_endpoint);
	print_tree(file, "peers", totals->peers, print_peer);
	fputs("  \"sizes\": {", file);
	for (unsigned i = 0; i < SL_SIZE_CLASSES; i++) {
		if (!totals->sizes[i])
			continue;
		fprintf(file, "%s\"%" PRIu64 "\": %" PRIu64, separator,
		        i ? UINT64_C(1) << (i - 1) : 0, totals->sizes[i]);
		separator = ", ";
	}
	fputs("},\n  \"bytes_sent\": {", file);
	for (size_t i = 0; i < totals->device_count; i++) {
		fputs(i ? ", " : "", file);
		print_string(file, totals->devices[i].name);
		fprintf(file, ": %" PRIu64, totals->devices[i].bytes);
	}
	fputs("}\n}\n", file);
}
