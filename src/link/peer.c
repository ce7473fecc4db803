/* peer.c: a peer's beginning and its end. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "link/datagram.h"
#include "link/internal.h"
#include "link/ring/grant.h"

bool sl_link_shares_memory(const struct sl_link *link, uint32_t index)
{
	return link->rails[SL_LOCAL_RAIL] && link->table.endpoints[index] != link->endpoint &&
	       !memcmp(link->table.addresses[index].host, link->identity.host, SL_HOST_SIZE);
}

static bool is_on_network(const struct sl_peer *peer)
{
	return sl_peer_can(peer, SL_CAP_FAILOVER) && !peer->self;
}

static struct sl_peer *new_peer(struct sl_link *link, uint32_t index)
{
	struct sl_first_ports ports = sl_address_unpack(&link->table.addresses[index]);
	struct sl_peer *peer = sl_zalloc(link->env, sizeof(*peer));

	if (!peer)
		return NULL;
	sl_list_init_all(&peer->held, &peer->due, &peer->early, &peer->reordering, &peer->trouble,
	                 &peer->watch, &peer->datagrams.timer, &peer->rndv.queue,
	                 &peer->rndv.active, &peer->backlog.queue, &peer->backlog.parked);
	sl_credits_init(&peer->credits);
	peer->index = index;
	peer->contact.endpoint = link->table.endpoints[index];
	peer->self = peer->contact.endpoint == link->endpoint;
	if (sl_link_shares_memory(link, index))
		peer->pool = sl_link_pool(link, SL_CAP_MAPPED, 0);
	if (!peer->pool)
		peer->pool = sl_link_pool(link, 0, SL_CAP_MAPPED);
	peer->caps = peer->pool ? (uint8_t)peer->pool->source.domain->ops->caps : SL_CAP_FAILOVER;
	peer->eager_max = sl_link_terms(link, peer).eager_max;
	if (is_on_network(peer) && sl_link_stream(link) && !ports.rails[0].kind &&
	    !ports.rails[1].kind)
		peer->caps = (uint8_t)sl_link_stream(link)->ops->caps;
	memcpy(peer->contact.rails, ports.rails, sizeof(ports.rails));
	peer->contact.listener = ports.listener;
	sl_datagrams_init(peer);
	if (link->table.resting[index])
		sl_peer_revive(link, peer);
	else
		link->network_peers += is_on_network(peer);
	sl_list_append(&link->contacted, &peer->contacted);
	if (++link->resident == link->census_at)
		sl_link_wake_by(link, 0);
	return link->table.peers[index] = peer;
}

struct sl_peer *sl_peer_get(struct sl_link *link, uint32_t index)
{
	struct sl_peer *peer = link->table.peers[index];

	if (sl_likely(peer) || (peer = new_peer(link, index)))
		sl_peer_watch(link, peer);
	return peer;
}

void sl_peer_start_watching(struct sl_link *link, struct sl_peer *peer)
{
	peer->watched = peer->contact.stirred = true;
	sl_list_remove(&peer->watch);
	sl_list_append(&link->watched, &peer->watch);
	sl_peer_refresh(link, peer);
}

static uint64_t usual_eager_max(const struct sl_link *link, const struct sl_peer *peer)
{
	if (sl_peer_can(peer, SL_CAP_MAPPED))
		return link->tuning.local_eager_max;
	return peer->pool && peer->pool->source.domain->ops->caps & SL_CAP_STREAM
	               ? SL_STREAM_EAGER_MAX
	               : SL_EAGER_MAX;
}

struct sl_wire_terms sl_link_terms(const struct sl_link *link, const struct sl_peer *peer)
{
	const struct sl_config *config = &link->env->config;
	uint32_t datagram_size = SL_DATAGRAM_MAX;

	for (unsigned port = 0; port < link->port_count; port++)
		if (link->rails[port]->up)
			datagram_size = SL_MIN(datagram_size, link->rails[port]->max_datagram);
	return (struct sl_wire_terms){
		.credits = (uint16_t)config->credits,
		.ring_slots = (uint16_t)config->ring_slots,
		.packet_size = peer->pool ? peer->pool->size : 0,
		.eager_max = (uint32_t)sl_config_or(config->eager_max, usual_eager_max(link, peer)),
		.datagram_size = (uint16_t)datagram_size,
		.may_sleep = link->attr.may_sleep,
		.crc = config->crc,
	};
}

void sl_peer_settle(struct sl_link *link, struct sl_peer *peer, const struct sl_wire_terms *terms)
{
	struct sl_wire_terms ours = sl_link_terms(link, peer);

	peer->datagrams.size = terms->datagram_size;
	if (peer->granted)
		return;
	link->carried = true;
	peer->granted = SL_MIN(ours.credits, terms->credits);
	peer->ring_slots = SL_MIN(ours.ring_slots, terms->ring_slots);
	peer->packet_size = SL_MIN(ours.packet_size, terms->packet_size);
	peer->eager_max = SL_MIN(ours.eager_max, terms->eager_max);
	peer->first_eager_max =
		sl_peer_can(peer, SL_CAP_MAPPED) ? peer->eager_max : terms->eager_max;
	peer->crc = ours.crc || terms->crc;
	peer->may_sleep = terms->may_sleep;
	peer->credits.limit.credits = peer->granted - sl_ring_sleeper_slots(peer, peer->may_sleep);
	peer->credits.threshold.credits =
		sl_credits_threshold(peer->granted - sl_ring_sleeper_slots(peer, ours.may_sleep));
	sl_peer_make_ready(link, peer);
}

/* A peer that lingers may yet read the vbufs that it was pointed to,
 * and must not find another's message there. They are set aside while the pool can spare them. */
static void drop_held(struct sl_peer *peer)
{
	if (peer->spare)
		sl_vbuf_release(peer->pool, sl_peer_take_spare(peer));
	peer->unsent = NULL;
	for (; peer->held_count; peer->held_count--) {
		struct sl_vbuf *vbuf = sl_vbuf_of(sl_list_pop(&peer->held));

		sl_list_splice(&peer->backlog.queue, &vbuf->departures);
		vbuf->open = false;
		if (sl_peer_may_linger(peer) && !sl_vbuf_pool_pressed(peer->pool))
			peer->pool->set_aside++;
		else
			sl_vbuf_release(peer->pool, vbuf);
	}
}

void sl_peer_end(struct sl_link *link, struct sl_peer *peer, int status)
{
	if (peer->status)
		return;
	peer->status = status;
	peer->wanted = false;
	link->network_peers -= is_on_network(peer);
	sl_peer_watch(link, peer);
	if (peer->shared.their_ack)
		sl_credits_return(&peer->credits,
		                  (union sl_counts){ .both = atomic_load(peer->shared.their_ack) });
	sl_paths_close(link, peer);
	sl_ring_revoke(link, peer);
	sl_list_remove(&peer->due);
	drop_held(peer);
	/* A peer that closes wants no more messages; one that is lost may have needed them. */
	peer->unconsumed = sl_counts_sequence(peer->credits.spent) -
	                   sl_counts_sequence(peer->credits.returned);
	peer->delivery.dropped = status != -EPIPE && peer->unconsumed;
	peer->credits.returned = peer->credits.spent;
	sl_list_append(&link->lost, &peer->trouble);
	link->busy = true;
}

void sl_peer_lose(struct sl_link *link, struct sl_peer *peer, int port, int status,
                  const char *format, ...)
{
	const struct sl_rail *rail = port < 0 ? NULL : sl_peer_rail(link, peer, (unsigned)port);
	char text[1280];
	va_list arguments;

	if (peer->status)
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (!peer->name[0])
		snprintf(peer->name, sizeof(peer->name), "%016" PRIx64 " (never reached)",
		         peer->contact.endpoint);
	sl_log(link->env, peer->delivery.forgotten ? SLUICE_LOG_INFO : SLUICE_LOG_ERROR,
	       "lost peer %s%s%s: %s", peer->name, rail ? " on " : "", rail ? rail->label : "",
	       text);
	link->stats.peers_lost++;
	sl_peer_end(link, peer, status);
}

void sl_link_reject(struct sl_link *link, struct sl_peer *peer, const char *what)
{
	sl_peer_lose(link, peer,
	             sl_peer_first_path(peer) ? sl_peer_first_path(peer)->port
	                                      : peer->datagrams.pair.port,
	             -EPROTO,
	             "it sent %s; look for memory corruption in that process, or set SLUICE_CRC=on",
	             what);
}
