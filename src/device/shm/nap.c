#include "device/shm/nap.h"

/* Peers read the line, so it is written only when there is news. */
static uint32_t show_cpu(const struct sl_shm_rail *shm)
{
	struct sl_shm_header *segment = shm->segment;
	uint32_t cpu = (uint32_t)(shm->calls->cpu() + 1);

	if (atomic_load_explicit(&segment->cpu, memory_order_relaxed) != cpu)
		atomic_store_explicit(&segment->cpu, cpu, memory_order_relaxed);
	return cpu;
}

bool sl_shm_outnumbered(struct sl_rail *rail)
{
	struct sl_shm_rail *shm = sl_shm_rail(rail);
	uint32_t own = show_cpu(shm);
	pid_t self = shm->calls->own_pid();
	int rivals = 0;
	cpu_set_t ours;

	if (!shm->lane_end || shm->calls->allowed_cpus(&ours))
		return false;
	for (uint32_t number = 0; number < shm->lane_end; number++) {
		const struct sl_shm_lane *lane = shm->lanes[number];
		uint32_t cpu;

		if (!lane || !lane->segment || lane->pid == self)
			continue;
		cpu = atomic_load_explicit(&lane->segment->cpu, memory_order_relaxed);
		if (cpu && cpu == own)
			return true;
		rivals += cpu && cpu <= CPU_SETSIZE && CPU_ISSET(cpu - 1, &ours);
	}
	return rivals >= CPU_COUNT(&ours);
}

void sl_shm_begin_nap(struct sl_rail *rail)
{
	struct sl_shm_header *segment = sl_shm_rail(rail)->segment;

	show_cpu(sl_shm_rail(rail));
	atomic_store(&segment->napping, SL_NAPS_NOW);
	atomic_thread_fence(memory_order_seq_cst);
}

bool sl_shm_nap(struct sl_rail *rail, uint64_t timeout)
{
	_Atomic uint32_t *napping = &sl_shm_rail(rail)->segment->napping;

	if (timeout)
		sl_shm_rail(rail)->calls->nap(napping, SL_NAPS_NOW, timeout);
	return atomic_exchange(napping, SL_NAPS_AT_TIMES) != SL_NAPS_NOW;
}

void sl_shm_stop_napping(struct sl_rail *rail)
{
	_Atomic uint32_t *napping = &sl_shm_rail(rail)->segment->napping;

	if (atomic_load_explicit(napping, memory_order_relaxed))
		atomic_store_explicit(napping, SL_NAPS_NEVER, memory_order_relaxed);
}

void sl_shm_end_nap(struct sl_lane *lane)
{
	_Atomic uint32_t *napping = &sl_shm_lane(lane)->segment->napping;
	uint32_t expected = SL_NAPS_NOW;

	show_cpu(sl_shm_rail(lane->rail));
	if (atomic_compare_exchange_strong(napping, &expected, SL_NAPS_AT_TIMES))
		sl_shm_rail(lane->rail)->calls->end_nap(napping);
}
