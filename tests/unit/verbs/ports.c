/* Which ports and addresses the verbs device takes, why it refuses others, and its knobs. */
#include "bed.h"

#include <arpa/inet.h>

#include "device/verbs/survey.h"

static struct sl_survey survey;

static void begin(const char *profile, unsigned ports, unsigned ports_per_adapter,
                  const char *const *settings)
{
	bed.profile = sim_profile(profile);
	bed_begin(ports, ports_per_adapter, settings);
}

static int take_survey(void)
{
	int status = sl_verbs_survey(&bed.near.env, &survey, bed.why, sizeof(bed.why));

	bed_end();
	return status;
}

static void assert_rails(int first, int second, int third, int fourth)
{
	const int expected[] = { first, second, third, fourth };

	assert_int_equal(take_survey(), 0);
	for (unsigned i = 0; i < SL_COUNT(expected); i++) {
		assert_int_equal(survey.ports[i].rail, expected[i]);
		assert_int_equal(!survey.ports[i].passed_over[0], expected[i] >= 0);
	}
}

static void assert_refused(const char *cause)
{
	assert_int_equal(take_survey(), -ENODEV);
	assert_contains(bed.why, cause);
}

UNIT_TEST(active_ports_are_taken_or_the_named_ones)
{
	begin("mlx5-infiniband", 4, 2, NULL);
	bed.host.ports[1].down = true;
	assert_rails(0, -1, 1, 2);
	assert_contains(survey.ports[1].passed_over, "down");
	assert_string_equal(survey.ports[0].link, "InfiniBand");
	assert_string_equal(survey.ports[0].firmware, "simulated");
	assert_int_equal(survey.ports[0].mtu, 4096);

	begin("mlx5-infiniband", 4, 2, UNIT_SETTINGS("SLUICE_DEVICES=SIM1,sim0:2,sim1:1"));
	assert_rails(-1, 2, 0, 1);
	assert_contains(survey.ports[0].passed_over, "SLUICE_DEVICES");
}

UNIT_TEST(what_is_missing_is_named)
{
	begin("uneven", 1, 1, UNIT_SETTINGS("SLUICE_DEVICES=mlx5_7"));
	assert_refused("mlx5_7, which does not exist; this host has [sim0 port 1");
	begin("uneven", 1, 1, UNIT_SETTINGS("SLUICE_DEVICES=sim0:2"));
	assert_refused("sim0:2, which does not exist");
	begin("uneven", 2, 1, UNIT_SETTINGS("SLUICE_DEVICES=sim0,sim1"));
	bed.host.ports[1].down = true;
	assert_refused("sim1 port 1: the port is down");
	begin("uneven", 0, 1, NULL);
	assert_refused("no RDMA adapter was found");
	begin("uneven", 1, 1, UNIT_SETTINGS("SLUICE_GID_INDEX=200"));
	assert_refused("SLUICE_GID_INDEX");
	begin("mlx5-infiniband", 1, 1, UNIT_SETTINGS("SLUICE_PKEY=0x8002"));
	assert_refused("SLUICE_PKEY");
	begin("uneven", 1, 1, NULL);
	bed.host.ports[0].mtu = IBV_MTU_256;
	assert_refused("MTU");
	begin("uneven", 1, 1, NULL);
	bed.host.adapters[0].device.transport_type = IBV_TRANSPORT_IWARP;
	assert_refused("sim0 port 1: it is an iWARP device");
}

static enum ibv_qp_type lacking;

static struct ibv_qp *first_adapter_lacks(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	if (attr->qp_type != lacking || strcmp(pd->context->device->name, "sim0") != 0)
		return sim_verbs.create_qp(pd, attr);
	errno = EOPNOTSUPP;
	return NULL;
}

static struct ibv_context *deny(struct ibv_device *device)
{
	(void)device;
	errno = EACCES;
	return NULL;
}

UNIT_TEST(a_device_that_cannot_serve_is_refused_by_name)
{
	begin("uneven", 1, 1, NULL);
	bed.calls.create_qp = first_adapter_lacks;
	lacking = IBV_QPT_RC;
	assert_refused("sim0 port 1: it offers no reliable connections (RC)");
	begin("uneven", 4, 2, NULL);
	bed.calls.create_qp = first_adapter_lacks;
	lacking = IBV_QPT_UD;
	assert_rails(-1, -1, 0, 1);
	assert_contains(survey.ports[1].passed_over, "no datagrams (UD)");
	begin("uneven", 1, 1, NULL);
	bed.calls.open_device = deny;
	assert_refused("/dev/infiniband");
}

static int first_is_ethernet(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{
	int error = sim_verbs.query_port_attr(context, port, attr);

	if (!strcmp(context->device->name, "sim0"))
		attr->link_layer = IBV_LINK_LAYER_ETHERNET;
	return error;
}

UNIT_TEST(infiniband_is_preferred_to_ethernet)
{
	begin("mlx5-infiniband", 4, 1, NULL);
	bed.calls.query_port_attr = first_is_ethernet;
	assert_rails(-1, 0, 1, 2);
	assert_contains(survey.ports[0].passed_over, "InfiniBand is preferred");
}

/* From worst to best. A NULL is a hole, and the entry at index 0 is RoCE v1. */
static const char *gids[] = { "::ffff:198.18.0.1", "fe80::1", NULL, "2001:db8::1",
	                      "::ffff:198.18.0.1" };
static unsigned gid_count;

static int list_gids(struct ibv_context *context, uint32_t port, uint32_t index,
                     struct ibv_gid_entry *entry, uint32_t flags, size_t size)
{
	(void)context, (void)port, (void)flags, (void)size;
	if (index >= gid_count || !gids[index])
		return ENODATA;
	entry->gid_type = index ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
	return inet_pton(AF_INET6, gids[index], &entry->gid) == 1 ? 0 : EINVAL;
}

static void begin_with_gids(unsigned count, const char *const *settings)
{
	begin("uneven", 1, 1, settings);
	bed.calls.query_gid_entry = list_gids;
	gid_count = count;
}

UNIT_TEST(the_best_gid_is_taken)
{
	for (unsigned count = 1; count <= SL_COUNT(gids); count++) {
		begin_with_gids(count, NULL);
		assert_int_equal(take_survey(), 0);
		assert_int_equal(survey.ports[0].gid_index,
		                 gids[count - 1] ? count - 1 : count - 2);
	}
	assert_string_equal(survey.ports[0].gid, "::ffff:198.18.0.1");
	begin_with_gids(SL_COUNT(gids), UNIT_SETTINGS("SLUICE_GID_INDEX=0"));
	assert_int_equal(take_survey(), 0);
	assert_string_equal(survey.ports[0].link, "RoCE v1");
	begin_with_gids(0, NULL);
	assert_refused("it has no GID");
}

UNIT_TEST(a_port_waits_for_its_gid_instead_of_taking_a_link_local_one)
{
	begin_with_gids(SL_COUNT(gids), NULL);
	assert_int_equal(bed_open_end(&bed.near), 0);

	struct sl_rail_address before = bed.near.rail->address;

	gid_count = 2;
	sim_port_readdress(&bed.host.ports[0]);
	assert_contains(bed_event(bed.near.rail).cause, "lost its GID");
	gid_count = SL_COUNT(gids);
	assert_int_equal(bed_event(bed.near.rail).kind, SL_RAIL_UP);
	assert_memory_equal(&bed.near.rail->address, &before, sizeof(before));
	bed_end();
}

UNIT_TEST(a_rail_is_likeliest_to_reach_its_own_network)
{
	struct sl_rail_address other_link = { 0 };

	for (unsigned i = 0; i < 2; i++) {
		struct sl_rail *second;

		begin(i ? "uneven" : "mlx5-infiniband", 2, 1, NULL);
		assert_int_equal(bed_open_end(&bed.near), 0);
		assert_int_equal(sl_verbs_open_rail(bed.near.verbs, 1, &bed_rail_attr, &second), 0);

		struct sl_rail *first = bed.near.rail;
		struct sl_rail_address neighbour = first->address;

		neighbour.gid[15] ^= 3;
		assert_true(first->ops->affinity(first, &neighbour) >
		            second->ops->affinity(second, &neighbour));
		/* Ethernet is routed, and InfiniBand is not. */
		assert_int_equal(second->ops->affinity(second, &neighbour) >= 0, i);
		assert_true(first->ops->affinity(first, &other_link) < 0);
		other_link = neighbour;
		second->ops->close(second);
		bed_end();
	}
}

static struct ibv_qp_attr at_state[IBV_QPS_ERR + 1];

static int record_states(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	at_state[attr->qp_state] = *attr;
	return sim_verbs.modify_qp(qp, attr, mask);
}

static void connect_recorded(const char *profile, const char *const *settings)
{
	begin(profile, 1, 1, settings);
	bed.calls.modify_qp = record_states;
	assert_int_equal(bed_open_end(&bed.near) | bed_open_end(&bed.far), 0);
	bed_check_traffic();
}

UNIT_TEST(knobs_reach_the_adapter)
{
	const struct ibv_qp_attr *ready = &at_state[IBV_QPS_RTR], *sending = &at_state[IBV_QPS_RTS];

	connect_recorded("uneven",
	                 UNIT_SETTINGS("SLUICE_TRAFFIC_CLASS=106", "SLUICE_SERVICE_LEVEL=3",
	                               "SLUICE_PKEY=0x0001", "SLUICE_GID_INDEX=1",
	                               "SLUICE_HOP_LIMIT=9", "SLUICE_ACK_TIMEOUT=19",
	                               "SLUICE_RETRY_COUNT=2", "SLUICE_RNR_TIMER=5",
	                               "SLUICE_RNR_RETRY=4", "SLUICE_READS_IN_FLIGHT=33",
	                               "SLUICE_INLINE_SIZE=40", "SLUICE_CQ_DEPTH=16"));
	assert_int_equal(ready->ah_attr.grh.traffic_class, 106);
	assert_int_equal(ready->ah_attr.sl, 3);
	assert_int_equal(at_state[IBV_QPS_INIT].pkey_index, 1);
	assert_int_equal(ready->ah_attr.grh.sgid_index, 1);
	assert_int_equal(ready->ah_attr.grh.hop_limit, 9);
	assert_int_equal(ready->min_rnr_timer, 5);
	assert_int_equal(ready->max_dest_rd_atomic, 33);
	assert_int_equal(sending->timeout, 19);
	assert_int_equal(sending->retry_cnt, 2);
	assert_int_equal(sending->rnr_retry, 4);
	assert_int_equal(sending->max_rd_atomic, 33);
	assert_int_equal(bed.near.rail->max_inline, 40);
	assert_int_equal(bed.near.rail->cq_depth, 16);
	bed_end();

	connect_recorded("mlx5-infiniband", UNIT_SETTINGS("SLUICE_INLINE_SIZE=1024"));
	assert_false(ready->ah_attr.is_global);
	assert_int_equal(ready->ah_attr.dlid, bed.near.rail->address.lid);
	assert_in_range(bed.near.rail->max_inline, bed.profile->max_inline - 31,
	                bed.profile->max_inline);
	bed_end();
}

static int last_access;

static struct ibv_mr *record_access(struct ibv_pd *pd, void *start, size_t length, int access)
{
	last_access = access;
	return (sim_verbs.reg_mr)(pd, start, length, access);
}

static int flags_for(const char *profile, const char *setting, unsigned access)
{
	static uint8_t buffer[64];
	struct sl_keys *keys;

	begin(profile, 1, 1, UNIT_SETTINGS(setting));
	bed.calls.reg_mr = record_access;
	assert_int_equal(bed_open_end(&bed.near), 0);
	assert_int_equal(sl_verbs_register(bed.near.verbs, buffer, sizeof(buffer), access, &keys),
	                 0);
	sl_verbs_deregister(bed.near.verbs, keys);
	bed_end();
	return last_access;
}

UNIT_TEST(polled_memory_is_never_relaxed_or_paged)
{
	assert_int_equal(flags_for("mlx5-infiniband", NULL, 0), 0);
	assert_int_equal(flags_for("mlx5-infiniband", "SLUICE_ODP=on", 0), IBV_ACCESS_ON_DEMAND);
	assert_int_equal(flags_for("mlx5-infiniband", "SLUICE_ODP=on", SL_ACCESS_POLLED), 0);
	assert_int_equal(flags_for("uneven", "SLUICE_ODP=on", 0), 0);
	assert_int_equal(flags_for("uneven", "SLUICE_RELAXED_ORDERING=on", 0),
	                 IBV_ACCESS_RELAXED_ORDERING);
	assert_int_equal(flags_for("uneven", "SLUICE_RELAXED_ORDERING=on", SL_ACCESS_POLLED), 0);
}

static enum ibv_fork_status fork_is_unsafe(void)
{
	return IBV_FORK_DISABLED;
}

static int too_late(void)
{
	assert_true(sl_list_empty(&bed.process.objects));
	return EINVAL;
}

UNIT_TEST(fork_is_made_safe_first_or_warned_of)
{
	begin("uneven", 1, 1, NULL);
	bed.calls.is_fork_initialized = fork_is_unsafe;
	bed.calls.fork_init = too_late;
	assert_int_equal(bed_open_end(&bed.near), 0);
	assert_contains(bed.log, "RDMAV_FORK_SAFE");
	bed_end();
}

UNIT_TEST(the_real_library_loads)
{
	struct sl_verbs_calls calls;

	assert_int_equal(sl_verbs_load_calls(&calls, bed.why, sizeof(bed.why)), 0);
	assert_non_null(calls.query_gid_entry);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(active_ports_are_taken_or_the_named_ones),
		cmocka_unit_test(what_is_missing_is_named),
		cmocka_unit_test(a_device_that_cannot_serve_is_refused_by_name),
		cmocka_unit_test(infiniband_is_preferred_to_ethernet),
		cmocka_unit_test(the_best_gid_is_taken),
		cmocka_unit_test(a_port_waits_for_its_gid_instead_of_taking_a_link_local_one),
		cmocka_unit_test(a_rail_is_likeliest_to_reach_its_own_network),
		cmocka_unit_test(knobs_reach_the_adapter),
		cmocka_unit_test(polled_memory_is_never_relaxed_or_paged),
		cmocka_unit_test(fork_is_made_safe_first_or_warned_of),
		cmocka_unit_test(the_real_library_loads),
	};

	return UNIT_RUN(tests);
}
