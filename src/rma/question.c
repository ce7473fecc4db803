/* question.c: what an origin asks of its target's CPU, and what it does with the answers. */
#include "rma/internal.h"

/* How long a target has to answer from its own progress, and the longest time between knocks. */
#define PATIENCE (50 * SL_MICROSECOND)
#define LONGEST_PATIENCE (100 * SL_MILLISECOND)
#define RESPITE (2 * SL_RMA_WINDOW)
#define LONGEST_RESPITE 4096U

void sl_rma_send(struct sl_rma *rma, struct sl_peer *peer, struct sl_request *request,
                 const struct sl_wire_rma *header, uint32_t number)
{
	request->out.header.rma = *header;
	sl_link_make_internal(peer, request, SL_MESSAGE_RMA, number);
	sl_link_send(rma->link, peer, request);
}

/* Gives `message` the payload of the next piece, and returns the piece's length; 0 without memory.
 */
static size_t cut_piece(struct sl_rma *rma, const struct sl_operation *operation,
                        struct sl_request *message)
{
	const struct sl_access *access = &operation->access;
	size_t room = sl_link_payload_max(operation->target->peer, SL_MESSAGE_RMA);
	size_t length = SL_MIN(operation->end - operation->offset, room), inputs;

	if (access->kind == SL_RMA_PUT) {
		struct iovec run = sl_buffer_run(&operation->request->buffer, operation->offset);

		message->buffer.bytes = run.iov_base;
		return message->buffer.length = SL_MIN(run.iov_len, length);
	}
	inputs = access->kind == SL_RMA_ATOMIC ? sl_atomic_inputs(access->op) : 0;
	if (!inputs)
		return length;
	length = SL_MIN(length, room / inputs / sizeof(uint64_t) * sizeof(uint64_t));
	if (sl_request_alloc_bytes(rma->requests, message, inputs * length))
		return 0;
	sl_copy(message->buffer.bytes, access->operand + operation->offset, length);
	if (inputs > 1)
		sl_copy(message->buffer.bytes + length, access->compare + operation->offset,
		        length);
	return length;
}

bool sl_question_ask(struct sl_rma *rma, struct sl_operation *operation, enum sl_rma_kind kind)
{
	struct sl_rma_peer *target = operation->target;
	const struct sl_access *access = &operation->access;
	struct sl_question question = { operation, operation->offset, 0, (uint8_t)kind };
	struct sl_wire_rma header = { .kind = (uint8_t)kind,
		                      .flags = access->rights,
		                      .op = access->op,
		                      .type = access->type,
		                      .key = access->key,
		                      .address = access->address,
		                      .length = access->length,
		                      .data = access->data };
	struct sl_request *message;

	if (target->asked - target->answered == SL_RMA_WINDOW ||
	    !(message = sl_request_new(rma->requests)))
		return false;
	message->buffer = (struct sl_buffer){ 0 };
	if (kind == access->kind) {
		header.address += operation->offset;
		header.length = cut_piece(rma, operation, message);
		if (!header.length) {
			sl_request_free(rma->requests, message);
			return false;
		}
		operation->offset += header.length;
		question.length = access->rights & SL_RMA_READ ? (uint16_t)header.length : 0;
	}
	if (target->asked == target->answered)
		target->knock_at = 0;
	target->asked_atomics += kind == SL_RMA_ATOMIC;
	target->resolving |= kind == SL_RMA_RESOLVE;
	target->questions[target->asked % SL_RMA_WINDOW] = question;
	operation->flying++;
	sl_rma_send(rma, target->peer, message, &header, target->asked++);
	return true;
}

int sl_question_answered(struct sl_rma *rma, struct sl_rma_peer *target,
                         const struct sl_wire_rma *answer, const struct sl_message *message)
{
	const struct sl_question *question = &target->questions[target->answered % SL_RMA_WINDOW];
	struct sl_operation *operation = question->operation;

	if (target->asked == target->answered || message->fixed.word != target->answered ||
	    answer->verdict >= SL_RMA_VERDICTS || answer->key != operation->access.key ||
	    message->fixed.length != (answer->verdict ? 0 : question->length))
		return -EPROTO;
	if (answer->verdict) {
		operation->status = sl_verdict_status(answer->verdict);
	} else if (question->kind == SL_RMA_RESOLVE) {
		int error = sl_views_add(rma, operation, answer);

		if (error)
			return error;
	} else if (question->kind == SL_RMA_GET) {
		sl_buffer_write(&operation->request->buffer, question->offset, message->payload,
		                question->length);
	} else if (question->length && operation->access.result) {
		sl_copy(operation->access.result + question->offset, message->payload,
		        question->length);
	}
	target->asked_atomics -= question->kind == SL_RMA_ATOMIC;
	target->resolving &= question->kind != SL_RMA_RESOLVE;
	target->answered++;
	target->knock_at = 0;
	target->respite -= target->respite > 0;
	sl_operation_landed(rma, operation);
	return 0;
}

static void knock(struct sl_rma *rma, struct sl_rma_peer *target, uint64_t now)
{
	target->knock_at =
		now + SL_MIN(PATIENCE + 2 * (now - target->waiting_since), LONGEST_PATIENCE);
	if (!target->knocked)
		target->spared = target->respite =
			SL_MIN(2 * target->respite + RESPITE, LONGEST_RESPITE);
	target->knocked = true;
	sl_link_knock(rma->link, target->peer);
}

/* The link reports work requests that are stuck, and questions that have no connection. */
static const char *obstacle(const struct sl_rma *rma, const struct sl_rma_peer *target)
{
	if (target->asked != target->answered)
		return sl_peer_is_up(target->peer) ? "an answer: the peer may be stopped, or apply "
		                                     "atomics only in its own calls"
		                                   : NULL;
	if (target->chunks)
		return NULL;
	if (rma->link->paused || target->peer->away)
		return "a connection: one of the two has paused; resume it and pass on its new "
		       "address";
	if (sl_peer_lacks_first_port(target->peer))
		return "a rail to its first port, which SLUICE_ATOMICS=adapter needs";
	if (!sl_peer_is_up(target->peer))
		return "a connection: the peer is stopped, or no rail reaches it";
	return "memory or a work request: check the job's memory and 'ulimit -l'";
}

void sl_question_remind(struct sl_rma *rma, struct sl_rma_peer *target, bool resting)
{
	const struct sl_env *env = rma->link->env;
	const char *cause = obstacle(rma, target);
	uint64_t now, waited;

	target->peer->delivery.awaited = true;
	if (!cause) {
		target->knock_at = 0;
		return;
	}
	now = sl_now(env);
	if (!target->knock_at) {
		target->waiting_since = now;
		target->knock_at = now + PATIENCE;
		target->knocked = target->told_late = false;
	}
	if (target->asked != target->answered &&
	    (now >= target->knock_at || (resting && !target->knocked)))
		knock(rma, target, now);
	waited = now - target->waiting_since;
	if (!env->config.stall_warning || waited < env->config.stall_warning || target->told_late)
		return;
	target->told_late = true;
	sl_warn(env, "one-sided operations to peer %s have waited %.1f s for %s",
	        sl_peer_name(target->peer), (double)waited / SL_SECOND, cause);
}
