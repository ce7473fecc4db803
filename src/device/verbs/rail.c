/* rail.c: opens, arms and closes a rail, and holds the device's table. */
#include "device/verbs/rail.h"

#include <stdio.h>
#include <string.h>

#define FIRST_BUCKETS 16

static int affinity(const struct sl_rail *rail, const struct sl_rail_address *remote)
{
	return sl_port_affinity(&rail->address, remote);
}

static void arm(struct sl_rail *base)
{
	struct sl_verbs_rail *rail = sl_verbs_rail(base);

	if (!rail->channel)
		return;
	sl_channel_clear(rail, rail->channel);
	sl_cq_arm(&rail->send_cq, false);
	for (unsigned i = 0; i < rail->receiver.cq_count; i++)
		sl_cq_arm(&rail->receiver.cqs[i], true);
}

static void close_rail(struct sl_rail *base)
{
	struct sl_verbs_rail *rail = sl_verbs_rail(base);
	const struct sl_system *system = rail->env->system;

	sl_list_each_safe (node, &rail->retiring)
		sl_lane_free(rail, SL_OWNER(node, struct sl_verbs_lane, retiring));
	sl_datagrams_close(rail);
	sl_receiver_close(rail);
	sl_cq_close(&rail->send_cq);
	if (rail->channel) {
		rail->calls->destroy_comp_channel(rail->channel);
	} else {
		system->close(system, base->control_fd);
		system->close(system, base->wake_fd);
	}
	sl_free(rail->env, rail->buckets);
	sl_free(rail->env, rail);
}

static int open_queues(struct sl_verbs_rail *rail)
{
	int status = sl_channel_open(rail, &rail->channel);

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
	rail->sends.poll = rail->adapter->context->ops.poll_cq;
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

	rail->alerts = SL_ALERT_FATAL;
	rail->sends.poll = rail->receiver.batch.poll = poll_nothing;
	rail->base.control_fd = system->eventfd_open(system);
	rail->base.wake_fd = system->eventfd_open(system);
	return SL_MIN(0, SL_MIN(rail->base.control_fd, rail->base.wake_fd));
}

static int set_up(struct sl_verbs_rail *rail)
{
	const struct sl_adapter *adapter = rail->adapter;
	struct sl_rail *base = &rail->base;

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
	sl_rail_adopt(rail, &rail->port->status);

	bool alive = sl_adapter_is_alive(adapter);

	pthread_mutex_unlock(&rail->verbs->status_lock);

	rail->buckets = sl_zalloc(rail->env, FIRST_BUCKETS * sizeof(*rail->buckets));
	rail->bucket_mask = FIRST_BUCKETS - 1;
	if (!rail->buckets)
		return -ENOMEM;
	return alive ? open_queues(rail) : open_without_queues(rail);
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
		status = set_up(rail);
		if (!status) {
			*opened = &rail->base;
			return 0;
		}
		close_rail(&rail->base);
	}

	char advice[SL_ADVICE_SIZE];

	sl_memory_advice(verbs, 0, status, advice);
	sl_error(verbs->env, "cannot make the queues and buffers of %s port %u: %s%s",
	         verbs->ports[port].adapter->name, verbs->ports[port].number, strerror(-status),
	         advice);
	return status;
}

static int open_domain(const struct sl_env *env, struct sl_domain **domain, char *why,
                       size_t why_size)
{
	const struct sl_config *config = &env->config;
	int status;

	snprintf(why, why_size, "SLUICE_DEVICES leaves it out; set it to auto");
	status = config->devices.verbs ? sl_verbs_open(env, domain, why, why_size) : 0;
	if (status == -ENODEV && config->devices.automatic &&
	    config->atomics != SL_ATOMICS_ADAPTER) {
		sl_info(env, "using shared memory alone: %s", why);
		return 0;
	}
	if (status)
		sl_error(env, "%s", why);
	return status;
}

const struct sl_device sl_verbs_device = {
	.name = "verbs",
	.caps = SL_CAP_RDMA | SL_CAP_FAILOVER,
	.vbuf_size = 8 * SL_KIB + 2 * (size_t)SL_CACHE_LINE,
	.vbuf_max = 2048,
	.ring_slot_size = 2 * SL_KIB + 2 * (size_t)SL_CACHE_LINE,
	.open_domain = open_domain,
	.close_domain = sl_verbs_close,
	.open_rail = sl_verbs_open_rail,
	.alloc = sl_verbs_alloc,
	.free = sl_verbs_free,
	.report_refusal = sl_verbs_report_refusal,
	.send_datagram = sl_datagram_send,
	.receive_datagram = sl_datagram_receive,
	.affinity = affinity,
	.open_lane = sl_lane_open,
	.connect_lane = sl_lane_connect,
	.close_lane = sl_lane_close,
	.next_event = sl_rail_next_event,
	.arm = arm,
	.close = close_rail,
	.suspend = sl_verbs_suspend,
	.resume = sl_verbs_resume,
	.event_fd = sl_verbs_event_fd,
	.read_events = sl_verbs_read_events,
	.register_memory = sl_verbs_register,
	.deregister_memory = sl_verbs_deregister,
	.pins_pages = sl_verbs_pins_pages,
	.atomicity = sl_verbs_atomicity,
	.stop_lane = sl_verbs_stop_lane,
};
