/* link.h: one endpoint's rails and peers. It delivers packets once and in order, over any fault
 * short of a peer's death. send.h and receive.h hold the two directions.
 *
 * Nothing here calls upward. What the layers above must act on is left in `finished` and `lost`.
 */
#ifndef SL_LINK_LINK_H
#define SL_LINK_LINK_H

#include "base/stats.h"
#include "device/domains.h"
#include "link/peer.h"
#include "link/table.h"

#define SL_MAX_RINGS 64
/* The rails: the network's ports, as addresses and handshakes number them, and the mapped one. */
#define SL_LOCAL_RAIL SL_MAX_PORTS
#define SL_MAX_RAILS (SL_MAX_PORTS + 1)

struct sl_ring_store {
	struct sl_memory memory;
	const struct sl_vbuf_pool *pool; /* whose source it is from */
	bool taken;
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
	struct sl_list faulty;     /* peers whose connection must be remade, by `trouble` */
	struct sl_list lost;       /* peers that are newly gone, by `trouble` */
	struct sl_list finished;   /* transfers that are back */
	struct sl_list timed;      /* peers with a handshake to repeat */
	struct sl_list contacted;  /* every peer */

	_Atomic uint64_t deadline; /* of sl_link_control(); the service thread reads it */
	uint64_t last_tick;
	uint64_t next_retry; /* no peer in `timed` is due sooner */
	bool knocked;        /* a peer waits for this endpoint to advance; cleared from above */
	bool borrowed;       /* the service thread is running the endpoint; set from above */
	bool paused, closing, told_version, told_stranger, reclaimed;
	bool has_paused_peer; /* as of the last tick; cleared from above */
	uint8_t farewell;     /* SL_HANDSHAKE_BYE or SL_HANDSHAKE_PAUSE once leaving, or 0 */
	uint32_t incarnation;
	uint64_t endpoint;
	struct sl_address identity; /* its address without the rails */
	struct sl_link_attr attr;
	const struct sl_env *env;
	char name[SL_NAME_SIZE];
	char devices[SL_MAX_RAILS][64];
	struct sl_memory
		flush_words; /* the one that peers read, and where our reads of theirs go */
	struct sl_ring_store ring_store[SL_MAX_RINGS];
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

/* Logs a bad address. */
int sl_link_add(struct sl_link *link, const struct sl_address *address, uint32_t *index);
/* Returns a peer's state, made and set connecting at first use: 0 even if it is gone. */
int sl_link_contact(struct sl_link *link, uint32_t index, struct sl_peer **peer);

/* The peer, if it is in contact and not gone. */
SL_INLINE struct sl_peer *sl_link_peer(const struct sl_link *link, uint32_t index)
{
	struct sl_peer *peer =
		sl_likely(index < link->table.count) ? link->table.peers[index] : NULL;

	return sl_likely(peer && !peer->status && peer->state != SL_PEER_IDLE) ? peer : NULL;
}

/* Sends what has become possible and remakes failed connections. Clears `busy` if that is all. */
void sl_link_advance(struct sl_link *link);
/* The slow work: datagrams, device events and timers. */
void sl_link_control(struct sl_link *link);
/* Has that run again by `deadline`. */
void sl_link_wake_by(struct sl_link *link, uint64_t deadline);

/* Asks the peer's service thread to advance its endpoint, and to acknowledge. It may be lost. */
void sl_link_knock(struct sl_link *link, struct sl_peer *peer);
/* Notes that the connection must be remade. `cause` is NULL if no rail is to blame. */
SL_COLD void sl_path_fault(struct sl_link *link, struct sl_path *path, const char *cause);
/* Gives up a peer that sent `what`. None of its packets may be touched afterwards. */
SL_COLD void sl_link_reject(struct sl_link *link, struct sl_peer *peer, const char *what);

/* A peer that the link still has to deliver to, or NULL; with `knock` all such are knocked at.
 * Unmatched sends and the backlog count only if `everything`. */
struct sl_peer *sl_link_undelivered(struct sl_link *link, bool everything, bool knock);
/* Whether any such peer is not closing itself, and so may yet receive. */
bool sl_link_may_yet_deliver(const struct sl_link *link);
/* Ends the connections and tells the peers: all for BYE, those on verbs for PAUSE. */
void sl_link_leave(struct sl_link *link, enum sl_handshake_type farewell);
bool sl_link_has_left(const struct sl_link *link);
/* After leaving with PAUSE, closes the verbs rails. Resume logs a failure and stays paused. */
void sl_link_suspend(struct sl_link *link);
int sl_link_reopen(struct sl_link *link);
void sl_link_resume(struct sl_link *link);

/* NULL, or the invariant that does not hold. */
const char *sl_link_audit(const struct sl_link *link);

#endif
