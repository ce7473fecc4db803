/* probes.h: the tests behind sluice-info --check. Each tries the real thing where it can. */
#ifndef SL_INFO_PROBES_H
#define SL_INFO_PROBES_H

#include "info.h"

struct sl_finding {
	enum {
		SL_PASSED,
		SL_SKIPPED,
		SL_FAILED
	} result;
	char *detail;     /* allocated */
	const char *cure; /* for a failure, or for a pass that could be better */
};

#define SL_PASS(...) ((struct sl_finding){ SL_PASSED, sl_format(__VA_ARGS__), NULL })
#define SL_NOTE(cure, ...) ((struct sl_finding){ SL_PASSED, sl_format(__VA_ARGS__), cure })
#define SL_SKIP(...) ((struct sl_finding){ SL_SKIPPED, sl_format(__VA_ARGS__), NULL })
#define SL_FAIL(cure, ...) ((struct sl_finding){ SL_FAILED, sl_format(__VA_ARGS__), cure })

struct sl_finding sl_probe_knobs(const struct sl_node *node);
/* It has no detail without SLUICE_STATS. */
struct sl_finding sl_probe_statistics(const struct sl_node *node);
struct sl_finding sl_probe_locked_memory(const struct sl_node *node);
struct sl_finding sl_probe_permissions(const struct sl_node *node);
struct sl_finding sl_probe_ports(const struct sl_node *node);
struct sl_finding sl_probe_interfaces(const struct sl_node *node);
struct sl_finding sl_probe_shared_memory(const struct sl_node *node);
struct sl_finding sl_probe_cross_memory(const struct sl_node *node);
struct sl_finding sl_probe_userfaultfd(const struct sl_node *node);
struct sl_finding sl_probe_provider(const struct sl_node *node);

/* fabric.c: each judges one port of the survey, and has no detail if it has nothing to say. */
typedef struct sl_finding sl_port_probe(const struct sl_node *node,
                                        const struct sl_port_report *port);
sl_port_probe sl_probe_unused, sl_probe_partition, sl_probe_connections, sl_probe_queue_pairs,
	sl_probe_receives, sl_probe_traffic_class, sl_probe_bond, sl_probe_ordering;

/* gpu.c: starts the driver, and tries each way on every GPU that this process may use. The last two
 * have no detail where there is none. */
struct sl_finding sl_probe_gpus(const struct sl_node *node);
struct sl_finding sl_probe_gpu_ipc(const struct sl_node *node);
struct sl_finding sl_probe_gpu_direct(const struct sl_node *node);

/* Sends between two endpoints on @device, which is a value for SLUICE_DEVICES. */
struct sl_finding sl_probe_loopback(const char *device);

#endif
