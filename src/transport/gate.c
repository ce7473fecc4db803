#include "transport/gate.h"

void sl_gate_init(struct sl_gate *gate, const struct sl_system *system, bool many_threads)
{
	atomic_init(&gate->flags,
	            many_threads || system->fence_threads(system) ? SL_GATE_LOCKED : 0);
	pthread_mutex_init(&gate->mutex, NULL);
	pthread_mutex_init(&gate->turnstile, NULL);
}

void sl_gate_destroy(struct sl_gate *gate)
{
	pthread_mutex_destroy(&gate->mutex);
	pthread_mutex_destroy(&gate->turnstile);
}

bool sl_gate_try_lock(struct sl_gate *gate)
{
	return !atomic_load_explicit(&gate->waiters, memory_order_relaxed) &&
	       !pthread_mutex_trylock(&gate->mutex);
}

void sl_gate_lock(struct sl_gate *gate)
{
	if (sl_gate_try_lock(gate))
		return;
	atomic_fetch_add(&gate->waiters, 1);
	pthread_mutex_lock(&gate->turnstile);
	pthread_mutex_lock(&gate->mutex);
	pthread_mutex_unlock(&gate->turnstile);
	atomic_fetch_sub(&gate->waiters, 1);
}

void sl_gate_unlock(struct sl_gate *gate)
{
	pthread_mutex_unlock(&gate->mutex);
}

bool sl_gate_in_use(struct sl_gate *gate)
{
	uint8_t seen = SL_JUST_LEFT;

	return atomic_compare_exchange_strong(&gate->presence, &seen, SL_AWAY) || seen == SL_INSIDE;
}

static bool is_inside(struct sl_gate *gate)
{
	return atomic_load_explicit(&gate->presence, memory_order_acquire) == SL_INSIDE;
}

bool sl_gate_borrow(struct sl_gate *gate, const struct sl_system *system)
{
	if (sl_gate_has(gate, SL_GATE_LOCKED))
		return sl_gate_try_lock(gate);
	if (is_inside(gate) || !sl_gate_try_lock(gate))
		return false;
	sl_gate_set(gate, SL_GATE_BORROWED);
	if (!system->fence_threads(system) && !is_inside(gate))
		return true;
	sl_gate_give_back(gate);
	return false;
}

void sl_gate_give_back(struct sl_gate *gate)
{
	sl_gate_clear(gate, SL_GATE_BORROWED);
	sl_gate_unlock(gate);
}
