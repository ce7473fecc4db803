/* sluice-run: starts an MPI launcher in the environment that puts its job on Sluice. */
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../common/locate.h"
#include "../common/tool.h"
#include "../report/report.h"
#include "base/job.h"
#include "settings.h"
#include "supervise.h"

const char sl_tool_name[] = "sluice-run";
const char sl_tool_usage[] =
	"Usage: sluice-run [OPTION...] LAUNCHER [ARG...]\n"
	"       sluice-run [OPTION...] --env\n"
	"       sluice-run [OPTION...] --report-from PLACE\n"
	"Runs an MPI job on Sluice: sluice-run mpirun -np 2 ./app\n"
	"SLUICE_* variables reach every rank; 'sluice-info --config' lists them.\n"
	"\n"
	"  --report            when the job ends, summarise its traffic on standard error\n"
	"  --report-json FILE  also write the report as JSON; - is standard output\n"
	"  --report-html FILE  also write it as one page, with a heat map of the traffic\n"
	"  --report-from PLACE run nothing, and report on the statistics that a job has left in\n"
	"                      this folder, or under this prefix\n"
	"  --job ID            of several there, take this job or run, and not the last run\n"
	"  --env               print the settings, for: eval \"$(sluice-run --env)\"\n"
	"  --all-traffic       MPICH, MVAPICH, Intel MPI: carry traffic within a node too;\n"
	"                      each rank then counts as a node of its own\n"
	"  --host-shm          the same MPIs: leave traffic within a node to the MPI; the\n"
	"                      default, unless SLUICE_DEVICES is just shm or lacks it\n"
	"  --libfabric         Open MPI: use the libfabric provider, not the native components\n"
	"  --provider-dir DIR  use the " SL_PROVIDER_FILE " in DIR, not the one installed here\n"
	"  -h, --help          print this text\n"
	"  -V, --version       print the version\n";

static void find_module(const struct sl_module *module, const char *chosen, char dir[PATH_MAX])
{
	if (chosen ? !sl_module_in(module, chosen, dir) : !sl_locate(module, dir))
		sl_die("no %s in %s; install Sluice again%s", module->file, chosen ? chosen : dir,
		       module == &sl_provider ? ", or name its folder with --provider-dir" : "");
	if (strchr(dir, ':'))
		sl_die("no MPI can load from %s; move Sluice to a path with no colon", dir);
}

/* Started as one rank among others, we see too little of the job to judge it. */
static bool is_one_rank(const struct sl_command *command)
{
	return !command->launcher && sl_describe_process().ranks > 1;
}

/* One that is nested in another keeps that one's name. */
static void name_run(void)
{
	char name[32];

	snprintf(name, sizeof(name), "run-%012" PRIx64, sl_linux.random(&sl_linux) >> 16);
	setenv(SL_RUN_VARIABLE, name, 0);
}

static int run(char *const words[], char *argv[], const struct sl_launch *launch,
               struct sl_report *report)
{
	struct sl_watch watch = { .socket = -1 };
	int status;

	if (!is_one_rank(&launch->command))
		name_run();
	if (report)
		sl_report_begin(report);
	sl_apply_settings(launch);
	if (!is_one_rank(&launch->command))
		sl_watch_begin(&watch);
	if (!report && watch.socket < 0)
		sl_become(words);
	status = sl_supervise(words, argv, &watch);
	if (report)
		sl_report_end(report);
	sl_watch_end(&watch, launch, status == 0);
	return status;
}

int main(int argc, char *argv[])
{
	static const struct option options[] = {
		{ "report", no_argument, NULL, 'r' },
		{ "report-json", required_argument, NULL, 'J' },
		{ "report-html", required_argument, NULL, 'H' },
		{ "report-from", required_argument, NULL, 'F' },
		{ "job", required_argument, NULL, 'j' },
		{ "env", no_argument, NULL, 'e' },
		{ "all-traffic", no_argument, NULL, 'a' },
		{ "host-shm", no_argument, NULL, 's' },
		{ "libfabric", no_argument, NULL, 'l' },
		{ "provider-dir", required_argument, NULL, 'p' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};
	char provider_dir[PATH_MAX], component_dir[PATH_MAX];
	struct sl_launch launch = { .provider_dir = provider_dir, .component_dir = component_dir };
	const char *chosen_dir = NULL, *place = NULL, *job = NULL;
	struct sl_report report = { 0 };
	bool reporting = false;
	char *const *command;
	int option, status = 0, traffic_option = 0;

	while ((option = getopt_long(argc, argv, "+:hV", options, NULL)) != -1) {
		if (option == 'r')
			reporting = true;
		else if (option == 'J')
			report.json = optarg;
		else if (option == 'H')
			report.html = optarg;
		else if (option == 'F')
			place = optarg;
		else if (option == 'j')
			job = optarg;
		else if (option == 'e')
			launch.print = true;
		else if (option == 'a' || option == 's')
			traffic_option = option;
		else if (option == 'l')
			launch.libfabric = true;
		else if (option == 'p')
			chosen_dir = optarg;
		else
			sl_common_option(option, argv);
	}
	command = argv + optind;
	reporting |= report.json || report.html;
	if (place ? *command || launch.print : job != NULL)
		sl_usage_error(
			"--report-from takes no launcher and no --env, and --job goes with it");
	if (place)
		return !sl_report_from(&report, place, job);
	if (launch.print && (*command || reporting))
		sl_usage_error("--env runs nothing, so it takes no launcher and no --report");
	if (!launch.print && !*command)
		sl_usage_error("name a launcher, such as mpirun, mpiexec or srun");
	if (*command)
		sl_command_read(&launch.command, command);
	launch.all_traffic =
		traffic_option ? traffic_option == 'a' : sl_one_kind_of_device(&launch.command);
	launch.libfabric |= sl_asks_for_libfabric(&launch.command);
	sl_refuse_conflicts(&launch);
	find_module(&sl_provider, chosen_dir, provider_dir);
	if (!launch.libfabric)
		find_module(&sl_components, NULL, component_dir);

	if (launch.print) {
		sl_apply_settings(&launch);
		if (fflush(stdout))
			sl_die("cannot write the settings: %m");
	} else {
		status = run(command, argv, &launch, reporting ? &report : NULL);
	}
	sl_command_free(&launch.command);
	return sl_end_like(status);
}
