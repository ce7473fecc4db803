/* calls.h: the table through which shared memory reaches the kernel, off the hot path.
 *
 * A simulator supplies its own. Calls that can fail return a negative errno, and none blocks.
 * The system's table closes the descriptors.
 */
#ifndef SL_DEVICE_SHM_CALLS_H
#define SL_DEVICE_SHM_CALLS_H

#include <sched.h>
#include <sys/types.h>
#include <sys/uio.h>

#include "base/env.h"

/* An endpoint's sockets. Anyone on the node may write to them, and may take a name that is free. */
enum sl_shm_role {
	SL_SHM_CONTROL, /* datagrams */
	SL_SHM_WAKE,    /* datagrams */
	SL_SHM_DOOR,    /* connections */
	SL_SHM_ROLES
};

struct sl_shm_name {
	uint64_t endpoint;
	enum sl_shm_role role;
};

/* What an endpoint hands to a peer. */
struct sl_shm_files {
	int segment, heap;
};

/* A cross-memory copy. The pieces of the two sides add up to the same length. */
struct sl_shm_crossing {
	const struct iovec *local, *remote;
	unsigned local_count, remote_count;
	bool write;
};

struct sl_shm_calls {
	/* An empty file in memory that only this user can open and nobody can shrink. */
	int (*create_file)(const char *name);
	/* Extends it without raising a signal. It takes no pages yet. */
	int (*resize_file)(int fd, size_t size);
	/* -EPROTO for a file that could shrink under a mapping. */
	int (*file_size)(int fd, size_t *size);
	/* Takes the pages at once, so that a later touch cannot raise SIGBUS. */
	int (*take_pages)(int fd, uint64_t offset, size_t length);
	void (*drop_pages)(int fd, uint64_t offset, size_t length);
	int (*map)(int fd, uint64_t offset, size_t length, bool writable, void **base);
	/* A private page at an address that `chance` picks. A forked child does not inherit it. */
	int (*map_landmark)(uint64_t chance, void **base);
	void (*unmap)(void *base, size_t length);

	/* With no name, a socket for sending datagrams. */
	int (*open_socket)(const struct sl_shm_name *name);
	/* -ECONNREFUSED if nobody has the name. -EAGAIN if either socket is full. */
	int (*send_datagram)(int fd, struct sl_shm_name to, const void *data, size_t length);
	/* Takes one datagram, and returns its length: 0 if another user sent it. */
	ssize_t (*receive_datagram)(int fd, void *data, size_t size);
	/* Asks through a socket for sending, and wakes nobody. */
	bool (*name_is_taken)(int fd, struct sl_shm_name name);

	/* Returns a connection to a door. -EAGAIN if too many wait there already. */
	int (*call)(struct sl_shm_name door);
	/* Returns the oldest connection that waits. Its caller can send no more on it. */
	int (*answer)(int door);
	/* Turns away all callers, present and future, even if a forked child has the door too. */
	void (*bar)(int door);
	/* `files` may be NULL. -EPIPE if the call was answered first. */
	int (*tell)(int connection, const void *data, size_t length,
	            const struct sl_shm_files *files);
	/* Returns the length. A file that did not come, or found no descriptor, is negative. */
	ssize_t (*hear)(int connection, void *data, size_t size, struct sl_shm_files *files);
	/* The process at the other end: -EACCES if it is another user's, and 0 if it is in another
	 * pid namespace. */
	pid_t (*other_end)(int connection);
	/* A pidfd for it. -ESRCH if it has ended, and -ENOSYS if the kernel gives none. */
	int (*hold_process)(int connection, pid_t pid);
	/* A door has a caller, a call has been answered or cut off, or a held process has ended. */
	bool (*is_ready)(int fd);
	bool (*pid_exists)(pid_t pid);
	pid_t (*own_pid)(void);

	/* Returns the bytes that were copied before the first hole, if there are any. */
	ssize_t (*copy)(pid_t pid, const struct sl_shm_crossing *crossing);

	/* The calling thread's CPU, or -1; and those that it may use. */
	int (*cpu)(void);
	int (*allowed_cpus)(cpu_set_t *cpus);
};

extern const struct sl_shm_calls sl_shm_linux;

static inline const struct sl_shm_calls *sl_shm_calls(const struct sl_env *env)
{
	return env->system->shm ? env->system->shm : &sl_shm_linux;
}

#endif
