#include "credit/backlog.h"

static bool has_started(const struct sl_request *request)
{
	return request->out.type == SL_MESSAGE_EAGER && request->offset;
}

void sl_backlog_push_front(struct sl_backlog *backlog, struct sl_request *request)
{
	struct sl_list *before = backlog->queue.next;

	if (!sl_backlog_empty(backlog) && has_started(sl_request_of(before)))
		before = before->next;
	request->state = SL_REQUEST_QUEUED;
	sl_list_append(before, &request->node);
}

void sl_backlog_park(struct sl_backlog *backlog, bool injects_pass)
{
	while (!sl_backlog_empty(backlog)) {
		const struct sl_request *request = sl_request_of(backlog->queue.next);

		if (has_started(request) ||
		    (request->out.type != SL_MESSAGE_EAGER && request->out.type != SL_MESSAGE_RTS))
			return;
		if (injects_pass && request->traits & SL_TRAIT_INJECT &&
		    sl_list_empty(&backlog->parked))
			return;
		sl_list_append(&backlog->parked, sl_list_pop(&backlog->queue));
	}
}

void sl_backlog_unpark(struct sl_backlog *backlog)
{
	sl_list_splice(&backlog->parked, &backlog->queue);
	sl_list_splice(&backlog->queue, &backlog->parked);
}

/* A later word may have gone ahead of an earlier one. */
void sl_backlog_throttle(struct sl_backlog *backlog, uint32_t word)
{
	if ((int32_t)(word - backlog->throttle) > 0)
		backlog->throttle = word;
	if (!sl_backlog_throttled(backlog))
		sl_backlog_unpark(backlog);
}

bool sl_backlog_drop(struct sl_backlog *backlog)
{
	bool any = false;

	sl_backlog_unpark(backlog);
	while (sl_list_pop(&backlog->queue))
		any = true;
	return any;
}
