/* Directed runs on simulated TCP: alone, and as the rail of last resort. */
#include "pair.h"

#include "device/tcp/lane.h"

#define MESSAGE (4 * SL_MIB)

static unsigned interfaces[2];
static uint8_t out[MESSAGE], in[MESSAGE];

static void wired(unsigned number)
{
	one_port(number);
	sim_network.interfaces[number] = interfaces[number];
}

static void begin_wired(unsigned first, unsigned second, const char *const *settings)
{
	interfaces[0] = first;
	interfaces[1] = second;
	begin_on(wired, settings);
}

static void begin_transfer(void)
{
	static unsigned turn;

	turn++;
	for (size_t i = 0; i < MESSAGE; i++)
		out[i] = (uint8_t)(i % 251 + turn);
	assert_int_equal(sluice_recv(enter(0), peers[0], in, MESSAGE, 1, 0, 0, NULL), 0);
	assert_int_equal(sluice_send(enter(1), peers[1], out, MESSAGE, 1, 0, 0, NULL), 0);
}

static void end_transfer(void)
{
	assert_int_equal(await(0).status, 0);
	assert_int_equal(await(1).status, 0);
	assert_memory_equal(in, out, MESSAGE);
}

static bool is_on_tcp(unsigned number)
{
	return peer_of(number)->up && sl_first_pair(peer_of(number)).port == SL_STREAM_PORT;
}

static unsigned count_lines(const char *log, const char *text)
{
	unsigned count = 0;

	for (; (log = strstr(log, text)); log++)
		count++;
	return count;
}

UNIT_TEST(an_address_keeps_what_fits_of_its_ports)
{
	static const uint8_t starts[][12] = { { [10] = 0xff, 0xff },
		                              { 0xfe, 0x80 },
		                              { 0xfd, 1, 2 } };
	uint64_t random = 1;

	for (unsigned run = 0; run < 20000; run++) {
		struct sl_first_ports ports = { .listener.port = run % 8 ? 4000 : 0 }, back;
		struct sl_address address = { .secret = { 1 } };
		struct sl_ip ip, found;
		unsigned kept = 0;

		for (unsigned i = 0; i < 2 + SL_IP_ADDRESSES; i++) {
			uint64_t bits[2] = { sim_next(&random), sim_next(&random) };
			unsigned form = bits[0] % SL_COUNT(starts);

			memcpy(ip.bytes, bits, sizeof(bits));
			memcpy(ip.bytes, starts[form], form ? 8 : 12);
			if (i >= 2 && ports.listener.port) {
				sl_listener_add(&ports.listener, &ip);
			} else if (i < 2 && bits[1] % 4) {
				ports.rails[i] = (struct sl_rail_address){ .lid = (uint16_t)run,
					                                   .qpn = { 1, 2, 3 },
					                                   .kind = 1 + run % 5 };
				memcpy(ports.rails[i].gid, ip.bytes, sizeof(ip.bytes));
			}
		}
		ports.listener.surest = (uint8_t)(run % SL_MAX(ports.listener.count, 1));
		sl_address_pack(&address, &ports);
		back = sl_address_unpack(&address);
		assert_memory_equal(&back.rails[0], &ports.rails[0], sizeof(ports.rails[0]));
		if (back.rails[1].kind || !ports.listener.port || !ports.rails[0].kind)
			assert_memory_equal(&back.rails[1], &ports.rails[1],
			                    sizeof(ports.rails[1]));
		assert_int_equal(back.listener.port, ports.listener.port);
		assert_int_equal(back.listener.count > 0, ports.listener.port > 0);
		for (unsigned i = 0; sl_listener_get(&ports.listener, i, &ip); i++) {
			bool same = sl_listener_get(&back.listener, kept, &found) &&
			            !memcmp(&found, &ip, sizeof(ip));

			assert_true(same || i != ports.listener.surest);
			kept += same;
		}
		assert_int_equal(kept, back.listener.count);
	}
}

static int many_interfaces(struct sl_tcp_interface *found, unsigned capacity)
{
	const struct sl_tcp_interface all[] = {
		{ "lo", sl_ip_from_v4((uint8_t[]){ 127, 0, 0, 1 }), .loopback = true },
		{ "docker0", sl_ip_from_v4((uint8_t[]){ 172, 17, 0, 1 }), .speed = 10000 },
		{ "eno1", { { 0xfd, [15] = 1 } }, .speed = 1000 },
		{ "eno1", sl_ip_from_v4((uint8_t[]){ 10, 0, 0, 1 }), .speed = 1000 },
		{ "ib0", sl_ip_from_v4((uint8_t[]){ 10, 1, 0, 1 }), .speed = 200000, .rdma = true },
		{ "ens2", sl_ip_from_v4((uint8_t[]){ 10, 2, 0, 1 }), .speed = 25000 },
		{ "ens3", sl_ip_from_v4((uint8_t[]){ 10, 2, 0, 1 }), .speed = 25000 },
	};

	assert_true(capacity >= SL_COUNT(all));
	memcpy(found, all, sizeof(all));
	return SL_COUNT(all);
}

UNIT_TEST(interfaces_are_chosen_by_use_and_speed_or_as_they_are_named)
{
	static const char *const cases[][2] = {
		{ "SLUICE_DEVICES=auto", "10.2.0.1 10.0.0.1 fd00::1 10.1.0.1 " },
		{ "SLUICE_DEVICES=^tcp:10.2.0.0/16", "10.0.0.1 fd00::1 10.1.0.1 " },
		{ "SLUICE_DEVICES=^en*", "10.1.0.1 " },
		{ "SLUICE_DEVICES=tcp", "10.1.0.1 10.2.0.1 10.0.0.1 fd00::1 " },
		{ "SLUICE_DEVICES=mlx5_0, TCP:eno1", "10.0.0.1 fd00::1 " },
		{ "SLUICE_DEVICES=tcp:fd00::/64,tcp:10.2.0.0/16,tcp:lo",
		  "fd00::1 10.2.0.1 127.0.0.1 " },
		{ "SLUICE_DEVICES=tcp:eth0", "SLUICE_DEVICES names tcp:eth0, which matches no" },
		{ "SLUICE_DEVICES=shm,verbs", "SLUICE_DEVICES leaves it out" },
	};
	struct sl_tcp_calls calls = { .interfaces = many_interfaces };
	struct sl_system system = sl_linux;
	struct sl_env env = { .system = &system };
	struct sl_tcp_survey survey;

	system.tcp = &calls;
	for (size_t i = 0; i < SL_COUNT(cases); i++) {
		char text[1024], address[INET6_ADDRSTRLEN];

		assert_int_equal(sl_config_read(&env.config, &system, UNIT_SETTINGS(cases[i][0])),
		                 0);
		if (sl_tcp_survey(&env, &survey, text, sizeof(text))) {
			assert_contains(text, cases[i][1]);
			continue;
		}
		text[0] = 0;
		for (unsigned at = 0; at < survey.chosen; at++)
			sprintf(text + strlen(text), "%s ",
			        sl_ip_text(&survey.interfaces[at].ip, address));
		assert_string_equal(text, cases[i][1]);
	}
}

UNIT_TEST(peers_meet_past_dead_ends_repeated_addresses_and_a_firewall)
{
	static const unsigned hosts_have[][2] = {
		{ SIM_ETHERNET | SIM_DOCKER | SIM_DEAD_END,
		  SIM_ETHERNET | SIM_DOCKER | SIM_DEAD_END },
		{ SIM_IPV6 | SIM_DOCKER, SIM_IPV6 | SIM_ETHERNET | SIM_DOCKER },
		{ SIM_ETHERNET | SIM_FIREWALL, SIM_ETHERNET },
		{ SIM_ETHERNET, SIM_ETHERNET | SIM_FIREWALL },
	};

	for (size_t i = 0; i < SL_COUNT(hosts_have); i++) {
		uint64_t start;

		begin_wired(hosts_have[i][0], hosts_have[i][1],
		            UNIT_SETTINGS("DEVICES=tcp", "TCP_PORTS=5000"));
		start = sim.now;
		begin_transfer();
		end_transfer();
		assert_in_range(sim.now - start, 0, SL_SECOND / 2);
		assert_int_equal(enter(0)->link.stats.rndv_get, 1);
		end();
		assert_string_equal(logs[0], "");
		assert_string_equal(logs[1], "");
	}
}

UNIT_TEST(a_transfer_moves_to_tcp_when_the_last_rail_fails_and_back_after_the_repair)
{
	static const char *const protocols[] = { "RNDV=get", "RNDV=put", "RNDV=copy" };

	for (size_t i = 0; i < SL_COUNT(protocols); i++) {
		begin_wired(SIM_ETHERNET, SIM_ETHERNET,
		            UNIT_SETTINGS("DEVICES=auto", "OUTAGE_LIMIT=4s", protocols[i]));
		pass_message();
		assert_false(is_on_tcp(0));
		begin_transfer();
		while (!enter(!!i)->link.bytes_sent[0]) {
			sluice_poll(enter(0), NULL, 0, FULL);
			sluice_poll(enter(1), NULL, 0, FULL);
			sim_sleep(SL_MICROSECOND);
		}
		sim_port_set_down(&hosts[0].ports[0], true);
		end_transfer();
		run_both_for(10 * SL_SECOND);
		assert_true(is_on_tcp(0) && is_on_tcp(1));
		assert_true(enter(!!i)->link.bytes_sent[SL_STREAM_PORT] > 0);
		assert_int_equal(count_lines(logs[0], "reconnected over TCP (eth0"), 1);
		assert_int_equal(enter(0)->link.stats.fallbacks, 1);

		/* This one is under way, and slow, when the rail comes back. */
		sim_network.window = 2000;
		sim_port_set_down(&hosts[0].ports[0], false);
		begin_transfer();
		while (is_on_tcp(0))
			run_both_for(SL_MILLISECOND);
		end_transfer();
		assert_false(is_on_tcp(0) || is_on_tcp(1));
		assert_int_equal(enter(0)->link.stats.failbacks, 1);
		end();
	}
}

UNIT_TEST(a_list_without_tcp_forbids_it)
{
	begin_wired(SIM_ETHERNET, SIM_ETHERNET,
	            UNIT_SETTINGS("DEVICES=shm,verbs", "OUTAGE_LIMIT=4s"));
	pass_message();
	run_both_for(SL_SECOND);
	sim_port_set_down(&hosts[0].ports[0], true);
	assert_int_equal(sluice_recv(enter(0), peers[0], NULL, 0, 1, 0, 0, NULL), 0);
	assert_int_equal(await(0).status, -ECONNRESET);
	end();
}

static void on_its_own_network(unsigned number)
{
	wired(number);
	hosts[number].ports[0].network = (uint8_t)number;
}

static void with_a_mute_port(unsigned number)
{
	wired(number);
	hosts[number].ports[0].mute = true;
}

static void second_is_down(unsigned number)
{
	wired(number);
	hosts[number].ports[0].down = number;
}

UNIT_TEST(a_node_with_an_adapter_says_once_why_it_uses_tcp)
{
	static const struct {
		void (*make_host)(unsigned number);
		const char *causes[2];
	} cases[] = {
		{ on_its_own_network, { "on another fabric", "on another fabric" } },
		{ with_a_mute_port,
		  { "does not answer on any RDMA rail", "does not answer on any RDMA rail" } },
		{ second_is_down, { "it offers no RDMA port", "no RDMA port is usable" } },
	};

	for (size_t i = 0; i < 2 * SL_COUNT(cases); i++) {
		interfaces[0] = interfaces[1] = SIM_ETHERNET;
		begin_on(cases[i / 2].make_host,
		         UNIT_SETTINGS("DEVICES=auto",
		                       i % 2 ? "CONNECT_AFTER=16" : "CONNECT_AFTER=0"));
		begin_transfer();
		end_transfer();
		run_both_for(5 * SL_SECOND);
		for (unsigned number = 0; number < 2; number++) {
			assert_true(is_on_tcp(number));
			assert_int_equal(count_lines(logs[number], "\n"), 1);
			assert_contains(logs[number], enter(!number)->link.name);
			assert_contains(logs[number], cases[i / 2].causes[number]);
			assert_int_equal(enter(number)->link.stats.fallbacks, 1);
		}
		end();
	}
}

UNIT_TEST(a_peer_behind_a_firewall_can_answer_after_a_long_silence)
{
	begin_wired(SIM_ETHERNET, SIM_ETHERNET | SIM_FIREWALL,
	            UNIT_SETTINGS("DEVICES=tcp", "CONNECTIONS=0", "CONNECT_AFTER=16"));
	pass_message();
	sim_sleep(20 * SL_SECOND);
	assert_int_equal(sluice_recv(enter(1), peers[1], NULL, 0, 1, 0, 0, NULL), 0);
	assert_int_equal(sluice_send(enter(0), peers[0], NULL, 0, 1, 0, 0, NULL), 0);
	assert_int_equal(await(1).status, 0);
	end();
}

UNIT_TEST(a_close_reaches_a_peer_that_is_stopped_meanwhile)
{
	begin_wired(SIM_ETHERNET, SIM_ETHERNET, UNIT_SETTINGS("DEVICES=tcp"));
	pass_message();
	sim_sleep(20 * SL_SECOND);
	ranks[0].process.stopped_until = sim.now + 5 * SL_SECOND;
	enter(1);
	assert_int_equal(sim_rank_close_endpoint(&ranks[1]), 0);
	sim_sleep(6 * SL_SECOND);
	assert_int_equal(sluice_peer_status(enter(0), peers[0]), -EPIPE);
	end();
}

static int refuse_to_dial(const struct sl_ip *ip, uint16_t port, uint64_t timeout)
{
	static unsigned couriers;

	return couriers++ < 2 ? sim_tcp.dial(ip, port, timeout) : -EMFILE;
}

UNIT_TEST(peers_whose_lane_gets_no_socket_go_on_with_datagrams)
{
	struct sl_tcp_calls calls = sim_tcp;

	calls.dial = refuse_to_dial;
	begin_wired(SIM_ETHERNET, SIM_ETHERNET, UNIT_SETTINGS("DEVICES=tcp", "OUTAGE_LIMIT=8s"));
	for (unsigned i = 0; i < 2; i++)
		sl_tcp_rail(sl_link_stream(&enter(i)->link))->calls = &calls;
	pass_message();
	assert_true(sl_peer_on_datagrams(peer_of(0)));
	assert_contains(logs[0], "ulimit -n");
	end();
}

static uint8_t first_write[sizeof(struct sl_tcp_call)];

static void overhear(struct sim_process *from, uint8_t *data, size_t length)
{
	if (from->number == 1 && length == sizeof(first_write) && !first_write[0])
		memcpy(first_write, data, length);
}

UNIT_TEST(a_call_that_is_played_again_gets_nothing_but_the_reply)
{
	const struct sl_listener *listener;
	uint8_t bytes[4096] = { 0 };
	struct sl_ip ip;
	int fd;

	begin_wired(SIM_ETHERNET, SIM_ETHERNET, UNIT_SETTINGS("DEVICES=tcp", "CONNECTIONS=0"));
	sim_network.on_send = overhear;
	pass_message();
	listener = &sl_link_stream(&enter(0)->link)->listener;
	assert_true(sl_listener_get(listener, 0, &ip));
	enter(1);
	fd = sim_tcp.dial(&ip, listener->port, SL_SECOND);
	sim_sleep(SL_MILLISECOND);
	assert_int_equal(sim_tcp.send(fd, &(struct iovec){ first_write, sizeof(first_write) }, 1),
	                 sizeof(first_write));
	assert_int_equal(sim_tcp.send(fd, &(struct iovec){ bytes, 8 }, 1), 8);
	run_both_for(10 * SL_MILLISECOND);
	pass_message();
	enter(1);
	assert_int_equal(sim_tcp.receive(fd, &(struct iovec){ bytes, sizeof(bytes) }, 1),
	                 sizeof(struct sl_tcp_reply));
	assert_int_equal(sim_tcp.receive(fd, &(struct iovec){ bytes, sizeof(bytes) }, 1), -EPIPE);
	sim_tcp.close(fd);
	end();
}

UNIT_TEST(a_host_that_falls_silent_is_given_up_within_the_outage_limit)
{
	uint64_t start;

	begin_wired(SIM_ETHERNET, SIM_ETHERNET, UNIT_SETTINGS("DEVICES=tcp", "OUTAGE_LIMIT=12s"));
	pass_message();
	run_both_for(SL_SECOND);
	assert_int_equal(sluice_recv(enter(0), peers[0], NULL, 0, 1, 0, 0, NULL), 0);
	start = sim.now;
	sim_network_stall(1, 100 * SL_SECOND);
	assert_int_equal(await(0).status, -ECONNRESET);
	assert_in_range(sim.now - start, 11 * SL_SECOND, 12 * SL_SECOND + 2 * SL_TICK);
	end();
}

static struct sl_tcp_calls counting;
static size_t sends, in_place; /* the first counts rank 1's */

static size_t overlap(const struct iovec *pieces, size_t length, const uint8_t *buffer)
{
	size_t inside = 0;

	for (size_t step; length; length -= step, pieces++) {
		step = SL_MIN(length, pieces->iov_len);
		inside += (uintptr_t)pieces->iov_base - (uintptr_t)buffer < MESSAGE ? step : 0;
	}
	return inside;
}

static ssize_t count_send(int fd, const struct iovec *pieces, unsigned count)
{
	ssize_t sent = sim_tcp.send(fd, pieces, count);

	sends += sim.process->number;
	in_place += overlap(pieces, (size_t)SL_MAX(sent, 0), out);
	return sent;
}

static ssize_t count_receive(int fd, const struct iovec *pieces, unsigned count)
{
	ssize_t taken = sim_tcp.receive(fd, pieces, count);

	in_place += overlap(pieces, (size_t)SL_MAX(taken, 0), in);
	return taken;
}

static void begin_counting(void)
{
	begin_wired(SIM_ETHERNET, SIM_ETHERNET, UNIT_SETTINGS("DEVICES=tcp"));
	pass_message();
	run_both_for(SL_SECOND);
	counting = sim_tcp;
	counting.send = count_send;
	counting.receive = count_receive;
	for (unsigned i = 0; i < 2; i++)
		sl_tcp_rail(sl_link_stream(&enter(i)->link))->calls = &counting;
	sends = in_place = 0;
}

UNIT_TEST(the_kernel_moves_every_byte_of_a_large_message_between_the_users_buffers)
{
	begin_counting();
	sim_network.short_odds = 3;
	begin_transfer();
	end_transfer();
	assert_int_equal(in_place, 2 * MESSAGE);
	end();
}

UNIT_TEST(a_sender_that_computes_between_messages_has_none_held)
{
	begin_counting();
	for (uint64_t i = 0; i < 30; i++) {
		assert_int_equal(sluice_inject(enter(1), peers[1], NULL, 0, 1, 0, 0), 0);
		assert_int_equal(sends, i + 1);
		sim_sleep(20 * SL_MICROSECOND);
	}
	end();
}

UNIT_TEST(a_burst_shares_system_calls_and_leaves_without_a_further_call)
{
	uint64_t taken = 0;

	begin_counting();
	for (uint64_t i = 0; i < 100; i++) {
		assert_int_equal(sluice_recv(enter(0), peers[0], NULL, 0, 1, 0, SLUICE_QUIET, NULL),
		                 0);
		assert_int_equal(sluice_inject(enter(1), peers[1], NULL, 0, 1, 0, 0), 0);
		assert_int_equal(sends, SL_MIN(i + 1, 8));
	}
	sim_sleep(5 * SL_MILLISECOND);
	assert_int_equal(sends, 9);
	sluice_poll(enter(0), NULL, 0, FULL);
	sluice_count(enter(0), SLUICE_RECV, &taken, NULL);
	assert_int_equal(taken, 101);
	end();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_address_keeps_what_fits_of_its_ports),
		cmocka_unit_test(interfaces_are_chosen_by_use_and_speed_or_as_they_are_named),
		cmocka_unit_test(peers_meet_past_dead_ends_repeated_addresses_and_a_firewall),
		cmocka_unit_test(
			a_transfer_moves_to_tcp_when_the_last_rail_fails_and_back_after_the_repair),
		cmocka_unit_test(a_list_without_tcp_forbids_it),
		cmocka_unit_test(a_node_with_an_adapter_says_once_why_it_uses_tcp),
		cmocka_unit_test(a_peer_behind_a_firewall_can_answer_after_a_long_silence),
		cmocka_unit_test(a_close_reaches_a_peer_that_is_stopped_meanwhile),
		cmocka_unit_test(peers_whose_lane_gets_no_socket_go_on_with_datagrams),
		cmocka_unit_test(a_call_that_is_played_again_gets_nothing_but_the_reply),
		cmocka_unit_test(a_host_that_falls_silent_is_given_up_within_the_outage_limit),
		cmocka_unit_test(
			the_kernel_moves_every_byte_of_a_large_message_between_the_users_buffers),
		cmocka_unit_test(a_sender_that_computes_between_messages_has_none_held),
		cmocka_unit_test(a_burst_shares_system_calls_and_leaves_without_a_further_call),
	};

	return UNIT_RUN(tests);
}
