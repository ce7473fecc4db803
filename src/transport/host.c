/* host.c: the public calls that need no context. A host asks often, so the answers are kept. */
#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "device/domains.h"
#include "gpu/gpu.h"
#include "wire/handshake.h"

static pthread_once_t settings_read = PTHREAD_ONCE_INIT, network_sought = PTHREAD_ONCE_INIT;
static struct sl_env env;
static const struct sl_env unset = { .system = &sl_linux, .silent = true };
static struct sl_domains domains;
static int settings_error, network_error;

static void read_settings(void)
{
	env.system = &sl_linux;
	settings_error = sl_config_read(&env.config, &sl_linux, NULL);
}

int sluice_check_settings(void)
{
	pthread_once(&settings_read, read_settings);
	return settings_error;
}

void sluice_log(uint32_t level, const char *format, ...)
{
	char text[2048];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	sluice_check_settings();
	sl_log(&env, level, "%s", text);
}

/* Any fault but a plain lack of devices is left for sluice_context_open() to report. */
static void seek_network(void)
{
	struct sl_env quiet = { .system = &sl_linux, .config = env.config, .silent = true };

	quiet.config.devices.automatic = true;
	quiet.config.atomics = SL_ATOMICS_AUTO;
	network_error = sl_domains_open(&domains, &quiet) ? 0 : -ENODEV;
	sl_domains_each (domain, &domains, 0)
		if (!(domain->ops->caps & SL_CAP_MAPPED))
			network_error = 0;
	sl_domains_close(&domains);
}

int sluice_check_network(const char **why)
{
	sluice_check_settings();
	pthread_once(&network_sought, seek_network);
	if (why && network_error)
		*why = domains.no_network;
	return network_error;
}

int sluice_check_address(const void *address)
{
	struct sl_address aligned;

	if (!address)
		return -EINVAL;
	memcpy(&aligned, address, sizeof(aligned));
	sluice_check_settings();
	return sl_address_check(&env, &aligned);
}

int sluice_check_gpu(const char **why)
{
	return sl_gpu_driver(&unset, why) ? 0 : -ENODEV;
}

int sluice_is_gpu_memory(const void *pointer)
{
	struct sl_gpu_memory memory;
	int status = sl_gpu_classify(&unset, pointer, &memory);

	return status ? status : memory.kind != SL_GPU_HOST;
}
