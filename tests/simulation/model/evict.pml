/* evict.pml: two peers that change between datagrams and lanes: first contact, calls and eviction.
 *
 * Datagrams arrive in any order. A timer fires only when nothing else can happen; one that fires
 * too soon is a duplicate, or a call made again. Nothing is undone, so any cycle is a livelock.
 * docs/deadlock.md names the functions for which each part stands. The sizes are for both sides
 * together:
 *
 *   MESSAGES, ATOMICS   what the applications start
 *   CALLS, EVICTIONS    calls for lanes or made again, and requests to evict
 *   MISHAPS             datagrams that are lost or duplicated
 *
 * Each FAULT_ macro breaks one rule, to show that the search notices.
 */
#define PACKETS (MESSAGES + EVICTIONS)
#define IN_TRANSIT 3

mtype = { DATAGRAMS, UP, CALLING, ANSWERING, HELLO, ACCEPT, READY, PIECE, ACK, DATA, EVICT, KEEP };

typedef Datagram {
	mtype type;
	unsigned epoch : 4;
	unsigned count : 3; /* of the packets before this one, or of those consumed */
	bit lanes
};

typedef Side {
	mtype state = DATAGRAMS;
	unsigned epoch : 4;
	bit lanes, extended, flying; /* it has lanes; one for atomics too; an atomic is under way */
	bit evicting, agreed, due;

	mtype packet[PACKETS];
	byte word[PACKETS];
	byte made, unsent, released, consumed;

	/* Packets [from, until) are on the lane of that epoch, and may land after it is closed. */
	byte lane_epoch, from, until;

	byte coming;
	Datagram in[IN_TRANSIT + 1]
};

Side side[2];
byte messages = MESSAGES, atomics = ATOMICS, calls = CALLS, evictions = EVICTIONS;
byte mishaps = MISHAPS;
hidden byte i;
hidden Datagram got;
/* These only give assertions their names. */
bit out_of_order = 1, atomic_lost = 1, deadlock = 1;

#define ME side[_pid]
#define PEER side[1 - _pid]
#define IS_UP(who) (who.state == UP || who.state == DATAGRAMS)
#define LANES_MEET (ME.lanes && PEER.lanes && ME.epoch == PEER.epoch)
#define TIMER_RUNS(who) (!IS_UP(who) || (who.state == DATAGRAMS && who.released < who.made))

inline copy(to, source) {
	to.type = source.type; to.epoch = source.epoch; to.count = source.count; to.lanes = source.lanes
}

inline send(what, number) {
	if
	:: PEER.coming < IN_TRANSIT ->
		PEER.in[PEER.coming].type = what;
		PEER.in[PEER.coming].epoch = ME.epoch;
		PEER.in[PEER.coming].count = number;
		PEER.in[PEER.coming].lanes = ME.lanes;
		PEER.coming++
	:: else
	fi
}

inline remove(which) {
	for (i : which .. ME.coming - 1) { copy(ME.in[i], ME.in[i + 1]) }
	ME.coming--
}

inline make(what) {
	ME.packet[ME.made] = what;
	ME.word[ME.made] = (what == DATA -> 0 : ME.epoch);
	ME.made++
}

inline close_lanes() {
	assert(!(ME.flying && atomic_lost));
	ME.lanes = 0; ME.extended = 0
}

inline call(with_lanes) {
	close_lanes();
	ME.lanes = with_lanes; ME.epoch++; ME.state = CALLING;
	send(HELLO, ME.consumed)
}

inline come_up() {
	ME.state = (ME.lanes -> UP : DATAGRAMS);
	ME.evicting = 0; ME.agreed = 0;
#ifndef FAULT_NO_REPLAY
	ME.unsent = ME.released;
#endif
	if
	:: ME.lanes -> ME.lane_epoch = ME.epoch; ME.from = ME.unsent; ME.until = ME.unsent
	:: else
	fi
}

inline take_ack() {
	ME.released = (got.count > ME.released -> got.count : ME.released);
	ME.unsent = (ME.released > ME.unsent -> ME.released : ME.unsent)
}

inline consume() {
	if
	:: PEER.packet[ME.consumed] == DATA || PEER.word[ME.consumed] != ME.epoch || !ME.lanes
	:: else ->
		if
		:: PEER.packet[ME.consumed] == KEEP -> ME.evicting = ME.agreed
#ifndef FAULT_AGREES_BEFORE_READY
		:: PEER.packet[ME.consumed] == EVICT && ME.state != UP -> make(KEEP)
#endif
#ifndef FAULT_ALWAYS_AGREES
		:: PEER.packet[ME.consumed] == EVICT && !ME.evicting && ME.flying ->
#ifndef FAULT_NO_KEEP
			make(KEEP)
#else
			skip
#endif
#endif
		:: else -> ME.evicting = 1; ME.agreed = 1
		fi
	fi;
	ME.consumed++
}

/* With `room`, a call for lanes gets them. */
inline on_hello(room) {
	if
	:: got.epoch == ME.epoch && ME.state == ANSWERING -> send(ACCEPT, ME.consumed)
	:: got.epoch > ME.epoch || (got.epoch == ME.epoch && ME.state == CALLING && _pid) ->
		take_ack();
		close_lanes();
		ME.lanes = got.lanes && room; ME.epoch = got.epoch; ME.state = ANSWERING;
		send(ACCEPT, ME.consumed)
	:: else
	fi
}

inline on_accept() {
	if
	:: got.epoch == ME.epoch && ME.state == CALLING ->
		ME.lanes = ME.lanes && got.lanes;
		take_ack();
		send(READY, 0);
		come_up()
	:: got.epoch == ME.epoch && IS_UP(ME) -> send(READY, 0)
	:: else
	fi
}

inline on_piece() {
	if
	:: got.epoch == ME.epoch && ME.state == ANSWERING && !ME.lanes -> come_up()
	:: else
	fi;
	if
#ifdef FAULT_DATAGRAMS_DURING_CALL
	:: ME.state != UP ->
#else
	:: got.epoch == ME.epoch && ME.state == DATAGRAMS ->
#endif
		if
		:: got.type == ACK -> take_ack()
		:: got.type == PIECE && got.count == ME.consumed -> consume(); send(ACK, ME.consumed)
		:: else -> send(ACK, ME.consumed)
		fi
	:: else
	fi
}

inline receive(room) {
	if
	:: got.type == HELLO -> on_hello(room)
	:: got.type == ACCEPT -> on_accept()
	:: got.type == READY && got.epoch == ME.epoch && ME.state == ANSWERING -> come_up()
	:: got.type == PIECE || got.type == ACK -> on_piece()
	:: else
	fi
}

#define FATES_OF(n) \
	:: d_step { ME.coming > n -> copy(got, ME.in[n]); remove(n); receive(1) } \
	:: d_step { ME.coming > n && ME.in[n].type == HELLO -> copy(got, ME.in[n]); remove(n); receive(0) } \
	:: d_step { ME.coming > n && mishaps -> mishaps--; remove(n) } \
	:: d_step { ME.coming > n && mishaps -> mishaps--; copy(got, ME.in[n]); receive(1) }

#ifdef FAULT_ATOMIC_AFTER_ASKING
#define MAY_START_ATOMIC (!ME.agreed)
#else
#define MAY_START_ATOMIC (!ME.evicting)
#endif

active [2] proctype peer()
{
	do
	/* The application and the pool. Either may stop at any point. */
	:: d_step { messages && IS_UP(ME) -> messages--; make(DATA) }
	:: d_step { atomics && ME.extended && !ME.flying && MAY_START_ATOMIC -> atomics--; ME.flying = 1 }
	:: d_step { calls && ME.state == DATAGRAMS -> calls--; call(1) }
	:: d_step { calls && !IS_UP(ME) -> calls--; call(ME.lanes) }
	:: d_step { evictions && ME.state == UP && !ME.evicting && !ME.flying ->
		evictions--; ME.evicting = 1; make(EVICT) }
	:: d_step { messages + atomics + calls + evictions + mishaps ->
		messages = 0; atomics = 0; calls = 0; evictions = 0; mishaps = 0 }

	/* The link. */
	:: d_step { ME.state == DATAGRAMS && ME.unsent < ME.made -> send(PIECE, ME.unsent); ME.unsent++ }
	:: d_step { ME.state == UP && ME.unsent < ME.made -> ME.unsent++; ME.until++ }
	:: d_step { ME.state == UP && ME.agreed -> call(0) }
	:: d_step { atomics && !ME.extended && ME.state == UP && PEER.state == UP && LANES_MEET ->
		ME.extended = 1 }

	/* The adapter. */
	:: d_step { ME.flying && LANES_MEET -> ME.flying = 0 }
	:: d_step { PEER.from < PEER.until && PEER.lane_epoch == ME.epoch && ME.lanes &&
	            ME.state != CALLING ->
		assert(!(PEER.from != ME.consumed && out_of_order));
		PEER.from++;
		consume() }
	FATES_OF(0)
	FATES_OF(1)
	FATES_OF(2)

	/* Timers. Both sides' fire together, or one could be starved for ever. */
	:: timeout && !_pid && (TIMER_RUNS(side[0]) || TIMER_RUNS(side[1])) ->
		d_step { side[0].due = 1; side[1].due = 1 }
	:: d_step { ME.due -> ME.due = 0;
		if
		:: ME.state == CALLING -> send(HELLO, ME.consumed)
		:: ME.state == ANSWERING -> send(ACCEPT, ME.consumed)
		:: ME.state == DATAGRAMS -> ME.unsent = ME.released
		:: else
		fi }
	:: timeout && !TIMER_RUNS(side[0]) && !TIMER_RUNS(side[1]) -> break
	od;
	assert(!((PEER.consumed != ME.made || ME.evicting || ME.flying || ME.state != PEER.state) && deadlock))
}
