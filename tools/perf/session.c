#include "session.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "../common/tool.h"
#include "control.h"

enum {
	DATA_TAG,
	ACK_TAG,
	ORDER_TAG
};
enum {
	WINDOW = 64,
	WINDOW_BYTES = 256 << 20,
	PAGE = 4096,
	ORDER_WORDS = 4,
	ON_GPU = 1 << 8, /* in an order's pattern, so that an older server refuses it */
	POLLS_PER_CHECK = 1 << 16
};

static int must(int result, const char *what)
{
	if (result < 0)
		sl_die("%s failed: %s", what, strerror(-result));
	return result;
}

static void must_on_gpu(int error, const char *what)
{
	if (error)
		sl_die("%s on the GPU failed with CUDA error %d; check its free memory with "
		       "nvidia-smi",
		       what, error);
}

static double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void sl_session_open(struct sl_session *session, int control)
{
	static const char greeting[16] = "sluice-perf 1";
	char theirs[sizeof(greeting)], address[SLUICE_ADDRESS_SIZE];

	*session = (struct sl_session){ .control = control };
	sl_control_send(control, greeting, sizeof(greeting));
	sl_control_receive(control, theirs, sizeof(theirs));
	if (memcmp(theirs, greeting, sizeof(greeting)) != 0)
		sl_die("the other side is not this version of sluice-perf; check the host and "
		       "--port");
	must(sluice_context_open(NULL, &session->context), "starting Sluice");
	must(sluice_endpoint_open(session->context, NULL, &session->endpoint),
	     "opening an endpoint");
	must(sluice_endpoint_address(session->endpoint, address), "reading the address");
	sl_control_send(control, address, sizeof(address));
	sl_control_receive(control, address, sizeof(address));
	must(sluice_peer_add(session->endpoint, address, &session->peer), "adding the peer");
}

static int advance(struct sl_session *session)
{
	struct sluice_completion done[16];
	const int count = must(sluice_poll(session->endpoint, done, SL_LENGTH(done), sizeof(*done)),
	                       "a poll");

	for (int i = 0; i < count; i++) {
		const bool received = done[i].flags & SLUICE_RECV;

		must(done[i].status, received ? "a receive" : "a send");
		if (received && done[i].tag == DATA_TAG && done[i].length != session->order.size)
			sl_die("%zu bytes arrived in place of %u", done[i].length,
			       session->order.size);
	}
	session->pending -= (unsigned)count;
	return count;
}

static void complete_all(struct sl_session *session)
{
	for (unsigned idle = 0; session->pending;)
		if (!advance(session) && ++idle % POLLS_PER_CHECK == 0)
			sl_control_check(session->control);
}

static uint32_t flags_for(const struct sl_session *session, uint64_t tag)
{
	return tag == DATA_TAG && session->order.on_gpu ? SLUICE_GPU : 0;
}

static void post_send(struct sl_session *session, const void *data, size_t size, uint64_t tag)
{
	const uint32_t flags = flags_for(session, tag);

	if (size <= SLUICE_INJECT_MAX &&
	    !sluice_inject(session->endpoint, session->peer, data, size, tag, 0, flags))
		return;
	must(sluice_send(session->endpoint, session->peer, data, size, tag, 0, flags, NULL),
	     "a send");
	session->pending++;
}

static void post_recv(struct sl_session *session, void *data, size_t size, uint64_t tag)
{
	must(sluice_recv(session->endpoint, session->peer, data, size, tag, 0,
	                 flags_for(session, tag), NULL),
	     "a receive");
	session->pending++;
}

/* Unchecked messages all share one buffer, as in the OSU benchmarks. */
static size_t offset_of(const struct sl_session *session, unsigned slot)
{
	return session->order.check ? (size_t)slot * session->order.size : 0;
}

/* Differs from message to message, and repeats at no distance that a transport would use. */
static unsigned char expected_byte(uint64_t message, size_t offset)
{
	return (unsigned char)((message * 0x9e3779b1U + offset) * 0x9e3779b97f4a7c15U >> 56);
}

static void copy_with_gpu(struct sl_session *session, void *to, const void *from, size_t size)
{
	must_on_gpu(session->cuda.copy(to, from, size), "a copy");
	must_on_gpu(session->cuda.finish(), "a copy");
}

static void send_data(struct sl_session *session, unsigned slot)
{
	unsigned char *data = session->outgoing + offset_of(session, slot);

	if (session->order.check) {
		for (size_t i = 0; i < session->order.size; i++)
			data[i] = expected_byte(session->sent, i);
		session->sent++;
	}
	if (session->order.on_gpu) {
		unsigned char *on_gpu =
			(unsigned char *)session->gpu_outgoing + offset_of(session, slot);

		if (session->order.check)
			copy_with_gpu(session, on_gpu, data, session->order.size);
		data = on_gpu;
	}
	post_send(session, data, session->order.size, DATA_TAG);
}

static void receive_data(struct sl_session *session, unsigned slots)
{
	const uint32_t size = session->order.size;
	unsigned char *buffer = session->order.on_gpu ? session->gpu_incoming : session->incoming;

	for (unsigned slot = 0; slot < slots; slot++)
		post_recv(session, buffer + offset_of(session, slot), size, DATA_TAG);
	complete_all(session);
	if (session->order.on_gpu && session->order.check)
		copy_with_gpu(session, session->incoming, buffer, (size_t)slots * size);
	for (unsigned slot = 0; session->order.check && slot < slots; slot++, session->received++) {
		const unsigned char *data = session->incoming + offset_of(session, slot);

		for (size_t i = 0; i < size; i++)
			if (data[i] != expected_byte(session->received, i))
				sl_die("wrong data at byte %zu of a %u-byte message", i, size);
	}
}

/* Reading the clock just after a send hides its cost in the wait for the answer. */
static void ping(struct sl_session *session, float *trips)
{
	double last = 0;

	for (uint32_t trip = 0; trip <= session->order.count; trip++) {
		double now;

		send_data(session, 0);
		now = seconds();
		if (trip)
			trips[trip - 1] = (float)(now - last);
		last = now;
		receive_data(session, 1);
	}
}

static void pong(struct sl_session *session)
{
	for (uint32_t trip = 0; trip <= session->order.count; trip++) {
		receive_data(session, 1);
		send_data(session, 0);
	}
}

unsigned sl_stream_window(const struct sl_order *order)
{
	const unsigned fits = order->size ? WINDOW_BYTES / order->size : WINDOW;

	return fits > WINDOW ? WINDOW : fits ? fits : 1;
}

static void stream(struct sl_session *session, bool sending)
{
	const unsigned window = sl_stream_window(&session->order);

	for (uint32_t pass = 0; pass < session->order.count; pass++) {
		if (!sending) {
			receive_data(session, window);
			post_send(session, NULL, 0, ACK_TAG);
			continue;
		}
		for (unsigned slot = 0; slot < window; slot++)
			send_data(session, slot);
		post_recv(session, NULL, 0, ACK_TAG);
		complete_all(session);
	}
}

static void renew_buffer(unsigned char **buffer, size_t size)
{
	free(*buffer);
	*buffer = memset(sl_must(aligned_alloc(PAGE, size)), 1, size);
}

static void renew_on_gpu(struct sl_session *session, void **buffer, size_t size)
{
	const char *no_gpu =
		session->cuda.allocate ? NULL : sl_cuda_open(&session->cuda, session->gpu_index);

	if (no_gpu)
		sl_die("--memory cuda needs a GPU, but %s", no_gpu);
	if (*buffer)
		session->cuda.release(*buffer);
	must_on_gpu(session->cuda.allocate(buffer, size), "allocating a buffer");
}

static void adopt(struct sl_session *session, const struct sl_order *order)
{
	const unsigned slots = order->pattern == SL_STREAM ? sl_stream_window(order) : 1;
	size_t needed;

	session->order = *order;
	needed = ((offset_of(session, slots - 1) + order->size) / PAGE + 1) * PAGE;
	if (needed <= session->capacity && (!order->on_gpu || session->gpu_incoming))
		return;
	renew_buffer(&session->outgoing, needed);
	renew_buffer(&session->incoming, needed);
	if (order->on_gpu || session->gpu_incoming) {
		renew_on_gpu(session, &session->gpu_outgoing, needed);
		renew_on_gpu(session, &session->gpu_incoming, needed);
	}
	session->capacity = needed;
}

/* Orders travel through Sluice, since a side that slept on the socket would advance nothing. */
static void give_order(struct sl_session *session, const struct sl_order *order)
{
	const uint32_t wire[ORDER_WORDS] = { htonl(order->pattern | (order->on_gpu ? ON_GPU : 0)),
		                             htonl(order->size), htonl(order->count),
		                             htonl(order->check) };

	adopt(session, order);
	post_send(session, wire, sizeof(wire), ORDER_TAG);
	post_recv(session, NULL, 0, ACK_TAG);
	complete_all(session);
}

double sl_session_run(struct sl_session *session, const struct sl_order *order, float *trips)
{
	double start;

	give_order(session, order);
	start = seconds();
	if (order->pattern == SL_PING_PONG)
		ping(session, trips);
	else
		stream(session, true);
	return seconds() - start;
}

static void release(struct sl_session *session)
{
	char nothing;

	must(sluice_endpoint_close(session->endpoint), "closing the endpoint");
	must(sluice_context_close(session->context), "stopping Sluice");
	free(session->outgoing);
	free(session->incoming);
	/* A hang-up before the other side is this far would look like a failure to it. */
	sl_control_send(session->control, "", 1);
	sl_control_receive(session->control, &nothing, 1);
	close(session->control);
}

void sl_session_close(struct sl_session *session)
{
	give_order(session, &(struct sl_order){ .pattern = SL_GOODBYE });
	release(session);
}

void sl_session_serve(struct sl_session *session)
{
	struct sl_order order;

	do {
		uint32_t wire[ORDER_WORDS] = { UINT32_MAX };

		post_recv(session, wire, sizeof(wire), ORDER_TAG);
		complete_all(session);
		order = (struct sl_order){ ntohl(wire[0]) & ~(uint32_t)ON_GPU, ntohl(wire[1]),
			                   ntohl(wire[2]), ntohl(wire[3]),
			                   ntohl(wire[0]) & ON_GPU };
		if (order.pattern > SL_GOODBYE || order.size > SL_PERF_SIZE_MAX)
			sl_die("the client asked for a test that this sluice-perf does not have");
		adopt(session, &order);
		post_send(session, NULL, 0, ACK_TAG);
		if (order.pattern == SL_PING_PONG)
			pong(session);
		else if (order.pattern == SL_STREAM)
			stream(session, false);
	} while (order.pattern != SL_GOODBYE);
	release(session);
}
