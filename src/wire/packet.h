/* packet.h: what travels on a lane. A packet is a head and then messages, all padded to 8 bytes.
 *
 * A peer on the node can rewrite a packet while it is read, so each field is copied out once.
 */
#ifndef SL_WIRE_PACKET_H
#define SL_WIRE_PACKET_H

#include <string.h>

#include "wire/address.h"

/* Running totals of packets, by the way they went. Their sum is a sequence number. */
union sl_counts {
	struct {
		uint16_t credits, slots;
	};
	uint32_t both;
};

/* A head, from its lowest bit: the ack (32), the sequence number (16), the body's length
 * in words (12), and four flags. A head with no body is a credit update. That spends no number, and
 * has the one that the next packet will have. */
#define SL_HEAD_SIZE 8U
#define SL_HEAD_FULL (UINT64_C(1) << 60)      /* the sender keeps no more unexpected payload */
#define SL_HEAD_URGENT (UINT64_C(1) << 61)    /* acknowledge at once */
#define SL_HEAD_REFERENCE (UINT64_C(1) << 62) /* the frame holds the offset of the packet */
#define SL_HEAD_LAP (UINT64_C(1) << 63)       /* a ring's head flag: it flips with each lap */

SL_INLINE uint64_t sl_head_make(union sl_counts consumed, uint16_t sequence, uint32_t length)
{
	return consumed.both | (uint64_t)sequence << 32 | (uint64_t)length << (48 - 3);
}

SL_INLINE union sl_counts sl_head_ack(uint64_t head)
{
	return (union sl_counts){ .both = (uint32_t)head };
}

SL_INLINE uint16_t sl_head_sequence(uint64_t head)
{
	return (uint16_t)(head >> 32);
}

SL_INLINE uint32_t sl_head_length(uint64_t head)
{
	return (uint32_t)(head >> (48 - 3)) & 0x7ff8;
}

/* A posted credit update. It may wait unread behind any number of other peers' packets, so it
 * gives its place among the packets in full. */
struct sl_wire_update {
	uint64_t head;
	uint64_t packets_before;
};

/* What follows the body: a posted ring frame's tail flag, and the CRC where that is on. */
#define SL_TRAILER_SIZE 8U
#define SL_RING_TAIL UINT64_C(0xa5c3e1870f1e3c5a)

enum sl_message_type {
	SL_MESSAGE_SHORT, /* a whole message with the tag and data of the last SL_MESSAGE_EAGER */
	SL_MESSAGE_EAGER, /* word: the total length; the rest follows as SL_MESSAGE_MORE */
	SL_MESSAGE_MORE,
	SL_MESSAGE_RTS,       /* word: the send's id */
	SL_MESSAGE_CTS,       /* word: the send's id */
	SL_MESSAGE_DATA,      /* word: the receive's id */
	SL_MESSAGE_DONE,      /* word: the receive's id; the range has been written */
	SL_MESSAGE_ABORT,     /* word: the receive's id; the send buffer is not mapped */
	SL_MESSAGE_RING,      /* word: the epoch, outside which it means nothing */
	SL_MESSAGE_RMA,       /* the header and the word are rma/'s own */
	SL_MESSAGE_CONFIRM,   /* word: a send's id; answer once all before this has been taken in */
	SL_MESSAGE_CONFIRMED, /* word: the same */
	SL_MESSAGE_THROTTLE,  /* word: counts these; while it is odd, start no further message */
	/* The word of these is the epoch too. */
	SL_MESSAGE_RECALL,   /* stop using the ring */
	SL_MESSAGE_RETURNED, /* follows the last frame */
	SL_MESSAGE_EVICT,    /* close the lanes; until KEEP, the sender posts nothing one-sided */
	SL_MESSAGE_KEEP,     /* the sender still uses them */
	SL_MESSAGE_TYPES,
};

enum {
	SL_MESSAGE_UNTAGGED = 1,
	SL_MESSAGE_HAS_DATA = 2
};

/* Followed by the type's header, and then `length` bytes of payload. */
struct sl_wire_message {
	uint8_t type, flags;
	uint16_t length;
	uint32_t word;
};

struct sl_wire_envelope {
	uint64_t tag, data;
};

enum {
	SL_WINDOW_OPEN = 1,      /* the address and the keys may be used */
	SL_WINDOW_MAY_PUT = 2,   /* in an RTS: the sender can write to the receiver */
	SL_WINDOW_SCATTERED = 4, /* in an RTS: it is not open because the buffer has pieces */
	SL_WINDOW_READABLE = 8,  /* in an RTS: a stream may read the buffer by the send's id */
};

/* In an RTS: the buffer is a GPU's. On the node, the payload may be an sl_wire_gpu. */
#define SL_WINDOW_GPU 16U

/* A buffer laid open to the peer. The keys are void once its owner has paused and resumed. */
struct sl_wire_window {
	uint64_t address;
	uint32_t rkey[SL_MAX_PORTS];
	uint32_t incarnation;
	uint32_t flags;
};

struct sl_wire_rts {
	struct sl_wire_envelope envelope;
	uint64_t length;
	struct sl_wire_window window;
};

/* Asks for [from, until): by put if the window is open, otherwise by copy. */
struct sl_wire_cts {
	uint64_t from, until;
	uint32_t receive_id;
	uint8_t last;    /* the send is finished once this range, which may be empty, has gone */
	uint8_t suspect; /* a read failed: check that the send buffer is mapped */
	uint16_t unused;
	struct sl_wire_window window;
};

/* Padded so that the payload of a packet's first message starts on a cache line. */
struct sl_wire_data {
	uint64_t offset;
	uint32_t unused[10];
};

/* How the reader of a ring knows that a frame is whole. */
enum sl_placement {
	SL_PLACED_HEAD_LAST, /* a mapped ring */
	SL_PLACED_IN_ORDER,  /* the tail flag is trusted */
	SL_PLACED_ANY_ORDER, /* the tail is a checksum */
};

struct sl_wire_ring {
	uint64_t address;
	uint32_t rkey[SL_MAX_PORTS];
	uint16_t slots;
	uint16_t slot_size;
	uint8_t placement;
	uint8_t unused[3];
};

#define SL_RMA_HEADER_SIZE 40U
#define SL_RING_SLOTS_MAX 1024
#define SL_RING_SLOT_SIZE_MAX 16384

SL_INLINE uint32_t sl_message_header_size(unsigned type)
{
	static const uint8_t sizes[SL_MESSAGE_TYPES] = {
		[SL_MESSAGE_EAGER] = sizeof(struct sl_wire_envelope),
		[SL_MESSAGE_RTS] = sizeof(struct sl_wire_rts),
		[SL_MESSAGE_CTS] = sizeof(struct sl_wire_cts),
		[SL_MESSAGE_DATA] = sizeof(struct sl_wire_data),
		[SL_MESSAGE_RING] = sizeof(struct sl_wire_ring),
		[SL_MESSAGE_RMA] = SL_RMA_HEADER_SIZE,
	};

	return sizes[type];
}

SL_INLINE size_t sl_message_size(unsigned type, size_t payload)
{
	return sizeof(struct sl_wire_message) + sl_message_header_size(type) +
	       sl_align_up(payload, 8);
}

/* The kind of a user's message, between the API's flags and the wire's. */
SL_INLINE uint8_t sl_message_flags(uint64_t flags)
{
	return (flags & SLUICE_UNTAGGED ? SL_MESSAGE_UNTAGGED : 0) |
	       (flags & SLUICE_DATA ? SL_MESSAGE_HAS_DATA : 0);
}

SL_INLINE uint64_t sl_receive_flags(uint8_t message_flags)
{
	static const uint32_t flags[] = {
		SLUICE_RECV | SLUICE_TAGGED,
		SLUICE_RECV | SLUICE_UNTAGGED,
		SLUICE_RECV | SLUICE_TAGGED | SLUICE_DATA,
		SLUICE_RECV | SLUICE_UNTAGGED | SLUICE_DATA,
	};

	return flags[message_flags & (SL_MESSAGE_UNTAGGED | SL_MESSAGE_HAS_DATA)];
}

/* A message whose header and payload are known to lie inside its packet. */
struct sl_message {
	struct sl_wire_message fixed;
	const uint8_t *header, *payload;
};

/* Returns the size of the message at `at`, or 0 if it is malformed or its type is above `last`, a
 * constant that lets the compiler drop the other types. `left` is at least 8. */
SL_INLINE uint32_t sl_message_parse(const uint8_t *at, uint32_t left, unsigned last,
                                    struct sl_message *message)
{
	uint64_t word = __atomic_load_n((const uint64_t *)(const void *)at, __ATOMIC_RELAXED);
	uint32_t size;

	memcpy(&message->fixed, &word, sizeof(word));
	message->header = message->payload = at + sizeof(word);
	if (message->fixed.type != SL_MESSAGE_SHORT) {
		if (sl_unlikely(message->fixed.type > last))
			return 0;
		message->payload += sl_message_header_size(message->fixed.type);
	}
	size = (uint32_t)(message->payload - at) + (uint32_t)sl_align_up(message->fixed.length, 8);
	return size <= left ? size : 0;
}

#endif
