/* What real adapters and their set-ups ask of the verbs device. */
#include "bed.h"

#include "device/verbs/survey.h"

static struct sl_survey survey;
static struct ibv_qp_attr at_state[IBV_QPS_ERR + 1];

static int record_states(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	at_state[attr->qp_state] = *attr;
	return sim_verbs.modify_qp(qp, attr, mask);
}

static void begin(const char *profile, unsigned ports, const char *const *settings)
{
	bed.profile = sim_profile(profile);
	bed_begin(ports, 1, settings);
	bed.calls.modify_qp = record_states;
}

static void open_and_talk(void)
{
	assert_int_equal(bed_open_end(&bed.near) | bed_open_end(&bed.far), 0);
	bed_check_traffic();
}

static void take_survey(void)
{
	assert_int_equal(sl_verbs_survey(&bed.near.env, &survey, bed.why, sizeof(bed.why)), 0);
	bed_end();
}

UNIT_TEST(a_full_membership_is_preferred_to_the_first_partition)
{
	static const uint16_t table[SIM_PKEY_TABLE] = { 0x7fff, 0x8000, 0x0002, 0x8003 };

	begin("mlx5-infiniband", 1, NULL);
	memcpy(bed.host.pkeys, table, sizeof(table));
	open_and_talk();
	assert_int_equal(at_state[IBV_QPS_INIT].pkey_index, 3);
	bed_end();

	begin("mlx5-infiniband", 1, UNIT_SETTINGS("SLUICE_PKEY=0x8002"));
	memcpy(bed.host.pkeys, table, sizeof(table));
	take_survey();
	assert_int_equal(survey.ports[0].pkey, 0x0002);
}

UNIT_TEST(the_inline_size_is_what_the_driver_granted)
{
	static const struct {
		const char *profile;
		unsigned bytes;
	} cases[] = { { "hfi1", 0 },
		      { "no-atomics", 32 },
		      { "e810", 96 },
		      { "bnxt_re", 96 },
		      { "mlx5-roce", 128 } };

	for (size_t i = 0; i < SL_COUNT(cases); i++) {
		begin(cases[i].profile, 1, NULL);
		open_and_talk();
		assert_int_equal(bed.near.rail->max_inline, cases[i].bytes);
		bed_end();
	}
}

UNIT_TEST(eight_ports_are_used_and_no_slow_one)
{
	begin("mlx5-roce", 10, NULL);
	/* One lane of 25 Gb/s, and two. */
	bed.host.ports[0].width = 1;
	bed.host.ports[1].width = 16;
	take_survey();
	assert_true(survey.ports[0].slow);
	assert_int_equal(survey.ports[0].speed, 25000);
	assert_contains(survey.ports[0].passed_over, "twice as fast");
	for (int i = 1; i < 10; i++)
		assert_int_equal(survey.ports[i].rail, i <= 8 ? i - 1 : -1);
}

UNIT_TEST(roce_takes_the_systems_traffic_class_and_rides_out_congestion)
{
	static const char vendor[] = "/sys/class/infiniband/sim0/tc/1/traffic_class";
	static const char manager[] = "/sys/kernel/config/rdma_cm/sim0/ports/1/default_roce_tos";
	static const struct {
		const char *files[5], *setting;
		unsigned class;
	} cases[] = {
		{ { vendor, "Global tclass=106\ntclass=8,dst_ip=1.1.1.1\n", manager, "96\n" },
		  NULL,
		  106 },
		{ { vendor, "tclass=8,dst_ip=1.1.1.1\n", manager, "96\n" }, NULL, 96 },
		{ { vendor, "Global tclass=106\n" }, "SLUICE_TRAFFIC_CLASS=0", 0 },
		{ { vendor, "Global tclass=300\n", manager, "nonsense" }, NULL, 0 },
	};

	for (size_t i = 0; i < SL_COUNT(cases); i++) {
		const struct ibv_qp_attr *sending = &at_state[IBV_QPS_RTS];

		begin("mlx5-roce", 1, UNIT_SETTINGS(cases[i].setting));
		bed.process.files = cases[i].files;
		open_and_talk();
		assert_int_equal(at_state[IBV_QPS_RTR].ah_attr.grh.traffic_class, cases[i].class);
		assert_in_range((UINT64_C(4096) << sending->timeout) * (sending->retry_cnt + 1U),
		                7 * SL_SECOND, 9 * SL_SECOND);
		bed_end();
	}
}

UNIT_TEST(a_bond_gets_a_lane_for_each_link)
{
	static const char *const files[] = { "/sys/class/infiniband/sim0/ports/1/gid_attrs/ndevs/0",
		                             "bond0\n", "/sys/class/net/bond0/bonding/ad_num_ports",
		                             "2\n", NULL };

	for (unsigned named = 0; named < 2; named++) {
		begin("mlx5-roce", 1, UNIT_SETTINGS(named ? "SLUICE_QPS_PER_PORT=1" : NULL));
		bed.process.files = files;
		open_and_talk();
		assert_int_equal(bed.near.rail->lanes_per_peer, named ? 1 : 2);
		bed_end();
	}
}

static size_t locked_by_a_lane(const char *profile)
{
	struct pair pair;
	size_t locked, counted;

	begin(profile, 1, NULL);
	assert_int_equal(bed_open_end(&bed.near) | bed_open_end(&bed.far), 0);
	locked = bed.process.locked_bytes;
	counted = bed.process.locked.own;
	pair = bed_connect(sl_lane_receives(&bed.near.env.config));
	locked = (bed.process.locked_bytes - locked) / 2;
	counted = (bed.process.locked.own - counted) / 2;
	assert_true(counted >= locked - locked / 2);
	bed_disconnect(pair);
	bed_end();
	return locked;
}

UNIT_TEST(a_lane_locks_little)
{
	assert_int_equal(locked_by_a_lane("mlx5-infiniband"), 32 * SL_KIB);
	assert_true(locked_by_a_lane("e810") < 40 * BED_PACKET + 40 * SL_KIB);
}

UNIT_TEST(the_pool_is_a_share_of_the_queue_pairs_and_of_the_locked_memory)
{
	static const struct {
		const char *profile;
		unsigned ranks;
		uint64_t lockable;
		unsigned connections;
	} cases[] = { { "mlx5-infiniband", 128, UINT64_MAX, 384 },
		      { "mlx5-infiniband", 1, UINT64_MAX, 512 },
		      { "mlx5-roce", 1, 8 * SL_MIB, 56 },
		      { "hfi1", 128, UINT64_MAX, 48 },
		      { "e810", 128, UINT64_MAX, 11 },
		      { "e810", 1, UINT64_MAX, 90 } };

	for (size_t i = 0; i < SL_COUNT(cases); i++) {
		begin(cases[i].profile, 1, NULL);
		bed.process.cpus = cases[i].ranks;
		bed.process.lockable = cases[i].lockable;
		take_survey();
		assert_int_equal(survey.ports[0].connections, cases[i].connections);
	}
}

/* Two contexts of one process leave the registration cache its half. */
UNIT_TEST(one_budget_holds_for_the_whole_process)
{
	struct pair pairs[100];
	unsigned count = 0;
	int status;

	begin("mlx5-infiniband", 1, NULL);
	bed.process.lockable = 8 * SL_MIB;
	assert_int_equal(bed_open_end(&bed.near) | bed_open_end(&bed.far), 0);
	while (!(status = bed_try_connect(&pairs[count++], BED_RECEIVES)))
		assert_true(count < SL_COUNT(pairs));
	assert_int_equal(status, -ENOMEM);
	assert_in_range(bed.process.locked_bytes, 3 * SL_MIB, 4 * SL_MIB);
	while (count)
		bed_disconnect(pairs[--count]);
	bed_end();
}

UNIT_TEST(the_shared_receive_queue_grows_with_the_load)
{
	const struct sl_stock *stock;
	struct sl_rail_event event;
	struct pair pair;

	begin("mlx5-infiniband", 1, UNIT_SETTINGS("SLUICE_SQ_DEPTH=4096"));
	assert_int_equal(bed_open_end(&bed.near) | bed_open_end(&bed.far), 0);
	stock = &sl_verbs_rail(bed.far.rail)->receiver.shared;
	pair = bed_connect(BED_RECEIVES);
	for (unsigned sent = 0; sent < 4000; sent++) {
		bed_post(pair.near,
		         bed_work(SL_WORK_SEND, 0, 8, sent == 3999 ? SL_WORK_SIGNALLED : 0));
		if (sent % 20)
			continue;
		bed_pass();
		assert_false(bed.far.rail->ops->next_event(bed.far.rail, &event));
		assert_true(sent > 400 || stock->count < 600);
	}
	assert_int_equal(bed_completion(&bed.near).status, 0);
	assert_int_equal(stock->count, 4095);
	for (unsigned taken = 0; taken < 4000; taken++) {
		assert_int_equal(bed_arrival(&bed.far).length, 8);
		sl_verbs_release_arrival(bed.far.rail);
	}
	bed_disconnect(pair);
	bed_end();
}

UNIT_TEST(endpoints_spread_over_the_vectors_and_take_no_locks)
{
	struct sl_rail *rails[SIM_VECTORS];

	begin("mlx5-infiniband", 1, NULL);
	open_and_talk();
	for (unsigned i = 0; i < SIM_VECTORS; i++) {
		struct sl_rail_attr attr = bed_rail_attr;
		const struct sl_verbs_rail *rail;

		attr.endpoint = 1000 + i;
		assert_int_equal(sl_verbs_open_rail(bed.near.verbs, 0, &attr, &rails[i]), 0);
		rail = sl_verbs_rail(rails[i]);
		assert_non_null(rail->thread_domain);
		assert_true(rail->sends.poll != rail->adapter->context->ops.poll_cq);
	}
	assert_int_equal(bed.host.adapters[0].vectors_used, (1U << SIM_VECTORS) - 1);
	for (unsigned i = 0; i < SIM_VECTORS; i++)
		rails[i]->ops->close(rails[i]);
	bed_end();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_full_membership_is_preferred_to_the_first_partition),
		cmocka_unit_test(the_inline_size_is_what_the_driver_granted),
		cmocka_unit_test(eight_ports_are_used_and_no_slow_one),
		cmocka_unit_test(roce_takes_the_systems_traffic_class_and_rides_out_congestion),
		cmocka_unit_test(a_bond_gets_a_lane_for_each_link),
		cmocka_unit_test(a_lane_locks_little),
		cmocka_unit_test(the_pool_is_a_share_of_the_queue_pairs_and_of_the_locked_memory),
		cmocka_unit_test(one_budget_holds_for_the_whole_process),
		cmocka_unit_test(the_shared_receive_queue_grows_with_the_load),
		cmocka_unit_test(endpoints_spread_over_the_vectors_and_take_no_locks),
	};

	return UNIT_RUN(tests);
}
