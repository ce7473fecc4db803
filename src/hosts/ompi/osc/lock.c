/* lock.c: the epochs of a passive target.
 *
 * A lock is a word at its target: the number of shared holders, and a high bit for an exclusive
 * one. It takes only the atomics that every adapter has.
 */
#include <sched.h>
#include <stdatomic.h>

#include "hosts/ompi/osc/osc.h"

#define WINDOW_LOCK offsetof(struct sl_osc_control, lock)
#define WRITER (UINT64_C(1) << 32)

static int change_word(const struct sl_osc_call *call, size_t word, uint32_t op, uint64_t operand,
                       uint64_t *old)
{
	const struct sl_osc_extent *control = &call->window->cards[call->rank].control;
	struct sl_osc_awaited awaited = SL_OSC_AWAITED;
	const struct sluice_atomic atomic = { .size = sizeof(atomic),
		                              .op = op,
		                              .type = SLUICE_UINT64,
		                              .count = 1,
		                              .address = control->address + word,
		                              .key = control->key,
		                              .operand = &operand,
		                              .compare = &(const uint64_t){ 0 },
		                              .result = old };

	return sl_osc_await(&awaited, sluice_atomic(sl_ompi_endpoint, call->peer, &atomic, 0,
	                                            &awaited.handler));
}

int sl_osc_release(const struct sl_osc_call *call, size_t word, enum sl_osc_right right)
{
	return change_word(call, word, SLUICE_OP_ADD,
	                   right == SL_OSC_EXCLUSIVE ? -WRITER : UINT64_MAX, NULL);
}

/* A shared holder that has to wait only looks, or its counting would keep writers out. */
int sl_osc_acquire(const struct sl_osc_call *call, size_t word, enum sl_osc_right right)
{
	for (uint64_t old = 0;; sched_yield()) {
		int error;

		if (right == SL_OSC_EXCLUSIVE) {
			error = change_word(call, word, SLUICE_OP_COMPARE_SWAP, WRITER, &old);
			if (error || !old)
				return error;
		} else if (old >= WRITER) {
			error = change_word(call, word, SLUICE_OP_LOAD, 0, &old);
		} else {
			error = change_word(call, word, SLUICE_OP_ADD, 1, &old);
			if (error || old < WRITER)
				return error;
			error = sl_osc_release(call, word, right);
		}
		if (error)
			return error;
	}
}

static bool grant(struct sl_osc_target *target, enum sl_osc_right right)
{
	int none = SL_OSC_NONE;

	return __atomic_compare_exchange_n(&target->right, &none, (int)right, false,
	                                   __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

/* Two threads may both take it, and one then gives its share back. */
int sl_osc_lock_late(const struct sl_osc_call *call)
{
	const int error = sl_osc_acquire(call, WINDOW_LOCK, SL_OSC_SHARED);

	if (error || grant(call->target, SL_OSC_SHARED))
		return error;
	return sl_osc_release(call, WINDOW_LOCK, SL_OSC_SHARED);
}

static int lock(int kind, int rank, int assertion, ompi_win_t *win)
{
	struct sl_osc_window *window = sl_osc_window(win);
	enum sl_osc_right right = kind == MPI_LOCK_EXCLUSIVE ? SL_OSC_EXCLUSIVE : SL_OSC_SHARED;
	struct sl_osc_call call;
	int error = sl_osc_reach(window, rank, &call);

	if (SL_OMPI_LOAD(&window->epoch) > SL_OSC_FENCE || SL_OMPI_LOAD(&call.target->right))
		return MPI_ERR_RMA_SYNC;
	if (assertion & MPI_MODE_NOCHECK)
		right = SL_OSC_UNCHECKED;
	else if (!error)
		error = sl_osc_acquire(&call, WINDOW_LOCK, right);
	if (error)
		return error;
	SL_OMPI_STORE(&window->epoch, SL_OSC_NO_EPOCH);
	SL_OMPI_STORE(&call.target->right, right);
	sl_ompi_add(&window->locks, 1);
	return MPI_SUCCESS;
}

/* A program may spin on a window, with calls that have nothing to wait for. */
SL_OMPI_INLINE int give_way(int error)
{
	sl_ompi_give_way();
	return error;
}

/* The epoch ends even after an error, which is returned. */
static int let_go(struct sl_osc_window *window, int rank, int error)
{
	const int right =
		__atomic_exchange_n(&window->targets[rank].right, SL_OSC_NONE, __ATOMIC_ACQ_REL);
	struct sl_osc_call call;
	int own = MPI_SUCCESS;

	if (right >= SL_OSC_SHARED && !(own = sl_osc_reach(window, rank, &call)))
		own = sl_osc_release(&call, WINDOW_LOCK, right);
	return error ? error : own;
}

static int unlock(int rank, ompi_win_t *win)
{
	struct sl_osc_window *window = sl_osc_window(win);

	if (SL_OMPI_LOAD(&window->epoch) != SL_OSC_NO_EPOCH ||
	    !SL_OMPI_LOAD(&window->targets[rank].right))
		return MPI_ERR_RMA_SYNC;
	sl_ompi_add(&window->locks, -1);
	return give_way(let_go(window, rank, sl_osc_complete(window, rank)));
}

/* Only its own rank's lock is taken now, since that one also guards plain loads and stores. */
static int lock_all(int assertion, ompi_win_t *win)
{
	struct sl_osc_window *window = sl_osc_window(win);
	const bool checked = !(assertion & MPI_MODE_NOCHECK);
	struct sl_osc_call call;
	int error = sl_osc_reach(window, ompi_comm_rank(window->comm), &call);

	if (window->epoch > SL_OSC_FENCE || SL_OMPI_LOAD(&window->locks))
		return MPI_ERR_RMA_SYNC;
	if (!error && checked)
		error = sl_osc_lock_late(&call);
	if (!error)
		SL_OMPI_STORE(&window->epoch,
		              checked ? SL_OSC_LOCK_ALL : SL_OSC_LOCK_ALL_UNCHECKED);
	return error;
}

static int unlock_all(ompi_win_t *win)
{
	struct sl_osc_window *window = sl_osc_window(win);
	int error;

	if (window->epoch < SL_OSC_LOCK_ALL)
		return MPI_ERR_RMA_SYNC;
	error = sl_osc_complete(window, SL_OSC_ALL);
	for (int rank = 0; window->epoch == SL_OSC_LOCK_ALL && rank < ompi_comm_size(window->comm);
	     rank++)
		if (window->targets[rank].right)
			error = let_go(window, rank, error);
	SL_OMPI_STORE(&window->epoch, SL_OSC_NO_EPOCH);
	return give_way(error);
}

typedef int completer(struct sl_osc_window *window, int rank);

SL_OMPI_INLINE int flush_with(completer *complete, int rank, ompi_win_t *win)
{
	struct sl_osc_window *window = sl_osc_window(win);

	if (SL_OMPI_LOAD(&window->epoch) < SL_OSC_LOCK_ALL && !SL_OMPI_LOAD(&window->locks))
		return MPI_ERR_RMA_SYNC;
	return give_way(complete(window, rank));
}

/* Open MPI does not check the rank of a flush. */
SL_OMPI_INLINE int flush_one(completer *complete, int rank, ompi_win_t *win)
{
	if (rank == MPI_PROC_NULL)
		return MPI_SUCCESS;
	return ompi_win_peer_invalid(win, rank) ? MPI_ERR_RANK : flush_with(complete, rank, win);
}

static int flush(int rank, ompi_win_t *win)
{
	return flush_one(sl_osc_complete, rank, win);
}

static int flush_local(int rank, ompi_win_t *win)
{
	return flush_one(sl_osc_complete_locally, rank, win);
}

static int flush_all(ompi_win_t *win)
{
	return flush_with(sl_osc_complete, SL_OSC_ALL, win);
}

static int flush_local_all(ompi_win_t *win)
{
	return flush_with(sl_osc_complete_locally, SL_OSC_ALL, win);
}

static int synchronise(ompi_win_t *win)
{
	sl_ompi_advance();
	atomic_thread_fence(memory_order_seq_cst);
	return MPI_SUCCESS;
}

void sl_osc_offer_locks(ompi_osc_base_module_t *module)
{
	module->osc_lock = lock;
	module->osc_unlock = unlock;
	module->osc_lock_all = lock_all;
	module->osc_unlock_all = unlock_all;
	module->osc_flush = flush;
	module->osc_flush_all = flush_all;
	module->osc_flush_local = flush_local;
	module->osc_flush_local_all = flush_local_all;
	module->osc_sync = synchronise;
}
