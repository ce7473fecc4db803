/* Credit arithmetic across its wrap, with acks that come late and out of order. */
#include "unit.h"

#include "credit/credit.h"

#define IN_FLIGHT 64

struct pipe {
	struct sl_credits sender, receiver;
	bool by_ring[IN_FLIGHT]; /* by sequence number */
	union sl_counts updates[IN_FLIGHT];
	unsigned update_count;
};

static bool try_send(struct pipe *pipe, bool by_ring)
{
	struct sl_credits *sender = &pipe->sender;

	if (by_ring ? !sl_credits_have_slot(sender) : !sl_credits_have_credit(sender))
		return false;
	pipe->by_ring[sl_counts_sequence(sender->spent) % IN_FLIGHT] = by_ring;
	++*(by_ring ? &sender->spent.slots : &sender->spent.credits);
	return true;
}

static bool try_consume(struct pipe *pipe)
{
	struct sl_credits *receiver = &pipe->receiver;
	uint16_t sequence = sl_counts_sequence(receiver->consumed);

	if (!sl_sequence_before(sequence, sl_counts_sequence(pipe->sender.spent)) ||
	    pipe->update_count == IN_FLIGHT)
		return false;
	if (pipe->by_ring[sequence % IN_FLIGHT] ? sl_credits_consume_slot(receiver)
	                                        : sl_credits_consume_credit(receiver))
		pipe->updates[pipe->update_count++] = sl_credits_report(receiver);
	return true;
}

static bool try_update(struct pipe *pipe, uint64_t choice)
{
	uint16_t before = sl_counts_sequence(pipe->sender.returned);
	union sl_counts *update;

	if (!pipe->update_count)
		return false;
	update = &pipe->updates[choice % pipe->update_count];
	assert_true(sl_credits_return(&pipe->sender, *update));
	assert_int_equal(sl_counts_sequence(pipe->sender.returned),
	                 sl_sequence_before(sl_counts_sequence(*update), before)
	                         ? before
	                         : sl_counts_sequence(*update));
	assert_false(sl_sequence_before(sl_counts_sequence(pipe->sender.returned), before));
	*update = pipe->updates[--pipe->update_count];
	return true;
}

static void stream(uint16_t credits, uint16_t slots)
{
	struct pipe pipe = { 0 };
	uint64_t seed = credits * 100U + slots;

	sl_credits_init(&pipe.sender);
	sl_credits_init(&pipe.receiver);
	pipe.sender.limit = (union sl_counts){ .credits = credits, .slots = slots };
	pipe.receiver.threshold.credits = sl_credits_threshold(credits);
	pipe.receiver.threshold.slots = sl_credits_threshold(slots);
	for (unsigned sent = 0; sent < 150000;) {
		uint64_t choice = unit_random(&seed) >> 8;
		bool by_ring = choice & 4 && slots;

		if (choice % 4 == 0)
			try_consume(&pipe);
		else if (choice % 4 == 1)
			try_update(&pipe, choice >> 8);
		else if (try_send(&pipe, by_ring))
			sent++;
		else /* A sender that has run out always has something on its way. */
			assert_true(try_consume(&pipe) || try_update(&pipe, choice >> 8));
		assert_in_range(
			(uint16_t)(pipe.sender.spent.credits - pipe.receiver.consumed.credits), 0,
			credits);
		assert_in_range((uint16_t)(pipe.sender.spent.slots - pipe.receiver.consumed.slots),
		                0, slots);
	}
}

UNIT_TEST(streams_never_stall_or_overrun)
{
	stream(2, 0);
	stream(2, 1);
	stream(3, 2);
	stream(32, 16);
}

UNIT_TEST(credits_that_were_never_spent_are_impossible)
{
	union sl_counts ack = SL_COUNTS_START;
	struct sl_credits credits;

	sl_credits_init(&credits);
	credits.spent.credits += 10;
	ack.credits += 11;
	assert_false(sl_credits_return(&credits, ack));
	ack.credits--;
	ack.slots++;
	assert_false(sl_credits_return(&credits, ack));
	assert_false(sl_credits_all_returned(&credits));
	ack.slots--;
	assert_true(sl_credits_return(&credits, ack));
	assert_true(sl_credits_all_returned(&credits));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(streams_never_stall_or_overrun),
		cmocka_unit_test(credits_that_were_never_spent_are_impossible),
	};

	return UNIT_RUN(tests);
}
