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

#define SL_EAGER_MAX (16 * SL_KIB)
#define SL_MAX_RINGS 64
#define SL_MAX_WIDE_RINGS 32
/* The rails: the network's ports, as addresses and handshakes number them, and the mapped one. */
#define SL_LOCAL_RAIL SL_MAX_PORTS
#define SL_MAX_RAILS (SL_MAX_PORTS + 1)

/* connection/'s part of a link: the connection manager. */
struct sl_cm {
	struct sl_list timed;     /* connections with a handshake to repeat */
	struct sl_list quiescing; /* those with one that waits for their transfers to land */
	uint64_t last_tick;
	uint64_t next_retry;  /* nothing in `timed` is due sooner */
	uint8_t leaving;      /* SL_HANDSHAKE_BYE, SL_HANDSHAKE_PAUSE or 0 */
	bool woken;           /* a peer waits for this endpoint to advance; cleared from above */
	bool has_paused_peer; /* as of the last tick; cleared from above */
	bool told_version, told_stranger, reclaimed;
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
	uint32_t ring_count, port_count;
	uint32_t polled_ports; /* 0 until one has a lane, so that a job on one node pays nothing */
	uint64_t head_flags;   /* SL_HEAD_FULL or 0, set from above */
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

	struct sl_list ready;      /* peers that may be able to send now */
	struct sl_list starved;    /* peers that wait for a vbuf */
	struct sl_list stalled;    /* paths with an extended send queue */
	struct sl_list reordering; /* peers with early packets */
	struct sl_list faulty;     /* peers with a newly broken path, by `trouble` */
	struct sl_list lost;       /* peers that are newly gone, by `trouble` */
	struct sl_list finished;   /* transfers that are back */
	struct sl_list contacted;  /* every peer */

	_Atomic uint64_t deadline; /* of the next slow work; the service thread reads it */
	struct sl_cm cm;
	bool borrowed; /* the service thread is running the endpoint; set from above */
	/* The node's ranks lack cores, as of the last tick or connection. A peer is then seldom
	 * running, and a context switch dwarfs whatever a ring or a pipeline saves. */
	bool oversubscribed;
	bool paused, closing;
	uint32_t incarnation;
	uint64_t endpoint;
	struct sl_address identity; /* its address without the rails */
	struct sl_link_attr attr;
	const struct sl_env *env;
	char name[SL_NAME_SIZE];
	char devices[SL_MAX_RAILS][64];
	/* The one that peers read, and where our reads of theirs go. */
	struct sl_memory flush_words;
	/* The peers' first rings, and then the wider ones that replace them. */
	struct sl_ring_store ring_store[SL_MAX_RINGS + SL_MAX_WIDE_RINGS];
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

static inline struct sl_rail *sl_peer_rail(const struct sl_link *link, const struct sl_peer *peer,
                                           unsigned port)
{
	return link->rails[sl_peer_can(peer, SL_CAP_MAPPED) ? SL_LOCAL_RAIL : port];
}

/* Whether an entry in the table is another endpoint on this one's mapped device. */
bool sl_link_shares_memory(const struct sl_link *link, uint32_t index);
/* The record of an entry in the table, made at first use; NULL without memory. */
struct sl_peer *sl_peer_get(struct sl_link *link, uint32_t index);

/* The peer, if it is in contact and not gone. */
SL_INLINE struct sl_peer *sl_link_peer(const struct sl_link *link, uint32_t index)
{
	struct sl_peer *peer =
		sl_likely(index < link->table.count) ? link->table.peers[index] : NULL;

	return sl_likely(peer && peer->wanted) ? peer : NULL;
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

/* Each ends a peer, none of whose packets may be touched afterwards. The second logs its name, our
 * rail and the text, and the third that it sent `what`. */
void sl_peer_end(struct sl_link *link, struct sl_peer *peer, int status);
SL_COLD SL_PRINTF(5) void sl_peer_lose(struct sl_link *link, struct sl_peer *peer, int port,
                                       int status, const char *format, ...);
SL_COLD void sl_link_reject(struct sl_link *link, struct sl_peer *peer, const char *what);

#endif
