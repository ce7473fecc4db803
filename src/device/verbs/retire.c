/* retire.c: disposes of a closed lane without blocking, and without losing what it held.
 *
 * A queue pair on an SRQ holds shared receives, and destroying it may purge their completions. So
 * it is first flushed, and destroyed once they have been polled. Its cq_room returns when the send
 * CQ is empty after that: a request that succeeded unsignalled never has a completion to say so.
 * A retiring lane counts as one of the rail's signals, which keeps the engine's polls coming.
 *
 * Destroying a queue pair waits until the driver has let go of its packets, and an interface that
 * is down may keep them: Soft-RoCE then blocks for 50 s. So that waits for the port's return.
 */
#include "device/verbs/rail.h"

/* For adapters that never raise IBV_EVENT_QP_LAST_WQE_REACHED, as Soft-RoCE once did not. */
#define FLUSH_TIME (250 * SL_MILLISECOND)

/* A rail whose adapter or queues have failed does not come back. */
static bool may_hold_packets(const struct sl_verbs_rail *rail)
{
	return (!rail->base.up || sl_now(rail->env) < rail->doubted_until) && !rail->failed &&
	       !rail->adapter->dead;
}

static void destroy(struct sl_verbs_rail *rail, struct sl_verbs_lane *lane)
{
	rail->calls->destroy_qp(lane->qp);
	lane->qp = NULL;
	lane->state = SL_LANE_DESTROYED;
	lane->mark = rail->receiver.short_polls;
}

void sl_lane_close(struct sl_lane *base)
{
	struct sl_verbs_lane *lane = sl_verbs_lane(base);
	struct sl_verbs_rail *rail = sl_verbs_rail(base->rail);

	sl_list_append(&rail->retiring, &lane->retiring);
	rail->base.signals++;
	/* A lane that was never connected has taken no receive, and sent nothing. */
	if (base->max_reads && (lane->shares_receives || may_hold_packets(rail)) &&
	    !sl_qp_move(rail, lane->qp, IBV_QPS_ERR)) {
		lane->state = SL_LANE_FLUSHING;
		lane->deadline = sl_now(rail->env) + FLUSH_TIME;
	} else {
		destroy(rail, lane);
	}
}

/* The first short poll since the mark took the last completion, and the second followed its use. */
static bool receives_are_drained(const struct sl_verbs_rail *rail, const struct sl_verbs_lane *lane)
{
	return rail->receiver.short_polls - lane->mark >= 2;
}

static void reclaim(struct sl_verbs_rail *rail, struct sl_verbs_lane *lane)
{
	rail->base.cq_room += lane->base.posted - lane->covered;
	rail->base.signals -= lane->signals;
	lane->covered = lane->base.posted;
	lane->signals = 0;
	if (!receives_are_drained(rail, lane))
		return;
	rail->base.signals--;
	sl_lane_free(rail, lane);
}

bool sl_retire_lanes(struct sl_verbs_rail *rail)
{
	bool destroyed = false;
	uint64_t now;

	if (may_hold_packets(rail))
		return false;
	now = sl_now(rail->env);
	sl_list_each_safe (node, &rail->retiring) {
		struct sl_verbs_lane *lane = SL_OWNER(node, struct sl_verbs_lane, retiring);

		if (lane->state == SL_LANE_DESTROYED) {
			reclaim(rail, lane);
		} else if (lane->state == SL_LANE_DRAINING) {
			if (!receives_are_drained(rail, lane))
				continue;
			destroy(rail, lane);
			destroyed = true;
		} else if (lane->last_wqe_reached || now >= lane->deadline) {
			lane->state = SL_LANE_DRAINING;
			lane->mark = rail->receiver.short_polls;
		}
	}
	return destroyed;
}
