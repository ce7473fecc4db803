/* adapter.c: opens a device, and finds out by trial what its queue pairs can do. */
#include <stdio.h>
#include <string.h>

#include "device/verbs/verbs.h"

#define INLINE_STEP 32

void sl_adapter_explain_open(int error, char why[SL_REASON_SIZE])
{
	bool access = error == -EACCES || error == -EPERM || error == -ENOENT;

	snprintf(why, SL_REASON_SIZE, "it cannot be opened: %s%s", strerror(-error),
	         access ? "; give this user read and write access to /dev/infiniband/uverbs*" : "");
}

static int open_context(struct sl_verbs *verbs, struct sl_adapter *adapter)
{
	int count = 0, status = -ENODEV;
	struct ibv_device **devices = verbs->calls.get_device_list(&count);

	if (!devices)
		return sl_verbs_errno();
	for (int i = 0; i < count && status == -ENODEV; i++) {
		if (strcmp(devices[i]->name, adapter->name) != 0)
			continue;
		adapter->context = verbs->calls.open_device(devices[i]);
		status = adapter->context ? 0 : sl_verbs_errno();
	}
	verbs->calls.free_device_list(devices);
	return status;
}

static uint64_t operations_of(const struct sl_adapter *adapter)
{
	uint64_t atomics = IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP;

	return IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE |
	       IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ |
	       (adapter->attr.atomic_cap == IBV_ATOMIC_NONE ? 0 : atomics);
}

int sl_adapter_create_qp(const struct sl_verbs *verbs, const struct sl_adapter *adapter,
                         struct ibv_qp_init_attr_ex *attr, struct ibv_qp **qp)
{
	bool reliable = attr->qp_type == IBV_QPT_RC;

	attr->cap.max_recv_sge = !attr->srq;
	attr->cap.max_send_sge = 1;
	if (reliable) {
		attr->cap.max_send_wr = adapter->sq_depth;
		attr->cap.max_send_sge = adapter->max_sge;
		attr->cap.max_inline_data = adapter->max_inline;
	}
	attr->comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	attr->send_ops_flags = operations_of(adapter);
	/* The extended attributes start with the plain ones. */
	*qp = reliable && adapter->declares_operations
	              ? verbs->calls.create_qp_ex(adapter->context, attr)
	              : verbs->calls.create_qp(attr->pd, (struct ibv_qp_init_attr *)attr);
	return *qp ? 0 : sl_verbs_errno();
}

/* Some drivers refuse an inline size that is too large, and others grant less in silence. */
static int try_qp(struct sl_verbs *verbs, struct sl_adapter *adapter, struct ibv_cq *cq,
                  enum ibv_qp_type type)
{
	struct ibv_qp_init_attr_ex attr = { .qp_type = type,
		                            .pd = adapter->pd,
		                            .send_cq = cq,
		                            .recv_cq = cq,
		                            .cap = { .max_send_wr = 1, .max_recv_wr = 1 } };
	struct ibv_qp *qp;
	int status = sl_adapter_create_qp(verbs, adapter, &attr, &qp);

	if (status)
		return status;
	if (type == IBV_QPT_RC)
		adapter->max_inline = SL_MIN(adapter->max_inline, attr.cap.max_inline_data);
	verbs->calls.destroy_qp(qp);
	return 0;
}

/* No attribute gives the inline limit, and the deepest queue depends on the size of its slots. */
static int fit_rc(struct sl_verbs *verbs, struct sl_adapter *adapter, struct ibv_cq *cq)
{
	const struct sl_config *config = &verbs->env->config;
	const struct ibv_device_attr *attr = &adapter->attr;
	int status;

	adapter->max_sge = SL_MIN(SL_MAX_SGE, attr->max_sge);
	if (attr->max_sge_rd > 0)
		adapter->max_sge = SL_MIN(adapter->max_sge, (uint32_t)attr->max_sge_rd);
	adapter->max_inline = 0;
	adapter->sq_depth = 1;
	adapter->declares_operations = true;
	adapter->declares_operations = !try_qp(verbs, adapter, cq, IBV_QPT_RC);
	adapter->max_inline = config->inline_size;
	while ((status = try_qp(verbs, adapter, cq, IBV_QPT_RC)) && adapter->max_inline)
		adapter->max_inline = (adapter->max_inline - 1) / INLINE_STEP * INLINE_STEP;
	if (status)
		return status;
	adapter->sq_depth = SL_MIN(config->sq_depth, (uint64_t)attr->max_qp_wr);
	while ((status = try_qp(verbs, adapter, cq, IBV_QPT_RC)) &&
	       adapter->sq_depth > config->sq_depth / 16 + 4)
		adapter->sq_depth /= 2;
	return status;
}

/* Returns the first thing that the adapter would not make, or NULL. */
static const char *try_out(struct sl_verbs *verbs, struct sl_adapter *adapter, int *status)
{
	const struct sl_system *system = verbs->env->system;
	const char *lack = NULL;

	if ((*status = system->set_nonblocking(system, adapter->context->async_fd)))
		return "events";
	if ((*status = -verbs->calls.query_device(adapter->context, &adapter->attr)))
		return "attributes";
	adapter->pd = verbs->calls.alloc_pd(adapter->context);
	if (!adapter->pd) {
		*status = sl_verbs_errno();
		return "protection domain";
	}

	struct ibv_cq *cq = verbs->calls.create_cq(adapter->context, 2, NULL, NULL, 0);

	if (!cq) {
		*status = sl_verbs_errno();
		return "completion queue";
	}
	if ((*status = fit_rc(verbs, adapter, cq))) {
		lack = "reliable connections (RC)";
	} else if ((*status = try_qp(verbs, adapter, cq, IBV_QPT_UD))) {
		lack = "datagrams (UD)";
	} else if (adapter->attr.max_qp_rd_atom < 1 || adapter->attr.max_qp_init_rd_atom < 1) {
		*status = -EOPNOTSUPP;
		lack = "RDMA reads";
	}
	verbs->calls.destroy_cq(cq);
	return lack;
}

static uint32_t on_demand_operations(struct sl_verbs *verbs, const struct sl_adapter *adapter)
{
	struct ibv_odp_caps caps = { 0 };

	if (!verbs->env->config.odp)
		return 0;
	if (verbs->calls.query_odp && !verbs->calls.query_odp(adapter->context, &caps) &&
	    caps.general_caps & IBV_ODP_SUPPORT)
		return caps.per_transport_caps.rc_odp_caps;
	sl_info(verbs->env, "%s has no on-demand paging, so SLUICE_ODP does not apply to it",
	        adapter->name);
	return 0;
}

int sl_adapter_open(struct sl_verbs *verbs, struct sl_adapter *adapter, char why[SL_REASON_SIZE])
{
	int status = open_context(verbs, adapter);

	if (status) {
		sl_adapter_explain_open(status, why);
		return status == -ENOMEM ? status : -ENODEV;
	}

	const char *lack = try_out(verbs, adapter, &status);

	if (!lack) {
		adapter->dead = false;
		adapter->on_demand = on_demand_operations(verbs, adapter);
		return 0;
	}
	sl_adapter_close(verbs, adapter);
	if (status == -ENOMEM) {
		snprintf(why, SL_REASON_SIZE, "it has no memory for %s%s", lack,
		         sl_memory_advice(verbs, 0, status).text);
		return status;
	}
	snprintf(why, SL_REASON_SIZE, "it offers no %s: %s; Sluice needs InfiniBand or RoCE", lack,
	         strerror(-status));
	return -ENODEV;
}

void sl_adapter_close(struct sl_verbs *verbs, struct sl_adapter *adapter)
{
	if (adapter->pd)
		verbs->calls.dealloc_pd(adapter->pd);
	if (adapter->context)
		verbs->calls.close_device(adapter->context);
	adapter->pd = NULL;
	adapter->context = NULL;
}

void sl_adapter_stand_by(const struct sl_verbs *verbs, struct sl_adapter *adapter)
{
	adapter->standby = true;
	for (unsigned i = 0; i < verbs->base.port_count; i++)
		adapter->standby &= verbs->ports[i].adapter != adapter;
}

void sl_port_refresh(struct sl_verbs *verbs, struct sl_port *port)
{
	if (sl_adapter_is_alive(port->adapter))
		sl_port_examine(&verbs->calls, verbs->env, port->adapter->context, port->number,
		                &port->status);
	else
		port->status.fault = "the adapter failed or was removed; see the kernel's log";
}
