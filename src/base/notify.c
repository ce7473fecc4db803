/* notify.c: the record that a process sends to sluice-run. */
#include "base/notify.h"

#include <errno.h>
#include <link.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

unsigned sl_library_of(const char *path)
{
	static const struct {
		const char *start;
		enum sl_library library;
	} names[] = { { "libmpi", SL_LIBRARY_MPI },
		      { "libopen-pal", SL_LIBRARY_OPEN_MPI },
		      { "libopen-rte", SL_LIBRARY_OPEN_MPI_4 },
		      { "liboshmem", SL_LIBRARY_OPENSHMEM },
		      { "libfabric", SL_LIBRARY_FABRIC } };
	const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;

	for (size_t i = 0; i < SL_COUNT(names); i++)
		if (!strncmp(name, names[i].start, strlen(names[i].start)))
			return names[i].library;
	return 0;
}

static int note_library(struct dl_phdr_info *object, size_t size, void *libraries)
{
	(void)size;
	*(uint32_t *)libraries |= sl_library_of(object->dlpi_name);
	return 0;
}

static uint32_t number_in(const char *variable)
{
	const char *text = getenv(variable);

	return text ? (uint32_t)strtoul(text, NULL, 10) : 0;
}

struct sl_notification sl_describe_process(void)
{
	/* Slurm comes last, since the other launchers may start their daemons through it. */
	static const char *const launchers[][2] = {
		{ "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE" },
		{ "PMI_SIZE", "MPI_LOCALNRANKS" },
		{ "SLURM_STEP_NUM_TASKS", NULL },
	};
	struct sl_notification notification = { 0 };

	for (size_t i = 0; i < SL_COUNT(launchers) && !notification.ranks; i++) {
		notification.ranks = number_in(launchers[i][0]);
		notification.ranks_here = launchers[i][1] ? number_in(launchers[i][1]) : 0;
	}
	if (!notification.ranks_here && number_in("SLURM_STEP_NUM_NODES") == 1)
		notification.ranks_here = notification.ranks;
	dl_iterate_phdr(note_library, &notification.libraries);
	return notification;
}

static void notify(const struct sl_env *env, bool opened, bool carried)
{
	/* A call waits only while the listener's queue is full. */
	static const struct timeval timeout = { .tv_sec = 1 };
	const char *name = sl_getenv(env, SL_NOTIFY_VARIABLE);
	const int fd = name ? socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0) : -1;
	struct sl_notification notification;
	struct sockaddr_un address;
	socklen_t length;
	int status;

	if (fd < 0)
		return;
	notification = sl_describe_process();
	notification.opened = opened;
	notification.carried = carried;
	length = sl_abstract_address(name, &address);
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
	/* A frequent timer must not start the wait afresh for ever. */
	for (int tries = 0; (status = connect(fd, (const struct sockaddr *)&address, length)) &&
	                    errno == EINTR && tries < 100;)
		tries++;
	if (!status)
		send(fd, &notification, sizeof(notification), MSG_NOSIGNAL);
	close(fd);
}

void sl_notify_open(const struct sl_env *env)
{
	static _Atomic pid_t reported;

	if (atomic_exchange(&reported, getpid()) != getpid())
		notify(env, true, false);
}

void sl_notify_carried(const struct sl_env *env)
{
	notify(env, false, true);
}
