/* am.c: active messages, the origin's requests to its target's CPU, and their replies. */
#include "rma/internal.h"

/* How long a target has to reply by itself, and the longest time between wake-ups. */
#define REPLY_TIMEOUT (50 * SL_MICROSECOND)
#define LONGEST_REPLY_TIMEOUT (100 * SL_MILLISECOND)
#define BYPASS (2 * SL_RMA_WINDOW)
#define LONGEST_BYPASS 4096U

void sl_am_send(struct sl_rma *rma, struct sl_peer *peer, struct sl_request *request,
                const struct sl_wire_rma *header, uint32_t number)
{
	request->out.header.rma = *header;
	sl_link_make_internal(peer, request, SL_MESSAGE_RMA, number);
	sl_link_send(rma->link, peer, request);
}

static SL_NOINLINE size_t stage_piece(struct sl_rma *rma, struct sl_request *operation,
                                      struct sl_request *message, size_t length)
{
	if (sl_request_alloc_bytes(rma->requests, message, length))
		return 0;
	sl_buffer_read(&operation->buffer, operation->offset, message->buffer.bytes, length);
	if (!sl_request_gpu(operation)->status)
		return length;
	operation->done.status = -EIO;
	return 0;
}

/* Aims `header` at the next piece, and gives `message` its payload. Returns the piece's length; or
 * 0 without memory, or having failed the operation. */
static size_t cut_piece(struct sl_rma *rma, struct sl_request *operation,
                        struct sl_request *message, struct sl_wire_rma *header)
{
	const struct sl_access *access = &operation->rma.access;
	size_t room = sl_link_payload_max(operation->rma.target->peer, SL_MESSAGE_RMA);
	size_t inputs = access->kind == SL_RMA_ATOMIC ? sl_atomic_inputs(access->op) : 0;
	size_t length = SL_MIN(operation->transfer.end - operation->offset,
	                       room / SL_MAX(inputs, 1) / sizeof(uint64_t) * sizeof(uint64_t));

	header->address += operation->offset;
	if (access->block)
		length = sl_strided_cut(access, operation->offset, length, header);
	if (access->kind == SL_RMA_PUT && sl_request_gpu(operation))
		return stage_piece(rma, operation, message, length);
	if (access->kind == SL_RMA_PUT) {
		struct iovec run = sl_buffer_run(&operation->buffer, operation->offset);

		message->buffer.bytes = run.iov_base;
		return message->buffer.length = SL_MIN(run.iov_len, length);
	}
	if (!inputs)
		return length;
	if (sl_request_alloc_bytes(rma->requests, message, inputs * length))
		return 0;
	sl_copy(message->buffer.bytes, access->operand + operation->offset, length);
	if (inputs > 1)
		sl_copy(message->buffer.bytes + length, access->compare + operation->offset,
		        length);
	return length;
}

bool sl_am_request(struct sl_rma *rma, struct sl_request *operation, enum sl_rma_kind kind)
{
	struct sl_rma_peer *target = operation->rma.target;
	const struct sl_access *access = &operation->rma.access;
	struct sl_am_pending pending = { operation, operation->offset, 0, (uint8_t)kind };
	struct sl_wire_rma header = { .kind = (uint8_t)kind,
		                      .flags = access->rights,
		                      .op = access->op,
		                      .type = access->type,
		                      .key = access->key,
		                      .address = access->address,
		                      .length = access->length,
		                      .data = access->data };
	struct sl_request *message;

	if (target->requests - target->replies == SL_RMA_WINDOW ||
	    !(message = sl_request_new(rma->requests)))
		return false;
	message->buffer = (struct sl_buffer){ 0 };
	if (kind == access->kind) {
		header.length = cut_piece(rma, operation, message, &header);
		if (!header.length) {
			sl_request_free(rma->requests, message);
			return operation->done.status;
		}
		operation->offset += header.length;
		pending.length = access->rights & SL_RMA_READ ? (uint16_t)header.length : 0;
	}
	if (kind == SL_RMA_LOOKUP)
		pending.length = sizeof(target->keys->rkey);
	if (target->requests == target->replies)
		target->wake_at = 0;
	target->am_atomics += kind == SL_RMA_ATOMIC;
	target->looking_up |= kind == SL_RMA_LOOKUP;
	target->pending[target->requests % SL_RMA_WINDOW] = pending;
	operation->transfer.flying++;
	sl_am_send(rma, target->peer, message, &header, target->requests++);
	return true;
}

int sl_am_take_reply(struct sl_rma *rma, struct sl_rma_peer *target,
                     const struct sl_wire_rma *reply, const struct sl_message *message)
{
	const struct sl_am_pending *pending = &target->pending[target->replies % SL_RMA_WINDOW];
	struct sl_request *operation = pending->operation;
	bool offered = pending->kind == SL_RMA_LOOKUP && reply->op == SL_RMA_OFFERED;
	size_t length = pending->length + (offered ? sizeof(struct sl_wire_gpu) : 0);

	if (target->requests == target->replies || message->fixed.word != target->replies ||
	    reply->status >= SL_RMA_STATUSES || reply->key != operation->rma.access.key ||
	    message->fixed.length != (reply->status ? 0 : length))
		return -EPROTO;
	if (reply->status) {
		operation->done.status = sl_rma_error(reply->status);
	} else if (pending->kind == SL_RMA_LOOKUP) {
		int error = sl_key_cache_add(rma, operation, reply, message->payload);

		if (error)
			return error;
	} else if (pending->kind == SL_RMA_GET) {
		sl_buffer_write(&operation->buffer, pending->offset, message->payload,
		                pending->length);
	} else if (pending->length && operation->rma.access.result) {
		sl_copy(operation->rma.access.result + pending->offset, message->payload,
		        pending->length);
	}
	target->am_atomics -= pending->kind == SL_RMA_ATOMIC;
	target->looking_up &= pending->kind != SL_RMA_LOOKUP;
	target->replies++;
	target->wake_at = 0;
	target->bypass_length -= target->bypass_length > 0;
	operation->transfer.flying--;
	sl_operation_landed(rma, operation);
	return 0;
}

static void wake_target(struct sl_rma *rma, struct sl_rma_peer *target, uint64_t now)
{
	target->wake_at = now + SL_MIN(REPLY_TIMEOUT + 2 * (now - target->waiting_since),
	                               LONGEST_REPLY_TIMEOUT);
	if (!target->woken)
		target->bypass_left = target->bypass_length =
			SL_MIN(2 * target->bypass_length + BYPASS, LONGEST_BYPASS);
	target->woken = true;
	sl_connection_wake(rma->link, target->peer);
}

/* The link reports work requests that are stuck, and active messages that have no connection. */
static const char *obstacle(const struct sl_rma *rma, const struct sl_rma_peer *target)
{
	const char *cause = sl_connection_obstacle(rma->link, target->peer, true);

	if (target->requests != target->replies)
		return target->peer->up ? "an answer: the peer may be stopped, or apply "
		                          "atomics only in its own calls"
		                        : NULL;
	if (target->chunks)
		return NULL;
	return cause ? cause : "memory or a work request: check the job's memory and 'ulimit -l'";
}

void sl_am_check_timeout(struct sl_rma *rma, struct sl_rma_peer *target, bool resting)
{
	const struct sl_env *env = rma->link->env;
	const char *cause = obstacle(rma, target);
	uint64_t now, waited;

	target->peer->delivery.awaited = true;
	if (!cause) {
		target->wake_at = 0;
		return;
	}
	now = sl_now(env);
	if (!target->wake_at) {
		target->waiting_since = now;
		target->wake_at = now + REPLY_TIMEOUT;
		target->woken = target->warned = false;
	}
	if (target->requests != target->replies &&
	    (now >= target->wake_at || (resting && !target->woken)))
		wake_target(rma, target, now);
	waited = now - target->waiting_since;
	if (!env->config.stall_warning || waited < env->config.stall_warning || target->warned)
		return;
	target->warned = true;
	sl_warn(env, "one-sided operations to peer %s have waited %.1f s for %s",
	        sl_peer_name(target->peer), (double)waited / SL_SECOND, cause);
}
