/* rndv.h: messages that wait at the sender until they are matched.
 *
 * The sender sends an RTS, and from then on the receiver leads. It reads what it can itself, and
 * asks for any other range with a CTS, which the sender answers by put and DONE, or by copy in DATA
 * messages. The CTS marked `last` releases the sender; after a get it is empty. Whatever goes wrong
 * with a get or a put, the rest of that range is copied.
 */
#ifndef SL_RNDV_RNDV_H
#define SL_RNDV_RNDV_H

#include "chunk/chunk.h"

struct sl_rndv {
	struct sl_link *link;
	struct sl_chunks *chunks;
	struct sl_list active; /* peers with bytes to post */
};

void sl_rndv_init(struct sl_rndv *rndv, struct sl_chunks *chunks);

void sl_rndv_send(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request);
/* Starts a receive that has matched an RTS; done.length says how much it takes. `offer` is the
 * RTS's payload, or NULL. */
void sl_rndv_receive(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request,
                     const struct sl_wire_window *window, uint32_t send_id,
                     const struct sl_wire_gpu *offer);
/* Handles CTS, DATA, DONE and ABORT. Returns NULL, or what is wrong with the message. */
const char *sl_rndv_handle(struct sl_rndv *rndv, struct sl_peer *peer,
                           const struct sl_message *message);
/* One of the request's chunks has been taken back, with this status. */
void sl_rndv_chunk_back(struct sl_rndv *rndv, struct sl_request *request, int status);
/* Gives each peer's transfers a turn, and keeps the link busy while any have bytes to move. */
void sl_rndv_advance(struct sl_rndv *rndv);
/* Lets go of a transfer whose peer is gone, and whose posts are back. */
void sl_rndv_abandon(struct sl_rndv *rndv, struct sl_request *request);
/* Forgets that peer, once all its transfers are abandoned. */
void sl_rndv_lose(struct sl_rndv *rndv, struct sl_peer *peer);

/* Between rndv.c and queue.c. The first moves [request->offset, end), through rndv.window unless
 * by copy. The second is called when that has ended, with all before request->offset in place; a
 * `fault` of -EFAULT means that our own buffer is not mapped. */
void sl_rndv_enqueue(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request,
                     enum sl_rndv_choice protocol, uint64_t end);
void sl_rndv_moved(struct sl_rndv *rndv, struct sl_peer *peer, struct sl_request *request,
                   int fault);
static inline struct sl_tuner *sl_rndv_tuner(const struct sl_peer *peer,
                                             const struct sl_request *request)
{
	return request->rndv.with_gpu ? NULL : peer->rndv.tuner;
}

/* The keys of the peer's window. While they are needed no CTS of ours has any, so they take that
 * place, which keeps a request within its cache lines. */
static inline uint32_t *sl_rndv_keys(struct sl_request *request)
{
	return request->out.header.cts.window.rkey;
}

#endif
