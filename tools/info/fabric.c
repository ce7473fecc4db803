/* fabric.c: what a port's set-up means for a large job. Only what would stop one is a failure. */
#include <string.h>

#include "../common/tool.h"
#include "base/tuning.h"
#include "device/verbs/port.h"
#include "probes.h"

/* A stencil's neighbours and a tree's children. */
#define FEW_CONNECTIONS 32
#define NOTHING ((struct sl_finding){ 0 })

static bool is_roce_in_use(const struct sl_port_report *port)
{
	return port->rail >= 0 && !port->infiniband;
}

struct sl_finding sl_probe_unused(const struct sl_node *node, const struct sl_port_report *port)
{
	if (port->awaited)
		return SL_NOTE(
			"if it is meant to carry traffic, repair it: running jobs will take it up",
			"%s", port->passed_over);
	if (port->slow && port->rail < 0 && !node->env.config.devices.exact)
		return SL_NOTE("if it is no management port, check its cable and its switch, or "
		               "name it in SLUICE_DEVICES",
		               "at %g Gb/s it is left out: %s", port->speed / 1000.0,
		               port->passed_over);
	return NOTHING;
}

struct sl_finding sl_probe_partition(SL_UNUSED const struct sl_node *node,
                                     const struct sl_port_report *port)
{
	if (port->rail < 0 || !port->infiniband)
		return NOTHING;
	if (port->pkey & SL_FULL_MEMBER)
		return SL_PASS("a full member of 0x%04x", port->pkey);
	return SL_FAIL("have the subnet manager make the nodes full members of a partition, and "
	               "name it in SLUICE_PKEY if there are several",
	               "only a limited member of 0x%04x, and two of those cannot reach each other",
	               port->pkey);
}

struct sl_finding sl_probe_connections(const struct sl_node *node,
                                       const struct sl_port_report *port)
{
	const uint64_t asked = node->env.config.connections;
	const unsigned ranks = node->survey.sharers;

	if (port->rail < 0)
		return NOTHING;
	if (asked != SL_AUTO && asked * port->lanes * ranks > port->max_qp)
		return SL_FAIL(
			"lower SLUICE_CONNECTIONS, or unset it",
			"%u ranks with %ju each would need more than the adapter's %u queue pairs",
			ranks, (uintmax_t)asked, port->max_qp);
	if (asked == SL_AUTO && port->connections < FEW_CONNECTIONS)
		return SL_NOTE("raise 'ulimit -l' or the driver's limit on queue pairs; with fewer "
		               "ranks than CPUs, set SLUICE_CONNECTIONS",
		               "only %u for each of %u ranks, from %u queue pairs; other peers are "
		               "reached by datagrams, which are slower",
		               port->connections, ranks, port->max_qp);
	return SL_PASS("%ju for each of %u ranks, from %u queue pairs",
	               (uintmax_t)sl_config_or(asked, port->connections), ranks, port->max_qp);
}

struct sl_finding sl_probe_queue_pairs(const struct sl_node *node,
                                       const struct sl_port_report *port)
{
	if (port->rail < 0)
		return NOTHING;
	if (!port->declares_operations && !strncmp(port->device, "mlx5", strlen("mlx5")))
		return SL_NOTE(
			"install a later rdma-core",
			"each locks twice the memory, as their operations cannot be declared");
	if (port->max_inline < SL_MIN(node->env.config.inline_size, SL_CACHE_LINE))
		return SL_NOTE("none is needed, but small messages are slower on this adapter",
		               "the driver grants %u inline bytes of the %ju asked for",
		               port->max_inline, (uintmax_t)node->env.config.inline_size);
	return SL_PASS("%u inline bytes", port->max_inline);
}

struct sl_finding sl_probe_receives(const struct sl_node *node, const struct sl_port_report *port)
{
	if (port->rail < 0 || port->shares_receives)
		return NOTHING;
	return SL_NOTE(
		node->env.config.srq
			? "lower SLUICE_CREDITS or SLUICE_VBUF_SIZE to afford more connections"
			: "unset SLUICE_SRQ",
		"with no shared receive queue, each connection locks buffers of its own");
}

struct sl_finding sl_probe_traffic_class(SL_UNUSED const struct sl_node *node,
                                         const struct sl_port_report *port)
{
	if (!is_roce_in_use(port))
		return NOTHING;
	if (port->has_traffic_class)
		return SL_PASS("%u", port->traffic_class);
	return SL_NOTE("set the class that the switches keep lossless with cma_roce_tos, or in "
	               "SLUICE_TRAFFIC_CLASS; it is often 106",
	               "the system sets none, and class 0 is usually the one that drops packets");
}

struct sl_finding sl_probe_bond(SL_UNUSED const struct sl_node *node,
                                const struct sl_port_report *port)
{
	if (!is_roce_in_use(port) || port->bonded < 2)
		return NOTHING;
	if (port->lanes >= port->bonded)
		return SL_PASS("%u links, and %u queue pairs to each peer", port->bonded,
		               port->lanes);
	return SL_NOTE("unset SLUICE_QPS_PER_PORT",
	               "%u links, of which a peer's traffic can use only %u", port->bonded,
	               port->lanes);
}

struct sl_finding sl_probe_ordering(const struct sl_node *node, const struct sl_port_report *port)
{
	if (port->rail != 0 || !sl_gains_from_relaxed_ordering())
		return NOTHING;
	return node->survey.relaxed_ordering
	               ? SL_PASS("relaxed, from which this CPU gains")
	               : SL_NOTE("unset SLUICE_RELAXED_ORDERING",
	                         "strict, which costs bandwidth with this CPU");
}
