/* One real endpoint among light peers. Each of those speaks just enough of the wire to take one
 * message and send one back, to refuse lanes, and to note a goodbye.
 *
 * The three phases are functions of their own, so that a profiler can count each.
 */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "scale/scale.h"
#include "transport/endpoint.h"
#include "world/task.h"

#define FIRST_QP 0x400000
#define WINDOW 64
#define POLLS 100000
#define TICKS 100
#define MEMORY_MAX (100 * SL_MIB)

struct light {
	uint8_t secret[SL_SECRET_SIZE];
	bool received, acknowledged, told;
};

struct light_packet {
	uint64_t head;
	struct sl_wire_message message;
	struct sl_wire_envelope envelope;
	uint64_t payload;
};

static struct sim_host host;
static struct sim_rank rank;
static struct sl_address real;
static struct light *lights;
static unsigned count, per_node;
static bool done;

static struct sl_address address_of(unsigned number)
{
	struct sl_address address = real;
	struct sl_first_ports ports = sl_address_unpack(&real);
	uint32_t qp = FIRST_QP + number, node = 1 + number / per_node;

	memcpy(address.secret, lights[number].secret, SL_SECRET_SIZE);
	memcpy(ports.rails[0].qpn, &qp, sizeof(ports.rails[0].qpn));
	memcpy(ports.rails[0].gid + 12, &node, sizeof(node));
	ports.rails[0].lid = ports.rails[0].lid ? (uint16_t)(2 + node % 40000) : 0;
	sl_address_pack(&address, &ports);
	return address;
}

static struct sl_rail_address rail_of(struct sl_address address)
{
	return sl_address_unpack(&address).rails[0];
}

static void send_to_real(void *datagram, size_t proven, size_t length, bool solicited)
{
	uint64_t proof = sl_wire_proof(real.secret, datagram, proven);
	struct sl_rail_address rail = rail_of(real);
	uint32_t qp = 0;

	memcpy((uint8_t *)datagram + proven, &proof, sizeof(proof));
	memcpy(&qp, rail.qpn, sizeof(rail.qpn));
	sim_inject_datagram(qp, datagram, length, solicited);
}

static void answer_handshake(unsigned number, const struct sl_handshake *theirs)
{
	struct sl_handshake answer = { .magic = SL_WIRE_MAGIC,
		                       .version = SL_WIRE_VERSION,
		                       .type = theirs->type == SL_HANDSHAKE_BYE ? SL_HANDSHAKE_NOTED
		                                                                : SL_HANDSHAKE_ECHO,
		                       .flags = SL_HANDSHAKE_NO_ROOM,
		                       .from = theirs->to,
		                       .to = theirs->from,
		                       .consumed = SL_COUNTS_START,
		                       .name = "light" };

	answer.consumed.credits += lights[number].acknowledged;
	lights[number].told |= theirs->type == SL_HANDSHAKE_BYE;
	if (theirs->type == SL_HANDSHAKE_BYE || theirs->type == SL_HANDSHAKE_PROBE)
		send_to_real(&answer, offsetof(struct sl_handshake, proof), sizeof(answer), true);
}

static void answer_packet(unsigned number, const struct sl_wire_datagram *theirs)
{
	union sl_counts one = SL_COUNTS_START;
	uint16_t sequence = sl_counts_sequence(one);

	one.credits++;

	struct {
		struct sl_wire_datagram header;
		struct sl_wire_greeting greeting;
		struct light_packet packet;
	} answer = {
		.header = { .magic = SL_WIRE_MAGIC,
		            .version = SL_WIRE_VERSION,
		            .type = SL_DATAGRAM_TYPE,
		            .flags = SL_DATAGRAM_GREETS | SL_DATAGRAM_GREETED,
		            .from = theirs->to,
		            .to = theirs->from,
		            .size = sizeof(answer.packet),
		            .back = 1,
		            .update = { sl_head_make(one, sequence + 1, 0), 1 },
		            .taken = 1 },
		.greeting = { .terms = { 32, 64, 8192, 16384, SL_DATAGRAM_MAX, 0, 0 },
		              .name = "light",
		              .rail = rail_of(address_of(number)) },
		.packet = { .head = sl_head_make(one, sequence,
		                                 sizeof(answer.packet) - SL_HEAD_SIZE),
		            .message = { SL_MESSAGE_EAGER, 0, sizeof(uint64_t), sizeof(uint64_t) },
		            .payload = ~(uint64_t)number },
	};

	send_to_real(&answer, offsetof(struct sl_wire_datagram, proof), sizeof(answer), false);
}

static void on_stray(uint32_t qp_number, const uint8_t *data, uint32_t length)
{
	unsigned number = qp_number - FIRST_QP;
	union {
		struct sl_handshake handshake;
		struct sl_wire_datagram header;
	} theirs = { 0 };
	uint64_t payload;

	sim_require(number < count, "a datagram goes to nobody");
	memcpy(&theirs, data, SL_MIN(length, sizeof(theirs)));
	if (theirs.header.type != SL_DATAGRAM_TYPE) {
		answer_handshake(number, &theirs.handshake);
		return;
	}
	sim_require(theirs.header.proof == sl_wire_proof(lights[number].secret, data,
	                                                 offsetof(struct sl_wire_datagram, proof)),
	            "peer %u got a datagram that is not for it", number);
	lights[number].acknowledged |= theirs.header.taken == 1;
	if (!theirs.header.size)
		return;
	memcpy(&payload, data + length - sizeof(payload), sizeof(payload));
	sim_require(payload == number, "peer %u got the wrong message", number);
	lights[number].received = true;
	answer_packet(number, &theirs.header);
}

static void post_receive(uint64_t *slot)
{
	sim_require(
		!sluice_recv(rank.endpoint, SLUICE_ANY_PEER, slot, sizeof(*slot), 0, 0, 0, slot),
		"cannot receive");
}

static SL_NOINLINE void crowd_exchange(void)
{
	static uint64_t inbox[WINDOW];
	struct sluice_completion completions[WINDOW];
	unsigned sent = 0, posted = 0, received = 0;
	sluice_peer peer;

	for (unsigned i = 0; i < count; i++) {
		struct sl_address address = address_of(i);

		sim_require(!sluice_peer_add(rank.endpoint, &address, &peer) && peer == i,
		            "cannot add peer %u", i);
	}
	for (; posted < SL_MIN(count, WINDOW); posted++)
		post_receive(&inbox[posted]);
	while (received < count) {
		int found;

		for (; sent < count && sent - received < WINDOW; sent++)
			sim_require(!sluice_inject(rank.endpoint, sent, &(uint64_t){ sent },
			                           sizeof(uint64_t), 0, 0, 0),
			            "cannot send to peer %u", sent);
		found = sluice_poll(rank.endpoint, completions, WINDOW, sizeof(*completions));
		for (int i = 0; i < found; i++, received++) {
			sim_require(!completions[i].status &&
			                    *(uint64_t *)completions[i].context ==
			                            ~(uint64_t)completions[i].peer,
			            "the message of peer %u is wrong", completions[i].peer);
			if (posted++ < count)
				post_receive(completions[i].context);
		}
		sim_idle(&rank.process, 5 * SL_MICROSECOND);
	}
}

static SL_NOINLINE void crowd_polls(void)
{
	for (unsigned i = 0; i < POLLS; i++)
		sluice_poll(rank.endpoint, NULL, 0, sizeof(struct sluice_completion));
}

static SL_NOINLINE void crowd_ticks(void)
{
	uint32_t before = rank.endpoint->link.ticks;

	for (unsigned i = 0; i < TICKS; i++) {
		sim.now += 200 * SL_MILLISECOND;
		sl_endpoint_handle_events(rank.endpoint);
	}
	sim_require(rank.endpoint->link.ticks - before == TICKS, "the ticks did not come");
}

static double seconds_of(void (*phase)(void))
{
	clock_t start = clock();

	phase();
	return (double)(clock() - start) / CLOCKS_PER_SEC;
}

static void play(SL_UNUSED void *argument)
{
	double exchange = seconds_of(crowd_exchange), polls, ticks;

	sim_sleep(4 * SL_SECOND);
	for (unsigned i = 0; i < count; i++)
		sim_require(lights[i].received && lights[i].acknowledged, "peer %u was left out",
		            i);
	polls = seconds_of(crowd_polls);
	ticks = seconds_of(crowd_ticks);
	printf("%u peers: the exchange took %.4f s of CPU time, an empty poll %.1f ns and a tick "
	       "%.0f ns\n",
	       count, exchange, polls / POLLS * 1e9, ticks / TICKS * 1e9);
	printf("at rest Sluice holds %zu bytes, and its driver %zu\n", rank.process.bytes,
	       rank.process.driver_bytes);
	sim_require(!sim_rank_close_endpoint(&rank), "cannot close");
	sim_rank_close_context(&rank);
	done = true;
}

void sim_run_crowd(const struct sim_scale *scale, unsigned peers)
{
	uint64_t names = 0;

	count = peers;
	per_node = scale->per_node;
	lights = sim_zalloc(count * sizeof(*lights));
	for (unsigned i = 0; i < count; i++)
		memcpy(lights[i].secret, &(uint64_t){ sim_next(&names) }, sizeof(uint64_t));
	sim_fabric.on_stray = on_stray;
	sim_scale_open(scale, &rank, 0, &host);
	sluice_endpoint_address(rank.endpoint, &real);
	sim_task_start(&rank.process, play, NULL, 0);
	while (!done)
		sim_require(sim_step(SL_SECOND * 300), "the crowd has stood still");
	for (unsigned i = 0; i < count; i++)
		sim_require(lights[i].told, "peer %u was not told of the close", i);
	printf("from opening to closing, the two together held at most %zu bytes\n",
	       rank.process.peak_bytes);
	sim_require(rank.process.peak_bytes <= MEMORY_MAX, "that is above 100 MiB");
}
