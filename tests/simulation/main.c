/* The simulator's command line. Seeds run in a child process, so that a failure of any kind, a
 * crash or an endless loop too, is put down to its seed and the series goes on. */
#include <errno.h>
#include <getopt.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scale/scale.h"
#include "workload/workload.h"

#define CPU_SECONDS_PER_SEED 60
#define REPEAT_EVERY 50
/* A series this long has to reach everything that is counted. */
#define THOROUGH_RUNS 2000

static const char usage[] =
	"usage: simulate [--seed N] [--runs K] [--trace] [--keep-going] [--marathons]\n"
	"       simulate --scale all-to-all|incast|neighbours|star|addresses|crowd [--ranks N]\n"
	"                [--per-node N] [--profile NAME] [--set KNOB=VALUE]... [--starved] [--seed "
	"N]\n";

struct options {
	uint64_t seed, runs;
	bool keep_going, marathons;
	struct sim_scale scale;
};

/* Shared with the child. */
struct series {
	uint64_t done, digest;
	struct sim_tallies tallies;
	struct sl_stats statistics;
};

static _Noreturn void refuse(const char *what, const char *text)
{
	fprintf(stderr, "simulate: %s '%s'\n%s", what, text, usage);
	exit(2);
}

static uint64_t parse_number(const char *text, uint64_t least)
{
	char *end;
	uint64_t value;

	errno = 0;
	value = strtoull(text, &end, 10);
	if (errno || *text < '0' || *text > '9' || *end || value < least)
		refuse("cannot use the number", text);
	return value;
}

static struct options parse_options(int argc, char **argv)
{
	static const struct option known[] = {
		{ "seed", required_argument, NULL, 's' },
		{ "runs", required_argument, NULL, 'r' },
		{ "trace", no_argument, NULL, 't' },
		{ "keep-going", no_argument, NULL, 'k' },
		{ "marathons", no_argument, NULL, 'm' },
		{ "scale", required_argument, NULL, 'S' },
		{ "ranks", required_argument, NULL, 'n' },
		{ "per-node", required_argument, NULL, 'N' },
		{ "profile", required_argument, NULL, 'p' },
		{ "set", required_argument, NULL, 'K' },
		{ "starved", no_argument, NULL, 'v' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	struct options options = { .seed = 1,
		                   .runs = 1,
		                   .scale = { .profile = sim_profiles[0].name, .per_node = 1 } };
	unsigned settings = 0;

	for (int option; (option = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
		switch (option) {
		case 's':
			options.seed = parse_number(optarg, 0);
			break;
		case 'r':
			options.runs = parse_number(optarg, 1);
			break;
		case 'n':
			options.scale.ranks = parse_number(optarg, 2);
			break;
		case 'N':
			options.scale.per_node = parse_number(optarg, 1);
			break;
		case 'p':
			options.scale.profile = optarg;
			break;
		case 'K':
			if (settings == SIM_SCALE_SETTINGS)
				refuse("too many settings at", optarg);
			options.scale.settings[settings++] = optarg;
			break;
		case 'S':
			options.scale.pattern = optarg;
			break;
		case 't':
			sim.tracing = true;
			break;
		case 'k':
			options.keep_going = true;
			break;
		case 'm':
			options.marathons = true;
			break;
		case 'v':
			options.scale.starved = true;
			break;
		case 'h':
			fputs(usage, stdout);
			exit(0);
		default:
			refuse(option == ':' ? "a value is missing after" : "unknown option",
			       argv[optind - 1]);
		}
	}
	if (optind < argc)
		refuse("unexpected argument", argv[optind]);
	return options;
}

static _Noreturn void run_seeds(const struct options *options, struct series *series)
{
	/* Each run frees all its memory, which is not worth handing back to the kernel. */
	mallopt(M_MMAP_THRESHOLD, 32 * SL_MIB);
	mallopt(M_TRIM_THRESHOLD, 512 * SL_MIB);
	sim.tallies = series->tallies;
	sim_statistics = series->statistics;
	for (; series->done < options->runs; series->done++) {
		uint64_t seed = options->seed + series->done, digest;

		alarm(10 * CPU_SECONDS_PER_SEED);
		setitimer(ITIMER_PROF,
		          &(struct itimerval){ .it_value.tv_sec = CPU_SECONDS_PER_SEED }, NULL);
		sim_run_seed(seed, options->marathons);
		digest = sim.digest;
		series->digest += digest;
		series->tallies = sim.tallies;
		series->statistics = sim_statistics;
		if (seed % REPEAT_EVERY || sim.tracing)
			continue;
		sim_run_seed(seed, options->marathons);
		sim_require(sim.digest == digest, "the same seed gave another trace");
		sim.tallies = series->tallies;
		sim_statistics = series->statistics;
	}
	exit(0);
}

/* Returns the number of seeds that failed. */
static uint64_t run_series(const struct options *options, struct series *series)
{
	uint64_t failures = 0;

	while (series->done < options->runs && (!failures || options->keep_going)) {
		pid_t child = fork();
		int status;

		if (!child)
			run_seeds(options, series);
		sim_require(child > 0 && waitpid(child, &status, 0) == child,
		            "cannot run a child process");
		if (!status)
			break;
		if (WIFSIGNALED(status))
			fprintf(stderr, "FAILED: %s\n",
			        WTERMSIG(status) == SIGPROF || WTERMSIG(status) == SIGALRM
			                ? "a call never returned"
			                : strsignal(WTERMSIG(status)));
		fprintf(stderr, "replay with: scripts/simulate --seed %ju --runs 1 --trace%s\n",
		        (uintmax_t)(options->seed + SL_MIN(series->done, options->runs - 1)),
		        options->marathons ? " --marathons" : "");
		failures++;
		series->done++;
	}
	return failures;
}

/* Prints the counts, and returns how many are zero. */
static unsigned report_counts(const struct series *series)
{
	const struct {
		const char *name;
		uint64_t count;
	} counts[] = {
#define TALLY(name) { #name, series->tallies.name },
#define STATISTIC(name) { #name, series->statistics.name },
		SIM_TALLIES(TALLY) SL_STATISTICS(STATISTIC)
	};
	unsigned zeros = 0;

	for (size_t i = 0; i < SL_COUNT(counts); i++)
		printf("%-23s %9ju%s", counts[i].name, (uintmax_t)counts[i].count,
		       i % 3 == 2 || i + 1 == SL_COUNT(counts) ? "\n" : "   ");
	for (size_t i = 0; i < SL_COUNT(counts); i++) {
		if (!counts[i].count)
			printf("FAILED: no seed reached %s\n", counts[i].name);
		zeros += !counts[i].count;
	}
	return zeros;
}

int main(int argc, char **argv)
{
	struct options options = parse_options(argc, argv);
	struct series *series;
	uint64_t failures;
	unsigned zeros = 0;

	setvbuf(stdout, NULL, _IOLBF, 0);
	if (options.scale.pattern) {
		options.scale.seed = options.seed;
		if (!sim_run_scale(&options.scale))
			refuse("unknown pattern, or too many ranks for", options.scale.pattern);
		return 0;
	}
	series = mmap(NULL, sizeof(*series), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
	              0);
	sim_require(series != MAP_FAILED, "the simulator is out of memory");
	failures = run_series(&options, series);
	if (series->done >= THOROUGH_RUNS && !options.marathons)
		zeros = report_counts(series);
	printf("%ju seeds from %ju, %ju failed, trace digest %016jx\n", (uintmax_t)series->done,
	       (uintmax_t)options.seed, (uintmax_t)failures, (uintmax_t)series->digest);
	return failures || zeros;
}
