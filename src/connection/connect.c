/* connect.c: the handshake that builds a connection, first or again.
 *
 * Each side closes its old lanes, or stops taking datagrams, before it says what it has consumed. A
 * connection with no lanes is made the same way, and its packets then go as datagrams. When both
 * call in one epoch, the call of the lower endpoint id stands. Without SL_CAP_FAILOVER there are no
 * ports to probe.
 */
#include "connection/internal.h"
#include "link/send.h"

#define TRIES_PER_ATTEMPT 6U
/* Rounds of silence after which unlikely pairs of ports are probed too. */
#define TRIES_OF_LIKELY_PAIRS 8U
/* Packets flow meanwhile, so a peer that does not answer is soon left to its datagrams. */
#define TRIES_OF_ASKING 4U
/* Lanes that cannot be connected so often are given up for datagrams. */
#define ATTEMPTS_WITH_LANES 3U

static void cannot_connect(struct sl_link *link, struct sl_peer *peer, int status)
{
	sl_peer_lose(link, peer, 0, -EHOSTUNREACH,
	             "cannot connect: %s; check the job's memory, 'ulimit -n' and 'ulimit -v'",
	             strerror(-status));
}

static void repeat(struct sl_link *link, struct sl_peer *peer, unsigned type)
{
	int status = sl_handshake_send(link, peer, type, sl_first_pair(peer));

	if (!sl_peer_can(peer, SL_CAP_FAILOVER) && (status == -EMFILE || status == -ENFILE))
		cannot_connect(link, peer, status);
	else if (status == -ECONNREFUSED)
		sl_peer_lose(link, peer, 0, -ECONNRESET,
		             "its process ended, or closed its endpoint, before the first contact; "
		             "look for that rank's own error");
	else
		sl_connection_retry_later(link, peer);
}

static void probe(struct sl_link *link, struct sl_peer *peer)
{
	bool all = peer->connection->tries >= TRIES_OF_LIKELY_PAIRS && !peer->contact.most_pairs;

	peer->connection->faltered = false;
	sl_pairing_broadcast(link, peer, SL_HANDSHAKE_PROBE, all);
	sl_connection_retry_later(link, peer);
}

/* The lanes could not be connected. With SL_CAP_FAILOVER, the ports are probed again. */
static void falter(struct sl_link *link, struct sl_peer *peer, int status)
{
	struct sl_connection *connection = peer->connection;

	if (status == -EPROTO) {
		sl_link_reject(link, peer, SL_BAD_LANE);
	} else if (!sl_peer_can(peer, SL_CAP_FAILOVER)) {
		cannot_connect(link, peer, status);
	} else {
		sl_debug(link->env, "cannot make lanes to %s: %s", peer->name, strerror(-status));
		sl_failover_close_lanes(link, peer);
		sl_connection_enter(link, peer, SL_PROBING);
		sl_forget_echoes(connection);
		connection->faltered = true;
		connection->tries = connection->attempts += connection->attempts < 8;
		if (connection->attempts >= ATTEMPTS_WITH_LANES && status != -ENETDOWN &&
		    sl_is_pooled(peer)) {
			sl_pool_tell_no_lanes(link, peer, status);
			sl_pool_back_off(link, peer);
		}
		sl_connection_retry_later(link, peer);
	}
}

/* Lanes that were never connected have carried nothing, and serve the next attempt as well. */
static bool has_unused_lanes(const struct sl_peer *peer)
{
	enum sl_connection_state state = sl_connection_state(peer);

	return sl_peer_can(peer, SL_CAP_FAILOVER) && !peer->halted &&
	       (state == SL_PROBING || state == SL_CALLING);
}

static bool has_lanes_on(const struct sl_peer *peer, const struct sl_pair *pairs, unsigned count)
{
	const struct sl_path *paths = peer->paths[SL_FOR_MESSAGES];

	for (unsigned i = 0; i < SL_MIN(count, peer->path_count[SL_FOR_MESSAGES]); i++)
		if (paths[i].port != pairs[i].port || paths[i].peer_port != pairs[i].peer_port)
			return false;
	return count == peer->path_count[SL_FOR_MESSAGES];
}

/* Replaces any lanes. On the network there are none if the peer is not in the pool, or if the
 * adapter has none to give. */
static int open_lanes(struct sl_link *link, struct sl_peer *peer, const struct sl_pair *pairs,
                      unsigned count)
{
	bool lossy = sl_peer_can(peer, SL_CAP_FAILOVER), none = lossy && !sl_is_pooled(peer);
	int status;

	if (!none && has_unused_lanes(peer) && has_lanes_on(peer, pairs, count))
		return 0;
	sl_failover_close_lanes(link, peer);
	status = none ? 0 : sl_paths_open(link, peer, SL_FOR_MESSAGES, pairs, count);
	if (!status || !lossy || status == -ENETDOWN)
		return status;
	sl_pool_tell_no_lanes(link, peer, status);
	sl_pool_back_off(link, peer);
	return 0;
}

void sl_connect_call(struct sl_link *link, struct sl_peer *peer)
{
	struct sl_pair pairs[SL_MAX_MESSAGE_LANES] = { { 0 } };
	unsigned count = 1, lanes = 1;
	int status;

	if (sl_peer_can(peer, SL_CAP_FAILOVER)) {
		count = sl_pairing_choose(link, peer, pairs);
		lanes = count ? count * link->rails[pairs[0].port]->lanes_per_peer : 0;
		lanes = SL_MIN(lanes, SL_MAX_MESSAGE_LANES);
	}
	for (unsigned i = count; i < lanes; i++)
		pairs[i] = pairs[i - count];
	status = count ? open_lanes(link, peer, pairs, lanes) : -ENETDOWN;
	if (status) {
		falter(link, peer, status);
		return;
	}
	peer->epoch++;
	peer->datagrams.pair = pairs[0];
	sl_connection_enter(link, peer, SL_CALLING);
	repeat(link, peer, SL_HANDSHAKE_HELLO);
}

static bool reachable(struct sl_link *link, struct sl_peer *peer)
{
	bool adapter = sl_peer_has_port(peer, 0) || sl_peer_has_port(peer, 1);
	bool stream = sl_peer_has_port(peer, SL_STREAM_PORT);

	if (!peer->pool)
		sl_peer_lose(link, peer, -1, -EHOSTUNREACH,
		             "it is on another node, in another network namespace, run by another "
		             "user or with other SLUICE_DEVICES, and this process has %s",
		             link->attr.domains->no_network);
	else if (!(adapter && link->port_count) && !(stream && sl_link_stream(link)) &&
	         !peer->epoch && !peer->name[0])
		sl_peer_lose(
			link, peer, -1, -EHOSTUNREACH,
			"it shares no memory with this process and has no network device%s; run "
			"sluice-info on its node, and give every rank the same SLUICE_DEVICES",
			adapter || stream ? " in common with it" : "");
	return !peer->status;
}

/* A peer that had lanes gets them again, if there is room. */
static void start_probing(struct sl_link *link, struct sl_peer *peer)
{
	if (!sl_is_pooled(peer) && (peer->pairs || !link->env->config.connect_after) &&
	    !peer->connection->evicting && sl_now(link->env) >= peer->contact.connect_at)
		sl_pool_enter(link, peer, SL_CLAIM_EARNED);
	sl_connection_enter(link, peer, SL_PROBING);
	sl_forget_echoes(peer->connection);
	sl_connection_begin(link, peer);
}

/* Without the memory for a record, the next tick tries again. */
void sl_connect_start(struct sl_link *link, struct sl_peer *peer)
{
	bool lossy = sl_peer_can(peer, SL_CAP_FAILOVER), first = !peer->wanted;
	bool waits = peer->away || (lossy && (link->paused || link->cm.leaving));

	if (peer->status)
		return;
	peer->wanted = true;
	sl_peer_watch(link, peer);
	if (waits || !has_unused_lanes(peer))
		sl_failover_close_lanes(link, peer);
	if (peer->self) {
		if (!peer->connection && sl_connection_open(link, peer))
			sl_connection_enter(link, peer, SL_LOOPBACK);
	} else if (waits) {
		sl_connection_enter(link, peer, SL_CLOSED);
	} else if (!lossy) {
		if (sl_connection_open(link, peer))
			sl_connect_call(link, peer);
	} else if (!reachable(link, peer)) {
		return;
	} else if (first &&
	           (link->env->config.connect_after || link->cm.pooled >= link->connections)) {
		sl_datagrams_begin(link, peer);
	} else if (sl_connection_open(link, peer)) {
		start_probing(link, peer);
	}
}

static void stop_asking(struct sl_link *link, struct sl_peer *peer)
{
	sl_pool_back_off(link, peer);
	sl_connection_enter(link, peer, SL_DATAGRAMS);
}

void sl_connect_on_timeout(struct sl_link *link, struct sl_peer *peer)
{
	struct sl_connection *connection = peer->connection;

	if (connection->state == SL_PROBING || connection->state == SL_ASKING) {
		if (connection->echoes || connection->stream_echoed)
			sl_connect_call(link, peer);
		else if (connection->state == SL_ASKING && connection->tries >= TRIES_OF_ASKING)
			stop_asking(link, peer);
		else
			probe(link, peer);
	} else if (sl_peer_can(peer, SL_CAP_FAILOVER) &&
	           connection->tries >= TRIES_PER_ATTEMPT + 2U * connection->attempts) {
		/* Each attempt waits longer, so that a slow peer is reached in the end. */
		connection->attempts += connection->attempts < 8;
		sl_connect_start(link, peer);
	} else {
		repeat(link, peer,
		       connection->state == SL_CALLING ? SL_HANDSHAKE_HELLO : SL_HANDSHAKE_ACCEPT);
	}
}

void sl_connect_on_echo(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair,
                        bool has_room)
{
	struct sl_connection *connection = peer->connection;
	struct sl_pair pairs[SL_MAX_PORTS];
	bool first = !connection->echoes && !connection->stream_echoed;

	/* A late echo would start the next round at once, and each round leaves one. */
	if (connection->faltered)
		return;
	/* The echo may answer a probe with a weaker claim. */
	has_room |= connection->claim == SL_CLAIM_NEEDED;
	if (!has_room && connection->state == SL_ASKING) {
		stop_asking(link, peer);
		return;
	}
	if (!has_room && sl_is_pooled(peer))
		sl_pool_back_off(link, peer);
	sl_note_echo(connection, pair);
	if (connection->echoes ? sl_pairing_choose(link, peer, pairs) >=
	                                 (sl_is_pooled(peer) ? sl_pairing_possible(link, peer) : 1)
	                       : !sl_pairing_is_conceivable(link, peer)) {
		sl_connect_call(link, peer);
	} else if (first) {
		/* The echo may have named more rails. All get one more short round. */
		connection->tries = 0;
		probe(link, peer);
	}
}

static bool take_terms(struct sl_link *link, struct sl_peer *peer,
                       const struct sl_handshake *handshake)
{
	sl_peer_settle(link, peer, &handshake->terms);
	return sl_link_take_ack(link, peer, handshake->consumed);
}

static bool connect_lanes(struct sl_link *link, struct sl_peer *peer,
                          const struct sl_handshake *handshake)
{
	int status = handshake->message_lanes == peer->path_count[SL_FOR_MESSAGES]
	                     ? sl_paths_connect(link, peer, SL_FOR_MESSAGES, handshake)
	                     : -EPROTO;

	if (status)
		falter(link, peer, status);
	return !status;
}

static void come_up(struct sl_link *link, struct sl_peer *peer)
{
	struct sl_connection *connection = peer->connection;
	bool has_lanes = sl_peer_first_path(peer);

	if (!has_lanes && connection->evicting) {
		link->stats.evictions++;
		sl_pool_back_off(link, peer);
	}
	sl_failover_announce(link, peer);
	connection->attempts = 0;
	connection->evicting = connection->agreed = false;
	connection->failback = (struct sl_failback){ .due_in = SL_SECOND, .period = SL_SECOND };
	peer->contact.outage = peer->contact.silence = 0;
	peer->contact.earned_from = sl_peer_packets(peer);
	peer->contact.stirred = peer->datagrams.greeted = true;
	sl_connection_enter(link, peer, has_lanes ? SL_UP : SL_DATAGRAMS);
	if (!sl_peer_can(peer, SL_CAP_MAPPED))
		sl_link_replay(link, peer);
	else if (!link->oversubscribed)
		link->oversubscribed = sl_link_oversubscribed(link, false);
	sl_peer_make_ready(link, peer);
	if (has_lanes && sl_peer_can(peer, SL_CAP_STREAM)) {
		connection->wanted = 1;
		connection->refused = false;
	}
	if (has_lanes && connection->usable < connection->wanted)
		sl_extend(link, peer);
}

void sl_connect_on_hello(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair,
                         const struct sl_handshake *hello)
{
	enum sl_connection_state state = sl_connection_state(peer);
	int32_t newer = (int32_t)(hello->epoch - peer->epoch);
	bool lossy = sl_peer_can(peer, SL_CAP_FAILOVER);
	struct sl_pair pairs[SL_MAX_MESSAGE_LANES];
	int status;

	if (!newer && state == SL_ANSWERING)
		sl_handshake_send(link, peer, SL_HANDSHAKE_ACCEPT, sl_first_pair(peer));
	if (newer < 0 ||
	    (!newer && (state != SL_CALLING || link->endpoint < peer->contact.endpoint)))
		return;
	if (!lossy && (peer->granted || hello->message_lanes != 1)) {
		sl_link_reject(link, peer, "a second connection within a node");
		return;
	}
	if (!sl_connection_open(link, peer) || !take_terms(link, peer, hello))
		return;
	if (!hello->message_lanes)
		sl_pool_leave(link, peer->connection);
	else if (lossy)
		sl_pool_enter(link, peer, hello->claim);
	for (unsigned i = 0; i < hello->message_lanes; i++)
		pairs[i] = (struct sl_pair){ hello->lane[i].peer_port, hello->lane[i].port };
	status = open_lanes(link, peer, pairs, hello->message_lanes);
	peer->epoch = hello->epoch;
	peer->datagrams.pair = pair;
	if (status) {
		falter(link, peer, status);
	} else if (!lossy || !sl_peer_first_path(peer) || connect_lanes(link, peer, hello)) {
		sl_connection_enter(link, peer, SL_ANSWERING);
		repeat(link, peer, SL_HANDSHAKE_ACCEPT);
	}
}

void sl_connect_on_accept(struct sl_link *link, struct sl_peer *peer,
                          const struct sl_handshake *accept)
{
	if (!peer->up && !accept->message_lanes && sl_is_pooled(peer)) {
		sl_failover_close_lanes(link, peer);
		sl_pool_back_off(link, peer);
	}
	if (!peer->up && !(take_terms(link, peer, accept) && connect_lanes(link, peer, accept)))
		return;
	sl_handshake_send(link, peer, SL_HANDSHAKE_READY, sl_first_pair(peer));
	if (!peer->up)
		come_up(link, peer);
}

/* A mapped caller's memory comes only with this. */
void sl_connect_on_ready(struct sl_link *link, struct sl_peer *peer,
                         const struct sl_handshake *ready)
{
	if (!sl_peer_can(peer, SL_CAP_MAPPED) || connect_lanes(link, peer, ready))
		come_up(link, peer);
}
