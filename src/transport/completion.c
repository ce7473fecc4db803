#include "transport/completion.h"

#include "transport/deliver.h"

SL_NOINLINE bool sl_report_unusual(sluice_endpoint *endpoint, struct sl_request *request, void *to,
                                   bool whole)
{
	if (request->done.status && !whole)
		return false;
	sl_list_unlink(&request->node);
	if (request->done.status)
		sl_loss_reported(endpoint, &request->done);
	if (request->traits & SL_TRAIT_CHILD)
		sl_multi_recv_reported(endpoint, request);
	memcpy(to, &request->done, whole ? sizeof(request->done) : SLUICE_COMPLETION_BRIEF);
	sl_request_free(&endpoint->requests, request);
	return true;
}

int sluice_post_completion(sluice_endpoint *endpoint, const struct sluice_completion *completion,
                           size_t size)
{
	struct sl_request *request;
	bool fast;

	if (!completion || size < SLUICE_COMPLETION_BRIEF)
		return -EINVAL;
	fast = sl_enter(endpoint);
	request = sl_request_new(&endpoint->requests);
	if (request) {
		request->done = (struct sluice_completion){ 0 };
		memcpy(&request->done, completion, SL_MIN(size, sizeof(request->done)));
		sl_request_queue(&endpoint->requests, request);
	}
	sl_leave(endpoint, fast);
	return request ? 0 : -ENOMEM;
}
