/* The verbs device when ports, adapters, queue pairs and single calls fail. */
#include "bed.h"

static void open_both(void)
{
	assert_int_equal(bed_open_end(&bed.near) | bed_open_end(&bed.far), 0);
}

static void expect_on_both(unsigned kind, bool up)
{
	assert_int_equal(bed_event(bed.near.rail).kind, kind);
	assert_int_equal(bed_event(bed.far.rail).kind, kind);
	assert_int_equal(bed.near.rail->up, up);
}

UNIT_TEST(a_port_goes_down_comes_back_and_changes_its_address)
{
	struct pair pair;

	bed_open(NULL);
	bed_check_traffic();
	bed_pass();
	assert_false(sl_verbs_read_events(bed.far.verbs));
	sim_port_set_down(&bed.host.ports[0], true);
	assert_true(bed_is_readable(sl_verbs_event_fd(bed.near.verbs, 0)));
	expect_on_both(SL_RAIL_DOWN, false);
	assert_int_equal(bed_try_connect(&pair, 0), -ENETDOWN);
	sim_port_set_down(&bed.host.ports[0], false);
	expect_on_both(SL_RAIL_UP, true);
	bed_check_traffic();

	struct sl_rail_address before = bed.near.rail->address;

	sim_port_readdress(&bed.host.ports[0]);
	expect_on_both(SL_RAIL_CHANGED, true);
	assert_memory_not_equal(&bed.near.rail->address, &before, sizeof(before));
	assert_memory_equal(bed.near.rail->address.qpn, before.qpn, sizeof(before.qpn));
	bed_check_traffic();
	bed_end();
}

static void restart_datagrams(struct sl_rail *rail)
{
	uint8_t data[SL_DATAGRAM_MAX];

	bed_until(bed_is_readable(rail->control_fd));
	assert_int_equal(rail->ops->receive_datagram(rail, data), 0);
}

UNIT_TEST(a_broken_queue_pair_is_reported_once)
{
	struct sl_rail_event event;

	bed_open(NULL);

	struct pair pair = bed_connect(BED_RECEIVES);

	bed_disconnect((struct pair){ .far = pair.far });
	bed_settle(&bed.far);
	/* The lane's and the two for datagrams. */
	for (int i = 0; i < 3; i++)
		sim_break_queue_pair(&bed.process);
	event = bed_event(bed.near.rail);
	assert_int_equal(event.kind, SL_LANE_FAILED);
	assert_ptr_equal(event.lane, pair.near);
	assert_false(bed.near.rail->ops->next_event(bed.near.rail, &event));
	bed_disconnect((struct pair){ .near = pair.near });
	bed_settle(&bed.near);
	restart_datagrams(bed.near.rail);
	restart_datagrams(bed.far.rail);
	bed_check_traffic();
	bed_end();
}

static unsigned destroyed;

static int count_destroyed(struct ibv_qp *qp)
{
	destroyed++;
	return sim_verbs.destroy_qp(qp);
}

static void open_counting(void)
{
	bed_begin(1, 1, NULL);
	bed.calls.destroy_qp = count_destroyed;
	open_both();
}

static void expect_none_destroyed(uint64_t time)
{
	uint64_t end = sl_now(&bed.near.env) + time;

	while (sl_now(&bed.near.env) < end) {
		assert_false(
			sl_verbs_next_completion(bed.near.rail, &(struct sl_send_completion){ 0 }));
		assert_false(sl_verbs_next_arrival(bed.near.rail, &(struct sl_arrival){ 0 }));
		bed_pass();
	}
	assert_int_equal(destroyed, 0);
}

/* With and without receives, since only the first kind has to be flushed on a sound port. */
UNIT_TEST(no_queue_pair_is_destroyed_while_its_port_is_down)
{
	for (uint32_t receives = 0; receives <= BED_RECEIVES; receives += BED_RECEIVES) {
		open_counting();

		struct pair pair = bed_connect(receives);

		sim_port_set_down(&bed.host.ports[0], true);
		expect_on_both(SL_RAIL_DOWN, false);
		destroyed = 0;
		bed_disconnect(pair);
		expect_none_destroyed(2 * SL_SECOND);
		sim_port_set_down(&bed.host.ports[0], false);
		expect_on_both(SL_RAIL_UP, true);
		bed_settle(&bed.near);
		bed_settle(&bed.far);
		assert_int_equal(destroyed, 2);
		bed_check_traffic();
		bed_end();
	}
}

static int fail_to_send(struct ibv_cq *cq, int count, struct ibv_wc *entries)
{
	int found = sl_verbs_rail(bed.near.rail)->send_cq.poll(cq, count, entries);

	for (int i = 0; i < found; i++)
		entries[i].status = IBV_WC_LOC_QP_OP_ERR;
	return found;
}

UNIT_TEST(a_send_that_cannot_leave_awaits_the_ports_event)
{
	open_counting();

	struct pair pair = bed_connect(0);

	sl_verbs_rail(bed.near.rail)->sends.poll = fail_to_send;
	bed_post(pair.near, bed_work(SL_WORK_WRITE, 0, 8, SL_WORK_SIGNALLED));
	assert_int_equal(bed_completion(&bed.near).status, -EIO);
	destroyed = 0;
	bed_disconnect((struct pair){ .near = pair.near });
	expect_none_destroyed(SL_SECOND / 2);
	/* None comes, so the port is sound. */
	bed_settle(&bed.near);
	assert_int_equal(destroyed, 1);
	bed_disconnect((struct pair){ .far = pair.far });
	bed_end();
}

static void move_to_second_port(struct end *end)
{
	end->rail->ops->close(end->rail);
	assert_int_equal(sl_verbs_open_rail(end->verbs, 1, &bed_rail_attr, &end->rail), 0);
}

UNIT_TEST(the_other_adapter_goes_on_after_one_dies)
{
	struct end *near = &bed.near;
	struct sl_arrival arrival;
	struct sl_keys *keys;
	struct sl_rail *late;

	bed_begin(2, 1, NULL);
	open_both();

	struct pair pair = bed_connect(BED_RECEIVES);

	bed_post(pair.near, bed_work(SL_WORK_WRITE, 0, 8, 0));
	sim_adapter_fail(&bed.host.adapters[0]);
	/* Before the event has been read. */
	assert_int_equal(sl_verbs_register(near->verbs, near->memory, 8, 0, &keys), 0);
	sl_verbs_deregister(near->verbs, keys);
	expect_on_both(SL_RAIL_DOWN, false);
	bed_disconnect(pair);
	bed_settle(near);

	assert_int_equal(sl_verbs_open_rail(near->verbs, 0, &bed_rail_attr, &late), 0);
	assert_false(late->up);
	late->ops->arm(late);
	assert_false(sl_verbs_next_arrival(late, &arrival));
	assert_false(bed_is_readable(late->control_fd));
	late->ops->close(late);

	move_to_second_port(near);
	move_to_second_port(&bed.far);
	bed_check_traffic();

	near->rail->ops->close(near->rail);
	sl_verbs_device.suspend(near->verbs);
	assert_int_equal(sl_verbs_device.resume(near->verbs), 0);
	assert_contains(bed.log, "cannot resume on sim0");
	assert_int_equal(sl_verbs_open_rail(near->verbs, 1, &bed_rail_attr, &near->rail), 0);
	bed_check_traffic();
	bed_end();
}

UNIT_TEST(a_failed_resume_stays_suspended)
{
	struct end *near = &bed.near;

	bed_begin(1, 1, NULL);
	assert_int_equal(bed_open_end(near), 0);
	near->rail->ops->close(near->rail);
	near->rail = NULL;
	sl_verbs_device.suspend(near->verbs);
	sim_fabric_check_released(&bed.process);
	bed.process.registration_odds = 1;
	assert_int_not_equal(sl_verbs_device.resume(near->verbs), 0);
	assert_contains(bed.log, "cannot register 16384 bytes with sim0");
	sim_fabric_check_released(&bed.process);
	bed.process.registration_odds = 0;
	assert_int_equal(sl_verbs_device.resume(near->verbs), 0);
	bed_end();
}

UNIT_TEST(a_port_that_is_down_at_a_resume_keeps_its_address)
{
	struct end *near = &bed.near;

	bed_open(NULL);
	near->rail->ops->close(near->rail);
	sl_verbs_device.suspend(near->verbs);
	sim_port_set_down(&bed.host.ports[0], true);
	assert_int_equal(sl_verbs_device.resume(near->verbs), 0);
	assert_int_equal(sl_verbs_open_rail(near->verbs, 0, &bed_rail_attr, &near->rail), 0);
	assert_false(near->rail->up);
	assert_true(near->rail->ops->affinity(near->rail, &bed.far.rail->address) > 0);
	sim_port_set_down(&bed.host.ports[0], false);
	assert_int_equal(bed_event(near->rail).kind, SL_RAIL_UP);
	bed_check_traffic();
	bed_end();
}

UNIT_TEST(whatever_is_refused_nothing_leaks)
{
	unsigned failures = 0, successes = 0;

	for (unsigned run = 0; run < 300; run++) {
		struct pair pair = { 0 };

		bed_begin(2, 1, UNIT_SETTINGS("SLUICE_SRQ_DEPTH=4"));
		bed.process.refusal_odds = 20 + run / 2;
		bed.process.registration_odds = 30;
		if (bed_open_end(&bed.near) || bed_open_end(&bed.far) ||
		    bed_try_connect(&pair, 300))
			failures++;
		else
			successes++;
		bed_disconnect(pair);
		bed_end();
	}
	assert_true(failures > 100 && successes > 10);
}

static unsigned handles, most_handles, handles_made;
static bool neighbour_is_silent;

static struct ibv_ah *count_handle(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	handles_made++;
	if (neighbour_is_silent) {
		sim_run_hardware(SL_SECOND);
		errno = ETIMEDOUT;
		return NULL;
	}
	handles++;
	most_handles = SL_MAX(most_handles, handles);
	return sim_verbs.create_ah(pd, attr);
}

static int uncount_handle(struct ibv_ah *handle)
{
	handles--;
	return sim_verbs.destroy_ah(handle);
}

static int send_to_host(unsigned host)
{
	struct sl_route to = bed_route(&bed.far);

	to.rail.gid[14] = 1 + host / 256;
	to.rail.gid[15] = host;
	return bed.near.rail->ops->send_datagram(bed.near.rail, &to, "x", 1, false);
}

UNIT_TEST(address_handles_are_kept_and_bounded)
{
	bed_begin(1, 1, NULL);
	/* So many share the adapter that each gets the fewest. */
	bed.process.cpus = bed.profile->max_ah / 100;
	bed.calls.create_ah = count_handle;
	bed.calls.destroy_ah = uncount_handle;
	open_both();
	handles_made = 0;
	for (unsigned host = 0; host < 1000; host++) {
		bed_until(!send_to_host(host));
		bed_until(!send_to_host(0));
	}
	assert_int_equal(handles_made, 1000);
	assert_true(most_handles <= 256);

	neighbour_is_silent = true;
	for (unsigned i = 0; i < 10; i++)
		assert_int_equal(send_to_host(1000), -EAGAIN);
	assert_int_equal(handles_made, 1001);
	neighbour_is_silent = false;
	bed_until(!send_to_host(1000));
	bed_end();
}

static int (*real_post_send)(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
static int accepted_posts;

/* Accepts `accepted_posts` requests, and refuses the next. */
static int refuse_one(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **bad)
{
	for (struct ibv_send_wr *request = first; request; request = request->next) {
		struct ibv_send_wr alone = *request;

		alone.next = NULL;
		*bad = request;
		if (!accepted_posts--)
			return ENOMEM;
		assert_int_equal(real_post_send(qp, &alone, bad), 0);
	}
	return 0;
}

static struct ibv_context *open_refusing(struct ibv_device *device)
{
	struct ibv_context *context = sim_verbs.open_device(device);

	real_post_send = context->ops.post_send;
	context->ops.post_send = refuse_one;
	return context;
}

UNIT_TEST(a_refused_post_takes_no_room)
{
	bed_begin(1, 1, NULL);
	bed.calls.open_device = open_refusing;
	open_both();

	struct pair pair = bed_connect(BED_RECEIVES);
	struct sl_work work = bed_work(SL_WORK_WRITE, 0, 8, SL_WORK_SIGNALLED);
	const struct sl_work *chain[] = { &work, &work, &work };

	accepted_posts = 1;
	assert_int_equal(sl_verbs_post(pair.near, chain, SL_COUNT(chain)), -ENOMEM);
	assert_int_equal(pair.near->posted, 1);
	assert_int_equal(bed.near.rail->signals, 1);
	bed_disconnect(pair);
	bed_settle(&bed.near);

	accepted_posts = 0;
	assert_int_equal(send_to_host(0), -EAGAIN);
	bed_check_traffic();
	bed_end();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_port_goes_down_comes_back_and_changes_its_address),
		cmocka_unit_test(a_broken_queue_pair_is_reported_once),
		cmocka_unit_test(no_queue_pair_is_destroyed_while_its_port_is_down),
		cmocka_unit_test(a_send_that_cannot_leave_awaits_the_ports_event),
		cmocka_unit_test(the_other_adapter_goes_on_after_one_dies),
		cmocka_unit_test(a_failed_resume_stays_suspended),
		cmocka_unit_test(a_port_that_is_down_at_a_resume_keeps_its_address),
		cmocka_unit_test(whatever_is_refused_nothing_leaks),
		cmocka_unit_test(address_handles_are_kept_and_bounded),
		cmocka_unit_test(a_refused_post_takes_no_room),
	};
	int failed = 0;

	for (unsigned i = 0; i < sim_profile_count; i++) {
		bed.profile = &sim_profiles[i];
		print_message("adapter profile: %s\n", bed.profile->name);
		failed |= UNIT_RUN(tests);
	}
	return failed;
}
