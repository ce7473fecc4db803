/* internal.h: a connection's record, and what the files of connection/ ask of each other. */
#ifndef SL_CONNECTION_INTERNAL_H
#define SL_CONNECTION_INTERNAL_H

#include <errno.h>

#include "connection/connection.h"
#include "link/receive.h"

#define SL_TICK (200 * SL_MILLISECOND)
/* One-sided lanes that cannot be made for this long are given up, for messages. */
#define SL_PATIENCE_FOR_LANES SL_SECOND

enum sl_connection_state {
	SL_CLOSED,    /* there is no record, and nothing flows */
	SL_DATAGRAMS, /* there is no record, and packets go as datagrams */
	SL_ASKING,    /* they still do, while the ports are probed for lanes */
	SL_PROBING,   /* finding the pairs of ports that work */
	SL_CALLING,   /* HELLO sent */
	SL_ANSWERING, /* ACCEPT sent: packets are taken, and none is sent */
	SL_UP,
	SL_EXTENDING, /* up, and adding lanes for one-sided operations */
	SL_LEAVING,   /* our BYE or PAUSE is not answered yet */
	SL_LOOPBACK,  /* the endpoint's own, for its atomics on itself */
};

/* The search for more rails, which starts anew whenever the connection comes up. */
struct sl_failback {
	uint64_t due_in, period;
	uint64_t without_first_port; /* the time that atomics have waited for a path to it */
	bool wants_first_port;       /* since the last tick */
	bool probing;                /* echoes are expected */
	uint8_t quiet;               /* ticks in which no one-sided transfer may start */
	uint8_t repair; /* ticks for which a rebuild still waits for the peer to be quiet */
	bool asked;     /* the peer to be quiet, since the last tick */
	/* The datagram that waits, while the connection is in the manager's `quiescing`. */
	uint8_t type;
	struct sl_pair pair;
};

struct sl_connection {
	struct sl_peer *peer;
	struct sl_list timer; /* in the manager's `timed` or `queued` */
	struct sl_list quiescing, pooled;
	uint64_t retry_at;
	uint8_t state;
	uint8_t tries, attempts; /* datagrams in this state; rounds since it was last up */
	/* Counts of roles. A lane is usable once both ends have connected it. */
	uint8_t wanted, opened, connected, usable;
	bool refused;  /* one of the added lanes could not be connected */
	bool faltered; /* lanes could not be made, and the next probe waits for the timer */
	bool admitted; /* it counts among the handshakes in flight */
	/* Our promise to start nothing one-sided, and the peer's: the lanes are then to be closed.
	 */
	bool evicting, agreed;
	uint8_t claim;           /* with which it entered the pool */
	uint8_t one_sided_ticks; /* not 0: we have used the one-sided lanes within so many */
	bool stream_echoed;
	uint64_t echoes, suspect; /* sets of sl_pair_bit() */
	uint8_t fault_port;
	const char *fault;      /* why its last lanes failed */
	uint64_t without_lanes; /* the time that one-sided ones could not be made */
	struct sl_failback failback;
};

/* The record of a peer that is gone stays until sl_connection_forget(), and means nothing. */
static inline enum sl_connection_state sl_connection_state(const struct sl_peer *peer)
{
	if (peer->status)
		return SL_CLOSED;
	return peer->connection ? peer->connection->state : peer->up ? SL_DATAGRAMS : SL_CLOSED;
}

static inline bool sl_is_pooled(const struct sl_peer *peer)
{
	return peer->connection && !sl_list_empty(&peer->connection->pooled);
}

static inline struct sl_pair sl_first_pair(const struct sl_peer *peer)
{
	const struct sl_path *path = sl_peer_first_path(peer);

	return path ? (struct sl_pair){ path->port, path->peer_port } : peer->datagrams.pair;
}

/* Sets of pairs leave the stream's out. */
static inline uint64_t sl_pair_bit(unsigned port, unsigned peer_port)
{
	return port == SL_STREAM_PORT ? 0 : UINT64_C(1) << (port * SL_MAX_PORTS + peer_port);
}

static inline uint64_t sl_pairs_of_port(unsigned port)
{
	return ((UINT64_C(1) << SL_MAX_PORTS) - 1) * sl_pair_bit(port, 0);
}

static inline void sl_note_echo(struct sl_connection *connection, struct sl_pair pair)
{
	connection->stream_echoed |= pair.port == SL_STREAM_PORT;
	connection->echoes |= sl_pair_bit(pair.port, pair.peer_port);
}

static inline void sl_forget_echoes(struct sl_connection *connection)
{
	connection->stream_echoed = false;
	connection->echoes = 0;
}

/* The pairs of adapters' ports in the last connection. */
static inline unsigned sl_adapter_pairs(const struct sl_peer *peer)
{
	return peer->contact.streamed ? 0 : peer->pairs;
}

/* Whether none of our transfers is under way on lanes of that role or a later one. */
static inline bool sl_transfers_have_landed(const struct sl_peer *peer, enum sl_role first_role)
{
	sl_peer_each_path (path, peer, first_role)
		if (path->load && !path->broken)
			return false;
	return true;
}

/* Of the two lanes for atomics, the end with the lower id uses the second. */
static inline unsigned sl_own_atomic_lane(const struct sl_link *link, const struct sl_peer *peer)
{
	return link->endpoint < peer->contact.endpoint;
}

#define SL_BAD_LANE "a lane that cannot be connected to"

/* state.c */
/* Makes a record if there is none; false without memory. */
bool sl_connection_open(struct sl_link *link, struct sl_peer *peer);
/* The only change of state. It stops the timer, and the states that have no record free it. */
void sl_connection_enter(struct sl_link *link, struct sl_peer *peer,
                         enum sl_connection_state state);
/* Starts the state's handshakes, as sl_connection_on_timeout() repeats them: now, or in its turn.
 */
void sl_connection_begin(struct sl_link *link, struct sl_peer *peer);
/* Its first handshake no longer counts as in flight. */
void sl_connection_release(struct sl_link *link, struct sl_connection *connection);
/* Gives the turns that are free to queued connections. Returns whether any are left. */
bool sl_connections_admit(struct sl_link *link);
void sl_connection_retry_later(struct sl_link *link, struct sl_peer *peer);
void sl_connection_on_timeout(struct sl_link *link, struct sl_peer *peer);
void sl_connection_on_handshake(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair,
                                const struct sl_handshake *handshake);

/* handshake.c */
/* Added to a type, these set its flags. */
#define SL_WHEN_QUIET (SL_HANDSHAKE_QUIET << 8)
#define SL_WITH_NO_ROOM (SL_HANDSHAKE_NO_ROOM << 8)
int sl_handshake_send(struct sl_link *link, struct sl_peer *peer, unsigned type,
                      struct sl_pair pair);
/* The sender of a proven datagram from that port, which is added to the table if it is new. */
struct sl_peer *sl_find_sender(struct sl_link *link, const struct sl_rail *rail, uint64_t from,
                               unsigned port);

/* connection.c: goes through the resting peers, to tell them of `leaving`, a resume or `moved`. */
void sl_cm_start_sweep(struct sl_link *link);
void sl_cm_sweep(struct sl_link *link);

/* datagrams.c */
/* For a peer that is new to us: packets flow at once, with no handshake. */
void sl_datagrams_begin(struct sl_link *link, struct sl_peer *peer);
void sl_datagrams_on_packet(struct sl_link *link, const struct sl_rail *rail, const uint8_t *bytes,
                            size_t length);
void sl_datagrams_on_echo(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair);
void sl_datagrams_seek(struct sl_link *link, struct sl_peer *peer, bool all);
void sl_datagrams_resend(struct sl_link *link, uint64_t now);

/* pool.c */
/* Whether the peer is in the pool or could enter. If not, a strong claim starts an eviction. */
bool sl_pool_has_room(struct sl_link *link, const struct sl_peer *peer, enum sl_claim claim);
/* For a peer with a record. Returns whether it is in the pool now. */
bool sl_pool_enter(struct sl_link *link, struct sl_peer *peer, enum sl_claim claim);
void sl_pool_leave(struct sl_link *link, struct sl_connection *connection);
/* Leaves it, and asks again only after a wait that grows each time. */
void sl_pool_back_off(struct sl_link *link, struct sl_peer *peer);
/* Each may start to get lanes for a peer in SL_DATAGRAMS: on that claim, or on what it has earned,
 * with so many more bytes to move. */
void sl_pool_ask(struct sl_link *link, struct sl_peer *peer, enum sl_claim claim);
void sl_pool_earn(struct sl_link *link, struct sl_peer *peer, uint64_t bytes);
/* Closes the lanes that both ends have agreed to, and goes on with datagrams. */
void sl_pool_finish_evictions(struct sl_link *link);
/* Gives the peer's lanes up as soon as that is safe, since the one-sided ones cannot be made. False
 * without memory. */
bool sl_pool_give_up(struct sl_link *link, struct sl_peer *peer);
void sl_pool_tell_no_lanes(struct sl_link *link, const struct sl_peer *peer, int status);

/* watch.c */
/* Has the peer's adapter, or its node's kernel, show that it lives. */
void sl_watch_probe(struct sl_link *link, struct sl_peer *peer);
uint64_t sl_watch_probe_period(const struct sl_link *link, const struct sl_peer *peer);

/* census.c: probes one idle peer, if any is due. */
void sl_census_probe_idle(struct sl_link *link);

/* pairing.c */
/* Sends a datagram over the likely and the proven pairs of ports that no path uses, or over all;
 * and over the stream if that is due. */
void sl_pairing_broadcast(struct sl_link *link, struct sl_peer *peer, unsigned type, bool all);
/* Probes the peer's first port from those of ours that a broadcast leaves out. */
void sl_pairing_probe_first_port(struct sl_link *link, struct sl_peer *peer, bool all);
/* Of the pairs that have echoed: the adapters', or failing those the stream's. */
unsigned sl_pairing_choose(const struct sl_link *link, const struct sl_peer *peer,
                           struct sl_pair *pairs);
unsigned sl_pairing_possible(const struct sl_link *link, const struct sl_peer *peer);
uint64_t sl_pairing_in_use(const struct sl_peer *peer);
/* The likeliest pair, before any has echoed. */
struct sl_pair sl_pairing_guess(const struct sl_link *link, const struct sl_peer *peer);

/* Whether any of our adapters' ports might reach one of the peer's. */
bool sl_pairing_is_conceivable(const struct sl_link *link, const struct sl_peer *peer);

/* fallback.c */
uint64_t sl_fallback_delay(const struct sl_link *link);
/* Whether the stream device is worth a try. */
bool sl_fallback_is_due(const struct sl_link *link, const struct sl_peer *peer);
/* Counts a peer that the stream device reaches in an adapter's place, and may say why. */
void sl_fallback_note(struct sl_link *link, struct sl_peer *peer, bool quietly);

/* connect.c */
/* Builds a connection in place of any that there is; the second over the pairs in `echoes`. It has
 * lanes if the peer is in the pool. */
void sl_connect_start(struct sl_link *link, struct sl_peer *peer);
void sl_connect_call(struct sl_link *link, struct sl_peer *peer);
void sl_connect_on_timeout(struct sl_link *link, struct sl_peer *peer);
void sl_connect_on_echo(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair,
                        bool has_room);
void sl_connect_on_hello(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair,
                         const struct sl_handshake *hello);
void sl_connect_on_accept(struct sl_link *link, struct sl_peer *peer,
                          const struct sl_handshake *accept);
/* `ready` is NULL where a packet has shown as much. */
void sl_connect_on_ready(struct sl_link *link, struct sl_peer *peer,
                         const struct sl_handshake *ready);

/* extend.c */
/* For a peer that can be sent to on lanes, or the endpoint itself: whether one-sided transfers may
 * start on lanes of the role. It adds those if need be. */
bool sl_extend_to(struct sl_link *link, struct sl_peer *peer, enum sl_role role);
/* Starts or repeats the exchange for the roles that are wanted. */
void sl_extend(struct sl_link *link, struct sl_peer *peer);
void sl_extend_on_handshake(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair,
                            const struct sl_handshake *handshake);

/* failover.c */
void sl_failover_take_events(struct sl_link *link, struct sl_rail *rail);
void sl_failover_seek_anew(struct sl_link *link);
void sl_failover_take_faults(struct sl_link *link);
/* Closes the lanes, and notes what had broken. */
void sl_failover_close_lanes(struct sl_link *link, struct sl_peer *peer);
/* Counts and logs a connection that has come up. */
void sl_failover_announce(struct sl_link *link, struct sl_peer *peer);

/* failback.c: for a peer that is up; the last two also for the endpoint itself. */
void sl_failback_send_when_quiet(struct sl_link *link, struct sl_peer *peer, unsigned type,
                                 struct sl_pair pair);
void sl_failback_seek_soon(struct sl_peer *peer);
void sl_failback_send_waiting(struct sl_link *link);
void sl_failback_on_echo(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair,
                         bool quiet);
/* Has the connection rebuilt once both ends are quiet, because a one-sided path is broken. */
void sl_failback_repair(struct sl_link *link, struct sl_peer *peer);
void sl_failback_tick(struct sl_link *link, struct sl_peer *peer, uint64_t elapsed);
/* Asks for a path to the peer's first port: -EAGAIN, or -ENETUNREACH past the outage limit. */
SL_COLD int sl_failback_await_first_port(const struct sl_link *link, struct sl_peer *peer);

/* disconnect.c */
/* Disconnects, and tells the peer of the manager's `leaving`. */
void sl_disconnect_leave(struct sl_link *link, struct sl_peer *peer);
/* Answers a peer that is gone, or any while we are leaving. False if neither is so. */
bool sl_disconnect_turn_away(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair);
void sl_disconnect_on_timeout(struct sl_link *link, struct sl_peer *peer);
/* Any poll can meet a BYE, but the peer ends only here, once its packets have been taken. */
void sl_disconnect_take_goodbyes(struct sl_link *link);
void sl_disconnect_on_handshake(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair,
                                const struct sl_handshake *handshake);

#endif
