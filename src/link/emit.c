/* emit.c: numbering a filled packet, giving it its head, and handing it to the device. */
#include "base/checksum.h"
#include "link/internal.h"
#include "link/send.h"

uint32_t sl_packet_crc(uint64_t head, const uint8_t *body, uint32_t length)
{
	head &= ~(SL_HEAD_LAP | SL_HEAD_REFERENCE);
	return sl_crc32c(sl_crc32c(0, &head, sizeof(head)), body, length);
}

/* Makes a head, but for the length. It does the work of any update that was due. */
static uint64_t report(const struct sl_link *link, struct sl_peer *peer, union sl_counts spent)
{
	peer->update_due = false;
	return sl_make_head(link, peer, spent, 0);
}

/* Completes a packet whose body has `length` bytes so far, and returns `head` with the rest. */
static uint64_t finish_body(const struct sl_peer *peer, uint8_t *frame, uint64_t head,
                            uint32_t length, bool urgent)
{
	head |= sl_head_make((union sl_counts){ 0 }, 0,
	                     length + (peer->crc ? SL_TRAILER_SIZE : 0)) |
	        (urgent ? SL_HEAD_URGENT : 0);
	if (peer->crc) {
		uint64_t trailer = sl_packet_crc(head, frame + SL_HEAD_SIZE, length);

		memcpy(frame + SL_HEAD_SIZE + length, &trailer, sizeof(trailer));
	}
	return head;
}

/* A peer's share shrinks as others hold more, so absent receivers leave vbufs for the rest. */
static uint32_t share_of(const struct sl_peer *peer, uint32_t held_by_others)
{
	uint32_t least = sl_vbuf_pool_pressed(peer->pool) ? 1 : SL_VBUFS_PER_UPDATE;

	return SL_MIN(peer->granted,
	              SL_MAX(peer->granted - SL_MIN(held_by_others / 4, peer->granted), least));
}

/* Vbufs are limited by their own count, which the peer's thresholds know nothing of. So this
 * returns whether the packet in the vbuf just held must be acknowledged at once. */
static bool count_share(struct sl_peer *peer)
{
	uint32_t held_by_others = sl_vbuf_pool_in_use(peer->pool) - peer->held_count;

	peer->has_its_share = peer->held_count >= share_of(peer, held_by_others);
	return peer->has_its_share || peer->held_count % SL_VBUFS_PER_UPDATE == 0 ||
	       held_by_others >= SL_VBUFS_PER_UPDATE || sl_vbuf_pool_pressed(peer->pool);
}

static void emit_mapped(struct sl_link *link, struct sl_peer *peer,
                        const struct sl_outgoing *packet)
{
	struct sl_credits *credits = &peer->credits;
	uint64_t head = finish_body(peer, packet->frame, report(link, peer, credits->spent),
	                            packet->length, packet->vbuf && count_share(peer));
	uint8_t *slot = packet->frame;

	if (packet->way >= SL_WAY_CHANNEL) {
		memcpy(packet->frame, &head, sizeof(head));
		credits->spent.credits++;
		sl_lane_send(sl_peer_lane(peer),
		             packet->vbuf ? sl_vbuf_remote(packet->vbuf) : SL_IN_CELL);
		sl_wake_reader(peer);
		return;
	}
	if (packet->vbuf) {
		uint64_t offset = sl_vbuf_remote(packet->vbuf);

		slot = (uint8_t *)(uintptr_t)sl_next_slot(peer);
		memcpy(slot + SL_HEAD_SIZE, &offset, sizeof(offset));
		head |= SL_HEAD_REFERENCE;
	}
	sl_publish_frame(peer, slot, sl_spend_slot(peer, head));
}

uint32_t sl_emit_whole(const struct sl_peer *peer, struct sl_vbuf *vbuf)
{
	uint64_t head = finish_body(peer, vbuf->data, vbuf->head, vbuf->length, false);

	memcpy(vbuf->data, &head, sizeof(head));
	vbuf->open = false;
	return SL_HEAD_SIZE + sl_head_length(head);
}

static void push(struct sl_link *link, struct sl_peer *peer, struct sl_vbuf *vbuf)
{
	struct sl_path *path = sl_peer_path(link, peer, vbuf->way, vbuf->spent.slots);

	vbuf->holds++;
	sl_sendq_push(link, path, &vbuf->post);
	if (link->env->config.rail_policy == SL_RAIL_ROUND_ROBIN)
		peer->next_path = (uint8_t)((path->place + 1) % peer->path_count[SL_FOR_MESSAGES]);
}

void sl_emit_unsent(struct sl_link *link, struct sl_peer *peer)
{
	while (peer->unsent && sl_vbuf_lead(peer, peer->unsent) < peer->credits.limit.credits) {
		push(link, peer, peer->unsent);
		sl_peer_pass_unsent(peer);
	}
}

void sl_emit_packet(struct sl_link *link, struct sl_peer *peer, const struct sl_outgoing *packet)
{
	struct sl_vbuf *vbuf = packet->vbuf;

	if (vbuf)
		sl_hold(peer, vbuf, packet->way, packet->length, peer->credits.spent);
	if (!vbuf || sl_peer_can(peer, SL_CAP_MAPPED)) {
		emit_mapped(link, peer, packet);
		return;
	}
	if (packet->way == SL_WAY_RING)
		sl_counts_add_slot(&peer->credits.spent);
	else
		peer->credits.spent.credits++;
	vbuf->messages = packet->messages;
	vbuf->open = true;
	vbuf->post.was_posted = false;
	vbuf->head = sl_make_head(link, peer, vbuf->spent, 0);
	if (!sl_peer_on_datagrams(peer)) {
		peer->update_due = false;
		push(link, peer, vbuf);
	} else if (!peer->unsent) {
		peer->unsent = vbuf;
	}
}

/* A peer that polls a ring of ours needs no doorbell. It knows a new update there by its difference
 * from the last, so the place of the length counts them: fewer than a window go unread. */
void sl_emit_mapped_update(struct sl_link *link, struct sl_peer *peer)
{
	struct sl_ring_writer *ring = &peer->writer;
	uint64_t head = report(link, peer, peer->credits.spent) | SL_HEAD_LAP;

	if (peer->credits.limit.slots) {
		head |= sl_head_make((union sl_counts){ 0 }, 0,
		                     ++ring->updates * 8U % SL_PACKET_SIZE_MAX);
		sl_publish_frame(
			peer, (uint8_t *)(uintptr_t)ring->base + sl_ring_update_offset(ring->shape),
			head);
		return;
	}
	sl_lane_send_update(sl_peer_lane(peer), head);
	sl_wake_reader(peer);
}

/* Returns false if even the reserve is in use. */
bool sl_emit_update(struct sl_link *link, struct sl_peer *peer)
{
	struct sl_vbuf *vbuf;

	if (!sl_credits_owed(&peer->credits) || peer->update_queued) {
		peer->update_due = false;
		return true;
	}
	if (sl_peer_can(peer, SL_CAP_MAPPED)) {
		sl_emit_mapped_update(link, peer);
	} else if (peer->pool->free_count) {
		vbuf = sl_vbuf_take(peer->pool);
		vbuf->way = SL_WAY_UPDATE;
		vbuf->length = 0;
		peer->update_queued = true;
		sl_sendq_push(link, sl_peer_first_path(peer), &vbuf->post);
	} else {
		return false;
	}
	link->stats.credit_updates++;
	return true;
}

static void seal_frame(struct sl_path *path, struct sl_vbuf *vbuf, uint64_t head)
{
	const struct sl_ring_writer *ring = &path->peer->writer;
	struct sl_work *work = &vbuf->post.work;

	sl_ring_seal(&ring->shape, vbuf->spent.slots, vbuf->data,
	             head | sl_ring_lap(&ring->shape, vbuf->spent.slots), sl_head_length(head));
	work->opcode = path->peer->may_sleep ? SL_WORK_WRITE_IMMEDIATE : SL_WORK_WRITE;
	work->remote_address = sl_slot(path->peer, vbuf->spent.slots);
	work->rkey = ring->rkey[path->peer_port];
	work->sge[0].length += SL_TRAILER_SIZE;
}

void sl_emit_seal(struct sl_link *link, struct sl_path *path, struct sl_vbuf *vbuf)
{
	struct sl_peer *peer = path->peer;
	struct sl_work *work = &vbuf->post.work;
	uint32_t size;
	uint64_t head;

	vbuf->open = false;
	*work = (struct sl_work){ .flags = peer->may_sleep ? SL_WORK_SOLICITED : 0 };
	if (vbuf->way == SL_WAY_UPDATE) {
		struct sl_wire_update update = { report(link, peer, peer->credits.spent),
			                         peer->released + peer->held_count };

		memcpy(vbuf->data, &update, size = sizeof(update));
		head = update.head;
		peer->update_queued = false;
	} else {
		head = finish_body(peer, vbuf->data, vbuf->head, vbuf->length,
		                   sl_vbuf_pool_pressed(peer->pool));
		size = SL_HEAD_SIZE + sl_head_length(head);
	}
	work->sge_count = 1;
	work->sge[0] = (struct sl_sge){ (uintptr_t)vbuf->data, size, 0 };
	if (path->port != SL_STREAM_PORT)
		work->sge[0].lkey = vbuf->memory->keys->lkey[path->port];
	if (vbuf->way == SL_WAY_RING) {
		seal_frame(path, vbuf, head);
	} else {
		memcpy(vbuf->data, &head, sizeof(head));
		work->opcode = SL_WORK_SEND;
	}
	if (work->sge[0].length <= path->lane->rail->max_inline)
		work->flags |= SL_WORK_INLINE;
}

void sl_emit_departed(struct sl_link *link, struct sl_vbuf *vbuf)
{
	while (!sl_list_empty(&vbuf->departures))
		sl_request_finish(link->attr.requests,
		                  sl_request_of(sl_list_pop(&vbuf->departures)));
}
