/* rig.h: the two endpoints of a fuzz run, on the simulated fabric or on real shared memory. */
#ifndef FUZZ_RIG_H
#define FUZZ_RIG_H

#include "input.h"
#include "transport/endpoint.h"

struct rig {
	bool on_shm, on_tcp;
	sluice_context *contexts[2];
	sluice_endpoint *endpoints[2];
	sluice_peer peers[2]; /* each side's name for the other */
	unsigned complaints;  /* errors that the victim has logged */
};

extern struct rig rig;

void rig_open(unsigned device, unsigned options);
/* Fails the run if anything is left behind. */
void rig_close(void);
/* Returns a side's endpoint, ready for a call. */
sluice_endpoint *rig_enter(enum fuzz_side side);
/* Lets the adapters and the service threads work. */
void rig_pass_time(uint64_t duration);
void rig_break(enum fuzz_side side);

/* A side's record of the other, or NULL before contact and after a loss. */
static inline struct sl_peer *rig_peer(enum fuzz_side side)
{
	return sl_link_peer(&rig.endpoints[side]->link, rig.peers[side]);
}

/* lies.c */

struct patch {
	uint16_t offset;
	uint8_t flips[4];
};

void patch_apply(const struct patch *patch, void *bytes, size_t length);
/* Puts itself between the liar and the victim. */
void lies_begin(void);
/* On the fabric, `which` counts the packets to let pass, and on TCP the writes. On shared memory
 * the patch applies at once, and `which` picks among the places that the liar can write to. */
void lies_patch_packet(unsigned which, struct patch patch);
void lies_patch_handshake(unsigned which, struct patch patch);
void lies_send_immediate(uint32_t value);

#endif
