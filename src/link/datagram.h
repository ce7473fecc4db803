/* datagram.h: the lane of a peer that has no paths: packets in pieces, as datagrams that may be
 * lost.
 *
 * They are the link's usual packets, so either way can take over from the other. Each is
 * acknowledged as soon as it is consumed, and sent again on a gap or a timeout. Every datagram is a
 * credit update too.
 */
#ifndef SL_LINK_DATAGRAM_H
#define SL_LINK_DATAGRAM_H

#include "link/link.h"

/* After so many timeouts the datagrams are kept short, in case a switch drops the long ones. */
#define SL_TRIES_AT_FULL_SIZE 4

/* A datagram of the present epoch, whose proof and port have been checked. */
struct sl_datagram {
	struct sl_wire_datagram header;
	unsigned port;
	const uint8_t *piece;
	size_t length;
};

void sl_datagrams_init(struct sl_peer *peer);
/* Until the peer's terms are known, it is sent only what any peer takes. */
void sl_datagrams_assume_terms(const struct sl_link *link, struct sl_peer *peer);
void sl_datagrams_stop(struct sl_peer *peer);
/* Sends the unsent packets that the window admits, or else any update that is due. */
void sl_datagrams_flush(struct sl_link *link, struct sl_peer *peer, bool or_update);
/* Returns NULL, or what is wrong with it. A whole packet then comes from sl_link_next_early(). */
const char *sl_datagrams_take(struct sl_link *link, struct sl_peer *peer,
                              const struct sl_datagram *datagram);
/* Starts again from the first packet that is not acknowledged. */
void sl_datagrams_go_back(struct sl_link *link, struct sl_peer *peer);
void sl_datagrams_time_out(struct sl_link *link, struct sl_peer *peer);

#endif
