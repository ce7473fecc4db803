/* nearest.h: which adapters lie nearest to a GPU on the bus. */
#ifndef SL_GPU_NEAREST_H
#define SL_GPU_NEAREST_H

#include "base/env.h"

/* A bit for each of the devices that are the nearest: by a shared switch, a shared host bridge, and
 * then the part of the machine that they hang from. All of them, where hwloc cannot tell. Slow. */
uint32_t sl_gpu_nearest(const char *bus_id, const char *const *devices, unsigned count);

#endif
