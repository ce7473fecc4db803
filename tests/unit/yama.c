/* Whom a rank lets copy from it under Yama. */
#include "unit.h"

#include "device/shm/shm.h"

#define SCOPE "/proc/sys/kernel/yama/ptrace_scope"

static const char *const *files;
static pid_t named;

static bool read_file(SL_UNUSED const struct sl_system *system, const char *path, char *text,
                      size_t size)
{
	for (const char *const *file = files; *file; file += 2)
		if (!strcmp(*file, path))
			return snprintf(text, size, "%s", file[1]) > 0;
	return false;
}

static int set_ptracer(pid_t pid)
{
	named = pid;
	return 0;
}

static pid_t ptracer_for(const char *setting, const char *scope, const char *parent)
{
	const struct sl_shm_calls calls = { .set_ptracer = set_ptracer };
	struct unit_env unit;

	assert_int_equal(unit_env_init(&unit, UNIT_SETTINGS(setting)), 0);
	unit.system.read_file = read_file;
	unit.system.shm = &calls;
	files = UNIT_SETTINGS(SCOPE, scope, "/proc/self/stat", "30 (mpirun) R 20 1 1",
	                      "/proc/20/stat", "20 (a) S 1 (b) S 10 1 1", "/proc/10/stat", parent,
	                      "/proc/1/stat", "1 (systemd) S 0 1 1");
	named = 0;
	sl_yama_admit_job(&unit.env);
	return named;
}

UNIT_TEST(the_launchers_daemon_is_named_through_a_wrapper)
{
	assert_int_equal(ptracer_for(NULL, "1\n", "10 (prted) S 1 1 1"), 10);
	assert_int_equal(ptracer_for(NULL, "1\n", "10 (hydra_pmi_proxy) S 1 1 1"), 10);
}

UNIT_TEST(nobody_else_is_ever_named)
{
	assert_int_equal(ptracer_for(NULL, "1\n", "10 (sshd) S 1 1 1"), 0);
	assert_int_equal(ptracer_for(NULL, "1\n", "10 (prte) S 1 1 1"), 0);
	assert_int_equal(ptracer_for(NULL, "1\n", "10 (prted"), 0);
	assert_int_equal(ptracer_for(NULL, "0\n", "10 (prted) S 1 1 1"), 0);
	assert_int_equal(ptracer_for("SLUICE_CMA=off", "1\n", "10 (prted) S 1 1 1"), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_launchers_daemon_is_named_through_a_wrapper),
		cmocka_unit_test(nobody_else_is_ever_named),
	};

	return UNIT_RUN(tests);
}
