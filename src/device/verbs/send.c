/* send.c: posts work requests, and accounts for their completions. */
#include <endian.h>

#include "device/verbs/rail.h"

/* Sends fail for want of an interface some time before the port says that it is down. */
#define PORT_EVENT_DELAY SL_SECOND

#define SAME_FIELD(ours, theirs) (offsetof(struct sl_sge, ours) == offsetof(struct ibv_sge, theirs))
_Static_assert(sizeof(struct sl_sge) == sizeof(struct ibv_sge) && SAME_FIELD(address, addr) &&
                       SAME_FIELD(length, length) && SAME_FIELD(lkey, lkey),
               "entries are handed to the adapter as they are");

/* Counts one request, and returns its wr_id. */
SL_INLINE uint64_t count_request(struct sl_lane *lane, bool signalled)
{
	uint64_t id = ++lane->posted;

	lane->rail->cq_room--;
	if (!signalled)
		return id;
	lane->rail->signals++;
	sl_verbs_lane(lane)->signals++;
	return id | SL_WR_SIGNALLED;
}

static SL_COLD int uncount_refused(struct sl_lane *lane, int error)
{
	struct sl_verbs_rail *rail = sl_verbs_rail(lane->rail);

	for (const struct ibv_send_wr *request = rail->refused; request; request = request->next) {
		bool signalled = request->wr_id & SL_WR_SIGNALLED;

		lane->posted--;
		rail->base.cq_room++;
		rail->base.signals -= signalled;
		sl_verbs_lane(lane)->signals -= signalled;
	}
	rail->refused = NULL;
	/* Some providers return -1 and set errno. */
	return error > 0 ? -error : -EIO;
}

SL_INLINE int ring_doorbell(struct sl_lane *lane, struct ibv_send_wr *first)
{
	struct sl_verbs_rail *rail = sl_verbs_rail(lane->rail);
	int error = rail->post_send(sl_verbs_lane(lane)->qp, first, &rail->refused);

	return sl_unlikely(error) ? uncount_refused(lane, error) : 0;
}

SL_LINK_INLINE int sl_verbs_write_inline(struct sl_lane *lane, const void *data, uint32_t length,
                                         uint64_t remote_address, uint32_t rkey, unsigned flags)
{
	struct sl_verbs_rail *rail = sl_verbs_rail(lane->rail);
	struct ibv_send_wr *request = &rail->inline_write;

	rail->inline_data.addr = (uintptr_t)data;
	rail->inline_data.length = length;
	request->wr.rdma.remote_addr = remote_address;
	request->wr.rdma.rkey = rkey;
	request->send_flags = flags ? IBV_SEND_INLINE | IBV_SEND_SIGNALED : IBV_SEND_INLINE;
	request->wr_id = count_request(lane, flags);
	return ring_doorbell(lane, request);
}

static void translate(const struct sl_work *work, struct ibv_send_wr *request)
{
	static const uint8_t opcodes[] = {
		[SL_WORK_SEND] = IBV_WR_SEND,
		[SL_WORK_WRITE] = IBV_WR_RDMA_WRITE,
		[SL_WORK_WRITE_IMMEDIATE] = IBV_WR_RDMA_WRITE_WITH_IMM,
		[SL_WORK_READ] = IBV_WR_RDMA_READ,
		[SL_WORK_FETCH_ADD] = IBV_WR_ATOMIC_FETCH_AND_ADD,
		[SL_WORK_COMPARE_SWAP] = IBV_WR_ATOMIC_CMP_AND_SWP,
	};

	request->opcode = opcodes[work->opcode];
	request->send_flags = (work->flags & SL_WORK_SIGNALLED ? IBV_SEND_SIGNALED : 0) |
	                      (work->flags & SL_WORK_INLINE ? IBV_SEND_INLINE : 0) |
	                      (work->flags & SL_WORK_SOLICITED ? IBV_SEND_SOLICITED : 0);
	request->sg_list = (struct ibv_sge *)work->sge;
	request->num_sge = work->sge_count;
	request->imm_data = htobe32(work->immediate);
	if (work->opcode >= SL_WORK_FETCH_ADD) {
		request->wr.atomic.remote_addr = work->remote_address;
		request->wr.atomic.compare_add = work->compare_add;
		request->wr.atomic.swap = work->swap;
		request->wr.atomic.rkey = work->rkey;
	} else {
		request->wr.rdma.remote_addr = work->remote_address;
		request->wr.rdma.rkey = work->rkey;
	}
}

int sl_verbs_post(struct sl_lane *lane, const struct sl_work *const *chain, unsigned count)
{
	struct ibv_send_wr requests[SL_CHAIN_MAX];

	if (!count)
		return 0;
	for (unsigned i = 0; i < count; i++) {
		translate(chain[i], &requests[i]);
		requests[i].wr_id = count_request(lane, chain[i]->flags & SL_WORK_SIGNALLED);
		requests[i].next = &requests[i + 1];
	}
	requests[count - 1].next = NULL;
	return ring_doorbell(lane, requests);
}

static void cover(struct sl_verbs_rail *rail, struct sl_verbs_lane *lane, uint64_t id)
{
	uint32_t requests = (uint32_t)id - lane->covered;

	/* Soft-RoCE may flush a request twice, or out of turn. */
	if (requests <= lane->base.posted - lane->covered) {
		lane->covered += requests;
		rail->base.cq_room += requests;
	}
	if (id & SL_WR_SIGNALLED && lane->signals) {
		lane->signals--;
		rail->base.signals--;
	}
}

static SL_COLD void describe_failure(struct sl_verbs_lane *lane, const struct ibv_wc *entry,
                                     struct sl_send_completion *completion)
{
	struct sl_verbs_rail *rail = sl_verbs_rail(lane->base.rail);

	lane->state = SL_LANE_BROKEN;
	if (entry->status == IBV_WC_LOC_QP_OP_ERR)
		rail->doubted_until = sl_now(rail->env) + PORT_EVENT_DELAY;
	/* A flush says nothing about the requests before it, which may have been flushed too. */
	if (entry->status != IBV_WC_WR_FLUSH_ERR)
		lane->base.completed = entry->wr_id - 1;
	completion->failed = entry->wr_id;
	completion->failure = sl_wc_status_text(entry->status);
	completion->status = entry->status == IBV_WC_REM_ACCESS_ERR  ? -EACCES
	                     : entry->status == IBV_WC_RETRY_EXC_ERR ? -ETIMEDOUT
	                     : entry->status == IBV_WC_WR_FLUSH_ERR  ? -ECANCELED
	                                                             : -EIO;
}

static bool poll_sends(struct sl_verbs_rail *rail)
{
	struct sl_batch *batch = &rail->sends;

	do {
		int count = batch->poll(batch->cq, SL_VERBS_BATCH, batch->entries);

		if (sl_batch_fill(rail, batch, count))
			return true;
	} while (sl_unlikely(!sl_list_empty(&rail->retiring)) && sl_retire_lanes(rail));
	return false;
}

bool sl_verbs_next_completion(struct sl_rail *base, struct sl_send_completion *completion)
{
	struct sl_verbs_rail *rail = sl_verbs_rail(base);
	struct sl_batch *batch = &rail->sends;

	while (batch->next != batch->end || poll_sends(rail)) {
		const struct ibv_wc *entry = batch->next++;
		struct sl_verbs_lane *lane = sl_find_lane(rail, entry->qp_num);

		if (sl_unlikely(!lane))
			continue;
		cover(rail, lane, entry->wr_id);
		if (sl_unlikely(lane->state != SL_LANE_WORKING))
			continue;
		*completion = (struct sl_send_completion){ .lane = &lane->base };
		if (sl_likely(entry->status == IBV_WC_SUCCESS))
			lane->base.completed = entry->wr_id;
		else
			describe_failure(lane, entry, completion);
		return true;
	}
	return false;
}
