/* serve.h: a peer's reads of our rendezvous sends, on a device with SL_CAP_STREAM. */
#ifndef SL_LINK_SERVE_H
#define SL_LINK_SERVE_H

#include "link/link.h"

/* Returns NULL, or what is wrong with the read. */
const char *sl_serve_read(struct sl_link *link, struct sl_path *path,
                          const struct sl_stream_read *read);
/* Whether the device still reads the send's buffer. */
bool sl_serve_uses(const struct sl_peer *peer, const struct sl_request *send);

#endif
