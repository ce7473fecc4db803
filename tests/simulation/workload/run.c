/* Directs a run through its phases, and judges it. */
#include <stdio.h>
#include <string.h>

#include "workload/workload.h"

/* How long a run may stand still. In a calm one, only a lost wake-up or a lost update could make
 * anything wait for one of the engine's timers. */
#define TIMEOUT (400 * SL_SECOND)
#define CALM_TIMEOUT (50 * SL_MILLISECOND)
#define STEPS_MAX 5000000
#define SETTLING_TIME (4 * SL_SECOND)
#define SILENCE (6 * SL_SECOND)
/* Prime to the number of kinds, so that a thorough series has each. */
#define MARATHON_EVERY 499
#define TCP_EVERY 4

struct sim_run sim_run;
struct sl_stats sim_statistics;

static unsigned steps;

unsigned sim_progress(void)
{
	sim_run.last_progress = sim.now;
	return ++sim_run.tick;
}

static bool has_left(const struct sim_player *player)
{
	return player->killed || (player->leaves_early && player->state >= SIM_CLOSING);
}

static bool damaged(unsigned a, unsigned b)
{
	return sim_run.streams[a][b].damaged || sim_run.streams[b][a].damaged;
}

bool sim_severed(unsigned a, unsigned b)
{
	return has_left(&sim_run.players[a]) || has_left(&sim_run.players[b]) || damaged(a, b);
}

bool sim_guaranteed(unsigned from, unsigned to)
{
	return !sim_run.players[from].abandoned && !has_left(&sim_run.players[to]) &&
	       !damaged(from, to);
}

bool sim_share_memory(unsigned a, unsigned b)
{
	const struct sim_player *first = &sim_run.players[a], *second = &sim_run.players[b];

	return a != b && first->has_shm && second->has_shm &&
	       first->rank.process.machine == second->rank.process.machine;
}

bool sim_has_neighbour(const struct sim_player *player)
{
	sim_each_player (other)
		if (sim_share_memory(player->number, other->number) &&
		    sim_run.streams[other->number][player->number].received)
			return true;
	return false;
}

static void list_pending(const struct sl_list *list)
{
	unsigned shown = 0;

	sl_list_each (node, list) {
		const struct sim_operation *operation =
			SL_OWNER(node, struct sim_operation, pending);

		if (++shown > 4)
			break;
		fprintf(stderr,
		        operation->peer == SIM_ANYONE ? " %s %u (any);" : " %s %u (rank %u);",
		        operation->what, operation->number, operation->peer);
	}
}

static void explain(void)
{
	static const char *const states[] = { "opening", "playing", "draining", "closing", "gone" };

	sim_each_player (player) {
		fprintf(stderr, "  rank %u is %s:", player->number,
		        player->killed ? "dead" : states[player->state]);
		sim_each_player (from) {
			const struct sim_stream *stream =
				&sim_run.streams[from->number][player->number];

			if (stream->received != stream->sent)
				fprintf(stderr, " has %u of %u from rank %u;", stream->received,
				        stream->sent, from->number);
		}
		list_pending(&player->sends);
		list_pending(&player->receives);
		fputc('\n', stderr);
	}
}

static bool all_open(void)
{
	sim_each_player (player)
		if (player->state == SIM_OPENING)
			return false;
	return true;
}

static bool is_satisfied(const struct sim_player *player)
{
	if (player->state != SIM_DRAINING)
		return player->state == SIM_GONE;
	if (!sl_list_empty(&player->sends) || !player->sends_counted || player->mourning_since ||
	    !sim_puts_announced(player))
		return false;
	sim_each_player (from) {
		const struct sim_stream *stream = &sim_run.streams[from->number][player->number];

		if (stream->received < stream->sent && sim_guaranteed(from->number, player->number))
			return false;
	}
	return true;
}

static bool all_satisfied(void)
{
	sim_each_player (player)
		if (!is_satisfied(player))
			return false;
	return true;
}

static bool all_gone(void)
{
	sim_each_player (player)
		if (player->state != SIM_GONE)
			return false;
	return true;
}

static bool step(uint64_t deadline)
{
	sim_require(++steps < STEPS_MAX, "livelock: the run has taken %u steps", steps);
	return sim_step(deadline);
}

static void await(bool (*done)(void), uint64_t timeout, const char *what)
{
	sim_progress();
	while (!done()) {
		sim_require(step(sim_run.last_progress + timeout),
		            "deadlock: %s has stood still for %g s", what,
		            (double)timeout / SL_SECOND);
		sim_faults_step();
	}
}

static void let_pass(uint64_t duration)
{
	for (uint64_t end = sim.now + duration; step(end);)
		continue;
}

static void check_silence(void)
{
	unsigned most, most_probes;

	/* Whoever has left is sought until the outage limit. */
	sim_each_player (player)
		if (player->state != SIM_DRAINING)
			return;
	let_pass(SETTLING_TIME * (sim_run.calm ? 1 : 4));
	sim_run.transfers = sim_run.probes = sim_run.handshakes = sim_run.extensions = 0;
	let_pass(SILENCE);
	/* After trouble, a missing rail is sought, and taken up with one more handshake. The new
	 * connection then adds its one-sided lanes with another. */
	most = sim_run.calm ? 0 : 4 * sim_run.count * sim_run.count;
	/* A peer that is awaited and has no lanes is asked for an echo on each rail, every 2 s. */
	most_probes = sim_run.small_pools || sim_run.marathon == SIM_MARATHON_DATAGRAMS
	                      ? 4 * 2 * sim_run.networks * sim_run.count * (sim_run.count - 1)
	                      : 0;
	sim_require(!sim_run.transfers && (!sim_run.calm || sim_run.probes <= most_probes) &&
	                    sim_run.handshakes <= most && sim_run.extensions <= most,
	            "a quiet system made %ju transfers, %ju probes and %ju handshakes",
	            (uintmax_t)sim_run.transfers, (uintmax_t)sim_run.probes,
	            (uintmax_t)(sim_run.handshakes + sim_run.extensions));
	sim_tally(went_silent);
}

static void begin(uint64_t seed, bool marathon)
{
	sim_fabric_reset();
	sim_node_reset();
	sim_network_reset();
	sim_begin(seed);
	sim_memory_reset();
	memset(&sim_run, 0, sizeof(sim_run));
	steps = 0;
	if (marathon || seed % MARATHON_EVERY == MARATHON_EVERY - 1) {
		sim_run.marathon = SIM_MARATHON_SHM + seed % SIM_MARATHON_KINDS;
		sim_marathon_reset();
	} else if (seed % TCP_EVERY == 0) {
		sim_run.tcp = seed / TCP_EVERY % 2 ? SIM_TCP_INSTEAD : SIM_TCP_BESIDE;
	}
	sim_choose_scenario();
	sim_watch_wire();
	sim_each_player (player) {
		sim_each_player (to)
			sl_list_init(&sim_run.streams[player->number][to->number].messages);
		sl_list_init(&player->sends);
		sl_list_init(&player->receives);
		sl_list_init(&player->history);
		player->task = sim_task_start(&player->rank.process, sim_play, player, 0);
	}
	sim.explain = explain;
}

void sim_run_seed(uint64_t seed, bool marathon)
{
	begin(seed, marathon);
	await(all_open, TIMEOUT, "opening");
	sim_run.phase = SIM_PLAY;
	sim_faults_begin();
	sim_poke_all();
	await(all_satisfied,
	      sim_run.calm && !sim_run.marathon && !sim_run.dead_ends ? CALM_TIMEOUT : TIMEOUT,
	      "the traffic");
	if (!sim_run.flips && sim_one_in(4)) {
		sim_faults_end();
		check_silence();
	}
	sim_run.phase = SIM_CLOSE;
	sim_poke_all();
	await(all_gone, TIMEOUT, "closing");
	sim_faults_end();
	sim.explain = NULL;
	sim_each_player (player) {
		if (!player->killed)
			sim_task_free(player->task);
		sim_check_matching(player);
		sim_check_windows(player);
	}
	sim_check_buffers();
	sim.tallies.bit_flip_caught += sim_run.flip_reported;
	sim_fabric_reset();
}
