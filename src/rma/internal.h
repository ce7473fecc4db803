/* internal.h: what the files of rma/ ask of each other.
 *
 * Invariant: a peer's operations start in the order of their calls. Each is cut into pieces, which
 * are copies, work requests or questions, and finishes once all of them have landed.
 */
#ifndef SL_RMA_INTERNAL_H
#define SL_RMA_INTERNAL_H

#include <errno.h>

#include "link/doubt.h"
#include "link/send.h"
#include "rma/atomic.h"
#include "rma/rma.h"

struct sl_operation {
	struct sl_list node;
	struct sl_access access;
	struct sl_request *request;
	struct sl_rma_peer *target;
	uint64_t offset, end; /* the range from which its next piece is cut */
	struct sl_list holes; /* chunks that failed, whose ranges come after that one */
	uint32_t flying;      /* pieces that have not landed */
	int status;
	uint8_t resolves, refusals;
	bool moved;      /* its last piece has left */
	bool notify;     /* the target has yet to be told */
	bool by_message; /* a quicker way has failed it */
};

struct sl_question {
	struct sl_operation *operation;
	uint64_t offset;
	uint16_t length; /* of the answer's payload */
	uint8_t kind;
};

struct sl_rma_peer {
	struct sl_peer *peer;
	struct sl_list operations; /* the unfinished ones */
	struct sl_list *next;      /* none before this one has a piece to start */
	struct sl_list active;     /* in the endpoint's list while it has operations */
	bool fenced, resolving, knocked, told_late;
	bool in_doubt;   /* some holes may have landed after all */
	uint32_t chunks; /* work requests that are out */
	/* Atomics under way. They keep their order because only one of these is ever above 0. */
	uint32_t asked_atomics, posted_atomics;

	/* The peer's regions by their place in its table, for as long as these marks hold. */
	struct sl_view *views;
	uint32_t view_count, epoch, incarnation;
	uint64_t closings;

	uint32_t asked, answered;
	uint64_t waiting_since, knock_at; /* since the last answer; `knock_at` is 0 until noticed */
	/* After a knock it is spared this many small accesses, and more each time while it is away.
	 */
	uint32_t spared, respite;
	struct sl_question questions[SL_RMA_WINDOW];

	/* As its target: the questions answered, and the first answer of the last window. */
	uint32_t served, sample_id;
	/* Copies of an atomic that waits for the owner's next call, and of the questions behind it.
	 */
	uint32_t deferred_count;
	struct sl_list deferred, deferring;
};

/* Small pieces that an endpoint may have under way through its bounce buffers. */
#define SL_BOUNCE_BUFFERS 128U

struct sl_rma {
	struct sl_link *link;
	struct sl_requests *requests;
	struct sl_regions *regions;
	struct sl_list active, deferring, spare_operations, spare_chunks;
	struct sl_closings closings;
	bool adapter_atomics; /* ours can issue them */
	bool serial;
	struct sl_memory bounce;
	uint8_t free_bounce_count, free_bounce[SL_BOUNCE_BUFFERS];
};

SL_INLINE enum sl_rma_verdict sl_view_judge(const struct sl_view *view,
                                            const struct sl_access *access)
{
	uint64_t offset = access->address - view->address;

	if (offset > view->length || access->length > view->length - offset)
		return SL_RMA_OUTSIDE;
	if (access->rights & ~view->flags)
		return SL_RMA_FORBIDDEN;
	if (access->kind == SL_RMA_ATOMIC &&
	    access->address & (sl_atomic_size(access->op, access->type) - 1))
		return SL_RMA_MISALIGNED;
	return SL_RMA_DONE;
}

static inline int sl_verdict_status(enum sl_rma_verdict verdict)
{
	static const int errors[SL_RMA_VERDICTS] = {
		0, ENOKEY, ERANGE, EACCES, EINVAL, EOPNOTSUPP
	};

	return -errors[verdict];
}

/* memmove stores a word twice, which would set a flag again after its reader has cleared it. */
SL_INLINE void sl_rma_copy(void *to, const void *from, size_t length)
{
	if (sl_likely(length == sizeof(uint64_t)))
		memmove(to, from, sizeof(uint64_t));
	else if (length == sizeof(uint32_t))
		memmove(to, from, sizeof(uint32_t));
	else
		memmove(to, from, length);
}

/* origin.c */
/* The peer's record, made at first use; NULL without memory. */
struct sl_rma_peer *sl_rma_peer(struct sl_rma *rma, struct sl_peer *peer);
/* One of its pieces is back, and has set the status or left a hole if it failed. */
void sl_operation_landed(struct sl_rma *rma, struct sl_operation *operation);

/* view.c */
/* Forgets the peer's regions, and takes the marks that say when to do so again. */
SL_COLD void sl_views_drop(struct sl_rma *rma, struct sl_rma_peer *target);
/* Keeps what an answer says of the operation's region, and fails the operation if that does not
 * admit it. Returns 0, -ENOMEM or -EPROTO. */
int sl_views_add(struct sl_rma *rma, struct sl_operation *operation,
                 const struct sl_wire_rma *answer);

SL_INLINE uint64_t sl_peer_closings(const struct sl_peer *peer)
{
	return sl_peer_can(peer, SL_CAP_MAPPED) ? sl_lane_regions_closed(sl_peer_lane(peer)) : 0;
}

/* What is known of a key, or NULL. The peer is connected, and is not being asked about one. */
SL_INLINE const struct sl_view *sl_views_find(struct sl_rma *rma, struct sl_rma_peer *target,
                                              uint64_t key)
{
	const struct sl_peer *peer = target->peer;
	const struct sl_view *view;

	if (sl_unlikely(target->epoch != peer->epoch || target->incarnation != peer->incarnation ||
	                target->closings != sl_peer_closings(peer)))
		sl_views_drop(rma, target);
	if (!target->view_count)
		return NULL;
	view = &target->views[key & (target->view_count - 1)];
	return view->key == key && key ? view : NULL;
}

/* question.c */
/* Asks for the operation's next piece, for its key or for its notice. False: there is no room. */
bool sl_question_ask(struct sl_rma *rma, struct sl_operation *operation, enum sl_rma_kind kind);
/* Returns 0, -ENOMEM or -EPROTO. */
int sl_question_answered(struct sl_rma *rma, struct sl_rma_peer *target,
                         const struct sl_wire_rma *answer, const struct sl_message *message);
/* Knocks at a target whose answer is late, and says once what stuck operations wait for. */
void sl_question_remind(struct sl_rma *rma, struct sl_rma_peer *target, bool resting);
/* Sends an internal request, whose buffer is the payload. */
void sl_rma_send(struct sl_rma *rma, struct sl_peer *peer, struct sl_request *request,
                 const struct sl_wire_rma *header, uint32_t number);

/* target.c */
/* As sl_region_hold(), with the ways of applying atomics that this endpoint allows. */
struct sluice_region *sl_target_hold(const struct sl_rma *rma, uint64_t key, struct sl_view *view);
/* Answers the questions that have waited for the owner, unless it is still away. */
void sl_target_resume(struct sl_rma *rma);
void sl_target_drop_deferred(struct sl_rma *rma, struct sl_rma_peer *origin);
/* Makes `request` the completion that tells of a peer's put with data. */
void sl_target_notify(struct sl_rma *rma, struct sl_request *request, uint32_t peer,
                      uint64_t address, uint64_t length, uint64_t data);

/* transfer.c. The first three move the next piece, fail the operation or set its `by_message`;
 * or they return false, to be called again. */
bool sl_transfer_across(struct sl_rma *rma, struct sl_operation *operation);
bool sl_transfer_rdma(struct sl_rma *rma, struct sl_operation *operation,
                      const struct sl_view *view);
bool sl_transfer_atomic(struct sl_rma *rma, struct sl_operation *operation,
                        const struct sl_view *view);
/* Makes the operation's next hole its range; false if it has none. */
bool sl_transfer_next_hole(struct sl_rma *rma, struct sl_operation *operation);
/* Takes what has landed out of the holes of a target that has closed or is connected again. */
void sl_transfer_settle(struct sl_rma *rma, struct sl_rma_peer *target);
void sl_transfer_close(struct sl_rma *rma);

#endif
