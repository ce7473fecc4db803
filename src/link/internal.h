/* internal.h: what the files of link/ ask of each other. */
#ifndef SL_LINK_INTERNAL_H
#define SL_LINK_INTERNAL_H

#include <errno.h>

#include "link/doubt.h"
#include "link/link.h"

/* On shared memory, a sender asks for an update each time that it holds this many more vbufs. */
#define SL_VBUFS_PER_UPDATE 4U

static inline struct sl_pair sl_first_pair(const struct sl_peer *peer)
{
	return (struct sl_pair){ peer->paths->port, peer->paths->peer_port };
}

static inline struct sl_rail *sl_peer_rail(const struct sl_link *link, const struct sl_peer *peer,
                                           unsigned port)
{
	return link->rails[sl_peer_can(peer, SL_CAP_MAPPED) ? SL_LOCAL_RAIL : port];
}

static inline uint16_t sl_pool_slot_size(const struct sl_vbuf_pool *pool)
{
	return (uint16_t)sl_config_or(pool->env->config.ring_slot_size,
	                              pool->source.domain->ops->ring_slot_size);
}

/* The memory that one of this endpoint's rings may need. */
static inline size_t sl_pool_ring_bytes(const struct sl_vbuf_pool *pool)
{
	return sl_ring_bytes(
		sl_ring_shape(pool->env->config.ring_slots, sl_pool_slot_size(pool), 0));
}

/* A peer on the node that was given up, but lives, can still reach our memory. */
static inline bool sl_peer_may_linger(const struct sl_peer *peer)
{
	return sl_peer_can(peer, SL_CAP_MAPPED) &&
	       (peer->status == -EPROTO || peer->status == -EBADMSG);
}

static inline bool sl_peer_can_send(const struct sl_link *link, const struct sl_peer *peer)
{
	return peer->state == SL_PEER_UP && sl_list_empty(&peer->trouble) && !link->paused;
}

/* Has the next sl_link_advance() look at the peer's backlog and its update. */
static inline void sl_peer_make_ready(struct sl_link *link, struct sl_peer *peer)
{
	sl_list_remove(&peer->due);
	sl_list_append(&link->ready, &peer->due);
	link->busy = true;
}

/* link.c */
struct sl_peer *sl_peer_get(struct sl_link *link, uint32_t index);

/* send.c */
void sl_peer_refresh(struct sl_link *link, struct sl_peer *peer);
void sl_peer_serve(struct sl_link *link, struct sl_peer *peer);
void sl_peer_replay(struct sl_link *link, struct sl_peer *peer);

/* emit.c */
struct sl_outgoing {
	uint8_t *frame;
	struct sl_vbuf *vbuf; /* NULL when the frame is a slot of the peer's ring */
	uint32_t length, capacity;
	uint8_t way, messages;
};

/* The path of a packet. Where the rails take turns, a ring slot still keeps to one lane. A frame
 * can pass its checksum before bytes that change nothing have landed, and only its own lane keeps
 * those from landing on the slot's next frame. */
static inline struct sl_path *sl_peer_path(const struct sl_link *link, const struct sl_peer *peer,
                                           unsigned way, uint16_t slot)
{
	if (way == SL_WAY_RING && link->env->config.rail_policy == SL_RAIL_ROUND_ROBIN)
		return &peer->paths[(slot & (peer->writer.shape.slots - 1U)) % peer->message_paths];
	return &peer->paths[peer->next_path];
}

void sl_emit_packet(struct sl_link *link, struct sl_peer *peer, const struct sl_outgoing *packet);
void sl_emit_again(struct sl_link *link, struct sl_peer *peer, struct sl_vbuf *vbuf);
bool sl_emit_update(struct sl_link *link, struct sl_peer *peer);
void sl_emit_mapped_update(struct sl_link *link, struct sl_peer *peer);
/* Fills in a waiting vbuf's head and work request, just before it is posted. */
void sl_emit_seal(struct sl_link *link, struct sl_path *path, struct sl_vbuf *vbuf);
void sl_emit_departed(struct sl_link *link, struct sl_vbuf *vbuf);
uint32_t sl_packet_crc(uint64_t head, const uint8_t *body, uint32_t length);

/* receive.c */
void sl_peer_drop_arrivals(struct sl_link *link, struct sl_peer *peer);

/* offer.c */
void sl_offer_ring(struct sl_link *link, struct sl_peer *peer);
void sl_offer_describe(struct sl_peer *peer, struct sl_wire_ring *ring);
const char *sl_offer_adopt(struct sl_link *link, struct sl_peer *peer,
                           const struct sl_wire_ring *ring);
void sl_offer_withdraw(struct sl_link *link, struct sl_peer *peer);
/* The slots that a sleeper's ring gets out of its credits, or 0 if it needs none. */
unsigned sl_offer_sleeper_slots(const struct sl_peer *peer, bool reader_may_sleep);

/* paths.c */
int sl_paths_open(struct sl_link *link, struct sl_peer *peer, const struct sl_pair *pairs,
                  unsigned message_paths, unsigned atomic_paths, unsigned count);
int sl_paths_connect(struct sl_peer *peer, const struct sl_wire_lane *lanes);
void sl_paths_close(struct sl_link *link, struct sl_peer *peer);

/* As sl_path_fault(), and without waiting for any atomic. */
void sl_peer_fault(struct sl_link *link, struct sl_peer *peer);

/* pairing.c */
/* Sends a datagram over the likely and the proven pairs of ports that no path uses, or over all. */
void sl_pairing_broadcast(struct sl_link *link, struct sl_peer *peer, unsigned type, bool all);
/* Probes the peer's first port from those of ours that a broadcast leaves out. */
void sl_pairing_probe_first_port(struct sl_link *link, struct sl_peer *peer, bool all);
unsigned sl_pairing_choose(const struct sl_link *link, const struct sl_peer *peer,
                           struct sl_pair *pairs);
unsigned sl_pairing_possible(const struct sl_link *link, const struct sl_peer *peer);
uint16_t sl_pairing_in_use(const struct sl_peer *peer);

static inline uint16_t sl_pair_bit(unsigned port, unsigned peer_port)
{
	return (uint16_t)(1U << (port * SL_MAX_PORTS + peer_port));
}

static inline uint16_t sl_pairs_of_port(unsigned port)
{
	return (uint16_t)(((1U << SL_MAX_PORTS) - 1) << port * SL_MAX_PORTS);
}

/* handshake.c */
/* Added to a type, sets SL_HANDSHAKE_LULL. */
#define SL_IN_LULL 0x100U
int sl_handshake_send(struct sl_link *link, struct sl_peer *peer, unsigned type,
                      struct sl_pair pair);
/* Returns false if it has left some. */
bool sl_handshake_drain(struct sl_link *link, struct sl_rail *rail);

/* connect.c */
void sl_connect_start(struct sl_link *link, struct sl_peer *peer);
/* Remakes a connection over pairs of ports that are known to work. */
void sl_connect_over(struct sl_link *link, struct sl_peer *peer, uint16_t pairs);
void sl_connect_retry(struct sl_link *link, struct sl_peer *peer);
void sl_connect_handle(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair,
                       const struct sl_handshake *handshake);
void sl_peer_enter(struct sl_peer *peer, enum sl_peer_state state);
void sl_peer_retry_later(struct sl_link *link, struct sl_peer *peer);

/* widen.c: for a peer that is up on verbs; the last two also for the endpoint itself. */
void sl_widen_send_in_lull(struct sl_link *link, struct sl_peer *peer, unsigned type,
                           struct sl_pair pair);
void sl_widen_send_put_off(struct sl_link *link, struct sl_peer *peer);
void sl_widen_on_echo(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair,
                      bool in_lull);
void sl_widen_watch(struct sl_link *link, struct sl_peer *peer, uint64_t elapsed);
/* Has the connection remade in a lull, because a one-sided path is broken or missing. */
void sl_widen_repair(struct sl_link *link, struct sl_peer *peer);
/* Asks for a path to the peer's first port: -EAGAIN, or -ENETUNREACH past the outage limit. */
SL_COLD int sl_widen_await_first_port(const struct sl_link *link, struct sl_peer *peer);

/* parting.c */
void sl_parting_start(struct sl_link *link, struct sl_peer *peer);
void sl_parting_retry(struct sl_link *link, struct sl_peer *peer);
void sl_parting_handle(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair,
                       const struct sl_handshake *handshake);
void sl_peer_end(struct sl_link *link, struct sl_peer *peer, int status);
/* Ends the peer with one message: its name, our rail, and the text. */
SL_COLD SL_PRINTF(5) void sl_peer_lose(struct sl_link *link, struct sl_peer *peer, int port,
                                       int status, const char *format, ...);

#endif
