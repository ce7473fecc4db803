/* unexpected.h: the bounds on what an endpoint keeps of messages that are not matched yet.
 *
 * Past SLUICE_UNEXPECTED_MAX every peer holds its payload back. Past SLUICE_UNEXPECTED_MESSAGES
 * those with more than an equal share of that number hold back whole messages, so twice as many,
 * and those in flight, is the most that is kept.
 */
#ifndef SL_TRANSPORT_UNEXPECTED_H
#define SL_TRANSPORT_UNEXPECTED_H

#include "transport/endpoint.h"

/* `length` is that of the payload that is kept. */
void sl_unexpected_add(sluice_endpoint *endpoint, struct sl_peer *peer, size_t length);
void sl_unexpected_remove(sluice_endpoint *endpoint, struct sl_peer *peer, size_t length);
/* An endpoint cannot wait for itself: -ENOBUFS if it has sent itself too many, and otherwise 0. */
int sl_unexpected_admit_own(sluice_endpoint *endpoint, const struct sl_peer *self);
/* Whether a search for a message from `peer`, or with NULL from any, is to fail: what it wants may
 * be held back, and the caller has long made no room. */
bool sl_unexpected_blocks(sluice_endpoint *endpoint, const struct sl_peer *peer);
/* The slow work: fails such receives, and gives back the memory of a flood that is over. */
void sl_unexpected_tick(sluice_endpoint *endpoint);

#endif
