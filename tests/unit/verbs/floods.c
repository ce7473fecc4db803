/* The verbs device returns from a flood of datagrams or events, and is woken for what is left. */
#include "bed.h"

#include "device/verbs/rail.h"
#include "rank.h"
#include "transport/endpoint.h"
#include "world/task.h"

#define FLOOD 2000

static int (*poll_cq)(struct ibv_cq *cq, int count, struct ibv_wc *entries);
static unsigned flood;

static void deliver(void)
{
	struct sl_route to = bed_route(&bed.far);
	struct sl_rail *near = bed.near.rail;

	bed_until(!near->ops->send_datagram(near, &to, "x", 1, false));
	sim_sleep(SL_MILLISECOND);
	sim.process = &bed.process;
}

/* Another datagram arrives just before each look at the queue. Sluice sends no empty ones. */
static int poll_in_flood(struct ibv_cq *cq, int count, struct ibv_wc *entries)
{
	bool ours = bed.far.rail && cq->channel && cq->channel->fd == bed.far.rail->control_fd;

	if (ours && flood) {
		flood--;
		deliver();
	}
	count = poll_cq(cq, count, entries);
	for (int i = 0; ours && i < count; i++)
		entries[i].byte_len = sizeof(struct ibv_grh);
	return count;
}

static struct ibv_context *open_flooded(struct ibv_device *device)
{
	struct ibv_context *context = sim_verbs.open_device(device);

	poll_cq = context->ops.poll_cq;
	context->ops.poll_cq = poll_in_flood;
	return context;
}

UNIT_TEST(empty_datagrams_do_not_hold_the_reader)
{
	uint8_t data[SL_DATAGRAM_MAX];
	struct sl_rail *far;

	bed_begin(1, 1, NULL);
	bed.calls.open_device = open_flooded;
	assert_int_equal(bed_open_end(&bed.near) | bed_open_end(&bed.far), 0);
	far = bed.far.rail;
	flood = FLOOD;
	assert_int_equal(far->ops->receive_datagram(far, data), 1);
	assert_int_equal(*data, 0);
	assert_in_range(flood, FLOOD / 2, FLOOD);
	assert_true(bed_is_readable(far->control_fd));
	flood = 0;
	far->ops->listen(far, false);
	assert_int_equal(far->ops->receive_datagram(far, data), 0);
	assert_false(bed_is_readable(far->control_fd));
	deliver();
	assert_true(bed_is_readable(far->control_fd));
	assert_int_equal(far->ops->receive_datagram(far, data), 1);
	bed_end();
}

static void flap(struct sim_port *port)
{
	for (int i = 0; i < FLOOD; i++)
		sim_port_set_down(port, i % 2 == 0);
}

UNIT_TEST(events_are_read_a_few_at_a_time)
{
	int fd;

	bed_open(NULL);
	fd = sl_verbs_event_fd(bed.far.verbs, 0);
	flap(&bed.host.ports[0]);
	assert_true(sl_verbs_read_events(bed.far.verbs));
	assert_true(bed_is_readable(fd));
	bed_until(!bed_is_readable(fd));
	bed_end();
}

UNIT_TEST(the_service_thread_comes_back_for_the_rest)
{
	static struct sim_host host;
	static struct sim_rank rank;

	sim_fabric_reset();
	sim_begin(1);
	sim_host_init(&host, 0, &sim_profiles[0], 1, 1);
	sim_rank_init(&rank, 0, &host);
	sim.process = &rank.process;
	assert_int_equal(sim_rank_open(&rank, NULL), 0);
	sim_sleep(SL_MILLISECOND);
	flap(&host.ports[0]);
	sim_sleep(10 * SL_MILLISECOND);
	sim.process = &rank.process;
	assert_false(sl_verbs_read_events(rank.context->domains.by_id[SL_DEVICE_verbs]));
	assert_int_equal(sim_rank_close_endpoint(&rank), 0);
	sim_rank_close_context(&rank);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(empty_datagrams_do_not_hold_the_reader),
		cmocka_unit_test(events_are_read_a_few_at_a_time),
		cmocka_unit_test(the_service_thread_comes_back_for_the_rest),
	};

	bed.profile = sim_profile("no-inline");
	return UNIT_RUN(tests);
}
