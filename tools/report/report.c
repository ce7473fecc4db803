#include "report.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../common/tool.h"
#include "base/job.h"
#include "job.h"

#define FILES ".*.[0-9]*.json"

/* The paths that start with the stem, go on as @pattern, and are no earlier job's. */
static json_t *list_files(const struct sl_report *report, const char *pattern)
{
	const size_t length = strlen(report->stem);
	DIR *dir = opendir(report->dir);
	json_t *paths = json_array();

	for (const struct dirent *entry; dir && (entry = readdir(dir));) {
		char *path = sl_format("%s/%s", report->dir, entry->d_name);

		if (!strncmp(entry->d_name, report->stem, length) &&
		    !fnmatch(pattern, entry->d_name + length, 0) &&
		    !json_object_get(report->earlier, path))
			json_array_append_new(paths, json_string_nocheck(path));
		free(path);
	}
	if (dir)
		closedir(dir);
	return paths;
}

static void use_prefix(struct sl_report *report, const char *prefix)
{
	const char *slash = strrchr(prefix, '/');

	report->dir = slash ? sl_format("%.*s", (int)(slash - prefix) + (slash == prefix), prefix)
	                    : sl_format(".");
	report->stem = sl_format("%s", slash ? slash + 1 : prefix);
}

static char *make_scratch_dir(const char *parent)
{
	char *pattern = sl_format("%s/.sluice-report.XXXXXX", parent);
	char *dir = mkdtemp(pattern) ? realpath(pattern, NULL) : NULL;

	free(pattern);
	return dir;
}

/* Of all folders, the working directory is the likeliest to be shared with other nodes. */
static void use_scratch(struct sl_report *report)
{
	const char *tmp = getenv("TMPDIR");
	char *prefix;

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

/* So that a long job does not find it out at its end. */
static void check_output(const char *path)
{
	const bool existed = !path || !strcmp(path, "-") || !access(path, W_OK);
	FILE *file = existed ? NULL : fopen(path, "ae");

	if (!existed && !file)
		sl_die("cannot write %s: %m; name a file in a writable folder", path);
	if (file) {
		fclose(file);
		unlink(path);
	}
}

void sl_report_begin(struct sl_report *report)
{
	struct sl_config config;
	json_t *paths;

	check_output(report->json);
	check_output(report->html);
	sl_config_peek(&config, NULL);
	if (!config.stats[0]) {
		use_scratch(report);
		return;
	}
	/* A file's variables, such as the job's id, might give the ranks another. */
	setenv("SLUICE_STATS", config.stats, 1);
	use_prefix(report, config.stats);
	paths = list_files(report, FILES);
	report->earlier = json_object();
	sl_each (path, paths)
		sl_member(report->earlier, json_string_value(path), json_true());
	json_decref(paths);
}

static bool write_to(const char *path, const struct sl_job_report *job,
                     void (*write_form)(const struct sl_job_report *, FILE *))
{
	FILE *file = !path ? NULL : strcmp(path, "-") != 0 ? fopen(path, "we") : stdout;
	bool written = !path;

	if (file) {
		write_form(job, file);
		written = !ferror(file);
		written &= !(file == stdout ? fflush(file) : fclose(file));
	}
	if (!written)
		sl_say("cannot write %s: %m", path);
	return written;
}

/* Returns 1 if all is written, 0 if not, and -1 if there was nothing to report. */
static int write_report(const struct sl_report *report, json_t *paths, struct sl_choice choice)
{
	struct sl_job_report job;
	int result = -1;

	sl_job_report_read(&job, paths, choice);
	if (json_array_size(job.processes)) {
		sl_write_summary(&job, stderr);
		result = write_to(report->json, &job, sl_write_json);
		result &= write_to(report->html, &job, sl_write_page);
	}
	sl_job_report_free(&job);
	return result;
}

static void release(struct sl_report *report, json_t *paths)
{
	json_decref(paths);
	json_decref(report->earlier);
	free(report->dir);
	free(report->stem);
}

void sl_report_end(struct sl_report *report)
{
	json_t *paths = list_files(report, FILES);
	const int result = write_report(
		report, paths,
		(struct sl_choice){ report->scratch ? NULL : getenv(SL_RUN_VARIABLE), true });

	if (result < 0)
		sl_say("no report: no process left statistics in %s. If the ranks ran on other "
		       "nodes, set "
		       "SLUICE_STATS to a prefix on a shared file system",
		       report->dir);
	if (!result && report->scratch) {
		sl_say("the statistics are kept, for 'sluice-run --report-from %s'", report->dir);
	} else if (report->scratch) {
		json_decref(paths);
		paths = list_files(report, "*");
		sl_each (path, paths)
			unlink(json_string_value(path));
		rmdir(report->dir);
	}
	release(report, paths);
}

/* Returns the name of the run that wrote last, which the caller frees. */
static char *last_run(json_t *paths)
{
	json_t *ids = json_object();
	char *last = sl_format("%s", "");
	double newest = 0;

	sl_each (path, paths) {
		json_t *file = json_load_file(json_string_value(path), 0, NULL);
		struct stat status;

		if (file && !stat(json_string_value(path), &status)) {
			const double written = (double)status.st_mtim.tv_sec +
			                       (double)status.st_mtim.tv_nsec / 1e9;

			sl_add_to(ids, sl_run_of(file), 1);
			if (written >= newest) {
				newest = written;
				free(last);
				last = sl_format("%s", sl_run_of(file));
			}
		}
		json_decref(file);
	}
	if (json_object_size(ids) > 1)
		sl_print(stderr,
		         "%s: of %zu runs this is the last, '%s'; --job ID chooses another\n",
		         sl_tool_name, json_object_size(ids), last);
	json_decref(ids);
	return last;
}

bool sl_report_from(struct sl_report *report, const char *place, const char *id)
{
	char *chosen;
	json_t *paths;
	int result;

	use_prefix(report, place);
	paths = list_files(report, FILES);
	if (!json_array_size(paths)) {
		release(report, paths);
		report->dir = sl_format("%s", place);
		report->stem = sl_format("%s", "");
		paths = list_files(report, "*" FILES);
	}
	chosen = id ? sl_format("%s", id) : last_run(paths);
	result = write_report(report, paths, (struct sl_choice){ chosen, false });
	if (result < 0)
		sl_say("no report: there are no statistics%s%s in or under %s; give the job's "
		       "SLUICE_STATS, or the folder of its files",
		       id ? " of job " : "", id ? id : "", place);
	free(chosen);
	release(report, paths);
	return result > 0;
}
