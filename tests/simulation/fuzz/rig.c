#include "rig.h"

#include <stdio.h>
#include <stdlib.h>

#include "../../runner/isolated.h"
#include "rank.h"
#include "world/task.h"

struct rig rig;

static struct sim_host hosts[2];
static struct sim_rank ranks[2];
/* Linux, but with the simulator's clock and with no threads. */
static struct sl_system systems[2];

static void note_line(enum fuzz_side side, const char *line)
{
	if (side == VICTIM && getenv("FUZZ_LOG"))
		puts(line);
	rig.complaints += side == VICTIM && strstr(line, "error");
}

static void log_on_fabric(struct sim_process *process, const char *line)
{
	note_line(process->number, line);
}

static void log_on_shm(const struct sl_system *system, const char *line)
{
	note_line(system == &systems[LIAR], line);
}

static int wait_on_shm(const struct sl_system *system, int poller, uint64_t *tokens, int capacity,
                       uint64_t timeout)
{
	sim.now += timeout ? SL_SECOND : 0;
	return sl_linux.poller_wait(system, poller, tokens, capacity, 0);
}

static int start_no_thread(const struct sl_system *system, void *(*run)(void *), void *argument,
                           void **thread)
{
	(void)system;
	(void)run;
	*thread = argument;
	return 0;
}

static int fence_nothing(const struct sl_system *system)
{
	(void)system;
	return 0;
}

static void choose_settings(struct sim_rank *rank, unsigned options)
{
	static const char *const protocols[] = { "auto", "get", "put", "copy" };
	/* Within one process, a cross-memory copy to a false address would hit the victim. */
	static const char *const always[] = {
		"CMA=off",       "VBUF_SIZE=512", "VBUF_MAX=16",     "EAGER_MAX=1500",
		"RNDV_CHUNK=4K", "RING_AFTER=1",  "RING_PEERS=1",    "RING_SLOT_SIZE=256",
		"SRQ_DEPTH=16",  "CQ_DEPTH=16",   "CLOSE_TIMEOUT=0",
	};

	for (size_t i = 0; i < SL_COUNT(always); i++)
		sim_rank_set(rank, "%s", always[i]);
	sim_rank_set(rank, "DEVICES=%s", rig.on_shm ? "shm" : rig.on_tcp ? "tcp" : "verbs");
	sim_rank_set(rank, "RNDV=%s", protocols[options & FUZZ_RNDV]);
	sim_rank_set(rank, "RING_SLOTS=%d", options & FUZZ_RING ? 4 : 0);
	sim_rank_set(rank, "CRC=%s", options & FUZZ_CRC ? "on" : "off");
	sim_rank_set(rank, "RAIL_POLICY=%s", options & FUZZ_TWO_RAILS ? "round_robin" : "fixed");
	sim_rank_set(rank, "CREDITS=%d", options & FUZZ_STARVED ? 2 : 8);
	sim_rank_set(rank, "SQ_DEPTH=%d", options & FUZZ_STARVED ? 4 : 16);
	sim_rank_set(rank, "UNEXPECTED_MAX=%s", options & FUZZ_LOW_CAP ? "1K" : "1M");
}

static int open_on_shm(enum fuzz_side side, const struct sluice_endpoint_attr *attr)
{
	const struct sl_system *simulated = &ranks[side].process.system;
	const char *settings[SIM_SETTINGS_MAX] = { NULL };
	struct sl_system *system = &systems[side];
	struct sim_rank *rank = &ranks[side];

	*system = sl_linux;
	isolate(system);
	system->now = simulated->now;
	system->join_thread = simulated->join_thread;
	system->start_thread = start_no_thread;
	system->fence_threads = fence_nothing;
	system->log = log_on_shm;
	system->poller_wait = wait_on_shm;
	for (unsigned i = 0; i < rank->setting_count; i++)
		settings[i] = rank->settings[i];
	return sl_context_open(system, settings, &rank->context) ||
	       sluice_endpoint_open(rank->context, attr, &rank->endpoint);
}

void rig_open(unsigned device, unsigned options)
{
	struct sluice_endpoint_attr attr = { .size = sizeof(attr),
		                             .flags = options & FUZZ_SLEEPER ? SLUICE_ENDPOINT_WAIT
		                                                             : 0 };
	char address[SLUICE_ADDRESS_SIZE];

	rig = (struct rig){ .on_shm = device == FUZZ_SHM, .on_tcp = device == FUZZ_TCP };
	sim_fabric_reset();
	sim_network_reset();
	sim_network.interfaces[VICTIM] = sim_network.interfaces[LIAR] = SIM_ETHERNET;
	sim_network.short_odds = options & FUZZ_TWO_RAILS ? 3 : 0;
	sim_begin(1);
	for (unsigned side = 0; side < 2; side++) {
		struct sim_rank *rank = &ranks[side];

		sim_host_init(&hosts[side], side, &sim_profiles[device % sim_profile_count],
		              options & FUZZ_TWO_RAILS ? 2 : 1, 1);
		sim_rank_init(rank, side, &hosts[side]);
		rank->process.on_log = log_on_fabric;
		choose_settings(rank, options);
		sim_rank_set(rank, "CONNECT_AFTER=%d", device == FUZZ_EARNING ? 3 : 0);
		sim_rank_set(rank, "CONNECTIONS=%d",
		             device < FUZZ_DATAGRAMS || device >= FUZZ_EARNING);
		rig_enter(side);
		sim_require(!(rig.on_shm ? open_on_shm(side, &attr) : sim_rank_open(rank, &attr)),
		            "cannot open an endpoint");
		rig.contexts[side] = rank->context;
		rig.endpoints[side] = rank->endpoint;
	}
	for (unsigned side = 0; side < 2; side++) {
		sluice_endpoint_address(rig_enter(!side), address);
		sim_require(!sluice_peer_add(rig_enter(side), address, &rig.peers[side]),
		            "cannot add a peer");
	}
}

void rig_close(void)
{
	for (unsigned side = 0; side < 2; side++) {
		rig_enter(side);
		sim_rank_close_endpoint(&ranks[side]);
		sim_rank_close_context(&ranks[side]);
	}
}

sluice_endpoint *rig_enter(enum fuzz_side side)
{
	sim.process = &ranks[side].process;
	return rig.endpoints[side];
}

void rig_pass_time(uint64_t duration)
{
	sim_sleep(duration);
	for (unsigned side = 0; rig.on_shm && side < 2; side++)
		sl_service_step(rig.contexts[side], 0);
}

void rig_break(enum fuzz_side side)
{
	rig_enter(side);
	if (rig.on_tcp)
		sim_network_break(sim.process);
	else
		sim_break_queue_pair(sim.process);
}
