/* input.h: a fuzz input is a script for two real endpoints, a victim and a liar.
 *
 * Honest steps bring the victim into each state with valid numbers, keys and checksums. The other
 * steps falsify what the liar sends, and the checksums are then made to fit. Two bytes choose the
 * device and the options; each step is a byte and its arguments, and missing bytes read as 0.
 */
#ifndef FUZZ_INPUT_H
#define FUZZ_INPUT_H

#include <stddef.h>
#include <stdint.h>

/* Five kinds of simulated adapter with lanes, two with datagrams alone, one on which lanes are
 * earned, then TCP, and then shared memory. */
#define FUZZ_DEVICES 10
#define FUZZ_DATAGRAMS 5
#define FUZZ_EARNING 7
#define FUZZ_TCP 8
#define FUZZ_SHM (FUZZ_DEVICES - 1)

enum fuzz_side {
	VICTIM,
	LIAR
};

enum fuzz_option {
	FUZZ_RNDV = 3, /* a mask: auto, get, put, copy */
	FUZZ_RING = 4,
	FUZZ_CRC = 8,
	FUZZ_SLEEPER = 16,
	FUZZ_TWO_RAILS = 32,
	FUZZ_STARVED = 64,
	FUZZ_LOW_CAP = 128,
};

/* A patch is a 16-bit offset and four bytes to flip there. */
#define FUZZ_PATCH_SIZE 6
#define FUZZ_HEADER_MAX sizeof(struct sl_wire_rts)

enum fuzz_step {
	FUZZ_RUN,             /* rounds: both sides advance */
	FUZZ_POLL,            /* side */
	FUZZ_SEND,            /* side, length, tag and flags */
	FUZZ_RECV,            /* side, length, tag and flags */
	FUZZ_ONE_SIDED,       /* side, length, kind */
	FUZZ_BREAK,           /* side: a queue pair fails, and time passes */
	FUZZ_PATCH_PACKET,    /* which, patch */
	FUZZ_PATCH_HANDSHAKE, /* which, patch */
	FUZZ_PATCH_ADDRESS,   /* patch: the victim adds the address, and sends to it */
	FUZZ_MESSAGE,         /* type, flags, length, word (4), header */
	FUZZ_HANDSHAKE,       /* type */
	FUZZ_IMMEDIATE,       /* value (4) */
	FUZZ_STEPS
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
