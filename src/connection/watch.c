/* watch.c: the slow work: device events, repeated handshakes, and a periodic look at each peer. */
#include "connection/internal.h"

#define TICK (200 * SL_MILLISECOND)
/* The rest of a flood of datagrams waits this long, in which the caller gets on with its work. */
#define AFTER_FLOOD SL_MILLISECOND
#define LOCAL_PROBE_PERIOD (400 * SL_MILLISECOND)

static void watch_outage(struct sl_link *link, struct sl_peer *peer, uint64_t elapsed)
{
	struct sl_connection *connection = peer->connection;
	uint64_t limit = link->env->config.outage_limit;

	connection->outage += elapsed;
	if (connection->outage >= limit)
		sl_peer_lose(link, peer, connection->fault_port, -ECONNRESET,
		             "%s, and no rail has reached it for %.1f s; it has died or is cut "
		             "off: look for that rank's own error, test the link with sluice-perf, "
		             "or raise SLUICE_OUTAGE_LIMIT",
		             connection->fault ? connection->fault : "it does not answer",
		             (double)limit / SL_SECOND);
}

/* Only this end's own failures count: a peer that does not answer may be stopped. */
static void watch_added_lanes(struct sl_link *link, struct sl_peer *peer, uint64_t elapsed)
{
	struct sl_connection *connection = peer->connection;
	bool failing = connection->refused || connection->opened < connection->wanted;

	connection->without_lanes = failing ? connection->without_lanes + elapsed : 0;
	if (failing && connection->without_lanes >= link->env->config.outage_limit)
		sl_peer_lose(link, peer, 0, -EHOSTUNREACH,
		             "no queue pair for one-sided operations could be made in %.1f s; "
		             "check the job's memory and 'ulimit -l'",
		             (double)connection->without_lanes / SL_SECOND);
}

static void watch_liveness(struct sl_link *link, struct sl_peer *peer, uint64_t elapsed)
{
	uint64_t period =
		SL_MIN(SL_MAX(link->env->config.outage_limit / 8, SL_SECOND), 4 * SL_SECOND);
	struct sl_connection *connection = peer->connection;
	uint32_t mark = peer->credits.consumed.both + peer->credits.returned.both;
	int status;

	connection->silence = mark == connection->heard_mark ? connection->silence + elapsed : 0;
	connection->heard_mark = mark;
	if (connection->silence <
	    (!sl_peer_can(peer, SL_CAP_FAILOVER) ? LOCAL_PROBE_PERIOD : period))
		return;
	connection->silence = 0;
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

const char *sl_connection_obstacle(const struct sl_link *link, const struct sl_peer *peer,
                                   bool one_sided)
{
	if (peer->away || link->paused)
		return "a connection: one of the two has paused; resume it and pass on its new "
		       "address";
	if (one_sided && peer->connection && peer->connection->failback.without_first_port)
		return "a rail to its first port, which SLUICE_ATOMICS=adapter needs";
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
	    (sl_peer_first_path(peer) || !peer->held_count))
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
		       "messages; "
		       "post receives there earlier, or raise it";
	return "a match: the peer has posted no receive for them";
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
	bool lossy = sl_peer_can(peer, SL_CAP_FAILOVER);

	if (peer->status)
		return;
	if (!peer->self)
		watch_stall(link, peer, elapsed);
	switch (sl_connection_state(peer)) {
	case SL_CLOSED:
		if (peer->away && !link->paused)
			watch_pause(link, peer, elapsed);
		else if (peer->wanted)
			sl_connect_start(link, peer);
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
		watch_liveness(link, peer, elapsed);
		watch_added_lanes(link, peer, elapsed);
		if (lossy && sl_peer_can_send(link, peer))
			sl_failback_tick(link, peer, elapsed);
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
	uint64_t elapsed = SL_MIN(now - link->cm.last_tick, 5 * TICK);

	link->cm.last_tick = now;
	link->cm.reclaimed = false;
	link->oversubscribed = sl_link_oversubscribed(link, false);
	for (unsigned id = 0; id < SL_DEVICE_COUNT; id++)
		sl_vbuf_pool_retry(&link->pools[id]);
	/* Polls look only for signalled completions, and an unsignalled post that fails has one
	 * too. */
	for (unsigned i = 0; i < link->port_count; i++)
		if (link->rails[i]->cq_room != link->rails[i]->cq_depth)
			sl_sendq_complete(link, link->rails[i]);
	sl_link_each_peer (peer, link)
		watch_peer(link, peer, elapsed);
	link->busy = true;
}

static void repeat_handshakes(struct sl_link *link, uint64_t now)
{
	link->cm.next_retry = SL_NEVER;
	sl_list_each_safe (node, &link->cm.timed) {
		const struct sl_connection *connection =
			SL_OWNER(node, struct sl_connection, timer);

		if (now >= connection->retry_at)
			sl_connection_on_timeout(link, connection->peer);
		else
			link->cm.next_retry = SL_MIN(link->cm.next_retry, connection->retry_at);
	}
}

void sl_cm_control(struct sl_link *link)
{
	struct sl_rail *rail;
	bool drained = true;
	uint64_t now;

	for (unsigned i = 0; (rail = sl_link_rail(link, i)); i++) {
		sl_failover_take_events(link, rail);
		drained &= sl_handshake_drain(link, rail);
	}
	now = sl_now(link->env);
	if (now >= link->cm.last_tick + TICK)
		tick(link, now);
	if (now >= link->cm.next_retry)
		repeat_handshakes(link, now);
	atomic_store(&link->deadline, SL_MIN(link->cm.last_tick + TICK, link->cm.next_retry));
	if (!drained)
		sl_link_wake_by(link, now + AFTER_FLOOD);
}
