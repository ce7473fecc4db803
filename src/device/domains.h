/* domains.h: the devices that a context has open. */
#ifndef SL_DEVICE_DOMAINS_H
#define SL_DEVICE_DOMAINS_H

#include "device/device.h"

extern const struct sl_device *const sl_devices[SL_DEVICE_COUNT];

struct sl_domains {
	struct sl_domain *by_id[SL_DEVICE_COUNT]; /* NULL for a device that is not in use */
	char no_network[1024];                    /* why none of them reaches other nodes */
	char passed_over[1024];                   /* why the node's adapters are not used, if so */
};

/* Logs a failure, after which the caller still closes. */
int sl_domains_open(struct sl_domains *domains, const struct sl_env *env);
void sl_domains_close(struct sl_domains *domains);

/* The first domain that has all of `caps`, or NULL; and each such. */
struct sl_domain *sl_domain_with(const struct sl_domains *domains, unsigned caps);

// NOLINTBEGIN(bugprone-macro-parentheses): `domain` is a name to declare
#define sl_domains_each(domain, domains, wanted)                      \
	for (struct sl_domain *const *at = (domains)->by_id, *domain; \
	     at < (domains)->by_id + SL_DEVICE_COUNT; at++)           \
		if ((domain = *at) && (domain->ops->caps & (wanted)) == (wanted))
// NOLINTEND(bugprone-macro-parentheses)

static inline enum sl_atomicity sl_domains_atomicity(const struct sl_domains *domains)
{
	struct sl_domain *domain = sl_domain_with(domains, SL_CAP_RDMA);

	return domain ? domain->ops->atomicity(domain) : SL_ATOMIC_NONE;
}

#endif
