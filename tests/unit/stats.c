/* Checks the statistics file: its name, its sums and its quoting. */
#include "unit.h"

#include "base/stats.h"

static struct unit_env unit;

static void fixed_name(__attribute__((unused)) const struct sl_system *system, char *name,
                       size_t size)
{
	snprintf(name, size, "node7:42");
}

UNIT_TEST(counters_are_found_by_name)
{
	const struct sl_device_bytes ports[] = { { "tcp", 1 }, { "mlx5_0", 2 }, { "mlx5_0", 4 } };
	struct sl_stats stats = { .sent_ring = 3, .reg_hits = 5 };
	uint64_t value;

	assert_int_equal(sl_stats_find(&stats, NULL, 0, "reg_hits", &value), 0);
	assert_int_equal(value, 5);
	assert_int_equal(sl_stats_find(&stats, NULL, 0, "sent", &value), -ENOENT);
	assert_int_equal(sl_stats_find(&stats, ports, 3, "bytes_sent", &value), 0);
	assert_int_equal(value, 7);
	assert_int_equal(sl_stats_find(&stats, ports, 3, "bytes_sent.mlx5_0", &value), 0);
	assert_int_equal(value, 6);
	assert_int_equal(sl_stats_find(&stats, ports, 3, "bytes_sent.mlx5", &value), -ENOENT);
}

UNIT_TEST(the_file_sums_endpoints)
{
	const struct sl_device_bytes devices[] = { { "shm", 1 }, { "a\"b", 10 }, { "shm", 100 } };
	struct sl_stats stats = { .sent_ring = 3, .failovers = UINT64_C(1) << 40 };
	char folder[] = "/tmp/sluice-stats-XXXXXX", path[64], text[4096] = "";
	FILE *file;

	assert_non_null(mkdtemp(folder));
	unit_env_init(&unit, NULL);
	unit.system.process_name = fixed_name;
	sl_stats_publish(&unit.env, &stats, devices, 3);
	snprintf(unit.env.config.stats, sizeof(unit.env.config.stats), "%s/run", folder);
	sl_stats_publish(&unit.env, &stats, devices, 3);
	sl_stats_publish(&unit.env, &stats, devices, 1);

	snprintf(path, sizeof(path), "%s/run.node7.42.json", folder);
	file = fopen(path, "r");
	assert_non_null(file);
	assert_in_range(fread(text, 1, sizeof(text) - 1, file), 1, sizeof(text) - 2);
	fclose(file);
	assert_contains(text, "{\n  \"sent_ring\": 6,\n");
	assert_contains(text, "\"failovers\": 2199023255552,");
	assert_contains(text, "\"bytes_sent\": {\"shm\": 102, \"a\\u0022b\": 10}\n}\n");
	assert_string_equal(unit.log, "");

	assert_int_equal(unlink(path) | rmdir(folder), 0);
	sl_stats_publish(&unit.env, &stats, NULL, 0);
	assert_contains(unit.log, "sluice[node7:42] warning: cannot write");
	assert_contains(unit.log, "SLUICE_STATS");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(counters_are_found_by_name),
		cmocka_unit_test(the_file_sums_endpoints),
	};

	return UNIT_RUN(tests);
}
