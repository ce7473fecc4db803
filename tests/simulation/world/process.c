#include "world/process.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "../../runner/isolated.h"
#include "world/descriptor.h"
#include "world/task.h"

/* Enough junk to expose a field that was not set or is used after a free, and no more, so that the
 * buffers of a thousand ranks stay untouched. */
#define JUNK_MAX 512

/* Lies just before each allocation. */
struct block {
	struct sl_list link;
	void *start;
	size_t size;
};

static uint64_t now(const struct sl_system *system)
{
	(void)system;
	return sim.now;
}

static uint64_t random_bits(const struct sl_system *system)
{
	(void)system;
	return sim_random();
}

static uint64_t host_id(const struct sl_system *system)
{
	return 1 + sim_process_of(system)->machine;
}

static void process_name(const struct sl_system *system, char *name, size_t size)
{
	snprintf(name, size, "rank:%u", sim_process_of(system)->number);
}

static void log_line(const struct sl_system *system, const char *line)
{
	struct sim_process *process = sim_process_of(system);

	if (sim.tracing)
		printf("%13.9f %s\n", (double)sim.now / SL_SECOND, line);
	if (process->on_log)
		process->on_log(process, line);
}

static void *allocate(const struct sl_system *system, size_t size, size_t alignment)
{
	struct sim_process *process = sim_process_of(system);
	size_t offset = sl_align_up(sizeof(struct block), alignment);
	struct block *block;
	void *start;

	if (sim_refuses(process, process->refusal_odds)) {
		sim_tally(allocation_refused);
		return NULL;
	}
	if (size > SIZE_MAX / 2 ||
	    posix_memalign(&start, SL_MAX(alignment, sizeof(void *)), offset + size))
		return NULL;
	block = (struct block *)((char *)start + offset) - 1;
	block->start = start;
	block->size = size;
	sl_list_append(&process->blocks, &block->link);
	process->bytes += size;
	sim_note_peak(process);
	return memset(block + 1, 0xa5, SL_MIN(size, JUNK_MAX));
}

static void release(const struct sl_system *system, void *memory)
{
	struct block *block;

	if (!memory)
		return;
	block = (struct block *)memory - 1;
	sl_list_unlink(&block->link);
	sim_process_of(system)->bytes -= block->size;
	explicit_bzero(memory, SL_MIN(block->size, JUNK_MAX));
	free(block->start);
}

void *sim_unmapped(void)
{
	static void *hole;

	if (!hole)
		hole = mmap(NULL, SIM_UNMAPPED_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	sim_require(hole != MAP_FAILED, "the simulator cannot reserve addresses");
	return hole;
}

bool sim_is_mapped(const void *start, size_t length)
{
	uintptr_t hole = (uintptr_t)sim_unmapped(), first = (uintptr_t)start;

	return first + length <= hole || first >= hole + SIM_UNMAPPED_SIZE;
}

static bool can_copy(const struct sl_system *system, void *start, size_t length, bool to_it)
{
	(void)to_it;
	return system->is_mapped(system, start, length);
}

static bool is_mapped(const struct sl_system *system, const void *start, size_t length)
{
	(void)system;
	return sim_is_mapped(start, length);
}

static int start_thread(const struct sl_system *system, void *(*run)(void *), void *argument,
                        void **thread)
{
	const struct sim_process *process = sim_process_of(system);

	(void)run;
	*thread = argument;
	return sim_refuses(process, process->refusal_odds) ? -EAGAIN : 0;
}

static void join_thread(const struct sl_system *system, void *thread)
{
	(void)system;
	(void)thread;
}

static int fence_threads(const struct sl_system *system)
{
	return sim_process_of(system)->no_fence ? -ENOSYS : 0;
}

static bool yield(const struct sl_system *system)
{
	sim_idle(sim_process_of(system), 100 * SL_MILLISECOND);
	return !sim_process_of(system)->yields_in_vain;
}

static unsigned cpu_count(const struct sl_system *system)
{
	return sim_process_of(system)->cpus;
}

static bool read_file(const struct sl_system *system, const char *path, char *text, size_t size)
{
	for (const char *const *file = sim_process_of(system)->files; file && *file; file += 2)
		if (!strcmp(*file, path))
			return snprintf(text, size, "%s", file[1]) > 0;
	return false;
}

static struct sl_memory_limits memory_limits(const struct sl_system *system)
{
	const struct sim_process *process = sim_process_of(system);
	struct sl_memory_limits limits = isolated_limits(system);

	limits.locked = SL_MIN(process->lockable, process->reported_lockable);
	limits.privileged = process->reported_lockable < process->lockable;
	return limits;
}

static int open_watcher(struct sl_watcher *watcher)
{
	return sim.process && sim.process->no_watcher ? -EPERM : isolated_open(watcher);
}

void sim_process_init(struct sim_process *process, unsigned number, struct sim_host *host,
                      const struct sl_verbs_calls *verbs)
{
	*process = (struct sim_process){ .number = number,
		                         .host = host,
		                         .machine = number,
		                         .cpus = 1,
		                         .lockable = UINT64_MAX,
		                         .reported_lockable = UINT64_MAX,
		                         .refusals_end = SL_NEVER,
		                         .last_activity = sim.now };
	process->system = (struct sl_system){
		.now = now,
		.random = random_bits,
		.host_id = host_id,
		.process_name = process_name,
		.log = log_line,
		.alloc = allocate,
		.free = release,
		.is_mapped = is_mapped,
		.can_copy = can_copy,
		.start_thread = start_thread,
		.join_thread = join_thread,
		.fence_threads = fence_threads,
		.yield = yield,
		.verbs = verbs,
	};
	isolate(&process->system);
	process->memory = *process->system.memory;
	process->memory.open_watcher = open_watcher;
	process->system.memory = &process->memory;
	process->system.cpu_count = cpu_count;
	process->system.read_file = read_file;
	process->system.memory_limits = memory_limits;
	process->system.locked = &process->locked;
	sim_descriptor_calls(&process->system);
	sl_list_init(&process->blocks);
	sl_list_init(&process->objects);
}

void sim_process_check_clean(const struct sim_process *process)
{
	sim_require(sl_list_empty(&process->blocks),
	            "rank %u leaked %zu bytes, first a block of %zu", process->number,
	            process->bytes, SL_OWNER(process->blocks.next, struct block, link)->size);
	sim_require(!process->locked.all && !process->locked.own,
	            "rank %u still counts locked memory", process->number);
	sim_require(!process->descriptors, "rank %u leaked %u descriptors", process->number,
	            process->descriptors);
	sim_require(!process->mappings, "rank %u leaked %u mappings", process->number,
	            process->mappings);
}

void sim_process_reap(struct sim_process *process)
{
	process->dead = true;
	process->died_at = sim.now;
	process->mappings = 0;
	sl_list_each_safe (node, &process->blocks)
		release(&process->system, SL_OWNER(node, struct block, link) + 1);
	sim_descriptor_close_all(process);
	process->idler = NULL;
}

bool sim_process_defers(const struct sim_process *process, struct sim_timer *timer)
{
	if (sim.now >= process->stopped_until)
		return false;
	sim_timer_set(timer, process->stopped_until - sim.now + sim_spread(SL_MILLISECOND));
	return true;
}

void sim_idle(struct sim_process *process, uint64_t limit)
{
	uint64_t stretch = 200 + 4 * (sim.now - process->last_activity);

	process->idler = sim_task_self();
	sim_block(SL_MIN(stretch, limit));
	process->idler = NULL;
}

void sim_stir(struct sim_process *process)
{
	process->last_activity = sim.now;
	if (process->idler)
		sim_task_wake(process->idler, sim_spread(2 * SL_MICROSECOND));
}
