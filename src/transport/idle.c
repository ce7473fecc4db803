/* idle.c: the waiting policy.
 *
 * Empty polls are counted in rounds, and after each round next_step() chooses to spin, yield or
 * sleep. after_yield() and after_sleep() record what that showed about who else wants the core.
 */
#include "transport/idle.h"

#include "transport/group.h"
#include "transport/wait.h"

#define POLLS_PER_ROUND 256
/* Rounds between two yields on a free core, and before SLUICE_IDLE=sleep sleeps. */
#define SPIN_ROUNDS 16
/* Yields in a row that must find the core free before spinning starts again. */
#define CROWDED_YIELDS 16
/* A yield this long went to a task that used up its time slice. */
#define TIME_SLICE (500 * SL_MICROSECOND)
/* No yield follows such a one until the clock reaches a multiple of this. A rank that holds off
 * looks like a task that computes, so all must resume together, or they would never. */
#define HOLD_OFF (128 * SL_MILLISECOND)
/* The caller may have work that no arrival announces. */
#define SLEEP_TIMEOUT (2 * SL_MILLISECOND)
/* A few microseconds of polls, which is what a sleep costs. */
#define MIN_SPIN_COUNT 32
#define SLEEPS_PER_CORE_CHECK 64

enum step {
	SPIN,
	YIELD,
	SLEEP
};

void sl_idle_init(sluice_endpoint *endpoint, uint64_t flags)
{
	struct sl_idle *idle = &endpoint->idle;

	idle->policy = (uint8_t)endpoint->context->env.config.idle;
	idle->secondary = flags & SLUICE_ENDPOINT_NO_IDLE;
	idle->auto_sleep = idle->policy == SL_IDLE_AUTO && !idle->secondary &&
	                   !(flags & (SLUICE_ENDPOINT_THREAD_SAFE | SLUICE_ENDPOINT_WAIT));
}

/* A yield is worth a time slice only if it may go to a peer. Without a mapped device nobody can
 * tell, and the threads that share an endpoint may be spinning on the host's own lock. */
static bool yields_are_wasted(const sluice_endpoint *endpoint)
{
	return endpoint->idle.many_threads || (endpoint->link.rails[SL_LOCAL_RAIL] &&
	                                       !sl_link_oversubscribed(&endpoint->link, true));
}

/* Also sets the length of the next round. */
static enum step next_step(sluice_endpoint *endpoint)
{
	struct sl_idle *idle = &endpoint->idle;
	bool yielding = idle->policy == SL_IDLE_YIELD || idle->crowded;

	idle->countdown = idle->spin_count ? idle->spin_count : yielding ? 1 : POLLS_PER_ROUND;
	idle->rounds = idle->events == endpoint->link.events ? idle->rounds + 1 : 0;
	idle->events = endpoint->link.events;
	if (!idle->rounds || idle->policy == SL_IDLE_SPIN ||
	    (idle->secondary && sl_rma_idle(endpoint->rma, NULL)))
		return SPIN;
	if (idle->spin_count)
		return endpoint->link.busy ? SPIN : SLEEP;
	if (idle->policy == SL_IDLE_SLEEP && !idle->secondary && idle->rounds > SPIN_ROUNDS) {
		idle->countdown = 1;
		return SLEEP;
	}
	if (!idle->hold_off_until)
		return yielding || idle->rounds % SPIN_ROUNDS == 0 ? YIELD : SPIN;
	if (sl_now(endpoint->link.env) < idle->hold_off_until &&
	    (idle->rounds % SPIN_ROUNDS || yields_are_wasted(endpoint)))
		return SPIN;
	idle->hold_off_until = 0;
	return YIELD;
}

/* A yield reaches no rank of another scheduling group, and MPICH's launcher gives each rank its
 * own. So ranks that share their cores sleep instead. A peer on a network device would not wake
 * them, since the handshake did not ask for that. */
static void check_cores(sluice_endpoint *endpoint)
{
	struct sl_idle *idle = &endpoint->idle;
	bool sleeps = sl_link_oversubscribed(&endpoint->link, true) && idle->auto_sleep &&
	              !endpoint->group && !endpoint->link.polled_ports;

	if (sleeps == !!idle->spin_count)
		return;
	idle->spin_count = sleeps ? POLLS_PER_ROUND : 0;
	sl_wait_disarm(endpoint, 0);
}

static void after_yield(sluice_endpoint *endpoint, bool taken, uint64_t start, uint64_t end)
{
	struct sl_idle *idle = &endpoint->idle;

	if (taken && end - start > TIME_SLICE && idle->policy == SL_IDLE_AUTO &&
	    yields_are_wasted(endpoint)) {
		idle->hold_off_until = end - end % HOLD_OFF + HOLD_OFF;
		idle->crowded = 0;
	} else if (taken) {
		idle->crowded = CROWDED_YIELDS;
	} else if (idle->crowded) {
		idle->crowded--;
	}
	if (!idle->crowded)
		check_cores(endpoint);
}

/* A sleep that timed out may have kept the caller from work of its own, so spin for longer. */
static void after_sleep(sluice_endpoint *endpoint)
{
	struct sl_idle *idle = &endpoint->idle;

	if (idle->events != endpoint->link.events)
		idle->spin_count = SL_MAX(idle->spin_count / 2, MIN_SPIN_COUNT);
	else
		idle->spin_count = SL_MIN(idle->spin_count * 4, SPIN_ROUNDS * POLLS_PER_ROUND);
	if (++idle->sleeps % SLEEPS_PER_CORE_CHECK == 0 || endpoint->link.polled_ports ||
	    endpoint->group)
		check_cores(endpoint);
}

static void note_thread(sluice_endpoint *endpoint)
{
	static _Thread_local char thread;
	struct sl_idle *idle = &endpoint->idle;

	if (!sl_gate_has(&endpoint->gate, SL_GATE_LOCKED))
		return;
	idle->many_threads |= idle->last_thread && idle->last_thread != &thread;
	idle->last_thread = &thread;
}

bool sl_idle_back_off(sluice_endpoint *endpoint, bool fast)
{
	const struct sl_env *env = endpoint->link.env;
	enum step step = next_step(endpoint);
	uint64_t start = 0, end = 0;
	bool taken = false;

	note_thread(endpoint);
	if (step == SPIN && (!endpoint->group || !endpoint->idle.rounds))
		return fast;
	sl_leave(endpoint, fast);
	if (sl_group_progress(endpoint, step == SLEEP) && step == SLEEP)
		step = YIELD;
	if (step == SLEEP) {
		sl_wait_sleep(endpoint, sl_group_poller(endpoint), SLEEP_TIMEOUT);
	} else if (step == YIELD) {
		start = sl_now(env);
		taken = env->system->yield(env->system);
		end = sl_now(env);
	}
	fast = sl_enter(endpoint);
	/* Poll before returning, or the MPI may yield again with its message waiting. */
	sl_endpoint_progress(endpoint);
	if (step == YIELD)
		after_yield(endpoint, taken, start, end);
	else if (endpoint->idle.spin_count)
		after_sleep(endpoint);
	return fast;
}
