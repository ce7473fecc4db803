/* The way from a responder's adapter to its memory.
 *
 * A write is acknowledged once it is accepted. Its bytes follow, in slices and perhaps after those
 * of a later write. Only a read, an atomic or a receive on the same queue pair waits for them, as
 * do the end of that queue pair and of the region.
 */
#include <stdlib.h>
#include <string.h>

#include "fabric/objects.h"

#define REORDER_WINDOW 4

struct write {
	struct sl_list in_qp, in_mr;
	struct sim_qp *qp;
	uint8_t *to;
	uint32_t length;
	uint64_t slices; /* up to 64: one bit for each that has yet to land */
	bool in_order;
	uint8_t bytes[];
};

static struct write *write_of(struct sl_list *node)
{
	return SL_OWNER(node, struct write, in_qp);
}

static uint32_t slice_size(uint32_t length)
{
	return (length + 63) / 64;
}

static void store(struct sim_qp *qp, uint8_t *to, const uint8_t *from, uint32_t length)
{
	if (sim_fabric.receives_backed)
		sim_cq_reveal(qp->verbs.recv_cq);
	memcpy(to, from, length);
	sim_stir(qp->object.process);
}

static void land(struct write *write, uint64_t slices)
{
	uint32_t size = slice_size(write->length);

	slices &= write->slices;
	write->slices &= ~slices;
	while (slices) {
		unsigned first = __builtin_ctzll(slices);
		uint64_t rest = slices & (slices + (UINT64_C(1) << first));
		uint32_t start = first * size, length = __builtin_popcountll(slices ^ rest) * size;

		store(write->qp, write->to + start, write->bytes + start,
		      SL_MIN(length, write->length - start));
		slices = rest;
	}
	if (write->slices) {
		sim_tally(write_torn);
		return;
	}
	sl_list_unlink(&write->in_qp);
	sl_list_unlink(&write->in_mr);
	free(write);
}

static void place_later(struct sim_qp *qp)
{
	if (!sl_list_empty(&qp->unplaced))
		sim_timer_set(&qp->place, sim_spread(8 * qp->path.port->latency) + sim_jitter());
}

void sim_place(struct sim_qp *qp, struct sim_mr *mr, uint8_t *to, const uint8_t *from,
               uint32_t length)
{
	struct write *write;

	if (sl_list_empty(&qp->unplaced) && !sim_one_in(sim_fabric.weather.tear_odds)) {
		store(qp, to, from, length);
		return;
	}
	write = sim_zalloc(sizeof(*write) + length);
	*write = (struct write){
		.qp = qp,
		.to = to,
		.length = length,
		.slices = UINT64_MAX >> (63 - (length - 1) / slice_size(length)),
		.in_order = sim_profile_of(qp->verbs.context)->in_order &&
		            !(mr->access & IBV_ACCESS_RELAXED_ORDERING),
	};
	memcpy(write->bytes, from, length);
	sl_list_append(&qp->unplaced, &write->in_qp);
	sl_list_append(&mr->unplaced, &write->in_mr);
	place_later(qp);
}

/* The oldest write, or now and then one that shares no byte with those before it. One that starts
 * where an ordered one ends may be its next packet, and waits too. */
static struct write *choose(struct sim_qp *qp)
{
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): what is freed has left the list. */
	struct write *oldest = write_of(qp->unplaced.next), *chosen = oldest;

	if (oldest->in_qp.next == &qp->unplaced || !sim_one_in(sim_fabric.weather.tear_odds))
		return oldest;
	for (unsigned skip = sim_between(1, REORDER_WINDOW - 1);
	     skip && chosen->in_qp.next != &qp->unplaced; skip--)
		chosen = write_of(chosen->in_qp.next);
	for (struct write *write = oldest; write != chosen; write = write_of(write->in_qp.next))
		if (write->to < chosen->to + chosen->length &&
		    chosen->to < write->to + write->length + write->in_order)
			return oldest;
	sim_tally(write_overtaken);
	return chosen;
}

void sim_place_some(struct sim_timer *timer)
{
	struct sim_qp *qp = SL_OWNER(timer, struct sim_qp, place);
	struct write *write = choose(qp);
	uint64_t hole = UINT64_C(1) << sim_below(64);

	if (!sim_one_in(SL_MAX(sim_fabric.weather.tear_odds / 4, 2)))
		land(write, UINT64_MAX);
	else if (write->in_order)
		land(write, hole - 1);
	else
		land(write, sim_one_in(2) ? ~hole : sim_random());
	if (!sl_list_empty(&qp->unplaced) && !sim_one_in(3))
		sim_timer_set(timer, 0);
	place_later(qp);
}

void sim_place_all(struct sim_qp *qp)
{
	sim_timer_cancel(&qp->place);
	sl_list_each_safe (node, &qp->unplaced)
		land(write_of(node), UINT64_MAX);
}

void sim_place_into(struct sim_mr *mr)
{
	while (!sl_list_empty(&mr->unplaced))
		sim_place_all(SL_OWNER(mr->unplaced.next, struct write, in_mr)->qp);
}
