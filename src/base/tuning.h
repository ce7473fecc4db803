/* tuning.h: how each kind of CPU moves bytes between cores fastest.
 *
 * A profile changes only speed, and any profile runs on any CPU, so SLUICE_TUNING can force one.
 */
#ifndef SL_BASE_TUNING_H
#define SL_BASE_TUNING_H

#include "base/config.h"

struct sl_tuning {
	uint32_t local_eager_max; /* what SLUICE_EAGER_MAX=auto means within a node */
	bool string_copy;         /* long copies use the string instruction */
	bool moves_lines;         /* a sender prefetches its next lines, and demotes a lone frame */
	bool single_copy_first;   /* the guess for large messages, until both ways are timed */
};

/* The profile that SLUICE_TUNING names, or this CPU's. */
struct sl_tuning sl_tuning(const struct sl_config *config);
/* Whether an adapter's writes reach memory faster when PCIe may reorder them. */
bool sl_gains_from_relaxed_ordering(void);

#endif
