/* wait.h: sleeping until an endpoint has something to do.
 *
 * Arming empties the descriptors, asks the rails for a wake-up, and only then looks for work a last
 * time; whatever comes later leaves a descriptor readable until the next arming. Work that another
 * thread makes meanwhile signals the endpoint's eventfd as that thread leaves.
 */
#ifndef SL_TRANSPORT_WAIT_H
#define SL_TRANSPORT_WAIT_H

#include "transport/endpoint.h"

int sl_wait_open(sluice_endpoint *endpoint);
void sl_wait_close(sluice_endpoint *endpoint);

/* With the gate locked, sets SL_GATE_ARMED or SL_GATE_ASYNC_ARMED, or returns -EAGAIN. After 0 the
 * caller unlocks the gate alone, without sl_wait_notify(). */
int sl_wait_arm(sluice_endpoint *endpoint, enum sl_gate_flag flag);
void sl_wait_disarm(sluice_endpoint *endpoint, enum sl_gate_flag flag);
/* With the gate locked, wakes a sleeping caller if anything has happened. */
void sl_wait_notify(sluice_endpoint *endpoint);
/* From outside: arms and sleeps once on `poller`. Returns whether a completion is ready. */
bool sl_wait_sleep(sluice_endpoint *endpoint, int poller, uint64_t timeout);

#endif
