/* isolated.h: entries for a table of system calls that keep the real machine out of a test.
 *
 * The machine that they describe has one CPU, no files, no network interface, 1 GiB and no limit on
 * locking it. Its mappings allow every access and never change.
 */
#ifndef SL_TESTS_ISOLATED_H
#define SL_TESTS_ISOLATED_H

#include "device/tcp/calls.h"
#include "memory/calls.h"

#define ISOLATED_UNUSED __attribute__((unused))

/* Neither the real CPU nor the process id may steer a choice. */
static inline const char *const *
isolated_environment(ISOLATED_UNUSED const struct sl_system *system)
{
	static const char *const variables[] = { "SLUICE_TUNING=generic",
		                                 "SLUICE_RELAXED_ORDERING=off", "LOCAL_RANK=0",
		                                 NULL };

	return variables;
}

static inline bool isolated_is_numa(ISOLATED_UNUSED const struct sl_system *system)
{
	return false;
}

static inline unsigned isolated_cpu_count(ISOLATED_UNUSED const struct sl_system *system)
{
	return 1;
}

static inline bool isolated_read_file(ISOLATED_UNUSED const struct sl_system *system,
                                      ISOLATED_UNUSED const char *path, ISOLATED_UNUSED char *text,
                                      ISOLATED_UNUSED size_t size)
{
	return false;
}

static inline struct sl_memory_limits
isolated_limits(ISOLATED_UNUSED const struct sl_system *system)
{
	return (struct sl_memory_limits){ .physical = 1024 * SL_MIB, .locked = UINT64_MAX };
}

static inline int isolated_mappings(struct sl_extent range, struct sl_mapping *whole)
{
	*whole = (struct sl_mapping){
		range, { .readable = true, .writable = true, .private_anonymous = true }
	};
	return 0;
}

static inline int isolated_open(ISOLATED_UNUSED struct sl_watcher *watcher)
{
	return 0;
}

static inline void isolated_close(ISOLATED_UNUSED struct sl_watcher *watcher)
{
}

static inline bool isolated_is_settled(ISOLATED_UNUSED const struct sl_watcher *watcher)
{
	return true;
}

static inline bool isolated_is_behind(ISOLATED_UNUSED const struct sl_watcher *watcher)
{
	return false;
}

static inline bool isolated_next_change(ISOLATED_UNUSED struct sl_watcher *watcher,
                                        ISOLATED_UNUSED struct sl_change *change)
{
	return false;
}

static inline enum sl_watch isolated_watch(ISOLATED_UNUSED struct sl_watcher *watcher,
                                           ISOLATED_UNUSED struct sl_extent pages)
{
	return SL_WATCHED;
}

static inline enum sl_page_state isolated_check(ISOLATED_UNUSED const struct sl_watcher *watcher,
                                                ISOLATED_UNUSED struct sl_extent pages,
                                                ISOLATED_UNUSED bool write_protected)
{
	return SL_PAGES_VALID;
}

static inline int isolated_interfaces(ISOLATED_UNUSED struct sl_tcp_interface *found,
                                      ISOLATED_UNUSED unsigned capacity)
{
	return 0;
}

static inline void isolate(struct sl_system *system)
{
	static const struct sl_memory_calls memory = {
		.mappings_around = isolated_mappings,
		.open_watcher = isolated_open,
		.close_watcher = isolated_close,
		.is_settled = isolated_is_settled,
		.is_behind = isolated_is_behind,
		.next_change = isolated_next_change,
		.watch_pages = isolated_watch,
		.check_pages = isolated_check,
	};
	static const struct sl_tcp_calls tcp = { .interfaces = isolated_interfaces };

	system->tcp = &tcp;
	system->environment = isolated_environment;
	system->is_numa = isolated_is_numa;
	system->cpu_count = isolated_cpu_count;
	system->read_file = isolated_read_file;
	system->memory_limits = isolated_limits;
	system->memory = &memory;
}

#endif
