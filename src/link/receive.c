#include "link/receive.h"

#include <errno.h>

#include "link/early.h"
#include "link/internal.h"
#include "link/ring/grant.h"
#include "link/ring/read.h"
#include "link/ring/widen.h"
#include "link/serve.h"

/* A stream to one peer is quickest through rested vbufs. Among many peers, what costs most is the
 * page fault at a reader's first touch of one. */
static void put_by(struct sl_peer *peer, struct sl_vbuf *vbuf)
{
	struct sl_vbuf_pool *pool = peer->pool;
	/* Such messages soon earn a wider ring, so fresh vbufs would be wasted on them. */
	bool lone = !peer->held_count && vbuf->length <= SL_WIDEST_BODY &&
	            vbuf->data[SL_HEAD_SIZE] <= SL_MESSAGE_EAGER;

	if (vbuf->way == SL_WAY_REFERENCE && vbuf->length > SL_PAGE && !lone &&
	    sl_vbuf_pool_in_use(pool) + pool->spares - peer->held_count <= SL_VBUFS_PER_UPDATE) {
		sl_vbuf_release(pool, sl_vbuf_reclaim(pool, vbuf));
	} else if (!peer->spare && !sl_vbuf_pool_pressed(pool)) {
		peer->spare = vbuf;
		pool->spares++;
	} else {
		sl_vbuf_release(pool, vbuf);
	}
}

void sl_link_returned(struct sl_link *link, struct sl_peer *peer)
{
	uint16_t acknowledged = sl_counts_sequence(peer->credits.returned);

	while (peer->held_count) {
		struct sl_vbuf *vbuf = sl_vbuf_of(peer->held.next);

		if (!sl_sequence_before(sl_counts_sequence(vbuf->spent), acknowledged))
			break;
		if (sl_unlikely(vbuf == peer->unsent))
			sl_peer_pass_unsent(peer);
		sl_list_unlink(&vbuf->node);
		peer->held_count--;
		peer->released++;
		/* A post that reported failure may have arrived. */
		if (sl_unlikely(!sl_list_empty(&vbuf->departures)))
			sl_emit_departed(link, vbuf);
		peer->has_its_share = false;
		if (sl_peer_can(peer, SL_CAP_MAPPED))
			put_by(peer, vbuf);
		else
			sl_vbuf_release(peer->pool, vbuf);
	}
	if (!sl_backlog_empty(&peer->backlog) || peer->unsent)
		sl_peer_make_ready(link, peer);
	else if (!sl_list_empty(&link->starved))
		link->busy = true;
}

void sl_link_owe(struct sl_link *link, struct sl_peer *peer)
{
	peer->update_due = true;
	/* One posted update serves a whole pass; a mapped one costs too little to wait. */
	if (sl_peer_can(peer, SL_CAP_MAPPED) && peer->up)
		sl_emit_update(link, peer);
	else
		sl_peer_make_ready(link, peer);
}

static bool take_head(struct sl_link *link, struct sl_peer *peer, uint64_t head)
{
	if (!sl_link_take_ack(link, peer, sl_head_ack(head)))
		return false;
	if (peer->full != (head & SL_HEAD_FULL)) {
		peer->full = head & SL_HEAD_FULL;
		sl_peer_refresh(link, peer);
	}
	return true;
}

bool sl_peer_take_update(struct sl_link *link, struct sl_peer *peer, struct sl_wire_update update)
{
	if (update.packets_before > peer->credits.taken + SL_WINDOW_MAX) {
		sl_link_reject(link, peer,
		               "a credit update after packets that it cannot have sent");
		return false;
	}
	return !sl_credits_hear(&peer->credits, update.packets_before) ||
	       take_head(link, peer, update.head);
}

/* A mapped update is one word, which is looked at before each batch of packets. So its
 * 16-bit number is within a window of theirs. */
static struct sl_wire_update expand_update(const struct sl_peer *peer, uint64_t head)
{
	int16_t lead =
		(int16_t)(sl_head_sequence(head) - sl_counts_sequence(peer->credits.consumed));

	return (struct sl_wire_update){ head, peer->credits.taken + (uint64_t)(int64_t)lead };
}

bool sl_link_take_update(struct sl_link *link, struct sl_peer *peer)
{
	peer->reader.seen_update = __atomic_load_n(peer->reader.update, __ATOMIC_ACQUIRE);
	link->events++;
	if (sl_unlikely(peer->reader.seen_update & SL_HEAD_REFERENCE) &&
	    !sl_ring_follow_writer(link, peer))
		return false;
	return sl_peer_take_update(link, peer, expand_update(peer, peer->reader.seen_update));
}

static const char *take_channel_update(struct sl_link *link, struct sl_peer *peer, uint64_t head)
{
	struct sl_wire_update update;

	if (sl_peer_can(peer, SL_CAP_MAPPED)) {
		const struct sl_ring_reader *ring = &peer->reader;

		/* One in the ring is newer than any in the mailbox, and older once the peer may
		 * have left the ring. */
		if (!ring->store ||
		    (ring->recalled ? !sl_link_ring_updated(peer) || sl_link_take_update(link, peer)
		                    : !ring->seen_update))
			sl_peer_take_update(link, peer, expand_update(peer, head));
		return NULL;
	}
	if (link->arrival.length < sizeof(update))
		return "a credit update that is cut short";
	memcpy(&update, link->arrival.data, sizeof(update));
	sl_peer_take_update(link, peer, update);
	return NULL;
}

bool sl_packet_admit(struct sl_link *link, struct sl_packet *packet, unsigned port)
{
	struct sl_peer *peer = packet->peer;
	uint64_t trailer;

	if (peer->crc) {
		if (packet->length < SL_TRAILER_SIZE) {
			sl_link_reject(link, peer, "a packet with no CRC");
			return false;
		}
		packet->length -= SL_TRAILER_SIZE;
		memcpy(&trailer, packet->body + packet->length, sizeof(trailer));
		if (trailer != sl_packet_crc(packet->head, packet->body, packet->length)) {
			sl_peer_lose(link, peer, (int)port, -EBADMSG,
			             "a packet failed its CRC check; test the adapters, the cables "
			             "and the memory of both hosts");
			return false;
		}
	}
	return sl_credits_superseded(&peer->credits) || take_head(link, peer, packet->head);
}

static void release_arrival(struct sl_link *link)
{
	link->holding = false;
	link->events++;
	if (link->arrival_rail != link->rails[SL_LOCAL_RAIL])
		sl_rail_release_arrival(link->arrival_rail);
}

/* Takes the rails in turn, so that a flood on one starves none. */
static bool fetch_arrival(struct sl_link *link)
{
	for (unsigned tried = 0; !link->holding && tried <= link->polled_ports; tried++) {
		unsigned at = link->next_rail < link->polled_ports ? link->next_rail + 1 : 0;

		link->next_rail = at;
		link->arrival_rail = at ? link->polled[at - 1] : link->rails[SL_LOCAL_RAIL];
		if (at)
			link->holding = sl_rail_next_arrival(link->arrival_rail, &link->arrival);
		else if (link->arrival_rail && sl_rail_has_packets(link->arrival_rail))
			link->holding = sl_rail_next_packet(link->arrival_rail, &link->arrival);
	}
	return link->holding;
}

void sl_peer_drop_arrivals(struct sl_link *link, struct sl_peer *peer)
{
	if (link->holding && ((struct sl_path *)link->arrival.lane->owner)->peer == peer)
		release_arrival(link);
	while (peer->early_count)
		sl_early_drop_first(link, peer);
}

/* Keeps a copy, so that its receive can be posted again. Returns NULL, or what is wrong with it. */
static const char *keep_early(struct sl_link *link, struct sl_path *path, uint64_t head,
                              const void *body)
{
	struct sl_peer *peer = path->peer;
	uint16_t sequence = sl_head_sequence(head);
	struct sl_early *early;
	struct sl_list *next;

	if (sl_packet_lead(peer, sequence) < 0 || sl_early_find(peer, sequence, &next) ||
	    sl_peer_can(peer, SL_CAP_MAPPED) || peer->early_count == peer->granted)
		return "a packet out of sequence or beyond its credits";
	early = sl_early_add(link, peer, next, sequence, SL_HEAD_SIZE + sl_head_length(head),
	                     path->port);
	if (!early) {
		/* The next connection brings it again. */
		sl_path_fault(link, path, NULL);
		return NULL;
	}
	early->packet[0] = head;
	memcpy(early->packet + 1, body, sl_head_length(head));
	sl_peer_watch(link, peer);
	sl_early_review(link, peer);
	return NULL;
}

static const char *take_immediate(struct sl_peer *peer)
{
	if (!peer->reader.by_immediate || peer->reader.announced == peer->reader.shape.slots)
		return "an immediate that belongs to no ring frame";
	peer->reader.announced++;
	return NULL;
}

static bool read_ring_if_any(struct sl_link *link, struct sl_peer *peer, struct sl_packet *packet)
{
	/* The update may say that the frame is in a wider ring. */
	return peer->reader.store &&
	       (!sl_link_ring_updated(peer) || sl_link_take_update(link, peer)) &&
	       sl_link_read_ring(link, peer, packet);
}

/* Yields the held arrival or a frame before it; otherwise deals with the arrival and releases it.
 */
static bool examine_arrival(struct sl_link *link, struct sl_packet *packet)
{
	const struct sl_arrival *arrival = &link->arrival;
	struct sl_path *path = arrival->lane->owner;
	struct sl_peer *peer = path->peer;
	const char *flaw = NULL;
	uint64_t head = 0;

	if (!arrival->failure && arrival->kind == SL_ARRIVAL_PACKET &&
	    arrival->length >= SL_HEAD_SIZE)
		head = __atomic_load_n((const uint64_t *)(const void *)arrival->data,
		                       __ATOMIC_RELAXED);
	if (arrival->failure) {
		/* A receive fails with its lane, whatever the cause. */
		path->rail_is_sound |= !path->broken;
		sl_path_fault(link, path, arrival->failure);
	} else if (arrival->kind == SL_ARRIVAL_IMMEDIATE) {
		flaw = take_immediate(peer);
	} else if (arrival->kind == SL_ARRIVAL_READ) {
		flaw = sl_serve_read(link, path, (const void *)arrival->data);
	} else if (SL_HEAD_SIZE + sl_head_length(head) > arrival->length) {
		flaw = "a packet shorter than its head says";
	} else if (!sl_head_length(head)) {
		flaw = take_channel_update(link, peer, head);
	} else if (sl_head_sequence(head) == sl_counts_sequence(peer->credits.consumed)) {
		*packet = (struct sl_packet){ peer, arrival->data + SL_HEAD_SIZE,
			                      sl_head_length(head), SL_FROM_CHANNEL, head };
		return sl_packet_admit(link, packet, path->port);
	} else if (read_ring_if_any(link, peer, packet)) {
		return true;
	} else if (link->holding) {
		flaw = keep_early(link, path, head, arrival->data + SL_HEAD_SIZE);
	}
	if (flaw)
		sl_link_reject(link, peer, flaw);
	if (link->holding)
		release_arrival(link);
	return false;
}

bool sl_link_next_early(struct sl_link *link, struct sl_packet *packet)
{
	sl_list_each_safe (node, &link->reordering) {
		struct sl_peer *peer = SL_OWNER(node, struct sl_peer, reordering);
		const struct sl_early *early = sl_early_of(peer->early.next);
		int lead = sl_packet_lead(peer, early->sequence);

		*packet = (struct sl_packet){ peer, (const uint8_t *)(early->packet + 1),
			                      early->size - SL_HEAD_SIZE, SL_FROM_EARLY,
			                      early->packet[0] };
		if (lead < 0)
			sl_link_reject(link, peer, "two packets with one sequence number");
		else if (lead ? read_ring_if_any(link, peer, packet)
		              : sl_packet_admit(link, packet, early->port))
			return true;
	}
	return false;
}

bool sl_link_next_packet(struct sl_link *link, struct sl_packet *packet)
{
	while (!sl_link_next_early(link, packet)) {
		if (!fetch_arrival(link))
			return false;
		if (examine_arrival(link, packet))
			break;
	}
	return true;
}

void sl_link_consume(struct sl_link *link, const struct sl_packet *packet)
{
	struct sl_peer *peer = packet->peer;

	if (packet->source == SL_FROM_RING) {
		if (packet->head & SL_HEAD_REFERENCE && sl_peer_can(peer, SL_CAP_MAPPED))
			sl_ring_count_misfit(link, packet);
		peer->reader.announced -= peer->reader.by_immediate;
		sl_link_consume_frame(link, peer, sl_peer_can(peer, SL_CAP_MAPPED), packet->head);
		if (packet->head & SL_HEAD_URGENT)
			sl_link_owe(link, peer);
		return;
	}
	sl_peer_watch(link, peer);
	if (sl_credits_consume_credit(&peer->credits) || packet->head & SL_HEAD_URGENT ||
	    sl_peer_on_datagrams(peer))
		sl_link_owe(link, peer);
	if (packet->source == SL_FROM_CHANNEL)
		release_arrival(link);
	else
		sl_early_drop_first(link, peer);
	if (sl_peer_can(peer, SL_CAP_MAPPED))
		sl_link_show_consumed(peer);
	if (!peer->reader.store && ++peer->channel_packets >= link->env->config.ring_after)
		sl_ring_grant(link, peer);
}
