/* The checked MPI program: runs the scenarios named on its command line, in order. */
#include "checked.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct scenario {
	const char *name;
	void (*run)(void);
} scenarios[] = {
	{ "sizes", check_sizes },
	{ "crossing", check_crossing },
	{ "truncation", check_truncation },
	{ "datatypes", check_datatypes },
	{ "huge", check_huge },
	{ "wildcards", check_wildcards },
	{ "posted-order", check_posted_order },
	{ "probes", check_probes },
	{ "synchronous", check_synchronous },
	{ "mix", check_mix },
	{ "collectives", check_collectives },
	{ "shifting", check_shifting },
	{ "windows", check_windows },
	{ "passive-target", check_passive_target },
	{ "counter", check_counter },
	{ "shared-window", check_shared_window },
	{ "mixed-accumulates", check_mixed_accumulates },
	{ "negative-minimum", check_negative_minimum },
	{ "send-modes", check_send_modes },
	{ "matched", check_matched },
	{ "cancel", check_cancel },
	{ "freed", check_freed },
	{ "limits", check_limits },
	{ "streamed", check_streamed },
	{ "regular", check_regular },
	{ "spawn", check_spawn },
	{ "connect", check_connect },
	{ "sessions", check_sessions },
	{ "session-threads", check_session_threads },
	{ "partitioned", check_partitioned },
	{ "dead-peer", check_dead_peer },
	{ "window-types", check_window_types },
	{ "every-op", check_every_op },
	{ "wide-sums", check_wide_sums },
	{ "locks", check_locks },
	{ "window-errors", check_window_errors },
	{ "windows-left", check_windows_left },
	{ "attaching", check_attaching },
	{ "remap", check_remap },
	{ "threads", check_threads },
	{ "threaded-windows", check_threaded_windows },
	{ "threaded-flush", check_threaded_flush },
	{ "threaded-free", check_threaded_free },
	{ "sender-away", check_sender_away },
	{ "receiver-away", check_receiver_away },
	{ "late-receiver", check_late_receiver },
	{ "unread-frame", check_unread_frame },
	{ "both-away", check_both_away },
	{ "idle", check_idle },
	{ "flood", check_flood },
	{ "last-first", check_last_first },
	{ "stream", check_stream },
	{ "token", time_token },
	{ "bandwidth", time_bandwidth },
};

int rank, ranks, left, right;
static char **arguments;
static const char *running = "start-up";

void fail(const char *file, int line, const char *format, ...)
{
	char text[256];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	fprintf(stderr, "%s failed on rank %d, at %s:%d: %s\n", running, rank, basename(file), line,
	        text);
	MPI_Abort(WORLD, 1);
	abort();
}

long setting(const char *name, long fallback)
{
	size_t len = strlen(name);

	for (char **word = arguments; *word; word++)
		if (!strncmp(*word, name, len) && (*word)[len] == '=')
			return strtol(*word + len + 1, NULL, 0);
	return fallback;
}

long scaled(long full, long light)
{
	return setting("light", 0) ? light : full;
}

static const struct scenario *find_scenario(const char *name)
{
	for (size_t i = 0; i < COUNT_OF(scenarios); i++)
		if (!strcmp(name, scenarios[i].name))
			return &scenarios[i];
	return NULL;
}

static int usage(void)
{
	fputs("usage: checked [light=1] [SETTING=VALUE...] SCENARIO...\nscenarios:", stderr);
	for (size_t i = 0; i < COUNT_OF(scenarios); i++)
		fprintf(stderr, " %s", scenarios[i].name);
	fputc('\n', stderr);
	return 2;
}

int main(int argc, char **argv)
{
	int wanted = MPI_THREAD_SINGLE, provided, named = 0;

	arguments = argv + 1;
	for (char **word = arguments; *word; word++) {
		if (strchr(*word, '='))
			continue;
		if (!find_scenario(*word))
			return usage();
		if (!strncmp(*word, "thread", strlen("thread")))
			wanted = MPI_THREAD_MULTIPLE;
		named++;
	}
	if (!named)
		return usage();
	if (setting("no-init", 0)) {
		check_sessions();
		return puts("sessions passed") < 0;
	}

	MPI_Init_thread(&argc, &argv, wanted, &provided);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	CHECK(provided >= wanted, "thread level %d, not %d", provided, wanted);
	CHECK(ranks >= 2, "the scenarios need two ranks or more");
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;

	/* No barrier comes first, so that a scenario can send the first message of the job. */
	for (char **word = arguments; *word; word++) {
		const struct scenario *scenario = find_scenario(*word);
		double start = seconds();

		if (!scenario)
			continue;
		running = scenario->name;
		scenario->run();
		MPI_Barrier(WORLD);
		if (rank == 0)
			printf("%s passed in %.2f s\n", running, seconds() - start);
		fflush(stdout);
	}
	MPI_Finalize();
	return 0;
}
