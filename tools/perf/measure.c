#include "measure.h"

#include <stdio.h>
#include <stdlib.h>

#include "../common/tool.h"

enum {
	MOST_PASSES = 1 << 21
};

/* Warms up with longer and longer runs. The last one fills the time, and is the one that counts. */
static double fill_time(struct sl_session *session, struct sl_order *order, double budget,
                        float *trips)
{
	double best_pace;

	order->count = 1;
	best_pace = sl_session_run(session, order, trips);
	for (;;) {
		const double taken = sl_session_run(session, order, trips);
		double wanted = 4.0 * order->count;

		if (taken / order->count < best_pace)
			best_pace = taken / order->count;
		if (order->count * best_pace > budget / 2 || order->count == MOST_PASSES)
			return taken;
		if (order->count * best_pace > budget / 32)
			wanted = budget / best_pace + 1;
		order->count = wanted < MOST_PASSES ? (uint32_t)wanted : MOST_PASSES;
	}
}

static int compare_floats(const void *a, const void *b)
{
	const float x = *(const float *)a, y = *(const float *)b;

	return (x > y) - (x < y);
}

static void measure_latency(struct sl_session *session, const struct sl_plan *plan)
{
	static const double quantiles[] = { 0, 0.5, 0.9, 0.99, 0.999, 1 };
	const double one_way_us = 1e6 / 2;
	float *trips = sl_must(calloc(MOST_PASSES, sizeof(*trips)));

	printf("Latency, one way (us)\n%10s %9s %9s %9s %9s %9s %9s %9s %9s\n", "bytes", "trips",
	       "mean", "min", "50%", "90%", "99%", "99.9%", "max");
	for (unsigned i = 0; i < plan->size_count; i++) {
		struct sl_order order = { SL_PING_PONG, plan->sizes[i], .check = plan->check,
			                  .on_gpu = plan->on_gpu };
		double sum = 0;

		fill_time(session, &order, plan->seconds, trips);
		qsort(trips, order.count, sizeof(*trips), compare_floats);
		for (uint32_t trip = 0; trip < order.count; trip++)
			sum += trips[trip];
		printf("%10u %9u %9.3f", order.size, order.count, sum / order.count * one_way_us);
		for (size_t q = 0; q < SL_LENGTH(quantiles); q++)
			printf(" %9.3f",
			       trips[(size_t)(quantiles[q] * (order.count - 1))] * one_way_us);
		putchar('\n');
	}
	free(trips);
}

static void measure_stream(struct sl_session *session, const struct sl_plan *plan)
{
	printf("Bandwidth and message rate\n%10s %12s %12s %12s\n", "bytes", "messages", "MB/s",
	       "messages/s");
	for (unsigned i = 0; i < plan->size_count; i++) {
		struct sl_order order = { SL_STREAM, plan->sizes[i], .check = plan->check,
			                  .on_gpu = plan->on_gpu };
		const double taken = fill_time(session, &order, plan->seconds, NULL);
		const double messages = (double)order.count * sl_stream_window(&order);

		printf("%10u %12.0f %12.2f %12.0f\n", order.size, messages,
		       messages * order.size / taken / 1e6, messages / taken);
	}
}

static double statistic(const struct sl_session *session, const char *name)
{
	uint64_t value = 0;

	sluice_statistic(session->endpoint, name, &value);
	return (double)value;
}

static void print_devices(const struct sl_session *session)
{
	static const char *const names[] = { "shared memory", "TCP", "RDMA" };
	const double all = statistic(session, "bytes_sent");
	double bytes[] = { statistic(session, "bytes_sent.shm"),
		           statistic(session, "bytes_sent.tcp"), 0 };
	const char *before = "\nCarried by: ";

	bytes[2] = all - bytes[0] - bytes[1];
	for (size_t i = 0; i < SL_LENGTH(names); i++) {
		if (bytes[i] > 0) {
			printf("%s%s %.1f%%", before, names[i], 100 * bytes[i] / all);
			before = ", ";
		}
	}
	putchar('\n');
}

void sl_measure(struct sl_session *session, const struct sl_plan *plan)
{
	/* A first run connects, and shows the peer to be busy enough for a ring. */
	struct sl_order warm_up = { SL_PING_PONG, 8, .count = 100 };
	float trips[100];

	sl_session_run(session, &warm_up, trips);
	if (plan->latency)
		measure_latency(session, plan);
	if (plan->latency && plan->stream)
		putchar('\n');
	if (plan->stream)
		measure_stream(session, plan);
	print_devices(session);
}
