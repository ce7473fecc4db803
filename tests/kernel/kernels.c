/* kernels.c: this file is C for CPU threads, and also CUDA and HIP. */
#if defined(__CUDACC__) || defined(__HIPCC__)
#define ON_GPU
#define THREADS 96
#define BLOCK blockIdx.x
#else
#include "on_cpu.h"
#define THREADS CPU_THREADS
#define BLOCK this_thread.block_index
#endif

#include <stdio.h>
#include <stdlib.h>

#include "kernels.h"

#define PART ((size_t)2 << 20)
#define THREAD sl_kernel_thread()
#define RANK sluice_device_rank(task.device)
#define RANKS sluice_device_world(task.device).size
#define NEXT ((RANK + 1) % RANKS)
#define PREVIOUS ((RANK + RANKS - 1) % RANKS)
#define OUTCOME ((struct outcome *)(void *)task.heap)
/* A thread goes on after a failure, since the others of its block wait for it. */
#define EXPECT(condition) ((condition) ? (void)0 : sl_kernel_store(&OUTCOME->failed_line, __LINE__))
#define OK(call) EXPECT((call) == 0)

/* Each block has three parts of the heap. */
SLUICE_DEVICE_CALL char *part(struct task task, unsigned index)
{
	return task.heap + PART * (1 + 3 * BLOCK + index);
}

SLUICE_DEVICE_CALL uint64_t *words(struct task task, unsigned index)
{
	return (uint64_t *)(void *)part(task, index);
}

/* All ranks, under an id of the block's own. */
SLUICE_DEVICE_CALL struct sluice_team everyone(struct task task)
{
	struct sluice_team team = sluice_device_world(task.device);

	team.id = BLOCK;
	return team;
}

/* Never 0. */
SLUICE_DEVICE_CALL char byte_of(uint32_t rank, unsigned seed, size_t offset)
{
	return (char)(1 + (rank * 101 + seed * 13 + offset + offset / 4099) % 251);
}

SLUICE_DEVICE_CALL void fill(char *bytes, size_t length, uint32_t rank, unsigned seed, bool block)
{
	for (size_t at = block ? THREAD : 0; at < length; at += block ? THREADS : 1)
		bytes[at] = byte_of(rank, seed, at);
}

/* Checks the bytes and the zeros at either end, and clears them. Each thread takes those that
 * another has copied. */
SLUICE_DEVICE_CALL bool take(char *bytes, size_t length, uint32_t rank, unsigned seed, bool block)
{
	bool right = !bytes[-1] && !bytes[length];

	for (size_t at = block ? THREADS - 1 - THREAD : 0; at < length; at += block ? THREADS : 1) {
		right = right && bytes[at] == byte_of(rank, seed, at);
		bytes[at] = 0;
	}
	return right;
}

/* Puts to the next rank and gets from the previous one, at every alignment that copies know. */
SLUICE_DEVICE_CALL void transfers(struct task task, bool block)
{
	const size_t lengths[] = { 1, 8, 23, 64, 100, 4099, 1000, block ? PART - 999 : 9001 };
	const size_t starts[] = { 16, 16, 32, 24, 20, 16, 17, 48 };
	const unsigned agent = block ? 0 : THREAD, signal = 2 * (3 * BLOCK + agent);
	const size_t place = agent * (PART / 4);
	sluice_device *device = task.device;

	for (unsigned round = 0; agent < 3 && round < 8; round++) {
		const size_t length = lengths[round];
		const unsigned seed = 8 * signal + round;
		char *source = part(task, 0) + place + 16;
		char *inbox = part(task, 1) + place + starts[round];
		char *fetched = part(task, 2) + place + starts[round];

		fill(source, length, RANK, seed, block);
		if (block) {
			OK(sluice_device_put_signal_block(device, NEXT, inbox, source, length,
			                                  signal, 3));
			OK(sluice_device_wait_block(device, signal, 3 * (round + 1)));
		} else {
			OK(sluice_device_put_signal(device, NEXT, inbox, source, length, signal,
			                            3));
			OK(sluice_device_wait(device, signal, 3 * (round + 1)));
		}
		EXPECT(take(inbox, length, PREVIOUS, seed, block));
		OK(block ? sluice_device_get_block(device, PREVIOUS, fetched, source, length)
		         : sluice_device_get(device, PREVIOUS, fetched, source, length));
		EXPECT(take(fetched, length, PREVIOUS, seed, block));
		/* Both neighbours must have finished before the bytes change. */
		if (block) {
			OK(sluice_device_barrier_block(device, everyone(task)));
		} else {
			struct sluice_team team = sluice_device_world(device);

			team.id = signal / 2;
			OK(sluice_device_barrier(device, team));
		}
	}
}

/* Every thread at once, for more than two laps of the ring. */
SLUICE_DEVICE_CALL void flood(struct task task)
{
	const unsigned count = 1100;
	uint64_t *source = words(task, 0), *inbox = words(task, 1);

	for (unsigned at = THREAD; at < count; at += THREADS) {
		source[at] = (uint64_t)(RANK + 1) << 32 | (BLOCK * count + at);
		OK(sluice_device_put(task.device, NEXT, &inbox[at], &source[at], 8));
	}
	OK(sluice_device_barrier_block(task.device, everyone(task)));
	for (unsigned at = THREAD; at < count; at += THREADS)
		EXPECT(inbox[at] == ((uint64_t)(PREVIOUS + 1) << 32 | (BLOCK * count + at)));
}

/* A short put overwrites the end of a long one, and a bare signal follows both. */
SLUICE_DEVICE_CALL void fence(struct task task)
{
	const size_t head = PART - 128, tail = 64;
	char *source = part(task, 0), *inbox = part(task, 1) + 16, *patch = part(task, 2);

	fill(source, head + tail, RANK, 1, true);
	for (size_t at = THREAD; at < tail; at += THREADS)
		patch[at] = 0;
	OK(sluice_device_put_block(task.device, NEXT, inbox, source, head + tail));
	OK(sluice_device_fence_block(task.device));
	if (!THREAD) {
		OK(sluice_device_put(task.device, NEXT, inbox + head, patch, tail));
		OK(sluice_device_fence(task.device));
		OK(sluice_device_put_signal(task.device, NEXT, NULL, NULL, 0, BLOCK, 1));
	}
	OK(sluice_device_wait_block(task.device, BLOCK, 1));
	for (size_t at = THREAD; at < tail; at += THREADS)
		EXPECT(!inbox[head + at]);
	EXPECT(take(inbox, head, PREVIOUS, 1, true));
}

/* After a quiet or a barrier the source may change, and a third rank finds the bytes at the target.
 */
SLUICE_DEVICE_CALL void quiet(struct task task)
{
	const struct sluice_team alone = { RANK, 1, 1, 1 };
	const size_t length = PART - 64;
	char *source = part(task, 0), *inbox = part(task, 1), *fetched = part(task, 2) + 16;

	fill(source, length, RANK, 1, true);
	OK(sluice_device_put_block(task.device, NEXT, inbox, source, length));
	OK(BLOCK ? sluice_device_barrier_block(task.device, alone)
	         : sluice_device_quiet_block(task.device));
	fill(source, length, RANK, 2, true);
	OK(sluice_device_put_signal_block(task.device, PREVIOUS, NULL, NULL, 0, BLOCK, 1));
	OK(sluice_device_wait_block(task.device, BLOCK, 1));
	OK(sluice_device_get_block(task.device, (RANK + 2) % RANKS, fetched, inbox, length));
	EXPECT(take(fetched, length, NEXT, 1, true));
}

/* Every rank adds to one word and to one signal of rank 0, by whichever way it has. */
SLUICE_DEVICE_CALL void adds(struct task task)
{
	const uint64_t amount = (UINT64_C(1) << 33) + 1;
	const unsigned count = 96;
	uint64_t *word = words(task, 0), *fetched = words(task, 1);

	for (unsigned at = THREAD; at < count; at += THREADS) {
		OK(sluice_device_add(task.device, 0, word, amount));
		OK(sluice_device_put_signal(task.device, 0, NULL, NULL, 0, BLOCK, UINT32_MAX));
	}
	OK(sluice_device_add_block(task.device, 0, word, 5));
	if (!RANK)
		OK(sluice_device_wait_block(task.device, BLOCK,
		                            (uint64_t)UINT32_MAX * count * RANKS));
	OK(sluice_device_barrier_block(task.device, everyone(task)));
	OK(sluice_device_get_block(task.device, 0, fetched, word, 8));
	EXPECT(*fetched == RANKS * (count * amount + 5));
	/* The add may take the ring, and the get does not. */
	OK(sluice_device_add_block(task.device, RANK, word + 1, 7));
	OK(sluice_device_fence_block(task.device));
	OK(sluice_device_get_block(task.device, RANK, fetched, word + 1, 8));
	EXPECT(*fetched == 7);
}

/* One block has the team of all ranks, and the other that of the even or of the odd ones. */
SLUICE_DEVICE_CALL void teams(struct task task)
{
	const struct sluice_team half = { RANK % 2, 2, (RANKS + 1 - RANK % 2) / 2,
		                          SLUICE_TEAMS - 1 };
	const struct sluice_team team = BLOCK ? half : sluice_device_world(task.device);
	uint64_t *arrived = words(task, 0), *fetched = words(task, 1);

	for (uint64_t round = 1; !THREAD && round <= 6; round++) {
		OK(sluice_device_add(task.device, team.first, arrived, 1));
		OK(sluice_device_barrier(task.device, team));
		OK(sluice_device_get(task.device, team.first, fetched, arrived, 8));
		EXPECT(*fetched == round * team.size);
		OK(sluice_device_barrier(task.device, team));
	}
}

SLUICE_DEVICE_CALL void ping_pong(struct task task)
{
	uint64_t *source = words(task, 0), *inbox = words(task, 1);

	for (uint64_t hop = 1; !BLOCK && !THREAD && hop <= 2 * (uint64_t)task.argument; hop++) {
		if (hop % 2 != RANK) {
			*source = hop;
			OK(sluice_device_put_signal(task.device, NEXT, inbox, source, 8, 0, 1));
		} else {
			OK(sluice_device_wait(task.device, 0, (hop + 1) / 2));
			EXPECT(*inbox == hop);
		}
	}
}

SLUICE_DEVICE_CALL int fill_the_ring(struct task task)
{
	int error = 0;

	while (!error)
		error = sluice_device_put(task.device, task.argument, part(task, 1), part(task, 0),
		                          8);
	return error;
}

SLUICE_DEVICE_CALL int misuse(struct task task)
{
	const struct sluice_team teams[] = { { 1, 1, 1, 0 },
		                             { 0, 2, 2, 0 },
		                             { 0, 1, 2, SLUICE_TEAMS } };
	sluice_device *device = task.device;
	char *inside = part(task, 0), outside[8] = { 0 };

	switch (task.argument) {
	case NO_SUCH_RANK:
		return sluice_device_put(device, RANKS, inside, inside, 8);
	case TARGET_OUTSIDE:
		return sluice_device_put_block(device, 1, task.heap + HEAP_LENGTH - 7, inside, 8);
	case SOURCE_OUTSIDE:
		return sluice_device_put(device, 1, inside, outside, 8);
	case LENGTH_WRAPS:
		return sluice_device_get(device, 1, inside, inside, SIZE_MAX - 7);
	case MISALIGNED_WORD:
		return sluice_device_add_block(device, 1, (uint64_t *)(void *)(inside + 4), 1);
	case NO_SUCH_SIGNAL:
		return sluice_device_put_signal(device, 1, NULL, NULL, 0, HEAP_SIGNALS, 1);
	case WAIT_FOR_NO_SUCH_SIGNAL:
		return sluice_device_wait_block(device, HEAP_SIGNALS, 0);
	default:
		return sluice_device_barrier(device, teams[task.argument - TEAM_WITHOUT_US]);
	}
}

SLUICE_DEVICE_CALL int run_kernel(struct task task)
{
	switch (task.kernel) {
	case THREAD_TRANSFERS:
	case BLOCK_TRANSFERS:
		return transfers(task, task.kernel == BLOCK_TRANSFERS), 0;
	case FLOOD:
		return flood(task), 0;
	case FENCE:
		return fence(task), 0;
	case QUIET:
		return quiet(task), 0;
	case ADDS:
		return adds(task), 0;
	case TEAMS:
		return teams(task), 0;
	case PING_PONG:
		return ping_pong(task), 0;
	case COUNT_TICKETS:
		return sl_kernel_store(&OUTCOME->tickets, sl_kernel_load(&task.device->tickets)), 0;
	case WAIT_FOR_NOBODY:
		return sluice_device_wait_block(task.device, HEAP_SIGNALS - 1, 1);
	case BARRIER_OF_ALL:
		return sluice_device_barrier_block(task.device, everyone(task));
	case FILL_THE_RING:
		return fill_the_ring(task);
	default:
		return misuse(task);
	}
}

SLUICE_DEVICE_CALL void run_thread(struct task task)
{
	const uint64_t error = (uint64_t)-run_kernel(task);

	if (!THREAD)
		sl_kernel_store(&OUTCOME->error, error);
	sl_kernel_meet(false);
	EXPECT(sl_kernel_load(&OUTCOME->error) == error);
}

#ifdef ON_GPU

#ifdef __HIP__
#define GPU(name) hip##name
#else
#define GPU(name) cuda##name
#endif

static void must(int error)
{
	if (error) {
		fprintf(stderr, "a kernel could not run, or faulted: error %d\n", error);
		exit(1);
	}
}

static __global__ void kernel(struct task task)
{
	run_thread(task);
}

/* On a stream of its own, since two ranks may share the process. */
struct outcome launch(struct task task)
{
	struct outcome outcome;
	GPU(Stream_t) stream;

	must(GPU(StreamCreateWithFlags)(&stream, GPU(StreamNonBlocking)));
	/* clang-format off */
	kernel<<<BLOCKS, THREADS, 0, stream>>>(task);
	/* clang-format on */
	must(GPU(GetLastError)());
	must(GPU(StreamSynchronize)(stream));
	must(GPU(MemcpyAsync)(&outcome, task.heap, sizeof(outcome), GPU(MemcpyDefault), stream));
	must(GPU(StreamSynchronize)(stream));
	must(GPU(StreamDestroy)(stream));
	return outcome;
}

#else

static void start_thread(void *task)
{
	run_thread(*(struct task *)task);
}

struct outcome launch(struct task task)
{
	run_on_cpu(BLOCKS, start_thread, &task);
	return *OUTCOME;
}

#endif
