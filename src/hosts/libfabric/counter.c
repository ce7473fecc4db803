/* counter.c: a counter is an offset plus the engine's own counts, so it costs an operation nothing.
 *
 * MPICH binds one to every endpoint, and an endpoint that can sleep is slower. So a wait on a
 * counter has no descriptor: it polls, and sleeps between polls once it has lasted.
 */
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
	struct sl_fi_bindable bindable;
	uint64_t offsets[OUTCOMES];
	_Atomic uint64_t known_failures; /* the count that the caller last heard or chose */
};

static struct counter *counter_of(void *fid)
{
	return fid;
}

static void add_counts(const struct sl_fi_binding *binding, uint64_t totals[OUTCOMES])
{
	uint64_t succeeded = 0, failed = 0;

	sluice_count(binding->endpoint->engine, binding->kind, &succeeded, &failed);
	totals[SUCCEEDED] += succeeded;
	totals[FAILED] += failed;
}

/* A reader of any of the counters runs the engine, so all are locked while the counts are taken.
 * The domain's lock lets only one thread hold several. */
void sl_fi_counters_detach(struct sl_fi_endpoint *endpoint)
{
	struct sl_fi_binding *bindings = endpoint->counters;

	pthread_mutex_lock(&endpoint->domain->lock);
	for (size_t i = 0; i < SL_FI_COUNT(endpoint->counters); i++)
		if (bindings[i].listed)
			pthread_mutex_lock(&bindings[i].target->lock);
	for (size_t i = 0; i < SL_FI_COUNT(endpoint->counters); i++) {
		if (bindings[i].listed) {
			add_counts(&bindings[i], counter_of(bindings[i].target)->offsets);
			sl_fi_set_listed(&bindings[i], false);
			pthread_mutex_unlock(&bindings[i].target->lock);
		}
	}
	pthread_mutex_unlock(&endpoint->domain->lock);
}

/* An endpoint's bindings are neighbours, and it is advanced once. */
static void read_both(struct fid_cntr *fid, uint64_t totals[OUTCOMES])
{
	struct counter *counter = counter_of(fid);
	const sluice_endpoint *advanced = NULL;
	const struct sl_fi_binding *binding;

	pthread_mutex_lock(&counter->bindable.lock);
	memcpy(totals, counter->offsets, sizeof(counter->offsets));
	LIST_FOREACH (binding, &counter->bindable.bindings, node) {
		if (binding->endpoint->engine != advanced)
			sluice_poll(binding->endpoint->engine, NULL, 0, SLUICE_COMPLETION_BRIEF);
		advanced = binding->endpoint->engine;
		add_counts(binding, totals);
	}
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
		read_both(fid, totals);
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

static struct fi_ops object_ops =
	SL_FI_OBJECT_OPS(sl_fi_bindable_close, sl_fi_unsupported, sl_fi_unsupported);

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
	counter = sl_fi_bindable_new(
		sizeof(*counter), (struct fid){ FI_CLASS_CNTR, context, &object_ops }, domain_fid);
	if (!counter)
		return -FI_ENOMEM;
	counter->bindable.counter.ops = &counter_ops;
	*result = &counter->bindable.counter;
	return 0;
}
