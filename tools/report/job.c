#include "job.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "../common/tool.h"
#include "base/stats.h"

/* Until all files are read, a process without a rank goes by minus its number in `unranked`. */
struct reading {
	struct sl_job_report *job;
	json_t *unranked; /* the number for each endpoint's id */
	json_int_t numbers;
	size_t capacity;
};

const char *sl_run_of(const json_t *file)
{
	return sl_text_in(file, *sl_text_in(file, "run") ? "run" : "job");
}

static bool is_chosen(const json_t *file, struct sl_choice choice)
{
	return !choice.name || !strcmp(choice.name, sl_run_of(file)) ||
	       !strcmp(choice.name, sl_text_in(file, "job")) ||
	       (choice.or_nameless && !*sl_text_in(file, "run"));
}

static json_t *read_statistics(const char *path)
{
	json_t *file = json_load_file(path, 0, NULL);

	if (json_is_object(file))
		return file;
	sl_say("left out %s, which is not a whole statistics file", path);
	json_decref(file);
	return NULL;
}

static void add_members(json_t *sums, json_t *object)
{
	const char *key;
	json_t *value;

	json_object_foreach (object, key, value)
		sl_add_to(sums, key, json_integer_value(value));
}

static int64_t number_of(struct reading *reading, const char *endpoint)
{
	if (!json_object_get(reading->unranked, endpoint))
		sl_add_to(reading->unranked, endpoint, ++reading->numbers);
	return -sl_integer_in(reading->unranked, endpoint);
}

static void add_flow(struct reading *reading, int64_t from, int64_t to, json_int_t bytes)
{
	struct sl_job_report *job = reading->job;

	if (bytes <= 0)
		return;
	if (job->flow_count == reading->capacity) {
		reading->capacity = 2 * reading->capacity + 64;
		job->flows =
			sl_must(reallocarray(job->flows, reading->capacity, sizeof(*job->flows)));
	}
	job->flows[job->flow_count++] = (struct sl_flow){ from, to, (uint64_t)bytes };
}

/* A file of release 0.1.0 has only counters and bytes, and was written at the end. */
static void add_file(struct reading *reading, json_t *file)
{
	static const char *const kept[] = { "job",     "run",  "node",      "pid",
		                            "release", "host", "elapsed_ms" };
	struct sl_job_report *job = reading->job;
	const int64_t self = sl_rank_in(file) >= 0 ? sl_rank_in(file) : -++reading->numbers;
	const bool finished = !json_is_false(json_object_get(file, "finished"));
	json_t *process = json_pack("{sI sb sO*}", "rank", (json_int_t)self, "finished", finished,
	                            "endpoints", json_object_get(file, "endpoints"));

	for (size_t i = 0; i < SL_LENGTH(kept); i++)
		json_object_set(process, kept[i], json_object_get(file, kept[i]));
	add_members(sl_member(process, "bytes_sent", json_object()),
	            json_object_get(file, "bytes_sent"));
	json_array_append_new(job->processes, process);
	job->unfinished += !finished;
	for (size_t i = 0; i < SL_LENGTH(sl_statistic_names); i++)
		sl_add_to(job->counters, sl_statistic_names[i],
		          sl_integer_in(file, sl_statistic_names[i]));
	add_members(job->bytes_sent, json_object_get(file, "bytes_sent"));
	add_members(job->sizes, json_object_get(file, "sizes"));
	sl_each (peer, json_object_get(file, "peers")) {
		const int64_t other = sl_rank_in(peer) >= 0
		                              ? sl_rank_in(peer)
		                              : number_of(reading, sl_text_in(peer, "endpoint"));

		add_flow(reading, self, other, sl_integer_in(peer, "sent"));
		add_flow(reading, other, self, sl_integer_in(peer, "fetched"));
	}
}

static int by_rank(const json_t *one, const json_t *other)
{
	const json_int_t a = sl_rank_in(one), b = sl_rank_in(other);
	const int nodes = strverscmp(sl_text_in(one, "node"), sl_text_in(other, "node"));

	if (a != b)
		return (uint64_t)a > (uint64_t)b ? 1 : -1;
	return nodes ? nodes : (sl_real_in(one, "pid") > sl_real_in(other, "pid")) * 2 - 1;
}

/* Those without a rank follow the others, and peers that left no file come last. */
static void settle_ranks(struct reading *reading)
{
	struct sl_job_report *job = reading->job;
	int64_t *ranks = sl_must(reallocarray(NULL, (size_t)reading->numbers + 1, sizeof(*ranks)));

	memset(ranks, -1, ((size_t)reading->numbers + 1) * sizeof(*ranks));
	for (size_t i = 0; i < job->flow_count; i++)
		job->ranks = SL_MAX(job->ranks, SL_MAX(job->flows[i].from, job->flows[i].to) + 1);
	sl_sort(job->processes, by_rank);
	sl_each (process, job->processes) {
		int64_t rank = sl_integer_in(process, "rank");

		if (rank < 0)
			rank = ranks[-rank] = job->ranks;
		job->ranks = SL_MAX(job->ranks, rank + 1);
		json_object_set_new(process, "rank", json_integer(rank));
		sl_each (endpoint, json_object_get(process, "endpoints"))
			if (json_is_string(endpoint))
				ranks[sl_integer_in(reading->unranked,
				                    json_string_value(endpoint))] = rank;
		json_object_del(process, "endpoints");
	}
	for (size_t i = 0; i < 2 * job->flow_count; i++) {
		int64_t *end = i % 2 ? &job->flows[i / 2].to : &job->flows[i / 2].from;

		if (*end < 0 && ranks[-*end] < 0)
			ranks[-*end] = job->ranks++;
		if (*end < 0)
			*end = ranks[-*end];
	}
	free(ranks);
}

static int by_pair(const void *one, const void *other)
{
	const struct sl_flow *a = one, *b = other;

	return a->from != b->from ? (a->from > b->from) * 2 - 1 : (a->to > b->to) - (a->to < b->to);
}

static void merge_flows(struct sl_job_report *job)
{
	size_t last = 0;

	if (!job->flow_count)
		return;
	qsort(job->flows, job->flow_count, sizeof(*job->flows), by_pair);
	for (size_t i = 1; i < job->flow_count; i++) {
		if (by_pair(&job->flows[last], &job->flows[i]))
			job->flows[++last] = job->flows[i];
		else
			job->flows[last].bytes += job->flows[i].bytes;
	}
	job->flow_count = last + 1;
}

void sl_job_report_read(struct sl_job_report *job, json_t *paths, struct sl_choice choice)
{
	struct reading reading = { .job = job, .unranked = json_object() };

	*job = (struct sl_job_report){ .processes = json_array(),
		                       .counters = json_object(),
		                       .bytes_sent = json_object(),
		                       .sizes = json_object() };
	sl_each (path, paths) {
		json_t *file = read_statistics(json_string_value(path));

		if (file && is_chosen(file, choice))
			add_file(&reading, file);
		json_decref(file);
	}
	settle_ranks(&reading);
	merge_flows(job);
	json_decref(reading.unranked);
}

void sl_job_report_free(struct sl_job_report *job)
{
	json_decref(job->processes);
	json_decref(job->counters);
	json_decref(job->bytes_sent);
	json_decref(job->sizes);
	free(job->flows);
}

/* A large job has millions of flows, which are too many to hold as values. */
void sl_write_json(const struct sl_job_report *job, FILE *file)
{
	json_t *rest = json_pack("{ss sI sI sO sO sO sO}", "release", PACKAGE_VERSION, "ranks",
	                         (json_int_t)job->ranks, "unfinished", (json_int_t)job->unfinished,
	                         "counters", job->counters, "bytes_sent", job->bytes_sent, "sizes",
	                         job->sizes, "processes", job->processes);

	fputs("{\n  \"traffic\": [", file);
	for (const struct sl_flow *flow = job->flows; flow < job->flows + job->flow_count; flow++)
		fprintf(file,
		        "%s\n    {\"from\": %" PRId64 ", \"to\": %" PRId64 ", \"bytes\": %" PRIu64
		        "}",
		        flow == job->flows ? "" : ",", flow->from, flow->to, flow->bytes);
	fputs("\n  ],", file);
	json_dumpf(rest, file, JSON_INDENT(2) | JSON_EMBED);
	fputs("}\n", file);
	json_decref(rest);
}
