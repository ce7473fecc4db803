#include "transport/group.h"

#include <errno.h>

#include "transport/wait.h"

struct sl_group {
	pthread_mutex_t lock; /* a member's gate is only try-locked under it */
	struct sl_list members;
	int poller;
	const struct sl_system *system;
};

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

static int create_group(sluice_endpoint *member)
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
	int status = member->group ? 0 : create_group(member);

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

bool sl_group_progress(sluice_endpoint *endpoint, bool arm)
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

int sl_group_poller(const sluice_endpoint *endpoint)
{
	return endpoint->group ? endpoint->group->poller : endpoint->waiting.poller;
}
