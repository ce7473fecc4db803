#include "device/domains.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define ADDRESS_OF(name, unused) &sl_##name##_device,
const struct sl_device *const sl_devices[] = { SL_DEVICES(ADDRESS_OF, ADDRESS_OF, ) };

int sl_domains_open(struct sl_domains *domains, const struct sl_env *env)
{
	for (unsigned id = 0; id < SL_DEVICE_COUNT; id++) {
		size_t said = strlen(domains->no_network);
		char why[sizeof(domains->no_network)];
		int status =
			sl_devices[id]->open_domain(env, &domains->by_id[id], why, sizeof(why));

		if (status < 0)
			return status;
		if (status == SL_PASSED_OVER)
			memcpy(domains->passed_over, why, sizeof(why));
		if (!domains->by_id[id] && !(sl_devices[id]->caps & SL_CAP_MAPPED))
			snprintf(domains->no_network + said, sizeof(why) - said, "%sno %s: %.960s",
			         said ? ", and " : "", sl_devices[id]->name, why);
	}
	if (env->config.atomics != SL_ATOMICS_ADAPTER || sl_domains_atomicity(domains))
		return 0;
	sl_error(env, "SLUICE_ATOMICS=adapter needs an adapter with atomics among SLUICE_DEVICES; "
	              "set it to auto");
	return -EINVAL;
}

void sl_domains_close(struct sl_domains *domains)
{
	for (unsigned id = 0; id < SL_DEVICE_COUNT; id++)
		if (domains->by_id[id])
			sl_devices[id]->close_domain(domains->by_id[id]);
}

struct sl_domain *sl_domain_with(const struct sl_domains *domains, unsigned caps)
{
	sl_domains_each (domain, domains, caps)
		return domain;
	return NULL;
}
