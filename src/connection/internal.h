/* internal.h: a connection's record, and what the files of connection/ ask of each other. */
#ifndef SL_CONNECTION_INTERNAL_H
#define SL_CONNECTION_INTERNAL_H

#include <errno.h>

#include "connection/connection.h"
#include "link/receive.h"

enum sl_connection_state {
	SL_CLOSED,    /* there is no record */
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
	struct sl_list timer, quiescing;
	uint64_t retry_at;
	uint8_t state;
	uint8_t tries, attempts; /* datagrams in this state; rounds since it was last up */
	/* Counts of roles. A lane is usable once both ends have connected it. */
	uint8_t wanted, opened, connected, usable;
	bool refused;  /* one of the added lanes could not be connected */
	bool faltered; /* lanes could not be made, and the next probe waits for the timer */
	uint16_t echoes, suspect; /* sets of sl_pair_bit() */
	uint8_t fault_port;
	const char *fault; /* why its last lanes failed */
	/* These times count only while this process runs. */
	uint64_t outage, silence, without_lanes;
	uint32_t heard_mark;
	struct sl_failback failback;
};

/* The record of a peer that is gone stays until sl_connection_forget(), and means nothing. */
static inline enum sl_connection_state sl_connection_state(const struct sl_peer *peer)
{
	return peer->connection && !peer->status ? peer->connection->state : SL_CLOSED;
}

static inline struct sl_pair sl_first_pair(const struct sl_peer *peer)
{
	return (struct sl_pair){ sl_peer_first_path(peer)->port,
		                 sl_peer_first_path(peer)->peer_port };
}

static inline uint16_t sl_pair_bit(unsigned port, unsigned peer_port)
{
	return (uint16_t)(1U << (port * SL_MAX_PORTS + peer_port));
}

static inline uint16_t sl_pairs_of_port(unsigned port)
{
	return (uint16_t)(((1U << SL_MAX_PORTS) - 1) << port * SL_MAX_PORTS);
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
/* The only change of state. It stops the timer, and SL_CLOSED frees the record. */
void sl_connection_enter(struct sl_link *link, struct sl_peer *peer,
                         enum sl_connection_state state);
void sl_connection_retry_later(struct sl_link *link, struct sl_peer *peer);
void sl_connection_on_timeout(struct sl_link *link, struct sl_peer *peer);
void sl_connection_on_handshake(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair,
                                const struct sl_handshake *handshake);

/* handshake.c */
/* Added to a type, sets SL_HANDSHAKE_QUIET. */
#define SL_WHEN_QUIET 0x100U
int sl_handshake_send(struct sl_link *link, struct sl_peer *peer, unsigned type,
                      struct sl_pair pair);
/* Returns false if it has left some. */
bool sl_handshake_drain(struct sl_link *link, struct sl_rail *rail);

/* pairing.c */
/* Sends a datagram over the likely and the proven pairs of ports that no path uses, or over all. */
void sl_pairing_broadcast(struct sl_link *link, struct sl_peer *peer, unsigned type, bool all);
/* Probes the peer's first port from those of ours that a broadcast leaves out. */
void sl_pairing_probe_first_port(struct sl_link *link, struct sl_peer *peer, bool all);
unsigned sl_pairing_choose(const struct sl_link *link, const struct sl_peer *peer,
                           struct sl_pair *pairs);
unsigned sl_pairing_possible(const struct sl_link *link, const struct sl_peer *peer);
uint16_t sl_pairing_in_use(const struct sl_peer *peer);

/* connect.c */
/* Builds a connection in place of any that there is; the second over the pairs in `echoes`. */
void sl_connect_start(struct sl_link *link, struct sl_peer *peer);
void sl_connect_call(struct sl_link *link, struct sl_peer *peer);
void sl_connect_on_timeout(struct sl_link *link, struct sl_peer *peer);
void sl_connect_on_echo(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair);
void sl_connect_on_hello(struct sl_link *link, struct sl_peer *peer,
                         const struct sl_handshake *hello);
void sl_connect_on_accept(struct sl_link *link, struct sl_peer *peer,
                          const struct sl_handshake *accept);
void sl_connect_on_ready(struct sl_link *link, struct sl_peer *peer,
                         const struct sl_handshake *ready);

/* extend.c */
/* Whether one-sided transfers may start on lanes of the role. It adds those if need be. */
bool sl_extend_to(struct sl_link *link, struct sl_peer *peer, enum sl_role role);
/* Starts or repeats the exchange for the roles that are wanted. */
void sl_extend(struct sl_link *link, struct sl_peer *peer);
void sl_extend_on_handshake(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair,
                            const struct sl_handshake *handshake);

/* failover.c */
void sl_failover_take_events(struct sl_link *link, struct sl_rail *rail);
void sl_failover_take_faults(struct sl_link *link);
/* Closes the lanes, and notes what had broken. */
void sl_failover_close_lanes(struct sl_link *link, struct sl_peer *peer);
/* Counts and logs a connection that has come up. */
void sl_failover_announce(struct sl_link *link, struct sl_peer *peer);

/* failback.c: for a peer that is up; the last two also for the endpoint itself. */
void sl_failback_send_when_quiet(struct sl_link *link, struct sl_peer *peer, unsigned type,
                                 struct sl_pair pair);
void sl_failback_send_waiting(struct sl_link *link);
void sl_failback_on_echo(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair,
                         bool quiet);
/* Has the connection rebuilt once both ends are quiet, because a one-sided path is broken. */
void sl_failback_repair(struct sl_link *link, struct sl_peer *peer);
void sl_failback_tick(struct sl_link *link, struct sl_peer *peer, uint64_t elapsed);
/* Asks for a path to the peer's first port: -EAGAIN, or -ENETUNREACH past the outage limit. */
SL_COLD int sl_failback_await_first_port(const struct sl_link *link, struct sl_peer *peer);

/* disconnect.c */
void sl_disconnect_on_timeout(struct sl_link *link, struct sl_peer *peer);
/* Also takes every datagram from a peer that is gone, and every one while we are leaving. */
void sl_disconnect_on_handshake(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair,
                                const struct sl_handshake *handshake);

#endif
