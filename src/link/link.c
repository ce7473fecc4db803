/* link.c: a link's life, and the sends that become possible. */
#include <errno.h>
#include <stdio.h>

#include "base/notify.h"
#include "device/topology.h"
#include "link/account.h"
#include "link/internal.h"
#include "link/ring/grant.h"
#include "link/ring/widen.h"

#define FIRST_RETRY (20 * SL_MILLISECOND)
#define RETRY_GRAINS 16
#define HURRY (2 * SL_MILLISECOND)

struct sl_rail *sl_link_rail(const struct sl_link *link, unsigned index)
{
	if (index < link->port_count)
		return link->rails[index];
	index += SL_STREAM_PORT - link->port_count + !sl_link_stream(link);
	return index < SL_MAX_RAILS ? link->rails[index] : NULL;
}

void sl_link_poll_ports(struct sl_link *link, unsigned port)
{
	unsigned count = link->polled_ports;
	bool stream = port == SL_STREAM_PORT ||
	              (count && link->polled[count - 1]->port == SL_STREAM_PORT);

	for (count = 0; count < link->port_count; count++)
		link->polled[count] = link->rails[count];
	if (stream && sl_link_stream(link))
		link->polled[count++] = sl_link_stream(link);
	__atomic_store_n(&link->polled_ports, count, __ATOMIC_RELAXED);
}

void sl_link_wake_by(struct sl_link *link, uint64_t deadline)
{
	if (deadline >= atomic_load(&link->deadline))
		return;
	atomic_store(&link->deadline, deadline);
	link->env->system->eventfd_signal(link->env->system, link->attr.service_eventfd);
}

void sl_link_hurry(struct sl_link *link, const struct sl_rail *rail)
{
	if (rail->hurried)
		sl_link_wake_by(link, sl_now(link->env) + HURRY);
}

/* The jitter spreads out a crowd that lost its datagrams together. The grain bounds how often those
 * that wait are gone through, however many they are. */
uint64_t sl_link_backoff(const struct sl_link *link, unsigned tries, uint64_t longest)
{
	uint64_t delay = SL_MIN(FIRST_RETRY << SL_MIN(tries, 16), longest), now = sl_now(link->env);
	uint64_t chance = (now ^ link->endpoint) * UINT64_C(0x9e3779b97f4a7c15) >> 16;
	uint64_t at = now + delay + chance % (delay / 2);

	return at - at % (delay / RETRY_GRAINS);
}

void sl_link_close_ports(struct sl_link *link)
{
	__atomic_store_n(&link->polled_ports, 0, __ATOMIC_RELAXED);
	link->datagram_ticks = 0;
	link->stream_datagrams = false;
	link->port_count = 0;
	for (struct sl_rail **rail = link->rails + SL_LOCAL_RAIL; rail-- > link->rails;
	     *rail = NULL)
		if (*rail)
			(*rail)->ops->close(*rail);
}

/* The rail's packets are those of `pool`. */
static int open_rail(struct sl_link *link, struct sl_domain *domain, struct sl_vbuf_pool *pool,
                     unsigned at)
{
	struct sl_rail_attr attr = {
		.endpoint = link->endpoint,
		.packet_size = pool->size,
		.memory = sl_vbuf_pool_extent(pool->size, pool->cap) +
		          link->env->config.ring_peers *
		                  sl_pool_ring_bytes(pool, sl_pool_slot_size(pool)) +
		          sl_ring_wide_budget(&link->env->config),
		.key = sl_address_listener_key(&link->identity),
		.unvisited = !link->visited && sl_link_pool(link, SL_CAP_MAPPED, 0) &&
		             sl_topology_job_is_local(link->env),
	};
	int status = domain->ops->open_rail(domain, at == SL_LOCAL_RAIL ? 0 : at, &attr,
	                                    &link->rails[at]);

	if (!status)
		memcpy(link->devices[at], link->rails[at]->device, sizeof(link->devices[at]));
	return status;
}

/* The pool of the network is the adapters', if there are any. */
static struct sl_vbuf_pool *adapters_pool(struct sl_link *link)
{
	return sl_link_pool(link, 0, SL_CAP_MAPPED | SL_CAP_STREAM);
}

static int open_new_ports(struct sl_link *link)
{
	struct sl_vbuf_pool *pool = adapters_pool(link);
	uint32_t affordable =
		!pool && sl_link_stream(link) ? sl_link_stream(link)->connections : UINT32_MAX;
	int status = 0;

	link->ports_tried = pool ? pool->source.domain->port_count : 0;
	while (link->port_count < link->ports_tried &&
	       !(status = open_rail(link, pool->source.domain, pool, link->port_count)))
		link->port_count++;
	for (unsigned port = 0; port < link->port_count; port++)
		affordable = SL_MIN(affordable, link->rails[port]->connections);
	link->connections = (uint32_t)sl_config_or(link->env->config.connections, affordable);
	return status;
}

int sl_link_open_ports(struct sl_link *link)
{
	struct sl_domain *stream = sl_domain_with(link->attr.domains, SL_CAP_STREAM);
	int status = stream ? open_rail(link, stream, sl_link_pool(link, 0, SL_CAP_MAPPED),
	                                SL_STREAM_PORT)
	                    : 0;

	if (!status)
		status = open_new_ports(link);
	if (status)
		sl_link_close_ports(link);
	return status;
}

void sl_link_add_ports(struct sl_link *link)
{
	if (!link->port_count || link->paused ||
	    link->ports_tried == adapters_pool(link)->source.domain->port_count)
		return;
	open_new_ports(link);
	if (link->polled_ports)
		sl_link_poll_ports(link, 0);
}

struct sl_vbuf_pool *sl_link_pool(struct sl_link *link, unsigned caps, unsigned without)
{
	for (struct sl_vbuf_pool *pool = link->pools; pool < link->pools + SL_DEVICE_COUNT; pool++)
		if (pool->source.domain &&
		    (pool->source.domain->ops->caps & (caps | without)) == caps)
			return pool;
	return NULL;
}

static int stock(struct sl_link *link, struct sl_vbuf_pool *pool)
{
	struct sl_domain *domain = pool->source.domain;
	int status = 0;

	if (domain->ops->caps & SL_CAP_MAPPED) {
		status = open_rail(link, domain, pool, SL_LOCAL_RAIL);
		if (status)
			return status;
		pool->source.rail = link->rails[SL_LOCAL_RAIL];
	}
	status = sl_vbuf_pool_grow(pool);
	if (!status && domain->ops->caps & SL_CAP_RDMA)
		status = sl_memory_alloc(pool->source, 2 * sizeof(uint64_t),
		                         SL_ACCESS_LOCAL_WRITE | SL_ACCESS_REMOTE_READ |
		                                 SL_ACCESS_POLLED,
		                         &link->flush_words);
	if (status)
		domain->ops->report_refusal(domain, sl_vbuf_pool_first_chunk(pool->size, pool->cap),
		                            status);
	return status;
}

static int open_devices(struct sl_link *link)
{
	const struct sl_config *config = &link->env->config;
	struct sl_domain *const *domains = link->attr.domains->by_id;
	int status;

	/* A packet may be sent again on another device, so those on the network share a pool. */
	for (unsigned id = 0; id < SL_DEVICE_COUNT; id++)
		if (domains[id] && !sl_link_pool(link, 0, SL_CAP_MAPPED))
			sl_vbuf_pool_init(&link->pools[id], link->env, domains[id],
			                  (uint32_t)sl_config_or(config->vbuf_size,
			                                         domains[id]->ops->vbuf_size),
			                  (uint32_t)sl_config_or(config->vbuf_max,
			                                         domains[id]->ops->vbuf_max));
	status = sl_link_open_ports(link);
	for (unsigned id = 0; !status && id < SL_DEVICE_COUNT; id++)
		if (link->pools[id].source.domain)
			status = stock(link, &link->pools[id]);
	return status;
}

static void release(struct sl_link *link)
{
	sl_link_close_ports(link);
	for (struct sl_ring_store *ring = link->ring_store;
	     ring < link->ring_store + SL_COUNT(link->ring_store); ring++)
		if (ring->pool)
			sl_memory_free(ring->pool->source, &ring->memory);
	if (link->flush_words.base)
		sl_memory_free(sl_link_pool(link, SL_CAP_RDMA, 0)->source, &link->flush_words);
	for (unsigned id = 0; id < SL_DEVICE_COUNT; id++)
		sl_vbuf_pool_destroy(&link->pools[id]);
	if (link->rails[SL_LOCAL_RAIL])
		link->rails[SL_LOCAL_RAIL]->ops->close(link->rails[SL_LOCAL_RAIL]);
	sl_list_each_safe (node, &link->contacted) {
		sl_free(link->env, SL_OWNER(node, struct sl_peer, contacted)->connection);
		sl_free(link->env, SL_OWNER(node, struct sl_peer, contacted));
	}
	for (uint32_t index = 0; index < link->table.count; index++)
		sl_free(link->env, link->table.resting[index]);
	sl_table_destroy(&link->table, link->env);
}

static void draw_identity(struct sl_link *link)
{
	const struct sl_system *system = link->env->system;
	uint64_t secret[] = { sl_random(link->env), sl_random(link->env) };
	uint64_t host = sl_domain_with(link->attr.domains, SL_CAP_MAPPED)
	                        ? system->host_id(system) << 1 | 1
	                        : 0;

	link->identity = (struct sl_address){ .magic = SL_WIRE_MAGIC, .version = SL_WIRE_VERSION };
	memcpy(link->identity.secret, secret, SL_SECRET_SIZE);
	memcpy(link->identity.host, &host, SL_HOST_SIZE);
	link->endpoint = sl_address_endpoint(&link->identity);
}

int sl_link_open(struct sl_link *link, const struct sl_link_attr *attr)
{
	const struct sl_system *system = attr->env->system;
	int status;

	link->attr = *attr;
	link->env = attr->env;
	sl_notify_open(link->env);
	link->tuning = sl_tuning(&link->env->config);
	sl_copy_tune(link->tuning);
	draw_identity(link);
	link->cm.last_tick = link->cm.last_census = sl_now(link->env);
	link->next_resend = SL_NEVER;
	link->census_at = SL_CENSUS_STEP;
	system->process_name(system, link->name, sizeof(link->name));
	sl_list_init_all(&link->ready, &link->starved, &link->stalled, &link->reordering,
	                 &link->faulty, &link->lost, &link->finished, &link->contacted,
	                 &link->watched, &link->idle, &link->congested, &link->unacknowledged,
	                 &link->cm.timed, &link->cm.queued, &link->cm.quiescing, &link->cm.pool,
	                 &link->cm.counted);
	status = open_devices(link);
	if (status)
		release(link);
	else
		sl_account_open(link);
	return status;
}

void sl_link_close(struct sl_link *link)
{
	sl_account_close(link);
	if (link->carried)
		sl_notify_carried(link->env);
	release(link);
}

void sl_link_address(const struct sl_link *link, struct sl_address *address)
{
	struct sl_first_ports ports = { 0 };

	for (unsigned port = 0; port < SL_MIN(link->port_count, SL_COUNT(ports.rails)); port++)
		ports.rails[port] = link->rails[port]->address;
	if (sl_link_stream(link))
		ports.listener = sl_link_stream(link)->listener;
	*address = link->identity;
	sl_address_pack(address, &ports);
}

bool sl_link_find_vbuf(struct sl_link *link, struct sl_vbuf_pool *pool)
{
	if (sl_vbuf_available(pool))
		return true;
	if (!pool->spares)
		return false;
	sl_link_each_peer (peer, link)
		if (peer->spare)
			sl_vbuf_release(peer->pool, sl_peer_take_spare(peer));
	return sl_vbuf_available(pool);
}

static void serve_starved(struct sl_link *link)
{
	sl_list_each_safe (node, &link->starved) {
		struct sl_peer *peer = SL_OWNER(node, struct sl_peer, due);

		if (peer->spare || sl_link_find_vbuf(link, peer->pool) ||
		    (peer->update_due && peer->pool->free_count))
			sl_peer_make_ready(link, peer);
	}
}

/* A path that has had its turn goes behind those that have not, so all share the completion queue.
 */
static void serve_stalled(struct sl_link *link)
{
	struct sl_list turn;

	sl_list_init(&turn);
	sl_list_each_safe (node, &link->stalled) {
		struct sl_path *path = SL_OWNER(node, struct sl_path, stalled);

		if (!sl_sendq_room(path))
			continue;
		sl_list_unlink(node);
		sl_list_append(&turn, node);
		sl_sendq_flush(link, path);
	}
	sl_list_splice(&link->stalled, &turn);
}

void sl_link_advance(struct sl_link *link)
{
	serve_stalled(link);
	serve_starved(link);
	sl_list_splice(&link->ready, &link->congested);
	while (!sl_list_empty(&link->ready))
		sl_peer_serve(link, SL_OWNER(sl_list_pop(&link->ready), struct sl_peer, due));
}
