#include "scale/scale.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "wire/address.h"
#include "world/task.h"

#define RANKS_MAX 2048
#define CROWD_MAX 1000000
#define WINDOW 32
#define OPERATION_TIME 200 /* ns */
#define LARGE 20000
#define TIMEOUT (300 * SL_SECOND)

/* What the design promises, in bytes of Sluice's memory. */
#define UNCONTACTED_PEER_MAX 128
#define CONNECTED_PEER_MAX 2048

struct pattern {
	const char *name;
	/* Each returns the number of peers, and the one at `index`. */
	unsigned (*targets)(unsigned rank, unsigned index, unsigned *target);
	unsigned (*sources)(unsigned rank, unsigned index, unsigned *source);
	unsigned messages;    /* from a rank to each of its targets */
	unsigned large_every; /* one message in so many is a rendezvous */
};

struct slot {
	bool busy;
	uint64_t words[LARGE / 8];
};

struct member {
	struct sim_rank rank;
	struct sim_host host;
	struct sim_task *task;
	uint8_t address[SLUICE_ADDRESS_SIZE];
	sluice_peer *peers;
	unsigned *arrived; /* by source */
	size_t opened_bytes;
	struct slot *slots; /* WINDOW for sends, and then WINDOW for receives */
};

static const struct sim_scale *options;
static const struct pattern *pattern;
static struct member *members;
static unsigned size, finished, closed;
static bool closing;
static uint64_t delivered, last_progress;

static unsigned everyone(unsigned rank, unsigned index, unsigned *peer)
{
	*peer = (rank + 1 + index) % size;
	return size - 1;
}

static unsigned root(unsigned rank, unsigned index, unsigned *peer)
{
	*peer = index;
	return rank != 0;
}

static unsigned all_at_root(unsigned rank, unsigned index, unsigned *peer)
{
	return rank ? 0 : everyone(rank, index, peer);
}

/* The six of a three-dimensional torus, wound helically so that any number of ranks fits. */
static unsigned neighbours(unsigned rank, unsigned index, unsigned *peer)
{
	unsigned side = 2, stride = 1;

	while ((side + 1) * (side + 1) * (side + 1) <= size)
		side++;
	for (unsigned axis = 0; axis < index / 2; axis++)
		stride *= side;
	*peer = (rank + (index % 2 ? stride : size - stride % size)) % size;
	return size > 8 ? 6 : 1;
}

static const struct pattern patterns[] = {
	{ "all-to-all", everyone, everyone, 2, 101 },
	{ "incast", root, all_at_root, 64, 31 },
	{ "neighbours", neighbours, neighbours, 64, 31 },
	{ "star", all_at_root, root, 1, UINT_MAX },
};

static size_t length_of(unsigned from, unsigned to, unsigned number)
{
	return (from + 7 * to + number) % pattern->large_every ? 8 + 8 * (number % 24) : LARGE;
}

static uint64_t word_of(unsigned from, unsigned to, unsigned number, size_t index)
{
	return (uint64_t)from << 48 | (uint64_t)to << 32 | number << 16 | index;
}

static struct slot *free_slot(struct slot *slots)
{
	for (struct slot *slot = slots; slot < slots + WINDOW; slot++)
		if (!slot->busy)
			return slot;
	return NULL;
}

static void send_message(struct member *member, struct slot *slot, unsigned to, unsigned number)
{
	unsigned from = member->rank.process.number;
	size_t length = length_of(from, to, number);

	for (size_t i = 0; i < length / 8; i++)
		slot->words[i] = word_of(from, to, number, i);
	slot->busy = true;
	sim_require(!sluice_send(member->rank.endpoint, member->peers[to], slot->words, length, 0,
	                         0, 0, slot),
	            "rank %u cannot send", from);
}

/* Receives are checked in the order of their posting, which is the order of matching. */
static void check_message(struct member *member, const struct slot *slot,
                          const struct sluice_completion *completion)
{
	unsigned to = member->rank.process.number, from = slot->words[0] >> 48, number;

	sim_require(from < size && member->peers[from] == completion->peer,
	            "rank %u got a message from nobody", to);
	number = member->arrived[from]++;
	sim_require(completion->length == length_of(from, to, number),
	            "rank %u got a wrong length from rank %u", to, from);
	for (size_t i = 0; i < completion->length / 8; i++)
		sim_require(slot->words[i] == word_of(from, to, number, i),
		            "rank %u got wrong bytes, or the wrong message, from rank %u", to,
		            from);
	delivered++;
}

static void exchange(struct member *member)
{
	unsigned rank = member->rank.process.number, peer, sent = 0, sends_done = 0, posted = 0,
		 checked = 0;
	unsigned targets = pattern->targets(rank, 0, &peer), to_send = targets * pattern->messages;
	unsigned to_receive = pattern->sources(rank, 0, &peer) * pattern->messages;
	struct sluice_completion completions[WINDOW], received[WINDOW] = { 0 };
	struct slot *inbox = member->slots + WINDOW, *slot;

	while (sends_done < to_send || checked < to_receive) {
		int count;

		for (; posted < to_receive && posted - checked < WINDOW; posted++) {
			slot = &inbox[posted % WINDOW];
			slot->busy = true;
			sim_require(!sluice_recv(member->rank.endpoint, SLUICE_ANY_PEER,
			                         slot->words, LARGE, 0, 0, 0, slot),
			            "rank %u cannot receive", rank);
		}
		for (; sent < to_send && (slot = free_slot(member->slots)); sent++) {
			pattern->targets(rank, sent / pattern->messages, &peer);
			send_message(member, slot, peer, sent % pattern->messages);
		}
		count = sluice_poll(member->rank.endpoint, completions, WINDOW,
		                    sizeof(completions[0]));
		for (int i = 0; i < count; i++) {
			sim_require(!completions[i].status, "rank %u: an operation failed: %s",
			            rank, strerror(-completions[i].status));
			slot = completions[i].context;
			slot->busy = false;
			if (slot < inbox)
				sends_done++;
			else
				received[slot - inbox] = completions[i];
			last_progress = sim.now;
		}
		for (; checked < posted && !inbox[checked % WINDOW].busy; checked++)
			check_message(member, &inbox[checked % WINDOW],
			              &received[checked % WINDOW]);
		if (count <= 0)
			sim_idle(&member->rank.process, SL_SECOND);
		else
			sim_sleep((uint64_t)count * OPERATION_TIME);
	}
}

static void take_part(void *argument)
{
	struct member *member = argument;
	struct sim_rank *rank = &member->rank;

	for (unsigned i = 0; i < size; i++)
		sim_require(!sluice_peer_add(rank->endpoint, members[i].address, &member->peers[i]),
		            "cannot add a peer");
	exchange(member);
	finished++;
	while (!closing) {
		sluice_poll(rank->endpoint, NULL, 0, sizeof(struct sluice_completion));
		sim_idle(&rank->process, SL_SECOND);
	}
	sim_rank_audit(rank);
	sim_require(!sim_rank_close_endpoint(rank), "rank %u cannot close", rank->process.number);
	sim_rank_close_context(rank);
	closed++;
	last_progress = sim.now;
}

static void forbid_errors(struct sim_process *process, const char *line)
{
	(void)process;
	sim_require(!strstr(line, "] error: "), "%s", line);
}

void sim_scale_open(const struct sim_scale *scale, struct sim_rank *rank, unsigned number,
                    struct sim_host *host)
{
	static const char *const starved[] = { "CREDITS=2",  "SQ_DEPTH=4",  "CQ_DEPTH=16",
		                               "VBUF_MAX=8", "SRQ_DEPTH=4", "RING_SLOTS=0" };

	if (!host->profile) {
		sim_host_init(host, number / scale->per_node, sim_profile(scale->profile), 1, 1);
		host->ports[0].latency = SL_MICROSECOND;
	}
	sim_rank_init(rank, number, host);
	rank->process.on_log = forbid_errors;
	rank->process.cpus = scale->per_node;
	rank->service_lag = 20 * SL_MICROSECOND;
	for (size_t i = 0; scale->starved && i < SL_COUNT(starved); i++)
		sim_rank_set(rank, "%s", starved[i]);
	for (const char *const *setting = scale->settings; *setting; setting++)
		sim_rank_set(rank, "%s", *setting);
	sim.process = &rank->process;
	sim_require(!sim_rank_open(rank, NULL), "rank %u cannot open", number);
}

static void open_member(struct member *member, unsigned number)
{
	sim_scale_open(options, &member->rank, number,
	               &members[number - number % options->per_node].host);
	sluice_endpoint_address(member->rank.endpoint, member->address);
	member->opened_bytes = member->rank.process.bytes;
}

static void await_all(const unsigned *count, const char *what)
{
	last_progress = sim.now;
	while (*count < size)
		sim_require(sim_step(last_progress + TIMEOUT),
		            "deadlock: only %u of %u ranks have %s", *count, size, what);
}

static uint64_t total_of(const char *name, unsigned ranks)
{
	uint64_t total = 0, value;

	for (unsigned i = 0; i < ranks; i++) {
		sim.process = &members[i].rank.process;
		sluice_statistic(members[i].rank.endpoint, name, &value);
		total += value;
	}
	return total;
}

static void report_adapters(void)
{
	const struct sim_adapter *fullest = members[0].host.adapters;
	size_t most = 0;

	for (unsigned i = 0; i < size; i += options->per_node)
		if (members[i].host.adapters->most_queue_pairs > fullest->most_queue_pairs)
			fullest = members[i].host.adapters;
	printf("%ju messages went as datagrams, with %ju retransmits, %ju connections and %ju "
	       "evictions\n",
	       (uintmax_t)total_of("sent_datagram", size), (uintmax_t)total_of("retransmits", size),
	       (uintmax_t)total_of("connections", size) / 2,
	       (uintmax_t)total_of("evictions", size) / 2);
	for (unsigned i = 0; i < size; i++)
		most = SL_MAX(most, members[i].rank.process.peak_bytes);
	printf("no rank has held more than %zu bytes, its driver's included\n", most);
	printf("the fullest adapter had %u queue pairs of its %u\n", fullest->most_queue_pairs,
	       fullest->max_qp);
	sim_require(!sim.tallies.queue_pairs_exhausted, "an adapter ran out of queue pairs");
}

/* The hub of a starved star keeps no message and no ring, and its pool cannot grow. All that it has
 * gained is what its peers cost. */
static void report_memory(void)
{
	const struct sim_process *process = &members[0].rank.process;
	uint64_t connections = total_of("connections", 1);
	size_t bytes = process->bytes;

	printf("rank 0 holds %zu bytes when open, and %zu with %ju connections and %ju rings; its "
	       "driver holds %zu\n",
	       members[0].opened_bytes, bytes, (uintmax_t)connections,
	       (uintmax_t)total_of("rings", 1), process->driver_bytes);
	if (!options->starved || pattern->targets != all_at_root || size < 256)
		return;
	bytes = (bytes - members[0].opened_bytes) / (size - 1);
	printf("a %s costs %zu bytes\n",
	       connections == size - 1 ? "connected peer without a ring" : "peer", bytes);
	sim_require(bytes <= CONNECTED_PEER_MAX, "that is above %d", CONNECTED_PEER_MAX);
}

static void run_pattern(void)
{
	members = sim_zalloc(size * sizeof(*members));
	for (unsigned i = 0; i < size; i++) {
		struct member *member = &members[i];

		open_member(member, i);
		member->peers = sim_zalloc(size * sizeof(*member->peers));
		member->arrived = sim_zalloc(size * sizeof(*member->arrived));
		member->slots = sim_zalloc(2 * WINDOW * sizeof(*member->slots));
		member->task = sim_task_start(&member->rank.process, take_part, member,
		                              sim_below(SL_MILLISECOND));
	}
	await_all(&finished, "finished");
	printf("%s%s: %u ranks exchanged %ju messages in %.3f virtual seconds\n", pattern->name,
	       options->starved ? ", starved" : "", size, (uintmax_t)delivered,
	       (double)sim.now / SL_SECOND - 1);
	report_adapters();
	report_memory();
	closing = true;
	for (unsigned i = 0; i < size; i++)
		sim_stir(&members[i].rank.process);
	await_all(&closed, "closed");
	printf("all have closed after %.3f virtual seconds\n", (double)sim.now / SL_SECOND - 1);
}

/* The cost is taken at its worst, just after the table has grown. */
static void fill_address_table(unsigned count)
{
	struct member *member = members = sim_zalloc(sizeof(*members));
	struct sim_rank *rank = &member->rank;
	struct sl_address address;
	size_t worst = 0;

	open_member(member, 0);
	memcpy(&address, member->address, sizeof(address));
	for (unsigned pass = 0; pass < 2; pass++) {
		uint64_t names = 0;
		sluice_peer first = 0, peer;

		for (unsigned i = 0; i < count; i++) {
			uint64_t name = sim_next(&names);

			memcpy(address.secret, &name, sizeof(name));
			sim_require(!sluice_peer_add(rank->endpoint, &address, &peer),
			            "cannot add peer %u", i);
			first = i ? first : peer;
			sim_require(peer == first + i, "address %u became peer %u", i, peer);
			if (!pass && i >= SL_MIN(count - 1, 10000))
				worst = SL_MAX(worst, (rank->process.bytes - member->opened_bytes) /
				                              (i + 1));
		}
	}
	printf("a rank holds %zu bytes when open and %zu with %u addresses\n", member->opened_bytes,
	       rank->process.bytes, count);
	printf("a peer never contacted costs at most %zu bytes\n", worst);
	sim_require(worst <= UNCONTACTED_PEER_MAX, "that is above %d", UNCONTACTED_PEER_MAX);
	sim_require(!sim_rank_close_endpoint(rank), "cannot close");
	sim_rank_close_context(rank);
}

bool sim_run_scale(const struct sim_scale *scale)
{
	uint64_t ranks = scale->ranks;

	options = scale;
	sim_fabric.spares_receives = ranks > 1024;
	sim_begin(scale->seed);
	sim_fabric.weather = (struct sim_weather){
		.jitter = 2 * SL_MICROSECOND, .tear_odds = 8, .late_odds = 50, .datagram_odds = 200
	};
	if (!strcmp(scale->pattern, "addresses") && ranks <= UINT32_MAX) {
		fill_address_table(ranks ? ranks : 100000);
		return true;
	}
	if (!strcmp(scale->pattern, "crowd") && ranks <= CROWD_MAX) {
		sim_run_crowd(scale, ranks ? ranks : 100000);
		return true;
	}
	for (pattern = patterns; pattern < patterns + SL_COUNT(patterns); pattern++) {
		if (!strcmp(scale->pattern, pattern->name) && ranks <= RANKS_MAX) {
			size = ranks ? ranks : 1024;
			run_pattern();
			return true;
		}
	}
	return false;
}
