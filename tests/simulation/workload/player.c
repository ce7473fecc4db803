/* A player's dealings with its endpoint: opening, peers, polling, waiting, pausing and closing. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "transport/endpoint.h"
#include "workload/workload.h"

/* More empty polls than the engine makes before it yields or sleeps. */
#define POLLS_TO_SLEEP 4400

void sim_operation_init(struct sim_operation *operation, const char *what, unsigned peer)
{
	operation->what = what;
	operation->number = sim_progress();
	operation->peer = peer;
	sl_list_init(&operation->pending);
}

static bool may_fail(const struct sim_player *player, unsigned peer, int error)
{
	/* Nobody can be told to wait for a message to oneself, and a jam takes seconds. */
	if (error == -ENOBUFS)
		return sim_run.capped && (peer == player->number || !sim_run.calm);
	if (error != -EPIPE && error != -ECONNRESET && error != -EHOSTUNREACH &&
	    !(sim_run.flips && (error == -EBADMSG || error == -EPROTO)))
		return false;
	sim_each_player (other) {
		/* Once all is delivered the peers close, and their farewells may be lost. */
		if ((peer == SIM_ANYONE || peer == other->number) &&
		    (sim_severed(player->number, other->number) ||
		     ((error == -EPIPE || !sim_run.calm) && other->state >= SIM_CLOSING)))
			return true;
	}
	return false;
}

bool sim_succeeded(struct sim_player *player, const struct sim_operation *operation, int status)
{
	sim_require(!status || may_fail(player, operation->peer, status),
	            "rank %u: %s %u failed without cause: %s", player->number, operation->what,
	            operation->number, strerror(-status));
	return !status;
}

bool sim_accepted(struct sim_player *player, const struct sim_operation *operation, int result)
{
	sim_rank_audit(&player->rank);
	if (result)
		sim_trace("rank %lu: operation %lu is refused, error %lu", player->number,
		          operation->number, -result);
	if (result != -ENOMEM || !sim_run.refusals)
		return sim_succeeded(player, operation, result);
	sim_tally(call_refused);
	return false;
}

sluice_peer sim_peer(struct sim_player *player, unsigned number)
{
	const struct sim_player *other;

	if (number == SIM_ANYONE)
		return SLUICE_ANY_PEER;
	other = &sim_run.players[number];
	while (player->peers[number].version != other->address_version) {
		sluice_peer index;
		int error = sluice_peer_add(player->rank.endpoint, other->address, &index);

		if (error == -ENOMEM && sim_run.refusals)
			continue;
		sim_require(!error, "rank %u cannot add rank %u: %s", player->number, number,
		            strerror(-error));
		sim_require(!player->peers[number].version || index == player->peers[number].index,
		            "a new address changed a peer's index");
		player->peers[number].index = index;
		player->peers[number].version = other->address_version;
	}
	return player->peers[number].index;
}

unsigned sim_peer_number(struct sim_player *player, sluice_peer peer)
{
	sim_each_player (other)
		if (player->peers[other->number].version &&
		    player->peers[other->number].index == peer)
			return other->number;
	/* It made contact before it was added. */
	sim_each_player (other)
		if (sim_peer(player, other->number) == peer)
			return other->number;
	sim_fail("rank %u has a completion from peer %u, which is nobody", player->number, peer);
}

static void apply_new_addresses(struct sim_player *player)
{
	sim_each_player (other)
		if (other->address_version > 1)
			sim_peer(player, other->number);
}

int sim_poll(struct sim_player *player)
{
	struct sluice_completion completions[8];
	int count;

	if (sim_run.pauses)
		apply_new_addresses(player);
	count = sluice_poll(player->rank.endpoint, completions, sim_pick(1, 3, 8, 8),
	                    sizeof(completions[0]));
	sim_require(count >= 0, "rank %u cannot poll: %s", player->number, strerror(-count));
	sim_rank_audit(&player->rank);
	sim.tallies.peer_rested += player->rank.endpoint->link.table.count &&
	                           player->rank.endpoint->link.table.resting[0];
	for (const struct sluice_completion *completion = completions;
	     completion < completions + count; completion++) {
		struct sim_operation *operation = completion->context;

		if (completion->flags & SLUICE_REMOTE_WRITE) {
			sim_put_landed(player, completion);
		} else if (operation) {
			sim_trace("rank %lu: operation %lu completes with %lu bytes, error %lu",
			          player->number, operation->number, completion->length,
			          -completion->status);
			sim_progress();
			operation->complete(player, operation, completion);
		}
	}
	return count;
}

static void wait_for_completion(struct sim_player *player, uint64_t limit)
{
	int result;

	/* Only a thread-safe endpoint can be woken from outside. */
	if (!(player->attr.flags & SLUICE_ENDPOINT_THREAD_SAFE))
		limit = SL_MIN(limit, SL_MILLISECOND + (sim.now - sim_run.last_progress) / 2);
	result = sluice_wait(player->rank.endpoint,
	                     limit == SL_NEVER ? -1 : (int)(limit / SL_MILLISECOND));
	sim_require(!result || (result == -ETIMEDOUT && limit != SL_NEVER),
	            "rank %u cannot wait: %s", player->number, strerror(-result));
}

static void wait_for_descriptor(struct sim_player *player, uint64_t limit)
{
	const struct sl_system *system = &player->rank.process.system;
	int result = sluice_arm(player->rank.endpoint);
	uint64_t tokens[2];

	sim_require(!result || result == -EAGAIN, "rank %u cannot arm: %s", player->number,
	            strerror(-result));
	if (result)
		sim_idle(&player->rank.process, SL_MIN(limit, SL_SECOND));
	else
		system->poller_wait(system, player->poller, tokens, SL_COUNT(tokens), limit);
	system->eventfd_clear(system, player->eventfd);
}

/* These polls take no completion and no virtual time, so they are kept to when traffic is near. */
static bool spin_until_sleep(struct sim_player *player)
{
	uint64_t start = sim.now;

	if (sim.now - sim_run.last_progress > 10 * SL_MILLISECOND || !sim_one_in(4))
		return false;
	for (unsigned polls = 0; polls < POLLS_TO_SLEEP && sim.now == start; polls++)
		sluice_poll(player->rank.endpoint, NULL, 0, sizeof(struct sluice_completion));
	return sim_poll(player) || player->poked;
}

void sim_advance(struct sim_player *player, uint64_t limit)
{
	if (sim_poll(player) || player->poked ||
	    (player->oversubscribed && spin_until_sleep(player))) {
		player->poked = false;
		sim_stir(&player->rank.process);
		sim_block(sim_spread(500));
		return;
	}
	sim.tallies.slept += player->waiting != SIM_SPINS;
	player->asleep = true;
	if (player->waiting == SIM_WAITS)
		wait_for_completion(player, limit);
	else if (player->waiting == SIM_WATCHES_DESCRIPTOR)
		wait_for_descriptor(player, limit);
	else
		sim_idle(&player->rank.process, SL_MIN(limit, SL_SECOND));
	player->asleep = false;
}

void sim_poke(struct sim_player *player)
{
	struct sim_process *process = &player->rank.process, *outer = sim.process;
	unsigned odds = process->refusal_odds;

	if (player->state >= SIM_CLOSING)
		return;
	player->poked = true;
	sim_stir(process);
	if (player->asleep && player->waiting == SIM_WATCHES_DESCRIPTOR) {
		process->system.eventfd_signal(&process->system, player->eventfd);
	} else if (player->asleep && player->waiting == SIM_WAITS &&
	           player->attr.flags & SLUICE_ENDPOINT_THREAD_SAFE) {
		struct sluice_completion nothing = { 0 };

		sim.process = process;
		process->refusal_odds = 0;
		sim_require(
			!sluice_post_completion(player->rank.endpoint, &nothing, sizeof(nothing)),
			"rank %u cannot post a completion", player->number);
		process->refusal_odds = odds;
		sim_rank_show_writes(&player->rank);
		sim.process = outer;
	}
}

void sim_poke_all(void)
{
	sim_each_player (player)
		sim_poke(player);
}

/* Shared memory connects only once, so a refusal then is the end of the peer. */
static void note_refused_connection(const struct sim_player *player, const char *line)
{
	const struct sl_link *link =
		&SL_OWNER(player->rank.context->endpoints.next, sluice_endpoint, in_context)->link;

	sl_list_each (node, &link->contacted) {
		const struct sl_peer *peer = SL_OWNER(node, struct sl_peer, contacted);
		char words[SL_NAME_SIZE + 64];

		snprintf(words, sizeof(words), "lost peer %s on shared memory", peer->name);
		sim_each_player (other)
			if (other->endpoint_id == peer->contact.endpoint && strstr(line, words))
				sim_run.streams[player->number][other->number].damaged = true;
	}
	sim_tally(shm_connect_refused);
}

static void judge_log(struct sim_process *process, const char *line)
{
	bool troubled = sim_run.refusals || sim_run.rail_faults || sim_run.pauses ||
	                sim_run.unmapped || (sim_run.phase == SIM_CLOSE && !sim_run.calm);

	sim.tallies.sender_throttled += strstr(line, "wait at their sender") != NULL;
	if (!strstr(line, "] error: ") ||
	    (!sim_run.calm && strstr(line, "SLUICE_UNEXPECTED_MESSAGES")))
		return;
	if (sim_run.refusals && strstr(line, "shared memory: cannot connect"))
		note_refused_connection(&sim_run.players[process->number], line);
	sim_each_player (other)
		troubled |= sim_severed(process->number, other->number);
	sim_require(troubled, "an error is logged without cause: %s", line);
	sim_run.flip_reported |= strstr(line, "CRC") != NULL;
}

static void publish_address(struct sim_player *player)
{
	sim_require(!sluice_endpoint_address(player->rank.endpoint, player->address),
	            "rank %u has no address", player->number);
	player->address_version++;
}

static void set_refusals(struct sim_process *process, unsigned odds)
{
	process->refusal_odds = sim_run.refusals ? odds : 0;
	process->registration_odds = sim_run.refusals && odds ? sim_pick(0, 2, 10) : 0;
}

void sim_player_open(struct sim_player *player)
{
	struct sim_process *process = &player->rank.process;
	const struct sl_system *system = &process->system;
	int error;

	process->on_log = judge_log;
	/* A rank that opens with a port missing would break the scenario, so a refusal here must
	 * either fail the call or be seen through to a close. */
	if (sim_run.refusals) {
		set_refusals(process, sim_pick(10, 40, 100));
		if (sim_rank_open(&player->rank, &player->attr)) {
			sim_tally(open_refused);
		} else {
			sim_rank_close_endpoint(&player->rank);
			sim_rank_close_context(&player->rank);
		}
		set_refusals(process, 0);
	}
	error = sim_rank_open(&player->rank, &player->attr);
	sim_require(!error, "rank %u cannot open: %s", player->number, strerror(-error));
	player->endpoint_id = player->rank.endpoint->link.endpoint;
	if (player->waiting == SIM_WATCHES_DESCRIPTOR) {
		player->poller = system->poller_open(system);
		player->eventfd = system->eventfd_open(system);
		system->poller_add(system, player->poller, player->eventfd, 0, false);
		system->poller_add(system, player->poller, sluice_wait_fd(player->rank.endpoint), 1,
		                   false);
	}
	publish_address(player);
	if (sim_run.one_sided)
		sim_windows_open(player);
	set_refusals(process, sim_pick(8, 30, 200));
	/* A shortage that lasted would rightly end in an outage. */
	process->refusals_end = sim.now + 5 * SL_SECOND;
}

void sim_player_pause(struct sim_player *player)
{
	struct sim_process *process = &player->rank.process;
	unsigned odds = process->refusal_odds;
	int error;

	sim_trace("rank %lu pauses", player->number);
	player->paused = true;
	error = sluice_pause(player->rank.context, (int)sim_pick(0, 1, 1000));
	sim_require(!error || error == -ETIMEDOUT, "rank %u cannot pause: %s", player->number,
	            strerror(-error));
	for (unsigned sends = sim_below(3); sends; sends--)
		sim_send(player, sim_below(sim_run.count), sim_some_tag(),
		         sim_message_length(player), 0);
	sim_sleep(sim_spread(2 * SL_SECOND));
	sim_poll(player);
	sim_fabric_check_released(process);
	sim_trace("rank %lu resumes", player->number);
	for (unsigned tries = 0; (error = sluice_resume(player->rank.context)); tries++) {
		sim_require((sim_run.refusals || sim_run.rail_faults) && tries < 100,
		            "rank %u cannot resume: %s", player->number, strerror(-error));
		sim_fabric_check_released(process);
		set_refusals(process, 0);
		sim_sleep(SL_SECOND / 2);
	}
	set_refusals(process, odds);
	player->paused = false;
	sim_tally(paused);
	publish_address(player);
	sim_poke_all();
}

static void add_statistics(sluice_endpoint *endpoint)
{
	uint64_t value;

#define ADD(name)                                       \
	if (!sluice_statistic(endpoint, #name, &value)) \
		sim_statistics.name += value;
	SL_STATISTICS(ADD)
#undef ADD
	if (sim_run.devices == SIM_SHM_ALONE && !sluice_statistic(endpoint, "rndv_copy", &value))
		sim.tallies.shm_pipeline += value;
}

void sim_player_close(struct sim_player *player)
{
	const struct sl_system *system = &player->rank.process.system;
	bool excused = false, out_of_date = false, unheard = false;
	int error;

	sim_trace("rank %lu closes", player->number);
	player->state = SIM_CLOSING;
	add_statistics(player->rank.endpoint);
	if (player->waiting == SIM_WATCHES_DESCRIPTOR) {
		system->close(system, player->poller);
		system->close(system, player->eventfd);
	}
	error = sim_rank_close_endpoint(&player->rank);
	sim_trace("rank %lu has closed, error %lu", player->number, -error);
	sim_each_player (other) {
		excused |= other != player && !sim_guaranteed(player->number, other->number);
		/* An outage may swallow a peer's last acknowledgement and all its farewells. */
		unheard |= sim_run.rail_faults && other->state == SIM_GONE;
		/* And a peer may be stopped between closing its lanes and saying so. */
		unheard |=
			other->state == SIM_CLOSING && other->rank.process.stopped_until > sim.now;
		/* A closing endpoint cannot be told the address of a peer that has resumed. */
		out_of_date |= other->paused ||
		               (other->address_version > 1 &&
		                player->peers[other->number].version < other->address_version);
	}
	sim_require(!error || excused || (error == -ETIMEDOUT && out_of_date) ||
	                    (error == -ECONNRESET && (unheard || out_of_date)),
	            "rank %u cannot close: %s", player->number, strerror(-error));
	player->abandoned = error || out_of_date;
	sim_windows_close(player);
	sim_rank_close_context(&player->rank);
	player->state = SIM_GONE;
	sim_progress();
	sim_poke_all();
}
