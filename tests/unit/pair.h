/* pair.h: two ranks on the simulated fabric, for directed runs. */
#ifndef SL_TESTS_PAIR_H
#define SL_TESTS_PAIR_H

#include "unit.h"

#include "connection/internal.h"
#include "link/send.h"
#include "rank.h"
#include "transport/endpoint.h"
#include "world/task.h"

#define FULL sizeof(struct sluice_completion)
#define LARGE 100000

static struct sim_host hosts[2];
static struct sim_rank ranks[2];
static sluice_peer peers[2];
static char logs[2][4096];

static inline void keep_line(struct sim_process *process, const char *line)
{
	char *log = logs[process->number];

	snprintf(log + strlen(log), sizeof(logs[0]) - strlen(log), "%s\n", line);
}

static inline sluice_endpoint *enter(unsigned number)
{
	sim.process = &ranks[number].process;
	return ranks[number].endpoint;
}

static inline struct sl_peer *peer_of(unsigned number)
{
	return enter(number)->link.table.peers[peers[number]];
}

static inline void one_port(unsigned number)
{
	sim_host_init(&hosts[number], number, &sim_profiles[0], 1, 1);
}

static inline void begin_on(void (*make_host)(unsigned number), const char *const *settings)
{
	char address[SLUICE_ADDRESS_SIZE];

	sim_fabric_reset();
	sim_network_reset();
	sim_begin(1);
	memset(logs, 0, sizeof(logs));
	for (unsigned i = 0; i < 2; i++) {
		make_host(i);
		sim_rank_init(&ranks[i], i, &hosts[i]);
		ranks[i].process.on_log = keep_line;
		/* These runs are about lanes, unless their settings say otherwise. */
		sim_rank_set(&ranks[i], "CONNECT_AFTER=0");
		for (const char *const *setting = settings; *setting; setting++)
			sim_rank_set(&ranks[i], "%s", *setting);
		enter(i);
		assert_int_equal(sim_rank_open(&ranks[i], NULL), 0);
	}
	for (unsigned i = 0; i < 2; i++) {
		assert_int_equal(sluice_endpoint_address(enter(!i), address), 0);
		assert_int_equal(sluice_peer_add(enter(i), address, &peers[i]), 0);
	}
}

static inline void begin(const char *const *settings)
{
	begin_on(one_port, settings);
}

static inline void end(void)
{
	for (unsigned i = 0; i < 2; i++) {
		enter(i);
		assert_int_equal(sim_rank_close_endpoint(&ranks[i]), 0);
		sim_rank_close_context(&ranks[i]);
	}
}

/* Polls both until rank `number` has a completion. */
static inline struct sluice_completion await(unsigned number)
{
	struct sluice_completion done;

	while (!sluice_poll(enter(number), &done, 1, FULL)) {
		sluice_poll(enter(!number), NULL, 0, FULL);
		sim_sleep(50 * SL_MICROSECOND);
		assert_true(sim.now < 30 * SL_SECOND);
	}
	return done;
}

static inline void pass_message(void)
{
	assert_int_equal(sluice_recv(enter(0), peers[0], NULL, 0, 1, 0, 0, NULL), 0);
	assert_int_equal(sluice_send(enter(1), peers[1], NULL, 0, 1, 0, 0, NULL), 0);
	assert_int_equal(await(1).status, 0);
	assert_int_equal(await(0).status, 0);
}

static uint64_t word, word_key;

static inline void post_put(void)
{
	static uint64_t flag = 1;
	struct iovec iov = { &flag, sizeof(flag) };

	assert_int_equal(
		sluice_put(enter(1), peers[1], &iov, 1, (uintptr_t)&word, word_key, 0, 0, NULL), 0);
}

static inline void run_both_for(uint64_t duration)
{
	for (uint64_t until = sim.now + duration; sim.now < until; sim_sleep(SL_MILLISECOND))
		for (unsigned i = 0; i < 2; i++)
			sluice_poll(enter(i), NULL, 0, FULL);
}

#endif
