/* unit.h: cmocka, a time limit, and an environment whose log a test can read. */
#ifndef SL_TESTS_UNIT_H
#define SL_TESTS_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../runner/isolated.h"
#include "base/env.h"

#define UNIT_TEST(name) static void name(__attribute__((unused)) void **state)
/* Runs an array of tests. One that hangs is ended by the alarm. */
#define UNIT_RUN(tests) (alarm(100), cmocka_run_group_tests(tests, NULL, NULL) != 0)
#define UNIT_SKIPPED 77

/* Linux with a log that is kept. It is isolated from the environment and the real memory. */
struct unit_env {
	struct sl_system system;
	struct sl_env env;
	char log[8192];
};

static inline void unit_keep_line(const struct sl_system *system, const char *line)
{
	struct unit_env *unit = SL_OWNER(system, struct unit_env, system);
	size_t used = strlen(unit->log);

	snprintf(unit->log + used, sizeof(unit->log) - used, "%s\n", line);
}

static inline const char *const *unit_no_environment(ISOLATED_UNUSED const struct sl_system *system)
{
	return NULL;
}

/* `settings` are "SLUICE_NAME=value" up to a NULL, or NULL. Returns what sl_config_read() does. */
static inline int unit_env_init(struct unit_env *unit, const char *const *settings)
{
	*unit = (struct unit_env){ .system = sl_linux, .env.system = &unit->system };
	unit->system.log = unit_keep_line;
	isolate(&unit->system);
	unit->system.site_file = NULL;
	unit->system.environment = unit_no_environment;
	return sl_config_read(&unit->env.config, &unit->system, settings);
}

#define UNIT_SETTINGS(...) ((const char *const[]){ __VA_ARGS__, NULL })

#define assert_contains(text, part)                                      \
	do {                                                             \
		if (!strstr(text, part))                                 \
			fail_msg("\"%s\" is not in \"%s\"", part, text); \
	} while (0)

/* A seeded sequence, the same on every machine (xorshift64*). `state` is not 0. */
static inline uint64_t unit_random(uint64_t *state)
{
	*state ^= *state >> 12;
	*state ^= *state << 25;
	*state ^= *state >> 27;
	return *state * UINT64_C(0x2545f4914f6cdd1d);
}

#endif
