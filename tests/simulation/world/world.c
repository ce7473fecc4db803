#include "world/world.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct sim_world sim;

/* A binary heap, from index 1. */
struct queue {
	struct entry {
		uint64_t when;
		struct sim_timer *timer;
	} * entries;
	uint32_t count, capacity;
};

static struct queue software, hardware;

void sim_begin(uint64_t seed)
{
	sim_require(!software.count && !hardware.count, "the last run left a timer set");
	sim.random = sim_next(&seed);
	sim.now = SL_SECOND;
	sim.digest = 0;
	sim.process = NULL;
}

static void print_time(FILE *stream)
{
	fprintf(stream, "%13.9f ", (double)sim.now / SL_SECOND);
}

void sim_fail(const char *format, ...)
{
	void (*explain)(void) = sim.explain;
	va_list arguments;

	fflush(stdout);
	print_time(stderr);
	fputs("FAILED: ", stderr);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	sim.explain = NULL;
	if (explain)
		explain();
	if (getenv("SIM_ABORT"))
		abort();
	_exit(1);
}

void sim_trace_event(const char *format, const unsigned long values[4])
{
	uint64_t digest = sim.digest ^ sim.now ^ (uint64_t)format[0] << 56;

	for (unsigned i = 0; i < 4; i++)
		digest = (digest + values[i]) * 0x100000001b3;
	sim.digest = digest ^ digest >> 29;
	if (!sim.tracing)
		return;
	print_time(stdout);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
	printf(format, values[0], values[1], values[2], values[3]);
#pragma GCC diagnostic pop
	putchar('\n');
}

void *sim_zalloc(size_t size)
{
	void *memory = calloc(1, size ? size : 1);

	sim_require(memory, "the simulator is out of memory");
	return memory;
}

static void *grow(void *array, uint32_t *capacity, size_t item_size)
{
	*capacity = *capacity ? 2 * *capacity : 64;
	array = reallocarray(array, *capacity, item_size);
	sim_require(array, "the simulator is out of memory");
	return array;
}

uint32_t sim_table_add(struct sim_table *table, void *item)
{
	if (table->count == table->capacity)
		table->items = grow(table->items, &table->capacity, sizeof(void *));
	table->items[table->count] = item;
	return table->count++;
}

static void put(struct queue *queue, uint32_t slot, struct entry entry)
{
	queue->entries[slot] = entry;
	entry.timer->slot = slot;
}

/* Stores `entry` where it belongs, starting from the vacant `slot`. */
static void settle(struct queue *queue, uint32_t slot, struct entry entry)
{
	const struct entry *entries = queue->entries;

	for (; slot > 1 && entries[slot / 2].when > entry.when; slot /= 2)
		put(queue, slot, entries[slot / 2]);
	for (uint32_t child; (child = 2 * slot) <= queue->count; slot = child) {
		child += child < queue->count && entries[child + 1].when < entries[child].when;
		if (entries[child].when >= entry.when)
			break;
		put(queue, slot, entries[child]);
	}
	put(queue, slot, entry);
}

void sim_timer_set(struct sim_timer *timer, uint64_t delay)
{
	struct queue *queue = timer->hardware ? &hardware : &software;
	struct entry entry = { sim.now + delay, timer };

	if (delay >= SL_NEVER - sim.now)
		return;
	if (!timer->slot) {
		if (queue->count + 1 >= queue->capacity)
			queue->entries = grow(queue->entries, &queue->capacity, sizeof(entry));
		settle(queue, ++queue->count, entry);
	} else if (entry.when < queue->entries[timer->slot].when) {
		settle(queue, timer->slot, entry);
	}
}

void sim_timer_cancel(struct sim_timer *timer)
{
	struct queue *queue = timer->hardware ? &hardware : &software;
	uint32_t slot = timer->slot;

	if (!slot)
		return;
	timer->slot = 0;
	if (slot <= --queue->count)
		settle(queue, slot, queue->entries[queue->count + 1]);
}

static uint64_t first_due(const struct queue *queue)
{
	return queue->count ? queue->entries[1].when : SL_NEVER;
}

static bool fire_first(struct queue *queue, uint64_t deadline)
{
	struct sim_timer *timer;

	if (!queue->count || first_due(queue) > deadline) {
		if (deadline != SL_NEVER)
			sim.now = SL_MAX(sim.now, deadline);
		return false;
	}
	timer = queue->entries[1].timer;
	sim.now = SL_MAX(sim.now, first_due(queue));
	sim_timer_cancel(timer);
	timer->fire(timer);
	return true;
}

bool sim_step(uint64_t deadline)
{
	return fire_first(first_due(&software) < first_due(&hardware) ? &software : &hardware,
	                  deadline);
}

void sim_run_hardware(uint64_t duration)
{
	uint64_t deadline = sim.now + duration;

	while (fire_first(&hardware, deadline))
		continue;
}
