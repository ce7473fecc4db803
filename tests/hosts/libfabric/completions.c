/* What the completion of a send, and the closing of its endpoint, promise. */
#include "rig.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

static char buffer[64];

enum way {
	BY_FLAG,
	BY_HINT,
	BY_CONTROL,
	WAYS
};

static void open_with_level(uint64_t level, enum way way)
{
	uint64_t flags = FI_TRANSMIT | level;

	open_sides((struct shape){ .level = way == BY_HINT ? level : 0 });
	if (way == BY_CONTROL)
		assert_ok(fi_control(&sides[0].ep->fid, FI_SETOPSFLAG, &flags));
}

static ssize_t send_msg(fi_addr_t target, bool tagged, uint64_t flags)
{
	const struct iovec text = { "text", 5 };
	const struct fi_msg plain = { &text, NULL, 1, target, sides, 0 };
	const struct fi_msg_tagged with_tag = { &text, NULL, 1, target, 0, 0, sides, 0 };

	return tagged ? fi_tsendmsg(sides[0].ep, &with_tag, flags)
	              : fi_sendmsg(sides[0].ep, &plain, flags);
}

static void send_with_level(fi_addr_t target, bool tagged, uint64_t level, enum way way)
{
	if (way == BY_FLAG)
		assert_ok(send_msg(target, tagged, level));
	else if (tagged)
		assert_ok(fi_tsend(sides[0].ep, "text", 5, NULL, target, 0, sides));
	else
		assert_ok(fi_send(sides[0].ep, "text", 5, NULL, target, sides));
}

UNIT_TEST(a_matched_send_waits_for_its_receive)
{
	for (enum way way = 0; way < WAYS; way++) {
		open_with_level(FI_MATCH_COMPLETE, way);
		for (int tagged = 0; tagged < 2; tagged++) {
			send_with_level(1, tagged, FI_MATCH_COMPLETE | FI_INJECT, way);
			expect_nothing(sides[0].tx);
			assert_ok(tagged ? fi_trecv(sides[1].ep, buffer, 5, NULL, 0, 0, 0, buffer)
			                 : fi_recv(sides[1].ep, buffer, 5, NULL, 0, buffer));
			await_success(sides[0].tx, sides);
			await_success(sides[1].rx, buffer);
			assert_string_equal(buffer, "text");
		}
		close_sides();
	}
}

/* A peer in a process of its own, which can be stopped. It posts no receive. */
static pid_t stranger;
static char stranger_name[FI_NAME_MAX];

static int start_stranger(__attribute__((unused)) void **state)
{
	int ends[2];

	assert_ok(pipe(ends));
	stranger = fork();
	if (!stranger) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		open_sides((struct shape){ 0 });
		assert_int_equal(write(ends[1], sides[0].name, FI_NAME_MAX), FI_NAME_MAX);
		for (;; usleep(200))
			fi_cntr_read(sides[0].one_sided);
	}
	close(ends[1]);
	assert_int_equal(read(ends[0], stranger_name, FI_NAME_MAX), FI_NAME_MAX);
	return close(ends[0]);
}

static int end_stranger(__attribute__((unused)) void **state)
{
	kill(stranger, SIGKILL);
	return waitpid(stranger, NULL, 0) != stranger;
}

static fi_addr_t meet_and_stop_stranger(void)
{
	fi_addr_t index;

	assert_int_equal(fi_av_insert(sides[0].av, stranger_name, 1, &index, 0, NULL), 1);
	assert_ok(send_msg(index, true, FI_DELIVERY_COMPLETE));
	await_success(sides[0].tx, sides);
	assert_ok(kill(stranger, SIGSTOP));
	assert_int_equal(waitpid(stranger, NULL, WUNTRACED), stranger);
	return index;
}

UNIT_TEST(a_delivered_send_waits_for_the_peer_and_for_no_receive)
{
	for (int i = 0; i < 2 * WAYS; i++) {
		const uint64_t level = i % 2 ? FI_TRANSMIT_COMPLETE : FI_DELIVERY_COMPLETE;
		fi_addr_t index;

		open_with_level(level, i / 2);
		index = meet_and_stop_stranger();
		send_with_level(index, i % 2, level, i / 2);
		expect_nothing(sides[0].tx);
		assert_ok(kill(stranger, SIGCONT));
		await_success(sides[0].tx, sides);
		close_sides();
	}
}

UNIT_TEST(a_send_of_mpich_does_not_wait_for_the_peer)
{
	open_sides((struct shape){ .host = MPICH });
	send_with_level(meet_and_stop_stranger(), true, 0, BY_HINT);
	await_success(sides[0].tx, sides);
	assert_ok(kill(stranger, SIGCONT));
	close_sides();
}

static int close_sender(void)
{
	const int error = fi_close(&sides[0].ep->fid);

	sides[0].ep = NULL;
	close_sides();
	return error;
}

UNIT_TEST(closing_reports_a_send_that_is_stuck)
{
	setenv("SLUICE_CLOSE_TIMEOUT", "50ms", 1);
	open_sides((struct shape){ 0 });
	unsetenv("SLUICE_CLOSE_TIMEOUT");
	assert_ok(fi_inject(sides[0].ep, "text", 5, meet_and_stop_stranger()));
	assert_int_equal(close_sender(), -FI_ETIMEDOUT);
}

UNIT_TEST(closing_reports_a_send_that_was_lost)
{
	setenv("SLUICE_OUTAGE_LIMIT", "1", 1);
	open_sides((struct shape){ 0 });
	unsetenv("SLUICE_OUTAGE_LIMIT");
	assert_ok(fi_inject(sides[0].ep, "text", 5, meet_and_stop_stranger()));
	assert_ok(kill(stranger, SIGKILL));
	assert_int_not_equal(close_sender(), 0);
}

/* The peer closes before it has taken a send, and others follow. */
UNIT_TEST(only_mpich_may_acknowledge_to_a_peer_that_has_closed)
{
	static char large[1 << 20];

	for (enum host host = PLAIN; host <= MPICH; host++) {
		const int expected = host == MPICH ? 0 : -EPIPE;

		open_sides((struct shape){ .host = host });
		assert_ok(fi_tsend(sides[0].ep, large, sizeof(large), NULL, 1, 0, large));
		expect_nothing(sides[0].tx);
		assert_ok(fi_close(&sides[1].ep->fid));
		sides[1].ep = NULL;
		while (!fi_tinject(sides[0].ep, "text", 5, 1, 0))
			fi_cntr_read(sides[0].one_sided);
		assert_int_equal(fi_tinject(sides[0].ep, "text", 5, 1, 0), -EPIPE);
		assert_int_equal(fi_tinject(sides[0].ep, NULL, 0, 1, 0), expected);
		assert_int_equal(close_sender(), expected);
	}
}

/* An empty send with no context, which waits for a match, stands for an inject that is queued. */
UNIT_TEST(only_mpich_hears_nothing_of_an_acknowledgement_that_was_dropped)
{
	for (enum host host = PLAIN; host <= MPICH; host++) {
		struct fi_cq_tagged_entry entry;

		open_sides((struct shape){ .host = host, .selective = true });
		assert_ok(fi_tsendmsg(sides[0].ep, &(struct fi_msg_tagged){ .addr = 1 },
		                      FI_MATCH_COMPLETE));
		expect_nothing(sides[0].tx);
		assert_ok(fi_close(&sides[1].ep->fid));
		sides[1].ep = NULL;
		if (host == MPICH)
			expect_nothing(sides[0].tx);
		else
			assert_int_equal(await(sides[0].tx, &entry), -EPIPE);
		close_sides();
	}
}

UNIT_TEST(flags_that_would_not_be_kept_are_refused)
{
	static const uint64_t unkept[] = { FI_FENCE, FI_COMMIT_COMPLETE, FI_TRIGGER, FI_MULTICAST };

	open_sides((struct shape){ 0 });
	for (size_t i = 0; i < SL_COUNT(unkept); i++) {
		uint64_t flags = FI_TRANSMIT | unkept[i];
		struct fid_ep *ep;

		assert_int_equal(send_msg(1, false, unkept[i]), -FI_EBADFLAGS);
		assert_int_equal(send_msg(1, true, unkept[i]), -FI_EBADFLAGS);
		assert_int_equal(fi_control(&sides[0].ep->fid, FI_SETOPSFLAG, &flags),
		                 -FI_EBADFLAGS);
		sides[0].info->tx_attr->op_flags = unkept[i];
		assert_int_equal(fi_endpoint(sides[0].domain, sides[0].info, &ep, NULL),
		                 -FI_EBADFLAGS);
	}
	close_sides();
}

UNIT_TEST(an_event_queue_is_ready_until_its_last_event_is_read)
{
	struct fi_eq_attr attr = { .wait_obj = FI_WAIT_FD };
	struct fid_eq *eq;
	struct fid *fid;
	uint32_t type;
	char text[64];

	open_sides((struct shape){ 0 });
	assert_ok(fi_eq_open(sides[0].fabric, &attr, &eq, NULL));
	fid = &eq->fid;
	for (uint32_t i = 0; i < 2; i++)
		assert_int_equal(fi_eq_write(eq, i, "event", 6, 0), 6);
	for (uint32_t i = 0; i < 2; i++) {
		assert_int_equal(fi_eq_read(eq, &type, text, 1, 0), -FI_ETOOSMALL);
		assert_int_equal(fi_eq_read(eq, &type, text, sizeof(text), FI_PEEK), 6);
		assert_int_equal(fi_trywait(sides[0].fabric, &fid, 1), -FI_EAGAIN);
		assert_int_equal(fi_eq_sread(eq, &type, text, sizeof(text), -1, 0), 6);
		assert_int_equal(type, i);
	}
	assert_ok(fi_trywait(sides[0].fabric, &fid, 1));
	assert_int_equal(fi_eq_sread(eq, &type, text, sizeof(text), 1, 0), -FI_EAGAIN);
	assert_string_equal(fi_eq_strerror(eq, EPIPE, NULL, text, sizeof(text)), strerror(EPIPE));
	assert_string_equal(fi_cq_strerror(sides[0].tx, EPIPE, NULL, NULL, 0), strerror(EPIPE));
	assert_ok(fi_close(fid));
	close_sides();
}

#define WITH_STRANGER(test) cmocka_unit_test_setup_teardown(test, start_stranger, end_stranger)

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_matched_send_waits_for_its_receive),
		WITH_STRANGER(a_delivered_send_waits_for_the_peer_and_for_no_receive),
		WITH_STRANGER(a_send_of_mpich_does_not_wait_for_the_peer),
		WITH_STRANGER(closing_reports_a_send_that_is_stuck),
		WITH_STRANGER(closing_reports_a_send_that_was_lost),
		cmocka_unit_test(only_mpich_may_acknowledge_to_a_peer_that_has_closed),
		cmocka_unit_test(only_mpich_hears_nothing_of_an_acknowledgement_that_was_dropped),
		cmocka_unit_test(flags_that_would_not_be_kept_are_refused),
		cmocka_unit_test(an_event_queue_is_ready_until_its_last_event_is_read),
	};

	return UNIT_RUN(tests);
}
