/* watch.c: the slow work: device events, repeated handshakes, and a periodic look at each watched
 * peer. */
#include "connection/internal.h"
#include "link/ring/recall.h"

#define LOCAL_PROBE_PERIOD (400 * SL_MILLISECOND)
/* Of peers without lanes. More echoes than there are receives would be lost, and the same ones each
 * time. */
#define FRESH_PROBES_PER_TICK 32
/* Between tries of the adapters, for a peer whose datagrams go by the stream device. */
#define RETURN_TICKS 10

static void watch_outage(struct sl_link *link, struct sl_peer *peer, uint64_t elapsed)
{
	const struct sl_connection *connection = peer->connection;
	const char *fault = connection ? connection->fault : NULL;
	struct sl_rail *stream = sl_link_stream(link);
	uint64_t limit = link->env->config.outage_limit;

	peer->contact.outage += elapsed;
	/* A kernel that answers shows that its process is only stopped. It does not show that the
	 * adapters work, so their turn still runs out. */
	if (stream) {
		uint64_t silence = stream->ops->silence(stream, peer->contact.endpoint);

		peer->contact.outage =
			SL_MIN(peer->contact.outage, SL_MAX(silence, sl_fallback_delay(link)));
	}
	if (peer->contact.outage >= limit)
		sl_peer_lose(link, peer, fault ? connection->fault_port : peer->datagrams.pair.port,
		             -ECONNRESET,
		             "%s, and no rail has reached it for %.1f s; it has died or is cut "
		             "off: look for that rank's own error, test the link with sluice-perf, "
		             "or raise SLUICE_OUTAGE_LIMIT",
		             fault ? fault : "it does not answer", (double)limit / SL_SECOND);
}

/* Only this end's own failures count: a peer that does not answer may be stopped. */
static void watch_added_lanes(struct sl_link *link, struct sl_peer *peer, uint64_t elapsed)
{
	struct sl_connection *connection = peer->connection;
	bool failing = connection->refused || connection->opened < connection->wanted;

	connection->one_sided_ticks -= connection->one_sided_ticks > 0;
	connection->without_lanes = failing ? connection->without_lanes + elapsed : 0;
	if (connection->without_lanes < SL_PATIENCE_FOR_LANES)
		return;
	sl_pool_tell_no_lanes(link, peer, connection->refused ? -ENETUNREACH : -ENOMEM);
	if (!sl_pool_give_up(link, peer) &&
	    connection->without_lanes >= link->env->config.outage_limit)
		sl_peer_lose(link, peer, 0, -EHOSTUNREACH,
		             "no queue pair for one-sided operations could be made in %.1f s; "
		             "check the job's memory and 'ulimit -l'",
		             (double)connection->without_lanes / SL_SECOND);
}

uint64_t sl_watch_probe_period(const struct sl_link *link, const struct sl_peer *peer)
{
	if (!sl_peer_can(peer, SL_CAP_FAILOVER))
		return LOCAL_PROBE_PERIOD;
	return SL_MIN(SL_MAX(link->env->config.outage_limit / 8, SL_SECOND), 4 * SL_SECOND);
}

void sl_watch_probe(struct sl_link *link, struct sl_peer *peer)
{
	int status;

	peer->contact.silence = 0;
	if (sl_peer_can(peer, SL_CAP_FAILOVER))
		sl_sendq_probe(link, sl_peer_first_path(peer));
	else if ((status = sl_peer_lane(peer)->rail->ops->check_peer(sl_peer_lane(peer))) == -EPIPE)
		sl_peer_end(link, peer, -EPIPE);
	else if (status)
		sl_peer_lose(
			link, peer, 0, -ECONNRESET,
			"its process ended without closing; look for that rank's own error, or "
			"for the out-of-memory killer in the node's log");
}

/* Returns whether the peer has been silent for long enough to be probed. */
static bool watch_silence(const struct sl_link *link, struct sl_peer *peer, uint64_t elapsed)
{
	struct sl_contact *contact = &peer->contact;
	bool heard = contact->mark != sl_peer_mark(peer);

	if (heard || contact->stirred)
		contact->active_at = link->cm.last_tick;
	contact->stirred = false;
	contact->mark = sl_peer_mark(peer);
	contact->silence = heard ? 0 : contact->silence + elapsed;
	return contact->silence >= sl_watch_probe_period(link, peer);
}

static void watch_need(const struct sl_link *link, struct sl_peer *peer, uint64_t elapsed)
{
	uint64_t limit = link->env->config.outage_limit, *waited = &peer->contact.unconnected_for;

	/* A peer that does not answer at all is the outage limit's to give up. */
	if (peer->contact.outage)
		elapsed = 0;
	if (*waited <= limit && *waited + elapsed > limit)
		sl_error(link->env,
		         "atomics to %s fail: no queue pair to it could be made in %.1f s; check "
		         "the job's memory and 'ulimit -l' at both ends, or set SLUICE_ATOMICS=cpu",
		         peer->name, (double)limit / SL_SECOND);
	*waited += elapsed;
	peer->contact.needs_lanes = false;
}

/* Only a lane can tell a stopped peer from a dead one, so while every peer can have one, a contact
 * that lasts gets it unasked. */
static void watch_datagrams(struct sl_link *link, struct sl_peer *peer, bool silent,
                            uint64_t elapsed)
{
	struct sl_contact *contact = &peer->contact;

	if (contact->seen && !contact->refusals && link->network_peers <= link->connections)
		sl_pool_ask(link, peer, SL_CLAIM_SPARE);
	contact->seen = true;
	if (silent && !contact->outage && !peer->datagrams.tries &&
	    link->cm.fresh_probes++ >= FRESH_PROBES_PER_TICK) {
		link->cm.next_to_probe = link->cm.next_to_probe ? link->cm.next_to_probe : peer;
		return;
	}
	if (silent)
		sl_datagrams_seek(link, peer, !peer->granted);
	else if (peer->datagrams.pair.port == SL_STREAM_PORT && link->ticks % RETURN_TICKS == 0 &&
	         sl_pairing_is_conceivable(link, peer))
		sl_pairing_broadcast(link, peer, SL_HANDSHAKE_PROBE, false);
	if (silent || peer->datagrams.tries)
		watch_outage(link, peer, elapsed);
	else
		contact->outage = 0;
}

const char *sl_connection_obstacle(const struct sl_link *link, const struct sl_peer *peer,
                                   bool one_sided)
{
	if (peer->away || link->paused)
		return "a connection: one of the two has paused; resume it and pass on its new "
		       "address";
	if (one_sided && peer->connection && peer->connection->failback.without_first_port)
		return "a rail to its first port, which SLUICE_ATOMICS=adapter needs";
	if (peer->datagrams.tries > 1)
		return "an acknowledgement: the peer is stopped, or no rail reaches it";
	if (!peer->up || (one_sided && sl_connection_state(peer) == SL_EXTENDING))
		return "a connection: the peer is stopped, or no rail reaches it";
	return NULL;
}

/* What the peer's sends wait for, or NULL; `mark` changes whenever they get further. */
static const char *obstacle(const struct sl_link *link, const struct sl_peer *peer, uint32_t *mark)
{
	bool queued = !sl_backlog_empty(&peer->backlog) || peer->delivery.refused ||
	              peer->delivery.unconfirmed > peer->rndv.unmatched ||
	              !sl_list_empty(&peer->rndv.queue);
	const char *cause = sl_connection_obstacle(link, peer, false);
	uint32_t waiting = 0;

	*mark = peer->credits.spent.both + peer->credits.returned.both + peer->up;
	sl_peer_each_path (path, peer, SL_FOR_MESSAGES) {
		waiting += path->waiting_count;
		*mark += (path->waiting_count ? path->lane->completed : 0) + (uint32_t)path->load;
	}
	if (!queued && !waiting && sl_list_empty(&peer->backlog.parked) && !peer->rndv.unmatched &&
	    (!cause || !peer->held_count))
		return NULL;
	if (cause)
		return cause;
	if (waiting)
		return "send-queue slots: the adapter is not completing work; check the link";
	if (!sl_list_empty(&peer->backlog.parked))
		return "the cap on messages: the peer holds SLUICE_UNEXPECTED_MESSAGES unmatched "
		       "ones; post receives there earlier, or raise it";
	if (queued && peer->pool->free_count <= SL_VBUF_RESERVE && !sl_list_empty(&peer->due))
		return "a vbuf: other peers hold them all; raise SLUICE_VBUF_MAX or 'ulimit -l'";
	if (queued)
		return "credits: the peer is not taking packets; it may be stopped";
	*mark = peer->rndv.matched;
	if (peer->full)
		return "the memory cap: the peer holds SLUICE_UNEXPECTED_MAX of unmatched "
		       "messages; post receives there earlier, or raise it";
	return "a match: the peer has posted no receive for them";
}

const char *sl_connection_send_obstacle(const struct sl_link *link, const struct sl_peer *peer)
{
	uint32_t mark;

	return peer->self || peer->status ? NULL : obstacle(link, peer, &mark);
}

/* A paused process holds nothing that could show its death. */
static void watch_pause(struct sl_link *link, struct sl_peer *peer, uint64_t elapsed)
{
	const struct sl_config *config = &link->env->config;
	uint64_t limit = sl_config_or(config->pause_limit, 10 * config->outage_limit);
	uint32_t mark;
	bool awaited = peer->delivery.awaited || peer->delivery.arriving || peer->rndv.transfers ||
	               obstacle(link, peer, &mark);

	link->cm.has_paused_peer = true;
	peer->delivery.awaited = false;
	peer->contact.paused_for += awaited ? elapsed : 0;
	if (peer->contact.probe_paused)
		sl_pairing_broadcast(link, peer, SL_HANDSHAKE_PROBE, false);
	if (awaited && peer->contact.paused_for >= limit)
		sl_peer_lose(
			link, peer, -1, -ECONNRESET,
			"it has paused, and operations have waited %.1f s for it; if it lives, "
			"resume it and pass on its new address sooner, or raise "
			"SLUICE_PAUSE_LIMIT",
			(double)limit / SL_SECOND);
}

static void watch_stall(struct sl_link *link, struct sl_peer *peer, uint64_t elapsed)
{
	struct sl_contact *contact = &peer->contact;
	uint64_t limit = link->env->config.stall_warning, before = contact->stalled_for;
	uint32_t mark;
	const char *cause = obstacle(link, peer, &mark);

	peer->delivery.refused = false;
	contact->stalled_for = cause && mark == contact->stall_mark ? before + elapsed : 0;
	contact->stall_mark = mark;
	if (before < limit && contact->stalled_for >= limit)
		sl_warn(link->env, "sends to peer %s have waited %.1f s for %s", sl_peer_name(peer),
		        (double)contact->stalled_for / SL_SECOND, cause);
}

static void watch_peer(struct sl_link *link, struct sl_peer *peer, uint64_t elapsed)
{
	bool lossy = sl_peer_can(peer, SL_CAP_FAILOVER),
	     silent = watch_silence(link, peer, elapsed);

	if (peer->status)
		return;
	if (!peer->self)
		watch_stall(link, peer, elapsed);
	if (peer->contact.needs_lanes)
		watch_need(link, peer, elapsed);
	switch (sl_connection_state(peer)) {
	case SL_CLOSED:
		if (peer->away && !link->paused)
			watch_pause(link, peer, elapsed);
		else if (peer->wanted)
			sl_connect_start(link, peer);
		break;
	case SL_DATAGRAMS:
	case SL_ASKING:
		watch_datagrams(link, peer, silent, elapsed);
		break;
	case SL_PROBING:
	case SL_CALLING:
	case SL_ANSWERING:
		if (lossy)
			watch_outage(link, peer, elapsed);
		break;
	case SL_UP:
	case SL_EXTENDING:
		/* The last few packets of a burst are acknowledged here, which frees their vbufs.
		 */
		if (sl_credits_owed(&peer->credits))
			sl_link_owe(link, peer);
		if (silent)
			sl_watch_probe(link, peer);
		if (lossy && sl_peer_can_send(link, peer)) {
			watch_added_lanes(link, peer, elapsed);
			sl_failback_tick(link, peer, elapsed);
		}
		break;
	case SL_LOOPBACK:
		sl_failback_tick(link, peer, elapsed);
		break;
	case SL_LEAVING:
		break;
	}
}

static void tick(struct sl_link *link, uint64_t now)
{
	/* Time that this process spent stopped is not held against its peers. */
	uint64_t elapsed = SL_MIN(now - link->cm.last_tick, 5 * SL_TICK);

	link->cm.last_tick = now;
	link->cm.reclaimed = false;
	link->datagram_ticks -= link->datagram_ticks > 0;
	link->stream_datagrams &= link->datagram_ticks > 0;
	link->oversubscribed = sl_link_oversubscribed(link, false);
	for (unsigned id = 0; id < SL_DEVICE_COUNT; id++)
		sl_vbuf_pool_retry(&link->pools[id]);
	/* Polls look only for signalled completions, and an unsignalled post that fails has one
	 * too. */
	for (unsigned i = 0; i < link->port_count; i++)
		if (link->rails[i]->cq_room != link->rails[i]->cq_depth)
			sl_sendq_complete(link, link->rails[i]);
	sl_rings_tick(link);
	link->cm.fresh_probes = 0;
	link->cm.next_to_probe = NULL;
	sl_list_each (node, &link->watched)
		watch_peer(link, SL_OWNER(node, struct sl_peer, watch), elapsed);
	if (link->cm.next_to_probe)
		sl_list_rotate(&link->watched, &link->cm.next_to_probe->watch);
	sl_census_probe_idle(link);
	link->busy = true;
}

/* One that is tried again goes to the end of the list, and is met once more with its new time. */
static void repeat_handshakes(struct sl_link *link, uint64_t now)
{
	link->cm.next_retry = SL_NEVER;
	sl_list_each_safe (node, &link->cm.timed) {
		struct sl_connection *connection = SL_OWNER(node, struct sl_connection, timer);

		if (now < connection->retry_at) {
			link->cm.next_retry = SL_MIN(link->cm.next_retry, connection->retry_at);
			continue;
		}
		sl_connection_release(link, connection);
		sl_connection_on_timeout(link, connection->peer);
	}
}

void sl_cm_control(struct sl_link *link)
{
	uint32_t ports = link->port_count;
	uint64_t now;

	if (link->cm.has_goodbyes)
		sl_disconnect_take_goodbyes(link);
	sl_link_add_ports(link);
	if (link->port_count != ports)
		sl_failover_seek_anew(link);
	for (unsigned port = 0; port < link->port_count; port++)
		sl_failover_take_events(link, link->rails[port]);
	if (sl_link_stream(link))
		sl_failover_take_events(link, sl_link_stream(link));
	now = sl_now(link->env);
	if (now >= link->cm.last_tick + SL_TICK)
		tick(link, now);
	if (now >= link->cm.next_retry)
		repeat_handshakes(link, now);
	if (now >= link->next_resend)
		sl_datagrams_resend(link, now);
	atomic_store(&link->deadline, SL_MIN(link->cm.last_tick + SL_TICK,
	                                     SL_MIN(link->cm.next_retry, link->next_resend)));
}
