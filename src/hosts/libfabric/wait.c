/* wait.c: deadlines, descriptors, and sleeping on a completion queue. */
#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <time.h>

#include "hosts/libfabric/cq.h"

/* A reply often comes sooner than a sleep and its wake-up would take. */
#define READS_BEFORE_SLEEP 200
#define MILLISECOND UINT64_C(1000000)
#define NEVER UINT64_MAX

static uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (uint64_t)time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

uint64_t sl_fi_deadline(int timeout_ms)
{
	return timeout_ms < 0 ? NEVER : now() + timeout_ms * MILLISECOND;
}

int sl_fi_milliseconds_left(uint64_t deadline)
{
	uint64_t time;

	if (deadline == NEVER)
		return -1;
	time = now();
	return time < deadline ? (int)((deadline - time - 1) / MILLISECOND) + 1 : 0;
}

bool sl_fi_poll(int fd, int timeout_ms)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, timeout_ms) > 0;
}

int sl_fi_wait_control(int fd, int command, void *argument)
{
	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	if (fd < 0)
		return -FI_ENODATA;
	if (command == FI_GETWAIT)
		*(int *)argument = fd;
	else
		*(enum fi_wait_obj *)argument = FI_WAIT_FD;
	return 0;
}

int sl_fi_cq_open_wait(struct sl_fi_cq *cq)
{
	struct epoll_event event = { .events = EPOLLIN };

	cq->wait_fd = cq->event_fd = -1;
	if (cq->wait_object == FI_WAIT_NONE || cq->wait_object == FI_WAIT_YIELD)
		return 0;
	if (cq->wait_object != FI_WAIT_UNSPEC && cq->wait_object != FI_WAIT_FD)
		return -FI_ENOSYS;
	cq->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (cq->event_fd < 0)
		return -errno;
	cq->wait_fd = epoll_create1(EPOLL_CLOEXEC);
	if (cq->wait_fd < 0 || epoll_ctl(cq->wait_fd, EPOLL_CTL_ADD, cq->event_fd, &event))
		return -errno;
	return 0;
}

int sl_fi_cq_trywait(struct sl_fi_cq *cq)
{
	const struct sl_fi_binding *binding;
	int error;

	if (cq->wait_fd < 0)
		return -FI_EINVAL;
	/* Armed first: a reader of the endpoint's other queue may bring an entry at any time. */
	pthread_mutex_lock(&cq->held_lock);
	eventfd_read(cq->event_fd, &(eventfd_t){ 0 });
	cq->armed = !cq->count;
	error = cq->armed ? 0 : -FI_EAGAIN;
	pthread_mutex_unlock(&cq->held_lock);

	pthread_mutex_lock(&cq->bindable.lock);
	LIST_FOREACH (binding, &cq->bindable.bindings, node)
		if (!error)
			error = sluice_arm(binding->endpoint->engine);
	pthread_mutex_unlock(&cq->bindable.lock);
	return error;
}

/* A threshold in `condition` is a hint, and the first entry ends the wait. */
ssize_t sl_fi_cq_sread(struct fid_cq *fid, void *entries, size_t count, const void *condition,
                       int timeout_ms)
{
	struct sl_fi_cq *cq = sl_fi_cq_of(fid);
	const uint64_t deadline = sl_fi_deadline(timeout_ms);

	if (cq->wait_object == FI_WAIT_NONE)
		return -FI_ENOSYS;
	for (uint64_t reads = 0;; reads++) {
		const ssize_t found = fi_cq_read(fid, entries, count);
		int left;

		if (found != -FI_EAGAIN)
			return found;
		left = sl_fi_milliseconds_left(deadline);
		if (!left || atomic_exchange(&cq->signalled, false))
			return -FI_EAGAIN;
		if (cq->wait_fd < 0)
			sched_yield();
		else if (reads >= READS_BEFORE_SLEEP && !sl_fi_cq_trywait(cq) && !cq->signalled)
			sl_fi_poll(cq->wait_fd, left);
	}
}

int sl_fi_cq_signal(struct fid_cq *fid)
{
	struct sl_fi_cq *cq = sl_fi_cq_of(fid);

	cq->signalled = true;
	if (cq->event_fd >= 0)
		eventfd_write(cq->event_fd, 1);
	return 0;
}
