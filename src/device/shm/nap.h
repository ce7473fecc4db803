/* nap.h: giving the core to another rank of the node until one writes to us.
 *
 * Peers pay for waking an endpoint only from its first nap on. A write that crosses that one may
 * miss it, so a nap has a time limit.
 */
#ifndef SL_DEVICE_SHM_NAP_H
#define SL_DEVICE_SHM_NAP_H

#include "device/shm/shm.h"

/* Whether the peers were last seen on our CPU, or on ours in greater number than those are. */
bool sl_shm_outnumbered(struct sl_rail *rail);

/* After this the caller looks for writes once more, and naps if there are none. */
void sl_shm_begin_nap(struct sl_rail *rail);
/* Returns whether a peer ended it. Only this needs no hold on the endpoint. */
bool sl_shm_nap(struct sl_rail *rail, uint64_t timeout);
void sl_shm_stop_napping(struct sl_rail *rail);

#endif
