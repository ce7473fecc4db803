/* gpu.c: runs a point between buffers on a GPU, and checks what has arrived there. */
#include <stdlib.h>
#include <string.h>

#include "../../tools/perf/cuda.h"
#include "mpibench.h"

static struct sl_cuda cuda;

static void must(int error)
{
	if (error)
		fail("the GPU's driver refused an allocation or a copy");
}

const char *gpu_open(void)
{
	const char *local_rank = getenv("OMPI_COMM_WORLD_LOCAL_RANK");

	return sl_cuda_open(&cuda, local_rank ? atoi(local_rank) : 0);
}

char *gpu_allocate(size_t bytes)
{
	void *memory;

	must(cuda.allocate(&memory, bytes));
	return memory;
}

static char byte_of(const struct point *point, int rank, int offset)
{
	return (char)(1 + ((unsigned)point->size + (unsigned)offset + (unsigned)rank) % 251);
}

void gpu_fill(const struct point *on_gpu, const struct point *on_host)
{
	const size_t size = (size_t)on_gpu->size;

	for (int i = 0; i < on_gpu->size; i++)
		on_host->send[i] = byte_of(on_gpu, on_gpu->rank, i);
	must(cuda.copy(on_gpu->send, on_host->send, size));
	must(cuda.copy(on_gpu->recv, memset(on_host->recv, 0, size), size));
	must(cuda.finish());
}

/* Rank 1 receives in every pattern. */
void gpu_check(const struct point *on_gpu, const struct point *on_host)
{
	must(cuda.copy(on_host->recv, on_gpu->recv, (size_t)on_gpu->size));
	for (int i = 0; on_gpu->rank && i < on_gpu->size; i++)
		if (on_host->recv[i] != byte_of(on_gpu, 0, i))
			fail("a message arrived on the GPU with the wrong contents");
}
