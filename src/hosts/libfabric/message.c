/* message.c: tagged and untagged sends, receives and probes. */
#include "hosts/libfabric/cq.h"

/* These two are out of line, so that the usual send keeps no argument across a call. */

static SL_FI_COLD ssize_t learn_and_send(struct sl_fi_endpoint *endpoint, fi_addr_t address,
                                         const void *buffer, size_t length, uint64_t tag,
                                         uint64_t data, uint32_t flags, void *context)
{
	sluice_peer peer;
	const int error = sl_fi_find_peer(endpoint, address, &peer);

	return error ? error
	             : sluice_send(endpoint->engine, peer, buffer, length, tag, data, flags,
	                           context);
}

static SL_FI_COLD ssize_t learn_and_inject(struct sl_fi_endpoint *endpoint, fi_addr_t address,
                                           const void *buffer, size_t length, uint64_t tag,
                                           uint64_t data, uint32_t flags)
{
	sluice_peer peer;
	const int error = sl_fi_find_peer(endpoint, address, &peer);

	return error ? error
	             : sluice_inject(endpoint->engine, peer, buffer, length, tag, data, flags);
}

SL_FI_INLINE ssize_t post_send(struct fid_ep *fid, fi_addr_t address, const void *buffer,
                               size_t length, uint64_t tag, uint64_t data, uint32_t flags,
                               void *context)
{
	struct sl_fi_endpoint *endpoint = sl_fi_endpoint_of(fid);

	if (!sl_fi_knows(endpoint, address))
		return learn_and_send(endpoint, address, buffer, length, tag, data, flags, context);
	return sluice_send(endpoint->engine, sl_fi_known_peer(endpoint, address), buffer, length,
	                   tag, data, flags, context);
}

SL_FI_INLINE ssize_t post_inject(struct fid_ep *fid, fi_addr_t address, const void *buffer,
                                 size_t length, uint64_t tag, uint64_t data, uint32_t flags)
{
	struct sl_fi_endpoint *endpoint = sl_fi_endpoint_of(fid);

	flags |= endpoint->inject_flags;
	if (!sl_fi_knows(endpoint, address))
		return learn_and_inject(endpoint, address, buffer, length, tag, data, flags);
	return sluice_inject(endpoint->engine, sl_fi_known_peer(endpoint, address), buffer, length,
	                     tag, data, flags);
}

static ssize_t post_sendv(struct fid_ep *fid, fi_addr_t address, const struct iovec *iov,
                          size_t count, uint64_t tag, uint64_t data, uint32_t flags, void *context)
{
	struct sl_fi_endpoint *endpoint = sl_fi_endpoint_of(fid);
	sluice_peer peer;
	const int error = sl_fi_find_peer(endpoint, address, &peer);

	if (error)
		return error;
	return sluice_sendv(endpoint->engine, peer, iov, count, tag, flags & SLUICE_DATA ? data : 0,
	                    flags, context);
}

static ssize_t post_recvv(struct fid_ep *fid, fi_addr_t address, const struct iovec *iov,
                          size_t count, uint64_t tag, uint64_t ignore, uint32_t flags,
                          void *context)
{
	struct sl_fi_endpoint *endpoint = sl_fi_endpoint_of(fid);
	sluice_peer peer;
	const int error = sl_fi_find_peer(endpoint, address | endpoint->any_source, &peer);

	if (error)
		return error;
	return sluice_recvv(endpoint->engine, peer, iov, count, tag, ignore, flags, context);
}

static uint32_t send_defaults(struct fid_ep *fid)
{
	return sl_fi_endpoint_of(fid)->send_flags;
}

static uint32_t send_flags(struct fid_ep *fid, uint64_t flags)
{
	return sl_fi_flags(&sl_fi_endpoint_of(fid)->tx, flags, SLUICE_DATA | SLUICE_COPY) |
	       sl_fi_level(flags);
}

/* Untagged messages. */

/* Returns the engine's flags. */
static uint32_t prepare_recv(struct fid_ep *fid, uint64_t flags)
{
	struct sl_fi_endpoint *endpoint = sl_fi_endpoint_of(fid);

	if (flags & FI_MULTI_RECV && endpoint->engine)
		sluice_set_multi_recv_min(endpoint->engine, endpoint->multi_recv_min);
	return sl_fi_flags(&endpoint->rx, flags, SLUICE_MULTI_RECV) | SLUICE_UNTAGGED;
}

static ssize_t msg_recv(struct fid_ep *fid, void *buffer, size_t length, void *descriptor,
                        fi_addr_t source, void *context)
{
	return post_recvv(fid, source, &(struct iovec){ buffer, length }, 1, 0, 0,
	                  prepare_recv(fid, sl_fi_endpoint_of(fid)->rx.op_flags), context);
}

static ssize_t msg_recvv(struct fid_ep *fid, const struct iovec *iov, void **descriptors,
                         size_t count, fi_addr_t source, void *context)
{
	return post_recvv(fid, source, iov, count, 0, 0,
	                  prepare_recv(fid, sl_fi_endpoint_of(fid)->rx.op_flags), context);
}

static ssize_t msg_recvmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	return post_recvv(fid, msg->addr, msg->msg_iov, msg->iov_count, 0, 0,
	                  prepare_recv(fid, flags), msg->context);
}

static ssize_t msg_send(struct fid_ep *fid, const void *buffer, size_t length, void *descriptor,
                        fi_addr_t target, void *context)
{
	return post_send(fid, target, buffer, length, 0, 0, send_defaults(fid) | SLUICE_UNTAGGED,
	                 context);
}

static ssize_t msg_sendv(struct fid_ep *fid, const struct iovec *iov, void **descriptors,
                         size_t count, fi_addr_t target, void *context)
{
	return post_sendv(fid, target, iov, count, 0, 0, send_defaults(fid) | SLUICE_UNTAGGED,
	                  context);
}

static ssize_t msg_sendmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	if (sl_fi_check_flags(flags))
		return -FI_EBADFLAGS;
	return post_sendv(fid, msg->addr, msg->msg_iov, msg->iov_count, 0, msg->data,
	                  send_flags(fid, flags) | SLUICE_UNTAGGED, msg->context);
}

static ssize_t msg_inject(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t target)
{
	return post_inject(fid, target, buffer, length, 0, 0, SLUICE_UNTAGGED);
}

static ssize_t msg_senddata(struct fid_ep *fid, const void *buffer, size_t length, void *descriptor,
                            uint64_t data, fi_addr_t target, void *context)
{
	return post_send(fid, target, buffer, length, 0, data,
	                 send_defaults(fid) | SLUICE_UNTAGGED | SLUICE_DATA, context);
}

static ssize_t msg_injectdata(struct fid_ep *fid, const void *buffer, size_t length, uint64_t data,
                              fi_addr_t target)
{
	return post_inject(fid, target, buffer, length, 0, data, SLUICE_UNTAGGED | SLUICE_DATA);
}

struct fi_ops_msg sl_fi_msg_ops = {
	.size = sizeof(sl_fi_msg_ops),
	.recv = msg_recv,
	.recvv = msg_recvv,
	.recvmsg = msg_recvmsg,
	.send = msg_send,
	.sendv = msg_sendv,
	.sendmsg = msg_sendmsg,
	.inject = msg_inject,
	.senddata = msg_senddata,
	.injectdata = msg_injectdata,
};

/* Probes. A claimed message is kept in the fi_context that FI_CLAIM requires. */

static void **claim_slot(const struct fi_msg_tagged *msg)
{
	return &((struct fi_context *)msg->context)->internal[0];
}

static int discard(sluice_endpoint *engine, sluice_message *message)
{
	return sluice_recv_claimed(engine, message, NULL, 0, SLUICE_QUIET | SLUICE_DISCARD,
	                           &sl_fi_unreported);
}

/* A miss is an error entry, because Open MPI takes -FI_ENOMSG from the call for a failure. */
static ssize_t peek(struct sl_fi_endpoint *endpoint, const struct fi_msg_tagged *msg,
                    uint64_t flags)
{
	struct sluice_completion found;
	sluice_message *message = NULL;
	sluice_peer peer;
	int error = sl_fi_find_peer(endpoint, msg->addr | endpoint->any_source, &peer);

	if (error)
		return error;
	error = sluice_probe(endpoint->engine, peer, msg->tag, msg->ignore, SLUICE_TAGGED, &found,
	                     sizeof(found), flags & (FI_CLAIM | FI_DISCARD) ? &message : NULL);
	if (error == -ENOMSG)
		found = (struct sluice_completion){ .tag = msg->tag, .status = error };
	else if (error || (flags & FI_DISCARD && (error = discard(endpoint->engine, message))))
		return error;
	else if (flags & FI_CLAIM)
		*claim_slot(msg) = flags & FI_DISCARD ? NULL : message;
	found.context = msg->context;
	found.flags |= SLUICE_TAGGED | SLUICE_RECV;
	found.length = found.message_length;
	found.buffer = NULL;
	return sluice_post_completion(endpoint->engine, &found, sizeof(found));
}

static ssize_t take_claimed(struct sl_fi_endpoint *endpoint, const struct fi_msg_tagged *msg,
                            uint64_t flags)
{
	const struct sluice_completion discarded = {
		.context = msg->context,
		.flags = SLUICE_TAGGED | SLUICE_RECV,
		.tag = msg->tag,
	};
	sluice_message *message = *claim_slot(msg);
	int error;

	if (!endpoint->engine || !message)
		return sl_fi_refuse(-FI_EINVAL,
		                    "this context holds no claim; peek with FI_CLAIM first");
	/* Cleared first, as another thread may see the completion and free the context at once. */
	*claim_slot(msg) = NULL;
	if (flags & FI_DISCARD)
		error = discard(endpoint->engine, message);
	else
		error = sluice_recv_claimed(endpoint->engine, message, msg->msg_iov, msg->iov_count,
		                            sl_fi_flags(&endpoint->rx, flags, 0), msg->context);
	if (error)
		*claim_slot(msg) = message;
	else if (flags & FI_DISCARD)
		error = sluice_post_completion(endpoint->engine, &discarded, sizeof(discarded));
	return error;
}

/* Tagged messages. */

static ssize_t tagged_recv(struct fid_ep *fid, void *buffer, size_t length, void *descriptor,
                           fi_addr_t source, uint64_t tag, uint64_t ignore, void *context)
{
	struct sl_fi_endpoint *endpoint = sl_fi_endpoint_of(fid);
	sluice_peer peer;
	const int error = sl_fi_find_peer(endpoint, source | endpoint->any_source, &peer);

	if (error)
		return error;
	return sluice_recv(endpoint->engine, peer, buffer, length, tag, ignore, endpoint->rx.flags,
	                   context);
}

static ssize_t tagged_recvv(struct fid_ep *fid, const struct iovec *iov, void **descriptors,
                            size_t count, fi_addr_t source, uint64_t tag, uint64_t ignore,
                            void *context)
{
	return post_recvv(fid, source, iov, count, tag, ignore, sl_fi_endpoint_of(fid)->rx.flags,
	                  context);
}

static ssize_t tagged_recvmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	struct sl_fi_endpoint *endpoint = sl_fi_endpoint_of(fid);

	if (flags & FI_CLAIM && !msg->context)
		return sl_fi_refuse(-FI_EINVAL,
		                    "FI_CLAIM needs a struct fi_context as the context");
	if (flags & FI_PEEK)
		return peek(endpoint, msg, flags);
	if (flags & FI_CLAIM)
		return take_claimed(endpoint, msg, flags);
	if (flags & (FI_DISCARD | FI_MULTI_RECV))
		return -FI_EBADFLAGS;
	return post_recvv(fid, msg->addr, msg->msg_iov, msg->iov_count, msg->tag, msg->ignore,
	                  sl_fi_flags(&endpoint->rx, flags, 0), msg->context);
}

static ssize_t tagged_send(struct fid_ep *fid, const void *buffer, size_t length, void *descriptor,
                           fi_addr_t target, uint64_t tag, void *context)
{
	return post_send(fid, target, buffer, length, tag, 0, send_defaults(fid), context);
}

static ssize_t tagged_sendv(struct fid_ep *fid, const struct iovec *iov, void **descriptors,
                            size_t count, fi_addr_t target, uint64_t tag, void *context)
{
	return post_sendv(fid, target, iov, count, tag, 0, send_defaults(fid), context);
}

static ssize_t tagged_sendmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	if (sl_fi_check_flags(flags))
		return -FI_EBADFLAGS;
	return post_sendv(fid, msg->addr, msg->msg_iov, msg->iov_count, msg->tag, msg->data,
	                  send_flags(fid, flags), msg->context);
}

static ssize_t tagged_inject(struct fid_ep *fid, const void *buffer, size_t length,
                             fi_addr_t target, uint64_t tag)
{
	const int error = (int)post_inject(fid, target, buffer, length, tag, 0, 0);

	return sl_fi_is_late_ack(sl_fi_endpoint_of(fid), error) && !length ? 0 : error;
}

static ssize_t tagged_senddata(struct fid_ep *fid, const void *buffer, size_t length,
                               void *descriptor, uint64_t data, fi_addr_t target, uint64_t tag,
                               void *context)
{
	return post_send(fid, target, buffer, length, tag, data, send_defaults(fid) | SLUICE_DATA,
	                 context);
}

static ssize_t tagged_injectdata(struct fid_ep *fid, const void *buffer, size_t length,
                                 uint64_t data, fi_addr_t target, uint64_t tag)
{
	return post_inject(fid, target, buffer, length, tag, data, SLUICE_DATA);
}

struct fi_ops_tagged sl_fi_tagged_ops = {
	.size = sizeof(sl_fi_tagged_ops),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};
