/* device_gpu.h: all that the kernels' calls need of CUDA or HIP. No part of the interface. */
#ifndef SLUICE_DEVICE_GPU_H
#define SLUICE_DEVICE_GPU_H

#ifdef __HIPCC__
#include <hip/hip_runtime.h>
#endif

#define SLUICE_DEVICE_CALL static __device__ inline __attribute__((unused))

/* These three are atomic for the whole system, and order nothing. */

SLUICE_DEVICE_CALL uint64_t sl_kernel_load(const uint64_t *word)
{
#ifdef __HIP__
	return __atomic_load_n(word, __ATOMIC_RELAXED);
#else
	return *(const volatile uint64_t *)word;
#endif
}

SLUICE_DEVICE_CALL void sl_kernel_store(uint64_t *word, uint64_t value)
{
#ifdef __HIP__
	__atomic_store_n(word, value, __ATOMIC_RELAXED);
#else
	*(volatile uint64_t *)word = value;
#endif
}

SLUICE_DEVICE_CALL uint64_t sl_kernel_add(uint64_t *word, uint64_t amount)
{
	return atomicAdd_system((unsigned long long *)word, (unsigned long long)amount);
}

SLUICE_DEVICE_CALL void sl_kernel_order(void)
{
	__threadfence_system();
}

/* Threads that poll host memory would otherwise crowd out the copies that they wait for. */
SLUICE_DEVICE_CALL void sl_kernel_pause(void)
{
#if defined(__HIP_DEVICE_COMPILE__) && defined(__HIP__)
	__builtin_amdgcn_s_sleep(8);
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
	__nanosleep(200);
#endif
}

SLUICE_DEVICE_CALL unsigned sl_kernel_thread(void)
{
	return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

SLUICE_DEVICE_CALL unsigned sl_kernel_threads(void)
{
	return blockDim.x * blockDim.y * blockDim.z;
}

/* Waits for the block, and returns whether any of its threads said yes. */
SLUICE_DEVICE_CALL bool sl_kernel_meet(bool yes)
{
	return __syncthreads_or(yes);
}

#endif
