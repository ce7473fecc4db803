/* internal.h: what the files of link/ ask of each other. */
#ifndef SL_LINK_INTERNAL_H
#define SL_LINK_INTERNAL_H

#include <errno.h>

#include "link/receive.h"

/* With SL_CAP_MAPPED, a sender asks for an update each time that it holds this many more vbufs. */
#define SL_VBUFS_PER_UPDATE 4U

/* A peer on the node that was given up, but lives, can still reach our memory. */
static inline bool sl_peer_may_linger(const struct sl_peer *peer)
{
	return sl_peer_can(peer, SL_CAP_MAPPED) &&
	       (peer->status == -EPROTO || peer->status == -EBADMSG);
}

static inline struct sl_vbuf *sl_peer_take_spare(struct sl_peer *peer)
{
	struct sl_vbuf *vbuf = peer->spare;

	peer->spare = NULL;
	peer->pool->spares--;
	return vbuf;
}

/* The packets in flight before a held one. */
static inline uint16_t sl_vbuf_lead(const struct sl_peer *peer, const struct sl_vbuf *vbuf)
{
	return sl_counts_sequence(vbuf->spent) - sl_counts_sequence(peer->credits.returned);
}

static inline void sl_peer_pass_unsent(struct sl_peer *peer)
{
	struct sl_list *next = peer->unsent->node.next;

	peer->unsent = next == &peer->held ? NULL : sl_vbuf_of(next);
	peer->datagrams.offset = 0;
}

/* rest.c: fills a new record in from the table's `resting`. */
void sl_peer_revive(struct sl_link *link, struct sl_peer *peer);

/* link.c */
/* Whether data may take a vbuf now. A pool that has run out gets the peers' spares back. */
bool sl_link_find_vbuf(struct sl_link *link, struct sl_vbuf_pool *pool);
/* The pool of the first device that has all of `caps` and none of `without`, or NULL. */
struct sl_vbuf_pool *sl_link_pool(struct sl_link *link, unsigned caps, unsigned without);

/* send.c */
void sl_peer_refresh(struct sl_link *link, struct sl_peer *peer);
void sl_peer_serve(struct sl_link *link, struct sl_peer *peer);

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
	unsigned at = peer->next_path;

	if (way == SL_WAY_RING && link->env->config.rail_policy == SL_RAIL_ROUND_ROBIN)
		at = (slot & peer->writer.shape.mask) % peer->path_count[SL_FOR_MESSAGES];
	return &peer->paths[SL_FOR_MESSAGES][at];
}

void sl_emit_packet(struct sl_link *link, struct sl_peer *peer, const struct sl_outgoing *packet);
/* Puts the unsent packets for which there are credits in the send queues. */
void sl_emit_unsent(struct sl_link *link, struct sl_peer *peer);
/* Completes a packet in its vbuf, the same way each time, and returns its size. */
uint32_t sl_emit_whole(const struct sl_peer *peer, struct sl_vbuf *vbuf);
bool sl_emit_update(struct sl_link *link, struct sl_peer *peer);
void sl_emit_mapped_update(struct sl_link *link, struct sl_peer *peer);
/* Fills in a waiting vbuf's head and work request, just before it is posted. */
void sl_emit_seal(struct sl_link *link, struct sl_path *path, struct sl_vbuf *vbuf);
void sl_emit_departed(struct sl_link *link, struct sl_vbuf *vbuf);
uint32_t sl_packet_crc(uint64_t head, const uint8_t *body, uint32_t length);

/* How far a packet is ahead of the next to be consumed, or -1 if it cannot have been sent. */
static inline int sl_packet_lead(const struct sl_peer *peer, uint16_t sequence)
{
	uint16_t lead = sequence - sl_counts_sequence(peer->credits.consumed);

	return lead < peer->granted + peer->reader.shape.slots ? lead : -1;
}

/* receive.c */
/* Verifies and strips the CRC of a packet whose turn has come, and applies its head. */
bool sl_packet_admit(struct sl_link *link, struct sl_packet *packet, unsigned port);
/* False if that was the end of the peer. */
bool sl_peer_take_update(struct sl_link *link, struct sl_peer *peer, struct sl_wire_update update);
void sl_peer_drop_arrivals(struct sl_link *link, struct sl_peer *peer);

#endif
