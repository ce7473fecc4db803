/* rest.c: what is kept of an idle peer once there are many, in a quarter of the room. */
#include "link/internal.h"

/* Nothing is in flight or owed, so one of each pair of counts stands for both. */
#define KEPT(X)                             \
	X(taken, credits.taken)             \
	X(released, released)               \
	X(silence, contact.silence)         \
	X(traffic, traffic)                 \
	X(rank, rank)                       \
	X(full, full)                       \
	X(sent_envelope, sent_envelope)     \
	X(envelope, delivery.envelope)      \
	X(spent, credits.spent)             \
	X(consumed, credits.consumed)       \
	X(limit, credits.limit)             \
	X(threshold, credits.threshold)     \
	X(rma_counts, rma_counts)           \
	X(listener, contact.listener)       \
	X(status, status)                   \
	X(epoch, epoch)                     \
	X(incarnation, incarnation)         \
	X(throttling, throttling)           \
	X(throttle, backlog.throttle)       \
	X(packet_size, packet_size)         \
	X(eager_max, eager_max)             \
	X(first_eager_max, first_eager_max) \
	X(granted, granted)                 \
	X(ring_slots, ring_slots)           \
	X(datagram_size, datagrams.size)    \
	X(pair, datagrams.pair)             \
	X(greeted, datagrams.greeted)       \
	X(may_sleep, may_sleep)             \
	X(crc, crc)                         \
	X(wanted, wanted)                   \
	X(up, up)                           \
	X(away, away)                       \
	X(fell_back, contact.fell_back)     \
	X(closing, contact.closing)         \
	X(forgotten, delivery.forgotten)    \
	X(name, name)

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names of members. */
#define DECLARE(kept, member) __typeof__(((struct sl_peer *)0)->member) kept;
#define SAVE(kept, member) memcpy(&resting->kept, &peer->member, sizeof(resting->kept));
#define RESTORE(kept, member) memcpy(&peer->member, &resting->kept, sizeof(resting->kept));
/* NOLINTEND(bugprone-macro-parentheses) */

struct sl_resting {
	KEPT(DECLARE)
	/* The first two ports, and the one that datagrams go to. A probe brings the others. */
	struct sl_rail_address rails[2], rail;
};

void sl_peer_rest(struct sl_link *link, struct sl_peer *peer)
{
	struct sl_resting *resting = sl_alloc(link->env, sizeof(*resting));

	if (!resting)
		return;
	KEPT(SAVE)
	memcpy(resting->rails, peer->contact.rails, sizeof(resting->rails));
	resting->rail = sl_peer_route(peer, peer->datagrams.pair.peer_port).rail;
	link->table.resting[peer->index] = resting;
	link->table.peers[peer->index] = NULL;
	link->resident--;
	sl_list_unlink(&peer->contacted);
	sl_free(link->env, peer);
}

void sl_peer_revive(struct sl_link *link, struct sl_peer *peer)
{
	struct sl_resting *resting = link->table.resting[peer->index];

	KEPT(RESTORE)
	memcpy(peer->contact.rails, resting->rails, sizeof(resting->rails));
	if (peer->datagrams.pair.peer_port != SL_STREAM_PORT)
		peer->contact.rails[peer->datagrams.pair.peer_port] = resting->rail;
	peer->credits.returned = peer->credits.spent;
	peer->credits.reported = peer->credits.consumed;
	peer->contact.earned_from = sl_peer_packets(peer);
	peer->contact.mark = sl_peer_mark(peer);
	link->table.resting[peer->index] = NULL;
	sl_free(link->env, resting);
}

int sl_link_status(const struct sl_link *link, uint32_t index)
{
	if (link->table.peers[index])
		return link->table.peers[index]->status;
	return link->table.resting[index] ? link->table.resting[index]->status : 0;
}
