/* address.h: how an endpoint, its rails and its lanes are named on the wire. */
#ifndef SL_WIRE_ADDRESS_H
#define SL_WIRE_ADDRESS_H

#include "base/compiler.h"
#include "sluice.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire is little-endian");

#define SL_WIRE_VERSION 3
#define SL_WIRE_MAGIC 0x4c53

/* Adapter ports that one process uses. */
#define SL_MAX_PORTS 8
/* The port of the stream device, which pairs only with itself. */
#define SL_STREAM_PORT SL_MAX_PORTS

/* Where a port takes handshakes. All zero: the port is not in use. */
struct sl_rail_address {
	uint8_t gid[16];
	uint16_t lid;
	uint8_t qpn[3];
	uint8_t kind; /* the device's own: link layer and GID type; never 0 */
};

#define SL_IP_ADDRESSES 6

/* Where the stream device listens: one port on several addresses, the best first. */
struct sl_listener {
	uint64_t key;  /* a caller must hold it; it tells nothing of the secret */
	uint16_t port; /* 0: there is no such device */
	uint8_t count;
	uint8_t wide;   /* a bit for each address that has 16 bytes, and not 4 */
	uint8_t surest; /* the likeliest to be reached from anywhere */
	uint8_t bytes[43];
};

/* An IPv6 address, or an IPv4 address mapped into one. */
struct sl_ip {
	uint8_t bytes[16];
};

bool sl_ip_is_v4(const struct sl_ip *ip);
struct sl_ip sl_ip_from_v4(const void *bytes);
/* Each is false if the list has no room for it, or no such address. */
bool sl_listener_add(struct sl_listener *listener, const struct sl_ip *ip);
bool sl_listener_get(const struct sl_listener *listener, unsigned index, struct sl_ip *ip);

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
	uint8_t ports[44];          /* packed */
	uint8_t host[SL_HOST_SIZE]; /* all zero without a mapped device */
};

_Static_assert(sizeof(struct sl_address) == SLUICE_ADDRESS_SIZE, "an address is 64 bytes");

/* What an address says of its endpoint's ports. A handshake has the rest. */
struct sl_first_ports {
	struct sl_rail_address rails[2];
	struct sl_listener listener;
};

/* Keeps what fits: the first rail, the listener's surest address, the second rail, and then the
 * listener's others. */
void sl_address_pack(struct sl_address *address, const struct sl_first_ports *ports);
struct sl_first_ports sl_address_unpack(const struct sl_address *address);
/* The endpoint's id, which anyone may see and from which nobody can tell its secret. */
uint64_t sl_address_endpoint(const struct sl_address *address);
uint64_t sl_address_listener_key(const struct sl_address *address);
/* What only a holder of the secret can append to these bytes. */
uint64_t sl_wire_proof(const uint8_t secret[SL_SECRET_SIZE], const void *data, size_t length);

#endif
