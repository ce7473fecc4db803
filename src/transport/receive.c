/* receive.c: the public calls that post, probe for, claim and cancel receives, and forget a peer.
 */
#include <errno.h>

#include "transport/deliver.h"
#include "transport/idle.h"
#include "transport/unexpected.h"

#define KIND_FLAGS (SLUICE_TAGGED | SLUICE_UNTAGGED)
#define RECV_FLAGS (KIND_FLAGS | SLUICE_MULTI_RECV | SLUICE_QUIET | SLUICE_PACKED | SLUICE_GPU)

SL_INLINE void describe(struct sl_request *receive, sluice_peer peer, uint64_t tag, uint64_t ignore,
                        uint32_t flags, void *context)
{
	receive->done.context = context;
	receive->done.flags = SLUICE_RECV | (flags & SLUICE_MULTI_RECV) |
	                      (flags & SLUICE_UNTAGGED ? SLUICE_UNTAGGED : SLUICE_TAGGED);
	receive->done.peer = peer;
	receive->done.tag = flags & SLUICE_UNTAGGED ? 0 : tag;
	receive->posted.ignore = flags & SLUICE_UNTAGGED ? 0 : ignore;
}

SL_INLINE void post(struct sl_matcher *matcher, struct sl_request *receive)
{
	receive->state = SL_REQUEST_POSTED;
	receive->shown = false;
	sl_list_append(&matcher->posted, &receive->node);
}

static int new_receive(sluice_endpoint *endpoint, const struct iovec *iov, size_t count,
                       uint32_t flags, struct sl_request **made)
{
	struct sl_request *receive = sl_request_new(&endpoint->requests);
	int status;

	if (!receive)
		return -ENOMEM;
	status = flags & SLUICE_PACKED
	                 ? sl_request_set_packer(receive, iov, count, false)
	                 : sl_request_set_iov(&endpoint->requests, receive, iov, count);
	if (!status && sl_unlikely(flags & SLUICE_GPU) && !(flags & SLUICE_MULTI_RECV))
		status = sl_request_find_gpu(&endpoint->requests, receive, &endpoint->gpu);
	if (status || flags & ~RECV_FLAGS ||
	    (flags & SLUICE_MULTI_RECV && receive->buffer.pieces)) {
		sl_request_free(&endpoint->requests, receive);
		return status ? status : -EINVAL;
	}
	receive->done.buffer = count ? iov->iov_base : NULL;
	if (flags & SLUICE_MULTI_RECV) {
		receive->traits |= SL_TRAIT_MULTI;
		receive->multi = (struct sl_request_multi){ .any_memory = flags & SLUICE_GPU };
	} else if (flags & SLUICE_QUIET) {
		receive->traits |= SL_TRAIT_QUIET;
	}
	*made = receive;
	return 0;
}

static struct sl_request *find_message(struct sl_matcher *matcher, const struct sl_request *receive)
{
	return sl_match_message(matcher, receive->done.peer, receive->done.tag,
	                        receive->posted.ignore);
}

/* A receive from one peer is a first use: only contact can show that the peer has died. */
static int contact_source(sluice_endpoint *endpoint, sluice_peer source, struct sl_peer **peer)
{
	*peer = NULL;
	return source == SLUICE_ANY_PEER ? 0 : sl_cm_contact(&endpoint->link, source, peer);
}

/* A clean close is no error, since a correct program may yet cancel its receive. */
static int source_error(const struct sl_peer *peer)
{
	return peer && peer->status != -EPIPE ? peer->status : 0;
}

/* Posts the receive, and gives it the messages that wait: one, or all that a multi-receive buffer
 * holds. If memory runs out, that buffer is released early, so that no later message passes. */
static int match_or_post(sluice_endpoint *endpoint, struct sl_request *receive)
{
	struct sl_matcher *matcher = sl_matcher_for(endpoint, receive->done.flags);
	struct sl_request *message, *child;
	struct sl_peer *peer;
	int status = contact_source(endpoint, receive->done.peer, &peer);

	if (status)
		return status;
	message = find_message(matcher, receive);
	if (!message && source_error(peer))
		return peer->status;
	if (peer && peer->status == -EPIPE)
		sl_expect_orphans(endpoint);
	if (message && !(receive->traits & SL_TRAIT_MULTI)) {
		sl_match_remove(matcher, message);
		sl_deliver_unexpected(endpoint, message, receive, false);
		return 0;
	}
	for (post(matcher, receive); message; message = find_message(matcher, receive)) {
		child = sl_multi_recv_carve(endpoint, receive, message->done.message_length);
		if (!child) {
			sl_match_remove(matcher, receive);
			return receive->multi.children ? 0 : -ENOMEM;
		}
		sl_match_remove(matcher, message);
		sl_deliver_unexpected(endpoint, message, child, false);
		if (receive->state != SL_REQUEST_POSTED)
			return 0;
	}
	if (source_error(peer))
		sl_receive_withdraw(endpoint, receive, peer->status);
	return 0;
}

int sluice_recvv(sluice_endpoint *endpoint, sluice_peer peer, const struct iovec *iov, size_t count,
                 uint64_t tag, uint64_t ignore, uint32_t flags, void *context)
{
	bool fast = sl_enter(endpoint);
	struct sl_request *receive;
	int status = new_receive(endpoint, iov, count, flags, &receive);

	if (!status) {
		describe(receive, peer, tag, ignore, flags, context);
		status = match_or_post(endpoint, receive);
		if (status)
			sl_request_free(&endpoint->requests, receive);
	}
	sl_leave(endpoint, fast);
	return status;
}

static SL_NOINLINE int receive_bytes(sluice_endpoint *endpoint, sluice_peer peer, void *buffer,
                                     size_t length, uint64_t tag, uint64_t ignore, uint32_t flags,
                                     void *context)
{
	struct iovec iov = { buffer, length };

	return sluice_recvv(endpoint, peer, &iov, 1, tag, ignore, flags, context);
}

/* With no message waiting and a source in good health, match_or_post() would only post. */
int sluice_recv(sluice_endpoint *endpoint, sluice_peer peer, void *buffer, size_t length,
                uint64_t tag, uint64_t ignore, uint32_t flags, void *context)
{
	struct sl_matcher *matcher = &endpoint->matchers[0];

	if (sl_likely(!(flags & ~SLUICE_TAGGED) && buffer && sl_gate_step_in(&endpoint->gate))) {
		if (sl_likely(endpoint->requests.free && sl_list_empty(&matcher->unexpected) &&
		              (peer == SLUICE_ANY_PEER || sl_link_peer(&endpoint->link, peer)))) {
			struct sl_request *receive = sl_request_take(&endpoint->requests);

			describe(receive, peer, tag, ignore, 0, context);
			receive->done.buffer = receive->buffer.bytes = buffer;
			receive->buffer.length = length;
			post(matcher, receive);
			sl_gate_step_out(&endpoint->gate);
			return 0;
		}
		sl_gate_step_out(&endpoint->gate);
	}
	return receive_bytes(endpoint, peer, buffer, length, tag, ignore, flags, context);
}

static int probe(sluice_endpoint *endpoint, const struct sl_request *wanted,
                 struct sluice_completion *found, size_t size, sluice_message **claim)
{
	struct sl_matcher *matcher = sl_matcher_for(endpoint, wanted->done.flags);
	struct sl_request *message;
	struct sl_peer *peer;
	int status = contact_source(endpoint, wanted->done.peer, &peer);

	if (status)
		return status;
	sl_endpoint_progress(endpoint);
	message = find_message(matcher, wanted);
	if (!message && peer)
		peer->delivery.awaited = true;
	if (!message && sl_unexpected_blocks(endpoint, peer))
		return -ENOBUFS;
	if (!message)
		return source_error(peer) ? peer->status : -ENOMSG;
	message->done.context = message->done.buffer = NULL;
	if (found)
		sl_copy(found, &message->done, SL_MIN(size, sizeof(*found)));
	if (claim) {
		sl_match_remove(matcher, message);
		message->state = SL_REQUEST_CLAIMED;
		*claim = (sluice_message *)message;
	}
	return 0;
}

static SL_NOINLINE int enter_and_probe(sluice_endpoint *endpoint, sluice_peer peer, uint64_t tag,
                                       uint64_t ignore, uint32_t flags,
                                       struct sluice_completion *found, size_t size,
                                       sluice_message **claim)
{
	struct sl_request wanted;
	bool fast;
	int status;

	if (flags & ~KIND_FLAGS)
		return -EINVAL;
	describe(&wanted, peer, tag, ignore, flags, NULL);
	fast = sl_enter(endpoint);
	status = probe(endpoint, &wanted, found, size, claim);
	if (status == -ENOMSG && sl_idle_count(endpoint))
		fast = sl_idle_back_off(endpoint, fast);
	sl_leave(endpoint, fast);
	return status;
}

/* With no message waiting and no source to watch, probe() would only make a pass. */
int sluice_probe(sluice_endpoint *endpoint, sluice_peer peer, uint64_t tag, uint64_t ignore,
                 uint32_t flags, struct sluice_completion *found, size_t size,
                 sluice_message **claim)
{
	if (sl_likely(!(flags & ~KIND_FLAGS) && sl_gate_step_in(&endpoint->gate))) {
		const struct sl_peer *source = sl_link_peer(&endpoint->link, peer);
		bool nothing = !endpoint->unexpected.count &&
		               (peer == SLUICE_ANY_PEER || (source && source->up)) &&
		               sl_idle_plainly(endpoint);

		sl_gate_step_out(&endpoint->gate);
		if (nothing)
			return -ENOMSG;
	}
	return enter_and_probe(endpoint, peer, tag, ignore, flags, found, size, claim);
}

int sluice_recv_claimed(sluice_endpoint *endpoint, sluice_message *message, const struct iovec *iov,
                        size_t count, uint32_t flags, void *context)
{
	struct sl_request *claimed = (struct sl_request *)message, *receive;
	bool fast = sl_enter(endpoint);
	int status = -EINVAL;

	if (claimed && claimed->state == SL_REQUEST_CLAIMED && !(flags & SLUICE_MULTI_RECV))
		status = new_receive(endpoint, iov, count, flags & ~SLUICE_DISCARD, &receive);
	if (!status) {
		receive->done.context = context;
		sl_deliver_unexpected(endpoint, claimed, receive, flags & SLUICE_DISCARD);
	}
	sl_leave(endpoint, fast);
	return status;
}

int sluice_cancel(sluice_endpoint *endpoint, void *context)
{
	bool fast = sl_enter(endpoint);
	struct sl_request *receive = NULL;

	for (size_t i = 0; !receive && i < SL_COUNT(endpoint->matchers); i++)
		receive = sl_match_context(&endpoint->matchers[i], context);
	if (receive)
		sl_receive_withdraw(endpoint, receive, -ECANCELED);
	sl_leave(endpoint, fast);
	return receive ? 0 : -ENOENT;
}

/* A message is discarded into an empty receive, which releases a sender that waits for a match. */
static int forget_in(sluice_endpoint *endpoint, struct sl_matcher *matcher, sluice_peer peer)
{
	sl_list_each_safe (node, &matcher->posted)
		if (sl_request_of(node)->done.peer == peer)
			sl_receive_withdraw(endpoint, sl_request_of(node), -ECANCELED);
	sl_list_each_safe (node, &matcher->unexpected) {
		struct sl_request *message = sl_request_of(node), *receive;

		if (message->done.peer != peer)
			continue;
		if (new_receive(endpoint, NULL, 0, 0, &receive))
			return -ENOMEM;
		receive->traits |= SL_TRAIT_INTERNAL;
		sl_match_remove(matcher, message);
		sl_deliver_unexpected(endpoint, message, receive, true);
	}
	return 0;
}

int sluice_peer_forget(sluice_endpoint *endpoint, sluice_peer peer)
{
	bool fast = sl_enter(endpoint);
	struct sl_link *link = &endpoint->link;
	int status = peer < link->table.count ? 0 : -EINVAL;
	struct sl_peer *record = NULL;

	if (!status && sl_link_has_met(link, peer) && !(record = sl_peer_get(link, peer)))
		status = -ENOMEM;
	for (size_t i = 0; !status && i < SL_COUNT(endpoint->matchers); i++)
		status = forget_in(endpoint, &endpoint->matchers[i], peer);
	if (!status && record)
		record->delivery.forgotten = true;
	sl_leave(endpoint, fast);
	return status;
}
