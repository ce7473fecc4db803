/* wait.h: the one way to sleep until an endpoint has something to do.
 *
 * Arming empties the descriptors, asks the rails for a wake-up, and only then polls a last time;
 * whatever comes later leaves a descriptor readable until the next arming. Work that another thread
 * makes meanwhile signals the endpoint's eventfd as that thread leaves.
 */
#ifndef SL_TRANSPORT_WAIT_H
#define SL_TRANSPORT_WAIT_H

#include "transport/endpoint.h"

int sl_wait_open(sluice_endpoint *endpoint);
void sl_wait_close(sluice_endpoint *endpoint);

/* With the gate locked, sets SL_GATE_ARMED or SL_GATE_ASYNC_ARMED, or returns -EAGAIN. It may take
 * a wake-up that was meant for a sleeping caller, so sl_wait_notify() must follow unless
 * SL_GATE_ARMED was set. */
int sl_wait_arm(sluice_endpoint *endpoint, enum sl_gate_flag flag);
/* Clears the given flags. Once neither of the two is set, it disarms the rails. */
void sl_wait_disarm(sluice_endpoint *endpoint, unsigned flags);
/* With the gate locked, wakes a sleeping caller if anything has happened. */
void sl_wait_notify(sluice_endpoint *endpoint);
/* Locks the gate, arms, and sleeps once on `poller`. Returns whether a completion is ready. */
bool sl_wait_sleep(sluice_endpoint *endpoint, int poller, uint64_t timeout);

#endif
