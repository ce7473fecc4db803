/* Marathons: rank 0 only sends and rank 1 only receives, for longer than the range of any 16-bit
 * counter, while messages from rank 1 wait unread. Their heads are ancient by the time they are.
 *
 * The messages are too many for the reference matcher. Each holds its own number instead.
 */
#include <errno.h>
#include <string.h>

#include "workload/workload.h"

#define MARATHON_TAG 0x8000
/* Enough for a ring each way. */
#define WARM_UP_ROUNDS 20
#define RECEIVES 16
#define RANGE (UINT16_MAX + 1)

struct leg {
	struct sim_operation operation;
	uint64_t expected, value;
};

/* By the rank that sends. */
static struct course {
	uint64_t sent, posted, received;
	struct leg legs[RECEIVES];
} courses[2];

static uint64_t length;
static bool left_unread;

void sim_marathon_reset(void)
{
	memset(courses, 0, sizeof(courses));
	left_unread = false;
	/* An old count looks impossible for half of each lap, and new at the end of one. */
	length = WARM_UP_ROUNDS + (sim_one_in(2) ? RANGE + RANGE / 2 + sim_below(RANGE / 4)
	                                         : 2 * RANGE - 64 + sim_below(64));
}

static void leg_completed(struct sim_player *player, struct sim_operation *operation,
                          const struct sluice_completion *completion)
{
	const struct leg *leg = (struct leg *)operation;

	sim_succeeded(player, operation, completion->status);
	sim_require(leg->value == leg->expected && completion->length == sizeof(leg->value) &&
	                    courses[operation->peer].received++ == leg->expected,
	            "rank %u got message %ju of the marathon in the place of %ju", player->number,
	            (uintmax_t)leg->value, (uintmax_t)leg->expected);
	sim_stir(&sim_run.players[operation->peer].rank.process);
}

static void receive_until(struct sim_player *player, uint64_t count)
{
	unsigned from = !player->number;
	struct course *course = &courses[from];

	while (course->received < count) {
		for (; course->posted < SL_MIN(count, course->received + RECEIVES);
		     course->posted++) {
			struct leg *leg = &course->legs[course->posted % RECEIVES];

			*leg = (struct leg){ .operation.complete = leg_completed,
				             .expected = course->posted };
			sim_operation_init(&leg->operation, "receive", from);
			sim_accepted(player, &leg->operation,
			             sluice_recv(player->rank.endpoint, sim_peer(player, from),
			                         &leg->value, sizeof(leg->value), MARATHON_TAG, 0,
			                         0, leg));
		}
		if (!sim_poll(player))
			sim_idle(&player->rank.process, SL_SECOND);
	}
}

/* A message that had to wait would share a packet, so few are let out at a time. */
static void send_until(struct sim_player *player, uint64_t count, bool polls)
{
	struct course *course = &courses[player->number];
	uint64_t window = sim_between(2, 8);

	while (course->sent < count) {
		int result =
			course->sent - course->received >= window
				? -EAGAIN
				: sluice_inject(player->rank.endpoint,
		                                sim_peer(player, !player->number), &course->sent,
		                                sizeof(course->sent), MARATHON_TAG, 0, 0);

		sim_require(!result || result == -EAGAIN,
		            "rank %u cannot go on with the marathon: %s", player->number,
		            strerror(-result));
		course->sent += !result;
		player->sends_accepted += !result;
		if (!result)
			continue;
		sim_idle(&player->rank.process, SL_SECOND);
		if (polls)
			sim_poll(player);
	}
}

/* One of the messages takes the second rail, where it is lost until the adapter tries again. */
static void leave_unread(struct sim_player *player)
{
	struct sim_port *second = &player->rank.process.host->ports[1];

	if (sim_run.marathon == SIM_MARATHON_ROUND_ROBIN)
		second->mute = true;
	for (unsigned i = 0; i < 2; i++)
		sim_send(player, 0, sim_some_tag(), 8, 0);
	left_unread = true;
	sim_stir(&sim_run.players[0].rank.process);
}

void sim_run_marathon(struct sim_player *player)
{
	bool held_up = sim_run.marathon == SIM_MARATHON_ROUND_ROBIN;

	for (unsigned round = 1; round <= WARM_UP_ROUNDS; round++) {
		if (player->number)
			receive_until(player, round);
		send_until(player, round, true);
		if (!player->number)
			receive_until(player, round);
	}
	if (player->number) {
		while (courses[1].received < WARM_UP_ROUNDS)
			sim_idle(&player->rank.process, SL_SECOND);
		leave_unread(player);
		receive_until(player, length);
		if (held_up)
			player->rank.process.host->ports[1].mute = false;
		return;
	}
	while (!left_unread)
		sim_idle(&player->rank.process, SL_SECOND);
	/* On verbs only a poll brings credits, and there a rail keeps the message from it. */
	send_until(player, length, held_up);
	while (courses[0].received < length)
		sim_advance(player, SL_MILLISECOND);
	sim.tallies.marathon_on_shm += sim_run.marathon == SIM_MARATHON_SHM;
	sim.tallies.marathon_on_verbs += sim_run.marathon == SIM_MARATHON_VERBS;
	sim.tallies.marathon_on_datagrams += sim_run.marathon == SIM_MARATHON_DATAGRAMS;
	sim.tallies.marathon_round_robin += held_up;
}
