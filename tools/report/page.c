/* page.c: the report as one HTML page. It has no script, and loads nothing. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../common/tool.h"
#include "base/stats.h"
#include "job.h"

enum {
	MOST_CELLS = 128, /* a side; beyond that, neighbouring ranks share one */
	MAP_SIZE = 512,
	MARGIN = 56,
	SHADES = 7,
	MOST_LABELS = 8,
	MOST_ROWS = 1024
};

static const char head[] =
	"<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
	"<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
	"style-src 'unsafe-inline'\">\n"
	"<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
	"<style>\n"
	"body{font:15px/1.45 system-ui,sans-serif;color:#1c2430;background:#fff;max-width:60em;"
	"margin:2em auto;padding:0 1em;overflow-wrap:anywhere}\n"
	"pre{background:#f3f5f8;padding:1em;overflow-x:auto}\n"
	"svg{max-width:100%;height:auto;font-size:12px}\n"
	"table{border-collapse:collapse}\n"
	"th,td{padding:.15em .8em .15em 0;text-align:left;vertical-align:top}\n"
	"th,.n{white-space:nowrap}.n{text-align:right;font-variant-numeric:tabular-nums}\n"
	"#sizes{width:100%}#sizes td:last-child{width:100%}\n"
	".bar{background:#2171b5;height:1.1em;min-width:1px}\n"
	".s0{fill:#c6dbef}.s1{fill:#9ecae1}.s2{fill:#6baed6}.s3{fill:#4292c6}.s4{fill:#2171b5}"
	".s5{fill:#08519c}.s6{fill:#08306b}\n"
	"</style>\n";

/* Every string from a file goes through this. */
static void write_text(FILE *file, const char *text)
{
	for (; *text; text++) {
		if (strchr("&<>\"'", *text))
			fprintf(file, "&#%d;", *text);
		else
			fputc((unsigned char)*text < ' ' && *text != '\n' ? '?' : *text, file);
	}
}

static void write_title(const struct sl_job_report *job, FILE *file, const char *tag)
{
	const char *id = sl_text_in(json_array_get(job->processes, 0), "job");

	fprintf(file, "<%s>Sluice report%s", tag, *id ? ": job " : "");
	write_text(file, id);
	fprintf(file, "</%s>\n", tag);
}

static void write_overview(const struct sl_job_report *job, FILE *file)
{
	char *text;
	size_t length;
	FILE *memory = sl_must(open_memstream(&text, &length));

	sl_write_summary(job, memory);
	if (fclose(memory))
		sl_die("out of memory");
	fputs("<pre>", file);
	write_text(file, text);
	fputs("</pre>\n", file);
	free(text);
}

struct map {
	int64_t ranks, per_cell, side;
	double size; /* of a cell */
	double least, most;
	double bytes[MOST_CELLS][MOST_CELLS];
};

static void fill_map(struct map *map, const struct sl_job_report *job)
{
	map->ranks = job->ranks;
	map->per_cell = (job->ranks + MOST_CELLS - 1) / MOST_CELLS;
	map->side = (job->ranks + map->per_cell - 1) / map->per_cell;
	map->size = (double)MAP_SIZE / (double)map->side;
	map->least = INFINITY;
	for (const struct sl_flow *flow = job->flows; flow < job->flows + job->flow_count; flow++)
		map->bytes[flow->from / map->per_cell][flow->to / map->per_cell] +=
			(double)flow->bytes;
	for (int64_t cell = 0; cell < map->side * map->side; cell++) {
		const double bytes = map->bytes[cell / map->side][cell % map->side];

		map->most = fmax(map->most, bytes);
		map->least = bytes > 0 ? fmin(map->least, bytes) : map->least;
	}
}

/* The scale is logarithmic. It spans at least a factor of 8, so that noise looks like none. */
static double floor_of(const struct map *map, int shade)
{
	return map->most / pow(fmax(map->most / map->least, 8), 1 - (double)shade / SHADES);
}

static void write_ranks(const struct map *map, int64_t cell, FILE *file)
{
	const int64_t first = cell * map->per_cell;

	if (map->per_cell == 1)
		fprintf(file, "rank %" PRId64, first);
	else
		fprintf(file, "ranks %" PRId64 "-%" PRId64, first,
		        SL_MIN(first + map->per_cell, map->ranks) - 1);
}

static void write_cell(const struct map *map, int64_t from, int64_t to, FILE *file)
{
	const double bytes = map->bytes[from][to];
	int shade = SHADES - 1;

	while (shade && bytes < floor_of(map, shade))
		shade--;
	fprintf(file,
	        "<rect class=\"s%d\" x=\"%.2f\" y=\"%.2f\" width=\"%.2f\" height=\"%.2f\"><title>",
	        shade, MARGIN + (double)to * map->size, MARGIN + (double)from * map->size,
	        map->size, map->size);
	write_ranks(map, from, file);
	fputs(" to ", file);
	write_ranks(map, to, file);
	fprintf(file, ": %s</title></rect>\n", sl_bytes(bytes).text);
}

static void write_axes(const struct map *map, FILE *file)
{
	fprintf(file,
	        "<g text-anchor=\"middle\"><text x=\"%d\" y=\"22\">receiving rank</text>"
	        "<text transform=\"translate(12 %d) rotate(-90)\">sending rank</text></g>\n",
	        MARGIN + MAP_SIZE / 2, MARGIN + MAP_SIZE / 2);
	for (int64_t cell = 0; cell < map->side;
	     cell += (map->side + MOST_LABELS - 1) / MOST_LABELS) {
		const double at = MARGIN + ((double)cell + 0.5) * map->size;

		fprintf(file,
		        "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%" PRId64 "</text>"
		        "<text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">%" PRId64 "</text>\n",
		        at, MARGIN - 8, cell * map->per_cell, MARGIN - 6, at + 4,
		        cell * map->per_cell);
	}
	for (int shade = 0; shade < SHADES; shade++) {
		const int x = MARGIN + MAP_SIZE + 20, y = MARGIN + 24 * (SHADES - 1 - shade);

		fprintf(file,
		        "<rect class=\"s%d\" x=\"%d\" y=\"%d\" width=\"18\" height=\"24\"/>"
		        "<text x=\"%d\" y=\"%d\">from %s</text>\n",
		        shade, x, y, x + 24, y + 16, sl_bytes(floor_of(map, shade)).text);
	}
}

static void write_map(const struct sl_job_report *job, FILE *file)
{
	struct map *map;

	fputs("<h2>Traffic between ranks</h2>\n", file);
	if (!job->flow_count) {
		fputs("<p>None was recorded.</p>\n", file);
		return;
	}
	map = sl_must(calloc(1, sizeof(*map)));
	fill_map(map, job);
	fputs("<p>The payload that Sluice carried; white is none. Point at a cell for its figure.",
	      file);
	if (map->per_cell > 1)
		fprintf(file, " A row or a column sums %" PRId64 " ranks.", map->per_cell);
	fprintf(file,
	        "</p>\n<svg id=\"traffic\" width=\"%d\" viewBox=\"0 0 %d %d\" "
	        "shape-rendering=\"crispEdges\" aria-label=\"Heat map of the traffic\">\n",
	        MARGIN + MAP_SIZE + 150, MARGIN + MAP_SIZE + 150, MARGIN + MAP_SIZE + 2);
	for (int64_t cell = 0; cell < map->side * map->side; cell++)
		if (map->bytes[cell / map->side][cell % map->side] > 0)
			write_cell(map, cell / map->side, cell % map->side, file);
	write_axes(map, file);
	fprintf(file,
	        "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" fill=\"none\" "
	        "stroke=\"#8a94a3\"/>"
	        "</svg>\n",
	        MARGIN, MARGIN, MAP_SIZE, MAP_SIZE);
	free(map);
}

static void write_sizes(const struct sl_job_report *job, FILE *file)
{
	double counts[SL_SIZE_CLASSES] = { 0 }, most = 0;
	unsigned first = SL_SIZE_CLASSES, last = 0;
	const char *key;
	json_t *count;

	json_object_foreach (job->sizes, key, count) {
		const unsigned class = sl_size_class(strtoull(key, NULL, 10));

		counts[class] += json_number_value(count);
		most = fmax(most, counts[class]);
		first = SL_MIN(first, class);
		last = SL_MAX(last, class);
	}
	fputs("<h2>Sizes</h2>\n", file);
	if (!(most > 0)) {
		fputs("<p>None was recorded.</p>\n", file);
		return;
	}
	fputs("<p>Messages and one-sided operations. A row counts up to the next row's size.</p>\n"
	      "<table id=\"sizes\"><tr><th class=\"n\">From<th class=\"n\">Count<th>\n",
	      file);
	for (unsigned class = first; class <= last; class ++) {
		fprintf(file, "<tr><td class=\"n\">%s<td class=\"n\">%.0f<td>",
		        sl_bytes(class ? ldexp(1, (int)class - 1) : 0).text, counts[class]);
		if (counts[class] > 0)
			fprintf(file, "<div class=\"bar\" style=\"width:%.1f%%\"></div>",
			        100 * counts[class] / most);
		fputc('\n', file);
	}
	fputs("</table>\n", file);
}

static void write_process(json_t *process, FILE *file)
{
	const char *device, *separator = "";
	json_t *bytes;

	fprintf(file, "<tr><td class=\"n\">%lld<td>", sl_integer_in(process, "rank"));
	write_text(file, sl_text_in(process, "node"));
	fprintf(file, "<td class=\"n\">%lld<td>", sl_integer_in(process, "pid"));
	write_text(file, sl_text_in(process, "release"));
	fprintf(file, "<td>%s<td>", sl_flag_in(process, "finished") ? "yes" : "<b>no</b>");
	json_object_foreach (json_object_get(process, "bytes_sent"), device, bytes) {
		fputs(separator, file);
		write_text(file, device);
		fprintf(file, " %s", sl_bytes(json_number_value(bytes)).text);
		separator = ", ";
	}
	fputc('\n', file);
}

void sl_write_page(const struct sl_job_report *job, FILE *file)
{
	fputs(head, file);
	write_title(job, file, "title");
	write_title(job, file, "h1");
	write_overview(job, file);
	write_map(job, file);
	write_sizes(job, file);
	fputs("<h2>Processes</h2>\n<table id=\"processes\"><tr><th class=\"n\">Rank<th>Node"
	      "<th class=\"n\">Pid<th>Release<th>Finished<th>Bytes by device\n",
	      file);
	for (size_t i = 0; i < SL_MIN(json_array_size(job->processes), MOST_ROWS); i++)
		write_process(json_array_get(job->processes, i), file);
	fputs("</table>\n", file);
	if (json_array_size(job->processes) > MOST_ROWS)
		fputs("<p>The rest are in the report's JSON.</p>\n", file);
	fputs("</html>\n", file);
}
