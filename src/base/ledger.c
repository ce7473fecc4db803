#include "base/ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* The time between writes grows with the time so far, so a kill loses a twentieth of a run at most.
 * All the ranks of a job together write a thousand times a second at most. */
#define SHARE_OF_RUN 20
#define SHORTEST_PERIOD (250 * SL_MILLISECOND)
#define LONGEST_PERIOD (60 * SL_SECOND)
#define PERIOD_PER_RANK SL_MILLISECOND
#define CREATE (O_WRONLY | O_CREAT | O_CLOEXEC)
#define MODE 0666

/* One for each prefix that a context has had. Each file holds the whole process's totals. */
struct file {
	struct file *next;
	struct sl_env env; /* its system outlives the context */
	char stem[PATH_MAX], path[PATH_MAX + 32];
	bool claimed, warned;
};

/* `writing` is held across system calls, and taken before `counting`, which never is. */
static pthread_mutex_t writing, counting;
static pthread_once_t started = PTHREAD_ONCE_INIT;
static struct {
	struct sl_totals totals; /* these two are under `counting` */
	bool changed;
	bool failed; /* the last write did, and is to be tried again */
	struct file *files;
	unsigned endpoints;
	uint64_t opened_at;
	void *thread;
	uintptr_t generation; /* a thread ends when this is no longer its own */
	pthread_cond_t ended;
} ledger;

/* A forked child starts from nothing, whoever held the locks. */
static void reset(void)
{
	pthread_condattr_t attr;

	memset(&ledger, 0, sizeof(ledger));
	pthread_mutex_init(&writing, NULL);
	pthread_mutex_init(&counting, NULL);
	pthread_condattr_init(&attr);
	pthread_condattr_setclock(&attr, CLOCK_MONOTONIC);
	pthread_cond_init(&ledger.ended, &attr);
	pthread_condattr_destroy(&attr);
}

static void start(void)
{
	reset();
	pthread_atfork(NULL, NULL, reset);
}

/* Ranks in PID namespaces of their own have the same pid, so no file is ever taken over. */
static int claim(struct file *file)
{
	int fd;

	snprintf(file->path, sizeof(file->path), "%s.json", file->stem);
	fd = open(file->path, CREATE | O_EXCL, MODE);
	if (fd < 0 && errno == EEXIST) {
		snprintf(file->path, sizeof(file->path), "%s-%08" PRIx32 ".json", file->stem,
		         (uint32_t)sl_random(&file->env));
		fd = open(file->path, CREATE | O_EXCL, MODE);
	}
	file->claimed = fd >= 0;
	return fd;
}

/* The last version stays whole until the next is. A stream's buffer would be written again by a
 * child that was forked meanwhile. */
static bool replace(struct file *file, const char *text, size_t length)
{
	char part[sizeof(file->path) + sizeof(".part")];
	const bool first = !file->claimed;
	ssize_t written = 0;
	int fd;

	snprintf(part, sizeof(part), "%s.part", file->path);
	fd = first ? claim(file) : open(part, CREATE | O_TRUNC, MODE);
	if (fd < 0)
		return false;
	for (; length && (written = write(fd, text, length)) > 0; length -= (size_t)written)
		text += written;
	return !close(fd) && !length && (first || !rename(part, file->path));
}

static void write_files(bool if_changed)
{
	char *text = NULL;
	size_t length = 0;
	FILE *memory = NULL;
	bool due, printed = false;

	pthread_mutex_lock(&counting);
	due = ledger.files && (ledger.changed || ledger.failed || !if_changed);
	if (due && (memory = open_memstream(&text, &length))) {
		ledger.totals.elapsed = sl_linux.now(&sl_linux) - ledger.opened_at;
		ledger.totals.finished = !ledger.endpoints;
		sl_totals_print(&ledger.totals, memory);
		printed = !ferror(memory);
		printed &= !fclose(memory);
		ledger.changed = false;
	}
	pthread_mutex_unlock(&counting);
	ledger.failed = false;
	for (struct file *file = ledger.files; due && file; file = file->next) {
		if (printed && replace(file, text, length))
			continue;
		ledger.failed = true;
		if (file->warned)
			continue;
		sl_warn(&file->env,
		        "cannot write %s: %s; SLUICE_STATS must start with a writable directory",
		        file->path, strerror(errno));
		file->warned = true;
	}
	free(text);
}

static uint64_t period(void)
{
	uint64_t share = (sl_linux.now(&sl_linux) - ledger.opened_at) / SHARE_OF_RUN;
	uint64_t least =
		SL_MAX(SHORTEST_PERIOD, (uint64_t)ledger.totals.job.ranks * PERIOD_PER_RANK);

	return SL_MAX(SL_MIN(share, LONGEST_PERIOD), least);
}

static void *keep_writing(void *generation)
{
	pthread_mutex_lock(&writing);
	while (ledger.generation == (uintptr_t)generation) {
		uint64_t due = sl_linux.now(&sl_linux) + period();
		struct timespec until = { (time_t)(due / SL_SECOND), (long)(due % SL_SECOND) };

		if (pthread_cond_timedwait(&ledger.ended, &writing, &until))
			write_files(true);
	}
	pthread_mutex_unlock(&writing);
	return NULL;
}

static void describe_process(const struct sl_env *env)
{
	struct sl_totals *totals = &ledger.totals;
	char *colon;

	env->system->process_name(env->system, totals->node, sizeof(totals->node));
	colon = strrchr(totals->node, ':');
	*colon = '\0';
	totals->pid = strtol(colon + 1, NULL, 10);
	totals->job = sl_job_of(env);
	ledger.opened_at = sl_linux.now(&sl_linux);
}

/* The program may change its directory later. */
static bool add_file(const struct sl_env *env)
{
	const char *prefix = env->config.stats;
	char folder[PATH_MAX / 2] = "";
	struct file *file;

	for (file = ledger.files; file; file = file->next)
		if (!strcmp(file->env.config.stats, prefix))
			return true;
	file = calloc(1, sizeof(*file));
	if (!file)
		return false;
	if (*prefix != '/' && !getcwd(folder, sizeof(folder)))
		*folder = '\0';
	snprintf(file->stem, sizeof(file->stem), "%s%s%s.%s.%ld", folder, *folder ? "/" : "",
	         prefix, ledger.totals.node, ledger.totals.pid);
	file->env = *env;
	file->next = ledger.files;
	ledger.files = file;
	return true;
}

void sl_ledger_open(const struct sl_env *env, uint64_t endpoint)
{
	bool complete;

	pthread_once(&started, start);
	pthread_mutex_lock(&writing);
	pthread_mutex_lock(&counting);
	if (!ledger.opened_at)
		describe_process(env);
	if (!ledger.totals.host[0])
		memcpy(ledger.totals.host, env->host, sizeof(ledger.totals.host));
	complete = sl_totals_add_endpoint(&ledger.totals, endpoint);
	pthread_mutex_unlock(&counting);
	complete &= add_file(env);
	if (!ledger.endpoints++)
		complete &= !sl_linux.start_thread(&sl_linux, keep_writing,
		                                   (void *)ledger.generation, &ledger.thread);
	if (!complete)
		sl_warn(env, "the statistics may be incomplete; check memory and 'ulimit -u'");
	write_files(false);
	pthread_mutex_unlock(&writing);
}

void sl_ledger_close(void)
{
	void *thread = NULL;

	pthread_mutex_lock(&writing);
	if (ledger.endpoints && !--ledger.endpoints) {
		thread = ledger.thread;
		ledger.thread = NULL;
		ledger.generation++;
		pthread_cond_broadcast(&ledger.ended);
	}
	write_files(false);
	pthread_mutex_unlock(&writing);
	if (thread)
		sl_linux.join_thread(&sl_linux, thread);
}

struct sl_totals *sl_ledger_lock(void)
{
	pthread_mutex_lock(&counting);
	return &ledger.totals;
}

void sl_ledger_unlock(bool changed)
{
	ledger.changed |= changed;
	pthread_mutex_unlock(&counting);
}
