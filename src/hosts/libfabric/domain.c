/* domain.c: a domain, which is a context, and its memory regions. */
#include "hosts/libfabric/cq.h"

struct sl_fi_region {
	struct fid_mr fid;
	struct sl_fi_domain *domain; /* NULL once that has closed, and the region with it */
	LIST_ENTRY(sl_fi_region) node;
	sluice_region *region;
};

void *sl_fi_bindable_new(size_t size, struct fid fid, struct fid_domain *domain_fid)
{
	struct sl_fi_bindable *bindable = calloc(1, size);

	if (!bindable)
		return NULL;
	*bindable = (struct sl_fi_bindable){ .fid = fid,
		                             .domain = (struct sl_fi_domain *)domain_fid,
		                             .lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP };
	bindable->domain->users++;
	return bindable;
}

int sl_fi_bindable_close(struct fid *fid)
{
	struct sl_fi_bindable *bindable = (struct sl_fi_bindable *)fid;

	if (bindable->users)
		return -FI_EBUSY;
	bindable->domain->users--;
	free(bindable);
	return 0;
}

void sl_fi_set_listed(struct sl_fi_binding *binding, bool listed)
{
	if (!binding->target || binding->listed == listed)
		return;
	pthread_mutex_lock(&binding->target->lock);
	if (listed)
		LIST_INSERT_HEAD(&binding->target->bindings, binding, node);
	else
		LIST_REMOVE(binding, node);
	binding->listed = listed;
	pthread_mutex_unlock(&binding->target->lock);
}

static int close_region(struct fid *fid)
{
	struct sl_fi_region *mr = (struct sl_fi_region *)fid;

	if (mr->domain) {
		const int error = sluice_region_close(mr->region);

		if (error)
			return error;
		pthread_mutex_lock(&mr->domain->lock);
		LIST_REMOVE(mr, node);
		pthread_mutex_unlock(&mr->domain->lock);
	}
	free(mr);
	return 0;
}

static struct fi_ops region_object_ops =
	SL_FI_OBJECT_OPS(close_region, sl_fi_unsupported, sl_fi_unsupported);

static uint32_t region_access(uint64_t access)
{
	return (access & (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)) |
	       (access & FI_RECV ? SLUICE_READ : 0) | (access & FI_SEND ? SLUICE_WRITE : 0);
}

static int register_buffer(struct fid *fid, const void *base, size_t length, uint64_t access,
                           uint64_t offset, uint64_t requested_key, uint64_t flags,
                           struct fid_mr **result, void *context)
{
	struct sl_fi_domain *domain = (struct sl_fi_domain *)fid;
	const int on_gpu = domain->hmem && length ? sluice_is_gpu_memory(base) : 0;
	struct sl_fi_region *mr;
	int error;

	if (flags & ~(domain->hmem ? FI_HMEM_DEVICE_ONLY | FI_HMEM_HOST_ALLOC : 0))
		return -FI_EBADFLAGS;
	if (on_gpu < 0)
		return sl_fi_refuse(on_gpu, "the GPU's driver cannot say where a region lies; "
		                            "check that no kernel has faulted");
	if (on_gpu)
		sl_fi_admit_gpu(domain);
	mr = calloc(1, sizeof(*mr));
	if (!mr)
		return -FI_ENOMEM;
	error = sluice_region_register(domain->context, (void *)base, length,
	                               region_access(access) | (on_gpu ? SLUICE_GPU : 0),
	                               &mr->region);
	if (error) {
		free(mr);
		return error;
	}
	mr->fid.fid = (struct fid){ FI_CLASS_MR, context, &region_object_ops };
	mr->fid.mem_desc = mr;
	mr->fid.key = sluice_region_key(mr->region);
	mr->domain = domain;
	if (!on_gpu || access & (FI_REMOTE_READ | FI_REMOTE_WRITE))
		domain->one_sided_used = true;
	pthread_mutex_lock(&domain->lock);
	LIST_INSERT_HEAD(&domain->regions, mr, node);
	pthread_mutex_unlock(&domain->lock);
	*result = &mr->fid;
	return 0;
}

static int register_vector(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
                           uint64_t offset, uint64_t requested_key, uint64_t flags,
                           struct fid_mr **result, void *context)
{
	if (count != 1)
		return sl_fi_refuse(-FI_EINVAL, "a memory region is one buffer, not %zu", count);
	return register_buffer(fid, iov->iov_base, iov->iov_len, access, offset, requested_key,
	                       flags, result, context);
}

/* The driver is asked, and not attr->iface, which MPICH gets wrong for HIP. */
static int register_attr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
                         struct fid_mr **result)
{
	if (((struct sl_fi_domain *)fid)->hmem && attr->iface > FI_HMEM_ROCR)
		return sl_fi_refuse(-FI_ENOSYS, "the only device memory is CUDA's and HIP's; stage "
		                                "other kinds in the host's");
	return register_vector(fid, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
	                       attr->requested_key, flags, result, attr->context);
}

static int close_domain(struct fid *fid)
{
	struct sl_fi_domain *domain = (struct sl_fi_domain *)fid;
	const int error = domain->users ? -FI_EBUSY : sluice_context_close(domain->context);
	struct sl_fi_region *mr;

	if (error)
		return error;
	LIST_FOREACH (mr, &domain->regions, node)
		mr->domain = NULL;
	pthread_mutex_destroy(&domain->lock);
	domain->fabric->users--;
	free(domain);
	return 0;
}

static struct fi_ops object_ops =
	SL_FI_OBJECT_OPS(close_domain, sl_fi_unsupported, sl_fi_unsupported);

static struct fi_ops_domain domain_ops = {
	.size = sizeof(domain_ops),
	.av_open = sl_fi_av_open,
	.cq_open = sl_fi_cq_open,
	.endpoint = sl_fi_endpoint_open,
	.cntr_open = sl_fi_counter_open,
	.query_atomic = sl_fi_query_atomic,
	SL_FI_UNSUPPORTED(fi_ops_domain, scalable_ep),
	SL_FI_UNSUPPORTED(fi_ops_domain, poll_open),
	SL_FI_UNSUPPORTED(fi_ops_domain, stx_ctx),
	SL_FI_UNSUPPORTED(fi_ops_domain, srx_ctx),
	SL_FI_UNSUPPORTED(fi_ops_domain, query_collective),
};

static struct fi_ops_mr mr_ops = {
	.size = sizeof(mr_ops),
	.reg = register_buffer,
	.regv = register_vector,
	.regattr = register_attr,
};

/* Open MPI 4 opens two domains, and a bad setting or a missing device is worth one message. */
static int open_context(enum fi_progress progress, sluice_context **context)
{
	static const char *const automatic[] = { "SLUICE_PROGRESS=thread", NULL };
	static atomic_int lasting_error;
	const struct sluice_context_attr attr = {
		.size = sizeof(attr),
		.settings = progress == FI_PROGRESS_AUTO ? automatic : NULL,
		.host = "libfabric",
	};
	int error = lasting_error ? lasting_error : sluice_check_settings();

	if (!error)
		error = sluice_context_open(&attr, context);
	if (error == -EINVAL || error == -ENODEV)
		lasting_error = error;
	return error;
}

int sl_fi_domain_open(struct fid_fabric *fabric_fid, struct fi_info *info,
                      struct fid_domain **result, void *context)
{
	struct sl_fi_domain *domain = calloc(1, sizeof(*domain));
	const int error = domain ? open_context(info->domain_attr->data_progress, &domain->context)
	                         : -FI_ENOMEM;

	if (error) {
		free(domain);
		return error;
	}
	domain->fid.fid = (struct fid){ FI_CLASS_DOMAIN, context, &object_ops };
	domain->fid.ops = &domain_ops;
	domain->fid.mr = &mr_ops;
	domain->fabric = (struct sl_fi_fabric *)fabric_fid;
	domain->fabric->users++;
	domain->hmem = info->caps & FI_HMEM;
	domain->threading = info->domain_attr->threading;
	pthread_mutex_init(&domain->lock, NULL);
	*result = &domain->fid;
	return 0;
}
