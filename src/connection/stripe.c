/* stripe.c: spreading transfers over a connection's rails, by their measured speed. */
#include <float.h>

#include "connection/internal.h"

/* Chunks in flight on a path: enough to keep it busy, few for a small message to wait behind. */
#define CHUNKS_IN_FLIGHT 4
/* A rail too slow to be chosen is tried again after resting this many times a chunk's duration. */
#define RESTS_PER_TRIAL 16
/* So many bytes are moved sooner by waiting for lanes that are being made. */
#define WORTH_WAITING (64 * SL_KIB)

static bool is_measured(const struct sl_link *link, const struct sl_path *path)
{
	return path->moved >= link->env->config.rndv_chunk;
}

/* A rail of unknown speed is trusted with one chunk, lest a slow one hold up the first messages. */
static bool is_full(const struct sl_link *link, const struct sl_path *path)
{
	unsigned chunks = path->peer->pairs > 1 && !is_measured(link, path) ? 1 : CHUNKS_IN_FLIGHT;

	if (path->port == SL_STREAM_PORT)
		chunks *= SL_CHUNKS_PER_CALL;
	return path->waiting_count || path->load >= chunks * link->env->config.rndv_chunk;
}

/* When `length` more bytes would be through. A rail of unknown speed comes first while it has room,
 * and otherwise last. */
static double finishing_time(const struct sl_link *link, const struct sl_path *path, size_t length)
{
	if (!is_measured(link, path))
		return is_full(link, path) ? DBL_MAX
		                           : -1.0 / (double)(1 + path->moved + path->load);
	return (double)(path->load + length) * (double)path->moving_time / (double)path->moved;
}

/* Only use measures a rail, so one stall would otherwise shut it out for good. */
static struct sl_path *due_for_trial(const struct sl_link *link, struct sl_path *first,
                                     const struct sl_path *end)
{
	for (struct sl_path *path = first; path < end; path++) {
		if (path->load || path->waiting_count || !is_measured(link, path) ||
		    (double)(sl_now(link->env) - path->moving_since) <
		            RESTS_PER_TRIAL *
		                    finishing_time(link, path, link->env->config.rndv_chunk))
			continue;
		path->moved = path->moving_time = 0;
		return path;
	}
	return NULL;
}

/* Lanes that are being evicted or could not be added count as none. */
static int find_lanes(struct sl_link *link, struct sl_peer *peer, enum sl_role role, uint64_t left)
{
	const struct sl_connection *connection;

	if (sl_peer_on_datagrams(peer)) {
		sl_pool_earn(link, peer, left);
		return sl_connection_state(peer) == SL_ASKING && left >= WORTH_WAITING ? -EAGAIN
		                                                                       : -ENOTCONN;
	}
	if (!sl_peer_can_send(link, peer))
		return -EAGAIN;
	peer->contact.stirred = true;
	connection = peer->connection;
	if (role == SL_FOR_MESSAGES)
		return 0;
	if (connection->evicting ||
	    (connection->without_lanes >= SL_PATIENCE_FOR_LANES && connection->usable <= role))
		return -ENOTCONN;
	return sl_extend_to(link, peer, role) ? 0 : -EAGAIN;
}

int sl_connection_transfer_path(struct sl_link *link, struct sl_peer *peer, bool one_sided,
                                size_t length, uint64_t left, struct sl_path **path)
{
	enum sl_role role =
		one_sided && sl_peer_can(peer, SL_CAP_RDMA) ? SL_FOR_TRANSFERS : SL_FOR_MESSAGES;
	int status = find_lanes(link, peer, role, left);
	struct sl_path *best, *end;

	if (status)
		return status;
	best = peer->paths[role];
	end = best + peer->path_count[role];
	for (struct sl_path *other = best + 1; other < end; other++)
		if (finishing_time(link, other, length) < finishing_time(link, best, length))
			best = other;
	*path = is_full(link, best) ? due_for_trial(link, peer->paths[role], end) : best;
	return *path ? 0 : -EAGAIN;
}

static SL_COLD int insist_on_lanes(struct sl_link *link, struct sl_peer *peer)
{
	sl_pool_ask(link, peer, SL_CLAIM_NEEDED);
	peer->contact.needs_lanes = true;
	return peer->contact.unconnected_for > link->env->config.outage_limit ? -ENETUNREACH
	                                                                      : -EAGAIN;
}

int sl_connection_atomic_path(struct sl_link *link, struct sl_peer *peer, bool first_port,
                              struct sl_path **path)
{
	int status;

	if (sl_peer_can(peer, SL_CAP_STREAM) && sl_peer_first_path(peer) && peer->up)
		status = sl_failback_await_first_port(link, peer);
	else if (!peer->self)
		status = find_lanes(link, peer, SL_FOR_ATOMICS, 0);
	else if (!peer->connection)
		status = -EAGAIN;
	else
		status = sl_extend_to(link, peer, SL_FOR_ATOMICS)
		                 ? 0
		                 : sl_failback_await_first_port(link, peer);
	if (status)
		return status == -ENOTCONN && first_port ? insist_on_lanes(link, peer) : status;
	*path = &peer->paths[SL_FOR_ATOMICS][sl_own_atomic_lane(link, peer)];
	if (first_port && (*path)->peer_port)
		return sl_failback_await_first_port(link, peer);
	peer->connection->failback.without_first_port = peer->contact.unconnected_for = 0;
	return is_full(link, *path) ? -EAGAIN : 0;
}
