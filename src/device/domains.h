/* domains.h: the devices that a context has open. */
#ifndef SL_DEVICE_DOMAINS_H
#define SL_DEVICE_DOMAINS_H

#include "device/device.h"

extern const struct sl_device *const sl_devices[SL_DEVICE_COUNT];

struct sl_domains {
	struct sl_domain *by_id[SL_DEVICE_COUNT]; /* NULL for a device that is not in use */
	char no_network[1024];                    /* why none of them reaches other nodes */
};

/* Logs a failure, after which the caller still closes. */
int sl_domains_open(struct sl_domains *domains, const struct sl_env *env);
void sl_domains_close(struct sl_domains *domains);

/* The next domain that has all of `caps`: the first after NULL, and NULL after the last. */
struct sl_domain *sl_domains_next(const struct sl_domains *domains, unsigned caps,
                                  const struct sl_domain *after);

static inline struct sl_domain *sl_domain_with(const struct sl_domains *domains, unsigned caps)
{
	return sl_domains_next(domains, caps, NULL);
}

// NOLINTBEGIN(bugprone-macro-parentheses): `domain` is a name to declare
#define sl_domains_each(domain, domains, caps)                                 \
	for (struct sl_domain *domain = sl_domain_with(domains, caps); domain; \
	     domain = sl_domains_next(domains, caps, domain))
// NOLINTEND(bugprone-macro-parentheses)

static inline enum sl_atomicity sl_domains_atomicity(const struct sl_domains *domains)
{
	struct sl_domain *domain = sl_domain_with(domains, SL_CAP_RDMA);

	return domain ? domain->ops->atomicity(domain) : SL_ATOMIC_NONE;
}

#endif
