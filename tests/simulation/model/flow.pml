/* flow.pml: two peers on verbs: credits, backlog, ring, extended send queue and the vbuf reserve.
 *
 * Both applications send without end, or stop at any point, and no timer ever fires. The state is
 * finite because each ack is kept relative to what its sender has got back. docs/deadlock.md
 * names the functions for which each part stands, and tests/simulation/model/check sets the sizes:
 *
 *   CREDITS, SLOTS   the window; SLOTS may be 0
 *   SQ               posts that the send queue and the completion queue admit
 *   VBUFS, RESERVE   the pool, and the part of it that only updates may take
 *   RECEIVES         posted receives. Without it they back every credit, and must never run out.
 *
 * Each FAULT_ macro breaks one rule, to show that the search notices.
 */
#define WINDOW (CREDITS + SLOTS)
#define THRESHOLD(limit) (((limit) + 1) / 2)
#ifndef RECEIVES
#define BACKED
#define RECEIVES (CREDITS + WINDOW + 1)
#endif
#define IN_TRANSIT (SQ + RECEIVES + SLOTS)

/* Ways. The first two index an ack. */
#define CHANNEL 0
#define RING 1
#define UPDATE 2

mtype = { EMPTY, SMALL, LARGE, IDLE, READY, STARVED };

typedef Packet {
	unsigned way : 2;
	bit urgent;
	unsigned credits : 3; /* the ack in its head */
	unsigned slots : 3
};

typedef Side {
	mtype backlog = EMPTY; /* its first message; a large one does not fit a slot */
	mtype due = IDLE;      /* the link's list that the peer is on */
	byte spent[2];         /* as a sender */
	byte consumed[2], reported[2]; /* as a receiver */
	bit update_due, update_queued;
	bit ahead; /* this pass has read a frame that is newer than a waiting update */

	byte waiting;
	Packet queue[WINDOW + 1];        /* the extended send queue */
	byte posted;                     /* posts that no polled completion covers */
	byte finished[2];                /* completions not polled yet: of data, of updates */
	byte busy[2];                    /* vbufs in either queue: of data, of updates */

	/* Packets on their way to this side, oldest first. The first `landed` have arrived. */
	byte coming, landed, filled;
	Packet in[IN_TRANSIT]
};

Side side[2];
hidden byte i, way, back[2];
bit deadlock = 1; /* it only gives an assertion its name */

#define ME side[_pid]
#define PEER side[1 - _pid]
#define MAX(a, b) ((a) > (b) -> (a) : (b))
#define LESS(a, b) ((a) > (b) -> (a) - (b) : 0)

/* A data vbuf is held until it is both acknowledged and completed, and each comes in order. */
#define USED(s) (MAX(s.spent[CHANNEL] + s.spent[RING], s.busy[0]) + s.busy[1])
#define AVAILABLE(s) (VBUFS - USED(s) > RESERVE)
#define PRESSED (2 * (USED(ME) + RESERVE) > VBUFS)
#define OWED (ME.consumed[CHANNEL] != ME.reported[CHANNEL] || ME.consumed[RING] != ME.reported[RING])

inline report(packet)
{
	packet.credits = ME.consumed[CHANNEL];
	packet.slots = ME.consumed[RING];
	ME.reported[CHANNEL] = ME.consumed[CHANNEL];
	ME.reported[RING] = ME.consumed[RING];
	ME.update_due = 0
}

/* A packet gets its ack when it is numbered, and an update when it is posted. */
inline push(kind)
{
	ME.queue[ME.waiting].way = kind;
	if
	:: kind != UPDATE -> report(ME.queue[ME.waiting])
	:: else -> skip
	fi;
	ME.waiting++;
	ME.busy[kind == UPDATE]++;
	assert(USED(ME) <= VBUFS)
}

inline flush()
{
	do
#ifdef FAULT_NO_QUEUE_GUARD
	:: ME.waiting ->
#else
	:: ME.waiting && ME.posted < SQ ->
#endif
		ME.posted++;
		assert(ME.posted <= SQ);
		if
		:: ME.queue[0].way == UPDATE ->
			report(ME.queue[0]);
			ME.update_queued = 0
		:: else -> skip
		fi;
		PEER.in[PEER.coming].way = ME.queue[0].way;
#ifndef FAULT_NEVER_URGENT
		PEER.in[PEER.coming].urgent = (ME.queue[0].way != UPDATE && PRESSED);
#endif
		PEER.in[PEER.coming].credits = ME.queue[0].credits;
		PEER.in[PEER.coming].slots = ME.queue[0].slots;
		PEER.coming++;
		ME.waiting--;
		for (i : 1 .. WINDOW) {
			ME.queue[i - 1].way = ME.queue[i].way;
			ME.queue[i - 1].credits = ME.queue[i].credits;
			ME.queue[i - 1].slots = ME.queue[i].slots
		}
		ME.queue[ME.waiting].way = 0;
		ME.queue[ME.waiting].credits = 0;
		ME.queue[ME.waiting].slots = 0
	:: else -> break
	od;
	skip
}

inline starve()
{
	ME.due = (ME.due == IDLE -> STARVED : ME.due)
}

inline drain_backlog()
{
	way = (ME.backlog == SMALL && ME.spent[RING] < SLOTS -> RING : CHANNEL);
	if
	:: ME.backlog == EMPTY || (way == CHANNEL && ME.spent[CHANNEL] == CREDITS) -> skip
	:: else ->
		if
		:: AVAILABLE(ME) ->
			ME.spent[way]++;
			ME.backlog = EMPTY;
			push(way);
			flush()
		:: else -> starve()
		fi
	fi
}

inline emit_update()
{
	if
	:: !ME.update_due -> skip
#ifdef FAULT_UPDATE_WAITS_IN_BACKLOG
	:: ME.update_due && ME.backlog != EMPTY -> skip
#endif
	:: else ->
		if
#ifdef FAULT_UPDATE_ANSWERS_UPDATE
		:: ME.update_queued -> ME.update_due = 0
#else
		:: !OWED || ME.update_queued -> ME.update_due = 0
#endif
		:: else ->
			if
			:: USED(ME) < VBUFS ->
				ME.update_queued = 1;
				push(UPDATE);
				flush()
			:: else -> starve()
			fi
		fi
	fi
}

inline owe()
{
	ME.update_due = 1;
	ME.due = READY
}

/* What comes back is taken off every count in that direction, so a superseded ack is 0. */
inline take_ack(at)
{
	back[CHANNEL] = ME.in[at].credits;
	back[RING] = ME.in[at].slots;
	for (i : CHANNEL .. RING) {
		assert(back[i] <= PEER.reported[i] && PEER.reported[i] <= PEER.consumed[i] &&
		       PEER.consumed[i] <= ME.spent[i]);
		ME.spent[i] = ME.spent[i] - back[i];
		PEER.consumed[i] = PEER.consumed[i] - back[i];
		PEER.reported[i] = PEER.reported[i] - back[i]
	}
	for (i : 0 .. IN_TRANSIT - 1) {
		ME.in[i].credits = LESS(ME.in[i].credits, back[CHANNEL]);
		ME.in[i].slots = LESS(ME.in[i].slots, back[RING])
	}
	for (i : 0 .. WINDOW) {
		PEER.queue[i].credits = LESS(PEER.queue[i].credits, back[CHANNEL]);
		PEER.queue[i].slots = LESS(PEER.queue[i].slots, back[RING])
	}
	ME.due = (back[CHANNEL] + back[RING] && ME.backlog != EMPTY -> READY : ME.due)
}

inline set_packet(to, new_way, new_urgent, new_credits, new_slots)
{
	ME.in[to].way = new_way;
	ME.in[to].urgent = new_urgent;
	ME.in[to].credits = new_credits;
	ME.in[to].slots = new_slots
}

inline take(at)
{
	take_ack(at);
	way = ME.in[at].way;
	ME.filled = ME.filled - (way != RING);
	if
	:: way == UPDATE ->
#ifdef FAULT_UPDATE_ANSWERS_UPDATE
		owe();
#endif
		skip
	:: else ->
		ME.consumed[way]++;
		if
		:: ME.in[at].urgent || ME.consumed[way] - ME.reported[way] >=
			THRESHOLD((way == RING -> SLOTS : CREDITS)) -> owe()
		:: else -> skip
		fi
	fi;
	for (i : at + 1 .. IN_TRANSIT - 1) {
		set_packet(i - 1, ME.in[i].way, ME.in[i].urgent, ME.in[i].credits, ME.in[i].slots)
	}
	ME.coming--;
	ME.landed--;
	set_packet(ME.coming, 0, 0, 0, 0);
	ME.ahead = (ME.in[0].way == UPDATE && ME.landed && (ME.ahead || way == RING && at))
}

/* The adapter puts the next packet in a receive or in a slot. */
inline land()
{
	way = ME.in[ME.landed].way;
	ME.filled = ME.filled + (way != RING);
	assert(ME.filled <= RECEIVES);
	ME.landed++;
	PEER.finished[way == UPDATE]++;
	way = 0;
	for (i : 0 .. IN_TRANSIT - 1) {
		way = way + (i < ME.landed && ME.in[i].way == RING)
	}
	assert(way <= SLOTS)
}

inline complete()
{
	for (i : 0 .. 1) {
		ME.posted = ME.posted - ME.finished[i];
		ME.busy[i] = ME.busy[i] - ME.finished[i];
		ME.finished[i] = 0
	}
	flush()
}

#ifdef BACKED
#define CAN_LAND(s) (s.landed < s.coming)
#else
#define CAN_LAND(s) (s.landed < s.coming && (s.in[s.landed].way == RING || s.filled < RECEIVES))
#endif
#define CAN_COMPLETE(s) (s.finished[0] || s.finished[1])
#define CAN_SERVE(s) \
	(s.due == READY || s.due == STARVED && (AVAILABLE(s) || s.update_due && USED(s) < VBUFS))
/* The ring and the channel are polled apart, so a frame and an update may be seen out of order. */
#define CAN_SWAP(s) (s.landed > 1 && s.in[0].way + s.in[1].way == RING + UPDATE)
#define QUIET(s) !(CAN_LAND(s) || CAN_COMPLETE(s) || CAN_SERVE(s) || s.landed)

/* Sends are the only progress: a cycle without one is an endless exchange of updates. */
active [2] proctype peer()
{
	do
	:: if
	   :: d_step { ME.backlog == EMPTY && !ME.ahead -> ME.backlog = SMALL; drain_backlog() }
	   :: d_step { ME.backlog == EMPTY && !ME.ahead -> ME.backlog = (SLOTS -> LARGE : SMALL); drain_backlog() }
	   fi
#ifdef CYCLES
	   ;
progress:  skip
#endif
	:: d_step { CAN_LAND(ME) -> land() }
	:: d_step { CAN_COMPLETE(ME) -> complete() }
	:: d_step { ME.landed -> take(0) }
	:: d_step { CAN_SWAP(ME) -> take(1) }
	:: d_step { CAN_SERVE(ME) && !ME.ahead -> ME.due = IDLE; drain_backlog(); emit_update() }
	:: QUIET(ME) && QUIET(PEER) && (ME.backlog != EMPTY || ME.waiting || ME.coming) ->
		assert(!deadlock)
	od
}
