#include "link/path.h"

#include "link/datagram.h"
#include "link/doubt.h"
#include "link/internal.h"
#include "link/ring/grant.h"

#define SIGNAL_INTERVAL 32U

static void close_role(struct sl_link *link, struct sl_peer *peer, unsigned role)
{
	for (unsigned i = 0; i < peer->path_count[role]; i++) {
		struct sl_path *path = &peer->paths[role][i];

		path->lane->rail->ops->close_lane(path->lane);
		sl_sendq_cancel(link, path);
	}
	sl_free(link->env, peer->paths[role]);
	peer->paths[role] = NULL;
	peer->path_count[role] = 0;
}

int sl_paths_open(struct sl_link *link, struct sl_peer *peer, enum sl_role role,
                  const struct sl_pair *pairs, unsigned count)
{
	static const uint8_t places[SL_ROLES] = { 0, SL_MAX_MESSAGE_LANES,
		                                  SL_MAX_LANES - SL_ATOMIC_LANES };

	peer->paths[role] = sl_zalloc(link->env, count * sizeof(struct sl_path));
	if (!peer->paths[role])
		return -ENOMEM;
	if (!sl_peer_can(peer, SL_CAP_MAPPED))
		sl_link_poll_ports(link, pairs[0].port);
	for (unsigned i = 0; i < count; i++) {
		struct sl_path *path = &peer->paths[role][i];
		struct sl_rail *rail = sl_peer_rail(link, peer, pairs[i].port);
		struct sl_lane_attr attr = { .owner = path, .endpoint = peer->contact.endpoint };
		int status = -ENETDOWN;

		if (role == SL_FOR_MESSAGES)
			attr.receives = sl_lane_receives(&link->env->config);
		if (rail && rail->up)
			status = rail->ops->open_lane(rail, &attr, &path->lane, &path->address);
		if (status) {
			close_role(link, peer, role);
			return status;
		}
		peer->caps = (uint8_t)rail->ops->caps;
		path->peer = peer;
		path->signal_interval = SL_MIN(SIGNAL_INTERVAL, path->lane->depth / 2);
		path->rail = sl_peer_can(peer, SL_CAP_MAPPED) ? SL_LOCAL_RAIL : pairs[i].port;
		path->port = path->address.port = pairs[i].port;
		path->peer_port = path->address.peer_port = pairs[i].peer_port;
		path->place = (uint8_t)(places[role] + i);
		sl_list_init_all(&path->waiting, &path->flying, &path->unflushed, &path->stalled);
		peer->path_count[role]++;
	}
	return 0;
}

/* The two kinds of lane have the same places in a handshake. */
static unsigned wire_place(const struct sl_path *path)
{
	return path->place - (path->place < SL_MAX_MESSAGE_LANES ? 0 : SL_MAX_MESSAGE_LANES);
}

void sl_paths_describe(const struct sl_link *link, const struct sl_peer *peer, bool one_sided,
                       struct sl_handshake *ours)
{
	ours->message_lanes = one_sided ? 0 : peer->path_count[SL_FOR_MESSAGES];
	sl_peer_each_path (path, peer, SL_FOR_MESSAGES)
		if ((path->place >= SL_MAX_MESSAGE_LANES) == one_sided)
			ours->lane[wire_place(path)] = path->address;
	if (sl_peer_can(peer, SL_CAP_RDMA)) {
		ours->flush.address = link->flush_words.remote;
		memcpy(ours->flush.rkey, link->flush_words.keys->rkey, sizeof(ours->flush.rkey));
	}
}

static void prepare_flush(const struct sl_link *link, struct sl_path *path,
                          const struct sl_wire_flush_word *word)
{
	path->flush.owner = SL_POST_FLUSH;
	path->flush.work = (struct sl_work){
		.opcode = SL_WORK_READ,
		.sge_count = 1,
		.rkey = word->rkey[path->peer_port],
		.remote_address = word->address,
		.sge[0] = { (uintptr_t)link->flush_words.base + sizeof(uint64_t), sizeof(uint64_t),
		            link->flush_words.keys->lkey[path->port] },
	};
}

int sl_paths_connect(const struct sl_link *link, struct sl_peer *peer, enum sl_role role,
                     const struct sl_handshake *theirs)
{
	for (unsigned i = 0; i < peer->path_count[role]; i++) {
		struct sl_path *path = &peer->paths[role][i];
		const struct sl_device *device = path->lane->rail->ops;
		struct sl_route to = sl_peer_route(peer, path->peer_port);
		int status = device->connect_lane(path->lane, &to, &theirs->lane[wire_place(path)]);

		if (status)
			return status;
		if (sl_peer_can(peer, SL_CAP_RDMA))
			prepare_flush(link, path, &theirs->flush);
		if (sl_peer_can(peer, SL_CAP_MAPPED)) {
			peer->shared = device->shared_words(path->lane);
			sl_link_show_consumed(peer);
		}
	}
	return 0;
}

void sl_paths_close(struct sl_link *link, struct sl_peer *peer)
{
	if (!peer->paths[SL_FOR_MESSAGES] && !peer->paths[SL_FOR_ATOMICS] && !peer->up)
		return;
	sl_peer_drop_arrivals(link, peer);
	sl_datagrams_stop(peer);
	sl_doubt_count_accepted(peer);
	for (unsigned role = 0; role < SL_ROLES; role++)
		close_role(link, peer, role);
	/* A mapped peer may write on, and the short cut for its frames does not look for a lane. */
	peer->reader.plain_capacity = 0;
	if (!sl_peer_can(peer, SL_CAP_MAPPED)) {
		sl_ring_revoke(link, peer);
		peer->credits.limit.slots = 0;
	}
	peer->up = peer->halted = false;
	peer->shared = (struct sl_shared_words){ 0 };
	peer->direct_limit = peer->next_path = 0;
	peer->credits.heard = 0; /* a replay gives its packets new heads */
	peer->update_due |= peer->update_queued;
	peer->update_queued = false;
	sl_list_remove(&peer->trouble);
	/* Others may have waited for its completion-queue entries or its vbufs. */
	link->busy = true;
}

void sl_path_fault(struct sl_link *link, struct sl_path *path, const char *cause)
{
	struct sl_peer *peer = path->peer;

	if (peer->halted || path->broken)
		return;
	path->broken = true;
	path->fault = cause;
	/* The other paths carry on if halting them could lose the results of atomics. */
	peer->halted =
		!peer->up || !peer->paths[SL_FOR_ATOMICS] || path->place < SL_MAX_MESSAGE_LANES;
	if (peer->halted)
		peer->direct_limit = 0;
	sl_peer_watch(link, peer);
	sl_list_append_once(&link->faulty, &peer->trouble);
	link->busy = true;
}

struct sl_path *sl_path_on_ports(struct sl_path *path, enum sl_role role, uint32_t ports)
{
	struct sl_path *all = path->peer->paths[role], *best = NULL;

	if (ports >> path->rail & 1)
		return path;
	for (struct sl_path *other = all; other < all + path->peer->path_count[role]; other++)
		if (ports >> other->rail & 1 && (!best || other->load < best->load))
			best = other;
	return best ? best : path;
}
