/* connect.c: the handshake that builds a connection, first or again.
 *
 * Each side closes its old lanes before it says what it has consumed. When both call in one epoch,
 * the call of the lower endpoint id stands. Without SL_CAP_FAILOVER there are no ports to probe.
 */
#include "connection/internal.h"
#include "link/ring/grant.h"
#include "link/send.h"

#define TRIES_PER_ATTEMPT 6U
/* Rounds of silence after which unlikely pairs of ports are probed too. */
#define TRIES_OF_LIKELY_PAIRS 8U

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

/* The lanes could not be made. With SL_CAP_FAILOVER, that is tried again until the outage limit. */
static void falter(struct sl_link *link, struct sl_peer *peer, int status)
{
	struct sl_connection *connection = peer->connection;

	if (status == -EPROTO) {
		sl_link_reject(link, peer, SL_BAD_LANE);
	} else if (!sl_peer_can(peer, SL_CAP_FAILOVER)) {
		cannot_connect(link, peer, status);
	} else {
		sl_debug(link->env, "cannot make lanes to %s: %s", peer->name, strerror(-status));
		if (status == -ENOMEM && !connection->fault)
			connection->fault = "no memory for a queue pair; check 'ulimit -l'";
		sl_failover_close_lanes(link, peer);
		sl_connection_enter(link, peer, SL_PROBING);
		connection->echoes = 0;
		connection->faltered = true;
		connection->tries = connection->attempts += connection->attempts < 8;
		sl_connection_retry_later(link, peer);
	}
}

void sl_connect_call(struct sl_link *link, struct sl_peer *peer)
{
	struct sl_pair pairs[SL_MAX_MESSAGE_LANES] = { { 0 } };
	unsigned count = 1, lanes = 1;
	int status;

	sl_failover_close_lanes(link, peer);
	if (sl_peer_can(peer, SL_CAP_FAILOVER)) {
		count = sl_pairing_choose(link, peer, pairs);
		lanes = SL_MIN(count * link->env->config.qps_per_port, SL_MAX_MESSAGE_LANES);
	}
	for (unsigned i = count; i < lanes; i++)
		pairs[i] = pairs[i - count];
	status = count ? sl_paths_open(link, peer, SL_FOR_MESSAGES, pairs, lanes) : -ENETDOWN;
	if (status) {
		falter(link, peer, status);
		return;
	}
	peer->epoch++;
	sl_connection_enter(link, peer, SL_CALLING);
	repeat(link, peer, SL_HANDSHAKE_HELLO);
}

static bool reachable(struct sl_link *link, struct sl_peer *peer)
{
	const struct sl_rail_address *rails = link->table.addresses[peer->index].rails;

	if (!peer->pool)
		sl_peer_lose(link, peer, -1, -EHOSTUNREACH,
		             "it is on another node, in another network namespace, run by another "
		             "user or with other SLUICE_DEVICES, and this process has %s",
		             link->attr.domains->no_network);
	else if (!rails[0].kind && !rails[1].kind && !peer->epoch && !peer->name[0])
		sl_peer_lose(
			link, peer, -1, -EHOSTUNREACH,
			"it shares no memory with this process and has no network device; run "
			"sluice-info on its node, and give every rank the same SLUICE_DEVICES");
	return !peer->status;
}

/* Without the memory for a record, the next tick tries again. */
void sl_connect_start(struct sl_link *link, struct sl_peer *peer)
{
	bool lossy = sl_peer_can(peer, SL_CAP_FAILOVER);

	if (peer->status)
		return;
	peer->wanted = true;
	sl_failover_close_lanes(link, peer);
	if (peer->self) {
		if (!peer->connection && sl_connection_open(link, peer))
			sl_connection_enter(link, peer, SL_LOOPBACK);
	} else if (peer->away || (lossy && link->paused)) {
		sl_connection_enter(link, peer, SL_CLOSED);
	} else if (!lossy) {
		if (sl_connection_open(link, peer))
			sl_connect_call(link, peer);
	} else if (reachable(link, peer) && sl_connection_open(link, peer)) {
		sl_connection_enter(link, peer, SL_PROBING);
		peer->connection->echoes = 0;
		probe(link, peer);
	}
}

void sl_connect_on_timeout(struct sl_link *link, struct sl_peer *peer)
{
	struct sl_connection *connection = peer->connection;

	if (connection->state == SL_PROBING) {
		if (connection->echoes)
			sl_connect_call(link, peer);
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

void sl_connect_on_echo(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair)
{
	struct sl_connection *connection = peer->connection;
	struct sl_pair pairs[SL_MAX_PORTS];
	bool first = !connection->echoes;

	/* A late echo would start the next round at once, and each round leaves one. */
	if (connection->faltered)
		return;
	connection->echoes |= sl_pair_bit(pair.port, pair.peer_port);
	if (sl_pairing_choose(link, peer, pairs) >= sl_pairing_possible(link, peer)) {
		sl_connect_call(link, peer);
	} else if (first) {
		/* The echo may have named more rails. All get one more short round. */
		connection->tries = 0;
		probe(link, peer);
	}
}

/* The smaller of each pair of knobs stands, for good. */
static void settle_terms(struct sl_link *link, struct sl_peer *peer,
                         const struct sl_handshake *handshake)
{
	const struct sl_config *config = &link->env->config;

	peer->granted = (uint16_t)SL_MIN(config->credits, handshake->credits);
	peer->ring_slots = (uint16_t)SL_MIN(config->ring_slots, handshake->ring_slots);
	peer->packet_size = SL_MIN(peer->pool->size, handshake->packet_size);
	peer->eager_max = SL_MIN(peer->eager_max, handshake->eager_max);
	peer->crc = config->crc || handshake->flags & SL_HANDSHAKE_CRC;
	peer->may_sleep = handshake->flags & SL_HANDSHAKE_MAY_SLEEP;
	peer->credits.limit.credits = peer->granted - sl_ring_sleeper_slots(peer, peer->may_sleep);
	peer->credits.threshold.credits = sl_credits_threshold(
		peer->granted - sl_ring_sleeper_slots(peer, link->attr.may_sleep));
}

static bool take_terms(struct sl_link *link, struct sl_peer *peer,
                       const struct sl_handshake *handshake)
{
	if (!peer->granted)
		settle_terms(link, peer, handshake);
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

static void come_up(struct sl_link *link, struct sl_peer *peer,
                    const struct sl_handshake *handshake)
{
	struct sl_connection *connection = peer->connection;
	const char *flaw =
		handshake->ring.slots ? sl_ring_adopt(link, peer, &handshake->ring) : NULL;

	if (!flaw && !handshake->ring.slots &&
	    peer->credits.spent.slots != peer->credits.returned.slots)
		flaw = "a handshake without the ring that it had granted";
	if (flaw) {
		sl_link_reject(link, peer, flaw);
		return;
	}
	sl_failover_announce(link, peer);
	sl_connection_enter(link, peer, SL_UP);
	connection->attempts = 0;
	connection->outage = connection->silence = 0;
	connection->failback = (struct sl_failback){ .due_in = SL_SECOND, .period = SL_SECOND };
	if (sl_peer_can(peer, SL_CAP_MAPPED) && !link->oversubscribed)
		link->oversubscribed = sl_link_oversubscribed(link, false);
	sl_link_replay(link, peer);
	sl_peer_make_ready(link, peer);
	if (connection->usable < connection->wanted)
		sl_extend(link, peer);
}

void sl_connect_on_hello(struct sl_link *link, struct sl_peer *peer,
                         const struct sl_handshake *hello)
{
	enum sl_connection_state state = sl_connection_state(peer);
	int32_t newer = (int32_t)(hello->epoch - peer->epoch);
	struct sl_pair pairs[SL_MAX_MESSAGE_LANES];
	int status;

	if (!newer && state == SL_ANSWERING)
		sl_handshake_send(link, peer, SL_HANDSHAKE_ACCEPT, sl_first_pair(peer));
	if (newer < 0 ||
	    (!newer && (state != SL_CALLING || link->endpoint < peer->contact.endpoint)))
		return;
	if (!sl_peer_can(peer, SL_CAP_FAILOVER) && (peer->granted || hello->message_lanes != 1)) {
		sl_link_reject(link, peer, "a second connection within a node");
		return;
	}
	if (!sl_connection_open(link, peer))
		return;
	sl_failover_close_lanes(link, peer);
	if (!take_terms(link, peer, hello))
		return;
	peer->epoch = hello->epoch;
	for (unsigned i = 0; i < hello->message_lanes; i++)
		pairs[i] = (struct sl_pair){ hello->lane[i].peer_port, hello->lane[i].port };
	status = sl_paths_open(link, peer, SL_FOR_MESSAGES, pairs, hello->message_lanes);
	if (status) {
		falter(link, peer, status);
	} else if (sl_peer_can(peer, SL_CAP_MAPPED) || connect_lanes(link, peer, hello)) {
		sl_connection_enter(link, peer, SL_ANSWERING);
		repeat(link, peer, SL_HANDSHAKE_ACCEPT);
	}
}

void sl_connect_on_accept(struct sl_link *link, struct sl_peer *peer,
                          const struct sl_handshake *accept)
{
	if (!peer->up && !(take_terms(link, peer, accept) && connect_lanes(link, peer, accept)))
		return;
	sl_handshake_send(link, peer, SL_HANDSHAKE_READY, sl_first_pair(peer));
	if (!peer->up)
		come_up(link, peer, accept);
}

/* A mapped caller's memory comes only with this. */
void sl_connect_on_ready(struct sl_link *link, struct sl_peer *peer,
                         const struct sl_handshake *ready)
{
	if (!sl_peer_can(peer, SL_CAP_MAPPED) || connect_lanes(link, peer, ready))
		come_up(link, peer, ready);
}
