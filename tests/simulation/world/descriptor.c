#include "world/descriptor.h"

#include <errno.h>
#include <stdlib.h>

#include "world/process.h"
#include "world/task.h"

/* Far above any real descriptor, so that a system call on one of ours fails. */
#define FIRST_FD (1 << 24)

struct descriptor {
	struct sim_process *process;
	struct sim_resource *resource;
	struct sl_list members; /* of a poller */
	struct sl_list watchers;
	bool raised, nonblocking;
	void (*notify)(void *);
	void *argument;
};

struct membership {
	struct sl_list in_poller, in_member;
	struct descriptor *poller, *member;
	uint64_t token;
	bool edge, unreported;
};

static struct sim_table descriptors;
static unsigned open_count;

static struct descriptor *find(int fd)
{
	struct descriptor *descriptor = sim_table_find(&descriptors, fd - FIRST_FD);

	sim_require(descriptor, "descriptor %d is used but not open", fd);
	return descriptor;
}

int sim_descriptor_open(struct sim_process *process)
{
	struct descriptor *descriptor = sim_zalloc(sizeof(*descriptor));

	descriptor->process = process;
	sl_list_init(&descriptor->members);
	sl_list_init(&descriptor->watchers);
	process->descriptors++;
	open_count++;
	return FIRST_FD + (int)sim_table_add(&descriptors, descriptor);
}

void sim_descriptor_attach(int fd, struct sim_resource *resource)
{
	find(fd)->resource = resource;
}

struct sim_resource *sim_descriptor_resource(int fd)
{
	sim_require(find(fd)->process == sim.process, "descriptor %d is another process's", fd);
	return find(fd)->resource;
}

static void leave(struct membership *membership)
{
	sl_list_unlink(&membership->in_poller);
	sl_list_unlink(&membership->in_member);
	free(membership);
}

void sim_descriptor_close(int fd)
{
	struct descriptor *descriptor = find(fd);

	if (descriptor->resource && descriptor->resource->close)
		descriptor->resource->close(descriptor->resource);
	sl_list_each_safe (node, &descriptor->members)
		leave(SL_OWNER(node, struct membership, in_poller));
	sl_list_each_safe (node, &descriptor->watchers)
		leave(SL_OWNER(node, struct membership, in_member));
	descriptor->process->descriptors--;
	descriptors.items[fd - FIRST_FD] = NULL;
	if (!--open_count)
		descriptors.count = 0;
	free(descriptor);
}

void sim_descriptor_close_all(struct sim_process *process)
{
	for (uint32_t i = 0; i < descriptors.count; i++) {
		const struct descriptor *descriptor = descriptors.items[i];

		if (descriptor && descriptor->process == process)
			sim_descriptor_close(FIRST_FD + (int)i);
	}
}

static void announce(struct descriptor *descriptor)
{
	if (descriptor->notify)
		descriptor->notify(descriptor->argument);
	sl_list_each (node, &descriptor->watchers) {
		struct membership *membership = SL_OWNER(node, struct membership, in_member);

		membership->unreported = true;
		announce(membership->poller);
	}
}

void sim_descriptor_raise(int fd)
{
	find(fd)->raised = true;
	announce(find(fd));
}

void sim_descriptor_lower(int fd)
{
	find(fd)->raised = false;
}

static bool readable(const struct descriptor *descriptor);

static bool reportable(const struct membership *membership)
{
	return (!membership->edge || membership->unreported) && readable(membership->member);
}

static bool readable(const struct descriptor *descriptor)
{
	sl_list_each (node, &descriptor->members)
		if (reportable(SL_OWNER(node, struct membership, in_poller)))
			return true;
	return descriptor->raised;
}

bool sim_descriptor_readable(int fd)
{
	return readable(find(fd));
}

bool sim_descriptor_blocks(int fd)
{
	return !find(fd)->nonblocking;
}

void sim_descriptor_watch(int fd, void (*notify)(void *), void *argument)
{
	find(fd)->notify = notify;
	find(fd)->argument = argument;
}

static int open_descriptor(const struct sl_system *system)
{
	struct sim_process *process = sim_process_of(system);

	if (!sim_refuses(process, process->refusal_odds))
		return sim_descriptor_open(process);
	sim_tally(resource_refused);
	return -EMFILE;
}

static struct membership *find_membership(int poller, int fd)
{
	sl_list_each (node, &find(fd)->watchers) {
		struct membership *membership = SL_OWNER(node, struct membership, in_member);

		if (membership->poller == find(poller))
			return membership;
	}
	return NULL;
}

static int poller_add(const struct sl_system *system, int poller, int fd, uint64_t token, bool edge)
{
	struct membership *membership;

	(void)system;
	if (fd < 0)
		return -EBADF;
	if (find_membership(poller, fd))
		return -EEXIST;
	membership = sim_zalloc(sizeof(*membership));
	*membership = (struct membership){ .poller = find(poller),
		                           .member = find(fd),
		                           .token = token,
		                           .edge = edge,
		                           .unreported = true };
	sl_list_append(&membership->poller->members, &membership->in_poller);
	sl_list_append(&membership->member->watchers, &membership->in_member);
	if (reportable(membership))
		announce(membership->poller);
	return 0;
}

static void poller_remove(const struct sl_system *system, int poller, int fd)
{
	struct membership *membership = fd < 0 || poller < 0 ? NULL : find_membership(poller, fd);

	(void)system;
	if (membership)
		leave(membership);
}

static int collect(struct descriptor *poller, uint64_t *tokens, int capacity)
{
	struct sl_list reported;
	int count = 0;

	/* Like epoll, puts what it reports last, so that a short array starves no member. */
	sl_list_init(&reported);
	sl_list_each_safe (node, &poller->members) {
		struct membership *membership = SL_OWNER(node, struct membership, in_poller);

		if (count == capacity)
			break;
		if (reportable(membership)) {
			tokens[count++] = membership->token;
			sl_list_unlink(node);
			sl_list_append(&reported, node);
		}
		membership->unreported = false;
	}
	sl_list_splice(&poller->members, &reported);
	return count;
}

static void wake_sleeper(void *task)
{
	sim_task_wake(task, sim_spread(50 * SL_MICROSECOND));
}

static int poller_wait(const struct sl_system *system, int poller, uint64_t *tokens, int capacity,
                       uint64_t timeout)
{
	uint64_t deadline = timeout > SL_NEVER - sim.now ? SL_NEVER : sim.now + timeout;
	int count;

	(void)system;
	while (!(count = collect(find(poller), tokens, capacity)) && sim.now < deadline) {
		if (sim_task_self())
			sim_descriptor_watch(poller, wake_sleeper, sim_task_self());
		sim_block(deadline == SL_NEVER ? SL_NEVER : deadline - sim.now);
		if (sim_task_self())
			sim_descriptor_watch(poller, NULL, NULL);
	}
	return count;
}

static void eventfd_signal(const struct sl_system *system, int fd)
{
	(void)system;
	sim_descriptor_raise(fd);
}

static void eventfd_clear(const struct sl_system *system, int fd)
{
	(void)system;
	sim_descriptor_lower(fd);
}

static void close_descriptor(const struct sl_system *system, int fd)
{
	(void)system;
	if (fd >= 0)
		sim_descriptor_close(fd);
}

static int set_nonblocking(const struct sl_system *system, int fd)
{
	(void)system;
	find(fd)->nonblocking = true;
	return 0;
}

void sim_descriptor_calls(struct sl_system *system)
{
	system->poller_open = open_descriptor;
	system->poller_add = poller_add;
	system->poller_remove = poller_remove;
	system->poller_wait = poller_wait;
	system->eventfd_open = open_descriptor;
	system->eventfd_signal = eventfd_signal;
	system->eventfd_clear = eventfd_clear;
	system->close = close_descriptor;
	system->set_nonblocking = set_nonblocking;
}
