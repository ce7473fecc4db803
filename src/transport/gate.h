/* gate.h: one thread at a time runs an endpoint.
 *
 * A single-threaded application takes no lock: it notes that it is inside, and then checks that no
 * detour is set. The service thread, which runs the endpoint when the application is away, does the
 * opposite: it sets a detour, forces a barrier on every thread, and then checks that nobody is
 * inside. So one always sees the other, and only the rare side pays. A detour leads to the mutex.
 */
#ifndef SL_TRANSPORT_GATE_H
#define SL_TRANSPORT_GATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/system.h"

enum sl_presence {
	SL_AWAY,
	SL_INSIDE,
	SL_JUST_LEFT
};

enum sl_detour {
	SL_DETOUR_LOCKED = 1,   /* for good: many threads, or no way to force the barrier */
	SL_DETOUR_BORROWED = 2, /* the service thread has it */
	SL_DETOUR_MAIL = 4,     /* the service thread has seen work for whoever enters next */
	SL_DETOUR_ARMED = 8,    /* a caller may be asleep on the endpoint's descriptor */
	SL_DETOUR_WATCHED = 16, /* the progress thread is asleep on it */
};

struct sl_gate {
	_Atomic uint8_t presence, detours;
	_Atomic uint32_t waiters;
	pthread_mutex_t mutex, turnstile;
};

void sl_gate_init(struct sl_gate *gate, const struct sl_system *system, bool many_threads);
void sl_gate_destroy(struct sl_gate *gate);

SL_INLINE void sl_gate_step_out(struct sl_gate *gate)
{
	atomic_store_explicit(&gate->presence, SL_JUST_LEFT, memory_order_release);
}

/* On failure the caller takes the lock instead. */
SL_INLINE bool sl_gate_step_in(struct sl_gate *gate)
{
	atomic_store_explicit(&gate->presence, SL_INSIDE, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	if (sl_likely(!atomic_load_explicit(&gate->detours, memory_order_acquire)))
		return true;
	sl_gate_step_out(gate);
	return false;
}

static inline bool sl_gate_has(const struct sl_gate *gate, unsigned detours)
{
	return atomic_load_explicit(&gate->detours, memory_order_relaxed) & detours;
}

static inline void sl_gate_set(struct sl_gate *gate, unsigned detours)
{
	atomic_fetch_or(&gate->detours, (uint8_t)detours);
}

static inline void sl_gate_clear(struct sl_gate *gate, unsigned detours)
{
	atomic_fetch_and(&gate->detours, (uint8_t)~detours);
}

/* Fair: a thread that has just unlocked queues behind those that wait. */
void sl_gate_lock(struct sl_gate *gate);
bool sl_gate_try_lock(struct sl_gate *gate);
void sl_gate_unlock(struct sl_gate *gate);

/* For the service thread. Whether the application has called since this was last asked. */
bool sl_gate_in_use(struct sl_gate *gate);
bool sl_gate_borrow(struct sl_gate *gate, const struct sl_system *system);
void sl_gate_give_back(struct sl_gate *gate);

#endif
