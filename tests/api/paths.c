/* Whole, truncated and scattered messages on each path: ring, channel and every rendezvous. */
#include <sys/mman.h>
#include <unistd.h>

#include "job.h"

#define GUARD 0x5a
#define LONGEST (MIB + 3)

enum path {
	RING,
	CHANNEL,
	GET,
	PUT,
	COPY,
	ANY
};

/* Around the edges of inline data, injects, slots, vbufs, the eager limit and chunks. */
static const size_t lengths[] = {
	0,     1,     7,     8,     9,     40,    41,     88,     89,
	256,   257,   2008,  2016,  2017,  2033,  8288,   8289,   16384,
	16385, 16481, 32768, 32769, 65537, 99999, 262144, 262145, LONGEST
};

static void check_path(struct rank *rank)
{
	static const char *const counters[] = { "sent_ring", "sent_channel", "rndv_get", "rndv_put",
		                                "rndv_copy" };
	enum path path = (enum path)rank->argument;

	/* TCP has no rings, and its receiver always asks for the bytes. */
	if (job_on_tcp())
		path = path == RING ? CHANNEL : path == PUT ? GET : path;
	if (path != ANY && rank->id == (path >= GET))
		CHECK_THAT(job_statistic(rank->endpoint, counters[path]), >, 0);
	if (path == CHANNEL)
		CHECK_EQUAL(job_statistic(rank->endpoint, "sent_ring"), 0);
}

/* Cuts `length` bytes into `count` uneven pieces, some empty, with a guard byte after each. */
static void scatter(struct iovec *iov, size_t count, char *bytes, size_t length, unsigned *seed)
{
	memset(bytes, GUARD, length + count + 64);
	for (size_t i = 0; i < count; i++) {
		size_t most = rand_r(seed) % 3 ? length / 2 : length % 64;
		size_t piece = i + 1 == count ? length : (size_t)rand_r(seed) % (most + 1);

		iov[i] = (struct iovec){ bytes, piece };
		bytes += piece + 1;
		length -= piece;
	}
}

struct transfer {
	size_t length, room, pieces[2];
	bool late; /* the receive is posted after the message has come */
};

static void send_pieces(struct rank *rank, struct iovec *iov, size_t count, const char *whole,
                        bool late)
{
	struct op op = { 0 };

	for (size_t i = 0; i < count; whole += iov[i++].iov_len)
		memcpy(iov[i].iov_base, whole, iov[i].iov_len);
	if (!late)
		job_recv(rank->endpoint, rank->other, 0, 2);
	if (count == 1)
		CHECK_OK(sluice_send(rank->endpoint, rank->other, iov->iov_base, iov->iov_len, 1, 0,
		                     0, &op));
	else
		CHECK_OK(sluice_sendv(rank->endpoint, rank->other, iov, count, 1, 0, 0, &op));
	/* The list of pieces is the caller's again. */
	memset(iov, 0, count * sizeof(*iov));
	if (late)
		job_send(rank->endpoint, rank->other, 0, 2);
	CHECK_OK(job_wait(rank->endpoint, &op));
}

static void recv_pieces(struct rank *rank, const struct iovec *iov, size_t count, const char *whole,
                        const struct transfer *transfer)
{
	size_t left = transfer->length < transfer->room ? transfer->length : transfer->room;
	struct op op = { 0 };

	if (transfer->late)
		job_recv(rank->endpoint, rank->other, 0, 2);
	if (count == 1)
		CHECK_OK(sluice_recv(rank->endpoint, rank->other, iov->iov_base, iov->iov_len, 1, 0,
		                     0, &op));
	else
		CHECK_OK(sluice_recvv(rank->endpoint, rank->other, iov, count, 1, 0, 0, &op));
	if (!transfer->late)
		job_send(rank->endpoint, rank->other, 0, 2);
	CHECK_EQUAL(job_wait(rank->endpoint, &op), left < transfer->length ? -EMSGSIZE : 0);
	CHECK_EQUAL(op.done.length, left);
	CHECK_EQUAL(op.done.message_length, transfer->length);
	for (size_t i = 0; i < count; i++) {
		const char *piece = iov[i].iov_base;
		size_t stored = iov[i].iov_len < left ? iov[i].iov_len : left;

		CHECK(!memcmp(piece, whole, stored));
		for (size_t at = stored; at <= iov[i].iov_len + (i + 1 == count ? 32 : 0); at++)
			CHECK_EQUAL(piece[at], GUARD);
		whole += stored;
		left -= stored;
	}
}

static void move(struct rank *rank, struct transfer transfer)
{
	static char whole[LONGEST], bytes[LONGEST + KIB];
	static unsigned serial;
	unsigned seed = ++serial * 2 + (unsigned)rank->id;
	size_t count = transfer.pieces[rank->id];
	struct iovec iov[SLUICE_IOV_MAX];

	job_fill(whole, transfer.length, serial);
	scatter(iov, count, bytes + seed % 13, rank->id ? transfer.room : transfer.length, &seed);
	if (rank->id == 0)
		send_pieces(rank, iov, count, whole, transfer.late);
	else
		recv_pieces(rank, iov, count, whole, &transfer);
}

static void every_shape(struct rank *rank)
{
	job_warm_up(rank);
	for (size_t i = 0; i < 2 * COUNT(lengths); i++) {
		size_t length = lengths[i / 2];
		bool late = i % 2;

		move(rank, (struct transfer){ length, length, { 1, 1 }, late });
		move(rank, (struct transfer){ length, length + 100, { 3, 1 }, late });
		move(rank, (struct transfer){ length, length + 1, { 1, 5 }, late });
		move(rank,
		     (struct transfer){ length, length, { SLUICE_IOV_MAX, SLUICE_IOV_MAX }, late });
		move(rank, (struct transfer){ length, length - !!length, { 1, 1 }, late });
		move(rank, (struct transfer){ length, length / 3, { 2, 4 }, late });
		move(rank, (struct transfer){ length, 0, { 1, 1 }, late });
	}
	check_path(rank);
}

/* Many transfers in both directions, matched in the reverse of their order. */
static void many_at_once(struct rank *rank)
{
	struct {
		char *out, *in;
		struct op sent, received;
	} moves[24] = { { 0 } };
	size_t length = 300 * KIB;

	for (size_t i = 0; i < COUNT(moves); i++) {
		moves[i].in = job_alloc(length);
		job_fill(moves[i].out = job_alloc(length), length, i);
		CHECK_OK(sluice_send(rank->endpoint, rank->other, moves[i].out, length - i, i, 0, 0,
		                     &moves[i].sent));
	}
	for (size_t i = COUNT(moves); i-- > 0;)
		CHECK_OK(sluice_recv(rank->endpoint, rank->other, moves[i].in, length, i, 0, 0,
		                     &moves[i].received));
	for (size_t i = 0; i < COUNT(moves); i++) {
		CHECK_OK(job_wait(rank->endpoint, &moves[i].sent));
		free(moves[i].out);
		CHECK_OK(job_wait(rank->endpoint, &moves[i].received));
		CHECK(job_filled(moves[i].in, length - i, i));
		free(moves[i].in);
	}
	check_path(rank);
}

static void small_passes_large(struct rank *rank)
{
	size_t length = 64 * MIB;
	char *bytes = job_alloc(length);
	struct op large = { 0 };

	job_warm_up(rank);
	if (rank->id == 0) {
		CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes, length, 1, 0, 0, &large));
		job_send(rank->endpoint, rank->other, 8, 2);
		job_recv(rank->endpoint, rank->other, 8, 3);
		job_send(rank->endpoint, rank->other, 8, 4);
	} else {
		job_recv(rank->endpoint, rank->other, 8, 2);
		CHECK_OK(sluice_recv(rank->endpoint, rank->other, bytes, length, 1, 0, 0, &large));
		job_send(rank->endpoint, rank->other, 8, 3);
		job_recv(rank->endpoint, rank->other, 8, 4);
		CHECK(!large.finished);
	}
	CHECK_OK(job_wait(rank->endpoint, &large));
	free(bytes);
}

/* The rank that `argument` names has an unmapped page in its buffer. */
static void unmapped_buffer(struct rank *rank)
{
	size_t length = 2 * MIB;
	char *bytes =
		mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct op op = { 0 };
	int status;

	CHECK(bytes != MAP_FAILED);
	job_warm_up(rank);
	/* Too small a gap for another mapping to move into. */
	if (rank->id == rank->argument)
		CHECK_OK(munmap(bytes + length - 64 * KIB, (size_t)getpagesize()));
	if (rank->id == 0) {
		CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes, length, 1, 0, 0, &op));
		job_send(rank->endpoint, rank->other, 100, 2);
	} else {
		CHECK_OK(sluice_recv(rank->endpoint, rank->other, bytes, length, 1, 0, 0, &op));
		job_recv(rank->endpoint, rank->other, 100, 2);
	}
	status = job_wait(rank->endpoint, &op);
	if (rank->id == rank->argument)
		CHECK_EQUAL(status, -EFAULT);
	CHECK(rank->id == 0 || status);
	(rank->id ? job_recv : job_send)(rank->endpoint, rank->other, length, 3);
}

/* A CRC that either side asks for is used by both. */
static void ask_for_crc(struct rank *rank)
{
	if (rank->id == 0)
		CHECK_OK(setenv("SLUICE_CRC", "on", 1));
}

static void past_4_gib(struct rank *rank)
{
	size_t length = 4096 * MIB + 5;

	if ((size_t)sysconf(_SC_PHYS_PAGES) * (size_t)getpagesize() < 3 * length)
		job_skip("it needs 12 GiB of memory");
	(rank->id ? job_recv : job_send)(rank->endpoint, rank->other, length, 1);
	check_path(rank);
}

/* Any CPU runs any profile. The argument is the profile's eager limit. */
static void tuned(struct rank *rank)
{
	size_t eager_max = (size_t)rank->argument;

	job_warm_up(rank);
	for (size_t over = 0; over < 2; over++) {
		(rank->id ? job_recv : job_send)(rank->endpoint, rank->other, eager_max + over, 1);
		CHECK_EQUAL(job_statistic(rank->endpoint, "sent_rndv"), rank->id ? 0 : over);
	}
	rank->argument = RING;
	every_shape(rank);
	many_at_once(rank);
}

#define SMALL_EAGER " SLUICE_EAGER_MAX=256 SLUICE_RNDV_CHUNK=64K"
#define STARVED "SLUICE_CREDITS=2 SLUICE_SQ_DEPTH=4 SLUICE_CQ_DEPTH=16 SLUICE_VBUF_MAX=8"
#define FORCED(name, keyword, path, ...)                                                  \
	{                                                                                 \
		name "/" #keyword, .settings = "SLUICE_RNDV=" #keyword, .argument = path, \
				   __VA_ARGS__                                            \
	}
#define TUNED(profile, eager_max)                                                              \
	{                                                                                      \
		"tuning/" #profile, tuned, "SLUICE_TUNING=" #profile, .argument = (eager_max), \
								      .shm_only = true         \
	}

int main(int argc, char **argv)
{
	static const struct job_case cases[] = {
		{ "shapes/default", every_shape, .argument = RING },
		{ "shapes/channel", every_shape, "SLUICE_RING_SLOTS=0", .argument = CHANNEL },
		{ "shapes/small-slots", every_shape, "SLUICE_RING_SLOT_SIZE=64 SLUICE_RING_AFTER=1",
		  .argument = RING },
		{ "shapes/packetized", every_shape,
		  "SLUICE_RING_SLOTS=0 SLUICE_VBUF_SIZE=1K SLUICE_EAGER_MAX=100K",
		  .argument = CHANNEL },
		{ "shapes/starved", every_shape, STARVED, .argument = RING },
		{ "shapes/get", every_shape, "SLUICE_RNDV=get" SMALL_EAGER, .argument = GET },
		{ "shapes/put", every_shape, "SLUICE_RNDV=put" SMALL_EAGER, .argument = PUT },
		{ "shapes/copy", every_shape, "SLUICE_RNDV=copy" SMALL_EAGER, .argument = COPY },
		{ "shapes/shared-copy", every_shape, "SLUICE_CMA_MIN=0", .argument = GET },
		{ "shapes/crc", every_shape, .argument = ANY, .prepare = ask_for_crc },
		TUNED(generic, 16 * KIB),
		TUNED(zen5, 128 * KIB),
		TUNED(sapphire_rapids, 16 * KIB),
		FORCED("many", auto, ANY, .run = many_at_once),
		FORCED("many", get, GET, .run = many_at_once),
		FORCED("many", put, PUT, .run = many_at_once),
		FORCED("many", copy, COPY, .run = many_at_once),
		{ "many/starved", many_at_once, STARVED, .argument = ANY },
		FORCED("small-passes", copy, COPY, .run = small_passes_large),
		FORCED("unmapped-source", get, 0, .run = unmapped_buffer),
		FORCED("unmapped-source", put, 0, .run = unmapped_buffer),
		FORCED("unmapped-target", get, 1, .run = unmapped_buffer),
		FORCED("unmapped-target", put, 1, .run = unmapped_buffer),
		FORCED("4-gib", auto, ANY, .run = past_4_gib, .on_request = true, .seconds = 200),
		FORCED("4-gib", copy, COPY, .run = past_4_gib, .on_request = true, .seconds = 200),
	};

	return job_main(argc, argv, cases, COUNT(cases));
}
