/* env.c: the log, the environment, and zeroed memory. */
#include "base/env.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void sl_log(const struct sl_env *env, enum sluice_log_level level, const char *format, ...)
{
	static const char *const levels[] = { "error", "warning", "info", "debug" };
	char process[SL_PROCESS_NAME_SIZE], line[2048];
	int saved_errno = errno, used;
	va_list arguments;

	if (level > env->config.log || env->silent)
		return;
	env->system->process_name(env->system, process, sizeof(process));
	used = snprintf(line, sizeof(line), "sluice[%s] %s: ", process, levels[level]);
	va_start(arguments, format);
	vsnprintf(line + used, sizeof(line) - used, format, arguments);
	va_end(arguments);
	/* Quoted input must not break the line, or drive the terminal. */
	for (char *at = line; *at; at++)
		if ((unsigned char)*at < ' ')
			*at = '?';
	env->system->log(env->system, line);
	errno = saved_errno;
}

const char *sl_getenv(const struct sl_env *env, const char *name)
{
	size_t length = strlen(name);

	for (const char *const *at = env->system->environment(env->system); at && *at; at++)
		if (!strncmp(*at, name, length) && (*at)[length] == '=')
			return *at + length + 1;
	return NULL;
}

void *sl_zalloc(const struct sl_env *env, size_t size)
{
	void *memory = env->system->alloc(env->system, size, SL_CACHE_LINE);

	return memory ? memset(memory, 0, size) : NULL;
}

void *sl_grow(const struct sl_env *env, void *old, size_t old_size, size_t size)
{
	void *memory = sl_zalloc(env, size);

	if (memory && old) {
		memcpy(memory, old, old_size);
		sl_free(env, old);
	}
	return memory;
}
