/* monitor.c: the process's userfaultfd, its thread and its log.
 *
 * Memory is registered for write protection. That brings the events and no page faults, where
 * registering for missing pages would stall or fail the program's next touch of a discarded page.
 * Pages are protected only where pagemap.h needs it, and the kernel resolves those faults itself.
 */
#include "memory/monitor.h"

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

#include "memory/calls.h"
#include "memory/pagemap.h"

#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif
#ifndef UFFD_FEATURE_WP_ASYNC
#define UFFD_FEATURE_WP_ASYNC (1 << 15)
#endif
#ifndef MADV_GUARD_INSTALL
#define MADV_GUARD_INSTALL 102
#define MADV_GUARD_REMOVE 103
#endif

/* UFFDIO_CONTINUE of Linux 5.13, which the headers at hand may not know. */
struct continuation {
	struct uffdio_range range;
	uint64_t mode, mapped;
};

#define CONTINUE _IOWR(UFFDIO, 7, struct continuation)
#define EVENTS (UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_EVENT_REMOVE)

/* Why a kernel will not do, besides the errors of the calls. */
#define NO_PROTECTION (-EOPNOTSUPP)
#define LOSES_EVENTS (-EPROTO)
#define NO_PAGEMAP (-ENODATA)

static const struct sl_extent all_memory = { 0, UINTPTR_MAX };

static struct {
	pthread_mutex_t life_lock; /* starting and stopping; the thread never takes it */
	unsigned watchers, generation;
	int faults, stop_fd;
	int pagemap; /* negative on a kernel that reports every dropped page */
	bool async_protect;
	size_t page_size;
	void *thread;
	atomic_bool used; /* some of the program's memory is watched */

	pthread_mutex_t log_lock;
	_Atomic uint64_t epoch; /* advances before anything is added to the log */
	uint64_t length;
	struct sl_change log[SL_MONITOR_LOG_SIZE];
	bool in_self_test, settled_early;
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

/* Returns 0 if all of the range is watched, else EAGAIN as probe() does, or ENOENT. The call has
 * nothing to do on private memory, and the way in which it fails tells whether one watched mapping
 * holds the range. It looks at no page, so the range's length costs nothing. */
static int ask_if_watched(struct sl_extent pages)
{
	size_t step = pages.end - pages.start;

	while (pages.start < pages.end) {
		struct continuation request = { .range = { pages.start, step } };
		int error = ioctl(monitor.faults, CONTINUE, &request) ? errno : ENOENT;

		if (error == EINVAL || error == EEXIST || error == EFAULT) {
			pages.start += step;
			step = SL_MIN(2 * step, pages.end - pages.start);
		} else if (error == ENOENT && step > monitor.page_size) {
			step = step / 2 & -monitor.page_size;
		} else {
			return error == EAGAIN ? EAGAIN : ENOENT;
		}
	}
	return 0;
}

static bool protect(struct sl_extent pages)
{
	struct uffdio_writeprotect request = { .range = { pages.start, pages.end - pages.start },
		                               .mode = UFFDIO_WRITEPROTECT_MODE_WP };

	return !ioctl(monitor.faults, UFFDIO_WRITEPROTECT, &request);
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
	if (mapping->kind.private_anonymous && watch(extent))
		ioctl(monitor.faults, UFFDIO_UNREGISTER, &range);
}

static int open_userfaultfd(uint64_t features)
{
	struct uffdio_api api = { .api = UFFD_API, .features = features };
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);

	if (fd < 0 && errno == EINVAL)
		fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);
	if (fd < 0)
		return -errno;
	if (!ioctl(fd, UFFDIO_API, &api))
		return fd;
	close(fd);
	return NO_PROTECTION;
}

/* The thread. */

static void append(struct sl_change change)
{
	if (change.extent.start < change.extent.end)
		monitor.log[monitor.length++ % SL_MONITOR_LOG_SIZE] = change;
}

static void log_change(uint64_t start, uint64_t end)
{
	append((struct sl_change){ .extent = { start, end } });
}

/* A look-up that starts from now on waits at the lock, until what follows is in the log. */
static void begin_epoch(void)
{
	pthread_mutex_lock(&monitor.log_lock);
	monitor.epoch++;
}

static void end_epoch(void)
{
	pthread_mutex_unlock(&monitor.log_lock);
}

static uint64_t log_length(void)
{
	uint64_t length;

	pthread_mutex_lock(&monitor.log_lock);
	length = monitor.length;
	pthread_mutex_unlock(&monitor.log_lock);
	return length;
}

/* The thread that made a change resumes as soon as its event is read. */
static void read_event(void)
{
	struct uffd_msg event;
	ssize_t size;

	begin_epoch();
	if (monitor.in_self_test && probe() != EAGAIN)
		monitor.settled_early = true;
	/* NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): it does not block. */
	size = read(monitor.faults, &event, sizeof(event));
	if (size > 0 && event.event == UFFD_EVENT_REMAP) {
		log_change(event.arg.remap.from, event.arg.remap.from + event.arg.remap.len);
		log_change(event.arg.remap.to, event.arg.remap.to + event.arg.remap.len);
	} else if (size > 0) {
		log_change(event.arg.remove.start, event.arg.remove.end);
	}
	end_epoch();
}

static void *run(__attribute__((unused)) void *argument)
{
	struct pollfd fds[] = { { monitor.faults, POLLIN, 0 }, { monitor.stop_fd, POLLIN, 0 } };

	pthread_setname_np(pthread_self(), "sluice-monitor");
	while (!fds[1].revents && !(fds[0].revents & ~POLLIN))
		if (poll(fds, SL_COUNT(fds), -1) > 0 && fds[0].revents == POLLIN)
			read_event();
	/* Closed here, because an exiting thread discards its stack, which may be watched. */
	if (fds[1].revents == POLLIN)
		close(monitor.faults);
	return NULL;
}

/* The self-test, which checks that this kernel does all that the cache relies on. */

static bool was_reported(uint64_t *length)
{
	uint64_t before = *length;

	*length = log_length();
	return *length != before;
}

static int try_guard(char *page, struct sl_extent extent)
{
	uint64_t length = log_length();

	if (madvise(page, monitor.page_size, MADV_GUARD_INSTALL))
		return 0;
	madvise(page, monitor.page_size, MADV_GUARD_REMOVE);
	if (was_reported(&length))
		return 0;
	monitor.pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	*(volatile char *)page = 1;
	if (!monitor.async_protect || !protect(extent) ||
	    !sl_pagemap_protected(monitor.pagemap, extent))
		return NO_PAGEMAP;
	madvise(page, monitor.page_size, MADV_GUARD_INSTALL);
	if (madvise(page, monitor.page_size, MADV_GUARD_REMOVE))
		return NO_PAGEMAP;
	(void)*(volatile char *)page;
	return sl_pagemap_protected(monitor.pagemap, extent) ? NO_PAGEMAP : 0;
}

/* Moves `*page` to `spare`. That raises two events, and before Linux 5.15 the kernel counts as
 * settled once the first has been read. */
static int try_changes(char **page, char *spare)
{
	size_t size = monitor.page_size;
	struct sl_extent extent = { (uintptr_t)*page, (uintptr_t)*page + size };
	int unwatched = ask_if_watched(extent), error;
	uint64_t length = log_length();

	/* Under mlockall, the kernel would refuse to discard the page. Sanitizers stub munlock. */
	syscall(SYS_munlock, *page, size);
	if (!watch(extent))
		return NO_PROTECTION;
	if (unwatched != ENOENT || ask_if_watched(extent) || madvise(*page, size, MADV_DONTNEED) ||
	    !was_reported(&length))
		return LOSES_EVENTS;
	error = try_guard(*page, extent);
	if (error)
		return error;
	length = log_length();
	if (mremap(*page, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, spare) != spare)
		return -ENOMEM;
	*page = spare;
	return was_reported(&length) ? 0 : LOSES_EVENTS;
}

static int self_test(void)
{
	size_t size = monitor.page_size;
	char *page =
		mmap(NULL, 2 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *spare;
	uint64_t length;
	int error;

	if (page == MAP_FAILED)
		return -ENOMEM;
	spare = page + size;
	error = try_changes(&page, spare);
	length = log_length();
	munmap(page, (size_t)(spare - page) + size);
	pthread_mutex_lock(&monitor.log_lock);
	if (!error && (monitor.length == length || monitor.settled_early || probe() != EINVAL))
		error = LOSES_EVENTS;
	monitor.in_self_test = false;
	pthread_mutex_unlock(&monitor.log_lock);
	return error;
}

/* Starting and stopping. */

static void close_own_descriptors(void)
{
	close(monitor.stop_fd);
	sl_linux.close(&sl_linux, monitor.pagemap);
}

static void stop(void)
{
	/* Closing alone would leave the memory watched, and its next munmap waiting for ever, while
	 * a child made by a raw system call holds a copy of the descriptor. */
	if (atomic_exchange(&monitor.used, false)) {
		sl_mappings_visit(all_memory, unwatch, NULL);
		while (probe() == EAGAIN)
			sched_yield();
	}
	sl_linux.eventfd_signal(&sl_linux, monitor.stop_fd);
	sl_linux.join_thread(&sl_linux, monitor.thread);
	close_own_descriptors();
}

static int start(void)
{
	int error;

	monitor.page_size = (size_t)sysconf(_SC_PAGESIZE);
	monitor.pagemap = -1;
	monitor.in_self_test = true;
	monitor.settled_early = false;
	monitor.faults = open_userfaultfd(EVENTS | UFFD_FEATURE_WP_ASYNC);
	monitor.async_protect = monitor.faults >= 0;
	if (monitor.faults == NO_PROTECTION)
		monitor.faults = open_userfaultfd(EVENTS);
	if (monitor.faults < 0)
		return monitor.faults;
	error = monitor.stop_fd = sl_linux.eventfd_open(&sl_linux);
	if (error >= 0)
		error = sl_linux.start_thread(&sl_linux, run, NULL, &monitor.thread);
	if (error) {
		sl_linux.close(&sl_linux, monitor.stop_fd);
		close(monitor.faults);
		return error;
	}
	error = self_test();
	if (error)
		stop();
	return error;
}

static void before_fork(void)
{
	pthread_mutex_lock(&monitor.life_lock);
}

/* Before Linux 5.12, a fork leaves pinned pages with whichever process writes to them last. */
static void after_fork_in_parent(void)
{
	begin_epoch();
	log_change(all_memory.start, all_memory.end);
	end_epoch();
	pthread_mutex_unlock(&monitor.life_lock);
}

/* The child has no thread, and its copy of the descriptor speaks of the parent's memory. */
static void after_fork_in_child(void)
{
	if (monitor.watchers) {
		close(monitor.faults);
		close_own_descriptors();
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

static int open_watcher(struct sl_watcher *watcher)
{
	static pthread_once_t prepared = PTHREAD_ONCE_INIT;
	int error;

	pthread_once(&prepared, prepare);
	pthread_mutex_lock(&monitor.life_lock);
	error = monitor.watchers ? 0 : start();
	monitor.watchers += !error;
	pthread_mutex_lock(&monitor.log_lock);
	*watcher = (struct sl_watcher){ .generation = monitor.generation,
		                        .epoch = monitor.epoch,
		                        .position = monitor.length };
	pthread_mutex_unlock(&monitor.log_lock);
	pthread_mutex_unlock(&monitor.life_lock);
	return error;
}

static void close_watcher(struct sl_watcher *watcher)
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
		return "userfaultfd is refused; allow it in the container's seccomp profile, and "
		       "use Linux 5.15 or later";
	case NO_PROTECTION:
		return "this kernel's userfaultfd has no write protection; it needs Linux 5.15 on "
		       "x86-64, or 6.10 on arm64";
	case LOSES_EVENTS:
		return "this kernel's userfaultfd can miss a change of memory; it needs Linux 5.15";
	case NO_PAGEMAP:
		return "this kernel drops pages for MADV_GUARD_INSTALL in silence, and "
		       "/proc/self/pagemap does not show which; mount /proc, and keep the process "
		       "dumpable";
	case -ENOMEM:
		return "there is no memory for trying userfaultfd; check 'ulimit -v'";
	default:
		return "the thread that reads userfaultfd cannot start; raise the limits on open "
		       "files and on processes";
	}
}

static bool is_settled(const struct sl_watcher *watcher)
{
	return !inherited(watcher) && probe() == EINVAL;
}

static bool is_behind(const struct sl_watcher *watcher)
{
	return watcher->epoch != monitor.epoch && !inherited(watcher);
}

static bool next_change(struct sl_watcher *watcher, struct sl_change *change)
{
	uint64_t unread;

	if (!is_behind(watcher))
		return false;
	pthread_mutex_lock(&monitor.log_lock);
	unread = monitor.length - watcher->position;
	if (unread > SL_MONITOR_LOG_SIZE) {
		*change = (struct sl_change){ .extent = all_memory };
		watcher->position = monitor.length;
	} else if (unread) {
		*change = monitor.log[watcher->position++ % SL_MONITOR_LOG_SIZE];
	} else {
		watcher->epoch = monitor.epoch;
	}
	pthread_mutex_unlock(&monitor.log_lock);
	if (!unread)
		return false;

	for (size_t i = 0; i < SL_COUNT(watcher->known) && !change->only_protected; i++) {
		struct sl_known *known = &watcher->known[i];

		if (known->since < watcher->position &&
		    known->mapping.extent.start < change->extent.end &&
		    change->extent.start < known->mapping.extent.end)
			*known = (struct sl_known){ 0 };
	}
	return true;
}

static enum sl_watch watch_of(const struct sl_mapping *mapping)
{
	return monitor.pagemap >= 0 && !mapping->kind.huge ? SL_WATCHED_IF_PROTECTED : SL_WATCHED;
}

/* Registers even what is watched already, which fails if it is another userfaultfd's. */
static bool watch_and_log(struct sl_extent extent)
{
	bool watched;

	begin_epoch();
	if (ask_if_watched(extent))
		log_change(extent.start, extent.end);
	watched = watch(extent);
	end_epoch();
	return watched;
}

static enum sl_watch watch_pages(struct sl_watcher *watcher, struct sl_extent pages)
{
	struct sl_known found;
	struct sl_mapping *whole = &found.mapping;

	for (size_t i = 0; i < SL_COUNT(watcher->known); i++) {
		const struct sl_mapping *known = &watcher->known[i].mapping;

		if (known->extent.start <= pages.start && pages.end <= known->extent.end &&
		    !ask_if_watched(pages))
			return watch_of(known);
	}

	/* Whole mappings, because watching a part would split one, and then mremap refuses it. */
	monitor.used = true;
	if (sl_mappings_around(pages, whole) || !whole->kind.private_anonymous ||
	    !watch_and_log(whole->extent))
		return SL_UNWATCHED;
	/* Outside the range, another thread may have replaced memory before it was watched. What
	 * shares a mapping with the range now is certain. */
	found.since = log_length();
	if (sl_mappings_around(pages, whole) || !whole->kind.private_anonymous)
		return SL_UNWATCHED;
	watcher->known[watcher->next_known++ % SL_COUNT(watcher->known)] = found;
	return watch_of(whole);
}

static bool is_protected(struct sl_extent pages)
{
	return sl_pagemap_protected(monitor.pagemap, pages);
}

static bool protect_pages(struct sl_extent pages, bool were_protected)
{
	if (!were_protected) {
		begin_epoch();
		append((struct sl_change){ .extent = pages, .only_protected = true });
		end_epoch();
	}
	return protect(pages);
}

static enum sl_page_state check_pages(const struct sl_watcher *watcher, struct sl_extent pages,
                                      bool write_protected)
{
	int error = inherited(watcher) ? EAGAIN : ask_if_watched(pages);

	if (error)
		return error == EAGAIN ? SL_PAGES_CHANGING : SL_PAGES_STALE;
	return !write_protected || is_protected(pages) ? SL_PAGES_VALID : SL_PAGES_STALE;
}

const struct sl_memory_calls sl_memory_linux = {
	.mappings_around = sl_mappings_around,
	.open_watcher = open_watcher,
	.close_watcher = close_watcher,
	.is_settled = is_settled,
	.is_behind = is_behind,
	.next_change = next_change,
	.watch_pages = watch_pages,
	.check_pages = check_pages,
	.is_protected = is_protected,
	.protect_pages = protect_pages,
};
