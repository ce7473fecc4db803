/* A ring that is replaced while frames wait in it. Both ends are in this process. */
#include "unit.h"

#include "transport/endpoint.h"

#define LONG 1000
#define FULL sizeof(struct sluice_completion)

static sluice_context *context;
static sluice_endpoint *writer, *reader;
static sluice_peer to_reader;
static uint64_t sent, received, deadline;

static void send_next(size_t length)
{
	static uint64_t words[1024][LONG / 8];
	uint64_t *message = words[sent % SL_COUNT(words)];

	message[length / 8 - 1] = sent;
	assert_int_equal(
		sluice_send(writer, to_reader, message, length, sent++, 0, SLUICE_QUIET, NULL), 0);
}

static void receive_all(bool writer_polls)
{
	struct sluice_completion done;
	uint64_t words[LONG / 8];

	for (; received < sent; received++) {
		assert_int_equal(
			sluice_recv(reader, SLUICE_ANY_PEER, words, LONG, 0, UINT64_MAX, 0, NULL),
			0);
		while (!sluice_poll(reader, &done, 1, FULL)) {
			if (writer_polls)
				sluice_poll(writer, NULL, 0, FULL);
			assert_true(sl_now(reader->link.env) < deadline);
		}
		assert_int_equal(done.tag, received);
		assert_int_equal(words[done.length / 8 - 1], received);
	}
}

static void pass(unsigned count, size_t length)
{
	while (count--) {
		send_next(length);
		receive_all(true);
		sluice_poll(writer, NULL, 0, FULL);
	}
}

static void widen_after(unsigned messages)
{
	char address[SLUICE_ADDRESS_SIZE];
	uint64_t widened;

	assert_int_equal(sl_context_open(&sl_linux,
	                                 UNIT_SETTINGS("SLUICE_DEVICES=shm", "SLUICE_RING_AFTER=1"),
	                                 &context),
	                 0);
	assert_int_equal(sluice_endpoint_open(context, NULL, &writer), 0);
	assert_int_equal(sluice_endpoint_open(context, NULL, &reader), 0);
	assert_int_equal(sluice_endpoint_address(reader, address), 0);
	assert_int_equal(sluice_peer_add(writer, address, &to_reader), 0);
	deadline = sl_now(&context->env) + 20 * SL_SECOND;
	pass(messages, 8);
	pass(15, LONG);
	send_next(LONG);
	receive_all(false);
	for (int i = 0; i < 5; i++)
		send_next(8);
	sluice_poll(writer, NULL, 0, FULL);
	send_next(LONG);
	receive_all(true);
	pass(200, LONG);
	assert_int_equal(sluice_statistic(reader, "rings_widened", &widened), 0);
	assert_int_equal(widened, 1);
	assert_int_equal(sluice_endpoint_close(writer), 0);
	assert_int_equal(sluice_endpoint_close(reader), 0);
	assert_int_equal(sluice_context_close(context), 0);
}

UNIT_TEST(no_frame_is_lost_or_made_up_in_either_lap)
{
	widen_after(10);
	widen_after(10 + 64);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_frame_is_lost_or_made_up_in_either_lap),
	};

	return UNIT_RUN(tests);
}
