/* sluice-top: shows the ranks that run on this node, and what they wait for. */
#include <ctype.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "../common/tool.h"
#include "screen.h"
#include "top.h"

const char sl_tool_name[] = "sluice-top";
const char sl_tool_usage[] =
	"Usage: sluice-top [OPTION...]\n"
	"       sluice-top [OPTION...] --merge FILE...\n"
	"Shows your ranks on this node: their rates, their peers' paths, what they wait for,\n"
	"and any cycle of waits. It works on a job that hangs or is stopped.\n"
	"\n"
	"  -1, --once              print once, and exit\n"
	"      --json              print once, as one JSON object\n"
	"  -d, --interval SECONDS  between two pictures (2)\n"
	"  -j, --job ID            only this job\n"
	"      --merge             show the --json of several nodes as one; - is standard input\n"
	"  -h, --help              print this text\n"
	"  -V, --version           print the version\n";

struct options {
	const char *job;
	char *const *files; /* NULL for this node */
	bool json;
};

static bool has_more(FILE *file)
{
	int byte;

	while (isspace(byte = getc(file)))
		continue;
	return ungetc(byte, file) != EOF;
}

/* A file may hold the views of many nodes. Returns the processes that they could not read. */
static json_int_t read_views(const char *path, json_t *processes)
{
	FILE *file = strcmp(path, "-") != 0 ? fopen(path, "re") : stdin;
	json_int_t unreadable = 0;

	if (!file)
		sl_die("cannot read %s: %m", path);
	do {
		json_error_t error;
		json_t *view = json_loadf(file, JSON_DISABLE_EOF_CHECK, &error);

		if (json_array_extend(processes, json_object_get(view, "processes")))
			sl_die("%s is not the output of 'sluice-top --json': %s; give each node a "
			       "file of "
			       "its own",
			       path, view ? "it lists no processes" : error.text);
		unreadable += sl_integer_in(view, "unreadable");
		json_decref(view);
	} while (has_more(file));
	fclose(file);
	return unreadable;
}

static int in_order(const json_t *one, const json_t *other)
{
	const int jobs = strverscmp(sl_text_in(one, "job"), sl_text_in(other, "job"));

	if (jobs || sl_rank_in(one) == sl_rank_in(other))
		return jobs ? jobs : strverscmp(sl_text_in(one, "name"), sl_text_in(other, "name"));
	return sl_rank_in(one) > sl_rank_in(other) ? 1 : -1;
}

static void draw(FILE *file, void *argument)
{
	const struct options *options = argument;
	json_t *found = json_array(), *processes = json_array(), *view;
	json_int_t unreadable = options->files ? 0 : sl_find_processes(found);

	for (char *const *path = options->files; path && *path; path++)
		unreadable += read_views(*path, found);
	sl_each (process, found)
		if (!options->job || !strcmp(options->job, sl_text_in(process, "job")))
			json_array_append(processes, process);
	sl_sort(processes, in_order);
	view = json_pack("{ss sI so so}", "release", PACKAGE_VERSION, "unreadable", unreadable,
	                 "cycles", sl_find_cycles(processes), "processes", processes);
	if (options->json) {
		json_dumpf(view, file, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
		fputc('\n', file);
	} else {
		sl_print_view(view, file);
	}
	json_decref(view);
	json_decref(found);
}

static int parse_interval(const char *text)
{
	char *end;
	const double seconds = strtod(text, &end);

	if (!(seconds >= 0.1 && seconds <= 3600) || (*end && strcmp(end, "s") != 0))
		sl_usage_error("--interval takes seconds from 0.1 to 3600, not '%s'", text);
	return (int)(seconds * 1000);
}

int main(int argc, char *argv[])
{
	static const struct option known[] = {
		{ "once", no_argument, NULL, '1' },
		{ "json", no_argument, NULL, 'J' },
		{ "interval", required_argument, NULL, 'd' },
		{ "job", required_argument, NULL, 'j' },
		{ "merge", no_argument, NULL, 'm' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};
	struct options options = { 0 };
	bool once = false, merging = false;
	int option, milliseconds = 2000;

	while ((option = getopt_long(argc, argv, ":1d:j:hV", known, NULL)) != -1) {
		if (option == '1')
			once = true;
		else if (option == 'J')
			options.json = true;
		else if (option == 'd')
			milliseconds = parse_interval(optarg);
		else if (option == 'j')
			options.job = optarg;
		else if (option == 'm')
			merging = true;
		else
			sl_common_option(option, argv);
	}
	if (merging != (optind < argc))
		sl_usage_error(merging ? "--merge needs the files that --json wrote"
		                       : "files go with --merge, and a job's id with --job");
	options.files = merging ? argv + optind : NULL;
	if (once || merging || options.json)
		draw(stdout, &options);
	else
		sl_watch_screen(draw, &options, milliseconds);
	if (fflush(stdout))
		sl_die("cannot write: %m");
	return 0;
}
