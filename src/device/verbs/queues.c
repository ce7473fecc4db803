/* queues.c: completion queues, queue pairs and buffers, as lanes and datagrams both use them. */
#include "device/verbs/rail.h"

int sl_channel_open(struct sl_verbs_rail *rail, struct ibv_comp_channel **channel)
{
	const struct sl_system *system = rail->env->system;

	*channel = rail->calls->create_comp_channel(rail->adapter->context);
	return *channel ? system->set_nonblocking(system, (*channel)->fd) : sl_verbs_errno();
}

void sl_channel_clear(struct sl_verbs_rail *rail, struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq;
	void *context;

	while (!rail->calls->get_cq_event(channel, &cq, &context))
		rail->calls->ack_cq_events(cq, 1);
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
		cq->rail->failed = true;
}

void sl_cq_close(struct sl_cq *cq)
{
	if (cq->cq)
		cq->rail->calls->destroy_cq(cq->cq);
}

/* Moves a queue pair to INIT. `qkey` is 0 for RC. */
int sl_qp_init(struct sl_verbs_rail *rail, struct ibv_qp *qp, uint32_t qkey)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.pkey_index = rail->status.pkey_index,
		.port_num = rail->port->number,
		.qkey = qkey,
		.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
	};

	if (rail->adapter->attr.atomic_cap != IBV_ATOMIC_NONE)
		attr.qp_access_flags |= IBV_ACCESS_REMOTE_ATOMIC;
	return -rail->calls->modify_qp(qp, &attr,
	                               IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
	                                       (qkey ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
}

int sl_qp_move(struct sl_verbs_rail *rail, struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };

	return -rail->calls->modify_qp(qp, &attr, IBV_QP_STATE);
}

int sl_buffers_alloc(struct sl_verbs_rail *rail, struct sl_buffers *buffers, uint32_t count,
                     uint32_t size)
{
	int status = sl_memory_alloc_on(rail->verbs, rail->adapter,
	                                count * sl_align_up(size, SL_CACHE_LINE),
	                                SL_ACCESS_LOCAL_WRITE, &buffers->memory, &buffers->keys);

	buffers->count = status ? 0 : count;
	buffers->size = size;
	return status;
}

int sl_buffers_post(struct sl_verbs_rail *rail, const struct sl_buffers *buffers, struct ibv_qp *qp,
                    uint64_t buffer)
{
	struct ibv_sge entry = { buffer, buffers->size, buffers->keys->lkey[rail->base.port] };
	struct ibv_recv_wr request = { .wr_id = buffer, .sg_list = &entry, .num_sge = 1 }, *bad;

	return -ibv_post_recv(qp, &request, &bad);
}

int sl_buffers_post_all(struct sl_verbs_rail *rail, const struct sl_buffers *buffers,
                        struct ibv_qp *qp)
{
	int status = 0;

	for (uint32_t i = 0; i < buffers->count && !status; i++)
		status = sl_buffers_post(rail, buffers, qp, sl_buffer_at(buffers, i));
	return status;
}
