/* transfer.c: puts and gets. */
#include "hosts/ompi/osc/osc.h"

/* A block this long is worth a transfer of its own, which needs nothing of the target's CPU. */
#define LONG_BLOCK 2048

struct move {
	uint8_t *bytes;
	bool put;
};

static bool is_on_host(const void *buffer)
{
	return !buffer || !sl_data_on_device((struct sl_ompi_data){ (void *)buffer, 1, MPI_BYTE });
}

__attribute__((noinline)) bool sl_osc_on_host(const void *origin, const void *result)
{
	return is_on_host(origin) && is_on_host(result);
}

static int move_run(struct sl_osc_call *call, const struct sl_osc_run *run, void *argument)
{
	const struct move *move = argument;
	uint8_t *bytes = move->bytes + run->offset;
	const size_t length = run->blocks * run->where.block;
	void *context;

	if (run->blocks > 1 && run->where.block >= LONG_BLOCK)
		return sl_osc_split(call, run, 1, move_run, argument);
	context = sl_osc_part(call);
	return sl_osc_posted(
		call,
		move->put ? sluice_put_strided(
				    sl_ompi_endpoint, call->peer, bytes, length, &run->where,
				    call->memory | (length <= SLUICE_INJECT_MAX ? SLUICE_COPY : 0),
				    context)
			  : sluice_get_strided(sl_ompi_endpoint, call->peer, bytes, length,
	                                       &run->where, call->memory, context));
}

int sl_osc_move(struct sl_osc_call *call, bool put, uint8_t *bytes, struct sl_ompi_data target)
{
	return sl_osc_walk(call, target, move_run, &(struct move){ bytes, put });
}

static int transfer(bool put, struct sl_ompi_data origin, int rank, ptrdiff_t displacement,
                    int count, ompi_datatype_t *type, ompi_win_t *win, ompi_request_t **request)
{
	struct sl_osc_call call;
	int error = sl_osc_begin(win, rank, request, &call);
	struct sl_ompi_data target = sl_osc_target_data(&call, displacement, count, type);
	const size_t ours = sl_data_length(origin), theirs = sl_data_length(target);
	uint8_t *bytes = sl_data_start(origin);

	/* As with a message, the side that is written may be the longer. */
	if (!error && (put ? ours > theirs : theirs > ours))
		error = MPI_ERR_TRUNCATE;
	call.length = SL_OMPI_MIN(ours, theirs);
	if (sl_data_is_for_gpu(origin))
		call.memory = sl_data_on_device(origin) ? SLUICE_GPU : 0;
	else if (!error)
		error = sl_osc_bytes(&call, origin, !put, &bytes);
	if (!error)
		error = sl_osc_move(&call, put, bytes, target);
	return sl_osc_end(&call, error);
}

static __attribute__((noinline)) int rput(const void *origin, int origin_count,
                                          ompi_datatype_t *origin_type, int rank,
                                          ptrdiff_t displacement, int count, ompi_datatype_t *type,
                                          ompi_win_t *win, ompi_request_t **request)
{
	return transfer(true,
	                (struct sl_ompi_data){ (void *)origin, (size_t)origin_count, origin_type },
	                rank, displacement, count, type, win, request);
}

static __attribute__((noinline)) int rget(void *origin, int origin_count,
                                          ompi_datatype_t *origin_type, int rank,
                                          ptrdiff_t displacement, int count, ompi_datatype_t *type,
                                          ompi_win_t *win, ompi_request_t **request)
{
	return transfer(false, (struct sl_ompi_data){ origin, (size_t)origin_count, origin_type },
	                rank, displacement, count, type, win, request);
}

static int put(const void *origin, int origin_count, ompi_datatype_t *origin_type, int rank,
               ptrdiff_t displacement, int count, ompi_datatype_t *type, ompi_win_t *win)
{
	const struct sl_ompi_data data = { (void *)origin, (size_t)count, type };
	struct sl_osc_place at;

	if (origin_type == type && origin_count == count &&
	    sl_osc_is_near(win, rank, displacement, type, origin, NULL, &at) &&
	    !sluice_put(sl_ompi_endpoint, at.peer,
	                &(struct iovec){ data.buffer, sl_data_length(data) }, 1, at.address, at.key,
	                0, SLUICE_NOW, NULL))
		return MPI_SUCCESS;
	return rput(origin, origin_count, origin_type, rank, displacement, count, type, win, NULL);
}

static int get(void *origin, int origin_count, ompi_datatype_t *origin_type, int rank,
               ptrdiff_t displacement, int count, ompi_datatype_t *type, ompi_win_t *win)
{
	const struct sl_ompi_data data = { origin, (size_t)count, type };
	struct sl_osc_place at;

	if (origin_type == type && origin_count == count &&
	    sl_osc_is_near(win, rank, displacement, type, origin, NULL, &at) &&
	    !sluice_get(sl_ompi_endpoint, at.peer, &(struct iovec){ origin, sl_data_length(data) },
	                1, at.address, at.key, SLUICE_NOW, NULL))
		return MPI_SUCCESS;
	return rget(origin, origin_count, origin_type, rank, displacement, count, type, win, NULL);
}

void sl_osc_offer_transfers(ompi_osc_base_module_t *module)
{
	module->osc_put = put;
	module->osc_get = get;
	module->osc_rput = rput;
	module->osc_rget = rget;
}
