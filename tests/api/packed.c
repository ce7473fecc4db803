/* Messages whose bytes come from a packer, or go to one. */
#include "job.h"

static const size_t lengths[] = { 0, 1, 200, 5000, 16 * KIB, 100 * KIB + 3, 3 * MIB + 1 };

/* Demands each byte once and in order. */
struct stream {
	struct sluice_packer packer;
	uint8_t *bytes;
	size_t at, longest;
};

static uint8_t *advance(struct sluice_packer *packer, size_t offset, size_t length)
{
	struct stream *stream = (struct stream *)packer;

	CHECK_EQUAL(offset, stream->at);
	CHECK(length);
	stream->at += length;
	stream->longest = length > stream->longest ? length : stream->longest;
	return stream->bytes + offset;
}

static void pack(struct sluice_packer *packer, size_t offset, void *to, size_t length)
{
	memcpy(to, advance(packer, offset, length), length);
}

static void unpack(struct sluice_packer *packer, size_t offset, const void *from, size_t length)
{
	memcpy(advance(packer, offset, length), from, length);
}

enum way {
	SENDER_PACKS = 1,
	RECEIVER_PACKS = 2,
	CLAIMED = 4,
	TRUNCATED = 8,
	SYNCHRONOUS = 16,
	WAYS = 32
};

static void post_receive(struct rank *rank, struct stream *in, size_t room, unsigned way,
                         struct op *op)
{
	const uint32_t flags = way & RECEIVER_PACKS ? SLUICE_PACKED : 0;
	struct iovec iov = { flags ? (void *)in : in->bytes, room };
	sluice_message *message;

	if (!(way & CLAIMED)) {
		CHECK_OK(sluice_recv(rank->endpoint, rank->other, iov.iov_base, room, way, 0, flags,
		                     op));
		return;
	}
	while (sluice_probe(rank->endpoint, rank->other, way, 0, 0, NULL, 0, &message))
		continue;
	CHECK_OK(sluice_recv_claimed(rank->endpoint, message, &iov, 1, flags, op));
}

static void exchange(struct rank *rank, size_t length, unsigned way)
{
	const size_t room = way & TRUNCATED ? length / 2 : length;
	struct stream out = { { pack, NULL }, job_alloc(length + 1), 0, 0 };
	struct stream in = { { NULL, unpack }, job_alloc(length + 1), 0, 0 };
	struct op send = { 0 }, receive = { 0 };

	job_fill(out.bytes, length, way);
	if (!(way & CLAIMED))
		post_receive(rank, &in, room, way, &receive);
	CHECK_OK(sluice_send(rank->endpoint, rank->other,
	                     way & SENDER_PACKS ? (void *)&out : out.bytes, length, way, 0,
	                     (way & SENDER_PACKS ? SLUICE_PACKED : 0) |
	                             (way & SYNCHRONOUS ? SLUICE_MATCHED : 0),
	                     &send));
	if (way & CLAIMED)
		post_receive(rank, &in, room, way, &receive);
	CHECK_EQUAL(job_wait(rank->endpoint, &receive), room < length ? -EMSGSIZE : 0);
	CHECK_OK(job_wait(rank->endpoint, &send));
	CHECK(receive.done.length == room && !memcmp(in.bytes, out.bytes, room) && !in.bytes[room]);
	CHECK_EQUAL(in.at, way & RECEIVER_PACKS ? room : 0);
	/* No part is the whole of a long message. */
	CHECK_THAT(out.longest, <=, 64 * KIB);
	free(out.bytes);
	free(in.bytes);
}

static void every_way(struct rank *rank)
{
	for (size_t i = 0; i < COUNT(lengths) - job_on_verbs(); i++)
		for (unsigned way = 0; way < WAYS; way++)
			if (way & (SENDER_PACKS | RECEIVER_PACKS))
				exchange(rank, lengths[i], way);
}

static void refusals(struct rank *rank)
{
	struct sluice_packer sender = { pack, NULL }, receiver = { NULL, unpack };
	struct iovec two[] = { { &sender, 1 }, { &sender, 1 } };
	sluice_endpoint *endpoint = rank->endpoint;

	CHECK_EQUAL(sluice_send(endpoint, rank->other, NULL, 0, 0, 0, SLUICE_PACKED, NULL),
	            -EINVAL);
	CHECK_EQUAL(sluice_send(endpoint, rank->other, &receiver, 8, 0, 0, SLUICE_PACKED, NULL),
	            -EINVAL);
	CHECK_EQUAL(sluice_send(endpoint, rank->other, &sender, 8, 0, 0,
	                        SLUICE_PACKED | SLUICE_COPY, NULL),
	            -EINVAL);
	CHECK_EQUAL(sluice_sendv(endpoint, rank->other, two, 2, 0, 0, SLUICE_PACKED, NULL),
	            -EINVAL);
	CHECK_EQUAL(sluice_inject(endpoint, rank->other, &sender, 8, 0, 0, SLUICE_PACKED), -EINVAL);
	CHECK_EQUAL(sluice_recv(endpoint, rank->other, &sender, 8, 0, 0, SLUICE_PACKED, NULL),
	            -EINVAL);
	CHECK_EQUAL(sluice_recv(endpoint, rank->other, &receiver, 8, 0, 0,
	                        SLUICE_PACKED | SLUICE_MULTI_RECV, NULL),
	            -EINVAL);
}

int main(int argc, char **argv)
{
	static const struct job_case cases[] = {
		{ "every-way", .run = every_way },
		{ "every-way/self", .run = every_way, .ranks = 1 },
		{ "every-way/get", .run = every_way, .settings = "SLUICE_RNDV=get" },
		{ "every-way/put", .run = every_way, .settings = "SLUICE_RNDV=put" },
		{ "every-way/starved", .run = every_way,
		  .settings = "SLUICE_VBUF_SIZE=512 SLUICE_CREDITS=2" },
		{ "refusals", .run = refusals },
	};

	return job_main(argc, argv, cases, COUNT(cases));
}
