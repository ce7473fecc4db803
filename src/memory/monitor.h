/* monitor.h: learns from userfaultfd which addresses no longer lead to the pages they had.
 *
 * One thread per process copies the kernel's events into a log, and each watcher reads that log at
 * its own pace. A thread that unmaps watched memory waits for the monitor, and the monitor waits
 * for nothing but the log's lock, under which nobody allocates, frees or registers. So a watcher
 * may do all three under locks of its own.
 *
 * Two changes raise no event, so a watcher checks a range before it relies on the log. shmat with
 * SHM_REMAP leaves a mapping that is not watched, and MADV_GUARD_INSTALL leaves pages that are not
 * write-protected. Invariant: watching or protecting anew hides that trace, so it is logged too.
 *
 * calls.h has the operations. One thread at a time uses a watcher.
 */
#ifndef SL_MEMORY_MONITOR_H
#define SL_MEMORY_MONITOR_H

#include <stdatomic.h>

#include "memory/mappings.h"

#define SL_MONITOR_LOG_SIZE 1024

struct sl_change {
	struct sl_extent extent;
	bool only_protected; /* no event: protected anew, and may have changed before */
};

struct sl_known {
	struct sl_mapping mapping;
	uint64_t since; /* the log's length before it was looked at */
};

enum sl_watch {
	SL_UNWATCHED,
	SL_WATCHED,
	SL_WATCHED_IF_PROTECTED, /* this kernel can drop these pages without an event */
};

enum sl_page_state {
	SL_PAGES_CHANGING, /* another thread is changing watched memory */
	SL_PAGES_STALE,    /* changed, or write-protected and since written */
	SL_PAGES_VALID,
};

struct sl_watcher {
	unsigned generation;    /* of the process: a forked child's is new */
	_Atomic uint64_t epoch; /* the monitor's, when the log was last read to its end */
	uint64_t position;      /* in the log */
	/* Recent mappings known to be watched, which spare a look at the kernel's list. */
	struct sl_known known[16];
	unsigned next_known;
};

/* The cause and the cure of an error from opening a watcher. */
const char *sl_watcher_refusal(int error);

#endif
