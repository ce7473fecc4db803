/* Pausing in mid-stream releases the adapter, and the stream goes on in order after a resume. */
#include <netinet/in.h>
#include <stdio.h>
#include <unistd.h>

#include "job.h"

#define MESSAGES 120

struct message {
	char *out, *in;
	struct op sent, received;
};

static size_t length_of(size_t i)
{
	return i % 10 == 9 ? 600 * KIB + i : i % 10 == 4 ? 12 * KIB : i;
}

static void post(struct rank *rank, struct message *messages, size_t from, size_t until)
{
	for (size_t i = from; i < until; i++) {
		struct message *message = &messages[i];

		job_fill(message->out = job_alloc(length_of(i)), length_of(i), i);
		message->in = job_alloc(length_of(i));
		CHECK_OK(sluice_send(rank->endpoint, rank->other, message->out, length_of(i), 1, 0,
		                     0, &message->sent));
		CHECK_OK(sluice_recv(rank->endpoint, rank->other, message->in, length_of(i), 1, 0,
		                     0, &message->received));
	}
}

/* Every adapter resource belongs to an open device, so a process with none has no resource. */
static int open_adapters(void)
{
	int count = 0;

	for (int fd = 0; fd < 256; fd++) {
		char path[64], target[256] = "";

		snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
		count += readlink(path, target, sizeof(target) - 1) > 0 &&
		         strstr(target, "infiniband");
	}
	return count;
}

static int open_sockets(void)
{
	int count = 0;

	for (int fd = 3; fd < 256; fd++) {
		int protocol = 0;

		getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol,
		           &(socklen_t){ sizeof(protocol) });
		count += protocol == IPPROTO_TCP;
	}
	return count;
}

static int resources_shown(void)
{
	FILE *tool =
		popen("for kind in ctx pd cq qp srq mr; do rdma resource show $kind; done", "r");
	char line[512], own[32];
	int count = 0;

	CHECK(tool);
	snprintf(own, sizeof(own), " pid %d ", getpid());
	while (fgets(line, sizeof(line), tool))
		count += strstr(line, own) != NULL;
	CHECK_OK(pclose(tool));
	return count;
}

static void shows_no_resources(struct rank *rank)
{
	job_warm_up(rank);
	CHECK_THAT(resources_shown(), >, 0);
	job_barrier(rank);
	CHECK_OK(sluice_pause(rank->context, 1000));
	CHECK_EQUAL(resources_shown(), 0);
	CHECK_OK(sluice_resume(rank->context));
	job_exchange_addresses(rank);
	job_warm_up(rank);
}

/* `argument` has a bit for each rank that pauses. */
static void stream(struct rank *rank)
{
	bool pausing = rank->argument >> rank->id & 1;
	sluice_peer other = rank->other;

	for (int round = 0; round < 3; round++) {
		struct message messages[MESSAGES] = { { 0 } };

		post(rank, messages, 0, MESSAGES / 3);
		for (int polls = 0; polls < 10 * round; polls++)
			job_poll(rank->endpoint);
		CHECK(!job_on_network() || open_adapters() + open_sockets());
		if (pausing) {
			CHECK_OK(sluice_pause(rank->context, round == 1 ? 0 : 5000));
			CHECK_EQUAL(open_adapters() + open_sockets(), 0);
		}
		job_barrier(rank);
		post(rank, messages, MESSAGES / 3, 2 * MESSAGES / 3);
		job_poll_for(rank->endpoint, 50);
		CHECK(!pausing || !messages[MESSAGES / 3].sent.finished);
		job_barrier(rank);
		if (pausing)
			CHECK_OK(sluice_resume(rank->context));
		job_exchange_addresses(rank);
		CHECK_EQUAL(rank->other, other);
		post(rank, messages, 2 * MESSAGES / 3, MESSAGES);
		for (size_t i = 0; i < MESSAGES; i++) {
			CHECK_OK(job_wait(rank->endpoint, &messages[i].sent));
			CHECK_OK(job_wait(rank->endpoint, &messages[i].received));
			CHECK(job_filled(messages[i].in, length_of(i), i));
			free(messages[i].out);
			free(messages[i].in);
		}
		job_barrier(rank);
	}
	CHECK_EQUAL(job_logged("sluice["), 0);
}

/* A pause is no outage, however long. */
static void outlasts_the_outage_limit(struct rank *rank)
{
	job_warm_up(rank);
	job_barrier(rank);
	if (rank->id) {
		CHECK_OK(sluice_pause(rank->context, 1000));
		job_sleep(1500);
		CHECK_OK(sluice_resume(rank->context));
	}
	job_exchange_addresses(rank);
	job_warm_up(rank);
}

static void closes_while_paused(struct rank *rank)
{
	job_warm_up(rank);
	job_barrier(rank);
	CHECK_OK(sluice_pause(rank->context, 1000));
	job_barrier(rank);
	job_close(rank);
}

/* Rank 1 never learns the new address, so its answer to the pause is the last that rank 0 hears. */
static void peer_closes_meanwhile(struct rank *rank)
{
	job_warm_up(rank);
	if (rank->id)
		job_recv(rank->endpoint, rank->other, 8, 1);
	else
		job_send(rank->endpoint, rank->other, 8, 1);
	job_barrier(rank);
	if (!rank->id)
		CHECK_OK(sluice_pause(rank->context, 0));
	job_barrier(rank);
	if (rank->id)
		job_close(rank);
	job_barrier(rank);
	if (!rank->id)
		CHECK_OK(sluice_resume(rank->context));
	job_close(rank);
}

int main(int argc, char **argv)
{
	static const struct job_case cases[] = {
		{ "one", stream, .argument = 1 },
		{ "both", stream, .argument = 3 },
		{ "both/put", stream, "SLUICE_RNDV=put", .argument = 3 },
		{ "both/starved", stream, "SLUICE_RNDV=copy SLUICE_CREDITS=2", .argument = 3 },
		{ "resources", shows_no_resources, .verbs_only = true },
		{ "long", outlasts_the_outage_limit, .settings = "SLUICE_OUTAGE_LIMIT=700ms" },
		{ "close", .run = closes_while_paused },
		{ "close/peer", peer_closes_meanwhile, .settings = "SLUICE_OUTAGE_LIMIT=3s" },
	};

	return job_main(argc, argv, cases, COUNT(cases));
}
