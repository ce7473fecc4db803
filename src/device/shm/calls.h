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
	SL_SHM_CONTROL,  /* datagrams */
	SL_SHM_WAKE,     /* datagrams */
	SL_SHM_LISTENER, /* connections */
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
struct sl_shm_iovecs {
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
	int (*allocate_pages)(int fd, uint64_t offset, size_t length);
	void (*punch_hole)(int fd, uint64_t offset, size_t length);
	int (*map)(int fd, uint64_t offset, size_t length, bool writable, void **base);
	/* A private page at an address that `random` picks. A forked child does not inherit it. */
	int (*map_cookie)(uint64_t random, void **base);
	int (*unmap)(void *base, size_t length);

	/* With no name, a socket for sending datagrams. */
	int (*open_socket)(const struct sl_shm_name *name);
	/* -ECONNREFUSED if nobody has the name. -EAGAIN if either socket is full. */
	int (*send_datagram)(int fd, struct sl_shm_name to, const void *data, size_t length);
	/* Takes one datagram, and returns its length: 0 if another user sent it. */
	ssize_t (*receive_datagram)(int fd, void *data, size_t size);
	/* Asks through a socket for sending, and wakes nobody. */
	bool (*name_is_taken)(int fd, struct sl_shm_name name);

	/* Returns a connection. -EAGAIN if the listener's backlog is full. */
	int (*connect)(struct sl_shm_name listener);
	/* Returns the oldest queued connection, shut down: the other end can send no more. */
	int (*accept)(int listener);
	/* Refuses all connections, queued and future, even if a forked child has the socket too. */
	void (*stop_listening)(int listener);
	/* `files` may be NULL. -EPIPE if the connection was accepted first. */
	int (*send_message)(int connection, const void *data, size_t length,
	                    const struct sl_shm_files *files);
	/* Returns the length. A file that did not come, or found no descriptor, is negative. */
	ssize_t (*receive_message)(int connection, void *data, size_t size,
	                           struct sl_shm_files *files);
	/* -EACCES if the process is another user's, and 0 if it is in another pid namespace. */
	pid_t (*peer_pid)(int connection);
	/* -ESRCH if the process has ended, and -ENOSYS if no pidfd is to be had. */
	int (*open_pidfd)(int connection, pid_t pid);
	/* A listener has a connection queued, a connection is shut down, or a process has ended. */
	bool (*is_readable)(int fd);
	bool (*pid_exists)(pid_t pid);
	pid_t (*own_pid)(void);

	/* Returns the bytes that were copied before the first hole, if there are any. */
	ssize_t (*copy)(pid_t pid, const struct sl_shm_iovecs *iovecs);

	/* PR_SET_PTRACER. */
	int (*set_ptracer)(pid_t pid);

	/* As sched_getcpu() and sched_getaffinity(), which fail with -1. */
	int (*cpu)(void);
	int (*allowed_cpus)(pid_t pid, size_t size, cpu_set_t *cpus);
};

extern const struct sl_shm_calls sl_shm_linux;

static inline const struct sl_shm_calls *sl_shm_calls(const struct sl_env *env)
{
	return env->system->shm ? env->system->shm : &sl_shm_linux;
}

#endif
