/* group.h: progress groups, whose members are advanced by each other's idle polls. */
#ifndef SL_TRANSPORT_GROUP_H
#define SL_TRANSPORT_GROUP_H

#include "transport/endpoint.h"

/* With the context's lock held. Another thread may be inside `member`, so it is not entered. */
int sl_group_join(sluice_endpoint *endpoint, sluice_endpoint *member);
void sl_group_leave(sluice_endpoint *endpoint);

/* From outside the endpoint, advances the other members, and with `arm` readies them for a sleep.
 * Returns whether any has, or may have, work of its own. */
bool sl_group_progress(sluice_endpoint *endpoint, bool arm);
/* What to sleep on: the pollers of all members, or with no group the endpoint's own. */
int sl_group_poller(const sluice_endpoint *endpoint);

#endif
