/* eq.c: an event queue. Sluice raises no events, so it holds only what the caller writes. */
#include <unistd.h>

#include "hosts/libfabric/provider.h"

struct event {
	STAILQ_ENTRY(event) node;
	uint32_t type;
	size_t length;
	char bytes[];
};

struct event_queue {
	struct fid_eq fid;
	struct sl_fi_fabric *fabric;
	pthread_mutex_t lock;
	STAILQ_HEAD(, event) events;
	int fd; /* an eventfd that counts the events */
};

static struct event_queue *queue_of(void *fid)
{
	return fid;
}

static void drop_first(struct event_queue *queue)
{
	struct event *first = STAILQ_FIRST(&queue->events);

	STAILQ_REMOVE_HEAD(&queue->events, node);
	eventfd_read(queue->fd, &(eventfd_t){ 0 });
	free(first);
}

static ssize_t read_event(struct fid_eq *fid, uint32_t *type, void *buffer, size_t length,
                          uint64_t flags)
{
	struct event_queue *queue = queue_of(fid);
	struct event *event;
	ssize_t result;

	pthread_mutex_lock(&queue->lock);
	event = STAILQ_FIRST(&queue->events);
	if (!event) {
		result = -FI_EAGAIN;
	} else if (length < event->length) {
		result = -FI_ETOOSMALL;
	} else {
		*type = event->type;
		memcpy(buffer, event->bytes, event->length);
		result = (ssize_t)event->length;
		if (!(flags & FI_PEEK))
			drop_first(queue);
	}
	pthread_mutex_unlock(&queue->lock);
	return result;
}

static ssize_t read_error(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
	return -FI_EAGAIN;
}

static ssize_t write_event(struct fid_eq *fid, uint32_t type, const void *buffer, size_t length,
                           uint64_t flags)
{
	struct event_queue *queue = queue_of(fid);
	struct event *event = malloc(sizeof(*event) + length);

	if (!event)
		return -FI_ENOMEM;
	event->type = type;
	event->length = length;
	memcpy(event->bytes, buffer, length);
	pthread_mutex_lock(&queue->lock);
	STAILQ_INSERT_TAIL(&queue->events, event, node);
	eventfd_write(queue->fd, 1);
	pthread_mutex_unlock(&queue->lock);
	return (ssize_t)length;
}

static ssize_t await_event(struct fid_eq *fid, uint32_t *type, void *buffer, size_t length,
                           int timeout_ms, uint64_t flags)
{
	const uint64_t deadline = sl_fi_deadline(timeout_ms);

	for (;;) {
		const ssize_t result = read_event(fid, type, buffer, length, flags);
		const int left = sl_fi_milliseconds_left(deadline);

		if (result != -FI_EAGAIN || !left)
			return result;
		sl_fi_poll(queue_of(fid)->fd, left);
	}
}

int sl_fi_eq_trywait(struct fid *fid)
{
	return sl_fi_poll(queue_of(fid)->fd, 0) ? -FI_EAGAIN : 0;
}

static int control(struct fid *fid, int command, void *argument)
{
	return sl_fi_wait_control(queue_of(fid)->fd, command, argument);
}

static int close_queue(struct fid *fid)
{
	struct event_queue *queue = queue_of(fid);

	while (!STAILQ_EMPTY(&queue->events))
		drop_first(queue);
	close(queue->fd);
	pthread_mutex_destroy(&queue->lock);
	queue->fabric->users--;
	free(queue);
	return 0;
}

static struct fi_ops object_ops = SL_FI_OBJECT_OPS(close_queue, sl_fi_unsupported, control);

static struct fi_ops_eq queue_ops = {
	.size = sizeof(queue_ops),
	.read = read_event,
	.readerr = read_error,
	.write = write_event,
	.sread = await_event,
	SL_FI_SLOT(fi_ops_eq, strerror, sl_fi_strerror),
};

int sl_fi_eq_open(struct fid_fabric *fabric_fid, struct fi_eq_attr *attr, struct fid_eq **result,
                  void *context)
{
	struct event_queue *queue;
	int fd;

	if (attr->wait_obj == FI_WAIT_SET || attr->wait_obj == FI_WAIT_MUTEX_COND ||
	    attr->wait_obj == FI_WAIT_POLLFD)
		return -FI_ENOSYS;
	fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE);
	if (fd < 0)
		return -errno;
	queue = calloc(1, sizeof(*queue));
	if (!queue) {
		close(fd);
		return -FI_ENOMEM;
	}
	queue->fid.fid = (struct fid){ FI_CLASS_EQ, context, &object_ops };
	queue->fid.ops = &queue_ops;
	queue->fabric = (struct sl_fi_fabric *)fabric_fid;
	queue->fabric->users++;
	queue->fd = fd;
	pthread_mutex_init(&queue->lock, NULL);
	STAILQ_INIT(&queue->events);
	*result = &queue->fid;
	return 0;
}
