/* disconnect.c: how a connection ends: by closing, by pausing, or by the loss of the peer. */
#include "connection/internal.h"

/* About two seconds. The peer's answer may be lost, and the peer gone by the next try. */
#define LEAVING_TRIES 7

/* Returns whether the datagram cannot be lost any more. */
static bool tell(struct sl_link *link, struct sl_peer *peer, unsigned type)
{
	if (!sl_peer_can(peer, SL_CAP_FAILOVER))
		return sl_handshake_send(link, peer, type, (struct sl_pair){ 0 }) != -EAGAIN;
	sl_pairing_broadcast(link, peer, type, false);
	return false;
}

void sl_connection_forget(struct sl_link *link, struct sl_peer *peer)
{
	if (peer->status != -EPIPE && peer->status != -ECONNRESET)
		tell(link, peer, SL_HANDSHAKE_REJECT);
	sl_connection_enter(link, peer, SL_CLOSED);
}

static void drop(struct sl_link *link, struct sl_peer *peer)
{
	sl_paths_close(link, peer);
	sl_connection_enter(link, peer, SL_CLOSED);
	if (link->cm.leaving == SL_HANDSHAKE_BYE)
		sl_peer_end(link, peer, -EPIPE);
}

void sl_disconnect_on_timeout(struct sl_link *link, struct sl_peer *peer)
{
	if (peer->connection->tries == LEAVING_TRIES || peer->away ||
	    (sl_peer_can(peer, SL_CAP_FAILOVER) && !sl_link_has_ports(link)) ||
	    tell(link, peer, link->cm.leaving))
		drop(link, peer);
	else
		sl_connection_retry_later(link, peer);
}

void sl_disconnect_leave(struct sl_link *link, struct sl_peer *peer)
{
	peer->direct_limit = 0;
	if (peer->status ||
	    (!sl_peer_can(peer, SL_CAP_FAILOVER) && link->cm.leaving == SL_HANDSHAKE_PAUSE))
		return;
	if (peer->self || !sl_connection_open(link, peer)) {
		/* Without a timer all its tries go at once, after its lanes are closed. */
		sl_paths_close(link, peer);
		for (unsigned i = 0; !peer->self && i < LEAVING_TRIES; i++)
			if (tell(link, peer, link->cm.leaving))
				break;
		peer->wanted = true;
		drop(link, peer);
		return;
	}
	sl_paths_close(link, peer);
	sl_pool_leave(link, peer->connection);
	sl_connection_enter(link, peer, SL_LEAVING);
	sl_connection_begin(link, peer);
}

void sl_cm_leave(struct sl_link *link, enum sl_handshake_type type)
{
	link->cm.leaving = (uint8_t)type;
	link->paused |= type == SL_HANDSHAKE_PAUSE;
	sl_link_each_peer (peer, link)
		sl_disconnect_leave(link, peer);
	sl_cm_start_sweep(link);
	sl_cm_sweep(link);
}

bool sl_cm_has_left(const struct sl_link *link)
{
	if (!sl_list_empty(&link->cm.queued) || link->cm.sweep < link->cm.sweep_end)
		return false;
	sl_list_each (node, &link->cm.timed)
		if (sl_connection_state(SL_OWNER(node, struct sl_connection, timer)->peer) ==
		    SL_LEAVING)
			return false;
	return true;
}

void sl_cm_suspend(struct sl_link *link)
{
	sl_link_close_ports(link);
	sl_link_each_peer (peer, link)
		if (sl_connection_state(peer) == SL_LEAVING)
			sl_disconnect_on_timeout(link, peer);
	sl_cm_sweep(link);
}

void sl_cm_resume(struct sl_link *link)
{
	link->incarnation++;
	link->paused = false;
	link->cm.leaving = 0;
	sl_link_each_peer (peer, link) {
		peer->contact.paused_for = 0;
		if (peer->up)
			sl_peer_make_ready(link, peer);
	}
	sl_cm_start_sweep(link);
	sl_cm_sweep(link);
}

static void on_leaving(struct sl_link *link, struct sl_peer *peer,
                       const struct sl_handshake *handshake)
{
	if (peer->status || !sl_link_take_ack(link, peer, handshake->consumed))
		return;
	if (handshake->type == SL_HANDSHAKE_BYE && sl_peer_can(peer, SL_CAP_FAILOVER) &&
	    sl_peer_first_path(peer)) {
		peer->contact.said_goodbye = link->cm.has_goodbyes = true;
		sl_peer_watch(link, peer);
		sl_link_wake_by(link, sl_now(link->env));
	} else if (handshake->type == SL_HANDSHAKE_BYE) {
		sl_peer_end(link, peer, -EPIPE);
	} else if (sl_peer_can(peer, SL_CAP_FAILOVER)) {
		if (!peer->away)
			peer->contact.paused_for = 0;
		peer->away = peer->wanted = true;
		peer->contact.probe_paused = false;
		drop(link, peer);
	}
}

void sl_disconnect_take_goodbyes(struct sl_link *link)
{
	link->cm.has_goodbyes = false;
	sl_list_each_safe (node, &link->watched) {
		struct sl_peer *peer = SL_OWNER(node, struct sl_peer, watch);

		if (peer->contact.said_goodbye && !peer->status)
			sl_peer_end(link, peer, -EPIPE);
	}
}

void sl_disconnect_on_handshake(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair,
                                const struct sl_handshake *handshake)
{
	switch (handshake->type) {
	case SL_HANDSHAKE_PAUSE:
	case SL_HANDSHAKE_BYE:
		on_leaving(link, peer, handshake);
		if (sl_peer_can(peer, SL_CAP_FAILOVER))
			sl_handshake_send(link, peer, SL_HANDSHAKE_NOTED, pair);
		break;
	case SL_HANDSHAKE_NOTED:
		/* A peer that closes while we are paused cannot acknowledge anything later. */
		if (sl_connection_state(peer) == SL_LEAVING &&
		    sl_link_take_ack(link, peer, handshake->consumed))
			drop(link, peer);
		break;
	case SL_HANDSHAKE_REJECT:
		sl_peer_lose(link, peer, pair.port, -ECONNRESET,
		             "it has given this process up; its own message says why");
		break;
	default:
		break;
	}
}

bool sl_disconnect_turn_away(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair)
{
	uint8_t leaving = link->cm.leaving;

	if (!peer->status &&
	    !(leaving && (sl_peer_can(peer, SL_CAP_FAILOVER) || leaving == SL_HANDSHAKE_BYE)))
		return false;
	if (!peer->status && (!peer->wanted || peer->up))
		sl_disconnect_leave(link, peer);
	else if (peer->status && peer->status != -EPIPE)
		sl_handshake_send(link, peer, SL_HANDSHAKE_REJECT, pair);
	else if (leaving)
		sl_handshake_send(link, peer, leaving, pair);
	return true;
}

static bool has_undelivered(const struct sl_peer *peer, bool everything)
{
	if (peer->status || peer->self || (!everything && peer->away))
		return false;
	if (!sl_credits_all_returned(&peer->credits) || peer->rndv.transfers > peer->rndv.unmatched)
		return true;
	return everything &&
	       (peer->rndv.unmatched || peer->delivery.unconfirmed ||
	        !sl_list_empty(&peer->backlog.parked) || !sl_backlog_empty(&peer->backlog));
}

struct sl_peer *sl_cm_undelivered(struct sl_link *link, bool everything, bool wake)
{
	struct sl_peer *found = NULL;

	sl_link_each_peer (peer, link) {
		if (!has_undelivered(peer, everything))
			continue;
		found = peer;
		if (!wake)
			break;
		sl_connection_wake(link, peer);
	}
	/* The next search starts here, and so does not pass the finished peers again. */
	if (found)
		sl_list_rotate(&link->contacted, &found->contacted);
	return found;
}

bool sl_cm_may_yet_deliver(const struct sl_link *link)
{
	sl_link_each_peer (peer, link)
		if (has_undelivered(peer, true) && !peer->contact.closing)
			return !link->paused;
	return false;
}
