/* session.h: one side of a measurement, and the two patterns that it can run. */
#ifndef SL_PERF_SESSION_H
#define SL_PERF_SESSION_H

#include <stdbool.h>

#include <sluice.h>

#include "cuda.h"

#define SL_PERF_SIZE_MAX (UINT32_C(1) << 30)

enum sl_pattern {
	SL_PING_PONG,
	SL_STREAM,
	SL_GOODBYE
};

/* What both sides run next. */
struct sl_order {
	uint32_t pattern, size, count, check;
	bool on_gpu;
};

struct sl_session {
	int control;
	sluice_context *context;
	sluice_endpoint *endpoint;
	sluice_peer peer;
	struct sl_order order;
	unsigned pending; /* operations that have yet to complete */
	unsigned char *outgoing, *incoming;
	size_t capacity;
	struct sl_cuda cuda;
	int gpu_index;
	void *gpu_outgoing, *gpu_incoming; /* the two above then serve only the checks */
	uint64_t sent, received;           /* checked messages, which differ by their number */
};

void sl_session_open(struct sl_session *session, int control);

/* The server: runs the client's orders until it says goodbye, then closes the session. */
void sl_session_serve(struct sl_session *session);

/* The client: has both sides run an order, and returns its seconds. A ping-pong also writes the
 * seconds of each of its `count` round trips. */
double sl_session_run(struct sl_session *session, const struct sl_order *order, float *trips);
void sl_session_close(struct sl_session *session);

/* The messages in one pass of a stream. */
unsigned sl_stream_window(const struct sl_order *order);

#endif
