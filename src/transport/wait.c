#include "transport/wait.h"

#include <errno.h>

/* Passes that may find work before arming gives up. */
#define PASSES 16

int sl_wait_open(sluice_endpoint *endpoint)
{
	const struct sl_system *system = endpoint->context->env.system;
	struct sl_waiting *waiting = &endpoint->waiting;

	sl_wait_disarm(endpoint, 0);
	waiting->poller = system->poller_open(system);
	waiting->eventfd = system->eventfd_open(system);
	if (waiting->poller < 0 || waiting->eventfd < 0)
		return SL_MIN(waiting->poller, waiting->eventfd);
	return system->poller_add(system, waiting->poller, waiting->eventfd, 0, false);
}

void sl_wait_close(sluice_endpoint *endpoint)
{
	const struct sl_system *system = endpoint->context->env.system;

	system->close(system, endpoint->waiting.poller);
	system->close(system, endpoint->waiting.eventfd);
}

static bool has_completion(const sluice_endpoint *endpoint)
{
	return !sl_list_empty(&endpoint->requests.finished);
}

void sl_wait_disarm(sluice_endpoint *endpoint, unsigned flags)
{
	bool may_sleep = endpoint->link.attr.may_sleep || endpoint->idle.spin_count;
	struct sl_rail *rail;

	sl_gate_clear(&endpoint->gate, flags);
	if (sl_gate_has(&endpoint->gate, SL_GATE_ARMED | SL_GATE_ASYNC_ARMED))
		return;
	for (unsigned i = 0; (rail = sl_link_rail(&endpoint->link, i)); i++)
		if (rail->ops->disarm)
			rail->ops->disarm(rail, may_sleep);
}

void sl_wait_notify(sluice_endpoint *endpoint)
{
	const struct sl_system *system = endpoint->link.env->system;

	if (!sl_gate_has(&endpoint->gate, SL_GATE_ARMED) ||
	    (!has_completion(endpoint) && !endpoint->link.busy &&
	     endpoint->link.events == endpoint->waiting.events))
		return;
	system->eventfd_signal(system, endpoint->waiting.eventfd);
	endpoint->waiting.signalled = true;
	endpoint->waiting.by_caller = false;
	sl_wait_disarm(endpoint, SL_GATE_ARMED);
}

int sl_wait_arm(sluice_endpoint *endpoint, enum sl_gate_flag flag)
{
	const struct sl_system *system = endpoint->link.env->system;
	bool for_caller = flag == SL_GATE_ARMED, quiet = false;
	struct sl_rail *rail;

	if (for_caller && has_completion(endpoint))
		return -EAGAIN;
	/* Peers on a network device send wake-ups only if the handshake asked for them. */
	for (unsigned i = 0; (rail = sl_link_rail(&endpoint->link, i)); i++) {
		if (endpoint->link.attr.may_sleep || rail->ops->caps & SL_CAP_MAPPED)
			rail->ops->arm(rail);
		/* A datagram wakes the service thread, which wakes the sleeper. */
		if (rail->ops->listen && endpoint->link.datagram_ticks)
			rail->ops->listen(rail, false);
	}
	for (unsigned pass = 0; pass < PASSES && !quiet; pass++)
		quiet = !sl_endpoint_progress(endpoint);
	if (quiet && endpoint->link.busy)
		sl_rma_advance(endpoint->rma, true);
	if (!quiet || (for_caller && has_completion(endpoint))) {
		sl_wait_disarm(endpoint, 0);
		return -EAGAIN;
	}
	sl_gate_set(&endpoint->gate, flag);
	if (!for_caller)
		return 0;
	if (endpoint->waiting.signalled)
		system->eventfd_clear(system, endpoint->waiting.eventfd);
	endpoint->waiting.signalled = false;
	endpoint->waiting.events = endpoint->link.events;
	return 0;
}

bool sl_wait_sleep(sluice_endpoint *endpoint, int poller, uint64_t timeout)
{
	const struct sl_system *system = endpoint->link.env->system;
	struct sl_waiting *waiting = &endpoint->waiting;
	uint64_t token;
	bool ready;

	sl_endpoint_lock(endpoint);
	if (!sl_endpoint_progress(endpoint) && timeout && !sl_wait_arm(endpoint, SL_GATE_ARMED)) {
		waiting->sleepers++;
		endpoint->link.stats.sleeps++;
		sl_gate_unlock(&endpoint->gate);
		system->poller_wait(system, poller, &token, 1, timeout);
		sl_endpoint_lock(endpoint);
		if (!--waiting->sleepers && !waiting->by_caller)
			sl_wait_disarm(endpoint, SL_GATE_ARMED);
		sl_endpoint_progress(endpoint);
	}
	ready = has_completion(endpoint);
	sl_endpoint_unlock(endpoint);
	return ready;
}

static int check_may_sleep(const sluice_endpoint *endpoint)
{
	if (endpoint->link.attr.may_sleep)
		return 0;
	sl_error(endpoint->link.env,
	         "cannot sleep on this endpoint; open it with SLUICE_ENDPOINT_WAIT");
	return -EINVAL;
}

int sluice_wait(sluice_endpoint *endpoint, int timeout_ms)
{
	const struct sl_env *env = endpoint->link.env;
	uint64_t left = timeout_ms < 0 ? SL_NEVER : (uint64_t)timeout_ms * SL_MILLISECOND;
	uint64_t deadline = timeout_ms < 0 ? SL_NEVER : sl_now(env) + left;

	if (check_may_sleep(endpoint))
		return -EINVAL;
	while (!sl_wait_sleep(endpoint, endpoint->waiting.poller, left)) {
		uint64_t now = sl_now(env);

		if (now >= deadline)
			return -ETIMEDOUT;
		left = deadline == SL_NEVER ? SL_NEVER : deadline - now;
	}
	return 0;
}

int sluice_wait_fd(sluice_endpoint *endpoint)
{
	return check_may_sleep(endpoint) ? -EINVAL : endpoint->waiting.poller;
}

int sluice_arm(sluice_endpoint *endpoint)
{
	if (check_may_sleep(endpoint))
		return -EINVAL;
	sl_endpoint_lock(endpoint);
	if (sl_wait_arm(endpoint, SL_GATE_ARMED)) {
		sl_endpoint_unlock(endpoint);
		return -EAGAIN;
	}
	endpoint->waiting.by_caller = true;
	sl_gate_unlock(&endpoint->gate);
	return 0;
}
