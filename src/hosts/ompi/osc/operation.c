/* operation.c: counting what is unfinished, and waiting for it. */
#include "hosts/ompi/osc/osc.h"

/* The parts that one target may have unfinished. Each may hold a copy of up to 64 KiB. */
#define PARTS_MAX 256

static void count_part(struct sl_osc_target *target, int step)
{
	sl_ompi_add(&target->pending.parts, step);
	/* Last, since the window may be freed once this is 0. */
	sl_ompi_add(&target->window->pending.parts, step);
}

static void count_operation(struct sl_osc_target *target, int step)
{
	sl_ompi_add(&target->pending.operations, step);
	sl_ompi_add(&target->window->pending.operations, step);
}

static void finish_part(struct sl_ompi_handler *handler, const struct sluice_completion *done)
{
	struct sl_osc_target *target = SL_OMPI_OWNER(handler, struct sl_osc_target, handler);

	if (OPAL_UNLIKELY(done->status)) {
		SL_OMPI_STORE(&target->error, sl_ompi_failure(done->status));
		SL_OMPI_STORE(&target->window->failed, true);
	}
	count_part(target, -1);
}

static void conclude(sl_osc_operation *operation)
{
	if (sl_ompi_add(&operation->parts, -1))
		return;
	if (operation->result.type) {
		if (!operation->super.req_status.MPI_ERROR)
			sl_data_unpack(operation->result, operation->stage, operation->length);
		OMPI_DATATYPE_RELEASE(operation->result.type);
	}
	free(operation->stage);
	count_operation(operation->target, -1);
	if (operation->requested)
		ompi_request_complete(&operation->super, true);
	OBJ_RELEASE(operation);
}

static void finish_operation_part(struct sl_ompi_handler *handler,
                                  const struct sluice_completion *done)
{
	sl_osc_operation *operation = SL_OMPI_OWNER(handler, sl_osc_operation, handler);
	struct sl_osc_target *target = operation->target;

	if (done->status)
		SL_OMPI_STORE(&operation->super.req_status.MPI_ERROR,
		              sl_ompi_failure(done->status));
	conclude(operation);
	finish_part(&target->handler, done);
}

static int free_request(ompi_request_t **handle)
{
	OMPI_REQUEST_FINI(*handle)
	OBJ_RELEASE(*handle);
	*handle = MPI_REQUEST_NULL;
	return MPI_SUCCESS;
}

static OBJ_CLASS_INSTANCE(sl_osc_operation, ompi_request_t, NULL, NULL);

static int need_operation(struct sl_osc_call *call)
{
	sl_osc_operation *operation = call->operation ? NULL : OBJ_NEW(sl_osc_operation);

	if (!operation)
		return call->operation ? MPI_SUCCESS : MPI_ERR_NO_MEM;
	OMPI_REQUEST_INIT(&operation->super, false)
	operation->super.req_type = OMPI_REQUEST_WIN;
	operation->super.req_state = OMPI_REQUEST_ACTIVE;
	operation->super.req_status = ompi_status_empty;
	operation->super.req_free = free_request;
	operation->handler.finish = finish_operation_part;
	operation->target = call->target;
	operation->parts = 1;
	operation->requested = false;
	operation->stage = NULL;
	operation->result.type = NULL;
	count_operation(call->target, 1);
	call->operation = operation;
	return MPI_SUCCESS;
}

int sl_osc_reach(struct sl_osc_window *window, int rank, struct sl_osc_call *call)
{
	struct sl_osc_target *target = &window->targets[rank];
	int status;

	*call = (struct sl_osc_call){ .window = window,
		                      .target = target,
		                      .rank = rank,
		                      .peer = SL_OMPI_LOAD(&target->peer) - 1 };
	if (OPAL_LIKELY(call->peer != SLUICE_ANY_PEER))
		return MPI_SUCCESS;
	status = sluice_peer_add(sl_ompi_endpoint, window->cards[rank].address, &call->peer);
	if (status)
		return sl_ompi_failure(status);
	SL_OMPI_STORE(&target->window, window);
	SL_OMPI_STORE(&target->handler.finish, finish_part);
	SL_OMPI_STORE(&target->peer, call->peer + 1);
	return MPI_SUCCESS;
}

int sl_osc_begin(ompi_win_t *win, int rank, ompi_request_t **request, struct sl_osc_call *call)
{
	struct sl_osc_window *window = sl_osc_window(win);
	int error = sl_osc_reach(window, rank, call);

	if (!error && !sl_osc_has_access(window, rank))
		error = SL_OMPI_LOAD(&window->epoch) == SL_OSC_LOCK_ALL ? sl_osc_lock_late(call)
		                                                        : MPI_ERR_RMA_SYNC;
	if (!error && window->dynamic)
		error = sl_osc_refresh(call);
	if (!error && request && !(error = need_operation(call))) {
		call->operation->super.req_mpi_object.win = win;
		call->request = request;
	}
	return error;
}

int sl_osc_end(struct sl_osc_call *call, int error)
{
	sl_osc_operation *operation = call->operation;

	if (!operation)
		return error;
	if (error) {
		SL_OMPI_STORE(&operation->super.req_status.MPI_ERROR, error);
	} else if (call->request) {
		OBJ_RETAIN(operation);
		operation->requested = true;
		*call->request = &operation->super;
	}
	conclude(operation);
	return error;
}

int sl_osc_bytes(struct sl_osc_call *call, struct sl_ompi_data data, bool result, uint8_t **bytes)
{
	*bytes = sl_data_start(data);
	if (OPAL_LIKELY(sl_data_is_plain(data)))
		return MPI_SUCCESS;
	if (need_operation(call) || !(*bytes = malloc(sl_data_length(data) + 1)))
		return MPI_ERR_NO_MEM;
	call->operation->stage = *bytes;
	if (result) {
		call->operation->result = data;
		call->operation->length = call->length;
		OMPI_DATATYPE_RETAIN(data.type);
	} else {
		sl_data_pack(data, *bytes);
	}
	return MPI_SUCCESS;
}

void *sl_osc_part(struct sl_osc_call *call)
{
	const int *parts = &call->target->pending.parts;

	if (OPAL_UNLIKELY(SL_OMPI_LOAD(parts) >= PARTS_MAX))
		while (SL_OMPI_LOAD(parts) > PARTS_MAX / 2)
			sl_ompi_advance();
	while (OPAL_UNLIKELY(SL_OMPI_LOAD(&call->target->pending.waiters) ||
	                     SL_OMPI_LOAD(&call->window->pending.waiters)))
		sl_ompi_advance();
	count_part(call->target, 1);
	if (!call->operation)
		return &call->target->handler;
	sl_ompi_add(&call->operation->parts, 1);
	return &call->operation->handler;
}

int sl_osc_posted(struct sl_osc_call *call, int status)
{
	if (OPAL_LIKELY(!status))
		return MPI_SUCCESS;
	if (call->operation)
		sl_ompi_add(&call->operation->parts, -1);
	count_part(call->target, -1);
	return sl_ompi_failure(status);
}

static struct sl_osc_pending *pending_of(struct sl_osc_window *window, int rank)
{
	return rank == SL_OSC_ALL ? &window->pending : &window->targets[rank].pending;
}

static int take_error(int *error)
{
	return SL_OMPI_LOAD(error) ? __atomic_exchange_n(error, 0, __ATOMIC_ACQ_REL) : MPI_SUCCESS;
}

static int take_errors(struct sl_osc_window *window, int rank)
{
	int error = MPI_SUCCESS;

	if (rank != SL_OSC_ALL)
		return take_error(&window->targets[rank].error);
	if (!SL_OMPI_LOAD(&window->failed))
		return MPI_SUCCESS;
	__atomic_store_n(&window->failed, false, __ATOMIC_SEQ_CST);
	for (rank = 0; rank < ompi_comm_size(window->comm); rank++) {
		const int own = take_error(&window->targets[rank].error);

		error = error ? error : own;
	}
	return error;
}

static bool is_complete_locally(const struct sl_osc_window *window, int rank,
                                const struct sl_osc_pending *pending)
{
	const sluice_peer peer = rank == SL_OSC_ALL ? SLUICE_ANY_PEER
	                                            : SL_OMPI_LOAD(&window->targets[rank].peer) - 1;

	/* A get that has failed is among the completions, so those are taken too. */
	return !SL_OMPI_LOAD(&pending->operations) &&
	       !sluice_flush_local(sl_ompi_endpoint, peer, 0) && !sl_ompi_progress();
}

int sl_osc_wait_for_parts(struct sl_osc_window *window, int rank, bool locally)
{
	struct sl_osc_pending *pending = pending_of(window, rank);

	if (SL_OMPI_LOAD(&pending->parts)) {
		sl_ompi_add(&pending->waiters, 1);
		while (SL_OMPI_LOAD(&pending->parts) &&
		       !(locally && is_complete_locally(window, rank, pending)))
			sl_ompi_advance();
		sl_ompi_add(&pending->waiters, -1);
	}
	return take_errors(window, rank);
}

void sl_osc_finish_awaited(struct sl_ompi_handler *handler, const struct sluice_completion *done)
{
	SL_OMPI_STORE(&SL_OMPI_OWNER(handler, struct sl_osc_awaited, handler)->status,
	              done->status);
}

int sl_osc_await(struct sl_osc_awaited *awaited, int status)
{
	if (!status)
		while ((status = SL_OMPI_LOAD(&awaited->status)) > 0)
			sl_ompi_advance();
	return sl_ompi_error(status);
}
