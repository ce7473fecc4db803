/* Messages from and to a GPU's memory. */
#include <signal.h>
#include <unistd.h>

#include "common.h"

/* Before and after each message, which so starts at an odd address. */
#define GUARD ((size_t)67)
#define LONG (MIB + 12345)

static void send_from(struct rank *rank, sluice_peer to, void *bytes, size_t length, uint64_t tag)
{
	struct op op = { 0 };

	gpu_fill(bytes, length, tag);
	CHECK_OK(sluice_send(rank->endpoint, to, bytes, length, tag, 0, SLUICE_GPU, &op));
	CHECK_OK(job_wait(rank->endpoint, &op));
	/* A copy that was still to be made would now take these. */
	gpu_fill(bytes, length, 0);
}

static void receive_in(struct rank *rank, void *bytes, size_t length, uint64_t tag)
{
	struct op op = { 0 };

	CHECK_OK(sluice_recv(rank->endpoint, SLUICE_ANY_PEER, bytes, length, tag, 0, SLUICE_GPU,
	                     &op));
	CHECK_OK(job_wait(rank->endpoint, &op));
	CHECK_EQUAL(op.done.length, length);
	CHECK(op.done.buffer == bytes);
	CHECK(gpu_filled(bytes, length, tag));
}

static void pass(struct rank *rank, void *bytes, size_t length, uint64_t tag)
{
	if (rank->id)
		receive_in(rank, bytes, length, tag);
	else
		send_from(rank, rank->other, bytes, length, tag);
}

static void await_message(struct rank *rank, uint64_t tag, sluice_message **claim)
{
	while (sluice_probe(rank->endpoint, SLUICE_ANY_PEER, tag, 0, 0, NULL, 0, claim))
		job_poll(rank->endpoint);
}

static void sizes(struct rank *rank)
{
	static const size_t lengths[] = { 0,        1,        8,         256,           257, 4000,
		                          16 * KIB, 40 * KIB, 256 * KIB, 256 * KIB + 1, LONG };
	const enum kind kind = kind_of(rank, rank->id);
	uint8_t *memory = gpu_alloc(kind, LONG + 2 * GUARD), *bytes = memory + GUARD;
	uint64_t tag = 0;

	CHECK_EQUAL(sluice_is_gpu_memory(bytes), kind != HOST);
	job_warm_up(rank);
	for (size_t i = 0; i < 2 * COUNT(lengths); i++) {
		const size_t length = lengths[i / 2];

		tag++;
		if (rank->id && i % 2)
			await_message(rank, tag, NULL);
		pass(rank, bytes, length, tag);
		CHECK(gpu_filled(memory, GUARD, 0) && gpu_filled(bytes + length, GUARD, 0));
	}
	CHECK_EQUAL(counted(rank, "gpu_staged") + counted(rank, "gpu_ipc") +
	                    counted(rank, "gpu_direct"),
	            kind == HOST ? 0 : 2 * COUNT(lengths) - 2);
	if (rank->argument == PAIR(PLAIN, PLAIN))
		CHECK_THAT(counted(rank, usual_way()), >=, 6);
	if (kind_of(rank, 0) > PLAIN)
		CHECK_EQUAL(counted(rank, "gpu_ipc"), 0);
	if (kind > PLAIN)
		CHECK_EQUAL(counted(rank, "gpu_direct"), 0);
}

/* More transfers than there are stages, both ways at once. */
static void crowd(struct rank *rank)
{
	enum {
		MESSAGES = 24
	};
	const size_t length = 300 * KIB;
	const enum kind kind = kind_of(rank, rank->id);
	uint8_t *out = gpu_alloc(kind, MESSAGES * length), *in = gpu_alloc(kind, MESSAGES * length);
	struct op ops[2 * MESSAGES] = { 0 };

	for (size_t i = 0; i < MESSAGES; i++) {
		gpu_fill(out + i * length, length, 1 + i + (size_t)100 * rank->id);
		CHECK_OK(sluice_send(rank->endpoint, rank->other, out + i * length, length, i, 0,
		                     SLUICE_GPU, &ops[i]));
	}
	for (size_t i = 0; i < MESSAGES; i++)
		CHECK_OK(sluice_recv(rank->endpoint, rank->other, in + i * length, length, i, 0,
		                     SLUICE_GPU, &ops[MESSAGES + i]));
	for (size_t i = 0; i < COUNT(ops); i++)
		CHECK_OK(job_wait(rank->endpoint, &ops[i]));
	for (size_t i = 0; i < MESSAGES; i++)
		CHECK(gpu_filled(in + i * length, length, 1 + i + (size_t)100 * !rank->id));
}

static void pieces(struct rank *rank)
{
	for (size_t unit = 5; unit < MIB; unit *= 200) {
		uint8_t *whole = gpu_alloc(HOST, 6 * unit);
		struct iovec iov[3];
		struct op op = { 0 };
		size_t at = 0;

		gpu_fill(whole, 6 * unit, rank->id ? 0 : unit);
		for (size_t i = 0; i < COUNT(iov); at += iov[i++].iov_len) {
			iov[i].iov_len = (rank->id ? 3 - i : 1 + i) * unit;
			iov[i].iov_base = gpu_alloc((enum kind)i, iov[i].iov_len);
			gpu_copy(iov[i].iov_base, whole + at, iov[i].iov_len);
		}
		CHECK_OK((rank->id ? sluice_recvv : sluice_sendv)(
			rank->endpoint, rank->other, iov, COUNT(iov), 1, 0, SLUICE_GPU, &op));
		CHECK_OK(job_wait(rank->endpoint, &op));
		at = 0;
		for (size_t i = 0; i < COUNT(iov); at += iov[i++].iov_len) {
			gpu_copy(whole + at, iov[i].iov_base, iov[i].iov_len);
			gpu_free((enum kind)i, iov[i].iov_base, iov[i].iov_len);
		}
		CHECK(gpu_filled(whole, 6 * unit, unit));
		free(whole);
	}
}

static void truncated(struct rank *rank)
{
	uint8_t *bytes = gpu_alloc(PLAIN, LONG);

	for (size_t length = 100; length <= LONG; length *= 100) {
		struct op op = { 0 };

		if (!rank->id) {
			send_from(rank, rank->other, bytes, length, length);
			continue;
		}
		CHECK_OK(sluice_recv(rank->endpoint, rank->other, bytes, length / 2, length, 0,
		                     SLUICE_GPU, &op));
		CHECK_EQUAL(job_wait(rank->endpoint, &op), -EMSGSIZE);
		CHECK(gpu_filled(bytes, length / 2, length) &&
		      gpu_filled(bytes + length / 2, length / 2, 0));
	}
}

static void modes(struct rank *rank)
{
	static const uint32_t flags[] = { SLUICE_MATCHED, SLUICE_DELIVERED, SLUICE_COPY };
	uint8_t *bytes = gpu_alloc(PLAIN, LONG);
	sluice_endpoint *endpoint = rank->endpoint;
	sluice_message *claim;
	struct op op = { 0 };

	for (size_t i = 0; i < 2 * COUNT(flags) - 1; i++) {
		const size_t length = i % 2 ? LONG : 200;

		if (rank->id) {
			receive_in(rank, bytes, length, i + 1);
			continue;
		}
		gpu_fill(bytes, length, i + 1);
		CHECK_OK(sluice_send(endpoint, rank->other, bytes, length, i + 1, 0,
		                     SLUICE_GPU | flags[i / 2], &op));
		CHECK_OK(job_wait(endpoint, &op));
	}
	if (!rank->id) {
		gpu_fill(bytes, 99, 7);
		CHECK_OK(sluice_inject(endpoint, rank->other, bytes, 99, 7, 0, SLUICE_GPU));
		send_from(rank, rank->other, bytes, LONG, 8);
		return;
	}
	receive_in(rank, bytes, 99, 7);
	await_message(rank, 8, &claim);
	CHECK_OK(sluice_recv_claimed(endpoint, claim, &(struct iovec){ bytes, LONG }, 1, SLUICE_GPU,
	                             &op));
	CHECK_OK(job_wait(endpoint, &op));
	CHECK(gpu_filled(bytes, LONG, 8));
	CHECK_OK(sluice_recv(endpoint, rank->other, bytes, LONG, 9, 0, SLUICE_GPU, &op));
	CHECK_OK(sluice_cancel(endpoint, &op));
	CHECK_EQUAL(job_wait(endpoint, &op), -ECANCELED);
	/* This one is still posted at the close. */
	CHECK_OK(sluice_recv(endpoint, SLUICE_ANY_PEER, bytes, LONG, 9, 0, SLUICE_GPU, NULL));
}

static void multi_receive(struct rank *rank)
{
	static const size_t lengths[] = { 100, 200 * KIB, 3000 };
	uint8_t *bytes = gpu_alloc(PLAIN, MIB);

	if (rank->id)
		CHECK_OK(sluice_recv(rank->endpoint, rank->other, bytes, MIB, 0, UINT64_MAX,
		                     SLUICE_GPU | SLUICE_MULTI_RECV, NULL));
	for (size_t i = 0; i < COUNT(lengths); i++) {
		struct sluice_completion done;

		if (!rank->id) {
			send_from(rank, rank->other, bytes, lengths[i], i + 1);
			continue;
		}
		done = job_next(rank->endpoint);
		CHECK_OK(done.status);
		CHECK(gpu_filled(done.buffer, lengths[done.tag - 1], done.tag));
	}
}

/* To the endpoint itself, and to another of the same process, which cannot open its own handle. */
static void own_process(struct rank *rank)
{
	uint8_t *from = gpu_alloc(PLAIN, LONG), *to = gpu_alloc(kind_of(rank, 1), LONG);
	sluice_endpoint *receivers[2] = { rank->endpoint };
	sluice_peer peers[2] = { rank->peers[0] };
	char address[SLUICE_ADDRESS_SIZE];

	CHECK_OK(sluice_endpoint_open(rank->context, NULL, &receivers[1]));
	CHECK_OK(sluice_endpoint_address(receivers[1], address));
	CHECK_OK(sluice_peer_add(rank->endpoint, address, &peers[1]));
	for (size_t i = 0; i < 4; i++) {
		const size_t length = i % 2 ? LONG : 100;
		struct op sent = { 0 }, received = { 0 };

		gpu_fill(from, length, i + 1);
		CHECK_OK(sluice_send(rank->endpoint, peers[i / 2], from, length, 0, 0, SLUICE_GPU,
		                     &sent));
		CHECK_OK(sluice_recv(receivers[i / 2], SLUICE_ANY_PEER, to, length, 0, 0,
		                     SLUICE_GPU, &received));
		while (!sent.finished || !received.finished) {
			job_poll(receivers[0]);
			job_poll(receivers[1]);
		}
		CHECK(!sent.done.status && !received.done.status && gpu_filled(to, length, i + 1));
	}
	if (kind_of(rank, 1) == PLAIN)
		CHECK_THAT(job_statistic(receivers[1], usual_way()), >, 0);
	CHECK_OK(sluice_endpoint_close(receivers[1]));
}

/* Both ends free their buffers after each message, and get the same addresses again. */
static void reuse(struct rank *rank)
{
	const void *last = NULL;
	unsigned repeats = 0, rounds = 12;

	job_warm_up(rank);
	for (uint64_t round = 1; round <= rounds; round++) {
		const size_t length = round % 4 ? 100 * KIB : 3 * MIB;
		uint8_t *bytes = gpu_alloc(PLAIN, length);

		repeats += bytes == last;
		last = bytes;
		pass(rank, bytes, length, round);
		pass(rank, bytes + length / 2, length / 2, round + 100);
		gpu_free(PLAIN, bytes, length);
	}
	CHECK_THAT(repeats, >, 0);
	CHECK_THAT(counted(rank, usual_way()), >=, 2 * rounds - 1);
}

/* Many buffers that live at once pass through a cache of two, and nothing outlasts the close. */
static void small_cache(struct rank *rank)
{
	int (*objects)(void) = gpu_stand_in("stand_in_objects");
	uint8_t *buffers[6];

	job_warm_up(rank);
	for (size_t i = 0; i < 3 * COUNT(buffers); i++) {
		if (i < COUNT(buffers))
			buffers[i] = gpu_alloc(PLAIN, 100 * KIB);
		pass(rank, buffers[i % COUNT(buffers)], 100 * KIB, i + 1);
	}
	CHECK_THAT(counted(rank, usual_way()), >=, 3 * COUNT(buffers) - 1);
	/* Two streams, an event, the stages and two mappings. */
	CHECK(!objects || objects() <= 6);
	job_barrier(rank);
	job_close(rank);
	CHECK(!objects || !objects());
}

/* Longer than one copy between GPUs. */
static void huge(struct rank *rank)
{
	pass(rank, gpu_alloc(PLAIN, 300 * MIB), 300 * MIB, 1);
	CHECK_EQUAL(counted(rank, usual_way()), 1);
}

static void turned_off(struct rank *rank)
{
	pass(rank, gpu_alloc(PLAIN, LONG), LONG, 1);
	CHECK_EQUAL(counted(rank, "gpu_staged"), 1);
	CHECK_EQUAL(counted(rank, "gpu_ipc") + counted(rank, "gpu_direct"), 0);
}

/* The last reset comes before the close, as it does in many programs. */
static void reset(struct rank *rank)
{
	for (uint64_t round = 1; round <= 2; round++) {
		uint8_t *bytes = gpu_alloc(PLAIN, LONG);

		pass(rank, bytes, 100, round);
		pass(rank, bytes, LONG, round + 10);
		job_barrier(rank);
		gpu_reset();
	}
}

static void during_capture(struct rank *rank)
{
	uint8_t *bytes = gpu_alloc(PLAIN, LONG);

	for (size_t length = 100; length <= LONG; length *= 100) {
		struct op op = { 0 };
		void *stream;

		gpu_fill(bytes, length, rank->id ? 0 : length);
		stream = gpu_begin_capture();
		CHECK_OK((rank->id ? sluice_recvv : sluice_sendv)(rank->endpoint, rank->other,
		                                                  &(struct iovec){ bytes, length },
		                                                  1, 1, 0, SLUICE_GPU, &op));
		CHECK_OK(job_wait(rank->endpoint, &op));
		gpu_end_capture(stream);
		CHECK(gpu_filled(bytes, length, length));
	}
}

static void paused(struct rank *rank)
{
	uint8_t *bytes = gpu_alloc(PLAIN, LONG);

	pass(rank, bytes, LONG, 1);
	job_barrier(rank);
	CHECK_OK(sluice_pause(rank->context, 1000));
	job_barrier(rank);
	CHECK_OK(sluice_resume(rank->context));
	job_exchange_addresses(rank);
	pass(rank, bytes, LONG, 2);
}

/* The receive ends, whether or not it could still read the buffer. */
static void sender_dies(struct rank *rank)
{
	uint8_t *bytes = gpu_alloc(PLAIN, LONG);
	struct op op = { 0 };

	pass(rank, bytes, LONG, 1);
	if (!rank->id) {
		gpu_fill(bytes, LONG, 2);
		CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes, LONG, 2, 0, SLUICE_GPU,
		                     &op));
		job_barrier(rank);
		kill(getpid(), SIGKILL);
	}
	await_message(rank, 2, NULL);
	job_barrier(rank);
	while (!sluice_peer_status(rank->endpoint, rank->other))
		job_poll_for(rank->endpoint, 10);
	CHECK_OK(sluice_recv(rank->endpoint, rank->other, bytes, LONG, 2, 0, SLUICE_GPU, &op));
	CHECK_EQUAL(job_wait(rank->endpoint, &op), -ECONNRESET);
}

static void refusals(struct rank *rank)
{
	uint8_t *bytes = gpu_alloc(PLAIN, 4 * MIB), *host = gpu_alloc(HOST, 8 * MIB);
	sluice_endpoint *endpoint = rank->endpoint;
	struct sluice_packer packer = { 0 };
	struct op op = { 0 };

	CHECK_EQUAL(sluice_inject(endpoint, rank->other, bytes, 8, 0, 0, SLUICE_GPU | SLUICE_NOW),
	            -EAGAIN);
	CHECK_EQUAL(sluice_send(endpoint, rank->other, bytes, 300, 0, 0, SLUICE_GPU | SLUICE_COPY,
	                        NULL),
	            -EMSGSIZE);
	CHECK_EQUAL(sluice_recv(endpoint, rank->other, &packer, 8, 0, 0, SLUICE_GPU | SLUICE_PACKED,
	                        NULL),
	            -EINVAL);
	/* The send runs past the end of its allocation. */
	if (rank->id)
		CHECK_OK(sluice_recv(endpoint, rank->other, host, 8 * MIB, 0, 0, 0, &op));
	else
		CHECK_OK(sluice_send(endpoint, rank->other, bytes + 100, 4 * MIB, 0, 0, SLUICE_GPU,
		                     &op));
	CHECK_EQUAL(job_wait(endpoint, &op), rank->id ? -EFAULT : -EIO);
	CHECK_EQUAL(job_logged("still allocated and long enough"), !rank->id);
	pass(rank, bytes, LONG, 1);
	free(host);
}

static const struct job_case cases[] = {
	GPU_CASE("plain-plain", sizes, .argument = PAIR(PLAIN, PLAIN)),
	GPU_CASE("none-eager", sizes, .argument = PAIR(PLAIN, PLAIN),
	         .settings = "SLUICE_GPU_EAGER_MAX=0"),
	GPU_CASE("plain-host", sizes, .argument = PAIR(PLAIN, HOST)),
	GPU_CASE("host-plain", sizes, .argument = PAIR(HOST, PLAIN)),
	GPU_CASE("managed-virtual", sizes, .argument = PAIR(MANAGED, VIRTUAL)),
	GPU_CASE("virtual-pooled", sizes, .argument = PAIR(VIRTUAL, POOLED)),
	GPU_CASE("pooled-managed", sizes, .argument = PAIR(POOLED, MANAGED)),
	GPU_CASE("plain-managed", sizes, .argument = PAIR(PLAIN, MANAGED)),
	GPU_CASE("crowd/plain", crowd, .argument = PAIR(PLAIN, PLAIN)),
	GPU_CASE("crowd/staged", crowd, .argument = PAIR(POOLED, VIRTUAL)),
	GPU_CASE("pieces", pieces, ),
	GPU_CASE("truncated", truncated, ),
	GPU_CASE("modes", modes, ),
	GPU_CASE("multi-receive", multi_receive, ),
	GPU_CASE("own-process/plain", own_process, .ranks = 1, .argument = PLAIN),
	GPU_CASE("own-process/host", own_process, .ranks = 1, .argument = HOST),
	GPU_CASE("reuse", reuse, ),
	GPU_CASE("small-cache", small_cache, .settings = "SLUICE_GPU_CACHE=2"),
	GPU_CASE("turned-off", turned_off, .settings = "SLUICE_GPU_IPC=off SLUICE_GPU_DIRECT=off"),
	GPU_CASE("huge", huge, .on_request = true),
	GPU_CASE("reset", reset, ),
	GPU_CASE("during-capture", during_capture, ),
	GPU_CASE("paused", paused, ),
	GPU_CASE("sender-dies", sender_dies, .killed = 1, .shm_only = true),
	GPU_CASE("refusals", refusals, ),
};

int main(int argc, char **argv)
{
	return job_main(argc, argv, cases, COUNT(cases));
}
