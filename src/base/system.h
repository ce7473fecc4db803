/* system.h: the table through which Sluice reaches the operating system, off the hot path.
 *
 * A simulator supplies its own table, so that one process holds many deterministic ranks.
 * Calls that can fail return a negative errno.
 */
#ifndef SL_BASE_SYSTEM_H
#define SL_BASE_SYSTEM_H

#include <stdatomic.h>

#include "base/compiler.h"

#define SL_PROCESS_NAME_SIZE 96

struct sl_gpu_driver;
struct sl_memory_calls;
struct sl_shm_calls;
struct sl_tcp_calls;
struct sl_verbs_calls;

/* In bytes. */
struct sl_memory_limits {
	uint64_t physical;
	uint64_t locked; /* RLIMIT_MEMLOCK; UINT64_MAX if there is none */
	bool privileged; /* CAP_IPC_LOCK, which lifts that limit outside a user namespace */
};

/* The bytes that a process has locked through adapters, over all its contexts. */
struct sl_locked_memory {
	atomic_size_t all;
	atomic_size_t own; /* Sluice's buffers and the drivers' queues, without users' buffers */
};

struct sl_system {
	/* A monotonic clock. */
	uint64_t (*now)(const struct sl_system *system);
	/* Fit to be a secret. */
	uint64_t (*random)(const struct sl_system *system);
	/* Equal for two processes exactly when they can share memory: the same boot of one kernel,
	 * the same network namespace and the same user. */
	uint64_t (*host_id)(const struct sl_system *system);
	/* Writes "HOST:PID" for messages; always terminated. */
	void (*process_name)(const struct sl_system *system, char *name, size_t size);
	/* "NAME=value" strings up to a NULL. May be NULL. */
	const char *const *(*environment)(const struct sl_system *system);
	/* Whether CPUs lie on more than one NUMA node. */
	bool (*is_numa)(const struct sl_system *system);
	unsigned (*cpu_count)(const struct sl_system *system);
	/* Reads the start of a short file, such as a setting in sysfs, as a terminated string. */
	bool (*read_file)(const struct sl_system *system, const char *path, char *text,
	                  size_t size);
	/* The path of the site's file of settings. NULL where there is none. */
	void (*site_file)(char *path, size_t size);
	/* Writes one finished line, which has no newline yet. */
	void (*log)(const struct sl_system *system, const char *line);

	/* Uninitialised memory, or NULL. `alignment` is a power of two; free takes NULL. */
	void *(*alloc)(const struct sl_system *system, size_t size, size_t alignment);
	void (*free)(const struct sl_system *system, void *memory);
	/* Whether every page of the range is mapped. */
	bool (*is_mapped)(const struct sl_system *system, const void *start, size_t length);
	/* Whether a copy from the range, or to it, would not fault. False if the kernel cannot say.
	 */
	bool (*can_copy)(const struct sl_system *system, void *start, size_t length, bool to_it);
	struct sl_memory_limits (*memory_limits)(const struct sl_system *system);

	/* The thread has all signals blocked. A simulator starts none, and steps its work. */
	int (*start_thread)(const struct sl_system *system, void *(*run)(void *), void *argument,
	                    void **thread);
	void (*join_thread)(const struct sl_system *system, void *thread);
	/* A memory barrier on every thread of the process; fails where the kernel refuses it. */
	int (*fence_threads)(const struct sl_system *system);
	/* Offers the core to other tasks, and returns whether one took it. */
	bool (*yield)(const struct sl_system *system);

	/* A poller is an epoll set: a descriptor that is readable while a member is. An `edge`
	 * member is reported once per arrival. Waiting returns the number of tokens written, and
	 * 0 after `timeout` (SL_NEVER for none) or a signal. */
	int (*poller_open)(const struct sl_system *system);
	int (*poller_add)(const struct sl_system *system, int poller, int fd, uint64_t token,
	                  bool edge);
	void (*poller_remove)(const struct sl_system *system, int poller, int fd);
	int (*poller_wait)(const struct sl_system *system, int poller, uint64_t *tokens,
	                   int capacity, uint64_t timeout);
	/* An eventfd is readable from a signal until it is cleared. Neither call blocks. */
	int (*eventfd_open)(const struct sl_system *system);
	void (*eventfd_signal)(const struct sl_system *system, int fd);
	void (*eventfd_clear)(const struct sl_system *system, int fd);
	/* Closes any descriptor; ignores a negative one. */
	void (*close)(const struct sl_system *system, int fd);
	int (*set_nonblocking)(const struct sl_system *system, int fd);

	/* NULL where there is nobody to show a board to. Writing replaces its start, or does
	 * nothing.
	 */
	int (*board_open)(const struct sl_system *system);
	void (*board_write)(const struct sl_system *system, int fd, const void *data, size_t size);

	struct sl_locked_memory *locked;
	/* NULL: load libibverbs. */
	const struct sl_verbs_calls *verbs;
	/* NULL: Linux's own. */
	const struct sl_shm_calls *shm;
	const struct sl_tcp_calls *tcp;
	const struct sl_memory_calls *memory;
	/* NULL: load the vendor's. */
	const struct sl_gpu_driver *gpu;
};

extern const struct sl_system sl_linux;

#endif
