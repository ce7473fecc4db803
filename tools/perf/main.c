/* sluice-perf: measures a link through the public API, without MPI. */
#include <ctype.h>
#include <getopt.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/tool.h"
#include "control.h"
#include "measure.h"

#define DEFAULT_PORT "18530"
#define DEFAULT_SIZES "8,1k,64k,1m"

const char sl_tool_name[] = "sluice-perf";
const char sl_tool_usage[] =
	"Usage: sluice-perf [OPTION...]         between two processes on this host\n"
	"       sluice-perf --listen            waits for one client\n"
	"       sluice-perf [OPTION...] HOST    against the one that listens on HOST\n"
	"Measures latency, bandwidth and message rate. SLUICE_DEVICES chooses the devices.\n"
	"\n"
	"  -t, --test NAME     latency, bandwidth or rate (all; one table holds the last two)\n"
	"  -s, --sizes LIST    message sizes, in which a range such as 1-4m doubles (" DEFAULT_SIZES
	")\n"
	"      --time MS       milliseconds for each size (200)\n"
	"  -c, --check         fill and verify every message, which takes time of its own\n"
	"  -m, --memory KIND   host, or cuda for buffers on a GPU at both ends (host)\n"
	"  -l, --listen        be the server; the client chooses the tests\n"
	"      --bind ADDRESS  listen on this address only\n"
	"  -p, --port N        the TCP port on which the two sides meet (" DEFAULT_PORT ")\n"
	"  -h, --help          print this text\n"
	"  -V, --version       print the version\n";

/* Reads a size such as 8, 64k or 1MiB, and moves *@text past it. */
static bool take_size(const char **text, uint32_t *size)
{
	static const char units[] = "kmg";
	const char *at = *text + strspn(*text, " "), *unit;
	unsigned long number;
	int shift = 0;
	char *end;

	if (!isdigit((unsigned char)*at))
		return false;
	number = strtoul(at, &end, 10);
	at = end + strspn(end, " ");
	if (*at && (unit = strchr(units, tolower((unsigned char)*at)))) {
		shift = 10 * (int)(unit - units + 1);
		at += strncasecmp(at + 1, "ib", 2) ? 1 : 2;
	}
	at += tolower((unsigned char)*at) == 'b';
	*text = at + strspn(at, " ");
	*size = (uint32_t)(number << shift);
	return number <= SL_PERF_SIZE_MAX >> shift;
}

static bool parse_sizes(const char *text, struct sl_plan *plan)
{
	do {
		uint32_t size, last;

		if (!take_size(&text, &size))
			return false;
		last = size;
		if (*text == '-') {
			text++;
			if (!take_size(&text, &last) || last < size)
				return false;
		}
		for (; size <= last; size = size ? 2 * size : 1) {
			if (plan->size_count == SL_LENGTH(plan->sizes))
				return false;
			plan->sizes[plan->size_count++] = size;
		}
	} while (*text++ == ',');
	return !text[-1];
}

static void choose_test(const char *name, struct sl_plan *plan)
{
	if (!strcasecmp(name, "latency"))
		plan->latency = true;
	else if (!strcasecmp(name, "bandwidth") || !strcasecmp(name, "rate"))
		plan->stream = true;
	else
		sl_usage_error("--test takes latency, bandwidth or rate, not '%s'", name);
}

static bool is_on_gpu(const char *kind)
{
	if (strcasecmp(kind, "host") != 0 && strcasecmp(kind, "cuda") != 0)
		sl_usage_error("--memory takes host or cuda, not '%s'", kind);
	return !strcasecmp(kind, "cuda");
}

/* Takes the first or the second CPU allowed, as an MPI launcher would. */
static void bind_to_cpu(int index)
{
	cpu_set_t cpus;

	if (sched_getaffinity(0, sizeof(cpus), &cpus) || CPU_COUNT(&cpus) < 2)
		return;
	for (int cpu = 0, seen = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &cpus) && seen++ != index)
			CPU_CLR(cpu, &cpus);
	sched_setaffinity(0, sizeof(cpus), &cpus);
}

static noreturn void serve(int control, int gpu_index)
{
	struct sl_session session;

	sl_session_open(&session, control);
	session.gpu_index = gpu_index;
	sl_session_serve(&session);
	exit(0);
}

static int start_local_server(void)
{
	int pair[2];
	const pid_t child = socketpair(AF_UNIX, SOCK_STREAM, 0, pair) ? -1 : fork();

	if (child < 0)
		sl_die("cannot start the second process: %m");
	bind_to_cpu(!child);
	close(pair[child ? 1 : 0]);
	if (!child)
		serve(pair[1], 1);
	return pair[0];
}

static int run_client(int control, const struct sl_plan *plan)
{
	struct sl_session session;
	int status = 0;

	setvbuf(stdout, NULL, _IOLBF, 0);
	sl_session_open(&session, control);
	sl_measure(&session, plan);
	sl_session_close(&session);
	if (plan->check)
		puts("\nEvery message was checked, and none was wrong.");
	wait(&status);
	return status != 0;
}

int main(int argc, char *argv[])
{
	static const struct option options[] = {
		{ "test", required_argument, NULL, 't' },
		{ "sizes", required_argument, NULL, 's' },
		{ "time", required_argument, NULL, 'T' },
		{ "check", no_argument, NULL, 'c' },
		{ "listen", no_argument, NULL, 'l' },
		{ "bind", required_argument, NULL, 'b' },
		{ "port", required_argument, NULL, 'p' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ "memory", required_argument, NULL, 'm' },
		{ 0 },
	};
	const char *sizes = DEFAULT_SIZES, *port = DEFAULT_PORT, *address = NULL, *host;
	struct sl_plan plan = { .seconds = 0.2 };
	bool listening = false, planned = false;
	int option;

	while ((option = getopt_long(argc, argv, ":t:s:cm:lp:hV", options, NULL)) != -1) {
		planned |= strchr("tsTcm", option) != NULL;
		if (option == 't')
			choose_test(optarg, &plan);
		else if (option == 's')
			sizes = optarg;
		else if (option == 'T')
			plan.seconds = (double)sl_parse_count("--time", optarg, 3600000) / 1e3;
		else if (option == 'c')
			plan.check = true;
		else if (option == 'm')
			plan.on_gpu = is_on_gpu(optarg);
		else if (option == 'l')
			listening = true;
		else if (option == 'b')
			address = optarg;
		else if (option == 'p')
			sl_parse_count("--port", port = optarg, UINT16_MAX);
		else
			sl_common_option(option, argv);
	}
	host = argv[optind];
	if (argc - optind > 1)
		sl_usage_error("name one host, not also '%s'", argv[optind + 1]);
	if (listening && (host || planned))
		sl_usage_error(
			"--listen takes only --bind and --port; the client chooses the tests");
	if (address && !listening)
		sl_usage_error("--bind goes with --listen");
	if (!parse_sizes(sizes, &plan))
		sl_usage_error(
			"--sizes takes up to %zu sizes from 0 to 1G, as in 8,1k,64k-4m; not '%s'",
			SL_LENGTH(plan.sizes), sizes);
	if (!plan.latency && !plan.stream)
		plan.latency = plan.stream = true;

	if (listening)
		serve(sl_control_accept(address, port), 0);
	return run_client(host ? sl_control_connect(host, port) : start_local_server(), &plan);
}
