/* target.c: answering an origin's questions. The link delivers each exactly once. */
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

/* The rights follow from what is asked, whatever the origin says that it needs. */
static uint8_t rights_needed(const struct sl_wire_rma *question)
{
	if (question->kind != SL_RMA_ATOMIC)
		return question->kind == SL_RMA_GET ? SL_RMA_READ : SL_RMA_WRITE;
	if (question->op == SLUICE_OP_LOAD)
		return SL_RMA_READ;
	return SL_RMA_WRITE | (question->flags & SL_RMA_READ);
}

static bool is_well_formed(const struct sl_peer *peer, const struct sl_wire_rma *question,
                           size_t payload)
{
	size_t size = sl_atomic_size(question->op, question->type);

	if (question->kind == SL_RMA_NOTIFY || question->kind == SL_RMA_RESOLVE)
		return !payload;
	if (!question->length || question->length > sl_link_payload_max(peer, SL_MESSAGE_RMA))
		return false;
	if (question->kind == SL_RMA_ATOMIC)
		return size && !(question->length & (size - 1)) &&
		       payload == sl_atomic_inputs(question->op) * question->length;
	return question->kind == SL_RMA_PUT ? payload == question->length
	                                    : question->kind == SL_RMA_GET && !payload;
}

/* An origin that keeps to its window has had the answer that was given a window ago. */
static bool overruns_window(const struct sl_rma *rma, const struct sl_rma_peer *origin)
{
	const struct sl_request *sample = sl_request_by_id(rma->requests, origin->sample_id);

	return origin->served % SL_RMA_WINDOW == 0 && sample &&
	       sample->state == SL_REQUEST_QUEUED && sample->out.type == SL_MESSAGE_RMA &&
	       sample->done.peer == origin->peer->index &&
	       sample->out.header.rma.kind == SL_RMA_ANSWER &&
	       sample->out.word == origin->served - SL_RMA_WINDOW;
}

struct sluice_region *sl_target_hold(const struct sl_rma *rma, uint64_t key, struct sl_view *view)
{
	struct sluice_region *region = sl_region_hold(rma->regions, key, view);

	if (region && rma->serial)
		view->flags &= (uint8_t) ~(SL_RMA_ADAPTER_MAY | SL_RMA_ADAPTER_MUST);
	return region;
}

static void describe(const struct sl_rma *rma, struct sluice_region *region,
                     const struct sl_view *view, bool mapped, struct sl_wire_rma *answer)
{
	if (mapped)
		region->shown = true;
	answer->flags = view->flags | (rma->serial ? SL_RMA_OWNER_ONLY : 0);
	answer->address = view->address;
	answer->length = view->length;
	answer->data = region->heap_offset;
	memcpy(answer->rkey, view->rkey, sizeof(answer->rkey));
}

/* Returns the verdict, or -ENOMEM having changed nothing. What is read goes into `reply`. */
static int serve(struct sl_rma *rma, const struct sl_peer *peer, const struct sl_view *view,
                 const struct sl_wire_rma *question, const uint8_t *payload,
                 struct sl_request *reply)
{
	bool atomic = question->kind == SL_RMA_ATOMIC;
	size_t length = question->length;
	struct sl_access access = { .kind = question->kind,
		                    .rights = rights_needed(question),
		                    .op = question->op,
		                    .type = question->type,
		                    .address = question->address,
		                    .length = length };
	enum sl_rma_verdict verdict = sl_view_judge(view, &access);
	uint8_t *bytes = (uint8_t *)(uintptr_t)question->address;
	struct sl_request *notice;

	if (verdict)
		return (int)verdict;
	if (atomic && view->flags & SL_RMA_ADAPTER_MUST)
		return SL_RMA_UNSUPPORTED;
	if (access.rights & SL_RMA_READ && sl_request_alloc_bytes(rma->requests, reply, length))
		return -ENOMEM;
	if (atomic)
		sl_atomic_apply(question->op, question->type, bytes, length, payload,
		                sl_atomic_inputs(question->op) > 1 ? payload + length : NULL,
		                reply->buffer.bytes);
	else if (question->kind == SL_RMA_PUT)
		sl_rma_copy(bytes, payload, length);
	else if (question->kind == SL_RMA_GET)
		sl_rma_copy(reply->buffer.bytes, bytes, length);
	else if ((notice = sl_request_new(rma->requests)))
		sl_target_notify(rma, notice, peer->index, question->address, length,
		                 question->data);
	else
		return -ENOMEM;
	return SL_RMA_DONE;
}

static int answer_question(struct sl_rma *rma, struct sl_rma_peer *origin,
                           const struct sl_wire_rma *question, const uint8_t *payload)
{
	struct sl_wire_rma answer = { .kind = SL_RMA_ANSWER, .key = question->key };
	struct sl_request *reply = sl_request_new(rma->requests);
	struct sluice_region *region;
	struct sl_view view;
	int verdict = SL_RMA_DONE;

	if (!reply)
		return -ENOMEM;
	reply->buffer = (struct sl_buffer){ 0 };
	region = sl_target_hold(rma, question->key, &view);
	if (!region)
		verdict = SL_RMA_NO_KEY;
	else if (question->kind == SL_RMA_RESOLVE)
		describe(rma, region, &view, sl_peer_can(origin->peer, SL_CAP_MAPPED), &answer);
	else
		verdict = serve(rma, origin->peer, &view, question, payload, reply);
	if (region)
		sl_region_release(region);
	if (verdict < 0) {
		sl_request_free(rma->requests, reply);
		return verdict;
	}
	answer.verdict = (uint32_t)verdict;
	if (origin->served % SL_RMA_WINDOW == 0)
		origin->sample_id = reply->id;
	sl_rma_send(rma, origin->peer, reply, &answer, origin->served++);
	return 0;
}

#define OVERRUN "more one-sided requests than it may have unanswered"

static int defer(struct sl_rma *rma, struct sl_rma_peer *origin, const struct sl_wire_rma *question,
                 const struct sl_message *message)
{
	struct sl_request *copy = sl_request_new(rma->requests);

	if (!copy)
		return -ENOMEM;
	if (sl_request_alloc_bytes(rma->requests, copy, message->fixed.length)) {
		sl_request_free(rma->requests, copy);
		return -ENOMEM;
	}
	copy->deferred = *question;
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
			else if (answer_question(rma, origin, &copy->deferred, copy->buffer.bytes))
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
	if (header.kind == SL_RMA_ANSWER) {
		int error = sl_question_answered(rma, record, &header, message);

		if (error == -EPROTO)
			*flaw = "a one-sided answer that fits no question";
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
		return answer_question(rma, record, &header, message->payload);
	return -EPROTO;
}
