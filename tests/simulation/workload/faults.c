/* Faults, each of which strikes between two steps that the seed picks.
 *
 * Outages are short enough, even end to end, to be ridden out. Only network 0 suffers for good, and
 * only when there is another, or TCP.
 */
#include "transport/endpoint.h"
#include "workload/workload.h"

#define OUTAGE_MAX (8 * SL_SECOND)
/* A connection times out sooner. */
#define LONGEST_STALL (11 * SL_SECOND)
#define RAIL_FAULTS_MAX 4
#define FLOOD_MAX 2000

struct outage {
	struct sim_timer repair;
	struct sim_port *port;
};

static struct outage outages[RAIL_FAULTS_MAX];
static unsigned outage_count;
static uint64_t last_activity;
/* Steps to go until each kind of fault; 0 for never. */
static unsigned until_rail_fault, until_kill, until_stop, until_flood;

static unsigned some_steps(void)
{
	/* Shared memory takes fewer steps for the same traffic. */
	return 1 +
	       sim_below(sim_pick(10, 60, 200, 600) / (sim_run.devices == SIM_SHM_ALONE ? 3 : 1));
}

static struct sim_player *some_player(void)
{
	return &sim_run.players[sim_below(sim_run.count)];
}

/* Pauses are short, and chance alone would seldom hit one. */
static struct sim_player *some_victim(void)
{
	sim_each_player (player)
		if (player->paused)
			return player;
	return some_player();
}

static void repair(struct sim_timer *timer)
{
	struct sim_port *port = SL_OWNER(timer, struct outage, repair)->port;

	sim_trace("host %lu network %lu is repaired", port->adapter->host->number, port->network);
	port->mute = false;
	sim_port_set_down(port, false);
}

static void begin_outage(struct sim_port *port, bool for_good)
{
	struct outage *outage = &outages[outage_count];

	if (sim_one_in(2)) {
		sim_port_set_down(port, true);
	} else {
		sim_tally(port_mute);
		sim_trace("host %lu network %lu goes mute", port->adapter->host->number,
		          port->network);
		port->mute = true;
	}
	*outage = (struct outage){ { .fire = repair, .hardware = true }, port };
	if (!for_good)
		sim_timer_set(&outage->repair,
		              sim_one_in(2) ? sim_below(OUTAGE_MAX) : sim_spread(OUTAGE_MAX));
}

static void strike_tcp(const struct sim_process *process)
{
	if (sim_one_in(2))
		sim_network_break(process);
	else
		sim_network_stall(process->host->number,
		                  sim_one_in(3) ? LONGEST_STALL : sim_spread(LONGEST_STALL));
}

static void strike_rail(void)
{
	struct sim_process *process = &some_player()->rank.process;
	struct sim_port *port = &process->host->ports[sim_below(sim_run.networks)];
	bool for_good = (sim_run.networks > 1 || sim_run.tcp) && port->network == 0 &&
	                !sim_run.needs_first_ports && sim_one_in(2);

	sim.tallies.every_rail_lost +=
		for_good && sim_run.networks == 1 && sim_run.tcp == SIM_TCP_BESIDE;
	if (sim_run.tcp == SIM_TCP_INSTEAD || (sim_run.tcp && sim_one_in(4)))
		strike_tcp(process);
	else if (for_good && sim_one_in(3))
		sim_port_readdress(port);
	else if (for_good && port->adapter->port_count == 1 && !sim_run.pauses && sim_one_in(2))
		sim_adapter_fail(port->adapter);
	else if (sim_one_in(3))
		sim_break_queue_pair(process);
	else
		begin_outage(port, for_good);
	if (++outage_count < sim_run.rail_faults)
		until_rail_fault = some_steps();
}

static void kill_player(struct sim_player *player)
{
	if (player->state == SIM_GONE)
		return;
	sim.tallies.killed_while_paused += player->paused;
	sim_tally(peer_killed);
	sim.tallies.shm_peer_killed += sim_has_neighbour(player);
	sim_rank_kill(&player->rank);
	sim_task_free(player->task);
	player->killed = true;
	player->abandoned = sim_run.phase == SIM_PLAY;
	/* One that has said goodbye is not mourned. */
	sim_run.victim = player->state == SIM_CLOSING ? NULL : player;
	player->state = SIM_GONE;
	sim_progress();
	sim_poke_all();
}

static bool has_lanes_to_all(const struct sim_player *player)
{
	const struct sl_link *link = player->rank.endpoint ? &player->rank.endpoint->link : NULL;

	for (uint32_t i = 0; link && i < link->table.count; i++) {
		const struct sl_peer *peer = link->table.peers[i];

		if (!peer || !(peer->self || (peer->up && sl_peer_first_path(peer))))
			return false;
	}
	return link;
}

/* For longer than the outage limit: a peer whose adapter answers is not dead. One without lanes has
 * nothing to show for itself, so then the stop is short. */
static void stop_player(struct sim_player *player)
{
	uint64_t duration = 2 * sim_run.outage_limit;

	sim_each_player (other)
		if (other != player && !(sim_run.streams[other->number][player->number].received &&
		                         sim_run.streams[player->number][other->number].received))
			duration = 3 * SL_SECOND;
	sim_each_player (other)
		if (!has_lanes_to_all(other))
			duration = 3 * SL_SECOND;
	if (sim_run.rail_faults || sim_run.pauses || sim_run.refusals || sim_run.one_sided ||
	    sim_run.small_pools)
		duration = 3 * SL_SECOND;
	sim_tally(peer_stopped);
	sim.tallies.shm_peer_stopped += sim_has_neighbour(player);
	sim_trace("rank %lu is stopped for %lu s", player->number, duration / SL_SECOND);
	player->rank.process.stopped_until = sim.now + duration;
}

void sim_faults_begin(void)
{
	outage_count = 0;
	last_activity = 0;
	for (unsigned i = 0; sim_run.scarce && i < sim_run.count; i++)
		sim_run.hosts[i].adapters[0].max_qp =
			sim_run.hosts[i].adapters[0].queue_pairs + sim_below(4);
	until_rail_fault = sim_run.rail_faults ? some_steps() : 0;
	until_kill = sim_run.kills ? some_steps() : 0;
	until_stop = sim_run.stops ? some_steps() : 0;
	until_flood = sim_run.floods ? some_steps() : 0;
}

void sim_faults_step(void)
{
	uint64_t activity = sim_run.transfers + sim_run.probes + sim_run.handshakes +
	                    sim_run.extensions + sim_run.writes;

	if (!until_rail_fault && !until_kill && !until_stop && !until_flood)
		return;
	/* Most steps are idle polls and timers, and would draw the faults away from the traffic. */
	if (activity == last_activity && !sim_one_in(8))
		return;
	last_activity = activity;
	if (until_rail_fault && !--until_rail_fault)
		strike_rail();
	if (until_kill && !--until_kill)
		kill_player(some_victim());
	if (until_stop && !--until_stop)
		stop_player(some_player());
	if (until_flood && !--until_flood)
		sim_node_flood(&some_player()->rank.process, 1 + sim_spread(FLOOD_MAX));
}

void sim_faults_end(void)
{
	until_rail_fault = until_kill = until_stop = until_flood = 0;
	memset(sim_network.stalled_until, 0, sizeof(sim_network.stalled_until));
	for (struct outage *outage = outages; outage < outages + outage_count; outage++) {
		if (outage->repair.slot) {
			sim_timer_cancel(&outage->repair);
			repair(&outage->repair);
		}
	}
}
