/* endpoint.h: an endpoint, what is bound to it, and the translation of addresses and flags.
 *
 * The engine's endpoint is opened by fi_enable(), because its flags depend on the bindings.
 *
 * A threading model binds only the calls that move data. Control calls, such as fi_av_insert(), may
 * come from any thread at any time, so they leave the engine's part to the next transfer.
 */
#ifndef SL_LIBFABRIC_ENDPOINT_H
#define SL_LIBFABRIC_ENDPOINT_H

#include "hosts/libfabric/provider.h"

#define SL_FI_SAME(ours, theirs) \
	_Static_assert((uint64_t)(ours) == (uint64_t)(theirs), #ours " must equal " #theirs)

SL_FI_SAME(SLUICE_UNTAGGED, FI_MSG);
SL_FI_SAME(SLUICE_RMA, FI_RMA);
SL_FI_SAME(SLUICE_TAGGED, FI_TAGGED);
SL_FI_SAME(SLUICE_ATOMIC, FI_ATOMIC);
SL_FI_SAME(SLUICE_READ, FI_READ);
SL_FI_SAME(SLUICE_WRITE, FI_WRITE);
SL_FI_SAME(SLUICE_RECV, FI_RECV);
SL_FI_SAME(SLUICE_SEND, FI_SEND);
SL_FI_SAME(SLUICE_REMOTE_READ, FI_REMOTE_READ);
SL_FI_SAME(SLUICE_REMOTE_WRITE, FI_REMOTE_WRITE);
SL_FI_SAME(SLUICE_MULTI_RECV, FI_MULTI_RECV);
SL_FI_SAME(SLUICE_DATA, FI_REMOTE_CQ_DATA);
SL_FI_SAME(SLUICE_FENCE, FI_FENCE);
SL_FI_SAME(SLUICE_QUIET, FI_COMPLETION); /* with the opposite sense */
SL_FI_SAME(SLUICE_COPY, FI_INJECT);

/* Flags that would promise what Sluice does not do. */
#define SL_FI_UNKEPT (FI_COMMIT_COMPLETE | FI_TRIGGER | FI_MULTICAST)

/* The start of a queue, a counter and an address vector. */
struct sl_fi_bindable {
	union {
		struct fid fid;
		struct fid_av av;
		struct fid_cntr counter;
		struct fid_cq cq;
	};
	struct sl_fi_domain *domain;
	atomic_int users;     /* it cannot be closed while it has any */
	pthread_mutex_t lock; /* recursive, since an endpoint may bind one counter several times */
	LIST_HEAD(, sl_fi_binding) bindings;
};

/* An endpoint's place in the list of a bindable. */
struct sl_fi_binding {
	LIST_ENTRY(sl_fi_binding) node;
	bool listed; /* while the endpoint is enabled */
	struct sl_fi_endpoint *endpoint;
	struct sl_fi_bindable *target; /* NULL if nothing is bound */
	uint32_t kind;                 /* what a counter counts */
};

/* The engine's peer for each fi_addr_t, shifted by one so that FI_ADDR_UNSPEC finds slot 0.
 * Senders read it without a lock, so a table that was outgrown lives until the endpoint closes.
 * It is written under the address vector's lock. */
struct sl_fi_peers {
	struct sl_fi_peers *outgrown;
	size_t count, capacity;
	sluice_peer slots[];
};

struct sl_fi_direction {
	uint32_t flags;     /* the engine's flags for calls that take none */
	uint32_t selective; /* SLUICE_QUIET if completions must be asked for */
	uint32_t memory;    /* SLUICE_GPU once a buffer may be a GPU's */
	uint64_t op_flags;
};

struct sl_fi_endpoint {
	struct fid_ep fid;
	sluice_endpoint *engine;
	_Atomic(struct sl_fi_peers *) peers;
	atomic_size_t peer_slots; /* those that are up to date; 0 until enabled */
	fi_addr_t any_source;     /* all ones without FI_DIRECTED_RECV, so any source matches */
	uint32_t send_flags;      /* tx.flags, with the level of completion */
	uint32_t inject_flags;    /* SLUICE_GPU if even an inject's may be */
	struct sl_fi_direction tx, rx;

	struct sl_fi_domain *domain;
	LIST_ENTRY(sl_fi_endpoint) node;
	uint64_t caps;
	bool thread_safe;
	bool unregistered_gpu; /* FI_HMEM without FI_MR_HMEM */
	bool for_mpich, mpich_atomics;
	uint64_t usual_ignore;
	atomic_size_t multi_recv_min;
	unsigned char name[SLUICE_ADDRESS_SIZE];
	pthread_mutex_t draining; /* keeps completions in order on their way to two queues */
	struct sl_fi_binding av, tx_cq, rx_cq, counters[4];
};

static inline struct sl_fi_endpoint *sl_fi_endpoint_of(void *fid)
{
	return fid;
}

SL_FI_COLD int sl_fi_not_enabled(void);
/* Tells the engine of the addresses inserted since the last time. Fails unless one is `address`. */
SL_FI_COLD int sl_fi_learn_peers(struct sl_fi_endpoint *endpoint, fi_addr_t address);

static inline bool sl_fi_knows(struct sl_fi_endpoint *endpoint, fi_addr_t address)
{
	return sl_fi_likely(address + 1 <
	                    atomic_load_explicit(&endpoint->peer_slots, memory_order_acquire));
}

static inline sluice_peer sl_fi_known_peer(struct sl_fi_endpoint *endpoint, fi_addr_t address)
{
	return atomic_load_explicit(&endpoint->peers, memory_order_acquire)->slots[address + 1];
}

static inline int sl_fi_find_peer(struct sl_fi_endpoint *endpoint, fi_addr_t address,
                                  sluice_peer *peer)
{
	const int error = sl_fi_knows(endpoint, address) ? 0 : sl_fi_learn_peers(endpoint, address);

	if (!error)
		*peer = sl_fi_known_peer(endpoint, address);
	return error;
}

/* The engine's flags for a call's `flags`, of which those in `kept` pass unchanged. */
static inline uint32_t sl_fi_flags(const struct sl_fi_direction *direction, uint64_t flags,
                                   uint32_t kept)
{
	return ((uint32_t)flags & kept) | (~(uint32_t)flags & direction->selective) |
	       direction->memory;
}

/* The engine's flag for the level of completion in a send's `flags`. */
static inline uint32_t sl_fi_level(uint64_t flags)
{
	if (flags & FI_MATCH_COMPLETE)
		return SLUICE_MATCHED;
	return flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE) ? SLUICE_DELIVERED : 0;
}

SL_FI_COLD int sl_fi_refuse_flags(uint64_t flags);

/* Checks the flags of a send, or default ones. */
static inline int sl_fi_check_flags(uint64_t flags)
{
	return flags & (SL_FI_UNKEPT | FI_FENCE) ? sl_fi_refuse_flags(flags) : 0;
}

/* The engine's fence does not hold sends, so it is libfabric's only where there are none. */
static inline int sl_fi_check_one_sided_flags(const struct sl_fi_endpoint *endpoint, uint64_t flags)
{
	return sl_fi_check_flags(endpoint->caps & FI_SEND ? flags : flags & ~FI_FENCE);
}

/* A rank of MPICH finalizes without waiting for the others, even while one still owes it the empty
 * acknowledgement of a synchronous send whose request it has freed. That is no loss. */
static inline bool sl_fi_is_late_ack(const struct sl_fi_endpoint *endpoint, int error)
{
	return error == -EPIPE && endpoint->for_mpich;
}

static inline bool sl_fi_has_messages(const struct sl_fi_endpoint *endpoint)
{
	return endpoint->caps & (FI_MSG | FI_TAGGED);
}

/* Finds the peer of a one-sided operation. */
static inline int sl_fi_find_target(struct sl_fi_endpoint *endpoint, fi_addr_t address,
                                    sluice_peer *peer)
{
	atomic_bool *used = &endpoint->domain->one_sided_used;

	if (!atomic_load_explicit(used, memory_order_relaxed))
		atomic_store(used, true);
	return sl_fi_find_peer(endpoint, address, peer);
}

/* Returns `size` zeroed bytes that start with a bindable, or NULL. */
void *sl_fi_bindable_new(size_t size, struct fid fid, struct fid_domain *domain_fid);
int sl_fi_bindable_close(struct fid *fid);
/* Puts a binding on its target's list or takes it off, unless it is so already or has no target. */
void sl_fi_set_listed(struct sl_fi_binding *binding, bool listed);

/* Attaching starts to serve an enabled endpoint. Detaching is harmless if that has not begun. */
int sl_fi_av_attach(struct sl_fi_endpoint *endpoint);
void sl_fi_av_detach(struct sl_fi_endpoint *endpoint);
void sl_fi_counters_detach(struct sl_fi_endpoint *endpoint);

extern struct fi_ops_msg sl_fi_msg_ops;
extern struct fi_ops_tagged sl_fi_tagged_ops;
extern struct fi_ops_rma sl_fi_rma_ops;
extern struct fi_ops_atomic sl_fi_atomic_ops;

#endif
