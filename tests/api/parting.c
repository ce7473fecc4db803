/* Peers that close, are killed or are stopped. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "job.h"

#define LARGE (256 * MIB)
#define VICTIM 1
#define OUTAGE_MS 15000

enum moment {
	UNCONNECTED,
	IDLE,
	OUT_OF_CREDITS,
	UNMATCHED,
	SENDING, /* the survivor is, in the middle of a rendezvous */
	RECEIVING
};

static int outcome(struct rank *rank, int status, struct op *op)
{
	return status ? status : job_wait(rank->endpoint, op);
}

static void check_gone(struct rank *rank, int error)
{
	sluice_peer peer = rank->peers[VICTIM];
	struct op op = { 0 };
	char byte = 0;

	CHECK_EQUAL(sluice_peer_status(rank->endpoint, peer), error);
	CHECK_EQUAL(outcome(rank, sluice_send(rank->endpoint, peer, &byte, 1, 0, 0, 0, &op), &op),
	            error);
	/* After a clean close a receive stays posted, since its owner may mean to cancel it. */
	CHECK_EQUAL(sluice_recv(rank->endpoint, peer, &byte, 1, 99, 0, 0, &op),
	            error == -EPIPE ? 0 : error);
	CHECK_EQUAL(sluice_cancel(rank->endpoint, &op), error == -EPIPE ? 0 : -ENOENT);
	CHECK_EQUAL(sluice_inject(rank->endpoint, peer, &byte, 1, 0, 0, 0), error);
}

static size_t large(void)
{
	return job_on_verbs() ? LARGE / 8 : LARGE;
}

/* The receiver stops the victim as soon as the first bytes have moved. */
static void start_transfer(struct rank *rank, char *bytes, bool sending, struct op *op)
{
	sluice_peer peer = rank->peers[!rank->id];

	if (sending) {
		memset(bytes, 1, large());
		CHECK_OK(sluice_send(rank->endpoint, peer, bytes, large(), 1, 0, 0, op));
		while (rank->id == VICTIM)
			job_poll(rank->endpoint);
		return;
	}
	CHECK_OK(sluice_recv(rank->endpoint, peer, bytes, large(), 1, 0, 0, op));
	while (!*(volatile char *)bytes)
		job_poll(rank->endpoint);
	CHECK(!op->finished);
	CHECK_OK(kill(job_pid(VICTIM), SIGKILL));
}

static void be_victim(struct rank *rank, enum moment moment)
{
	struct op op = { 0 };

	if (moment >= SENDING)
		start_transfer(rank, job_alloc(large()), moment == RECEIVING, &op);
	if (moment == OUT_OF_CREDITS)
		raise(SIGSTOP);
	for (;;)
		pause();
}

static size_t start_operations(struct rank *rank, enum moment moment, char *bytes, struct op *ops)
{
	size_t count = moment == OUT_OF_CREDITS ? 500 : moment == UNMATCHED ? 3 : 0;

	if (moment >= SENDING) {
		start_transfer(rank, bytes, moment == SENDING, ops);
		return 1;
	}
	if (moment == OUT_OF_CREDITS)
		job_await_stop(VICTIM);
	for (size_t i = 0; i < count; i++)
		CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes,
		                     moment == UNMATCHED ? MIB : 200, i, 0, 0, &ops[i]));
	CHECK(moment != OUT_OF_CREDITS || job_statistic(rank->endpoint, "backlogged"));
	CHECK_OK(kill(job_pid(VICTIM), SIGKILL));
	return count;
}

/* Ranks 0 and 2 survive. A wildcard receive waits on for the one that is left. */
static void killed(struct rank *rank)
{
	enum moment moment = (enum moment)rank->argument;
	struct op directed = { 0 }, wildcard = { 0 };
	static struct op ops[500];
	char *bytes, word[8], name[32];
	size_t count;
	long start;

	if (moment != UNCONNECTED)
		job_warm_up(rank);
	job_barrier(rank);
	job_barrier_away(rank);
	if (rank->id == VICTIM)
		be_victim(rank, moment);
	if (rank->id == 2) {
		job_recv(rank->endpoint, rank->peers[0], MIB, 3);
		job_send(rank->endpoint, rank->peers[0], 8, 7);
		return;
	}
	bytes = job_alloc(large());
	CHECK_OK(sluice_recv(rank->endpoint, rank->other, word, 8, 7, 0, 0, &directed));
	CHECK_OK(sluice_recv(rank->endpoint, SLUICE_ANY_PEER, word, 8, 7, 0, 0, &wildcard));
	count = start_operations(rank, moment, bytes, ops);
	start = job_milliseconds();
	CHECK_EQUAL(job_wait(rank->endpoint, &directed), -ECONNRESET);
	for (size_t i = 0; i < count; i++) {
		int status = job_wait(rank->endpoint, &ops[i]);

		CHECK(status == -ECONNRESET ||
		      (!status && moment == OUT_OF_CREDITS && i + 1 < count));
	}
	start = job_milliseconds() - start;
	fprintf(stderr, "the errors came after %ld ms\n", start);
	CHECK_THAT(start, <=, job_on_verbs() ? OUTAGE_MS + 10000 : job_on_tcp() ? 6000 : 2000);
	check_gone(rank, -ECONNRESET);
	snprintf(name, sizeof(name), ":%d ", job_pid(VICTIM));
	CHECK_EQUAL(job_logged("lost peer"), 1);
	CHECK(moment == UNCONNECTED || job_logged(name));
	CHECK(!wildcard.finished);
	job_send(rank->endpoint, rank->peers[2], MIB, 3);
	CHECK_OK(job_wait(rank->endpoint, &wildcard));
	free(bytes);
}

/* Stopped for `argument` milliseconds, twice the outage limit, with sends of each kind waiting. */
static void stopped(struct rank *rank)
{
	static struct op ops[300];
	static char small[100];
	char *bytes = job_alloc(MIB);

	job_warm_up(rank);
	job_barrier(rank);
	if (rank->id == VICTIM) {
		raise(SIGSTOP);
		job_recv(rank->endpoint, rank->other, MIB, 2);
		for (size_t i = 1; i < COUNT(ops); i++)
			job_recv(rank->endpoint, rank->other, sizeof(small), 1);
	} else {
		job_fill(small, sizeof(small), 1);
		job_fill(bytes, MIB, 2);
		job_await_stop(VICTIM);
		CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes, MIB, 2, 0, 0, ops));
		for (size_t i = 1; i < COUNT(ops); i++)
			CHECK_OK(sluice_send(rank->endpoint, rank->other, small, sizeof(small), 1,
			                     0, 0, &ops[i]));
		job_poll_for(rank->endpoint, (int)rank->argument);
		CHECK(!ops[0].finished);
		CHECK_OK(kill(job_pid(VICTIM), SIGCONT));
		for (size_t i = 0; i < COUNT(ops); i++)
			CHECK_OK(job_wait(rank->endpoint, &ops[i]));
	}
	job_warm_up(rank);
	CHECK_EQUAL(job_statistic(rank->endpoint, "peers_lost"), 0);
	free(bytes);
}

/* Rank 1 is stopped again and again in mid-stream, and rank 2's stream goes on each time. */
static void stopped_sender_blocks_no_other(struct rank *rank)
{
	_Atomic bool *enough = rank->shared;
	uint64_t sent = 0;

	while (rank->id == VICTIM && !*enough) {
		int status = sluice_inject(rank->endpoint, rank->peers[0], NULL, 0, 0, 0, 0);

		CHECK(!status || status == -EAGAIN);
		if (status)
			job_poll(rank->endpoint);
		if (!status && ++sent % 1000 == 0)
			job_sleep(1);
	}
	for (int round = 0; rank->id != VICTIM && round < 40; round++) {
		if (rank->id == 2) {
			job_recv(rank->endpoint, rank->peers[0], 8, 2);
			job_send(rank->endpoint, rank->peers[0], 5000, 3);
			continue;
		}
		job_recv(rank->endpoint, rank->peers[VICTIM], 0, 0);
		CHECK_OK(kill(job_pid(VICTIM), SIGSTOP));
		job_send(rank->endpoint, rank->peers[2], 8, 2);
		job_recv(rank->endpoint, rank->peers[2], 5000, 3);
		CHECK_OK(kill(job_pid(VICTIM), SIGCONT));
	}
	/* Rank 0 must not close before it has taken the whole stream. */
	if (rank->id == VICTIM)
		job_send(rank->endpoint, rank->peers[0], 8, 1);
	if (rank->id == 0) {
		*enough = true;
		job_recv(rank->endpoint, rank->peers[VICTIM], 8, 1);
	}
}

/* The close comes first, with sends that have not even connected, and the receiver is late. */
static void close_delivers(struct rank *rank)
{
	static char bytes[MIB];

	if (rank->id == VICTIM) {
		job_fill(bytes, MIB, 1);
		for (size_t i = 0; i < 200; i++)
			CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes, i == 100 ? MIB : i,
			                     1, 0, 0, NULL));
		CHECK_OK(sluice_recv(rank->endpoint, rank->other, NULL, 0, 1, 0, 0, NULL));
		job_close(rank);
		job_barrier(rank);
		return;
	}
	job_sleep(300);
	for (size_t i = 0; i <= 100; i++)
		job_recv(rank->endpoint, rank->other, i == 100 ? MIB : i, 1);
	while (!sluice_peer_status(rank->endpoint, rank->other))
		job_poll(rank->endpoint);
	/* What came before the close is still there. */
	for (size_t i = 101; i < 200; i++)
		job_recv(rank->endpoint, rank->other, i, 1);
	job_barrier(rank);
	check_gone(rank, -EPIPE);
	CHECK_EQUAL(job_logged("sluice["), 0);
}

/* The receiver makes no call until the sender has closed. */
static void close_needs_no_help(struct rank *rank)
{
	for (size_t i = 0; rank->id == VICTIM && i < 200; i++)
		job_send(rank->endpoint, rank->other, i, 1);
	if (rank->id == VICTIM)
		job_close(rank);
	job_barrier_away(rank);
	for (size_t i = 0; rank->id == 0 && i < 200; i++)
		job_recv(rank->endpoint, rank->other, i, 1);
}

static void close_gives_up(struct rank *rank)
{
	static char bytes[MIB];
	struct op op = { 0 };

	job_warm_up(rank);
	if (rank->id == VICTIM) {
		CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes, MIB, 1, 0, 0, NULL));
		CHECK_EQUAL(sluice_endpoint_close(rank->endpoint), -ETIMEDOUT);
		rank->endpoint = NULL;
		CHECK_EQUAL(job_logged("SLUICE_CLOSE_TIMEOUT"), 1);
	}
	job_barrier(rank);
	if (rank->id == 0)
		CHECK_EQUAL(
			outcome(rank,
		                sluice_recv(rank->endpoint, rank->other, bytes, MIB, 1, 0, 0, &op),
		                &op),
			-EPIPE);
}

/* The receiver finds a whole ring and the goodbye together, with one receive posted. */
static void goodbye_overtakes_nothing(struct rank *rank)
{
	_Atomic bool *closed = rank->shared;
	const uint64_t count = 50;
	struct op op = { 0 };

	job_warm_up(rank);
	if (rank->id == VICTIM) {
		job_await_stop(0);
		for (uint64_t tag = 0; tag < count; tag++)
			job_send(rank->endpoint, rank->other, 0, tag);
		CHECK_EQUAL(sluice_endpoint_close(rank->endpoint), -ETIMEDOUT);
		rank->endpoint = NULL;
		*closed = true;
		CHECK_OK(kill(job_pid(0), SIGCONT));
		return;
	}
	CHECK_OK(sluice_recv(rank->endpoint, rank->other, NULL, 0, 0, 0, 0, &op));
	CHECK_OK(raise(SIGSTOP));
	CHECK(*closed);
	job_sleep(100);
	CHECK_OK(job_wait(rank->endpoint, &op));
	for (uint64_t tag = 1; tag < count; tag++)
		job_recv(rank->endpoint, rank->other, 0, tag);
}

/* Takes over ten seconds. With `argument`, both close with a send that the other never wants. */
static void close_lingers(struct rank *rank)
{
	static char bytes[MIB];

	job_fill(bytes, MIB, 1);
	if (rank->id == VICTIM || rank->argument) {
		int status;

		CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes, MIB, 1, 0, 0, NULL));
		status = sluice_endpoint_close(rank->endpoint);
		rank->endpoint = NULL;
		CHECK(rank->argument ? status == -ETIMEDOUT || status == -EPIPE : !status);
	} else {
		job_sleep(11000);
		job_recv(rank->endpoint, rank->other, MIB, 1);
	}
}

static void first_send_leaves_without_its_sender(struct rank *rank)
{
	(rank->id ? job_recv : job_send)(rank->endpoint, rank->other, 8, 1);
	job_barrier_away(rank);
}

#define KILLED(name, moment, knobs)                                              \
	{                                                                        \
		"killed/" name, killed, knobs, .argument = (moment), .ranks = 3, \
					       .killed = 1 << VICTIM             \
	}

int main(int argc, char **argv)
{
	static const struct job_case cases[] = {
		KILLED("unconnected", UNCONNECTED, ""),
		KILLED("idle", IDLE, ""),
		KILLED("out-of-credits", OUT_OF_CREDITS, "SLUICE_CREDITS=2 SLUICE_RING_SLOTS=2"),
		KILLED("unmatched", UNMATCHED, ""),
		KILLED("sending/copy", SENDING, "SLUICE_RNDV=copy"),
		KILLED("sending/get", SENDING, "SLUICE_RNDV=get"),
		KILLED("receiving/copy", RECEIVING, "SLUICE_RNDV=copy"),
		KILLED("receiving/get", RECEIVING, "SLUICE_RNDV=get"),
		KILLED("receiving/put", RECEIVING, "SLUICE_RNDV=put"),
		{ "stopped", stopped, "SLUICE_OUTAGE_LIMIT=1s", .argument = 2000 },
		{ "stopped/30s", stopped, "SLUICE_OUTAGE_LIMIT=15s", .argument = 2L * OUTAGE_MS,
		  .on_request = true },
		{ "stopped/sender", stopped_sender_blocks_no_other, "SLUICE_RING_SLOTS=0",
		  .ranks = 3 },
		{ "close/delivers", .run = close_delivers },
		{ "close/unaided", .run = close_needs_no_help },
		{ "close/gives-up", close_gives_up, .settings = "SLUICE_CLOSE_TIMEOUT=300ms" },
		{ "close/overtakes-nothing", goodbye_overtakes_nothing, "SLUICE_CLOSE_TIMEOUT=50ms",
		  .seconds = 10, .shm_only = true },
		{ "close/lingers", close_lingers, .endpoint_flags = SLUICE_ENDPOINT_LINGER,
		  .on_request = true },
		{ "close/both-linger", close_lingers, .argument = true,
		  .endpoint_flags = SLUICE_ENDPOINT_LINGER, .on_request = true },
		{ "first-send", .run = first_send_leaves_without_its_sender },
	};

	/* An adapter takes seconds to give up, and a kernel does not. */
	setenv("SLUICE_OUTAGE_LIMIT", job_on_tcp() ? "1s" : "15s", true);
	return job_main(argc, argv, cases, COUNT(cases));
}
