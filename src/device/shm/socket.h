/* socket.h: the shared-memory device's datagrams, on Unix sockets with abstract names. */
#ifndef SL_DEVICE_SHM_SOCKET_H
#define SL_DEVICE_SHM_SOCKET_H

#include "device/shm/shm.h"

int sl_shm_open_sockets(struct sl_shm_rail *shm, uint64_t endpoint);
void sl_shm_close_sockets(struct sl_shm_rail *shm);
int sl_shm_send_datagram(struct sl_rail *rail, const struct sl_route *to, const void *data,
                         size_t length, bool introduce);
size_t sl_shm_receive_datagram(struct sl_rail *rail, uint8_t data[SL_DATAGRAM_MAX]);
int sl_shm_transmit(struct sl_shm_rail *shm, struct sl_shm_name to, const void *data,
                    size_t length);

#endif
