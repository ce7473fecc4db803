/* rail.c: opens, arms and closes a rail. */
#include "device/verbs/rail.h"

#include <string.h>

void sl_verbs_arm(struct sl_rail *base)
{
	struct sl_verbs_rail *rail = sl_verbs_rail(base);

	if (!rail->channel)
		return;
	sl_channel_clear(rail, rail->channel);
	sl_cq_arm(&rail->send_cq, false);
	for (unsigned i = 0; i < rail->receiver.cq_count; i++)
		sl_cq_arm(&rail->receiver.cqs[i], true);
}

void sl_verbs_close_rail(struct sl_rail *base)
{
	struct sl_verbs_rail *rail = sl_verbs_rail(base);
	const struct sl_system *system = rail->env->system;

	sl_list_each_safe (node, &rail->retiring)
		sl_lane_free(rail, SL_OWNER(node, struct sl_verbs_lane, retiring));
	sl_datagrams_close(rail);
	sl_receiver_close(rail);
	sl_cq_close(&rail->send_cq);
	if (rail->thread_domain) {
		rail->calls->dealloc_pd(rail->pd);
		rail->calls->dealloc_td(rail->thread_domain);
	}
	sl_budget_count(rail->verbs, -(ssize_t)rail->queue_bytes, true);
	if (rail->channel) {
		rail->calls->destroy_comp_channel(rail->channel);
	} else {
		system->close(system, base->control_fd);
		system->close(system, base->wake_fd);
	}
	sl_free(rail->env, rail);
}

static void open_thread_domain(struct sl_verbs_rail *rail)
{
	struct ibv_context *context = rail->adapter->context;
	struct ibv_parent_domain_init_attr attr = {
		.pd = rail->adapter->pd,
		.td = rail->calls->alloc_td(context, &(struct ibv_td_init_attr){ 0 })
	};

	rail->pd = attr.td ? rail->calls->alloc_parent_domain(context, &attr) : NULL;
	if (rail->pd) {
		rail->thread_domain = attr.td;
		return;
	}
	if (attr.td)
		rail->calls->dealloc_td(attr.td);
	rail->pd = attr.pd;
}

static int open_queues(struct sl_verbs_rail *rail, uint64_t endpoint)
{
	int status = sl_channel_open(rail, &rail->channel);

	/* Ids are random, so a node's ranks spread over the adapter's interrupts. */
	rail->vector = endpoint % SL_MAX(rail->adapter->context->num_comp_vectors, 1);
	open_thread_domain(rail);
	if (!status)
		status = sl_cq_open(rail, &rail->send_cq, rail->base.cq_depth, rail->channel);
	if (!status)
		status = sl_datagrams_open(rail);
	if (!status)
		status = sl_receiver_open(rail);
	if (status)
		return status;
	rail->base.wake_fd = rail->channel->fd;
	rail->post_send = rail->adapter->context->ops.post_send;
	rail->sends.poll = rail->send_cq.poll;
	rail->sends.cq = rail->send_cq.cq;
	rail->inline_write.opcode = IBV_WR_RDMA_WRITE;
	rail->inline_write.sg_list = &rail->inline_data;
	rail->inline_write.num_sge = 1;
	return 0;
}

static int poll_nothing(struct ibv_cq *cq, int count, struct ibv_wc *entries)
{
	(void)cq, (void)count, (void)entries;
	return 0;
}

/* A dead adapter must not keep an endpoint from the other ports, so it gets a rail that is down for
 * good, with descriptors that never fire. */
static int open_without_queues(struct sl_verbs_rail *rail)
{
	const struct sl_system *system = rail->env->system;

	rail->failed = true;
	rail->sends.poll = rail->receiver.batch.poll = poll_nothing;
	rail->base.control_fd = system->eventfd_open(system);
	rail->base.wake_fd = system->eventfd_open(system);
	return SL_MIN(0, SL_MIN(rail->base.control_fd, rail->base.wake_fd));
}

static int set_up(struct sl_verbs_rail *rail, uint64_t endpoint)
{
	const struct sl_adapter *adapter = rail->adapter;
	struct sl_rail *base = &rail->base;
	bool alive;

	base->ops = &sl_verbs_device;
	base->id = SL_DEVICE_verbs;
	base->control_fd = base->wake_fd = -1;
	base->cq_depth = SL_MIN(rail->env->config.cq_depth, (uint64_t)adapter->attr.max_cqe);
	base->cq_room = base->cq_depth;
	base->max_inline = adapter->max_inline;
	base->max_sge = adapter->max_sge;
	memcpy(base->device, adapter->name, sizeof(base->device));
	sl_list_init(&rail->retiring);

	pthread_mutex_lock(&rail->verbs->status_lock);
	sl_rail_set_status(rail, &rail->port->status);
	alive = sl_adapter_is_alive(adapter);
	base->max_datagram = SL_MAX(128U << rail->status.mtu, SL_DATAGRAM_MIN);
	base->connections = sl_budget_connections(
		rail->verbs, rail->port,
		sl_own_receive_bytes(rail->verbs, adapter, rail->receiver.packet_size));
	pthread_mutex_unlock(&rail->verbs->status_lock);

	return alive ? open_queues(rail, endpoint) : open_without_queues(rail);
}

int sl_verbs_open_rail(struct sl_domain *domain, unsigned port, const struct sl_rail_attr *attr,
                       struct sl_rail **opened)
{
	struct sl_verbs *verbs = sl_verbs(domain);
	struct sl_verbs_rail *rail = sl_zalloc(verbs->env, sizeof(*rail));
	int status = -ENOMEM;

	if (rail) {
		rail->verbs = verbs;
		rail->env = verbs->env;
		rail->calls = &verbs->calls;
		rail->port = &verbs->ports[port];
		rail->adapter = rail->port->adapter;
		rail->base.port = port;
		rail->receiver.packet_size = attr->packet_size;
		status = set_up(rail, attr->endpoint);
		if (!status) {
			*opened = &rail->base;
			return 0;
		}
		sl_verbs_close_rail(&rail->base);
	}
	sl_error(verbs->env, "cannot make the queues and buffers of %s port %u: %s%s",
	         verbs->ports[port].adapter->name, verbs->ports[port].number, strerror(-status),
	         sl_memory_advice(verbs, 0, status).text);
	return status;
}
