/* A random mix of sizes, datatypes, send modes, wildcards and probes, drawn from seed=.
 *
 * Every rank can work out what every other sends in a round, and so which message each of its
 * receives must meet.
 */
#include "checked.h"

#include <stdlib.h>
#include <string.h>

#define SENDS 12 /* by each rank in a round */
#define TAGS 3
#define UNTOUCHED 0xa5

/*
 * Open MPI's libfabric layer has faults of its own, which are left out there. A matched receive
 * never unpacks. In version 4 it never acknowledges a synchronous send either, and a send of one
 * contiguous piece ignores the piece's offset in its type.
 */
#ifdef OPEN_MPI
static bool through_libfabric(void)
{
	const char *pml = getenv("OMPI_MCA_pml");

	return pml && !strcmp(pml, "cm");
}

#define MATCHED_RECEIVE_UNPACKS (!through_libfabric())
#define MATCHED_RECEIVE_ACKNOWLEDGES (OMPI_MAJOR_VERSION > 4 || !through_libfabric())
#define SEND_HEEDS_OFFSET MATCHED_RECEIVE_ACKNOWLEDGES
#else
#define MATCHED_RECEIVE_UNPACKS true
#define MATCHED_RECEIVE_ACKNOWLEDGES true
#define SEND_HEEDS_OFFSET true
#endif

enum shape {
	FLAT,
	VECTOR,
	RESIZED,
	BACKWARDS,
	SHAPES
};

/* So many items, each of so many pieces, each of so many elements. */
struct amount {
	int items, pieces, piece_len;
};

struct buffer {
	unsigned char *memory;
	size_t extent, len; /* in bytes, with the gaps and without */
	MPI_Datatype type;
	int count;
};

struct message {
	int source, destination, tag;
	struct amount amount;
	size_t len;
	uint64_t seed;
	bool received;
};

struct receive {
	int source, tag;
	struct buffer buffer;
	MPI_Request request;
};

struct round {
	bool posted_first, matched_probes;
	MPI_Comm comm;
	MPI_Datatype element;
	size_t element_len;
	uint64_t seed, dice; /* the first is the same on all ranks */
	struct message *incoming;
	int incoming_count;
};

static size_t draw(uint64_t *dice, size_t limit)
{
	*dice = scramble(*dice);
	return (*dice >> 8) % limit;
}

/* At least len bytes, and less than twice that unless it is tiny. Mostly in few pieces. */
static struct amount draw_amount(const struct round *round, size_t len, uint64_t *dice)
{
	const size_t elements = (len + round->element_len - 1) / round->element_len;
	struct amount amount = { .items = len ? 1 + draw(dice, 3) : draw(dice, 2) };
	const size_t each = amount.items ? (elements + amount.items - 1) / amount.items : 0;

	amount.pieces = 1 + draw(dice, draw(dice, 3) ? 5 : 1 + each % 500);
	amount.piece_len = (each + amount.pieces - 1) / amount.pieces;
	return amount;
}

static size_t bytes_in(const struct round *round, struct amount amount)
{
	return round->element_len * amount.items * amount.pieces * amount.piece_len;
}

static struct buffer buffer_new(struct round *round, enum shape shape, struct amount amount)
{
	const int stride = amount.piece_len + 1 + draw(&round->dice, 24);
	struct buffer buffer = { .len = bytes_in(round, amount), .count = amount.items };
	int *offsets = allocate(amount.pieces * sizeof(*offsets));
	MPI_Datatype piece;

	MPI_Type_contiguous(amount.piece_len, round->element, &piece);
	for (int i = 0; i < amount.pieces; i++)
		offsets[i] = (amount.pieces - i) * stride - amount.piece_len;
	if (shape == FLAT) {
		buffer.type = round->element;
		buffer.count = buffer.len / round->element_len;
	} else if (shape == VECTOR) {
		MPI_Type_vector(amount.pieces, amount.piece_len, stride, round->element,
		                &buffer.type);
	} else if (shape == RESIZED) {
		MPI_Type_create_resized(piece, 0, stride * round->element_len, &buffer.type);
		buffer.count *= amount.pieces;
	} else {
		MPI_Type_create_indexed_block(amount.pieces, amount.piece_len, offsets,
		                              round->element, &buffer.type);
	}
	MPI_Type_commit(&buffer.type);
	MPI_Type_free(&piece);
	free(offsets);
	buffer.extent = round->element_len * (amount.items * amount.pieces + 1) * stride;
	buffer.memory = memset(allocate(buffer.extent), UNTOUCHED, buffer.extent);
	return buffer;
}

static void buffer_free(const struct round *round, struct buffer *buffer)
{
	if (buffer->type != round->element)
		MPI_Type_free(&buffer->type);
	free(buffer->memory);
}

/* Lays a message out in memory as the buffer's type says, without the transport. */
static void lay_out(const struct message *message, const struct buffer *buffer, void *memory)
{
	void *flat = memset(allocate(buffer->len), UNTOUCHED, buffer->len);
	int position = 0;

	fill(flat, message->len, message->seed);
	if (message->len)
		MPI_Unpack(flat, buffer->len, &position, memory, buffer->count, buffer->type,
		           MPI_COMM_SELF);
	free(flat);
}

static struct message message_of(const struct round *round, int source, int nth)
{
	struct message message = { .source = source, .seed = round->seed ^ seed_of(source, nth) };
	uint64_t dice = message.seed;

	message.destination = draw(&dice, ranks);
	message.tag = draw(&dice, TAGS);
	message.amount = draw_amount(round, draw(&dice, 20) ? mixed_size(message.seed) : 0, &dice);
	message.len = bytes_in(round, message.amount);
	return message;
}

/* A send that waits for its receive, or counts on it, needs that to have been posted. */
static void start_send(struct round *round, const struct message *message, struct buffer *buffer,
                       MPI_Request *request)
{
	typedef int starter(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);
	typedef int blocker(const void *, int, MPI_Datatype, int, int, MPI_Comm);
	static starter *const starters[] = { MPI_Isend,  MPI_Ibsend,     MPI_Send_init,
		                             MPI_Issend, MPI_Ssend_init, MPI_Irsend };
	static blocker *const blockers[] = { MPI_Send, MPI_Bsend, MPI_Ssend, MPI_Rsend };
	const bool synchronous = MATCHED_RECEIVE_ACKNOWLEDGES || !round->matched_probes;
	starter *start = starters[draw(&round->dice, round->posted_first ? 6
	                                             : synchronous       ? 5
	                                                                 : 3)];
	const size_t shapes = SEND_HEEDS_OFFSET || message->amount.pieces > 1 ? SHAPES : BACKWARDS;

	*buffer = buffer_new(round, draw(&round->dice, shapes), message->amount);
	lay_out(message, buffer, buffer->memory);
	*request = MPI_REQUEST_NULL;
	if (round->posted_first && draw(&round->dice, 2)) {
		blockers[draw(&round->dice, COUNT_OF(blockers))](buffer->memory, buffer->count,
		                                                 buffer->type, message->destination,
		                                                 message->tag, round->comm);
		return;
	}
	start(buffer->memory, buffer->count, buffer->type, message->destination, message->tag,
	      round->comm, request);
	if (start == MPI_Send_init || start == MPI_Ssend_init)
		MPI_Start(request);
}

static bool fits(const struct message *message, int source, int tag)
{
	return !message->received && (source == MPI_ANY_SOURCE || source == message->source) &&
	       (tag == MPI_ANY_TAG || tag == message->tag);
}

/* Of one sender's messages, a receive or a probe must meet the first that fits it. */
static struct message *message_met(const struct round *round, const struct receive *receive,
                                   const MPI_Status *status)
{
	struct message *message = round->incoming, *end = message + round->incoming_count;
	int len;

	while (message < end && !(message->source == status->MPI_SOURCE &&
	                          fits(message, receive->source, receive->tag)))
		message++;
	CHECK(message < end, "rank %d sent nothing more that fits", status->MPI_SOURCE);
	MPI_Get_count(status, MPI_BYTE, &len);
	CHECK(status->MPI_TAG == message->tag && (size_t)len == message->len,
	      "met %d bytes with tag %d from rank %d, not %zu with tag %d", len, status->MPI_TAG,
	      message->source, message->len, message->tag);
	return message;
}

/* Fits the given message, and has room for any other that it might meet. */
static struct receive receive_for(struct round *round, const struct message *message,
                                  unsigned wildcards, enum shape shape)
{
	struct receive receive = { .source = wildcards & 1 ? MPI_ANY_SOURCE : message->source,
		                   .tag = wildcards & 2 ? MPI_ANY_TAG : message->tag };
	size_t room = 0;

	for (int i = 0; i < round->incoming_count; i++)
		if (fits(&round->incoming[i], receive.source, receive.tag) &&
		    round->incoming[i].len > room)
			room = round->incoming[i].len;
	receive.buffer = buffer_new(round, shape, draw_amount(round, room, &round->dice));
	return receive;
}

/* Checks every byte of the buffer: the message's, the gaps, and the room that was left over. */
static void judge(const struct round *round, struct receive *receive, const MPI_Status *status)
{
	struct message *message = message_met(round, receive, status);
	struct buffer *buffer = &receive->buffer;
	unsigned char *expected = memset(allocate(buffer->extent), UNTOUCHED, buffer->extent);

	lay_out(message, buffer, expected);
	for (size_t at = 0; at < buffer->extent; at++)
		CHECK(buffer->memory[at] == expected[at],
		      "after a message of %zu bytes from rank %d, byte %zu is 0x%02x and not "
		      "0x%02x",
		      message->len, message->source, at, buffer->memory[at], expected[at]);
	message->received = true;
	buffer_free(round, buffer);
	free(expected);
}

static void receive_matched(struct round *round, struct receive *receive, MPI_Status *status)
{
	const struct buffer *buffer = &receive->buffer;
	MPI_Message handle;
	int found = draw(&round->dice, 2);

	if (found)
		MPI_Mprobe(receive->source, receive->tag, round->comm, &handle, status);
	while (!found)
		MPI_Improbe(receive->source, receive->tag, round->comm, &found, &handle, status);
	message_met(round, receive, status);
	if (draw(&round->dice, 2)) {
		MPI_Mrecv(buffer->memory, buffer->count, buffer->type, &handle, status);
	} else {
		MPI_Imrecv(buffer->memory, buffer->count, buffer->type, &handle, &receive->request);
		MPI_Wait(&receive->request, status);
	}
}

static void receive_one(struct round *round)
{
	const bool matched = round->matched_probes && draw(&round->dice, 3);
	const enum shape shape =
		matched && !MATCHED_RECEIVE_UNPACKS ? FLAT : draw(&round->dice, SHAPES);
	int chosen = draw(&round->dice, round->incoming_count);
	struct receive receive;
	MPI_Status status;

	while (round->incoming[chosen].received)
		chosen = (chosen + 1) % round->incoming_count;
	receive = receive_for(round, &round->incoming[chosen], draw(&round->dice, 4), shape);
	if (draw(&round->dice, 4) == 0) {
		MPI_Probe(receive.source, receive.tag, round->comm, &status);
		message_met(round, &receive, &status);
	}
	if (matched)
		receive_matched(round, &receive, &status);
	else
		MPI_Recv(receive.buffer.memory, receive.buffer.count, receive.buffer.type,
		         receive.source, receive.tag, round->comm, &status);
	judge(round, &receive, &status);
}

/* All have the same wildcards, or one could take the only message that fits another. */
static void post_receives(struct round *round, struct receive *receives)
{
	const unsigned wildcards = draw(&round->dice, 4);

	for (int i = 0; i < round->incoming_count; i++) {
		struct receive *receive = &receives[i];

		*receive = receive_for(round, &round->incoming[i], wildcards,
		                       draw(&round->dice, SHAPES));
		MPI_Irecv(receive->buffer.memory, receive->buffer.count, receive->buffer.type,
		          receive->source, receive->tag, round->comm, &receive->request);
	}
}

static void play_round(uint64_t seed, MPI_Comm comm)
{
	struct round round = { .posted_first = seed % 3 == 0,
		               .matched_probes = seed % 3 == 1,
		               .element = seed & 256 ? MPI_INT : MPI_BYTE,
		               .element_len = seed & 256 ? sizeof(int) : 1,
		               .comm = comm,
		               .seed = seed,
		               .dice = seed_of(rank, seed),
		               .incoming = allocate(sizeof(struct message) * ranks * SENDS) };
	struct receive *receives = allocate(sizeof(*receives) * ranks * SENDS);
	struct buffer buffers[SENDS];
	MPI_Request sends[SENDS];
	MPI_Status status;

	for (int i = 0; i < ranks * SENDS; i++) {
		const struct message message = message_of(&round, i / SENDS, i % SENDS);

		if (message.destination == rank)
			round.incoming[round.incoming_count++] = message;
	}
	if (round.posted_first)
		post_receives(&round, receives);
	MPI_Barrier(WORLD);
	for (int i = 0; i < SENDS; i++) {
		const struct message message = message_of(&round, rank, i);

		start_send(&round, &message, &buffers[i], &sends[i]);
	}
	for (int i = 0; i < round.incoming_count; i++) {
		if (round.posted_first) {
			MPI_Wait(&receives[i].request, &status);
			judge(&round, &receives[i], &status);
		} else {
			receive_one(&round);
		}
	}
	for (int i = 0; i < SENDS; i++) {
		MPI_Wait(&sends[i], &status);
		if (sends[i] != MPI_REQUEST_NULL)
			MPI_Request_free(&sends[i]);
		buffer_free(&round, &buffers[i]);
	}
	free(receives);
	free(round.incoming);
}

void check_mix(void)
{
	const long rounds = setting("rounds", scaled(600, 60));
	int space_len = SENDS * (2 * MIXED_MAX + MPI_BSEND_OVERHEAD);
	void *space = allocate(space_len);
	MPI_Comm comms[2] = { WORLD };

	/* MPICH takes another path on any communicator but the first. */
	MPI_Comm_dup(WORLD, &comms[1]);
	for (long i = 0; i < rounds; i++) {
		/* Detaching waits for the round's buffered sends, so the space always suffices. */
		MPI_Buffer_attach(space, space_len);
		play_round(scramble(scramble(setting("seed", 1)) + i), comms[i % 2]);
		MPI_Buffer_detach(&space, &space_len);
	}
	MPI_Comm_free(&comms[1]);
	free(space);
}
