/* Every send mode with every kind of call, and requests that are cancelled, freed or restarted. */
#include "checked.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define MOST (300 * KIB)
#define GAP 0x5a

typedef int blocking_send(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int request_send(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static const size_t lengths[] = { 0, 8, 256, 264, 4000, 40000, MOST };

/* A buffer for `length` bytes, in one piece or in every other word. */
struct buffer {
	char *bytes;
	size_t length;
	int step, count;
	MPI_Datatype type;
};

static struct buffer buffer_open(size_t length, bool strided)
{
	struct buffer buffer = { allocate(2 * length), length, strided ? 16 : 8, 1,
		                 MPI_DATATYPE_NULL };

	memset(buffer.bytes, GAP, 2 * length);
	MPI_Type_vector((int)length / 8, 8, buffer.step, MPI_BYTE, &buffer.type);
	MPI_Type_commit(&buffer.type);
	return buffer;
}

static void buffer_fill(const struct buffer *buffer, uint64_t seed)
{
	for (size_t i = 0; i < buffer->length / 8; i++)
		fill(buffer->bytes + i * buffer->step, 8, seed + i);
}

static void buffer_verify(const struct buffer *buffer, uint64_t seed)
{
	for (size_t i = 0; i < buffer->length / 8; i++) {
		verify(buffer->bytes + i * buffer->step, 8, seed + i);
		CHECK(buffer->step == 8 || buffer->bytes[16 * i + 8] == GAP, "a gap was written");
	}
}

static void buffer_close(struct buffer *buffer)
{
	if (buffer->type != MPI_DATATYPE_NULL)
		MPI_Type_free(&buffer->type);
	free(buffer->bytes);
}

/* Four turns: a blocking call, a nonblocking one, and then a persistent one, twice. */
static void send_every_way(int mode, size_t length, bool strided)
{
	static blocking_send *const blocking[] = { MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend };
	static request_send *const started[] = { MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend };
	static request_send *const kept[] = { MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init,
		                              MPI_Rsend_init };
	struct buffer out = buffer_open(length, strided),
		      in = buffer_open(length, strided ^ (mode & 1));
	MPI_Request receive, send, persistent;
	MPI_Status status;

	MPI_Recv_init(in.bytes, 1, in.type, left, MPI_ANY_TAG, WORLD, &receive);
	kept[mode](out.bytes, 1, out.type, right, mode, WORLD, &persistent);
	for (int turn = 0, count; turn < 4; turn++) {
		buffer_fill(&out, seed_of(rank, turn));
		MPI_Start(&receive);
		MPI_Barrier(WORLD);
		send = turn < 2 ? MPI_REQUEST_NULL : persistent;
		if (turn == 0)
			blocking[mode](out.bytes, 1, out.type, right, mode, WORLD);
		else if (turn == 1)
			started[mode](out.bytes, 1, out.type, right, mode, WORLD, &send);
		else
			MPI_Start(&send);
		MPI_Wait(&send, MPI_STATUS_IGNORE);
		buffer_fill(&out, 0);
		MPI_Wait(&receive, &status);
		MPI_Get_elements(&status, MPI_BYTE, &count);
		CHECK(status.MPI_SOURCE == left && status.MPI_TAG == mode &&
		              (size_t)count == length,
		      "mode %d: %d bytes from %d with tag %d", mode, count, status.MPI_SOURCE,
		      status.MPI_TAG);
		buffer_verify(&in, seed_of(left, turn));
	}
	MPI_Request_free(&receive);
	MPI_Request_free(&persistent);
	buffer_close(&out);
	buffer_close(&in);
}

void check_send_modes(void)
{
	int room = 2 * (MOST + MPI_BSEND_OVERHEAD);
	void *attached = allocate((size_t)room);

	MPI_Buffer_attach(attached, room);
	for (int mode = 0; mode < 4; mode++)
		for (size_t i = 0; i < 2 * COUNT_OF(lengths); i++)
			send_every_way(mode, lengths[i / 2], i % 2);
	MPI_Buffer_detach(&attached, &room);
	free(attached);
}

/* A synchronous send ends with the receive of its matched message, and with a truncated one too. */
void check_matched(void)
{
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	for (size_t i = 0; i < 3 * COUNT_OF(lengths); i++) {
		const size_t length = lengths[i / 3];
		const bool truncated = i % 3 == 2 && length;
		struct buffer out = buffer_open(length, i % 2);
		struct buffer in = buffer_open(truncated ? length - 8 : length, true);
		MPI_Request requests[2];
		MPI_Message message;
		int done, error, class;

		buffer_fill(&out, seed_of(rank, i));
		MPI_Issend(out.bytes, 1, out.type, right, 1, WORLD, &requests[0]);
		MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &message, MPI_STATUS_IGNORE);
		MPI_Barrier(WORLD);
		MPI_Test(&requests[0], &done, MPI_STATUS_IGNORE);
		CHECK(!done || !length, "a synchronous send ended before its receive began");
		MPI_Barrier(WORLD);
		if (i % 3 == 1) {
			MPI_Imrecv(in.bytes, 1, in.type, &message, &requests[1]);
			error = MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
		} else {
			error = MPI_Mrecv(in.bytes, 1, in.type, &message, MPI_STATUS_IGNORE);
		}
		MPI_Error_class(error, &class);
		CHECK(class == (truncated ? MPI_ERR_TRUNCATE : MPI_SUCCESS), "error class %d",
		      class);
		CHECK(!MPI_Wait(&requests[0], MPI_STATUS_IGNORE), "the send failed");
		buffer_verify(&in, seed_of(left, i));
		buffer_close(&out);
		buffer_close(&in);
	}
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static bool was_cancelled(MPI_Request *request)
{
	MPI_Status status;
	int cancelled;

	MPI_Cancel(request);
	MPI_Wait(request, &status);
	MPI_Test_cancelled(&status, &cancelled);
	return cancelled;
}

void check_cancel(void)
{
	const int count = (int)scaled(20000, 500);
	MPI_Request *requests = allocate((size_t)count * sizeof(MPI_Request)), again;
	int *words = allocate((size_t)count * sizeof(*words)), kept_back, theirs;

	for (int i = 0; i < count; i++)
		MPI_Irecv(&words[i], 1, MPI_INT, left, MPI_ANY_TAG, WORLD, &requests[i]);
	for (int i = count; i-- > 0;)
		CHECK(i % 100 == 0 || was_cancelled(&requests[i]), "receive %d was not cancelled",
		      i);
	MPI_Recv_init(&theirs, 1, MPI_INT, left, 7, WORLD, &again);
	MPI_Start(&again);
	CHECK(was_cancelled(&again), "a persistent receive was not cancelled");
	MPI_Start(&again);
	MPI_Barrier(WORLD);
	for (int i = 0; i <= count; i += 100)
		MPI_Send(&i, 1, MPI_INT, right, 7, WORLD);
	for (int i = 0; i < count; i += 100) {
		MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
		CHECK(words[i] == i, "receive %d took message %d", i, words[i]);
	}
	MPI_Wait(&again, MPI_STATUS_IGNORE);
	CHECK(theirs == count, "the restarted receive took message %d", theirs);
	MPI_Request_free(&again);

	MPI_Isend(&count, 1, MPI_INT, right, 8, WORLD, &again);
	kept_back = was_cancelled(&again);
	MPI_Sendrecv_replace(&kept_back, 1, MPI_INT, right, 9, left, 9, WORLD, MPI_STATUS_IGNORE);
	if (!kept_back)
		MPI_Recv(&theirs, 1, MPI_INT, left, 8, WORLD, MPI_STATUS_IGNORE);
	free(requests);
	free(words);
}

/* The requests, their types and their communicator are all freed before a byte has moved. */
void check_freed(void)
{
	for (size_t i = 0; i < COUNT_OF(lengths); i++) {
		struct buffer out = buffer_open(lengths[i], true),
			      in = buffer_open(lengths[i], true);
		MPI_Request send, receive;
		MPI_Comm comm;

		buffer_fill(&out, seed_of(rank, i));
		MPI_Comm_dup(WORLD, &comm);
		MPI_Isend(out.bytes, 1, out.type, right, 0, comm, &send);
		MPI_Request_free(&send);
		MPI_Type_free(&out.type);
		MPI_Barrier(WORLD);
		MPI_Irecv(in.bytes, 1, in.type, left, 0, comm, &receive);
		MPI_Type_free(&in.type);
		MPI_Comm_free(&comm);
		MPI_Wait(&receive, MPI_STATUS_IGNORE);
		buffer_verify(&in, seed_of(left, i));
		MPI_Barrier(WORLD);
		buffer_close(&out);
		buffer_close(&in);
	}
}

/* The highest tag, on as many communicators as ob1 allows. */
void check_limits(void)
{
	const int count = (int)setting("communicators", 300);
	MPI_Comm *comms = allocate((size_t)count * sizeof(MPI_Comm));
	int *highest, found;

	MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &highest, &found);
	CHECK(*highest == INT32_MAX, "the highest tag is %d", *highest);
	for (int i = 0; i < count; i++) {
		MPI_Comm_dup(WORLD, &comms[i]);
		MPI_Send(&i, 1, MPI_INT, right, *highest, comms[i]);
	}
	for (int i = count; i-- > 0;) {
		MPI_Status status;

		MPI_Recv(&found, 1, MPI_INT, MPI_ANY_SOURCE, i % 2 ? *highest : MPI_ANY_TAG,
		         comms[i], &status);
		CHECK(found == i && status.MPI_TAG == *highest, "communicator %d got %d", i, found);
		MPI_Comm_free(&comms[i]);
	}
	free(comms);
}

static long peak_kib(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return usage.ru_maxrss;
}

/* Its elements straddle the ends of packets, and no copy of the whole message may be made. */
void check_streamed(void)
{
	struct item {
		char first, gap[7];
		double middle[2];
		short last;
	} * items;
	const int count = (int)scaled(2000000, 20000), blocks[] = { 1, 2, 1 };
	const MPI_Aint places[] = { 0, offsetof(struct item, middle), offsetof(struct item, last) };
	const MPI_Datatype parts[] = { MPI_CHAR, MPI_DOUBLE, MPI_SHORT };
	MPI_Datatype type;
	long before;

	MPI_Type_create_struct(3, blocks, places, parts, &type);
	MPI_Type_commit(&type);
	items = allocate((size_t)count * sizeof(*items));
	for (int i = 0; i < count; i++)
		items[i] = rank ? (struct item){ .gap = { GAP } }
		                : (struct item){ (char)i, { 0 }, { i, -i }, (short)(3 * i) };
	before = peak_kib();
	if (rank == 0)
		MPI_Send(items, count, type, 1, 0, WORLD);
	if (rank == 1)
		MPI_Recv(items, count, type, 0, 0, WORLD, MPI_STATUS_IGNORE);
	CHECK(peak_kib() - before < 8192, "the message took %ld KiB", peak_kib() - before);
	for (int i = 0; rank == 1 && i < count; i++)
		CHECK(items[i].first == (char)i && items[i].gap[0] == GAP &&
		              items[i].middle[0] == i && items[i].middle[1] == -i &&
		              items[i].last == (short)(3 * i),
		      "item %d is wrong", i);
	MPI_Type_free(&type);
	free(items);
}

/* Equal blocks at equal distances, and types that nearly are. */
static MPI_Datatype regular_type(int shape, int block, int blocks, int *count)
{
	const int stride = block + 1 + shape, one = 1;
	const MPI_Aint shift = 5;
	MPI_Datatype inner, type;

	*count = shape == 2 ? blocks : shape >= 3 ? 3 : 1;
	if (shape == 2)
		MPI_Type_contiguous(block, MPI_BYTE, &inner);
	else
		MPI_Type_vector(blocks / *count, block, shape == 1 ? -stride : stride, MPI_BYTE,
		                &inner);
	if (shape == 2 || shape == 3)
		MPI_Type_create_resized(inner, 0, (MPI_Aint)stride * (blocks / *count), &type);
	else
		MPI_Type_create_hindexed(1, &one, &shift, inner, &type);
	MPI_Type_free(&inner);
	MPI_Type_commit(&type);
	return type;
}

/* MPI_Pack and MPI_Unpack say what is right. The last message is shorter than its receive. */
static void exchange_regular(MPI_Datatype type, int count, int length)
{
	const size_t reach = 8 * (size_t)length;
	char *spread = allocate(2 * reach), *wanted = allocate(2 * reach);
	char *packed = allocate((size_t)length), *got = allocate((size_t)length);
	int at = 0;

	fill(wanted, 2 * reach, 1);
	fill(spread, 2 * reach, 1);
	MPI_Pack(wanted + reach, count, type, packed, length, &at, WORLD);
	MPI_Sendrecv(spread + reach, count, type, !rank, 0, got, length, MPI_BYTE, !rank, 0, WORLD,
	             MPI_STATUS_IGNORE);
	CHECK(!memcmp(got, packed, (size_t)length), "the wrong bytes were sent");
	for (int missing = 0; missing <= 7; missing += 7) {
		fill(packed, (size_t)(length - missing), 2 + (uint64_t)missing);
		at = 0;
		MPI_Unpack(packed, length, &at, wanted + reach, count, type, WORLD);
		MPI_Sendrecv(packed, length - missing, MPI_BYTE, !rank, 0, spread + reach, count,
		             type, !rank, 0, WORLD, MPI_STATUS_IGNORE);
		CHECK(!memcmp(spread, wanted, 2 * reach), "the bytes landed wrongly");
	}
	free(spread);
	free(wanted);
	free(packed);
	free(got);
}

/* Open MPI 5's own packing skips a long double's padding, which must then not arrive as garbage. */
static void exchange_padded(void)
{
	long double out[8], in[4];
	MPI_Datatype type;

	fill(out, sizeof(out), 3);
	MPI_Type_vector(4, 1, 2, MPI_LONG_DOUBLE, &type);
	MPI_Type_commit(&type);
	MPI_Sendrecv(out, 1, type, !rank, 0, in, 4, MPI_LONG_DOUBLE, !rank, 0, WORLD,
	             MPI_STATUS_IGNORE);
	for (size_t i = 0; i < 4; i++)
		CHECK(!memcmp((char *)&in[i], (char *)&out[2 * i], sizeof(*in)),
		      "element %zu differs", i);
	MPI_Type_free(&type);
}

void check_regular(void)
{
	static const int blocks[] = { 1, 3, 4, 8, 16, 24, 32, 64, 1001, 33333 };

	for (size_t i = 0; rank < 2 && i < COUNT_OF(blocks); i++)
		for (int shape = 0; shape < 5; shape++) {
			const int pieces = 3 * (40000 / blocks[i] + 1);
			int count;
			MPI_Datatype type = regular_type(shape, blocks[i], pieces, &count);

			exchange_regular(type, count, pieces * blocks[i]);
			MPI_Type_free(&type);
		}
	if (rank < 2)
		exchange_padded();
}
