/* gate.h: one thread at a time runs an endpoint.
 *
 * The gate is a lock that is biased towards the application. A single-threaded caller marks itself
 * inside, and goes ahead if no flag is set; otherwise it takes the mutex. The service thread sets a
 * flag, forces a barrier on every thread, and goes ahead if nobody is inside. So one always sees
 * the other, and only the rare side pays.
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

enum sl_gate_flag {
	SL_GATE_LOCKED = 1, /* always set with many threads, or with no way to force the barrier */
	SL_GATE_BORROWED = 2, /* the service thread is inside */
	SL_GATE_PENDING = 4,  /* a datagram, a device event or a timer awaits whoever enters next */
	SL_GATE_ARMED = 8,    /* a caller may be asleep on the endpoint's descriptor */
	SL_GATE_ASYNC_ARMED = 16, /* the service thread is asleep on its arrivals */
};

struct sl_gate {
	_Atomic uint8_t presence, flags;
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
	if (sl_likely(!atomic_load_explicit(&gate->flags, memory_order_acquire)))
		return true;
	sl_gate_step_out(gate);
	return false;
}

static inline bool sl_gate_has(const struct sl_gate *gate, unsigned flags)
{
	return atomic_load_explicit(&gate->flags, memory_order_relaxed) & flags;
}

static inline void sl_gate_set(struct sl_gate *gate, unsigned flags)
{
	atomic_fetch_or(&gate->flags, (uint8_t)flags);
}

static inline void sl_gate_clear(struct sl_gate *gate, unsigned flags)
{
	atomic_fetch_and(&gate->flags, (uint8_t)~flags);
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
