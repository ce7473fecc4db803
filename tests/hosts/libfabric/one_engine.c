/* A program that calls sluice.h shares the engine with the provider that its MPI loads. */
#include <glob.h>

#include "rig.h"
#include "sluice.h"

static sluice_context *context;
static sluice_endpoint *endpoint;

static void open_both(void)
{
	open_sides((struct shape){ 0 });
	assert_ok(sluice_context_open(NULL, &context));
	assert_ok(sluice_endpoint_open(context, NULL, &endpoint));
}

static void close_both(void)
{
	close_sides();
	assert_ok(sluice_endpoint_close(endpoint));
	assert_ok(sluice_context_close(context));
}

/* The lines of all these files that hold `text`. */
static int count_lines(const char *pattern, const char *text)
{
	char line[256];
	glob_t found;
	int count = 0;

	assert_ok(glob(pattern, 0, NULL, &found));
	for (size_t i = 0; i < found.gl_pathc; i++) {
		FILE *file = fopen(found.gl_pathv[i], "r");

		while (file && fgets(line, sizeof(line), file))
			count += !!strstr(line, text);
		if (file)
			fclose(file);
	}
	globfree(&found);
	return count;
}

/* Two engines would each rewrite the file with their own totals. */
UNIT_TEST(one_file_counts_the_traffic_of_both)
{
	const char *scratch = getenv("TMPDIR");
	char folder[512], path[1024], host[256] = "";
	char address[SLUICE_ADDRESS_SIZE];
	sluice_peer self;

	snprintf(folder, sizeof(folder), "%s/sluice-test-XXXXXX", scratch ? scratch : "/tmp");
	assert_non_null(mkdtemp(folder));
	snprintf(path, sizeof(path), "%s/stats", folder);
	setenv("SLUICE_STATS", path, 1);
	open_both();
	unsetenv("SLUICE_STATS");
	assert_ok(sluice_endpoint_address(endpoint, address));
	assert_ok(sluice_peer_add(endpoint, address, &self));
	assert_ok(sluice_inject(endpoint, self, "C API", 6, 1, 0, 0));
	assert_ok(fi_tinject(sides[0].ep, "provider", 9, 0, 1));
	close_both();

	gethostname(host, sizeof(host) - 1);
	snprintf(path, sizeof(path), "%s/stats.%s.%d.json", folder, host, getpid());
	assert_int_equal(count_lines(path, "\"sent_self\": 2,"), 1);
	assert_ok(unlink(path));
	assert_ok(rmdir(folder));
}

/* Only an adapter brings a registration cache, and with it the monitor. */
UNIT_TEST(one_thread_monitors_the_memory_of_both)
{
	int monitors;

	open_both();
	monitors = count_lines("/proc/self/task/*/comm", "sluice-monitor");
	close_both();
	if (!monitors && !getenv("EXPECT_MONITOR"))
		skip();
	assert_int_equal(monitors, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(one_file_counts_the_traffic_of_both),
		cmocka_unit_test(one_thread_monitors_the_memory_of_both),
	};

	return UNIT_RUN(tests);
}
