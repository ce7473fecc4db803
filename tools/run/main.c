/* sluice-run: starts an MPI launcher in the environment that puts its job on Sluice. */
#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/locate.h"
#include "../common/tool.h"
#include "report.h"
#include "settings.h"

const char sl_tool_name[] = "sluice-run";
const char sl_tool_usage[] =
	"Usage: sluice-run [OPTION...] LAUNCHER [ARG...]\n"
	"       sluice-run [OPTION...] --env\n"
	"Runs an Open MPI, MPICH or MVAPICH job on Sluice: sluice-run mpirun -np 2 ./app\n"
	"SLUICE_* variables reach every rank; 'sluice-info --config' lists them.\n"
	"\n"
	"  --report            when the job ends, summarise its traffic on standard error\n"
	"  --env               print the settings, for: eval \"$(sluice-run --env)\"\n"
	"  --all-traffic       MPICH, MVAPICH: carry traffic within a node too; each rank\n"
	"                      then counts as a node of its own\n"
	"  --host-shm          MPICH, MVAPICH: leave traffic within a node to the MPI; the\n"
	"                      default, unless SLUICE_DEVICES is just shm or just verbs\n"
	"  --provider-dir DIR  use the " SL_PROVIDER_FILE " in DIR, not the one installed here\n"
	"  -h, --help          print this text\n"
	"  -V, --version       print the version\n";

static noreturn void become(char *const command[])
{
	int error;

	execvp(command[0], command);
	error = errno;
	fprintf(stderr, "%s: cannot run %s: %s\n", sl_tool_name, command[0], strerror(error));
	_exit(error == ENOENT ? 127 : 126);
}

/* Runs @command as a child, hands it our signals, and returns its wait status. */
static int supervise(char *const command[])
{
	static const int job_control[] = { SIGTSTP, SIGTTIN, SIGTTOU };
	const sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
	sigset_t handled, original;
	pid_t child;
	int status;

	sigfillset(&handled);
	for (size_t i = 0; i < SL_LENGTH(job_control); i++)
		sigdelset(&handled, job_control[i]);
	sigprocmask(SIG_BLOCK, &handled, &original);
	child = fork();
	if (child < 0)
		sl_die("cannot start %s: %m", command[0]);
	if (!child) {
		/* SIGKILL cannot be handed on, and must not leave the job running. */
		prctl(PR_SET_PDEATHSIG, SIGTERM);
		signal(SIGCHLD, on_child);
		sigprocmask(SIG_SETMASK, &original, NULL);
		become(command);
	}
	while (waitpid(child, &status, WNOHANG) != child) {
		siginfo_t info;

		/* The terminal signals the whole group, and a second SIGINT makes mpirun abort. */
		if (sigwaitinfo(&handled, &info) > 0 && info.si_signo != SIGCHLD &&
		    (info.si_code != SI_KERNEL || info.si_signo == SIGHUP))
			kill(child, info.si_signo);
	}
	return status;
}

/* Ends as the child did, so that our parent cannot tell the difference. */
static int end_like(int status)
{
	static const struct rlimit no_core = { 0 };
	sigset_t fatal;

	if (WIFEXITED(status))
		return WEXITSTATUS(status);
	setrlimit(RLIMIT_CORE, &no_core);
	signal(WTERMSIG(status), SIG_DFL);
	sigemptyset(&fatal);
	sigaddset(&fatal, WTERMSIG(status));
	sigprocmask(SIG_UNBLOCK, &fatal, NULL);
	raise(WTERMSIG(status));
	return 128 + WTERMSIG(status);
}

static void find_provider(const char *chosen, char dir[PATH_MAX])
{
	if (chosen ? !sl_provider_in(chosen, dir) : !sl_locate_provider(dir))
		sl_die("no %s in %s; install Sluice again, or name its folder with --provider-dir",
		       SL_PROVIDER_FILE, chosen ? chosen : dir);
	if (strchr(dir, ':'))
		sl_die("libfabric cannot load from %s; move Sluice to a path with no colon", dir);
}

int main(int argc, char *argv[])
{
	static const struct option options[] = {
		{ "report", no_argument, NULL, 'r' },
		{ "env", no_argument, NULL, 'e' },
		{ "all-traffic", no_argument, NULL, 'a' },
		{ "host-shm", no_argument, NULL, 's' },
		{ "provider-dir", required_argument, NULL, 'p' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};
	char provider_dir[PATH_MAX];
	struct sl_launch launch = { .provider_dir = provider_dir };
	struct sl_report report;
	const char *chosen_dir = NULL;
	bool reporting = false;
	char *const *command;
	int option, status, traffic_option = 0;

	while ((option = getopt_long(argc, argv, "+:hV", options, NULL)) != -1) {
		if (option == 'r')
			reporting = true;
		else if (option == 'e')
			launch.print = true;
		else if (option == 'a' || option == 's')
			traffic_option = option;
		else if (option == 'p')
			chosen_dir = optarg;
		else
			sl_common_option(option, argv);
	}
	command = argv + optind;
	if (launch.print && (*command || reporting))
		sl_usage_error("--env runs nothing, so it takes no launcher and no --report");
	if (!launch.print && !*command)
		sl_usage_error("name a launcher, such as mpirun, mpiexec or srun");
	launch.all_traffic = traffic_option ? traffic_option == 'a' : sl_one_kind_of_device(NULL);
	if (*command)
		sl_refuse_conflicts(&launch, command);
	find_provider(chosen_dir, provider_dir);

	if (reporting)
		sl_report_begin(&report);
	sl_apply_settings(&launch);
	if (launch.print) {
		if (fflush(stdout))
			sl_die("cannot write the settings: %m");
		return 0;
	}
	if (!reporting)
		become(command);
	status = supervise(command);
	sl_report_end(&report);
	return end_like(status);
}
