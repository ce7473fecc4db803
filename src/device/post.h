/* post.h: a work request on its way through a lane's queues. */
#ifndef SL_DEVICE_POST_H
#define SL_DEVICE_POST_H

#include "device/work.h"

enum sl_post_owner {
	SL_POST_VBUF,
	SL_POST_RNDV,
	SL_POST_RMA,
	SL_POST_FLUSH
};

struct sl_post {
	struct sl_list node;
	uint32_t number; /* the lane's `posted` just after it */
	uint32_t length;
	/* 0; -ECANCELED if its connection ended first, when it may have happened wholly, partly or
	 * not at all; or why it was refused. */
	int status;
	uint8_t owner;
	bool was_posted;       /* so it may have taken effect */
	uint32_t first_packet; /* of a transfer: the adapter's packets before it on its lane */
	struct sl_work work;
};

static inline struct sl_post *sl_post_of(struct sl_list *node)
{
	return SL_OWNER(node, struct sl_post, node);
}

#endif
