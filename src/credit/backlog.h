/* backlog.h: the requests that wait for credits, by reference and in order. No I/O.
 *
 * A receiver can throttle a sender. Withholding credits would also stop the packets that finish the
 * messages already started, so a throttled sender parks its new messages, and all else flows on.
 */
#ifndef SL_CREDIT_BACKLOG_H
#define SL_CREDIT_BACKLOG_H

#include "request/request.h"

struct sl_backlog {
	struct sl_list queue; /* nothing but a credit update overtakes it */
	struct sl_list parked;
	uint32_t throttle; /* the highest word of SL_MESSAGE_THROTTLE */
};

SL_INLINE bool sl_backlog_empty(const struct sl_backlog *backlog)
{
	return sl_list_empty(&backlog->queue);
}

SL_INLINE bool sl_backlog_throttled(const struct sl_backlog *backlog)
{
	return backlog->throttle % 2;
}

/* Goes ahead of the queue, but not between the parts of a message. */
void sl_backlog_push_front(struct sl_backlog *backlog, struct sl_request *request);
SL_COLD void sl_backlog_park(struct sl_backlog *backlog, bool injects_pass);
void sl_backlog_unpark(struct sl_backlog *backlog);
void sl_backlog_throttle(struct sl_backlog *backlog, uint32_t word);
/* Lets go of every request; returns whether there were any. */
bool sl_backlog_drop(struct sl_backlog *backlog);

/* The request whose turn it is, or NULL. */
SL_INLINE struct sl_request *sl_backlog_next(struct sl_backlog *backlog, bool injects_pass)
{
	if (sl_unlikely(sl_backlog_throttled(backlog)))
		sl_backlog_park(backlog, injects_pass);
	return sl_backlog_empty(backlog) ? NULL : sl_request_of(backlog->queue.next);
}

#endif
