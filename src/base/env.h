/* env.h: what every layer is handed: the system, the knobs, the log and memory. */
#ifndef SL_BASE_ENV_H
#define SL_BASE_ENV_H

#include "base/config.h"
#include "sluice.h"

struct sl_env {
	const struct sl_system *system;
	struct sl_config config;
	char host[16]; /* the layer above, for the statistics; empty for a program of one's own */
	bool silent;   /* for a trial, whose faults are reported later */
};

/* Writes "sluice[HOST:PID] LEVEL: text" as one line, if SLUICE_LOG admits the level. */
SL_COLD SL_PRINTF(3) void sl_log(const struct sl_env *env, enum sluice_log_level level,
                                 const char *format, ...);

#define sl_error(env, ...) sl_log(env, SLUICE_LOG_ERROR, __VA_ARGS__)
#define sl_warn(env, ...) sl_log(env, SLUICE_LOG_WARN, __VA_ARGS__)
#define sl_info(env, ...) sl_log(env, SLUICE_LOG_INFO, __VA_ARGS__)
#define sl_debug(env, ...) sl_log(env, SLUICE_LOG_DEBUG, __VA_ARGS__)

/* getenv, in the system's environment. */
const char *sl_getenv(const struct sl_env *env, const char *name);

/* Zeroed and aligned to a cache line, or NULL. */
void *sl_zalloc(const struct sl_env *env, size_t size);
/* The same, with the bytes of `old`, which is freed unless this fails. */
void *sl_grow(const struct sl_env *env, void *old, size_t old_size, size_t size);

static inline void *sl_alloc(const struct sl_env *env, size_t size)
{
	return env->system->alloc(env->system, size, sizeof(void *));
}

static inline void sl_free(const struct sl_env *env, void *memory)
{
	env->system->free(env->system, memory);
}

static inline uint64_t sl_now(const struct sl_env *env)
{
	return env->system->now(env->system);
}

static inline uint64_t sl_random(const struct sl_env *env)
{
	return env->system->random(env->system);
}

#endif
