/* The verbs device while its Soft-RoCE rail is tampered with. Runs as root in the guest only. */
#include "bed.h"

static void run(const char *command)
{
	assert_int_equal(system(command), 0);
}

static void expect_on_both(unsigned kind)
{
	assert_int_equal(bed_event(bed.near.rail).kind, kind);
	assert_int_equal(bed_event(bed.far.rail).kind, kind);
}

static void ride_out(const char *fault, const char *repair)
{
	bed_open(UNIT_SETTINGS("SLUICE_DEVICES=spare"));
	bed_check_traffic();

	struct sl_rail_address before = bed.near.rail->address;
	struct pair pair = bed_connect(BED_RECEIVES);

	run(fault);
	expect_on_both(SL_RAIL_DOWN);
	run(repair);
	expect_on_both(SL_RAIL_UP);
	bed_disconnect(pair);
	assert_memory_equal(&bed.near.rail->address, &before, sizeof(before));
	bed_check_traffic();
	bed_end();
}

UNIT_TEST(the_link_goes_down_and_up)
{
	ride_out("ip link set spare down", "ip link set spare up");
}

UNIT_TEST(the_address_goes_and_returns)
{
	ride_out("ip -4 address flush dev spare", "ip address add 198.19.0.1/24 dev spare");
}

/* A datagram that leaves before the rail hears of the fault stops the queue pair. */
UNIT_TEST(datagrams_go_on_after_one_found_no_route)
{
	uint8_t data[SL_DATAGRAM_MAX];

	bed_open(UNIT_SETTINGS("SLUICE_DEVICES=spare"));

	struct sl_rail *rail = bed.near.rail;
	struct sl_route to = bed_route(&bed.far);

	bed_check_traffic();
	run("ip link set spare down");
	assert_int_equal(rail->ops->send_datagram(rail, &to, "x", 1, false), 0);
	bed_until(bed_is_readable(rail->control_fd));
	run("ip link set spare up");
	assert_int_equal(rail->ops->receive_datagram(rail, data), 0);
	to = bed_route(&bed.near);
	bed_until(!bed.far.rail->ops->send_datagram(bed.far.rail, &to, "x", 1, false));
	bed_until(rail->ops->receive_datagram(rail, data) == 1);
	bed_check_traffic();
	bed_end();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_link_goes_down_and_up),
		cmocka_unit_test(the_address_goes_and_returns),
		cmocka_unit_test(datagrams_go_on_after_one_found_no_route),
	};

	return UNIT_RUN(tests);
}
