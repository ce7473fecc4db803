/* on_cpu.h: what sluice/device_gpu.h gives a kernel, made of CPU threads. They test the logic of
 * the calls, and say nothing of a GPU's order of memory. */
#ifndef SL_TESTS_ON_CPU_H
#define SL_TESTS_ON_CPU_H

#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

#define SLUICE_DEVICE_CALL static inline
#define THREADS 3

struct cpu_block {
	pthread_barrier_t barrier;
	_Atomic unsigned yes_at; /* the last meeting at which a thread said yes */
};

static _Thread_local struct cpu_thread {
	struct cpu_block *block;
	unsigned block_index, index, meetings;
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
	return THREADS;
}

static inline bool sl_kernel_meet(bool yes)
{
	struct cpu_block *block = this_thread.block;

	this_thread.meetings++;
	if (yes)
		block->yes_at = this_thread.meetings;
	pthread_barrier_wait(&block->barrier);
	yes = block->yes_at == this_thread.meetings;
	pthread_barrier_wait(&block->barrier);
	return yes;
}

#endif
