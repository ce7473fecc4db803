/* What the MPIs rely on in the provider's addresses, queues and probes. */
#include "rig.h"

static char buffer[64];

UNIT_TEST(each_format_writes_its_own_size)
{
	static const size_t words[] = { 0, 1, 3, 5, 6 };

	for (int shape = 2 * FI_CQ_FORMAT_CONTEXT; shape <= 2 * FI_CQ_FORMAT_TAGGED + 1; shape++) {
		const uint64_t expected[] = { (uintptr_t)buffer,
			                      FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA,
			                      6,
			                      (uintptr_t)buffer,
			                      7,
			                      7 };
		uint64_t entry[8] = { 0 };

		open_sides((struct shape){ .format = shape / 2, .two_queues = shape % 2 });
		assert_ok(fi_trecv(sides[1].ep, buffer, sizeof(buffer), NULL, 0, 7, 0, buffer));
		send_tagged("hello", 7);
		assert_int_equal(await(sides[1].rx, entry), 1);
		assert_memory_equal(entry, expected, words[shape / 2] * sizeof(*entry));
		assert_int_equal(entry[words[shape / 2]], 0);
		assert_int_equal(fi_cq_read(sides[1].tx, entry, 1), -FI_EAGAIN);
		close_sides();
	}
}

UNIT_TEST(a_failure_keeps_its_place_in_the_queue)
{
	for (int two_queues = 0; two_queues < 2; two_queues++) {
		struct fi_cq_err_entry failure;
		char small[3][4];

		open_sides((struct shape){ .two_queues = two_queues });
		for (int i = 0; i < 3; i++) {
			assert_ok(fi_trecv(sides[1].ep, small[i], 4, NULL, FI_ADDR_UNSPEC, 1, 0,
			                   small[i]));
			send_tagged(i == 1 ? "too long" : "fit", 1);
		}
		assert_int_equal(fi_cq_readerr(sides[1].rx, &failure, 0), -FI_EAGAIN);
		await_success(sides[1].rx, small[0]);
		failure = await_failure(sides[1].rx, small[1], FI_ETRUNC);
		assert_int_equal(failure.len, 4);
		assert_int_equal(failure.olen, 5);
		assert_int_equal(failure.data, 1);
		await_success(sides[1].rx, small[2]);

		assert_ok(fi_trecv(sides[1].ep, buffer, 1, NULL, 0, 2, 0, buffer));
		assert_ok(fi_cancel(&sides[1].ep->fid, buffer));
		await_failure(sides[1].rx, buffer, FI_ECANCELED);
		close_sides();
	}
}

UNIT_TEST(only_calls_that_ask_complete_on_a_selective_queue)
{
	const struct iovec pieces[] = { { "ab", 2 }, { "cd", 3 } };
	struct fi_msg_tagged msg = { .msg_iov = pieces, .iov_count = 2, .addr = 1, .data = 5 };

	open_sides((struct shape){ .selective = true });
	assert_ok(fi_tsendmsg(sides[0].ep, &msg, 0));
	msg.context = &msg;
	assert_ok(fi_tsendmsg(sides[0].ep, &msg, FI_COMPLETION | FI_REMOTE_CQ_DATA));
	await_success(sides[0].tx, &msg);
	for (int data = 0; data <= 5; data += 5) {
		assert_ok(fi_trecv(sides[1].ep, buffer, sizeof(buffer), NULL, 0, 0, 0, buffer));
		assert_int_equal(await_success(sides[1].rx, buffer).data, data);
		assert_string_equal(buffer, "abcd");
	}
	assert_int_equal(fi_cq_read(sides[0].tx, buffer, 1), -FI_EAGAIN);
	assert_int_equal(fi_cntr_read(sides[0].one_sided), 0);
	close_sides();
}

UNIT_TEST(probes_claim_and_discard)
{
	const struct iovec room = { buffer, sizeof(buffer) };
	struct fi_context context;
	struct fi_msg_tagged msg = { .addr = FI_ADDR_UNSPEC, .tag = 3, .context = &context };

	open_sides((struct shape){ 0 });
	send_tagged("first", 3);
	send_tagged("second", 3);
	send_tagged("the third", 3);
	send_tagged("last", 4);
	assert_ok(fi_trecv(sides[1].ep, buffer, sizeof(buffer), NULL, 0, 4, 0, buffer));
	await_success(sides[1].rx, buffer);

	assert_ok(fi_trecvmsg(sides[1].ep, &msg, FI_PEEK | FI_DISCARD));
	assert_int_equal(await_success(sides[1].rx, &context).len, sizeof("first"));
	assert_ok(fi_trecvmsg(sides[1].ep, &msg, FI_PEEK | FI_CLAIM));
	assert_int_equal(await_success(sides[1].rx, &context).len, sizeof("second"));
	assert_ok(fi_trecvmsg(sides[1].ep, &msg, FI_CLAIM | FI_DISCARD));
	await_success(sides[1].rx, &context);
	assert_ok(fi_trecvmsg(sides[1].ep, &msg, FI_PEEK | FI_CLAIM));
	assert_int_equal(await_success(sides[1].rx, &context).data, 3);
	assert_ok(fi_trecvmsg(sides[1].ep, &msg, FI_PEEK));
	await_failure(sides[1].rx, &context, FI_ENOMSG);

	msg = (struct fi_msg_tagged){ .msg_iov = &room, .iov_count = 1, .context = &context };
	assert_ok(fi_trecvmsg(sides[1].ep, &msg, FI_CLAIM));
	await_success(sides[1].rx, &context);
	assert_string_equal(buffer, "the third");
	assert_int_equal(fi_trecvmsg(sides[1].ep, &msg, FI_CLAIM), -FI_EINVAL);
	assert_int_equal(fi_cntr_read(sides[1].received), 4);
	assert_int_equal(fi_cntr_readerr(sides[1].received), 0);
	close_sides();
}

UNIT_TEST(addresses_keep_their_indices)
{
	char name[FI_NAME_MAX], garbage[FI_NAME_MAX] = { 0 };
	size_t length = sizeof(name);
	fi_addr_t index;

	open_sides((struct shape){ 0 });
	assert_int_equal(fi_av_insert(sides[0].av, garbage, 1, &index, 0, NULL), 0);
	assert_int_equal(index, FI_ADDR_NOTAVAIL);
	for (fi_addr_t expected = 2; expected < 300; expected++) {
		assert_int_equal(fi_av_insert(sides[0].av, sides[1].name, 1, &index, 0, NULL), 1);
		assert_int_equal(index, expected);
	}
	assert_ok(fi_av_lookup(sides[0].av, index, name, &length));
	assert_memory_equal(name, sides[1].name, length);
	assert_ok(fi_av_remove(sides[0].av, &index, 1, 0));
	assert_int_equal(fi_av_lookup(sides[0].av, index, name, &length), -FI_EINVAL);
	assert_int_equal(fi_send(sides[0].ep, "x", 2, NULL, index, NULL), -FI_EINVAL);
	assert_int_equal(fi_send(sides[0].ep, "x", 2, NULL, index + 1, NULL), -FI_EINVAL);
	assert_int_equal(fi_send(sides[0].ep, "x", 2, NULL, FI_ADDR_UNSPEC, NULL), -FI_EINVAL);
	assert_ok(fi_send(sides[0].ep, "y", 2, NULL, index - 1, NULL));
	assert_ok(fi_recv(sides[1].ep, buffer, sizeof(buffer), NULL, 0, buffer));
	await_success(sides[1].rx, buffer);
	assert_string_equal(buffer, "y");
	close_sides();
}

static fi_addr_t insert(const struct side *side)
{
	fi_addr_t index;

	assert_int_equal(fi_av_insert(sides[0].av, side->name, 1, &index, 0, NULL), 1);
	return index;
}

static void expect_at(fi_addr_t index, const struct side *side)
{
	assert_ok(fi_inject(sides[0].ep, "x", 2, index));
	assert_ok(fi_recv(side->ep, buffer, sizeof(buffer), NULL, FI_ADDR_UNSPEC, buffer));
	await_success(side->rx, buffer);
}

UNIT_TEST(the_lowest_free_index_is_reused)
{
	open_sides((struct shape){ 0 });
	for (fi_addr_t index = 2; index < 6; index++)
		assert_int_equal(insert(&sides[1]), index);
	expect_at(4, &sides[1]);
	assert_ok(fi_av_remove(sides[0].av, (fi_addr_t[]){ 4, 2 }, 2, 0));
	assert_int_equal(insert(&sides[0]), 2);
	expect_at(2, &sides[0]);
	assert_int_equal(fi_inject(sides[0].ep, "x", 2, 4), -FI_EINVAL);
	assert_int_equal(insert(&sides[0]), 4);
	assert_int_equal(insert(&sides[1]), 6);
	expect_at(3, &sides[1]);
	expect_at(4, &sides[0]);
	expect_at(6, &sides[1]);
	close_sides();
}

UNIT_TEST(a_multi_receive_buffer_follows_the_option)
{
	const struct iovec room = { buffer, sizeof(buffer) };
	const struct fi_msg msg = { .msg_iov = &room, .iov_count = 1, .context = buffer };
	const size_t least = sizeof(buffer) - 12;
	uint64_t flags = 0;

	open_sides((struct shape){ 0 });
	assert_ok(fi_setopt(&sides[1].ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least,
	                    sizeof(least)));
	assert_ok(fi_recvmsg(sides[1].ep, &msg, FI_MULTI_RECV));
	for (int i = 0; i < 2; i++) {
		assert_false(flags & FI_MULTI_RECV);
		assert_ok(fi_inject(sides[0].ep, "1234567", 8, 1));
		flags = await_success(sides[1].rx, buffer).flags;
	}
	assert_true(flags & FI_MULTI_RECV);
	close_sides();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_format_writes_its_own_size),
		cmocka_unit_test(a_failure_keeps_its_place_in_the_queue),
		cmocka_unit_test(only_calls_that_ask_complete_on_a_selective_queue),
		cmocka_unit_test(probes_claim_and_discard),
		cmocka_unit_test(addresses_keep_their_indices),
		cmocka_unit_test(the_lowest_free_index_is_reused),
		cmocka_unit_test(a_multi_receive_buffer_follows_the_option),
	};

	return UNIT_RUN(tests);
}
