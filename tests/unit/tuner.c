/* The choice between the two ways of copying within a node follows whichever is faster. */
#include "unit.h"

#include "rndv/tuner.h"

static struct sl_tuner tuner;
static uint64_t now;

/* Moves 1,000 messages at these costs, and returns how many took the pipeline. */
static unsigned pipelined(size_t length, uint32_t cross_memory, uint32_t pipeline)
{
	unsigned count = 0;

	for (unsigned i = 0; i < 1000; i++) {
		enum sl_node_copy way = sl_tuner_choose(&tuner, length, now);
		uint64_t taken =
			(way == SL_BY_PIPELINE ? pipeline : cross_memory) * length / SL_MIB;

		now += taken;
		count += way == SL_BY_PIPELINE;
		sl_tuner_record(&tuner, length, way, taken, length);
	}
	return count;
}

UNIT_TEST(it_follows_the_faster_way_and_keeps_trying_the_other)
{
	tuner = (struct sl_tuner){ 0 };
	assert_in_range(pipelined(SL_MIB, 60000, 30000), 950, 999);
	assert_in_range(pipelined(SL_MIB, 60000, 180000), 1, 50);
	assert_in_range(pipelined(SL_MIB, 60000, 30000), 300, 999);
	assert_in_range(pipelined(SL_MIB, 60000, 30000), 950, 999);
}

UNIT_TEST(sizes_are_judged_apart)
{
	tuner = (struct sl_tuner){ 0 };
	for (unsigned round = 0; round < 2; round++) {
		assert_in_range(pipelined(32 * SL_KIB, 60000, 30000), 950, 1000);
		assert_in_range(pipelined(64 * SL_MIB, 30000, 60000), 0, 50);
	}
}

UNIT_TEST(one_interruption_does_not_turn_it)
{
	tuner = (struct sl_tuner){ 0 };
	pipelined(SL_MIB, 60000, 30000);
	sl_tuner_record(&tuner, SL_MIB, SL_BY_PIPELINE, 100 * SL_SECOND, SL_MIB);
	assert_in_range(pipelined(SL_MIB, 60000, 30000), 950, 999);
}

UNIT_TEST(page_faults_at_the_start_are_forgotten)
{
	tuner = (struct sl_tuner){ 0 };
	sl_tuner_record(&tuner, SL_MIB, SL_BY_PIPELINE, 3000000, SL_MIB);
	assert_in_range(pipelined(SL_MIB, 60000, 30000), 930, 999);
}

UNIT_TEST(a_size_that_is_seldom_used_gets_no_trial)
{
	tuner = (struct sl_tuner){ 0 };
	for (unsigned i = 0; i < 10; i++) {
		assert_int_equal(sl_tuner_choose(&tuner, SL_MIB, now += SL_SECOND), SL_BY_PIPELINE);
		sl_tuner_record(&tuner, SL_MIB, SL_BY_PIPELINE, 30000, SL_MIB);
	}
}

static uint64_t read_clock(const struct sl_system *system)
{
	(void)system;
	return now;
}

UNIT_TEST(only_unbroken_runs_of_packets_time_the_pipeline)
{
	const struct sl_system system = { .now = read_clock };
	const struct sl_env env = { .system = &system };
	uint32_t event = 0;

	tuner = (struct sl_tuner){ 0 };
	for (unsigned i = 0; i < 1000; i++) {
		bool interrupted = i % 16 == 0;

		now += interrupted ? SL_SECOND : 1000;
		event += 1 + interrupted;
		sl_tuner_packet(&tuner, &env, 64 * SL_MIB, 16 * SL_KIB, event);
	}
	assert_in_range(tuner.classes[SL_COUNT(tuner.classes) - 1].cost[SL_BY_PIPELINE], 64000,
	                64002);
}

/* The same for messages that each arrive alone, in two packets, and take these nanoseconds. */
static unsigned pipelined_alone(uint64_t cross_memory, uint64_t pipeline)
{
	const struct sl_system system = { .now = read_clock };
	const struct sl_env env = { .system = &system };
	const size_t length = 32 * SL_KIB;
	unsigned count = 0;

	tuner = (struct sl_tuner){ 0 };
	for (unsigned i = 0; i < 1000; i++) {
		enum sl_node_copy way = sl_tuner_choose(&tuner, length, now += 10000);

		sl_tuner_begin(&tuner, &env, length, true);
		now += way == SL_BY_PIPELINE ? pipeline : cross_memory;
		if (way == SL_BY_PIPELINE) {
			sl_tuner_packet(&tuner, &env, length, length / 2, 10 * i);
			sl_tuner_packet(&tuner, &env, length, length / 2, 10 * i + 1);
		} else {
			sl_tuner_record(&tuner, length, way, 100, length);
		}
		sl_tuner_end(&tuner, &env, length, way);
		count += way == SL_BY_PIPELINE;
	}
	return count;
}

UNIT_TEST(short_messages_that_come_alone_are_timed_whole)
{
	assert_in_range(pipelined_alone(2000, 4000), 1, 50);
	assert_in_range(pipelined_alone(8000, 4000), 950, 999);
	assert_in_range(pipelined_alone(3500, 4000), 950, 999);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(it_follows_the_faster_way_and_keeps_trying_the_other),
		cmocka_unit_test(sizes_are_judged_apart),
		cmocka_unit_test(one_interruption_does_not_turn_it),
		cmocka_unit_test(only_unbroken_runs_of_packets_time_the_pipeline),
		cmocka_unit_test(short_messages_that_come_alone_are_timed_whole),
		cmocka_unit_test(a_size_that_is_seldom_used_gets_no_trial),
		cmocka_unit_test(page_faults_at_the_start_are_forgotten),
	};

	return UNIT_RUN(tests);
}
