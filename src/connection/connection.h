/* connection.h: the life of a link's connections, as the layers above see it. state.c has the map.
 */
#ifndef SL_CONNECTION_CONNECTION_H
#define SL_CONNECTION_CONNECTION_H

#include "link/link.h"

/* Adds an address to the table, or takes a known peer's new one. Logs a bad address. */
int sl_cm_add(struct sl_link *link, const struct sl_address *address, uint32_t *index);
/* Returns a peer's record, made and set connecting at first use: 0 even if it is gone. */
int sl_cm_contact(struct sl_link *link, uint32_t index, struct sl_peer **peer);
/* Starts to get lanes for the peer, if there is room for them. */
void sl_cm_connect(struct sl_link *link, struct sl_peer *peer);
/* Acts on what the link has noticed. It comes before sl_link_advance(). */
void sl_cm_advance(struct sl_link *link);
/* The slow work: device events and timers. The rails' datagrams should have been taken first. */
void sl_cm_control(struct sl_link *link);
/* Handles a rail's next datagram, or returns false. It may complete a packet, which should be
 * delivered before the next: a peer's BYE must not overtake what it sent before. */
bool sl_cm_take_datagram(struct sl_link *link, struct sl_rail *rail);
/* SL_MESSAGE_EVICT and SL_MESSAGE_KEEP. Returns 0 or -ENOMEM. */
int sl_cm_take_eviction(struct sl_link *link, struct sl_peer *peer,
                        const struct sl_wire_message *message);

/* A census stops the watching of idle peers. The layers above first mark those that they await. */
bool sl_census_is_due(const struct sl_link *link);
void sl_census_begin(struct sl_link *link);
/* The next peer that they are to let go of, for sl_peer_rest(); NULL at the end. */
struct sl_peer *sl_census_next(struct sl_link *link);

/* Asks the peer's service thread to advance its endpoint, and to acknowledge. It may be lost. */
void sl_connection_wake(struct sl_link *link, struct sl_peer *peer);
/* For a stall warning: what keeps the connection from carrying messages, or one-sided transfers
 * too; or NULL. */
const char *sl_connection_obstacle(const struct sl_link *link, const struct sl_peer *peer,
                                   bool one_sided);
/* The same for anything that the peer's sends wait for. A colon parts it from its cause. */
const char *sl_connection_send_obstacle(const struct sl_link *link, const struct sl_peer *peer);
/* For a peer from the link's `lost`: tells it, if it was given up, and drops its connection. */
void sl_connection_forget(struct sl_link *link, struct sl_peer *peer);

/* A chunk that the kernel copies is one system call, and so is made this many times longer. */
#define SL_CHUNKS_PER_CALL 4

/* The path that would finish `length` more bytes first, of `left` in all. Returns 0; -EAGAIN if
 * that has its fill or is being made; or -ENOTCONN if the bytes must go in messages. Asking for a
 * one-sided path adds their lanes. A path is good until the next advance. */
int sl_connection_transfer_path(struct sl_link *link, struct sl_peer *peer, bool one_sided,
                                size_t length, uint64_t left, struct sl_path **path);
/* The one path that keeps a peer's atomics in order; with `first_port` it must be had, and to that
 * port. Returns the same, or -ENETUNREACH once it has been out of reach for the outage limit. */
int sl_connection_atomic_path(struct sl_link *link, struct sl_peer *peer, bool first_port,
                              struct sl_path **path);

/* A peer that the link still has to deliver to, or NULL; with `wake` all such are woken.
 * Unmatched sends and the backlog count only if `everything`. */
struct sl_peer *sl_cm_undelivered(struct sl_link *link, bool everything, bool wake);
/* Whether any such peer is not closing itself, and so may yet receive. */
bool sl_cm_may_yet_deliver(const struct sl_link *link);
/* Disconnects and tells the peers: all for BYE, and those with SL_CAP_FAILOVER for PAUSE. */
void sl_cm_leave(struct sl_link *link, enum sl_handshake_type type);
bool sl_cm_has_left(const struct sl_link *link);
/* After leaving with PAUSE, closes the ports; and once they are open again, reconnects. */
void sl_cm_suspend(struct sl_link *link);
void sl_cm_resume(struct sl_link *link);

#endif
