#include "rndv/tuner.h"

/* More than one, since the first finds the CPU caches as the other protocol left them. */
#define TRIAL_LENGTH 3
/* A trial touches fresh buffers, which a size that is seldom used would never repay. */
#define MESSAGES_BEFORE_TRIALS 16
/* Trials back off until they take about one part in this many of the time. After a switch they
 * start more often, since the loser may only have paid for its first use of the buffers. */
#define TRIAL_SHARE 64
#define FIRST_TRIAL_SHARE 8
#define LEAST_TRIAL_PERIOD (4 * SL_MILLISECOND)
/* The pipeline is timed over this much, so that the clock is read rarely. */
#define RUN_BYTES (96 * SL_KIB)
/* The end of a size class, so that the two ways are always timed alike. */
#define TIMED_WHOLE_BELOW (256 * SL_KIB)

static struct sl_tuner_class *class_of(struct sl_tuner *tuner, size_t length)
{
	size_t at = 0;

	while (at + 1 < SL_COUNT(tuner->classes) && length >= 64 * SL_KIB << 2 * at)
		at++;
	return &tuner->classes[at];
}

struct sl_tuner *sl_tuner_new(const struct sl_env *env, enum sl_node_copy guess)
{
	struct sl_tuner *tuner = sl_zalloc(env, sizeof(*tuner));

	for (size_t i = 0; tuner && i < SL_COUNT(tuner->classes); i++)
		tuner->classes[i].favourite = (uint8_t)guess;
	return tuner;
}

static uint64_t duration(size_t length, uint32_t cost)
{
	return length / SL_KIB * cost / SL_KIB;
}

enum sl_node_copy sl_tuner_choose(struct sl_tuner *tuner, size_t length, uint64_t now)
{
	struct sl_tuner_class *sized = class_of(tuner, length);
	enum sl_node_copy other = !sized->favourite;

	if (sized->messages < MESSAGES_BEFORE_TRIALS) {
		sized->messages++;
	} else if (sized->cost[other] && sized->cost[other] < sized->cost[sized->favourite]) {
		sized->favourite = (uint8_t)other;
		sized->trial_left = 0;
		sized->period =
			duration(length, sized->cost[other]) * TRIAL_LENGTH * FIRST_TRIAL_SHARE;
		sized->trial_at = now + sized->period;
	} else if (!sized->trial_left && now >= sized->trial_at && sized->cost[sized->favourite]) {
		uint64_t each = duration(length, SL_MAX(sized->cost[0], sized->cost[1]));

		sized->period =
			SL_MIN(2 * sized->period + LEAST_TRIAL_PERIOD / 4,
		               SL_MAX(each * TRIAL_LENGTH * TRIAL_SHARE, LEAST_TRIAL_PERIOD));
		sized->trial_at = now + sized->period;
		sized->trial_left = TRIAL_LENGTH;
		sized->cost[other] = 0;
	}
	if (!sized->trial_left)
		return sized->favourite;
	sized->trial_left--;
	return other;
}

/* A running mean that falls quickly and rises slowly, so that one interruption cannot spoil it. */
void sl_tuner_record(struct sl_tuner *tuner, size_t length, enum sl_node_copy way,
                     uint64_t nanoseconds, size_t bytes)
{
	uint32_t cost =
		(uint32_t)SL_MIN(nanoseconds * SL_MIB / SL_MAX(bytes, 1), UINT32_MAX / 2) + 1;
	uint32_t *known = &class_of(tuner, length)->cost[way];

	if (tuner->lone_start)
		return;
	if (!*known || cost < *known / 2)
		*known = cost;
	else if (cost < *known)
		*known -= (*known - cost) / 2;
	else
		*known =
			(uint32_t)((7 * (uint64_t)*known + SL_MIN(cost, 2 * (uint64_t)*known)) / 8);
}

void sl_tuner_begin(struct sl_tuner *tuner, const struct sl_env *env, size_t length, bool alone)
{
	tuner->lone_start = alone && length < TIMED_WHOLE_BELOW ? sl_now(env) : 0;
}

void sl_tuner_end(struct sl_tuner *tuner, const struct sl_env *env, size_t length,
                  enum sl_node_copy way)
{
	uint64_t taken;

	if (!tuner->lone_start)
		return;
	taken = sl_now(env) - tuner->lone_start;
	tuner->lone_start = 0;
	/* This leaves each buffer partly in the other core's cache, and the caller pays for that.
	 */
	if (way == SL_BY_CROSS_MEMORY)
		taken += taken / 2;
	sl_tuner_record(tuner, length, way, taken, length);
}

void sl_tuner_packet(struct sl_tuner *tuner, const struct sl_env *env, size_t length,
                     uint32_t bytes, uint32_t event)
{
	bool unbroken = event == tuner->next_event && tuner->run_start;
	uint64_t now;

	if (tuner->lone_start)
		return;
	tuner->next_event = event + 1;
	tuner->run_bytes += bytes;
	if (unbroken && tuner->run_bytes < RUN_BYTES)
		return;
	now = sl_now(env);
	if (unbroken)
		sl_tuner_record(tuner, length, SL_BY_PIPELINE, now - tuner->run_start,
		                tuner->run_bytes);
	tuner->run_start = now;
	tuner->run_bytes = 0;
}
