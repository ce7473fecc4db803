/* Receive queues, shared or a queue pair's own. A receive has at most one buffer. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "fabric/objects.h"

static struct sim_receive take(struct sim_receive_queue *queue)
{
	struct sim_receive receive = queue->ring[queue->first];

	queue->first = (queue->first + 1) % queue->capacity;
	queue->count--;
	sim_piece_release(&receive.piece);
	return receive;
}

void sim_discard_receives(struct sim_receive_queue *queue)
{
	while (queue->count)
		take(queue);
}

static void grow(struct sim_receive_queue *queue)
{
	uint32_t capacity = SL_MIN(2 * queue->capacity + 32, queue->depth);
	struct sim_receive *ring = sim_zalloc(capacity * sizeof(*ring));

	for (uint32_t i = 0; i < queue->count; i++)
		ring[i] = queue->ring[(queue->first + i) % queue->capacity];
	free(queue->ring);
	*queue = (struct sim_receive_queue){ ring, queue->depth, capacity, 0, queue->count };
}

static void post(struct sim_receive_queue *queue, struct ibv_pd *pd, const struct ibv_recv_wr *wr)
{
	for (; wr; wr = wr->next) {
		struct sim_receive receive = { .id = wr->wr_id };

		sim_require(queue->count < queue->depth, "rank %u overran a receive queue of %u",
		            sim.process->number, queue->depth);
		sim_require(wr->num_sge <= 1, "a receive has %d entries", wr->num_sge);
		if (queue->count == queue->capacity)
			grow(queue);
		if (wr->num_sge)
			receive.piece = sim_piece_hold(pd, wr->sg_list, IBV_ACCESS_LOCAL_WRITE);
		/* The buffer is the adapter's now, so whoever still reads it must not get away with
		 * it. */
		if (receive.piece.length && !sim_fabric.spares_receives)
			memset(receive.piece.start, 0xdb, SL_MIN(receive.piece.length, 64));
		queue->ring[(queue->first + queue->count++) % queue->capacity] = receive;
	}
}

static void dismantle_srq(struct sim_object *object)
{
	struct sim_srq *srq = (struct sim_srq *)object;

	sim_discard_receives(&srq->queue);
	sim_drop_events(SIM(context, srq->verbs.context), srq);
	free(srq->queue.ring);
	SIM(pd, srq->verbs.pd)->object.users--;
}

struct ibv_srq *sim_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	static const struct sim_kind kind = { "shared receive queue", dismantle_srq };
	struct sim_srq *srq;

	if (!sim_profile_of(pd->context)->max_srq_wr) {
		errno = EOPNOTSUPP;
		return NULL;
	}
	sim_require(attr->attr.max_wr <= sim_profile_of(pd->context)->max_srq_wr,
	            "a shared receive queue of %u is above the adapter's limit", attr->attr.max_wr);
	srq = sim_object_at_cost(
		&kind, sizeof(*srq), pd->context,
		(struct sim_cost){ 32 * (size_t)attr->attr.max_wr, 8 * (size_t)attr->attr.max_wr });
	if (!srq)
		return NULL;
	srq->verbs.context = pd->context;
	srq->verbs.pd = pd;
	srq->verbs.srq_context = attr->srq_context;
	srq->queue.depth = attr->attr.max_wr;
	SIM(pd, pd)->object.users++;
	return &srq->verbs;
}

int sim_modify_srq(struct ibv_srq *verbs, struct ibv_srq_attr *attr, int mask)
{
	struct sim_srq *srq = SIM(srq, verbs);

	if (mask != IBV_SRQ_LIMIT || attr->srq_limit >= srq->queue.depth)
		return EINVAL;
	srq->limit = attr->srq_limit;
	return 0;
}

static struct sim_receive take_shared(struct sim_srq *srq)
{
	if (srq->queue.count <= srq->limit) {
		srq->limit = 0;
		sim_tally(srq_ran_low);
		sim_raise_event(SIM(context, srq->verbs.context), IBV_EVENT_SRQ_LIMIT_REACHED, srq,
		                0);
	}
	return take(&srq->queue);
}

int sim_destroy_srq(struct ibv_srq *srq)
{
	return sim_object_destroy(&SIM(srq, srq)->object);
}

int sim_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *list, struct ibv_recv_wr **bad)
{
	(void)bad;
	sim_overlap();
	post(&SIM(srq, srq)->queue, srq->pd, list);
	return 0;
}

int sim_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *list, struct ibv_recv_wr **bad)
{
	(void)bad;
	sim_overlap();
	sim_require(!qp->srq && qp->state != IBV_QPS_RESET,
	            "a receive is posted to a queue pair that is reset or has a shared queue");
	post(&SIM(qp, qp)->receives, qp->pd, list);
	if (qp->state == IBV_QPS_ERR)
		sim_flush_receives(SIM(qp, qp));
	return 0;
}

bool sim_has_receive(const struct sim_qp *qp)
{
	return qp->verbs.srq ? SIM(srq, qp->verbs.srq)->queue.count : qp->receives.count;
}

void sim_fill_receive(struct sim_qp *qp, uint32_t offset, const void *data, uint32_t length,
                      struct sim_cqe *entry)
{
	struct sim_receive receive =
		qp->verbs.srq ? take_shared(SIM(srq, qp->verbs.srq)) : take(&qp->receives);

	sim_require(offset + length <= receive.piece.length,
	            "rank %u got %u bytes for a receive of %u", qp->object.process->number,
	            offset + length, receive.piece.length);
	if (length)
		memcpy(receive.piece.start + offset, data, length);
	entry->wc.wr_id = receive.id;
	entry->wc.qp_num = qp->verbs.qp_num;
	sim_cq_push(qp->verbs.recv_cq, entry);
}

void sim_flush_receives(struct sim_qp *qp)
{
	while (qp->receives.count)
		sim_fill_receive(qp, 0, NULL, 0,
		                 &(struct sim_cqe){ .wc.status = IBV_WC_WR_FLUSH_ERR });
}
