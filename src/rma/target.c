/* target.c: serving an origin's active messages. The link delivers each exactly once. */
#include "rma/internal.h"

bool sl_target_notify(struct sl_rma *rma, const struct sl_peer *peer, const struct sl_access *put)
{
	struct sl_request *notice = sl_request_new(rma->requests);

	if (!notice)
		return false;
	notice->done = (struct sluice_completion){
		.flags = SLUICE_RMA | SLUICE_REMOTE_WRITE | SLUICE_DATA,
		.length = put->length,
		.buffer = (void *)(uintptr_t)put->address,
		.data = put->data,
		.message_length = put->length,
		.peer = peer->index,
	};
	sl_request_queue(rma->requests, notice);
	return true;
}

/* The rights follow from the kind of request, whatever the origin says that it needs. */
static uint8_t rights_needed(const struct sl_wire_rma *header)
{
	if (header->kind != SL_RMA_ATOMIC)
		return header->kind == SL_RMA_GET ? SL_RMA_READ : SL_RMA_WRITE;
	if (header->op == SLUICE_OP_LOAD)
		return SL_RMA_READ;
	return SL_RMA_WRITE | (header->flags & SL_RMA_READ);
}

static bool is_well_formed(const struct sl_peer *peer, const struct sl_wire_rma *header,
                           size_t payload)
{
	size_t size = sl_atomic_size(header->op, header->type);

	if (header->kind == SL_RMA_NOTIFY || header->kind == SL_RMA_LOOKUP)
		return !payload && !header->block;
	if (!header->length || header->length > sl_link_payload_max(peer, SL_MESSAGE_RMA))
		return false;
	if (header->block && !sl_strides_are_valid(header->length, header->block, header->stride))
		return false;
	if (header->kind == SL_RMA_ATOMIC)
		return size && !(header->length & (size - 1)) &&
		       payload == sl_atomic_inputs(header->op) * header->length;
	return header->kind == SL_RMA_PUT ? payload == header->length
	                                  : header->kind == SL_RMA_GET && !payload;
}

/* An origin that keeps to its window has had the reply that was sent a window ago. */
static bool overruns_window(const struct sl_rma *rma, const struct sl_rma_peer *origin)
{
	const struct sl_request *sample = sl_request_by_id(rma->requests, origin->sample_id);

	return origin->served % SL_RMA_WINDOW == 0 && sample &&
	       sample->state == SL_REQUEST_QUEUED && sample->out.type == SL_MESSAGE_RMA &&
	       sample->done.peer == origin->peer->index &&
	       sample->out.header.rma.kind == SL_RMA_REPLY &&
	       sample->out.word == origin->served - SL_RMA_WINDOW;
}

/* A peer on the node checks keys itself, so it must learn when this region closes. */
static int describe(struct sl_rma *rma, const struct sl_peer *peer, struct sluice_region *region,
                    struct sl_region_info *info, struct sl_wire_rma *reply,
                    struct sl_request *message)
{
	bool on_node = sl_peer_can(peer, SL_CAP_MAPPED);
	const struct sl_wire_gpu *offer =
		info->on_gpu ? sl_region_share(region, on_node, info) : NULL;

	if (sl_request_alloc_bytes(rma->requests, message,
	                           sizeof(info->rkey) + (offer ? sizeof(*offer) : 0)))
		return -ENOMEM;
	if (on_node)
		region->cached_on_node = true;
	if (offer)
		memcpy(message->buffer.bytes + sizeof(info->rkey), offer, sizeof(*offer));
	reply->op = offer ? SL_RMA_OFFERED : info->on_gpu ? SL_RMA_ON_GPU : SL_RMA_ON_HOST;
	reply->flags = info->flags;
	reply->address = info->address;
	reply->length = info->length;
	reply->data = region->heap_offset;
	memcpy(message->buffer.bytes, info->rkey, sizeof(info->rkey));
	return SL_RMA_OK;
}

/* A failure's reply has no payload. */
static SL_NOINLINE int serve_gpu(struct sl_rma *rma, const struct sl_region_info *info,
                                 const struct sl_access *access, const struct sl_buffer *buffer,
                                 struct sl_request *reply)
{
	int error = sl_gpu_apply(rma, info, access, buffer);

	if (error != -EIO)
		return error;
	sl_request_drop_bytes(rma->requests, reply);
	return SL_RMA_GPU_FAILED;
}

/* Returns the status, or -ENOMEM or -EAGAIN having changed nothing. What is read goes into `reply`.
 */
static int serve(struct sl_rma *rma, const struct sl_peer *peer, const struct sl_region_info *info,
                 const struct sl_wire_rma *header, const uint8_t *payload, struct sl_request *reply)
{
	struct sl_access access = { .kind = header->kind,
		                    .rights = rights_needed(header),
		                    .op = header->op,
		                    .type = header->type,
		                    .address = header->address,
		                    .length = header->length,
		                    .data = header->data,
		                    .block = header->block,
		                    .stride = header->stride,
		                    .operand = payload };
	struct sl_buffer put = { .bytes = (uint8_t *)(uintptr_t)payload, .length = access.length };
	const struct sl_buffer *buffer = access.kind == SL_RMA_PUT ? &put : &reply->buffer;
	enum sl_rma_status status = sl_access_check(info, &access);

	if (status)
		return (int)status;
	if (access.kind == SL_RMA_NOTIFY)
		return sl_target_notify(rma, peer, &access) ? SL_RMA_OK : -ENOMEM;
	if (access.kind == SL_RMA_ATOMIC && info->flags & SL_RMA_ADAPTER_MUST)
		return SL_RMA_UNSUPPORTED;
	if (access.rights & SL_RMA_READ &&
	    sl_request_alloc_bytes(rma->requests, reply, access.length))
		return -ENOMEM;
	if (access.kind == SL_RMA_ATOMIC && sl_atomic_inputs(access.op) > 1)
		access.compare = payload + access.length;
	access.result = reply->buffer.bytes;
	if (sl_unlikely(info->on_gpu))
		return serve_gpu(rma, info, &access, buffer, reply);
	return sl_access_apply(info, &access, buffer) ? SL_RMA_OK : -EAGAIN;
}

static int serve_and_reply(struct sl_rma *rma, struct sl_rma_peer *origin,
                           const struct sl_wire_rma *header, const uint8_t *payload)
{
	struct sl_wire_rma reply_header = { .kind = SL_RMA_REPLY, .key = header->key };
	struct sl_request *reply = sl_request_new(rma->requests);
	struct sluice_region *region;
	struct sl_region_info info;
	int status = SL_RMA_OK;

	if (!reply)
		return -ENOMEM;
	reply->buffer = (struct sl_buffer){ 0 };
	region = sl_region_hold(rma->regions, header->key, rma->serial, &info);
	if (!region)
		status = SL_RMA_NO_KEY;
	else if (header->kind == SL_RMA_LOOKUP)
		status = describe(rma, origin->peer, region, &info, &reply_header, reply);
	else
		status = serve(rma, origin->peer, &info, header, payload, reply);
	if (region)
		sl_region_release(region);
	if (status < 0) {
		sl_request_free(rma->requests, reply);
		return status;
	}
	reply_header.status = (uint32_t)status;
	if (origin->served % SL_RMA_WINDOW == 0)
		origin->sample_id = reply->id;
	sl_am_send(rma, origin->peer, reply, &reply_header, origin->served++);
	return 0;
}

#define OVERRUN "more one-sided requests than it may have unanswered"

static int defer(struct sl_rma *rma, struct sl_rma_peer *origin, const struct sl_wire_rma *header,
                 const struct sl_message *message)
{
	struct sl_request *copy = sl_request_new(rma->requests);

	if (!copy)
		return -ENOMEM;
	if (sl_request_alloc_bytes(rma->requests, copy, message->fixed.length)) {
		sl_request_free(rma->requests, copy);
		return -ENOMEM;
	}
	copy->deferred = *header;
	sl_copy(copy->buffer.bytes, message->payload, message->fixed.length);
	copy->done.peer = origin->peer->index;
	sl_list_append(&rma->deferred, &copy->node);
	origin->deferred++;
	rma->link->busy = true;
	return 0;
}

void sl_target_resume(struct sl_rma *rma)
{
	while (!sl_list_empty(&rma->deferred) && !(rma->serial && rma->link->borrowed)) {
		struct sl_request *copy = sl_request_of(rma->deferred.next);
		struct sl_peer *peer = rma->link->table.peers[copy->done.peer];

		if (!peer->status && overruns_window(rma, peer->rma))
			sl_link_reject(rma->link, peer, OVERRUN);
		if (!peer->status) {
			if (serve_and_reply(rma, peer->rma, &copy->deferred, copy->buffer.bytes))
				break;
			peer->rma->deferred--;
		}
		sl_list_unlink(&copy->node);
		sl_request_free(rma->requests, copy);
		rma->link->events++;
	}
	rma->link->busy |= !sl_list_empty(&rma->deferred);
}

static int serve_or_defer(struct sl_rma *rma, struct sl_rma_peer *origin,
                          const struct sl_wire_rma *header, const struct sl_message *message)
{
	bool waits = origin->deferred ||
	             (rma->serial && rma->link->borrowed && header->kind == SL_RMA_ATOMIC);
	int status = waits ? -EAGAIN : serve_and_reply(rma, origin, header, message->payload);

	return status == -EAGAIN ? defer(rma, origin, header, message) : status;
}

int sl_rma_handle(struct sl_rma *rma, struct sl_peer *peer, const struct sl_message *message,
                  const char **flaw)
{
	struct sl_rma_peer *record = sl_rma_peer(rma, peer);
	struct sl_wire_rma header;

	if (!record)
		return -ENOMEM;
	memcpy(&header, message->header, sizeof(header));
	if (header.kind == SL_RMA_REPLY) {
		int error = sl_am_take_reply(rma, record, &header, message);

		if (error == -EPROTO)
			*flaw = "a one-sided reply that fits no request";
		return error;
	}
	if (message->fixed.word != record->served + record->deferred ||
	    !is_well_formed(peer, &header, message->fixed.length))
		*flaw = "a malformed one-sided request";
	else if (record->deferred == SL_RMA_WINDOW || overruns_window(rma, record))
		*flaw = OVERRUN;
	else
		return serve_or_defer(rma, record, &header, message);
	return -EPROTO;
}
