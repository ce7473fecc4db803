/* pt2pt.c: the patterns of osu_latency, osu_bw and osu_bibw, two that touch their
 * buffers, and a ping-pong of a strided type. */
#include <string.h>
#include <time.h>

#include "mpibench.h"

enum {
	DATA_TAG = 100,
	ACK_TAG
};
enum {
	WINDOW = 64,
	COUNTED_TRIPS = 500,
	TOUCHED_WINDOW = 8,
	STRIDED_BYTES = 1 << 20
};

/* OSU's window of 64 up to 4 MiB. Above that it shrinks, to keep one pass short. */
static int window_within(const struct point *point, int most)
{
	const int fits = (int)(((long)most << 22) / point->size);

	return fits > most ? most : fits < 2 ? 2 : fits;
}

static void send_data(const struct point *point)
{
	MPI_Send(point->send, point->size, MPI_CHAR, !point->rank, DATA_TAG, MPI_COMM_WORLD);
}

static void recv_data(const struct point *point)
{
	MPI_Recv(point->recv, point->size, MPI_CHAR, !point->rank, DATA_TAG, MPI_COMM_WORLD,
	         MPI_STATUS_IGNORE);
}

static void start_send(const struct point *point, int index, MPI_Request *request)
{
	MPI_Isend(slot(point->send, point, index), point->size, MPI_CHAR, !point->rank, DATA_TAG,
	          MPI_COMM_WORLD, request);
}

static void start_recv(const struct point *point, int index, MPI_Request *request)
{
	MPI_Irecv(slot(point->recv, point, index), point->size, MPI_CHAR, !point->rank, DATA_TAG,
	          MPI_COMM_WORLD, request);
}

static void acknowledge(const struct point *point)
{
	int ack = 0;

	if (point->rank)
		MPI_Send(&ack, 1, MPI_INT, 0, ACK_TAG, MPI_COMM_WORLD);
	else
		MPI_Recv(&ack, 1, MPI_INT, 1, ACK_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static int latency(const struct point *point, long count)
{
	while (count--) {
		if (!point->rank)
			send_data(point);
		recv_data(point);
		if (point->rank)
			send_data(point);
	}
	return 2;
}

/* Blocks of the point's size, each followed by a gap as long, that add up to a mebibyte. */
static int strided_blocks(const struct point *point)
{
	return (STRIDED_BYTES + point->size - 1) / point->size;
}

static int strided_slots(const struct point *point)
{
	return 2 * strided_blocks(point);
}

static int strided_latency(const struct point *point, long count)
{
	const int unit = point->size % (int)sizeof(double) ? 1 : (int)sizeof(double);
	MPI_Datatype type;

	MPI_Type_vector(strided_blocks(point), point->size / unit, 2 * point->size / unit,
	                unit == 1 ? MPI_CHAR : MPI_DOUBLE, &type);
	MPI_Type_commit(&type);
	for (long turn = 0; turn < 2 * count; turn++) {
		if (turn % 2 == point->rank)
			MPI_Send(point->send, 1, type, !point->rank, DATA_TAG, MPI_COMM_WORLD);
		else
			MPI_Recv(point->recv, 1, type, !point->rank, DATA_TAG, MPI_COMM_WORLD,
			         MPI_STATUS_IGNORE);
	}
	MPI_Type_free(&type);
	return 2;
}

static int bandwidth(const struct point *point, long count)
{
	const int window = window_within(point, WINDOW);
	MPI_Request requests[WINDOW];
	MPI_Status statuses[WINDOW];

	while (count--) {
		for (int i = 0; i < window; i++) {
			if (point->rank)
				start_recv(point, 0, &requests[i]);
			else
				start_send(point, 0, &requests[i]);
		}
		MPI_Waitall(window, requests, statuses);
		acknowledge(point);
	}
	return window;
}

static int two_way_bandwidth(const struct point *point, long count)
{
	const int window = window_within(point, WINDOW);
	MPI_Request requests[2 * WINDOW];
	MPI_Status statuses[2 * WINDOW];

	while (count--) {
		for (int i = 0; i < window; i++)
			start_recv(point, 0, &requests[i]);
		for (int i = 0; i < window; i++)
			start_send(point, 0, &requests[window + i]);
		MPI_Waitall(2 * window, requests, statuses);
	}
	return 2 * window;
}

/* callgrind is told to count inside this alone. The reply has come before it is asked for. */
static __attribute__((noinline)) void counted_call(const struct point *point, bool sending)
{
	if (sending)
		send_data(point);
	else
		recv_data(point);
}

/* The figure is the number of sends, each with a receive, that went through counted_call(). */
static double count_calls(const struct point *point, double seconds)
{
	(void)seconds;
	latency(point, COUNTED_TRIPS);
	if (point->rank)
		latency(point, COUNTED_TRIPS);
	for (int trip = 0; !point->rank && trip < COUNTED_TRIPS; trip++) {
		counted_call(point, true);
		/* valgrind runs one thread at a time, and the peer's others take milliseconds. */
		nanosleep(&(struct timespec){ .tv_nsec = 8000000 }, NULL);
		counted_call(point, false);
	}
	return COUNTED_TRIPS;
}

static void produce(const struct point *point, int index, long stamp)
{
	memset(slot(point->send, point, index), (char)stamp, (size_t)point->size);
}

/* Comparing a buffer with itself, shifted, reads every byte at the C library's speed. */
static void consume(const struct point *point, int index, long stamp)
{
	const char *data = slot(point->recv, point, index);

	if (*data != (char)stamp || memcmp(data, data + 1, (size_t)point->size - 1) != 0)
		fail("a message arrived with the wrong contents");
}

static int touched_latency(const struct point *point, long count)
{
	for (long turn = 0; turn < 2 * count; turn++) {
		if (turn % 2 == point->rank) {
			produce(point, 0, turn);
			send_data(point);
		} else {
			recv_data(point);
			consume(point, 0, turn);
		}
	}
	return 2;
}

/* A buffer in flight cannot be written, so each message of the window has its own. */
static int touched_window(const struct point *point)
{
	return window_within(point, TOUCHED_WINDOW);
}

static int touched_bandwidth(const struct point *point, long count)
{
	const int window = touched_window(point);
	MPI_Request requests[TOUCHED_WINDOW];

	while (count--) {
		for (int i = 0; i < window; i++) {
			if (point->rank) {
				start_recv(point, i, &requests[i]);
			} else {
				produce(point, i, count + i);
				start_send(point, i, &requests[i]);
			}
		}
		for (int i = 0; i < window; i++) {
			MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
			if (point->rank)
				consume(point, i, count + i);
		}
		acknowledge(point);
	}
	return window;
}

const struct test pt2pt_tests[] = {
	{ "latency", MICROSECONDS, .run = latency },
	{ "bandwidth", MEGABYTES_PER_SECOND, .run = bandwidth },
	{ "bibw", MEGABYTES_PER_SECOND, .run = two_way_bandwidth },
	{ "gpu-latency", MICROSECONDS, .run = latency, .gpu = true },
	{ "gpu-bandwidth", MEGABYTES_PER_SECOND, .run = bandwidth, .gpu = true },
	{ "gpu-bibw", MEGABYTES_PER_SECOND, .run = two_way_bandwidth, .gpu = true },
	{ "touched-latency", MICROSECONDS, .run = touched_latency },
	{ "touched-bandwidth", MEGABYTES_PER_SECOND, .run = touched_bandwidth,
	  .slots = touched_window },
	{ "counted", CALLS, .once = count_calls },
	{ "strided", MICROSECONDS, .run = strided_latency, .slots = strided_slots },
	{ .name = NULL },
};
