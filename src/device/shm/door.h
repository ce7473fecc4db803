/* door.h: how a handshake and the files reach a peer, and nobody else.
 *
 * A name says nothing about who holds it, and a datagram cannot ask. So until a lane is connected
 * its handshakes go through the peer's door, one to a connection: the kernel says who is at the
 * other end before anything is sent, and that cannot change afterwards. A lane has one call
 * waiting at a time, so a stopped peer's door does not fill up.
 */
#ifndef SL_DEVICE_SHM_DOOR_H
#define SL_DEVICE_SHM_DOOR_H

#include "device/shm/shm.h"

/* -ECONNREFUSED if nobody will ever answer. */
int sl_door_send(struct sl_shm_lane *lane, const void *data, size_t length, bool introduce);
/* Answers one call, and returns its length: 0 if it is of no use, and negative if there is none.
 * What came with it stays in `introduced` until it is forgotten. */
ssize_t sl_door_receive(struct sl_shm_rail *shm, uint8_t data[SL_DATAGRAM_MAX]);
void sl_door_forget(struct sl_shm_rail *shm);

#endif
