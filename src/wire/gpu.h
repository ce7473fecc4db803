/* gpu.h: how a process on the node is told to map an allocation of a GPU's. */
#ifndef SL_WIRE_GPU_H
#define SL_WIRE_GPU_H

#include <stdint.h>

/* The payload of an RTS, or of the reply to a lookup. */
struct sl_wire_gpu {
	uint64_t process;    /* random: a process knows its own memory by it */
	uint64_t id;         /* no other allocation of that process has had it */
	uint64_t base, size; /* there */
	char handle[64];     /* the driver's */
};

#endif
