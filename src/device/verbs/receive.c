/* receive.c: receive buffers, shared or per lane, and the arrivals that fill them.
 *
 * Invariant: a receive CQ has an entry for every buffer that can complete into it. Not every
 * adapter can resize a CQ, so lanes with their own buffers get a further CQ when the others are
 * full.
 */
#include <endian.h>

#include "device/verbs/rail.h"

#define USUAL_SRQ_DEPTH 512
#define LEAST_SRQ_DEPTH 8
#define GREATEST_SRQ_DEPTH 4095
#define SRQ_ENTRY_SIZE 32
#define RETRY_FOR_EVER 7
#define RECEIVES_FOR_UPDATES 4
/* Two endpoints on two rails then take a quarter of the locked-memory limit. */
#define SHARE_OF_LIMIT 16
#define FIRST_CQ_SIZE 256

/* What the adapter refuses stays in `spent`, for the next try. */
SL_NOINLINE void sl_receiver_refill(struct sl_verbs_rail *rail)
{
	struct sl_receiver *receiver = &rail->receiver;
	struct ibv_recv_wr chain[SL_VERBS_BATCH], *bad;
	struct ibv_sge entries[SL_VERBS_BATCH];

	while (receiver->spent_count) {
		uint32_t count = SL_MIN(receiver->spent_count, SL_VERBS_BATCH);

		for (uint32_t i = 0; i < count; i++) {
			uint64_t buffer = receiver->spent[receiver->spent_count - 1 - i];
			uint32_t lkey = sl_stock_part(&receiver->shared, buffer)
			                        ->keys->lkey[rail->base.port];

			entries[i] = (struct ibv_sge){ buffer, receiver->packet_size, lkey };
			chain[i] = (struct ibv_recv_wr){ buffer, &chain[i + 1], &entries[i], 1 };
		}
		chain[count - 1].next = NULL;
		bad = chain;
		if (ibv_post_srq_recv(receiver->srq, chain, &bad)) {
			receiver->spent_count -= bad - chain;
			return;
		}
		receiver->spent_count -= count;
	}
}

static int add_cq(struct sl_verbs_rail *rail, uint32_t size)
{
	struct sl_receiver *receiver = &rail->receiver;
	int status = sl_cq_open(rail, &receiver->cqs[receiver->cq_count], size, rail->channel);

	if (!status)
		receiver->cq_count++;
	return status;
}

static void add_buffers(struct sl_verbs_rail *rail, const struct sl_buffers *buffers)
{
	struct sl_receiver *receiver = &rail->receiver;

	for (uint32_t left = buffers->count; left;)
		receiver->spent[receiver->spent_count++] = sl_buffer_at(buffers, --left);
	sl_receiver_refill(rail);
	/* An adapter that cannot tell when the queue runs low leaves it as it is. */
	if (receiver->shared.count < receiver->shared.most)
		rail->calls->modify_srq(
			receiver->srq,
			&(struct ibv_srq_attr){ .srq_limit = receiver->shared.count / 8 + 1 },
			IBV_SRQ_LIMIT);
}

void sl_receiver_deepen(struct sl_verbs_rail *rail)
{
	const struct sl_buffers *more = sl_stock_double(rail, &rail->receiver.shared);

	if (more)
		add_buffers(rail, more);
}

/* Few adapters can resize an SRQ, so it is made for the most buffers that it may come to hold.
 * Those that wait for their batch to fill come on top of the depth. */
static int open_srq(struct sl_verbs_rail *rail)
{
	struct sl_receiver *receiver = &rail->receiver;
	const struct ibv_device_attr *limits = &rail->adapter->attr;
	uint64_t wanted = rail->env->config.srq_depth;
	uint32_t size = receiver->packet_size, most = SL_MIN(limits->max_srq_wr, limits->max_cqe);
	uint32_t depth =
		SL_MIN(sl_config_or(wanted, sl_buffers_within(rail, size, SHARE_OF_LIMIT,
	                                                      LEAST_SRQ_DEPTH, USUAL_SRQ_DEPTH)),
	               most);
	uint32_t count = SL_MIN(depth + SL_MIN(depth / 4, SL_VERBS_BATCH - 1), most);

	most = wanted == SL_AUTO ? sl_buffers_within(rail, size, SHARE_OF_LIMIT / 2, count,
	                                             SL_MIN(most, GREATEST_SRQ_DEPTH))
	                         : count;

	struct ibv_srq_init_attr attr = { .srq_context = rail,
		                          .attr = { .max_wr = most, .max_sge = 1 } };

	receiver->srq = rail->calls->create_srq(rail->pd, &attr);
	if (!receiver->srq)
		return sl_verbs_errno();
	sl_queue_count(rail, most, SRQ_ENTRY_SIZE);
	receiver->shared.most = most;
	receiver->refill_at = count - depth + 1;
	receiver->spent = sl_alloc(rail->env, most * sizeof(*receiver->spent));

	int status = receiver->spent ? add_cq(rail, most) : -ENOMEM;

	if (!status)
		status = sl_stock_open(rail, &receiver->shared, count, size);
	if (status)
		return status;
	add_buffers(rail, receiver->shared.parts);
	return receiver->spent_count ? -ENOMEM : 0;
}

bool sl_adapter_shares_receives(const struct sl_verbs *verbs, const struct sl_adapter *adapter)
{
	return verbs->env->config.srq && adapter->attr.max_srq > 0 && adapter->attr.max_srq_wr > 0;
}

/* Most of the receives that a peer could fill are for credit updates, of which it seldom has more
 * than two unread. Where the adapter repeats for ever, a further one merely waits. */
static uint32_t own_receives(const struct sl_config *config, uint32_t could_fill)
{
	return config->rnr_retry == RETRY_FOR_EVER
	               ? SL_MIN(could_fill, config->credits + RECEIVES_FOR_UPDATES)
	               : could_fill;
}

size_t sl_own_receive_bytes(const struct sl_verbs *verbs, const struct sl_adapter *adapter,
                            size_t packet_size)
{
	const struct sl_config *config = &verbs->env->config;

	if (sl_adapter_shares_receives(verbs, adapter))
		return 0;
	return packet_size * own_receives(config, sl_lane_receives(config));
}

int sl_receiver_open(struct sl_verbs_rail *rail)
{
	struct sl_receiver *receiver = &rail->receiver;
	int status = -EOPNOTSUPP;

	if (sl_adapter_shares_receives(rail->verbs, rail->adapter))
		status = open_srq(rail);
	if (status == -EOPNOTSUPP && !receiver->srq)
		status = add_cq(rail, SL_MIN(FIRST_CQ_SIZE, rail->adapter->attr.max_cqe));
	receiver->batch.poll = receiver->cqs[0].poll;
	receiver->batch.cq = receiver->cqs[0].cq;
	return status;
}

void sl_receiver_close(struct sl_verbs_rail *rail)
{
	struct sl_receiver *receiver = &rail->receiver;

	if (receiver->srq)
		rail->calls->destroy_srq(receiver->srq);
	for (unsigned i = 0; i < receiver->cq_count; i++)
		sl_cq_close(&receiver->cqs[i]);
	sl_stock_close(rail, &receiver->shared);
	sl_free(rail->env, receiver->spent);
}

/* Stands in for the adapter's poll once there are several CQs, which take turns at being first. */
static int poll_each(struct ibv_cq *first, int wanted, struct ibv_wc *entries)
{
	struct sl_receiver *receiver = &((struct sl_cq *)first->cq_context)->rail->receiver;
	int found = 0;

	receiver->turn++;
	for (unsigned i = 0; i < receiver->cq_count && found < wanted; i++) {
		struct sl_cq *cq = &receiver->cqs[(receiver->turn + i) % receiver->cq_count];
		int count = cq->poll(cq->cq, wanted - found, entries + found);

		if (count < 0)
			return count;
		found += count;
	}
	return found;
}

static int grow(struct sl_verbs_rail *rail, uint32_t receives)
{
	struct sl_receiver *receiver = &rail->receiver;
	uint64_t size = 4 * (uint64_t)receiver->cqs[receiver->cq_count - 1].size;

	size = SL_MIN(SL_MAX(size, receives), (uint64_t)rail->adapter->attr.max_cqe);
	if (size < receives || receiver->cq_count == SL_RECEIVE_CQS)
		return -ENOSPC;

	int status = add_cq(rail, size);

	if (status)
		return status;
	receiver->batch.poll = poll_each;
	/* The endpoint may be asleep on the others. */
	sl_cq_arm(&receiver->cqs[receiver->cq_count - 1], true);
	return 0;
}

int sl_receiver_add_lane(struct sl_verbs_rail *rail, struct sl_verbs_lane *lane, uint32_t receives)
{
	struct sl_receiver *receiver = &rail->receiver;
	struct sl_cq *cq = lane->receive_cq = receiver->cqs, *end = cq + receiver->cq_count;

	lane->shares_receives = receiver->srq && receives;
	if (receiver->srq || !receives)
		return 0;
	receives = own_receives(&rail->env->config, receives);
	while (cq < end && cq->room < receives)
		cq++;

	int status = cq == end ? grow(rail, receives) : 0;

	if (!status)
		status = sl_buffers_alloc(rail, &lane->buffers, receives, receiver->packet_size, 0);
	if (status)
		return status;
	lane->receive_cq = cq;
	cq->room -= receives;
	return 0;
}

static SL_NOINLINE void release_own(struct sl_verbs_rail *rail)
{
	struct sl_verbs_lane *lane = rail->receiver.holder;

	/* The lane fails, or the peer would get a credit for a receive that is not there. */
	if (lane && lane->state == SL_LANE_WORKING &&
	    sl_buffers_post(rail, &lane->buffers, lane->qp, rail->receiver.held))
		sl_lane_fail(lane, "the adapter refused a receive buffer; see the kernel's log");
}

void sl_verbs_release_arrival(struct sl_rail *base)
{
	struct sl_verbs_rail *rail = sl_verbs_rail(base);
	struct sl_receiver *receiver = &rail->receiver;

	if (sl_unlikely(!receiver->held))
		return;
	if (sl_unlikely(!receiver->srq)) {
		release_own(rail);
	} else {
		receiver->spent[receiver->spent_count++] = receiver->held;
		if (receiver->spent_count >= receiver->refill_at)
			sl_receiver_refill(rail);
	}
	receiver->held = 0;
}

/* A receive that failed, or one on a lane that has: only a lane's first failure is reported. */
static SL_COLD bool yield_failure(struct sl_verbs_rail *rail, const struct ibv_wc *entry,
                                  struct sl_arrival *arrival)
{
	struct sl_verbs_lane *lane = rail->receiver.holder;
	bool first = lane && lane->state == SL_LANE_WORKING;

	if (first) {
		lane->state = SL_LANE_BROKEN;
		*arrival = (struct sl_arrival){ .lane = &lane->base,
			                        .failure = sl_wc_status_text(entry->status) };
	}
	sl_verbs_release_arrival(&rail->base);
	return first;
}

/* `polled` is the result of a poll just made, or 0 if the batch has entries left. */
static SL_NOINLINE bool yield(struct sl_verbs_rail *rail, struct sl_arrival *arrival, int polled)
{
	struct sl_receiver *receiver = &rail->receiver;
	struct sl_batch *batch = &receiver->batch;

	for (;;) {
		if (batch->next == batch->end) {
			if (!polled)
				polled = batch->poll(batch->cq, SL_VERBS_BATCH, batch->entries);
			receiver->short_polls += polled < SL_VERBS_BATCH;
			if (!sl_batch_fill(rail, batch, polled))
				return false;
			polled = 0;
		}

		const struct ibv_wc *entry = batch->next++;
		struct sl_verbs_lane *lane = sl_find_lane(rail, entry->qp_num);

		receiver->held = entry->wr_id;
		receiver->holder = lane;
		if (sl_likely(entry->status == IBV_WC_SUCCESS && lane &&
		              lane->state == SL_LANE_WORKING)) {
			bool immediate = entry->opcode == IBV_WC_RECV_RDMA_WITH_IMM;

			arrival->lane = &lane->base;
			arrival->data = (const uint8_t *)(uintptr_t)entry->wr_id;
			arrival->length = immediate ? 0 : entry->byte_len;
			arrival->immediate = be32toh(entry->imm_data);
			arrival->kind = immediate ? SL_ARRIVAL_IMMEDIATE : SL_ARRIVAL_PACKET;
			arrival->failure = NULL;
			return true;
		}
		if (yield_failure(rail, entry, arrival))
			return true;
	}
}

SL_LINK_INLINE bool sl_verbs_next_arrival(struct sl_rail *base, struct sl_arrival *arrival)
{
	struct sl_verbs_rail *rail = sl_verbs_rail(base);
	struct sl_batch *batch = &rail->receiver.batch;
	int polled = 0;

	if (batch->next == batch->end) {
		polled = batch->poll(batch->cq, SL_VERBS_BATCH, batch->entries);
		if (!polled) {
			rail->receiver.short_polls++;
			return false;
		}
	}
	return yield(rail, arrival, polled);
}
