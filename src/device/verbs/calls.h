/* calls.h: the entry points of libibverbs that Sluice uses.
 *
 * Each member behaves as the ibv_ call of its name does.
 *
 * Five more are inline in <infiniband/verbs.h> and go through ibv_context.ops, found from the
 * `context` of the QP, SRQ or CQ: post_send, post_recv, post_srq_recv, poll_cq and req_notify_cq.
 *
 * The fields read directly are ibv_device's name and transport_type, ibv_context's async_fd and
 * num_comp_vectors, ibv_comp_channel's fd, ibv_mr's lkey and rkey, ibv_qp's qp_num, and the
 * qp_context, cq_context and srq_context given at creation.
 */
#ifndef SL_DEVICE_VERBS_CALLS_H
#define SL_DEVICE_VERBS_CALLS_H

#include <infiniband/verbs.h>

#include "base/compiler.h"

#define SL_VERBS_CALLS(X)       \
	X(get_device_list)      \
	X(free_device_list)     \
	X(open_device)          \
	X(close_device)         \
	X(query_device)         \
	X(query_pkey)           \
	X(get_async_event)      \
	X(ack_async_event)      \
	X(alloc_pd)             \
	X(dealloc_pd)           \
	X(reg_mr)               \
	X(dereg_mr)             \
	X(create_comp_channel)  \
	X(destroy_comp_channel) \
	X(create_cq)            \
	X(destroy_cq)           \
	X(get_cq_event)         \
	X(ack_cq_events)        \
	X(create_srq)           \
	X(modify_srq)           \
	X(destroy_srq)          \
	X(create_qp)            \
	X(modify_qp)            \
	X(query_qp)             \
	X(destroy_qp)           \
	X(create_ah)            \
	X(destroy_ah)
#define SL_VERBS_MEMBER(name) __typeof__(ibv_##name) *(name);

struct sl_verbs_calls {
	SL_VERBS_CALLS(SL_VERBS_MEMBER)
	/* ibv_query_port: the attributes arrive zeroed, and are filled as far as `flags`. */
	int (*query_port_attr)(struct ibv_context *context, uint8_t port,
	                       struct ibv_port_attr *attr);
	/* ENODATA for a hole in the table. */
	__typeof__(_ibv_query_gid_ex) *query_gid_entry;

	/* These fail where the adapter's provider lacks them. */
	SL_VERBS_MEMBER(create_qp_ex)
	SL_VERBS_MEMBER(create_cq_ex)
	SL_VERBS_MEMBER(alloc_td)
	SL_VERBS_MEMBER(dealloc_td)
	SL_VERBS_MEMBER(alloc_parent_domain)

	/* The rest may be NULL, as in an old library. */

	/* 1 if the bytes of one write land in order. */
	int (*query_qp_data_in_order)(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t flags);
	enum ibv_fork_status (*is_fork_initialized)(void);
	int (*fork_init)(void);
	struct ibv_mr *(*reg_dmabuf_mr)(struct ibv_pd *pd, uint64_t offset, size_t length,
	                                uint64_t iova, int fd, int access);
	/* The odp_caps of ibv_query_device_ex. */
	int (*query_odp)(struct ibv_context *context, struct ibv_odp_caps *caps);
	/* ibv_advise_mr: starts to fault in part of an on-demand region. */
	int (*prefetch)(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, struct ibv_sge *range);
};

/* Fills the table from libibverbs, which then stays loaded: its providers cannot be unloaded.
 * Returns -ENODEV with the cause and the cure in `why`. */
int sl_verbs_load_calls(struct sl_verbs_calls *calls, char *why, size_t why_size);

#endif
