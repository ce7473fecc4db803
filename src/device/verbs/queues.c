/* queues.c: completion queues and their channels, as lanes and datagrams both use them. */
#include "device/verbs/rail.h"

/* Acknowledging takes a mutex, so it is done for this many events at once. */
#define ACKNOWLEDGE_AT 64

int sl_channel_open(struct sl_verbs_rail *rail, struct ibv_comp_channel **channel)
{
	const struct sl_system *system = rail->env->system;

	*channel = rail->calls->create_comp_channel(rail->adapter->context);
	return *channel ? system->set_nonblocking(system, (*channel)->fd) : sl_verbs_errno();
}

static void acknowledge(struct sl_cq *cq)
{
	if (cq->unacknowledged)
		cq->rail->calls->ack_cq_events(cq->cq, cq->unacknowledged);
	cq->unacknowledged = 0;
}

void sl_channel_clear(struct sl_verbs_rail *rail, struct ibv_comp_channel *channel)
{
	struct ibv_cq *source;
	void *context;

	while (!rail->calls->get_cq_event(channel, &source, &context)) {
		struct sl_cq *cq = context;

		if (++cq->unacknowledged == ACKNOWLEDGE_AT)
			acknowledge(cq);
	}
}

int sl_cq_open(struct sl_verbs_rail *rail, struct sl_cq *cq, uint32_t size,
               struct ibv_comp_channel *channel)
{
	*cq = (struct sl_cq){ .rail = rail, .size = size, .room = size };
	cq->cq = rail->calls->create_cq(rail->adapter->context, size, cq, channel, 0);
	return cq->cq ? 0 : sl_verbs_errno();
}

void sl_cq_arm(struct sl_cq *cq, bool solicited_only)
{
	/* A rail that cannot wake its sleeper is worse than none. */
	if (ibv_req_notify_cq(cq->cq, solicited_only))
		cq->rail->alerts |= SL_ALERT_FATAL;
}

void sl_cq_close(struct sl_cq *cq)
{
	if (!cq->cq)
		return;
	acknowledge(cq);
	cq->rail->calls->destroy_cq(cq->cq);
}

int sl_qp_move(struct sl_verbs_rail *rail, struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };

	return -rail->calls->modify_qp(qp, &attr, IBV_QP_STATE);
}
