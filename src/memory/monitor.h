/* monitor.h: learns from userfaultfd which addresses no longer lead to the pages they had.
 *
 * One thread per process copies the kernel's events into a log, and each watcher reads that log at
 * its own pace. A thread that unmaps watched memory waits for the monitor, and the monitor waits
 * for nothing but the log's lock, under which nobody allocates, frees or calls verbs. So a watcher
 * may do all three under locks of its own.
 *
 * Two changes raise no event, so a watcher checks a range before it relies on the log. shmat with
 * SHM_REMAP leaves a mapping that is not watched. MADV_GUARD_INSTALL leaves pages without marks.
 * Invariant: whatever hides such a trace, by watching or marking anew, is logged as a change.
 *
 * One thread at a time uses a watcher, except for sl_watcher_behind().
 */
#ifndef SL_MEMORY_MONITOR_H
#define SL_MEMORY_MONITOR_H

#include <stdatomic.h>

#include "memory/mappings.h"

#define SL_MONITOR_LOG_SIZE 1024

struct sl_change {
	struct sl_extent extent;
	bool only_marked; /* no event: the pages were marked anew, and may have changed before */
};

struct sl_known {
	struct sl_mapping mapping;
	uint64_t since; /* the log's length before it was looked at */
};

enum sl_watch {
	SL_UNWATCHED,
	SL_WATCHED,
	SL_WATCHED_IF_MARKED, /* this kernel can drop these pages in silence */
};

enum sl_verdict {
	SL_UNSETTLED, /* see sl_watcher_settled() */
	SL_SUSPECT,   /* changed, or marked and written to */
	SL_AS_LOGGED,
};

struct sl_watcher {
	unsigned generation;    /* of the process: a forked child's is new */
	_Atomic uint64_t round; /* the monitor's, when the log was last read to its end */
	uint64_t position;      /* in the log */
	/* Recent mappings known to be watched, which spare a look at the kernel's list. */
	struct sl_known known[16];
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
bool sl_watcher_next(struct sl_watcher *watcher, struct sl_change *change);

/* Has changes to the range reported from now on. Only private anonymous memory qualifies. The
 * watcher was settled, and has been read to its end since. May log the range as changed. */
enum sl_watch sl_watcher_add(struct sl_watcher *watcher, struct sl_extent pages);
bool sl_watcher_marked(struct sl_extent pages);
/* Marks watched pages, and logs them as changed unless they were marked earlier in this use. */
bool sl_watcher_mark(struct sl_extent pages, bool were_marked);
/* Looks for unreported changes to pages that were added. Read the log after it. */
enum sl_verdict sl_watcher_check(const struct sl_watcher *watcher, struct sl_extent pages,
                                 bool marked);

#endif
