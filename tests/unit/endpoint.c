/* Directed runs on the simulated fabric: groups, shortages of memory, odd peers and late rails. */
#include "unit.h"

#include "connection/internal.h"
#include "rank.h"
#include "transport/endpoint.h"
#include "world/task.h"

#define FULL sizeof(struct sluice_completion)
#define LARGE 100000

static struct sim_host hosts[2];
static struct sim_rank ranks[2];
static sluice_peer peers[2];
static char logs[2][4096];

static void keep_line(struct sim_process *process, const char *line)
{
	char *log = logs[process->number];

	snprintf(log + strlen(log), sizeof(logs[0]) - strlen(log), "%s\n", line);
}

static sluice_endpoint *enter(unsigned number)
{
	sim.process = &ranks[number].process;
	return ranks[number].endpoint;
}

static struct sl_peer *peer_of(unsigned number)
{
	return enter(number)->link.table.peers[peers[number]];
}

static void one_port(unsigned number)
{
	sim_host_init(&hosts[number], number, &sim_profiles[0], 1, 1);
}

static void begin_on(void (*make_host)(unsigned number), const char *const *settings)
{
	char address[SLUICE_ADDRESS_SIZE];

	sim_fabric_reset();
	sim_begin(1);
	memset(logs, 0, sizeof(logs));
	for (unsigned i = 0; i < 2; i++) {
		make_host(i);
		sim_rank_init(&ranks[i], i, &hosts[i]);
		ranks[i].process.on_log = keep_line;
		for (const char *const *setting = settings; *setting; setting++)
			sim_rank_set(&ranks[i], "%s", *setting);
		enter(i);
		assert_int_equal(sim_rank_open(&ranks[i], NULL), 0);
	}
	for (unsigned i = 0; i < 2; i++) {
		assert_int_equal(sluice_endpoint_address(enter(!i), address), 0);
		assert_int_equal(sluice_peer_add(enter(i), address, &peers[i]), 0);
	}
}

static void begin(const char *const *settings)
{
	begin_on(one_port, settings);
}

static void end(void)
{
	for (unsigned i = 0; i < 2; i++) {
		enter(i);
		assert_int_equal(sim_rank_close_endpoint(&ranks[i]), 0);
		sim_rank_close_context(&ranks[i]);
	}
}

/* Polls both until rank `number` has a completion. */
static struct sluice_completion await(unsigned number)
{
	struct sluice_completion done;

	while (!sluice_poll(enter(number), &done, 1, FULL)) {
		sluice_poll(enter(!number), NULL, 0, FULL);
		sim_sleep(50 * SL_MICROSECOND);
		assert_true(sim.now < 30 * SL_SECOND);
	}
	return done;
}

static void group_member_advances(const char *idle)
{
	struct sluice_endpoint_attr attr = { .size = sizeof(attr) };
	static char out[LARGE], in[LARGE];
	sluice_endpoint *helper;
	uint64_t received = 0;

	begin(UNIT_SETTINGS("RNDV=copy", idle));
	attr.group = enter(0);
	assert_int_equal(sluice_endpoint_open(ranks[0].context, &attr, &helper), 0);
	memset(out, idle[6], LARGE);
	assert_int_equal(sluice_recv(enter(0), peers[0], in, LARGE, 1, 0, 0, NULL), 0);
	for (unsigned round = 0; !received; round++) {
		/* The helper is long idle by then. */
		if (round == 40)
			assert_int_equal(sluice_send(enter(1), peers[1], out, LARGE, 1, 0, 0, NULL),
			                 0);
		sluice_poll(enter(1), NULL, 0, FULL);
		enter(0);
		for (unsigned polls = 0; polls < 300; polls++)
			assert_int_equal(sluice_poll(helper, NULL, 0, FULL), 0);
		sim_sleep(50 * SL_MICROSECOND);
		sluice_count(enter(0), SLUICE_RECV, &received, NULL);
		assert_true(round < 1000);
	}
	assert_memory_equal(in, out, LARGE);
	assert_int_equal(sluice_endpoint_close(helper), 0);
	end();
}

UNIT_TEST(a_spinning_member_advances_its_group)
{
	group_member_advances("IDLE=spin");
}

UNIT_TEST(a_sleeping_member_advances_its_group)
{
	group_member_advances("IDLE=sleep");
}

/* end() fails the run on any leak. */
UNIT_TEST(opening_fails_cleanly_wherever_memory_runs_out)
{
	struct sluice_endpoint_attr attr = { .size = sizeof(attr), .flags = SLUICE_ENDPOINT_WAIT };
	unsigned failures = 0;

	begin(UNIT_SETTINGS("VBUF_SIZE=512", "SRQ_DEPTH=4"));
	attr.group = enter(0);
	ranks[0].process.refusal_odds = 12;
	for (unsigned round = 0; round < 400; round++) {
		sluice_endpoint *endpoint = NULL;
		int status = sluice_endpoint_open(ranks[0].context, &attr, &endpoint);

		assert_true(status ? status < 0 && !endpoint : !sluice_endpoint_close(endpoint));
		failures += status != 0;
	}
	assert_in_range(failures, 50, 399);
	ranks[0].process.refusal_odds = 0;
	end();
}

UNIT_TEST(structs_of_other_releases_are_read_by_their_size)
{
	struct {
		struct sluice_endpoint_attr known;
		uint64_t later;
	} attr = { .known.size = sizeof(attr), .later = 1 };
	sluice_endpoint *endpoint;

	begin(UNIT_SETTINGS("LOG=warn"));
	enter(0);
	assert_int_equal(sluice_endpoint_open(ranks[0].context, &attr.known, &endpoint), -E2BIG);
	attr.later = 0;
	assert_int_equal(sluice_endpoint_open(ranks[0].context, &attr.known, &endpoint), 0);
	assert_int_equal(sluice_endpoint_close(endpoint), 0);
	attr.known = (struct sluice_endpoint_attr){ .size = sizeof(size_t), .flags = UINT64_MAX };
	assert_int_equal(sluice_endpoint_open(ranks[0].context, &attr.known, &endpoint), 0);
	assert_int_equal(sluice_wait_fd(endpoint), -EINVAL);
	assert_int_equal(sluice_endpoint_close(endpoint), 0);
	attr.known.size = 0;
	assert_int_equal(sluice_endpoint_open(ranks[0].context, &attr.known, &endpoint), -EINVAL);
	assert_int_equal(sluice_context_close(ranks[0].context), -EBUSY);
	end();
}

UNIT_TEST(a_message_waits_for_memory_and_is_not_lost)
{
	static char out[4000] = "kept", in[4000];

	begin(UNIT_SETTINGS("LOG=warn"));
	assert_int_equal(sluice_send(enter(1), peers[1], NULL, 0, 2, 0, 0, NULL), 0);
	assert_int_equal(await(1).status, 0);
	ranks[0].process.refusal_odds = 1;
	assert_int_equal(sluice_send(enter(1), peers[1], out, sizeof(out), 1, 0, 0, NULL), 0);
	for (unsigned polls = 0; polls < 20; polls++) {
		sim_sleep(50 * SL_MICROSECOND);
		assert_int_equal(sluice_poll(enter(0), NULL, 0, FULL), 0);
	}
	assert_contains(logs[0], "out of memory");
	assert_ptr_equal(strchr(logs[0], '\n'), strrchr(logs[0], '\n'));
	ranks[0].process.refusal_odds = 0;
	assert_int_equal(sluice_recv(enter(0), peers[0], in, sizeof(in), 1, 0, 0, NULL), 0);
	assert_int_equal(await(0).length, sizeof(out));
	assert_string_equal(in, "kept");
	end();
}

/* Each side fills its pool before it polls, so only the reserve can acknowledge the other. */
UNIT_TEST(floods_that_cross_take_every_vbuf_and_still_drain)
{
	static char bytes[400];

	begin(UNIT_SETTINGS("VBUF_MAX=8", "VBUF_SIZE=512", "RING_SLOTS=0"));
	assert_int_equal(sluice_send(enter(1), peers[1], NULL, 0, 2, 0, 0, NULL), 0);
	assert_int_equal(await(1).status, 0);
	sim_sleep(SL_SECOND + 100 * SL_MILLISECOND);
	for (unsigned i = 0; i < 2 * 40; i++)
		assert_int_equal(sluice_send(enter(i % 2), peers[i % 2], bytes, sizeof(bytes), 1, 0,
		                             0, NULL),
		                 0);
	for (unsigned i = 0; i < 2 * 40; i++)
		assert_int_equal(await(i % 2).status, 0);
	end();
}

static void raise_version(struct sim_process *from, struct sim_process *to, uint8_t *data,
                          uint32_t length)
{
	(void)to;
	if (from->number == 1 && length > offsetof(struct sl_handshake, version))
		data[offsetof(struct sl_handshake, version)] = SL_WIRE_VERSION + 1;
}

UNIT_TEST(a_caller_with_another_wire_version_is_named_once)
{
	begin(UNIT_SETTINGS("OUTAGE_LIMIT=1s"));
	sim_fabric.on_datagram = raise_version;
	assert_int_equal(sluice_send(enter(1), peers[1], NULL, 0, 1, 0, 0, NULL), 0);
	assert_int_equal(await(1).status, -ECONNRESET);
	assert_contains(logs[0], "wire version");
	assert_ptr_equal(strchr(logs[0], '\n'), strrchr(logs[0], '\n'));
	end();
}

UNIT_TEST(a_receive_that_waits_for_a_closed_peer_is_reported)
{
	begin(UNIT_SETTINGS("STALL_WARNING=1s"));
	assert_int_equal(sluice_recv(enter(0), peers[0], NULL, 0, 1, 0, 0, logs), 0);
	sim_sleep(SL_SECOND);
	enter(1);
	assert_int_equal(sim_rank_close_endpoint(&ranks[1]), 0);
	sim_sleep(2 * SL_SECOND);
	assert_contains(logs[0], "which has closed");
	assert_int_equal(sluice_peer_status(enter(0), peers[0]), -EPIPE);
	assert_int_equal(sluice_cancel(enter(0), logs), 0);
	end();
}

static void pass_message(void)
{
	assert_int_equal(sluice_recv(enter(0), peers[0], NULL, 0, 1, 0, 0, NULL), 0);
	assert_int_equal(sluice_send(enter(1), peers[1], NULL, 0, 1, 0, 0, NULL), 0);
	assert_int_equal(await(1).status, 0);
	assert_int_equal(await(0).status, 0);
}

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

static uint64_t word, word_key, connected_at;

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
		sizeof(atomic), SLUICE_OP_ADD, SLUICE_UINT64, 1, (uintptr_t)to, key,
		&one,           NULL,          NULL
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

static void post_put(void)
{
	static uint64_t flag = 1;
	struct iovec iov = { &flag, sizeof(flag) };

	assert_int_equal(
		sluice_put(enter(1), peers[1], &iov, 1, (uintptr_t)&word, word_key, 0, 0, NULL), 0);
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

/* Its last packet spends the last credit, so the request to confirm it has not left. */
UNIT_TEST(a_delivered_send_succeeds_although_its_receiver_closes_at_once)
{
	static char out[800], in[800];
	struct sluice_completion done;

	begin(UNIT_SETTINGS("CREDITS=2", "RING_SLOTS=0", "VBUF_SIZE=512", "EAGER_MAX=0",
	                    "RNDV=copy"));
	pass_message();
	assert_int_equal(sluice_recv(enter(0), peers[0], in, sizeof(in), 1, 0, 0, NULL), 0);
	assert_int_equal(
		sluice_send(enter(1), peers[1], out, sizeof(out), 1, 0, SLUICE_DELIVERED, NULL), 0);
	while (!sluice_poll(enter(0), &done, 1, FULL)) {
		sluice_poll(enter(1), NULL, 0, FULL);
		sim_sleep(50 * SL_MICROSECOND);
	}
	assert_int_equal(sim_rank_close_endpoint(&ranks[0]), 0);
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

/* The fabric never reuses a queue pair number, so the test makes it look as if it had. */
UNIT_TEST(ranks_that_pause_together_meet_again_at_their_old_addresses)
{
	struct sl_address address;

	begin(UNIT_SETTINGS("LOG=warn"));
	pass_message();
	for (unsigned i = 0; i < 2; i++) {
		enter(i);
		assert_int_equal(sluice_pause(ranks[i].context, 1000), 0);
	}
	for (unsigned i = 0; i < 2; i++) {
		peer_of(i)->away = true;
		assert_int_equal(sluice_resume(ranks[i].context), 0);
	}
	for (unsigned i = 0; i < 2; i++) {
		struct sl_table *table = &ranks[i].endpoint->link.table;

		assert_int_equal(sluice_endpoint_address(enter(!i), &address), 0);
		table->addresses[peers[i]] = address;
		table->peers[peers[i]]->contact.rails[0] = address.rails[0];
		assert_int_equal(sluice_peer_add(enter(i), &address, &peers[i]), 0);
	}
	pass_message();
	end();
}

static void run_both_for(uint64_t duration)
{
	for (uint64_t until = sim.now + duration; sim.now < until; sim_sleep(SL_MILLISECOND))
		for (unsigned i = 0; i < 2; i++)
			sluice_poll(enter(i), NULL, 0, FULL);
}

/* `count` RTSs, each of which needs packets from its sender once it is matched. */
static void flood_with_rts(unsigned count)
{
	static char bytes[300];

	begin(UNIT_SETTINGS("UNEXPECTED_MESSAGES=16", "EAGER_MAX=0", "RNDV=copy", "CREDITS=2",
	                    "RING_SLOTS=0", "VBUF_SIZE=512", "STALL_WARNING=2s"));
	for (unsigned i = 0; i < count; i++)
		assert_int_equal(sluice_send(enter(1), peers[1], bytes, sizeof(bytes), i, 0,
		                             SLUICE_QUIET, NULL),
		                 0);
	run_both_for(3 * SL_SECOND);
	assert_in_range(enter(0)->unexpected.count, 16, 60);
	assert_contains(logs[1], "for the cap on messages");
}

static int receive_rts(unsigned tag)
{
	static char bytes[300];

	assert_int_equal(sluice_recv(enter(0), peers[0], bytes, sizeof(bytes), tag, 0, 0, NULL), 0);
	return await(0).status;
}

UNIT_TEST(a_receive_behind_too_many_messages_fails_and_loses_none)
{
	flood_with_rts(200);
	assert_int_equal(receive_rts(199), -ENOBUFS);
	assert_contains(logs[0], "from behind");
	assert_int_equal(sluice_probe(enter(0), peers[0], 199, 0, 0, NULL, 0, NULL), -ENOBUFS);
	for (unsigned i = 0; i < 200; i++)
		assert_int_equal(receive_rts(i), 0);
	end();
}

UNIT_TEST(closing_delivers_the_injects_that_were_told_to_wait)
{
	begin(UNIT_SETTINGS("UNEXPECTED_MESSAGES=16", "CREDITS=2", "RING_SLOTS=0",
	                    "VBUF_SIZE=512"));
	for (unsigned i = 0; i < 1000; i++)
		assert_int_equal(sluice_inject(enter(1), peers[1], NULL, 0, 1, 0, 0), 0);
	run_both_for(SL_SECOND);
	assert_in_range(enter(0)->unexpected.count, 16, 500);
	enter(1);
	assert_int_equal(sim_rank_close_endpoint(&ranks[1]), 0);
	assert_int_equal(enter(0)->unexpected.count, 1000);
	end();
}

UNIT_TEST(an_endpoint_that_floods_itself_is_refused)
{
	char address[SLUICE_ADDRESS_SIZE];
	sluice_peer self;

	begin(UNIT_SETTINGS("UNEXPECTED_MESSAGES=16"));
	assert_int_equal(sluice_endpoint_address(enter(0), address), 0);
	assert_int_equal(sluice_peer_add(enter(0), address, &self), 0);
	for (unsigned i = 0; i <= 16; i++)
		assert_int_equal(sluice_inject(enter(0), self, NULL, 0, 1, 0, 0),
		                 i < 16 ? 0 : -ENOBUFS);
	assert_contains(logs[0], "SLUICE_UNEXPECTED_MESSAGES");
	end();
}

UNIT_TEST(a_peer_killed_while_paused_is_given_up_once_it_is_waited_for)
{
	for (unsigned kind = 0; kind < 3; kind++) {
		uint64_t start;

		begin(UNIT_SETTINGS("PAUSE_LIMIT=3s"));
		pass_message();
		sim_sleep(SL_SECOND);
		enter(0);
		assert_int_equal(sluice_pause(ranks[0].context, 1000), 0);
		sim_rank_kill(&ranks[0]);
		sim_sleep(10 * SL_SECOND);
		assert_int_equal(sluice_peer_status(enter(1), peers[1]), 0);
		start = sim.now;
		if (kind == 0)
			assert_int_equal(sluice_recv(enter(1), peers[1], NULL, 0, 1, 0, 0, NULL),
			                 0);
		else if (kind == 1)
			assert_int_equal(sluice_send(enter(1), peers[1], NULL, 0, 1, 0, 0, NULL),
			                 0);
		else
			post_put();
		while (!sluice_peer_status(enter(1), peers[1]) && sim.now < start + 5 * SL_SECOND)
			sim_sleep(10 * SL_MILLISECOND);
		assert_in_range(sim.now - start, 2 * SL_SECOND, 4 * SL_SECOND);
		assert_int_equal(await(1).status, -ECONNRESET);
		assert_contains(logs[1], "SLUICE_PAUSE_LIMIT");
		end();
	}
}

/* Rank 1 knows all that shows of rank 0, its id and its ports, and not its secret. */
UNIT_TEST(a_caller_without_the_secret_gets_nothing)
{
	begin(UNIT_SETTINGS("OUTAGE_LIMIT=1s"));
	enter(1)->link.table.addresses[peers[1]].secret[0] ^= 1;
	assert_int_equal(sluice_send(enter(1), peers[1], NULL, 0, 1, 0, 0, NULL), 0);
	assert_int_equal(await(1).status, -ECONNRESET);
	assert_null(peer_of(0));
	assert_contains(logs[0], "does not hold this endpoint's address");
	assert_ptr_equal(strchr(logs[0], '\n'), strrchr(logs[0], '\n'));
	end();
}

static void look_for_secrets(struct sim_process *from, struct sim_process *to, uint8_t *data,
                             uint32_t length)
{
	(void)from, (void)to;
	for (unsigned i = 0; i < 2; i++)
		assert_null(memmem(data, length, ranks[i].endpoint->link.identity.secret, 4));
}

UNIT_TEST(no_handshake_shows_a_secret)
{
	begin(UNIT_SETTINGS("LOG=warn"));
	sim_fabric.on_datagram = look_for_secrets;
	pass_message();
	sim_fabric.on_datagram = NULL;
	end();
}

/* An update from before the first packet arrives after it, with an ack of any age. */
UNIT_TEST(an_update_that_packets_have_passed_is_not_believed)
{
	struct sl_wire_update update = {
		sl_head_make((union sl_counts){ .credits = 20000 }, 0, 0) | SL_HEAD_FULL, 0
	};
	struct sl_work work = { .opcode = SL_WORK_SEND,
		                .sge_count = 1,
		                .sge[0] = { (uintptr_t)&update, sizeof(update), 0 } };
	const struct sl_work *chain = &work;
	struct sl_path *path;

	begin(UNIT_SETTINGS("LOG=warn"));
	pass_message();
	path = sl_peer_first_path(peer_of(1));
	work.flags = (uint8_t)(SL_WORK_INLINE | sl_sendq_signal(path, 1, true));
	assert_int_equal(sl_verbs_post(path->lane, &chain, 1), 0);
	run_both_for(5 * SL_MILLISECOND);
	assert_int_equal(peer_of(0)->full, 0);
	pass_message();
	end();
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
	ranks[0].process.refusal_odds = 1;
	post_increment(1, peers[1]);
	assert_int_equal(await(1).status, -ECONNRESET);
	assert_contains(logs[0], "no queue pair for one-sided operations");
	ranks[0].process.refusal_odds = 0;
	end();
}

UNIT_TEST(a_pause_drops_the_connection_and_a_resume_builds_another)
{
	char address[SLUICE_ADDRESS_SIZE];

	begin(UNIT_SETTINGS("LOG=warn"));
	pass_message();
	enter(0);
	assert_int_equal(sluice_pause(ranks[0].context, 1000), 0);
	for (unsigned i = 0; i < 2; i++)
		assert_null(peer_of(i)->connection);
	enter(0);
	assert_int_equal(sluice_resume(ranks[0].context), 0);
	assert_int_equal(sluice_endpoint_address(enter(0), address), 0);
	assert_int_equal(sluice_peer_add(enter(1), address, &peers[1]), 0);
	pass_message();
	for (unsigned i = 0; i < 2; i++)
		assert_true(peer_of(i)->connection && peer_of(i)->up);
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

static unsigned datagrams_read;

static size_t endless_garbage(struct sl_rail *rail, uint8_t data[SL_DATAGRAM_MAX])
{
	(void)rail;
	assert_true(++datagrams_read < 100000);
	memset(data, 0, 8);
	return 8;
}

UNIT_TEST(a_flood_of_datagrams_keeps_nobody)
{
	struct sl_device flooded;
	const struct sl_device *honest;

	begin(UNIT_SETTINGS("LOG=warn"));
	pass_message();
	honest = enter(0)->link.rails[0]->ops;
	flooded = *honest;
	flooded.receive_datagram = endless_garbage;
	enter(0)->link.rails[0]->ops = &flooded;
	while (datagrams_read < 2000)
		sim_sleep(SL_MILLISECOND);
	assert_true(sim.now < 2 * SL_SECOND);
	pass_message();
	enter(0)->link.rails[0]->ops = honest;
	end();
}

UNIT_TEST(counters_follow_the_operations)
{
	uint64_t succeeded, failed, sent;
	char byte = 0;

	begin(UNIT_SETTINGS("LOG=warn"));
	assert_int_equal(sluice_recv(enter(0), peers[0], NULL, 0, 1, 0, 0, NULL), 0);
	assert_int_equal(sluice_send(enter(1), peers[1], &byte, 1, 1, 0, 0, NULL), 0);
	assert_int_equal(await(0).status, -EMSGSIZE);
	assert_int_equal(sluice_count(enter(0), SLUICE_RECV, &succeeded, &failed), 0);
	assert_true(succeeded == 0 && failed == 1);
	assert_int_equal(sluice_count(enter(0), SLUICE_DATA, NULL, NULL), -EINVAL);
	assert_int_equal(sluice_statistic(enter(1), "sent_channel", &sent), 0);
	assert_int_equal(sent, 1);
	end();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_spinning_member_advances_its_group),
		cmocka_unit_test(a_sleeping_member_advances_its_group),
		cmocka_unit_test(opening_fails_cleanly_wherever_memory_runs_out),
		cmocka_unit_test(structs_of_other_releases_are_read_by_their_size),
		cmocka_unit_test(a_message_waits_for_memory_and_is_not_lost),
		cmocka_unit_test(floods_that_cross_take_every_vbuf_and_still_drain),
		cmocka_unit_test(a_caller_with_another_wire_version_is_named_once),
		cmocka_unit_test(a_receive_that_waits_for_a_closed_peer_is_reported),
		cmocka_unit_test(a_rail_that_has_worked_is_tried_however_unlikely_its_address),
		cmocka_unit_test(an_atomic_waits_for_a_first_port_that_answered_late),
		cmocka_unit_test(atomics_fail_after_the_outage_limit_and_work_after_the_repair),
		cmocka_unit_test(an_owner_without_its_first_port_does_not_wait_for_ever),
		cmocka_unit_test(adding_a_rail_leaves_no_atomic_in_doubt),
		cmocka_unit_test(adding_a_rail_repeats_no_put),
		cmocka_unit_test(a_failover_repeats_no_put_and_no_atomic),
		cmocka_unit_test(a_put_succeeds_although_its_target_closes_on_seeing_it),
		cmocka_unit_test(the_first_atomic_repeats_no_put),
		cmocka_unit_test(an_acknowledged_put_succeeds_although_its_target_closes),
		cmocka_unit_test(a_delivered_send_succeeds_although_its_receiver_closes_at_once),
		cmocka_unit_test(a_refused_access_fails_no_other),
		cmocka_unit_test(ranks_that_pause_together_meet_again_at_their_old_addresses),
		cmocka_unit_test(a_receive_behind_too_many_messages_fails_and_loses_none),
		cmocka_unit_test(closing_delivers_the_injects_that_were_told_to_wait),
		cmocka_unit_test(an_endpoint_that_floods_itself_is_refused),
		cmocka_unit_test(a_peer_killed_while_paused_is_given_up_once_it_is_waited_for),
		cmocka_unit_test(a_caller_without_the_secret_gets_nothing),
		cmocka_unit_test(no_handshake_shows_a_secret),
		cmocka_unit_test(one_sided_lanes_are_added_to_the_connection_that_is_there),
		cmocka_unit_test(a_target_that_cannot_add_lanes_says_so_and_keeps_nobody_waiting),
		cmocka_unit_test(a_pause_drops_the_connection_and_a_resume_builds_another),
		cmocka_unit_test(a_rank_that_cannot_make_lanes_probes_by_its_timer),
		cmocka_unit_test(a_peer_that_does_not_quiesce_is_asked_by_the_timer),
		cmocka_unit_test(an_update_that_packets_have_passed_is_not_believed),
		cmocka_unit_test(a_flood_of_datagrams_keeps_nobody),
		cmocka_unit_test(counters_follow_the_operations),
	};

	return UNIT_RUN(tests);
}
