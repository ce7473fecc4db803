/* wait.h: sleeping until an endpoint has something to do.
 *
 * Arming empties the descriptors, asks the rails for a wake-up, and only then looks for work a last
 * time; whatever comes later leaves a descriptor readable until the next arming. Work that another
 * thread makes meanwhile rings the endpoint's bell as that thread leaves.
 */
#ifndef SL_TRANSPORT_WAIT_H
#define SL_TRANSPORT_WAIT_H

#include "transport/endpoint.h"

int sl_wait_open(sluice_endpoint *endpoint);
void sl_wait_close(sluice_endpoint *endpoint);

/* With the gate locked, sets SL_DETOUR_ARMED or SL_DETOUR_WATCHED, or returns -EAGAIN. After 0 the
 * caller unlocks the gate alone, without sl_wait_notify(). */
int sl_wait_arm(sluice_endpoint *endpoint, enum sl_detour detour);
void sl_wait_disarm(sluice_endpoint *endpoint, enum sl_detour detour);
/* With the gate locked, wakes a sleeping caller if anything has happened. */
void sl_wait_notify(sluice_endpoint *endpoint);
/* From outside: arms and sleeps once on `poller`. Returns whether a completion is ready. */
bool sl_wait_sleep(sluice_endpoint *endpoint, int poller, uint64_t timeout);

#endif
