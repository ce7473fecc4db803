/* rma.h: one-sided operations, as transport/ drives them. */
#ifndef SL_RMA_RMA_H
#define SL_RMA_RMA_H

#include "device/regcache.h"
#include "link/link.h"

/* A context's regions, and an endpoint's one-sided traffic. */
struct sl_regions;
struct sl_rma;

/* `verbs` and `cache` are NULL without verbs; `heap_fd`, an empty file, is negative without shm. */
int sl_regions_open(const struct sl_env *env, struct sl_verbs *verbs, struct sl_regcache *cache,
                    int heap_fd, struct sl_regions **regions);
/* Closes the regions that are still open. */
void sl_regions_close(struct sl_regions *regions);

int sl_rma_open(struct sl_link *link, struct sl_regions *regions, struct sl_rma **rma);
/* Every peer is gone, and sl_rma_lose() has been called for each. */
void sl_rma_close(struct sl_rma *rma);

/* Handles SL_MESSAGE_RMA. Returns 0; -ENOMEM, having changed nothing, to be given it again; or
 * -EPROTO with `flaw` set. */
int sl_rma_handle(struct sl_rma *rma, struct sl_peer *peer, const struct sl_message *message,
                  const char **flaw);
/* Takes back a post of SL_POST_RMA from the link's `finished`. */
void sl_rma_finished(struct sl_rma *rma, struct sl_post *post);
/* Called in each pass while the link is busy; sets `busy` again while it has work, and counts the
 * link's `events` when it got further. With `resting`, no pass may follow for a while. */
void sl_rma_advance(struct sl_rma *rma, bool resting);
/* Whether no operation of ours is unfinished, to `peer` or, with NULL, to any. */
bool sl_rma_idle(const struct sl_rma *rma, const struct sl_peer *peer);
/* Fails and frees all that concerns a peer that is gone. Its posts are back, and its backlog has
 * been emptied: requests that were in it are still SL_REQUEST_QUEUED. Afterwards the caller fails
 * every request whose done.peer is this peer and which is still queued or one-sided. */
void sl_rma_lose(struct sl_rma *rma, struct sl_peer *peer);

#endif
