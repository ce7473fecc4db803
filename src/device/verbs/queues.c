/* queues.c: completion queues, queue pairs and buffers, as lanes and datagrams both use them. */
#include "device/verbs/rail.h"

#define CQ_ENTRY_SIZE 64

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

void sl_queue_count(struct sl_verbs_rail *rail, uint32_t entries, uint32_t entry_size)
{
	size_t bytes = sl_align_up((size_t)entries * entry_size, SL_PAGE);

	rail->queue_bytes += bytes;
	sl_budget_count(rail->verbs, (ssize_t)bytes, true);
}

/* ibv_poll_cq takes a lock even on a CQ for one thread. This fills in only what is read. */
static int poll_extended(struct ibv_cq *plain, int count, struct ibv_wc *entries)
{
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)plain;
	int error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }), found = 0;

	if (error)
		return error == ENOENT ? 0 : -1;
	do {
		struct ibv_wc *entry = &entries[found];

		entry->wr_id = cq->wr_id;
		entry->status = cq->status;
		entry->qp_num = ibv_wc_read_qp_num(cq);
		entry->opcode = cq->status ? IBV_WC_SEND : ibv_wc_read_opcode(cq);
		entry->byte_len = entry->opcode == IBV_WC_RECV ? ibv_wc_read_byte_len(cq) : 0;
		entry->imm_data =
			entry->opcode == IBV_WC_RECV_RDMA_WITH_IMM ? ibv_wc_read_imm_data(cq) : 0;
	} while (++found < count && !(error = ibv_next_poll(cq)));
	ibv_end_poll(cq);
	return error && error != ENOENT ? -1 : found;
}

/* Only providers that have thread domains drop the lock of an extended CQ. */
int sl_cq_open(struct sl_verbs_rail *rail, struct sl_cq *cq, uint32_t size,
               struct ibv_comp_channel *channel)
{
	struct ibv_context *context = rail->adapter->context;
	struct ibv_cq_init_attr_ex attr = {
		.cqe = size,
		.cq_context = cq,
		.channel = channel,
		.comp_vector = rail->vector,
		.wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM | IBV_WC_EX_WITH_QP_NUM,
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
		.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
	};

	*cq = (struct sl_cq){ .rail = rail, .poll = poll_extended, .size = size, .room = size };
	if (rail->thread_domain)
		cq->cq = ibv_cq_ex_to_cq(rail->calls->create_cq_ex(context, &attr));
	if (!cq->cq) {
		cq->cq = rail->calls->create_cq(context, size, cq, channel, rail->vector);
		cq->poll = context->ops.poll_cq;
	}
	if (!cq->cq)
		return sl_verbs_errno();
	sl_queue_count(rail, size, CQ_ENTRY_SIZE);
	return 0;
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
                     uint32_t size, unsigned access)
{
	int status = sl_memory_alloc_on(
		rail->verbs, rail->adapter, count * sl_align_up(size, SL_CACHE_LINE),
		SL_ACCESS_LOCAL_WRITE | access, &buffers->memory, &buffers->keys);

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

uint32_t sl_buffers_within(const struct sl_verbs_rail *rail, uint32_t size, unsigned parts,
                           uint32_t least, uint32_t most)
{
	uint64_t limit = rail->env->system->memory_limits(rail->env->system).locked;

	return SL_MAX(least, SL_MIN(limit / parts / sl_align_up(size, SL_CACHE_LINE), most));
}

int sl_stock_open(struct sl_verbs_rail *rail, struct sl_stock *stock, uint32_t count, uint32_t size)
{
	int status = sl_buffers_alloc(rail, stock->parts, count, size, 0);

	stock->part_count = !status;
	stock->count = stock->parts->count;
	return status;
}

const struct sl_buffers *sl_stock_double(struct sl_verbs_rail *rail, struct sl_stock *stock)
{
	struct sl_buffers *part = &stock->parts[stock->part_count];

	if (stock->count == stock->most || stock->part_count == SL_STOCK_PARTS ||
	    sl_buffers_alloc(rail, part, SL_MIN(stock->count, stock->most - stock->count),
	                     stock->parts->size, SL_ACCESS_SPARE))
		return NULL;
	stock->part_count++;
	stock->count += part->count;
	return part;
}

void sl_stock_close(struct sl_verbs_rail *rail, struct sl_stock *stock)
{
	for (struct sl_buffers *part = stock->parts; part < stock->parts + stock->part_count;
	     part++)
		sl_verbs_free(&rail->verbs->base, part->memory, part->keys);
}
