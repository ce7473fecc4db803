/* Checks how knobs are read, refused and described. */
#include "unit.h"

static struct unit_env unit;
static const struct sl_config *const config = &unit.env.config;

static const struct sl_config *accepted(const char *setting)
{
	if (unit_env_init(&unit, UNIT_SETTINGS(setting)) || unit.log[0])
		fail_msg("%s: %s", setting, unit.log);
	return config;
}

static void assert_refused(const char *name, const char *accepts, const char *const *values)
{
	for (; *values; values++) {
		char setting[2048];

		snprintf(setting, sizeof(setting), "%s=%s", name, *values);
		if (unit_env_init(&unit, UNIT_SETTINGS(setting)) != -EINVAL)
			fail_msg("%s was accepted", setting);
		assert_contains(unit.log, name);
		assert_contains(unit.log, accepts);
		assert_string_equal(strchr(unit.log, '\n'), "\n");
	}
}

UNIT_TEST(defaults_apply_to_empty_values)
{
	assert_int_equal(accepted("SLUICE_CREDITS=")->credits, 32);
	assert_int_equal(accepted("SLUICE_CREDITS=  ")->credits, 32);
	assert_int_equal(config->unexpected_max, 32 * SL_MIB);
	assert_int_equal(config->eager_max, SL_AUTO);
	assert_int_equal(config->outage_limit, 60 * SL_SECOND);
	assert_int_equal(config->log, SLUICE_LOG_WARN);
	assert_true(config->devices.automatic && config->devices.shm && config->devices.verbs);
	assert_string_equal(config->stats, "");
}

UNIT_TEST(sizes_take_units)
{
	const char *const spellings[] = { "64k",   "64K",     "64KiB",  "64kb",   " 64 K\r\n",
		                          "65536", "0065536", "65536B", "0x10000" };

	for (size_t i = 0; i < SL_COUNT(spellings); i++) {
		char setting[64];

		snprintf(setting, sizeof(setting), "SLUICE_EAGER_MAX=%s", spellings[i]);
		assert_int_equal(accepted(setting)->eager_max, 65536);
	}
	assert_int_equal(accepted("SLUICE_EAGER_MAX=1g")->eager_max, 1024 * SL_MIB);
	assert_int_equal(accepted("SLUICE_EAGER_MAX=0")->eager_max, 0);
	assert_int_equal(accepted("SLUICE_EAGER_MAX=AUTO")->eager_max, SL_AUTO);
	assert_refused("SLUICE_EAGER_MAX", "auto, or a size from 0 to 1G",
	               UNIT_SETTINGS("-1", "K", "64KK", "1.5M", "1,024", "6 4", "1e3", "0x", "2G",
	                             "64s", "18446744073709551615", "18446744073709551616",
	                             "18014398509481984K", "1\n2"));
}

UNIT_TEST(numbers_keep_to_their_rules)
{
	assert_int_equal(accepted("SLUICE_CREDITS=2")->credits, 2);
	assert_int_equal(accepted(" sluice_Credits = 512")->credits, 512);
	assert_int_equal(accepted("SLUICE_PKEY=0x80aB")->pkey, 0x80ab);
	assert_int_equal(accepted("SLUICE_RING_SLOTS=0")->ring_slots, 0);
	assert_refused("SLUICE_CREDITS", "a number from 2 to 512",
	               UNIT_SETTINGS("1", "513", "auto", "8K", "8b", "many"));
	assert_int_equal(config->credits, 32);
	assert_refused("SLUICE_RING_SLOTS", "power of two", UNIT_SETTINGS("3", "48", "2048"));
	assert_refused("SLUICE_VBUF_SIZE", "multiple of 64", UNIT_SETTINGS("448", "1000", "33K"));
}

UNIT_TEST(times_are_seconds_by_default)
{
	assert_int_equal(accepted("SLUICE_OUTAGE_LIMIT=7")->outage_limit, 7 * SL_SECOND);
	assert_int_equal(accepted("SLUICE_OUTAGE_LIMIT=7 S")->outage_limit, 7 * SL_SECOND);
	assert_int_equal(accepted("SLUICE_OUTAGE_LIMIT=500ms")->outage_limit, SL_SECOND / 2);
	assert_int_equal(accepted("SLUICE_OUTAGE_LIMIT=2min")->outage_limit, 120 * SL_SECOND);
	assert_int_equal(accepted("SLUICE_STALL_WARNING=0")->stall_warning, 0);
	assert_refused("SLUICE_CLOSE_TIMEOUT", "500ms",
	               UNIT_SETTINGS("0.5", "1K", "s", "-1", "18446744074"));
}

UNIT_TEST(switches_and_keywords_ignore_case)
{
	assert_true(accepted("SLUICE_CRC=On")->crc == 1 && accepted("SLUICE_CRC=YES")->crc == 1);
	assert_true(accepted("SLUICE_CRC=true")->crc == 1 && accepted("SLUICE_CRC=1")->crc == 1);
	assert_false(accepted("SLUICE_CMA=off")->cma || accepted("SLUICE_CMA=No")->cma);
	assert_false(accepted("SLUICE_CMA=FALSE")->cma || accepted("SLUICE_CMA=0")->cma);
	assert_refused("SLUICE_CMA", "on or off", UNIT_SETTINGS("2", "o", "on|off"));

	assert_int_equal(accepted("SLUICE_RNDV= Put ")->rndv, SL_RNDV_PUT);
	assert_int_equal(accepted("SLUICE_IDLE=sleep")->idle, SL_IDLE_SLEEP);
	assert_int_equal(accepted("SLUICE_PROGRESS=thread")->progress, SL_PROGRESS_THREAD);
	assert_int_equal(accepted("SLUICE_ATOMICS=cpu")->atomics, SL_ATOMICS_CPU);
	assert_int_equal(accepted("SLUICE_RAIL_POLICY=round_robin")->rail_policy,
	                 SL_RAIL_ROUND_ROBIN);
	assert_refused("SLUICE_RNDV", "auto, get, put or copy", UNIT_SETTINGS("pu", "puts", "1"));
}

UNIT_TEST(devices_are_a_list)
{
	const struct sl_device_choice *devices = &accepted("SLUICE_DEVICES=SHM")->devices;
	char long_name[65] = "";

	assert_true(devices->shm && !devices->verbs && !devices->automatic);
	accepted("SLUICE_DEVICES=verbs");
	assert_true(!devices->shm && devices->verbs && !devices->named.count);
	accepted("SLUICE_DEVICES=shm , mlx5_0 : 2,mlx5_1,");
	assert_true(devices->shm && devices->verbs && devices->named.count == 2);
	assert_string_equal(devices->named.names[0].name, "mlx5_0");
	assert_int_equal(devices->named.names[0].port, 2);
	assert_string_equal(devices->named.names[1].name, "mlx5_1");
	assert_int_equal(devices->named.names[1].port, 0);

	memset(long_name, 'x', sizeof(long_name) - 1);
	assert_refused("SLUICE_DEVICES", "shm,mlx5_0:1,mlx5_1",
	               UNIT_SETTINGS(",", "auto,shm", "shm:1", "a:", "a:0", "a:256", "a:1:1", ":1",
	                             "shm verbs", "a,b,c,d,e,f,g,h,i", long_name));
}

UNIT_TEST(devices_can_be_left_out)
{
	static const char *const spellings[][2] = {
		{ "SLUICE_DEVICES=^mlx5_1, mlx5_2:1", "^mlx5_1,^mlx5_2:1" },
		{ "SLUICE_DEVICES=auto, ^ TCP", "^tcp" },
		{ "SLUICE_DEVICES=^tcp:docker*,^shm", "^shm,^tcp:docker*" },
		{ "SLUICE_DEVICES=mlx5_*,shm,^ib0", "shm,mlx5_*,^ib0" },
		{ "SLUICE_DEVICES=shm,verbs,^verbs", "shm" },
	};
	const struct sl_device_choice *devices = &accepted("SLUICE_DEVICES=^mlx5_1")->devices;
	struct sl_knob_info info;

	assert_true(devices->automatic && devices->shm && devices->verbs && devices->tcp);
	assert_true(devices->excluded.count == 1 && !devices->named.count);
	assert_false(accepted("SLUICE_DEVICES=mlx5_[01]")->devices.exact);
	assert_true(accepted("SLUICE_DEVICES=mlx5_*,ib0")->devices.exact);
	for (size_t i = 0; i < SL_COUNT(spellings); i++) {
		assert_true(sl_config_describe(accepted(spellings[i][0]), 0, &info));
		assert_string_equal(info.value, spellings[i][1]);
	}
	assert_refused(
		"SLUICE_DEVICES", "^mlx5_1",
		UNIT_SETTINGS("^", "^auto", "^^a", "a^b", "!a", "^shm,verbs,tcp", "shm,^shm"));
}

UNIT_TEST(tcp_takes_interfaces_subnets_and_a_range_of_ports)
{
	static const char *const ranges[] = { "SLUICE_TCP_PORTS=5000-5999",
		                              "SLUICE_TCP_PORTS= 5000 - 5999\r\n",
		                              "SLUICE_TCP_PORTS=5000:5999" };
	const struct sl_device_choice *devices = &accepted("SLUICE_DEVICES=TCP")->devices;

	assert_true(devices->tcp && !devices->shm && !devices->verbs &&
	            !devices->named.network_count);
	accepted("SLUICE_DEVICES=mlx5_0, tcp : eth0:1 ,tcp:10.1.0.0/16,tcp:fd00::/64");
	assert_true(devices->tcp && devices->named.count == 1 && devices->named.network_count == 3);
	assert_string_equal(devices->named.networks[0].name, "eth0:1");
	assert_true(!devices->named.networks[0].bits &&
	            devices->named.networks[1].bits == 96 + 16 &&
	            devices->named.networks[2].bits == 64);
	assert_refused("SLUICE_DEVICES", "tcp:eth0",
	               UNIT_SETTINGS("tcp:", "tcp:a b", "tcp:10.1.0.0/33", "tcp:10.1/16",
	                             "tcp:fd00::/", "tcp:a,tcp:b,tcp:c,tcp:d,tcp:e,tcp:f,tcp:g"));

	for (size_t i = 0; i < SL_COUNT(ranges); i++)
		assert_true(accepted(ranges[i])->tcp_ports.first == 5000 &&
		            config->tcp_ports.last == 5999);
	assert_int_equal(accepted("SLUICE_TCP_PORTS=5000")->tcp_ports.last, 5000);
	assert_refused("SLUICE_TCP_PORTS", "50000-50999",
	               UNIT_SETTINGS("0", "6000-5000", "5000-", "-5000", "1-65536", "1-2-3",
	                             "1-auto", "auto-auto", "1,2"));
}

UNIT_TEST(paths_keep_their_case_and_inner_spaces)
{
	char too_long[1025] = "";

	assert_string_equal(accepted("SLUICE_STATS=/My Runs/a=b")->stats, "/My Runs/a=b");
	memset(too_long, 'x', sizeof(too_long) - 1);
	assert_refused("SLUICE_STATS", "1023 bytes", UNIT_SETTINGS(too_long));
}

UNIT_TEST(settings_override_the_environment)
{
	clearenv();
	setenv("SLUICE_CREDITS", "bad", 1);
	setenv("SLUICE_SQ_DEPTH", "9", 1);
	assert_int_equal(accepted("SLUICE_LOG=warn")->sq_depth, 128);

	unit.system.environment = sl_linux.environment;
	assert_int_equal(sl_config_read(&unit.env.config, &unit.system,
	                                UNIT_SETTINGS("SLUICE_CREDITS=3", "SLUICE_CREDITS=4")),
	                 0);
	assert_int_equal(config->credits, 4);
	assert_int_equal(config->sq_depth, 9);
	assert_int_equal(sl_config_read(&unit.env.config, &unit.system, NULL), -EINVAL);
	assert_contains(unit.log, "SLUICE_CREDITS=bad");
}

UNIT_TEST(malformed_settings_are_refused)
{
	assert_int_equal(unit_env_init(&unit, UNIT_SETTINGS("SLUICE_CREDITS")), -EINVAL);
	assert_int_equal(unit_env_init(&unit, UNIT_SETTINGS("CREDITS=4")), -EINVAL);
	assert_contains(unit.log, "SLUICE_NAME=value");
}

UNIT_TEST(an_unknown_name_draws_one_warning)
{
	assert_int_equal(unit_env_init(&unit, UNIT_SETTINGS("SLUICE_RING_SLOT=4")), 0);
	assert_contains(unit.log, "warning: SLUICE_RING_SLOT is not");
	assert_contains(unit.log, "nearest is SLUICE_RING_SLOTS\n");
	accepted("SLUICE_RING_SLOT=4");
	unit_env_init(&unit, UNIT_SETTINGS("sluice_eagermax=4"));
	assert_contains(unit.log, "nearest is SLUICE_EAGER_MAX\n");
	unit_env_init(&unit, UNIT_SETTINGS("SLUICE_LOG=error", "SLUICE_OTHER=4"));
	assert_string_equal(unit.log, "");
}

UNIT_TEST(described_values_read_back)
{
	struct sl_knob_info info;
	struct sl_config before;
	char lines[100][1100];
	const char *settings[SL_COUNT(lines)] = { 0 };
	size_t count = 0;

	unit_env_init(&unit, NULL);
	for (; sl_config_describe(config, count, &info); count++)
		assert_string_equal(info.value, info.initial);
	/* Every field has a knob. */
	assert_int_equal(count, 2 + (sizeof(before) - offsetof(struct sl_config, log) -
	                             sizeof(before.tcp_ports.last)) /
	                                        8);

	assert_int_equal(
		unit_env_init(&unit, UNIT_SETTINGS("SLUICE_DEVICES=a:1,shm,b", "SLUICE_ODP=1",
	                                           "SLUICE_EAGER_MAX=1025", "SLUICE_STATS=x",
	                                           "SLUICE_CLOSE_TIMEOUT=1500ms")),
		0);
	memcpy(&before, config, sizeof(before));
	for (size_t i = 0; sl_config_describe(config, i, &info); i++) {
		snprintf(lines[i], sizeof(lines[i]), "%s=%s", info.name, info.value);
		settings[i] = lines[i];
	}
	assert_int_equal(unit_env_init(&unit, settings), 0);
	assert_memory_equal(config, &before, sizeof(before));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(defaults_apply_to_empty_values),
		cmocka_unit_test(sizes_take_units),
		cmocka_unit_test(numbers_keep_to_their_rules),
		cmocka_unit_test(times_are_seconds_by_default),
		cmocka_unit_test(switches_and_keywords_ignore_case),
		cmocka_unit_test(devices_are_a_list),
		cmocka_unit_test(devices_can_be_left_out),
		cmocka_unit_test(tcp_takes_interfaces_subnets_and_a_range_of_ports),
		cmocka_unit_test(paths_keep_their_case_and_inner_spaces),
		cmocka_unit_test(settings_override_the_environment),
		cmocka_unit_test(malformed_settings_are_refused),
		cmocka_unit_test(an_unknown_name_draws_one_warning),
		cmocka_unit_test(described_values_read_back),
	};

	return UNIT_RUN(tests);
}
