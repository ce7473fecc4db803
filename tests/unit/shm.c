/* The shared-memory device alone, on the real kernel: its counters, its loops, and whom it reaches.
 */
#include "unit.h"

#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "device/shm/shm.h"

struct end {
	uint64_t id;
	struct sl_rail *rail;
	struct sl_lane *lane;
	struct sl_lane_address address;
};

static struct unit_env unit;
static struct sl_shm_calls calls;
static struct end a, b;
static struct sl_domain *domain;

static void open_end(struct end *end)
{
	struct sl_rail_attr attr = { .endpoint = end->id, .memory = SL_PAGE };

	assert_int_equal(sl_shm_device.open_rail(domain, 0, &attr, &end->rail), 0);
}

static void open_lane(struct end *end, const struct end *other)
{
	assert_int_equal(end->rail->ops->open_lane(end->rail,
	                                           &(struct sl_lane_attr){ .endpoint = other->id },
	                                           &end->lane, &end->address),
	                 0);
}

static void close_lane(struct end *end)
{
	if (end->lane)
		end->rail->ops->close_lane(end->lane);
	end->lane = NULL;
}

static void send_address(const struct end *end, const struct end *to, bool introduce)
{
	assert_int_equal(
		end->rail->ops->send_datagram(end->rail, &(struct sl_route){ .endpoint = to->id },
	                                      &end->address, sizeof(end->address), introduce),
		0);
}

static void receive_address(const struct end *end, struct end *from)
{
	struct pollfd control = { .fd = end->rail->control_fd, .events = POLLIN };
	uint8_t data[SL_DATAGRAM_MAX];

	/* As the service thread does: one that spun would cut every connection off. */
	while (end->rail->ops->receive_datagram(end->rail, data) != sizeof(from->address))
		assert_int_equal(poll(&control, 1, 10000), 1);
	memcpy(&from->address, data, sizeof(from->address));
}

static void accept_files(const struct end *end, struct end *from)
{
	receive_address(end, from);
	assert_int_equal(end->rail->ops->connect_lane(end->lane, NULL, &from->address), 0);
}

static void prepare(void)
{
	assert_int_equal(unit_env_init(&unit, UNIT_SETTINGS("SLUICE_CREDITS=4")), 0);
	calls = sl_shm_linux;
	unit.system.shm = &calls;
	assert_int_equal(sl_shm_device.open_domain(&unit.env, &domain, (char[100]){ 0 }, 100), 0);
	a = (struct end){ .id = sl_random(&unit.env) };
	b = (struct end){ .id = sl_random(&unit.env) };
}

static int connect_both(__attribute__((unused)) void **state)
{
	prepare();
	open_end(&a);
	open_end(&b);
	open_lane(&a, &b);
	send_address(&a, &b, false);
	receive_address(&b, &a);
	open_lane(&b, &a);
	send_address(&b, &a, true);
	accept_files(&a, &b);
	send_address(&a, &b, true);
	accept_files(&b, &a);
	return 0;
}

static int close_both(__attribute__((unused)) void **state)
{
	close_lane(&a);
	close_lane(&b);
	a.rail->ops->close(a.rail);
	if (b.rail)
		b.rail->ops->close(b.rail);
	sl_shm_device.close_domain(domain);
	return 0;
}

UNIT_TEST(a_mailbox_counts_across_its_wrap)
{
	const uint8_t *segment = (const uint8_t *)sl_shm_lane(b.lane)->segment;
	struct sl_arrival arrival;

	assert_true(sl_shm_lane(a.lane)->sent > UINT16_MAX - 8);
	for (unsigned sent = 0, taken = 0; sent < 3 * (UINT16_MAX + 1);) {
		for (unsigned burst = sent % 4 + 1; burst; burst--)
			sl_shm_send(a.lane, 8 * (sent++ % 1000));
		while (sl_shm_next_packet(b.rail, &arrival))
			assert_ptr_equal(arrival.data, segment + 8 * (taken++ % 1000));
		assert_int_equal(taken, sent);
	}
}

UNIT_TEST(a_writer_that_laps_the_reader_is_reported)
{
	struct sl_arrival arrival;

	for (unsigned sent = 0; sent < 5; sent++)
		sl_shm_send(a.lane, 8);
	assert_true(sl_shm_next_packet(b.rail, &arrival));
	assert_int_equal(arrival.length, 0);
}

static bool number_comes_round(uint32_t number)
{
	bool seen = false;

	for (unsigned i = 0; i < SL_SHM_MAX_LANES; i++) {
		open_lane(&b, &a);
		seen |= b.address.number == number;
		close_lane(&b);
	}
	return seen;
}

UNIT_TEST(a_mailbox_has_no_new_writer_while_the_last_may_write)
{
	uint32_t number = b.address.number;

	close_lane(&b);
	assert_false(number_comes_round(number));
	close_lane(&a);
	assert_true(number_comes_round(number));
}

static unsigned flood_left;

static ssize_t receive_flood(int fd, void *data, size_t size)
{
	(void)fd;
	(void)data;
	(void)size;
	if (!flood_left--)
		fail_msg("a flood holds the caller");
	return 0;
}

UNIT_TEST(an_endless_flood_holds_no_call_and_never_looks_like_the_end)
{
	uint8_t data[SL_DATAGRAM_MAX];

	calls.receive_datagram = receive_flood;
	flood_left = 256;
	b.rail->ops->arm(b.rail);
	flood_left = 1;
	assert_int_equal(b.rail->ops->receive_datagram(b.rail, data), 1);
}

UNIT_TEST(a_flood_of_connections_does_not_starve_datagrams)
{
	uint8_t data[SL_DATAGRAM_MAX];
	unsigned left = 0;

	while (b.rail->ops->receive_datagram(b.rail, data))
		continue;
	for (unsigned i = 0; i < 100; i++)
		close(calls.connect((struct sl_shm_name){ b.id, SL_SHM_LISTENER }));
	send_address(&a, &b, false);
	assert_int_equal(b.rail->ops->receive_datagram(b.rail, data), sizeof(a.address));
	while (b.rail->ops->receive_datagram(b.rail, data))
		left++;
	assert_int_equal(left, 99);
}

static pid_t fork_idle_child(void)
{
	pid_t child = fork();

	if (!child) {
		sleep(20);
		_exit(0);
	}
	assert_true(child > 0);
	return child;
}

/* The pid changes hands after the last poll of the pidfd, to a process with the same layout. */
UNIT_TEST(a_copy_does_not_reach_the_next_owner_of_the_pid)
{
	uint64_t *word = mmap(NULL, SL_PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
	                      0),
		 own = 1;
	struct sl_work work = { .opcode = SL_WORK_WRITE,
		                .sge_count = 1,
		                .remote_address = (uintptr_t)word,
		                .sge = { { (uintptr_t)&own, sizeof(own), 0 } } };
	int wrote, read;
	pid_t twin;

	if (!sl_shm_can_copy(a.lane))
		skip();
	assert_int_equal(sl_shm_copy(a.lane, &work), 0);
	twin = sl_shm_lane(a.lane)->pid = fork_idle_child();
	own = 2;
	wrote = sl_shm_copy(a.lane, &work);
	work.opcode = SL_WORK_READ;
	read = sl_shm_copy(a.lane, &work);
	kill(twin, SIGKILL);
	waitpid(twin, NULL, 0);
	assert_int_equal(*word, 1);
	assert_int_equal(own, 2);
	assert_true(wrote < 0 && read < 0);
	munmap(word, SL_PAGE);
}

/* Its pid is still there, as it is once another process has it, and so are its sockets. */
UNIT_TEST(a_dead_peer_that_is_not_reaped_and_has_left_a_child_is_dead)
{
	int ready[2];
	pid_t peer, child;
	siginfo_t end;
	bool held, alive;

	prepare();
	open_end(&a);
	assert_int_equal(pipe(ready), 0);
	peer = fork();
	if (!peer) {
		alarm(20);
		open_end(&b);
		open_lane(&b, &a);
		send_address(&b, &a, false);
		accept_files(&b, &a);
		send_address(&b, &a, true);
		child = fork_idle_child();
		if (write(ready[1], &child, sizeof(child)) > 0)
			pause();
		_exit(1);
	}
	receive_address(&a, &b);
	open_lane(&a, &b);
	send_address(&a, &b, true);
	accept_files(&a, &b);
	assert_int_equal(read(ready[0], &child, sizeof(child)), sizeof(child));
	kill(peer, SIGSTOP);
	waitid(P_PID, (id_t)peer, &end, WSTOPPED);
	assert_true(!sl_shm_check_peer(a.lane));
	kill(peer, SIGKILL);
	waitid(P_PID, (id_t)peer, &end, WEXITED | WNOWAIT);
	held = sl_shm_lane(a.lane)->pidfd != -ENOSYS;
	alive = !sl_shm_check_peer(a.lane);
	kill(child, SIGKILL);
	waitpid(peer, NULL, 0);
	close(ready[0]);
	close(ready[1]);
	if (!held)
		skip();
	assert_false(alive);
}

#define CONNECTED(test) cmocka_unit_test_setup_teardown(test, connect_both, close_both)

int main(void)
{
	const struct CMUnitTest tests[] = {
		CONNECTED(a_mailbox_counts_across_its_wrap),
		CONNECTED(a_writer_that_laps_the_reader_is_reported),
		CONNECTED(a_mailbox_has_no_new_writer_while_the_last_may_write),
		CONNECTED(an_endless_flood_holds_no_call_and_never_looks_like_the_end),
		CONNECTED(a_flood_of_connections_does_not_starve_datagrams),
		CONNECTED(a_copy_does_not_reach_the_next_owner_of_the_pid),
		cmocka_unit_test_teardown(
			a_dead_peer_that_is_not_reaped_and_has_left_a_child_is_dead, close_both),
	};

	return UNIT_RUN(tests);
}
