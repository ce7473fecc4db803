/* monitor.c: the process's userfaultfd, its thread and its log.
 *
 * Memory is registered for write protection and never protected. That brings the events and no
 * page faults, where registering for missing pages would stall or fail the program's next touch
 * of a discarded page.
 */
#include "device/monitor.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/system.h"

#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

static const struct sl_extent all_memory = { 0, UINTPTR_MAX };

static struct {
	pthread_mutex_t life_lock; /* starting and stopping; the thread never takes it */
	unsigned watchers, generation;
	int faults, stop_bell;
	void *thread;
	atomic_bool used; /* some of the program's memory is watched */

	pthread_mutex_t log_lock;
	_Atomic uint64_t round; /* advances before the events of a round are read */
	uint64_t length;
	struct sl_extent log[SL_MONITOR_LOG_SIZE];
	bool saw_unsettled;
} monitor;

/* The kernel. */

/* From the moment that a watched mapping starts to change until its event has been read, the
 * kernel answers this call with EAGAIN before it looks at the range. Polling the descriptor would
 * not do: the event is queued only after the addresses are free for reuse. */
static int probe(void)
{
	struct uffdio_writeprotect nothing = { 0 };

	return ioctl(monitor.faults, UFFDIO_WRITEPROTECT, &nothing) ? errno : 0;
}

static bool watch(struct sl_extent extent)
{
	struct uffdio_register request = { .range = { extent.start, extent.end - extent.start },
		                           .mode = UFFDIO_REGISTER_MODE_WP };

	return !ioctl(monitor.faults, UFFDIO_REGISTER, &request);
}

static void unwatch(const struct sl_mapping *mapping, __attribute__((unused)) void *argument)
{
	struct sl_extent extent = mapping->extent;
	struct uffdio_range range = { extent.start, extent.end - extent.start };

	/* Registering fails on another userfaultfd's memory, which unregistering might not. */
	if (mapping->private_anonymous && watch(extent))
		ioctl(monitor.faults, UFFDIO_UNREGISTER, &range);
}

static int open_userfaultfd(void)
{
	struct uffdio_api api = { .api = UFFD_API,
		                  .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP |
		                              UFFD_FEATURE_EVENT_REMOVE };
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);

	if (fd < 0 && errno == EINVAL)
		fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);
	if (fd < 0)
		return -errno;
	if (!ioctl(fd, UFFDIO_API, &api))
		return fd;
	close(fd);
	return -EOPNOTSUPP;
}

/* The thread. */

static void log_change(uint64_t start, uint64_t end)
{
	if (start < end)
		monitor.log[monitor.length++ % SL_MONITOR_LOG_SIZE] =
			(struct sl_extent){ start, end };
}

/* The thread that made a change resumes as soon as its event is read. By then the round has
 * advanced, so its next look-up waits at the lock until the event is in the log. */
static void read_events(void)
{
	struct uffd_msg events[16];
	ssize_t size;

	pthread_mutex_lock(&monitor.log_lock);
	monitor.round++;
	if (!monitor.saw_unsettled)
		monitor.saw_unsettled = probe() == EAGAIN;
	/* NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): it does not block. */
	size = read(monitor.faults, events, sizeof(events));
	for (const struct uffd_msg *event = events; size > 0; event++, size -= sizeof(*event)) {
		if (event->event == UFFD_EVENT_REMAP)
			log_change(event->arg.remap.from,
			           event->arg.remap.from + event->arg.remap.len);
		else
			log_change(event->arg.remove.start, event->arg.remove.end);
	}
	pthread_mutex_unlock(&monitor.log_lock);
}

static void *run(__attribute__((unused)) void *argument)
{
	struct pollfd fds[] = { { monitor.faults, POLLIN, 0 }, { monitor.stop_bell, POLLIN, 0 } };

	pthread_setname_np(pthread_self(), "sluice-monitor");
	while (!fds[1].revents && !(fds[0].revents & ~POLLIN))
		if (poll(fds, SL_COUNT(fds), -1) > 0 && fds[0].revents == POLLIN)
			read_events();
	/* Closed here, because an exiting thread discards its stack, which may be watched. */
	if (fds[1].revents == POLLIN)
		close(monitor.faults);
	return NULL;
}

/* Starting and stopping. */

static void stop(void)
{
	/* Closing alone would leave the memory watched, and its next munmap waiting for ever, while
	 * a child made by a raw system call holds a copy of the descriptor. */
	if (atomic_exchange(&monitor.used, false)) {
		sl_mappings_visit(all_memory, unwatch, NULL);
		while (probe() == EAGAIN)
			sched_yield();
	}
	sl_linux.bell_ring(&sl_linux, monitor.stop_bell);
	sl_linux.join_thread(&sl_linux, monitor.thread);
	close(monitor.stop_bell);
}

/* Unmaps a watched page, to see this kernel do all that the cache relies on. */
static bool passes_trial(void)
{
	size_t size = (size_t)sysconf(_SC_PAGESIZE);
	void *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	bool passed;

	if (page == MAP_FAILED)
		return false;
	passed = watch((struct sl_extent){ (uintptr_t)page, (uintptr_t)page + size });
	munmap(page, size);
	pthread_mutex_lock(&monitor.log_lock);
	passed = passed && monitor.saw_unsettled && probe() == EINVAL;
	pthread_mutex_unlock(&monitor.log_lock);
	return passed;
}

static int start(void)
{
	int error;

	monitor.faults = open_userfaultfd();
	if (monitor.faults < 0)
		return monitor.faults;
	error = monitor.stop_bell = sl_linux.bell_open(&sl_linux);
	if (error >= 0)
		error = sl_linux.start_thread(&sl_linux, run, NULL, &monitor.thread);
	if (error) {
		sl_linux.close(&sl_linux, monitor.stop_bell);
		close(monitor.faults);
		return error;
	}
	if (passes_trial())
		return 0;
	stop();
	return -EOPNOTSUPP;
}

static void before_fork(void)
{
	pthread_mutex_lock(&monitor.life_lock);
}

/* Before Linux 5.12, a fork leaves pinned pages with whichever process writes to them last. */
static void after_fork_in_parent(void)
{
	pthread_mutex_lock(&monitor.log_lock);
	monitor.round++;
	log_change(all_memory.start, all_memory.end);
	pthread_mutex_unlock(&monitor.log_lock);
	pthread_mutex_unlock(&monitor.life_lock);
}

/* The child has no thread, and its copy of the descriptor speaks of the parent's memory. */
static void after_fork_in_child(void)
{
	if (monitor.watchers) {
		close(monitor.faults);
		close(monitor.stop_bell);
	}
	monitor.watchers = 0;
	monitor.used = false;
	monitor.generation++;
	pthread_mutex_init(&monitor.log_lock, NULL);
	pthread_mutex_unlock(&monitor.life_lock);
}

static void prepare(void)
{
	pthread_mutex_init(&monitor.life_lock, NULL);
	pthread_mutex_init(&monitor.log_lock, NULL);
	/* The C library forgets these when this library is unloaded. */
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* Watchers. */

static bool inherited(const struct sl_watcher *watcher)
{
	return watcher->generation != monitor.generation;
}

int sl_watcher_open(struct sl_watcher *watcher)
{
	static pthread_once_t prepared = PTHREAD_ONCE_INIT;
	int error;

	pthread_once(&prepared, prepare);
	pthread_mutex_lock(&monitor.life_lock);
	error = monitor.watchers ? 0 : start();
	monitor.watchers += !error;
	pthread_mutex_lock(&monitor.log_lock);
	*watcher = (struct sl_watcher){ .generation = monitor.generation,
		                        .round = monitor.round,
		                        .position = monitor.length };
	pthread_mutex_unlock(&monitor.log_lock);
	pthread_mutex_unlock(&monitor.life_lock);
	return error;
}

void sl_watcher_close(struct sl_watcher *watcher)
{
	pthread_mutex_lock(&monitor.life_lock);
	if (!inherited(watcher) && !--monitor.watchers)
		stop();
	pthread_mutex_unlock(&monitor.life_lock);
}

const char *sl_watcher_refusal(int error)
{
	switch (error) {
	case -EPERM:
	case -EACCES:
	case -ENOSYS:
		return "userfaultfd is refused; allow it in the container's seccomp profile, or "
		       "before Linux 5.11 set vm.unprivileged_userfaultfd=1";
	case -EOPNOTSUPP:
		return "this kernel's userfaultfd has no write protection; it needs Linux 5.7 on "
		       "x86-64, or 6.10 on arm64";
	default:
		return "the thread that reads userfaultfd cannot start; raise the limits on open "
		       "files and on processes";
	}
}

bool sl_watcher_settled(const struct sl_watcher *watcher)
{
	return !inherited(watcher) && probe() == EINVAL;
}

bool sl_watcher_behind(const struct sl_watcher *watcher)
{
	return watcher->round != monitor.round && !inherited(watcher);
}

bool sl_watcher_next(struct sl_watcher *watcher, struct sl_extent *changed)
{
	uint64_t unread;

	if (!sl_watcher_behind(watcher))
		return false;
	pthread_mutex_lock(&monitor.log_lock);
	unread = monitor.length - watcher->position;
	if (unread > SL_MONITOR_LOG_SIZE) {
		*changed = all_memory;
		watcher->position = monitor.length;
	} else if (unread) {
		*changed = monitor.log[watcher->position++ % SL_MONITOR_LOG_SIZE];
	} else {
		watcher->round = monitor.round;
	}
	pthread_mutex_unlock(&monitor.log_lock);
	if (!unread)
		return false;

	for (size_t i = 0; i < SL_COUNT(watcher->known); i++)
		if (watcher->known[i].start < changed->end &&
		    changed->start < watcher->known[i].end)
			watcher->known[i] = (struct sl_extent){ 0 };
	return true;
}

bool sl_watcher_add(struct sl_watcher *watcher, struct sl_extent range)
{
	struct sl_mapping whole;

	for (size_t i = 0; i < SL_COUNT(watcher->known); i++)
		if (watcher->known[i].start <= range.start && range.end <= watcher->known[i].end)
			return true;

	/* Whole mappings, because watching a part would split one, and then mremap refuses it. */
	monitor.used = true;
	if (sl_mappings_around(range, &whole) || !whole.private_anonymous || !watch(whole.extent))
		return false;
	/* Outside the range, another thread may have replaced memory before it was watched. What
	 * shares a mapping with the range now is certain. */
	if (sl_mappings_around(range, &whole) || !whole.private_anonymous)
		return false;
	watcher->known[watcher->next_known++ % SL_COUNT(watcher->known)] = whole.extent;
	return true;
}
