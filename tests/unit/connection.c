/* Directed runs: strangers, pauses, and a device without RDMA. */
#include "pair.h"

static void raise_version(struct sim_process *from, struct sim_process *to, uint8_t *data,
                          uint32_t length)
{
	(void)to;
	if (from->number == 1 && length > offsetof(struct sl_handshake, version))
		data[offsetof(struct sl_handshake, version)] = SL_WIRE_VERSION + 1;
}

UNIT_TEST(a_caller_with_another_wire_version_is_named_once)
{
	begin(UNIT_SETTINGS("OUTAGE_LIMIT=1s"));
	sim_fabric.on_datagram = raise_version;
	assert_int_equal(sluice_send(enter(1), peers[1], NULL, 0, 1, 0, 0, NULL), 0);
	assert_int_equal(await(1).status, -ECONNRESET);
	assert_contains(logs[0], "wire version");
	assert_ptr_equal(strchr(logs[0], '\n'), strrchr(logs[0], '\n'));
	end();
}

/* The fabric never reuses a queue pair number, so the test makes it look as if it had. */
UNIT_TEST(ranks_that_pause_together_meet_again_at_their_old_addresses)
{
	struct sl_address address;

	begin(UNIT_SETTINGS("LOG=warn"));
	pass_message();
	for (unsigned i = 0; i < 2; i++) {
		enter(i);
		assert_int_equal(sluice_pause(ranks[i].context, 1000), 0);
	}
	for (unsigned i = 0; i < 2; i++) {
		peer_of(i)->away = true;
		assert_int_equal(sluice_resume(ranks[i].context), 0);
	}
	for (unsigned i = 0; i < 2; i++) {
		struct sl_table *table = &ranks[i].endpoint->link.table;

		assert_int_equal(sluice_endpoint_address(enter(!i), &address), 0);
		table->addresses[peers[i]] = address;
		table->peers[peers[i]]->contact.rails[0] = sl_address_unpack(&address).rails[0];
		assert_int_equal(sluice_peer_add(enter(i), &address, &peers[i]), 0);
	}
	pass_message();
	end();
}

UNIT_TEST(a_peer_killed_while_paused_is_given_up_once_it_is_waited_for)
{
	for (unsigned kind = 0; kind < 3; kind++) {
		uint64_t start;

		begin(UNIT_SETTINGS("PAUSE_LIMIT=3s"));
		pass_message();
		sim_sleep(SL_SECOND);
		enter(0);
		assert_int_equal(sluice_pause(ranks[0].context, 1000), 0);
		sim_rank_kill(&ranks[0]);
		sim_sleep(10 * SL_SECOND);
		assert_int_equal(sluice_peer_status(enter(1), peers[1]), 0);
		start = sim.now;
		if (kind == 0)
			assert_int_equal(sluice_recv(enter(1), peers[1], NULL, 0, 1, 0, 0, NULL),
			                 0);
		else if (kind == 1)
			assert_int_equal(sluice_send(enter(1), peers[1], NULL, 0, 1, 0, 0, NULL),
			                 0);
		else
			post_put();
		while (!sluice_peer_status(enter(1), peers[1]) && sim.now < start + 5 * SL_SECOND)
			sim_sleep(10 * SL_MILLISECOND);
		assert_in_range(sim.now - start, 2 * SL_SECOND, 4 * SL_SECOND);
		assert_int_equal(await(1).status, -ECONNRESET);
		assert_contains(logs[1], "SLUICE_PAUSE_LIMIT");
		end();
	}
}

/* Rank 1 knows all that shows of rank 0, its id and its ports, and not its secret. */
UNIT_TEST(a_caller_without_the_secret_gets_nothing)
{
	begin(UNIT_SETTINGS("OUTAGE_LIMIT=1s"));
	enter(1)->link.table.addresses[peers[1]].secret[0] ^= 1;
	assert_int_equal(sluice_send(enter(1), peers[1], NULL, 0, 1, 0, 0, NULL), 0);
	assert_int_equal(await(1).status, -ECONNRESET);
	assert_null(peer_of(0));
	assert_contains(logs[0], "does not hold this endpoint's address");
	assert_ptr_equal(strchr(logs[0], '\n'), strrchr(logs[0], '\n'));
	end();
}

static void look_for_secrets(struct sim_process *from, struct sim_process *to, uint8_t *data,
                             uint32_t length)
{
	(void)from, (void)to;
	for (unsigned i = 0; i < 2; i++)
		assert_null(memmem(data, length, ranks[i].endpoint->link.identity.secret, 4));
}

UNIT_TEST(no_handshake_shows_a_secret)
{
	begin(UNIT_SETTINGS("LOG=warn"));
	sim_fabric.on_datagram = look_for_secrets;
	pass_message();
	sim_fabric.on_datagram = NULL;
	end();
}

UNIT_TEST(a_pause_drops_the_connection_and_a_resume_builds_another)
{
	char address[SLUICE_ADDRESS_SIZE];

	begin(UNIT_SETTINGS("LOG=warn"));
	pass_message();
	enter(0);
	assert_int_equal(sluice_pause(ranks[0].context, 1000), 0);
	for (unsigned i = 0; i < 2; i++)
		assert_null(peer_of(i)->connection);
	enter(0);
	assert_int_equal(sluice_resume(ranks[0].context), 0);
	assert_int_equal(sluice_endpoint_address(enter(0), address), 0);
	assert_int_equal(sluice_peer_add(enter(1), address, &peers[1]), 0);
	pass_message();
	for (unsigned i = 0; i < 2; i++)
		assert_true(peer_of(i)->connection && peer_of(i)->up);
	end();
}

static unsigned datagrams_read;

static size_t endless_garbage(struct sl_rail *rail, uint8_t data[SL_DATAGRAM_MAX])
{
	(void)rail;
	assert_true(++datagrams_read < 100000);
	memset(data, 0, 8);
	return 8;
}

UNIT_TEST(a_flood_of_datagrams_keeps_nobody)
{
	struct sl_device flooded;
	const struct sl_device *honest;

	begin(UNIT_SETTINGS("LOG=warn"));
	pass_message();
	honest = enter(0)->link.rails[0]->ops;
	flooded = *honest;
	flooded.receive_datagram = endless_garbage;
	enter(0)->link.rails[0]->ops = &flooded;
	while (datagrams_read < 2000)
		sim_sleep(SL_MILLISECOND);
	assert_true(sim.now < 2 * SL_SECOND);
	pass_message();
	enter(0)->link.rails[0]->ops = honest;
	end();
}

static void allow_only_packets(const struct sim_transfer *transfer)
{
	assert_true(transfer->opcode == IBV_WR_SEND || !transfer->length);
}

/* The adapter stands in for a device, such as one over TCP, that can only carry packets. */
UNIT_TEST(a_device_without_rdma_carries_everything_as_packets)
{
	static char out[LARGE], window[LARGE], in[LARGE];
	struct iovec from = { out, LARGE }, to = { in, LARGE };
	struct sl_device plain = *sl_devices[SL_DEVICE_verbs];
	char address[SLUICE_ADDRESS_SIZE];
	sluice_region *region;
	uint64_t key;

	plain.caps = SL_CAP_FAILOVER;
	begin(UNIT_SETTINGS("RING_AFTER=1"));
	for (unsigned i = 0; i < 2; i++) {
		assert_int_equal(sluice_endpoint_close(enter(i)), 0);
		ranks[i].context->domains.by_id[SL_DEVICE_verbs]->ops = &plain;
		assert_int_equal(sluice_endpoint_open(ranks[i].context, NULL, &ranks[i].endpoint),
		                 0);
		ranks[i].endpoint->link.rails[0]->ops = &plain;
	}
	for (unsigned i = 0; i < 2; i++) {
		assert_int_equal(sluice_endpoint_address(enter(!i), address), 0);
		assert_int_equal(sluice_peer_add(enter(i), address, &peers[i]), 0);
	}
	sim_fabric.on_delivery = allow_only_packets;
	enter(0);
	assert_int_equal(sluice_region_register(ranks[0].context, window, LARGE,
	                                        SLUICE_REMOTE_READ | SLUICE_REMOTE_WRITE, &region),
	                 0);
	key = sluice_region_key(region);
	for (int round = 1; round <= 2; round++) {
		memset(out, round, LARGE);
		assert_int_equal(sluice_recv(enter(0), peers[0], in, LARGE, 1, 0, 0, NULL), 0);
		assert_int_equal(sluice_send(enter(1), peers[1], out, LARGE, 1, 0, 0, NULL), 0);
		if (round == 2)
			sl_path_fault(&enter(1)->link, sl_peer_first_path(peer_of(1)),
			              "a test's fault");
		assert_int_equal(await(1).status, 0);
		assert_int_equal(await(0).status, 0);
		assert_memory_equal(in, out, LARGE);
		memset(in, 0, LARGE);
		assert_int_equal(sluice_put(enter(1), peers[1], &from, 1, (uintptr_t)window, key, 0,
		                            0, NULL),
		                 0);
		assert_int_equal(await(1).status, 0);
		assert_int_equal(
			sluice_get(enter(1), peers[1], &to, 1, (uintptr_t)window, key, 0, NULL), 0);
		assert_int_equal(await(1).status, 0);
		assert_memory_equal(in, out, LARGE);
	}
	assert_contains(logs[1], "nothing lost");
	assert_null(peer_of(1)->paths[SL_FOR_TRANSFERS]);
	end();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_caller_with_another_wire_version_is_named_once),
		cmocka_unit_test(ranks_that_pause_together_meet_again_at_their_old_addresses),
		cmocka_unit_test(a_peer_killed_while_paused_is_given_up_once_it_is_waited_for),
		cmocka_unit_test(a_caller_without_the_secret_gets_nothing),
		cmocka_unit_test(no_handshake_shows_a_secret),
		cmocka_unit_test(a_pause_drops_the_connection_and_a_resume_builds_another),
		cmocka_unit_test(a_flood_of_datagrams_keeps_nobody),
		cmocka_unit_test(a_device_without_rdma_carries_everything_as_packets),
	};

	return UNIT_RUN(tests);
}
