/* multirecv.c: buffers that take many messages.
 *
 * Each message gets a child receive. Children may finish in any order, so the buffer is released
 * with the last of their completions to reach the caller.
 */
#include "transport/deliver.h"

struct sl_request *sl_multi_recv_carve(sluice_endpoint *endpoint, struct sl_request *buffer,
                                       size_t length)
{
	struct sl_request *child = sl_request_new(&endpoint->requests);
	size_t left = buffer->buffer.length - buffer->multi.used;

	if (!child)
		return NULL;
	/* An empty buffer has no address to add to. */
	child->buffer.bytes = left ? buffer->buffer.bytes + buffer->multi.used : NULL;
	child->buffer.length = SL_MIN(length, left);
	child->done.buffer = child->buffer.bytes;
	child->done.context = buffer->done.context;
	child->traits = SL_TRAIT_CHILD;
	child->multi_buffer = buffer;
	buffer->multi.children++;
	buffer->multi.used += child->buffer.length;
	if (left - child->buffer.length < SL_MAX(endpoint->multi_recv_min, 1))
		sl_match_remove(sl_matcher_for(endpoint, buffer->done.flags), buffer);
	/* A child that cannot be written takes none of its message, and fails. */
	if (buffer->multi.any_memory &&
	    (child->done.status = sl_request_find_gpu(&endpoint->requests, child, &endpoint->gpu)))
		child->buffer.length = 0;
	return child;
}

void sl_multi_recv_reported(sluice_endpoint *endpoint, struct sl_request *child)
{
	struct sl_request *buffer = child->multi_buffer;

	if (--buffer->multi.children || buffer->state == SL_REQUEST_POSTED)
		return;
	if (buffer->done.status) {
		sl_request_finish(&endpoint->requests, buffer);
		return;
	}
	child->done.flags |= SLUICE_MULTI_RECV;
	sl_request_free(&endpoint->requests, buffer);
}

void sl_receive_withdraw(sluice_endpoint *endpoint, struct sl_request *receive, int status)
{
	sl_match_remove(sl_matcher_for(endpoint, receive->done.flags), receive);
	receive->done.length = receive->done.message_length = 0;
	receive->done.data = 0;
	receive->done.status = status;
	if (!(receive->traits & SL_TRAIT_MULTI) || !receive->multi.children)
		sl_request_finish(&endpoint->requests, receive);
}
