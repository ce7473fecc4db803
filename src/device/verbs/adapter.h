/* adapter.h: the adapters and ports that a context has open, shared by all its endpoints. */
#ifndef SL_DEVICE_VERBS_ADAPTER_H
#define SL_DEVICE_VERBS_ADAPTER_H

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/list.h"
#include "device/topology.h"
#include "device/verbs/port.h"
#include "device/verbs/verbs.h"

struct sl_adapter {
	char name[IBV_SYSFS_NAME_MAX];
	struct ibv_context *context; /* NULL while suspended, or if missing at the last resume */
	struct ibv_pd *pd;
	struct ibv_device_attr attr;
	uint32_t sq_depth, max_inline, max_sge; /* what a queue pair was seen to accept */
	uint32_t on_demand; /* the RC operations that may fault pages in; 0 unless SLUICE_ODP */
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
	struct sl_port ports[SL_MAX_PORTS];

	/* Adapters are opened and closed under both locks, taken in this order. */
	pthread_mutex_t memory_lock, status_lock;
	struct sl_list registrations;
	atomic_size_t pinned; /* bytes that count against the locked-memory limit */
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

/* Opens the device of the adapter's name and tries out its queue pairs. On failure `why` holds the
 * cause: -ENODEV means that the device cannot serve, and any other error a lack of resources. */
int sl_adapter_open(struct sl_verbs *verbs, struct sl_adapter *adapter, char *why, size_t why_size);
void sl_adapter_close(struct sl_verbs *verbs, struct sl_adapter *adapter);
/* Says why ibv_open_device failed with the negative `error`. */
void sl_adapter_explain_open(int error, char *why, size_t why_size);
/* What each RC queue pair of the adapter starts from; the caller adds its queues. */
struct ibv_qp_init_attr sl_adapter_rc_attr(const struct sl_adapter *adapter);

static inline bool sl_adapter_is_alive(const struct sl_adapter *adapter)
{
	return adapter->context && !adapter->dead;
}

/* Reads the port's status anew. The caller holds the status lock. */
void sl_port_refresh(struct sl_verbs *verbs, struct sl_port *port);

#endif
