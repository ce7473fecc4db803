/* on_cpu.h: what sluice/device_gpu.h gives a kernel, made of CPU threads. They test the logic of
 * the calls, and say nothing of a GPU's order of memory. */
#ifndef SL_TESTS_ON_CPU_H
#define SL_TESTS_ON_CPU_H

#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#define SLUICE_DEVICE_CALL static inline
#define CPU_THREADS 3
#define CPU_BLOCKS_MAX 8

struct cpu_block {
	pthread_barrier_t barrier;
	unsigned yes_at; /* the last meeting at which a thread said yes */
};

static __thread struct cpu_thread {
	struct cpu_block *block;
	unsigned block_index, index, meetings;
	void (*run)(void *argument);
	void *argument;
} this_thread;

static inline uint64_t sl_kernel_load(const uint64_t *word)
{
	return __atomic_load_n(word, __ATOMIC_RELAXED);
}

static inline void sl_kernel_store(uint64_t *word, uint64_t value)
{
	__atomic_store_n(word, value, __ATOMIC_RELAXED);
}

static inline uint64_t sl_kernel_add(uint64_t *word, uint64_t amount)
{
	return __atomic_fetch_add(word, amount, __ATOMIC_RELAXED);
}

static inline void sl_kernel_order(void)
{
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
}

static inline void sl_kernel_pause(void)
{
	sched_yield();
}

static inline unsigned sl_kernel_thread(void)
{
	return this_thread.index;
}

static inline unsigned sl_kernel_threads(void)
{
	return CPU_THREADS;
}

static inline bool sl_kernel_meet(bool yes)
{
	struct cpu_block *block = this_thread.block;

	this_thread.meetings++;
	if (yes)
		__atomic_store_n(&block->yes_at, this_thread.meetings, __ATOMIC_RELAXED);
	pthread_barrier_wait(&block->barrier);
	yes = block->yes_at == this_thread.meetings;
	pthread_barrier_wait(&block->barrier);
	return yes;
}

static inline void *start_cpu_thread(void *thread)
{
	this_thread = *(struct cpu_thread *)thread;
	this_thread.run(this_thread.argument);
	return NULL;
}

/* Returns once every thread of every block has. */
static inline void run_on_cpu(unsigned count, void (*run)(void *), void *argument)
{
	struct cpu_block blocks[CPU_BLOCKS_MAX];
	struct cpu_thread threads[CPU_BLOCKS_MAX * CPU_THREADS];
	pthread_t ids[CPU_BLOCKS_MAX * CPU_THREADS];

	for (unsigned i = 0; i < count; i++) {
		if (i == CPU_BLOCKS_MAX ||
		    pthread_barrier_init(&blocks[i].barrier, NULL, CPU_THREADS))
			abort();
		blocks[i].yes_at = 0;
	}
	for (unsigned i = 0; i < count * CPU_THREADS; i++) {
		const struct cpu_thread thread = {
			&blocks[i / CPU_THREADS], i / CPU_THREADS, i % CPU_THREADS, 0, run, argument
		};

		threads[i] = thread;
		if (pthread_create(&ids[i], NULL, start_cpu_thread, &threads[i]))
			abort();
	}
	for (unsigned i = 0; i < count * CPU_THREADS; i++)
		pthread_join(ids[i], NULL);
}

#endif
