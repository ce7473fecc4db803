/* objects.h: the verbs objects, as the files of the fabric share them. */
#ifndef SIM_FABRIC_OBJECTS_H
#define SIM_FABRIC_OBJECTS_H

#include "fabric/fabric.h"
#include "fabric/gpu.h"

#define SIM_MAX_SGE 8
#define SIM_GRH_SIZE 40
#define SIM_GID_TABLE 12

/* The first member of every object. */
struct sim_object {
	struct sl_list link; /* in its process */
	struct sim_process *process;
	const struct sim_kind *kind;
	unsigned users;          /* objects, or requests in flight, that depend on it */
	unsigned unacknowledged; /* events that were read */
	struct sim_cost cost;
};

struct sim_kind {
	const char *name;
	/* Undoes everything but the object's own allocation. */
	void (*dismantle)(struct sim_object *object);
};

/* From a verbs type to ours: SIM(qp, pointer) is a struct sim_qp. */
#define SIM(type, pointer) SL_OWNER(pointer, struct sim_##type, verbs)

struct sim_context {
	struct sim_object object;
	struct ibv_context verbs;
	struct sim_adapter *adapter;
	struct sl_list in_adapter, events;
	bool dead; /* its adapter failed while it was open */
};

struct sim_pd {
	struct sim_object object;
	struct ibv_pd verbs;
	struct ibv_pd *base; /* itself, unless it is a parent domain */
	struct ibv_td *td;
};

struct sim_td {
	struct sim_object object;
	struct ibv_td verbs;
};

struct sim_mr {
	struct sim_object object;
	struct ibv_mr verbs;
	int access;
	struct sl_list unplaced;
};

struct sim_channel {
	struct sim_object object;
	struct ibv_comp_channel verbs;
	struct sl_list fired; /* completion queues with unread events */
};

struct sim_cqe {
	struct ibv_wc wc;
	uint32_t covers; /* for a send: the requests of its queue pair up to this count */
	bool is_send, solicited;
};

struct sim_cq {
	struct sim_object object;
	union {
		struct ibv_cq verbs;
		struct ibv_cq_ex extended;
	};
	struct ibv_wc current; /* of an extended poll */
	bool polling;
	struct sim_cqe *entries; /* a ring that grows up to verbs.cqe */
	uint32_t capacity, first, count;
	uint32_t visible; /* the rest are late */
	struct sim_timer reveal;
	enum {
		SIM_UNARMED,
		SIM_ARMED_SOLICITED,
		SIM_ARMED
	} armed;
	unsigned unread;
	struct sl_list in_channel;
};

/* A local buffer of a request. It holds its region. */
struct sim_piece {
	uint8_t *start;
	uint32_t length;
	struct sim_mr *mr;
};

struct sim_receive {
	uint64_t id;
	struct sim_piece piece;
};

struct sim_receive_queue {
	struct sim_receive *ring;
	uint32_t depth, capacity, first, count; /* the ring grows up to the depth */
};

struct sim_srq {
	struct sim_object object;
	struct ibv_srq verbs;
	struct sim_receive_queue queue;
	uint32_t limit; /* armed, or 0 */
};

/* Where packets go, and which of its addresses the sending port had. */
struct sim_path {
	struct sim_port *port;
	union ibv_gid gid;
	uint16_t lid;
	uint8_t generation, gid_type;
};

struct sim_ah {
	struct sim_object object;
	struct ibv_ah verbs;
	struct sim_path path;
};

struct sim_request {
	struct sim_request *next;
	uint64_t id;
	uint64_t order; /* among all requests */
	uint64_t arrival;
	uint32_t number; /* the queue pair's `posted` just after this one */
	enum ibv_wr_opcode opcode;
	unsigned flags;
	uint32_t immediate, rkey, length;
	uint64_t remote, compare_add, swap;
	uint32_t accepted; /* the bytes of a write that the responder has taken */
	bool begun, delivered;
	unsigned piece_count;
	struct sim_piece pieces[SIM_MAX_SGE];
	uint8_t data[]; /* the source as it was posted, or the answer to a read or an atomic */
};

/* Requests pass through `first` <= `undelivered` <= the end of the list, and their numbers through
 * reaped <= acknowledged <= delivered <= posted. */
struct sim_qp {
	struct sim_object object;
	struct ibv_qp verbs;
	struct ibv_qp_cap cap;
	uint64_t operations; /* that were declared, or 0 */
	struct sim_path path;
	struct sim_receive_queue receives;
	struct sim_request *first, *undelivered, *last;
	uint32_t posted, delivered, acknowledged, reaped;
	uint32_t reads; /* and atomics, in flight */
	uint32_t packets_accepted;
	struct sl_list unplaced; /* what it has accepted of writes, and not yet put in memory */
	struct sim_timer transmit, answer, place;
	uint32_t peer_number, send_psn, receive_psn, qkey;
	uint8_t access, pkey_index, mtu, max_reads, max_peer_reads;
	uint8_t timeout, retry_limit, rnr_limit, rnr_timer;
	uint8_t retries, rnr_retries;
	bool signal_all;
};

/* adapter.c */
/* Returns a zeroed object of sim.process, or NULL with errno set when chance or a dead adapter
 * refuses it. */
void *sim_object_new(const struct sim_kind *kind, size_t size, struct ibv_context *context);
/* Fails the run where the real call would fail or hang. Returns 0. */
int sim_object_destroy(struct sim_object *object);
/* The same for one that its driver holds memory for, which the locked-memory limit may refuse. */
void *sim_object_at_cost(const struct sim_kind *kind, size_t size, struct ibv_context *context,
                         struct sim_cost cost);
/* `element` is a queue pair or an SRQ, or NULL for an event of a port or of the device. */
void sim_raise_event(struct sim_context *context, enum ibv_event_type type, void *element,
                     int port);
void sim_drop_events(struct sim_context *context, const void *element);
/* The start of each call on the data path. */
void sim_overlap(void);

static inline const struct sim_profile *sim_profile_of(struct ibv_context *context)
{
	return SIM(context, context)->adapter->host->profile;
}

static inline uint64_t sim_jitter(void)
{
	return sim_spread(sim_fabric.weather.jitter);
}

/* port.c */
struct sim_port *sim_find_port(struct ibv_context *context, unsigned number);
int sim_query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *attr);
int sim_query_gid(struct ibv_context *context, uint32_t port, uint32_t index,
                  struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size);
int sim_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey);
int sim_path_resolve(struct sim_path *path, struct ibv_context *context,
                     const struct ibv_ah_attr *attr);
bool sim_path_reaches(const struct sim_path *path, const struct sim_port *to);
bool sim_share_a_partition(const struct sim_qp *one, const struct sim_qp *other);
uint16_t sim_port_lid(const struct sim_port *port);

/* memory.c */
struct ibv_pd *sim_alloc_pd(struct ibv_context *context);
int sim_dealloc_pd(struct ibv_pd *pd);
struct ibv_td *sim_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr);
int sim_dealloc_td(struct ibv_td *td);
struct ibv_pd *sim_alloc_parent_domain(struct ibv_context *context,
                                       struct ibv_parent_domain_init_attr *attr);
struct ibv_mr *sim_reg_mr(struct ibv_pd *pd, void *start, size_t length, int access);
struct ibv_mr *sim_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access);
int sim_dereg_mr(struct ibv_mr *mr);
int sim_prefetch(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, struct ibv_sge *range);
/* Fails the run unless the entry's key allows `access`. */
struct sim_piece sim_piece_hold(struct ibv_pd *pd, const struct ibv_sge *sge, int access);
void sim_piece_release(struct sim_piece *piece);
/* Returns the region, or NULL with the reason in `why`. */
struct sim_mr *sim_remote_region(struct ibv_pd *pd, const struct sim_request *request, int access,
                                 const char **why);
void sim_forget_regions(void);

/* completion.c */
struct ibv_comp_channel *sim_create_channel(struct ibv_context *context);
int sim_destroy_channel(struct ibv_comp_channel *channel);
struct ibv_cq *sim_create_cq(struct ibv_context *context, int entries, void *cq_context,
                             struct ibv_comp_channel *channel, int vector);
struct ibv_cq_ex *sim_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr);
int sim_destroy_cq(struct ibv_cq *cq);
int sim_poll_cq(struct ibv_cq *verbs, int capacity, struct ibv_wc *completions);
int sim_notify_cq(struct ibv_cq *verbs, int solicited_only);
int sim_get_cq_event(struct ibv_comp_channel *verbs, struct ibv_cq **fired, void **cq_context);
void sim_ack_cq_events(struct ibv_cq *cq, unsigned count);
void sim_cq_push(struct ibv_cq *verbs, const struct sim_cqe *entry);
void sim_cq_reveal(struct ibv_cq *verbs);
void sim_cq_purge(struct ibv_cq *verbs, uint32_t qp_number);

/* receive.c */
struct ibv_srq *sim_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr);
int sim_modify_srq(struct ibv_srq *verbs, struct ibv_srq_attr *attr, int mask);
int sim_destroy_srq(struct ibv_srq *srq);
int sim_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *list, struct ibv_recv_wr **bad);
int sim_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *list, struct ibv_recv_wr **bad);
void sim_discard_receives(struct sim_receive_queue *queue);
bool sim_has_receive(const struct sim_qp *qp);
/* Uses the next receive: stores `length` bytes at `offset` in it, and completes it as `entry`. */
void sim_fill_receive(struct sim_qp *qp, uint32_t offset, const void *data, uint32_t length,
                      struct sim_cqe *entry);
void sim_flush_receives(struct sim_qp *qp);

/* queue_pair.c */
struct ibv_qp *sim_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr);
struct ibv_qp *sim_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);
int sim_modify_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attr, int mask);
int sim_query_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attr, int mask,
                 struct ibv_qp_init_attr *init);
int sim_destroy_qp(struct ibv_qp *qp);
int sim_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t flags);
struct sim_qp *sim_find_qp(uint32_t number);
/* Moves to the error state. The oldest request completes with `status`, and the rest are flushed.
 */
void sim_qp_fail(struct sim_qp *qp, enum ibv_wc_status status);
void sim_fail_queue_pairs(struct sim_context *context);
void sim_forget_queue_pairs(void);

/* send.c */
int sim_post_send(struct ibv_qp *verbs, struct ibv_send_wr *list, struct ibv_send_wr **bad);
/* Ends the oldest request. */
void sim_complete_request(struct sim_qp *qp, enum ibv_wc_status status);
void sim_discard_requests(struct sim_qp *qp);
void sim_check_source(const struct sim_qp *qp, const struct sim_request *request);
void sim_observe(void (*hook)(const struct sim_transfer *), const struct sim_qp *qp,
                 struct sim_request *request, uint8_t *data);

static inline bool sim_fetches(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_RDMA_READ || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
	       opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

/* reliable.c: the two timers of a connected queue pair. */
void sim_transmit(struct sim_timer *timer);
void sim_answer(struct sim_timer *timer);

/* placement.c */
/* The queue pair has accepted these bytes of a write. They reach memory now or later. */
void sim_place(struct sim_qp *qp, struct sim_mr *mr, uint8_t *to, const uint8_t *from,
               uint32_t length);
void sim_place_some(struct sim_timer *timer);
/* Puts all that the queue pair has accepted, or that is bound for the region, in memory. */
void sim_place_all(struct sim_qp *qp);
void sim_place_into(struct sim_mr *mr);

/* datagram.c */
struct ibv_ah *sim_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr);
int sim_destroy_ah(struct ibv_ah *ah);
void sim_send_datagram(struct sim_qp *qp, const struct ibv_send_wr *wr,
                       const struct sim_request *request);
void sim_drop_datagrams(void);

#endif
