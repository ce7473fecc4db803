#include "transport/endpoint.h"

#include <errno.h>

#include "link/account.h"
#include "link/send.h"
#include "transport/deliver.h"
#include "transport/group.h"
#include "transport/idle.h"
#include "transport/wait.h"

#define ENDPOINT_FLAGS                                                                  \
	(SLUICE_ENDPOINT_THREAD_SAFE | SLUICE_ENDPOINT_WAIT | SLUICE_ENDPOINT_NO_IDLE | \
	 SLUICE_ENDPOINT_SERIAL_ATOMICS | SLUICE_ENDPOINT_LINGER)
#define USUAL_CLOSE_TIMEOUT (10 * SL_SECOND)
#define FIRST_WAKE (2 * SL_MILLISECOND)
#define LONGEST_WAKE (200 * SL_MILLISECOND)
/* Idle steps that only yield, and then the range of the sleeps between steps. */
#define YIELDS 64
#define FIRST_SLEEP (20 * SL_MICROSECOND)
#define LONGEST_SLEEP SL_MILLISECOND

void sl_endpoint_lock(sluice_endpoint *endpoint)
{
	sl_gate_lock(&endpoint->gate);
	if (sl_gate_has(&endpoint->gate, SL_GATE_PENDING)) {
		sl_endpoint_handle_events(endpoint);
		endpoint->link.cm.woken = false;
	}
}

void sl_endpoint_unlock(sluice_endpoint *endpoint)
{
	const struct sl_system *system = endpoint->link.env->system;

	sl_wait_notify(endpoint);
	/* The application is back, and may leave work that no arrival will announce. */
	if (sl_gate_has(&endpoint->gate, SL_GATE_ASYNC_ARMED)) {
		sl_wait_disarm(endpoint, SL_GATE_ASYNC_ARMED);
		system->eventfd_signal(system, endpoint->context->service.eventfd);
	}
	sl_gate_step_out(&endpoint->gate);
	sl_gate_unlock(&endpoint->gate);
}

static void destroy(sluice_endpoint *endpoint, bool has_link)
{
	const struct sl_env *env = &endpoint->context->env;

	sl_show_close(endpoint);
	if (endpoint->rma)
		sl_rma_close(endpoint->rma);
	sl_chunks_destroy(&endpoint->chunks);
	if (has_link)
		sl_link_close(&endpoint->link);
	for (size_t i = 0; i < SL_COUNT(endpoint->matchers); i++)
		sl_matcher_destroy(&endpoint->matchers[i]);
	sl_requests_destroy(&endpoint->requests);
	sl_gpu_destroy(&endpoint->gpu);
	sl_wait_close(endpoint);
	sl_gate_destroy(&endpoint->gate);
	sl_free(env, endpoint);
}

static void init(sluice_endpoint *endpoint, sluice_context *context,
                 const struct sluice_endpoint_attr *attr)
{
	const struct sl_env *env = &context->env;

	endpoint->context = context;
	endpoint->multi_recv_min = SLUICE_DEFAULT_MULTI_RECV_MIN;
	endpoint->waiting.poller = endpoint->waiting.eventfd = endpoint->show.fd = -1;
	endpoint->closing.lingers =
		attr->flags & SLUICE_ENDPOINT_LINGER && env->config.close_timeout == SL_AUTO;
	endpoint->link.head_flags = env->config.unexpected_max ? 0 : SL_HEAD_FULL;
	sl_gate_init(&endpoint->gate, env->system, attr->flags & SLUICE_ENDPOINT_THREAD_SAFE);
	sl_idle_init(endpoint, attr->flags);
	sl_requests_init(&endpoint->requests, env);
	sl_matcher_init(&endpoint->matchers[0], env, attr->usual_ignore);
	sl_matcher_init(&endpoint->matchers[SL_MESSAGE_UNTAGGED], env, 0);
	sl_gpu_init(&endpoint->gpu, env, &endpoint->link.stats,
	            sl_domain_with(&context->domains, SL_CAP_RDMA));
	sl_chunks_init(&endpoint->chunks, &endpoint->link, context->cache, &endpoint->gpu);
	sl_rndv_init(&endpoint->rndv, &endpoint->chunks);
}

static int open_link(sluice_endpoint *endpoint, uint64_t flags)
{
	sluice_context *context = endpoint->context;
	const struct sl_config *config = &context->env.config;
	struct sl_link_attr attr = { .env = &context->env,
		                     .requests = &endpoint->requests,
		                     .domains = &context->domains,
		                     .service_eventfd = context->service.eventfd,
		                     .may_sleep = flags & SLUICE_ENDPOINT_WAIT ||
		                                  config->idle == SL_IDLE_SLEEP ||
		                                  config->progress == SL_PROGRESS_THREAD };

	return sl_link_open(&endpoint->link, &attr);
}

/* With the context's lock held. */
static int start(sluice_endpoint *endpoint, const struct sluice_endpoint_attr *attr)
{
	sluice_context *context = endpoint->context;
	int status = context->paused ? -EBUSY : open_link(endpoint, attr->flags);

	if (status) {
		destroy(endpoint, false);
		return status;
	}
	endpoint->link.stats.no_reg_cache =
		context->cache && sl_regcache_was_refused(context->cache);
	status = sl_rma_open(&endpoint->chunks, context->regions,
	                     attr->flags & SLUICE_ENDPOINT_SERIAL_ATOMICS, &endpoint->rma);
	if (status)
		endpoint->rma = NULL;
	else
		status = sl_wait_open(endpoint);
	if (!status)
		status = sl_service_watch_rails(endpoint, true);
	/* Once it is in a group, other threads may run it. */
	if (!status)
		sl_show_open(endpoint);
	if (!status && attr->group)
		status = sl_group_join(endpoint, attr->group);
	if (!status) {
		sl_list_append(&context->endpoints, &endpoint->in_context);
		return 0;
	}
	sl_error(&context->env, "cannot open an endpoint: %s; check memory and 'ulimit -n'",
	         strerror(-status));
	if (endpoint->waiting.poller >= 0)
		sl_service_watch_rails(endpoint, false);
	destroy(endpoint, true);
	return status;
}

int sluice_endpoint_open(sluice_context *context, const struct sluice_endpoint_attr *attr,
                         sluice_endpoint **endpoint)
{
	struct sluice_endpoint_attr known;
	int status = context && endpoint ? sl_read_sized(&known, sizeof(known), attr) : -EINVAL;
	sluice_endpoint *opened;

	if (status || known.flags & ~(uint64_t)ENDPOINT_FLAGS)
		return status ? status : -EINVAL;
	opened = sl_zalloc(&context->env, sizeof(*opened));
	if (!opened)
		return -ENOMEM;
	init(opened, context, &known);
	pthread_mutex_lock(&context->lock);
	status = start(opened, &known);
	pthread_mutex_unlock(&context->lock);
	if (!status)
		*endpoint = opened;
	return status;
}

static bool advance_and_test(sluice_endpoint *endpoint, bool own, sl_condition *done,
                             sluice_peer peer, bool *worked)
{
	bool fast = own && sl_gate_step_in(&endpoint->gate), result;

	if (!fast)
		sl_endpoint_lock(endpoint);
	*worked |= sl_endpoint_progress(endpoint);
	result = done(endpoint, peer);
	sl_leave(endpoint, fast);
	return result;
}

int sl_run_until(sluice_context *context, sluice_endpoint *own, sl_condition *done,
                 sluice_peer peer, int timeout_ms)
{
	const struct sl_system *system = context->env.system;
	uint64_t start = system->now(system), sleep_time = FIRST_SLEEP, token;

	for (unsigned idle = 0;;) {
		bool worked = false, all = !own || advance_and_test(own, true, done, peer, &worked);

		if (!own) {
			pthread_mutex_lock(&context->lock);
			sl_list_each (node, &context->endpoints)
				all &= advance_and_test(SL_OWNER(node, sluice_endpoint, in_context),
				                        false, done, peer, &worked);
			pthread_mutex_unlock(&context->lock);
		}
		if (all)
			return 0;
		if (timeout_ms >= 0 &&
		    system->now(system) - start >= (uint64_t)timeout_ms * SL_MILLISECOND)
			return -ETIMEDOUT;
		if (worked) {
			idle = 0;
			sleep_time = FIRST_SLEEP;
		} else if (++idle <= YIELDS) {
			system->yield(system);
		} else {
			system->poller_wait(system, context->empty_poller, &token, 1, sleep_time);
			sleep_time = SL_MIN(2 * sleep_time, LONGEST_SLEEP);
		}
	}
}

struct sl_peer *sl_endpoint_drain(sluice_endpoint *endpoint, bool everything)
{
	uint64_t now = sl_now(endpoint->link.env);
	bool wake = now >= endpoint->closing.wake_at;

	if (now >= endpoint->closing.wake_at + LONGEST_WAKE)
		endpoint->closing.wake_period = 0;
	if (wake) {
		endpoint->closing.wake_period =
			SL_MIN(2 * endpoint->closing.wake_period + FIRST_WAKE, LONGEST_WAKE);
		endpoint->closing.wake_at = now + endpoint->closing.wake_period;
	}
	return sl_cm_undelivered(&endpoint->link, everything, wake);
}

static bool has_closed(sluice_endpoint *endpoint, SL_UNUSED sluice_peer any)
{
	struct sl_link *link = &endpoint->link;
	uint64_t now = sl_now(link->env);
	const struct sl_peer *peer;

	if (link->cm.leaving == SL_HANDSHAKE_BYE)
		return sl_cm_has_left(link);
	if (!link->closing) {
		endpoint->closing.deadline =
			now + 1 +
			(link->paused ? 0
		                      : sl_config_or(link->env->config.close_timeout,
		                                     USUAL_CLOSE_TIMEOUT));
		sl_throttle_begin_closing(link);
	}
	peer = sl_endpoint_drain(endpoint, true);
	if (peer || !sl_rma_idle(endpoint->rma, NULL)) {
		if (now >= endpoint->closing.deadline && endpoint->closing.lingers &&
		    sl_cm_may_yet_deliver(link))
			endpoint->closing.deadline = now + USUAL_CLOSE_TIMEOUT;
		if (now < endpoint->closing.deadline)
			return false;
		endpoint->closing.timed_out = true;
		sl_warn(link->env,
		        "closing with operations unfinished%s%s; complete them first, or raise "
		        "SLUICE_CLOSE_TIMEOUT",
		        peer ? " for peer " : "", peer ? peer->name : "");
	}
	sl_cm_leave(link, SL_HANDSHAKE_BYE);
	return sl_cm_has_left(link);
}

int sluice_endpoint_close(sluice_endpoint *endpoint)
{
	sluice_context *context;
	int status;

	if (!endpoint)
		return 0;
	context = endpoint->context;
	sl_group_leave(endpoint);
	sl_run_until(context, endpoint, has_closed, SLUICE_ANY_PEER, -1);
	pthread_mutex_lock(&context->lock);
	sl_list_remove(&endpoint->in_context);
	sl_service_watch_rails(endpoint, false);
	/* Takes back what the last peers to go had left. */
	sl_endpoint_progress(endpoint);
	status = endpoint->closing.timed_out ? -ETIMEDOUT : sl_loss_unreported(endpoint);
	destroy(endpoint, true);
	pthread_mutex_unlock(&context->lock);
	return status;
}

int sluice_endpoint_address(sluice_endpoint *endpoint, void *address)
{
	struct sl_address own;

	if (!address)
		return -EINVAL;
	sl_endpoint_lock(endpoint);
	sl_link_address(&endpoint->link, &own);
	sl_endpoint_unlock(endpoint);
	memcpy(address, &own, sizeof(own));
	return 0;
}

int sluice_set_multi_recv_min(sluice_endpoint *endpoint, size_t bytes)
{
	sl_endpoint_lock(endpoint);
	endpoint->multi_recv_min = bytes;
	sl_endpoint_unlock(endpoint);
	return 0;
}

int sluice_set_thread_safe(sluice_endpoint *endpoint)
{
	if (endpoint->group)
		return -EINVAL;
	sl_endpoint_lock(endpoint);
	sl_gate_set(&endpoint->gate, SL_GATE_LOCKED);
	endpoint->idle.auto_sleep = false;
	endpoint->idle.spin_count = 0;
	sl_wait_disarm(endpoint, 0);
	sl_endpoint_unlock(endpoint);
	return 0;
}

int sluice_peer_add(sluice_endpoint *endpoint, const void *address, sluice_peer *peer)
{
	struct sl_address copy;
	int status;

	if (!address || !peer)
		return -EINVAL;
	memcpy(&copy, address, sizeof(copy));
	sl_endpoint_lock(endpoint);
	status = sl_cm_add(&endpoint->link, &copy, peer);
	sl_endpoint_unlock(endpoint);
	return status;
}

int sluice_peer_connect(sluice_endpoint *endpoint, sluice_peer peer, uint32_t flags)
{
	bool fast = sl_enter(endpoint);
	struct sl_link *link = &endpoint->link;
	int status = peer < link->table.count && !(flags & ~SLUICE_IF_SHARED) ? 0 : -EINVAL;
	struct sl_peer *record;

	if (!status && (!flags || sl_link_shares_memory(link, peer)) &&
	    !(status = sl_cm_contact(link, peer, &record)) && !(status = record->status))
		sl_cm_connect(link, record);
	sl_leave(endpoint, fast);
	return status;
}

int sluice_peer_status(sluice_endpoint *endpoint, sluice_peer peer)
{
	struct sl_link *link = &endpoint->link;
	bool fast = sl_enter(endpoint);
	int status = peer < link->table.count ? sl_link_status(link, peer) : -EINVAL;
	struct sl_peer *record;

	/* Whoever asks wants to learn of its death. */
	if (!status && sl_link_has_met(link, peer) && (record = sl_peer_get(link, peer)))
		record->delivery.awaited |= !record->away;
	sl_leave(endpoint, fast);
	return status;
}

int sluice_count(sluice_endpoint *endpoint, uint32_t kind, uint64_t *succeeded, uint64_t *failed)
{
	static const uint32_t kinds[SL_COUNT_KINDS] = { [SL_COUNT_SEND] = SLUICE_SEND,
		                                        [SL_COUNT_RECV] = SLUICE_RECV,
		                                        [SL_COUNT_READ] = SLUICE_READ,
		                                        [SL_COUNT_WRITE] = SLUICE_WRITE };
	unsigned at = 0;
	bool fast;

	while (kinds[at] != kind)
		if (++at == SL_COUNT_KINDS)
			return -EINVAL;
	/* A thread that is about to close a member reads its counts while another may advance it.
	 */
	fast = !endpoint->group && sl_gate_step_in(&endpoint->gate);
	if (!fast)
		sl_endpoint_lock(endpoint);
	if (succeeded)
		*succeeded = endpoint->requests.succeeded[at];
	if (failed)
		*failed = endpoint->requests.failed[at];
	sl_leave(endpoint, fast);
	return 0;
}

int sluice_statistic(sluice_endpoint *endpoint, const char *name, uint64_t *value)
{
	struct sl_device_bytes devices[SL_MAX_RAILS];
	bool fast = sl_enter(endpoint);
	size_t count = sl_link_bytes_sent(&endpoint->link, devices);
	int status = name && value
	                     ? sl_stats_find(&endpoint->link.stats, devices, count, name, value)
	                     : -EINVAL;

	sl_leave(endpoint, fast);
	return status;
}
