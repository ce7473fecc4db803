/* calls.h: the entry points of libibverbs that Sluice uses.
 *
 * Each member behaves as the ibv_ call of its name does: one that returns a pointer sets errno
 * with its NULL, and one that returns int gives 0 or a positive errno unless noted here.
 *
 * Five more are inline in <infiniband/verbs.h> and go through ibv_context.ops, found from the
 * `context` of the QP, SRQ or CQ: post_send, post_recv, post_srq_recv, poll_cq and req_notify_cq.
 *
 * The fields read directly are ibv_device's name and transport_type, ibv_context's async_fd,
 * ibv_comp_channel's fd, ibv_mr's lkey and rkey, ibv_qp's qp_num, and the qp_context,
 * cq_context and srq_context given at creation.
 */
#ifndef SL_DEVICE_VERBS_CALLS_H
#define SL_DEVICE_VERBS_CALLS_H

#include <infiniband/verbs.h>

#include "base/compiler.h"

struct sl_verbs_calls {
	struct ibv_device **(*get_device_list)(int *count);
	void (*free_device_list)(struct ibv_device **list);
	struct ibv_context *(*open_device)(struct ibv_device *device);
	int (*close_device)(struct ibv_context *context); /* 0 or -1 */

	int (*query_device)(struct ibv_context *context, struct ibv_device_attr *attr);
	/* The ibv_port_attr arrives zeroed, and is filled as far as `flags`. */
	int (*query_port_attr)(struct ibv_context *context, uint8_t port,
	                       struct ibv_port_attr *attr);
	/* _ibv_query_gid_ex: ENODATA for a hole in the table. */
	int (*query_gid_entry)(struct ibv_context *context, uint32_t port, uint32_t index,
	                       struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size);
	/* 0 or -1. */
	int (*query_pkey)(struct ibv_context *context, uint8_t port, int index, __be16 *pkey);
	/* 0, or -1 with errno, which is EAGAIN when the descriptor is non-blocking and empty. */
	int (*get_async_event)(struct ibv_context *context, struct ibv_async_event *event);
	void (*ack_async_event)(struct ibv_async_event *event);

	struct ibv_pd *(*alloc_pd)(struct ibv_context *context);
	int (*dealloc_pd)(struct ibv_pd *pd);
	/* ibv_reg_mr, which is also a macro. */
	struct ibv_mr *(*reg_mr)(struct ibv_pd *pd, void *start, size_t length, int access);
	int (*dereg_mr)(struct ibv_mr *mr);

	struct ibv_comp_channel *(*create_comp_channel)(struct ibv_context *context);
	int (*destroy_comp_channel)(struct ibv_comp_channel *channel);
	struct ibv_cq *(*create_cq)(struct ibv_context *context, int entries, void *cq_context,
	                            struct ibv_comp_channel *channel, int vector);
	int (*destroy_cq)(struct ibv_cq *cq);
	/* Fails as get_async_event does. */
	int (*get_cq_event)(struct ibv_comp_channel *channel, struct ibv_cq **cq,
	                    void **cq_context);
	void (*ack_cq_events)(struct ibv_cq *cq, unsigned count);

	struct ibv_srq *(*create_srq)(struct ibv_pd *pd, struct ibv_srq_init_attr *attr);
	int (*destroy_srq)(struct ibv_srq *srq);
	struct ibv_qp *(*create_qp)(struct ibv_pd *pd, struct ibv_qp_init_attr *attr);
	int (*modify_qp)(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask);
	int (*query_qp)(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
	                struct ibv_qp_init_attr *init);
	int (*destroy_qp)(struct ibv_qp *qp);
	struct ibv_ah *(*create_ah)(struct ibv_pd *pd, struct ibv_ah_attr *attr);
	int (*destroy_ah)(struct ibv_ah *ah);

	/* The rest may be NULL, as in an old library. */

	/* 1 if the bytes of one write land in order. */
	int (*query_qp_data_in_order)(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t flags);
	enum ibv_fork_status (*is_fork_initialized)(void);
	int (*fork_init)(void);
	/* The odp_caps of ibv_query_device_ex. */
	int (*query_odp)(struct ibv_context *context, struct ibv_odp_caps *caps);
	/* ibv_advise_mr: starts to fault in part of an on-demand region. */
	int (*prefetch)(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, struct ibv_sge *range);
};

/* Fills the table from libibverbs, which then stays loaded: its providers cannot be unloaded.
 * Returns -ENODEV with the cause and the cure in `why`. */
int sl_verbs_load_calls(struct sl_verbs_calls *calls, char *why, size_t why_size);

#endif
