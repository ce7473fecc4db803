/* paths.c: the lanes of one connection, and the transfers that are spread over them. */
#include <errno.h>
#include <float.h>

#include "link/internal.h"
#include "link/receive.h"
#include "link/send.h"

/* Chunks in flight on a path: enough to keep it busy, few for a small message to wait behind. */
#define CHUNKS_IN_FLIGHT 4
/* A rail too slow to be chosen is tried again after resting this many times a chunk's duration. */
#define RESTS_PER_TRIAL 16
#define SIGNAL_INTERVAL 32U

int sl_paths_open(struct sl_link *link, struct sl_peer *peer, const struct sl_pair *pairs,
                  unsigned message_paths, unsigned atomic_paths, unsigned count)
{
	const struct sl_config *config = &link->env->config;

	peer->paths = sl_zalloc(link->env, count * sizeof(*peer->paths));
	if (!peer->paths)
		return -ENOMEM;
	peer->message_paths = (uint8_t)message_paths;
	peer->atomic_paths = (uint8_t)atomic_paths;
	if (!sl_peer_can(peer, SL_CAP_MAPPED))
		link->polled_ports = link->port_count;
	for (unsigned i = 0; i < count; i++) {
		struct sl_path *path = &peer->paths[i];
		struct sl_rail *rail = sl_peer_rail(link, peer, pairs[i].port);
		struct sl_lane_attr attr = { .owner = path, .endpoint = peer->endpoint };
		int status = -ENETDOWN;

		if (i < message_paths)
			attr.receives = sl_credits_receives(config->credits, config->ring_slots);
		if (rail && rail->up)
			status = rail->ops->open_lane(rail, &attr, &path->lane, &path->address);
		if (status) {
			sl_paths_close(link, peer);
			return status;
		}
		path->peer = peer;
		path->signal_interval = SL_MIN(SIGNAL_INTERVAL, path->lane->depth / 2);
		path->rail = sl_peer_can(peer, SL_CAP_MAPPED) ? SL_LOCAL_RAIL : pairs[i].port;
		path->port = pairs[i].port;
		path->peer_port = pairs[i].peer_port;
		sl_list_init(&path->waiting);
		sl_list_init(&path->flying);
		sl_list_init(&path->unflushed);
		sl_list_init(&path->stalled);
		peer->path_count++;
	}
	return 0;
}

int sl_paths_connect(struct sl_peer *peer, const struct sl_wire_lane *lanes)
{
	for (unsigned i = 0; i < peer->path_count; i++) {
		struct sl_path *path = &peer->paths[i];
		struct sl_route to = { peer->endpoint, peer->rails[path->peer_port] };
		int status =
			path->lane->rail->ops->connect_lane(path->lane, &to, &lanes[i].address);

		if (status)
			return status;
	}
	if (sl_peer_can(peer, SL_CAP_MAPPED)) {
		peer->shared = peer->paths->lane->rail->ops->shared_words(peer->paths->lane);
		sl_link_show_consumed(peer);
	}
	return 0;
}

/* Afterwards the peer's tally stands still: nothing is consumed until the next connection. */
void sl_paths_close(struct sl_link *link, struct sl_peer *peer)
{
	if (!peer->paths)
		return;
	sl_peer_drop_arrivals(link, peer);
	sl_doubt_count_accepted(peer);
	for (unsigned i = 0; i < peer->path_count; i++) {
		struct sl_path *path = &peer->paths[i];

		path->lane->rail->ops->close_lane(path->lane);
		sl_sendq_cancel(link, path);
	}
	if (peer->ring && !sl_peer_can(peer, SL_CAP_MAPPED))
		sl_ring_reset(&peer->reader, peer->credits.consumed.slots);
	sl_free(link->env, peer->paths);
	peer->paths = NULL;
	peer->message_paths = peer->atomic_paths = peer->path_count = peer->next_path = 0;
	peer->direct_limit = 0;
	peer->credits.heard = 0; /* a replay gives its packets new heads */
	peer->update_due |= peer->update_queued;
	peer->update_queued = false;
	sl_list_remove(&peer->trouble);
	/* Others may have waited for its completion-queue entries or its vbufs. */
	link->busy = true;
}

void sl_peer_fault(struct sl_link *link, struct sl_peer *peer)
{
	peer->direct_limit = 0;
	sl_list_append_once(&link->faulty, &peer->trouble);
	link->busy = true;
}

void sl_path_fault(struct sl_link *link, struct sl_path *path, const char *cause)
{
	struct sl_peer *peer = path->peer;

	if (!sl_list_empty(&peer->trouble) || path->broken)
		return;
	if (cause) {
		peer->fault = cause;
		peer->fault_port = (int8_t)path->port;
	}
	/* Closing the other lanes now would lose the results of the atomics on them. */
	if (peer->atomic_paths && sl_peer_is_up(peer) &&
	    path >= &peer->paths[peer->message_paths]) {
		path->broken = true;
		sl_widen_repair(link, peer);
	} else {
		sl_peer_fault(link, peer);
	}
}

/* An endpoint reaches itself through its first port, on a lane connected to itself. */
static void loop_back(struct sl_link *link, struct sl_peer *self)
{
	struct sl_pair pair = { 0 };
	struct sl_wire_lane lane;

	if (link->paused || sl_paths_open(link, self, &pair, 0, 1, 1))
		return;
	self->rails[0] = link->rails[0]->address;
	lane = (struct sl_wire_lane){ .address = self->paths->address };
	if (sl_paths_connect(self, &lane))
		sl_paths_close(link, self);
}

static bool has_paths(struct sl_link *link, struct sl_peer *peer, bool one_sided)
{
	if (peer->state == SL_PEER_SELF) {
		if (!peer->paths)
			loop_back(link, peer);
		return peer->paths && sl_list_empty(&peer->trouble);
	}
	peer->wants_rma |= one_sided;
	if (!sl_peer_can_send(link, peer))
		return false;
	if (!one_sided || (peer->path_count > peer->message_paths &&
	                   (peer->atomic_paths || !peer->wants_atomics)))
		return !one_sided || !peer->search.lull;
	if (peer->path_count == peer->message_paths)
		sl_connect_over(link, peer, sl_pairing_in_use(peer));
	else if (!peer->search.repair)
		sl_widen_repair(link, peer);
	return false;
}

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

struct sl_path *sl_link_transfer_path(struct sl_link *link, struct sl_peer *peer, bool one_sided,
                                      size_t length)
{
	struct sl_path *first, *end, *best;

	one_sided &= sl_peer_can(peer, SL_CAP_RDMA);
	if (!has_paths(link, peer, one_sided))
		return NULL;
	first = one_sided ? &peer->paths[peer->message_paths] : peer->paths;
	end = &peer->paths[one_sided ? peer->path_count - peer->atomic_paths : peer->message_paths];
	best = first;
	for (struct sl_path *path = first + 1; path < end; path++)
		if (finishing_time(link, path, length) < finishing_time(link, best, length))
			best = path;
	return is_full(link, best) ? due_for_trial(link, first, end) : best;
}

void sl_link_want_one_sided(struct sl_link *link, struct sl_peer *peer)
{
	if (!peer->wants_rma && sl_peer_can(peer, SL_CAP_RDMA) && !sl_peer_is_self(peer))
		has_paths(link, peer, true);
}

int sl_link_atomic_path(struct sl_link *link, struct sl_peer *peer, bool first_port,
                        struct sl_path **path)
{
	peer->wants_atomics = true;
	if (!has_paths(link, peer, true))
		return sl_peer_is_self(peer) ? sl_widen_await_first_port(link, peer) : -EAGAIN;
	/* The end with the lower id has the last but one. */
	*path = &peer->paths[peer->path_count - 1 - (link->endpoint < peer->endpoint)];
	if (first_port && (*path)->peer_port)
		return sl_widen_await_first_port(link, peer);
	peer->search.without_first_port = 0;
	return is_full(link, *path) ? -EAGAIN : 0;
}

void sl_link_transfer(struct sl_link *link, struct sl_path *path, struct sl_post *post)
{
	link->bytes_sent[path->rail] += post->length;
	if (!path->load && path->peer->pairs > 1)
		path->moving_since = sl_now(link->env);
	sl_sendq_transfer(link, path, post);
}
