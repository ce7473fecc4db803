/* address.h: how an endpoint, its rails and its lanes are named on the wire. */
#ifndef SL_WIRE_ADDRESS_H
#define SL_WIRE_ADDRESS_H

#include "base/compiler.h"
#include "sluice.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire is little-endian");

#define SL_WIRE_VERSION 2
#define SL_WIRE_MAGIC 0x4c53

/* Adapter ports that one process uses. */
#define SL_MAX_PORTS 8

/* Where a port takes handshakes. All zero: the port is not in use. */
struct sl_rail_address {
	uint8_t gid[16];
	uint16_t lid;
	uint8_t qpn[3];
	uint8_t kind; /* the device's own: link layer and GID type; never 0 */
};

/* One end of a lane: what the other needs to connect. */
struct sl_lane_address {
	uint32_t number; /* a queue pair, or a doorbell */
	uint32_t start;  /* the first PSN, or a mailbox's offset */
	uint8_t mtu;
	uint8_t reads;           /* reads and atomics that this end serves at once */
	uint8_t port, peer_port; /* the engine fills these in */
};

#define SL_SECRET_SIZE 11
#define SL_HOST_SIZE 6

struct sl_address {
	uint16_t magic;
	uint8_t version;
	/* Random, and kept across a pause. It travels nowhere else, and every handshake proves it.
	 */
	uint8_t secret[SL_SECRET_SIZE];
	struct sl_rail_address rails[2];
	uint8_t host[SL_HOST_SIZE]; /* all zero without a mapped device */
};

_Static_assert(sizeof(struct sl_address) == SLUICE_ADDRESS_SIZE, "an address is 64 bytes");

#endif
