/* Sleeping on the provider's queues, and growing an address vector under a sender. */
#include "rig.h"

#include <poll.h>
#include <pthread.h>

#define MESSAGES 2000

/* cmocka's assertions are for the main thread, so the others return what went wrong. */
static void join(pthread_t thread)
{
	void *complaint;

	assert_ok(pthread_join(thread, &complaint));
	if (complaint)
		fail_msg("%s", (char *)complaint);
}

static void *send_numbers(__attribute__((unused)) void *unused)
{
	struct fi_cq_tagged_entry entry;

	for (int number = 0; number < MESSAGES; number++) {
		/* Now and then the receiver gets the time to fall asleep. */
		if (number % 100 == 0)
			usleep(3000);
		if (fi_send(sides[0].ep, &number, sizeof(number), NULL, 1, &entry) ||
		    fi_cq_sread(sides[0].tx, &entry, 1, NULL, -1) != 1)
			return "a send failed";
	}
	return NULL;
}

/* It drains the endpoint too, and so must wake the reader of the other queue. */
static void *wait_in_vain(__attribute__((unused)) void *unused)
{
	struct fi_cq_tagged_entry entry;

	return fi_cq_sread(sides[1].tx, &entry, 1, NULL, -1) == -FI_EAGAIN ? NULL : "a stray entry";
}

UNIT_TEST(no_wake_up_is_lost)
{
	pthread_t sender, bystander;

	open_sides((struct shape){ .two_queues = true, .wait = FI_WAIT_UNSPEC });
	assert_ok(pthread_create(&sender, NULL, send_numbers, NULL));
	assert_ok(pthread_create(&bystander, NULL, wait_in_vain, NULL));
	for (int expected = 0, number; expected < MESSAGES; expected++) {
		struct fi_cq_tagged_entry entry;

		assert_ok(fi_recv(sides[1].ep, &number, sizeof(number), NULL, 0, &number));
		assert_int_equal(fi_cq_sread(sides[1].rx, &entry, 1, NULL, -1), 1);
		assert_int_equal(number, expected);
		assert_int_equal(fi_av_insert(sides[0].av, sides[1].name, 1, NULL, 0, NULL), 1);
	}
	join(sender);
	assert_ok(fi_cq_signal(sides[1].tx));
	join(bystander);
	close_sides();
}

UNIT_TEST(the_descriptor_turns_readable)
{
	struct pollfd watched = { .events = POLLIN };
	struct fi_cq_tagged_entry entry;
	struct fid *queue;
	pthread_t sender;

	open_sides((struct shape){ .wait = FI_WAIT_FD });
	queue = &sides[1].rx->fid;
	assert_ok(fi_control(queue, FI_GETWAIT, &watched.fd));
	assert_int_equal(fi_cq_sread(sides[1].rx, &entry, 1, NULL, 20), -FI_EAGAIN);
	assert_ok(fi_trywait(sides[1].fabric, &queue, 1));
	assert_int_equal(poll(&watched, 1, 0), 0);
	assert_ok(pthread_create(&sender, NULL, send_numbers, NULL));
	for (int expected = 0, number; expected < MESSAGES; expected++) {
		assert_ok(fi_recv(sides[1].ep, &number, sizeof(number), NULL, 0, &number));
		while (fi_cq_read(sides[1].rx, &entry, 1) == -FI_EAGAIN)
			if (!fi_trywait(sides[1].fabric, &queue, 1))
				assert_int_equal(poll(&watched, 1, -1), 1);
		assert_int_equal(number, expected);
	}
	join(sender);
	close_sides();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_wake_up_is_lost),
		cmocka_unit_test(the_descriptor_turns_readable),
	};

	return UNIT_RUN(tests);
}
