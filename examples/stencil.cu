/* A heat stencil on a torus, whose halo exchange never leaves the kernel. Each block owns a band of
 * rows, and puts its outer two into the halos of its neighbours, on this rank or the next. MPI only
 * starts the ranks and gathers the keys.
 *
 *   nvcc -arch=native -ccbin mpicxx -forward-unknown-to-host-compiler stencil.cu -o stencil \
 *           $(pkg-config --cflags --libs sluice)
 *   mpirun -n 2 ./stencil [STEPS]
 *
 * This file is both CUDA and HIP.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vector>

#include <mpi.h>
#include <sluice_device.h>

#ifdef __HIP__
#define GPU(name) hip##name
#else
#define GPU(name) cuda##name
#endif

/* Blocks wait for each other, so the GPU must have room to run all of them at once. */
enum {
	BANDS = 8,
	THREADS = 256,
	ROWS = 16,
	COLUMNS = 512
};

/* Even steps read the first grid and write the second. Rows 0 and ROWS + 1 are the halos. */
struct band {
	float grid[2][ROWS + 2][COLUMNS];
};

/* Signals may overtake each other, so each halo of each grid has its own. */
static __device__ uint32_t signal_of(unsigned band, int grid, int halo)
{
	return 4 * band + 2 * grid + (halo != 0);
}

static __host__ __device__ float relax(const float *above, const float *row, const float *below,
                                       int x)
{
	return (above[x] + below[x] + row[(x + COLUMNS - 1) % COLUMNS] + row[(x + 1) % COLUMNS]) /
	       4;
}

/* Sends a row of ours to the band that is `distance` further round the torus. */
static __device__ int send_row(sluice_device *device, band *bands, int grid, int row, int distance,
                               int halo)
{
	const unsigned all = sluice_device_world(device).size * BANDS;
	const unsigned to =
		(sluice_device_rank(device) * BANDS + blockIdx.x + all + distance) % all;

	return sluice_device_put_signal_block(
		device, to / BANDS, bands[to % BANDS].grid[grid][halo],
		bands[blockIdx.x].grid[grid][row], sizeof(float[COLUMNS]),
		signal_of(to % BANDS, grid, halo), 1);
}

/* No quiet or barrier is needed: a neighbour's row of one step shows that it has received our row
 * of the step before, and has finished reading it. */
static __global__ void stencil(sluice_device *device, band *bands, int steps)
{
	band *own = &bands[blockIdx.x];

	for (int step = 0; step < steps; step++) {
		const int grid = step % 2, count = step / 2 + 1;
		float(*old)[COLUMNS] = own->grid[grid];

		if (send_row(device, bands, grid, 1, -1, ROWS + 1) ||
		    send_row(device, bands, grid, ROWS, 1, 0) ||
		    sluice_device_wait_block(device, signal_of(blockIdx.x, grid, 0), count) ||
		    sluice_device_wait_block(device, signal_of(blockIdx.x, grid, ROWS + 1), count))
			return; /* sluice_heap_status() has the cause */
		for (int at = threadIdx.x; at < ROWS * COLUMNS; at += THREADS) {
			const int y = 1 + at / COLUMNS, x = at % COLUMNS;

			own->grid[!grid][y][x] = relax(old[y - 1], old[y], old[y + 1], x);
		}
	}
}

static void must(int error, const char *what)
{
	if (error) {
		fprintf(stderr, "stencil: %s failed with error %d\n", what, error);
		MPI_Abort(MPI_COMM_WORLD, 1);
	}
}

static int all_gather(void *, const void *mine, void *all, size_t length)
{
	return MPI_Allgather(mine, (int)length, MPI_BYTE, all, (int)length, MPI_BYTE,
	                     MPI_COMM_WORLD);
}

/* The whole torus after so many steps, computed on the CPU. */
static std::vector<float> torus_after(int steps, int ranks)
{
	const int rows = ranks * BANDS * ROWS;
	std::vector<float> old(rows * COLUMNS), next(old);

	for (size_t at = 0; at < old.size(); at++)
		old[at] = (float)(at * 7919 % 1009);
	for (; steps--; old.swap(next))
		for (int y = 0; y < rows; y++)
			for (int x = 0; x < COLUMNS; x++)
				next[y * COLUMNS + x] =
					relax(&old[(y + rows - 1) % rows * COLUMNS],
				              &old[y * COLUMNS], &old[(y + 1) % rows * COLUMNS], x);
	return old;
}

/* Copies this rank's rows of the torus into one grid of its bands, or out of it. */
static void copy_rows(band *bands, int grid, float *torus, int rank, bool to_gpu)
{
	for (int i = 0; i < BANDS; i++) {
		float *on_gpu = bands[i].grid[grid][1];
		float *on_host = &torus[(rank * BANDS + i) * ROWS * COLUMNS];

		must(GPU(Memcpy)(to_gpu ? on_gpu : on_host, to_gpu ? on_host : on_gpu,
		                 sizeof(float[ROWS][COLUMNS]), GPU(MemcpyDefault)),
		     "a copy");
	}
}

int main(int argc, char **argv)
{
	const int steps = argc > 1 ? atoi(argv[1]) : 100;
	sluice_heap_attr attr = {};
	sluice_context *context;
	sluice_heap *heap;
	int rank, ranks, gpus;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	must(steps < 1, "reading the number of steps");
	must(GPU(GetDeviceCount)(&gpus), "finding a GPU");
	must(GPU(SetDevice)(rank % gpus), "choosing a GPU");

	attr.size = sizeof(attr);
	attr.rank = rank;
	attr.ranks = ranks;
	attr.length = sizeof(band[BANDS]);
	attr.signals = 4 * BANDS;
	attr.timeout_ms = 30000;
	attr.all_gather = all_gather;
	must(sluice_context_open(NULL, &context), "sluice_context_open");
	must(sluice_heap_open(context, &attr, &heap), "sluice_heap_open");

	band *bands = (band *)sluice_heap_base(heap);
	const std::vector<float> expected = torus_after(steps, ranks);
	std::vector<float> found = torus_after(0, ranks);

	copy_rows(bands, 0, found.data(), rank, true);
	/* clang-format off */
	stencil<<<BANDS, THREADS>>>(sluice_heap_device(heap), bands, steps);
	/* clang-format on */
	must(GPU(GetLastError)(), "the launch");
	must(GPU(DeviceSynchronize)(), "the kernel");
	must(sluice_heap_status(heap), "the halo exchange");

	found = expected;
	copy_rows(bands, steps % 2, found.data(), rank, false);
	must(found != expected, "the comparison with the CPU");
	must(sluice_heap_close(heap), "sluice_heap_close");
	must(sluice_context_close(context), "sluice_context_close");
	if (!rank)
		printf("%d ranks took %d steps in one kernel, and agree with the CPU\n", ranks,
		       steps);
	MPI_Finalize();
	return 0;
}
