/* Endpoints of one process on real shared memory: long packets, and a peer that is given up. */
#include "unit.h"

#include "../simulation/audit.h"
#include "device/shm/shm.h"
#include "transport/endpoint.h"

#define FULL sizeof(struct sluice_completion)
#define LENGTH 12000
#define ENDS 3

static sluice_context *context;
static sluice_endpoint *ends[ENDS];
static sluice_peer peers[ENDS][ENDS];

static void begin(void)
{
	const struct sluice_context_attr attr = {
		.size = sizeof(attr),
		UNIT_SETTINGS("SLUICE_DEVICES=shm", "SLUICE_RING_AFTER=1", "SLUICE_CLOSE_TIMEOUT=0",
		              "SLUICE_EAGER_MAX=16k")
	};
	char address[SLUICE_ADDRESS_SIZE];

	assert_int_equal(sluice_context_open(&attr, &context), 0);
	for (unsigned i = 0; i < ENDS; i++)
		assert_int_equal(sluice_endpoint_open(context, NULL, &ends[i]), 0);
	for (unsigned i = 0; i < ENDS; i++) {
		assert_int_equal(sluice_endpoint_address(ends[i], address), 0);
		for (unsigned j = 0; j < ENDS; j++)
			assert_int_equal(sluice_peer_add(ends[j], address, &peers[j][i]), 0);
	}
}

static void end(void)
{
	for (unsigned i = 0; i < ENDS; i++)
		sluice_endpoint_close(ends[i]);
	assert_int_equal(sluice_context_close(context), 0);
}

static void send_to(unsigned to, const void *bytes, size_t length)
{
	assert_int_equal(
		sluice_send(ends[0], peers[0][to], bytes, length, 1, 0, SLUICE_QUIET, NULL), 0);
}

static int receive_at(unsigned at, void *bytes, size_t length)
{
	struct sluice_completion done;
	int status = sluice_recv(ends[at], peers[at][0], bytes, length, 1, 0, 0, NULL);

	while (!status && !sluice_poll(ends[at], &done, 1, FULL))
		sluice_poll(ends[0], NULL, 0, FULL);
	return status ? status : done.status;
}

static void earn_ring(unsigned at)
{
	for (uint64_t sent = 0, before = 0; sent == before;) {
		sluice_statistic(ends[0], "sent_ring", &before);
		send_to(at, NULL, 0);
		assert_int_equal(receive_at(at, NULL, 0), 0);
		sluice_poll(ends[0], NULL, 0, FULL);
		sluice_statistic(ends[0], "sent_ring", &sent);
	}
}

UNIT_TEST(a_stream_of_packets_that_the_ring_points_to_arrives_whole)
{
	static char out[100][LENGTH], in[LENGTH];

	begin();
	earn_ring(1);
	for (unsigned i = 0; i < SL_COUNT(out); i++)
		send_to(1, memset(out[i], (int)i, LENGTH), LENGTH);
	for (unsigned i = 0; i < SL_COUNT(out); i++) {
		assert_int_equal(receive_at(1, in, LENGTH), 0);
		assert_memory_equal(in, out[i], LENGTH);
	}
	end();
}

UNIT_TEST(a_peer_that_was_given_up_never_reads_the_bytes_of_another)
{
	static char first[LENGTH], second[LENGTH], in[LENGTH];

	begin();
	earn_ring(1);
	earn_ring(2);
	/* Held, it cannot hear of its fate before the vbufs have been used again. */
	sl_endpoint_lock(ends[1]);
	send_to(1, memset(first, 1, LENGTH), LENGTH);
	sl_endpoint_lock(ends[0]);
	sl_link_reject(&ends[0]->link, sl_link_peer(&ends[0]->link, peers[0][1]), "a test's lie");
	sl_endpoint_unlock(ends[0]);
	memset(second, 2, LENGTH);
	for (unsigned i = 0; i < 4; i++)
		send_to(2, second, LENGTH);
	sl_endpoint_progress(ends[1]);
	sl_endpoint_unlock(ends[1]);
	assert_int_equal(receive_at(1, in, LENGTH), 0);
	assert_memory_equal(in, first, LENGTH);
	sl_endpoint_lock(ends[0]);
	assert_null(sim_link_audit(&ends[0]->link));
	sl_endpoint_unlock(ends[0]);
	end();
}

UNIT_TEST(short_rendezvous_one_at_a_time_try_both_ways_of_copying)
{
	static char out[32768], in[sizeof(out)];
	uint64_t copied, read;
	bool allowed;

	begin();
	for (unsigned i = 0; i < 100; i++) {
		send_to(1, memset(out, (int)i, sizeof(out)), sizeof(out));
		assert_int_equal(receive_at(1, in, sizeof(in)), 0);
		assert_memory_equal(in, out, sizeof(out));
	}
	sluice_statistic(ends[1], "rndv_copy", &copied);
	sluice_statistic(ends[1], "rndv_get", &read);
	allowed = sl_peer_can_copy(sl_link_peer(&ends[1]->link, peers[1][0]));
	assert_true(copied > 0);
	assert_int_equal(read > 0, allowed);
	end();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_stream_of_packets_that_the_ring_points_to_arrives_whole),
		cmocka_unit_test(a_peer_that_was_given_up_never_reads_the_bytes_of_another),
		cmocka_unit_test(short_rendezvous_one_at_a_time_try_both_ways_of_copying),
	};

	return UNIT_RUN(tests);
}
