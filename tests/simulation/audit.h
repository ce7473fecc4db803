/* audit.h: the link's invariants, which tests check between steps. */
#ifndef SIM_AUDIT_H
#define SIM_AUDIT_H

#include "link/link.h"

/* NULL, or the invariant that does not hold. */
const char *sim_link_audit(const struct sl_link *link);

#endif
