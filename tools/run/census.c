#include "census.h"

#include <ctype.h>
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../common/tool.h"
#include "base/notify.h"
#include "command.h"

/* Returns the pieces of one of a process's files, up to a NULL; none if the process has gone. */
static char **read_pieces(const char *process, const char *name, char separator)
{
	char *path = sl_format("/proc/%s/%s", process, name), **pieces = NULL;
	FILE *file = fopen(path, "re");

	for (size_t count = 0;; count++) {
		size_t size = 0;

		pieces = sl_must(reallocarray(pieces, count + 1, sizeof(*pieces)));
		pieces[count] = NULL;
		if (!file || getdelim(&pieces[count], &size, separator, file) < 0) {
			free(pieces[count]);
			pieces[count] = NULL;
			break;
		}
	}
	if (file)
		fclose(file);
	free(path);
	return pieces;
}

static void free_pieces(char **pieces)
{
	for (char **piece = pieces; *piece; piece++)
		free(*piece);
	free(pieces);
}

/* In clock ticks since boot, or 0. */
static unsigned long long start_time(const char *process)
{
	enum {
		FIELDS_AFTER_NAME = 20
	};
	char **text = read_pieces(process, "stat", '\0');
	const char *at = text[0] ? strrchr(text[0], ')') : NULL;
	unsigned long long ticks;

	for (int i = 0; at && i < FIELDS_AFTER_NAME; i++)
		at = strchr(at + 1, ' ');
	ticks = at ? strtoull(at, NULL, 10) : 0;
	free_pieces(text);
	return ticks;
}

static bool look_at(const char *process, const char *name, struct stat *status)
{
	char *path = sl_format("/proc/%s/%s", process, name);
	const bool found = !stat(path, status);

	free(path);
	return found;
}

static const char *value_in(char *const environment[], const char *name)
{
	const size_t len = strlen(name);

	for (; *environment; environment++)
		if (!strncmp(*environment, name, len) && (*environment)[len] == '=')
			return *environment + len + 1;
	return NULL;
}

static bool is_inherited(char *const environment[], const char *name)
{
	const char *theirs = value_in(environment, name), *ours = getenv(name);

	return theirs && ours && !strcmp(theirs, ours);
}

static bool is_rank(char *const environment[])
{
	static const char *const marks[] = { "PMI_RANK", "PMI_ID", "OMPI_COMM_WORLD_RANK",
		                             "SLURM_STEP_ID" };

	for (size_t i = 0; i < SL_LENGTH(marks); i++)
		if (value_in(environment, marks[i]) && !is_inherited(environment, marks[i]))
			return true;
	return false;
}

static void note_libraries(struct sl_census *census, const char *process)
{
	char **mappings = read_pieces(process, "maps", '\n');

	for (char **line = mappings; *line; line++)
		if (strstr(*line, ".so"))
			census->libraries |= sl_library_of(*line);
	free_pieces(mappings);
}

/* Whatever a site uses in the place of ssh, it is given the launcher's daemon as an argument. */
static bool names_daemon(const char *word)
{
	static const char *const daemons[] = { "orted", "prted", "pmi_proxy", "bstrap_proxy" };

	for (size_t i = 0; i < SL_LENGTH(daemons); i++) {
		const char *found = strstr(word, daemons[i]);

		if (found && (found == word || !isalpha((unsigned char)found[-1])))
			return true;
	}
	return false;
}

static void note_command(struct sl_census *census, const char *process)
{
	char **words = read_pieces(process, "cmdline", '\0');
	struct sl_command command;

	if (words[0] && !names_daemon(words[0])) {
		/* A launcher that is a script comes after its shell. */
		const char *name = basename(words[0]);
		const bool script = words[1] && (!strcmp(name, "sh") || !strcmp(name, "bash"));

		sl_command_read(&command, words + script);
		census->may_leave_node |= command.may_leave_node;
		sl_command_free(&command);
		for (char **word = words + 1; *word; word++)
			census->may_leave_node |= names_daemon(*word);
	}
	free_pieces(words);
}

static void count(struct sl_census *census, const char *process)
{
	char **environment = read_pieces(process, "environ", '\0');
	struct stat theirs, ours;

	if (is_inherited(environment, SL_NOTIFY_VARIABLE)) {
		if (look_at(process, "ns/net", &theirs) && look_at("self", "ns/net", &ours))
			census->unreachable |= theirs.st_ino != ours.st_ino;
		if (is_rank(environment)) {
			census->saw_rank = true;
			note_libraries(census, process);
		} else {
			note_command(census, process);
		}
	}
	free_pieces(environment);
}

void sl_census_take(struct sl_census *census)
{
	const unsigned long long our_start = start_time("self");
	DIR *dir = opendir("/proc");
	const struct dirent *entry;
	struct stat status;

	if (!dir) {
		census->may_leave_node = true;
		return;
	}
	/* Reading an environment can wait for its process, so older processes are left alone. */
	while ((entry = readdir(dir)))
		if (isdigit((unsigned char)entry->d_name[0]) &&
		    look_at(entry->d_name, "", &status) && status.st_uid == geteuid() &&
		    start_time(entry->d_name) >= our_start)
			count(census, entry->d_name);
	closedir(dir);
}
