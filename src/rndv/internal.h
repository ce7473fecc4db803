/* internal.h: what the protocol, in rndv.c, and the queue of transfers ask of each other. */
#ifndef SL_RNDV_INTERNAL_H
#define SL_RNDV_INTERNAL_H

#include "rndv/rndv.h"

/* Moves [request->offset, end) by `protocol`, through rndv.window unless that is a copy. */
void sl_rndv_enqueue(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request,
                     enum sl_rndv_choice protocol, uint64_t end);
/* That has ended, with all before request->offset in place. A `fault` of -EFAULT means that our
 * own buffer is not mapped. */
void sl_rndv_moved(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request,
                   int fault);

#endif
