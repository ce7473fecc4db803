/* The choice of adapters on a node with two sockets, two CPUs in each, and four adapters.
 *
 * In two-sockets.xml a socket is one NUMA node with two adapters. In four-nodes.xml each CPU has
 * its own node, and both adapters of a socket hang from its first.
 */
#include "bed.h"

#include <hwloc.h>

#include "device/verbs/survey.h"

static const char *binding;
static int placed_on;
static struct sl_survey survey;

/* These two take the place of hwloc's, since the process does not run on the machine described. */

int hwloc_get_cpubind(hwloc_topology_t topology, hwloc_cpuset_t set, int flags)
{
	(void)topology, (void)flags;
	return hwloc_bitmap_list_sscanf(set, binding);
}

int hwloc_set_area_membind(hwloc_topology_t topology, const void *addr, size_t len,
                           hwloc_const_bitmap_t set, hwloc_membind_policy_t policy, int flags)
{
	(void)topology, (void)addr, (void)len, (void)policy, (void)flags;
	placed_on = hwloc_bitmap_first(set);
	return 0;
}

static void begin(const char *file, const char *cpus, unsigned rank, const char *setting)
{
	char text[4096];

	snprintf(text, sizeof(text), TOPOLOGIES "/%s", file);
	setenv("HWLOC_XMLFILE", text, 1);
	snprintf(text, sizeof(text), "%u", rank);
	setenv("OMPI_COMM_WORLD_LOCAL_RANK", text, 1);
	binding = cpus;
	placed_on = -1;
	bed.profile = &sim_profiles[0];
	bed_begin(4, 1, UNIT_SETTINGS(setting));
	bed.process.system.environment = sl_linux.environment;
}

/* The digits of the chosen adapters, in the order of their rails. */
static const char *chosen(void)
{
	static char digits[SL_MAX_PORTS + 1];

	memset(digits, 0, sizeof(digits));
	assert_int_equal(sl_verbs_survey(&bed.near.env, &survey, bed.why, sizeof(bed.why)), 0);
	for (unsigned i = 0; i < survey.count; i++)
		if (survey.ports[i].rail >= 0)
			digits[survey.ports[i].rail] = '0' + i;
	assert_int_equal(bed_open_end(&bed.near), 0);
	bed_end();
	return digits;
}

UNIT_TEST(wildcards_and_exclusions_leave_the_choice_to_distance)
{
	static const char *const cases[][2] = {
		{ "SLUICE_DEVICES=sim*", "01" },
		{ "SLUICE_DEVICES=sim[12]", "1" },
		{ "SLUICE_DEVICES=^sim0", "1" },
		{ "SLUICE_DEVICES=SIM*,^sim0,sim1", "23" },
		{ "SLUICE_DEVICES=sim3,sim[01]", "301" },
		{ "SLUICE_DEVICES=lo,eth0.9", "32" },
		{ "SLUICE_DEVICES=eth*", "2" },
		{ "SLUICE_DEVICES=sim[23],^l?", "2" },
	};
	/* Loopback plays an IPoIB interface, as the one that every machine lists. */
	static const char *const files[] = { "/sys/class/net/lo/device/infiniband/sim3/node_guid",
		                             "1\n",
		                             "/sys/class/infiniband/sim2/ports/1/gid_attrs/ndevs/0",
		                             "eth0.9\n", NULL };

	for (size_t i = 0; i < SL_COUNT(cases); i++) {
		begin("two-sockets.xml", "1", 0, cases[i][0]);
		bed.process.files = files;
		assert_string_equal(chosen(), cases[i][1]);
	}
}

UNIT_TEST(a_bound_process_takes_its_own_socket)
{
	begin("two-sockets.xml", "1", 0, NULL);
	assert_string_equal(chosen(), "01");
	assert_int_equal(placed_on, 0);
	assert_int_equal(survey.ports[2].distance, SL_DISTANCE_REMOTE);
	assert_contains(survey.ports[2].passed_over, "nearer");
	begin("two-sockets.xml", "2-3", 0, NULL);
	assert_string_equal(chosen(), "23");
	assert_int_equal(placed_on, 1);
}

UNIT_TEST(an_unbound_process_takes_all_and_places_memory_by_the_first)
{
	static const char *const expected[] = { "0123", "1230", "2301", "3012" };

	for (unsigned rank = 0; rank < 4; rank++) {
		begin("two-sockets.xml", "0-3", rank, NULL);
		assert_string_equal(chosen(), expected[rank]);
		assert_int_equal(placed_on, rank / 2);
	}
}

UNIT_TEST(ranks_spread_evenly_however_they_are_mapped)
{
	for (unsigned round_robin = 0; round_robin < 2; round_robin++) {
		unsigned first_of[4] = { 0 };

		for (unsigned rank = 0; rank < 8; rank++) {
			unsigned socket = round_robin ? rank % 2 : rank / 4;

			begin("two-sockets.xml", socket ? "2-3" : "0-1", rank, NULL);
			first_of[chosen()[0] - '0']++;
		}
		for (unsigned adapter = 0; adapter < 4; adapter++)
			assert_int_equal(first_of[adapter], 2);
	}
}

UNIT_TEST(the_same_socket_beats_the_other)
{
	begin("four-nodes.xml", "3", 0, NULL);
	assert_string_equal(chosen(), "23");
	assert_int_equal(survey.ports[2].distance, SL_DISTANCE_PACKAGE);
	assert_int_equal(placed_on, 3);
}

UNIT_TEST(far_adapters_serve_when_named_or_when_the_near_ones_are_down)
{
	begin("two-sockets.xml", "0", 1, "SLUICE_DEVICES=sim3,sim0");
	assert_string_equal(chosen(), "30");
	begin("two-sockets.xml", "0", 0, NULL);
	bed.host.ports[0].down = bed.host.ports[1].down = true;
	assert_string_equal(chosen(), "23");
	assert_int_equal(placed_on, 0);
}

UNIT_TEST(without_a_topology_all_are_near)
{
	begin("two-sockets.xml", "no CPU", 1, NULL);
	assert_string_equal(chosen(), "1230");
	assert_int_equal(placed_on, -1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(wildcards_and_exclusions_leave_the_choice_to_distance),
		cmocka_unit_test(a_bound_process_takes_its_own_socket),
		cmocka_unit_test(an_unbound_process_takes_all_and_places_memory_by_the_first),
		cmocka_unit_test(ranks_spread_evenly_however_they_are_mapped),
		cmocka_unit_test(the_same_socket_beats_the_other),
		cmocka_unit_test(far_adapters_serve_when_named_or_when_the_near_ones_are_down),
		cmocka_unit_test(without_a_topology_all_are_near),
	};

	return UNIT_RUN(tests);
}
