#include "gpu/nearest.h"

#include <hwloc.h>
#include <string.h>

static hwloc_obj_t device_named(hwloc_topology_t machine, const char *name)
{
	hwloc_obj_t device = NULL;

	while ((device = hwloc_get_next_osdev(machine, device)))
		if (device->name && !strcmp(device->name, name))
			break;
	return device;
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

uint32_t sl_gpu_nearest(const char *bus_id, const char *const *devices, unsigned count)
{
	uint32_t nearest = (1U << count) - 1;
	hwloc_topology_t machine;
	hwloc_obj_t gpu = NULL;
	unsigned best = 0;

	if (count < 2 || hwloc_topology_init(&machine))
		return nearest;
	if (!hwloc_topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_WHOLE_SYSTEM) &&
	    !hwloc_topology_set_io_types_filter(machine, HWLOC_TYPE_FILTER_KEEP_IMPORTANT) &&
	    !hwloc_topology_load(machine))
		gpu = hwloc_get_pcidev_by_busidstring(machine, bus_id);
	for (unsigned i = 0; gpu && i < count; i++) {
		unsigned shared = kinship(gpu, device_named(machine, devices[i]));

		if (shared > best)
			nearest = 0;
		best = SL_MAX(best, shared);
		nearest |= shared == best ? 1U << i : 0;
	}
	hwloc_topology_destroy(machine);
	return nearest;
}
