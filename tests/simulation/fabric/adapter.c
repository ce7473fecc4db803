/* Devices, their contexts and asynchronous events, and the life of every verbs object. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fabric/objects.h"
#include "world/descriptor.h"

struct event {
	struct sl_list link;
	struct ibv_async_event verbs;
};

struct sim_fabric sim_fabric;

void sim_fabric_reset(void)
{
	sim_fabric = (struct sim_fabric){ 0 };
	sim_drop_datagrams();
	sim_forget_queue_pairs();
	sim_forget_regions();
}

void sim_host_init(struct sim_host *host, unsigned number, const struct sim_profile *profile,
                   unsigned ports, unsigned ports_per_adapter)
{
	*host = (struct sim_host){ .number = number,
		                   .profile = profile,
		                   .port_count = ports,
		                   .adapter_count = ports / ports_per_adapter };
	memcpy(host->pkeys, profile->pkeys, sizeof(host->pkeys));
	for (unsigned i = 0; i < host->adapter_count; i++) {
		struct sim_adapter *adapter = &host->adapters[i];

		snprintf(adapter->device.name, sizeof(adapter->device.name), "sim%u", i);
		adapter->device.node_type = IBV_NODE_CA;
		adapter->device.transport_type = IBV_TRANSPORT_IB;
		adapter->host = host;
		adapter->max_qp = profile->max_qp;
		adapter->ports = &host->ports[i * ports_per_adapter];
		adapter->port_count = ports_per_adapter;
		sl_list_init(&adapter->contexts);
	}
	for (unsigned i = 0; i < ports; i++) {
		struct sim_port *port = &host->ports[i];

		port->adapter = &host->adapters[i / ports_per_adapter];
		port->number = 1 + i % ports_per_adapter;
		port->network = i;
		port->ipv4_index = profile->uneven ? sim_between(2, SIM_GID_TABLE - 2) : 2;
		port->mtu = profile->uneven ? sim_between(IBV_MTU_512, IBV_MTU_4096) : profile->mtu;
		/* Four lanes of EDR. */
		port->width = 2;
		port->speed = 32;
	}
}

void sim_overlap(void)
{
	if (sim_one_in(sim_fabric.weather.overlap_odds))
		sim_run_hardware(sim_spread(4 * SL_MICROSECOND));
}

void *sim_object_new(const struct sim_kind *kind, size_t size, struct ibv_context *context)
{
	struct sim_object *object;

	if (context && SIM(context, context)->dead) {
		errno = EIO;
		return NULL;
	}
	if (sim_refuses(sim.process, sim.process->refusal_odds)) {
		sim_tally(resource_refused);
		errno = ENOMEM;
		return NULL;
	}
	object = sim_zalloc(size);
	object->kind = kind;
	object->process = sim.process;
	sl_list_append(&sim.process->objects, &object->link);
	return object;
}

void *sim_object_at_cost(const struct sim_kind *kind, size_t size, struct ibv_context *context,
                         struct sim_cost cost)
{
	struct sim_process *process = sim.process;
	struct sim_object *object;

	if (process->locked_bytes + cost.locked > process->lockable) {
		errno = ENOMEM;
		return NULL;
	}
	object = sim_object_new(kind, size, context);
	if (!object)
		return NULL;
	object->cost = cost;
	process->locked_bytes += cost.locked;
	process->driver_bytes += cost.locked + cost.other;
	sim_note_peak(process);
	return object;
}

static void discard(struct sim_object *object)
{
	object->process->locked_bytes -= object->cost.locked;
	object->process->driver_bytes -= object->cost.locked + object->cost.other;
	object->kind->dismantle(object);
	sl_list_unlink(&object->link);
	free(object);
}

int sim_object_destroy(struct sim_object *object)
{
	sim_require(!object->users,
	            "rank %u destroys a %s that %u objects or requests in flight still use",
	            object->process->number, object->kind->name, object->users);
	sim_require(!object->unacknowledged,
	            "rank %u would hang: it destroys a %s with unacknowledged events",
	            object->process->number, object->kind->name);
	discard(object);
	return 0;
}

void sim_fabric_check_released(const struct sim_process *process)
{
	sim_require(sl_list_empty(&process->objects), "rank %u left a %s undestroyed",
	            process->number,
	            SL_OWNER(process->objects.previous, struct sim_object, link)->kind->name);
}

void sim_fabric_unplug(struct sim_process *process)
{
	/* Requests may hold regions that are younger than their queue, so order is by use. */
	while (!sl_list_empty(&process->objects)) {
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): what is freed has been unlinked. */
		sl_list_each_safe (node, &process->objects) {
			struct sim_object *object = SL_OWNER(node, struct sim_object, link);

			if (!object->users)
				discard(object);
		}
	}
}

void sim_raise_event(struct sim_context *context, enum ibv_event_type type, void *element, int port)
{
	struct event *event = sim_zalloc(sizeof(*event));

	event->verbs.event_type = type;
	if (type == IBV_EVENT_SRQ_LIMIT_REACHED)
		event->verbs.element.srq = &((struct sim_srq *)element)->verbs;
	else if (element)
		event->verbs.element.qp = &((struct sim_qp *)element)->verbs;
	else
		event->verbs.element.port_num = port;
	sl_list_append(&context->events, &event->link);
	sim_descriptor_raise(context->verbs.async_fd);
}

static struct sim_object *subject(const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		return &SIM(qp, event->element.qp)->object;
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		return &SIM(srq, event->element.srq)->object;
	default:
		return NULL;
	}
}

static void drop_event(struct sim_context *context, struct event *event)
{
	sl_list_unlink(&event->link);
	free(event);
	if (sl_list_empty(&context->events))
		sim_descriptor_lower(context->verbs.async_fd);
}

void sim_drop_events(struct sim_context *context, const void *element)
{
	sl_list_each_safe (node, &context->events) {
		struct event *event = SL_OWNER(node, struct event, link);

		if (subject(&event->verbs) == element)
			drop_event(context, event);
	}
}

static int get_async_event(struct ibv_context *verbs, struct ibv_async_event *result)
{
	struct sim_context *context = SIM(context, verbs);
	struct event *event = SL_OWNER(context->events.next, struct event, link);

	if (sl_list_empty(&context->events)) {
		sim_require(!sim_descriptor_blocks(verbs->async_fd),
		            "ibv_get_async_event would block");
		errno = EAGAIN;
		return -1;
	}
	*result = event->verbs;
	drop_event(context, event);
	if (subject(result))
		subject(result)->unacknowledged++;
	return 0;
}

static void ack_async_event(struct ibv_async_event *event)
{
	if (subject(event))
		sim_require(subject(event)->unacknowledged--, "an event is acknowledged twice");
}

void sim_adapter_fail(struct sim_adapter *adapter)
{
	sim_tally(device_fatal);
	sim_trace("host %lu loses adapter %lu", adapter->host->number,
	          adapter - adapter->host->adapters);
	adapter->dead = true;
	for (unsigned i = 0; i < adapter->port_count; i++)
		adapter->ports[i].down = true;
	sl_list_each (node, &adapter->contexts) {
		struct sim_context *context = SL_OWNER(node, struct sim_context, in_adapter);

		context->dead = true;
		sim_raise_event(context, IBV_EVENT_DEVICE_FATAL, NULL, 0);
		sim_fail_queue_pairs(context);
	}
}

static void dismantle_list(struct sim_object *object)
{
	(void)object;
}

struct device_list {
	struct sim_object object;
	struct ibv_device *devices[SIM_PORTS_MAX + 1];
};

static struct ibv_device **get_device_list(int *count)
{
	static const struct sim_kind kind = { "device list", dismantle_list };
	struct device_list *list = sim_object_new(&kind, sizeof(*list), NULL);
	struct sim_host *host = sim.process->host;

	if (!list)
		return NULL;
	for (unsigned i = 0; i < host->adapter_count; i++)
		list->devices[i] = &host->adapters[i].device;
	if (count)
		*count = (int)host->adapter_count;
	return list->devices;
}

static void free_device_list(struct ibv_device **devices)
{
	sim_object_destroy(&SL_OWNER(devices, struct device_list, devices)->object);
}

static void dismantle_context(struct sim_object *object)
{
	struct sim_context *context = (struct sim_context *)object;

	sim_drop_events(context, NULL);
	sl_list_unlink(&context->in_adapter);
	sim_descriptor_close(context->verbs.async_fd);
}

static struct ibv_context *open_device(struct ibv_device *device)
{
	static const struct sim_kind kind = { "device context", dismantle_context };
	struct sim_adapter *adapter = SL_OWNER(device, struct sim_adapter, device);
	struct sim_context *context;

	if (adapter->dead) {
		errno = EIO;
		return NULL;
	}
	context = sim_object_new(&kind, sizeof(*context), NULL);
	if (!context)
		return NULL;
	context->adapter = adapter;
	sl_list_init(&context->events);
	sl_list_append(&adapter->contexts, &context->in_adapter);
	context->verbs.device = device;
	context->verbs.async_fd = sim_descriptor_open(sim.process);
	context->verbs.num_comp_vectors = SIM_VECTORS;
	context->verbs.ops.post_send = sim_post_send;
	context->verbs.ops.post_recv = sim_post_recv;
	context->verbs.ops.post_srq_recv = sim_post_srq_recv;
	context->verbs.ops.poll_cq = sim_poll_cq;
	context->verbs.ops.req_notify_cq = sim_notify_cq;
	return &context->verbs;
}

static int close_device(struct ibv_context *context)
{
	return sim_object_destroy(&SIM(context, context)->object);
}

static int query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	const struct sim_profile *profile = sim_profile_of(context);

	*attr = (struct ibv_device_attr){
		.fw_ver = "simulated",
		.max_mr_size = UINT64_MAX,
		.max_qp = (int)profile->max_qp,
		.max_qp_wr = (int)profile->max_qp_wr,
		.max_sge = (int)profile->max_sge,
		.max_sge_rd = (int)profile->max_sge,
		.max_cq = 1 << 20,
		.max_cqe = (int)profile->max_cqe,
		.max_mr = 1 << 20,
		.max_pd = 1 << 20,
		.max_ah = (int)profile->max_ah,
		.max_qp_rd_atom = (int)profile->max_reads,
		.max_qp_init_rd_atom = (int)profile->max_reads,
		.atomic_cap = profile->atomics,
		.max_srq = profile->max_srq_wr ? 1 << 10 : 0,
		.max_srq_wr = (int)profile->max_srq_wr,
		.max_srq_sge = !!profile->max_srq_wr,
		.max_pkeys = SIM_PKEY_TABLE,
		.phys_port_cnt = SIM(context, context)->adapter->port_count,
	};
	return SIM(context, context)->dead ? EIO : 0;
}

static int query_odp(struct ibv_context *context, struct ibv_odp_caps *caps)
{
	*caps = (struct ibv_odp_caps){ 0 };
	if (sim_profile_of(context)->on_demand_paging) {
		caps->general_caps = IBV_ODP_SUPPORT;
		caps->per_transport_caps.rc_odp_caps =
			IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_WRITE |
			IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC;
	}
	return 0;
}

static enum ibv_fork_status is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

const struct sl_verbs_calls sim_verbs = {
	.get_device_list = get_device_list,
	.free_device_list = free_device_list,
	.open_device = open_device,
	.close_device = close_device,
	.query_device = query_device,
	.query_port_attr = sim_query_port,
	.query_gid_entry = sim_query_gid,
	.query_pkey = sim_query_pkey,
	.get_async_event = get_async_event,
	.ack_async_event = ack_async_event,
	.alloc_pd = sim_alloc_pd,
	.dealloc_pd = sim_dealloc_pd,
	.reg_mr = sim_reg_mr,
	.reg_dmabuf_mr = sim_reg_dmabuf_mr,
	.dereg_mr = sim_dereg_mr,
	.create_comp_channel = sim_create_channel,
	.destroy_comp_channel = sim_destroy_channel,
	.create_cq = sim_create_cq,
	.destroy_cq = sim_destroy_cq,
	.get_cq_event = sim_get_cq_event,
	.ack_cq_events = sim_ack_cq_events,
	.create_srq = sim_create_srq,
	.destroy_srq = sim_destroy_srq,
	.modify_srq = sim_modify_srq,
	.create_qp = sim_create_qp,
	.create_qp_ex = sim_create_qp_ex,
	.create_cq_ex = sim_create_cq_ex,
	.alloc_td = sim_alloc_td,
	.dealloc_td = sim_dealloc_td,
	.alloc_parent_domain = sim_alloc_parent_domain,
	.modify_qp = sim_modify_qp,
	.query_qp = sim_query_qp,
	.destroy_qp = sim_destroy_qp,
	.create_ah = sim_create_ah,
	.destroy_ah = sim_destroy_ah,
	.query_qp_data_in_order = sim_data_in_order,
	.is_fork_initialized = is_fork_initialized,
	.query_odp = query_odp,
	.prefetch = sim_prefetch,
};
