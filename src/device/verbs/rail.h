/* rail.h: one endpoint's queues on one port, and its lanes.
 *
 * Only the atomic fields are touched by another thread, the one that reads asynchronous events.
 * What an event names is alive until the event is acknowledged, since destroying it waits for that.
 */
#ifndef SL_DEVICE_VERBS_RAIL_H
#define SL_DEVICE_VERBS_RAIL_H

#include "device/verbs/verbs.h"

/* Completions taken in one poll, and receives put back in one post. */
#define SL_VERBS_BATCH 16
/* Each receive CQ is four times the one before, so this many outgrow any adapter. */
#define SL_RECEIVE_CQS 10
#define SL_STOCK_PARTS 8
#define SL_LANE_BUCKETS 1024
/* A send's wr_id is its number on the lane, with this bit if a completion was asked for. */
#define SL_WR_SIGNALLED (UINT64_C(1) << 32)

struct sl_verbs_rail;

typedef int sl_poller(struct ibv_cq *cq, int count, struct ibv_wc *entries);

struct sl_cq {
	struct ibv_cq *cq; /* its cq_context points here */
	sl_poller *poll;
	struct sl_verbs_rail *rail;
	uint32_t size, room; /* room: of a receive CQ, the entries not promised to a lane */
};

/* Completions that were polled and are not all handled yet. */
struct sl_batch {
	sl_poller *poll;
	struct ibv_cq *cq;
	struct ibv_wc *next, *end;
	struct ibv_wc entries[SL_VERBS_BATCH];
};

/* Registered buffers. A receive's wr_id is its buffer's address. */
struct sl_buffers {
	uint8_t *memory;
	struct sl_keys *keys;
	uint32_t count, size; /* they start on cache lines */
};

/* Receive buffers of one size, which double with the load. */
struct sl_stock {
	struct sl_buffers parts[SL_STOCK_PARTS];
	uint32_t part_count, count, most;
};

struct sl_verbs_lane {
	struct sl_lane base;
	struct ibv_qp *qp; /* its qp_context points here */
	struct sl_verbs_lane *same_bucket;
	uint32_t number, first_psn, peer_first_psn;
	uint32_t covered; /* requests whose cq_room has been returned */
	uint32_t signals; /* this lane's share of the rail's */
	enum {
		SL_LANE_WORKING,
		SL_LANE_BROKEN,    /* its failure has been reported */
		SL_LANE_FLUSHING,  /* closed; the queue pair may still hold shared receives */
		SL_LANE_DRAINING,  /* they are all in the CQ, which must be polled empty */
		SL_LANE_DESTROYED, /* both CQs may still hold its completions */
	} state;
	const char *_Atomic failure;  /* static; the first cause that no completion showed */
	atomic_bool last_wqe_reached; /* it will take no more shared receives */
	uint8_t mtu;                  /* as told to the peer */
	bool shares_receives;
	struct sl_cq *receive_cq;
	struct sl_buffers buffers; /* without an SRQ */

	struct sl_list retiring;
	uint64_t deadline; /* of SL_LANE_FLUSHING */
	uint32_t mark;     /* the receiver's `short_polls` on entering a later state */
};

struct sl_receiver {
	struct sl_batch batch;
	uint32_t short_polls; /* those that left no completion behind */
	uint32_t packet_size;
	/* The arrival last yielded. */
	uint64_t held;
	struct sl_verbs_lane *holder;

	struct ibv_srq *srq; /* its srq_context points to the rail */
	struct sl_stock shared;
	uint64_t *spent; /* shared buffers that wait to be posted again */
	uint32_t spent_count, refill_at;

	unsigned cq_count, turn;
	struct sl_cq cqs[SL_RECEIVE_CQS];
};

struct sl_datagrams;

struct sl_verbs_rail {
	struct sl_rail base;
	int (*post_send)(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **bad);
	/* Kept filled in, so that a small write stores only what changes. */
	struct ibv_send_wr inline_write, *refused;
	struct ibv_sge inline_data;
	struct sl_receiver receiver;
	struct sl_batch sends;
	struct sl_cq send_cq;
	struct sl_list retiring;

	struct sl_verbs *verbs;
	const struct sl_env *env;
	const struct sl_verbs_calls *calls;
	struct sl_adapter *adapter;
	/* With a thread domain, the driver takes no lock for the rail's queues. */
	struct ibv_td *thread_domain;
	struct ibv_pd *pd;
	unsigned vector;    /* the interrupt that its completions raise */
	size_t queue_bytes; /* that the driver has locked for all but its lanes */
	struct sl_port *port;
	struct sl_port_status status; /* as last reported */
	uint64_t next_refresh;
	uint64_t doubted_until;           /* the port may be down, with its event still to come */
	atomic_bool failed;               /* a CQ or the SRQ, until a resume */
	atomic_bool srq_low;              /* the SRQ has nearly run out */
	atomic_bool lane_failed;          /* some lane's `failure` may be unreported */
	struct ibv_comp_channel *channel; /* NULL on a rail opened after its adapter died */
	struct sl_datagrams *datagrams;
	/* Open and retiring lanes, chained by queue pair number. */
	struct sl_verbs_lane *buckets[SL_LANE_BUCKETS];
};

static inline struct sl_verbs_rail *sl_verbs_rail(struct sl_rail *rail)
{
	return SL_OWNER(rail, struct sl_verbs_rail, base);
}

static inline struct sl_verbs_lane *sl_verbs_lane(struct sl_lane *lane)
{
	return SL_OWNER(lane, struct sl_verbs_lane, base);
}

static inline uint64_t sl_buffer_at(const struct sl_buffers *buffers, size_t index)
{
	return (uintptr_t)buffers->memory + index * sl_align_up(buffers->size, SL_CACHE_LINE);
}

static inline struct sl_verbs_lane *sl_find_lane(const struct sl_verbs_rail *rail, uint32_t number)
{
	struct sl_verbs_lane *lane = rail->buckets[number % SL_LANE_BUCKETS];

	while (lane && lane->number != number)
		lane = lane->same_bucket;
	return lane;
}

/* Takes `count` polled entries. An error means a broken CQ, and takes the rail down for good. */
static inline bool sl_batch_fill(struct sl_verbs_rail *rail, struct sl_batch *batch, int count)
{
	if (sl_unlikely(count < 0)) {
		rail->failed = true;
		return false;
	}
	batch->next = batch->entries;
	batch->end = batch->entries + count;
	return count;
}

/* rail.c */
int sl_verbs_open_rail(struct sl_domain *domain, unsigned port, const struct sl_rail_attr *attr,
                       struct sl_rail **opened);
void sl_verbs_close_rail(struct sl_rail *base);
void sl_verbs_arm(struct sl_rail *base);

/* queues.c */
int sl_channel_open(struct sl_verbs_rail *rail, struct ibv_comp_channel **channel);
void sl_channel_clear(struct sl_verbs_rail *rail, struct ibv_comp_channel *channel);
int sl_cq_open(struct sl_verbs_rail *rail, struct sl_cq *cq, uint32_t size,
               struct ibv_comp_channel *channel);
void sl_cq_arm(struct sl_cq *cq, bool solicited_only);
void sl_cq_close(struct sl_cq *cq);
int sl_qp_init(struct sl_verbs_rail *rail, struct ibv_qp *qp, uint32_t qkey);
/* For the transitions that take no attributes. */
int sl_qp_move(struct sl_verbs_rail *rail, struct ibv_qp *qp, enum ibv_qp_state state);
int sl_buffers_alloc(struct sl_verbs_rail *rail, struct sl_buffers *buffers, uint32_t count,
                     uint32_t size, unsigned access);
int sl_buffers_post(struct sl_verbs_rail *rail, const struct sl_buffers *buffers, struct ibv_qp *qp,
                    uint64_t buffer);
int sl_buffers_post_all(struct sl_verbs_rail *rail, const struct sl_buffers *buffers,
                        struct ibv_qp *qp);

/* Counts what the driver locks for a queue of so many entries, until the rail closes. */
void sl_queue_count(struct sl_verbs_rail *rail, uint32_t entries, uint32_t entry_size);
/* The buffers that fit in a part of the locked-memory limit, within bounds. */
uint32_t sl_buffers_within(const struct sl_verbs_rail *rail, uint32_t size, unsigned parts,
                           uint32_t least, uint32_t most);
int sl_stock_open(struct sl_verbs_rail *rail, struct sl_stock *stock, uint32_t count,
                  uint32_t size);
/* Returns the new buffers, or NULL. */
const struct sl_buffers *sl_stock_double(struct sl_verbs_rail *rail, struct sl_stock *stock);
void sl_stock_close(struct sl_verbs_rail *rail, struct sl_stock *stock);

static inline const struct sl_buffers *sl_stock_part(const struct sl_stock *stock, uint64_t buffer)
{
	const struct sl_buffers *part = stock->parts;

	while (buffer < sl_buffer_at(part, 0) || buffer >= sl_buffer_at(part, part->count))
		part++;
	return part;
}

/* datagram.c */
int sl_datagrams_open(struct sl_verbs_rail *rail);
void sl_datagrams_close(struct sl_verbs_rail *rail);
/* Restarts the queue pair, under its old number, if it failed or if the port's status `changed`. */
void sl_datagrams_recover(struct sl_verbs_rail *rail, bool changed);
int sl_datagram_send(struct sl_rail *base, const struct sl_route *to, const void *data,
                     size_t length, unsigned flags);
void sl_datagrams_listen(struct sl_rail *base, bool polling);
size_t sl_datagram_receive(struct sl_rail *base, uint8_t data[SL_DATAGRAM_MAX]);

/* receive.c */
int sl_receiver_open(struct sl_verbs_rail *rail);
void sl_receiver_close(struct sl_verbs_rail *rail);
void sl_receiver_refill(struct sl_verbs_rail *rail);
void sl_receiver_deepen(struct sl_verbs_rail *rail);
bool sl_adapter_shares_receives(const struct sl_verbs *verbs, const struct sl_adapter *adapter);
/* What a lane for messages takes for receives of its own. */
size_t sl_own_receive_bytes(const struct sl_verbs *verbs, const struct sl_adapter *adapter,
                            size_t packet_size);
/* Finds a new lane a CQ with room, and its own buffers if there is no SRQ. */
int sl_receiver_add_lane(struct sl_verbs_rail *rail, struct sl_verbs_lane *lane, uint32_t receives);

/* lane.c */
int sl_lane_open(struct sl_rail *base, const struct sl_lane_attr *attr, struct sl_lane **opened,
                 struct sl_lane_address *local);
int sl_lane_connect(struct sl_lane *base, const struct sl_route *to,
                    const struct sl_lane_address *remote);
uint32_t sl_verbs_stop_lane(struct sl_lane *base);
void sl_lane_free(struct sl_verbs_rail *rail, struct sl_verbs_lane *lane);

/* retire.c */
void sl_lane_close(struct sl_lane *base);
/* Call it just after the send CQ was polled empty. Returns true if it must be polled again. */
bool sl_retire_lanes(struct sl_verbs_rail *rail);

/* events.c */
int sl_verbs_event_fd(struct sl_domain *domain, unsigned index);
bool sl_verbs_read_events(struct sl_domain *domain);
void sl_lane_fail(struct sl_verbs_lane *lane, const char *cause);
bool sl_rail_next_event(struct sl_rail *base, struct sl_rail_event *event);
/* Makes `status` the rail's own, with its address and label. */
void sl_rail_set_status(struct sl_verbs_rail *rail, const struct sl_port_status *status);

/* failure.c */
const char *sl_wc_status_text(enum ibv_wc_status status);

#endif
