/* budget.c: what a process may take of locked memory, and of an adapter's queue pairs.
 *
 * Half of the locked-memory limit is the registration cache's. The other half is for Sluice's own
 * buffers and the drivers' queues, and buffers stop short of it to leave room for lanes.
 */
#include "device/verbs/verbs.h"

#define MOST_CONNECTIONS 512
#define CONNECTIONS_BYTES (32 * SL_MIB)
/* However much the fixed buffers have taken, the kernel is asked for this many lanes. */
#define ASSURED_LANES 8

void sl_budget_open(struct sl_verbs *verbs)
{
	struct sl_memory_limits limits = verbs->env->system->memory_limits(verbs->env->system);

	verbs->lockable = limits.privileged ? UINT64_MAX : limits.locked;
	verbs->sharers = sl_topology_sharers(verbs->env);
}

void sl_budget_count(const struct sl_verbs *verbs, ssize_t bytes, bool own)
{
	struct sl_locked_memory *locked = verbs->env->system->locked;

	locked->all += (size_t)bytes;
	if (own)
		locked->own += (size_t)bytes;
}

bool sl_budget_allows_buffers(const struct sl_verbs *verbs, size_t bytes)
{
	return verbs->env->system->locked->own + bytes <= verbs->lockable / 8 * 3;
}

/* No call tells what a driver locks for a queue pair. This is mlx5's arithmetic, and irdma and
 * bnxt_re come within an eighth of it or below. */
static size_t driver_bytes(const struct sl_adapter *adapter)
{
	size_t overhead = adapter->declares_operations ? 48 : 192;
	size_t entries =
		SL_MAX(16 * (size_t)adapter->max_sge, sl_align_up(4 + adapter->max_inline, 16));
	size_t ring = sl_align_up(overhead + entries, 64) * adapter->sq_depth, bytes = SL_PAGE;

	while (bytes < ring)
		bytes *= 2;
	return bytes + SL_PAGE;
}

/* In eighths. The pools take six, lanes that are being retired one, and the last is for others. */
static uint32_t share_of_queue_pairs(const struct sl_verbs *verbs, const struct sl_adapter *adapter,
                                     unsigned eighths)
{
	return (uint32_t)((uint64_t)adapter->attr.max_qp * eighths / 8 / verbs->sharers);
}

int sl_budget_take_lane(const struct sl_verbs *verbs, struct sl_adapter *adapter, size_t receives)
{
	size_t bytes = driver_bytes(adapter);

	if (verbs->env->config.connections == SL_AUTO &&
	    adapter->lanes >= share_of_queue_pairs(verbs, adapter, 7))
		return -ENOSPC;
	if (adapter->lanes >= ASSURED_LANES &&
	    verbs->env->system->locked->own + bytes + receives > verbs->lockable / 2)
		return -ENOMEM;
	adapter->lanes++;
	sl_budget_count(verbs, (ssize_t)bytes, true);
	return 0;
}

void sl_budget_return_lane(const struct sl_verbs *verbs, struct sl_adapter *adapter)
{
	adapter->lanes--;
	sl_budget_count(verbs, -(ssize_t)driver_bytes(adapter), true);
}

/* Queue pairs are counted as if every peer used windows too; memory is not, since a one-sided lane
 * that is refused costs only speed. */
uint32_t sl_budget_connections(const struct sl_verbs *verbs, const struct sl_port *port,
                               size_t receives)
{
	const struct sl_adapter *adapter = port->adapter;
	unsigned per_port = SL_MAX(port->status.lanes, 1), lanes = 0;
	size_t bytes = (driver_bytes(adapter) + receives) * per_port * verbs->base.port_count;

	for (unsigned i = 0; i < verbs->base.port_count; i++)
		lanes += verbs->ports[i].adapter == adapter ? per_port + 1 : 0;
	if (adapter->attr.atomic_cap == IBV_ATOMIC_GLOB ||
	    verbs->env->config.atomics == SL_ATOMICS_ADAPTER)
		lanes += SL_ATOMIC_LANES;
	return (uint32_t)SL_MIN(SL_MIN(share_of_queue_pairs(verbs, adapter, 6) / SL_MAX(lanes, 1),
	                               MOST_CONNECTIONS),
	                        SL_MAX(SL_MIN(verbs->lockable / 4, CONNECTIONS_BYTES) / bytes, 1));
}
