#include "device/verbs/names.h"

#include <fnmatch.h>
#include <net/if.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* An interface takes about four entries, and the table fills from its start. */
#define GIDS_READ 64

void sl_read_setting(const struct sl_env *env, char text[SL_SETTING_SIZE], const char *format, ...)
{
	char path[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(path, sizeof(path), format, arguments);
	va_end(arguments);
	if (!env->system->read_file(env->system, path, text, SL_SETTING_SIZE))
		*text = '\0';
	text[strcspn(text, "\n")] = '\0';
}

static uint32_t matching(const struct sl_device_list *list, const char *name, unsigned port)
{
	uint32_t names = 0;

	for (unsigned i = 0; *name && i < list->count; i++)
		if (!fnmatch(list->names[i].name, name, FNM_CASEFOLD) &&
		    (!list->names[i].port || !port || list->names[i].port == port))
			names |= 1U << i;
	return names;
}

static uint32_t names_of_gid(const struct sl_env *env, const struct sl_device_list *list,
                             const char *device, unsigned port, unsigned index)
{
	char interface[SL_SETTING_SIZE];

	if (!list->count)
		return 0;
	sl_read_setting(env, interface, "/sys/class/infiniband/%s/ports/%u/gid_attrs/ndevs/%u",
	                device, port, index);
	return matching(list, interface, port);
}

/* IPoIB has no GID of its own, and nor has an interface that is down. */
static bool shares_function(const struct sl_env *env, const char *interface, const char *device,
                            unsigned port)
{
	char text[SL_SETTING_SIZE];

	sl_read_setting(env, text, "/sys/class/net/%s/device/infiniband/%s/node_guid", interface,
	                device);
	if (!*text)
		return false;
	sl_read_setting(env, text, "/sys/class/net/%s/dev_port", interface);
	return !port || strtoul(text, NULL, 10) + 1 == port;
}

uint32_t sl_names_of_port(const struct sl_env *env, const struct sl_device_list *list,
                          const char *device, unsigned port)
{
	uint32_t names = matching(list, device, port);
	struct if_nameindex *interfaces;

	for (unsigned index = 0; index < GIDS_READ; index++)
		names |= names_of_gid(env, list, device, port, index);
	interfaces = list->count ? if_nameindex() : NULL;
	for (struct if_nameindex *at = interfaces; at && at->if_name; at++) {
		const uint32_t its = matching(list, at->if_name, port);

		if (its && shares_function(env, at->if_name, device, port))
			names |= its;
	}
	if (interfaces)
		if_freenameindex(interfaces);
	return names;
}

uint64_t sl_named_gids(const struct sl_env *env, const char *device, unsigned port)
{
	uint64_t gids = 0;

	for (unsigned index = 0; index < GIDS_READ; index++)
		if (names_of_gid(env, &env->config.devices.named, device, port, index))
			gids |= UINT64_C(1) << index;
	return gids;
}
