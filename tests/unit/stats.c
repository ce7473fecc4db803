/* Checks the statistics file: its name, its sums and its quoting. */
#include "unit.h"

#include <glob.h>

#include "base/ledger.h"

static struct unit_env unit;

static void fixed_name(__attribute__((unused)) const struct sl_system *system, char *name,
                       size_t size)
{
	snprintf(name, size, "node7:42");
}

static const char *const *in_a_job(__attribute__((unused)) const struct sl_system *system)
{
	static const char *const variables[] = { "SLURM_JOB_ID=77", "SLURM_PROCID=1", "PMI_RANK=5",
		                                 NULL };

	return variables;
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

static void add(uint64_t ring, const char *device, int32_t rank)
{
	static struct sl_traffic traffic;
	struct sl_totals *totals = sl_ledger_lock();

	totals->counts[0] += ring;
	totals->sizes[sl_size_class(0)]++;
	totals->sizes[sl_size_class(15)]++;
	sl_totals_add_device(totals, (struct sl_device_bytes){ device, 10 });
	traffic.sent += 7;
	traffic.fetched++;
	assert_true(sl_totals_set_peer(totals, 1, 0xabc, rank, traffic));
	assert_false(sl_totals_set_peer(totals, 1, 0xabc, rank, traffic));
	sl_ledger_unlock(true);
}

static const char *contents(const char *path)
{
	static char text[4096];

	assert_true(sl_linux.read_file(&sl_linux, path, text, sizeof(text)));
	return text;
}

UNIT_TEST(the_file_sums_endpoints_and_takes_no_other_over)
{
	char folder[] = "/tmp/sluice-stats-XXXXXX", path[64], other[64];
	glob_t found;
	FILE *file;

	assert_non_null(mkdtemp(folder));
	unit_env_init(&unit, NULL);
	unit.system.process_name = fixed_name;
	unit.system.environment = in_a_job;
	snprintf(unit.env.config.stats, sizeof(unit.env.config.stats), "%s/run", folder);
	snprintf(path, sizeof(path), "%s/run.node7.42.json", folder);
	sl_ledger_open(&unit.env, 1);
	sl_ledger_open(&unit.env, 2);
	add(3, "shm", SL_NO_RANK);
	add(UINT64_C(1) << 40, "a\"b", 9);
	add(0, "shm", 9);
	while (!strstr(contents(path), "\"shm\": 20"))
		usleep(1000);
	sl_ledger_close();
	assert_contains(contents(path), "\"finished\": false,");
	sl_ledger_close();
	assert_contains(contents(path), "\"job\": \"77\",\n  \"node\": \"node7\",\n  \"rank\": 5,");
	assert_contains(contents(path), "\"finished\": true,\n  \"sent_ring\": 1099511627779,\n");
	assert_contains(contents(path), "{\"rank\": 9, \"endpoint\": \"0000000000000abc\", "
	                                "\"sent\": 21, \"fetched\": 3}]");
	assert_contains(contents(path), "\"sizes\": {\"0\": 3, \"8\": 3},");
	assert_contains(contents(path), "\"bytes_sent\": {\"shm\": 20, \"a\\u0022b\": 10}\n}\n");

	snprintf(unit.env.config.stats, sizeof(unit.env.config.stats), "%s/taken", folder);
	snprintf(other, sizeof(other), "%s/taken.node7.42.json", folder);
	assert_non_null(file = fopen(other, "w"));
	fputs("another's", file);
	fclose(file);
	sl_ledger_open(&unit.env, 3);
	sl_ledger_close();
	assert_string_equal(contents(other), "another's");
	assert_int_equal(unlink(other) | unlink(path), 0);
	snprintf(other, sizeof(other), "%s/*", folder);
	assert_int_equal(glob(other, 0, NULL, &found), 0);
	assert_int_equal(found.gl_pathc, 1);
	assert_contains(found.gl_pathv[0], "/taken.node7.42-");
	assert_int_equal(unlink(found.gl_pathv[0]) | rmdir(folder), 0);
	globfree(&found);
	assert_string_equal(unit.log, "");

	sl_ledger_open(&unit.env, 4);
	sl_ledger_close();
	assert_contains(unit.log, "sluice[node7:42] warning: cannot write");
	assert_contains(unit.log, "SLUICE_STATS");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(counters_are_found_by_name),
		cmocka_unit_test(the_file_sums_endpoints_and_takes_no_other_over),
	};

	return UNIT_RUN(tests);
}
