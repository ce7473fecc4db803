#include "watch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../common/locate.h"
#include "../common/tool.h"

#define FIRST_INTERVAL_MS 4
#define LAST_INTERVAL_MS 2000
#define BACKLOG 4096

static long now_ms(void)
{
	return (long)(sl_linux.now(&sl_linux) / SL_MILLISECOND);
}

void sl_watch_begin(struct sl_watch *watch)
{
	char *name =
		sl_format("sluice-run.%016llx", (unsigned long long)sl_linux.random(&sl_linux));
	struct sockaddr_un address;
	const socklen_t len = sl_abstract_address(name, &address);

	/* A sluice-run around this one takes us for a user of Sluice, and leaves the job to us. */
	sl_notify_open(&(struct sl_env){ .system = &sl_linux });
	*watch = (struct sl_watch){ .interval_ms = FIRST_INTERVAL_MS,
		                    .next_census_ms = now_ms() + FIRST_INTERVAL_MS };
	watch->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (watch->socket >= 0 &&
	    (bind(watch->socket, (const struct sockaddr *)&address, len) ||
	     listen(watch->socket, BACKLOG) || setenv(SL_NOTIFY_VARIABLE, name, 1))) {
		close(watch->socket);
		watch->socket = -1;
	}
	free(name);
}

static void hear(struct sl_watch *watch, int fd)
{
	/* The record follows the connection at once, unless its sender has been stopped. */
	static const struct timeval timeout = { .tv_sec = 1 };
	struct sl_notification record, *sum = &watch->heard;
	struct ucred sender;
	socklen_t len = sizeof(sender);

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &sender, &len) || sender.uid != geteuid())
		return;
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	if (recv(fd, &record, sizeof(record), 0) != sizeof(record)) {
		watch->census.unreachable = true;
		return;
	}
	sum->opened += record.opened;
	if (!record.ranks)
		return;
	watch->ranks_heard += record.opened;
	sum->carried += record.carried;
	sum->libraries |= record.libraries;
	sum->ranks = SL_MAX(sum->ranks, record.ranks);
	sum->ranks_here = SL_MAX(sum->ranks_here, record.ranks_here);
}

static void hear_all(struct sl_watch *watch)
{
	for (int i = 0, fd; i <= BACKLOG && (fd = accept(watch->socket, NULL, NULL)) >= 0; i++) {
		hear(watch, fd);
		close(fd);
	}
}

int sl_watch_step(struct sl_watch *watch)
{
	const long now = now_ms();

	hear_all(watch);
	if (watch->socket < 0 || watch->ranks_heard)
		return -1;
	if (now >= watch->next_census_ms) {
		sl_census_take(&watch->census);
		watch->interval_ms = SL_MIN(watch->interval_ms * 3 / 2, LAST_INTERVAL_MS);
		watch->next_census_ms = now_ms() + watch->interval_ms;
		return (int)watch->interval_ms;
	}
	return (int)(watch->next_census_ms - now);
}

/* A script can submit a job between two looks at the node's processes. */
static bool can_submit_jobs(void)
{
	char path[PATH_MAX];

	return sl_find_program("sbatch", path) || sl_find_program("qsub", path) ||
	       sl_find_program("bsub", path);
}

static bool ran_here(const struct sl_watch *watch, const struct sl_command *command)
{
	if (watch->census.saw_rank)
		return true;
	return command->has_program && !watch->heard.opened && !command->may_leave_node &&
	       !watch->census.may_leave_node && (command->launcher || !can_submit_jobs());
}

static void explain_silence(const struct sl_watch *watch, const struct sl_command *command,
                            bool succeeded)
{
	const unsigned transport = watch->census.libraries &
	                           (SL_LIBRARY_MPI | SL_LIBRARY_OPEN_MPI | SL_LIBRARY_FABRIC);

	/* Open MPI fails rather than do without Sluice, and a job that fails has said why. */
	if (transport == SL_LIBRARY_MPI)
		sl_say("Sluice carried nothing: the program's MPI did not load libfabric, as MPICH "
		       "with ch3 does not; use an MPI that was built with it, such as MPICH with "
		       "ch4:ofi");
	else if (succeeded && transport == (SL_LIBRARY_MPI | SL_LIBRARY_FABRIC))
		sl_say("Sluice carried nothing: the program's MPI did not open it; see that "
		       "nothing between sluice-run and the program changes FI_PROVIDER, "
		       "FI_PROVIDER_PATH, MPIR_CVAR_CH4_NETMOD or I_MPI_FABRICS");
	else if (succeeded && ran_here(watch, command))
		sl_say("Sluice carried nothing: no process on this node opened it, so the program "
		       "is no MPI program, or its MPI lacks libfabric, as MPICH with ch3 does; use "
		       "an MPI that was built with libfabric");
}

static void judge(const struct sl_watch *watch, const struct sl_launch *launch, bool succeeded)
{
	const struct sl_notification *heard = &watch->heard;

	if ((heard->libraries | watch->census.libraries) & SL_LIBRARY_OPENSHMEM)
		sl_say("Sluice carried only a part: Open MPI's OpenSHMEM sends its puts, gets and "
		       "atomics through UCX; use MPI's windows, or an OpenSHMEM over libfabric");
	else if (watch->census.unreachable)
		return;
	else if (!watch->ranks_heard)
		explain_silence(watch, &launch->command, succeeded);
	else if (succeeded && watch->ranks_heard < heard->ranks_here)
		sl_say("Sluice carried only a part: %u of the %u ranks on this node opened it; "
		       "build every program of the job with an MPI that has libfabric",
		       watch->ranks_heard, heard->ranks_here);
	else if (heard->libraries & SL_LIBRARY_OPEN_MPI &&
	         sl_windows_go_elsewhere(launch, heard->libraries & SL_LIBRARY_OPEN_MPI_4))
		sl_say("Sluice carried no windows: your --mca osc leaves them to UCX or a BTL; "
		       "leave it "
		       "out to have them on Sluice");
	else if (!launch->all_traffic && !heard->carried && heard->ranks > 1 &&
	         heard->ranks_here == heard->ranks &&
	         (heard->libraries & (SL_LIBRARY_MPI | SL_LIBRARY_OPEN_MPI)) == SL_LIBRARY_MPI)
		sl_say("Sluice carried nothing: all ranks ran on one node, where this MPI uses its "
		       "own shared memory; to use Sluice there too, give sluice-run the option "
		       "--all-traffic");
}

void sl_watch_end(struct sl_watch *watch, const struct sl_launch *launch, bool succeeded)
{
	if (watch->socket < 0)
		return;
	hear_all(watch);
	close(watch->socket);
	judge(watch, launch, succeeded);
}
