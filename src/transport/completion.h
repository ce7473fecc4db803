/* completion.h: handing finished requests to the caller. */
#ifndef SL_TRANSPORT_COMPLETION_H
#define SL_TRANSPORT_COMPLETION_H

#include <errno.h>

#include "transport/endpoint.h"

/* A completion that failed, or whose request holds anything. False if it cannot be reported. */
bool sl_report_unusual(sluice_endpoint *endpoint, struct sl_request *request, void *to, bool whole);

/* The queue is not empty. `whole` is a constant. */
SL_INLINE int sl_report(sluice_endpoint *endpoint, uint8_t *to, size_t count, size_t size,
                        bool whole)
{
	struct sl_requests *requests = &endpoint->requests;
	int written = 0;

	while ((size_t)written < count) {
		struct sl_request *request = sl_request_of(requests->finished.next);

		if (sl_likely(!request->traits && !request->done.status)) {
			sl_list_unlink(&request->node);
			memcpy(to, &request->done,
			       whole ? sizeof(request->done) : SLUICE_COMPLETION_BRIEF);
			sl_request_return(requests, request);
		} else if (!sl_report_unusual(endpoint, request, to, whole)) {
			return written ? written : -ENOBUFS;
		}
		written++;
		to += size;
		if (sl_list_empty(&requests->finished))
			break;
	}
	return written;
}

#endif
