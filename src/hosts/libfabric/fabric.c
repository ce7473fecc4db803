/* fabric.c: the entry point that libfabric calls, and the fabric. */
#include <stdio.h>

#include <rdma/providers/fi_prov.h>

#include "hosts/libfabric/cq.h"

ssize_t sl_fi_unsupported(void)
{
	return -FI_ENOSYS;
}

const char *sl_fi_strerror(void *queue, int error, const void *data, char *buffer, size_t length)
{
	const char *text = strerror(error);

	if (!buffer || !length)
		return text;
	snprintf(buffer, length, "%s", text);
	return buffer;
}

static int trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
	int error = 0;

	for (int i = 0; i < count && !error; i++) {
		if (fids[i]->fclass == FI_CLASS_CQ)
			error = sl_fi_cq_trywait(sl_fi_cq_of(fids[i]));
		else if (fids[i]->fclass == FI_CLASS_EQ)
			error = sl_fi_eq_trywait(fids[i]);
		else
			error = -FI_EINVAL;
	}
	return error;
}

static int close_fabric(struct fid *fid)
{
	struct sl_fi_fabric *fabric = (struct sl_fi_fabric *)fid;

	if (fabric->users)
		return -FI_EBUSY;
	free(fabric);
	return 0;
}

static struct fi_ops object_ops =
	SL_FI_OBJECT_OPS(close_fabric, sl_fi_unsupported, sl_fi_unsupported);

static struct fi_ops_fabric fabric_ops = {
	.size = sizeof(fabric_ops),
	.domain = sl_fi_domain_open,
	.eq_open = sl_fi_eq_open,
	.trywait = trywait,
	SL_FI_UNSUPPORTED(fi_ops_fabric, passive_ep),
	SL_FI_UNSUPPORTED(fi_ops_fabric, wait_open),
};

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **result, void *context)
{
	struct sl_fi_fabric *fabric;

	if (strcmp(attr->name, SL_FI_NAME) != 0)
		return -FI_ENODATA;
	fabric = calloc(1, sizeof(*fabric));
	if (!fabric)
		return -FI_ENOMEM;
	fabric->fid.fid = (struct fid){ FI_CLASS_FABRIC, context, &object_ops };
	fabric->fid.ops = &fabric_ops;
	*result = &fabric->fid;
	return 0;
}

__attribute__((visibility("default"))) struct fi_provider *fi_prov_ini(void);

struct fi_provider *fi_prov_ini(void)
{
	static struct fi_provider provider = {
		/* The core skips a provider older than the interface that a host asks for. */
		.fi_version = FI_VERSION(99, 0),
		.name = SL_FI_NAME,
		.getinfo = sl_fi_getinfo,
		.fabric = open_fabric,
	};
	char *rest;
	const unsigned long major = strtoul(sluice_version(), &rest, 10);

	provider.version = FI_VERSION(major, strtoul(rest + 1, NULL, 10));
	return &provider;
}
