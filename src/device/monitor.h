/* monitor.h: learns from userfaultfd which addresses no longer lead to the pages they had.
 *
 * One thread per process copies the kernel's events into a log, and each watcher reads that log at
 * its own pace. A thread that unmaps watched memory waits for the monitor, and the monitor waits
 * for nothing but the log's lock, under which nobody allocates, frees or calls verbs. So a watcher
 * may do all three under locks of its own.
 *
 * One thread at a time uses a watcher, except for sl_watcher_behind().
 */
#ifndef SL_DEVICE_MONITOR_H
#define SL_DEVICE_MONITOR_H

#include <stdatomic.h>

#include "device/mappings.h"

#define SL_MONITOR_LOG_SIZE 1024

struct sl_watcher {
	unsigned generation;    /* of the process: a forked child's is new */
	_Atomic uint64_t round; /* the monitor's, when the log was last read to its end */
	uint64_t position;      /* in the log */
	/* Recent mappings known to be watched, which spare a look at the kernel's list. */
	struct sl_extent known[16];
	unsigned next_known;
};

/* The first watcher starts the thread, and closing the last one ends it. */
int sl_watcher_open(struct sl_watcher *watcher);
void sl_watcher_close(struct sl_watcher *watcher);
/* The cause and the cure of an error from sl_watcher_open(). */
const char *sl_watcher_refusal(int error);

/* True if sl_watcher_next() will report every change made so far. False while another thread is
 * changing watched memory: its addresses may be in new use before its event can be read. */
bool sl_watcher_settled(const struct sl_watcher *watcher);
/* Whether sl_watcher_next() may have something to report. Makes no system call. */
bool sl_watcher_behind(const struct sl_watcher *watcher);
/* Yields the next range that changed: all of memory after a fork, or when the log overran. */
bool sl_watcher_next(struct sl_watcher *watcher, struct sl_extent *changed);

/* Returns true if changes to the range will be reported from now on. Only private anonymous memory
 * qualifies. The watcher was settled, and has been read to its end since. */
bool sl_watcher_add(struct sl_watcher *watcher, struct sl_extent range);

#endif
