/* instructions.c: the calls that scripts/instructions counts, on the simulated adapter.
 *
 * Callgrind collects only inside COUNTED(), and writes one profile for each figure, labelled with
 * the figure's name and its number of repetitions.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <valgrind/callgrind.h>

#include "rank.h"
#include "world/task.h"

#define ROUNDS 1024
#define MOST_PEERS 1023
#define FULL sizeof(struct sluice_completion)

#define COUNTED(figure, statement)                \
	do {                                      \
		if (counting == (figure))         \
			CALLGRIND_TOGGLE_COLLECT; \
		statement;                        \
		if (counting == (figure))         \
			CALLGRIND_TOGGLE_COLLECT; \
	} while (0)

static enum figure {
	NOTHING,
	SEND,
	INJECT,
	RECEIVE,
	EMPTY_POLL
} counting;

static struct node {
	struct sim_host host;
	struct sim_rank rank;
	sluice_peer hub, at_hub; /* node 0 in this one's table, and this one in node 0's */
} nodes[1 + MOST_PEERS];

static sluice_endpoint *enter(unsigned number)
{
	sim.process = &nodes[number].rank.process;
	return nodes[number].rank.endpoint;
}

static void introduce(unsigned known, unsigned to, sluice_peer *peer)
{
	char address[SLUICE_ADDRESS_SIZE];

	sluice_endpoint_address(enter(known), address);
	sim_require(!sluice_peer_add(enter(to), address, peer), "cannot add a peer");
}

/* The two that are measured have the default settings, and the crowd is kept small. */
static void open_node(unsigned number, const struct sim_profile *profile)
{
	struct node *node = &nodes[number];

	sim_host_init(&node->host, number, profile, 1, 1);
	sim_rank_init(&node->rank, number, &node->host);
	if (number > 1) {
		sim_rank_set(&node->rank, "VBUF_SIZE=512");
		sim_rank_set(&node->rank, "SRQ_DEPTH=16");
		sim_rank_set(&node->rank, "CQ_DEPTH=16");
	}
	enter(number);
	sim_require(!sim_rank_open(&node->rank, NULL), "cannot open rank %u", number);
	if (number) {
		introduce(0, number, &node->hub);
		introduce(number, 0, &node->at_hub);
	}
}

/* One message of 8 bytes to node 0. Returns whether the first poll there found it. */
static bool pass_message(unsigned from)
{
	struct sluice_completion done;
	uint64_t out = sim.now, in = 0;
	int status, found, polls = 0;
	sluice_endpoint *endpoint = enter(0);

	COUNTED(RECEIVE, status = sluice_recv(endpoint, nodes[from].at_hub, &in, 8, 1, 0, 0, &in));
	endpoint = enter(from);
	if (counting == INJECT)
		COUNTED(INJECT,
		        status |= sluice_inject(endpoint, nodes[from].hub, &out, 8, 1, 0, 0));
	else
		COUNTED(SEND,
		        status |= sluice_send(endpoint, nodes[from].hub, &out, 8, 1, 0, 0, &out));
	do {
		sim_sleep(10 * SL_MICROSECOND);
		sluice_poll(enter(from), &done, 1, FULL);
		endpoint = enter(0);
		COUNTED(RECEIVE, found = sluice_poll(endpoint, &done, 1, FULL));
	} while (!found && ++polls < 100000);
	sim_require(!status && found == 1 && in == out, "a message did not arrive");
	return !polls;
}

static uint64_t sent_by_ring(void)
{
	uint64_t count = 0;

	sluice_statistic(enter(1), "sent_ring", &count);
	return count;
}

static void poll_in_vain(void)
{
	sluice_endpoint *endpoint = enter(0);
	struct sluice_completion done;
	int found;

	COUNTED(EMPTY_POLL, found = sluice_poll(endpoint, &done, 1, FULL));
	sim_require(!found, "a poll was not empty");
}

static void count(enum figure figure, const char *name)
{
	uint64_t before = sent_by_ring();
	char label[64];

	CALLGRIND_START_INSTRUMENTATION;
	counting = figure;
	for (unsigned round = 0; round < ROUNDS; round++)
		if (figure == EMPTY_POLL)
			poll_in_vain();
		else
			sim_require(pass_message(1), "a message was late");
	counting = NOTHING;
	snprintf(label, sizeof(label), "%s %u", name, ROUNDS);
	CALLGRIND_DUMP_STATS_AT(label);
	CALLGRIND_STOP_INSTRUMENTATION;
	sim_require(figure == EMPTY_POLL || sent_by_ring() == before + ROUNDS,
	            "the ring was not used");
}

/* Each peer is busy enough to earn a ring, while there are any, and then falls quiet. */
static void connect_peers(unsigned first, unsigned last, const struct sim_profile *profile)
{
	for (unsigned number = first; number <= last; number++) {
		open_node(number, profile);
		for (unsigned round = 0; round < (number == 1    ? 200U
		                                  : number <= 64 ? 40U
		                                                 : 1U);
		     round++)
			pass_message(number);
	}
	for (unsigned round = 0; round < 4; round++) {
		sim_sleep(SL_MILLISECOND);
		poll_in_vain();
	}
}

/* The queue for datagrams is polled only for a while after one has carried a packet. */
static void let_datagrams_end(void)
{
	for (unsigned round = 0; round < 10; round++) {
		sim_sleep(100 * SL_MILLISECOND);
		pass_message(1);
	}
}

int main(int argc, char **argv)
{
	const struct sim_profile *profile = NULL;

	for (unsigned i = 0; argc >= 2 && i < sim_profile_count; i++)
		if (!strcmp(argv[1], sim_profiles[i].name))
			profile = &sim_profiles[i];
	if (!profile) {
		fputs("Usage: instructions PROFILE [crowd]\n", stderr);
		return 2;
	}
	sim_begin(1);
	sim_fabric_reset();
	open_node(0, profile);
	connect_peers(1, 1, profile);
	count(EMPTY_POLL, "poll-datagrams");
	let_datagrams_end();
	count(SEND, "send");
	count(INJECT, "inject");
	count(RECEIVE, "receive");
	count(EMPTY_POLL, "poll-1");
	if (argc > 2) {
		connect_peers(2, 64, profile);
		let_datagrams_end();
		count(EMPTY_POLL, "poll-64");
		connect_peers(65, MOST_PEERS, profile);
		let_datagrams_end();
		count(EMPTY_POLL, "poll-1023");
	}
	return 0;
}
