/* datagram.h: a piece of a packet, or a lone acknowledgement, between peers that have no lanes. */
#ifndef SL_WIRE_DATAGRAM_H
#define SL_WIRE_DATAGRAM_H

#include "wire/handshake.h"

/* In the place of a handshake's type. */
#define SL_DATAGRAM_TYPE 0x80
/* Every piece starts at a multiple of this in its packet, and only the last ends elsewhere. */
#define SL_DATAGRAM_GRAIN 64U
/* The packets that may be sent before the receiver's terms are known. */
#define SL_FIRST_PACKETS 2

enum {
	SL_DATAGRAM_GREETS = 1,  /* a greeting comes before the piece */
	SL_DATAGRAM_GREETED = 2, /* the sender has the receiver's terms */
	SL_DATAGRAM_CRC = 4,     /* the packet ends in one */
	SL_DATAGRAM_REPEAT = 8,  /* the sender's timer has run out */
	SL_DATAGRAM_GAP = 16,    /* the sender holds packets that came after a missing one */
};

/* A datagram can turn up at any later time, so its counts are given in full. */
struct sl_wire_datagram {
	uint16_t magic;
	uint8_t version, type, port, flags;
	uint16_t offset; /* of the piece */
	uint64_t from, to;
	uint32_t epoch;
	uint16_t size; /* of the whole packet; 0 without one */
	uint16_t back; /* the packet is this many before `update.packets_before` */
	struct sl_wire_update update;
	uint64_t taken; /* the packets that the update acknowledges */
	uint64_t proof; /* of all before it, as in a handshake */
};

/* Stands in for a first handshake, on every datagram until the peer has seen one. */
struct sl_wire_greeting {
	struct sl_wire_terms terms;
	char name[SL_NAME_SIZE];
	struct sl_rail_address rail; /* of `port` */
	uint16_t unused;
	uint32_t rank; /* as in a handshake */
	struct sl_listener listener;
};

#endif
