/* Directed runs: one rank among many, whose attention moves. */
#include "unit.h"

#include "connection/internal.h"
#include "rank.h"
#include "transport/endpoint.h"
#include "world/task.h"

#define MOST 201
#define SET 40
#define FULL sizeof(struct sluice_completion)

/* Rank 0 is the hub. It knows rank i as peer i - 1, and each of those knows it as peer 0. */
static struct sim_host hosts[MOST];
static struct sim_rank ranks[MOST];
static unsigned count;
static char logged[4096];

static void keep_line(SL_UNUSED struct sim_process *process, const char *line)
{
	snprintf(logged + strlen(logged), sizeof(logged) - strlen(logged), "%s\n", line);
}

static sluice_endpoint *enter(unsigned number)
{
	sim.process = &ranks[number].process;
	return ranks[number].endpoint;
}

static void introduce(unsigned to, unsigned whom)
{
	char address[SLUICE_ADDRESS_SIZE];
	sluice_peer peer;

	assert_int_equal(sluice_endpoint_address(enter(whom), address), 0);
	assert_int_equal(sluice_peer_add(enter(to), address, &peer), 0);
}

static void begin(unsigned how_many, bool one_node, const char *const *settings)
{
	sim_fabric_reset();
	sim_node_reset();
	sim_begin(1);
	*logged = '\0';
	count = how_many;
	for (unsigned i = 0; i < count; i++) {
		sim_host_init(&hosts[i], i, sim_profile("mlx5-infiniband"), 1, 1);
		sim_rank_init(&ranks[i], i, &hosts[i]);
		ranks[i].process.on_log = keep_line;
		ranks[i].process.machine = one_node ? 0 : i;
		ranks[i].audits_service = true;
		sim_rank_set(&ranks[i], one_node ? "DEVICES=shm" : "SRQ_DEPTH=64");
		for (const char *const *setting = settings; setting && *setting; setting++)
			sim_rank_set(&ranks[i], "%s", *setting);
		enter(i);
		assert_int_equal(sim_rank_open(&ranks[i], NULL), 0);
	}
	for (unsigned i = 1; i < count; i++) {
		introduce(0, i);
		introduce(i, 0);
	}
}

static void end(void)
{
	for (unsigned i = 0; i < count; i++) {
		if (enter(i)) {
			assert_int_equal(sim_rank_close_endpoint(&ranks[i]), 0);
			sim_rank_close_context(&ranks[i]);
		}
	}
}

static uint64_t statistic(unsigned number, const char *name)
{
	uint64_t value;

	assert_int_equal(sluice_statistic(enter(number), name, &value), 0);
	return value;
}

static struct sluice_completion await(unsigned number, unsigned other)
{
	uint64_t deadline = sim.now + 100 * SL_SECOND, step = SL_MICROSECOND;
	struct sluice_completion done;

	while (!sluice_poll(enter(number), &done, 1, FULL)) {
		if (enter(other))
			sluice_poll(enter(other), NULL, 0, FULL);
		sim_sleep(step = SL_MIN(2 * step, SL_MILLISECOND));
		assert_true(sim.now < deadline);
	}
	return done;
}

static void pass(unsigned from, unsigned to, size_t length)
{
	static uint64_t out[512], in[512];

	out[(length - 1) / 8]++;
	assert_int_equal(sluice_recv(enter(to), to ? 0 : from - 1, in, length, 1, 0, 0, NULL), 0);
	assert_int_equal(sluice_send(enter(from), from ? 0 : to - 1, out, length, 1, 0, 0, NULL),
	                 0);
	assert_int_equal(await(from, to).status, 0);
	assert_int_equal(await(to, from).status, 0);
	assert_memory_equal(in, out, length);
}

/* Each round takes a millisecond or more, in which each of these ranks sends the hub a message. */
static void be_busy(unsigned first, unsigned last, unsigned rounds, size_t length)
{
	for (; rounds; rounds--, sim_sleep(SL_MILLISECOND))
		for (unsigned i = first; i <= last; i++)
			pass(i, 0, length);
}

static unsigned on_rings(unsigned first, unsigned last)
{
	unsigned found = 0;

	for (unsigned i = first; i <= last; i++) {
		uint64_t before = statistic(i, "sent_ring");

		pass(i, 0, 8);
		found += statistic(i, "sent_ring") > before;
	}
	return found;
}

UNIT_TEST(the_rings_follow_the_busy_neighbours)
{
	for (unsigned run = 0; run < 4; run++) {
		unsigned rings = run < 2 ? 32 : SET;

		begin(1 + 2 * SET, run % 2, UNIT_SETTINGS(run < 2 ? "LOG=warn" : "RING_PEERS=40"));
		be_busy(1, SET, 500, 8);
		assert_int_equal(on_rings(1, SET), rings);
		assert_int_equal(statistic(0, "rings_revoked"), 0);
		be_busy(SET + 1, 2 * SET, 700, 8);
		assert_int_equal(on_rings(SET + 1, 2 * SET), rings);
		assert_int_equal(on_rings(1, SET), 0);
		assert_int_equal(statistic(0, "rings_revoked"), rings);
		end();
	}
}

/* Five rings of these slots fill the budget. */
UNIT_TEST(a_wide_ring_passes_from_a_quiet_peer_to_a_busy_one)
{
	begin(8, true, NULL);
	be_busy(1, 5, 400, 4096);
	assert_int_equal(statistic(0, "rings_widened"), 5);
	be_busy(6, 7, 1500, 4096);
	assert_int_equal(statistic(0, "rings_widened"), 7);
	end();
}

static unsigned handshakes;

/* NOLINTNEXTLINE(readability-non-const-parameter): the hook may change datagrams. */
static void count_handshake(struct sim_process *from, struct sim_process *to, uint8_t *data,
                            uint32_t length)
{
	(void)to, (void)length;
	handshakes += from == &ranks[0].process &&
	              data[offsetof(struct sl_handshake, type)] != SL_DATAGRAM_TYPE;
}

UNIT_TEST(the_first_message_needs_no_handshake_and_a_busy_peer_earns_lanes_and_then_a_ring)
{
	begin(2, false, NULL);
	handshakes = 0;
	sim_fabric.on_datagram = count_handshake;
	be_busy(1, 1, 15, 4096 / 16);
	assert_int_equal(statistic(1, "sent_datagram"), 15);
	assert_int_equal(handshakes + statistic(0, "connections"), 0);
	be_busy(1, 1, 30, 8);
	assert_in_range(statistic(1, "sent_datagram"), 16, 17);
	assert_in_range(statistic(1, "sent_channel"), 15, 17);
	assert_in_range(statistic(1, "sent_ring"), 11, 14);
	end();
}

static bool has_lanes(unsigned number)
{
	const struct sl_peer *peer = enter(0)->link.table.peers[number - 1];

	return peer && sl_peer_first_path(peer);
}

UNIT_TEST(only_an_idle_peer_is_evicted_and_only_for_a_busy_one)
{
	begin(5, false, UNIT_SETTINGS("CONNECTIONS=2"));
	be_busy(1, 2, 50, 8);
	be_busy(1, 3, 1000, 8);
	assert_true(has_lanes(1) && has_lanes(2) && !has_lanes(3));
	sim_sleep(3 * SL_SECOND);
	be_busy(4, 4, 30, 8);
	assert_int_equal(statistic(0, "evictions"), 0);
	be_busy(2, 3, 1000, 8);
	assert_true(!has_lanes(1) && has_lanes(2) && has_lanes(3) && !has_lanes(4));
	assert_int_equal(statistic(0, "evictions"), 1);
	assert_true(hosts[0].adapters[0].most_queue_pairs <= 1 + 3);
	be_busy(1, 4, 5, 4096);
	end();
}

/* The hub sees nothing of what rank 1's adapter does to it. */
UNIT_TEST(a_peer_that_is_busy_with_puts_keeps_its_lanes)
{
	static uint64_t word, value;
	struct iovec iov = { &value, sizeof(value) };
	sluice_region *region;
	uint32_t epoch;

	begin(3, false, UNIT_SETTINGS("CONNECTIONS=1"));
	enter(0);
	assert_int_equal(sluice_region_register(ranks[0].context, &word, sizeof(word),
	                                        SLUICE_REMOTE_WRITE, &region),
	                 0);
	be_busy(1, 1, 20, 8);
	epoch = enter(1)->link.table.peers[0]->epoch;
	for (value = 1; value < 2000; value++) {
		assert_int_equal(sluice_put(enter(1), 0, &iov, 1, (uintptr_t)&word,
		                            sluice_region_key(region), 0, 0, NULL),
		                 0);
		assert_int_equal(await(1, 0).status, 0);
		assert_int_equal(word, value);
		be_busy(2, 2, 1, 8);
	}
	assert_true(has_lanes(1) && enter(1)->link.table.peers[0]->epoch == epoch);
	be_busy(2, 2, 8000, 8);
	assert_true(!has_lanes(1) && has_lanes(2));
	end();
}

UNIT_TEST(an_adapter_without_queue_pairs_costs_only_speed)
{
	begin(3, false, NULL);
	hosts[0].adapters[0].max_qp = hosts[0].adapters[0].queue_pairs + 1;
	be_busy(1, 2, 300, 4096);
	assert_int_equal(has_lanes(1) + has_lanes(2), 1);
	assert_contains(logged, "SLUICE_CONNECTIONS");
	assert_ptr_equal(strchr(logged, '\n'), strrchr(logged, '\n'));
	end();
}

static unsigned posts;

static void count_post(const struct sim_transfer *transfer)
{
	posts += !transfer->from->number;
}

UNIT_TEST(idle_peers_are_not_watched_and_a_death_among_them_is_still_found)
{
	begin(101, false, NULL);
	be_busy(1, 100, 1, 8);
	sim_sleep(5 * SL_SECOND);
	assert_int_equal(statistic(0, "connections"), 100);
	assert_true(sl_list_empty(&enter(0)->link.watched));
	posts = 0;
	sim_fabric.on_post = count_post;
	sim_sleep(4 * SL_SECOND);
	assert_in_range(posts, 1, 21);
	sim_rank_kill(&ranks[7]);
	sim_sleep(90 * SL_SECOND);
	assert_contains(logged, "lost peer rank:7");
	end();
}

UNIT_TEST(a_stopped_peer_is_waited_for_while_every_peer_can_have_lanes)
{
	begin(2, false, UNIT_SETTINGS("OUTAGE_LIMIT=2s"));
	pass(0, 1, 8);
	sim_sleep(SL_SECOND);
	ranks[1].process.stopped_until = sim.now + 20 * SL_SECOND;
	assert_int_equal(sluice_recv(enter(0), 0, NULL, 0, 1, 0, 0, NULL), 0);
	sim_sleep(21 * SL_SECOND);
	assert_int_equal(sluice_send(enter(1), 0, NULL, 0, 1, 0, 0, NULL), 0);
	assert_int_equal(await(0, 1).status, 0);
	end();
}

UNIT_TEST(a_peer_that_has_rested_goes_on_where_it_was)
{
	begin(2, false, UNIT_SETTINGS("CONNECTIONS=0"));
	for (unsigned round = 0; round < 3; round++) {
		pass(0, 1, 8);
		pass(1, 0, 8);
		sim_sleep(5 * SL_SECOND);
		assert_true(!enter(0)->link.table.peers[0] && !enter(1)->link.table.peers[0]);
	}
	assert_int_equal(statistic(0, "short_headers"), 2);
	end();
}

UNIT_TEST(a_receive_from_a_dead_peer_without_lanes_fails)
{
	uint64_t start;

	begin(2, false, UNIT_SETTINGS("CONNECTIONS=0", "OUTAGE_LIMIT=5s"));
	pass(0, 1, 8);
	sim_sleep(5 * SL_SECOND);
	assert_null(enter(0)->link.table.peers[0]);
	sim_rank_kill(&ranks[1]);
	start = sim.now;
	assert_int_equal(sluice_recv(enter(0), 0, NULL, 0, 1, 0, 0, NULL), 0);
	assert_int_equal(await(0, 1).status, -ECONNRESET);
	assert_in_range(sim.now - start, 4 * SL_SECOND, 8 * SL_SECOND);
	end();
}

/* Nobody answers, so each of the first goodbyes stays in flight until its timer. */
UNIT_TEST(handshakes_in_flight_are_bounded_and_resting_peers_are_told)
{
	begin(MOST, false, UNIT_SETTINGS("CONNECTIONS=0"));
	be_busy(1, MOST - 1, 1, 8);
	sim_sleep(5 * SL_SECOND);
	for (unsigned i = 1; i < MOST; i++)
		ranks[i].process.stopped_until = sim.now + SL_SECOND;
	handshakes = 0;
	sim_fabric.on_datagram = count_handshake;
	sl_cm_leave(&enter(0)->link, SL_HANDSHAKE_BYE);
	sim_sleep(10 * SL_MILLISECOND);
	assert_int_equal(handshakes, 32);
	sim_sleep(3 * SL_SECOND);
	for (unsigned i = 1; i < MOST; i++)
		assert_int_equal(sluice_peer_status(enter(i), 0), -EPIPE);
	end();
}

static unsigned hellos_to_lose;
static uint32_t offered[2];

static void lose_hellos(struct sim_process *from, struct sim_process *to, uint8_t *data,
                        uint32_t length)
{
	struct sl_handshake handshake;

	(void)from, (void)to;
	memcpy(&handshake, data, SL_MIN(length, sizeof(handshake)));
	if (handshake.type != SL_HANDSHAKE_HELLO)
		return;
	offered[!!*offered] = handshake.lane[0].number;
	if (hellos_to_lose && hellos_to_lose--)
		*data = 0;
}

UNIT_TEST(a_queue_pair_is_kept_across_attempts)
{
	begin(2, false, UNIT_SETTINGS("CONNECT_AFTER=0"));
	hellos_to_lose = 20;
	sim_fabric.on_datagram = lose_hellos;
	assert_int_equal(sluice_peer_connect(enter(0), 0, 0), 0);
	sim_sleep(20 * SL_SECOND);
	assert_true(has_lanes(1) && enter(0)->link.table.peers[0]->epoch > 2);
	assert_int_equal(offered[0], offered[1]);
	end();
}

/* The hub is still polling for datagrams when it finds a whole ring and the goodbye together. */
UNIT_TEST(a_goodbye_overtakes_nothing)
{
	begin(2, false, UNIT_SETTINGS("CLOSE_TIMEOUT=50ms"));
	be_busy(1, 1, 100, 8);
	assert_true(on_rings(1, 1) && enter(0)->link.datagram_ticks);
	assert_int_equal(sluice_recv(enter(0), 0, NULL, 0, 0, 0, 0, NULL), 0);
	ranks[0].process.stopped_until = sim.now + 10 * SL_SECOND;
	for (uint64_t tag = 0; tag < 20; tag++)
		assert_int_equal(sluice_send(enter(1), 0, NULL, 0, tag, 0, 0, NULL), 0);
	assert_int_equal(sim_rank_close_endpoint(&ranks[1]), -ETIMEDOUT);
	sim_rank_close_context(&ranks[1]);
	sim_sleep(ranks[0].process.stopped_until - sim.now);
	for (uint64_t tag = 1; tag <= 20; tag++) {
		assert_int_equal(await(0, 0).status, 0);
		if (tag < 20)
			assert_int_equal(sluice_recv(enter(0), 0, NULL, 0, tag, 0, 0, NULL), 0);
	}
	sim_sleep(SL_MILLISECOND);
	assert_int_equal(sluice_peer_status(enter(0), 0), -EPIPE);
	end();
}

static void count_probe(struct sim_process *from, struct sim_process *to, uint8_t *data,
                        uint32_t length)
{
	if (data[offsetof(struct sl_handshake, type)] == SL_HANDSHAKE_PROBE)
		count_handshake(from, to, data, length);
}

UNIT_TEST(awaited_peers_are_probed_a_few_at_a_time_and_each_in_its_turn)
{
	begin(MOST, false, UNIT_SETTINGS("CONNECTIONS=0", "OUTAGE_LIMIT=5s"));
	be_busy(1, MOST - 1, 1, 8);
	sim_sleep(5 * SL_SECOND);
	for (unsigned i = 1; i < MOST; i++)
		assert_int_equal(sluice_recv(enter(0), i - 1, NULL, 0, 1, 0, 0, NULL), 0);
	sim_fabric.on_datagram = count_probe;
	for (unsigned i = 0; i < 100; i++) {
		handshakes = 0;
		sim_sleep(SL_TICK / 2);
		assert_in_range(handshakes, 0, 32);
	}
	sim_rank_kill(&ranks[MOST - 1]);
	assert_int_equal(await(0, 0).peer, MOST - 2);
	assert_int_equal(statistic(0, "peers_lost"), 1);
	end();
}

static void lose_long_ones(struct sim_process *from, struct sim_process *to, uint8_t *data,
                           uint32_t length)
{
	(void)from, (void)to;
	if (length > 1024)
		*data = 0;
}

UNIT_TEST(a_switch_that_drops_long_datagrams_delays_only_the_first)
{
	uint64_t retransmits;

	begin(2, false, UNIT_SETTINGS("CONNECTIONS=0"));
	sim_fabric.on_datagram = lose_long_ones;
	be_busy(1, 1, 3, 4096);
	sim_sleep(SL_SECOND);
	retransmits = statistic(1, "retransmits");
	be_busy(1, 1, 20, 4096);
	assert_true(retransmits > 0 && statistic(1, "retransmits") == retransmits);
	end();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_rings_follow_the_busy_neighbours),
		cmocka_unit_test(a_wide_ring_passes_from_a_quiet_peer_to_a_busy_one),
		cmocka_unit_test(
			the_first_message_needs_no_handshake_and_a_busy_peer_earns_lanes_and_then_a_ring),
		cmocka_unit_test(only_an_idle_peer_is_evicted_and_only_for_a_busy_one),
		cmocka_unit_test(a_peer_that_is_busy_with_puts_keeps_its_lanes),
		cmocka_unit_test(an_adapter_without_queue_pairs_costs_only_speed),
		cmocka_unit_test(idle_peers_are_not_watched_and_a_death_among_them_is_still_found),
		cmocka_unit_test(a_stopped_peer_is_waited_for_while_every_peer_can_have_lanes),
		cmocka_unit_test(a_peer_that_has_rested_goes_on_where_it_was),
		cmocka_unit_test(a_receive_from_a_dead_peer_without_lanes_fails),
		cmocka_unit_test(handshakes_in_flight_are_bounded_and_resting_peers_are_told),
		cmocka_unit_test(a_queue_pair_is_kept_across_attempts),
		cmocka_unit_test(a_goodbye_overtakes_nothing),
		cmocka_unit_test(awaited_peers_are_probed_a_few_at_a_time_and_each_in_its_turn),
		cmocka_unit_test(a_switch_that_drops_long_datagrams_delays_only_the_first),
	};

	return UNIT_RUN(tests);
}
