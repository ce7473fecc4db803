/* Checks the interval tree against a plain list, and that it stays shallow. */
#include "unit.h"

#include "memory/interval_tree.h"

static struct sl_interval nodes[4096];

static bool covers(const struct sl_interval *range, const struct sl_interval *query)
{
	return range->start <= query->start && range->end >= query->end &&
	       (range->rights & query->rights) == query->rights;
}

static struct sl_interval random_range(uint64_t *seed)
{
	uintptr_t start = unit_random(seed) % 2000;

	return (struct sl_interval){ .start = start,
		                     .end = start + 1 + unit_random(seed) % 40,
		                     .rights = unit_random(seed) % 4 };
}

UNIT_TEST(searches_agree_with_a_list)
{
	struct sl_interval_tree ranges = { 0 };
	bool present[200] = { 0 };
	uint64_t seed = 1;

	for (int step = 0; step < 50000; step++) {
		size_t chosen = unit_random(&seed) % SL_COUNT(present);
		struct sl_interval query = random_range(&seed), *found;
		bool covered = false, overlapped = false;

		present[chosen] = !present[chosen];
		if (present[chosen]) {
			nodes[chosen] = random_range(&seed);
			sl_interval_insert(&ranges, &nodes[chosen]);
		} else {
			sl_interval_remove(&ranges, &nodes[chosen]);
		}
		for (size_t i = 0; i < SL_COUNT(present); i++) {
			covered |= present[i] && covers(&nodes[i], &query);
			overlapped |= present[i] && nodes[i].start < query.end &&
			              query.start < nodes[i].end;
		}
		found = sl_interval_covering(&ranges, query.start, query.end, query.rights);
		assert_true(found ? present[found - nodes] && covers(found, &query) : !covered);
		found = sl_interval_overlapping(&ranges, query.start, query.end);
		assert_int_equal(found != NULL, overlapped);
		assert_true(!found || (found->start < query.end && query.start < found->end));
	}
}

UNIT_TEST(rising_addresses_make_no_chain)
{
	struct sl_interval_tree ranges = { 0 };

	for (size_t i = 0; i < SL_COUNT(nodes); i++) {
		nodes[i] = (struct sl_interval){ .start = i, .end = i + 1 };
		sl_interval_insert(&ranges, &nodes[i]);
	}
	for (size_t i = 0; i < SL_COUNT(nodes); i++) {
		unsigned depth = 0;

		for (const struct sl_interval *node = &nodes[i]; node; node = node->parent)
			depth++;
		assert_in_range(depth, 1, 40);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(searches_agree_with_a_list),
		cmocka_unit_test(rising_addresses_make_no_chain),
	};

	return UNIT_RUN(tests);
}
