/* target.c: serving an origin's active messages. The link delivers each exactly once. */
#include "rma/internal.h"

void sl_target_notify(struct sl_rma *rma, struct sl_request *request, uint32_t peer,
                      uint64_t address, uint64_t length, uint64_t data)
{
	request->done = (struct sluice_completion){
		.flags = SLUICE_RMA | SLUICE_REMOTE_WRITE | SLUICE_DATA,
		.length = length,
		.buffer = (void *)(uintptr_t)address,
		.data = data,
		.message_length = length,
		.peer = peer,
	};
	sl_request_finish(rma->requests, request);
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
		return !payload;
	if (!header->length || header->length > sl_link_payload_max(peer, SL_MESSAGE_RMA))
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

struct sluice_region *sl_target_hold(const struct sl_rma *rma, uint64_t key,
                                     struct sl_region_info *info)
{
	struct sluice_region *region = sl_region_hold(rma->regions, key, info);

	if (region && rma->serial)
		info->flags &= (uint8_t) ~(SL_RMA_ADAPTER_MAY | SL_RMA_ADAPTER_MUST);
	return region;
}

static void describe(const struct sl_rma *rma, struct sluice_region *region,
                     const struct sl_region_info *info, bool on_node,
                     struct sl_wire_rma *reply_header)
{
	if (on_node)
		region->cached_on_node = true;
	reply_header->flags = info->flags | (rma->serial ? SL_RMA_OWNER_ONLY : 0);
	reply_header->address = info->address;
	reply_header->length = info->length;
	reply_header->data = region->heap_offset;
	memcpy(reply_header->rkey, info->rkey, sizeof(reply_header->rkey));
}

/* Returns the status, or -ENOMEM having changed nothing. What is read goes into `reply`. */
static int serve(struct sl_rma *rma, const struct sl_peer *peer, const struct sl_region_info *info,
                 const struct sl_wire_rma *header, const uint8_t *payload, struct sl_request *reply)
{
	bool atomic = header->kind == SL_RMA_ATOMIC;
	size_t length = header->length;
	struct sl_access access = { .kind = header->kind,
		                    .rights = rights_needed(header),
		                    .op = header->op,
		                    .type = header->type,
		                    .address = header->address,
		                    .length = length };
	enum sl_rma_status status = sl_access_check(info, &access);
	uint8_t *bytes = (uint8_t *)(uintptr_t)header->address;
	struct sl_request *notice;

	if (status)
		return (int)status;
	if (atomic && info->flags & SL_RMA_ADAPTER_MUST)
		return SL_RMA_UNSUPPORTED;
	if (access.rights & SL_RMA_READ && sl_request_alloc_bytes(rma->requests, reply, length))
		return -ENOMEM;
	if (atomic)
		sl_atomic_apply(header->op, header->type, bytes, length, payload,
		                sl_atomic_inputs(header->op) > 1 ? payload + length : NULL,
		                reply->buffer.bytes);
	else if (header->kind == SL_RMA_PUT)
		sl_rma_copy(bytes, payload, length);
	else if (header->kind == SL_RMA_GET)
		sl_rma_copy(reply->buffer.bytes, bytes, length);
	else if ((notice = sl_request_new(rma->requests)))
		sl_target_notify(rma, notice, peer->index, header->address, length, header->data);
	else
		return -ENOMEM;
	return SL_RMA_OK;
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
	region = sl_target_hold(rma, header->key, &info);
	if (!region)
		status = SL_RMA_NO_KEY;
	else if (header->kind == SL_RMA_LOOKUP)
		describe(rma, region, &info, sl_peer_can(origin->peer, SL_CAP_MAPPED),
		         &reply_header);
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
	sl_list_append(&origin->deferred, &copy->node);
	origin->deferred_count++;
	sl_list_append_once(&rma->deferring, &origin->deferring);
	rma->link->busy = true;
	return 0;
}

static void forget_deferred(struct sl_rma *rma, struct sl_rma_peer *origin)
{
	sl_request_free(rma->requests, sl_request_of(sl_list_pop(&origin->deferred)));
	if (!--origin->deferred_count)
		sl_list_remove(&origin->deferring);
}

void sl_target_drop_deferred(struct sl_rma *rma, struct sl_rma_peer *origin)
{
	while (origin->deferred_count)
		forget_deferred(rma, origin);
}

void sl_target_resume(struct sl_rma *rma)
{
	sl_list_each_safe (node, &rma->deferring) {
		struct sl_rma_peer *origin = SL_OWNER(node, struct sl_rma_peer, deferring);

		while (origin->deferred_count && !rma->link->borrowed && !origin->peer->status) {
			const struct sl_request *copy = sl_request_of(origin->deferred.next);

			if (overruns_window(rma, origin))
				sl_link_reject(rma->link, origin->peer, OVERRUN);
			else if (serve_and_reply(rma, origin, &copy->deferred, copy->buffer.bytes))
				break;
			forget_deferred(rma, origin);
			rma->link->events++;
		}
	}
	rma->link->busy |= !sl_list_empty(&rma->deferring);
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
	if (message->fixed.word != record->served + record->deferred_count ||
	    !is_well_formed(peer, &header, message->fixed.length))
		*flaw = "a malformed one-sided request";
	else if (record->deferred_count == SL_RMA_WINDOW || overruns_window(rma, record))
		*flaw = OVERRUN;
	else if (record->deferred_count ||
	         (rma->serial && rma->link->borrowed && header.kind == SL_RMA_ATOMIC))
		return defer(rma, record, &header, message);
	else
		return serve_and_reply(rma, record, &header, message->payload);
	return -EPROTO;
}
