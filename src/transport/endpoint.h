/* endpoint.h: an endpoint, and the enter and leave pair around every use of one. */
#ifndef SL_TRANSPORT_ENDPOINT_H
#define SL_TRANSPORT_ENDPOINT_H

#include "connection/connection.h"
#include "rndv/rndv.h"
#include "transport/context.h"
#include "transport/gate.h"
#include "transport/match.h"
#include "transport/show.h"

/* The state of idle.c. */
struct sl_idle {
	int32_t countdown;  /* empty polls left in this round */
	int32_t spin_count; /* empty polls before a sleep; 0 unless the cores are oversubscribed */
	uint32_t events;    /* link.events at the end of the last round */
	uint32_t rounds;    /* consecutive rounds with no event */
	uint8_t crowded;    /* not 0 while yields find other work on the core */
	uint8_t policy;     /* SLUICE_IDLE */
	uint8_t sleeps;
	bool secondary;    /* SLUICE_ENDPOINT_NO_IDLE */
	bool auto_sleep;   /* may sleep when the cores are oversubscribed */
	bool many_threads; /* more than one thread has polled */
	const void *last_thread;
	uint64_t hold_off_until; /* 0, or the time before which it does not yield */
};

/* The messages that no receive has taken yet. */
struct sl_unexpected {
	size_t bytes;
	uint32_t count, peak;
	bool throttling; /* some peer may have been told to wait */
	bool told_cap, told_jam;
	uint64_t jammed; /* the time that the caller has waited with no receive finishing */
	uint64_t looked_at, received;
};

struct sl_waiting {
	int poller, eventfd;
	uint32_t events;   /* link.events when a caller last armed */
	uint32_t sleepers; /* threads asleep in sl_wait_sleep() */
	bool by_caller;    /* armed by sluice_arm(), whose sleepers are not counted */
	bool signalled;    /* `eventfd` is readable */
};

struct sluice_endpoint {
	struct sl_gate gate;
	struct sl_idle idle;
	struct sl_requests requests;
	struct sl_link link;
	struct sl_matcher matchers[2]; /* by SL_MESSAGE_UNTAGGED */
	struct sl_chunks chunks;
	struct sl_rndv rndv;
	struct sl_rma *rma;
	struct sl_unexpected unexpected;
	size_t multi_recv_min;
	bool out_of_memory;  /* delivery has stopped, and that has been said */
	uint64_t orphans_at; /* when to look for receives that wait on a closed peer */
	uint64_t inject_period;
	bool packets_first; /* polls leave the datagrams alone */

	sluice_context *context;
	struct sl_waiting waiting;
	struct sl_group *_Atomic group;
	struct sl_list in_context, in_group;
	/* Only the service thread uses these. */
	struct {
		bool signalled;     /* by a datagram or a device event */
		bool woken;         /* by an arrival */
		uint64_t until;     /* when it stops polling */
		uint64_t called_at; /* when it last found that the application had called */
	} serving;
	struct {
		bool lingers, timed_out;
		uint64_t deadline, wake_at, wake_period;
	} closing;
	struct sl_gpu gpu;
	struct sl_show show;
};

void sl_endpoint_lock(sluice_endpoint *endpoint);
void sl_endpoint_unlock(sluice_endpoint *endpoint);

/* Returns whether it entered without the lock; pass that to sl_leave(). */
SL_INLINE bool sl_enter(sluice_endpoint *endpoint)
{
	if (sl_likely(sl_gate_step_in(&endpoint->gate)))
		return true;
	sl_endpoint_lock(endpoint);
	return false;
}

SL_INLINE void sl_leave(sluice_endpoint *endpoint, bool fast)
{
	if (sl_likely(fast))
		sl_gate_step_out(&endpoint->gate);
	else
		sl_endpoint_unlock(endpoint);
}

/* One pass of the progress engine. Returns whether it did any work. */
bool sl_endpoint_progress(sluice_endpoint *endpoint);
/* The slow work behind SL_GATE_PENDING: datagrams, device events and timers. */
void sl_endpoint_handle_events(sluice_endpoint *endpoint);
/* Sets a timer while injects are queued, since their caller need not call again. It backs off
 * unless they are `moving`. */
void sl_endpoint_watch_injects(sluice_endpoint *endpoint, bool moving);

/* From outside, advances the caller's own endpoint, or with NULL all of the context's, until `done`
 * holds inside each. It backs off by itself, since these calls wait for timers or on several
 * endpoints, so that no wake-up would do. A negative timeout has no end. */
typedef bool sl_condition(sluice_endpoint *endpoint, sluice_peer peer);
int sl_run_until(sluice_context *context, sluice_endpoint *own, sl_condition *done,
                 sluice_peer peer, int timeout_ms);
/* Wakes, ever more rarely, the peers that have not acknowledged; returns one of them. */
struct sl_peer *sl_endpoint_drain(sluice_endpoint *endpoint, bool everything);

#endif
