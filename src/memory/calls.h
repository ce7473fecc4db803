/* calls.h: what the kernel tells of the process's memory, as a table that a simulator replaces. */
#ifndef SL_MEMORY_CALLS_H
#define SL_MEMORY_CALLS_H

#include "base/env.h"
#include "memory/monitor.h"

struct sl_memory_calls {
	int (*mappings_around)(struct sl_extent range, struct sl_mapping *whole);

	/* The first watcher starts the monitor's thread, and closing the last one ends it. */
	int (*open_watcher)(struct sl_watcher *watcher);
	void (*close_watcher)(struct sl_watcher *watcher);
	/* Whether next_change() will report every change made so far. False while another thread
	 * changes watched memory: its addresses may be reused before its event can be read. */
	bool (*is_settled)(const struct sl_watcher *watcher);
	/* Whether next_change() may have something. Thread-safe, and makes no system call. */
	bool (*is_behind)(const struct sl_watcher *watcher);
	/* The next range that changed: all of memory after a fork, or when the log overran. */
	bool (*next_change)(struct sl_watcher *watcher, struct sl_change *change);
	/* Has changes to private anonymous pages reported from now on, and may log them as changed.
	 * The watcher was settled, and has read the log to its end since. */
	enum sl_watch (*watch_pages)(struct sl_watcher *watcher, struct sl_extent pages);
	/* Looks for unreported changes to watched pages. Read the log afterwards. */
	enum sl_page_state (*check_pages)(const struct sl_watcher *watcher, struct sl_extent pages,
	                                  bool write_protected);

	/* These two are for SL_WATCHED_IF_PROTECTED. Protecting logs the pages as changed, unless
	 * they were protected earlier in this use. */
	bool (*is_protected)(struct sl_extent pages);
	bool (*protect_pages)(struct sl_extent pages, bool were_protected);
};

extern const struct sl_memory_calls sl_memory_linux;

static inline const struct sl_memory_calls *sl_memory_calls(const struct sl_env *env)
{
	return env->system->memory ? env->system->memory : &sl_memory_linux;
}

#endif
