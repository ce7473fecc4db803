/* Which message meets which receive: wildcards, data, probe, claim, cancel and multi-receive. */
#include <signal.h>

#include "job.h"

#define ANY_TAG UINT64_MAX
#define LARGE (300 * KIB)

static void send_word(struct rank *rank, sluice_peer to, uint64_t word, uint64_t tag,
                      uint32_t flags)
{
	struct op op = { 0 };

	CHECK_OK(sluice_send(rank->endpoint, to, &word, sizeof(word), tag, 0, flags, &op));
	CHECK_OK(job_wait(rank->endpoint, &op));
}

static uint64_t recv_word(struct rank *rank, sluice_peer from, uint64_t tag, uint64_t ignore,
                          uint32_t flags)
{
	struct op op = { 0 };
	uint64_t word;

	CHECK_OK(sluice_recv(rank->endpoint, from, &word, sizeof(word), tag, ignore, flags, &op));
	CHECK_OK(job_wait(rank->endpoint, &op));
	return word;
}

static struct sluice_completion await_probe(struct rank *rank, uint64_t tag, sluice_message **claim)
{
	struct sluice_completion found;
	int status;

	while ((status = sluice_probe(rank->endpoint, SLUICE_ANY_PEER, tag, 0, 0, &found,
	                              sizeof(found), claim)) == -ENOMSG)
		job_poll(rank->endpoint);
	CHECK_OK(status);
	return found;
}

#define DRAWN 600

struct wish {
	uint64_t tag, ignore, word;
	bool any_peer;
	struct op op;
};

static uint64_t draw_tag(unsigned *seed)
{
	return (uint64_t)(rand_r(seed) % 3) << 62 | (uint64_t)(rand_r(seed) % 40);
}

/* Both orders of arrival give the same pairs: each message goes to the oldest receive it fits. */
static void random_masks(struct rank *rank)
{
	static const uint64_t masks[] = { 0, 0, 0, UINT64_C(3) << 62, 7, UINT32_MAX, ANY_TAG };
	static struct wish wishes[DRAWN];
	uint64_t tags[DRAWN];
	bool taken[DRAWN] = { false }, posted_first = rank->argument;
	unsigned seed = 1, matches = 0;

	for (size_t i = 0; i < DRAWN; i++) {
		tags[i] = draw_tag(&seed);
		wishes[i].tag = draw_tag(&seed);
		wishes[i].ignore = masks[(size_t)rand_r(&seed) % COUNT(masks)];
		wishes[i].any_peer = rand_r(&seed) % 3 == 0;
	}
	if (rank->id == 0) {
		job_barrier(rank);
		for (size_t i = 0; i < DRAWN; i++)
			send_word(rank, rank->other, i, tags[i], 0);
		send_word(rank, rank->other, 0, 0, SLUICE_UNTAGGED);
		return;
	}
	if (!posted_first) {
		job_barrier(rank);
		recv_word(rank, rank->other, 0, 0, SLUICE_UNTAGGED);
	}
	for (struct wish *wish = wishes; wish < wishes + DRAWN; wish++)
		CHECK_OK(sluice_recv(rank->endpoint, wish->any_peer ? SLUICE_ANY_PEER : rank->other,
		                     &wish->word, 8, wish->tag, wish->ignore, 0, &wish->op));
	if (posted_first) {
		job_barrier(rank);
		recv_word(rank, rank->other, 0, 0, SLUICE_UNTAGGED);
	}
	for (struct wish *wish = wishes; wish < wishes + DRAWN; wish++) {
		size_t i = 0;

		while (i < DRAWN && (taken[i] || (tags[i] ^ wish->tag) & ~wish->ignore))
			i++;
		if (i == DRAWN) {
			CHECK_OK(sluice_cancel(rank->endpoint, &wish->op));
			CHECK_EQUAL(job_wait(rank->endpoint, &wish->op), -ECANCELED);
			continue;
		}
		taken[i] = true;
		matches++;
		CHECK_OK(job_wait(rank->endpoint, &wish->op));
		CHECK_EQUAL(wish->word, i);
		CHECK(wish->op.done.tag == tags[i]);
	}
	CHECK(matches > DRAWN / 2 && matches < DRAWN);
}

static void by_source(struct rank *rank)
{
	struct op op = { 0 };
	uint64_t word;

	if (rank->id) {
		send_word(rank, rank->peers[0], (uint64_t)rank->id, 5, 0);
		return;
	}
	await_probe(rank, 5, NULL);
	CHECK_EQUAL(recv_word(rank, rank->peers[3], 5, 0, 0), 3);
	CHECK_EQUAL(recv_word(rank, rank->peers[1], 0, ANY_TAG, 0), 1);
	CHECK_OK(sluice_recv(rank->endpoint, SLUICE_ANY_PEER, &word, 8, 5, 0, 0, &op));
	CHECK_OK(job_wait(rank->endpoint, &op));
	CHECK_EQUAL(word, 2);
	CHECK_EQUAL(op.done.peer, rank->peers[2]);
}

static void untagged_stand_apart(struct rank *rank)
{
	if (rank->id == 0) {
		for (uint64_t i = 0; i < 4; i++)
			send_word(rank, rank->other, i, 9, i % 2 ? SLUICE_TAGGED : SLUICE_UNTAGGED);
		return;
	}
	CHECK_EQUAL(recv_word(rank, SLUICE_ANY_PEER, 0, ANY_TAG, 0), 1);
	CHECK_EQUAL(recv_word(rank, SLUICE_ANY_PEER, 9, 0, 0), 3);
	CHECK_EQUAL(recv_word(rank, SLUICE_ANY_PEER, 1, 0, SLUICE_UNTAGGED), 0);
	CHECK_EQUAL(recv_word(rank, rank->other, 2, 0, SLUICE_UNTAGGED), 2);
}

/* The repeats go with short headers, which must not lend one message the data of another. */
static void immediate_data(struct rank *rank)
{
	static const size_t lengths[] = { 0, 8, 5000, LARGE };
	static const uint64_t data[] = { 7, 7, 7, 0, 0, UINT64_MAX, 7 };
	char *bytes = job_alloc(LARGE);
	struct op op = { 0 };

	job_warm_up(rank);
	for (size_t i = 0; i < COUNT(lengths) * COUNT(data); i++) {
		size_t length = lengths[i / COUNT(data)], turn = i % COUNT(data);
		uint32_t flags = turn == 2 || turn == 4 ? 0 : SLUICE_DATA;

		if (rank->id == 0) {
			CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes, length, 1,
			                     data[turn], flags, &op));
			CHECK_OK(job_wait(rank->endpoint, &op));
			CHECK(op.done.flags & SLUICE_SEND);
			continue;
		}
		CHECK_OK(sluice_recv(rank->endpoint, rank->other, bytes, LARGE, 1, 0, 0, &op));
		CHECK_OK(job_wait(rank->endpoint, &op));
		CHECK_EQUAL(op.done.flags, SLUICE_RECV | SLUICE_TAGGED | flags);
		CHECK(op.done.data == (flags ? data[turn] : 0));
		CHECK(op.done.length == length && op.done.message_length == length);
		CHECK(op.done.buffer == bytes);
	}
	CHECK(rank->id || job_statistic(rank->endpoint, "short_headers"));
	free(bytes);
}

static void probe_and_claim(struct rank *rank)
{
	size_t length = (size_t)rank->argument;
	struct iovec iov = { job_alloc(length), length };
	struct sluice_completion found;
	sluice_message *first, *second, *third;
	struct op ops[4] = { { 0 } };

	if (rank->id == 0) {
		job_fill(iov.iov_base, length, 3);
		for (size_t i = 0; i < COUNT(ops); i++)
			CHECK_OK(sluice_send(rank->endpoint, rank->other, iov.iov_base, length - i,
			                     3, i, SLUICE_DATA, &ops[i]));
		for (size_t i = 0; i < COUNT(ops); i++)
			CHECK_OK(job_wait(rank->endpoint, &ops[i]));
		free(iov.iov_base);
		return;
	}
	for (int again = 0; again < 2; again++) {
		found = await_probe(rank, 3, NULL);
		CHECK_EQUAL(found.message_length, length);
		CHECK(found.tag == 3 && found.data == 0 && found.peer == rank->other);
	}
	CHECK_EQUAL(sluice_probe(rank->endpoint, rank->other, 4, 0, 0, &found, sizeof(found), NULL),
	            -ENOMSG);
	CHECK_EQUAL(await_probe(rank, 3, &first).data, 0);
	CHECK_EQUAL(await_probe(rank, 3, &second).data, 1);
	CHECK_EQUAL(await_probe(rank, 3, &third).data, 2);
	job_recv(rank->endpoint, rank->other, length - 3, 3);

	CHECK_OK(sluice_recv_claimed(rank->endpoint, third, NULL, 0, SLUICE_DISCARD, &ops[2]));
	CHECK_OK(job_wait(rank->endpoint, &ops[2]));
	CHECK(ops[2].done.length == 0 && ops[2].done.message_length == length - 2);
	CHECK_OK(sluice_recv_claimed(rank->endpoint, second, NULL, 0, 0, &ops[1]));
	CHECK_EQUAL(job_wait(rank->endpoint, &ops[1]), -EMSGSIZE);
	CHECK_OK(sluice_recv_claimed(rank->endpoint, first, &iov, 1, 0, &ops[0]));
	CHECK_OK(job_wait(rank->endpoint, &ops[0]));
	CHECK_EQUAL(ops[0].done.length, length);
	CHECK(job_filled(iov.iov_base, length, 3));
	free(iov.iov_base);
}

static void cancel(struct rank *rank)
{
	uint64_t words[3] = { 0 };
	struct op twice = { 0 }, kept = { 0 };

	if (rank->id == 0) {
		job_barrier(rank);
		send_word(rank, rank->other, 11, 1, 0);
		send_word(rank, rank->other, 12, 1, 0);
		return;
	}
	CHECK_EQUAL(sluice_cancel(rank->endpoint, &twice), -ENOENT);
	CHECK_OK(sluice_recv(rank->endpoint, rank->other, &words[0], 8, 1, 0, 0, &twice));
	CHECK_OK(sluice_recv(rank->endpoint, SLUICE_ANY_PEER, &words[1], 8, 0, 1, 0, &twice));
	CHECK_OK(sluice_recv(rank->endpoint, rank->other, &words[2], 8, 1, 0, 0, &kept));
	CHECK_OK(sluice_cancel(rank->endpoint, &twice));
	CHECK_EQUAL(job_wait(rank->endpoint, &twice), -ECANCELED);
	job_barrier(rank);
	CHECK_OK(job_wait(rank->endpoint, &kept));
	CHECK_EQUAL(sluice_cancel(rank->endpoint, &twice), -ENOENT);
	CHECK_OK(job_wait(rank->endpoint, &twice));
	CHECK(words[0] == 0 && words[1] == 11 && words[2] == 12);
}

/* Whoever wins, the message arrives exactly once. */
static void cancel_races_its_match(struct rank *rank)
{
	for (uint64_t round = 0, word; round < 500; round++) {
		struct op op = { 0 };
		int cancelled;

		if (rank->id == 0) {
			recv_word(rank, rank->other, 2, 0, 0);
			send_word(rank, rank->other, round, 1, 0);
			continue;
		}
		CHECK_OK(sluice_recv(rank->endpoint, rank->other, &word, 8, 1, 0, 0, &op));
		send_word(rank, rank->other, 0, 2, 0);
		for (uint64_t polls = round % 5; polls; polls--)
			job_poll(rank->endpoint);
		cancelled = !sluice_cancel(rank->endpoint, &op);
		CHECK_EQUAL(job_wait(rank->endpoint, &op), cancelled ? -ECANCELED : 0);
		CHECK_EQUAL(cancelled ? recv_word(rank, rank->other, 1, 0, 0) : word, round);
	}
}

static const size_t multi_lengths[] = { 10, 0, LARGE, 3000, 24 * KIB, 1, 600, 77 };

static void send_multi(struct rank *rank)
{
	struct op ops[COUNT(multi_lengths)] = { { 0 } };
	void *bytes[COUNT(multi_lengths)];

	for (size_t i = 0; i < COUNT(ops); i++) {
		job_fill(bytes[i] = job_alloc(multi_lengths[i]), multi_lengths[i], i);
		CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes[i], multi_lengths[i], 0, i,
		                     SLUICE_UNTAGGED | SLUICE_DATA, &ops[i]));
	}
	send_word(rank, rank->other, 0, 1, 0);
	for (size_t i = 0; i < COUNT(ops); i++) {
		CHECK_OK(job_wait(rank->endpoint, &ops[i]));
		free(bytes[i]);
	}
}

/* The buffer has room for all but the last message. It is released only after the large one. */
static void multi_receive(struct rank *rank)
{
	size_t room = 200, seen = 0, last = COUNT(multi_lengths) - 1;
	char *bytes, *starts[COUNT(multi_lengths)] = { NULL };
	struct sluice_completion done;
	struct op op = { 0 };

	if (rank->id == 0) {
		job_barrier(rank);
		send_multi(rank);
		return;
	}
	for (size_t i = 0; i < last; i++)
		room += multi_lengths[i];
	bytes = job_alloc(room);
	CHECK_OK(sluice_set_multi_recv_min(rank->endpoint, 256));
	if (!rank->argument) {
		job_barrier(rank);
		await_probe(rank, 1, NULL);
	}
	CHECK_OK(sluice_recv(rank->endpoint, SLUICE_ANY_PEER, bytes, room, 0, 0,
	                     SLUICE_UNTAGGED | SLUICE_MULTI_RECV, bytes));
	if (rank->argument)
		job_barrier(rank);
	do {
		done = job_next(rank->endpoint);
		CHECK(done.context == bytes && !done.status);
		if (!(done.flags & SLUICE_DATA))
			continue;
		CHECK(done.data < last && !starts[done.data]);
		CHECK_EQUAL(done.length, multi_lengths[done.data]);
		starts[done.data] = done.buffer;
		seen++;
	} while (!(done.flags & SLUICE_MULTI_RECV));
	CHECK_EQUAL(seen, last);
	for (size_t i = 0; i < last; i++) {
		CHECK(starts[i] >= (i ? starts[i - 1] + multi_lengths[i - 1] : bytes));
		CHECK(job_filled(starts[i], multi_lengths[i], i));
	}
	CHECK_OK(sluice_recv(rank->endpoint, rank->other, bytes, room, 0, 0, SLUICE_UNTAGGED, &op));
	CHECK_OK(job_wait(rank->endpoint, &op));
	CHECK_EQUAL(op.done.data, last);
	free(bytes);
}

static void multi_receive_ends_early(struct rank *rank)
{
	char bytes[301] = { 0 };
	struct sluice_completion done;

	/* Not the tag of the peer's message, which may be here already. */
	CHECK_OK(sluice_recv(rank->endpoint, SLUICE_ANY_PEER, bytes, 300, 2, 0, SLUICE_MULTI_RECV,
	                     bytes));
	CHECK_OK(sluice_cancel(rank->endpoint, bytes));
	done = job_next(rank->endpoint);
	CHECK(done.status == -ECANCELED && done.flags & SLUICE_MULTI_RECV);

	job_send(rank->endpoint, rank->other, 400, 1);
	CHECK_OK(sluice_recv(rank->endpoint, SLUICE_ANY_PEER, bytes, 300, 1, 0, SLUICE_MULTI_RECV,
	                     bytes));
	done = job_next(rank->endpoint);
	CHECK(done.status == -EMSGSIZE && done.length == 300 && done.message_length == 400);
	CHECK(job_filled(bytes, 300, 1) && !bytes[300]);
	CHECK(done.flags & SLUICE_MULTI_RECV || job_next(rank->endpoint).flags & SLUICE_MULTI_RECV);
}

static void to_self(struct rank *rank)
{
	static const size_t lengths[] = { 0, 8, 5000, 2 * MIB };
	char *out = job_alloc(2 * MIB), *in = job_alloc(2 * MIB);
	struct op sent = { 0 }, received = { 0 };

	for (size_t i = 0; i < 2 * COUNT(lengths); i++) {
		size_t length = lengths[i / 2];

		job_fill(out, length, i);
		if (i % 2)
			CHECK_OK(sluice_send(rank->endpoint, rank->other, out, length, i, 0, 0,
			                     &sent));
		CHECK_OK(sluice_recv(rank->endpoint, rank->other, in, 2 * MIB, i, 0, 0, &received));
		if (i % 2 == 0)
			CHECK_OK(sluice_send(rank->endpoint, rank->other, out, length, i, 0, 0,
			                     &sent));
		CHECK_OK(job_wait(rank->endpoint, &sent));
		CHECK_OK(job_wait(rank->endpoint, &received));
		CHECK(received.done.length == length && job_filled(in, length, i));
	}
	CHECK_OK(sluice_inject(rank->endpoint, rank->other, &lengths[2], 8, 1, 0, 0));
	CHECK_EQUAL(recv_word(rank, SLUICE_ANY_PEER, 1, 0, 0), lengths[2]);
	CHECK_EQUAL(job_statistic(rank->endpoint, "sent_self"), 2 * COUNT(lengths) + 1);
	free(out);
	free(in);
}

/* The source of a copied send or an inject is free at once, even while they wait to connect. */
static void quiet_copied_and_injected(struct rank *rank)
{
	static uint64_t words[400];

	for (uint64_t i = 0; i < COUNT(words); i++) {
		uint64_t word = i;
		int status;

		if (rank->id)
			status = sluice_recv(rank->endpoint, rank->other, &words[i], 8, 1, 0,
			                     SLUICE_QUIET, NULL);
		else if (i / 50 % 2 == 0)
			status = sluice_send(rank->endpoint, rank->other, &word, 8, 1, 0,
			                     SLUICE_QUIET | SLUICE_COPY, NULL);
		else
			while ((status = sluice_inject(rank->endpoint, rank->other, &word, 8, 1, 0,
			                               0)) == -EAGAIN)
				CHECK_OK(job_poll(rank->endpoint));
		CHECK_OK(status);
	}
	while (job_succeeded(rank->endpoint, rank->id ? SLUICE_RECV : SLUICE_SEND) < COUNT(words))
		CHECK_OK(job_poll(rank->endpoint));
	CHECK_EQUAL(job_succeeded(rank->endpoint, rank->id ? SLUICE_SEND : SLUICE_RECV), 0);
	for (uint64_t i = 0; rank->id && i < COUNT(words); i++)
		CHECK_EQUAL(words[i], i);
}

static void brief_completions_stop_at_a_failure(struct rank *rank)
{
	struct sluice_completion done[3], own = { .context = rank, .tag = 77 };
	uint64_t failed;
	char bytes[8];

	CHECK_OK(sluice_post_completion(rank->endpoint, &own, sizeof(own)));
	CHECK_OK(sluice_recv(rank->endpoint, rank->other, bytes, 8, 1, 0, SLUICE_QUIET, bytes));
	CHECK_OK(sluice_cancel(rank->endpoint, bytes));
	memset(done, 0xee, sizeof(done));
	CHECK_EQUAL(sluice_poll(rank->endpoint, done, 3, SLUICE_COMPLETION_BRIEF), 1);
	CHECK(done[0].context == rank && done[0].tag == 77);
	CHECK_EQUAL(((unsigned char *)done)[SLUICE_COMPLETION_BRIEF], 0xee);
	CHECK_EQUAL(sluice_poll(rank->endpoint, done, 3, SLUICE_COMPLETION_BRIEF), -ENOBUFS);
	CHECK_EQUAL(sluice_poll(rank->endpoint, done, 3, sizeof(*done)), 1);
	CHECK(done[0].context == bytes && done[0].status == -ECANCELED);
	CHECK_OK(sluice_count(rank->endpoint, SLUICE_RECV, NULL, &failed));
	CHECK_EQUAL(failed, 1);
}

/* A peer that makes contact first has an index, which adding it later does not change. */
static void stranger_calls_first(struct rank *rank)
{
	char address[SLUICE_ADDRESS_SIZE];
	sluice_endpoint *stranger = NULL;
	sluice_peer peer, added;

	CHECK_OK(sluice_endpoint_address(rank->endpoint, address));
	job_broadcast(rank, 1, address, sizeof(address));
	if (rank->id == 0) {
		CHECK_OK(sluice_endpoint_open(rank->context, NULL, &stranger));
		CHECK_OK(sluice_peer_add(stranger, address, &peer));
		job_send(stranger, peer, 100, 1);
		job_recv(stranger, peer, 100, 2);
		CHECK_OK(sluice_endpoint_address(stranger, address));
	} else {
		peer = await_probe(rank, 1, NULL).peer;
		job_recv(rank->endpoint, peer, 100, 1);
		job_send(rank->endpoint, peer, 100, 2);
	}
	job_broadcast(rank, 0, address, sizeof(address));
	CHECK_OK(sluice_peer_add(rank->endpoint, address, &added));
	CHECK(rank->id == 0 || added == peer);
	if (stranger)
		CHECK_OK(sluice_endpoint_close(stranger));
}

/* Its messages go, those that wait at their sender too, and its death is no error. */
static void forget(struct rank *rank)
{
	static char bytes[LARGE];
	struct op ops[2] = { 0 };

	if (rank->id == 1) {
		job_send(rank->endpoint, rank->peers[0], 8, 1);
		CHECK_OK(sluice_send(rank->endpoint, rank->peers[0], bytes, LARGE, 2, 0, 0,
		                     &ops[0]));
		CHECK_OK(job_wait(rank->endpoint, &ops[0]));
		job_send(rank->endpoint, rank->peers[0], 16, 1);
		job_recv(rank->endpoint, rank->peers[0], 8, 1);
		raise(SIGKILL);
	}
	job_send(rank->endpoint, rank->peers[0], 24, 1);
	CHECK_OK(sluice_recv(rank->endpoint, rank->other, bytes, 8, 3, 0, 0, &ops[0]));
	CHECK_OK(sluice_recv(rank->endpoint, SLUICE_ANY_PEER, bytes, 8, 3, 0, 0, &ops[1]));
	while (sluice_probe(rank->endpoint, rank->other, 2, 0, 0, NULL, 0, NULL))
		continue;
	CHECK_OK(sluice_peer_forget(rank->endpoint, rank->other));
	CHECK_EQUAL(sluice_peer_forget(rank->endpoint, 7), -EINVAL);
	CHECK_EQUAL(job_wait(rank->endpoint, &ops[0]), -ECANCELED);
	job_recv(rank->endpoint, rank->other, 16, 1);
	job_recv(rank->endpoint, rank->peers[0], 24, 1);
	job_send(rank->endpoint, rank->other, 8, 1);
	while (!sluice_peer_status(rank->endpoint, rank->other))
		job_poll_for(rank->endpoint, 10);
	CHECK_EQUAL(job_logged("lost peer"), 0);
	CHECK_OK(sluice_cancel(rank->endpoint, &ops[1]));
	/* The last send may be unacknowledged, which closing would report. */
	sluice_endpoint_close(rank->endpoint);
	rank->endpoint = NULL;
}

int main(int argc, char **argv)
{
	static const struct job_case cases[] = {
		{ "masks/unexpected", .run = random_masks },
		{ "masks/posted", .run = random_masks, .argument = true },
		{ "masks/usual/unexpected", .run = random_masks,
		  .usual_ignore = UINT64_C(3) << 62 },
		{ "masks/usual/posted", .run = random_masks, .argument = true,
		  .usual_ignore = UINT64_C(3) << 62 },
		{ "by-source", .run = by_source, .ranks = 4 },
		{ "untagged", .run = untagged_stand_apart },
		{ "data", .run = immediate_data },
		{ "claim/small", .run = probe_and_claim, .argument = 16 },
		{ "claim/packetized", .run = probe_and_claim, .argument = 12 * KIB,
		  .settings = "SLUICE_VBUF_SIZE=512 SLUICE_CREDITS=2" },
		{ "claim/large", .run = probe_and_claim, .argument = LARGE },
		{ "cancel", .run = cancel },
		{ "cancel/race", .run = cancel_races_its_match },
		{ "multi/unexpected", .run = multi_receive },
		{ "multi/posted", .run = multi_receive, .argument = true },
		{ "multi/early-end", .run = multi_receive_ends_early },
		{ "self", .run = to_self, .ranks = 1 },
		{ "quiet", .run = quiet_copied_and_injected },
		{ "brief", .run = brief_completions_stop_at_a_failure, .ranks = 1 },
		{ "forget", .run = forget, .killed = 2, .shm_only = true },
		{ "stranger", .run = stranger_calls_first },
	};

	return job_main(argc, argv, cases, COUNT(cases));
}
