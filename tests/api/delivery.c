/* What a send's completion means, and what becomes of injects that cannot leave at once. */
#include <signal.h>

#include "job.h"

#define QUEUED_INJECTS 65536

static const size_t lengths[] = { 0, 8, 3000, 12 * KIB, 600 * KIB };
static char bytes[600 * KIB];

/* Both call it. Rank 1 stops, and rank 0 returns when it has. */
static void stop_receiver(struct rank *rank)
{
	job_barrier(rank);
	if (rank->id)
		raise(SIGSTOP);
	else
		job_await_stop(1);
}

static void delivered_waits_for_the_peer(struct rank *rank)
{
	struct op plain = { 0 }, delivered = { 0 };

	job_warm_up(rank);
	stop_receiver(rank);
	if (rank->id == 0) {
		job_fill(bytes, 8, 1);
		CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes, 8, 1, 0, SLUICE_DELIVERED,
		                     &delivered));
		CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes, 8, 1, 0, 0, &plain));
		CHECK_OK(job_wait(rank->endpoint, &plain));
		job_poll_for(rank->endpoint, 100);
		CHECK(!delivered.finished);
		CHECK_OK(kill(job_pid(1), SIGCONT));
		CHECK_OK(job_wait(rank->endpoint, &delivered));
	}
	/* No receive is posted until it has completed. */
	job_barrier(rank);
	for (int i = 0; rank->id && i < 2; i++)
		job_recv(rank->endpoint, rank->other, 8, 1);
}

static void matched_waits_for_the_receive(struct rank *rank)
{
	for (size_t i = 0; i < COUNT(lengths); i++) {
		struct op op = { 0 };

		job_fill(bytes, lengths[i], i);
		CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes, lengths[i], i, 0,
		                     SLUICE_MATCHED, &op));
		job_poll_for(rank->endpoint, 30);
		CHECK(!op.finished);
		job_barrier(rank);
		job_recv(rank->endpoint, rank->other, lengths[i], i);
		CHECK_OK(job_wait(rank->endpoint, &op));
		CHECK_EQUAL(op.done.length, lengths[i]);
	}
}

/* When the send completes, its bytes are in the receive's buffer. */
static void delivered_has_arrived(struct rank *rank)
{
	_Atomic size_t *completed = rank->shared;

	for (size_t i = 0; i < COUNT(lengths); i++) {
		struct op op = { 0 };

		job_fill(bytes, lengths[i], rank->id ? 99 : i);
		if (rank->id)
			CHECK_OK(sluice_recv(rank->endpoint, rank->other, bytes, lengths[i], i, 0,
			                     0, &op));
		job_barrier(rank);
		if (rank->id == 0) {
			CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes, lengths[i], i, 0,
			                     SLUICE_DELIVERED, &op));
			CHECK_OK(job_wait(rank->endpoint, &op));
			++*completed;
			continue;
		}
		for (; *completed == i; job_sleep(2))
			job_poll(rank->endpoint);
		CHECK(job_filled(bytes, lengths[i], i));
		CHECK_OK(job_wait(rank->endpoint, &op));
	}
}

static uint64_t inject_until_refused(struct rank *rank, uint64_t most)
{
	uint64_t count = 0;
	int status = 0;

	while (count < most && !(status = sluice_inject(rank->endpoint, rank->other, &count,
	                                                sizeof(count), 1, 0, 0)))
		count++;
	CHECK(!status || status == -EAGAIN);
	return count;
}

/* The receiver is stopped while they start, and the sender makes no call while they arrive. */
static void injects_wait_for_nobody(struct rank *rank)
{
	_Atomic uint64_t *sent = rank->shared;
	uint64_t most = job_on_verbs() ? 1000 : 2 * QUEUED_INJECTS, number;

	if (rank->argument)
		job_warm_up(rank);
	stop_receiver(rank);
	if (rank->id == 0) {
		*sent = inject_until_refused(rank, most);
		CHECK_THAT(*sent, >=, job_on_verbs() ? most : QUEUED_INJECTS);
		/* On TCP, each credit may carry a packet full of them. */
		CHECK_THAT(*sent, <=, QUEUED_INJECTS + (job_on_tcp() ? 32 * 128 : 200));
		CHECK_OK(kill(job_pid(1), SIGCONT));
	}
	for (uint64_t i = 0; rank->id && i < *sent; i++) {
		struct op op = { 0 };

		CHECK_OK(sluice_recv(rank->endpoint, rank->other, &number, sizeof(number), 1, 0, 0,
		                     &op));
		CHECK_OK(job_wait(rank->endpoint, &op));
		CHECK_EQUAL(number, i);
	}
	job_barrier_away(rank);
	CHECK_EQUAL(job_poll(rank->endpoint), 0);
}

enum loss {
	IN_THE_RING,
	QUEUED,
	WHILE_CLOSING
};

static void close_reports_the_loss(struct rank *rank)
{
	job_warm_up(rank);
	stop_receiver(rank);
	if (rank->argument == WHILE_CLOSING)
		CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes, sizeof(bytes), 1, 0, 0,
		                     NULL));
	else
		inject_until_refused(rank, rank->argument == QUEUED ? 1000 : 1);
	CHECK_OK(kill(job_pid(1), SIGKILL));
	while (rank->argument != WHILE_CLOSING && !sluice_peer_status(rank->endpoint, rank->other))
		CHECK_EQUAL(job_poll(rank->endpoint), 0);
	CHECK_EQUAL(sluice_endpoint_close(rank->endpoint), -ECONNRESET);
	rank->endpoint = NULL;
	CHECK_EQUAL(job_logged("closing with sends lost"), 1);
}

/* The peer took the message, and died before it had acknowledged it. */
static void close_reports_no_false_loss(struct rank *rank)
{
	job_warm_up(rank);
	(rank->id ? job_recv : job_send)(rank->endpoint, rank->other, 8, 1);
	if (rank->id)
		raise(SIGKILL);
	while (!sluice_peer_status(rank->endpoint, rank->other))
		CHECK_EQUAL(job_poll(rank->endpoint), 0);
}

#define LOSS(name, loss)                                                                       \
	{                                                                                      \
		"lost/" name, close_reports_the_loss,                                          \
			"SLUICE_OUTAGE_LIMIT=1s SLUICE_CLOSE_TIMEOUT=30s", .argument = (loss), \
									   .killed = 2         \
	}

int main(int argc, char **argv)
{
	static const struct job_case cases[] = {
		{ "delivered/waits", .run = delivered_waits_for_the_peer },
		{ "delivered/get", delivered_has_arrived, .settings = "SLUICE_RNDV=get" },
		{ "delivered/put", delivered_has_arrived, .settings = "SLUICE_RNDV=put" },
		{ "delivered/copy", delivered_has_arrived, .settings = "SLUICE_RNDV=copy" },
		{ "matched", .run = matched_waits_for_the_receive },
		{ "matched/self", matched_waits_for_the_receive, .ranks = 1 },
		{ "injects/unconnected", .run = injects_wait_for_nobody },
		{ "injects/connected", injects_wait_for_nobody, .argument = true },
		LOSS("in-the-ring", IN_THE_RING),
		{ "lost/nothing", close_reports_no_false_loss, .killed = 2, .shm_only = true },
		{ "lost/nothing/channel", close_reports_no_false_loss, "SLUICE_RING_SLOTS=0",
		  .killed = 2, .shm_only = true },
		LOSS("queued", QUEUED),
		LOSS("while-closing", WHILE_CLOSING),
	};

	return job_main(argc, argv, cases, COUNT(cases));
}
