/* layout.c: a target's datatype, as runs of equal blocks at equal distances. */
#include "hosts/ompi/osc/osc.h"

#define PIECES_AT_A_TIME 128

struct walk {
	sl_osc_visitor *visit;
	void *argument;
};

struct sl_ompi_data sl_osc_target_data(const struct sl_osc_call *call, ptrdiff_t displacement,
                                       int count, ompi_datatype_t *type)
{
	const struct sl_osc_card *card = &call->window->cards[call->rank];
	const uint64_t address =
		card->memory.address + (uint64_t)displacement * (uint64_t)card->unit;

	return (struct sl_ompi_data){ (void *)(uintptr_t)address, (size_t)count, type };
}

int sl_osc_split(struct sl_osc_call *call, const struct sl_osc_run *run, size_t most,
                 sl_osc_visitor *visit, void *argument)
{
	struct sl_osc_run part = *run;
	int error = MPI_SUCCESS;

	for (size_t left = run->blocks; left && !error; left -= part.blocks) {
		part.blocks = SL_OMPI_MIN(left, most);
		error = visit(call, &part, argument);
		part.where.address += part.blocks * part.where.stride;
		part.offset += part.blocks * part.where.block;
	}
	return error;
}

/* Finds the run's key. In a dynamic window, its blocks may lie in several regions, or across two.
 */
static int place(struct sl_osc_call *call, const struct sl_osc_run *given, void *argument)
{
	const struct walk *walk = argument;
	struct sl_osc_run run = *given;

	for (;;) {
		struct sl_osc_extent region = call->window->cards[call->rank].memory;
		const uint64_t block = run.where.block;
		uint64_t room;
		int error;

		if (call->window->dynamic &&
		    (error = sl_osc_locate(call, run.where.address, &region)))
			return error;
		if (run.where.address - region.address >= region.length)
			return MPI_ERR_RMA_RANGE;
		room = region.address + region.length - run.where.address;
		run.where.key = region.key;
		if ((run.blocks - 1) * run.where.stride + block <= room)
			return walk->visit(call, &run, walk->argument);
		if (!call->window->dynamic)
			return MPI_ERR_RMA_RANGE;
		if (run.blocks > 1)
			return sl_osc_split(call, &run, 1, place, argument);
		run.where.block = run.where.stride = room;
		error = walk->visit(call, &run, walk->argument);
		if (error)
			return error;
		run.where.address += room;
		run.offset += room;
		run.where.block = run.where.stride = block - room;
	}
}

static struct sl_osc_run run_of(struct iovec piece, size_t offset)
{
	return (struct sl_osc_run){ .where = { .size = sizeof(struct sluice_strided),
		                               .address = (uintptr_t)piece.iov_base,
		                               .block = piece.iov_len,
		                               .stride = piece.iov_len },
		                    .blocks = 1,
		                    .offset = offset };
}

/* Whether the piece continues the run, which then takes it. */
static bool extend(struct sl_osc_run *run, struct iovec piece)
{
	struct sluice_strided *where = &run->where;
	const uint64_t address = (uintptr_t)piece.iov_base;

	if (run->blocks == 1 && address == where->address + where->block) {
		where->stride = where->block += piece.iov_len;
		return true;
	}
	if (piece.iov_len != where->block || address < where->address + where->block)
		return false;
	if (run->blocks == 1)
		where->stride = address - where->address;
	else if (address != where->address + run->blocks * where->stride)
		return false;
	run->blocks++;
	return true;
}

static int walk_pieces(struct sl_osc_call *call, opal_convertor_t *convertor, struct walk *walk)
{
	struct iovec pieces[PIECES_AT_A_TIME];
	struct sl_osc_run run = { 0 };
	size_t offset = 0, length;

	for (bool last = false; !last && offset < call->length;) {
		uint32_t count = PIECES_AT_A_TIME;

		last = opal_convertor_raw(convertor, pieces, &count, &length);
		for (uint32_t i = 0; i < count; offset += pieces[i++].iov_len) {
			int error;

			pieces[i].iov_len = SL_OMPI_MIN(pieces[i].iov_len, call->length - offset);
			if (!pieces[i].iov_len || (run.blocks && extend(&run, pieces[i])))
				continue;
			if (run.blocks && (error = place(call, &run, walk)))
				return error;
			run = run_of(pieces[i], offset);
		}
	}
	return place(call, &run, walk);
}

int sl_osc_walk(struct sl_osc_call *call, struct sl_ompi_data target, sl_osc_visitor *visit,
                void *argument)
{
	const struct sl_osc_run whole =
		run_of((struct iovec){ sl_data_start(target), call->length }, 0);
	struct walk walk = { visit, argument };
	opal_convertor_t convertor;
	int error;

	if (!call->length)
		return MPI_SUCCESS;
	if (sl_data_is_contiguous(target))
		return place(call, &whole, &walk);
	sl_data_convert(target, true, &convertor);
	error = walk_pieces(call, &convertor, &walk);
	OBJ_DESTRUCT(&convertor);
	return error;
}
