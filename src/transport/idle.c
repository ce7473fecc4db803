#include "transport/idle.h"

#include <errno.h>

#include "transport/wait.h"

#define POLLS_PER_LOOK 256
/* Looks between two tries of whether anything else wants the core, and before a doze. */
#define PATIENCE 16
/* Yields in a row that must find the core free before spinning starts again. */
#define CROWD_MEMORY 16
#define DOZE (2 * SL_MILLISECOND)

struct sl_group {
	pthread_mutex_t lock; /* members are only ever tried under it */
	struct sl_list members;
	int poller;
	const struct sl_system *system;
};

enum sl_rest sl_idle_look(sluice_endpoint *endpoint)
{
	struct sl_idle *idle = &endpoint->idle;
	bool crowded = idle->policy == SL_IDLE_YIELD ||
	               atomic_load_explicit(&idle->crowded, memory_order_relaxed);

	idle->countdown = crowded ? 1 : POLLS_PER_LOOK;
	if (idle->events != endpoint->link.events) {
		idle->events = endpoint->link.events;
		idle->looks = 0;
		return SL_REST_NONE;
	}
	idle->looks++;
	if (idle->policy == SL_IDLE_SPIN || (idle->secondary && sl_rma_idle(endpoint->rma, NULL)))
		return endpoint->group ? SL_REST_HELP : SL_REST_NONE;
	if (idle->policy == SL_IDLE_SLEEP && !idle->secondary && idle->looks > PATIENCE) {
		idle->countdown = 1;
		return SL_REST_DOZE;
	}
	if (crowded || idle->looks % PATIENCE == 0)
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
		if (sl_gate_has(&member->gate, SL_DETOUR_MAIL))
			sl_endpoint_attend(member);
		active |= sl_endpoint_progress(member);
		if (arm && !active && !sl_wait_arm(member, SL_DETOUR_ARMED)) {
			sl_gate_unlock(&member->gate);
			continue;
		}
		active |= arm;
		sl_endpoint_unlock(member);
	}
	pthread_mutex_unlock(&group->lock);
	return active;
}

void sl_idle_rest(sluice_endpoint *endpoint, enum sl_rest rest)
{
	const struct sl_system *system = endpoint->link.env->system;
	_Atomic uint8_t *crowded = &endpoint->idle.crowded;
	uint8_t memory = atomic_load_explicit(crowded, memory_order_relaxed);

	if (help_group(endpoint, rest == SL_REST_DOZE) && rest == SL_REST_DOZE)
		rest = SL_REST_YIELD;
	if (rest == SL_REST_DOZE)
		sl_wait_sleep(endpoint,
		              endpoint->group ? endpoint->group->poller : endpoint->waiting.poller,
		              DOZE);
	else if (rest == SL_REST_YIELD)
		atomic_store_explicit(crowded,
		                      system->yield(system) ? CROWD_MEMORY : memory - (memory > 0),
		                      memory_order_relaxed);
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

int sl_group_join(sluice_endpoint *endpoint, sluice_endpoint *member)
{
	int status = 0;

	sl_endpoint_lock(member);
	if (!member->group)
		status = found_group(member);
	sl_endpoint_unlock(member);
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
