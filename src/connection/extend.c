/* extend.c: adding lanes for one-sided operations to a connection that stays up.
 *
 * Their ports follow from those of the message lanes, so the two ends open the same ones, and
 * either or both may start. Each sends EXTEND until it knows that both have connected all that it
 * opened.
 */
#include "connection/internal.h"

/* A third of a second, so that rebuilds for a lane that keeps failing leave time for messages. */
#define TRIES_AFTER_REFUSAL 5

static int open_role(struct sl_link *link, struct sl_peer *peer, enum sl_role role)
{
	const struct sl_path *paths = peer->paths[SL_FOR_MESSAGES];
	unsigned count = role == SL_FOR_ATOMICS ? SL_ATOMIC_LANES : peer->pairs;
	struct sl_pair pairs[SL_MAX_PORTS];

	for (unsigned i = 0; i < count; i++) {
		const struct sl_path *path = &paths[role == SL_FOR_ATOMICS ? 0 : i];
		bool ours = i == sl_own_atomic_lane(link, peer);

		/* Atomics go to their target's first port, if any of the pairs has it. */
		for (unsigned at = 0; role == SL_FOR_ATOMICS && at < peer->pairs; at++)
			if (!(ours ? paths[at].peer_port : paths[at].port))
				path = &paths[at];
		pairs[i] = (struct sl_pair){ path->port, path->peer_port };
	}
	return sl_paths_open(link, peer, role, pairs, count);
}

/* After a failure the timer tries again, until the tick gives the lanes up. */
static void open_wanted(struct sl_link *link, struct sl_peer *peer)
{
	struct sl_connection *connection = peer->connection;

	while (connection->opened < connection->wanted &&
	       !open_role(link, peer, connection->opened))
		connection->opened++;
}

static void send_lanes(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair)
{
	bool settled = peer->connection->usable == peer->connection->opened;

	sl_handshake_send(link, peer, settled ? SL_HANDSHAKE_EXTENDED : SL_HANDSHAKE_EXTEND, pair);
}

/* The rails take turns, in case datagrams fail on one. */
void sl_extend(struct sl_link *link, struct sl_peer *peer)
{
	const struct sl_path *path;

	if (peer->connection->state == SL_UP)
		sl_connection_enter(link, peer, SL_EXTENDING);
	path = &peer->paths[SL_FOR_MESSAGES][peer->connection->tries % peer->pairs];
	open_wanted(link, peer);
	send_lanes(link, peer, (struct sl_pair){ path->port, path->peer_port });
	sl_connection_retry_later(link, peer);
}

/* An endpoint reaches itself through its first port, on a lane connected to itself. */
static bool loop_back(struct sl_link *link, struct sl_peer *self)
{
	struct sl_handshake own = { 0 };

	if (self->paths[SL_FOR_ATOMICS])
		return !self->halted;
	if (link->paused || sl_paths_open(link, self, SL_FOR_ATOMICS, &(struct sl_pair){ 0 }, 1))
		return false;
	self->contact.rails[0] = link->rails[0]->address;
	sl_paths_describe(link, self, true, &own);
	if (sl_paths_connect(link, self, SL_FOR_ATOMICS, &own))
		sl_paths_close(link, self);
	return self->paths[SL_FOR_ATOMICS];
}

bool sl_extend_to(struct sl_link *link, struct sl_peer *peer, enum sl_role role)
{
	struct sl_connection *connection = peer->connection;

	if (peer->self)
		return loop_back(link, peer);
	if (connection->wanted <= role) {
		connection->wanted = (uint8_t)(role + 1);
		sl_extend(link, peer);
	}
	if (connection->usable <= role || connection->failback.quiet)
		return false;
	connection->one_sided_ticks = 2;
	return true;
}

/* A lane that could not be connected is replaced by rebuilding the connection. */
static bool connect_opened(struct sl_link *link, struct sl_peer *peer,
                           const struct sl_handshake *handshake)
{
	struct sl_connection *connection = peer->connection;

	for (; connection->connected < SL_MIN(connection->opened, handshake->roles);
	     connection->connected++) {
		int status = sl_paths_connect(link, peer, connection->connected, handshake);

		if (status == -EPROTO)
			sl_link_reject(link, peer, SL_BAD_LANE);
		else if (status)
			sl_path_fault(link, peer->paths[connection->connected], NULL);
		if (status) {
			connection->refused = true;
			return false;
		}
	}
	connection->refused &= connection->connected < connection->wanted;
	return true;
}

void sl_extend_on_handshake(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair,
                            const struct sl_handshake *handshake)
{
	struct sl_connection *connection = peer->connection;
	unsigned connected = connection->connected;

	if (connection->refused && connection->tries < TRIES_AFTER_REFUSAL)
		return;
	connection->wanted = SL_MAX(connection->wanted, handshake->roles);
	open_wanted(link, peer);
	if (!connect_opened(link, peer, handshake))
		return;
	connection->usable =
		SL_MAX(connection->usable,
	               (uint8_t)SL_MIN(connection->connected, handshake->connected_roles));
	if (handshake->type == SL_HANDSHAKE_EXTEND || connection->connected > connected)
		send_lanes(link, peer, pair);
	if (connection->state == SL_UP && connection->usable < connection->wanted) {
		sl_connection_enter(link, peer, SL_EXTENDING);
		sl_connection_retry_later(link, peer);
	} else if (connection->state == SL_EXTENDING && connection->usable == connection->wanted) {
		sl_connection_enter(link, peer, SL_UP);
	}
	link->busy = true;
}
