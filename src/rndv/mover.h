/* mover.h: moving one range of a rendezvous, chunk by chunk, beside the others. */
#ifndef SL_RNDV_MOVER_H
#define SL_RNDV_MOVER_H

#include "rndv/rndv.h"

/* Moves [request->offset, end) by `protocol`, through transfer.window unless that is a copy. */
void sl_mover_start(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request,
                    enum sl_rndv_choice protocol, uint64_t end);

/* In rndv.c: the mover has stopped, with all before request->offset in place. A `fault` of -EFAULT
 * means that our own buffer is not mapped. */
void sl_mover_stopped(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request,
                      int fault);

/* Whether the range is mapped, in every piece. */
bool sl_rndv_mapped(const struct sl_rndv *rndv, const struct sl_buffer *buffer, uint64_t from,
                    uint64_t until);

#endif
