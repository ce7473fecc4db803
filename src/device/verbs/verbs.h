/* verbs.h: the verbs device's part of struct sl_device, without verbs types. */
#ifndef SL_DEVICE_VERBS_H
#define SL_DEVICE_VERBS_H

#include "device/datapath.h"

/* Opens the ports that SLUICE_DEVICES names, or the nearest active ones. On failure `why` holds
 * the cause and the cure, for the caller to print or to keep: -ENODEV means no usable port. */
int sl_verbs_open(const struct sl_env *env, struct sl_domain **domain, char *why, size_t why_size);
void sl_verbs_close(struct sl_domain *domain);
void sl_verbs_suspend(struct sl_domain *domain);
int sl_verbs_resume(struct sl_domain *domain);
int sl_verbs_event_fd(struct sl_domain *domain, unsigned port);
bool sl_verbs_read_events(struct sl_domain *domain);
enum sl_atomicity sl_verbs_atomicity(struct sl_domain *domain);

int sl_verbs_register(struct sl_domain *domain, void *start, size_t length, unsigned access,
                      struct sl_keys **keys);
bool sl_verbs_pins_pages(const struct sl_keys *keys);
void sl_verbs_deregister(struct sl_domain *domain, struct sl_keys *keys);
int sl_verbs_alloc(struct sl_memory_source source, size_t length, unsigned access,
                   struct sl_memory *memory);
void sl_verbs_free(struct sl_domain *domain, void *memory, struct sl_keys *keys);
void sl_verbs_report_refusal(struct sl_domain *domain, size_t length, int error);

int sl_verbs_open_rail(struct sl_domain *domain, unsigned port, const struct sl_rail_attr *attr,
                       struct sl_rail **opened);
uint32_t sl_verbs_stop_lane(struct sl_lane *base);

#endif
