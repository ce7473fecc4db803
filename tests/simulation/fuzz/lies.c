/* lies.c: changing what the liar has sent, and making the checksums fit the change. */
#include "device/shm/shm.h"
#include "fabric/fabric.h"
#include "link/internal.h"
#include "link/sendq.h"
#include "network/network.h"
#include "rig.h"

#define PENDING_MAX 8

struct pending {
	unsigned count;
	struct {
		unsigned passes;
		struct patch patch;
	} lies[PENDING_MAX];
};

static struct pending packets, handshakes;
static const struct sl_device *honest_ops;
static struct sl_device lying_ops;

void patch_apply(const struct patch *patch, void *bytes, size_t length)
{
	for (size_t i = 0; length && i < sizeof(patch->flips); i++)
		((uint8_t *)bytes)[(patch->offset + i) % length] ^= patch->flips[i];
}

static void add(struct pending *pending, unsigned passes, struct patch patch)
{
	if (pending->count == PENDING_MAX)
		return;
	pending->lies[pending->count].passes = passes % 16;
	pending->lies[pending->count++].patch = patch;
}

static bool apply_due(struct pending *pending, void *bytes, size_t length)
{
	unsigned before = pending->count;

	for (unsigned i = before; i-- > 0;) {
		if (pending->lies[i].passes--)
			continue;
		patch_apply(&pending->lies[i].patch, bytes, length);
		pending->lies[i] = pending->lies[--pending->count];
	}
	return pending->count < before;
}

static void mend_crc(uint64_t head, uint8_t *body, size_t room)
{
	uint32_t length = sl_head_length(head);
	uint64_t crc;

	if (length < SL_TRAILER_SIZE || length > room)
		return;
	crc = sl_packet_crc(head, body, length - SL_TRAILER_SIZE);
	memcpy(body + length - SL_TRAILER_SIZE, &crc, sizeof(crc));
}

/* The ring's count of the frame that is written to `address`, or -1 if that is not in the ring. */
static int frame_count(const struct sl_peer *reader, uint64_t address)
{
	const struct sl_ring_shape *shape = &reader->reader.shape;

	for (unsigned ahead = 0; reader->reader.store && ahead < shape->slots; ahead++) {
		uint16_t count = (uint16_t)(reader->credits.consumed.slots + ahead);

		if ((uintptr_t)reader->reader.base + sl_ring_offset(shape, count) == address)
			return count;
	}
	return -1;
}

static void on_delivery(const struct sim_transfer *transfer)
{
	const struct sl_peer *liar;
	uint64_t head;
	int count;

	if (!packets.count || transfer->from->number != LIAR || !transfer->to || !transfer->data ||
	    transfer->length < SL_HEAD_SIZE || !(liar = rig_peer(VICTIM)))
		return;
	count = transfer->opcode == IBV_WR_SEND ? -1 : frame_count(liar, transfer->remote);
	if ((transfer->opcode != IBV_WR_SEND && count < 0) ||
	    !apply_due(&packets, transfer->data, transfer->length))
		return;
	memcpy(&head, transfer->data, sizeof(head));
	if (liar->crc)
		mend_crc(head, transfer->data + SL_HEAD_SIZE, transfer->length - SL_HEAD_SIZE);
	if (count >= 0 && SL_HEAD_SIZE + sl_head_length(head) < transfer->length)
		sl_ring_seal(&liar->reader.shape, (uint16_t)count, transfer->data, head,
		             sl_head_length(head));
}

static void patch_shared_memory(unsigned which, const struct patch *patch)
{
	struct sl_peer *victim = rig_peer(LIAR);
	struct sl_shm_lane *lane;

	if (!victim || !victim->up)
		return;
	lane = sl_shm_lane(sl_peer_lane(victim));
	if (which % 4 == 0 && victim->writer.shape.slots) {
		uint16_t last = (uint16_t)(victim->credits.spent.slots - 1);

		patch_apply(patch,
		            (uint8_t *)(uintptr_t)victim->writer.base +
		                    sl_ring_offset(&victim->writer.shape, last),
		            victim->writer.shape.stride);
	} else if (which % 4 <= 1 && victim->held_count) {
		uint8_t *packet = sl_vbuf_of(victim->held.previous)->data;
		uint64_t head;

		patch_apply(patch, packet, victim->packet_size);
		memcpy(&head, packet, sizeof(head));
		if (victim->crc)
			mend_crc(head, packet + SL_HEAD_SIZE, victim->packet_size - SL_HEAD_SIZE);
	} else if (which % 4 == 2) {
		patch_apply(patch, lane->outbox,
		            offsetof(struct sl_shm_mailbox, cells) +
		                    (1U + lane->outbox_mask) * sizeof(struct sl_shm_cell));
		*lane->doorbell = 1;
		lane->segment->any_doorbell = 1;
	} else if (which % 8 == 3 && victim->writer.shape.slots) {
		patch_apply(patch,
		            (uint8_t *)(uintptr_t)victim->writer.base +
		                    sl_ring_update_offset(victim->writer.shape),
		            sizeof(uint64_t));
	} else if (which % 4 == 3) {
		patch_apply(patch, sl_shm_rail(lane->lane.rail)->segment, SL_CACHE_LINE);
	}
}

void lies_patch_packet(unsigned which, struct patch patch)
{
	if (rig.on_shm)
		patch_shared_memory(which, &patch);
	else
		add(&packets, which, patch);
}

void lies_patch_handshake(unsigned which, struct patch patch)
{
	add(&handshakes, which, patch);
}

static int send_datagram(struct sl_rail *rail, const struct sl_route *to, const void *data,
                         size_t length, unsigned flags)
{
	bool packet = ((const struct sl_handshake *)data)->type == SL_DATAGRAM_TYPE;
	size_t proven = packet ? offsetof(struct sl_wire_datagram, proof)
	                       : offsetof(struct sl_handshake, proof);
	uint8_t copy[SL_DATAGRAM_MAX];

	memcpy(copy, data, length);
	if (apply_due(packet ? &packets : &handshakes, copy, length)) {
		uint64_t proof =
			sl_wire_proof(rig.endpoints[LIAR]->link.identity.secret, copy, proven);

		memcpy(copy + proven, &proof, sizeof(proof));
	}
	return honest_ops->send_datagram(rail, to, copy, length, flags);
}

void lies_send_immediate(uint32_t value)
{
	struct sl_work work = { .opcode = SL_WORK_WRITE_IMMEDIATE, .immediate = value };
	const struct sl_work *chain = &work;
	struct sl_peer *victim = rig_peer(LIAR);

	if (rig.on_shm || rig.on_tcp || !victim ||
	    !sl_peer_can_send(&rig_enter(LIAR)->link, victim) || sl_peer_on_datagrams(victim) ||
	    !sl_sendq_clear(sl_peer_first_path(victim)))
		return;
	work.flags = (uint8_t)sl_sendq_signal(sl_peer_first_path(victim), 1, true);
	sl_verbs_post(sl_peer_lane(victim), &chain, 1);
}

/* A side that was given a false key or address cannot know, and its adapter refuses the access. */
static bool excuse(uint64_t address)
{
	(void)address;
	return true;
}

static void patch_write(struct sim_process *from, uint8_t *data, size_t length)
{
	if (from->number == LIAR)
		apply_due(&packets, data, length);
}

void lies_begin(void)
{
	struct sl_rail *rail;

	packets.count = handshakes.count = 0;
	sim_fabric.handshakes_lie = true;
	sim_fabric.on_delivery = on_delivery;
	sim_fabric.excuses = excuse;
	sim_network.on_send = patch_write;
	for (unsigned i = 0; (rail = sl_link_rail(&rig.endpoints[LIAR]->link, i)); i++) {
		honest_ops = rail->ops;
		rail->ops = &lying_ops;
	}
	lying_ops = *honest_ops;
	lying_ops.send_datagram = send_datagram;
}
