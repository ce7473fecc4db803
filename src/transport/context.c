#include "transport/context.h"

#include <errno.h>
#include <stdio.h>

/* Idle steps that only yield, and then the range of the sleeps between steps. */
#define YIELDS 64
#define FIRST_SLEEP (20 * SL_MICROSECOND)
#define LONGEST_SLEEP SL_MILLISECOND

const char *sluice_version(void)
{
	return PACKAGE_VERSION;
}

int sl_read_sized(void *ours, size_t our_size, const void *theirs)
{
	size_t size;

	memset(ours, 0, our_size);
	if (!theirs)
		return 0;
	memcpy(&size, theirs, sizeof(size));
	if (size < sizeof(size))
		return -EINVAL;
	/* A later release's field that is in use asks for something that this one cannot do. */
	for (size_t at = our_size; at < size; at++)
		if (((const uint8_t *)theirs)[at])
			return -E2BIG;
	memcpy(ours, theirs, SL_MIN(size, our_size));
	return 0;
}

static int open_verbs(sluice_context *context, bool optional)
{
	const struct sl_env *env = &context->env;
	int status =
		sl_verbs_open(env, &context->verbs, context->no_verbs, sizeof(context->no_verbs));

	if (status) {
		context->verbs = NULL;
		optional &= status == -ENODEV;
		sl_log(env, optional ? SL_LOG_INFO : SL_LOG_ERROR, "%s%s",
		       optional ? "using shared memory alone: " : "", context->no_verbs);
		return optional ? 0 : status;
	}
	status = sl_regcache_open(env, context->verbs, &context->cache);
	if (status) {
		context->cache = NULL;
		sl_error(env, "cannot set up the registration cache: %s", strerror(-status));
	}
	return status;
}

static int open_devices(sluice_context *context)
{
	const struct sl_config *config = &context->env.config;
	/* The adapter's atomics are atomic only with each other, so every origin must use them. */
	bool adapter_only = config->atomics == SL_ATOMICS_ADAPTER;
	int status = 0;

	snprintf(context->no_verbs, sizeof(context->no_verbs),
	         "SLUICE_DEVICES leaves it out; set it to auto");
	if (config->devices.verbs)
		status = open_verbs(context, config->devices.automatic && !adapter_only);
	if (status)
		return status;
	if (adapter_only &&
	    (!context->verbs || sl_verbs_atomicity(context->verbs) == SL_ATOMIC_NONE)) {
		sl_error(&context->env,
		         "SLUICE_ATOMICS=adapter needs an adapter with atomics among "
		         "SLUICE_DEVICES; set it to auto");
		return -EINVAL;
	}
	if (!config->devices.shm || adapter_only)
		return 0;
	context->heap_fd = sl_shm_calls(&context->env)->create_file("sluice-heap");
	if (context->heap_fd < 0)
		sl_error(
			&context->env,
			"cannot create shared memory: %s; allow memfd_create, or check 'ulimit -n'",
			strerror(-context->heap_fd));
	return SL_MIN(context->heap_fd, 0);
}

static void destroy(sluice_context *context)
{
	const struct sl_system *system = context->env.system;

	sl_service_close(context);
	if (context->regions)
		sl_regions_close(context->regions);
	if (context->cache)
		sl_regcache_close(context->cache);
	if (context->verbs)
		sl_verbs_close(context->verbs);
	system->close(system, context->heap_fd);
	system->close(system, context->empty_poller);
	pthread_mutex_destroy(&context->lock);
	system->free(system, context);
}

static int start(sluice_context *context)
{
	const struct sl_system *system = context->env.system;
	int status = sl_regions_open(&context->env, context->verbs, context->cache,
	                             context->heap_fd, &context->regions);

	if (status)
		context->regions = NULL;
	else if ((context->empty_poller = system->poller_open(system)) < 0)
		status = context->empty_poller;
	else
		status = sl_service_open(context);
	if (status)
		sl_error(&context->env,
		         "cannot start: %s; check memory, 'ulimit -n' and 'ulimit -u'",
		         strerror(-status));
	return status;
}

int sl_context_open(const struct sl_system *system, const char *const *settings,
                    sluice_context **opened)
{
	struct sl_env env = { .system = system };
	int status = sl_config_read(&env.config, system, settings);
	sluice_context *context;

	if (status)
		return status;
	context = sl_zalloc(&env, sizeof(*context));
	if (!context) {
		sl_error(&env, "cannot start: out of memory");
		return -ENOMEM;
	}
	context->env = env;
	context->heap_fd = context->empty_poller = -1;
	context->service.poller = context->service.eventfd = -1;
	sl_list_init(&context->endpoints);
	pthread_mutex_init(&context->lock, NULL);
	status = open_devices(context);
	if (!status)
		status = start(context);
	if (status)
		destroy(context);
	else
		*opened = context;
	return status;
}

int sluice_context_open(const struct sluice_context_attr *attr, sluice_context **context)
{
	struct sluice_context_attr known;
	int status = context ? sl_read_sized(&known, sizeof(known), attr) : -EINVAL;

	return status ? status : sl_context_open(&sl_linux, known.settings, context);
}

int sluice_context_close(sluice_context *context)
{
	bool in_use;

	if (!context)
		return 0;
	pthread_mutex_lock(&context->lock);
	in_use = !sl_list_empty(&context->endpoints);
	pthread_mutex_unlock(&context->lock);
	if (in_use)
		return -EBUSY;
	destroy(context);
	return 0;
}

int sl_context_repeat(sluice_context *context, enum sl_step (*step)(void *argument), void *argument,
                      int timeout_ms)
{
	const struct sl_system *system = context->env.system;
	uint64_t deadline = 0, sleep_time = FIRST_SLEEP, token;
	unsigned idle = 0;
	enum sl_step result;

	while ((result = step(argument)) != SL_STEP_DONE) {
		uint64_t now = system->now(system);

		if (!deadline)
			deadline = timeout_ms < 0 ? SL_NEVER
			                          : now + (uint64_t)timeout_ms * SL_MILLISECOND;
		if (now >= deadline)
			return -ETIMEDOUT;
		if (result == SL_STEP_WORKED) {
			idle = 0;
			sleep_time = FIRST_SLEEP;
		} else if (++idle <= YIELDS) {
			system->yield(system);
		} else {
			system->poller_wait(system, context->empty_poller, &token, 1, sleep_time);
			sleep_time = SL_MIN(2 * sleep_time, LONGEST_SLEEP);
		}
	}
	return 0;
}
