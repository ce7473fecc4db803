/* idle.h: what polls that find nothing lead to: advancing the progress group, yielding, napping,
 * dozing. */
#ifndef SL_TRANSPORT_IDLE_H
#define SL_TRANSPORT_IDLE_H

#include "transport/endpoint.h"

enum sl_rest {
	SL_REST_NONE,
	SL_REST_HELP,
	SL_REST_YIELD,
	SL_REST_NAP,
	SL_REST_DOZE
};

enum sl_rest sl_idle_look(sluice_endpoint *endpoint);

/* Inside the endpoint: counts an empty poll, and says what to do after leaving. */
SL_INLINE enum sl_rest sl_idle_count(sluice_endpoint *endpoint)
{
	return sl_likely(--endpoint->idle.countdown > 0) ? SL_REST_NONE : sl_idle_look(endpoint);
}

void sl_idle_rest(sluice_endpoint *endpoint, enum sl_rest rest);

int sl_group_join(sluice_endpoint *endpoint, sluice_endpoint *member);
void sl_group_leave(sluice_endpoint *endpoint);

#endif
