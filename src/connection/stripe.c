/* stripe.c: spreading transfers over a connection's rails, by their measured speed. */
#include <float.h>

#include "connection/internal.h"

/* Chunks in flight on a path: enough to keep it busy, few for a small message to wait behind. */
#define CHUNKS_IN_FLIGHT 4
/* A rail too slow to be chosen is tried again after resting this many times a chunk's duration. */
#define RESTS_PER_TRIAL 16

static bool is_measured(const struct sl_link *link, const struct sl_path *path)
{
	return path->moved >= link->env->config.rndv_chunk;
}

/* A rail of unknown speed is trusted with one chunk, lest a slow one hold up the first messages. */
static bool is_full(const struct sl_link *link, const struct sl_path *path)
{
	unsigned chunks = path->peer->pairs > 1 && !is_measured(link, path) ? 1 : CHUNKS_IN_FLIGHT;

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

struct sl_path *sl_connection_transfer_path(struct sl_link *link, struct sl_peer *peer,
                                            bool one_sided, size_t length)
{
	enum sl_role role =
		one_sided && sl_peer_can(peer, SL_CAP_RDMA) ? SL_FOR_TRANSFERS : SL_FOR_MESSAGES;
	struct sl_path *best, *end;

	if (role == SL_FOR_MESSAGES ? !sl_peer_can_send(link, peer)
	                            : !sl_extend_to(link, peer, role))
		return NULL;
	best = peer->paths[role];
	end = best + peer->path_count[role];
	for (struct sl_path *path = best + 1; path < end; path++)
		if (finishing_time(link, path, length) < finishing_time(link, best, length))
			best = path;
	return is_full(link, best) ? due_for_trial(link, peer->paths[role], end) : best;
}

int sl_connection_atomic_path(struct sl_link *link, struct sl_peer *peer, bool first_port,
                              struct sl_path **path)
{
	if (!peer->connection)
		return -EAGAIN;
	if (!sl_extend_to(link, peer, SL_FOR_ATOMICS))
		return peer->self ? sl_failback_await_first_port(link, peer) : -EAGAIN;
	*path = &peer->paths[SL_FOR_ATOMICS][sl_own_atomic_lane(link, peer)];
	if (first_port && (*path)->peer_port)
		return sl_failback_await_first_port(link, peer);
	peer->connection->failback.without_first_port = 0;
	return is_full(link, *path) ? -EAGAIN : 0;
}
