/* endpoint.c: an endpoint's life: bindings, options, enabling and closing. */
#include "hosts/libfabric/cq.h"
#include "hosts/libfabric/host.h"

/* From libfabric 1.18 on. */
#define OPT_CUDA_API_PERMITTED 10

/* The protocol bits that every user receive ignores: 32 in Open MPI, 54 and 55 in MPICH. */
#define HOSTS_IGNORE (UINT64_C(1) << 32 | UINT64_C(1) << 54 | UINT64_C(1) << 55)
#define INTEL_MPI_IGNORES (UINT64_C(1) << 61 | UINT64_C(1) << 62)

static const uint32_t counted_kinds[] = { SLUICE_SEND, SLUICE_RECV, SLUICE_READ, SLUICE_WRITE };

int sl_fi_not_enabled(void)
{
	return sl_fi_refuse(-FI_EOPBADSTATE, "the endpoint is not enabled; call fi_enable");
}

int sl_fi_refuse_flags(uint64_t flags)
{
	if (flags & SL_FI_UNKEPT)
		return sl_fi_refuse(-FI_EBADFLAGS,
		                    "FI_COMMIT_COMPLETE, FI_TRIGGER and FI_MULTICAST "
		                    "are not offered; leave them out");
	return sl_fi_refuse(-FI_EBADFLAGS,
	                    "FI_FENCE is only for one-sided calls on an endpoint without FI_SEND; "
	                    "wait for the earlier completions instead");
}

static int take(struct sl_fi_endpoint *endpoint, struct sl_fi_binding *binding, struct fid *fid)
{
	struct sl_fi_bindable *target = (struct sl_fi_bindable *)fid;

	if (binding->target)
		return sl_fi_refuse(-FI_EINVAL, "the endpoint already has such a binding");
	if (target->domain != endpoint->domain)
		return sl_fi_refuse(-FI_EDOMAIN,
		                    "an endpoint binds only objects of its own domain");
	target->users++;
	binding->target = target;
	binding->endpoint = endpoint;
	return 0;
}

static void release(struct sl_fi_binding *binding)
{
	if (binding->target)
		binding->target->users--;
}

static int bind_cq(struct sl_fi_endpoint *endpoint, struct fid *cq, uint64_t flags)
{
	const uint32_t selective = flags & FI_SELECTIVE_COMPLETION ? SLUICE_QUIET : 0;
	int error = 0;

	if (!(flags & (FI_TRANSMIT | FI_RECV)) ||
	    flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION))
		return -FI_EBADFLAGS;
	if (flags & FI_TRANSMIT && !(error = take(endpoint, &endpoint->tx_cq, cq)))
		endpoint->tx.selective = selective;
	if (!error && flags & FI_RECV && !(error = take(endpoint, &endpoint->rx_cq, cq)))
		endpoint->rx.selective = selective;
	return error;
}

static int bind_counter(struct sl_fi_endpoint *endpoint, struct fid *counter, uint64_t flags)
{
	int error = 0;

	/* As in libfabric's own providers, the remote flags count nothing without FI_RMA_EVENT. */
	if (flags & ~(FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE))
		return -FI_EBADFLAGS;
	for (size_t i = 0; i < SL_FI_COUNT(counted_kinds) && !error; i++) {
		endpoint->counters[i].kind = counted_kinds[i];
		if (flags & counted_kinds[i])
			error = take(endpoint, &endpoint->counters[i], counter);
	}
	return error;
}

static int bind_object(struct fid *fid, struct fid *object, uint64_t flags)
{
	struct sl_fi_endpoint *endpoint = sl_fi_endpoint_of(fid);

	if (endpoint->engine)
		return sl_fi_refuse(-FI_EOPBADSTATE, "call fi_ep_bind before fi_enable");
	switch (object->fclass) {
	case FI_CLASS_AV:
		return take(endpoint, &endpoint->av, object);
	case FI_CLASS_CQ:
		return bind_cq(endpoint, object, flags);
	case FI_CLASS_CNTR:
		return bind_counter(endpoint, object, flags);
	case FI_CLASS_EQ:
		return 0; /* a connectionless endpoint has no events */
	default:
		return -FI_EINVAL;
	}
}

/* Under FI_MR_HMEM a GPU's buffer is registered before its use. So a host-only job never asks the
 * driver, and no descriptor is read: some hosts pass one in place of an array. MPICH alone injects
 * from a GPU all the same. */
static void update_default_flags(struct sl_fi_endpoint *endpoint)
{
	const uint32_t memory =
		endpoint->unregistered_gpu || endpoint->domain->gpu_used ? SLUICE_GPU : 0;

	endpoint->tx.memory = endpoint->rx.memory = memory;
	endpoint->inject_flags = endpoint->unregistered_gpu || endpoint->for_mpich ? memory : 0;
	endpoint->tx.flags = sl_fi_flags(&endpoint->tx, endpoint->tx.op_flags, SLUICE_COPY);
	endpoint->send_flags = endpoint->tx.flags | sl_fi_level(endpoint->tx.op_flags);
	endpoint->rx.flags = sl_fi_flags(&endpoint->rx, endpoint->rx.op_flags, 0);
}

void sl_fi_admit_gpu(struct sl_fi_domain *domain)
{
	struct sl_fi_endpoint *endpoint;

	pthread_mutex_lock(&domain->lock);
	if (!atomic_exchange(&domain->gpu_used, true))
		LIST_FOREACH (endpoint, &domain->endpoints, node)
			update_default_flags(endpoint);
	pthread_mutex_unlock(&domain->lock);
}

static bool may_sleep(const struct sl_fi_binding *cq)
{
	return cq->target && sl_fi_cq_of(cq->target)->wait_fd >= 0;
}

/* A domain's endpoints are all locked or all used by one thread at a time, unless they were opened
 * with different threading models. Those that agree advance each other. */
static int open_engine(struct sl_fi_endpoint *endpoint)
{
	struct sl_fi_domain *domain = endpoint->domain;
	struct sluice_endpoint_attr attr = { .size = sizeof(attr),
		                             .usual_ignore = endpoint->usual_ignore };
	const struct sl_fi_endpoint *other;
	int error;

	if (endpoint->thread_safe)
		attr.flags |= SLUICE_ENDPOINT_THREAD_SAFE;
	if (may_sleep(&endpoint->tx_cq) || may_sleep(&endpoint->rx_cq))
		attr.flags |= SLUICE_ENDPOINT_WAIT;
	/* MPICH applies some accumulates itself, with plain loads and stores, under the lock that
	 * it also holds around its calls to this endpoint. Its ranks finalize without waiting for
	 * each other. */
	if (endpoint->for_mpich)
		attr.flags |= SLUICE_ENDPOINT_SERIAL_ATOMICS | SLUICE_ENDPOINT_LINGER;
	/* Open MPI polls such an endpoint beside the one whose messages would end a sleep. */
	if (!sl_fi_has_messages(endpoint))
		attr.flags |= SLUICE_ENDPOINT_NO_IDLE;
	pthread_mutex_lock(&domain->lock);
	update_default_flags(endpoint);
	LIST_FOREACH (other, &domain->endpoints, node)
		if (other->thread_safe == endpoint->thread_safe)
			attr.group = other->engine;
	error = sluice_endpoint_open(domain->context, &attr, &endpoint->engine);
	if (error)
		endpoint->engine = NULL;
	else
		LIST_INSERT_HEAD(&domain->endpoints, endpoint, node);
	pthread_mutex_unlock(&domain->lock);
	return error;
}

/* The engine is gone even if this fails. */
static int disable(struct sl_fi_endpoint *endpoint)
{
	int error;

	sl_fi_cq_detach(&endpoint->tx_cq);
	sl_fi_cq_detach(&endpoint->rx_cq);
	sl_fi_counters_detach(endpoint);
	sl_fi_av_detach(endpoint);
	pthread_mutex_lock(&endpoint->domain->lock);
	LIST_REMOVE(endpoint, node);
	pthread_mutex_unlock(&endpoint->domain->lock);
	error = sluice_endpoint_close(endpoint->engine);
	endpoint->engine = NULL;
	return sl_fi_is_late_ack(endpoint, error) ? 0 : error;
}

static int enable(struct sl_fi_endpoint *endpoint)
{
	const struct sl_fi_bindable *tx = endpoint->tx_cq.target, *rx = endpoint->rx_cq.target;
	int error;

	if (endpoint->engine)
		return 0;
	if (!endpoint->av.target)
		return sl_fi_refuse(-FI_ENOAV, "bind an address vector before fi_enable");
	if ((!tx && !rx) || (!tx && endpoint->caps & (FI_SEND | FI_READ | FI_WRITE)) ||
	    (!rx && endpoint->caps & FI_RECV))
		return sl_fi_refuse(-FI_ENOCQ, "bind a completion queue for each direction in use");
	error = open_engine(endpoint);
	if (error)
		return error;
	error = sluice_endpoint_address(endpoint->engine, endpoint->name);
	if (!error)
		error = sl_fi_av_attach(endpoint);
	if (!error && tx)
		error = sl_fi_cq_attach(&endpoint->tx_cq);
	if (!error && rx && rx != tx)
		error = sl_fi_cq_attach(&endpoint->rx_cq);
	for (size_t i = 0; i < SL_FI_COUNT(endpoint->counters) && !error; i++)
		sl_fi_set_listed(&endpoint->counters[i], true);
	if (error)
		disable(endpoint);
	return error;
}

static int control(struct fid *fid, int command, void *argument)
{
	struct sl_fi_endpoint *endpoint = sl_fi_endpoint_of(fid);
	struct sl_fi_direction *direction;
	uint64_t *flags = argument;

	if (command == FI_ENABLE)
		return enable(endpoint);
	if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG)
		return -FI_ENOSYS;
	if (!(*flags & FI_TRANSMIT) == !(*flags & FI_RECV))
		return -FI_EINVAL;
	direction = *flags & FI_TRANSMIT ? &endpoint->tx : &endpoint->rx;
	if (command == FI_GETOPSFLAG) {
		*flags = direction->op_flags;
		return 0;
	}
	if (sl_fi_check_flags(*flags))
		return -FI_EBADFLAGS;
	direction->op_flags = *flags & ~(FI_TRANSMIT | FI_RECV);
	update_default_flags(endpoint);
	return 0;
}

static int close_endpoint(struct fid *fid)
{
	struct sl_fi_endpoint *endpoint = sl_fi_endpoint_of(fid);
	const int error = endpoint->engine ? disable(endpoint) : 0;

	release(&endpoint->av);
	release(&endpoint->tx_cq);
	release(&endpoint->rx_cq);
	for (size_t i = 0; i < SL_FI_COUNT(endpoint->counters); i++)
		release(&endpoint->counters[i]);
	pthread_mutex_destroy(&endpoint->draining);
	endpoint->domain->users--;
	free(endpoint);
	return error;
}

/* An operation that is past cancelling completes as usual, which is no error. */
static ssize_t cancel(fid_t fid, void *context)
{
	struct sl_fi_endpoint *endpoint = sl_fi_endpoint_of(fid);
	int error;

	if (!endpoint->engine)
		return sl_fi_not_enabled();
	error = sluice_cancel(endpoint->engine, context);
	return error == -ENOENT ? 0 : error;
}

static int get_option(fid_t fid, int level, int name, void *value, size_t *length)
{
	const size_t room = *length;

	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return -FI_ENOPROTOOPT;
	*length = sizeof(size_t);
	if (room < sizeof(size_t))
		return -FI_ETOOSMALL;
	*(size_t *)value = sl_fi_endpoint_of(fid)->multi_recv_min;
	return 0;
}

/* Sluice chooses each buffer's way, and needs the driver for any. */
static int set_gpu_option(int name, const void *value, size_t length)
{
	const int *way = value;

	if (length != (name == FI_OPT_FI_HMEM_P2P ? sizeof(int) : sizeof(bool)))
		return -FI_EINVAL;
	if (name == FI_OPT_FI_HMEM_P2P)
		return *way == FI_HMEM_P2P_ENABLED || *way == FI_HMEM_P2P_PREFERRED
		               ? 0
		               : -FI_EOPNOTSUPP;
	return *(const bool *)value ? 0 : -FI_EOPNOTSUPP;
}

static int set_option(fid_t fid, int level, int name, const void *value, size_t length)
{
	struct sl_fi_endpoint *endpoint = sl_fi_endpoint_of(fid);

	if (level == FI_OPT_ENDPOINT && endpoint->caps & FI_HMEM &&
	    (name == FI_OPT_FI_HMEM_P2P || name == OPT_CUDA_API_PERMITTED))
		return set_gpu_option(name, value, length);
	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return -FI_ENOPROTOOPT;
	if (length != sizeof(size_t))
		return -FI_EINVAL;
	endpoint->multi_recv_min = *(const size_t *)value;
	return 0;
}

static int get_name(fid_t fid, void *address, size_t *length)
{
	struct sl_fi_endpoint *endpoint = sl_fi_endpoint_of(fid);
	const size_t room = *length;

	*length = SLUICE_ADDRESS_SIZE;
	if (room < SLUICE_ADDRESS_SIZE)
		return -FI_ETOOSMALL;
	if (!endpoint->engine)
		return sl_fi_not_enabled();
	memcpy(address, endpoint->name, SLUICE_ADDRESS_SIZE);
	return 0;
}

static struct fi_ops object_ops = SL_FI_OBJECT_OPS(close_endpoint, bind_object, control);

static struct fi_ops_ep endpoint_ops = {
	.size = sizeof(endpoint_ops),
	.cancel = cancel,
	.getopt = get_option,
	.setopt = set_option,
	SL_FI_UNSUPPORTED(fi_ops_ep, tx_ctx),
	SL_FI_UNSUPPORTED(fi_ops_ep, rx_ctx),
	SL_FI_UNSUPPORTED(fi_ops_ep, rx_size_left),
	SL_FI_UNSUPPORTED(fi_ops_ep, tx_size_left),
};

static struct fi_ops_cm cm_ops = {
	.size = sizeof(cm_ops),
	.getname = get_name,
	SL_FI_UNSUPPORTED(fi_ops_cm, setname),
	SL_FI_UNSUPPORTED(fi_ops_cm, getpeer),
	SL_FI_UNSUPPORTED(fi_ops_cm, connect),
	SL_FI_UNSUPPORTED(fi_ops_cm, listen),
	SL_FI_UNSUPPORTED(fi_ops_cm, accept),
	SL_FI_UNSUPPORTED(fi_ops_cm, reject),
	SL_FI_UNSUPPORTED(fi_ops_cm, shutdown),
	SL_FI_UNSUPPORTED(fi_ops_cm, join),
};

int sl_fi_endpoint_open(struct fid_domain *domain_fid, struct fi_info *info, struct fid_ep **result,
                        void *context)
{
	struct sl_fi_domain *domain = (struct sl_fi_domain *)domain_fid;
	const uint32_t protocol = info->ep_attr ? info->ep_attr->protocol : FI_PROTO_UNSPEC;
	struct sl_fi_endpoint *endpoint;
	bool mpich_atomics = false;

	if (protocol == SL_FI_PROTO_MPICH &&
	    sl_fi_read_switch("FI_SLUICE_MPICH_ATOMICS", &mpich_atomics))
		return -FI_EINVAL;
	if (info->ep_attr && info->ep_attr->type != FI_EP_RDM)
		return sl_fi_refuse(-FI_EINVAL, "the only type of endpoint is FI_EP_RDM");
	if (info->tx_attr && sl_fi_check_flags(info->tx_attr->op_flags))
		return -FI_EBADFLAGS;
	endpoint = calloc(1, sizeof(*endpoint));
	if (!endpoint)
		return -FI_ENOMEM;
	endpoint->fid = (struct fid_ep){
		.fid = { FI_CLASS_EP, context, &object_ops },
		.ops = &endpoint_ops,
		.cm = &cm_ops,
		.msg = &sl_fi_msg_ops,
		.rma = &sl_fi_rma_ops,
		.tagged = &sl_fi_tagged_ops,
		.atomic = &sl_fi_atomic_ops,
	};
	endpoint->domain = domain;
	endpoint->for_mpich = protocol == SL_FI_PROTO_MPICH || protocol == SL_FI_PROTO_INTEL_MPI;
	endpoint->usual_ignore =
		protocol == SL_FI_PROTO_INTEL_MPI ? INTEL_MPI_IGNORES : HOSTS_IGNORE;
	endpoint->mpich_atomics = mpich_atomics;
	endpoint->caps = sl_fi_complete_caps(info->caps);
	endpoint->unregistered_gpu =
		info->caps & FI_HMEM &&
		!(info->domain_attr && info->domain_attr->mr_mode & FI_MR_HMEM);
	endpoint->any_source = info->caps & FI_DIRECTED_RECV ? 0 : FI_ADDR_UNSPEC;
	/* Open MPI 5 opens endpoints of different threading models in one domain. */
	endpoint->thread_safe =
		domain->threading != FI_THREAD_DOMAIN ||
		(info->domain_attr && info->domain_attr->threading != FI_THREAD_DOMAIN);
	endpoint->tx.op_flags = info->tx_attr ? info->tx_attr->op_flags : 0;
	endpoint->rx.op_flags = info->rx_attr ? info->rx_attr->op_flags : 0;
	endpoint->multi_recv_min = SLUICE_DEFAULT_MULTI_RECV_MIN;
	pthread_mutex_init(&endpoint->draining, NULL);
	domain->users++;
	*result = &endpoint->fid;
	return 0;
}
