/* send.h: the only way out to a peer. */
#ifndef SL_LINK_SEND_H
#define SL_LINK_SEND_H

#include "link/ring/write.h"

/* Sends `request->out.type`, after all that went before, and never refuses. An eager message takes
 * its envelope from `done`; others have `header` and `word`. The buffer is the payload of an eager
 * or one-sided message, and that of a one-sided one must fit a packet. The request then enters
 * `next_state`, or is finished. If the peer is gone, it stays in the backlog. */
void sl_link_send(struct sl_link *link, struct sl_peer *peer, struct sl_request *request);

/* Readies a request for a message of Sluice's own, which has no completion. */
static inline void sl_link_make_internal(const struct sl_peer *peer, struct sl_request *request,
                                         unsigned type, uint32_t word)
{
	request->done.peer = peer->index;
	request->traits |= SL_TRAIT_INTERNAL;
	sl_request_set_out(request, type, word, SL_REQUEST_IDLE);
	request->offset = 0;
}

/* Sends such a message that is only a word, or returns -ENOMEM. */
int sl_link_send_word(struct sl_link *link, struct sl_peer *peer, unsigned type, uint32_t word);

/* A message that is not worth keeping if it cannot leave at once. */
struct sl_passing {
	uint8_t type, flags;
	uint32_t word;
	const void *header;
	const struct sl_buffer *buffer;
	size_t offset, length;
};

/* Whether only a lack of vbufs would stop sl_link_send_now(). */
bool sl_link_has_room(const struct sl_link *link, const struct sl_peer *peer,
                      const struct sl_passing *message);
/* Sends one packet with the message, or with as much payload as fits, and returns that length; or
 * returns -EAGAIN. It takes no heed of a throttle. */
ssize_t sl_link_send_now(struct sl_link *link, struct sl_peer *peer,
                         const struct sl_passing *message);

/* The payload that fits one packet to a peer that has been connected. */
size_t sl_link_payload_max(const struct sl_peer *peer, unsigned type);

/* What a tuning adds to the usual eager limit is for a pipeline between two running cores. */
static inline bool sl_link_is_eager(const struct sl_link *link, const struct sl_peer *peer,
                                    size_t length)
{
	return length <= peer->eager_max && (length <= SL_EAGER_MAX || !link->oversubscribed ||
	                                     link->env->config.eager_max != SL_AUTO);
}

/* Whether what waits for the peer does so only to share a system call, which a timer ensures. */
static inline bool sl_link_is_gathering(const struct sl_peer *peer)
{
	return sl_peer_can(peer, SL_CAP_STREAM) && sl_peer_first_path(peer) &&
	       sl_peer_lane(peer)->rail->hurried && sl_backlog_empty(&peer->backlog);
}

/* Turns a send into a rendezvous request whose window is closed. */
void sl_link_make_rts(struct sl_link *link, struct sl_peer *peer, struct sl_request *request);

/* Turns a send into the request for its confirmation. Its last byte is in a packet that is numbered
 * already, or that will be among the next `packets_to_come`. */
void sl_link_make_confirm(const struct sl_peer *peer, struct sl_request *request,
                          unsigned packets_to_come);
/* Whether a peer that is gone had taken all of an unconfirmed send. */
bool sl_link_was_delivered(const struct sl_peer *peer, const struct sl_request *request);

/* Sends again what the peer had not consumed when the last connection ended. */
void sl_link_replay(struct sl_link *link, struct sl_peer *peer);

/* Posts a read or a write of the peer's own memory, or an atomic. The post has its owner, length
 * and work, and comes back through the link's `finished`. */
void sl_link_transfer(struct sl_link *link, struct sl_path *path, struct sl_post *post);

/* throttle.c, for a receiver. Without memory nothing changes, and the caller tries again later. */
void sl_throttle_set(struct sl_link *link, struct sl_peer *peer, bool on);

static inline bool sl_throttle_is_set(const struct sl_peer *peer)
{
	return peer->throttling % 2;
}

/* For a sender. */
void sl_throttle_take(struct sl_link *link, struct sl_peer *peer, uint32_t word);
/* Lets the injects pass from now on: their callers take them for sent, and they are few. */
void sl_throttle_begin_closing(struct sl_link *link);

/* Whether such a word may be among the packets that a sender has not read. */
static inline bool sl_throttle_may_wait(const struct sl_peer *peer)
{
	return peer->full && sl_credits_superseded(&peer->credits);
}

#endif
