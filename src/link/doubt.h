/* doubt.h: how far a put or an atomic had got when its connection ended.
 *
 * Doing it again could undo what the target, or a third rank, has written since. An adapter numbers
 * a lane's packets and accepts them in order, so the target's count of them, which its next
 * handshake brings, says exactly which bytes have landed.
 */
#ifndef SL_LINK_DOUBT_H
#define SL_LINK_DOUBT_H

#include "link/peer.h"

/* What a post of SL_POST_RMA is. The rest is filled in when it is cancelled. */
struct sl_one_sided_post {
	struct sl_post post;
	uint32_t epoch;
	uint32_t least, most; /* the packets that its lane can have accepted */
	uint16_t mtu;
	uint8_t lane; /* among the one-sided ones */
};

void sl_doubt_note(const struct sl_path *path, struct sl_post *post);
/* Stops the one-sided lanes, and keeps their counts for the peer. */
void sl_doubt_count_accepted(struct sl_peer *peer);
void sl_doubt_learn(struct sl_peer *peer, const struct sl_wire_accepted *accepted);
/* The bytes of a cancelled post that have landed, or -1 if the peer's adapter did not tell. Ask
 * once the peer has closed or is connected again, and before anything more is posted to it. */
int64_t sl_doubt_landed(const struct sl_peer *peer, const struct sl_one_sided_post *cancelled);

#endif
