/* send.c: the public calls that send. Each tries the ring first, and is otherwise one slow path. */
#include "link/send.h"

#include <errno.h>

#include "link/ring/read.h"
#include "link/throttle.h"
#include "transport/deliver.h"

#define PLAIN_FLAGS (SLUICE_TAGGED | SLUICE_DATA)
#define INJECT_FLAGS (PLAIN_FLAGS | SLUICE_UNTAGGED | SLUICE_QUIET | SLUICE_COPY)
#define SEND_FLAGS (INJECT_FLAGS | SLUICE_DELIVERED | SLUICE_MATCHED)

/* The injects that an endpoint queues: with their requests, 36 MiB at the most. */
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

static int find_peer(sluice_endpoint *endpoint, const struct send *send, struct sl_peer **peer)
{
	int status = send->flags & ~SEND_FLAGS ? -EINVAL
	                                       : sl_cm_contact(&endpoint->link, send->peer, peer);

	if (status)
		return status;
	sl_link_look_for_slots(&endpoint->link, *peer);
	if (sl_unlikely(sl_throttle_may_wait(*peer)))
		sl_endpoint_progress(endpoint);
	return (*peer)->status;
}

static int start_send(sluice_endpoint *endpoint, struct sl_peer *peer, struct sl_request *request,
                      uint32_t flags)
{
	if (peer->self)
		return sl_deliver_to_self(endpoint, peer, request, flags & SLUICE_MATCHED);
	if (flags & (SLUICE_DELIVERED | SLUICE_MATCHED)) {
		request->traits |= SL_TRAIT_CONFIRMED;
		peer->delivery.unconfirmed++;
	}
	if (request->buffer.length > peer->eager_max && !(flags & SLUICE_COPY)) {
		sl_rndv_send(&endpoint->rndv, peer, request);
		return 0;
	}
	if (flags & SLUICE_MATCHED)
		sl_link_make_rts(&endpoint->link, peer, request);
	sl_link_send(&endpoint->link, peer, request);
	return 0;
}

static int post_send(sluice_endpoint *endpoint, struct sl_peer *peer, const struct send *send,
                     bool inject)
{
	struct sl_requests *requests = &endpoint->requests;
	struct sl_request *request = sl_request_new(requests);
	int status;

	if (!request)
		return -ENOMEM;
	status = sl_request_set_iov(requests, request, send->iov, send->count);
	if (!status && send->flags & SLUICE_COPY)
		status = sl_request_copy_bytes(requests, request);
	if (!status) {
		describe(request, send, request->buffer.length);
		request->traits |= (send->flags & SLUICE_QUIET ? SL_TRAIT_QUIET : 0) |
		                   (inject ? SL_TRAIT_INJECT : 0);
		requests->injects += inject;
		request->out.flags = sl_message_flags(send->flags);
		request->out.type = SL_MESSAGE_EAGER;
		request->out.next_state = SL_REQUEST_IDLE;
		request->offset = 0;
		status = start_send(endpoint, peer, request, send->flags);
	}
	if (status)
		sl_request_free(requests, request);
	return status;
}

SL_INLINE void send_direct(sluice_endpoint *endpoint, struct sl_peer *peer, const struct send *send,
                           const void *buffer, size_t length)
{
	uint8_t flags = sl_message_flags(send->flags);

	endpoint->requests.succeeded[SL_COUNT_SEND]++;
	if (sl_peer_can(peer, SL_CAP_MAPPED))
		sl_link_send_direct(&endpoint->link, peer, true, buffer, length, send->tag,
		                    send->data, flags);
	else
		sl_link_send_direct(&endpoint->link, peer, false, buffer, length, send->tag,
		                    send->data, flags);
}

/* The same with a completion, for which there is a free request. */
SL_INLINE void send_direct_and_complete(sluice_endpoint *endpoint, struct sl_peer *peer,
                                        const struct send *send, const void *buffer, size_t length)
{
	struct sl_request *request = sl_request_take(&endpoint->requests);

	describe(request, send, length);
	sl_list_append(&endpoint->requests.finished, &request->node);
	send_direct(endpoint, peer, send, buffer, length);
}

static bool is_plain(const struct send *send)
{
	return !(send->flags & ~PLAIN_FLAGS) && send->count == 1 && send->iov &&
	       send->iov->iov_base;
}

int sluice_sendv(sluice_endpoint *endpoint, sluice_peer peer, const struct iovec *iov, size_t count,
                 uint64_t tag, uint64_t data, uint32_t flags, void *context)
{
	struct send send = make_send(peer, iov, count, tag, data, flags, context);
	bool fast = sl_enter(endpoint);
	struct sl_peer *to;
	int status = find_peer(endpoint, &send, &to);

	if (!status && is_plain(&send) && endpoint->requests.free &&
	    sl_link_may_send_direct(to, iov->iov_len))
		send_direct_and_complete(endpoint, to, &send, iov->iov_base, iov->iov_len);
	else if (!status)
		status = post_send(endpoint, to, &send, false);
	sl_leave(endpoint, fast);
	return status;
}

/* Enters the endpoint and returns the peer if the message can go straight into its ring. */
SL_INLINE struct sl_peer *enter_for_direct(sluice_endpoint *endpoint, sluice_peer index,
                                           const void *buffer, size_t length)
{
	struct sl_link *link = &endpoint->link;
	struct sl_peer *peer;

	if (sl_unlikely(!sl_gate_step_in(&endpoint->gate)))
		return NULL;
	peer = sl_likely(index < link->table.count && (buffer || !length))
	               ? link->table.peers[index]
	               : NULL;
	if (sl_likely(peer && sl_link_may_send_direct(peer, length)))
		return peer;
	sl_gate_step_out(&endpoint->gate);
	return NULL;
}

static SL_NOINLINE int send_bytes(sluice_endpoint *endpoint, sluice_peer peer, const void *buffer,
                                  size_t length, uint64_t tag, uint64_t data, uint32_t flags,
                                  void *context)
{
	struct iovec iov = { (void *)buffer, length };

	return sluice_sendv(endpoint, peer, &iov, 1, tag, data, flags, context);
}

int sluice_send(sluice_endpoint *endpoint, sluice_peer peer, const void *buffer, size_t length,
                uint64_t tag, uint64_t data, uint32_t flags, void *context)
{
	struct send send = make_send(peer, NULL, 0, tag, data, flags & PLAIN_FLAGS, context);
	struct sl_peer *to =
		flags & ~PLAIN_FLAGS ? NULL : enter_for_direct(endpoint, peer, buffer, length);

	if (sl_unlikely(!to || !endpoint->requests.free)) {
		if (to)
			sl_gate_step_out(&endpoint->gate);
		return send_bytes(endpoint, peer, buffer, length, tag, data, flags, context);
	}
	send_direct_and_complete(endpoint, to, &send, buffer, length);
	sl_gate_step_out(&endpoint->gate);
	return 0;
}

static bool inject_at_once(sluice_endpoint *endpoint, struct sl_peer *peer, const struct send *send)
{
	struct sl_wire_envelope envelope = { send->tag, send->data };
	struct sl_buffer buffer = { .bytes = send->iov->iov_base, .length = send->iov->iov_len };
	struct sl_passing message = { .type = SL_MESSAGE_EAGER,
		                      .flags = sl_message_flags(send->flags),
		                      .word = (uint32_t)buffer.length,
		                      .header = &envelope,
		                      .buffer = &buffer,
		                      .length = buffer.length };

	if (sl_link_may_send_direct(peer, buffer.length)) {
		send_direct(endpoint, peer, send, buffer.bytes, buffer.length);
		return true;
	}
	if (sl_link_send_now(&endpoint->link, peer, &message) < 0)
		return false;
	endpoint->requests.succeeded[SL_COUNT_SEND]++;
	return true;
}

static int inject(sluice_endpoint *endpoint, struct sl_peer *peer, const struct send *send)
{
	if (peer->self)
		return post_send(endpoint, peer, send, true);
	if (inject_at_once(endpoint, peer, send))
		return 0;
	/* The caller may never poll, and so never see the credits that have come back. */
	if (sl_endpoint_progress(endpoint) && inject_at_once(endpoint, peer, send))
		return 0;
	if (peer->status)
		return peer->status;
	if (endpoint->requests.injects == QUEUED_INJECTS_MAX ||
	    post_send(endpoint, peer, send, true)) {
		endpoint->link.stats.inject_retries++;
		peer->delivery.refused = true;
		return -EAGAIN;
	}
	if (endpoint->requests.injects == 1)
		sl_endpoint_watch_injects(endpoint, true);
	return 0;
}

static SL_NOINLINE int inject_slowly(sluice_endpoint *endpoint, sluice_peer peer,
                                     const void *buffer, size_t length, uint64_t tag, uint64_t data,
                                     uint32_t flags)
{
	struct iovec iov = { (void *)buffer, length };
	struct send send =
		make_send(peer, &iov, 1, tag, data, flags | SLUICE_QUIET | SLUICE_COPY, NULL);
	struct sl_peer *to;
	int status;
	bool fast;

	if (length > SLUICE_INJECT_MAX)
		return -EMSGSIZE;
	fast = sl_enter(endpoint);
	status = (!buffer && length) || flags & ~INJECT_FLAGS ? -EINVAL
	                                                      : find_peer(endpoint, &send, &to);
	if (!status)
		status = inject(endpoint, to, &send);
	sl_leave(endpoint, fast);
	return status;
}

int sluice_inject(sluice_endpoint *endpoint, sluice_peer peer, const void *buffer, size_t length,
                  uint64_t tag, uint64_t data, uint32_t flags)
{
	struct send send = make_send(peer, NULL, 0, tag, data, flags & PLAIN_FLAGS, NULL);
	struct sl_peer *to = flags & ~PLAIN_FLAGS || length > SLUICE_INJECT_MAX
	                             ? NULL
	                             : enter_for_direct(endpoint, peer, buffer, length);

	if (sl_unlikely(!to))
		return inject_slowly(endpoint, peer, buffer, length, tag, data, flags);
	send_direct(endpoint, to, &send, buffer, length);
	sl_gate_step_out(&endpoint->gate);
	return 0;
}
