/* cuda_on_cpu.h: as much of CUDA C++ as lets the stencil example run on CPU threads. */
#ifndef SL_TESTS_CUDA_ON_CPU_H
#define SL_TESTS_CUDA_ON_CPU_H

#include <functional>

#include "../../tools/perf/cuda.h"
#include "on_cpu.h"

#define __host__
#define __device__
#define __global__
#define threadIdx (place_in_grid{ this_thread.index })
#define blockIdx (place_in_grid{ this_thread.block_index })
#define cudaGetDeviceCount(count) (*(count) = 1, 0)
#define cudaSetDevice(index) (sl_cuda_open(&driver, index) != NULL)
#define cudaMemcpy(to, from, length, kind) driver.copy(to, from, length)
#define cudaMemcpyDefault
#define cudaGetLastError() 0
#define cudaDeviceSynchronize() 0

struct place_in_grid {
	unsigned x;
};

static sl_cuda driver;

static void launch(unsigned blocks, std::function<void()> kernel)
{
	run_on_cpu(
		blocks, [](void *call) { (*(std::function<void()> *)call)(); }, &kernel);
}

#endif
