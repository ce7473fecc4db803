/* world.h: the virtual clock, the one source of chance, and the verdict.
 *
 * A run is a function of its seed. Nothing that steers it may depend on an address or on real time.
 */
#ifndef SIM_WORLD_H
#define SIM_WORLD_H

#include "base/compiler.h"
#include "world/tally.h"

struct sim_process;

/* Zeroed but for `fire` and `hardware`, a timer is idle. */
struct sim_timer {
	void (*fire)(struct sim_timer *timer);
	uint32_t slot; /* its place in the queue, from 1 */
	bool hardware; /* may also fire in the middle of a call into Sluice */
};

struct sim_world {
	uint64_t now;
	uint64_t random;
	uint64_t digest;             /* of the trace so far */
	bool tracing;                /* print the trace too */
	struct sim_process *process; /* whose code is running */
	struct sim_tallies tallies;
	void (*explain)(void); /* prints what else helps after a failure; may be NULL */
};

extern struct sim_world sim;

/* Starts a run. No timer of the last one may be set. */
void sim_begin(uint64_t seed);

/* Prints the cause and ends the process: with status 1, or by abort() if SIM_ABORT is set. */
SL_PRINTF(1) _Noreturn void sim_fail(const char *format, ...);
#define sim_require(condition, ...) (sl_likely(condition) ? (void)0 : sim_fail(__VA_ARGS__))

/* Adds an event to the trace. `format` is a literal that takes up to four unsigned longs. */
void sim_trace_event(const char *format, const unsigned long values[4]);
#define sim_trace(format, ...) sim_trace_event(format, (const unsigned long[4]){ __VA_ARGS__ })
#define sim_tally(name) ((void)sim.tallies.name++)

/* Zeroed memory for the simulator's own use; never NULL. */
__attribute__((returns_nonnull)) void *sim_zalloc(size_t size);

/* A table that only grows, so that a stale number finds NULL and never a newer item. */
struct sim_table {
	void **items;
	uint32_t count, capacity;
};

uint32_t sim_table_add(struct sim_table *table, void *item);

static inline void *sim_table_find(const struct sim_table *table, uint32_t index)
{
	return index < table->count ? table->items[index] : NULL;
}

/* SplitMix64. */
static inline uint64_t sim_next(uint64_t *state)
{
	uint64_t value = *state += 0x9e3779b97f4a7c15;

	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return value ^ value >> 31;
}

static inline uint64_t sim_random(void)
{
	return sim_next(&sim.random);
}

static inline uint64_t sim_below(uint64_t limit)
{
	return (uint64_t)((unsigned __int128)sim_random() * limit >> 64);
}

static inline uint64_t sim_between(uint64_t low, uint64_t high)
{
	return low + sim_below(high - low + 1);
}

/* Odds of 0 mean never. */
static inline bool sim_one_in(unsigned odds)
{
	return odds && !sim_below(odds);
}

/* Up to `limit`, with each order of magnitude about as likely as any other. */
static inline uint64_t sim_spread(uint64_t limit)
{
	return sim_below((limit >> sim_below(64 - __builtin_clzll(limit | 1))) + 1);
}

#define sim_pick(...)        \
	((const uint64_t[]){ \
		__VA_ARGS__ }[sim_below(sizeof((uint64_t[]){ __VA_ARGS__ }) / sizeof(uint64_t))])

/* Sets a timer to fire after `delay`, unless it is set to fire sooner. */
void sim_timer_set(struct sim_timer *timer, uint64_t delay);
void sim_timer_cancel(struct sim_timer *timer);

/* Fires the next timer that is due by `deadline`, or moves the clock there and returns false. */
bool sim_step(uint64_t deadline);
/* Lets `duration` pass for the adapters alone, as it does while a process is inside Sluice. */
void sim_run_hardware(uint64_t duration);

#endif
