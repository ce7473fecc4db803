/* Directed runs: progress groups, shortages of memory, and floods. */
#include "pair.h"

static void group_member_advances(const char *idle)
{
	struct sluice_endpoint_attr attr = { .size = sizeof(attr) };
	static char out[LARGE], in[LARGE];
	sluice_endpoint *helper;
	uint64_t received = 0;

	begin(UNIT_SETTINGS("RNDV=copy", idle));
	attr.group = enter(0);
	assert_int_equal(sluice_endpoint_open(ranks[0].context, &attr, &helper), 0);
	memset(out, idle[6], LARGE);
	assert_int_equal(sluice_recv(enter(0), peers[0], in, LARGE, 1, 0, 0, NULL), 0);
	for (unsigned round = 0; !received; round++) {
		/* The helper is long idle by then. */
		if (round == 40)
			assert_int_equal(sluice_send(enter(1), peers[1], out, LARGE, 1, 0, 0, NULL),
			                 0);
		sluice_poll(enter(1), NULL, 0, FULL);
		enter(0);
		for (unsigned polls = 0; polls < 300; polls++)
			assert_int_equal(sluice_poll(helper, NULL, 0, FULL), 0);
		sim_sleep(50 * SL_MICROSECOND);
		sluice_count(enter(0), SLUICE_RECV, &received, NULL);
		assert_true(round < 1000);
	}
	assert_memory_equal(in, out, LARGE);
	assert_int_equal(sluice_endpoint_close(helper), 0);
	end();
}

UNIT_TEST(a_spinning_member_advances_its_group)
{
	group_member_advances("IDLE=spin");
}

UNIT_TEST(a_sleeping_member_advances_its_group)
{
	group_member_advances("IDLE=sleep");
}

/* end() fails the run on any leak. */
UNIT_TEST(opening_fails_cleanly_wherever_memory_runs_out)
{
	struct sluice_endpoint_attr attr = { .size = sizeof(attr), .flags = SLUICE_ENDPOINT_WAIT };
	unsigned failures = 0;

	begin(UNIT_SETTINGS("VBUF_SIZE=512", "SRQ_DEPTH=4"));
	attr.group = enter(0);
	ranks[0].process.refusal_odds = 12;
	for (unsigned round = 0; round < 400; round++) {
		sluice_endpoint *endpoint = NULL;
		int status = sluice_endpoint_open(ranks[0].context, &attr, &endpoint);

		assert_true(status ? status < 0 && !endpoint : !sluice_endpoint_close(endpoint));
		failures += status != 0;
	}
	assert_in_range(failures, 50, 399);
	ranks[0].process.refusal_odds = 0;
	end();
}

UNIT_TEST(structs_of_other_releases_are_read_by_their_size)
{
	struct {
		struct sluice_endpoint_attr known;
		uint64_t later;
	} attr = { .known.size = sizeof(attr), .later = 1 };
	sluice_endpoint *endpoint;

	begin(UNIT_SETTINGS("LOG=warn"));
	enter(0);
	assert_int_equal(sluice_endpoint_open(ranks[0].context, &attr.known, &endpoint), -E2BIG);
	attr.later = 0;
	assert_int_equal(sluice_endpoint_open(ranks[0].context, &attr.known, &endpoint), 0);
	assert_int_equal(sluice_endpoint_close(endpoint), 0);
	attr.known = (struct sluice_endpoint_attr){ .size = sizeof(size_t), .flags = UINT64_MAX };
	assert_int_equal(sluice_endpoint_open(ranks[0].context, &attr.known, &endpoint), 0);
	assert_int_equal(sluice_wait_fd(endpoint), -EINVAL);
	assert_int_equal(sluice_endpoint_close(endpoint), 0);
	attr.known.size = 0;
	assert_int_equal(sluice_endpoint_open(ranks[0].context, &attr.known, &endpoint), -EINVAL);
	assert_int_equal(sluice_context_close(ranks[0].context), -EBUSY);
	end();
}

UNIT_TEST(a_message_waits_for_memory_and_is_not_lost)
{
	static char out[4000] = "kept", in[4000];

	begin(UNIT_SETTINGS("LOG=warn"));
	assert_int_equal(sluice_send(enter(1), peers[1], NULL, 0, 2, 0, 0, NULL), 0);
	assert_int_equal(await(1).status, 0);
	ranks[0].process.refusal_odds = 1;
	assert_int_equal(sluice_send(enter(1), peers[1], out, sizeof(out), 1, 0, 0, NULL), 0);
	for (unsigned polls = 0; polls < 20; polls++) {
		sim_sleep(50 * SL_MICROSECOND);
		assert_int_equal(sluice_poll(enter(0), NULL, 0, FULL), 0);
	}
	assert_contains(logs[0], "out of memory");
	assert_ptr_equal(strchr(logs[0], '\n'), strrchr(logs[0], '\n'));
	ranks[0].process.refusal_odds = 0;
	assert_int_equal(sluice_recv(enter(0), peers[0], in, sizeof(in), 1, 0, 0, NULL), 0);
	assert_int_equal(await(0).length, sizeof(out));
	assert_string_equal(in, "kept");
	end();
}

/* Each side fills its pool before it polls, so only the reserve can acknowledge the other. */
UNIT_TEST(floods_that_cross_take_every_vbuf_and_still_drain)
{
	static char bytes[400];

	begin(UNIT_SETTINGS("VBUF_MAX=8", "VBUF_SIZE=512", "RING_SLOTS=0"));
	assert_int_equal(sluice_send(enter(1), peers[1], NULL, 0, 2, 0, 0, NULL), 0);
	assert_int_equal(await(1).status, 0);
	sim_sleep(SL_SECOND + 100 * SL_MILLISECOND);
	for (unsigned i = 0; i < 2 * 40; i++)
		assert_int_equal(sluice_send(enter(i % 2), peers[i % 2], bytes, sizeof(bytes), 1, 0,
		                             0, NULL),
		                 0);
	for (unsigned i = 0; i < 2 * 40; i++)
		assert_int_equal(await(i % 2).status, 0);
	end();
}

UNIT_TEST(a_receive_that_waits_for_a_closed_peer_is_reported)
{
	begin(UNIT_SETTINGS("STALL_WARNING=1s"));
	assert_int_equal(sluice_recv(enter(0), peers[0], NULL, 0, 1, 0, 0, logs), 0);
	sim_sleep(SL_SECOND);
	enter(1);
	assert_int_equal(sim_rank_close_endpoint(&ranks[1]), 0);
	sim_sleep(2 * SL_SECOND);
	assert_contains(logs[0], "which has closed");
	assert_int_equal(sluice_peer_status(enter(0), peers[0]), -EPIPE);
	assert_int_equal(sluice_cancel(enter(0), logs), 0);
	end();
}

/* Its last packet spends the last credit, so the request to confirm it has not left. */
UNIT_TEST(a_delivered_send_succeeds_although_its_receiver_closes_at_once)
{
	static char out[800], in[800];
	struct sluice_completion done;

	begin(UNIT_SETTINGS("CREDITS=2", "RING_SLOTS=0", "VBUF_SIZE=512", "EAGER_MAX=0",
	                    "RNDV=copy"));
	pass_message();
	assert_int_equal(sluice_recv(enter(0), peers[0], in, sizeof(in), 1, 0, 0, NULL), 0);
	assert_int_equal(
		sluice_send(enter(1), peers[1], out, sizeof(out), 1, 0, SLUICE_DELIVERED, NULL), 0);
	while (!sluice_poll(enter(0), &done, 1, FULL)) {
		sluice_poll(enter(1), NULL, 0, FULL);
		sim_sleep(50 * SL_MICROSECOND);
	}
	assert_int_equal(sim_rank_close_endpoint(&ranks[0]), 0);
	assert_int_equal(await(1).status, 0);
	end();
}

/* `count` RTSs, each of which needs packets from its sender once it is matched. */
static void flood_with_rts(unsigned count)
{
	static char bytes[300];

	begin(UNIT_SETTINGS("UNEXPECTED_MESSAGES=16", "EAGER_MAX=0", "RNDV=copy", "CREDITS=2",
	                    "RING_SLOTS=0", "VBUF_SIZE=512", "STALL_WARNING=2s"));
	for (unsigned i = 0; i < count; i++)
		assert_int_equal(sluice_send(enter(1), peers[1], bytes, sizeof(bytes), i, 0,
		                             SLUICE_QUIET, NULL),
		                 0);
	run_both_for(3 * SL_SECOND);
	assert_in_range(enter(0)->unexpected.count, 16, 60);
	assert_contains(logs[1], "for the cap on messages");
}

static int receive_rts(unsigned tag)
{
	static char bytes[300];

	assert_int_equal(sluice_recv(enter(0), peers[0], bytes, sizeof(bytes), tag, 0, 0, NULL), 0);
	return await(0).status;
}

UNIT_TEST(a_receive_behind_too_many_messages_fails_and_loses_none)
{
	flood_with_rts(200);
	assert_int_equal(receive_rts(199), -ENOBUFS);
	assert_contains(logs[0], "from behind");
	assert_int_equal(sluice_probe(enter(0), peers[0], 199, 0, 0, NULL, 0, NULL), -ENOBUFS);
	for (unsigned i = 0; i < 200; i++)
		assert_int_equal(receive_rts(i), 0);
	end();
}

UNIT_TEST(closing_delivers_the_injects_that_were_told_to_wait)
{
	begin(UNIT_SETTINGS("UNEXPECTED_MESSAGES=16", "CREDITS=2", "RING_SLOTS=0",
	                    "VBUF_SIZE=512"));
	for (unsigned i = 0; i < 1000; i++)
		assert_int_equal(sluice_inject(enter(1), peers[1], NULL, 0, 1, 0, 0), 0);
	run_both_for(SL_SECOND);
	assert_in_range(enter(0)->unexpected.count, 16, 500);
	enter(1);
	assert_int_equal(sim_rank_close_endpoint(&ranks[1]), 0);
	assert_int_equal(enter(0)->unexpected.count, 1000);
	end();
}

UNIT_TEST(an_endpoint_that_floods_itself_is_refused)
{
	char address[SLUICE_ADDRESS_SIZE];
	sluice_peer self;

	begin(UNIT_SETTINGS("UNEXPECTED_MESSAGES=16"));
	assert_int_equal(sluice_endpoint_address(enter(0), address), 0);
	assert_int_equal(sluice_peer_add(enter(0), address, &self), 0);
	for (unsigned i = 0; i <= 16; i++)
		assert_int_equal(sluice_inject(enter(0), self, NULL, 0, 1, 0, 0),
		                 i < 16 ? 0 : -ENOBUFS);
	assert_contains(logs[0], "SLUICE_UNEXPECTED_MESSAGES");
	end();
}

/* An update from before the first packet arrives after it, with an ack of any age. */
UNIT_TEST(an_update_that_packets_have_passed_is_not_believed)
{
	struct sl_wire_update update = {
		sl_head_make((union sl_counts){ .credits = 20000 }, 0, 0) | SL_HEAD_FULL, 0
	};
	struct sl_work work = { .opcode = SL_WORK_SEND,
		                .sge_count = 1,
		                .sge[0] = { (uintptr_t)&update, sizeof(update), 0 } };
	const struct sl_work *chain = &work;
	struct sl_path *path;

	begin(UNIT_SETTINGS("LOG=warn"));
	pass_message();
	path = sl_peer_first_path(peer_of(1));
	work.flags = (uint8_t)(SL_WORK_INLINE | sl_sendq_signal(path, 1, true));
	assert_int_equal(sl_verbs_post(path->lane, &chain, 1), 0);
	run_both_for(5 * SL_MILLISECOND);
	assert_int_equal(peer_of(0)->full, 0);
	pass_message();
	end();
}

UNIT_TEST(counters_follow_the_operations)
{
	uint64_t succeeded, failed, sent;
	char byte = 0;

	begin(UNIT_SETTINGS("LOG=warn"));
	assert_int_equal(sluice_recv(enter(0), peers[0], NULL, 0, 1, 0, 0, NULL), 0);
	assert_int_equal(sluice_send(enter(1), peers[1], &byte, 1, 1, 0, 0, NULL), 0);
	assert_int_equal(await(0).status, -EMSGSIZE);
	assert_int_equal(sluice_count(enter(0), SLUICE_RECV, &succeeded, &failed), 0);
	assert_true(succeeded == 0 && failed == 1);
	assert_int_equal(sluice_count(enter(0), SLUICE_DATA, NULL, NULL), -EINVAL);
	assert_int_equal(sluice_statistic(enter(1), "sent_channel", &sent), 0);
	assert_int_equal(sent, 1);
	end();
}

UNIT_TEST(a_full_queue_of_injects_holds_up_no_other_peer)
{
	char address[SLUICE_ADDRESS_SIZE];
	sluice_endpoint *other;
	sluice_peer to_other;
	unsigned queued = 0;

	begin(UNIT_SETTINGS("RING_SLOTS=0"));
	enter(0);
	assert_int_equal(sluice_endpoint_open(ranks[0].context, NULL, &other), 0);
	assert_int_equal(sluice_endpoint_address(other, address), 0);
	assert_int_equal(sluice_peer_add(enter(1), address, &to_other), 0);
	pass_message();
	sl_throttle_set(&enter(0)->link, peer_of(0), true);
	run_both_for(5 * SL_MILLISECOND);
	while (!sluice_inject(enter(1), peers[1], NULL, 0, 1, 0, 0))
		assert_true(++queued <= 65536);
	for (unsigned i = 0; i < 5; i++) {
		assert_int_equal(sluice_inject(enter(1), to_other, NULL, 0, 1, 0, 0), 0);
		sim_sleep(SL_SECOND / 2);
	}
	assert_int_equal(other->unexpected.count, 5);
	assert_int_equal(enter(1)->requests.injects, 65536);
	enter(0);
	assert_int_equal(sluice_endpoint_close(other), 0);
	sl_throttle_set(&enter(0)->link, peer_of(0), false);
	run_both_for(SL_SECOND / 2);
	end();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_spinning_member_advances_its_group),
		cmocka_unit_test(a_sleeping_member_advances_its_group),
		cmocka_unit_test(opening_fails_cleanly_wherever_memory_runs_out),
		cmocka_unit_test(structs_of_other_releases_are_read_by_their_size),
		cmocka_unit_test(a_message_waits_for_memory_and_is_not_lost),
		cmocka_unit_test(floods_that_cross_take_every_vbuf_and_still_drain),
		cmocka_unit_test(a_receive_that_waits_for_a_closed_peer_is_reported),
		cmocka_unit_test(a_delivered_send_succeeds_although_its_receiver_closes_at_once),
		cmocka_unit_test(a_receive_behind_too_many_messages_fails_and_loses_none),
		cmocka_unit_test(closing_delivers_the_injects_that_were_told_to_wait),
		cmocka_unit_test(an_endpoint_that_floods_itself_is_refused),
		cmocka_unit_test(an_update_that_packets_have_passed_is_not_believed),
		cmocka_unit_test(counters_follow_the_operations),
		cmocka_unit_test(a_full_queue_of_injects_holds_up_no_other_peer),
	};

	return UNIT_RUN(tests);
}
