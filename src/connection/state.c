/* state.c: a connection's state machine, and the file that handles each event in each state.
 * docs/architecture.md has the diagram.
 */
#include "connection/internal.h"

#define FIRST_RETRY (20 * SL_MILLISECOND)
#define RETRY_GRAINS 16
#define LONGEST_RETRY (400 * SL_MILLISECOND)

#define TO(state) (1U << SL_##state)
/* From anywhere: a fault or a resume, a HELLO, our own leaving, and the peer's pause or end. */
#define ANEW (TO(PROBING) | TO(ANSWERING) | TO(LEAVING) | TO(CLOSED))

static const unsigned steps[] = {
	[SL_CLOSED] = ANEW | TO(CALLING) | TO(LOOPBACK),
	[SL_PROBING] = ANEW | TO(CALLING),
	[SL_CALLING] = ANEW | TO(UP),
	[SL_ANSWERING] = ANEW | TO(UP),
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
	connection->wanted = 1;
	sl_list_init_all(&connection->timer, &connection->quiescing);
	peer->connection = connection;
	return peer->wanted = true;
}

void sl_connection_enter(struct sl_link *link, struct sl_peer *peer, enum sl_connection_state state)
{
	struct sl_connection *connection = peer->connection;

	if (!connection)
		return;
	link->cm.strayed |= !(steps[connection->state] & 1U << state);
	connection->state = (uint8_t)state;
	connection->tries = 0;
	sl_list_remove(&connection->timer);
	peer->up = state == SL_UP || state == SL_EXTENDING;
	if (!peer->up)
		sl_list_remove(&connection->quiescing);
	if (state == SL_CLOSED) {
		sl_free(link->env, connection);
		peer->connection = NULL;
	}
}

/* The jitter spreads out a crowd that lost its datagrams together. The grain bounds how often the
 * waiting connections are gone through, however many they are. */
void sl_connection_retry_later(struct sl_link *link, struct sl_peer *peer)
{
	struct sl_connection *connection = peer->connection;
	uint64_t delay = SL_MIN(FIRST_RETRY << SL_MIN(connection->tries, 8), LONGEST_RETRY);
	uint64_t at = sl_now(link->env) + delay + sl_random(link->env) % (delay / 2);

	/* It never stands still, since it also picks a rail. */
	connection->tries = connection->tries < UINT8_MAX ? connection->tries + 1 : UINT8_MAX / 2;
	connection->retry_at = at - at % (delay / RETRY_GRAINS);
	link->cm.next_retry = SL_MIN(link->cm.next_retry, connection->retry_at);
	sl_list_append_once(&link->cm.timed, &connection->timer);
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

void sl_connection_on_handshake(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair,
                                const struct sl_handshake *handshake)
{
	enum sl_connection_state state = sl_connection_state(peer);
	bool current = handshake->epoch == peer->epoch, lossy = sl_peer_can(peer, SL_CAP_FAILOVER);
	bool quiet = peer->up && lossy && current && handshake->flags & SL_HANDSHAKE_QUIET;

	if (handshake->type >= SL_HANDSHAKE_PAUSE || peer->status ||
	    (link->cm.leaving && (lossy || link->cm.leaving == SL_HANDSHAKE_BYE))) {
		sl_disconnect_on_handshake(link, peer, pair, handshake);
		return;
	}
	switch (handshake->type) {
	case SL_HANDSHAKE_PROBE:
		if (quiet)
			sl_failback_send_when_quiet(link, peer, SL_HANDSHAKE_ECHO, pair);
		else
			sl_handshake_send(link, peer, SL_HANDSHAKE_ECHO, pair);
		break;
	case SL_HANDSHAKE_ECHO:
		if (lossy && peer->up)
			sl_failback_on_echo(link, peer, pair, quiet);
		else if (state == SL_PROBING)
			sl_connect_on_echo(link, peer, pair);
		break;
	case SL_HANDSHAKE_HELLO:
		sl_connect_on_hello(link, peer, handshake);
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
		if (current && sl_peer_can_send(link, peer) && sl_peer_can(peer, SL_CAP_RDMA))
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
	if (peer->wanted && !peer->connection)
		sl_connect_start(link, peer);
}
