/* request.h: the record of one operation or one unexpected message, and an endpoint's pool of them.
 *
 * A finished request is its own entry in the completion queue, so finishing cannot fail.
 * Invariant: a free request has no traits, a status of 0 and a buffer in one piece.
 */
#ifndef SL_REQUEST_REQUEST_H
#define SL_REQUEST_REQUEST_H

#include "base/env.h"
#include "base/list.h"
#include "gpu/buffer.h"
#include "wire/rma.h"

enum sl_request_state {
	SL_REQUEST_IDLE,         /* free, finished, or being set up */
	SL_REQUEST_POSTED,       /* a receive that waits for a match */
	SL_REQUEST_UNEXPECTED,   /* a message that waits for a match */
	SL_REQUEST_CLAIMED,      /* a message taken out of matching */
	SL_REQUEST_QUEUED,       /* its outgoing message has not left yet */
	SL_REQUEST_AWAITING_CTS, /* a rendezvous send that waits for the receiver */
	SL_REQUEST_SENDING,      /* a rendezvous send that moves its bytes */
	SL_REQUEST_RECEIVING,    /* a matched receive that has more bytes to come */
	SL_REQUEST_CONFIRMING,   /* a send that waits for the receiver to confirm it */
	SL_REQUEST_ONE_SIDED,
};

enum sl_request_trait {
	SL_TRAIT_QUIET = 1 << 0,      /* queued as a completion only if it fails */
	SL_TRAIT_INTERNAL = 1 << 1,   /* never queued, never counted */
	SL_TRAIT_ALLOCATED = 1 << 2,  /* owns what buffer.bytes or buffer.iov points to */
	SL_TRAIT_CELL = 1 << 3,       /* the same, from the pool's cells */
	SL_TRAIT_INDEXED = 1 << 4,    /* in the matcher's hash tables */
	SL_TRAIT_MULTI = 1 << 5,      /* a multi-receive buffer */
	SL_TRAIT_CHILD = 1 << 6,      /* one message in `multi_buffer` */
	SL_TRAIT_RENDEZVOUS = 1 << 7, /* `rndv` is in use; or an unexpected message is an RTS */
	SL_TRAIT_CONFIRMED = 1 << 8,  /* a send that finishes only when the receiver confirms it */
	SL_TRAIT_INJECT = 1 << 9,     /* counted, but never queued as a completion */
	SL_TRAIT_PACKED = 1 << 10,    /* its buffer is a packer */
	SL_TRAIT_GPU = 1 << 11,       /* its buffer is an sl_gpu_buffer, which it owns */
};

struct sl_pin;
struct sl_request;
struct sl_rma_peer;

/* A receive that waits for a match. Its source and tag are in `done`. */
struct sl_request_posted {
	uint64_t ignore;
	struct sl_list by_source, by_context; /* while SL_TRAIT_INDEXED */
	uint64_t order;                       /* of posting, to choose between hash lists */
};

/* A multi-receive buffer. It outlives its posting until its last child has been reported. */
struct sl_request_multi {
	uint64_t used;
	uint32_t children;
	bool any_memory; /* SLUICE_GPU */
};

/* A message that waits for a match. Its envelope is in `done`. */
struct sl_request_unexpected {
	struct sl_list
		links[4]; /* while SL_TRAIT_INDEXED: for each mask, by source and by tag alone */
	struct sl_request *own_send; /* a send to ourselves that waits for the match, or NULL */
	union {
		uint8_t bytes[56]; /* the buffer of a short message */
		struct {           /* with SL_TRAIT_RENDEZVOUS */
			struct sl_wire_window window;
			uint32_t send_id;
		};
	};
};

/* The message that a request sends next. */
struct sl_request_out {
	union {
		struct sl_wire_envelope envelope;
		struct sl_wire_rts rts;
		struct sl_wire_cts cts;
		struct sl_wire_ring ring;
		struct sl_wire_rma rma;
		uint16_t sequence; /* SL_MESSAGE_CONFIRM: one past the send's last packet */
	} header;
	uint32_t word;
	uint8_t type, flags;
	uint8_t next_state; /* once the message has left; SL_REQUEST_IDLE finishes the request */
};

/* Either side of a rendezvous. */
struct sl_request_rndv {
	struct sl_list node;  /* in its peer's queue while it has bytes to post */
	struct sl_pin *pin;   /* of our own window */
	uint64_t end;         /* of the bytes that this side moves */
	uint64_t from, until; /* the sender owes these bytes */
	uint64_t address;     /* of the peer's window, whose keys are in `out` */
	uint32_t incarnation;
	uint32_t remote_id;
	int16_t fault; /* why this side stopped moving bytes */
	uint8_t protocol;
	bool moving : 1;    /* `transfer` is in use */
	bool expecting : 1; /* a message or bytes from the other side */
	bool writable : 1;  /* those bytes may come by put */
	bool with_gpu : 1;  /* a receive to or from a GPU: not timed, and no stream reads it */
	bool last : 1;      /* the sender needs no further CTS */
	bool readable : 1;  /* a send whose RTS had SL_WINDOW_READABLE */
	bool keyed : 1;     /* the peer's window is open */
};

/* A put, a get or an atomic, whose arguments have been checked. */
struct sl_access {
	uint8_t kind;   /* SL_RMA_PUT, SL_RMA_GET or SL_RMA_ATOMIC */
	uint8_t rights; /* the SL_RMA_READ and SL_RMA_WRITE that it needs */
	uint8_t op, type;
	uint32_t flags; /* the caller's */
	uint64_t key, address, length, data;
	uint64_t block, stride; /* of a target in several blocks; otherwise `block` is 0 */
	const uint8_t *operand, *compare;
	uint8_t *result;
};

/* A one-sided operation that could not finish within its call. */
struct sl_request_rma {
	struct sl_access access;
	struct sl_rma_peer *target;
	uint8_t lookups, refusals; /* of its key */
	bool started;              /* it has been checked, and each byte has been posted once */
	bool notify;               /* the target has yet to be told */
	bool by_message;           /* a quicker way has failed it */
};

/* The bytes that a rendezvous or a one-sided operation has yet to move. */
struct sl_request_transfer {
	uint64_t end;          /* the next piece is cut from [offset, end) */
	struct sl_list failed; /* chunks whose ranges come after that one */
	uint32_t flying;       /* pieces that are not back yet */
	uint8_t staging;       /* chunk/'s choice for its local memory */
	struct sl_pin *pin;    /* one that the cache has not kept, for the next chunks; or NULL */
};

struct sl_request {
	struct sluice_completion done;
	struct sl_list node; /* in the queue that it waits in, or in the pool */
	struct sl_buffer buffer;
	uint32_t id;
	uint16_t traits;
	uint8_t state;
	bool shown;      /* on the board, since it was last taken from the pool */
	uint64_t offset; /* bytes sent, arrived or moved so far */

	/* One part for each kind. An RTS moves its receive from `posted` to `rndv`. */
	union {
		struct {
			struct sl_request_posted posted;
			struct sl_request_multi multi;
		};
		struct sl_request_unexpected unexpected;
		struct {
			union {
				struct {
					struct sl_request_out out;
					struct sl_request_rndv rndv;
				};
				struct sl_request_rma rma;
			};
			struct sl_request_transfer transfer;
		};
		struct sl_wire_rma deferred; /* a peer's one-sided request, not served yet */
	};
	struct sl_request *multi_buffer; /* with SL_TRAIT_CHILD, in every state */
} __attribute__((aligned(SL_CACHE_LINE)));

_Static_assert(sizeof(struct sl_request) == 5 * SL_CACHE_LINE, "each unexpected message costs one");

enum sl_count_kind {
	SL_COUNT_SEND,
	SL_COUNT_RECV,
	SL_COUNT_READ,
	SL_COUNT_WRITE,
	SL_COUNT_KINDS
};

struct sl_requests {
	struct sl_list *free; /* a stack through node.next */
	struct sl_list finished;
	uint64_t succeeded[SL_COUNT_KINDS], failed[SL_COUNT_KINDS];
	const struct sl_env *env;
	struct sl_request **slabs; /* NULL where one was given back */
	uint32_t total, slab_capacity, first_gap;
	uint32_t injects; /* requests with SL_TRAIT_INJECT */
	void *cells;      /* a stack of spare blocks of SLUICE_INJECT_MAX bytes */
	/* Long blocks that were freed last. Handed to free() they would shrink the heap, and the
	 * next message of their length would pay for fresh pages. */
	struct iovec spares[8];
	uint32_t next_spare;
};

void sl_requests_init(struct sl_requests *pool, const struct sl_env *env);
void sl_requests_destroy(struct sl_requests *pool);
SL_COLD bool sl_requests_grow(struct sl_requests *pool);
/* Gives the system back the memory of the requests that are free. */
SL_COLD void sl_requests_trim(struct sl_requests *pool);
/* NULL for an id that no request has. */
struct sl_request *sl_request_by_id(const struct sl_requests *pool, uint32_t id);

static inline struct sl_request *sl_request_of(struct sl_list *node)
{
	return SL_OWNER(node, struct sl_request, node);
}

/* The pool has a free request. */
SL_INLINE struct sl_request *sl_request_take(struct sl_requests *pool)
{
	struct sl_list *node = pool->free;

	pool->free = node->next;
	return sl_request_of(node);
}

static inline struct sl_request *sl_request_new(struct sl_requests *pool)
{
	struct sl_request *request;

	if (sl_unlikely(!pool->free) && !sl_requests_grow(pool))
		return NULL;
	request = sl_request_take(pool);
	request->shown = false;
	return request;
}

/* For a request that is idle and already meets the pool's invariant. */
SL_INLINE void sl_request_return(struct sl_requests *pool, struct sl_request *request)
{
	request->node.next = pool->free;
	pool->free = &request->node;
}

void sl_request_free(struct sl_requests *pool, struct sl_request *request);

/* Sets the message that the request sends next, but for its header. */
static inline void sl_request_set_out(struct sl_request *request, unsigned type, uint32_t word,
                                      enum sl_request_state next_state)
{
	request->out.type = (uint8_t)type;
	request->out.flags = 0;
	request->out.word = word;
	request->out.next_state = (uint8_t)next_state;
}

int sl_request_set_pieces(struct sl_requests *pool, struct sl_request *request,
                          const struct iovec *iov, size_t count);

/* Points the buffer at the caller's pieces, and copies their list. */
SL_INLINE int sl_request_set_iov(struct sl_requests *pool, struct sl_request *request,
                                 const struct iovec *iov, size_t count)
{
	if (sl_unlikely(count != 1 || !iov || !iov->iov_base))
		return sl_request_set_pieces(pool, request, iov, count);
	request->buffer = (struct sl_buffer){ .bytes = iov->iov_base, .length = iov->iov_len };
	return 0;
}

/* The same for SLUICE_PACKED, whose one piece is the packer and the message's length. */
int sl_request_set_packer(struct sl_request *request, const struct iovec *iov, size_t count,
                          bool sending);

/* For SLUICE_GPU: asks where the buffer lies, and has it go through the driver if need be. */
int sl_request_find_gpu(struct sl_requests *pool, struct sl_request *request, struct sl_gpu *gpu);
/* Replaces a GPU's buffer by a copy of its bytes. */
int sl_request_leave_gpu(struct sl_requests *pool, struct sl_request *request);

/* NULL without SL_TRAIT_GPU. */
static inline struct sl_gpu_buffer *sl_request_gpu(const struct sl_request *request)
{
	return sl_unlikely(request->traits & SL_TRAIT_GPU)
	               ? SL_OWNER(request->buffer.packer, struct sl_gpu_buffer, packer)
	               : NULL;
}

/* Gives the request an uninitialised buffer of its own. */
int sl_request_alloc_bytes(struct sl_requests *pool, struct sl_request *request, size_t length);
/* Leaves it with an empty one. */
void sl_request_drop_bytes(struct sl_requests *pool, struct sl_request *request);
/* After this, the next sl_request_copy_bytes() does not run out of memory. */
int sl_requests_reserve_cell(struct sl_requests *pool);
/* Replaces the buffer by a copy of its at most SLUICE_INJECT_MAX bytes. */
int sl_request_copy_bytes(struct sl_requests *pool, struct sl_request *request);

SL_INLINE void sl_request_queue(struct sl_requests *pool, struct sl_request *request)
{
	sl_list_append(&pool->finished, &request->node);
	request->state = SL_REQUEST_IDLE;
}

/* Counts a request that is on no list by its done.flags, and queues or frees it. */
void sl_request_finish(struct sl_requests *pool, struct sl_request *request);

static inline void sl_request_fail(struct sl_requests *pool, struct sl_request *request, int status)
{
	request->done.status = status;
	sl_request_finish(pool, request);
}

#endif
