/* verbs.h: the adapters and ports that a context has open, shared by all its endpoints. */
#ifndef SL_DEVICE_VERBS_H
#define SL_DEVICE_VERBS_H

#include <errno.h>
#include <pthread.h>

#include "device/datapath.h"
#include "device/verbs/port.h"
#include "device/verbs/survey.h"

struct sl_adapter {
	char name[IBV_SYSFS_NAME_MAX];
	struct ibv_context *context; /* NULL while suspended, or if missing at the last resume */
	struct ibv_pd *pd;
	struct ibv_device_attr attr;
	uint32_t sq_depth, max_inline, max_sge; /* what a queue pair was seen to accept */
	uint32_t on_demand; /* the RC operations that may fault pages in; 0 unless SLUICE_ODP */
	bool declares_operations; /* so its send queues have no room for any others */
	bool standby;             /* none of its ports is in use yet, and nothing is registered */
	atomic_uint lanes;        /* of the context, retiring ones too */
	atomic_bool dead;
};

struct sl_port {
	struct sl_adapter *adapter;
	uint8_t number;
	struct sl_port_status status; /* under the status lock */
};

struct sl_verbs {
	struct sl_domain base;
	const struct sl_env *env;
	struct sl_verbs_calls calls;
	struct sl_topology *topology; /* NULL where all adapters are equally near */
	unsigned adapter_count;
	struct sl_adapter adapters[SL_MAX_PORTS];
	/* Those in use, and then up to `port_total` those that are awaited. */
	struct sl_port ports[SL_MAX_PORTS];
	unsigned port_total;
	bool adopting;  /* the first awaited port, which alone among them gets keys */
	uint32_t speed; /* of the fastest port at the start */
	bool relaxed_ordering;
	uint64_t lockable; /* bytes, by the process */
	unsigned sharers;  /* the processes among which an adapter is divided */

	/* Adapters are opened and closed under both locks, taken in this order. */
	pthread_mutex_t memory_lock, status_lock;
	struct sl_list registrations;
};

static inline struct sl_verbs *sl_verbs(struct sl_domain *domain)
{
	return SL_OWNER(domain, struct sl_verbs, base);
}

/* The negative errno of a verbs call that returned NULL. */
static inline int sl_verbs_errno(void)
{
	int error = errno;

	return error > 0 ? -error : -EIO;
}

static inline bool sl_adapter_is_alive(const struct sl_adapter *adapter)
{
	return adapter->context && !adapter->dead;
}

/* choice.c: fills in the survey, and opens the ports that SLUICE_DEVICES names or the nearest
 * active ones. On failure `why` holds the cause and the cure, and -ENODEV means no usable port;
 * adapters may be left for the caller to close. */
int sl_choose_ports(struct sl_verbs *verbs, struct sl_survey *survey, char *why, size_t why_size);

/* adapter.c */

/* Opens the device of the adapter's name and tries out its queue pairs. On failure `why` holds the
 * cause: -ENODEV means that the device cannot serve, and any other error a lack of resources. */
int sl_adapter_open(struct sl_verbs *verbs, struct sl_adapter *adapter, char why[SL_REASON_SIZE]);
void sl_adapter_close(struct sl_verbs *verbs, struct sl_adapter *adapter);
/* Says why ibv_open_device failed with the negative `error`. */
void sl_adapter_explain_open(int error, char why[SL_REASON_SIZE]);
/* Creates a queue pair with one entry to a receive, and the adapter's limits if it is RC. `attr`
 * comes back with what the driver granted. */
int sl_adapter_create_qp(const struct sl_verbs *verbs, const struct sl_adapter *adapter,
                         struct ibv_qp_init_attr_ex *attr, struct ibv_qp **qp);
/* Stops registering memory with the adapter, unless one of its ports is in use. */
void sl_adapter_stand_by(const struct sl_verbs *verbs, struct sl_adapter *adapter);
/* Reads the port's status anew. The caller holds the status lock. */
void sl_port_refresh(struct sl_verbs *verbs, struct sl_port *port);

/* standby.c: takes the awaited ports that have come up into use. Returns whether there were any. */
bool sl_adopt_ports(struct sl_verbs *verbs);

/* verbs.c */
void sl_verbs_lock_all(struct sl_verbs *verbs);
void sl_verbs_unlock_all(struct sl_verbs *verbs);

/* budget.c: the process's locked memory, and its share of each adapter's queue pairs. */
void sl_budget_open(struct sl_verbs *verbs);
/* Counts bytes that were locked, or with a negative number unlocked. */
void sl_budget_count(const struct sl_verbs *verbs, ssize_t bytes, bool own);
bool sl_budget_allows_buffers(const struct sl_verbs *verbs, size_t bytes);
/* For a lane with so many bytes of its own receives: 0, -ENOSPC or -ENOMEM. */
int sl_budget_take_lane(const struct sl_verbs *verbs, struct sl_adapter *adapter, size_t receives);
void sl_budget_return_lane(const struct sl_verbs *verbs, struct sl_adapter *adapter);
/* The peers to which an endpoint can afford lanes on this port. */
uint32_t sl_budget_connections(const struct sl_verbs *verbs, const struct sl_port *port,
                               size_t receives);

/* memory.c */
int sl_verbs_register(struct sl_domain *domain, void *start, size_t length, unsigned access,
                      struct sl_keys **keys);
int sl_verbs_register_gpu(struct sl_domain *domain, const struct sl_gpu_range *range,
                          unsigned access, struct sl_keys **keys);
void sl_verbs_deregister(struct sl_domain *domain, struct sl_keys *keys);
bool sl_verbs_pins_pages(const struct sl_keys *keys);
int sl_verbs_alloc(struct sl_memory_source source, size_t length, unsigned access,
                   struct sl_memory *memory);
void sl_verbs_free(struct sl_domain *domain, void *memory, struct sl_keys *keys);
void sl_verbs_report_refusal(struct sl_domain *domain, size_t length, int error);
/* Memory for `only` is not zeroed, and counts once against the locked-memory limit. NULL means
 * every adapter. */
int sl_memory_alloc_on(struct sl_verbs *verbs, const struct sl_adapter *only, size_t length,
                       unsigned access, uint8_t **memory, struct sl_keys **keys);
/* For a suspend and a resume; the caller holds the memory lock. Pinning logs a failure. */
void sl_memory_unpin_all(struct sl_verbs *verbs);
/* After a failure, what is pinned stays so. */
int sl_memory_pin_all(struct sl_verbs *verbs);
/* "; " and the cure if the locked-memory limit can explain why `length` more bytes met `error`,
 * and otherwise empty. */
struct sl_advice {
	char text[192];
};
struct sl_advice sl_memory_advice(const struct sl_verbs *verbs, size_t length, int error);

#endif
