/* Draws a run from its seed: the machines, the weather, the faults and each rank's knobs. */
#include <stdio.h>
#include <string.h>

#include "fabric/gpu.h"
#include "workload/workload.h"

static void choose_features(void)
{
	struct sim_run *run = &sim_run;

	run->count = sim_pick(2, 2, 2, 2, 3, 3, 4, SIM_PLAYERS_MAX);
	run->networks = sim_pick(1, 1, 2, 2, 2, 3);
	run->actions = sim_pick(4, 16, 40, 100) * 2 / run->count;
	run->longest = sim_pick(64, 600, 3000, 20000, 50000);
	run->one_sided = sim_one_in(3);
	run->tricky = sim_one_in(3);
	run->last_first = sim_one_in(8);
	run->capped = !run->last_first && sim_one_in(6);
	run->crc = sim_one_in(6);
	run->sleepers = sim_one_in(2);
	run->warms_up = !sim_one_in(4);
	run->outage_limit = 60 * SL_SECOND;
	run->devices = sim_pick(SIM_VERBS_ALONE, SIM_VERBS_ALONE, SIM_VERBS_ALONE, SIM_VERBS_ALONE,
	                        SIM_BOTH_DEVICES, SIM_BOTH_DEVICES, SIM_SHM_ALONE, SIM_SHM_ALONE);
	if (run->tcp && run->devices == SIM_SHM_ALONE)
		run->devices = SIM_VERBS_ALONE;
	if (run->devices == SIM_BOTH_DEVICES && run->count == 2) {
		run->count = 3;
		run->actions = SL_MAX(run->actions * 2 / 3, 1);
	}
	run->calm = sim_one_in(4);
	run->small_pools = sim_one_in(2) && !run->marathon;
	if (run->marathon) {
		run->count = run->networks = 2;
		run->devices = run->marathon == SIM_MARATHON_SHM ? SIM_SHM_ALONE : SIM_VERBS_ALONE;
		run->calm = true;
		run->sleepers = run->crc = false;
	}
	if (run->calm)
		return;
	run->away = sim_one_in(2);
	run->naps = sim_one_in(run->count > 2 ? 2 : 8);
	run->churn = run->naps && run->small_pools && run->count > 2 && sim_one_in(3);
	run->one_sided |= run->churn;
	run->refusals = sim_one_in(5);
	run->pauses = sim_one_in(6);
	/* Only a buffer that gets registered is promised an error, so nothing may turn to copying.
	 */
	run->unmapped = !run->refusals && !run->pauses && !run->crc && sim_one_in(8);
	run->rail_faults = run->devices == SIM_SHM_ALONE ? 0 : sim_pick(0, 0, 1, 2, 4);
	run->kills = sim_one_in(run->devices == SIM_SHM_ALONE || run->pauses ? 3 : 8);
	run->stops = sim_one_in(run->devices == SIM_SHM_ALONE ? 5 : 10);
	run->floods = run->devices != SIM_VERBS_ALONE && sim_one_in(8);
	run->scarce = !run->pauses && sim_one_in(12);
	run->flips = run->crc && sim_one_in(2);
	if (!run->rail_faults && !run->refusals && !run->pauses)
		run->outage_limit = 15 * SL_SECOND;
}

static void choose_weather(void)
{
	struct sim_weather *weather = &sim_fabric.weather;

	/* Some are then held up for a whole lap of the counters. */
	if (sim_run.marathon == SIM_MARATHON_DATAGRAMS)
		weather->datagram_odds = 500;
	if (sim_run.marathon)
		return;
	weather->jitter = sim_pick(0, 1, 4, 50) * SL_MICROSECOND;
	weather->tear_odds = sim_pick(0, 2, 2, 8);
	weather->late_odds = sim_pick(0, 3, 20);
	weather->overlap_odds = sim_pick(0, 2, 10);
	if (sim_run.calm)
		return;
	weather->loss_odds = sim_pick(0, 0, 20, 200);
	weather->datagram_odds = sim_pick(0, 4, 20);
}

static void choose_node(void)
{
	if (sim_run.calm)
		return;
	sim_node.short_queues = sim_one_in(2);
	sim_node.crowd_odds = sim_pick(0, 0, 5);
	sim_node.no_pidfd = sim_one_in(4);
	sim_node.reuses_pids = sim_one_in(2);
	/* With no pidfd, a death shows only in the pid or in the names. */
	if (sim_node.no_pidfd && sim_node.reuses_pids)
		return;
	sim_node.forks = sim_one_in(2);
	sim_node.squats = sim_one_in(2);
}

static const struct sim_profile *choose_profile(const struct sim_profile *like)
{
	const struct sim_profile *profile;

	do
		profile = &sim_profiles[sim_below(sim_profile_count)];
	while (like && profile->infiniband != like->infiniband);
	return profile;
}

static void choose_hosts(void)
{
	const struct sim_profile *usual = choose_profile(NULL);
	/* Where the default partition is limited, the ranks are full members of another. */
	static const uint16_t limited[SIM_PKEY_TABLE] = { 0x7fff, 0, 0x0002, 0x8001 };
	const uint16_t *pkeys = usual->infiniband && sim_one_in(4) ? limited : usual->pkeys;
	unsigned ports = sim_run.networks;
	bool mixed = sim_one_in(4), crossed = sim_one_in(3) && !sim_run.marathon;
	const unsigned sharing_odds[] = { [SIM_VERBS_ALONE] = sim_run.marathon ? 0 : 8,
		                          [SIM_BOTH_DEVICES] = 2,
		                          [SIM_SHM_ALONE] = 1 };

	sim_each_player (player) {
		struct sim_host *host = &sim_run.hosts[player->number];
		bool swapped = crossed && ports > 1 && sim_one_in(2);

		sim_host_init(host, player->number, mixed ? choose_profile(usual) : usual, ports,
		              sim_one_in(4) ? ports : 1);
		memcpy(host->pkeys, pkeys, sizeof(host->pkeys));
		for (unsigned i = 0; i < ports; i++) {
			host->ports[i].network = swapped && i < 2 ? 1 - i : i;
			host->ports[i].latency =
				sim_run.marathon ? 300 : sim_pick(300, 300, 1000, 20000);
		}
		if (player->number && sim_one_in(sharing_odds[sim_run.devices]))
			host = player[-1].rank.process.host;
		sim_rank_init(&player->rank, player->number, host);
		sim_show_boards(&player->rank.process.system);
		player->rank.process.machine = host->number;
	}
}

static void choose_network(void)
{
	unsigned usual = sim_pick(SIM_ETHERNET, SIM_ETHERNET, SIM_IPV6, SIM_ETHERNET | SIM_IPV6);

	sim_run.dead_ends = sim_one_in(4);
	for (unsigned host = 0; host < sim_run.count; host++)
		sim_network.interfaces[host] =
			usual | (sim_one_in(2) ? SIM_DOCKER : 0) |
			(sim_run.dead_ends && sim_one_in(2) ? SIM_DEAD_END : 0);
	sim_network.jitter = sim_pick(0, 4, 50) * SL_MICROSECOND;
	sim_network.short_odds = sim_pick(0, 2, 4, 20);
	sim_network.window = sim_pick(300, 5000, 70000, SL_MIB);
	sim_network.descriptor_limit = sim_run.small_pools && !sim_run.calm ? 16 : 1024;
}

static void choose_tcp(struct sim_player *player)
{
	bool adapter =
		sim_run.tcp == SIM_TCP_BESIDE && (sim_run.needs_first_ports || !sim_one_in(6));

	sim_rank_set(&player->rank, "DEVICES=%s%stcp", player->has_shm ? "shm," : "",
	             adapter ? "verbs," : "");
	if (sim_one_in(4))
		sim_rank_set(&player->rank, "TCP_PORTS=5000-5005");
}

static void choose_sizes(struct sim_player *player)
{
	struct sim_rank *rank = &player->rank;

	player->credits = sim_pick(2, 2, 3, 4, 8, 32, 32);
	player->vbuf_size = sim_pick(512, 512, 1024, 4096);
	player->eager_max = sim_pick(0, 64, 400, 400, 2048, 2048, SIM_EAGER_MAX);
	player->ring_slots = sim_pick(0, 1, 2, 4, 4, 16, 16);
	player->slot_size = sim_pick(64, 128, 256, 1024, 1024);
	sim_rank_set(rank, "CREDITS=%u", player->credits);
	sim_rank_set(rank, "VBUF_SIZE=%zu", player->vbuf_size);
	sim_rank_set(rank, "EAGER_MAX=%zu", player->eager_max);
	sim_rank_set(rank, "RING_SLOTS=%u", player->ring_slots);
	sim_rank_set(rank, "RING_SLOT_SIZE=%zu", player->slot_size);
}

#define SET_NUMBER(name, ...) sim_rank_set(rank, name "=%ju", (uintmax_t)sim_pick(__VA_ARGS__))
#define SET_WORD(name, ...)       \
	sim_rank_set(             \
		rank, name "=%s", \
		(const char *[]){ \
			__VA_ARGS__ }[sim_below(SL_COUNT(((const char *[]){ __VA_ARGS__ })))])

static void choose_knobs(struct sim_rank *rank)
{
	SET_NUMBER("VBUF_MAX", 8, 8, 16, 64, 256);
	SET_NUMBER("UNEXPECTED_MAX", 0, 2000, 1 << 25, 1 << 25);
	SET_NUMBER("RING_PEERS", 1, 2, 32, 32);
	SET_NUMBER("RING_AFTER", 1, 1, 1, 4, 16);
	SET_WORD("RNDV", "auto", "auto", "get", "put", "copy");
	SET_NUMBER("RNDV_CHUNK", 4096, 4096, 8192, 1 << 18);
	SET_NUMBER("REG_CACHE_ENTRIES", 0, 2, 4096);
	SET_NUMBER("REG_CACHE_BYTES", 16384, 1 << 30, 1 << 30);
	SET_WORD("ODP", "off", "off", "on");
	SET_WORD("RELAXED_ORDERING", "off", "off", "on");
	SET_NUMBER("SQ_DEPTH", 4, 4, 5, 16, 128);
	SET_NUMBER("CQ_DEPTH", 16, 16, 17, 256);
	SET_WORD("SRQ_DEPTH", "4", "16", "64", "auto");
	SET_NUMBER("CONNECT_AFTER", 0, 0, 1, 1, sim_run.churn ? 1 : 4, sim_run.churn ? 1 : 16);
	if (sim_run.churn)
		SET_WORD("CONNECTIONS", "1");
	else if (sim_run.small_pools)
		SET_WORD("CONNECTIONS", "0", "1", "1", "1", "2", "auto");
	SET_NUMBER("INLINE_SIZE", 0, 32, 128, 128, 1024);
	SET_NUMBER("QPS_PER_PORT", 1, 1, 1, 2, 4);
	SET_WORD("RAIL_POLICY", "fixed", "round_robin");
	SET_WORD("READS_IN_FLIGHT", "auto", "1", "2");
	SET_NUMBER("ACK_TIMEOUT", 8, 14, 16);
	SET_NUMBER("RETRY_COUNT", 1, 6, 6);
	SET_WORD("SRQ", "on", "on", "on", "off");
}

static void choose_habits(struct sim_player *player)
{
	struct sim_rank *rank = &player->rank;

	if (sim_run.sleepers) {
		player->waiting = sim_pick(SIM_SPINS, SIM_WAITS, SIM_WATCHES_DESCRIPTOR);
		SET_WORD("PROGRESS", "manual", "manual", "thread");
	}
	player->pace_odds = sim_pick(0, 1, 1, 2, 8);
	player->attr = (struct sluice_endpoint_attr){
		.size = sizeof(player->attr),
		.flags = (player->waiting == SIM_SPINS ? 0 : SLUICE_ENDPOINT_WAIT) |
		         (sim_one_in(2) ? SLUICE_ENDPOINT_THREAD_SAFE : 0),
		.usual_ignore = sim_pick(0, 0, 1, 0x100),
	};
	if (sim_run.sleepers && !sim_run.calm && sim_one_in(4))
		SET_WORD("IDLE", "sleep", "yield", "auto");
	player->leaves_early = !sim_run.calm && sim_one_in(12);
	rank->service_lag = sim_pick(1, 50, sim_run.calm ? 200 : 20000) * SL_MICROSECOND;
	rank->audits_service = true;
	rank->process.no_fence = sim_one_in(8);
	rank->process.no_watcher = !sim_run.unmapped && sim_one_in(16);
	/* Buffers start few under a low limit, and so have to grow. */
	if (!sim_run.calm && sim_one_in(2))
		rank->process.reported_lockable = sim_pick(64, 256) * SL_KIB;
}

static void choose_shm(struct sim_player *player)
{
	struct sim_rank *rank = &player->rank;
	struct sim_process *process = &rank->process;

	player->has_shm = true;
	sim_rank_set(rank, "DEVICES=%s", sim_run.devices == SIM_SHM_ALONE ? "shm" : "auto");
	SET_WORD("TUNING", "generic", "zen5", "sapphire_rapids");
	SET_WORD("CMA_MIN", "auto", "0", "0", "4096");
	/* Rings that are widened, and soon. */
	if (player->slot_size >= 256 && player->ring_slots > 1) {
		sim_rank_set(rank, "RING_SLOT_SIZE=auto");
		sim_rank_set(rank, "RING_AFTER=1");
	}
	if (!sim_run.calm && player->waiting == SIM_SPINS && !player->attr.flags && sim_one_in(2)) {
		player->oversubscribed = process->yields_in_vain = true;
		sim_rank_set(rank, "IDLE=auto");
	}
	/* A send from unmapped memory must not turn to copying. */
	if (sim_run.unmapped)
		return;
	SET_WORD("CMA", "on", "on", "on", "on", "on", "off");
	process->no_cross_reads = sim_one_in(10);
	process->no_cross_writes = process->no_cross_reads || sim_one_in(10);
	process->own_pids = !sim_node.no_pidfd && sim_one_in(12);
}

/* Packets must be many, and must flow while one rail is held up. */
static void suit_marathon(struct sim_player *player)
{
	struct sim_rank *rank = &player->rank;
	bool held_up = sim_run.marathon == SIM_MARATHON_ROUND_ROBIN;

	sim_rank_set(rank, "CONNECT_AFTER=0");
	if (sim_run.marathon == SIM_MARATHON_DATAGRAMS)
		sim_rank_set(rank, "CONNECTIONS=0");
	player->credits = 32;
	player->ring_slots = 16;
	sim_rank_set(rank, "CREDITS=%u", player->credits);
	sim_rank_set(rank, "RING_SLOTS=%u", player->ring_slots);
	sim_rank_set(rank, "RAIL_POLICY=%s", held_up && player->number ? "round_robin" : "fixed");
	if (!held_up)
		return;
	sim_rank_set(rank, "ACK_TIMEOUT=18");
	sim_rank_set(rank, "QPS_PER_PORT=1");
}

static void choose_gpu(struct sim_rank *rank)
{
	struct sim_gpu_traits traits = { .dmabuf = sim_one_in(2) };

	traits.peer_memory = sim_one_in(2);
	traits.refusal_odds = sim_pick(0, 0, 4, 20);
	sim_gpu_plug(&rank->process, traits);
	SET_NUMBER("GPU_CACHE", 0, 2, 128);
	SET_NUMBER("GPU_EAGER_MAX", 0, 0, 300, 4096);
}

static void describe(void)
{
	const struct sim_run *run = &sim_run;

	printf("%u ranks, %u networks; calm %d, refusals %d, one-sided %d, pauses %d, away %d, "
	       "rail faults %u, "
	       "kills %d, stops %d, flips %d\n",
	       run->count, run->networks, run->calm, run->refusals, run->one_sided, run->pauses,
	       run->away, run->rail_faults, run->kills, run->stops, run->flips);
	printf("devices %d, TCP %d, marathon %d, floods %d; no pidfd %d, forks %d, squats %d, "
	       "reuses pids "
	       "%d\n",
	       run->devices, run->tcp, run->marathon, run->floods, sim_node.no_pidfd,
	       sim_node.forks, sim_node.squats, sim_node.reuses_pids);
	sim_each_player (player) {
		const struct sim_host *host = player->rank.process.host;

		printf("rank %u on host %u (%s), waiting %d, flags %#jx:", player->number,
		       host->number, host->profile->name, player->waiting,
		       (uintmax_t)player->attr.flags);
		for (unsigned i = 0; i < player->rank.setting_count; i++)
			printf(" %s", player->rank.settings[i] + sizeof("SLUICE"));
		putchar('\n');
	}
}

void sim_choose_scenario(void)
{
	static const char *const atomics[] = { "auto", "cpu", "adapter" };
	unsigned atomics_choice = sim_below(SL_COUNT(atomics));
	bool alike = sim_one_in(2), other_partition = sim_one_in(8), by_put = sim_one_in(2);
	uint64_t knob_seed = sim_random();

	choose_features();
	sim_run.gpus = !sim_run.marathon && !sim_run.unmapped && sim_one_in(4);
	choose_weather();
	choose_node();
	for (unsigned i = 0; i < sim_run.count; i++)
		sim_run.players[i] = (struct sim_player){ .number = i };
	choose_hosts();
	if (sim_run.tcp)
		choose_network();
	sim_fabric.receives_backed = sim_one_in(4) && !sim_run.marathon;
	sim.tallies.every_credit_backed += sim_fabric.receives_backed;
	sim_each_player (player)
		if (player->rank.process.host->profile->atomics == IBV_ATOMIC_NONE ||
		    sim_run.devices != SIM_VERBS_ALONE || sim_run.tcp == SIM_TCP_INSTEAD)
			atomics_choice %= 2;
	sim_run.adapter_atomics = atomics_choice != 1;
	sim_run.needs_first_ports = atomics_choice == 2 && sim_run.one_sided;
	sim_run.scarce &= !sim_run.needs_first_ports;
	sim_each_player (player) {
		struct sim_rank *rank = &player->rank;
		uint64_t random = sim.random;

		sim.random = alike ? knob_seed : sim_next(&knob_seed);
		choose_sizes(player);
		choose_knobs(rank);
		sim.random = random;
		choose_habits(player);
		if (sim_run.devices == SIM_SHM_ALONE ||
		    (sim_run.devices == SIM_BOTH_DEVICES && !sim_one_in(8)))
			choose_shm(player);
		if (sim_run.tcp)
			choose_tcp(player);
		if (sim_run.marathon)
			suit_marathon(player);
		if (sim_run.gpus)
			choose_gpu(rank);
		sim_rank_set(rank, "ATOMICS=%s",
		             atomics[sim_run.tcp && !sim_run.needs_first_ports ? atomics_choice % 2
		                                                               : atomics_choice]);
		sim_rank_set(rank, "CRC=%s", sim_run.crc ? "on" : "off");
		sim_rank_set(rank, "OUTAGE_LIMIT=%jus",
		             (uintmax_t)(sim_run.outage_limit / SL_SECOND));
		sim_rank_set(rank, "CLOSE_TIMEOUT=200s");
		sim_rank_set(rank, "PAUSE_LIMIT=100s");
		if (sim_run.unmapped)
			sim_rank_set(rank, "RNDV=%s", by_put ? "put" : "get");
		if (sim_run.capped)
			SET_NUMBER("UNEXPECTED_MESSAGES", 16, 16, 40);
		if (other_partition && sim_run.hosts[0].pkeys[1] == 0x8001)
			sim_rank_set(rank, "PKEY=0x8001");
		if (sim_fabric.receives_backed) {
			sim_rank_set(rank, "SRQ=off");
			sim_rank_set(rank, "RNR_RETRY=0");
			/* Packets on other lanes would let updates pile up behind a slow one. */
			sim_rank_set(rank, "RAIL_POLICY=fixed");
		}
		if (sim.tracing)
			sim_rank_set(rank, "LOG=debug");
	}
	sim.tallies.shm_alone += sim_run.devices == SIM_SHM_ALONE;
	sim.tallies.shm_and_verbs +=
		sim_run.count > 2 && sim_share_memory(0, 1) && !sim_share_memory(1, 2);
	if (sim.tracing)
		describe();
}
