/* Scenarios about the bytes of a message: its size, its alignment and its layout. */
#include "checked.h"

#include <stdlib.h>
#include <string.h>

#define GUARD_LEN 64
#define GUARD_BYTE 0xa5
#define BATCH 32

/* A buffer at a chosen misalignment, with guard bytes on both sides. */
struct guarded {
	unsigned char *block, *data;
	size_t len;
};

static struct guarded guarded_new(size_t len, size_t misalignment)
{
	size_t total = GUARD_LEN + misalignment + len + GUARD_LEN;
	unsigned char *block = memset(allocate(total), GUARD_BYTE, total);

	return (struct guarded){ block, block + GUARD_LEN + misalignment, len };
}

static void guarded_free(struct guarded *buf)
{
	const unsigned char *before = buf->data - GUARD_LEN, *after = buf->data + buf->len;

	for (size_t i = 0; i < GUARD_LEN; i++)
		CHECK(before[i] == GUARD_BYTE && after[i] == GUARD_BYTE,
		      "a receive of %zu bytes wrote outside its buffer", buf->len);
	free(buf->block);
}

/* Passes messages of count consecutive sizes round the ring of ranks. */
static void pass_sizes(size_t first, int count, bool unexpected)
{
	struct guarded out[BATCH], in[BATCH];
	MPI_Request sends[BATCH], recvs[BATCH];
	MPI_Status statuses[BATCH];

	for (int i = 0; i < count; i++) {
		uint64_t seed = seed_of(rank, first + i);

		out[i] = guarded_new(first + i, seed % 17);
		in[i] = guarded_new(first + i, (seed >> 8) % 17);
		fill(out[i].data, out[i].len, seed);
		if (!unexpected)
			MPI_Irecv(in[i].data, in[i].len, MPI_BYTE, left, 1, WORLD, &recvs[i]);
	}
	if (!unexpected)
		MPI_Barrier(WORLD);
	for (int i = 0; i < count; i++)
		MPI_Isend(out[i].data, out[i].len, MPI_BYTE, right, 1, WORLD, &sends[i]);
	if (unexpected) {
		MPI_Barrier(WORLD);
		for (int i = 0; i < count; i++)
			MPI_Irecv(in[i].data, in[i].len, MPI_BYTE, left, 1, WORLD, &recvs[i]);
	}
	for (int i = 0; i < count; i++) {
		/* The sender spoils each buffer as soon as it is allowed to. */
		MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
		memset(out[i].data, 0, out[i].len);
		guarded_free(&out[i]);
	}
	MPI_Waitall(count, recvs, statuses);
	for (int i = 0; i < count; i++) {
		verify_received(in[i].data, in[i].len, seed_of(left, in[i].len), &statuses[i]);
		guarded_free(&in[i]);
	}
}

static void pass_range(size_t first, size_t last)
{
	bool both_ways = scaled(true, false);

	for (size_t len = first; len <= last; len += BATCH) {
		int count = last - len < BATCH ? last - len + 1 : BATCH;
		bool unexpected = scramble(len) & 1;

		pass_sizes(len, count, unexpected);
		if (both_ways)
			pass_sizes(len, count, !unexpected);
	}
}

/* A protocol changes at a round size, or a header's length short of one. */
void check_sizes(void)
{
	size_t dense = scaled(17 * KIB, 320), near = scaled(256 * KIB, 16 * KIB);
	size_t max = setting("max", 16 * MIB);

	pass_range(0, dense);
	for (size_t power = 512; power <= max; power *= 2) {
		if (power <= dense)
			continue;
		pass_range(power - (power <= near ? 80 : 1), power + 1);
		if (power < max && scaled(true, power <= near))
			pass_range(power + power / 2 - 1, power + power / 2 + 1);
	}
}

/* Every rank posts all of its sends before any rank receives. */
void check_crossing(void)
{
	int count = setting("count", scaled(20000, 1000));
	MPI_Request *sends = allocate(count * sizeof(*sends));
	char **out = allocate(count * sizeof(*out)), *in = allocate(MIXED_MAX);

	for (int i = 0; i < count; i++) {
		uint64_t seed = seed_of(rank, i);

		out[i] = allocate(mixed_size(seed));
		fill(out[i], mixed_size(seed), seed);
	}
	for (int i = 0; i < count; i++) {
		size_t len = mixed_size(seed_of(rank, i));

		if (i % 97 == 0)
			MPI_Issend(out[i], len, MPI_BYTE, right, i / 50, WORLD, &sends[i]);
		else
			MPI_Isend(out[i], len, MPI_BYTE, right, i / 50, WORLD, &sends[i]);
	}
	MPI_Barrier(WORLD);
	for (int i = 0; i < count; i++) {
		uint64_t seed = seed_of(left, i);
		MPI_Status status;

		MPI_Recv(in, MIXED_MAX, MPI_BYTE, left, i % 3 ? i / 50 : MPI_ANY_TAG, WORLD,
		         &status);
		verify_received(in, mixed_size(seed), seed, &status);
	}
	for (int i = 0; i < count; i++) {
		MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
		free(out[i]);
	}
	free(in);
	free(out);
	free(sends);
}

static void truncate_one(size_t len, size_t room, bool unexpected)
{
	struct guarded in = guarded_new(room, 3);
	char *out = allocate(len), *next = allocate(len);
	MPI_Request sends[2], recv;
	MPI_Status status;
	int class;

	fill(out, len, seed_of(rank, len));
	if (!unexpected) {
		MPI_Irecv(in.data, room, MPI_BYTE, left, 2, WORLD, &recv);
		MPI_Barrier(WORLD);
	}
	for (int i = 0; i < 2; i++)
		MPI_Isend(out, len, MPI_BYTE, right, 2, WORLD, &sends[i]);
	if (unexpected) {
		MPI_Probe(left, 2, WORLD, &status);
		MPI_Irecv(in.data, room, MPI_BYTE, left, 2, WORLD, &recv);
	}
	MPI_Error_class(MPI_Wait(&recv, &status), &class);
	CHECK(class == MPI_ERR_TRUNCATE, "%zu bytes into %zu gave error class %d", len, room,
	      class);
	verify(in.data, room, seed_of(left, len));
	guarded_free(&in);

	CHECK(!MPI_Recv(next, len, MPI_BYTE, left, 2, WORLD, &status), "the next receive failed");
	verify_received(next, len, seed_of(left, len), &status);
	for (int i = 0; i < 2; i++)
		CHECK(!MPI_Wait(&sends[i], &status), "a send of %zu bytes failed", len);
	free(out);
	free(next);
}

void check_truncation(void)
{
	const size_t sizes[] = { 8, 200, 3000, 15000, 70000, scaled(MIB, 256 * KIB) + 5 };

	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		const size_t rooms[] = { 0, 1, sizes[i] / 2, sizes[i] - 1 };

		for (size_t j = 0; j < 2 * COUNT_OF(rooms); j++)
			truncate_one(sizes[i], rooms[j / 2], j % 2);
	}
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static MPI_Datatype strided(int pieces, int piece_len, int stride)
{
	MPI_Datatype type;

	MPI_Type_vector(pieces, piece_len, stride, MPI_BYTE, &type);
	MPI_Type_commit(&type);
	return type;
}

/* The receiver cuts the message into half as many pieces as the sender, and twice as long. */
static void pass_pieces(int pieces, size_t piece_len)
{
	const size_t gap = 13, len = pieces * piece_len;
	const size_t out_stride = piece_len + gap, in_stride = 2 * piece_len + gap;
	MPI_Datatype out_type = strided(pieces, piece_len, out_stride);
	MPI_Datatype in_type = strided(pieces / 2, 2 * piece_len, in_stride);
	char *flat = allocate(len), *out = allocate(pieces * out_stride);
	char *in = allocate(pieces / 2 * in_stride);

	fill(flat, len, seed_of(rank, len));
	for (int i = 0; i < pieces; i++)
		memcpy(out + i * out_stride, flat + i * piece_len, piece_len);
	MPI_Sendrecv(out, 1, out_type, right, 3, in, 1, in_type, left, 3, WORLD, MPI_STATUS_IGNORE);
	for (int i = 0; i < pieces / 2; i++) {
		memcpy(flat + i * 2 * piece_len, in + i * in_stride, 2 * piece_len);
		for (size_t at = 2 * piece_len; at < in_stride; at++)
			CHECK(!in[i * in_stride + at], "the gap after piece %d was written", i);
	}
	verify(flat, len, seed_of(left, len));
	MPI_Type_free(&out_type);
	MPI_Type_free(&in_type);
	free(flat);
	free(out);
	free(in);
}

void check_datatypes(void)
{
	const size_t max = scaled(2 * MIB, 256 * KIB);

	for (size_t piece_len = 1; piece_len < MIB; piece_len = piece_len * 7 + 2)
		for (int pieces = 2; pieces <= 128 && pieces * piece_len < max; pieces *= 2)
			pass_pieces(pieces, piece_len);
}

/* One message longer than 32 bits can count, unless mib= asks for less. */
void check_huge(void)
{
	size_t words = setting("mib", 4096) * MIB / 8 + 3;
	char *buf = allocate(rank < 2 ? words * 8 : 0);

	if (rank == 0) {
		fill(buf, words * 8, seed_of(0, words));
		MPI_Send(buf, words, MPI_UINT64_T, 1, 4, WORLD);
	} else if (rank == 1) {
		MPI_Recv(buf, words, MPI_UINT64_T, 0, 4, WORLD, MPI_STATUS_IGNORE);
		verify(buf, words * 8, seed_of(0, words));
	}
	free(buf);
}
