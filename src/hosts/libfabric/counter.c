/* counter.c: a counter is an offset plus the engine's own counts, so it costs an operation nothing.
 *
 * MPICH binds one to every endpoint, and an endpoint that can sleep is slower. So a wait on a
 * counter has no descriptor: it polls, and sleeps between polls once it has lasted.
 */
#include <stdlib.h>
#include <time.h>

#include "hosts/libfabric/endpoint.h"

#define POLLS_BEFORE_SLEEP 10000
#define SLEEP_NS 100000

enum outcome {
	SUCCEEDED,
	FAILED,
	OUTCOMES
};

struct counter {
	struct fid_cntr fid;
	struct sl_fi_bindable bindable;
	uint64_t offsets[OUTCOMES];
	_Atomic uint64_t known_failures; /* the count that the caller last heard or chose */
};

static struct counter *counter_of(void *fid)
{
	return fid;
}

struct sl_fi_bindable *sl_fi_counter_bindable(struct fid *fid)
{
	return &counter_of(fid)->bindable;
}

static void add_counts(const struct sl_fi_binding *binding, uint64_t totals[OUTCOMES])
{
	uint64_t succeeded = 0, failed = 0;

	sluice_count(binding->endpoint->engine, binding->kind, &succeeded, &failed);
	totals[SUCCEEDED] += succeeded;
	totals[FAILED] += failed;
}

void sl_fi_counter_attach(struct sl_fi_binding *binding)
{
	struct counter *counter = counter_of(binding->target);

	pthread_mutex_lock(&counter->bindable.lock);
	sl_fi_list(&counter->bindable, binding);
	pthread_mutex_unlock(&counter->bindable.lock);
}

/* Locks or unlocks each counter of the endpoint once. */
static void guard_counters(struct sl_fi_endpoint *endpoint, int (*apply)(pthread_mutex_t *))
{
	for (size_t i = 0; i < SL_FI_COUNT(endpoint->counters); i++) {
		struct fid *target = endpoint->counters[i].target;
		size_t first = 0;

		while (endpoint->counters[first].target != target)
			first++;
		if (target && first == i)
			apply(&counter_of(target)->bindable.lock);
	}
}

/* A reader of any of the counters runs the engine, so all are locked while the counts are taken.
 * The domain's lock lets only one thread hold several. */
void sl_fi_counters_detach(struct sl_fi_endpoint *endpoint)
{
	pthread_mutex_lock(&endpoint->domain->lock);
	guard_counters(endpoint, pthread_mutex_lock);
	for (size_t i = 0; i < SL_FI_COUNT(endpoint->counters); i++) {
		struct sl_fi_binding *binding = &endpoint->counters[i];

		if (binding->listed) {
			add_counts(binding, counter_of(binding->target)->offsets);
			sl_fi_unlist(binding);
		}
	}
	guard_counters(endpoint, pthread_mutex_unlock);
	pthread_mutex_unlock(&endpoint->domain->lock);
}

/* Runs under the lock. An endpoint's bindings are neighbours, and it is advanced once. */
static void sum(struct counter *counter, uint64_t totals[OUTCOMES])
{
	const sluice_endpoint *advanced = NULL;
	const struct sl_fi_binding *binding;

	memcpy(totals, counter->offsets, sizeof(counter->offsets));
	LIST_FOREACH (binding, &counter->bindable.bindings, node) {
		if (binding->endpoint->engine != advanced)
			sluice_poll(binding->endpoint->engine, NULL, 0, SLUICE_COMPLETION_BRIEF);
		advanced = binding->endpoint->engine;
		add_counts(binding, totals);
	}
}

static void read_both(struct fid_cntr *fid, uint64_t totals[OUTCOMES])
{
	struct counter *counter = counter_of(fid);

	pthread_mutex_lock(&counter->bindable.lock);
	sum(counter, totals);
	pthread_mutex_unlock(&counter->bindable.lock);
}

static uint64_t read_succeeded(struct fid_cntr *fid)
{
	uint64_t totals[OUTCOMES];

	read_both(fid, totals);
	return totals[SUCCEEDED];
}

static uint64_t read_failed(struct fid_cntr *fid)
{
	uint64_t totals[OUTCOMES];

	read_both(fid, totals);
	counter_of(fid)->known_failures = totals[FAILED];
	return totals[FAILED];
}

static int change(struct fid_cntr *fid, enum outcome outcome, uint64_t value, bool absolute)
{
	struct counter *counter = counter_of(fid);
	uint64_t totals[OUTCOMES] = { 0 };

	pthread_mutex_lock(&counter->bindable.lock);
	if (absolute)
		sum(counter, totals);
	counter->offsets[outcome] += value - totals[outcome];
	pthread_mutex_unlock(&counter->bindable.lock);
	return 0;
}

static int add_succeeded(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, SUCCEEDED, value, false);
}

static int set_succeeded(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, SUCCEEDED, value, true);
}

static int add_failed(struct fid_cntr *fid, uint64_t value)
{
	counter_of(fid)->known_failures += value;
	return change(fid, FAILED, value, false);
}

static int set_failed(struct fid_cntr *fid, uint64_t value)
{
	counter_of(fid)->known_failures = value;
	return change(fid, FAILED, value, true);
}

/* A failure may have been counted before this call. So any that the caller has not yet heard of
 * ends the wait. */
static int wait_for(struct fid_cntr *fid, uint64_t threshold, int timeout_ms)
{
	const uint64_t deadline = sl_fi_deadline(timeout_ms);
	const uint64_t known = counter_of(fid)->known_failures;
	uint64_t totals[OUTCOMES];

	read_both(fid, totals);
	for (uint64_t polls = 0; totals[SUCCEEDED] < threshold; polls++) {
		if (totals[FAILED] != known) {
			counter_of(fid)->known_failures = totals[FAILED];
			return -FI_EAVAIL;
		}
		if (!sl_fi_milliseconds_left(deadline))
			return -FI_ETIMEDOUT;
		if (polls >= POLLS_BEFORE_SLEEP)
			nanosleep(&(struct timespec){ .tv_nsec = SLEEP_NS }, NULL);
		read_both(fid, totals);
	}
	return 0;
}

static int close_counter(struct fid *fid)
{
	const int error = sl_fi_bindable_destroy(&counter_of(fid)->bindable);

	if (!error)
		free(fid);
	return error;
}

static struct fi_ops object_ops = SL_FI_OBJECT_OPS(close_counter, sl_fi_no_control);

static struct fi_ops_cntr counter_ops = {
	.size = sizeof(counter_ops),
	.read = read_succeeded,
	.readerr = read_failed,
	.add = add_succeeded,
	.set = set_succeeded,
	.wait = wait_for,
	.adderr = add_failed,
	.seterr = set_failed,
};

int sl_fi_counter_open(struct fid_domain *domain_fid, struct fi_cntr_attr *attr,
                       struct fid_cntr **result, void *context)
{
	struct counter *counter;

	if (attr->flags)
		return -FI_EINVAL;
	if (attr->events != FI_CNTR_EVENTS_COMP ||
	    (attr->wait_obj != FI_WAIT_NONE && attr->wait_obj != FI_WAIT_UNSPEC &&
	     attr->wait_obj != FI_WAIT_YIELD))
		return -FI_ENOSYS;
	counter = calloc(1, sizeof(*counter));
	if (!counter)
		return -FI_ENOMEM;
	counter->fid.fid = (struct fid){ FI_CLASS_CNTR, context, &object_ops };
	counter->fid.ops = &counter_ops;
	sl_fi_bindable_init(&counter->bindable, domain_fid);
	*result = &counter->fid;
	return 0;
}
