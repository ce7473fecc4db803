/* osc.h: what the files of the OSC share.
 *
 * A window is a region at each rank, and a second, small one with its locks. Every call becomes
 * Sluice's puts, gets and atomics, so a passive target need not call MPI.
 */
#ifndef SL_HOSTS_OMPI_OSC_OSC_H
#define SL_HOSTS_OMPI_OSC_OSC_H

#include <pthread.h>
#include <stdatomic.h>

#include "hosts/ompi/stream.h"
#include "ompi/mca/coll/coll.h"
#include "ompi/win/win.h"

#define SL_OSC_ALL (-1)
#define SL_OSC_RIGHTS (SLUICE_READ | SLUICE_WRITE | SLUICE_REMOTE_READ | SLUICE_REMOTE_WRITE)
/* The program never updates a window with atomic instructions of its own. */
#define SL_OSC_MEMORY (SL_OSC_RIGHTS | SLUICE_LOCKED_ATOMICS)

/* Bytes at a rank, and the key to them. */
struct sl_osc_extent {
	uint64_t address, length, key;
};

/* What each rank tells the others when a window is made. */
struct sl_osc_card {
	struct sl_osc_extent memory, control;
	int32_t unit, error;
	uint64_t near;
	uint8_t address[SLUICE_ADDRESS_SIZE];
};

struct sl_osc_control {
	uint64_t lock;        /* of MPI_Win_lock */
	uint64_t update_lock; /* of the accumulates that are no atomic of Sluice's */
	/* Of a dynamic window: its table of what is attached. The version is odd during a change.
	 */
	uint64_t version;
	struct sl_osc_extent table;
};

/* What gives this rank access to a target. */
enum sl_osc_right {
	SL_OSC_NONE,
	SL_OSC_STARTED,
	SL_OSC_UNCHECKED, /* a lock with MPI_MODE_NOCHECK */
	SL_OSC_SHARED,
	SL_OSC_EXCLUSIVE,
};

/* The epochs that are not of one target. */
enum sl_osc_epoch {
	SL_OSC_NO_EPOCH,
	SL_OSC_FENCE,
	SL_OSC_START,
	SL_OSC_LOCK_ALL, /* each target is locked at its first access */
	SL_OSC_LOCK_ALL_UNCHECKED,
};

/* What is unfinished, to one target or to all. */
struct sl_osc_pending {
	int parts;      /* calls to Sluice */
	int operations; /* of struct sl_osc_operation */
	int waiters;    /* threads that wait for `parts` to end; the others post none meanwhile */
};

/* It is zeroed until its first use. */
struct sl_osc_target {
	struct sl_ompi_handler handler; /* of the parts that belong to no operation */
	struct sl_osc_window *window;
	struct sl_osc_attached *attached; /* a copy of its table */
	struct sl_osc_pending pending;
	sluice_peer peer; /* one more than that */
	int error;        /* for the next call that completes operations to it */
	int right;
};

/* The group of an epoch of post and start, as ranks of the window. */
struct sl_osc_group {
	int *ranks; /* NULL outside an epoch */
	int count;
};

struct sl_osc_window {
	ompi_osc_base_module_t super;
	ompi_communicator_t *comm;
	struct sl_osc_card *cards;
	struct sl_osc_target *targets;
	struct sl_osc_control *control;
	sluice_region *memory, *control_region;
	struct sl_osc_pending pending;
	int epoch, locks;
	bool failed; /* some target may have an error */
	bool dynamic;
	/* Every rank's part may be mapped, and is a whole region, so Sluice checks its bounds. */
	bool near_for_host;
	bool near; /* the same, and every buffer is the host's */
	struct sl_osc_group started, posted;
	pthread_mutex_t mutex; /* guards `attachments` and each target's `attached` */
	struct sl_osc_attachments *attachments;
};

static inline struct sl_osc_window *sl_osc_window(const ompi_win_t *win)
{
	return (struct sl_osc_window *)win->w_osc_module;
}

/* Whether the epoch gives access to a target that needs no further lock. */
SL_OMPI_INLINE bool sl_osc_has_access(const struct sl_osc_window *window, int rank)
{
	const int epoch = SL_OMPI_LOAD(&window->epoch);

	return SL_OMPI_LOAD(&window->targets[rank].right) || epoch == SL_OSC_FENCE ||
	       epoch == SL_OSC_LOCK_ALL_UNCHECKED;
}

/* Bytes in one piece at a target. */
struct sl_osc_place {
	uint64_t address, key;
	sluice_peer peer;
};

/* transfer.c. Either may be NULL. */
bool sl_osc_on_host(const void *origin, const void *result);

/* Finds the place of an access that is worth trying with SLUICE_NOW. After false, or if Sluice then
 * refuses it, the call takes the long way, which finds any error. */
SL_OMPI_INLINE bool sl_osc_is_near(const ompi_win_t *win, int rank, ptrdiff_t displacement,
                                   const ompi_datatype_t *type, const void *origin,
                                   const void *result, struct sl_osc_place *place)
{
	const unsigned plain = OPAL_DATATYPE_FLAG_NO_GAPS | OMPI_DATATYPE_FLAG_PREDEFINED;
	const struct sl_osc_window *window = sl_osc_window(win);
	const struct sl_osc_card *card = &window->cards[rank];

	if (!(OPAL_LIKELY(window->near) ||
	      (window->near_for_host && sl_osc_on_host(origin, result))) ||
	    (type->super.flags & plain) != plain || !sl_osc_has_access(window, rank))
		return false;
	*place = (struct sl_osc_place){ card->memory.address +
		                                (uint64_t)displacement * (uint64_t)card->unit,
		                        card->memory.key,
		                        SL_OMPI_LOAD(&window->targets[rank].peer) - 1 };
	return true;
}

/* component.c */

int sl_osc_register(void *base, size_t length, sluice_region **region);

/* operation.c */

/* A call that has a request, or a packed copy to free or to unpack, and so must know when all its
 * parts are done. */
typedef struct sl_osc_operation {
	ompi_request_t super;
	struct sl_ompi_handler handler;
	struct sl_osc_target *target;
	int parts; /* and one more until all have been posted */
	bool requested;
	void *stage;
	struct sl_ompi_data result; /* takes `length` bytes of the stage, if it has a type */
	size_t length;
} sl_osc_operation;

/* One call, while it posts its parts. */
struct sl_osc_call {
	struct sl_osc_window *window;
	struct sl_osc_target *target;
	sl_osc_operation *operation; /* or NULL */
	ompi_request_t **request;    /* or NULL */
	size_t length; /* the bytes that it moves, which may be fewer than either side has */
	int rank;
	sluice_peer peer;
	uint32_t memory; /* SLUICE_GPU if the bytes of a put or a get lie there */
};

/* Finds the target's peer. */
int sl_osc_reach(struct sl_osc_window *window, int rank, struct sl_osc_call *call);
/* The same for a call of the program's, which needs an epoch. Always follow with sl_osc_end(). */
int sl_osc_begin(ompi_win_t *win, int rank, ompi_request_t **request, struct sl_osc_call *call);
int sl_osc_end(struct sl_osc_call *call, int error);

/* The bytes of `data`, in one piece until the call is complete. Those of a `result` then go to it.
 */
int sl_osc_bytes(struct sl_osc_call *call, struct sl_ompi_data data, bool result, uint8_t **bytes);

/* Counts a part, and returns its context. Hand sl_osc_posted() what Sluice then says. */
void *sl_osc_part(struct sl_osc_call *call);
int sl_osc_posted(struct sl_osc_call *call, int status);

/* Wait for the parts to one rank, or to SL_OSC_ALL, and return the error of any. */
int sl_osc_wait_for_parts(struct sl_osc_window *window, int rank, bool locally);

SL_OMPI_INLINE bool sl_osc_is_settled(const struct sl_osc_window *window)
{
	return !SL_OMPI_LOAD(&window->pending.parts) && !SL_OMPI_LOAD(&window->failed);
}

SL_OMPI_INLINE int sl_osc_complete_locally(struct sl_osc_window *window, int rank)
{
	return sl_osc_is_settled(window) ? MPI_SUCCESS : sl_osc_wait_for_parts(window, rank, true);
}

SL_OMPI_INLINE int sl_osc_complete(struct sl_osc_window *window, int rank)
{
	const int error = sl_osc_is_settled(window) ? MPI_SUCCESS
	                                            : sl_osc_wait_for_parts(window, rank, false);

	/* Within a node a put is plain stores, which the caller's next loads could pass. */
	atomic_thread_fence(memory_order_seq_cst);
	return error;
}

/* A part that its caller waits for alone. Start with SL_OSC_AWAITED. */
struct sl_osc_awaited {
	struct sl_ompi_handler handler;
	int status;
};

void sl_osc_finish_awaited(struct sl_ompi_handler *handler, const struct sluice_completion *done);
#define SL_OSC_AWAITED ((struct sl_osc_awaited){ { sl_osc_finish_awaited }, 1 })
int sl_osc_await(struct sl_osc_awaited *awaited, int status);

/* layout.c */

/* Blocks at the target, and where their bytes start in the order of the type map. */
struct sl_osc_run {
	struct sluice_strided where;
	size_t blocks, offset;
};

typedef int sl_osc_visitor(struct sl_osc_call *call, const struct sl_osc_run *run, void *argument);

/* The target's data for a displacement. Its buffer is an address at the target. */
struct sl_ompi_data sl_osc_target_data(const struct sl_osc_call *call, ptrdiff_t displacement,
                                       int count, ompi_datatype_t *type);
/* Cuts the call's length of it into runs that each lie in one region. */
int sl_osc_walk(struct sl_osc_call *call, struct sl_ompi_data target, sl_osc_visitor *visit,
                void *argument);
/* Visits the blocks of a run in groups of at most `most`. */
int sl_osc_split(struct sl_osc_call *call, const struct sl_osc_run *run, size_t most,
                 sl_osc_visitor *visit, void *argument);

/* transfer.c */

/* Puts or gets the target's data, whose packed bytes are at `bytes`. */
int sl_osc_move(struct sl_osc_call *call, bool put, uint8_t *bytes, struct sl_ompi_data target);
void sl_osc_offer_transfers(ompi_osc_base_module_t *module);

/* accumulate.c */

void sl_osc_offer_accumulates(ompi_osc_base_module_t *module);

/* lock.c */

/* `word` is the lock's offset in struct sl_osc_control. */
int sl_osc_acquire(const struct sl_osc_call *call, size_t word, enum sl_osc_right right);
int sl_osc_release(const struct sl_osc_call *call, size_t word, enum sl_osc_right right);
/* Takes the target's share of MPI_Win_lock_all. */
int sl_osc_lock_late(const struct sl_osc_call *call);
void sl_osc_offer_locks(ompi_osc_base_module_t *module);

/* epoch.c */

int sl_osc_barrier(struct sl_osc_window *window);
void sl_osc_offer_epochs(ompi_osc_base_module_t *module);

/* dynamic.c */

/* Brings the copy of the target's table up to date. */
int sl_osc_refresh(const struct sl_osc_call *call);
/* The attached memory that holds `address`. */
int sl_osc_locate(const struct sl_osc_call *call, uint64_t address, struct sl_osc_extent *found);
void sl_osc_detach_all(struct sl_osc_window *window);
void sl_osc_offer_attaching(ompi_osc_base_module_t *module);

#endif
