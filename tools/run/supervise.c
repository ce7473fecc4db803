#include "supervise.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/tool.h"

struct job {
	pid_t launcher, decoy;
	int to_decoy;
	int stop_signal; /* one that we got, with no SIGCONT since */
	bool stopped;
};

void sl_become(char *const command[])
{
	int error;

	execvp(command[0], command);
	error = errno;
	sl_say("cannot run %s: %s", command[0], strerror(error));
	_exit(error == ENOENT ? 127 : 126);
}

static sigset_t only(int number)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, number);
	return set;
}

/*
 * A signal for the whole process group reaches the launcher by itself, and a second one would make
 * mpirun abort. Nothing in a signal says whom it was for, so a decoy sits in the group, and says
 * from whom it got the same one.
 */
static noreturn void be_decoy(int fd, char *argv[])
{
	/* A batch system signals a job's processes one by one. */
	static const struct timespec timeout = { .tv_nsec = 20L * 1000 * 1000 };
	int number;

	/* Whoever signals sluice-run by name must miss this process. */
	prctl(PR_SET_NAME, "signal-decoy");
	for (; *argv; argv++)
		memset(*argv, 0, strlen(*argv));
	while (read(fd, &number, sizeof(number)) == sizeof(number)) {
		const sigset_t wanted = only(number);
		siginfo_t info;
		const pid_t sender = sigtimedwait(&wanted, &info, &timeout) > 0 ? info.si_pid : -1;

		if (write(fd, &sender, sizeof(sender)) < 0)
			break;
	}
	_exit(0);
}

static void start_decoy(struct job *job, char *argv[])
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) ||
	    (job->decoy = fork()) < 0)
		sl_die("cannot start a process: %m");
	close(ends[job->decoy ? 0 : 1]);
	job->to_decoy = ends[1];
	if (!job->decoy)
		be_decoy(ends[0], argv);
}

static bool launcher_has_it(const struct job *job, const struct signalfd_siginfo *info)
{
	const int number = (int)info->ssi_signo;
	siginfo_t state = { 0 };
	pid_t sender;

	/* The decoy may have been stopped with the group, and we alone continued. */
	if (waitid(P_PID, job->decoy, &state, WSTOPPED | WNOHANG | WNOWAIT) || state.si_pid)
		return false;
	return send(job->to_decoy, &number, sizeof(number), MSG_NOSIGNAL) == sizeof(number) &&
	       read(job->to_decoy, &sender, sizeof(sender)) == sizeof(sender) &&
	       sender == (pid_t)info->ssi_pid && getpgid(job->launcher) == getpgrp();
}

static void hand_on(struct job *job, const struct signalfd_siginfo *info)
{
	const int number = (int)info->ssi_signo;

	if (number == SIGCHLD)
		return;
	if (number == SIGCONT)
		job->stop_signal = 0;
	else if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU)
		job->stop_signal = number;
	if (!launcher_has_it(job, info))
		kill(job->launcher, number);
}

/* Takes the default action of a signal that is otherwise blocked. */
static void suffer(int number)
{
	const sigset_t set = only(number);

	signal(number, SIG_DFL);
	raise(number);
	sigprocmask(SIG_UNBLOCK, &set, NULL);
	sigprocmask(SIG_BLOCK, &set, NULL);
}

static bool has_ended(struct job *job, int *status)
{
	while (waitpid(job->launcher, status, WNOHANG | WUNTRACED | WCONTINUED) == job->launcher) {
		if (WIFEXITED(*status) || WIFSIGNALED(*status))
			return true;
		job->stopped = WIFSTOPPED(*status);
	}
	return false;
}

int sl_supervise(char *const command[], char *argv[], struct sl_watch *watch)
{
	const sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
	struct pollfd events[] = { { .events = POLLIN }, { watch->socket, POLLIN, 0 } };
	const pid_t self = getpid();
	struct signalfd_siginfo info;
	struct job job = { 0 };
	sigset_t all, original;
	int status;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &original);
	events[0].fd = signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK);
	if (events[0].fd < 0)
		sl_die("cannot watch for signals: %m");
	start_decoy(&job, argv);
	job.launcher = fork();
	if (job.launcher < 0)
		sl_die("cannot start %s: %m", command[0]);
	if (!job.launcher) {
		/* SIGKILL cannot be handed on, and must not leave the job running. */
		prctl(PR_SET_PDEATHSIG, SIGTERM);
		if (getppid() != self)
			_exit(1);
		signal(SIGCHLD, on_child);
		sigprocmask(SIG_SETMASK, &original, NULL);
		sl_become(command);
	}
	while (!has_ended(&job, &status)) {
		if (read(events[0].fd, &info, sizeof(info)) == sizeof(info)) {
			hand_on(&job, &info);
		} else if (job.stopped && job.stop_signal) {
			/* The shell learns from us that its job has stopped. */
			suffer(job.stop_signal);
			job.stop_signal = 0;
		} else {
			poll(events, SL_LENGTH(events), sl_watch_step(watch));
		}
	}
	kill(job.decoy, SIGKILL);
	waitpid(job.decoy, NULL, 0);
	close(job.to_decoy);
	close(events[0].fd);
	return status;
}

int sl_end_like(int status)
{
	static const struct rlimit no_core = { 0 };

	if (WIFEXITED(status))
		return WEXITSTATUS(status);
	setrlimit(RLIMIT_CORE, &no_core);
	suffer(WTERMSIG(status));
	return 128 + WTERMSIG(status);
}
