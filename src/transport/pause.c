/* pause.c: releasing the adapters, and taking them up again.
 *
 * To the link a pause is a long outage that the peers were told of: what is unacknowledged stays in
 * its vbufs, and is sent again on the first connection after the resume.
 */
#include <errno.h>

#include "transport/endpoint.h"

static sluice_endpoint *endpoint_of(struct sl_list *node)
{
	return SL_OWNER(node, sluice_endpoint, in_context);
}

static bool has_drained(sluice_endpoint *endpoint, SL_UNUSED sluice_peer any)
{
	return !sl_endpoint_drain(endpoint, false) && sl_rma_idle(endpoint->rma, NULL);
}

static bool has_left(sluice_endpoint *endpoint, SL_UNUSED sluice_peer any)
{
	if (!endpoint->link.cm.leaving)
		sl_cm_leave(&endpoint->link, SL_HANDSHAKE_PAUSE);
	return sl_cm_has_left(&endpoint->link);
}

/* With the context's lock held. Only the mapped rails stay, and stay watched. */
static void suspend(sluice_context *context)
{
	sl_list_each (node, &context->endpoints) {
		sluice_endpoint *endpoint = endpoint_of(node);

		sl_endpoint_lock(endpoint);
		has_left(endpoint, SLUICE_ANY_PEER);
		sl_service_watch_rails(endpoint, false);
		sl_cm_suspend(&endpoint->link);
		sl_endpoint_progress(endpoint);
		sl_service_watch_rails(endpoint, true);
		sl_endpoint_unlock(endpoint);
	}
	sl_service_watch_ports(context, false);
	if (context->cache)
		sl_regcache_flush(context->cache);
	sl_domains_each (domain, &context->domains, SL_CAP_FAILOVER)
		domain->ops->suspend(domain);
	context->paused = true;
}

int sluice_pause(sluice_context *context, int timeout_ms)
{
	if (context->paused)
		return -EALREADY;
	sl_run_until(context, NULL, has_drained, SLUICE_ANY_PEER, timeout_ms);
	sl_run_until(context, NULL, has_left, SLUICE_ANY_PEER, -1);
	pthread_mutex_lock(&context->lock);
	suspend(context);
	pthread_mutex_unlock(&context->lock);
	return 0;
}

static int reopen(sluice_context *context)
{
	int status = sl_service_watch_ports(context, true);

	sl_list_each (node, &context->endpoints) {
		sluice_endpoint *endpoint = endpoint_of(node);

		if (status)
			break;
		sl_endpoint_lock(endpoint);
		sl_service_watch_rails(endpoint, false);
		status = sl_link_open_ports(&endpoint->link);
		if (!status)
			status = sl_service_watch_rails(endpoint, true);
		sl_endpoint_unlock(endpoint);
	}
	if (status)
		suspend(context);
	return status;
}

int sluice_resume(sluice_context *context)
{
	int status = 0;

	pthread_mutex_lock(&context->lock);
	if (!context->paused)
		status = -EALREADY;
	sl_domains_each (domain, &context->domains, SL_CAP_FAILOVER)
		if (!status)
			status = domain->ops->resume(domain);
	if (!status)
		status = reopen(context);
	sl_list_each (node, &context->endpoints) {
		if (status)
			break;
		sl_endpoint_lock(endpoint_of(node));
		sl_cm_resume(&endpoint_of(node)->link);
		sl_endpoint_unlock(endpoint_of(node));
	}
	context->paused &= status != 0;
	pthread_mutex_unlock(&context->lock);
	return status;
}
