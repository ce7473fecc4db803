/* Sixteen threads a rank: on one endpoint, asleep on it, on one each, and in one progress group. */
#include <pthread.h>

#include "job.h"

#define THREADS 16

enum sharing {
	SHARED,
	SLEEPING,
	SEPARATE,
	GROUPED
};

struct worker {
	pthread_t thread;
	const struct rank *rank;
	sluice_endpoint *endpoint;
	sluice_peer peer;
	uint64_t number;
};

/* Another thread may take this one's completion just before it sleeps, hence the timeout. */
static void await(const struct worker *worker, struct op *op)
{
	while (worker->rank->argument == SLEEPING &&
	       !__atomic_load_n(&op->finished, __ATOMIC_ACQUIRE)) {
		int status = sluice_wait(worker->endpoint, 1);

		CHECK(!status || status == -ETIMEDOUT);
		job_poll(worker->endpoint);
	}
	CHECK_OK(job_wait(worker->endpoint, op));
}

static void receive(const struct worker *worker, struct iovec *in, bool claim, struct op *op)
{
	struct sluice_completion found;
	sluice_message *message;

	if (!claim) {
		CHECK_OK(sluice_recvv(worker->endpoint, worker->peer, in, 1, worker->number, 0, 0,
		                      op));
		return;
	}
	while (sluice_probe(worker->endpoint, SLUICE_ANY_PEER, worker->number, 0, 0, &found,
	                    sizeof(found), &message))
		job_poll(worker->endpoint);
	CHECK_OK(sluice_recv_claimed(worker->endpoint, message, in, 1, 0, op));
}

static void *converse(void *argument)
{
	static const size_t lengths[] = { 8, 0, 200, 8, 3000, 8, 20000, 70000 };
	const struct worker *worker = argument;
	char *out = job_alloc(70000), *in = job_alloc(70000);

	for (uint64_t round = 0; round < (job_on_verbs() ? 16 : 64); round++) {
		size_t length = lengths[(round + worker->number) % COUNT(lengths)];
		uint64_t seed = round * THREADS + worker->number;
		struct op sent = { 0 }, received = { 0 };

		job_fill(out, length, seed);
		CHECK_OK(sluice_send(worker->endpoint, worker->peer, out, length, worker->number, 0,
		                     0, &sent));
		receive(worker, &(struct iovec){ in, length }, round % 5 == 4, &received);
		await(worker, &sent);
		await(worker, &received);
		CHECK(received.done.length == length && job_filled(in, length, seed));
	}
	free(out);
	free(in);
	return NULL;
}

static void open_own(struct rank *rank, struct worker *worker)
{
	struct sluice_endpoint_attr attr = { .size = sizeof(attr) };
	char address[SLUICE_ADDRESS_SIZE];

	if (rank->argument == GROUPED) {
		attr.flags = SLUICE_ENDPOINT_THREAD_SAFE;
		attr.group = rank->endpoint;
	}
	CHECK_OK(sluice_endpoint_open(rank->context, &attr, &worker->endpoint));
	for (int id = 0; id < 2; id++) {
		CHECK_OK(sluice_endpoint_address(worker->endpoint, address));
		job_broadcast(rank, id, address, sizeof(address));
		if (id != rank->id)
			CHECK_OK(sluice_peer_add(worker->endpoint, address, &worker->peer));
	}
}

static void *converse_and_close(void *argument)
{
	const struct worker *worker = argument;

	converse(argument);
	if (worker->endpoint != worker->rank->endpoint)
		CHECK_OK(sluice_endpoint_close(worker->endpoint));
	return NULL;
}

static void sixteen(struct rank *rank)
{
	struct worker workers[THREADS];

	for (uint64_t i = 0; i < THREADS; i++) {
		workers[i] = (struct worker){
			.rank = rank, .endpoint = rank->endpoint, .peer = rank->other, .number = i
		};
		if (rank->argument >= SEPARATE)
			open_own(rank, &workers[i]);
	}
	for (size_t i = 0; i < THREADS; i++)
		CHECK_OK(pthread_create(&workers[i].thread, NULL, converse_and_close, &workers[i]));
	for (size_t i = 0; i < THREADS; i++)
		CHECK_OK(pthread_join(workers[i].thread, NULL));
}

static void *sleep_for_one(void *endpoint)
{
	struct sluice_completion done;

	do
		CHECK_OK(sluice_wait(endpoint, -1));
	while (!sluice_poll(endpoint, &done, 1, sizeof(done)));
	return NULL;
}

/* Each completion, posted here or sent from there, gets one of the sleepers out. */
static void sleepers_all_wake(struct rank *rank)
{
	struct sluice_completion own = { 0 };
	pthread_t threads[THREADS];

	for (size_t i = 0; i < THREADS; i++)
		CHECK_OK(pthread_create(&threads[i], NULL, sleep_for_one, rank->endpoint));
	job_sleep(100);
	for (size_t i = 0; i < THREADS / 2; i++) {
		CHECK_OK(sluice_post_completion(rank->endpoint, &own, sizeof(own)));
		CHECK_OK(sluice_recv(rank->endpoint, rank->other, NULL, 0, 1, 0, 0, NULL));
		CHECK_OK(sluice_send(rank->endpoint, rank->other, NULL, 0, 1, 0, SLUICE_QUIET,
		                     NULL));
	}
	for (size_t i = 0; i < THREADS; i++)
		CHECK_OK(pthread_join(threads[i], NULL));
}

/* The caller is one thread, but the service thread enters its endpoint between its calls. */
static void shares_with_the_service_thread(struct rank *rank)
{
	struct worker worker = { .rank = rank, .endpoint = rank->endpoint, .peer = rank->other };

	for (long end = job_milliseconds() + 700, more = true; more;) {
		converse(&worker);
		more = job_milliseconds() < end;
		job_broadcast(rank, 0, &more, sizeof(more));
		job_sleep(30);
	}
}

#define SAFE SLUICE_ENDPOINT_THREAD_SAFE

int main(int argc, char **argv)
{
	static const struct job_case cases[] = {
		{ "shared", sixteen, .argument = SHARED, .endpoint_flags = SAFE },
		{ "shared/starved", sixteen,
		  "SLUICE_CREDITS=2 SLUICE_SQ_DEPTH=4 SLUICE_RING_SLOTS=2", .argument = SHARED,
		  .endpoint_flags = SAFE },
		{ "shared/progress", sixteen, "SLUICE_PROGRESS=thread", .argument = SHARED,
		  .endpoint_flags = SAFE },
		{ "shared/idle-sleep", sixteen, "SLUICE_IDLE=sleep", .argument = SHARED,
		  .endpoint_flags = SAFE },
		{ "sleeping", sixteen, .argument = SLEEPING,
		  .endpoint_flags = SAFE | SLUICE_ENDPOINT_WAIT },
		{ "separate", sixteen, .argument = SEPARATE },
		{ "grouped", sixteen, .argument = GROUPED, .endpoint_flags = SAFE },
		{ "sleepers", sleepers_all_wake, .endpoint_flags = SAFE | SLUICE_ENDPOINT_WAIT },
		{ "service", .run = shares_with_the_service_thread },
		{ "service/progress", shares_with_the_service_thread,
		  .settings = "SLUICE_PROGRESS=thread" },
	};

	return job_main(argc, argv, cases, COUNT(cases));
}
