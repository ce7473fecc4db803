/* datagram.c: the rail's UD queue pair, for handshakes and for peers that have no lanes. */
#include <string.h>

#include "device/verbs/handles.h"

#define USUAL_RECEIVES 256
#define LEAST_RECEIVES 32
#define MOST_RECEIVES 4095
#define USUAL_SENDS 128
#define LEAST_SENDS 16
/* Of the locked-memory limit: for either kind of buffer at first, and for receives in the end. */
#define FIRST_SHARE 64
#define LAST_SHARE 16
#define RECEIVE_ENTRY_SIZE 16
#define SEND_ENTRY_SIZE 128
/* Every UD receive starts with room for a global route header. */
#define GRH_SIZE sizeof(struct ibv_grh)
#define QKEY 0x534c4345

struct arrival {
	uint64_t buffer;
	uint32_t length;
};

struct sl_datagrams {
	struct ibv_comp_channel *channel;
	struct sl_cq receive_cq, send_cq;
	struct ibv_qp *qp;
	struct sl_stock receives;
	struct sl_buffers sends;
	/* The CQ is emptied in one go, which shows how many receives were used up. */
	struct arrival *arrivals;
	uint32_t next_arrival, arrival_count;
	uint64_t sent, completed;
	bool failed, handles_are_stale;
	struct sl_handles handles;
};

static int start(struct sl_verbs_rail *rail)
{
	struct sl_datagrams *own = rail->datagrams;
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS };
	int status = sl_qp_init(rail, own->qp, QKEY);

	for (unsigned i = 0; !status && i < own->receives.part_count; i++)
		status = sl_buffers_post_all(rail, &own->receives.parts[i], own->qp);
	if (status)
		return status;
	sl_cq_arm(&own->receive_cq, false);
	status = sl_qp_move(rail, own->qp, IBV_QPS_RTR);
	return status ? status
	              : -rail->calls->modify_qp(own->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

static int open_buffers(struct sl_verbs_rail *rail)
{
	struct sl_datagrams *own = rail->datagrams;
	uint32_t size = rail->base.max_datagram;
	uint32_t count = sl_buffers_within(rail, size, FIRST_SHARE, LEAST_RECEIVES, USUAL_RECEIVES);
	int status = sl_stock_open(rail, &own->receives, count, GRH_SIZE + size);

	own->receives.most =
		sl_buffers_within(rail, size, LAST_SHARE, count,
	                          SL_MIN(MOST_RECEIVES, rail->adapter->attr.max_qp_wr));
	own->arrivals = sl_alloc(rail->env, own->receives.most * sizeof(*own->arrivals));
	if (status || !own->arrivals)
		return status ? status : -ENOMEM;
	return sl_buffers_alloc(
		rail, &own->sends,
		sl_buffers_within(rail, size, FIRST_SHARE, LEAST_SENDS, USUAL_SENDS), size, 0);
}

int sl_datagrams_open(struct sl_verbs_rail *rail)
{
	struct sl_datagrams *own = rail->datagrams = sl_zalloc(rail->env, sizeof(*own));

	if (!own)
		return -ENOMEM;
	sl_list_init(&own->handles.by_use);

	int status = sl_channel_open(rail, &own->channel);

	if (!status)
		status = open_buffers(rail);
	if (!status)
		status = sl_cq_open(rail, &own->receive_cq, own->receives.most, own->channel);
	if (!status)
		status = sl_cq_open(rail, &own->send_cq, own->sends.count, NULL);
	if (status)
		return status;

	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_UD,
		.pd = rail->pd,
		.send_cq = own->send_cq.cq,
		.recv_cq = own->receive_cq.cq,
		.cap = { .max_send_wr = own->sends.count, .max_recv_wr = own->receives.most },
	};

	status = sl_adapter_create_qp(rail->verbs, rail->adapter, &attr, &own->qp);
	if (status)
		return status;
	sl_queue_count(rail, own->receives.most, RECEIVE_ENTRY_SIZE);
	sl_queue_count(rail, own->sends.count, SEND_ENTRY_SIZE);
	memcpy(rail->base.address.qpn, &own->qp->qp_num, sizeof(rail->base.address.qpn));
	rail->base.control_fd = own->channel->fd;
	return start(rail);
}

void sl_datagrams_close(struct sl_verbs_rail *rail)
{
	struct sl_datagrams *own = rail->datagrams;

	if (!own)
		return;
	if (own->qp)
		rail->calls->destroy_qp(own->qp);
	sl_handles_clear(rail, &own->handles);
	sl_cq_close(&own->receive_cq);
	sl_cq_close(&own->send_cq);
	if (own->channel)
		rail->calls->destroy_comp_channel(own->channel);
	sl_stock_close(rail, &own->receives);
	sl_verbs_free(&rail->verbs->base, own->sends.memory, own->sends.keys);
	sl_free(rail->env, own->arrivals);
	sl_free(rail->env, own);
}

static void reap_sends(struct sl_datagrams *own)
{
	struct ibv_wc entries[SL_VERBS_BATCH];
	int count = SL_VERBS_BATCH;

	while (own->completed != own->sent && count == SL_VERBS_BATCH) {
		count = own->send_cq.poll(own->send_cq.cq, SL_VERBS_BATCH, entries);
		for (int i = 0; i < count && own->completed != own->sent; i++, own->completed++)
			own->failed |= entries[i].status != IBV_WC_SUCCESS;
	}
}

/* No receive is posted meanwhile, so this ends within the stock. */
static void collect_arrivals(struct sl_datagrams *own)
{
	struct ibv_wc entries[SL_VERBS_BATCH];
	int count;

	own->next_arrival = own->arrival_count = 0;
	do {
		count = own->receive_cq.poll(own->receive_cq.cq, SL_VERBS_BATCH, entries);
		for (int i = 0; i < count; i++) {
			if (entries[i].status != IBV_WC_SUCCESS)
				own->failed = true;
			else if (own->arrival_count < own->receives.most)
				own->arrivals[own->arrival_count++] =
					(struct arrival){ entries[i].wr_id, entries[i].byte_len };
		}
	} while (count == SL_VERBS_BATCH);
}

/* A send with no route stops the queue pair. It is reset and kept, since peers know its number. */
void sl_datagrams_recover(struct sl_verbs_rail *rail, bool changed)
{
	struct sl_datagrams *own = rail->datagrams;

	if (!own || rail->failed)
		return;
	reap_sends(own);
	own->handles_are_stale |= changed;
	own->failed |= changed;
	if (!own->failed || sl_qp_move(rail, own->qp, IBV_QPS_RESET))
		return;
	reap_sends(own);
	own->completed = own->sent;
	collect_arrivals(own);
	own->arrival_count = 0;
	if (own->handles_are_stale)
		sl_handles_clear(rail, &own->handles);
	own->handles_are_stale = false;
	own->failed = start(rail) != 0;
}

int sl_datagram_send(struct sl_rail *base, const struct sl_route *to, const void *data,
                     size_t length, unsigned flags)
{
	struct sl_verbs_rail *rail = sl_verbs_rail(base);
	struct sl_datagrams *own = rail->datagrams;

	if (length > base->max_datagram)
		return -EMSGSIZE;
	if (!base->up)
		return -EAGAIN;
	if (sl_port_affinity(base, &to->rail) < 0)
		return -EHOSTUNREACH;
	sl_datagrams_recover(rail, false);
	if (own->failed)
		return -EAGAIN;
	if (own->sent - own->completed == own->sends.count)
		return -ENOBUFS;

	struct ibv_sge buffer = { sl_buffer_at(&own->sends, own->sent % own->sends.count), length,
		                  own->sends.keys->lkey[base->port] };
	struct ibv_send_wr *bad, request = {
		.sg_list = &buffer,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED | (flags & SL_SEND_SILENT ? 0 : IBV_SEND_SOLICITED),
		.wr.ud = { .ah = sl_handle_for(rail, &own->handles, to->rail, own->sent,
		                               own->completed),
		           .remote_qkey = QKEY },
	};

	if (!request.wr.ud.ah)
		return -EAGAIN;
	memcpy(&request.wr.ud.remote_qpn, to->rail.qpn, sizeof(to->rail.qpn));
	memcpy((void *)(uintptr_t)buffer.addr, data, length);
	if (ibv_post_send(own->qp, &request, &bad)) {
		own->failed = true;
		sl_datagrams_recover(rail, false);
		return -EAGAIN;
	}
	own->sent++;
	return 0;
}

void sl_datagrams_listen(struct sl_rail *base, bool polling)
{
	struct sl_verbs_rail *rail = sl_verbs_rail(base);

	if (!rail->datagrams)
		return;
	sl_channel_clear(rail, rail->datagrams->channel);
	sl_cq_arm(&rail->datagrams->receive_cq, polling);
}

static bool find_arrivals(struct sl_verbs_rail *rail)
{
	struct sl_datagrams *own = rail->datagrams;
	const struct sl_buffers *more;

	collect_arrivals(own);
	if (own->arrival_count > own->receives.count / 2 &&
	    (more = sl_stock_double(rail, &own->receives)))
		own->failed |= sl_buffers_post_all(rail, more, own->qp) != 0;
	if (!own->arrival_count && own->failed)
		sl_datagrams_recover(rail, false);
	return own->arrival_count;
}

size_t sl_datagram_receive(struct sl_rail *base, uint8_t data[SL_DATAGRAM_MAX])
{
	struct sl_verbs_rail *rail = sl_verbs_rail(base);
	struct sl_datagrams *own = rail->datagrams;

	if (!own || (own->next_arrival == own->arrival_count && !find_arrivals(rail)))
		return 0;

	struct arrival arrival = own->arrivals[own->next_arrival++];
	const struct sl_buffers *part = sl_stock_part(&own->receives, arrival.buffer);
	size_t length = arrival.length > GRH_SIZE && arrival.length <= part->size
	                        ? arrival.length - GRH_SIZE
	                        : 0;

	*data = 0;
	memcpy(data, (const void *)(uintptr_t)(arrival.buffer + GRH_SIZE), length);
	own->failed |= sl_buffers_post(rail, part, own->qp, arrival.buffer) != 0;
	return SL_MAX(length, 1);
}
