/* state.c: a connection's state machine, and the file that handles each event in each state.
 * docs/architecture.md has the diagram.
 */
#include "connection/internal.h"

/* First handshakes on the network that are in flight at one time. Each counts until its first
 * timeout, so dead peers hold up no others for long. */
#define MOST_ADMITTED 32

#define TO(state) (1U << SL_##state)
/* From anywhere: a fault or a resume, a HELLO, our own leaving, and the peer's pause or end. */
#define ANEW (TO(PROBING) | TO(ANSWERING) | TO(LEAVING) | TO(CLOSED))

static const unsigned steps[] = {
	[SL_CLOSED] = ANEW | TO(CALLING) | TO(LOOPBACK),
	[SL_DATAGRAMS] = ANEW | TO(ASKING) | TO(DATAGRAMS),
	[SL_ASKING] = ANEW | TO(CALLING) | TO(DATAGRAMS),
	[SL_PROBING] = ANEW | TO(CALLING),
	[SL_CALLING] = ANEW | TO(UP) | TO(DATAGRAMS),
	[SL_ANSWERING] = ANEW | TO(UP) | TO(DATAGRAMS),
	[SL_UP] = ANEW | TO(CALLING) | TO(EXTENDING),
	[SL_EXTENDING] = ANEW | TO(CALLING) | TO(UP),
	[SL_LEAVING] = TO(LEAVING) | TO(CLOSED),
	[SL_LOOPBACK] = TO(CLOSED),
};

bool sl_connection_open(struct sl_link *link, struct sl_peer *peer)
{
	struct sl_connection *connection = peer->connection;

	if (connection || !(connection = sl_zalloc(link->env, sizeof(*connection))))
		return connection;
	connection->peer = peer;
	connection->state = sl_connection_state(peer);
	connection->wanted = 1;
	sl_list_init_all(&connection->timer, &connection->quiescing, &connection->pooled);
	peer->connection = connection;
	return peer->wanted = true;
}

void sl_connection_release(struct sl_link *link, struct sl_connection *connection)
{
	link->cm.admitted -= connection->admitted;
	link->busy |= connection->admitted;
	connection->admitted = false;
}

void sl_connection_enter(struct sl_link *link, struct sl_peer *peer, enum sl_connection_state state)
{
	struct sl_connection *connection = peer->connection;

	if (!connection)
		return;
	sl_peer_watch(link, peer);
	link->cm.strayed |= !(steps[connection->state] & 1U << state);
	connection->state = (uint8_t)state;
	connection->tries = 0;
	sl_list_remove(&connection->timer);
	peer->up = state == SL_UP || state == SL_EXTENDING || state == SL_DATAGRAMS ||
	           state == SL_ASKING;
	if (state != SL_UP && state != SL_EXTENDING)
		sl_list_remove(&connection->quiescing);
	if (state != SL_CALLING)
		sl_connection_release(link, connection);
	if (state == SL_CLOSED || state == SL_DATAGRAMS) {
		sl_pool_leave(link, connection);
		sl_free(link->env, connection);
		peer->connection = NULL;
	}
}

static void admit(struct sl_link *link, struct sl_connection *connection)
{
	connection->admitted = sl_peer_can(connection->peer, SL_CAP_FAILOVER);
	link->cm.admitted += connection->admitted;
	sl_connection_on_timeout(link, connection->peer);
}

void sl_connection_begin(struct sl_link *link, struct sl_peer *peer)
{
	if (link->cm.admitted < MOST_ADMITTED || !sl_peer_can(peer, SL_CAP_FAILOVER))
		admit(link, peer->connection);
	else
		sl_list_append(&link->cm.queued, &peer->connection->timer);
}

bool sl_connections_admit(struct sl_link *link)
{
	while (link->cm.admitted < MOST_ADMITTED && !sl_list_empty(&link->cm.queued))
		admit(link, SL_OWNER(sl_list_pop(&link->cm.queued), struct sl_connection, timer));
	return link->cm.admitted < MOST_ADMITTED;
}

void sl_connection_retry_later(struct sl_link *link, struct sl_peer *peer)
{
	struct sl_connection *connection = peer->connection;

	connection->retry_at = sl_link_backoff(link, connection->tries, SL_LONGEST_RETRY);
	/* It never stands still, since it also picks a rail. */
	connection->tries = connection->tries < UINT8_MAX ? connection->tries + 1 : UINT8_MAX / 2;
	link->cm.next_retry = SL_MIN(link->cm.next_retry, connection->retry_at);
	sl_list_remove(&connection->timer);
	sl_list_append(&link->cm.timed, &connection->timer);
	sl_link_wake_by(link, connection->retry_at);
}

void sl_connection_on_timeout(struct sl_link *link, struct sl_peer *peer)
{
	enum sl_connection_state state = sl_connection_state(peer);

	if (state == SL_LEAVING)
		sl_disconnect_on_timeout(link, peer);
	else if (state == SL_EXTENDING)
		sl_extend(link, peer);
	else if (state != SL_CLOSED)
		sl_connect_on_timeout(link, peer);
}

static void on_echo(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair, unsigned flags)
{
	enum sl_connection_state state = sl_connection_state(peer);

	if (sl_peer_on_datagrams(peer))
		sl_datagrams_on_echo(link, peer, pair);
	if (state == SL_PROBING || state == SL_ASKING)
		sl_connect_on_echo(link, peer, pair, !(flags & SL_HANDSHAKE_NO_ROOM));
	else if (sl_peer_can(peer, SL_CAP_FAILOVER) && (state == SL_UP || state == SL_EXTENDING))
		sl_failback_on_echo(link, peer, pair, flags & SL_HANDSHAKE_QUIET);
}

void sl_connection_on_handshake(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair,
                                const struct sl_handshake *handshake)
{
	enum sl_connection_state state = sl_connection_state(peer);
	bool current = handshake->epoch == peer->epoch, lossy = sl_peer_can(peer, SL_CAP_FAILOVER);
	bool has_lanes = current && (state == SL_UP || state == SL_EXTENDING);
	unsigned flags =
		handshake->flags & (has_lanes && lossy ? ~0U : ~(unsigned)SL_HANDSHAKE_QUIET);

	if (handshake->type >= SL_HANDSHAKE_PAUSE) {
		sl_disconnect_on_handshake(link, peer, pair, handshake);
		return;
	}
	if (sl_disconnect_turn_away(link, peer, pair))
		return;
	switch (handshake->type) {
	case SL_HANDSHAKE_PROBE:
		if (flags & SL_HANDSHAKE_QUIET)
			sl_failback_send_when_quiet(link, peer, SL_HANDSHAKE_ECHO, pair);
		else
			sl_handshake_send(link, peer,
			                  SL_HANDSHAKE_ECHO |
			                          (sl_pool_has_room(link, peer, handshake->claim)
			                                   ? 0
			                                   : SL_WITH_NO_ROOM),
			                  pair);
		break;
	case SL_HANDSHAKE_ECHO:
		on_echo(link, peer, pair, flags);
		break;
	case SL_HANDSHAKE_HELLO:
		sl_connect_on_hello(link, peer, pair, handshake);
		break;
	case SL_HANDSHAKE_ACCEPT:
		if (current && (state == SL_CALLING || peer->up))
			sl_connect_on_accept(link, peer, handshake);
		break;
	case SL_HANDSHAKE_READY:
		if (current && state == SL_ANSWERING)
			sl_connect_on_ready(link, peer, handshake);
		break;
	case SL_HANDSHAKE_EXTEND:
	case SL_HANDSHAKE_EXTENDED:
		if (has_lanes && sl_peer_can_send(link, peer) && sl_peer_can(peer, SL_CAP_RDMA))
			sl_extend_on_handshake(link, peer, pair, handshake);
		break;
	case SL_HANDSHAKE_CLOSING:
		peer->contact.closing = true;
		break;
	default:
		link->cm.woken = true;
		if (link->closing)
			sl_handshake_send(link, peer, SL_HANDSHAKE_CLOSING, pair);
		if (sl_credits_owed(&peer->credits))
			sl_link_owe(link, peer);
	}
	/* It has resumed; if it never calls, the outage limit must still end the wait. */
	if (peer->wanted && sl_connection_state(peer) == SL_CLOSED)
		sl_connect_start(link, peer);
}
