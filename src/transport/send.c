/* send.c: the public calls that send.
 *
 * A small message goes straight into its peer's ring if it can. Any other becomes a request, which
 * is handed down once: to the endpoint itself, to rndv/, or to the link, which chooses its way.
 */
#include "link/send.h"

#include <errno.h>

#include "link/account.h"
#include "link/ring/read.h"
#include "transport/deliver.h"

#define PLAIN_FLAGS (SLUICE_TAGGED | SLUICE_DATA)
#define INJECT_FLAGS (PLAIN_FLAGS | SLUICE_UNTAGGED | SLUICE_QUIET | SLUICE_COPY)
#define SEND_FLAGS (INJECT_FLAGS | SLUICE_DELIVERED | SLUICE_MATCHED | SLUICE_PACKED | SLUICE_GPU)

/* The injects that an endpoint queues: with their requests, 36 MiB. A peer that keeps up is not
 * held to this, since the others may be waiting for it. */
#define QUEUED_INJECTS_MAX 65536

struct send {
	const struct iovec *iov;
	size_t count;
	uint64_t tag, data;
	void *context;
	sluice_peer peer;
	uint32_t flags;
};

SL_INLINE void describe(struct sl_request *request, const struct send *send, size_t length)
{
	request->done.context = send->context;
	request->done.flags =
		SLUICE_SEND | (send->flags & SLUICE_UNTAGGED ? SLUICE_UNTAGGED : SLUICE_TAGGED);
	request->done.length = request->done.message_length = length;
	request->done.buffer = NULL;
	request->done.data = send->data;
	request->done.tag = send->tag;
	request->done.peer = send->peer;
}

SL_INLINE struct send make_send(sluice_peer peer, const struct iovec *iov, size_t count,
                                uint64_t tag, uint64_t data, uint32_t flags, void *context)
{
	return (struct send){ .iov = iov,
		              .count = count,
		              .tag = flags & SLUICE_UNTAGGED ? 0 : tag,
		              .data = flags & SLUICE_DATA ? data : 0,
		              .context = context,
		              .peer = peer,
		              .flags = flags };
}

/* Writes the message into the peer's ring and finishes it, or returns false. */
SL_INLINE bool send_direct(sluice_endpoint *endpoint, struct sl_peer *peer, const struct send *send,
                           const void *buffer, size_t length, bool quiet)
{
	struct sl_requests *requests = &endpoint->requests;
	uint8_t flags;

	if (sl_unlikely(!sl_link_may_send_direct(peer, length) || (!quiet && !requests->free)))
		return false;
	if (!quiet) {
		struct sl_request *request = sl_request_take(requests);

		describe(request, send, length);
		sl_list_append(&requests->finished, &request->node);
	}
	requests->succeeded[SL_COUNT_SEND]++;
	flags = sl_message_flags(send->flags);
	if (sl_peer_can(peer, SL_CAP_MAPPED))
		sl_link_send_direct(&endpoint->link, peer, true, buffer, length, send->tag,
		                    send->data, flags);
	else
		sl_link_send_direct(&endpoint->link, peer, false, buffer, length, send->tag,
		                    send->data, flags);
	/* Before the write, this would add to the latency. */
	sl_account(&endpoint->link, peer, length, false);
	return true;
}

static int hand_down(sluice_endpoint *endpoint, struct sl_peer *peer, struct sl_request *request,
                     uint32_t flags)
{
	if (peer->self)
		return sl_deliver_to_self(endpoint, peer, request, flags & SLUICE_MATCHED);
	if (flags & (SLUICE_DELIVERED | SLUICE_MATCHED)) {
		request->traits |= SL_TRAIT_CONFIRMED;
		peer->delivery.unconfirmed++;
	}
	if ((!sl_link_is_eager(&endpoint->link, peer, request->buffer.length) ||
	     sl_request_gpu(request)) &&
	    !(flags & SLUICE_COPY)) {
		sl_rndv_send(&endpoint->rndv, peer, request);
		return 0;
	}
	if (flags & SLUICE_MATCHED)
		sl_link_make_rts(&endpoint->link, peer, request);
	sl_link_send(&endpoint->link, peer, request);
	return 0;
}

/* What goes at once is copied out first, so that a failure sends nothing. */
static SL_NOINLINE int find_gpu(sluice_endpoint *endpoint, const struct sl_peer *peer,
                                struct sl_request *request, uint32_t flags)
{
	size_t length = request->buffer.length;
	size_t most = endpoint->link.env->config.gpu_eager_max;
	int status = flags & SLUICE_COPY && length > SLUICE_INJECT_MAX
	                     ? -EMSGSIZE
	                     : sl_request_find_gpu(&endpoint->requests, request, &endpoint->gpu);

	if (status || !sl_request_gpu(request) ||
	    (!(flags & SLUICE_COPY) && length > SL_MIN(most, peer->eager_max)))
		return status;
	return sl_request_leave_gpu(&endpoint->requests, request);
}

static int post_send(sluice_endpoint *endpoint, struct sl_peer *peer, const struct send *send,
                     bool inject)
{
	struct sl_requests *requests = &endpoint->requests;
	struct sl_request *request = sl_request_new(requests);
	bool copy_later = (send->flags & (SLUICE_COPY | SLUICE_MATCHED)) == SLUICE_COPY;
	size_t length;
	int status;

	if (!request)
		return -ENOMEM;
	if (!(send->flags & SLUICE_PACKED))
		status = sl_request_set_iov(requests, request, send->iov, send->count);
	else if (send->flags & SLUICE_COPY)
		status = -EINVAL;
	else
		status = sl_request_set_packer(request, send->iov, send->count, true);
	if (!status && sl_unlikely(send->flags & SLUICE_GPU))
		status = find_gpu(endpoint, peer, request, send->flags);
	/* Most messages leave at once, and so need no copy. */
	if (!status && copy_later)
		status = request->buffer.length > SLUICE_INJECT_MAX
		                 ? -EMSGSIZE
		                 : sl_requests_reserve_cell(requests);
	else if (!status && send->flags & SLUICE_COPY)
		status = sl_request_copy_bytes(requests, request);
	length = request->buffer.length;
	if (!status) {
		describe(request, send, length);
		request->traits |= (send->flags & SLUICE_QUIET ? SL_TRAIT_QUIET : 0) |
		                   (inject ? SL_TRAIT_INJECT : 0);
		requests->injects += inject;
		request->out.flags = sl_message_flags(send->flags);
		request->out.type = SL_MESSAGE_EAGER;
		request->out.next_state = SL_REQUEST_IDLE;
		request->offset = 0;
		status = hand_down(endpoint, peer, request, send->flags);
	}
	if (status) {
		sl_request_free(requests, request);
		return status;
	}
	sl_account(&endpoint->link, peer, length, false);
	if (copy_later && request->state == SL_REQUEST_QUEUED)
		sl_request_copy_bytes(requests, request);
	return 0;
}

static int post_inject(sluice_endpoint *endpoint, struct sl_peer *peer, const struct send *send)
{
	uint32_t waiting = endpoint->requests.injects;
	bool clear = sl_backlog_empty(&peer->backlog) && !sl_backlog_throttled(&peer->backlog);
	int refused = waiting >= QUEUED_INJECTS_MAX && !clear
	                      ? -EAGAIN
	                      : post_send(endpoint, peer, send, true);

	if (refused == -EIO)
		return refused;
	/* The caller may never poll, and so never see the credits that have come back. */
	if (refused || (endpoint->requests.injects > waiting && !sl_link_is_gathering(peer)))
		sl_endpoint_progress(endpoint);
	if (!waiting && endpoint->requests.injects)
		sl_endpoint_watch_injects(endpoint, true);
	if (!refused)
		return 0;
	endpoint->link.stats.inject_retries++;
	peer->delivery.refused = true;
	return peer->status ? peer->status : -EAGAIN;
}

static int find_peer(sluice_endpoint *endpoint, sluice_peer index, struct sl_peer **peer)
{
	int status = sl_cm_contact(&endpoint->link, index, peer);

	if (status)
		return status;
	sl_link_look_for_slots(&endpoint->link, *peer);
	if (sl_unlikely(sl_throttle_may_wait(*peer)))
		sl_endpoint_progress(endpoint);
	return (*peer)->status;
}

static bool may_go_direct(const struct send *send)
{
	return send->count == 1 && send->iov && (send->iov->iov_base || !send->iov->iov_len) &&
	       !(send->flags & ~INJECT_FLAGS) &&
	       (!(send->flags & SLUICE_COPY) || send->iov->iov_len <= SLUICE_INJECT_MAX);
}

static int submit(sluice_endpoint *endpoint, const struct send *send, bool inject)
{
	bool fast = sl_enter(endpoint);
	struct sl_peer *peer;
	int status = send->flags & ~SEND_FLAGS ? -EINVAL : find_peer(endpoint, send->peer, &peer);

	if (!status &&
	    !(may_go_direct(send) && send_direct(endpoint, peer, send, send->iov->iov_base,
	                                         send->iov->iov_len, send->flags & SLUICE_QUIET)))
		status = inject && !peer->self ? post_inject(endpoint, peer, send)
		                               : post_send(endpoint, peer, send, inject);
	sl_leave(endpoint, fast);
	return status;
}

int sluice_sendv(sluice_endpoint *endpoint, sluice_peer peer, const struct iovec *iov, size_t count,
                 uint64_t tag, uint64_t data, uint32_t flags, void *context)
{
	struct send send = make_send(peer, iov, count, tag, data, flags, context);

	return submit(endpoint, &send, false);
}

/* send_direct() for a caller that owns the endpoint, with no call on the way. */
SL_INLINE bool try_direct(sluice_endpoint *endpoint, sluice_peer index, const void *buffer,
                          size_t length, uint64_t tag, uint64_t data, uint32_t flags, void *context,
                          bool quiet)
{
	struct send send = make_send(index, NULL, 0, tag, data, flags & PLAIN_FLAGS, context);
	const struct sl_table *table = &endpoint->link.table;
	struct sl_peer *peer;
	bool sent;

	if (sl_unlikely(flags & ~(PLAIN_FLAGS | (quiet ? SLUICE_NOW : 0)) ||
	                !sl_gate_step_in(&endpoint->gate)))
		return false;
	peer = sl_likely(index < table->count && (buffer || !length)) ? table->peers[index] : NULL;
	sent = sl_likely(peer) && send_direct(endpoint, peer, &send, buffer, length, quiet);
	sl_gate_step_out(&endpoint->gate);
	return sent;
}

static SL_NOINLINE int submit_send(sluice_endpoint *endpoint, sluice_peer peer, const void *buffer,
                                   size_t length, uint64_t tag, uint64_t data, uint32_t flags,
                                   void *context)
{
	struct iovec iov = { (void *)buffer, length };

	return sluice_sendv(endpoint, peer, &iov, 1, tag, data, flags, context);
}

int sluice_send(sluice_endpoint *endpoint, sluice_peer peer, const void *buffer, size_t length,
                uint64_t tag, uint64_t data, uint32_t flags, void *context)
{
	if (sl_likely(try_direct(endpoint, peer, buffer, length, tag, data, flags, context, false)))
		return 0;
	return submit_send(endpoint, peer, buffer, length, tag, data, flags, context);
}

static int send_now(sluice_endpoint *endpoint, const struct send *send)
{
	bool fast = sl_enter(endpoint);
	struct sl_peer *peer;
	int status = find_peer(endpoint, send->peer, &peer);

	if (!status &&
	    !send_direct(endpoint, peer, send, send->iov->iov_base, send->iov->iov_len, true))
		status = -EAGAIN;
	sl_leave(endpoint, fast);
	return status;
}

static SL_NOINLINE int submit_inject(sluice_endpoint *endpoint, sluice_peer peer,
                                     const void *buffer, size_t length, uint64_t tag, uint64_t data,
                                     uint32_t flags)
{
	struct iovec iov = { (void *)buffer, length };
	struct send send =
		make_send(peer, &iov, 1, tag, data, flags | SLUICE_QUIET | SLUICE_COPY, NULL);

	if (length > SLUICE_INJECT_MAX && !(flags & SLUICE_NOW))
		return -EMSGSIZE;
	if ((!buffer && length) || flags & ~(INJECT_FLAGS | SLUICE_NOW | SLUICE_GPU))
		return -EINVAL;
	if (flags & SLUICE_NOW && flags & SLUICE_GPU)
		return -EAGAIN;
	return flags & SLUICE_NOW ? send_now(endpoint, &send) : submit(endpoint, &send, true);
}

int sluice_inject(sluice_endpoint *endpoint, sluice_peer peer, const void *buffer, size_t length,
                  uint64_t tag, uint64_t data, uint32_t flags)
{
	if (sl_likely((length <= SLUICE_INJECT_MAX || flags & SLUICE_NOW) &&
	              try_direct(endpoint, peer, buffer, length, tag, data, flags, NULL, true)))
		return 0;
	return submit_inject(endpoint, peer, buffer, length, tag, data, flags);
}
