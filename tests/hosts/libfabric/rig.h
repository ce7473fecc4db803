/* rig.h: endpoints of the built provider, loaded as libfabric would load it. */
#ifndef TESTS_API_PROVIDER_RIG_H
#define TESTS_API_PROVIDER_RIG_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_prov.h>

#include "unit.h"

#define assert_ok(call) assert_int_equal(call, 0)

/* The hints of a host, cut down to what tells it from others. */
enum host {
	PLAIN,
	MPICH,
	INTEL_MPI,
	OPEN_MPI_MTL,
	OPEN_MPI_BTL
};

struct hints {
	struct fi_info info;
	struct fi_tx_attr tx;
	struct fi_rx_attr rx;
	struct fi_ep_attr ep;
	struct fi_domain_attr domain;
	struct fi_fabric_attr fabric;
};

struct shape {
	enum host host;
	uint64_t caps;  /* all if 0 */
	uint64_t level; /* of completion, as a default */
	enum fi_threading threading;
	enum fi_cq_format format; /* FI_CQ_FORMAT_TAGGED if 0 */
	enum fi_wait_obj wait;
	bool two_queues, selective;
};

/* Each side has a domain of its own. In both, address 0 is side 0 and address 1 is side 1. */
struct side {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *tx, *rx;
	struct fid_cntr *one_sided, *received;
	struct fid_ep *ep; /* NULL if a test has closed it */
	char name[FI_NAME_MAX];
};

extern struct side sides[2];

struct fi_provider *load_provider(void);
void make_hints(struct hints *hints, enum host host);
/* `hints` may be NULL. */
int get_info(const struct hints *hints, struct fi_info **info);
void free_info(struct fi_info *info);
void open_sides(struct shape shape);
void close_sides(void);
/* Advances both sides for 30 ms, in which `cq` must stay empty. */
void expect_nothing(struct fid_cq *cq);
/* Advances both sides until `cq` has something, and returns what fi_cq_read() then does. */
ssize_t await(struct fid_cq *cq, void *entry);
struct fi_cq_tagged_entry await_success(struct fid_cq *cq, void *context);
struct fi_cq_err_entry await_failure(struct fid_cq *cq, void *context, int error);
/* Sends from side 0 to side 1, with `tag` as the data too, and awaits the completion. */
void send_tagged(const char *text, uint64_t tag);

#endif
