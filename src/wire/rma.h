/* rma.h: the header of an SL_MESSAGE_RMA.
 *
 * An origin sends requests, and the target replies to each once and in order. The message's word
 * numbers the requests, and a reply repeats it.
 */
#ifndef SL_WIRE_RMA_H
#define SL_WIRE_RMA_H

#include "wire/packet.h"

/* The requests that an origin may have outstanding with one target. */
#define SL_RMA_WINDOW 32U

enum sl_rma_kind {
	SL_RMA_PUT,    /* the payload is the bytes */
	SL_RMA_GET,    /* the reply's payload is the bytes */
	SL_RMA_ATOMIC, /* the payload is the operands, and then any values to compare with */
	SL_RMA_NOTIFY, /* a put with `data` has landed on the range */
	SL_RMA_LOOKUP, /* the reply describes the key's region, and its payload has a key for each
	                  port */
	SL_RMA_REPLY,
};

enum sl_rma_status {
	SL_RMA_OK,
	SL_RMA_NO_KEY,
	SL_RMA_OUTSIDE,
	SL_RMA_FORBIDDEN,
	SL_RMA_MISALIGNED,
	SL_RMA_UNSUPPORTED,
	SL_RMA_GPU_FAILED,
	SL_RMA_STATUSES,
};

/* What a region allows. In a request, the first two say what the access needs. */
enum {
	SL_RMA_READ = 1,
	SL_RMA_WRITE = 2,
	SL_RMA_REGISTERED = 4,    /* the ports' keys are valid */
	SL_RMA_IN_HEAP = 8,       /* `data` is the region's offset in the heap file */
	SL_RMA_ADAPTER_MAY = 16,  /* the adapter's atomics are atomic with all others */
	SL_RMA_ADAPTER_MUST = 32, /* and those through port 0 are the only ones */
	SL_RMA_OWNER_ONLY = 64, /* only the target applies atomics, even to memory that is mapped */
	SL_RMA_LOCKED = 128, /* atomics are applied under a lock, which in the heap file follows the
	                        region */
};

/* In the `op` of the reply to a lookup. */
enum sl_rma_place {
	SL_RMA_ON_HOST,
	SL_RMA_ON_GPU,
	SL_RMA_OFFERED, /* on a GPU, and an sl_wire_gpu follows the keys */
};

struct sl_wire_rma {
	uint8_t kind, flags;
	uint8_t op, type; /* of an atomic: enum sluice_op and enum sluice_type */
	union {
		uint32_t status; /* of a reply */
		uint32_t block;  /* of a request whose target is in several blocks, or 0 */
	};
	uint64_t key, address, length;
	union {
		uint64_t data;
		uint64_t stride; /* with `block` */
	};
};

_Static_assert(sizeof(struct sl_wire_rma) == SL_RMA_HEADER_SIZE, "the header fills its place");

#endif
