/* rma.c: reads and writes of a peer's region, named by virtual address and the engine's key. */
#include "hosts/libfabric/endpoint.h"

#define INJECTED (SLUICE_COPY | SLUICE_QUIET | sl_fi_endpoint_of(fid)->inject_flags)
#define ONE_PIECE (&(struct iovec){ (void *)buffer, length })

/* `flags` holds SLUICE_READ or SLUICE_WRITE. */
static ssize_t post(struct fid_ep *fid, fi_addr_t target, const struct iovec *iov, size_t count,
                    uint64_t address, uint64_t key, uint64_t data, uint32_t flags, void *context)
{
	struct sl_fi_endpoint *endpoint = sl_fi_endpoint_of(fid);
	sluice_peer peer;
	const int error = sl_fi_find_target(endpoint, target, &peer);

	if (error)
		return error;
	if (flags & SLUICE_READ)
		return sluice_get(endpoint->engine, peer, iov, count, address, key,
		                  flags & (SLUICE_QUIET | SLUICE_FENCE | SLUICE_GPU), context);
	return sluice_put(endpoint->engine, peer, iov, count, address, key,
	                  flags & SLUICE_DATA ? data : 0, flags & ~SLUICE_WRITE, context);
}

static ssize_t post_msg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags,
                        uint32_t direction)
{
	const uint32_t kept = SLUICE_DATA | SLUICE_COPY | SLUICE_FENCE;
	size_t length = 0;

	if (sl_fi_check_one_sided_flags(sl_fi_endpoint_of(fid), flags))
		return -FI_EBADFLAGS;
	for (size_t i = 0; i < msg->iov_count; i++)
		length += msg->msg_iov[i].iov_len;
	if (msg->rma_iov_count != 1 || msg->rma_iov->len < length)
		return sl_fi_refuse(-FI_EINVAL,
		                    "a transfer of %zu bytes needs one remote range as long",
		                    length);
	return post(fid, msg->addr, msg->msg_iov, msg->iov_count, msg->rma_iov->addr,
	            msg->rma_iov->key, msg->data,
	            sl_fi_flags(&sl_fi_endpoint_of(fid)->tx, flags, kept) | direction,
	            msg->context);
}

static uint32_t defaults(struct fid_ep *fid, uint32_t more)
{
	return sl_fi_endpoint_of(fid)->tx.flags | more;
}

static ssize_t rma_read(struct fid_ep *fid, void *buffer, size_t length, void *descriptor,
                        fi_addr_t target, uint64_t address, uint64_t key, void *context)
{
	return post(fid, target, ONE_PIECE, 1, address, key, 0, defaults(fid, SLUICE_READ),
	            context);
}

static ssize_t rma_readv(struct fid_ep *fid, const struct iovec *iov, void **descriptors,
                         size_t count, fi_addr_t target, uint64_t address, uint64_t key,
                         void *context)
{
	return post(fid, target, iov, count, address, key, 0, defaults(fid, SLUICE_READ), context);
}

static ssize_t rma_readmsg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post_msg(fid, msg, flags, SLUICE_READ);
}

static ssize_t rma_write(struct fid_ep *fid, const void *buffer, size_t length, void *descriptor,
                         fi_addr_t target, uint64_t address, uint64_t key, void *context)
{
	return post(fid, target, ONE_PIECE, 1, address, key, 0, defaults(fid, SLUICE_WRITE),
	            context);
}

static ssize_t rma_writev(struct fid_ep *fid, const struct iovec *iov, void **descriptors,
                          size_t count, fi_addr_t target, uint64_t address, uint64_t key,
                          void *context)
{
	return post(fid, target, iov, count, address, key, 0, defaults(fid, SLUICE_WRITE), context);
}

static ssize_t rma_writemsg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post_msg(fid, msg, flags, SLUICE_WRITE);
}

static ssize_t rma_inject(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t target,
                          uint64_t address, uint64_t key)
{
	return post(fid, target, ONE_PIECE, 1, address, key, 0, SLUICE_WRITE | INJECTED, NULL);
}

static ssize_t rma_writedata(struct fid_ep *fid, const void *buffer, size_t length,
                             void *descriptor, uint64_t data, fi_addr_t target, uint64_t address,
                             uint64_t key, void *context)
{
	return post(fid, target, ONE_PIECE, 1, address, key, data,
	            defaults(fid, SLUICE_WRITE | SLUICE_DATA), context);
}

static ssize_t rma_injectdata(struct fid_ep *fid, const void *buffer, size_t length, uint64_t data,
                              fi_addr_t target, uint64_t address, uint64_t key)
{
	return post(fid, target, ONE_PIECE, 1, address, key, data,
	            SLUICE_WRITE | SLUICE_DATA | INJECTED, NULL);
}

struct fi_ops_rma sl_fi_rma_ops = {
	.size = sizeof(sl_fi_rma_ops),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
