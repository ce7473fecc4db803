#include "transport/idle.h"

#include <errno.h>

#include "device/shm/nap.h"
#include "transport/wait.h"

#define POLLS_PER_LOOK 256
/* Looks between two tries of whether anything else wants the core, and before a doze. */
#define PATIENCE 16
/* Yields in a row that must find the core free before spinning starts again. */
#define CROWD_MEMORY 16
/* A yield this long went to a task that used up its time slice; and the looks until the next. */
#define HOGGED (500 * SL_MICROSECOND)
#define ABSTENTION 8192
#define DOZE (2 * SL_MILLISECOND)
/* Naps between two looks at whether the cores are still shared. */
#define NAPS_PER_CENSUS 64
/* Empty polls before a nap, at the least: a few microseconds, which is what a nap costs. */
#define LEAST_SPIN 32

struct sl_group {
	pthread_mutex_t lock; /* members are only ever tried under it */
	struct sl_list members;
	int poller;
	const struct sl_system *system;
};

/* Open MPI polls under a lock, for which its other threads spin. A yield hands one of them the core
 * for a whole time slice, in which nothing can advance. */
static bool abstains(sluice_endpoint *endpoint)
{
	static _Thread_local char thread;
	struct sl_pollers *pollers = &endpoint->pollers;
	uint16_t left;

	if (endpoint->idle.policy != SL_IDLE_AUTO || !sl_gate_has(&endpoint->gate, SL_GATE_LOCKED))
		return false;
	left = atomic_load_explicit(&pollers->abstaining, memory_order_relaxed);
	if (pollers->last && pollers->last != &thread)
		atomic_store_explicit(&pollers->many, true, memory_order_relaxed);
	pollers->last = &thread;
	if (left)
		atomic_store_explicit(&pollers->abstaining, left - 1, memory_order_relaxed);
	return left;
}

enum sl_rest sl_idle_look(sluice_endpoint *endpoint)
{
	struct sl_idle *idle = &endpoint->idle;
	bool crowded = idle->policy == SL_IDLE_YIELD ||
	               atomic_load_explicit(&idle->crowded, memory_order_relaxed);

	idle->countdown = idle->nap_after ? (int32_t)idle->nap_after : crowded ? 1 : POLLS_PER_LOOK;
	if (idle->events != endpoint->link.events) {
		idle->events = endpoint->link.events;
		idle->looks = 0;
		return SL_REST_NONE;
	}
	idle->looks++;
	if (idle->nap_after)
		return SL_REST_NAP;
	if (idle->policy == SL_IDLE_SPIN || (idle->secondary && sl_rma_idle(endpoint->rma, NULL)))
		return endpoint->group ? SL_REST_HELP : SL_REST_NONE;
	if (idle->policy == SL_IDLE_SLEEP && !idle->secondary && idle->looks > PATIENCE) {
		idle->countdown = 1;
		return SL_REST_DOZE;
	}
	if (!abstains(endpoint) && (crowded || idle->looks % PATIENCE == 0))
		return SL_REST_YIELD;
	return endpoint->group ? SL_REST_HELP : SL_REST_NONE;
}

/* Returns whether any other member has, or may have, work of its own. */
static bool help_group(sluice_endpoint *endpoint, bool arm)
{
	struct sl_group *group = endpoint->group;
	bool active = false;

	if (!group)
		return false;
	if (pthread_mutex_trylock(&group->lock))
		return true;
	sl_list_each (node, &group->members) {
		sluice_endpoint *member = SL_OWNER(node, sluice_endpoint, in_group);

		if (member == endpoint)
			continue;
		if (!sl_gate_try_lock(&member->gate)) {
			active = true;
			continue;
		}
		if (sl_gate_has(&member->gate, SL_GATE_PENDING))
			sl_endpoint_handle_events(member);
		active |= sl_endpoint_progress(member);
		if (arm && !active && !sl_wait_arm(member, SL_GATE_ARMED)) {
			sl_gate_unlock(&member->gate);
			continue;
		}
		active |= arm;
		sl_endpoint_unlock(member);
	}
	pthread_mutex_unlock(&group->lock);
	return active;
}

/* Only peers on the node end a nap, so nothing else may have work for the endpoint. */
static bool should_nap(sluice_endpoint *endpoint)
{
	struct sl_idle *idle = &endpoint->idle;

	if (endpoint->group || endpoint->link.polled_rails)
		return false;
	return (idle->nap_after && ++idle->naps % NAPS_PER_CENSUS) ||
	       sl_shm_outnumbered(endpoint->link.shm);
}

/* A yield reaches no rank of another scheduling group, and MPICH's launcher gives each rank its
 * own. Naps that nobody ends become rare, since the caller may have work or another thread of its
 * own. */
static void nap(sluice_endpoint *endpoint)
{
	struct sl_idle *idle = &endpoint->idle;
	struct sl_rail *shm = endpoint->link.shm;
	uint32_t polls = idle->nap_after ? idle->nap_after : POLLS_PER_LOOK;
	bool fast = sl_enter(endpoint), napping = should_nap(endpoint), busy = false;

	if (napping) {
		sl_shm_begin_nap(shm);
		busy = sl_endpoint_progress(endpoint) || endpoint->link.busy ||
		       !sl_list_empty(&endpoint->requests.finished);
		endpoint->link.stats.sleeps += !busy;
	}
	sl_leave(endpoint, fast);
	if (!napping) {
		sl_shm_stop_napping(shm);
		idle->nap_after = 0;
	} else if (sl_shm_nap(shm, busy ? 0 : DOZE) || busy) {
		idle->nap_after = SL_MAX(polls / 2, LEAST_SPIN);
	} else {
		idle->nap_after = SL_MIN(4 * polls, POLLS_PER_LOOK * PATIENCE);
	}
}

static void yield(sluice_endpoint *endpoint)
{
	const struct sl_system *system = endpoint->link.env->system;
	struct sl_idle *idle = &endpoint->idle;
	uint8_t memory = atomic_load_explicit(&idle->crowded, memory_order_relaxed);
	bool timed = atomic_load_explicit(&endpoint->pollers.many, memory_order_relaxed);
	uint64_t start = timed ? sl_now(endpoint->link.env) : 0;
	bool taken = system->yield(system);

	if (timed && sl_now(endpoint->link.env) - start > HOGGED) {
		atomic_store_explicit(&endpoint->pollers.abstaining, ABSTENTION,
		                      memory_order_relaxed);
		atomic_store_explicit(&idle->crowded, 0, memory_order_relaxed);
		return;
	}
	atomic_store_explicit(&idle->crowded, taken ? CROWD_MEMORY : memory - (memory > 0),
	                      memory_order_relaxed);
	if (!taken && memory <= 1 && idle->may_nap)
		nap(endpoint);
}

void sl_idle_rest(sluice_endpoint *endpoint, enum sl_rest rest)
{
	if (help_group(endpoint, rest == SL_REST_DOZE) && rest == SL_REST_DOZE)
		rest = SL_REST_YIELD;
	if (rest == SL_REST_DOZE)
		sl_wait_sleep(endpoint,
		              endpoint->group ? endpoint->group->poller : endpoint->waiting.poller,
		              DOZE);
	else if (rest == SL_REST_NAP)
		nap(endpoint);
	else if (rest == SL_REST_YIELD)
		yield(endpoint);
}

static int add_member(struct sl_group *group, sluice_endpoint *endpoint)
{
	const struct sl_system *system = group->system;
	int status = system->poller_add(system, group->poller, endpoint->waiting.poller, 0, false);

	if (status)
		return status;
	pthread_mutex_lock(&group->lock);
	sl_list_append(&group->members, &endpoint->in_group);
	endpoint->group = group;
	pthread_mutex_unlock(&group->lock);
	return 0;
}

static void free_group(struct sl_group *group)
{
	const struct sl_system *system = group->system;

	system->close(system, group->poller);
	pthread_mutex_destroy(&group->lock);
	system->free(system, group);
}

static int found_group(sluice_endpoint *member)
{
	const struct sl_env *env = member->link.env;
	struct sl_group *group = sl_zalloc(env, sizeof(*group));
	int status;

	if (!group)
		return -ENOMEM;
	group->system = env->system;
	sl_list_init(&group->members);
	pthread_mutex_init(&group->lock, NULL);
	group->poller = env->system->poller_open(env->system);
	status = group->poller < 0 ? group->poller : add_member(group, member);
	if (status)
		free_group(group);
	return status;
}

/* With the context's lock held. Another thread may be inside `member`, so it is not entered. */
int sl_group_join(sluice_endpoint *endpoint, sluice_endpoint *member)
{
	int status = member->group ? 0 : found_group(member);

	return status ? status : add_member(member->group, endpoint);
}

void sl_group_leave(sluice_endpoint *endpoint)
{
	struct sl_group *group = endpoint->group;
	bool last;

	if (!group)
		return;
	group->system->poller_remove(group->system, group->poller, endpoint->waiting.poller);
	pthread_mutex_lock(&group->lock);
	sl_list_remove(&endpoint->in_group);
	last = sl_list_empty(&group->members);
	pthread_mutex_unlock(&group->lock);
	endpoint->group = NULL;
	if (last)
		free_group(group);
}
