/* seeds [DIRECTORY]: conversations that reach each handler, each with one lie drawn at random.
 *
 * Writes them as the fuzzer's first corpus; or plays them, which is the quick test of `make check`.
 */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "input.h"
#include "wire/handshake.h"
#include "world/world.h"

struct step {
	uint8_t length, bytes[8 + FUZZ_HEADER_MAX];
};

#define STEP(...)                                   \
	{                                           \
		sizeof((uint8_t[]){ __VA_ARGS__ }), \
		{                                   \
			__VA_ARGS__                 \
		}                                   \
	}
#define RUN STEP(FUZZ_RUN, 7)
#define LIAR_POLLS STEP(FUZZ_POLL, LIAR)
#define VICTIM_POLLS STEP(FUZZ_POLL, VICTIM)
#define SMALL 8
#define PACKETIZED 144
#define LARGE 220
#define LANE_MTU offsetof(struct sl_handshake, lane[0].mtu)

static const struct step greeting[] = {
	STEP(FUZZ_SEND, LIAR, SMALL, 3),
	RUN,
	STEP(FUZZ_SEND, VICTIM, SMALL, 3),
	RUN,
};

static const struct step conversations[][8] = {
	{ STEP(FUZZ_RECV, VICTIM, SMALL, 1), STEP(FUZZ_SEND, LIAR, SMALL, 1),
	  STEP(FUZZ_SEND, LIAR, SMALL, 1), STEP(FUZZ_SEND, LIAR, PACKETIZED, 10), RUN,
	  STEP(FUZZ_RECV, VICTIM, 0, 72), STEP(FUZZ_RECV, VICTIM, LARGE, 72) },
	{ STEP(FUZZ_RECV, VICTIM, LARGE, 1), STEP(FUZZ_SEND, LIAR, LARGE, 1), VICTIM_POLLS,
	  VICTIM_POLLS, LIAR_POLLS, LIAR_POLLS, RUN },
	{ STEP(FUZZ_RECV, LIAR, LARGE, 1), STEP(FUZZ_SEND, VICTIM, LARGE, 1), LIAR_POLLS,
	  LIAR_POLLS, VICTIM_POLLS, RUN },
	{ STEP(FUZZ_ONE_SIDED, LIAR, 16, 3), RUN, STEP(FUZZ_ONE_SIDED, LIAR, 16, 1), RUN,
	  STEP(FUZZ_ONE_SIDED, LIAR, PACKETIZED, 2), STEP(FUZZ_ONE_SIDED, LIAR, 16, 99), RUN },
	{ STEP(FUZZ_ONE_SIDED, VICTIM, 16, 6), LIAR_POLLS, LIAR_POLLS, RUN,
	  STEP(FUZZ_ONE_SIDED, VICTIM, 16, 3), LIAR_POLLS, RUN },
	{ STEP(FUZZ_SEND, VICTIM, PACKETIZED, 1), STEP(FUZZ_BREAK, VICTIM), RUN,
	  STEP(FUZZ_HANDSHAKE, SL_HANDSHAKE_WAKE), STEP(FUZZ_SEND, LIAR, SMALL, 1), RUN },
	{ STEP(FUZZ_PATCH_HANDSHAKE, 0, offsetof(struct sl_handshake, epoch), 0, 2, 0, 0, 0),
	  STEP(FUZZ_HANDSHAKE, SL_HANDSHAKE_HELLO), RUN },
	{ STEP(FUZZ_PATCH_HANDSHAKE, 0, LANE_MTU % 256, LANE_MTU / 256, 64, 0, 0, 0),
	  STEP(FUZZ_PATCH_HANDSHAKE, 1, LANE_MTU % 256, LANE_MTU / 256, 64, 0, 0, 0),
	  STEP(FUZZ_BREAK, VICTIM), RUN, RUN },
};

/* Mostly small changes near the front, where the lengths and the numbers are. */
static struct step draw_lie(uint64_t *random)
{
	uint64_t choice = sim_next(random), bits = sim_next(random);
	uint8_t flip = (uint8_t)(1U << bits % 8), at = (uint8_t)((bits >> 8) % 104);
	uint8_t which = (uint8_t)((bits >> 16) % 4), type = (uint8_t)(bits >> 24);

	switch (choice % 8) {
	case 0:
		return (struct step)STEP(FUZZ_PATCH_HANDSHAKE, which, choice & 8 ? at : type, 0,
		                         flip, 0, 0, 0);
	case 1:
		return choice & 8 ? (struct step)STEP(FUZZ_PATCH_ADDRESS, at, 0, flip, 0, 0, 0)
		                  : (struct step)STEP(FUZZ_HANDSHAKE, type);
	case 2:
		return (struct step)STEP(FUZZ_IMMEDIATE, which, 0, 0, type);
	case 3:
		type %= SL_MESSAGE_TYPES;
		return (struct step){ (uint8_t)(8 + sl_message_header_size(type)),
			              { FUZZ_MESSAGE, type, 0, choice & 8 ? at : 0, which } };
	default:
		return (struct step)STEP(FUZZ_PATCH_PACKET, which, at, 0, flip, 0, 0, 0);
	}
}

static size_t compose(uint8_t *seed, unsigned number, uint64_t *random)
{
	const struct step *conversation = conversations[number % SL_COUNT(conversations)];
	size_t steps = SL_COUNT(greeting) + SL_COUNT(conversations[0]), size = 0;
	size_t place = sim_next(random) % (steps - 2);
	struct step lie = draw_lie(random);

	seed[size++] = (uint8_t)(number / SL_COUNT(conversations) % FUZZ_DEVICES);
	seed[size++] = (uint8_t)sim_next(random);
	for (size_t i = 0; i < steps; i++) {
		const struct step *step = i < SL_COUNT(greeting)
		                                  ? &greeting[i]
		                                  : &conversation[i - SL_COUNT(greeting)];

		if (i == place) {
			memcpy(seed + size, lie.bytes, lie.length);
			size += lie.length;
		}
		memcpy(seed + size, step->bytes, step->length);
		size += step->length;
	}
	return size;
}

int main(int argc, char **argv)
{
	uint64_t random = 1;

	alarm(200);
	for (unsigned number = 0; number < 1200; number++) {
		uint8_t seed[256];
		size_t size = compose(seed, number, &random);
		char path[4096];
		FILE *file;

		if (argc < 2) {
			LLVMFuzzerTestOneInput(seed, size);
			continue;
		}
		snprintf(path, sizeof(path), "%s/seed-%u", argv[1], number);
		file = fopen(path, "wb");
		if (!file || fwrite(seed, 1, size, file) != size || fclose(file)) {
			perror(path);
			return 1;
		}
	}
	return 0;
}
