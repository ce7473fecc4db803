/* lane.c: makes and connects a lane's RC queue pair, and keeps the rail's table of lanes. */
#include "device/verbs/rail.h"

_Static_assert(sizeof(struct sl_verbs_lane) < 200, "a job has one lane for each peer and rail");

/* Each read that a queue pair may serve reserves adapter memory, and more than this gain little. */
#define USUAL_READS 16
/* Numbers 0 and 1 belong to the subnet's management. */
#define FIRST_QP_NUMBER 2
/* With the retries, 2.1 s and 8.6 s. Congestion on Ethernet can hold a packet up for seconds. */
#define INFINIBAND_TIMEOUT 16
#define ROCE_TIMEOUT 18

void sl_lane_free(struct sl_verbs_rail *rail, struct sl_verbs_lane *lane)
{
	struct sl_verbs_lane **link = &rail->buckets[lane->number % SL_LANE_BUCKETS];

	while (*link && *link != lane)
		link = &(*link)->same_bucket;
	if (*link)
		*link = lane->same_bucket;
	if (lane->qp)
		rail->calls->destroy_qp(lane->qp);
	sl_list_unlink(&lane->retiring);
	lane->receive_cq->room += lane->buffers.count;
	sl_verbs_free(&rail->verbs->base, lane->buffers.memory, lane->buffers.keys);
	sl_budget_return_lane(rail->verbs, rail->adapter);
	sl_free(rail->env, lane);
}

static int create_qp(struct sl_verbs_rail *rail, struct sl_verbs_lane *lane)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_RC,
		.pd = rail->pd,
		.qp_context = lane,
		.send_cq = rail->send_cq.cq,
		.recv_cq = lane->receive_cq->cq,
		.srq = lane->shares_receives ? rail->receiver.srq : NULL,
		.cap.max_recv_wr = lane->shares_receives ? 0 : SL_MAX(lane->buffers.count, 1),
	};
	int status;

	while (!(status = sl_adapter_create_qp(rail->verbs, rail->adapter, &attr, &lane->qp))) {
		struct sl_verbs_lane *retired = sl_find_lane(rail, lane->qp->qp_num);

		if (!retired) {
			lane->number = lane->qp->qp_num;
			break;
		}
		/* Completions of a destroyed lane may still bear this number. That lane keeps the
		 * new queue pair until it is freed, so that the next one gets another number. */
		retired->qp = lane->qp;
		retired->qp->qp_context = retired;
	}
	return status;
}

static uint8_t reads_within(const struct sl_verbs_rail *rail, int limit)
{
	return SL_MIN(sl_config_or(rail->env->config.reads_in_flight, USUAL_READS),
	              (uint64_t)limit);
}

int sl_lane_open(struct sl_rail *base, const struct sl_lane_attr *attr, struct sl_lane **opened,
                 struct sl_lane_address *local)
{
	struct sl_verbs_rail *rail = sl_verbs_rail(base);

	if (!base->up)
		return -ENETDOWN;

	size_t receives =
		sl_own_receive_bytes(rail->verbs, rail->adapter, rail->receiver.packet_size);
	struct sl_verbs_lane *lane = sl_alloc(rail->env, sizeof(*lane));
	int status = lane ? sl_budget_take_lane(rail->verbs, rail->adapter,
	                                        attr->receives ? receives : 0)
	                  : -ENOMEM;

	if (status) {
		sl_free(rail->env, lane);
		return status;
	}
	*lane = (struct sl_verbs_lane){
		.base = { .rail = base, .owner = attr->owner, .depth = rail->adapter->sq_depth },
		.first_psn = sl_random(rail->env) & SL_24_BITS,
		.mtu = rail->status.mtu,
	};
	sl_list_init(&lane->retiring);
	status = sl_receiver_add_lane(rail, lane, attr->receives);
	if (!status)
		status = create_qp(rail, lane);
	if (!status)
		status = sl_qp_init(rail, lane->qp, 0);
	if (!status)
		status = sl_buffers_post_all(rail, &lane->buffers, lane->qp);
	if (status) {
		sl_lane_free(rail, lane);
		return status;
	}
	lane->same_bucket = rail->buckets[lane->number % SL_LANE_BUCKETS];
	rail->buckets[lane->number % SL_LANE_BUCKETS] = lane;
	*opened = &lane->base;
	*local = (struct sl_lane_address){
		.number = lane->number,
		.start = lane->first_psn,
		.mtu = lane->mtu,
		.reads = reads_within(rail, rail->adapter->attr.max_qp_rd_atom),
	};
	return 0;
}

static bool is_sound(const struct sl_lane_address *remote)
{
	return remote->number >= FIRST_QP_NUMBER && remote->number <= SL_24_BITS &&
	       remote->start <= SL_24_BITS && remote->mtu >= IBV_MTU_256 &&
	       remote->mtu <= IBV_MTU_4096 && remote->reads;
}

int sl_lane_connect(struct sl_lane *base, const struct sl_route *to,
                    const struct sl_lane_address *remote)
{
	struct sl_verbs_lane *lane = sl_verbs_lane(base);
	struct sl_verbs_rail *rail = sl_verbs_rail(base->rail);
	const struct sl_config *config = &rail->env->config;
	const struct ibv_device_attr *limits = &rail->adapter->attr;

	if (!is_sound(remote) || sl_port_affinity(base->rail, &to->rail) < 0)
		return -EPROTO;

	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.ah_attr = sl_port_path(config, rail->port->number, &rail->status, &to->rail),
		.path_mtu = SL_MIN(lane->mtu, remote->mtu),
		.dest_qp_num = remote->number,
		.rq_psn = remote->start,
		.max_dest_rd_atomic = reads_within(rail, limits->max_qp_rd_atom),
		.min_rnr_timer = config->rnr_timer,

		.sq_psn = lane->first_psn,
		.timeout =
			sl_config_or(config->ack_timeout,
		                     rail->status.infiniband ? INFINIBAND_TIMEOUT : ROCE_TIMEOUT),
		.retry_cnt = config->retry_count,
		.rnr_retry = config->rnr_retry,
		.max_rd_atomic =
			reads_within(rail, SL_MIN(limits->max_qp_init_rd_atom, remote->reads)),
	};
	int error = rail->calls->modify_qp(
		lane->qp, &attr,
		IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);

	attr.qp_state = IBV_QPS_RTS;
	if (!error)
		error = rail->calls->modify_qp(lane->qp, &attr,
		                               IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
		                                       IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		                                       IBV_QP_MAX_QP_RD_ATOMIC);
	if (error)
		return -error;
	base->max_reads = attr.max_rd_atomic;
	base->mtu = (uint16_t)(128U << attr.path_mtu);
	lane->peer_first_psn = remote->start;
	base->in_order = rail->calls->query_qp_data_in_order &&
	                 rail->calls->query_qp_data_in_order(lane->qp, IBV_WR_RDMA_WRITE, 0) == 1;
	return 0;
}

/* A driver that keeps no count gives the first number, or leaves the field alone. */
uint32_t sl_verbs_stop_lane(struct sl_lane *base)
{
	struct sl_verbs_lane *lane = sl_verbs_lane(base);
	struct sl_verbs_rail *rail = sl_verbs_rail(base->rail);
	struct ibv_qp_attr attr = { 0 };
	struct ibv_qp_init_attr init;

	if (!base->max_reads || sl_qp_move(rail, lane->qp, IBV_QPS_ERR) ||
	    rail->calls->query_qp(lane->qp, &attr, IBV_QP_RQ_PSN, &init) || !attr.rq_psn)
		return 0;
	return (attr.rq_psn - lane->peer_first_psn) & SL_24_BITS;
}
