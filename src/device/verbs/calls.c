/* calls.c: loads libibverbs at run time, so that Sluice also starts where it is absent. */
#include "device/verbs/calls.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#define LIBRARY "libibverbs.so.1"
#define SLOT(member) offsetof(struct sl_verbs_calls, member)
#define REQUIRED(member) { "ibv_" #member, SLOT(member), true },
#define OPTIONAL(member)                            \
	{                                           \
		"ibv_" #member, SLOT(member), false \
	}

static const struct symbol {
	const char *name;
	size_t slot;
	bool required;
} symbols[] = { { "ibv_query_port", SLOT(query_port_attr), true },
	        { "_ibv_query_gid_ex", SLOT(query_gid_entry), true },
	        OPTIONAL(query_qp_data_in_order),
	        OPTIONAL(is_fork_initialized),
	        OPTIONAL(fork_init),
	        OPTIONAL(reg_dmabuf_mr),
	        SL_VERBS_CALLS(REQUIRED) };

/* The header's ibv_query_device_ex would make us link with the library, for its fallback. */
static int query_odp(struct ibv_context *context, struct ibv_odp_caps *caps)
{
	struct verbs_context *extended = verbs_get_ctx_op(context, query_device_ex);
	struct ibv_device_attr_ex attr = { 0 };
	int error = extended ? extended->query_device_ex(context, NULL, &attr, sizeof(attr))
	                     : EOPNOTSUPP;

	*caps = attr.odp_caps;
	return error;
}

/* So would its ibv_create_qp_ex. */
static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct verbs_context *extended = verbs_get_ctx_op(context, create_qp_ex);

	errno = EOPNOTSUPP;
	return extended ? extended->create_qp_ex(context, attr) : NULL;
}

static int prefetch(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, struct ibv_sge *range)
{
	return ibv_advise_mr(pd, advice, 0, range, 1);
}

int sl_verbs_load_calls(struct sl_verbs_calls *calls, char *why, size_t why_size)
{
	void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
	int status = 0;

	if (!library) {
		snprintf(why, why_size,
		         "cannot load " LIBRARY " (%s); install rdma-core with its providers",
		         dlerror());
		return -ENODEV;
	}
	for (const struct symbol *symbol = symbols; symbol < symbols + SL_COUNT(symbols);
	     symbol++) {
		void *address = dlsym(library, symbol->name);

		if (!address && symbol->required) {
			snprintf(why, why_size, LIBRARY " has no %s; install rdma-core 32 or later",
			         symbol->name);
			status = -ENODEV;
		}
		memcpy((char *)calls + symbol->slot, &address, sizeof(address));
	}
	calls->create_qp_ex = create_qp_ex;
	calls->create_cq_ex = ibv_create_cq_ex;
	calls->alloc_td = ibv_alloc_td;
	calls->dealloc_td = ibv_dealloc_td;
	calls->alloc_parent_domain = ibv_alloc_parent_domain;
	calls->query_odp = query_odp;
	calls->prefetch = prefetch;
	dlclose(library);
	return status;
}
