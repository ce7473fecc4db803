/* unexpected.h: the bounds on what an endpoint keeps of messages that are not matched yet.
 *
 * Past SLUICE_UNEXPECTED_MAX every peer holds its payload back. Past SLUICE_UNEXPECTED_MESSAGES
 * those with more than an equal share of that number hold back whole messages, so twice as many,
 * and those in flight, is the most that is kept.
 */
#ifndef SL_TRANSPORT_UNEXPECTED_H
#define SL_TRANSPORT_UNEXPECTED_H

#include "transport/deliver.h"

/* `length` is that of the payload that is kept. */
void sl_unexpected_add(sluice_endpoint *endpoint, struct sl_peer *peer, size_t length);
void sl_unexpected_remove(sluice_endpoint *endpoint, struct sl_peer *peer, size_t length);
/* An endpoint cannot throttle itself, so past the cap it refuses a send that no receive matches. */
bool sl_unexpected_refuses_own(sluice_endpoint *endpoint, const struct sl_peer *self,
                               const struct sl_envelope *envelope);
/* Whether a receive or a probe from `peer` (NULL: any) must fail: that peer is throttled, and the
 * caller has long taken none of the messages that it would have to pass. */
bool sl_unexpected_blocks(sluice_endpoint *endpoint, const struct sl_peer *peer);
/* The slow work: fails such receives, and gives back the memory of a flood that is over. */
void sl_unexpected_tick(sluice_endpoint *endpoint);

#endif
