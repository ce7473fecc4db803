/* Queue pairs and their states. */
#include <errno.h>
#include <stdlib.h>

#include "fabric/objects.h"

#define FIRST_NUMBER 0x100
#define PSN_MASK 0xffffff

static struct sim_table queue_pairs;

void sim_forget_queue_pairs(void)
{
	queue_pairs.count = 0;
}

struct sim_qp *sim_find_qp(uint32_t number)
{
	return sim_table_find(&queue_pairs, number - FIRST_NUMBER);
}

static void count_use(struct ibv_qp *qp, int change)
{
	SIM(pd, qp->pd)->object.users += change;
	SIM(cq, qp->send_cq)->object.users += change;
	SIM(cq, qp->recv_cq)->object.users += change;
	if (qp->srq)
		SIM(srq, qp->srq)->object.users += change;
}

/* Drops all its work. On return the adapter has written every completion that it ever will. */
static void empty(struct sim_qp *qp)
{
	sim_place_all(qp);
	sim_timer_cancel(&qp->transmit);
	sim_timer_cancel(&qp->answer);
	sim_discard_requests(qp);
	sim_discard_receives(&qp->receives);
	if (sim_profile_of(qp->verbs.context)->purges) {
		sim_cq_purge(qp->verbs.send_cq, qp->verbs.qp_num);
		sim_cq_purge(qp->verbs.recv_cq, qp->verbs.qp_num);
	}
	sim_cq_reveal(qp->verbs.send_cq);
	sim_cq_reveal(qp->verbs.recv_cq);
}

static void dismantle(struct sim_object *object)
{
	struct sim_qp *qp = (struct sim_qp *)object;

	empty(qp);
	free(qp->receives.ring);
	sim_drop_events(SIM(context, qp->verbs.context), qp);
	count_use(&qp->verbs, -1);
	SIM(context, qp->verbs.context)->adapter->queue_pairs--;
	queue_pairs.items[qp->verbs.qp_num - FIRST_NUMBER] = NULL;
}

static struct ibv_qp *create(struct ibv_pd *pd, struct ibv_qp_init_attr *attr, uint64_t operations)
{
	static const struct sim_kind kind = { "queue pair", dismantle };
	const struct sim_profile *profile = sim_profile_of(pd->context);
	struct sim_adapter *adapter = SIM(context, pd->context)->adapter;
	struct sim_cost cost;
	struct sim_qp *qp;

	sim_require(attr->qp_type == IBV_QPT_RC || attr->qp_type == IBV_QPT_UD,
	            "a queue pair is neither RC nor UD");
	sim_require(attr->send_cq->context == pd->context && attr->recv_cq->context == pd->context,
	            "a queue pair has a completion queue of another device");
	if (profile->trims_inline)
		attr->cap.max_inline_data = SL_MIN(attr->cap.max_inline_data, profile->max_inline);
	if (attr->cap.max_inline_data > profile->max_inline ||
	    attr->cap.max_send_sge > SL_MIN(profile->max_sge, SIM_MAX_SGE) ||
	    SL_MAX(attr->cap.max_send_wr, attr->cap.max_recv_wr) > profile->max_qp_wr) {
		errno = EINVAL;
		return NULL;
	}
	if (adapter->queue_pairs >= adapter->max_qp) {
		sim_tally(queue_pairs_exhausted);
		errno = ENOMEM;
		return NULL;
	}
	cost = profile->send_queue_cost(&attr->cap, attr->qp_type, operations);
	cost.locked += 16 * (size_t)attr->cap.max_recv_wr;
	cost.other += 8 * (size_t)attr->cap.max_recv_wr;
	qp = sim_object_at_cost(&kind, sizeof(*qp), pd->context, cost);
	if (!qp)
		return NULL;
	adapter->queue_pairs++;
	adapter->most_queue_pairs = SL_MAX(adapter->most_queue_pairs, adapter->queue_pairs);
	qp->operations = operations;
	qp->verbs = (struct ibv_qp){
		.context = pd->context,
		.qp_context = attr->qp_context,
		.pd = pd,
		.send_cq = attr->send_cq,
		.recv_cq = attr->recv_cq,
		.srq = attr->srq,
		.qp_num = FIRST_NUMBER + sim_table_add(&queue_pairs, qp),
		.state = IBV_QPS_RESET,
		.qp_type = attr->qp_type,
	};
	qp->cap = attr->cap;
	qp->signal_all = attr->sq_sig_all;
	qp->transmit = (struct sim_timer){ .fire = sim_transmit, .hardware = true };
	qp->answer = (struct sim_timer){ .fire = sim_answer, .hardware = true };
	qp->place = (struct sim_timer){ .fire = sim_place_some, .hardware = true };
	sl_list_init(&qp->unplaced);
	if (!attr->srq)
		qp->receives.depth = attr->cap.max_recv_wr;
	count_use(&qp->verbs, 1);
	return &qp->verbs;
}

struct ibv_qp *sim_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	return create(pd, attr, 0);
}

struct ibv_qp *sim_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	const struct sim_profile *profile = sim_profile_of(context);

	sim_require(attr->comp_mask == (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS),
	            "a queue pair is made with attributes that the simulator does not keep");
	errno = EOPNOTSUPP;
	if (!profile->extended || (profile->atomics == IBV_ATOMIC_NONE &&
	                           attr->send_ops_flags & IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD))
		return NULL;
	return create(attr->pd, (struct ibv_qp_init_attr *)attr, attr->send_ops_flags);
}

int sim_destroy_qp(struct ibv_qp *qp)
{
	sim_trace("rank %lu destroys qp %lu", sim.process->number, qp->qp_num);
	return sim_object_destroy(&SIM(qp, qp)->object);
}

void sim_qp_fail(struct sim_qp *qp, enum ibv_wc_status status)
{
	if (qp->verbs.state == IBV_QPS_ERR)
		return;
	sim_trace("rank %lu qp %lu enters the error state, status %lu", qp->object.process->number,
	          qp->verbs.qp_num, status);
	qp->verbs.state = IBV_QPS_ERR;
	sim_place_all(qp);
	sim_timer_cancel(&qp->transmit);
	sim_timer_cancel(&qp->answer);
	for (; qp->first; status = IBV_WC_WR_FLUSH_ERR) {
		sim.tallies.flushed_after_delivery += qp->first->delivered;
		sim_complete_request(qp, status);
	}
	qp->undelivered = NULL;
	sim_flush_receives(qp);
	if (qp->verbs.srq) {
		sim_cq_reveal(qp->verbs.recv_cq);
		sim_raise_event(SIM(context, qp->verbs.context), IBV_EVENT_QP_LAST_WQE_REACHED, qp,
		                0);
	}
}

void sim_fail_queue_pairs(struct sim_context *context)
{
	for (uint32_t i = 0; i < queue_pairs.count; i++) {
		struct sim_qp *qp = queue_pairs.items[i];

		if (qp && qp->verbs.context == &context->verbs)
			sim_qp_fail(qp, IBV_WC_WR_FLUSH_ERR);
	}
}

void sim_break_queue_pair(struct sim_process *process)
{
	uint32_t start = sim_below(queue_pairs.count);

	for (uint32_t i = 0; i < queue_pairs.count; i++) {
		struct sim_qp *qp = queue_pairs.items[(start + i) % queue_pairs.count];

		if (qp && qp->object.process == process && qp->verbs.state == IBV_QPS_RTS) {
			sim_tally(queue_pair_fatal);
			sim_raise_event(SIM(context, qp->verbs.context), IBV_EVENT_QP_FATAL, qp, 0);
			sim_qp_fail(qp, IBV_WC_WR_FLUSH_ERR);
			return;
		}
	}
}

/* The attributes that each step towards RTS needs, and those that it also allows. */
static void check_transition(const struct ibv_qp *qp, enum ibv_qp_state state, int mask)
{
	static const struct {
		int needed, allowed;
	} steps[2][IBV_QPS_RTS + 1] = {
		{
			[IBV_QPS_INIT] = { IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0 },
			[IBV_QPS_RTR] = { 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY },
			[IBV_QPS_RTS] = { IBV_QP_SQ_PSN, IBV_QP_QKEY },
		},
		{
			[IBV_QPS_INIT] = { IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		                           0 },
			[IBV_QPS_RTR] = { IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
		                                  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
		                                  IBV_QP_MIN_RNR_TIMER,
		                          IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX },
			[IBV_QPS_RTS] = { IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
		                                  IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
		                          IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER },
		},
	};
	bool reliable = qp->qp_type == IBV_QPT_RC;

	sim_require(mask & IBV_QP_STATE && state == qp->state + 1 && state <= IBV_QPS_RTS,
	            "a bad state transition of a queue pair, from %d to %d", qp->state, state);
	sim_require((mask & ~(IBV_QP_STATE | steps[reliable][state].allowed)) ==
	                    steps[reliable][state].needed,
	            "a bad state transition: mask %#x does not fit state %d", mask, state);
}

static void store_attributes(struct sim_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	if (mask & IBV_QP_PORT)
		qp->path.port = sim_find_port(qp->verbs.context, attr->port_num);
	if (mask & IBV_QP_PKEY_INDEX)
		qp->pkey_index = attr->pkey_index;
	if (mask & IBV_QP_QKEY)
		qp->qkey = attr->qkey;
	if (mask & IBV_QP_ACCESS_FLAGS)
		qp->access = attr->qp_access_flags;
	if (mask & IBV_QP_MIN_RNR_TIMER)
		qp->rnr_timer = attr->min_rnr_timer;
	if (mask & IBV_QP_SQ_PSN)
		qp->send_psn = attr->sq_psn & PSN_MASK;
	if (mask & IBV_QP_DEST_QPN) {
		qp->peer_number = attr->dest_qp_num;
		qp->receive_psn = attr->rq_psn & PSN_MASK;
		qp->mtu = attr->path_mtu;
		qp->max_peer_reads = attr->max_dest_rd_atomic;
		sim_require(qp->mtu >= IBV_MTU_256 && qp->mtu <= qp->path.port->mtu,
		            "a path MTU is above the port's");
		sim_trace("rank %lu qp %lu connects to qp %lu on network %lu", sim.process->number,
		          qp->verbs.qp_num, qp->peer_number, qp->path.port->network);
	}
	if (mask & IBV_QP_TIMEOUT) {
		qp->timeout = attr->timeout;
		qp->retry_limit = attr->retry_cnt;
		qp->rnr_limit = attr->rnr_retry;
		qp->max_reads = attr->max_rd_atomic;
	}
	sim_require(qp->pkey_index < SIM_PKEY_TABLE && qp->timeout < 32 && qp->rnr_timer < 32 &&
	                    qp->retry_limit < 8 && qp->rnr_limit < 8 &&
	                    SL_MAX(qp->max_reads, qp->max_peer_reads) <=
	                            sim_profile_of(qp->verbs.context)->max_reads,
	            "an attribute of a queue pair is out of range");
}

int sim_modify_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attr, int mask)
{
	struct sim_qp *qp = SIM(qp, verbs);

	if (SIM(context, verbs->context)->dead)
		return EIO;
	if (mask == IBV_QP_STATE && attr->qp_state == IBV_QPS_ERR) {
		sim_qp_fail(qp, IBV_WC_WR_FLUSH_ERR);
		return 0;
	}
	if (mask == IBV_QP_STATE && attr->qp_state == IBV_QPS_RESET) {
		empty(qp);
		verbs->state = IBV_QPS_RESET;
		return 0;
	}
	check_transition(verbs, attr->qp_state, mask);
	if (mask & IBV_QP_AV) {
		int error;

		sim_require(attr->ah_attr.port_num == qp->path.port->number,
		            "a path leaves from another port than its queue pair");
		error = sim_path_resolve(&qp->path, verbs->context, &attr->ah_attr);
		if (error)
			return error;
	}
	store_attributes(qp, attr, mask);
	verbs->state = attr->qp_state;
	return 0;
}

int sim_query_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attr, int mask,
                 struct ibv_qp_init_attr *init)
{
	const struct sim_qp *qp = SIM(qp, verbs);

	(void)init;
	sim_require(mask == IBV_QP_RQ_PSN,
	            "a queue pair is asked what the simulator does not keep");
	if (SIM(context, verbs->context)->dead)
		return EIO;
	attr->rq_psn = qp->receive_psn;
	if (!sim_profile_of(verbs->context)->keeps_no_count)
		attr->rq_psn = (attr->rq_psn + qp->packets_accepted) & PSN_MASK;
	return 0;
}

int sim_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t flags)
{
	return !flags && opcode == IBV_WR_RDMA_WRITE && qp->state == IBV_QPS_RTS &&
	       sim_profile_of(qp->context)->in_order;
}
