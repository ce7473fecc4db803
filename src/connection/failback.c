/* failback.c: rebuilding a connection that works, to add a rail or to replace one lane.
 *
 * A rebuild would lose the result of an adapter's atomic that is under way, so both ends quiesce
 * first. Once a new pair of ports has echoed, it is probed again with SL_HANDSHAKE_QUIET. Each end
 * starts no one-sided transfer for a while, and lets those under way land before its datagram goes.
 */
#include "connection/internal.h"

#define LONGEST_SEEK_PERIOD (256 * SL_SECOND)
#define QUIET_TICKS 5

/* Returns whether all has landed. */
static bool quiesce(struct sl_peer *peer)
{
	peer->connection->failback.quiet = QUIET_TICKS;
	return sl_transfers_have_landed(peer, SL_FOR_TRANSFERS);
}

void sl_failback_send_when_quiet(struct sl_link *link, struct sl_peer *peer, unsigned type,
                                 struct sl_pair pair)
{
	struct sl_connection *connection = peer->connection;

	connection->failback.type = (uint8_t)type;
	connection->failback.pair = pair;
	sl_list_remove(&connection->quiescing);
	if (quiesce(peer))
		sl_handshake_send(link, peer, type | SL_WHEN_QUIET, pair);
	else
		sl_list_append(&link->cm.quiescing, &connection->quiescing);
}

void sl_failback_send_waiting(struct sl_link *link)
{
	sl_list_each_safe (node, &link->cm.quiescing) {
		struct sl_connection *connection = SL_OWNER(node, struct sl_connection, quiescing);

		if (connection->peer->up && quiesce(connection->peer))
			sl_failback_send_when_quiet(link, connection->peer,
			                            connection->failback.type,
			                            connection->failback.pair);
	}
}

void sl_failback_repair(struct sl_link *link, struct sl_peer *peer)
{
	if (!peer->connection->failback.repair)
		peer->connection->failback.repair = QUIET_TICKS;
	sl_failback_send_when_quiet(link, peer, SL_HANDSHAKE_PROBE, sl_first_pair(peer));
}

void sl_failback_on_echo(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair,
                         bool quiet)
{
	struct sl_connection *connection = peer->connection;
	struct sl_failback *failback = &connection->failback;
	bool vital = !pair.peer_port && failback->without_first_port;
	struct sl_pair pairs[SL_MAX_PORTS];

	if (failback->repair && quiet && quiesce(peer))
		sl_connect_start(link, peer);
	if (!peer->up || !failback->probing || failback->repair || pair.port == SL_STREAM_PORT)
		return;
	connection->stream_echoed = false;
	connection->echoes = sl_pairing_in_use(peer);
	if (vital)
		connection->echoes &= ~sl_pairs_of_port(pair.port);
	connection->echoes |= sl_pair_bit(pair.port, pair.peer_port);
	if (!vital && sl_pairing_choose(link, peer, pairs) <= sl_adapter_pairs(peer))
		return;
	if (quiet && quiesce(peer)) {
		sl_connect_call(link, peer);
	} else if (quiet || !failback->asked) {
		failback->asked = true;
		sl_failback_send_when_quiet(link, peer, SL_HANDSHAKE_PROBE, pair);
	}
}

int sl_failback_await_first_port(const struct sl_link *link, struct sl_peer *peer)
{
	struct sl_failback *failback = &peer->connection->failback;

	failback->wants_first_port = true;
	failback->due_in = SL_MIN(failback->due_in, failback->without_first_port ? SL_SECOND : 0);
	return failback->without_first_port < link->env->config.outage_limit ? -EAGAIN
	                                                                     : -ENETUNREACH;
}

static void miss_first_port(const struct sl_link *link, struct sl_peer *peer, uint64_t elapsed)
{
	uint64_t limit = link->env->config.outage_limit,
		 *missed = &peer->connection->failback.without_first_port;
	const char *name = peer->self ? link->name : peer->name;

	if (*missed < limit && *missed + elapsed >= limit)
		sl_error(link->env,
		         "atomics to %s fail: no rail has reached its first port for %.1f s; "
		         "repair that rail, or set SLUICE_ATOMICS=cpu",
		         name, (double)limit / SL_SECOND);
	*missed += elapsed;
}

void sl_failback_seek_soon(struct sl_peer *peer)
{
	if (!peer->connection)
		return;
	peer->connection->failback.due_in = 0;
	peer->connection->failback.period = SL_SECOND;
}

/* One of the two looks for more rails: each second for a lost one, ever more rarely otherwise. */
static void seek(struct sl_link *link, struct sl_peer *peer, bool first_port, uint64_t elapsed)
{
	struct sl_failback *failback = &peer->connection->failback;
	unsigned pairs = sl_adapter_pairs(peer);
	bool lost_one = pairs < peer->contact.most_pairs;

	if (!first_port &&
	    (pairs >= link->port_count ||
	     (link->endpoint > peer->contact.endpoint && pairs >= sl_pairing_possible(link, peer))))
		return;
	if (failback->due_in > elapsed) {
		failback->due_in -= elapsed;
		return;
	}
	if (!lost_one)
		failback->period = SL_MIN(4 * failback->period, LONGEST_SEEK_PERIOD);
	failback->due_in = failback->period;
	failback->probing = true;
	sl_pairing_broadcast(link, peer, SL_HANDSHAKE_PROBE, !lost_one);
	/* The echo names any port that the peer has gained. */
	if (pairs >= sl_pairing_possible(link, peer))
		sl_handshake_send(link, peer, SL_HANDSHAKE_PROBE, sl_first_pair(peer));
	if (first_port)
		sl_pairing_probe_first_port(link, peer,
		                            !lost_one && failback->without_first_port > SL_SECOND);
}

void sl_failback_tick(struct sl_link *link, struct sl_peer *peer, uint64_t elapsed)
{
	struct sl_failback *failback = &peer->connection->failback;
	bool first_port = failback->wants_first_port;

	failback->wants_first_port = failback->asked = false;
	failback->quiet -= failback->quiet > 0;
	if (first_port)
		miss_first_port(link, peer, elapsed);
	if (failback->repair && !--failback->repair)
		sl_connect_start(link, peer);
	else if (!sl_list_empty(&peer->connection->quiescing))
		return;
	else if (failback->repair)
		sl_failback_repair(link, peer);
	else if (!peer->self)
		seek(link, peer, first_port, elapsed);
}
