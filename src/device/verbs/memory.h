/* memory.h: registered memory, as the rest of the verbs device needs it. */
#ifndef SL_DEVICE_VERBS_MEMORY_H
#define SL_DEVICE_VERBS_MEMORY_H

#include "device/verbs/adapter.h"

#define SL_ADVICE_SIZE 192

/* Like sl_verbs_alloc(), but not zeroed, and registered on one adapter only: it counts once against
 * the locked-memory limit. Release it with sl_verbs_free(). */
int sl_memory_alloc_local(struct sl_verbs *verbs, const struct sl_adapter *adapter, size_t length,
                          uint8_t **memory, struct sl_keys **keys);

/* For a suspend and a resume; the caller holds the memory lock. Pinning logs a failure. */
void sl_memory_unpin_all(struct sl_verbs *verbs);
int sl_memory_pin_all(struct sl_verbs *verbs);

/* The locked-memory limit in bytes, or UINT64_MAX. */
uint64_t sl_memory_limit(const struct sl_verbs *verbs);
/* Writes "; " and the cure if the limit can explain why `length` more bytes met `error`, and
 * otherwise nothing. */
void sl_memory_advice(const struct sl_verbs *verbs, size_t length, int error,
                      char advice[SL_ADVICE_SIZE]);

#endif
