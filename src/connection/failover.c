/* failover.c: what follows when a port or a lane fails.
 *
 * There is one way to recover. Both ends close every lane, connect.c finds the pairs of ports that
 * still work and exchanges the counts consumed, and the link sends again what was not consumed.
 */
#include "connection/internal.h"

static void fail_port(struct sl_link *link, unsigned port, const char *cause)
{
	sl_link_each_peer (peer, link)
		sl_peer_each_path (path, peer, SL_FOR_MESSAGES)
			if (path->rail == port)
				sl_path_fault(link, path, cause);
}

/* A port that was down at first contact was never lost, so the search may have grown rare. */
void sl_failover_seek_anew(struct sl_link *link)
{
	sl_link_each_peer (peer, link) {
		if (!sl_is_pooled(peer))
			continue;
		sl_failback_seek_soon(peer);
		/* Any handshake gives the peer the port's address. */
		sl_connection_wake(link, peer);
	}
}

void sl_failover_take_events(struct sl_link *link, struct sl_rail *rail)
{
	struct sl_rail_event event = { 0 };

	while (rail->ops->next_event(rail, &event)) {
		if (event.kind == SL_LANE_FAILED) {
			struct sl_path *path = event.lane->owner;

			sl_path_fault(link, path, event.cause);
			path->rail_is_sound = true;
			path->peer->contact.outage =
				SL_MAX(path->peer->contact.outage, event.silence);
			continue;
		}
		sl_info(link->env, "%s: %s", rail->label, event.cause ? event.cause : "changed");
		/* Peers without lanes would never notice. */
		if (event.moved && !link->cm.leaving) {
			link->cm.moved = true;
			sl_cm_start_sweep(link);
		}
		if (event.kind != SL_RAIL_UP)
			fail_port(link, rail->port, event.cause);
		else
			sl_failover_seek_anew(link);
	}
}

void sl_failover_take_faults(struct sl_link *link)
{
	while (!sl_list_empty(&link->faulty)) {
		struct sl_peer *peer =
			SL_OWNER(sl_list_pop(&link->faulty), struct sl_peer, trouble);

		if (peer->halted)
			sl_connect_start(link, peer);
		else
			sl_failback_repair(link, peer);
	}
}

void sl_failover_close_lanes(struct sl_link *link, struct sl_peer *peer)
{
	struct sl_connection *connection = peer->connection;
	const struct sl_path *blamed = NULL;

	sl_peer_each_path (path, peer, SL_FOR_MESSAGES)
		blamed = !blamed && path->fault ? path : blamed;
	if (blamed) {
		connection->fault = blamed->fault;
		connection->fault_port = blamed->port;
		connection->suspect = blamed->rail_is_sound ? 0 : sl_pairs_of_port(blamed->port);
	}
	sl_paths_close(link, peer);
	if (connection)
		connection->opened = connection->connected = connection->usable = 1;
}

static void tell_of_failover(struct sl_link *link, const struct sl_peer *peer, unsigned pairs,
                             unsigned most)
{
	const struct sl_connection *connection = peer->connection;
	const char *failed = link->rails[connection->fault_port]->label;

	link->stats.failovers++;
	if (peer->datagrams.pair.port == SL_STREAM_PORT)
		sl_warn(link->env, "peer %s on %s: %s; reconnected over %s, nothing lost%s",
		        peer->name, failed, connection->fault, sl_link_stream(link)->label,
		        most ? ", but slower until an RDMA rail is back" : "");
	else
		sl_warn(link->env,
		        "peer %s on %s: %s; reconnected over %u of %u rails%s, nothing lost",
		        peer->name, failed, connection->fault, SL_MAX(pairs, 1), most,
		        pairs ? "" : " by datagrams");
}

void sl_failover_announce(struct sl_link *link, struct sl_peer *peer)
{
	struct sl_connection *connection = peer->connection;
	uint64_t in_use = sl_pairing_in_use(peer);
	unsigned pairs = SL_MIN((unsigned)__builtin_popcountll(in_use), SL_MAX_PORTS);
	unsigned most = SL_MAX(pairs, peer->contact.most_pairs), before = sl_adapter_pairs(peer);
	bool failed = connection->fault && peer->pairs;

	if (failed)
		tell_of_failover(link, peer, pairs, most);
	if (peer->datagrams.pair.port == SL_STREAM_PORT)
		sl_fallback_note(link, peer, failed);
	link->stats.failbacks += peer->pairs && pairs > before && before < peer->contact.most_pairs;
	peer->contact.streamed = sl_peer_first_path(peer) && !pairs;
	pairs += peer->contact.streamed;
	/* That poll takes a system call. The next datagram of any other peer starts it again. */
	link->stream_datagrams &= !sl_peer_first_path(peer);
	link->stats.connections += pairs && !peer->pairs;
	for (unsigned i = 0; sl_peer_first_path(peer) && i < pairs; i++)
		sl_info(link->env, "peer %s: path %u of %u by %s", peer->name, i + 1, pairs,
		        peer->paths[SL_FOR_MESSAGES][i].lane->rail->label);
	connection->fault = NULL;
	connection->fault_port = 0;
	connection->suspect = 0;
	peer->contact.proven |= in_use;
	peer->contact.most_pairs = (uint8_t)most;
	peer->pairs = (uint8_t)pairs;
}
