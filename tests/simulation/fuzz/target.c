/* target.c: plays an input. Whatever the liar does, the victim touches only its own memory, keeps
 * its accounts, says why if it gives the liar up, still works, and closes without a leak. */
#include <errno.h>
#include <stdlib.h>

#include "audit.h"
#include "connection/internal.h"
#include "link/send.h"
#include "rig.h"
#include "world/world.h"

#define STEPS_MAX 64
#define REGION_SIZE 8192

static const uint8_t *input, *input_end;
/* The victim's are exactly as long as Sluice is told, so that AddressSanitizer sees an overrun. */
static void *buffers[2 * STEPS_MAX];
static size_t buffer_count;
static sluice_region *regions[2][2]; /* by side: a registered one and an allocated one */

static void take(void *to, size_t length)
{
	size_t there = SL_MIN(length, (size_t)(input_end - input));

	memset(to, 0, length);
	sl_copy(to, input, there);
	input += there;
}

static unsigned take_byte(void)
{
	uint8_t byte;

	take(&byte, 1);
	return byte;
}

/* Up to 127 as it is, and then in steps that reach past the eager limit and a chunk. */
static size_t take_length(void)
{
	unsigned code = take_byte();

	return code < 128 ? code : (code - 126) * 72;
}

static struct patch take_patch(void)
{
	struct patch patch;

	take(&patch, FUZZ_PATCH_SIZE);
	return patch;
}

/* The liar's have a margin: it may send the victim's adapter anywhere in its own registered pages.
 */
static void *new_buffer(enum fuzz_side side, size_t length)
{
	size_t margin = side == LIAR ? SL_PAGE : 0;
	uint8_t *bytes = buffers[buffer_count++] = sim_zalloc(SL_MAX(length, 1) + 2 * margin);

	return bytes + margin;
}

static size_t take_pieces(enum fuzz_side side, struct iovec *iov, size_t length, bool split)
{
	size_t first = split ? length / 3 : length;

	iov[0] = (struct iovec){ new_buffer(side, first), first };
	iov[1] = (struct iovec){ new_buffer(side, length - first), length - first };
	return split ? 2 : 1;
}

static void poll_side(enum fuzz_side side)
{
	struct sluice_completion done[8];
	int count = sluice_poll(rig_enter(side), done, SL_COUNT(done), sizeof(*done));
	const char *broken = sim_link_audit(&rig.endpoints[side]->link);

	sim_require(count >= 0 && !broken, "a poll gave %d, and %s", count, broken);
	for (int i = 0; i < count; i++)
		sim_require(!(done[i].flags & SLUICE_RECV) || done[i].status ||
		                    done[i].length <= (uintptr_t)done[i].context,
		            "a receive reports more bytes than its buffer holds");
	rig_pass_time(20 * SL_MICROSECOND);
}

static void run(unsigned rounds)
{
	for (unsigned round = 0; round < 2 * rounds; round++)
		poll_side(round % 2 ? VICTIM : LIAR);
}

static void post_message(bool sending)
{
	enum fuzz_side side = take_byte() & 1;
	size_t length = take_length();
	unsigned how = take_byte();
	uint32_t flags = how & 4 ? SLUICE_UNTAGGED : 0;
	struct iovec iov[2];
	size_t count = take_pieces(side, iov, length, how & 16);

	if (sending)
		sluice_sendv(rig_enter(side), rig.peers[side], iov, count, how & 3, how,
		             flags | (how & 8 ? SLUICE_DATA : 0), NULL);
	else if (how & 64)
		sluice_recv(rig_enter(side), SLUICE_ANY_PEER, iov->iov_base, iov->iov_len, 0,
		            UINT64_MAX, flags | (how & 8 ? SLUICE_MULTI_RECV : 0), (void *)length);
	else
		sluice_recvv(rig_enter(side), rig.peers[side], iov, count, how & 3, 0, flags,
		             (void *)length);
}

static const sluice_region *region_of(enum fuzz_side side, bool allocated)
{
	uint32_t access = SLUICE_REMOTE_READ | SLUICE_REMOTE_WRITE;
	sluice_region **region = &regions[side][allocated];

	rig_enter(side);
	if (!*region)
		sim_require(!(allocated ? sluice_region_alloc(rig.contexts[side], REGION_SIZE,
		                                              access, region)
		                        : sluice_region_register(rig.contexts[side],
		                                                 new_buffer(side, REGION_SIZE),
		                                                 REGION_SIZE, access, region)),
		            "cannot make a region");
	return *region;
}

static void post_one_sided(void)
{
	enum fuzz_side side = take_byte() & 1;
	size_t length = take_length();
	unsigned kind = take_byte();
	const sluice_region *region = region_of(!side, kind & 4);
	struct iovec iov = { new_buffer(side, length), length };
	struct sluice_atomic atomic = { .size = sizeof(atomic),
		                        .op = (kind >> 3) % (SLUICE_OP_COMPARE_SWAP + 1),
		                        .type = SLUICE_UINT64,
		                        .count = length / 8,
		                        .address = (uintptr_t)sluice_region_base(region),
		                        .key = sluice_region_key(region),
		                        .operand = iov.iov_base,
		                        .compare = iov.iov_base,
		                        .result = iov.iov_base };
	sluice_endpoint *endpoint = rig_enter(side);

	if (kind % 4 < 2)
		sluice_put(endpoint, rig.peers[side], &iov, 1, atomic.address, atomic.key, 1,
		           kind % 4 ? SLUICE_DATA : 0, NULL);
	else if (kind % 4 == 2)
		sluice_get(endpoint, rig.peers[side], &iov, 1, atomic.address, atomic.key, 0, NULL);
	else
		sluice_atomic(endpoint, rig.peers[side], &atomic, 0, NULL);
}

static void add_false_address(void)
{
	struct patch patch = take_patch();
	char address[SLUICE_ADDRESS_SIZE];
	sluice_peer peer;

	sluice_endpoint_address(rig_enter(LIAR), address);
	patch_apply(&patch, address, sizeof(address));
	if (!sluice_peer_add(rig_enter(VICTIM), address, &peer))
		sluice_send(rig_enter(VICTIM), peer, NULL, 0, 0, 0, 0, NULL);
}

/* The liar's link numbers and seals it like any other. */
static void send_made_up_message(void)
{
	_Alignas(uint64_t) uint8_t header[FUZZ_HEADER_MAX];
	uint8_t payload[UINT8_MAX] = { 0 };
	struct sl_buffer buffer = { .bytes = payload, .length = sizeof(payload) };
	struct sl_passing message = { .header = header, .buffer = &buffer };
	struct sl_peer *victim = rig_peer(LIAR);

	message.type = (uint8_t)(take_byte() % SL_MESSAGE_TYPES);
	message.flags = (uint8_t)take_byte();
	message.length = take_byte();
	take(&message.word, sizeof(message.word));
	take(header, sl_message_header_size(message.type));
	if (victim)
		sl_link_send_now(&rig_enter(LIAR)->link, victim, &message);
}

static void send_handshake(unsigned type)
{
	if (rig_peer(LIAR) && rig_peer(LIAR)->wanted)
		sl_handshake_send(&rig_enter(LIAR)->link, rig_peer(LIAR), type,
		                  rig.on_tcp ? SL_STREAM_PAIR : (struct sl_pair){ 0 });
}

static void step(enum fuzz_step kind)
{
	uint32_t value;

	switch (kind) {
	case FUZZ_RUN:
		run(1 + take_byte() % 8);
		break;
	case FUZZ_POLL:
		poll_side(take_byte() & 1);
		break;
	case FUZZ_SEND:
	case FUZZ_RECV:
		post_message(kind == FUZZ_SEND);
		break;
	case FUZZ_ONE_SIDED:
		post_one_sided();
		break;
	case FUZZ_BREAK:
		rig_break(take_byte() & 1);
		rig_pass_time(250 * SL_MILLISECOND);
		break;
	case FUZZ_PATCH_PACKET:
	case FUZZ_PATCH_HANDSHAKE:
		value = take_byte();
		(kind == FUZZ_PATCH_PACKET ? lies_patch_packet
		                           : lies_patch_handshake)(value, take_patch());
		break;
	case FUZZ_PATCH_ADDRESS:
		add_false_address();
		break;
	case FUZZ_MESSAGE:
		send_made_up_message();
		break;
	case FUZZ_HANDSHAKE:
		send_handshake(take_byte() % SL_HANDSHAKE_TYPES);
		break;
	default:
		take(&value, sizeof(value));
		lies_send_immediate(value);
	}
}

static void check_victim(void)
{
	sluice_endpoint *endpoint = rig_enter(VICTIM);
	int status = sluice_peer_status(endpoint, rig.peers[VICTIM]);
	char address[SLUICE_ADDRESS_SIZE];
	sluice_peer self;

	sim_require(!status || status == -EPIPE || rig.complaints, "a peer was lost in silence");
	sluice_endpoint_address(endpoint, address);
	sim_require(!sluice_peer_add(endpoint, address, &self) &&
	                    !sluice_send(endpoint, self, NULL, 0, 0, 0, 0, NULL),
	            "the victim no longer works");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	unsigned device;

	input = data;
	input_end = data + size;
	device = take_byte() % FUZZ_DEVICES;
	rig_open(device, take_byte());
	lies_begin();
	for (unsigned steps = 0; input < input_end && steps < STEPS_MAX; steps++)
		step(take_byte() % FUZZ_STEPS);
	run(4);
	check_victim();
	rig_close();
	memset(regions, 0, sizeof(regions));
	while (buffer_count)
		free(buffers[--buffer_count]);
	return 0;
}
