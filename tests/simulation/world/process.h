/* process.h: a simulated process: the table of system calls that one context of Sluice runs on. */
#ifndef SIM_PROCESS_H
#define SIM_PROCESS_H

#include "base/list.h"
#include "base/system.h"
#include "memory/calls.h"
#include "world/world.h"

struct sim_host;

struct sim_process {
	struct sl_system system;
	unsigned number;
	struct sim_host *host;
	unsigned machine; /* those with the same one can share memory; at first its own number */

	unsigned refusal_odds;      /* one allocation or verbs object in so many fails */
	unsigned registration_odds; /* and one registration in so many */
	uint64_t registrations, registered_bytes; /* in all its life */
	uint64_t refusals_end;                    /* from then on, neither does */
	unsigned cpus;                            /* of its node */
	uint64_t lockable;                        /* RLIMIT_MEMLOCK */
	uint64_t reported_lockable; /* the same for a privileged process, which it does not bind */
	const char *const *files; /* paths and their contents in turn, up to a NULL; may be NULL */
	bool no_watcher;          /* the kernel refuses userfaultfd */
	bool no_fence;            /* the kernel refuses fence_threads */
	bool no_cross_reads, no_cross_writes;
	bool own_pids;       /* it has a pid namespace to itself */
	bool yields_in_vain; /* as in a scheduling group of its own */
	bool dead;
	uint64_t died_at;
	uint64_t stopped_until; /* as by SIGSTOP: only its adapter works */
	/* Sees each line of the log; may be NULL. */
	void (*on_log)(struct sim_process *process, const char *line);
	/* Called whenever one of its tasks has had a turn; may be NULL. */
	void (*after_turn)(struct sim_process *process);

	struct sl_list blocks;      /* what it has allocated */
	struct sl_list objects;     /* what it holds of its adapters, oldest first */
	size_t bytes, driver_bytes; /* Sluice's own, and what drivers hold for it */
	size_t peak_bytes;          /* of the two together */
	size_t locked_bytes;
	struct sl_locked_memory locked; /* by Sluice's count */
	struct sl_memory_calls memory;
	unsigned descriptors, mappings;
	void *cookie;

	struct sim_task *idler; /* the task that is in sim_idle() */
	uint64_t last_activity;
};

void sim_process_init(struct sim_process *process, unsigned number, struct sim_host *host,
                      const struct sl_verbs_calls *verbs);
/* Fails the run if the process holds any memory, mapping or descriptor. */
void sim_process_check_clean(const struct sim_process *process);
/* Takes them back, as the kernel does after a kill. */
void sim_process_reap(struct sim_process *process);
/* If the process is stopped, sets `timer` for when it continues and returns true. */
bool sim_process_defers(const struct sim_process *process, struct sim_timer *timer);

/* Stands for a stretch of fruitless spinning. It grows with the time since the last stir, up to
 * `limit`, and ends soon after the next. */
void sim_idle(struct sim_process *process, uint64_t limit);
/* Something has changed that a spinning thread might see. */
void sim_stir(struct sim_process *process);

/* The start of SIM_UNMAPPED_SIZE bytes that no process has mapped. */
#define SIM_UNMAPPED_SIZE (16 * SL_MIB)
void *sim_unmapped(void);
bool sim_is_mapped(const void *start, size_t length);

static inline void sim_note_peak(struct sim_process *process)
{
	process->peak_bytes = SL_MAX(process->peak_bytes, process->bytes + process->driver_bytes);
}

static inline bool sim_refuses(const struct sim_process *process, unsigned odds)
{
	return sim.now < process->refusals_end && sim_one_in(odds);
}

static inline struct sim_process *sim_process_of(const struct sl_system *system)
{
	return SL_OWNER(system, struct sim_process, system);
}

#endif
