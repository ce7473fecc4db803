/* Directed runs: rails that fail or come late, and one-sided lanes. */
#include "device/verbs/rail.h"
#include "pair.h"

static uint64_t connected_at;

/* By their addresses only .2 and .3 look like a pair. */
static void two_ports_in_one_subnet(unsigned number)
{
	sim_host_init(&hosts[number], number, &sim_profiles[1], 2, 1);
	hosts[number].ports[0].in_common_subnet = number ? 4 : 1;
	hosts[number].ports[1].in_common_subnet = number ? 3 : 2;
}

UNIT_TEST(a_rail_that_has_worked_is_tried_however_unlikely_its_address)
{
	uint64_t failbacks = 0, count;

	begin_on(two_ports_in_one_subnet, UNIT_SETTINGS("OUTAGE_LIMIT=10s"));
	pass_message();
	sim_sleep(5 * SL_SECOND);
	hosts[1].ports[1].mute = true;
	sim_sleep(6 * SL_SECOND);
	pass_message();
	hosts[1].ports[1].mute = false;
	sim_sleep(3 * SL_SECOND);
	sim_port_set_down(&hosts[1].ports[0], true);
	pass_message();
	sim_port_set_down(&hosts[1].ports[0], false);
	sim_sleep(3 * SL_SECOND);
	for (unsigned i = 0; i < 2; i++) {
		assert_int_equal(peer_of(i)->pairs, 2);
		assert_int_equal(sluice_statistic(enter(i), "failbacks", &count), 0);
		failbacks += count;
	}
	assert_true(failbacks > 0);
	end();
}

UNIT_TEST(the_pair_that_carries_datagrams_is_probed_however_unlikely_its_address)
{
	begin_on(two_ports_in_one_subnet, UNIT_SETTINGS("OUTAGE_LIMIT=10s", "CONNECTIONS=0"));
	hosts[1].ports[1].mute = true;
	pass_message();
	for (unsigned i = 0; i < 30; i++, sim_sleep(SL_SECOND))
		assert_int_equal(sluice_peer_status(enter(0), 0), 0);
	end();
}

static void two_ports(unsigned number)
{
	sim_host_init(&hosts[number], number, &sim_profiles[0], 2, 1);
}

/* Both of rank 0's ports answer rank 1's only one. */
static void two_ports_against_one(unsigned number)
{
	sim_host_init(&hosts[number], number, &sim_profiles[0], number ? 1 : 2, 1);
	hosts[number].ports[1].network = 0;
}

/* The connection comes up without one of rank 0's ports. */
static void begin_without_port(void (*make_host)(unsigned number), unsigned port)
{
	sluice_region *region;

	begin_on(make_host,
	         UNIT_SETTINGS("ATOMICS=adapter", "OUTAGE_LIMIT=10s", "STALL_WARNING=2s"));
	enter(0);
	word = 0;
	assert_int_equal(sluice_region_register(ranks[0].context, &word, sizeof(word),
	                                        SLUICE_REMOTE_READ | SLUICE_REMOTE_WRITE, &region),
	                 0);
	word_key = sluice_region_key(region);
	hosts[0].ports[port].mute = true;
	pass_message();
	assert_int_equal(sl_peer_first_path(peer_of(1))->peer_port, !port);
	connected_at = sim.now;
}

static void post_increment(unsigned number, sluice_peer target)
{
	uint64_t one = 1;
	struct sluice_atomic atomic = { .size = sizeof(atomic),
		                        .op = SLUICE_OP_ADD,
		                        .type = SLUICE_UINT64,
		                        .count = 1,
		                        .address = (uintptr_t)&word,
		                        .key = word_key,
		                        .operand = &one };

	assert_int_equal(sluice_atomic(enter(number), target, &atomic, 0, NULL), 0);
}

UNIT_TEST(an_atomic_waits_for_a_first_port_that_answered_late)
{
	void (*layouts[])(unsigned) = { two_ports, two_ports_against_one };

	for (unsigned i = 0; i < 2; i++) {
		begin_without_port(layouts[i], 0);
		hosts[0].ports[0].mute = false;
		post_increment(1, peers[1]);
		assert_int_equal(await(1).status, 0);
		assert_int_equal(word, 1);
		assert_true(sim.now - connected_at < SL_SECOND / 2);
		end();
	}
}

UNIT_TEST(atomics_fail_after_the_outage_limit_and_work_after_the_repair)
{
	begin_without_port(two_ports, 0);
	post_increment(1, peers[1]);
	assert_int_equal(await(1).status, -ENETUNREACH);
	assert_in_range(sim.now - connected_at, 9 * SL_SECOND, 11 * SL_SECOND);
	assert_contains(logs[1], "for a rail to its first port");
	assert_contains(logs[1], "no rail has reached its first port for 10.0 s");
	pass_message();
	hosts[0].ports[0].mute = false;
	post_increment(1, peers[1]);
	assert_int_equal(await(1).status, -ENETUNREACH);
	sim_sleep(2 * SL_SECOND);
	post_increment(1, peers[1]);
	assert_int_equal(await(1).status, 0);
	assert_int_equal(word, 1);
	end();
}

UNIT_TEST(an_owner_without_its_first_port_does_not_wait_for_ever)
{
	char address[SLUICE_ADDRESS_SIZE];
	sluice_peer self;

	begin_without_port(two_ports, 0);
	sim_port_set_down(&hosts[0].ports[0], true);
	sim_sleep(SL_SECOND);
	assert_int_equal(sluice_endpoint_address(enter(0), address), 0);
	assert_int_equal(sluice_peer_add(enter(0), address, &self), 0);
	post_increment(0, self);
	assert_int_equal(await(0).status, -ENETUNREACH);
	end();
}

static void post_fetch(unsigned number, uint64_t *to, uint64_t key, uint64_t *old)
{
	uint64_t one = 1;
	struct sluice_atomic atomic = {
		.size = sizeof(atomic), SLUICE_OP_ADD, SLUICE_UINT64, 1, (uintptr_t)to, key, &one
	};

	atomic.result = old;
	assert_int_equal(sluice_atomic(enter(number), peers[number], &atomic, 0, old), 0);
}

/* Either rank may be the one that seeks, and an atomic is under way at all times. */
UNIT_TEST(adding_a_rail_leaves_no_atomic_in_doubt)
{
	for (unsigned run = 0; run < 16; run++) {
		unsigned seeker = run % 2;
		uint64_t count = 0, old;

		begin_without_port(two_ports, 1);
		hosts[0].ports[0].latency = hosts[1].ports[0].latency = SL_MILLISECOND;
		/* A result that is lost on its way can be had only from the old queue pair. */
		sim_fabric.weather.loss_odds = 2 + run / 2;
		post_fetch(1, &word, word_key, &old);
		for (; sim.now < connected_at + 6 * SL_SECOND; count++) {
			/* The rail comes once the lanes for atomics are busy. */
			hosts[0].ports[1].mute = sim.now < connected_at + SL_SECOND / 2;
			peer_of(!seeker)->connection->failback.due_in = SL_NEVER;
			/* Only a peer that is watched is sought. */
			assert_int_equal(sluice_peer_status(enter(0), peers[0]), 0);
			post_fetch(1, &word, word_key, &old);
			assert_int_equal(await(1).status, 0);
		}
		assert_int_equal(await(1).status, 0);
		assert_int_equal(word, count + 1);
		assert_int_equal(peer_of(1)->pairs, 2);
		end();
	}
}

static unsigned puts_landed;

static void count_put(const struct sim_transfer *transfer)
{
	puts_landed +=
		transfer->opcode == IBV_WR_RDMA_WRITE && transfer->remote == (uintptr_t)&word;
}

/* A flag that its reader has cleared would be set again. */
UNIT_TEST(adding_a_rail_repeats_no_put)
{
	unsigned count = 0;

	begin_without_port(two_ports, 1);
	hosts[0].ports[1].mute = false;
	hosts[0].ports[0].latency = hosts[1].ports[0].latency = SL_MILLISECOND;
	sim_fabric.on_delivery = count_put;
	/* At any time some have landed and are not acknowledged yet. */
	for (; sim.now < connected_at + 3 * SL_SECOND; count++) {
		post_put();
		sim_sleep(SL_MILLISECOND / 4);
		sluice_poll(enter(0), NULL, 0, FULL);
		sluice_poll(enter(1), NULL, 0, FULL);
	}
	for (unsigned i = 0; i < count; i++)
		assert_int_equal(await(1).status, 0);
	assert_int_equal(puts_landed, count);
	assert_int_equal(peer_of(1)->pairs, 2);
	end();
}

/* Two rails, both in use, and one-sided lanes on them. */
static void begin_one_sided(void)
{
	begin_without_port(two_ports, 1);
	hosts[0].ports[1].mute = false;
	sim_sleep(3 * SL_SECOND);
	post_increment(1, peers[1]);
	assert_int_equal(await(1).status, 0);
	assert_int_equal(peer_of(1)->pairs, 2);
}

static void mute_target(bool mute)
{
	hosts[0].ports[0].mute = hosts[0].ports[1].mute = mute;
}

/* The target sees a flag and clears it, and the origin hears nothing until its lanes have failed.
 */
UNIT_TEST(a_failover_repeats_no_put_and_no_atomic)
{
	begin_one_sided();
	for (unsigned atomic = 0; atomic < 2; atomic++) {
		post_increment(1, peers[1]);
		assert_int_equal(await(1).status, 0);
		word = 0;
		mute_target(true);
		if (atomic)
			post_increment(1, peers[1]);
		else
			post_put();
		sim_sleep(SL_MILLISECOND);
		assert_int_equal(word, 1);
		word = 0;
		sim_sleep(5 * SL_SECOND);
		mute_target(false);
		assert_int_equal(await(1).status, 0);
		assert_int_equal(word, 0);
	}
	assert_contains(logs[1], "reconnected");
	end();
}

static void uncounting_port(unsigned number)
{
	sim_host_init(&hosts[number], number, &sim_profiles[2], 1, 1);
	assert_true(hosts[number].profile->keeps_no_count);
}

static void begin_uncounted_puts(void)
{
	sluice_region *region;

	begin_on(uncounting_port, UNIT_SETTINGS("LOG=warn"));
	enter(0);
	assert_int_equal(sluice_region_register(ranks[0].context, &word, sizeof(word),
	                                        SLUICE_REMOTE_READ | SLUICE_REMOTE_WRITE, &region),
	                 0);
	word_key = sluice_region_key(region);
	post_put();
	assert_int_equal(await(1).status, 0);
	sim_sleep(SL_SECOND);
	puts_landed = 0;
	sim_fabric.on_delivery = count_put;
}

UNIT_TEST(the_first_atomic_repeats_no_put)
{
	begin_uncounted_puts();
	hosts[0].ports[0].latency = SL_MILLISECOND;
	post_put();
	sim_sleep(SL_MILLISECOND / 2);
	post_increment(1, peers[1]);
	for (unsigned i = 0; i < 2; i++)
		assert_int_equal(await(1).status, 0);
	assert_int_equal(puts_landed, 1);
	end();
}

/* The second put has no read behind it until its origin polls. */
UNIT_TEST(an_acknowledged_put_succeeds_although_its_target_closes)
{
	begin_uncounted_puts();
	post_put();
	post_put();
	sim_sleep(SL_MILLISECOND);
	ranks[1].process.stopped_until = sim.now + SL_MILLISECOND;
	enter(0);
	assert_int_equal(sim_rank_close_endpoint(&ranks[0]), 0);
	for (unsigned i = 0; i < 2; i++)
		assert_int_equal(await(1).status, 0);
	end();
}

UNIT_TEST(a_put_succeeds_although_its_target_closes_on_seeing_it)
{
	begin_one_sided();
	post_put();
	assert_int_equal(await(1).status, 0);
	word = 0;
	hosts[0].ports[0].latency = hosts[0].ports[1].latency = SL_MILLISECOND;
	post_put();
	while (!word)
		sim_sleep(SL_MICROSECOND);
	enter(0);
	assert_int_equal(sim_rank_close_endpoint(&ranks[0]), 0);
	assert_int_equal(await(1).status, 0);
	end();
}

static bool any_access(uint64_t address)
{
	return address;
}

/* Both ranks have atomics under way, before and behind the access that is refused. */
UNIT_TEST(a_refused_access_fails_no_other)
{
	static uint64_t words[2], closed, olds[2][8], unused;
	const uint32_t rights = SLUICE_REMOTE_READ | SLUICE_REMOTE_WRITE;

	for (unsigned atomic = 0; atomic < 2; atomic++) {
		struct iovec iov = { &unused, sizeof(unused) };
		uint64_t keys[2], closed_key;
		sluice_region *region;

		begin_one_sided();
		sim_fabric.excuses = any_access;
		for (unsigned i = 0; i < 2; i++) {
			enter(i);
			assert_int_equal(sluice_region_register(ranks[i].context, &words[i], 8,
			                                        rights, &region),
			                 0);
			keys[i] = sluice_region_key(region);
			post_fetch(!i, &words[i], keys[i], &unused);
			assert_int_equal(await(!i).status, 0);
			words[i] = 0;
		}
		enter(0);
		assert_int_equal(
			sluice_region_register(ranks[0].context, &closed, 8, rights, &region), 0);
		closed_key = sluice_region_key(region);
		post_fetch(1, &closed, closed_key, &unused);
		assert_int_equal(await(1).status, 0);
		enter(0);
		assert_int_equal(sluice_region_close(region), 0);
		for (unsigned i = 0; i < 4; i++)
			hosts[i / 2].ports[i % 2].latency = (i % 2 ? 1 : 5) * SL_MILLISECOND;
		for (unsigned i = 0; i < 8; i++) {
			if (i == 4 && atomic)
				post_fetch(1, &closed, closed_key, &unused);
			else if (i == 4)
				assert_int_equal(sluice_put(enter(1), peers[1], &iov, 1,
				                            (uintptr_t)&closed, closed_key, 0, 0,
				                            &unused),
				                 0);
			for (unsigned from = 0; from < 2; from++)
				post_fetch(from, &words[!from], keys[!from], &olds[from][i]);
			sim_sleep(SL_MILLISECOND);
		}
		for (unsigned i = 0; i < 8 + 9; i++) {
			struct sluice_completion done = await(i >= 8);

			assert_int_equal(done.status, done.context == &unused ? -ENOKEY : 0);
		}
		for (unsigned i = 0; i < 16; i++)
			assert_int_equal(olds[i / 8][i % 8], i % 8);
		assert_true(words[0] == 8 && words[1] == 8);
		end();
	}
}

static unsigned datagrams_sent;

/* NOLINTNEXTLINE(readability-non-const-parameter): the hook may change datagrams. */
static void count_datagram(struct sim_process *from, struct sim_process *to, uint8_t *data,
                           uint32_t length)
{
	(void)from, (void)to, (void)data, (void)length;
	assert_true(++datagrams_sent < 500);
}

static void count_datagrams_for(uint64_t duration)
{
	datagrams_sent = 0;
	sim_fabric.on_datagram = count_datagram;
	sim_sleep(duration);
	sim_fabric.on_datagram = NULL;
	assert_true(datagrams_sent > 0);
}

/* Either end may be first, or both at once, and any of the datagrams may be lost. */
UNIT_TEST(one_sided_lanes_are_added_to_the_connection_that_is_there)
{
	for (unsigned run = 0; run < 12; run++) {
		struct iovec iov = { &connected_at, sizeof(connected_at) };
		const struct sl_lane *lanes[2];
		sluice_region *region;
		uint64_t theirs = 0;

		begin_without_port(two_ports, 1);
		enter(1);
		assert_int_equal(sluice_region_register(ranks[1].context, &theirs, sizeof(theirs),
		                                        SLUICE_REMOTE_READ | SLUICE_REMOTE_WRITE,
		                                        &region),
		                 0);
		run_both_for(SL_MILLISECOND);
		for (unsigned i = 0; i < 2; i++) {
			lanes[i] = sl_peer_lane(peer_of(i));
			assert_null(peer_of(i)->paths[SL_FOR_TRANSFERS]);
		}
		uint32_t epoch = peer_of(0)->epoch;

		sim_fabric.weather.datagram_odds = run / 2 ? 1 + run / 2 : 0;
		post_increment(1, peers[1]);
		if (run % 2) {
			assert_int_equal(sluice_put(enter(0), peers[0], &iov, 1, (uintptr_t)&theirs,
			                            sluice_region_key(region), 0, 0, NULL),
			                 0);
			assert_int_equal(await(0).status, 0);
			assert_int_equal(theirs, connected_at);
		}
		assert_int_equal(await(1).status, 0);
		assert_int_equal(word, 1);
		for (unsigned i = 0; i < 2; i++) {
			assert_int_equal(peer_of(i)->epoch, epoch);
			assert_ptr_equal(sl_peer_lane(peer_of(i)), lanes[i]);
			assert_non_null(peer_of(i)->paths[SL_FOR_ATOMICS]);
		}
		sim_fabric.weather.datagram_odds = 0;
		end();
	}
}

UNIT_TEST(a_target_that_cannot_add_lanes_says_so_and_keeps_nobody_waiting)
{
	begin_without_port(two_ports, 1);
	post_put();
	assert_int_equal(await(1).status, 0);
	hosts[0].adapters[0].max_qp = 0;
	post_increment(1, peers[1]);
	assert_int_equal(await(1).status, -ENETUNREACH);
	assert_contains(logs[0], "cannot make a queue pair");
	assert_contains(logs[1], "no queue pair to it could be made in 10.0 s");
	pass_message();
	end();
}

UNIT_TEST(a_rank_that_cannot_make_lanes_probes_by_its_timer)
{
	begin_one_sided();
	ranks[1].process.refusal_odds = 1;
	sl_path_fault(&enter(1)->link, sl_peer_first_path(peer_of(1)), NULL);
	count_datagrams_for(2 * SL_SECOND);
	ranks[1].process.refusal_odds = 0;
	pass_message();
	end();
}

/* Each takes the other for being in another connection, and so does not quiesce for it. */
UNIT_TEST(a_peer_that_does_not_quiesce_is_asked_by_the_timer)
{
	begin_without_port(two_ports, 1);
	hosts[0].ports[1].mute = false;
	peer_of(0)->epoch++;
	count_datagrams_for(3 * SL_SECOND);
	peer_of(0)->epoch--;
	end();
}

static void make_stale(struct sim_process *from, struct sim_process *to, uint8_t *data,
                       uint32_t length)
{
	struct sl_handshake handshake;

	memcpy(&handshake, data, SL_MIN(length, sizeof(handshake)));
	handshake.epoch--;
	handshake.rails[0].qpn[0] ^= 0x40;
	handshake.proof = sl_wire_proof(ranks[to->number].endpoint->link.identity.secret,
	                                &handshake, offsetof(struct sl_handshake, proof));
	memcpy(data, &handshake, sizeof(handshake));
	assert_int_equal(from->number, 0);
	sim_fabric.on_datagram = NULL;
}

UNIT_TEST(a_late_datagram_does_not_bring_back_an_old_address)
{
	begin_without_port(two_ports, 1);
	sim_fabric.on_datagram = make_stale;
	sl_connection_wake(&enter(0)->link, peer_of(0));
	run_both_for(5 * SL_MILLISECOND);
	assert_null(sim_fabric.on_datagram);
	post_put();
	assert_int_equal(await(1).status, 0);
	assert_true(sim.now < connected_at + SL_SECOND / 2);
	end();
}

UNIT_TEST(a_rebuilt_connection_adds_its_lanes_again_unasked)
{
	uint32_t epoch;

	begin_one_sided();
	epoch = peer_of(1)->epoch;
	sl_path_fault(&enter(1)->link, sl_peer_first_path(peer_of(1)), NULL);
	run_both_for(SL_SECOND);
	assert_true(peer_of(1)->epoch > epoch);
	assert_int_equal(peer_of(1)->connection->usable, SL_ROLES);
	end();
}

static unsigned refusals_left;

static int refuse_added_lanes(struct sl_lane *lane, const struct sl_route *to,
                              const struct sl_lane_address *remote)
{
	if (((struct sl_path *)lane->owner)->place < SL_MAX_MESSAGE_LANES || !refusals_left)
		return sl_verbs_device.connect_lane(lane, to, remote);
	refusals_left--;
	return -ENOMEM;
}

UNIT_TEST(lanes_that_cannot_be_connected_are_retried_and_then_done_without)
{
	struct sl_device refusing = sl_verbs_device;

	refusing.connect_lane = refuse_added_lanes;
	for (unsigned run = 0; run < 4; run++) {
		unsigned end_that_fails = run % 2, refusals = run < 2 ? 3 : 100;

		begin_without_port(two_ports, 1);
		refusals_left = refusals;
		enter(end_that_fails)->link.rails[0]->ops = &refusing;
		post_put();
		if (refusals == 3) {
			assert_int_equal(await(1).status, 0);
			run_both_for(12 * SL_SECOND);
			pass_message();
		} else {
			assert_int_equal(await(1).status, 0);
			assert_int_equal(word, 1);
			assert_in_range(refusals_left, 90, 99);
			assert_contains(logs[end_that_fails], "so it is reached by datagrams");
			run_both_for(SL_SECOND);
			assert_true(sl_peer_on_datagrams(peer_of(0)) &&
			            sl_peer_on_datagrams(peer_of(1)));
			pass_message();
		}
		end();
	}
}

/* The target learns of the refusal from its adapter, and is the one that rebuilds. */
UNIT_TEST(a_lane_that_fails_alone_costs_no_rail)
{
	struct sl_verbs_lane *lane;

	begin_one_sided();
	lane = sl_verbs_lane(peer_of(0)->paths[SL_FOR_TRANSFERS]->lane);
	sl_lane_fail(lane, "a test's refusal");
	run_both_for(SL_SECOND / 2);
	assert_contains(logs[0], "a test's refusal; reconnected over 2 of 2 rails");
	end();
}

static void second_port_is_down(unsigned number)
{
	two_ports(number);
	hosts[number].ports[1].down = true;
}

/* The region and the buffers were registered while its adapter was standing by. */
UNIT_TEST(a_port_that_was_down_at_the_start_is_taken_up)
{
	sluice_region *region;

	begin_on(second_port_is_down, UNIT_SETTINGS("LOG=warn"));
	enter(0);
	assert_int_equal(sluice_region_register(ranks[0].context, &word, sizeof(word),
	                                        SLUICE_REMOTE_WRITE, &region),
	                 0);
	word_key = sluice_region_key(region);
	pass_message();
	assert_int_equal(enter(0)->link.port_count, 1);
	for (unsigned i = 0; i < 2; i++)
		sim_port_set_down(&hosts[i].ports[1], false);
	for (unsigned i = 0; i < 20; i++, sim_sleep(SL_SECOND / 10))
		pass_message();
	assert_int_equal(peer_of(1)->pairs, 2);
	sim_port_set_down(&hosts[0].ports[0], true);
	word = 0;
	post_put();
	assert_int_equal(await(1).status, 0);
	assert_int_equal(word, 1);
	assert_int_equal(peer_of(1)->paths[SL_FOR_TRANSFERS]->peer_port, 1);
	end();
}

static void eight_ports(unsigned number)
{
	sim_host_init(&hosts[number], number, &sim_profiles[0], 8, 1);
}

UNIT_TEST(a_large_message_is_spread_over_eight_rails)
{
	static char out[8 << 20], in[8 << 20];

	begin_on(eight_ports, UNIT_SETTINGS("LOG=warn"));
	memset(out, 7, sizeof(out));
	assert_int_equal(sluice_recv(enter(0), peers[0], in, sizeof(in), 1, 0, 0, NULL), 0);
	assert_int_equal(sluice_send(enter(1), peers[1], out, sizeof(out), 1, 0, 0, NULL), 0);
	assert_int_equal(await(0).status | await(1).status, 0);
	assert_memory_equal(in, out, sizeof(in));
	for (unsigned port = 0; port < 8; port++)
		assert_true(enter(0)->link.bytes_sent[port] > 0);
	end();
}

/* The likeliest pair of ports is dead from the start, and then the other dies. */
UNIT_TEST(datagrams_find_a_rail_that_works)
{
	begin_on(two_ports, UNIT_SETTINGS("CONNECTIONS=0"));
	for (unsigned port = 0; port < 2; port++) {
		hosts[0].ports[port].mute = true;
		hosts[0].ports[!port].mute = false;
		pass_message();
		run_both_for(SL_SECOND / 2);
		assert_int_equal(peer_of(1)->held_count, 0);
		assert_int_equal(peer_of(1)->datagrams.pair.port, !port);
	}
	end();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_port_that_was_down_at_the_start_is_taken_up),
		cmocka_unit_test(a_large_message_is_spread_over_eight_rails),
		cmocka_unit_test(datagrams_find_a_rail_that_works),
		cmocka_unit_test(a_rail_that_has_worked_is_tried_however_unlikely_its_address),
		cmocka_unit_test(
			the_pair_that_carries_datagrams_is_probed_however_unlikely_its_address),
		cmocka_unit_test(an_atomic_waits_for_a_first_port_that_answered_late),
		cmocka_unit_test(atomics_fail_after_the_outage_limit_and_work_after_the_repair),
		cmocka_unit_test(an_owner_without_its_first_port_does_not_wait_for_ever),
		cmocka_unit_test(adding_a_rail_leaves_no_atomic_in_doubt),
		cmocka_unit_test(adding_a_rail_repeats_no_put),
		cmocka_unit_test(a_failover_repeats_no_put_and_no_atomic),
		cmocka_unit_test(the_first_atomic_repeats_no_put),
		cmocka_unit_test(an_acknowledged_put_succeeds_although_its_target_closes),
		cmocka_unit_test(a_put_succeeds_although_its_target_closes_on_seeing_it),
		cmocka_unit_test(a_refused_access_fails_no_other),
		cmocka_unit_test(one_sided_lanes_are_added_to_the_connection_that_is_there),
		cmocka_unit_test(a_target_that_cannot_add_lanes_says_so_and_keeps_nobody_waiting),
		cmocka_unit_test(a_rank_that_cannot_make_lanes_probes_by_its_timer),
		cmocka_unit_test(a_peer_that_does_not_quiesce_is_asked_by_the_timer),
		cmocka_unit_test(a_late_datagram_does_not_bring_back_an_old_address),
		cmocka_unit_test(a_rebuilt_connection_adds_its_lanes_again_unasked),
		cmocka_unit_test(lanes_that_cannot_be_connected_are_retried_and_then_done_without),
		cmocka_unit_test(a_lane_that_fails_alone_costs_no_rail),
	};

	return UNIT_RUN(tests);
}
