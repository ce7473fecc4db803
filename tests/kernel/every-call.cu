/* every-call.cu: makes a compiler generate each call once. kernels.c takes far longer. */
#include <sluice_device.h>

__global__ void every_call(sluice_device *device, uint64_t *word, size_t length, int *errors)
{
	const struct sluice_team world = sluice_device_world(device);
	const uint32_t next = (sluice_device_rank(device) + 1) % world.size;

	*errors = sluice_device_put(device, next, word + 1, word, length) ||
	          sluice_device_put_signal(device, next, word + 1, word, length, 0, 1) ||
	          sluice_device_get(device, next, word + 1, word, length) ||
	          sluice_device_add(device, next, word, 1) || sluice_device_wait(device, 0, 1) ||
	          sluice_device_fence(device) || sluice_device_quiet(device) ||
	          sluice_device_barrier(device, world) ||
	          sluice_device_put_block(device, next, word + 1, word, length) ||
	          sluice_device_put_signal_block(device, next, word + 1, word, length, 0, 1) ||
	          sluice_device_get_block(device, next, word + 1, word, length) ||
	          sluice_device_add_block(device, next, word, 1) ||
	          sluice_device_wait_block(device, 0, 1) || sluice_device_fence_block(device) ||
	          sluice_device_quiet_block(device) || sluice_device_barrier_block(device, world);
}
