/* peer.h: what an endpoint keeps of a peer for as long as it knows it, and the paths to it.
 *
 * Sequence, credits and unacknowledged packets outlive every connection. connection/ opens and
 * closes the paths. While the peer is `up`, the link sends on them, or as datagrams if there are
 * none.
 */
#ifndef SL_LINK_PEER_H
#define SL_LINK_PEER_H

#include "base/stats.h"
#include "credit/backlog.h"
#include "credit/credit.h"
#include "device/datapath.h"
#include "link/ring/ring.h"
#include "vbuf/vbuf.h"
#include "wire/handshake.h"

enum sl_way {
	SL_WAY_RING,
	SL_WAY_REFERENCE, /* SL_CAP_MAPPED: a ring frame that points to a vbuf */
	SL_WAY_CHANNEL,
	SL_WAY_CELL, /* SL_CAP_MAPPED: on the channel, and short enough to need no vbuf */
	SL_WAY_UPDATE,
	SL_WAY_NONE,
};

struct sl_pair {
	uint8_t port, peer_port;
};

#define SL_STREAM_PAIR ((struct sl_pair){ SL_STREAM_PORT, SL_STREAM_PORT })

/* A lane and its extended send queue. */
struct sl_path {
	struct sl_lane *lane;
	struct sl_peer *peer;
	struct sl_list waiting;   /* posts for which the send or completion queue had no room */
	struct sl_list flying;    /* posts whose completion matters */
	struct sl_list unflushed; /* writes that were acknowledged, and may not be in memory yet */
	struct sl_list stalled;   /* in the link's list while any are waiting */
	uint32_t waiting_count, unsignalled, signal_interval, reads;
	uint8_t rail, port, peer_port;
	uint8_t place;              /* of its lane in a handshake */
	bool broken, rail_is_sound; /* sound: the adapter blamed the lane alone */
	bool flushing, flush_again;
	const char *fault;                   /* why it broke, if a rail is to blame */
	uint32_t packets, packets_completed; /* the adapter's, of the transfers posted on it */
	struct sl_post flush;
	struct sl_lane_address address;
	/* Transfers on it: the bytes not back yet, and a fading measure of its speed. */
	uint64_t load, moved, moving_time, moving_since;
};

/* The sending end of the datagram lane, which a peer on the network has while it has no paths. */
struct sl_datagram_lane {
	struct sl_list timer; /* in the link's `unacknowledged` */
	uint64_t resend_at;
	uint64_t hurried; /* 1 + the packet that was last sent again for a gap */
	struct sl_pair pair;
	uint16_t size;   /* the longest that the peer takes */
	uint16_t offset; /* sent so far of the first unsent packet */
	uint8_t window;  /* the packets that may be in flight */
	uint8_t tries;   /* timeouts since one was last acknowledged */
	bool greeted;    /* the peer has our terms */
	bool too_long;   /* the peer has answered a probe, but not the long datagrams before it */
	bool only_first; /* the packets after the first have arrived, as far as is known */
};

/* connection/'s part of a peer: what must survive from one connection to the next. */
struct sl_contact {
	uint64_t endpoint;
	struct sl_rail_address rails[SL_MAX_PORTS];
	struct sl_listener listener;
	uint64_t proven;    /* the pairs of adapters' ports that have ever been connected */
	uint8_t most_pairs; /* of those, in any one connection */
	bool closing;
	bool streamed;         /* the last connection that came up was on the stream device */
	bool fell_back;        /* it has been counted as reached by the stream device */
	bool said_goodbye;     /* what it sent before that may still lie in its ring or its lanes */
	bool probe_paused;     /* it may have resumed at its old address */
	bool seeking;          /* its datagrams go unanswered, and the first echo will steer them */
	bool seen;             /* by a tick */
	bool stirred;          /* since the last tick, in a way that no count shows */
	bool needs_lanes;      /* since the last tick, for an atomic that only the adapter may do */
	uint8_t refused_claim; /* a stronger one need not wait for `connect_at` */
	uint8_t refusals;      /* of lanes, by either end */
	uint32_t mark, stall_mark;
	uint64_t active_at;    /* the tick that last found `mark` changed */
	uint64_t probed_at;    /* while it is not watched */
	uint64_t earned_from;  /* the packets either way that do not count towards lanes */
	uint64_t connect_at;   /* the earliest time to ask for them */
	uint64_t barred_until; /* or to grant them */
	/* These times count only while this process runs. */
	uint64_t outage, silence, unconnected_for;
	uint64_t paused_for;  /* while something waited for it */
	uint64_t stalled_for; /* since `stall_mark` last moved */
};

/* transport/'s part. */
struct sl_delivery {
	struct sl_wire_envelope envelope; /* the last that came in full */
	struct sl_request *arriving;      /* the eager message that has more to come */
	uint32_t resume_at;               /* where the next packet stopped for want of memory */
	uint32_t unconfirmed; /* our sends with SL_TRAIT_CONFIRMED that are unfinished */
	uint32_t unexpected;  /* its messages that are not matched yet */
	bool awaited;         /* lately, by a receive, a one-sided operation or a question */
	bool refused;         /* since the last tick, an inject was told to try again */
	bool dropped;   /* sends were lost with the peer, and no completion has shown its error */
	bool forgotten; /* the caller wants nothing more of it, so its loss is no error */
};

/* rndv/'s part. The link counts the sends that it turns into an RTS, and says what they wait for.
 */
struct sl_rendezvous {
	struct sl_list queue, active;
	uint32_t transfers;          /* in either direction */
	uint32_t unmatched, matched; /* sends that wait for a match, and that ever had one */
	struct sl_tuner *tuner;
};

/* rma/'s part while it has no record: the requests that were answered, either way. */
struct sl_rma_counts {
	uint32_t made, served;
};

/* The layers above connection/ use their own parts, and read the few facts that
 * scripts/lib/layers.awk lists. */
struct sl_peer {
	/* Messages shorter than this may go straight into the ring. 0 while anything forbids it. */
	uint32_t direct_limit;
	uint32_t index;
	int32_t status; /* not 0 once it is gone */
	uint8_t caps;   /* of the device that has its lanes, had them, or is likely to */
	bool wanted;    /* it is to have a connection whenever neither end has paused */
	bool watched;   /* the tick looks at it; any use of it makes it so */
	bool up;
	bool halted; /* a path has broken, and nothing is sent until the next connection */
	struct sl_credits credits;
	struct sl_wire_envelope sent_envelope;
	struct sl_traffic traffic;
	struct sl_ring_writer writer;
	struct sl_shared_words shared;
	struct sl_ring_reader reader;
	struct sl_delivery delivery;
	uint64_t full; /* SL_HEAD_FULL, if its last head had that */
	struct sl_path *paths[SL_ROLES];
	uint8_t path_count[SL_ROLES], next_path;

	/* Sending. */
	uint32_t held_count;
	struct sl_list held;    /* vbufs that it has not acknowledged, in order */
	struct sl_vbuf *unsent; /* the first of them that waits to be sent in this epoch, or NULL */
	uint64_t released;      /* those that it has; a posted packet always has one */
	struct sl_vbuf_pool *pool;
	struct sl_vbuf *spare; /* mapped: one whose pages it has touched before, or NULL */
	struct sl_backlog backlog;
	struct sl_list due; /* in the link's ready or starved list */
	bool update_due, update_queued;
	bool has_its_share;  /* of the vbufs of a mapped device, until it acknowledges one */
	uint16_t unconsumed; /* our packets that it had not acknowledged when it went */
	uint32_t throttling; /* SL_MESSAGE_THROTTLE's word, as we last sent it */
	uint32_t rank;       /* as on the wire */

	/* Receiving. */
	struct sl_list early; /* packets that overtook others, in order */
	struct sl_list reordering;
	uint16_t early_count, channel_packets;
	uint32_t ring_missed_at; /* the tick in which it last earned a ring in vain */

	/* As the first handshake or greeting settled them. */
	uint32_t packet_size, eager_max;
	uint32_t first_eager_max; /* its own limit, which holds for its first packets */
	uint16_t granted;         /* credits, before any go to a ring's immediates; 0 until then */
	uint16_t ring_slots;      /* the writer has posted receives for the updates of no more */
	bool may_sleep, crc;

	bool self, away;             /* `away`: it has paused */
	uint8_t pairs;               /* of ports, in the last connection */
	uint32_t epoch, incarnation; /* these count its connections and its resumes */
	char name[SL_NAME_SIZE];
	struct sl_list trouble, contacted;
	struct sl_list watch; /* in the link's `watched` or `idle` */
	struct sl_datagram_lane datagrams;
	/* Of the last connection in which any one-sided packet came to us, and to it. */
	struct sl_wire_accepted accepted_here, accepted_there;

	struct sl_contact contact;
	struct sl_connection *connection; /* or NULL */
	struct sl_rendezvous rndv;
	struct sl_rma_peer *rma;
	struct sl_rma_counts rma_counts;
};

// NOLINTBEGIN(bugprone-macro-parentheses): `path` is a name to declare
#define sl_peer_each_path(path, peer, first_role)                                                 \
	for (unsigned path##_role = first_role; path##_role < SL_ROLES; path##_role++)            \
		for (struct sl_path *path = (peer)->paths[path##_role];                           \
		     path && path < (peer)->paths[path##_role] + (peer)->path_count[path##_role]; \
		     path++)
// NOLINTEND(bugprone-macro-parentheses)

SL_INLINE bool sl_peer_can(const struct sl_peer *peer, unsigned caps)
{
	return peer->caps & caps;
}

SL_INLINE bool sl_peer_on_datagrams(const struct sl_peer *peer)
{
	return !peer->paths[SL_FOR_MESSAGES] && peer->up;
}

/* The first path of a peer that has any: the only one, without SL_CAP_FAILOVER. */
SL_INLINE struct sl_path *sl_peer_first_path(const struct sl_peer *peer)
{
	return peer->paths[SL_FOR_MESSAGES];
}

SL_INLINE struct sl_lane *sl_peer_lane(const struct sl_peer *peer)
{
	return sl_peer_first_path(peer)->lane;
}

static inline bool sl_peer_has_port(const struct sl_peer *peer, unsigned port)
{
	return port == SL_STREAM_PORT ? peer->contact.listener.port
	                              : peer->contact.rails[port].kind;
}

static inline struct sl_route sl_peer_route(const struct sl_peer *peer, unsigned port)
{
	struct sl_route route = { peer->contact.endpoint, .listener = &peer->contact.listener };

	if (port != SL_STREAM_PORT)
		route.rail = peer->contact.rails[port];
	return route;
}

/* The packets that have got through, either way. */
static inline uint64_t sl_peer_packets(const struct sl_peer *peer)
{
	return peer->credits.taken + peer->released;
}

/* It changes whenever one does. */
static inline uint32_t sl_peer_mark(const struct sl_peer *peer)
{
	return peer->credits.consumed.both + peer->credits.returned.both;
}

static inline bool sl_peer_can_copy(const struct sl_peer *peer)
{
	return sl_peer_can(peer, SL_CAP_COPY) &&
	       sl_peer_lane(peer)->rail->ops->can_copy(sl_peer_lane(peer));
}

static inline const char *sl_peer_name(const struct sl_peer *peer)
{
	return peer->name[0] ? peer->name : "(never reached)";
}

#endif
