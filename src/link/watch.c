/* watch.c: the slow work: device events, repeated handshakes, and a periodic look at each peer. */
#include <errno.h>
#include <inttypes.h>

#include "link/internal.h"
#include "link/receive.h"

#define TICK (200 * SL_MILLISECOND)
/* The rest of a flood of datagrams waits this long, in which the caller gets on with its work. */
#define AFTER_FLOOD SL_MILLISECOND
#define LOCAL_PROBE_PERIOD (400 * SL_MILLISECOND)

static void fail_port(struct sl_link *link, unsigned port, const char *cause)
{
	sl_link_each_peer (peer, link) {
		for (unsigned i = 0; sl_peer_can(peer, SL_CAP_FAILOVER) && i < peer->path_count;
		     i++)
			if (peer->paths[i].port == port)
				sl_path_fault(link, &peer->paths[i], cause);
	}
}

/* A port that was down at first contact was never lost, so the search may have grown rare. */
static void seek_anew(struct sl_link *link)
{
	sl_link_each_peer (peer, link) {
		peer->search.due_in = 0;
		peer->search.period = SL_SECOND;
	}
}

static void take_events(struct sl_link *link, struct sl_rail *rail)
{
	struct sl_rail_event event;

	while (rail->ops->next_event && rail->ops->next_event(rail, &event)) {
		if (event.kind == SL_LANE_FAILED) {
			sl_path_fault(link, event.lane->owner, event.cause);
			continue;
		}
		sl_info(link->env, "%s: %s", rail->label, event.cause ? event.cause : "changed");
		if (event.kind != SL_RAIL_UP)
			fail_port(link, rail->port, event.cause);
		else
			seek_anew(link);
	}
}

static void watch_outage(struct sl_link *link, struct sl_peer *peer, uint64_t elapsed)
{
	uint64_t limit = link->env->config.outage_limit;

	peer->outage += elapsed;
	if (peer->outage < limit)
		return;
	sl_peer_lose(
		link, peer, SL_MAX(peer->fault_port, 0), -ECONNRESET,
		"%s, and no rail has reached it for %.1f s; it has died or is cut off: look for "
		"that rank's own error, test the link with sluice-perf, or raise "
		"SLUICE_OUTAGE_LIMIT",
		peer->fault ? peer->fault : "it does not answer", (double)limit / SL_SECOND);
}

static void watch_liveness(struct sl_link *link, struct sl_peer *peer, uint64_t elapsed)
{
	uint64_t period =
		SL_MIN(SL_MAX(link->env->config.outage_limit / 8, SL_SECOND), 4 * SL_SECOND);
	uint32_t mark = peer->credits.consumed.both + peer->credits.returned.both;
	int status;

	peer->silence = mark == peer->heard_mark ? peer->silence + elapsed : 0;
	peer->heard_mark = mark;
	if (peer->silence < (!sl_peer_can(peer, SL_CAP_FAILOVER) ? LOCAL_PROBE_PERIOD : period))
		return;
	peer->silence = 0;
	if (sl_peer_can(peer, SL_CAP_FAILOVER))
		sl_sendq_probe(link, peer->paths);
	else if ((status = sl_peer_lane(peer)->rail->ops->check_peer(sl_peer_lane(peer))) == -EPIPE)
		sl_peer_end(link, peer, -EPIPE);
	else if (status)
		sl_peer_lose(
			link, peer, 0, -ECONNRESET,
			"its process ended without closing; look for that rank's own error, or "
			"for the out-of-memory killer in the node's log");
}

/* What the peer's sends wait for, or NULL; `mark` changes whenever they get further. */
static const char *obstacle(const struct sl_link *link, const struct sl_peer *peer, uint32_t *mark)
{
	bool queued = !sl_backlog_empty(&peer->backlog) || peer->inject_blocked ||
	              peer->delivery.unconfirmed > peer->rndv.unmatched ||
	              !sl_list_empty(&peer->rndv.queue);
	uint32_t waiting = 0;

	*mark = peer->credits.spent.both + peer->credits.returned.both +
	        (peer->state == SL_PEER_UP);
	for (unsigned i = 0; i < peer->path_count; i++) {
		waiting += peer->paths[i].waiting_count;
		*mark += peer->paths[i].waiting_count ? peer->paths[i].lane->completed : 0;
		*mark += (uint32_t)peer->paths[i].load;
	}
	if (!queued && !waiting && sl_list_empty(&peer->backlog.parked) && !peer->rndv.unmatched &&
	    (peer->paths || !peer->held_count))
		return NULL;
	if (peer->away || link->paused)
		return "a connection: one of the two has paused; resume it and pass on its new "
		       "address";
	if (peer->state != SL_PEER_UP)
		return "a connection: the peer is stopped, or no rail reaches it";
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

	link->has_paused_peer = true;
	peer->delivery.awaited = false;
	peer->outage += awaited ? elapsed : 0;
	if (peer->seeking)
		sl_pairing_broadcast(link, peer, SL_HANDSHAKE_PROBE, false);
	if (awaited && peer->outage >= limit)
		sl_peer_lose(
			link, peer, -1, -ECONNRESET,
			"it has paused, and operations have waited %.1f s for it; if it lives, "
			"resume it and pass on its new address sooner, or raise "
			"SLUICE_PAUSE_LIMIT",
			(double)limit / SL_SECOND);
}

static void watch_stall(struct sl_link *link, struct sl_peer *peer, uint64_t elapsed)
{
	uint64_t limit = link->env->config.stall_warning;
	uint32_t mark;
	const char *cause = obstacle(link, peer, &mark);

	peer->inject_blocked = false;
	if (!cause || mark != peer->stuck_mark) {
		peer->stuck_mark = mark;
		peer->stuck = 0;
		peer->told_stuck = false;
		return;
	}
	peer->stuck += elapsed;
	if (!limit || peer->stuck < limit || peer->told_stuck)
		return;
	peer->told_stuck = true;
	sl_warn(link->env, "sends to peer %s have waited %.1f s for %s", sl_peer_name(peer),
	        (double)peer->stuck / SL_SECOND, cause);
}

static void watch_peer(struct sl_link *link, struct sl_peer *peer, uint64_t elapsed)
{
	if (peer->state == SL_PEER_SELF)
		sl_widen_watch(link, peer, elapsed);
	if (peer->status || peer->state == SL_PEER_SELF)
		return;
	watch_stall(link, peer, elapsed);
	if (peer->state != SL_PEER_UP) {
		if (sl_peer_can(peer, SL_CAP_FAILOVER) && peer->state >= SL_PEER_PROBING &&
		    peer->state < SL_PEER_UP)
			watch_outage(link, peer, elapsed);
		else if (peer->away && !link->paused)
			watch_pause(link, peer, elapsed);
		return;
	}
	/* The last few packets of a burst are acknowledged here, which frees their vbufs. */
	if (sl_credits_owed(&peer->credits))
		sl_link_owe(link, peer);
	watch_liveness(link, peer, elapsed);
	if (sl_peer_can(peer, SL_CAP_FAILOVER) && sl_list_empty(&peer->trouble))
		sl_widen_watch(link, peer, elapsed);
}

static void tick(struct sl_link *link, uint64_t now)
{
	/* Time that this process spent stopped is not held against its peers. */
	uint64_t elapsed = SL_MIN(now - link->last_tick, 5 * TICK);

	link->last_tick = now;
	link->reclaimed = false;
	for (unsigned id = 0; id < SL_DEVICE_COUNT; id++)
		sl_vbuf_pool_retry(&link->pools[id]);
	/* Polls look only for signalled completions, and an unsignalled post that fails has one
	 * too. */
	for (unsigned i = 0; i < link->port_count; i++)
		if (link->rails[i]->cq_room != link->rails[i]->cq_depth)
			sl_sendq_complete(link, link->rails[i]);
	sl_list_each (node, &link->contacted)
		watch_peer(link, SL_OWNER(node, struct sl_peer, contacted), elapsed);
	link->busy = true;
}

static void repeat_handshakes(struct sl_link *link, uint64_t now)
{
	link->next_retry = SL_NEVER;
	sl_list_each_safe (node, &link->timed) {
		struct sl_peer *peer = SL_OWNER(node, struct sl_peer, timer);

		if (now >= peer->retry_at)
			sl_connect_retry(link, peer);
		if (!sl_list_empty(&peer->timer))
			link->next_retry = SL_MIN(link->next_retry, peer->retry_at);
	}
}

void sl_link_control(struct sl_link *link)
{
	struct sl_rail *rail;
	bool drained = true;
	uint64_t now;

	for (unsigned i = 0; (rail = sl_link_rail(link, i)); i++) {
		take_events(link, rail);
		drained &= sl_handshake_drain(link, rail);
	}
	now = sl_now(link->env);
	if (now >= link->last_tick + TICK)
		tick(link, now);
	if (now >= link->next_retry)
		repeat_handshakes(link, now);
	atomic_store(&link->deadline, SL_MIN(link->last_tick + TICK, link->next_retry));
	if (!drained)
		sl_link_wake_by(link, now + AFTER_FLOOD);
}
