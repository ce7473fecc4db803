/* An observer on the wire. It keeps its own account of credits and ring slots from the packets'
 * heads, and damages a payload where the run asks for that. */
#include <endian.h>
#include <string.h>

#include "credit/credit.h"
#include "wire/handshake.h"
#include "workload/workload.h"

#define MARK_SIZE 8

/* One direction between two players. */
struct account {
	union sl_counts spent;
	union sl_counts returned; /* the most that the receiver has put on the wire */
	bool counted[1 << 12];    /* by the low bits of a sequence number, which a replay repeats */
	bool greeted;
};

static struct account accounts[SIM_PLAYERS_MAX][SIM_PLAYERS_MAX];
static const struct sim_message *marked;

static void note_return(struct account *account, union sl_counts tally)
{
	if (sl_sequence_before(account->returned.credits, tally.credits))
		account->returned.credits = tally.credits;
	if (sl_sequence_before(account->returned.slots, tally.slots))
		account->returned.slots = tally.slots;
}

static void note_packet(const struct sim_transfer *transfer, uint16_t sequence, bool by_ring)
{
	const struct sim_player *to = &sim_run.players[transfer->to->number];
	struct account *account = &accounts[transfer->from->number][to->number];
	unsigned index = sequence % SL_COUNT(account->counted);
	int16_t credits, slots;

	if (account->counted[index])
		return;
	account->counted[index] = true;
	account->counted[index ^ SL_COUNT(account->counted) / 2] = false;
	sim.tallies.sequence_wrapped += !sequence;
	account->spent.credits += !by_ring;
	account->spent.slots += by_ring;
	credits = (int16_t)(account->spent.credits - account->returned.credits);
	slots = (int16_t)(account->spent.slots - account->returned.slots);
	sim_require(credits <= (int)to->credits && slots <= (int)to->ring_slots,
	            "rank %u sends beyond its credits: rank %u has %d packets and %d ring frames "
	            "to take",
	            transfer->from->number, to->number, credits, slots);
	sim.tallies.last_credit_spent += credits == (int)to->credits;
}

static void on_post(const struct sim_transfer *transfer)
{
	bool is_send = transfer->opcode == IBV_WR_SEND;
	uint64_t head;

	sim_run.transfers += transfer->length || transfer->opcode != IBV_WR_RDMA_WRITE;
	if (!transfer->to || !transfer->data)
		return;
	/* A write that is not to the application's memory is a ring frame. */
	if (!is_send && (!transfer->length || sim_is_user_memory(transfer->remote) ||
	                 sim_in_shared_file(transfer->remote)))
		return;
	memcpy(&head, transfer->data, sizeof(head));
	note_return(&accounts[transfer->to->number][transfer->from->number], sl_head_ack(head));
	if (!sl_head_length(head))
		return;
	note_packet(transfer, sl_head_sequence(head), !is_send);
	sim.tallies.short_header_seen += transfer->data[SL_HEAD_SIZE] == SL_MESSAGE_SHORT;
}

static void on_datagram(struct sim_process *from, struct sim_process *to, uint8_t *data,
                        uint32_t length)
{
	struct sl_handshake handshake = { 0 };
	struct account *back = &accounts[to->number][from->number];

	memcpy(&handshake, data, SL_MIN(length, sizeof(handshake)));
	if (handshake.type == SL_HANDSHAKE_PROBE || handshake.type == SL_HANDSHAKE_ECHO) {
		sim_run.probes++;
	} else {
		bool extends = handshake.type == SL_HANDSHAKE_EXTEND ||
		               handshake.type == SL_HANDSHAKE_EXTENDED;

		sim_run.extensions += extends;
		sim_run.handshakes += !extends;
		note_return(back, handshake.consumed);
	}
	if (handshake.type == SL_HANDSHAKE_PROBE && !handshake.epoch && from != to) {
		sim.tallies.simultaneous_connect +=
			back->greeted && !accounts[from->number][to->number].greeted;
		accounts[from->number][to->number].greeted = true;
	}
}

static void on_delivery(const struct sim_transfer *transfer)
{
	uint8_t *found = marked && transfer->to ? memmem(transfer->data, transfer->length,
	                                                 marked->payload, MARK_SIZE)
	                                        : NULL;

	if (!found)
		return;
	sim_trace("a bit of operation %lu is flipped", marked->operation.number);
	*(found + sim_below(MARK_SIZE)) ^= 1 << sim.now % 8;
	sim_run.streams[transfer->from->number][transfer->to->number].damaged = true;
	sim_run.flips_done++;
	marked = NULL;
}

void sim_mark_for_damage(const struct sim_message *message)
{
	if (!sim_run.flips_done && !sim_run.tricky && message->length >= MARK_SIZE &&
	    !message->unmapped && sim_one_in(marked ? 50 : 5))
		marked = message;
}

static void on_node_datagram(void)
{
	sim_run.handshakes++;
}

static void on_node_transfer(void)
{
	sim_run.transfers++;
}

void sim_watch_wire(void)
{
	sim_each_player (from)
		sim_each_player (to)
			accounts[from->number][to->number] =
				(struct account){ .spent = SL_COUNTS_START,
				                  .returned = SL_COUNTS_START };
	marked = NULL;
	sim_node.on_datagram = on_node_datagram;
	sim_node.on_transfer = on_node_transfer;
	sim_fabric.on_post = on_post;
	sim_fabric.on_datagram = on_datagram;
	sim_fabric.on_delivery = sim_run.flips ? on_delivery : NULL;
	sim_fabric.excuses = sim_in_closed_window;
}
