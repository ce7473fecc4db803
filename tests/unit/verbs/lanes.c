/* Traffic through the verbs device: on each simulated adapter, or with --adapter on a real one. */
#include "bed.h"

#define EVERY_SETTING(name, ...)                                        \
	UNIT_TEST(name##_shared)                                        \
	{                                                               \
		bed_open(UNIT_SETTINGS(__VA_ARGS__));                   \
		name();                                                 \
		bed_end();                                              \
	}                                                               \
	UNIT_TEST(name##_own)                                           \
	{                                                               \
		bed_open(UNIT_SETTINGS(__VA_ARGS__, "SLUICE_SRQ=off")); \
		name();                                                 \
		bed_end();                                              \
	}
#define BOTH(name) cmocka_unit_test(name##_shared), cmocka_unit_test(name##_own)

static void complete(struct sl_lane *lane, struct sl_work work)
{
	work.flags |= SL_WORK_SIGNALLED;
	bed_post(lane, work);
	assert_int_equal(bed_completion(&bed.near).status, 0);
	assert_int_equal(lane->completed, lane->posted);
}

UNIT_TEST(a_burst_of_datagrams_arrives_whole)
{
	enum {
		BURST = 200
	};
	uint8_t data[SL_DATAGRAM_MAX], expected[SL_DATAGRAM_MAX];

	bed_open(NULL);

	struct sl_rail *near = bed.near.rail, *far = bed.far.rail;
	struct sl_route to = bed_route(&bed.far);

	size_t size = SL_MIN(near->max_datagram, far->max_datagram);

	for (int round = 0; round < 3; round++) {
		bool seen[BURST] = { 0 };

		far->ops->listen(far, false);
		assert_int_equal(far->ops->receive_datagram(far, data), 0);
		for (int i = 0; i < BURST; i++) {
			memset(data, i, sizeof(data));
			bed_until(!near->ops->send_datagram(near, &to, data, size, false));
		}
		bed_until(bed_is_readable(far->control_fd));
		for (int i = 0; i < BURST; i++) {
			bed_until(far->ops->receive_datagram(far, data) == size);
			memset(expected, data[0], sizeof(expected));
			assert_memory_equal(data, expected, size);
			assert_false(seen[data[0]]);
			seen[data[0]] = true;
		}
	}
	bed_end();
}

UNIT_TEST(datagrams_go_on_after_one_to_nobody)
{
	bed_open(NULL);

	struct sl_rail *near = bed.near.rail;
	struct sl_route nobody = bed_route(&bed.far);

	nobody.rail.qpn[2] ^= 0x40;
	assert_int_equal(near->ops->send_datagram(near, &nobody, "x", 1, false), 0);
	nobody.rail.kind = 99;
	assert_int_equal(near->ops->send_datagram(near, &nobody, "x", 1, false), -EHOSTUNREACH);
	bed_check_traffic();
	bed_end();
}

UNIT_TEST(writes_reads_and_atomics_take_effect)
{
	bed_open(NULL);

	struct pair pair = bed_connect(0);
	uint64_t *near = (uint64_t *)bed.near.memory, *far = (uint64_t *)bed.far.memory;

	memset(near, 7, BED_MEMORY);
	complete(pair.near, bed_work(SL_WORK_WRITE, 0, BED_MEMORY, 0));
	bed_until(!memcmp(far, near, BED_MEMORY));
	memset(far, 9, BED_MEMORY);
	complete(pair.near, bed_work(SL_WORK_READ, 0, BED_MEMORY, 0));
	assert_memory_equal(near, far, BED_MEMORY);
	complete(pair.near, (struct sl_work){ .opcode = SL_WORK_WRITE });

	if (bed.near.rail->max_inline) {
		uint64_t word = 40;

		assert_int_equal(sl_verbs_write_inline(pair.near, &word, sizeof(word),
		                                       (uintptr_t)far, bed.far.keys->rkey[0],
		                                       SL_WORK_SIGNALLED),
		                 0);
		word = 0;
		assert_int_equal(bed_completion(&bed.near).status, 0);
		bed_until(*far == 40);
	}
	if (sl_verbs_device.atomicity(bed.near.verbs) != SL_ATOMIC_NONE) {
		struct sl_work work = bed_work(SL_WORK_FETCH_ADD, 0, 8, 0);

		*far = 40;
		work.compare_add = 2;
		complete(pair.near, work);
		assert_int_equal(*near, 40);
		work.opcode = SL_WORK_COMPARE_SWAP;
		work.compare_add = 42;
		work.swap = 5;
		complete(pair.near, work);
		assert_int_equal(*near, 42);
		assert_int_equal(*far, 5);
	}
	if (bed.profile)
		assert_int_equal(pair.far->in_order, bed.profile->in_order);
	bed_disconnect(pair);
	bed_end();
}

/* A write and a read each take a packet for every MTU of their length, and an empty one takes one.
 */
UNIT_TEST(a_stopped_lane_counts_the_packets_that_it_accepted)
{
	bed_open(NULL);

	struct pair pair = bed_connect(0);
	uint32_t mtu = pair.near->mtu;

	complete(pair.near, bed_work(SL_WORK_WRITE, 0, 2 * mtu + 1, 0));
	complete(pair.near, bed_work(SL_WORK_READ, 0, 2 * mtu, 0));
	complete(pair.near, (struct sl_work){ .opcode = SL_WORK_WRITE });
	complete(pair.near, bed_work(SL_WORK_WRITE, 0, mtu, 0));
	assert_int_equal(sl_verbs_stop_lane(pair.far),
	                 bed.profile && bed.profile->keeps_no_count ? 0 : 3 + 2 + 1 + 1);
	assert_int_equal(sl_verbs_stop_lane(pair.near), 0);
	bed_disconnect(pair);
	bed_end();
}

/* Posts BED_RECEIVES packets as one chain, and takes them only after all have been sent. */
static void pass_full_window(struct pair pair, uint32_t round)
{
	struct sl_work works[BED_RECEIVES];
	const struct sl_work *chain[BED_RECEIVES];
	uint32_t room = bed.near.rail->cq_room;

	for (uint32_t i = 0; i < BED_RECEIVES; i++) {
		works[i] = bed_work(i % 2 ? SL_WORK_WRITE_IMMEDIATE : SL_WORK_SEND, 8 * i, 8,
		                    i == BED_RECEIVES - 1 ? SL_WORK_SIGNALLED : 0);
		works[i].immediate = round + i;
		((uint64_t *)bed.near.memory)[i] = round + i;
		chain[i] = &works[i];
	}
	assert_int_equal(sl_verbs_post(pair.near, chain, BED_RECEIVES), 0);
	assert_int_equal(bed.near.rail->cq_room, room - BED_RECEIVES);
	assert_int_equal(bed_completion(&bed.near).status, 0);
	assert_int_equal(bed.near.rail->cq_room, room);
	for (uint32_t i = 0; i < BED_RECEIVES; i++) {
		struct sl_arrival arrival = bed_arrival(&bed.far);

		assert_ptr_equal(arrival.lane, pair.far);
		assert_int_equal(arrival.kind, i % 2 ? SL_ARRIVAL_IMMEDIATE : SL_ARRIVAL_PACKET);
		assert_int_equal(i % 2 ? arrival.immediate : *(const uint64_t *)arrival.data,
		                 round + i);
		sl_verbs_release_arrival(bed.far.rail);
	}
}

/* With no retries, a send that finds no receive fails. */
static void the_whole_depth_stays_posted(void)
{
	struct pair pair = bed_connect(BED_RECEIVES);

	for (uint32_t round = 0; round < 10; round++) {
		pass_full_window(pair, round);
		complete(pair.near, bed_work(SL_WORK_SEND, 0, 0, 0));
		assert_int_equal(bed_arrival(&bed.far).length, 0);
		sl_verbs_release_arrival(bed.far.rail);
	}
	bed_disconnect(pair);
}
EVERY_SETTING(the_whole_depth_stays_posted, "SLUICE_SRQ_DEPTH=8", "SLUICE_RNR_RETRY=0")

static void closing_under_traffic_loses_no_room_and_no_receive(void)
{
	for (uint32_t round = 0; round < 6; round++) {
		struct pair pair = bed_connect(BED_RECEIVES);

		for (unsigned i = 0; i < BED_RECEIVES; i++)
			bed_post(pair.near, bed_work(SL_WORK_SEND, 0, 256,
			                             i == round ? SL_WORK_SIGNALLED : 0));
		if (round % 3)
			bed_arrival(&bed.far);
		bed_disconnect(pair);
		if (round % 3)
			sl_verbs_release_arrival(bed.far.rail);
		bed_settle(&bed.near);
		bed_settle(&bed.far);

		pair = bed_connect(BED_RECEIVES);
		pass_full_window(pair, round);
		bed_disconnect(pair);
	}
}
EVERY_SETTING(closing_under_traffic_loses_no_room_and_no_receive, "SLUICE_SRQ_DEPTH=8",
              "SLUICE_RNR_RETRY=0")

/* More receives fill at once than the first two receive CQs hold. */
static void many_lanes_fill_every_receive(void)
{
	enum {
		LANES = 44,
		EACH = 32
	};
	struct pair pairs[LANES];
	unsigned arrived[LANES] = { 0 };

	for (unsigned i = 0; i < LANES; i++) {
		pairs[i] = bed_connect(EACH);
		pairs[i].far->owner = &arrived[i];
		for (unsigned k = 1; k < EACH; k++)
			bed_post(pairs[i].near, bed_work(SL_WORK_SEND, 0, 8, 0));
		complete(pairs[i].near, bed_work(SL_WORK_SEND, 0, 8, 0));
	}
	for (unsigned i = 0; i < LANES * EACH; i++) {
		++*(unsigned *)bed_arrival(&bed.far).lane->owner;
		sl_verbs_release_arrival(bed.far.rail);
	}
	for (unsigned i = 0; i < LANES; i++) {
		assert_int_equal(arrived[i], EACH);
		bed_disconnect(pairs[i]);
	}
	bed_settle(&bed.far);
}
EVERY_SETTING(many_lanes_fill_every_receive, "SLUICE_SRQ_DEPTH=1408")

/* Simulated queue pair numbers are consecutive, so a later lane shares the first one's bucket. */
UNIT_TEST(a_lane_is_found_behind_another_in_its_bucket)
{
	static struct sl_lane *others[SL_LANE_BUCKETS];
	struct sl_lane_address address;
	struct pair pair;

	if (!bed.profile)
		skip();
	bed_open(UNIT_SETTINGS("SLUICE_SQ_DEPTH=4"));
	pair = bed_connect(BED_RECEIVES);
	for (unsigned i = 0; i < SL_COUNT(others); i++)
		assert_int_equal(sl_lane_open(bed.near.rail, &(struct sl_lane_attr){ 0 },
		                              &others[i], &address),
		                 0);
	assert_ptr_not_equal(sl_verbs_rail(bed.near.rail)
	                             ->buckets[sl_verbs_lane(pair.near)->number % SL_LANE_BUCKETS],
	                     sl_verbs_lane(pair.near));
	complete(pair.near, bed_work(SL_WORK_WRITE, 0, 8, 0));
	bed_disconnect(pair);
	for (unsigned i = 0; i < SL_COUNT(others); i++)
		sl_lane_close(others[i]);
	bed_settle(&bed.near);
	bed_end();
}

static void only_solicited_arrivals_and_completions_wake(void)
{
	struct sl_rail *near = bed.near.rail, *far = bed.far.rail;
	struct pair pair = bed_connect(BED_RECEIVES);

	/* More rounds than events are acknowledged at once. */
	for (int round = 0; round < 70; round++) {
		near->ops->arm(near);
		far->ops->arm(far);
		assert_false(bed_is_readable(near->wake_fd));
		complete(pair.near, bed_work(SL_WORK_SEND, 0, 8, 0));
		bed_until(bed_is_readable(near->wake_fd));
		bed_arrival(&bed.far);
		sl_verbs_release_arrival(far);
		assert_false(bed_is_readable(far->wake_fd));
		complete(pair.near, bed_work(SL_WORK_WRITE_IMMEDIATE, 0, 8, SL_WORK_SOLICITED));
		bed_until(bed_is_readable(far->wake_fd));
		bed_arrival(&bed.far);
		sl_verbs_release_arrival(far);
	}
	bed_disconnect(pair);
}
EVERY_SETTING(only_solicited_arrivals_and_completions_wake, "SLUICE_SQ_DEPTH=4")

static bool excuse(uint64_t address)
{
	return address >= (uintptr_t)bed.far.memory;
}

UNIT_TEST(a_refused_access_names_its_request)
{
	bed_open(NULL);
	sim_fabric.excuses = excuse;

	struct pair pair = bed_connect(0);
	struct sl_work outside = bed_work(SL_WORK_WRITE, 0, 8, 0);

	outside.remote_address += BED_MEMORY;
	bed_post(pair.near, bed_work(SL_WORK_WRITE, 0, 8, 0));
	bed_post(pair.near, outside);
	bed_post(pair.near, bed_work(SL_WORK_WRITE, 0, 8, SL_WORK_SIGNALLED));

	struct sl_send_completion completion = bed_completion(&bed.near);

	assert_int_equal(completion.status, -EACCES);
	assert_int_equal(completion.failed, 2);
	assert_int_equal(pair.near->completed, 1);
	assert_contains(completion.failure, "remote access");
	bed_disconnect(pair);
	bed_settle(&bed.near);
	bed_check_traffic();
	bed_end();
}

UNIT_TEST(a_peer_that_is_gone_exhausts_the_retries)
{
	bed_open(UNIT_SETTINGS("SLUICE_ACK_TIMEOUT=12"));

	struct pair pair = bed_connect(BED_RECEIVES);

	bed_disconnect((struct pair){ .far = pair.far });
	bed_post(pair.near,
	         (struct sl_work){ .opcode = SL_WORK_WRITE, .flags = SL_WORK_SIGNALLED });
	assert_contains(bed_completion(&bed.near).failure, "retries exceeded");
	bed_disconnect((struct pair){ .near = pair.near });
	bed_settle(&bed.near);
	bed_end();
}

UNIT_TEST(an_absurd_lane_address_is_refused)
{
	static const struct sl_lane_address absurd[] = {
		{ .number = 1, .mtu = 3, .reads = 1 },
		{ .number = 1 << 24, .mtu = 3, .reads = 1 },
		{ .number = 9, .start = 1 << 24, .mtu = 3, .reads = 1 },
		{ .number = 9, .mtu = 0, .reads = 1 },
		{ .number = 9, .mtu = 6, .reads = 1 },
		{ .number = 9, .mtu = 3, .reads = 0 },
	};

	bed_open(NULL);

	struct sl_rail *rail = bed.near.rail;
	struct sl_route to = bed_route(&bed.far);
	struct sl_lane_address local;
	struct sl_lane *lane;

	assert_int_equal(rail->ops->open_lane(rail, &(struct sl_lane_attr){ 0 }, &lane, &local), 0);
	for (size_t i = 0; i < SL_COUNT(absurd); i++)
		assert_int_equal(rail->ops->connect_lane(lane, &to, &absurd[i]), -EPROTO);
	to.rail.kind = 0;
	assert_int_equal(rail->ops->connect_lane(lane, &to, &local), -EPROTO);
	rail->ops->close_lane(lane);
	bed_end();
}

UNIT_TEST(registrations_outlive_a_suspend)
{
	static uint8_t late[64] = "registered while suspended";
	struct end *near = &bed.near;
	struct sl_keys *keys;

	bed_open(NULL);
	near->rail->ops->close(near->rail);
	sl_verbs_device.suspend(near->verbs);
	assert_int_equal(sl_verbs_event_fd(near->verbs, 0), -1);
	assert_int_equal(sl_verbs_register(near->verbs, late, sizeof(late), 0, &keys), 0);
	assert_int_equal(sl_verbs_device.resume(near->verbs), 0);
	assert_int_equal(sl_verbs_open_rail(near->verbs, 0, &bed_rail_attr, &near->rail), 0);
	bed_check_traffic();

	struct pair pair = bed_connect(0);
	struct sl_work work = bed_work(SL_WORK_WRITE, 0, sizeof(late), 0);

	work.sge[0] = (struct sl_sge){ (uintptr_t)late, sizeof(late), keys->lkey[0] };
	complete(pair.near, work);
	bed_until(!memcmp(bed.far.memory, late, sizeof(late)));
	bed_disconnect(pair);
	sl_verbs_deregister(near->verbs, keys);
	bed_end();
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_burst_of_datagrams_arrives_whole),
		cmocka_unit_test(datagrams_go_on_after_one_to_nobody),
		cmocka_unit_test(writes_reads_and_atomics_take_effect),
		cmocka_unit_test(a_stopped_lane_counts_the_packets_that_it_accepted),
		BOTH(the_whole_depth_stays_posted),
		BOTH(closing_under_traffic_loses_no_room_and_no_receive),
		BOTH(many_lanes_fill_every_receive),
		cmocka_unit_test(a_lane_is_found_behind_another_in_its_bucket),
		BOTH(only_solicited_arrivals_and_completions_wake),
		cmocka_unit_test(a_refused_access_names_its_request),
		cmocka_unit_test(a_peer_that_is_gone_exhausts_the_retries),
		cmocka_unit_test(an_absurd_lane_address_is_refused),
		cmocka_unit_test(registrations_outlive_a_suspend),
	};
	int failed = 0;

	if (argc > 1 && !strcmp(argv[1], "--adapter"))
		return UNIT_RUN(tests);
	for (unsigned i = 0; i < sim_profile_count; i++) {
		bed.profile = &sim_profiles[i];
		print_message("adapter profile: %s\n", bed.profile->name);
		failed |= UNIT_RUN(tests);
	}
	return failed;
}
