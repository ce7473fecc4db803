/* idle.h: what a caller does about polls that find nothing: it spins, then yields, then sleeps. */
#ifndef SL_TRANSPORT_IDLE_H
#define SL_TRANSPORT_IDLE_H

#include "link/ring/read.h"
#include "transport/endpoint.h"

void sl_idle_init(sluice_endpoint *endpoint, uint64_t flags);

/* Counts an empty poll, and returns whether it is time to back off. */
SL_INLINE bool sl_idle_count(sluice_endpoint *endpoint)
{
	return sl_unlikely(--endpoint->idle.countdown <= 0);
}

/* Counts an empty poll, if it can tell without a call that a pass would find nothing, and that it
 * is not time to back off. Its caller then needs no stack frame. */
SL_INLINE bool sl_idle_plainly(sluice_endpoint *endpoint)
{
	if (!sl_link_is_still(&endpoint->link) || endpoint->idle.countdown <= 1)
		return false;
	endpoint->idle.countdown--;
	return true;
}

/* May leave the endpoint and enter it again. `fast` and the result are as from sl_enter(). */
bool sl_idle_back_off(sluice_endpoint *endpoint, bool fast);

#endif
