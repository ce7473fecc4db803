/* wake.c: wakes a peer that sleeps.
 *
 * A sleeper arms the wake word in its segment and then polls once more; a sender writes and then
 * reads the word. With a fence on both sides, one sees the other. The sender that finds the word
 * armed sends an empty datagram to the sleeper's wake socket, and then disarms it, so an arming
 * costs one system call however much is written. While the word is SL_WAKE_NEVER, senders skip the
 * fence.
 */
#include "device/shm/shm.h"

/* Wake-ups taken at a time. Any that are left keep the socket readable, and each that follows
 * them is a new edge. */
#define WAKE_UPS_MAX 64

/* Peers read the line, so it is written only when the CPU has changed. */
uint32_t sl_shm_publish_cpu(const struct sl_shm_rail *shm)
{
	struct sl_shm_header *segment = shm->segment;
	uint32_t cpu = (uint32_t)(shm->calls->cpu() + 1);

	if (atomic_load_explicit(&segment->cpu, memory_order_relaxed) != cpu)
		atomic_store_explicit(&segment->cpu, cpu, memory_order_relaxed);
	return cpu;
}

/* Whether a peer was last seen on our CPU, or as many peers on our CPUs as there are of those. */
bool sl_shm_oversubscribed(struct sl_rail *rail, bool waiting)
{
	struct sl_shm_rail *shm = sl_shm_rail(rail);
	uint32_t own = waiting ? sl_shm_publish_cpu(shm) : 0;
	pid_t self = shm->calls->own_pid();
	int others = 0;
	cpu_set_t ours;

	if (!shm->lane_end || shm->calls->allowed_cpus(0, sizeof(ours), &ours))
		return false;
	for (uint32_t number = 0; number < shm->lane_end; number++) {
		const struct sl_shm_lane *lane = shm->lanes[number];
		uint32_t cpu;

		if (!lane || !lane->segment || lane->pid == self)
			continue;
		cpu = atomic_load_explicit(&lane->segment->cpu, memory_order_relaxed);
		if (cpu && cpu == own)
			return true;
		others += cpu && cpu <= CPU_SETSIZE && CPU_ISSET(cpu - 1, &ours);
	}
	return others >= CPU_COUNT(&ours);
}

void sl_shm_arm(struct sl_rail *rail)
{
	struct sl_shm_rail *shm = sl_shm_rail(rail);
	char byte;

	for (unsigned taken = 0; taken < WAKE_UPS_MAX; taken++)
		if (shm->calls->receive_datagram(rail->wake_fd, &byte, 1) < 0)
			break;
	sl_shm_publish_cpu(shm);
	atomic_store(&shm->segment->wake_word, ++shm->armings << 1 | SL_WAKE_ARMED);
	atomic_thread_fence(memory_order_seq_cst);
}

void sl_shm_disarm(struct sl_rail *rail, bool may_sleep)
{
	atomic_store_explicit(&sl_shm_rail(rail)->segment->wake_word,
	                      may_sleep ? SL_WAKE_AWAKE : SL_WAKE_NEVER, memory_order_relaxed);
}

void sl_shm_wake(struct sl_lane *lane)
{
	struct sl_shm_rail *shm = sl_shm_rail(lane->rail);
	struct sl_shm_name socket = { sl_shm_lane(lane)->endpoint, SL_SHM_WAKE };
	_Atomic uint32_t *word = &sl_shm_lane(lane)->segment->wake_word;
	uint32_t seen;

	atomic_thread_fence(memory_order_seq_cst);
	seen = atomic_load_explicit(word, memory_order_acquire);
	if (!(seen & SL_WAKE_ARMED))
		return;
	sl_shm_publish_cpu(shm);
	/* The datagram goes first: were we stopped after disarming, nobody would wake the peer. */
	if (!sl_shm_transmit(shm, socket, NULL, 0))
		atomic_compare_exchange_strong(word, &seen, SL_WAKE_AWAKE);
}
