/* service.c: the context's service thread.
 *
 * It sleeps on the rails' datagrams, the devices' events and the links' timers. For each it marks
 * the endpoint's gate as pending, and the application's next call handles the event. If the
 * application is away, the thread borrows the endpoint and handles the event itself, and keeps
 * polling if a peer asked for that. With SLUICE_PROGRESS=thread (async progress) it also sleeps on
 * the arrivals of any endpoint that nobody is polling.
 */
#include <errno.h>

#include "transport/wait.h"

/* An endpoint's poller tokens are its address plus TOKEN_DATAGRAM or TOKEN_ARRIVAL. */
enum {
	TOKEN_EVENTFD,
	TOKEN_PORTS,
	TOKEN_DATAGRAM = 0,
	TOKEN_ARRIVAL = 1
};

/* Between tries at an endpoint that the application is using. */
#define RETRY_PERIOD SL_MILLISECOND
/* It keeps polling for this long after the last work, and for at most a slice at a time. */
#define SPIN_TIME (50 * SL_MICROSECOND)
#define SLICE (500 * SL_MICROSECOND)
/* A deadline this close is not worth a sleep. */
#define AT_ONCE (5 * SL_MICROSECOND)

static int watch(const struct sl_system *system, bool on, int poller, int fd, uint64_t token,
                 bool edge)
{
	if (on)
		return system->poller_add(system, poller, fd, token, edge);
	system->poller_remove(system, poller, fd);
	return 0;
}

int sl_service_watch_ports(sluice_context *context, bool on)
{
	int status = 0;

	sl_domains_each (domain, &context->domains, SL_CAP_RDMA) {
		for (unsigned i = 0; !status && i < SL_MAX_PORTS; i++) {
			int fd = domain->ops->event_fd(domain, i);

			if (fd >= 0)
				status = watch(context->env.system, on, context->service.poller, fd,
				               TOKEN_PORTS, true);
		}
	}
	return status;
}

int sl_service_watch_rail(sluice_endpoint *endpoint, const struct sl_rail *rail, bool on)
{
	const struct sl_env *env = endpoint->link.env;
	int poller = endpoint->context->service.poller;
	uint64_t token = (uintptr_t)endpoint;
	int status = watch(env->system, on, poller, rail->control_fd, token + TOKEN_DATAGRAM, true);

	if (!status)
		status = watch(env->system, on, endpoint->waiting.poller, rail->wake_fd, 0, false);
	if (!status && env->config.progress == SL_PROGRESS_THREAD)
		status = watch(env->system, on, poller, rail->wake_fd, token + TOKEN_ARRIVAL, true);
	return status;
}

int sl_service_watch_rails(sluice_endpoint *endpoint, bool on)
{
	const struct sl_system *system = endpoint->link.env->system;
	struct sl_rail *rail;
	int status = 0;

	for (unsigned i = 0; !status && (rail = sl_link_rail(&endpoint->link, i)); i++)
		status = sl_service_watch_rail(endpoint, rail, on);
	endpoint->serving.signalled = true;
	system->eventfd_signal(system, endpoint->context->service.eventfd);
	return status;
}

/* Polls until `serving.until`. It stops if a caller wants the gate, or the clock does not move. */
static void spin(sluice_endpoint *endpoint, uint64_t now)
{
	uint64_t end = now + SLICE, before = 0;

	while (now < SL_MIN(endpoint->serving.until, end) && now != before &&
	       !atomic_load_explicit(&endpoint->gate.waiters, memory_order_relaxed)) {
		bool worked = sl_endpoint_progress(endpoint);

		before = now;
		now = sl_now(endpoint->link.env);
		if (worked)
			endpoint->serving.until = now + SPIN_TIME;
	}
	if (atomic_load_explicit(&endpoint->gate.waiters, memory_order_relaxed))
		endpoint->serving.until = 0;
}

/* With `async`, it also makes progress and then arms the endpoint. */
static void run_borrowed(sluice_endpoint *endpoint, bool async, uint64_t now)
{
	const struct sl_env *env = endpoint->link.env;

	if (sl_gate_has(&endpoint->gate, SL_GATE_ASYNC_ARMED))
		sl_wait_disarm(endpoint, SL_GATE_ASYNC_ARMED);
	if (sl_gate_has(&endpoint->gate, SL_GATE_PENDING))
		sl_endpoint_handle_events(endpoint);
	now = SL_MAX(now, sl_now(env));
	if (endpoint->link.cm.woken || (async && sl_endpoint_progress(endpoint)))
		endpoint->serving.until = now + SPIN_TIME;
	endpoint->link.cm.woken = false;
	spin(endpoint, now);
	if (async && sl_now(env) >= endpoint->serving.until &&
	    sl_wait_arm(endpoint, SL_GATE_ASYNC_ARMED))
		endpoint->serving.until = sl_now(env) + SPIN_TIME;
	sl_wait_notify(endpoint);
}

/* Returns when the endpoint must be served again. */
static uint64_t serve(sluice_endpoint *endpoint, uint64_t now)
{
	const struct sl_env *env = endpoint->link.env;
	struct sl_gate *gate = &endpoint->gate;
	bool async = env->config.progress == SL_PROGRESS_THREAD;
	bool urgent = endpoint->serving.signalled || endpoint->serving.until, away;

	if (endpoint->serving.signalled || now >= atomic_load(&endpoint->link.deadline))
		sl_gate_set(gate, SL_GATE_PENDING);
	endpoint->serving.signalled = false;
	if (!urgent && !sl_gate_has(gate, SL_GATE_PENDING) &&
	    (!async || (sl_gate_has(gate, SL_GATE_ASYNC_ARMED) && !endpoint->serving.woken)))
		return atomic_load(&endpoint->link.deadline);
	away = !sl_gate_in_use(gate);
	if (!away)
		endpoint->serving.called_at = now;
	if ((!away && !urgent) || !sl_gate_borrow(gate, env->system)) {
		endpoint->serving.until = 0;
		return now + RETRY_PERIOD;
	}
	endpoint->serving.woken = false;
	endpoint->link.borrowed = true;
	run_borrowed(endpoint, async && away, now);
	endpoint->link.borrowed = false;
	sl_gate_give_back(gate);
	now = sl_now(env);
	if (now < endpoint->serving.until)
		return now + AT_ONCE;
	endpoint->serving.until = 0;
	if (async && !sl_gate_has(gate, SL_GATE_ASYNC_ARMED))
		return now + RETRY_PERIOD;
	return atomic_load(&endpoint->link.deadline);
}

/* A token may name an endpoint that has closed since, so it is only ever compared. */
static void take_token(sluice_context *context, uint64_t token)
{
	const struct sl_system *system = context->env.system;
	bool all = false;

	if ((token == TOKEN_PORTS || token == TOKEN_EVENTFD) && !context->paused)
		sl_domains_each (domain, &context->domains, SL_CAP_RDMA)
			all |= domain->ops->read_events(domain);
	/* Events that were left unread bring no new edge, so the eventfd brings the thread back. */
	if (all)
		system->eventfd_signal(system, context->service.eventfd);
	else if (token == TOKEN_EVENTFD)
		system->eventfd_clear(system, context->service.eventfd);
	sl_list_each (node, &context->endpoints) {
		sluice_endpoint *endpoint = SL_OWNER(node, sluice_endpoint, in_context);

		endpoint->serving.signalled |= all || token == (uintptr_t)endpoint + TOKEN_DATAGRAM;
		endpoint->serving.woken |= token == (uintptr_t)endpoint + TOKEN_ARRIVAL;
	}
}

uint64_t sl_service_step(sluice_context *context, uint64_t timeout)
{
	const struct sl_system *system = context->env.system;
	uint64_t tokens[32], deadline = SL_NEVER;
	int count = system->poller_wait(system, context->service.poller, tokens, SL_COUNT(tokens),
	                                timeout);

	pthread_mutex_lock(&context->lock);
	for (int i = 0; i < count; i++)
		take_token(context, tokens[i]);
	sl_list_each (node, &context->endpoints) {
		uint64_t next =
			serve(SL_OWNER(node, sluice_endpoint, in_context), sl_now(&context->env));

		deadline = SL_MIN(deadline, next);
	}
	if (context->cache)
		sl_regcache_sweep(context->cache);
	pthread_mutex_unlock(&context->lock);
	return deadline;
}

static void *run(void *argument)
{
	sluice_context *context = argument;
	uint64_t timeout = SL_NEVER;

	while (!atomic_load(&context->service.stopping)) {
		uint64_t deadline = sl_service_step(context, timeout), now = sl_now(&context->env);

		timeout =
			deadline <= now + AT_ONCE ? 0 : deadline - (deadline == SL_NEVER ? 0 : now);
	}
	return NULL;
}

int sl_service_open(sluice_context *context)
{
	const struct sl_system *system = context->env.system;
	struct sl_service *service = &context->service;
	int status;

	service->poller = system->poller_open(system);
	service->eventfd = system->eventfd_open(system);
	status = SL_MIN(0, SL_MIN(service->poller, service->eventfd));
	if (!status)
		status = system->poller_add(system, service->poller, service->eventfd,
		                            TOKEN_EVENTFD, false);
	if (!status)
		status = sl_service_watch_ports(context, true);
	if (!status)
		status = system->start_thread(system, run, context, &service->thread);
	service->started = !status;
	return status;
}

void sl_service_close(sluice_context *context)
{
	const struct sl_system *system = context->env.system;
	struct sl_service *service = &context->service;

	if (service->started) {
		atomic_store(&service->stopping, true);
		system->eventfd_signal(system, service->eventfd);
		system->join_thread(system, service->thread);
	}
	system->close(system, service->poller);
	system->close(system, service->eventfd);
}
