/* peer.h: all that an endpoint keeps about a peer that it has been in contact with.
 *
 * Sequence, credits, rings and the header cache belong to the peer and outlive its connections.
 * A connection is one epoch's set of paths. Any fault ends the whole connection: both ends close
 * every lane, exchange their tallies in a new handshake, and send again what was not consumed.
 */
#ifndef SL_LINK_PEER_H
#define SL_LINK_PEER_H

#include "credit/backlog.h"
#include "credit/credit.h"
#include "device/datapath.h"
#include "link/ring.h"
#include "request/request.h"
#include "vbuf/vbuf.h"
#include "wire/handshake.h"

struct sl_peer;

enum sl_way {
	SL_WAY_RING,
	SL_WAY_REFERENCE, /* shared memory: a ring frame that points to a vbuf */
	SL_WAY_CHANNEL,
	SL_WAY_IMMEDIATE, /* verbs: a channel packet that is all in a write's immediate */
	SL_WAY_UPDATE,
	SL_WAY_NONE,
};

struct sl_pair {
	uint8_t port, peer_port;
};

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
	bool broken; /* it has failed, and waits for the connection's atomics to return */
	bool flushing, flush_again;
	uint32_t packets, packets_completed; /* the adapter's, of the transfers posted on it */
	struct sl_post flush;
	struct sl_lane_address address;
	/* Transfers on it: the bytes not back yet, and a fading measure of its speed. */
	uint64_t load, moved, moving_time, moving_since;
};

enum sl_peer_state {
	SL_PEER_IDLE,      /* nobody has asked for a connection */
	SL_PEER_PROBING,   /* finding the pairs of ports that work */
	SL_PEER_CALLING,   /* HELLO sent */
	SL_PEER_ANSWERING, /* ACCEPT sent: packets are taken, and none is sent */
	SL_PEER_UP,
	SL_PEER_PAUSED,  /* one of the two has paused */
	SL_PEER_LEAVING, /* our BYE or PAUSE is not answered yet */
	SL_PEER_GONE,
	SL_PEER_SELF,
};

/* The search for more rails. Each connection starts its own. */
struct sl_search {
	uint64_t due_in, period;
	uint64_t without_first_port; /* the time that atomics have waited for a path to it */
	bool wants_first_port;       /* since the last tick */
	uint8_t lull;                /* ticks in which no one-sided transfer may start */
	uint8_t repair;              /* ticks for which a remake still waits for the peer's lull */
	bool asked;   /* for a lull, since the last tick: a peer that cannot give one echoes plainly
	               */
	bool put_off; /* this datagram waits for those under way to land */
	uint8_t type;
	struct sl_pair pair;
};

/* transport/'s part of a peer. */
struct sl_delivery {
	struct sl_wire_envelope envelope; /* the last that came in full */
	struct sl_request *arriving;      /* the eager message that has more to come */
	uint32_t resume_at;               /* where the next packet stopped for want of memory */
	uint32_t unconfirmed; /* our sends with SL_TRAIT_CONFIRMED that are unfinished */
	uint32_t unexpected;  /* its messages that are not matched yet */
	bool awaited;         /* since the last tick, by a receive or a one-sided operation */
	bool dropped; /* sends were lost with the peer, and no completion has shown its error */
};

/* rndv/'s part. The link counts the sends that it turns into an RTS, and says what they wait for.
 */
struct sl_rendezvous {
	struct sl_list queue, active;
	uint32_t transfers;          /* in either direction */
	uint32_t unmatched, matched; /* sends that wait for a match, and that ever had one */
	struct sl_tuner *tuner;
};

/* The layers above use their own parts, and read the few facts that scripts/lib/layers.awk lists.
 * For the rest they call the link. */
struct sl_peer {
	/* Messages shorter than this may go straight into the ring. 0 while anything forbids it. */
	uint32_t direct_limit;
	uint32_t index;
	int32_t status; /* not 0 once it is gone */
	uint8_t state;
	uint8_t caps; /* its device's */
	bool may_sleep, crc;
	struct sl_credits credits;
	struct sl_backlog backlog;
	struct sl_wire_envelope sent_envelope;
	struct sl_ring_writer writer;
	struct sl_shared_words shared;

	struct sl_ring_reader reader;
	struct sl_delivery delivery;
	uint64_t full; /* SL_HEAD_FULL, if its last head had that */
	/* The ring's; 0 if its frames have a CRC or an immediate to wait for. */
	uint32_t plain_capacity;
	uint32_t held_count;
	uint64_t released;     /* vbufs that it has acknowledged; on verbs, each packet has one */
	struct sl_list held;   /* vbufs that it has not acknowledged, in order */
	struct sl_path *paths; /* for messages, then for puts and gets, then for atomics */
	struct sl_vbuf_pool *pool;
	uint8_t message_paths, atomic_paths, path_count, next_path;
	bool update_due, update_queued;
	struct sl_list due; /* in the link's ready or starved list */

	/* As the first handshake settled them. */
	uint32_t packet_size, eager_max;
	uint16_t granted;    /* credits, before any go to a ring's immediates */
	uint16_t ring_slots; /* the writer has posted receives for the updates of no more */

	uint32_t throttling; /* SL_MESSAGE_THROTTLE's word, as we last sent it */

	struct sl_list early; /* packets that overtook others, in order */
	struct sl_list reordering;
	uint16_t early_count, channel_packets;
	uint16_t unconsumed; /* our packets that it had not acknowledged when it went */
	struct sl_ring_store *ring;

	/* Connecting. */
	struct sl_list timer, trouble, contacted;
	uint64_t endpoint, retry_at;
	uint32_t epoch, incarnation;
	uint16_t echoes; /* bit port * SL_MAX_PORTS + peer_port */
	uint16_t proven; /* the same, for pairs that have ever been connected */
	uint8_t tries, attempts;
	uint8_t pairs, most_pairs; /* of ports, in the last connection and in the best */
	bool away, closing, seeking, wants_rma, wants_atomics;
	bool faltered;     /* its lanes could not be made, and the next probe waits for the timer */
	int8_t fault_port; /* or -1 */
	const char *fault; /* why the last connection ended, if it failed */
	struct sl_rail_address rails[SL_MAX_PORTS];
	char name[SL_NAME_SIZE];
	struct sl_wire_flush_word flush_word;
	/* Of the last connection in which any one-sided packet came to us, and to it. */
	struct sl_wire_accepted accepted_here, accepted_there;

	/* Watching. The times count only while this process runs. */
	uint64_t outage, silence, stuck;
	struct sl_search search;
	uint32_t heard_mark, stuck_mark;
	bool inject_blocked, told_stuck;

	struct sl_rendezvous rndv;
	struct sl_rma_peer *rma;
};

SL_INLINE bool sl_peer_can(const struct sl_peer *peer, unsigned caps)
{
	return peer->caps & caps;
}

SL_INLINE bool sl_peer_is_up(const struct sl_peer *peer)
{
	return peer->state == SL_PEER_UP;
}

SL_INLINE bool sl_peer_is_self(const struct sl_peer *peer)
{
	return peer->state == SL_PEER_SELF;
}

static inline bool sl_peer_lacks_first_port(const struct sl_peer *peer)
{
	return peer->search.without_first_port;
}

/* The first lane of a peer that is up: the only one, without SL_CAP_FAILOVER. */
SL_INLINE struct sl_lane *sl_peer_lane(const struct sl_peer *peer)
{
	return peer->paths->lane;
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
