/* What a player does, from opening to closing. No step waits for anything that a correct transport
 * could withhold. */
#include <errno.h>

#include "workload/workload.h"

/* Ordinary tags have these bits, and the others have no ordinary tag's. */
#define TAG_BITS 0x103
#define LAST_TAG 0x1000
#define UNSENT_TAG 0x2000
#define GREETING_TAG 0x4000

#define DEATH_MARGIN (10 * SL_SECOND)

uint64_t sim_some_tag(void)
{
	return sim_random() & TAG_BITS & (sim_one_in(2) ? 1 : UINT64_MAX);
}

static unsigned some_peer(const struct sim_player *player)
{
	return (player->number + (sim_one_in(20) ? 0 : sim_between(1, sim_run.count - 1))) %
	       sim_run.count;
}

static unsigned some_source(const struct sim_player *player)
{
	return sim_one_in(3) ? SIM_ANYONE : some_peer(player);
}

static uint64_t some_mask(void)
{
	return sim_pick(0, 0, 1, 0x100, TAG_BITS);
}

static uint32_t some_kind(void)
{
	return sim_one_in(6) ? SLUICE_UNTAGGED : 0;
}

static void post_receive(struct sim_player *player)
{
	uint32_t flags = some_kind();
	unsigned from = some_source(player);
	uint64_t tag = sim_some_tag(), ignore = some_mask();

	sim_receive(player, from, tag, ignore,
	            flags && sim_one_in(3) ? flags | SLUICE_MULTI_RECV : flags);
}

static void probe(struct sim_player *player)
{
	unsigned from = some_source(player);
	uint64_t tag = sim_some_tag(), ignore = some_mask();

	sim_probe(player, from, tag, ignore, 0);
}

static void send_one(struct sim_player *player)
{
	unsigned to = some_peer(player);
	uint64_t tag = sim_some_tag();
	size_t length = sim_message_length(player);

	sim_send(player, to, tag, length, some_kind());
}

static void pace(struct sim_player *player)
{
	uint64_t end =
		sim.now + sim_spread(SL_MAX(8 * SL_MICROSECOND, 2 * sim_fabric.weather.jitter));

	if (!sim_one_in(player->pace_odds))
		return;
	do {
		sim_sleep(SL_MICROSECOND);
	} while (sim_poll(player) && sim.now < end);
	sim_sleep(end - SL_MIN(end, sim.now));
}

static void flood(struct sim_player *player)
{
	unsigned to = some_peer(player);
	uint64_t tag = sim_some_tag();
	size_t longest = sim_pick(8, 8, 100, 600);

	sim_tally(flood);
	for (unsigned count = sim_between(10, 80); count; count--) {
		sim_send(player, to, tag, sim_spread(longest), 0);
		pace(player);
	}
}

static void cancel_one(struct sim_player *player)
{
	struct sl_list *node = sim_one_in(2) ? player->receives.next : player->receives.previous;

	if (node != &player->receives)
		sim_cancel(player, SL_OWNER(node, struct sim_receive_record, operation.pending));
}

/* Falls quiet, and then gets busy with a peer that may be a new one. One-sided operations may go on
 * meanwhile, of which their target sees nothing. */
static void nap(struct sim_player *player)
{
	bool restless = sim_run.churn && sim_one_in(2);
	unsigned target = some_peer(player);

	sim_tally(napped);
	for (uint64_t laps = sim_pick(3, 3, 17); laps; laps--) {
		if (restless)
			sim_one_sided(player, target);
		for (uint64_t end = sim.now + 150 * SL_MILLISECOND; sim.now < end;)
			sim_advance(player, SL_MAX(end - sim.now, SL_MILLISECOND));
	}
	flood(player);
}

static void act(struct sim_player *player)
{
	unsigned choice = sim_below(100);

	if (choice < 35)
		send_one(player);
	else if (choice < 58)
		post_receive(player);
	else if (choice < 61)
		flood(player);
	else if (choice < 66)
		probe(player);
	else if (choice < 70)
		cancel_one(player);
	else if (choice < 72 && sim_run.away)
		sim_sleep(sim_spread(3 * SL_SECOND));
	else if (choice >= 72 && choice < 74 && sim_run.pauses)
		sim_player_pause(player);
	else if (choice >= 74 && choice < 94 && sim_run.one_sided)
		for (unsigned count = sim_pick(1, 1, 2, 6), target = some_peer(player); count;
		     count--)
			sim_one_sided(player, target);
	else if (choice >= 95 && sim_run.naps)
		nap(player);
	else
		sim_advance(player, sim_spread(100 * SL_MICROSECOND));
}

static void stay_away(struct sim_player *player)
{
	sim_idle(&player->rank.process, SL_SECOND);
}

/* The first message of all has to arrive without another call by its sender. */
static void send_and_stay_away(struct sim_player *player)
{
	const struct sim_stream *stream = &sim_run.streams[0][1];

	sim_tally(sender_away);
	sim_send(player, 1, 0, 0, 0);
	while (stream->received < stream->sent && !sim_severed(0, 1))
		stay_away(player);
}

static void stay_away_from_accesses(struct sim_player *player)
{
	sim.tallies.target_away += sim_accesses_pending(player) > 0;
	while (sim_accesses_pending(player))
		stay_away(player);
}

/* Rank 1 wants the last of rank 0's messages before it takes any other. */
static void want_last_first(struct sim_player *player)
{
	struct sim_receive_record *receive;

	sim_tally(last_wanted_first);
	do
		receive = sim_receive(player, 0, LAST_TAG, 0, 0);
	while (!receive && !sim_severed(0, 1));
	while (receive && !sl_list_empty(&receive->operation.pending) && !sim_severed(0, 1))
		sim_advance(player, SL_NEVER);
}

static void send_last(struct sim_player *player)
{
	const struct sim_stream *stream = &sim_run.streams[0][1];

	for (unsigned sent = stream->sent; stream->sent == sent && !sim_severed(0, 1);
	     sim_poll(player))
		sim_send(player, 1, LAST_TAG, sim_spread(sim_run.longest), 0);
}

/* Greets every peer, and waits a little for their greetings, which it leaves unmatched. */
static void warm_up(struct sim_player *player)
{
	uint64_t end = sim.now + SL_SECOND;

	sim_each_player (other)
		if (other != player)
			sim_send(player, other->number, GREETING_TAG, 0, 0);
	sim_each_player (other)
		while (other != player && sim.now < end && other->state < SIM_CLOSING &&
		       sluice_probe(player->rank.endpoint, sim_peer(player, other->number),
		                    GREETING_TAG, 0, 0, NULL, 0, NULL) == -ENOMSG)
			sim_idle(&player->rank.process, 10 * SL_MILLISECOND);
}

static void play_script(struct sim_player *player)
{
	if (sim_run.marathon)
		sim_run_marathon(player);
	if (player->number == 0 && sim_run.away && !sim_run.pauses && !sim_run.warms_up &&
	    !sim_run.last_first && sim_one_in(2))
		send_and_stay_away(player);
	if (sim_run.warms_up)
		warm_up(player);
	if (player->number == 1 && sim_run.last_first)
		want_last_first(player);
	for (unsigned left = sim_between(sim_run.actions / 2, sim_run.actions); left; left--) {
		act(player);
		pace(player);
	}
	if (player->number == 0 && sim_run.last_first)
		send_last(player);
	if (player->number == 0 && sim_run.away && !sim_run.pauses)
		stay_away_from_accesses(player);
}

/* A peer that was in touch with the victim has to learn of its death, even with nothing to send. */
static void mourn(struct sim_player *player)
{
	unsigned victim = sim_run.victim->number;
	struct sim_receive_record *receive;

	if (player->mourning || !sim_run.streams[victim][player->number].received ||
	    sluice_peer_status(player->rank.endpoint, sim_peer(player, victim)))
		return;
	receive = sim_receive(player, victim, UNSENT_TAG, 0, 0);
	player->mourning = receive ? &receive->operation : NULL;
	player->mourning_since = receive ? sim.now : 0;
}

static void check_mourning(struct sim_player *player)
{
	bool disturbed = sim_run.stops || sim_run.rail_faults || sim_run.refusals || sim_run.pauses;

	if (!player->mourning || !player->mourning_since)
		return;
	sim_require(disturbed ||
	                    sim.now <= player->mourning_since + sim_run.outage_limit + DEATH_MARGIN,
	            "rank %u takes too long to learn of a death", player->number);
	if (sl_list_empty(&player->mourning->pending)) {
		sim_tally(death_reported);
		player->mourning_since = 0;
	}
}

/* Receives whatever comes, until the run moves on. */
static void drain(struct sim_player *player)
{
	unsigned depth = sim_pick(1, 2, 16);

	player->state = SIM_DRAINING;
	while (sim_run.phase == SIM_PLAY) {
		uint64_t succeeded, failed, limit = SL_NEVER;

		for (unsigned untagged = 0; untagged < 2; untagged++) {
			while (player->draining[untagged] < (untagged ? 1 : depth)) {
				struct sim_receive_record *receive =
					sim_receive(player, SIM_ANYONE, 0, UINT64_MAX,
				                    untagged ? SLUICE_UNTAGGED : 0);

				if (receive) {
					receive->drains = true;
					player->draining[untagged]++;
				}
			}
		}
		if (sim_run.victim)
			mourn(player);
		sluice_count(player->rank.endpoint, SLUICE_SEND, &succeeded, &failed);
		sim_require(succeeded + failed <= player->sends_accepted,
		            "rank %u counts more sends than it made", player->number);
		player->sends_counted = succeeded + failed == player->sends_accepted;
		/* A quiet send wakes nobody. */
		if (!player->sends_counted && sl_list_empty(&player->sends))
			limit = SL_MILLISECOND + sim.now - sim_run.last_progress;
		sim_advance(player, limit);
		check_mourning(player);
	}
}

static void withdraw_receives(struct sim_player *player)
{
	sl_list_each (node, &player->receives)
		sim_cancel(player, SL_OWNER(node, struct sim_receive_record, operation.pending));
	while (!sl_list_empty(&player->receives))
		sim_advance(player, SL_SECOND);
}

void sim_play(void *argument)
{
	struct sim_player *player = argument;

	sim_player_open(player);
	player->state = SIM_PLAYING;
	while (sim_run.phase == SIM_OPEN)
		stay_away(player);
	play_script(player);
	if (player->leaves_early) {
		sim.tallies.closed_in_flight += !sl_list_empty(&player->sends);
		sim.tallies.shm_closed_in_flight +=
			!sl_list_empty(&player->sends) && sim_run.devices == SIM_SHM_ALONE;
	} else {
		drain(player);
		if (sim_one_in(2))
			withdraw_receives(player);
	}
	sim_player_close(player);
}
