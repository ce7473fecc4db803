/* topology.c: distances and NUMA placement, from hwloc. */
#include "device/topology.h"

#include <hwloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct sl_topology {
	const struct sl_env *env;
	hwloc_topology_t machine;
	hwloc_bitmap_t cpus;  /* where the process may run */
	hwloc_bitmap_t nodes; /* where its buffers go */
};

/* After a failure too, a machine that is not NULL is the caller's to destroy. */
static bool describe(hwloc_topology_t *machine)
{
	/* Without the disallowed CPUs, an adapter outside our cgroup would seem to have no home. */
	return !hwloc_topology_init(machine) &&
	       !hwloc_topology_set_flags(*machine, HWLOC_TOPOLOGY_FLAG_WHOLE_SYSTEM) &&
	       !hwloc_topology_set_cache_types_filter(*machine, HWLOC_TYPE_FILTER_KEEP_NONE) &&
	       !hwloc_topology_set_io_types_filter(*machine, HWLOC_TYPE_FILTER_KEEP_IMPORTANT) &&
	       !hwloc_topology_load(*machine);
}

static struct sl_topology *load(const struct sl_env *env)
{
	struct sl_topology *topology = sl_zalloc(env, sizeof(*topology));

	if (!topology)
		return NULL;
	topology->env = env;
	topology->cpus = hwloc_bitmap_alloc();
	topology->nodes = hwloc_bitmap_alloc();
	if (!topology->cpus || !topology->nodes || !describe(&topology->machine) ||
	    hwloc_get_cpubind(topology->machine, topology->cpus, HWLOC_CPUBIND_THREAD)) {
		sl_info(env, "hwloc cannot describe this machine, so all adapters count as near");
		sl_topology_close(topology);
		return NULL;
	}
	return topology;
}

struct sl_topology *sl_topology_load(const struct sl_env *env)
{
	bool several = sl_getenv(env, "HWLOC_XMLFILE") || env->system->is_numa(env->system);

	return several ? load(env) : NULL;
}

void sl_topology_close(struct sl_topology *topology)
{
	if (!topology)
		return;
	if (topology->machine)
		hwloc_topology_destroy(topology->machine);
	hwloc_bitmap_free(topology->cpus);
	hwloc_bitmap_free(topology->nodes);
	sl_free(topology->env, topology);
}

/* The next device of that name after `device`, or with NULL the first. */
static hwloc_obj_t next_named(hwloc_topology_t machine, const char *name, hwloc_obj_t device)
{
	while ((device = hwloc_get_next_osdev(machine, device)))
		if (device->name && !strcmp(device->name, name))
			break;
	return device;
}

/* The part of the machine from which the device hangs, or NULL. */
static hwloc_obj_t home_of(const struct sl_topology *topology, const char *name)
{
	hwloc_obj_t device = NULL;

	while ((device = next_named(topology->machine, name, device)))
		if (device->parent->type == HWLOC_OBJ_PCI_DEVICE)
			return hwloc_get_non_io_ancestor_obj(topology->machine, device);
	return NULL;
}

enum sl_distance sl_topology_distance(const struct sl_topology *topology, const char *device)
{
	if (!topology)
		return SL_DISTANCE_LOCAL;

	hwloc_obj_t home = home_of(topology, device);

	if (!home)
		return SL_DISTANCE_UNKNOWN;
	if (hwloc_bitmap_intersects(home->cpuset, topology->cpus))
		return SL_DISTANCE_LOCAL;

	hwloc_obj_t package =
		hwloc_get_ancestor_obj_by_type(topology->machine, HWLOC_OBJ_PACKAGE, home);

	return package && hwloc_bitmap_intersects(package->cpuset, topology->cpus)
	               ? SL_DISTANCE_PACKAGE
	               : SL_DISTANCE_REMOTE;
}

/* The ancestors that they share. hwloc's own search compares depths, which the bus lacks. */
static unsigned kinship(hwloc_obj_t gpu, hwloc_obj_t adapter)
{
	unsigned shared = 0;

	for (; adapter; adapter = adapter->parent)
		for (hwloc_obj_t above = gpu; above; above = above->parent)
			shared += above == adapter;
	return shared;
}

uint32_t sl_topology_nearest(const char *bus_id, const char *const *devices, unsigned count)
{
	uint32_t nearest = (1U << count) - 1;
	hwloc_topology_t machine = NULL;
	hwloc_obj_t gpu = NULL;
	unsigned best = 0;

	if (count > 1 && describe(&machine))
		gpu = hwloc_get_pcidev_by_busidstring(machine, bus_id);
	for (unsigned i = 0; gpu && i < count; i++) {
		unsigned shared = kinship(gpu, next_named(machine, devices[i], NULL));

		if (shared > best)
			nearest = 0;
		best = SL_MAX(best, shared);
		nearest |= shared == best ? 1U << i : 0;
	}
	if (machine)
		hwloc_topology_destroy(machine);
	return nearest;
}

/* The number in the first of these variables that is set. */
static unsigned first_number(const struct sl_env *env, const char *const *variables,
                             unsigned otherwise)
{
	for (; *variables; variables++) {
		const char *value = sl_getenv(env, *variables);

		if (value && *value)
			return strtoul(value, NULL, 10);
	}
	return otherwise;
}

/* Without a launcher, neighbours in a job mostly have neighbouring process ids. */
static unsigned local_rank(const struct sl_env *env)
{
	static const char *const variables[] = { "OMPI_COMM_WORLD_LOCAL_RANK",
		                                 "MPI_LOCALRANKID",
		                                 "MV2_COMM_WORLD_LOCAL_RANK",
		                                 "PALS_LOCAL_RANKID",
		                                 "SLURM_LOCALID",
		                                 "LOCAL_RANK",
		                                 NULL };

	return first_number(env, variables, getpid());
}

static unsigned local_size(const struct sl_env *env)
{
	static const char *const variables[] = { "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
		                                 "MV2_COMM_WORLD_LOCAL_SIZE",  "PALS_LOCAL_SIZE",
		                                 "SLURM_STEP_TASKS_PER_NODE",  NULL };

	return first_number(env, variables, 1);
}

unsigned sl_topology_sharers(const struct sl_env *env)
{
	return SL_MAX(local_size(env), env->system->cpu_count(env->system));
}

bool sl_topology_job_is_local(const struct sl_env *env)
{
	static const char *const variables[] = { "OMPI_COMM_WORLD_SIZE", "PMI_SIZE",
		                                 "SLURM_STEP_NUM_TASKS", NULL };

	return local_size(env) > 1 && first_number(env, variables, 0) == local_size(env);
}

unsigned sl_topology_turn(const struct sl_env *env, const struct sl_topology *topology,
                          unsigned count)
{
	unsigned rank = local_rank(env);
	int nodes = topology ? hwloc_get_nbobjs_by_type(topology->machine, HWLOC_OBJ_NUMANODE) : 1;
	unsigned period = count;

	if (nodes <= 1)
		return rank % count;
	/* A launcher that deals ranks round the sockets gives one socket all the even ranks. Moving
	 * on by one port after each common multiple spreads those, and consecutive ranks as well.
	 */
	while (period % nodes)
		period += count;
	return (rank + rank / period) % count;
}

void sl_topology_prefer(struct sl_topology *topology, const char *device)
{
	if (!topology)
		return;

	hwloc_obj_t home = home_of(topology, device);

	hwloc_cpuset_to_nodeset(topology->machine, topology->cpus, topology->nodes);
	if (home && hwloc_bitmap_intersects(home->nodeset, topology->nodes))
		hwloc_bitmap_and(topology->nodes, topology->nodes, home->nodeset);
}

void sl_topology_place(const struct sl_topology *topology, void *start, size_t length)
{
	/* Without the strict flag this is a preference: a full node does not fail the process. */
	if (topology && hwloc_bitmap_weight(topology->nodes) == 1)
		hwloc_set_area_membind(topology->machine, start, length, topology->nodes,
		                       HWLOC_MEMBIND_BIND,
		                       HWLOC_MEMBIND_BYNODESET | HWLOC_MEMBIND_MIGRATE);
}
