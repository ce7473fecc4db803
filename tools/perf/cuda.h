/* cuda.h: the few calls with which a benchmark keeps its buffers on a GPU, without the toolkit. */
#ifndef SL_PERF_CUDA_H
#define SL_PERF_CUDA_H

#include <dlfcn.h>
#include <stddef.h>

/* Each returns 0, or the driver's error. A copy goes either way, and has landed after finish(). */
struct sl_cuda {
	int (*allocate)(void **memory, size_t length);
	int (*release)(void *memory);
	int (*copy)(void *to, const void *from, size_t length);
	int (*finish)(void);
};

/* Makes a GPU current: the one at `index`, counting round. Returns NULL, or why it cannot. */
static inline const char *sl_cuda_open(struct sl_cuda *cuda, int index)
{
	int (*start)(unsigned), (*count)(int *), (*get)(int *, int), (*retain)(void **, int);
	int (*set_current)(void *), devices = 0, device;
	void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context;

	if (!driver)
		return "libcuda.so.1 cannot be loaded; install NVIDIA's driver";
#define SL_FIND(call, name) ((call) = (__typeof__(call))dlsym(driver, name))
	if (!SL_FIND(start, "cuInit") || !SL_FIND(count, "cuDeviceGetCount") ||
	    !SL_FIND(get, "cuDeviceGet") || !SL_FIND(retain, "cuDevicePrimaryCtxRetain") ||
	    !SL_FIND(set_current, "cuCtxSetCurrent") || !SL_FIND(cuda->copy, "cuMemcpy") ||
	    !SL_FIND(cuda->allocate, "cuMemAlloc_v2") || !SL_FIND(cuda->release, "cuMemFree_v2") ||
	    !SL_FIND(cuda->finish, "cuCtxSynchronize"))
		return "libcuda.so.1 lacks a call; update NVIDIA's driver";
#undef SL_FIND
	if (start(0) || count(&devices) || !devices)
		return "the driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES";
	if (get(&device, index % devices) || retain(&context, device) || set_current(context))
		return "the GPU gives no context; check its free memory and compute mode";
	return NULL;
}

#endif
