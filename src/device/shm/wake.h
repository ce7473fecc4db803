/* wake.h: waking a peer on shared memory.
 *
 * A sleeper arms the wake word in its segment and then polls once more; a sender writes and then
 * reads the word. With a fence on both sides, one sees the other. The sender that finds the word
 * armed sends an empty datagram to the sleeper's wake socket, and then disarms it, so an arming
 * costs one system call however much is written. While the word is SL_WAKE_NEVER, senders skip the
 * fence.
 */
#ifndef SL_DEVICE_SHM_WAKE_H
#define SL_DEVICE_SHM_WAKE_H

#include "device/shm/shm.h"

void sl_shm_arm(struct sl_rail *rail);
void sl_shm_disarm(struct sl_rail *rail, bool may_sleep);
bool sl_shm_oversubscribed(struct sl_rail *rail);

#endif
