#include "transport/context.h"

#include <errno.h>
#include <stdio.h>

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

static int open_devices(sluice_context *context)
{
	int status = sl_domains_open(&context->domains, &context->env);
	struct sl_domain *rdma = sl_domain_with(&context->domains, SL_CAP_RDMA);

	if (status || !rdma)
		return status;
	status = sl_regcache_open(&context->env, rdma, &context->cache);
	if (status) {
		context->cache = NULL;
		sl_error(&context->env, "cannot set up the registration cache: %s",
		         strerror(-status));
	}
	return status;
}

static void destroy(sluice_context *context)
{
	const struct sl_system *system = context->env.system;

	sl_service_close(context);
	if (context->regions)
		sl_regions_close(context->regions);
	if (context->cache)
		sl_regcache_close(context->cache);
	sl_domains_close(&context->domains);
	system->close(system, context->empty_poller);
	pthread_mutex_destroy(&context->lock);
	system->free(system, context);
}

static int start(sluice_context *context)
{
	const struct sl_system *system = context->env.system;
	int status = sl_regions_open(&context->env, &context->domains, context->cache,
	                             &context->regions);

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
	context->empty_poller = -1;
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

	if (!status)
		status = sl_context_open(&sl_linux, known.settings, context);
	if (!status && known.host)
		snprintf((*context)->env.host, sizeof((*context)->env.host), "%s", known.host);
	return status;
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
