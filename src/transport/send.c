/* send.c: the public calls that send. Each tries the ring first, and is otherwise one slow path. */
#include "link/send.h"

#include <errno.h>

#include "link/receive.h"
#include "transport/deliver.h"

#define SEND_FLAGS (SLUICE_TAGGED | SLUICE_UNTAGGED | SLUICE_DATA | SLUICE_QUIET | SLUICE_COPY)

#define PLAIN_FLAGS (SLUICE_TAGGED | SLUICE_DATA)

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
	                                       : sl_link_contact(&endpoint->link, send->peer, peer);

	if (status)
		return status;
	sl_link_look_for_slots(&endpoint->link, *peer);
	return (*peer)->status;
}

static int post_send(sluice_endpoint *endpoint, struct sl_peer *peer, const struct send *send)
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
		request->traits |= send->flags & SLUICE_QUIET ? SL_TRAIT_QUIET : 0;
		request->message_flags = sl_message_flags(send->flags);
		request->type = SL_MESSAGE_EAGER;
		request->next_state = SL_REQUEST_IDLE;
		request->offset = 0;
		if (sl_peer_is_self(peer))
			status = sl_deliver_to_self(endpoint, peer, request);
		else if (request->buffer.length > peer->eager_max && !(send->flags & SLUICE_COPY))
			sl_rndv_send(&endpoint->rndv, peer, request);
		else
			sl_link_send(&endpoint->link, peer, request);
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
	if (peer->on_shm)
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
	    sl_link_may_send_direct(&endpoint->link, to, iov->iov_len))
		send_direct_and_complete(endpoint, to, &send, iov->iov_base, iov->iov_len);
	else if (!status)
		status = post_send(endpoint, to, &send);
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
	if (sl_likely(peer && sl_link_may_send_direct(link, peer, length)))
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

static int inject_packet(sluice_endpoint *endpoint, struct sl_peer *peer, const struct send *send)
{
	struct sl_wire_envelope envelope = { send->tag, send->data };
	struct sl_buffer buffer = { .bytes = send->iov->iov_base, .length = send->iov->iov_len };
	struct sl_passing message = { .type = SL_MESSAGE_EAGER,
		                      .flags = sl_message_flags(send->flags),
		                      .word = (uint32_t)buffer.length,
		                      .header = &envelope,
		                      .buffer = &buffer,
		                      .length = buffer.length };

	if (sl_link_may_send_direct(&endpoint->link, peer, buffer.length)) {
		send_direct(endpoint, peer, send, buffer.bytes, buffer.length);
		return 0;
	}
	if (sl_link_send_now(&endpoint->link, peer, &message) < 0) {
		sl_link_note_refused_inject(&endpoint->link, peer);
		return -EAGAIN;
	}
	endpoint->requests.succeeded[SL_COUNT_SEND]++;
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
	status = !buffer && length ? -EINVAL : find_peer(endpoint, &send, &to);
	if (!status)
		status = (sl_peer_is_self(to) ? post_send : inject_packet)(endpoint, to, &send);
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
