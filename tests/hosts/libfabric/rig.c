/* rig.c: opens and closes the two sides, and waits for their completions. */
#include "rig.h"

#include <dlfcn.h>

struct side sides[2];

struct fi_provider *load_provider(void)
{
	void *module = dlopen("src/hosts/libfabric/.libs/libsluice-fi.so", RTLD_NOW);

	if (!module)
		fail_msg("%s", dlerror());
	return ((struct fi_provider * (*)(void)) dlsym(module, "fi_prov_ini"))();
}

void make_hints(struct hints *hints, enum host host)
{
	*hints = (struct hints){
		.info = { .tx_attr = &hints->tx,
		          .rx_attr = &hints->rx,
		          .ep_attr = &hints->ep,
		          .domain_attr = &hints->domain,
		          .fabric_attr = &hints->fabric,
		          .mode = FI_CONTEXT | FI_CONTEXT2 },
		.tx.op_flags = FI_COMPLETION,
		.rx.op_flags = FI_COMPLETION,
		.domain.mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY,
	};
	if (host == MPICH || host == INTEL_MPI) {
		hints->info.mode |= FI_ASYNC_IOV | FI_RX_CQ_DATA;
		hints->tx.op_flags |= FI_DELIVERY_COMPLETE;
		if (host == MPICH)
			hints->ep.mem_tag_format = UINT32_MAX;
		else
			hints->domain.mode = UINT64_C(1) << 53; /* FI_RESTRICTED_COMP */
	} else if (host == OPEN_MPI_MTL) {
		hints->info.caps = FI_TAGGED | FI_LOCAL_COMM | FI_REMOTE_COMM;
		hints->tx.msg_order = FI_ORDER_SAS;
		hints->domain.resource_mgmt = FI_RM_ENABLED;
	} else if (host == OPEN_MPI_BTL) {
		hints->info.caps = FI_RMA | FI_ATOMIC;
		hints->tx.op_flags |= FI_DELIVERY_COMPLETE;
		hints->tx.iov_limit = hints->rx.iov_limit = 1;
	}
}

int get_info(const struct hints *hints, struct fi_info **info)
{
	return load_provider()->getinfo(FI_VERSION(1, 17), NULL, NULL, 0,
	                                hints ? &hints->info : NULL, info);
}

void free_info(struct fi_info *info)
{
	void *parts[] = {
		info->domain_attr->name, info->fabric_attr->name, info->domain_attr,
		info->fabric_attr,       info->tx_attr,           info->rx_attr,
		info->ep_attr,           info->src_addr,          info,
	};

	for (size_t i = 0; i < sizeof(parts) / sizeof(*parts); i++)
		free(parts[i]);
}

static void open_side(struct side *side, const struct hints *hints, struct shape shape)
{
	const uint64_t selective = shape.selective ? FI_SELECTIVE_COMPLETION : 0;
	struct fi_cq_attr cq_attr = {
		.format = shape.format ? shape.format : FI_CQ_FORMAT_TAGGED,
		.wait_obj = shape.wait,
	};
	size_t length = 0;

	assert_ok(get_info(hints, &side->info));
	assert_ok(load_provider()->fabric(side->info->fabric_attr, &side->fabric, NULL));
	assert_ok(fi_domain(side->fabric, side->info, &side->domain, NULL));
	assert_ok(fi_av_open(side->domain, &(struct fi_av_attr){ 0 }, &side->av, NULL));
	assert_ok(fi_cq_open(side->domain, &cq_attr, &side->tx, NULL));
	side->rx = side->tx;
	if (shape.two_queues)
		assert_ok(fi_cq_open(side->domain, &cq_attr, &side->rx, NULL));
	assert_ok(fi_cntr_open(side->domain, &(struct fi_cntr_attr){ .wait_obj = FI_WAIT_UNSPEC },
	                       &side->one_sided, NULL));
	assert_ok(fi_cntr_open(side->domain, &(struct fi_cntr_attr){ 0 }, &side->received, NULL));
	assert_ok(fi_endpoint(side->domain, side->info, &side->ep, NULL));
	assert_ok(fi_ep_bind(side->ep, &side->av->fid, 0));
	assert_ok(fi_ep_bind(side->ep, &side->tx->fid, FI_TRANSMIT | selective));
	assert_ok(fi_ep_bind(side->ep, &side->rx->fid, FI_RECV | selective));
	assert_ok(fi_ep_bind(side->ep, &side->one_sided->fid, FI_READ | FI_WRITE));
	assert_ok(fi_ep_bind(side->ep, &side->received->fid, FI_RECV));
	assert_ok(fi_enable(side->ep));
	assert_int_equal(fi_getname(&side->ep->fid, NULL, &length), -FI_ETOOSMALL);
	assert_ok(fi_getname(&side->ep->fid, side->name, &length));
}

void open_sides(struct shape shape)
{
	struct hints hints;

	make_hints(&hints, shape.host);
	hints.info.caps = shape.caps;
	hints.tx.op_flags |= shape.level;
	hints.domain.threading = shape.threading;
	hints.fabric.prov_name = (char[]){ "sluice" };
	for (int i = 0; i < 2; i++)
		open_side(&sides[i], &hints, shape);
	for (int i = 0; i < 4; i++) {
		fi_addr_t index;

		assert_int_equal(
			fi_av_insert(sides[i / 2].av, sides[i % 2].name, 1, &index, 0, NULL), 1);
		assert_int_equal(index, i % 2);
	}
}

void close_sides(void)
{
	for (struct side *side = sides; side < sides + 2; side++) {
		assert_int_equal(fi_close(&side->domain->fid), -FI_EBUSY);
		if (side->ep) {
			assert_int_equal(fi_close(&side->tx->fid), -FI_EBUSY);
			assert_ok(fi_close(&side->ep->fid));
		}
		assert_ok(fi_close(&side->one_sided->fid));
		assert_ok(fi_close(&side->received->fid));
		if (side->rx != side->tx)
			assert_ok(fi_close(&side->rx->fid));
		assert_ok(fi_close(&side->tx->fid));
		assert_ok(fi_close(&side->av->fid));
		assert_ok(fi_close(&side->domain->fid));
		assert_ok(fi_close(&side->fabric->fid));
		free_info(side->info);
	}
}

void expect_nothing(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entry;

	for (int round = 0; round < 30; round++) {
		for (int i = 0; i < 2; i++)
			fi_cntr_read(sides[i].one_sided);
		assert_int_equal(fi_cq_read(cq, &entry, 1), -FI_EAGAIN);
		usleep(1000);
	}
}

ssize_t await(struct fid_cq *cq, void *entry)
{
	ssize_t found;

	/* Reading a counter advances its endpoint and takes no completion. */
	while ((found = fi_cq_read(cq, entry, 1)) == -FI_EAGAIN)
		for (int i = 0; i < 2; i++)
			fi_cntr_read(sides[i].one_sided);
	return found;
}

struct fi_cq_tagged_entry await_success(struct fid_cq *cq, void *context)
{
	struct fi_cq_tagged_entry entry;

	assert_int_equal(await(cq, &entry), 1);
	assert_ptr_equal(entry.op_context, context);
	return entry;
}

struct fi_cq_err_entry await_failure(struct fid_cq *cq, void *context, int error)
{
	struct fi_cq_err_entry entry = { .err_data_size = 99 };

	assert_int_equal(await(cq, &entry), -FI_EAVAIL);
	assert_int_equal(fi_cq_readerr(cq, &entry, 0), 1);
	assert_ptr_equal(entry.op_context, context);
	assert_int_equal(entry.err, error);
	assert_int_equal(entry.err_data_size, 0);
	return entry;
}

void send_tagged(const char *text, uint64_t tag)
{
	assert_ok(fi_tsenddata(sides[0].ep, text, strlen(text) + 1, NULL, tag, 1, tag, &tag));
	await_success(sides[0].tx, &tag);
}
