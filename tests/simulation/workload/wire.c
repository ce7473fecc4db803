/* An observer on the wire. It keeps its own account of credits and ring slots from the packets'
 * heads, and damages a payload where the run asks for that. */
#include <endian.h>
#include <string.h>

#include "credit/credit.h"
#include "wire/datagram.h"
#include "workload/workload.h"

#define MARK_SIZE 8

enum way {
	UNSEEN,
	BY_CHANNEL,
	BY_RING
};

/* One direction between two players. */
struct account {
	uint16_t
		returned; /* the most that the receiver has put on the wire, as a sequence number */
	uint8_t ways[1 << 12]; /* by the low bits of a sequence number; a replay may change one */
	bool greeted;
};

static struct account accounts[SIM_PLAYERS_MAX][SIM_PLAYERS_MAX];
static const struct sim_message *marked;

static uint8_t *way_of(struct account *account, uint16_t sequence)
{
	return &account->ways[sequence % SL_COUNT(account->ways)];
}

static void note_return(struct account *account, union sl_counts tally)
{
	/* A late datagram can be so old that its count looks new. */
	if ((uint16_t)(sl_counts_sequence(tally) - account->returned) > SL_WINDOW_MAX)
		return;
	while (sl_sequence_before(account->returned, sl_counts_sequence(tally)))
		*way_of(account, account->returned++) = UNSEEN;
}

static void note_packet(const struct sim_transfer *transfer, uint16_t sequence, enum way way)
{
	const struct sim_player *to = &sim_run.players[transfer->to->number];
	struct account *account = &accounts[transfer->from->number][to->number];
	unsigned count = 0;

	/* It does not see what is acknowledged over TCP. */
	if (sim_run.tcp || sl_sequence_before(sequence, account->returned))
		return;
	*way_of(account, sequence) = way;
	sim.tallies.sequence_wrapped += !sequence;
	for (uint16_t at = account->returned; !sl_sequence_before(sequence, at); at++)
		count += *way_of(account, at) == way;
	sim_require(count <= (way == BY_RING ? to->ring_slots : to->credits),
	            "rank %u sends beyond its credits: rank %u has %u %s to take",
	            transfer->from->number, to->number, count,
	            way == BY_RING ? "ring frames" : "packets");
	sim.tallies.last_credit_spent += way == BY_CHANNEL && count == to->credits;
}

static void damage(unsigned from, unsigned to, uint8_t *data, size_t length)
{
	uint8_t *found = marked ? memmem(data, length, marked->payload, MARK_SIZE) : NULL;

	if (!found)
		return;
	sim_trace("a bit of operation %lu is flipped", marked->operation.number);
	*(found + sim_below(MARK_SIZE)) ^= 1 << sim.now % 8;
	sim_run.streams[from][to].damaged = true;
	sim_run.flips_done++;
	marked = NULL;
}

static void note_messages(const uint8_t *packet, uint32_t length)
{
	struct sl_message message;

	if (length > SL_HEAD_SIZE && sl_message_parse(packet + SL_HEAD_SIZE, length - SL_HEAD_SIZE,
	                                              SL_MESSAGE_TYPES - 1, &message)) {
		sim.tallies.short_header_seen += message.fixed.type == SL_MESSAGE_SHORT;
		sim.tallies.eviction_refused += message.fixed.type == SL_MESSAGE_KEEP;
	}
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
	note_packet(transfer, sl_head_sequence(head), is_send ? BY_CHANNEL : BY_RING);
	note_messages(transfer->data, transfer->length);
}

static void on_datagram(struct sim_process *from, struct sim_process *to, uint8_t *data,
                        uint32_t length)
{
	struct sl_handshake handshake = { 0 };
	struct account *back = &accounts[to->number][from->number];

	memcpy(&handshake, data, SL_MIN(length, sizeof(handshake)));
	if (handshake.type == SL_DATAGRAM_TYPE) {
		struct sl_wire_datagram header;

		memcpy(&header, data, sizeof(header));
		sim_run.transfers++;
		note_return(back, sl_head_ack(header.update.head));
		if (sim_run.flips)
			damage(from->number, to->number, data, length);
	} else if (handshake.type == SL_HANDSHAKE_PROBE || handshake.type == SL_HANDSHAKE_ECHO) {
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
	if (transfer->to)
		damage(transfer->from->number, transfer->to->number, transfer->data,
		       transfer->length);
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

static void on_write(SL_UNUSED struct sim_process *from, SL_UNUSED uint8_t *data,
                     SL_UNUSED size_t length)
{
	sim_run.writes++;
}

void sim_watch_wire(void)
{
	sim_each_player (from)
		sim_each_player (to)
			accounts[from->number][to->number] =
				(struct account){ .returned = sl_counts_sequence(SL_COUNTS_START) };
	marked = NULL;
	sim_node.on_datagram = on_node_datagram;
	sim_node.on_transfer = on_node_transfer;
	sim_network.on_send = on_write;
	sim_fabric.on_post = on_post;
	sim_fabric.on_datagram = on_datagram;
	sim_fabric.on_delivery = sim_run.flips ? on_delivery : NULL;
	sim_fabric.excuses = sim_in_closed_window;
}
