/* frame.h: what travels on a TCP connection. */
#ifndef SL_DEVICE_TCP_FRAME_H
#define SL_DEVICE_TCP_FRAME_H

#include "wire/address.h"

/* Every connection starts with a call, a reply and the caller's seal, and nothing else goes either
 * way before them. Each end proves that it holds the listener's key now. */
struct sl_tcp_call {
	uint16_t magic;
	uint8_t version, unused[5];
	uint32_t to_lane, from_lane; /* 0 for a connection that carries datagrams */
	uint64_t from, to, nonce;
	struct sl_ip
		dialled; /* so that a stranger who is called by mistake cannot pass the call on */
	uint64_t proof;  /* of all before it, under the listener's key */
};

struct sl_tcp_reply {
	uint64_t nonce;
	uint64_t proof; /* of the call and the nonce */
};

struct sl_tcp_greeting {
	struct sl_tcp_call call;
	struct sl_tcp_reply reply;
	uint64_t seal; /* a proof of both */
};

enum sl_tcp_frame_type {
	SL_TCP_DATAGRAM = 1,
	SL_TCP_ROOM, /* the sender has taken `length` more bytes of datagrams' frames */
	/* On a lane. */
	SL_TCP_PACKET,
	SL_TCP_READ, /* a struct sl_stream_read */
	SL_TCP_DATA, /* answers the oldest read in full, and is followed at once by one of these: */
	SL_TCP_SOUND,
	SL_TCP_UNSOUND, /* the buffer was not mapped, and some of the bytes are filler */
};

/* An answer starts with so many zeros. After a bare head, the kernel would copy a page-aligned
 * buffer to just past the start of a page, which some CPUs do at half their speed. */
#define SL_TCP_PADDING 56U

struct sl_tcp_frame {
	uint32_t type, length;
};

#endif
