/* handshake.h: the one datagram with which endpoints find each other, connect and disconnect. */
#ifndef SL_WIRE_HANDSHAKE_H
#define SL_WIRE_HANDSHAKE_H

#include "base/env.h"
#include "wire/packet.h"

/* What a lane is for. A connection starts with the first role, and adds the others in this order.
 */
enum sl_role {
	SL_FOR_MESSAGES,
	SL_FOR_TRANSFERS, /* puts and gets: one on each pair of ports */
	SL_FOR_ATOMICS,
	SL_ROLES
};

#define SL_MAX_MESSAGE_LANES 8
/* One for each end's atomics, so that an access that an adapter refuses takes none with it. */
#define SL_ATOMIC_LANES 2
#define SL_MAX_ONE_SIDED_LANES (SL_MAX_PORTS + SL_ATOMIC_LANES)
#define SL_MAX_LANES (SL_MAX_MESSAGE_LANES + SL_MAX_ONE_SIDED_LANES)
#define SL_NAME_SIZE 48

#define SL_CREDITS_MAX 512
/* The most packets that can be in flight one way. It bounds the age of every truncated counter. */
#define SL_WINDOW_MAX (SL_CREDITS_MAX + SL_RING_SLOTS_MAX)
/* The smallest path MTU in use, and the largest that there is. */
#define SL_DATAGRAM_MIN 512
#define SL_DATAGRAM_MAX 4096
#define SL_PACKET_SIZE_MIN 512
#define SL_PACKET_SIZE_MAX 32768

enum sl_handshake_type {
	SL_HANDSHAKE_PROBE,    /* does this pair of ports work? */
	SL_HANDSHAKE_ECHO,     /* it does */
	SL_HANDSHAKE_HELLO,    /* the caller's lanes, for a new epoch */
	SL_HANDSHAKE_ACCEPT,   /* the answerer's */
	SL_HANDSHAKE_READY,    /* the caller's lanes are connected */
	SL_HANDSHAKE_EXTEND,   /* the sender's lanes, some of which it cannot use yet */
	SL_HANDSHAKE_EXTENDED, /* the same, when it can use all */
	SL_HANDSHAKE_WAKE,     /* advance, and acknowledge, even if the application is away */
	SL_HANDSHAKE_CLOSING,  /* answers WAKE: the sender will post no more receives */
	SL_HANDSHAKE_PAUSE,
	SL_HANDSHAKE_BYE,
	SL_HANDSHAKE_NOTED,  /* answers PAUSE and BYE */
	SL_HANDSHAKE_REJECT, /* the sender has given this peer up */
	SL_HANDSHAKE_TYPES,
};

enum {
	SL_HANDSHAKE_QUIET = 1, /* PROBE and ECHO: the sender has no one-sided transfer under way */
	SL_HANDSHAKE_NO_ROOM = 2, /* ECHO: the sender would answer a HELLO without lanes */
};

/* How much the sender of a PROBE or a HELLO wants lanes. */
enum sl_claim {
	SL_CLAIM_SPARE,  /* if every peer in contact can have them */
	SL_CLAIM_EARNED, /* if the pool has room */
	SL_CLAIM_BUSY,   /* even an idle peer's */
	SL_CLAIM_NEEDED, /* even beyond the pool: only the adapter may do its atomics */
};

/* Each end's knobs. The first exchange settles on the smaller, but for `datagram_size`. */
struct sl_wire_terms {
	uint16_t credits, ring_slots;
	uint32_t packet_size, eager_max;
	uint16_t datagram_size; /* that all the sender's ports take */
	uint8_t may_sleep, crc;
};

/* The adapter's packets that each one-sided lane had accepted when a connection ended, in 24 bits.
 * 0 says nothing, since an adapter that cannot tell may say that too. */
struct sl_wire_accepted {
	uint32_t epoch;
	uint32_t packets[SL_MAX_ONE_SIDED_LANES];
};

/* A word that a peer reads to know that its earlier writes on that lane have reached memory. */
struct sl_wire_flush_word {
	uint64_t address;
	uint32_t rkey[SL_MAX_PORTS];
};

struct sl_handshake {
	/* The magic and the version stay in this place in every version. */
	uint16_t magic;
	uint8_t version;
	uint8_t type;
	uint8_t port; /* the sender's, on which this datagram left */
	uint8_t flags;
	uint8_t message_lanes; /* 0: packets are to go as datagrams */
	uint8_t roles;         /* for which the sender has opened lanes */
	uint64_t from, to;
	uint32_t epoch;       /* counts the connections between the two */
	uint32_t incarnation; /* counts the sender's resumes */
	union sl_counts consumed;
	uint8_t connected_roles, claim;
	uint16_t unused;
	struct sl_wire_terms terms;
	char name[SL_NAME_SIZE];
	struct sl_rail_address rails[SL_MAX_PORTS];
	union {
		struct {
			struct sl_wire_flush_word flush;
			/* Those for messages; in EXTEND and EXTENDED, the one-sided ones. */
			struct sl_lane_address lane[SL_MAX_ONE_SIDED_LANES];
		};
		struct sl_listener listener; /* in the types that have no lanes */
	};
	struct sl_wire_accepted accepted;
	uint32_t rank;  /* one more than the sender's, or 0; only ever shown */
	uint64_t proof; /* of all before it, under the secret of either end */
};

static inline bool sl_handshake_has_lanes(unsigned type)
{
	return type >= SL_HANDSHAKE_HELLO && type <= SL_HANDSHAKE_EXTENDED;
}

/* Each returns NULL, or what is wrong in words. A datagram's version is checked first. */
const char *sl_handshake_check(const struct sl_handshake *handshake);
const char *sl_wire_terms_check(const struct sl_wire_terms *terms);
const char *sl_wire_ring_check(const struct sl_wire_ring *ring);
/* Logs a flaw, and returns -EINVAL or -EPROTO for it. */
int sl_address_check(const struct sl_env *env, const struct sl_address *address);

#endif
