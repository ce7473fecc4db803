/* cq.h: a completion queue.
 *
 * A queue that takes all completions of one endpoint, and no others, is direct: a read is a poll of
 * the engine. Otherwise, and while a failure waits for fi_cq_readerr(), completions are drained
 * from the engine and held here. Locks nest as bindable.lock, an endpoint's draining, held_lock.
 */
#ifndef SL_LIBFABRIC_CQ_H
#define SL_LIBFABRIC_CQ_H

#include "hosts/libfabric/endpoint.h"

struct sl_fi_cq {
	struct sl_fi_bindable bindable;
	_Atomic(sluice_endpoint *) direct; /* the only endpoint's engine, while nothing is held */
	const atomic_bool *_Atomic needed; /* if set and false, no poll can find anything */
	size_t entry_size;

	pthread_mutex_t held_lock;
	sluice_endpoint *only;
	struct sluice_completion *held; /* a ring */
	size_t first, count, capacity;

	enum fi_wait_obj wait_object;
	int wait_fd;  /* an epoll set of event_fd and the engines' descriptors, or -1 */
	int event_fd; /* raised for fi_cq_signal(), and for an entry held while armed */
	bool armed;
	atomic_bool signalled;
};

/* The context of operations whose completions are dropped. */
extern char sl_fi_unreported;

static inline struct sl_fi_cq *sl_fi_cq_of(void *fid)
{
	return fid;
}

int sl_fi_cq_open(struct fid_domain *domain_fid, struct fi_cq_attr *attr, struct fid_cq **result,
                  void *context);
int sl_fi_cq_attach(struct sl_fi_binding *binding);
void sl_fi_cq_detach(struct sl_fi_binding *binding);

int sl_fi_cq_open_wait(struct sl_fi_cq *cq);
int sl_fi_cq_trywait(struct sl_fi_cq *cq);
ssize_t sl_fi_cq_sread(struct fid_cq *fid, void *entries, size_t count, const void *condition,
                       int timeout_ms);
int sl_fi_cq_signal(struct fid_cq *fid);

#endif
