/* link.h: one endpoint's rails and peers. It delivers packets once and in order, over any number of
 * connections. send.h and receive.h hold the two directions.
 *
 * Nothing here calls upward: what the layers above must act on is in `faulty`, `lost` and
 * `finished`.
 */
#ifndef SL_LINK_LINK_H
#define SL_LINK_LINK_H

#include "base/stats.h"
#include "device/domains.h"
#include "link/peer.h"
#include "link/table.h"
#include "wire/datagram.h"

#define SL_EAGER_MAX (16 * SL_KIB)
/* A rendezvous costs a stream a round trip through both kernels. */
#define SL_STREAM_EAGER_MAX (64 * SL_KIB)
#define SL_LONGEST_RETRY (400 * SL_MILLISECOND)
/* So many new records call a census before its time. */
#define SL_CENSUS_STEP 1024U
#define SL_MAX_RINGS 64
#define SL_MAX_WIDE_RINGS 32
/* The rails: the adapters' ports and the stream's, as handshakes number them, and the mapped one.
 */
#define SL_LOCAL_RAIL (SL_STREAM_PORT + 1)
#define SL_MAX_RAILS (SL_LOCAL_RAIL + 1)

/* connection/'s part of a link: the connection manager. */
struct sl_cm {
	struct sl_list timed;     /* connections with a handshake to repeat */
	struct sl_list queued;    /* those whose first handshake waits for its turn */
	struct sl_list quiescing; /* those with one that waits for their transfers to land */
	struct sl_list pool;      /* those on the network that have lanes, or are getting them */
	struct sl_list counted;   /* the peers that a census has yet to look at */
	struct sl_peer *next_to_probe; /* during a tick: the first for which no probe was left */
	uint32_t pooled, fresh_probes;
	uint32_t admitted;         /* connections whose first handshake is in flight */
	uint32_t sweep, sweep_end; /* the resting peers between these have yet to hear some news */
	uint64_t last_tick, last_census;
	uint64_t next_retry; /* nothing in `timed` is due sooner */
	uint8_t leaving;     /* SL_HANDSHAKE_BYE, SL_HANDSHAKE_PAUSE or 0 */
	bool moved;          /* the news is a port's new address */
	bool evictions_agreed, has_goodbyes;
	bool crowded;         /* this census was called by the number of records */
	bool woken;           /* a peer waits for this endpoint to advance; cleared from above */
	bool has_paused_peer; /* as of the last tick; cleared from above */
	bool told_version, told_stranger, told_fallback, told_no_lanes, reclaimed;
	bool strayed; /* for the simulator: a connection has left its state machine */
};

struct sl_link_attr {
	const struct sl_env *env;
	struct sl_requests *requests;
	const struct sl_domains *domains;
	int service_eventfd; /* signalled when `deadline` moves closer */
	bool may_sleep;
};

struct sl_link {
	/* A list below may hold work. Whoever adds to one sets this. */
	bool busy;
	bool holding; /* `arrival` has been fetched and not released */
	/* Not 0: passes poll for datagrams, as some came or went within so many ticks. */
	uint8_t datagram_ticks;
	bool stream_datagrams; /* some of those were the stream's, which takes a call to poll */
	bool keeps_ledger;     /* SLUICE_STATS is set */
	uint32_t ring_count;
	uint32_t port_count;   /* the adapters' */
	uint32_t polled_ports; /* 0 until one is used, so that a job on one node pays nothing */
	struct sl_rail *polled[SL_STREAM_PORT + 1];
	uint64_t head_flags; /* SL_HEAD_FULL or 0, set from above */
	struct sl_table table;
	struct sl_rail *rails[SL_MAX_RAILS]; /* NULL where there is none */
	struct sl_peer *rings[SL_MAX_RINGS]; /* the peers whose rings are polled */
	struct sl_stats stats;
	uint64_t bytes_sent[SL_MAX_RAILS];
	struct sl_vbuf_pool pools[SL_DEVICE_COUNT];
	/* Counts arrivals and completions, so that a pass can tell if it did work. */
	uint32_t events;
	struct sl_tuning tuning;

	struct sl_arrival arrival;
	struct sl_rail *arrival_rail;
	uint32_t next_rail;

	struct sl_list ready;          /* peers that may be able to send now */
	struct sl_list starved;        /* peers that wait for a vbuf */
	struct sl_list stalled;        /* paths with an extended send queue */
	struct sl_list reordering;     /* peers with early packets */
	struct sl_list faulty;         /* peers with a newly broken path, by `trouble` */
	struct sl_list lost;           /* peers that are newly gone, by `trouble` */
	struct sl_list finished;       /* transfers that are back */
	struct sl_list contacted;      /* every peer that has its record */
	struct sl_list watched;        /* those that the tick looks at */
	struct sl_list idle;           /* the others that have lanes */
	struct sl_list congested;      /* peers that wait for room to send a datagram, by `due` */
	struct sl_list unacknowledged; /* peers with packets in flight as datagrams */
	uint64_t next_resend;          /* none of those is due sooner */
	uint32_t resident,
		census_at;      /* the count of `contacted`, and the one that calls a census */
	uint32_t network_peers; /* in contact and not gone */
	uint32_t connections;   /* the most of them that may have lanes */
	uint32_t ports_tried, ticks, quiet_rings;
	bool carried; /* it has had a peer */
	bool visited; /* a peer that shares no memory has been added */

	_Atomic uint64_t deadline; /* of the next slow work; the service thread reads it */
	struct sl_cm cm;
	bool borrowed; /* the service thread is running the endpoint; set from above */
	/* The node's ranks lack cores, as of the last tick or connection. A peer is then seldom
	 * running, and a context switch dwarfs whatever a ring or a pipeline saves. */
	bool oversubscribed;
	bool paused, closing, told_no_memory;
	uint32_t incarnation;
	uint64_t endpoint;
	struct sl_address identity; /* its address without the rails */
	struct sl_link_attr attr;
	const struct sl_env *env;
	char name[SL_NAME_SIZE];
	uint32_t rank; /* as on the wire */
	char devices[SL_MAX_RAILS][64];
	/* The one that peers read, and where our reads of theirs go. */
	struct sl_memory flush_words;
	/* The peers' first rings for each device, and then the wider ones that replace them. */
	struct sl_ring_store ring_store[SL_DEVICE_COUNT * SL_MAX_RINGS + SL_MAX_WIDE_RINGS];
	/* Only for the ledger: the sizes since it was last told, and what it has been told. */
	uint64_t sizes[SL_SIZE_CLASSES];
	struct sl_stats reported;
	uint64_t bytes_reported[SL_MAX_RAILS];
};

static inline struct sl_peer *sl_link_peer_after(const struct sl_link *link,
                                                 const struct sl_list *node)
{
	return node->next == &link->contacted ? NULL
	                                      : SL_OWNER(node->next, struct sl_peer, contacted);
}

// NOLINTBEGIN(bugprone-macro-parentheses): `peer` is a name to declare
#define sl_link_each_peer(peer, link)                                                   \
	for (struct sl_peer *peer = sl_link_peer_after(link, &(link)->contacted); peer; \
	     peer = sl_link_peer_after(link, &peer->contacted))
// NOLINTEND(bugprone-macro-parentheses)

/* Logs a failure, and leaves nothing to close. */
int sl_link_open(struct sl_link *link, const struct sl_link_attr *attr);
/* The layers above have taken everything from `finished`. Publishes the statistics. */
void sl_link_close(struct sl_link *link);
void sl_link_address(const struct sl_link *link, struct sl_address *address);
/* The rails that there are, in order; NULL past the last. */
struct sl_rail *sl_link_rail(const struct sl_link *link, unsigned index);

/* The mapped device's oversubscribed(), which takes system calls. */
static inline bool sl_link_oversubscribed(const struct sl_link *link, bool waiting)
{
	struct sl_rail *rail = link->rails[SL_LOCAL_RAIL];

	return rail && rail->ops->oversubscribed(rail, waiting);
}

/* Closes the network's rails, and opens them again. That logs a failure, and leaves them closed. */
void sl_link_close_ports(struct sl_link *link);
int sl_link_open_ports(struct sl_link *link);
/* Opens a rail on each port that has come up since. */
void sl_link_add_ports(struct sl_link *link);

/* Has passes poll the adapters' ports from now on, and the stream's if that is `port`. */
void sl_link_poll_ports(struct sl_link *link, unsigned port);

static inline struct sl_rail *sl_link_stream(const struct sl_link *link)
{
	return link->rails[SL_STREAM_PORT];
}

static inline bool sl_link_has_ports(const struct sl_link *link)
{
	return link->port_count || sl_link_stream(link);
}

static inline struct sl_rail *sl_peer_rail(const struct sl_link *link, const struct sl_peer *peer,
                                           unsigned port)
{
	return link->rails[sl_peer_can(peer, SL_CAP_MAPPED) ? SL_LOCAL_RAIL : port];
}

/* Whether an entry in the table is another endpoint on this one's mapped device. */
bool sl_link_shares_memory(const struct sl_link *link, uint32_t index);
/* The record of an entry in the table, made at first use or after a rest, and watched; NULL without
 * memory. */
struct sl_peer *sl_peer_get(struct sl_link *link, uint32_t index);
SL_COLD void sl_peer_start_watching(struct sl_link *link, struct sl_peer *peer);

SL_INLINE void sl_peer_watch(struct sl_link *link, struct sl_peer *peer)
{
	if (sl_unlikely(!peer->watched))
		sl_peer_start_watching(link, peer);
}

/* rest.c: trades the record of a peer with no paths, to which nothing refers, for a small one.
 * Without the memory for that, it stays. */
void sl_peer_rest(struct sl_link *link, struct sl_peer *peer);
/* The status of an entry in the table, resting or not. */
int sl_link_status(const struct sl_link *link, uint32_t index);

static inline bool sl_link_has_met(const struct sl_link *link, uint32_t index)
{
	return link->table.peers[index] || link->table.resting[index];
}

struct sl_wire_terms sl_link_terms(const struct sl_link *link, const struct sl_peer *peer);
/* The smaller of each pair of knobs stands, for good. */
void sl_peer_settle(struct sl_link *link, struct sl_peer *peer, const struct sl_wire_terms *terms);

/* The longest eager message that the peer may send now. */
static inline size_t sl_peer_eager_limit(const struct sl_peer *peer)
{
	return SL_MAX(peer->credits.taken < SL_FIRST_PACKETS ? peer->first_eager_max
	                                                     : peer->eager_max,
	              SLUICE_INJECT_MAX);
}

/* The secret that proves a datagram to the peer. One that was never added has called us, and so
 * holds ours. */
static inline const uint8_t *sl_peer_secret(const struct sl_link *link, const struct sl_peer *peer)
{
	const struct sl_address *address = &link->table.addresses[peer->index];

	return (address->magic ? address : &link->identity)->secret;
}

/* The peer, if it is in contact, watched and not gone. */
SL_INLINE struct sl_peer *sl_link_peer(const struct sl_link *link, uint32_t index)
{
	struct sl_peer *peer =
		sl_likely(index < link->table.count) ? link->table.peers[index] : NULL;

	return sl_likely(peer && peer->wanted && peer->watched) ? peer : NULL;
}

static inline bool sl_peer_can_send(const struct sl_link *link, const struct sl_peer *peer)
{
	return peer->up && !peer->halted && !link->paused;
}

/* Has the next sl_link_advance() look at the peer's backlog and its update. */
static inline void sl_peer_make_ready(struct sl_link *link, struct sl_peer *peer)
{
	sl_list_remove(&peer->due);
	sl_list_append(&link->ready, &peer->due);
	link->busy = true;
}

/* Sends what has become possible. */
void sl_link_advance(struct sl_link *link);
/* Has the slow work done by `deadline`. */
void sl_link_wake_by(struct sl_link *link, uint64_t deadline);
/* Has the service thread poll soon if the rail needs that, since the caller may not. */
void sl_link_hurry(struct sl_link *link, const struct sl_rail *rail);
/* When to try again after so many tries: 20 ms later, doubling up to `longest`, with jitter. */
uint64_t sl_link_backoff(const struct sl_link *link, unsigned tries, uint64_t longest);

/* Each ends a peer, none of whose packets may be touched afterwards. The second logs its name, our
 * rail and the text, and the third that it sent `what`. */
void sl_peer_end(struct sl_link *link, struct sl_peer *peer, int status);
SL_COLD SL_PRINTF(5) void sl_peer_lose(struct sl_link *link, struct sl_peer *peer, int port,
                                       int status, const char *format, ...);
SL_COLD void sl_link_reject(struct sl_link *link, struct sl_peer *peer, const char *what);

#endif
