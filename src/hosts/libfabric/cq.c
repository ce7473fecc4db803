/* cq.c: reading completions, straight from the engine where the bindings allow it. */
#include <sys/epoll.h>
#include <unistd.h>

#include "hosts/libfabric/cq.h"

#define BATCH 32
#define NO_ROOM "no memory is left to queue a completion"

/* Every format of entry is a prefix of the engine's completion. */
#define SAME_PLACE(ours, theirs)                             \
	SL_FI_SAME(offsetof(struct sluice_completion, ours), \
	           offsetof(struct fi_cq_tagged_entry, theirs))
SAME_PLACE(context, op_context);
SAME_PLACE(flags, flags);
SAME_PLACE(length, len);
SAME_PLACE(buffer, buf);
SAME_PLACE(data, data);
SAME_PLACE(tag, tag);
SL_FI_SAME(SLUICE_COMPLETION_BRIEF, sizeof(struct fi_cq_tagged_entry));

char sl_fi_unreported;

/* These four run under held_lock. */

static void update_direct(struct sl_fi_cq *cq)
{
	atomic_store_explicit(&cq->direct, cq->count ? NULL : cq->only, memory_order_release);
}

static struct sluice_completion *held_at(struct sl_fi_cq *cq, size_t position)
{
	return &cq->held[(cq->first + position) & (cq->capacity - 1)];
}

static void drop_first(struct sl_fi_cq *cq)
{
	cq->first++;
	cq->count--;
	update_direct(cq);
}

static bool grow(struct sl_fi_cq *cq)
{
	const size_t capacity = MAX(2 * cq->capacity, BATCH);
	struct sluice_completion *held = calloc(capacity, sizeof(*held));

	if (!held)
		return false;
	for (size_t i = 0; i < cq->count; i++)
		held[i] = *held_at(cq, i);
	free(cq->held);
	cq->held = held;
	cq->first = 0;
	cq->capacity = capacity;
	return true;
}

static int hold(struct sl_fi_cq *cq, const struct sluice_completion *completion)
{
	bool has_room;

	pthread_mutex_lock(&cq->held_lock);
	has_room = cq->count < cq->capacity || grow(cq);
	if (has_room)
		*held_at(cq, cq->count++) = *completion;
	update_direct(cq);
	if (cq->armed)
		eventfd_write(cq->event_fd, 1);
	cq->armed = false;
	pthread_mutex_unlock(&cq->held_lock);
	return has_room ? 0 : sl_fi_refuse(-FI_ENOMEM, NO_ROOM);
}

static struct sl_fi_cq *queue_for(struct sl_fi_endpoint *endpoint, uint64_t flags)
{
	struct sl_fi_bindable *tx = endpoint->tx_cq.target, *rx = endpoint->rx_cq.target;
	const bool incoming = flags & (SLUICE_RECV | SLUICE_MULTI_RECV | SLUICE_REMOTE_WRITE);

	return sl_fi_cq_of(!tx || (rx && incoming) ? rx : tx);
}

static bool make_room(struct sl_fi_cq *cq, size_t count)
{
	bool has_room;

	pthread_mutex_lock(&cq->held_lock);
	has_room = cq->count + count <= cq->capacity || grow(cq);
	pthread_mutex_unlock(&cq->held_lock);
	return has_room;
}

static bool is_reported(const struct sl_fi_endpoint *endpoint, const struct sluice_completion *done)
{
	if (!done->context && !done->message_length && done->flags & SLUICE_SEND)
		return !sl_fi_is_late_ack(endpoint, done->status);
	return done->context != &sl_fi_unreported;
}

/* Returns the number of completions moved to the endpoint's queues, or an error. */
static int drain(struct sl_fi_endpoint *endpoint, size_t limit)
{
	struct sluice_completion batch[BATCH];
	int count, error = 0;

	/* Without room they stay in the engine. */
	if (!make_room(queue_for(endpoint, SLUICE_SEND), limit) ||
	    !make_room(queue_for(endpoint, SLUICE_RECV), limit))
		return sl_fi_refuse(-FI_ENOMEM, NO_ROOM);
	pthread_mutex_lock(&endpoint->draining);
	count = sluice_poll(endpoint->engine, batch, limit, sizeof(*batch));
	for (int i = 0; i < count && !error; i++)
		if (is_reported(endpoint, &batch[i]))
			error = hold(queue_for(endpoint, batch[i].flags), &batch[i]);
	pthread_mutex_unlock(&endpoint->draining);
	return error ? error : count;
}

static int drain_all(struct sl_fi_cq *cq)
{
	struct sl_fi_binding *binding;
	int error = 0;

	pthread_mutex_lock(&cq->bindable.lock);
	LIST_FOREACH (binding, &cq->bindable.bindings, node) {
		/* A queue that can be direct takes only the failure that stands in its way. */
		const int count = drain(binding->endpoint, cq->only ? 1 : BATCH);

		if (count < 0)
			error = count;
	}
	pthread_mutex_unlock(&cq->bindable.lock);
	return error;
}

/* MPICH words a failed read from errno. */
static ssize_t fail_read(int error)
{
	errno = -error;
	return error;
}

static ssize_t take_held(struct sl_fi_cq *cq, char *entries, size_t count)
{
	ssize_t taken = 0;

	pthread_mutex_lock(&cq->held_lock);
	while (cq->count && (size_t)taken < count && !held_at(cq, 0)->status) {
		memcpy(entries + taken++ * cq->entry_size, held_at(cq, 0), cq->entry_size);
		drop_first(cq);
	}
	if (!taken && !cq->count) {
		taken = -FI_EAGAIN;
	} else if (!taken && held_at(cq, 0)->status) {
		const struct sluice_completion *failed = held_at(cq, 0);

		taken = -FI_EAVAIL;
		/* A lost inject: the MPIs crash on an error entry that has no context. */
		if (!failed->context && failed->flags & SLUICE_SEND) {
			taken = fail_read(failed->status);
			drop_first(cq);
		}
	}
	pthread_mutex_unlock(&cq->held_lock);
	return taken;
}

static __attribute__((noinline)) ssize_t read_held(struct sl_fi_cq *cq, void *entries, size_t count)
{
	const ssize_t taken = count ? take_held(cq, entries, count) : -FI_EAGAIN;
	int error;

	if (taken != -FI_EAGAIN)
		return taken;
	error = drain_all(cq);
	return error ? fail_read(error) : take_held(cq, entries, count);
}

SL_FI_INLINE ssize_t read_direct(struct sl_fi_cq *cq, void *entries, size_t count)
{
	sluice_endpoint *engine = atomic_load_explicit(&cq->direct, memory_order_acquire);
	const int found = sl_fi_likely(engine)
	                          ? sluice_poll(engine, entries, count, SLUICE_COMPLETION_BRIEF)
	                          : -ENOBUFS;

	return found ? found : -FI_EAGAIN;
}

static __attribute__((noinline)) ssize_t read_after(struct sl_fi_cq *cq, void *entries,
                                                    size_t count, int error)
{
	return error == -ENOBUFS ? read_held(cq, entries, count) : fail_read(error);
}

static ssize_t read_tagged(struct fid_cq *fid, void *entries, size_t count)
{
	const ssize_t found = read_direct(sl_fi_cq_of(fid), entries, count);

	if (sl_fi_likely(found > 0 || found == -FI_EAGAIN))
		return found;
	return read_after(sl_fi_cq_of(fid), entries, count, (int)found);
}

static __attribute__((noinline)) ssize_t read_and_shorten(struct sl_fi_cq *cq, char *entries,
                                                          size_t count)
{
	struct sluice_completion room[BATCH];
	const ssize_t found = read_direct(cq, room, MIN(count, BATCH));

	if (found < 0 && found != -FI_EAGAIN)
		return read_after(cq, entries, count, (int)found);
	for (ssize_t i = 0; i < found; i++)
		memcpy(entries + i * cq->entry_size, (char *)room + i * SLUICE_COMPLETION_BRIEF,
		       cq->entry_size);
	return found;
}

/* Open MPI polls its one-sided queue in every wait, also in programs that have no window. */
static ssize_t read_shorter(struct fid_cq *fid, void *entries, size_t count)
{
	struct sl_fi_cq *cq = sl_fi_cq_of(fid);
	const atomic_bool *needed = atomic_load_explicit(&cq->needed, memory_order_relaxed);

	if (needed && !atomic_load_explicit(needed, memory_order_relaxed))
		return -FI_EAGAIN;
	return read_and_shorten(cq, entries, count);
}

/* FI_SOURCE is not offered. */
static ssize_t without_sources(ssize_t found, fi_addr_t *sources)
{
	for (ssize_t i = 0; sources && i < found; i++)
		sources[i] = FI_ADDR_NOTAVAIL;
	return found;
}

static ssize_t read_from(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources)
{
	return without_sources(fi_cq_read(fid, entries, count), sources);
}

static ssize_t sread_from(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources,
                          const void *condition, int timeout_ms)
{
	return without_sources(sl_fi_cq_sread(fid, entries, count, condition, timeout_ms), sources);
}

/* The caller's entry may end after err_data_size, whatever the core's release. */
static void describe_failure(const struct sluice_completion *failed, struct fi_cq_err_entry *entry)
{
	const bool truncated = failed->status == -EMSGSIZE && failed->flags & SLUICE_RECV;

	memcpy(entry, failed, SLUICE_COMPLETION_BRIEF);
	entry->olen = truncated ? failed->message_length - failed->length : 0;
	entry->prov_errno = -failed->status;
	entry->err = truncated                   ? FI_ETRUNC
	             : failed->status == -ENOKEY ? FI_ENOKEY
	                                         : -failed->status;
	if (!entry->err_data_size)
		entry->err_data = NULL;
	entry->err_data_size = 0;
}

static ssize_t read_error(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags)
{
	struct sl_fi_cq *cq = sl_fi_cq_of(fid);
	bool found;

	pthread_mutex_lock(&cq->held_lock);
	found = cq->count && held_at(cq, 0)->status;
	if (found) {
		describe_failure(held_at(cq, 0), entry);
		drop_first(cq);
	}
	pthread_mutex_unlock(&cq->held_lock);
	return found ? 1 : -FI_EAGAIN;
}

/* Lists a binding or removes it, and sees whether the queue can then be direct. */
static void set_listed(struct sl_fi_cq *cq, struct sl_fi_binding *binding, bool listed)
{
	const struct sl_fi_binding *first;
	struct sl_fi_endpoint *only;

	pthread_mutex_lock(&cq->bindable.lock);
	sl_fi_set_listed(binding, listed);
	first = LIST_FIRST(&cq->bindable.bindings);
	only = first && !LIST_NEXT(first, node) ? first->endpoint : NULL;
	if (only && queue_for(only, SLUICE_SEND) != queue_for(only, SLUICE_RECV))
		only = NULL;
	pthread_mutex_lock(&cq->held_lock);
	cq->only = only ? only->engine : NULL;
	cq->needed = only && !sl_fi_has_messages(only) ? &only->domain->one_sided_used : NULL;
	update_direct(cq);
	pthread_mutex_unlock(&cq->held_lock);
	pthread_mutex_unlock(&cq->bindable.lock);
}

int sl_fi_cq_attach(struct sl_fi_binding *binding)
{
	struct sl_fi_cq *cq = sl_fi_cq_of(binding->target);

	if (cq->wait_fd >= 0) {
		struct epoll_event event = { .events = EPOLLIN };
		const int fd = sluice_wait_fd(binding->endpoint->engine);

		if (fd < 0)
			return fd;
		if (epoll_ctl(cq->wait_fd, EPOLL_CTL_ADD, fd, &event))
			return -errno;
	}
	set_listed(cq, binding, true);
	/* A sleeper has yet to arm this endpoint. */
	if (cq->wait_fd >= 0)
		eventfd_write(cq->event_fd, 1);
	return 0;
}

void sl_fi_cq_detach(struct sl_fi_binding *binding)
{
	struct sl_fi_cq *cq = sl_fi_cq_of(binding->target);

	if (!binding->listed)
		return;
	set_listed(cq, binding, false);
	if (cq->wait_fd >= 0)
		epoll_ctl(cq->wait_fd, EPOLL_CTL_DEL, sluice_wait_fd(binding->endpoint->engine),
		          NULL);
}

static int control(struct fid *fid, int command, void *argument)
{
	return sl_fi_wait_control(sl_fi_cq_of(fid)->wait_fd, command, argument);
}

static int close_cq(struct fid *fid)
{
	struct sl_fi_cq *cq = sl_fi_cq_of(fid);

	if (cq->bindable.users)
		return -FI_EBUSY;
	if (cq->wait_fd >= 0)
		close(cq->wait_fd);
	if (cq->event_fd >= 0)
		close(cq->event_fd);
	pthread_mutex_destroy(&cq->held_lock);
	free(cq->held);
	return sl_fi_bindable_close(fid);
}

static struct fi_ops object_ops = SL_FI_OBJECT_OPS(close_cq, sl_fi_unsupported, control);

#define CQ_OPS(read_function)                                                                     \
	{                                                                                         \
		.size = sizeof(struct fi_ops_cq), .read = (read_function), .readfrom = read_from, \
		.readerr = read_error, .sread = sl_fi_cq_sread, .sreadfrom = sread_from,          \
		.signal = sl_fi_cq_signal, SL_FI_SLOT(fi_ops_cq, strerror, sl_fi_strerror),       \
	}
static struct fi_ops_cq tagged_ops = CQ_OPS(read_tagged), shorter_ops = CQ_OPS(read_shorter);

int sl_fi_cq_open(struct fid_domain *domain_fid, struct fi_cq_attr *attr, struct fid_cq **result,
                  void *context)
{
	static const size_t entry_sizes[] = {
		[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
		[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
		[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
	};
	struct sl_fi_cq *cq;
	int error;

	if ((size_t)attr->format >= SL_FI_COUNT(entry_sizes) || attr->flags & ~FI_AFFINITY)
		return -FI_EINVAL;
	if (attr->format == FI_CQ_FORMAT_UNSPEC)
		attr->format = FI_CQ_FORMAT_CONTEXT;
	cq = sl_fi_bindable_new(sizeof(*cq), (struct fid){ FI_CLASS_CQ, context, &object_ops },
	                        domain_fid);
	if (!cq)
		return -FI_ENOMEM;
	cq->bindable.cq.ops = attr->format == FI_CQ_FORMAT_TAGGED ? &tagged_ops : &shorter_ops;
	cq->entry_size = entry_sizes[attr->format];
	cq->wait_object = attr->wait_obj;
	pthread_mutex_init(&cq->held_lock, NULL);
	error = sl_fi_cq_open_wait(cq);
	if (error)
		close_cq(&cq->bindable.fid);
	else
		*result = &cq->bindable.cq;
	return error;
}
