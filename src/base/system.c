/* system.c: the table of system calls, filled in for Linux. */
#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/membarrier.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "base/board.h"
#include "base/checksum.h"
#include "base/conf_file.h"

/* Every entry takes the table, for the sake of a simulator's state. Linux has none. */
#define UNUSED_TABLE __attribute__((unused)) const struct sl_system *system

#define MOST_EVENTS 64

static int or_errno(long result)
{
	return result < 0 ? -errno : (int)result;
}

static uint64_t linux_now(UNUSED_TABLE)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * SL_SECOND + (uint64_t)now.tv_nsec;
}

static uint64_t linux_host_id(UNUSED_TABLE)
{
	struct {
		char boot[72];
		uint64_t network, user;
	} host = { .user = geteuid() | (uint64_t)(getuid() ^ geteuid()) << 32 };
	int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
	struct stat network;

	if (fd < 0 || read(fd, host.boot, sizeof(host.boot)) <= 0)
		gethostname(host.boot, sizeof(host.boot));
	if (fd >= 0)
		close(fd);
	if (!stat("/proc/thread-self/ns/net", &network))
		host.network = network.st_ino;
	return sl_checksum64(0, &host, sizeof(host));
}

static uint64_t linux_random(const struct sl_system *system)
{
	static _Atomic uint64_t drawn;
	uint64_t value;

	if (getrandom(&value, sizeof(value), GRND_NONBLOCK) == sizeof(value))
		return value;

	/* Early in boot, or refused. The values become secrets, so they are keyed by the random
	 * bytes that the kernel gives every program. A forked child has the same key and count. */
	uint64_t unique[] = { atomic_fetch_add(&drawn, 1), system->now(system),
		              (uint64_t)syscall(SYS_gettid) };

	return sl_siphash((const uint8_t *)getauxval(AT_RANDOM), unique, sizeof(unique));
}

static void linux_process_name(UNUSED_TABLE, char *name, size_t size)
{
	char host[HOST_NAME_MAX + 1] = "";

	gethostname(host, sizeof(host) - 1);
	snprintf(name, size, "%s:%d", host, getpid());
}

static const char *const *linux_environment(UNUSED_TABLE)
{
	return (const char *const *)environ;
}

static bool linux_read_file(UNUSED_TABLE, const char *path, char *text, size_t size)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? -1 : read(fd, text, size - 1);

	if (fd >= 0)
		close(fd);
	text[SL_MAX(length, 0)] = '\0';
	return length > 0;
}

static bool linux_is_numa(const struct sl_system *system)
{
	char nodes[16];

	return linux_read_file(system, "/sys/devices/system/node/has_cpu", nodes, sizeof(nodes)) &&
	       strpbrk(nodes, ",-");
}

static unsigned linux_cpu_count(UNUSED_TABLE)
{
	return (unsigned)sysconf(_SC_NPROCESSORS_ONLN);
}

static void linux_log(UNUSED_TABLE, const char *line)
{
	/* One write, so that the lines of many ranks do not mix. */
	struct iovec parts[] = { { (void *)line, strlen(line) }, { "\n", 1 } };

	while (writev(STDERR_FILENO, parts, SL_COUNT(parts)) < 0 && errno == EINTR)
		continue;
}

static void *linux_alloc(UNUSED_TABLE, size_t size, size_t alignment)
{
	void *memory;

	return posix_memalign(&memory, SL_MAX(alignment, sizeof(void *)), size) ? NULL : memory;
}

static void linux_free(UNUSED_TABLE, void *memory)
{
	free(memory);
}

/* The headers may be older than the kernel. */
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

static bool linux_is_mapped(UNUSED_TABLE, const void *start, size_t length)
{
	size_t offset = (uintptr_t)start % (size_t)sysconf(_SC_PAGESIZE);

	if (!length)
		return true;
	if (length > UINTPTR_MAX / 2 || length > UINTPTR_MAX - (uintptr_t)start)
		return false;
	/* An asynchronous msync does nothing but look for holes. */
	return !msync((char *)start - offset, length + offset, MS_ASYNC) || errno != ENOMEM;
}

static bool linux_can_copy(UNUSED_TABLE, void *start, size_t length, bool to_it)
{
	size_t offset = (uintptr_t)start % (size_t)sysconf(_SC_PAGESIZE);

	return !madvise((char *)start - offset, length + offset,
	                to_it ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
}

static struct sl_memory_limits linux_memory_limits(UNUSED_TABLE)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct caps[_LINUX_CAPABILITY_U32S_3] = { 0 };
	struct rlimit limit;

	syscall(SYS_capget, &header, caps);
	return (struct sl_memory_limits){
		.physical = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE),
		.locked = getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY
		                  ? UINT64_MAX
		                  : limit.rlim_cur,
		.privileged =
			caps[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK),
	};
}

static int linux_start_thread(UNUSED_TABLE, void *(*run)(void *), void *argument, void **thread)
{
	sigset_t all, before;
	pthread_t started;
	int error;

	_Static_assert(sizeof(started) == sizeof(*thread), "a thread's id is kept in a pointer");
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	error = pthread_create(&started, NULL, run, argument);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (!error)
		*thread = (void *)started;
	return -error;
}

static void linux_join_thread(UNUSED_TABLE, void *thread)
{
	pthread_join((pthread_t)thread, NULL);
}

static int membarrier(int command)
{
	return or_errno(syscall(SYS_membarrier, command, 0, 0));
}

static int linux_fence_threads(UNUSED_TABLE)
{
	int error = membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);

	if (error != -EPERM)
		return error;
	/* The process's first use. */
	error = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
	return error ? error : membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
}

/* On a crowded core, asking the kernel each time would double the system calls. */
#define TRUSTED_YIELDS 15

/* A switch to another task and back at least doubles the cost of the call, so the clock can rule
 * one out. It cannot rule one in, because an interrupt looks the same, so the kernel's count
 * decides the rest. A preemption since the last look at that count also reads as true: that too is
 * a task that wanted the core. */
static bool linux_yield(const struct sl_system *system)
{
	static _Thread_local struct {
		long switches;
		unsigned trusted;  /* slow yields that count as taken, since the last one was */
		uint64_t quickest; /* 0 until the count has shown a yield that nobody took */
	} seen;
	uint64_t start = linux_now(system), took;
	struct rusage usage;

	sched_yield();
	took = linux_now(system) - start;
	seen.quickest = SL_MIN(seen.quickest, took);
	if (took < seen.quickest + seen.quickest / 2) {
		seen.trusted = 0;
		return false;
	}
	if (seen.trusted && took > SL_MICROSECOND) {
		seen.trusted--;
		return true;
	}
	if (getrusage(RUSAGE_THREAD, &usage))
		return false;
	if (usage.ru_nivcsw != seen.switches) {
		seen.trusted = TRUSTED_YIELDS;
		seen.switches = usage.ru_nivcsw;
		return true;
	}
	if (!seen.quickest)
		seen.quickest = SL_MIN(took, SL_MICROSECOND);
	return false;
}

static int linux_poller_open(UNUSED_TABLE)
{
	return or_errno(epoll_create1(EPOLL_CLOEXEC));
}

static int linux_poller_add(UNUSED_TABLE, int poller, int fd, uint64_t token, bool edge)
{
	struct epoll_event event = { .events = EPOLLIN | (edge ? EPOLLET : 0), .data.u64 = token };

	return or_errno(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event));
}

static void linux_poller_remove(UNUSED_TABLE, int poller, int fd)
{
	epoll_ctl(poller, EPOLL_CTL_DEL, fd, NULL);
}

/* epoll counts in milliseconds, so a shorter wait goes through ppoll. */
static int linux_poller_wait(UNUSED_TABLE, int poller, uint64_t *tokens, int capacity,
                             uint64_t timeout)
{
	struct epoll_event events[MOST_EVENTS];
	int milliseconds = 0, count;

	if (timeout >= SL_MILLISECOND)
		milliseconds = timeout == SL_NEVER
		                       ? -1
		                       : (int)SL_MIN((timeout - 1) / SL_MILLISECOND + 1, INT_MAX);
	else if (timeout)
		ppoll(&(struct pollfd){ .fd = poller, .events = POLLIN }, 1,
		      &(struct timespec){ .tv_nsec = (long)timeout }, NULL);
	count = or_errno(epoll_wait(poller, events, SL_MIN(capacity, MOST_EVENTS), milliseconds));
	for (int i = 0; i < count; i++)
		tokens[i] = events[i].data.u64;
	return count == -EINTR ? 0 : count;
}

static int linux_eventfd_open(UNUSED_TABLE)
{
	return or_errno(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
}

static void linux_eventfd_signal(UNUSED_TABLE, int fd)
{
	eventfd_write(fd, 1);
}

static void linux_eventfd_clear(UNUSED_TABLE, int fd)
{
	eventfd_t count;

	eventfd_read(fd, &count);
}

static void linux_close(UNUSED_TABLE, int fd)
{
	if (fd >= 0)
		close(fd);
}

static int linux_set_nonblocking(UNUSED_TABLE, int fd)
{
	int flags = or_errno(fcntl(fd, F_GETFL));

	return flags < 0 ? flags : or_errno(fcntl(fd, F_SETFL, flags | O_NONBLOCK));
}

static int linux_board_open(UNUSED_TABLE)
{
	int fd = or_errno(memfd_create(SL_BOARD_NAME, MFD_CLOEXEC));

	if (fd >= 0)
		fchmod(fd, S_IRUSR | S_IWUSR);
	return fd;
}

/* A write beyond the limit would raise SIGXFSZ. */
static void linux_board_write(UNUSED_TABLE, int fd, const void *data, size_t size)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur >= size)
		while (pwrite(fd, data, size, 0) < 0 && errno == EINTR)
			continue;
}

static struct sl_locked_memory locked;

const struct sl_system sl_linux = {
	.now = linux_now,
	.random = linux_random,
	.host_id = linux_host_id,
	.process_name = linux_process_name,
	.environment = linux_environment,
	.is_numa = linux_is_numa,
	.cpu_count = linux_cpu_count,
	.read_file = linux_read_file,
	.site_file = sl_conf_site_path,
	.log = linux_log,
	.alloc = linux_alloc,
	.free = linux_free,
	.is_mapped = linux_is_mapped,
	.can_copy = linux_can_copy,
	.memory_limits = linux_memory_limits,
	.start_thread = linux_start_thread,
	.join_thread = linux_join_thread,
	.fence_threads = linux_fence_threads,
	.yield = linux_yield,
	.poller_open = linux_poller_open,
	.poller_add = linux_poller_add,
	.poller_remove = linux_poller_remove,
	.poller_wait = linux_poller_wait,
	.eventfd_open = linux_eventfd_open,
	.eventfd_signal = linux_eventfd_signal,
	.eventfd_clear = linux_eventfd_clear,
	.close = linux_close,
	.set_nonblocking = linux_set_nonblocking,
	.board_open = linux_board_open,
	.board_write = linux_board_write,
	.locked = &locked,
};
