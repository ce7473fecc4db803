/* accumulate.c: accumulates, and the calls that also fetch.
 *
 * An element that Sluice has atomics for is updated by one. Any other is read, changed and written
 * back under a lock at its target, before the call returns. The choice depends only on the
 * element's type and alignment, so all origins make the same.
 */
#include "hosts/ompi/osc/osc.h"

#define UPDATE_LOCK offsetof(struct sl_osc_control, update_lock)
#define NO_ATOMIC UINT32_MAX

/* The arrays are packed, and any that the operation does not use is NULL. */
struct update {
	MPI_Op op;
	ompi_datatype_t *element;
	const uint8_t *operand, *compare;
	uint8_t *result;
	struct sluice_atomic atomic; /* its op and its type */
	size_t most;                 /* bytes in one atomic */
};

enum family {
	SIGNED,
	UNSIGNED,
	REAL
};

/* The usual ones come first. */
static const struct {
	const ompi_datatype_t *type;
	enum family family;
} elements[] = {
	{ MPI_DOUBLE, REAL },
	{ MPI_INT, SIGNED },
	{ MPI_LONG, SIGNED },
	{ MPI_INT64_T, SIGNED },
	{ MPI_UINT64_T, UNSIGNED },
	{ MPI_BYTE, UNSIGNED },
	{ MPI_FLOAT, REAL },
	{ MPI_LONG_LONG, SIGNED },
	{ MPI_CHAR, CHAR_MIN < 0 ? SIGNED : UNSIGNED },
	{ MPI_SIGNED_CHAR, SIGNED },
	{ MPI_SHORT, SIGNED },
	{ MPI_INT8_T, SIGNED },
	{ MPI_INT16_T, SIGNED },
	{ MPI_INT32_T, SIGNED },
	{ MPI_AINT, SIGNED },
	{ MPI_OFFSET, SIGNED },
	{ MPI_COUNT, SIGNED },
	{ MPI_UNSIGNED_CHAR, UNSIGNED },
	{ MPI_UNSIGNED_SHORT, UNSIGNED },
	{ MPI_UNSIGNED, UNSIGNED },
	{ MPI_UNSIGNED_LONG, UNSIGNED },
	{ MPI_UNSIGNED_LONG_LONG, UNSIGNED },
	{ MPI_UINT8_T, UNSIGNED },
	{ MPI_UINT16_T, UNSIGNED },
	{ MPI_UINT32_T, UNSIGNED },
	{ MPI_C_BOOL, UNSIGNED },
	{ MPI_CXX_BOOL, UNSIGNED },
	{ MPI_LOGICAL, SIGNED },
	{ MPI_INTEGER, SIGNED },
	{ MPI_REAL, REAL },
	{ MPI_DOUBLE_PRECISION, REAL },
	{ &ompi_mpi_integer1.dt, SIGNED },
	{ &ompi_mpi_integer2.dt, SIGNED },
	{ &ompi_mpi_integer4.dt, SIGNED },
	{ &ompi_mpi_integer8.dt, SIGNED },
	{ &ompi_mpi_real4.dt, REAL },
	{ &ompi_mpi_real8.dt, REAL },
};

static const MPI_Op ops[] = {
	[SLUICE_OP_MIN] = MPI_MIN,          [SLUICE_OP_MAX] = MPI_MAX,
	[SLUICE_OP_ADD] = MPI_SUM,          [SLUICE_OP_MULTIPLY] = MPI_PROD,
	[SLUICE_OP_LOGICAL_OR] = MPI_LOR,   [SLUICE_OP_LOGICAL_AND] = MPI_LAND,
	[SLUICE_OP_OR] = MPI_BOR,           [SLUICE_OP_AND] = MPI_BAND,
	[SLUICE_OP_LOGICAL_XOR] = MPI_LXOR, [SLUICE_OP_XOR] = MPI_BXOR,
	[SLUICE_OP_LOAD] = MPI_NO_OP,       [SLUICE_OP_SWAP] = MPI_REPLACE,
};

SL_OMPI_INLINE uint32_t type_of(const ompi_datatype_t *element)
{
	const size_t size = element->super.size;
	size_t i = 0;

	while (i < SL_OMPI_COUNT(elements) && elements[i].type != element)
		i++;
	if (i == SL_OMPI_COUNT(elements) || size > sizeof(uint64_t))
		return NO_ATOMIC;
	if (elements[i].family == REAL)
		return size == sizeof(float) ? SLUICE_FLOAT : SLUICE_DOUBLE;
	return SLUICE_INT8 + 2 * (uint32_t)__builtin_ctzl(size) + elements[i].family;
}

/* With SLUICE_ATOMICS=adapter no type has a swap, and so every update takes the lock. Nothing is
 * mapped then, so that also holds of those that are tried with SLUICE_NOW. */
static uint32_t atomic_type(const ompi_datatype_t *element)
{
	const uint32_t type = type_of(element);

	return sluice_atomic_max_count(sl_ompi_context, SLUICE_OP_SWAP, type) ? type : NO_ATOMIC;
}

SL_OMPI_INLINE uint32_t op_of(MPI_Op op)
{
	for (uint32_t i = 0; i < SL_OMPI_COUNT(ops); i++)
		if (ops[i] == op)
			return i;
	return NO_ATOMIC;
}

/* Open MPI's operations want aligned elements, with the gaps that a pair may have. */
static int reduce(const mca_coll_base_comm_coll_t *coll, const struct update *update,
                  const uint8_t *operand, uint8_t *values, size_t length)
{
	const opal_datatype_t *element = &update->element->super;
	const size_t count = length / element->size,
		     span = count * (size_t)(element->ub - element->lb);
	uint8_t *room = count <= INT_MAX ? malloc(2 * span) : NULL;
	const struct sl_ompi_data in = { room, count, update->element };

	if (room) {
		const struct sl_ompi_data out = { room + span, count, update->element };

		sl_data_unpack(in, operand, length);
		sl_data_unpack(out, values, length);
		coll->coll_reduce_local(in.buffer, out.buffer, (int)count, update->element,
		                        update->op, coll->coll_reduce_local_module);
		sl_data_pack(out, values);
	}
	free(room);
	return room ? MPI_SUCCESS : MPI_ERR_NO_MEM;
}

static int move_and_wait(struct sl_osc_call *call, bool put, uint8_t *values,
                         struct sl_ompi_data target)
{
	const int error = sl_osc_move(call, put, values, target);
	const int late = sl_osc_complete(call->window, call->rank);

	return error ? error : late;
}

static int change(struct sl_osc_call *call, const struct update *update, struct sl_ompi_data target,
                  size_t offset, uint8_t *values)
{
	const size_t length = call->length;
	int error = move_and_wait(call, false, values, target);
	bool unchanged;

	if (error)
		return error;
	unchanged = !update->operand ||
	            (update->compare && memcmp(values, update->compare + offset, length) != 0);
	if (update->result)
		memcpy(update->result + offset, values, length);
	if (unchanged)
		return MPI_SUCCESS;
	if (update->op == MPI_REPLACE)
		memcpy(values, update->operand + offset, length);
	else
		error = reduce(call->window->comm->c_coll, update, update->operand + offset, values,
		               length);
	return error ? error : move_and_wait(call, true, values, target);
}

/* Updates the first `length` bytes of `target`, from `offset` on in the update's arrays. */
static int update_under_lock(const struct sl_osc_call *given, const struct update *update,
                             struct sl_ompi_data target, size_t offset, size_t length)
{
	struct sl_osc_call call = *given;
	uint8_t *values = malloc(length);
	int error = values ? sl_osc_acquire(&call, UPDATE_LOCK, SL_OSC_EXCLUSIVE) : MPI_ERR_NO_MEM;

	call.length = length;
	if (!error) {
		const int own = change(&call, update, target, offset, values);

		error = sl_osc_release(&call, UPDATE_LOCK, SL_OSC_EXCLUSIVE);
		error = own ? own : error;
	}
	free(values);
	return error;
}

static int post_atomic(struct sl_osc_call *call, const struct update *update,
                       const struct sl_osc_run *run, size_t at, size_t length)
{
	const size_t offset = run->offset + at;
	struct sluice_atomic atomic = update->atomic;
	void *context = sl_osc_part(call);

	atomic.count = length / update->element->super.size;
	atomic.address = run->where.address + at;
	atomic.key = run->where.key;
	atomic.operand = update->operand ? update->operand + offset : NULL;
	atomic.compare = update->compare ? update->compare + offset : NULL;
	atomic.result = update->result ? update->result + offset : NULL;
	atomic.block = run->blocks > 1 ? run->where.block : 0;
	atomic.stride = run->where.stride;
	return sl_osc_posted(call,
	                     sluice_atomic(sl_ompi_endpoint, call->peer, &atomic, 0, context));
}

static int update_run(struct sl_osc_call *call, const struct sl_osc_run *run, void *argument)
{
	const struct update *update = argument;
	const size_t block = run->where.block, length = run->blocks * block;
	const uint64_t below_element = update->element->super.size - 1;
	const bool aligned = !((run->where.address | run->where.stride) & below_element);
	int error = MPI_SUCCESS;

	if (block & below_element)
		return MPI_ERR_RMA_RANGE;
	if (run->blocks > 1 && (!aligned || length > update->most))
		return sl_osc_split(call, run,
		                    aligned && block < update->most ? update->most / block : 1,
		                    update_run, argument);
	if (run->where.address & below_element)
		return update_under_lock(
			call, update,
			(struct sl_ompi_data){ (void *)(uintptr_t)run->where.address, block,
		                               MPI_BYTE },
			run->offset, block);
	for (size_t at = 0; at < length && !error; at += update->most)
		error = post_atomic(call, update, run, at, SL_OMPI_MIN(length - at, update->most));
	return error;
}

/* Not every call checks that its operation suits its type, but this one does, even of no element.
 */
static bool is_defined(const struct update *update)
{
	char in = 0, out = 0;

	return update->op == MPI_REPLACE || update->op == MPI_NO_OP ||
	       (update->element && !PMPI_Reduce_local(&in, &out, 0, update->element, update->op));
}

static int apply(struct sl_osc_call *call, struct update *update, struct sl_ompi_data target)
{
	struct sluice_atomic *atomic = &update->atomic;

	if (!call->length)
		return MPI_SUCCESS;
	update->element = ompi_datatype_get_single_predefined_type_from_args(target.type);
	atomic->size = sizeof(*atomic);
	atomic->type = update->element ? atomic_type(update->element) : NO_ATOMIC;
	if (atomic->type == NO_ATOMIC)
		return is_defined(update) ? update_under_lock(call, update, target, 0, call->length)
		                          : MPI_ERR_OP;
	atomic->op = op_of(update->op);
	if (atomic->op == NO_ATOMIC)
		return MPI_ERR_OP;
	if (update->compare)
		atomic->op = SLUICE_OP_COMPARE_SWAP;
	update->most = sluice_atomic_max_count(sl_ompi_context, atomic->op, atomic->type) *
	               update->element->super.size;
	return update->most ? sl_osc_walk(call, target, update_run, update) : MPI_ERR_OP;
}

/* An input is needed only until the call returns. `*copy` is then for the caller to free. */
static int take_input(struct sl_ompi_data data, const uint8_t **bytes, void **copy)
{
	*bytes = sl_data_start(data);
	if (OPAL_LIKELY(sl_data_is_plain(data)))
		return MPI_SUCCESS;
	*bytes = *copy = malloc(sl_data_length(data) + 1);
	if (*copy)
		sl_data_pack(data, *copy);
	return *copy ? MPI_SUCCESS : MPI_ERR_NO_MEM;
}

/* What the program gives. A part that the call lacks has no type. */
struct arguments {
	struct sl_ompi_data origin, compare, result;
	int rank, count;
	ptrdiff_t displacement;
	ompi_datatype_t *type;
	MPI_Op op;
};

static int update_window(const struct arguments *given, ompi_win_t *win, ompi_request_t **request)
{
	struct sl_osc_call call;
	int error = sl_osc_begin(win, given->rank, request, &call);
	const struct sl_ompi_data target =
		sl_osc_target_data(&call, given->displacement, given->count, given->type);
	const bool has_operand = given->op != MPI_NO_OP;
	struct update update = { .op = given->op };
	void *copies[2] = { NULL };

	call.length = sl_data_length(has_operand ? given->origin : target);
	if (!error && (call.length > sl_data_length(target) ||
	               (given->result.type && call.length > sl_data_length(given->result))))
		error = MPI_ERR_TRUNCATE;
	if (!error && has_operand)
		error = take_input(given->origin, &update.operand, &copies[0]);
	if (!error && given->compare.type)
		error = take_input(given->compare, &update.compare, &copies[1]);
	if (!error && given->result.type)
		error = sl_osc_bytes(&call, given->result, true, &update.result);
	if (!error)
		error = apply(&call, &update, target);
	free(copies[0]);
	free(copies[1]);
	return sl_osc_end(&call, error);
}

/* Whether it was done. `atomic` has its op, its count and its arrays. */
SL_OMPI_INLINE bool update_now(struct sluice_atomic atomic, ompi_datatype_t *type, int rank,
                               ptrdiff_t displacement, const ompi_win_t *win)
{
	struct sl_osc_place at;

	if (!sl_osc_is_near(win, rank, displacement, type, atomic.operand, atomic.result, &at) ||
	    (atomic.compare && sl_ompi_has_devices && !sl_osc_on_host(atomic.compare, NULL)))
		return false;
	atomic.size = sizeof(atomic);
	atomic.type = type_of(type);
	atomic.address = at.address;
	atomic.key = at.key;
	return !sluice_atomic(sl_ompi_endpoint, at.peer, &atomic, SLUICE_NOW, NULL);
}

static int rget_accumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type,
                           void *result, int result_count, ompi_datatype_t *result_type, int rank,
                           ptrdiff_t displacement, int count, ompi_datatype_t *type, MPI_Op op,
                           ompi_win_t *win, ompi_request_t **request)
{
	const struct arguments given = { .origin = { (void *)origin, (size_t)origin_count,
		                                     origin_type },
		                         .result = { result, (size_t)result_count, result_type },
		                         .rank = rank,
		                         .count = count,
		                         .displacement = displacement,
		                         .type = type,
		                         .op = op };

	return update_window(&given, win, request);
}

static int get_accumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type,
                          void *result, int result_count, ompi_datatype_t *result_type, int rank,
                          ptrdiff_t displacement, int count, ompi_datatype_t *type, MPI_Op op,
                          ompi_win_t *win)
{
	return rget_accumulate(origin, origin_count, origin_type, result, result_count, result_type,
	                       rank, displacement, count, type, op, win, NULL);
}

static int raccumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type, int rank,
                       ptrdiff_t displacement, int count, ompi_datatype_t *type, MPI_Op op,
                       ompi_win_t *win, ompi_request_t **request)
{
	return rget_accumulate(origin, origin_count, origin_type, NULL, 0, NULL, rank, displacement,
	                       count, type, op, win, request);
}

static int accumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type, int rank,
                      ptrdiff_t displacement, int count, ompi_datatype_t *type, MPI_Op op,
                      ompi_win_t *win)
{
	if (origin_type == type && origin_count == count &&
	    update_now((struct sluice_atomic){ .op = op_of(op),
	                                       .count = (size_t)count,
	                                       .operand = origin },
	               type, rank, displacement, win))
		return MPI_SUCCESS;
	return raccumulate(origin, origin_count, origin_type, rank, displacement, count, type, op,
	                   win, NULL);
}

static int fetch_and_op(const void *origin, void *result, ompi_datatype_t *type, int rank,
                        ptrdiff_t displacement, MPI_Op op, ompi_win_t *win)
{
	if (update_now(
		    (struct sluice_atomic){
			    .op = op_of(op), .count = 1, .operand = origin, .result = result },
		    type, rank, displacement, win))
		return MPI_SUCCESS;
	return get_accumulate(origin, 1, type, result, 1, type, rank, displacement, 1, type, op,
	                      win);
}

static int compare_and_swap(const void *origin, const void *compare, void *result,
                            ompi_datatype_t *type, int rank, ptrdiff_t displacement,
                            ompi_win_t *win)
{
	const struct arguments given = { .origin = { (void *)origin, 1, type },
		                         .compare = { (void *)compare, 1, type },
		                         .result = { result, 1, type },
		                         .rank = rank,
		                         .count = 1,
		                         .displacement = displacement,
		                         .type = type,
		                         .op = MPI_REPLACE };

	if (update_now((struct sluice_atomic){ .op = SLUICE_OP_COMPARE_SWAP,
	                                       .count = 1,
	                                       .operand = origin,
	                                       .compare = compare,
	                                       .result = result },
	               type, rank, displacement, win))
		return MPI_SUCCESS;
	return update_window(&given, win, NULL);
}

void sl_osc_offer_accumulates(ompi_osc_base_module_t *module)
{
	module->osc_accumulate = accumulate;
	module->osc_raccumulate = raccumulate;
	module->osc_get_accumulate = get_accumulate;
	module->osc_rget_accumulate = rget_accumulate;
	module->osc_fetch_and_op = fetch_and_op;
	module->osc_compare_and_swap = compare_and_swap;
}
