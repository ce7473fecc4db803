/* Sleeping on the provider's queues, and control calls beside another thread's transfers. */
#include "rig.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>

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

static atomic_bool controlling;

/* Enables and closes an endpoint that shares the address vector and the counters of side 0. */
static bool open_neighbour(void)
{
	struct side *side = &sides[0];
	struct fid_cq *cq;
	struct fid_ep *ep;

	return !(fi_cq_open(side->domain, &(struct fi_cq_attr){ 0 }, &cq, NULL) ||
	         fi_endpoint(side->domain, side->info, &ep, NULL) ||
	         fi_ep_bind(ep, &side->av->fid, 0) || fi_ep_bind(ep, &cq->fid, FI_SEND | FI_RECV) ||
	         fi_ep_bind(ep, &side->one_sided->fid, FI_READ | FI_WRITE) ||
	         fi_ep_bind(ep, &side->received->fid, FI_RECV) || fi_enable(ep) || usleep(500) ||
	         fi_close(&ep->fid) || fi_close(&cq->fid));
}

static void *control(__attribute__((unused)) void *unused)
{
	struct side *side = &sides[0];
	bool well = true;

	for (int round = 0; round < 50 && well; round++) {
		char name[FI_NAME_MAX];
		size_t length = sizeof(name);
		struct fid_mr *region;
		fi_addr_t index;

		well = !fi_getname(&side->ep->fid, name, &length) &&
		       fi_av_insert(side->av, sides[1].name, 1, &index, 0, NULL) == 1 &&
		       (round % 2 || !fi_av_remove(side->av, &index, 1, 0)) &&
		       !fi_setopt(&side->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &length,
		                  sizeof(length)) &&
		       !fi_mr_reg(side->domain, name, length, FI_REMOTE_READ, 0, 0, 0, &region,
		                  NULL) &&
		       !fi_close(&region->fid) && open_neighbour();
	}
	controlling = false;
	return well ? NULL : "a control call failed";
}

/* The endpoints take no lock, and ThreadSanitizer is the judge. */
UNIT_TEST(control_calls_may_come_from_any_thread)
{
	pthread_t controller;

	open_sides((struct shape){ .threading = FI_THREAD_DOMAIN });
	controlling = true;
	assert_ok(pthread_create(&controller, NULL, control, NULL));
	for (int sent = 0, received; controlling; sent++) {
		assert_ok(fi_recv(sides[0].ep, &received, sizeof(received), NULL, 1, &received));
		/* Idle polls advance the other endpoints of the domain. */
		for (int i = 0; i < 200; i++)
			assert_int_equal(fi_cq_read(sides[0].rx, NULL, 0), -FI_EAGAIN);
		assert_int_equal(fi_cntr_read(sides[0].received), sent);
		assert_ok(fi_inject(sides[1].ep, &sent, sizeof(sent), 0));
		await_success(sides[0].rx, &received);
		assert_int_equal(received, sent);
	}
	join(controller);
	close_sides();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_wake_up_is_lost),
		cmocka_unit_test(the_descriptor_turns_readable),
		cmocka_unit_test(control_calls_may_come_from_any_thread),
	};

	return UNIT_RUN(tests);
}
