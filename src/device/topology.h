/* topology.h: where this process stands among the adapters and the memory of its machine.
 *
 * Every call takes NULL for a machine on which everything is equally near.
 */
#ifndef SL_DEVICE_TOPOLOGY_H
#define SL_DEVICE_TOPOLOGY_H

#include "base/env.h"

struct sl_topology;

enum sl_distance {
	SL_DISTANCE_LOCAL,   /* on a NUMA node where the process may run */
	SL_DISTANCE_PACKAGE, /* on another node of the same socket */
	SL_DISTANCE_REMOTE,  /* on another socket */
	SL_DISTANCE_UNKNOWN, /* not on the PCI bus, as software devices are not */
	SL_DISTANCE_COUNT
};

/* Loading is slow, so a machine with one NUMA node gets NULL, as does one that hwloc fails on. */
struct sl_topology *sl_topology_load(const struct sl_env *env);
void sl_topology_close(struct sl_topology *topology);

enum sl_distance sl_topology_distance(const struct sl_topology *topology, const char *device);
/* A bit for each of the devices that are the nearest to a GPU: by a shared switch, a shared host
 * bridge, and then the part of the machine that they hang from. All of them, where hwloc cannot
 * tell. Slow: it loads the machine, whose switches matter even with one NUMA node. */
uint32_t sl_topology_nearest(const char *bus_id, const char *const *devices, unsigned count);
/* Which of `count` equally near ports this process puts first, by its rank within the node. */
unsigned sl_topology_turn(const struct sl_env *env, const struct sl_topology *topology,
                          unsigned count);

/* Settles where buffers go: the device's NUMA node if the process runs there, or else the
 * process's own, since it polls them. */
void sl_topology_prefer(struct sl_topology *topology, const char *device);
/* Asks for whole pages to lie there. Where the kernel refuses, they lie where first touched. */
void sl_topology_place(const struct sl_topology *topology, void *start, size_t length);
/* The ranks that may share the node's adapters: this job's, or one on each CPU. */
unsigned sl_topology_sharers(const struct sl_env *env);
/* Whether a launcher says that the whole job is on this node. A lone rank may be a server. */
bool sl_topology_job_is_local(const struct sl_env *env);

#endif
