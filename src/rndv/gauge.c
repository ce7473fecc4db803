#include "rndv/gauge.h"

/* The first transfer of a trial finds the caches as the other way left them. */
#define TRIAL_LENGTH 3
/* Trials are far enough apart to take about one part in this many of the time. */
#define TRIAL_SHARE 64
#define LEAST_TRIAL_PERIOD (4 * SL_MILLISECOND)

static struct sl_gauge *gauge_for(struct sl_peer *peer, size_t length)
{
	size_t class = 0;

	while (class + 1 < SL_COUNT(peer->gauges) && length >= 64 * SL_KIB << 2 * class)
		class ++;
	return &peer->gauges[class];
}

uint32_t sl_gauge_cost(uint64_t nanoseconds, size_t bytes)
{
	return (uint32_t)SL_MIN(nanoseconds * SL_MIB / SL_MAX(bytes, 1), UINT32_MAX / 2) + 1;
}

enum sl_node_copy sl_gauge_choose(struct sl_peer *peer, size_t length, uint64_t now)
{
	struct sl_gauge *gauge = gauge_for(peer, length);
	enum sl_node_copy other = !gauge->favourite;

	if (gauge->cost[other] && gauge->cost[other] < gauge->cost[gauge->favourite]) {
		gauge->favourite = (uint8_t)other;
		gauge->trial_left = 0;
	} else if (!gauge->trial_left && now >= gauge->trial_at && gauge->cost[gauge->favourite]) {
		uint64_t each = length / SL_KIB * SL_MAX(gauge->cost[0], gauge->cost[1]) / SL_KIB;

		gauge->trial_at =
			now + SL_MAX(each * TRIAL_LENGTH * TRIAL_SHARE, LEAST_TRIAL_PERIOD);

		gauge->trial_left = TRIAL_LENGTH;
		gauge->cost[other] = 0;
	}
	if (!gauge->trial_left)
		return gauge->favourite;
	gauge->trial_left--;
	return other;
}

/* A running mean that follows good news quickly, and that one interruption cannot spoil. */
void sl_gauge_record(struct sl_peer *peer, size_t length, enum sl_node_copy way, uint32_t cost)
{
	struct sl_gauge *gauge = gauge_for(peer, length);
	uint32_t *known = &gauge->cost[way];

	if (!*known || cost < *known / 2)
		*known = cost;
	else if (cost < *known)
		*known -= (*known - cost) / 2;
	else
		*known =
			(uint32_t)((7 * (uint64_t)*known + SL_MIN(cost, 2 * (uint64_t)*known)) / 8);
}
