/* members.c: how the ranks of a heap learn of a failure, and close together.
 *
 * A kernel's wait names no rank, so any death must end it. Each rank watches only the next, and the
 * one that finds a failure tells all the others. It may die before it has, so each that hears also
 * tells its own watcher.
 */
#include <stdarg.h>
#include <stdio.h>

#include "heap/heap.h"

/* A note is an empty message with one of these tags. */
enum {
	FAILURE, /* its data has the finder's rank, and in the low half an errno */
	FAREWELL
};

static int listen_for_note(sluice_heap *heap)
{
	return sluice_recv(heap->endpoint, SLUICE_ANY_PEER, NULL, 0, 0, UINT64_MAX, 0, NULL);
}

static int send_note(sluice_heap *heap, uint32_t rank, uint64_t tag, uint64_t data)
{
	return sluice_send(heap->endpoint, heap->members[rank].peer, NULL, 0, tag, data,
	                   SLUICE_DATA | SLUICE_QUIET, NULL);
}

static uint32_t watched(const sluice_heap *heap)
{
	return (heap->rank + 1) % heap->shape.ranks;
}

int sl_heap_join(sluice_heap *heap)
{
	const sluice_peer next = heap->members[watched(heap)].peer;
	int error = listen_for_note(heap);

	if (error || heap->shape.ranks == 1)
		return error;
	error = sluice_peer_connect(heap->endpoint, next, 0);
	/* It may have failed and closed already. Its note then gives the cause, or else the watch.
	 */
	return sluice_peer_status(heap->endpoint, next) ? 0 : error;
}

static bool end(sluice_heap *heap, int error, const char *why)
{
	if (heap->error)
		return false;
	sl_error(heap->env, "the heap of rank %u has failed (%s): %s", heap->rank, strerror(-error),
	         why);
	heap->error = error;
	__atomic_store_n(&heap->ring->error, (uint64_t)-error, __ATOMIC_RELEASE);
	return true;
}

void sl_heap_fail(sluice_heap *heap, int error, const char *format, ...)
{
	va_list arguments;
	char why[256];

	va_start(arguments, format);
	vsnprintf(why, sizeof(why), format, arguments);
	va_end(arguments);
	if (!end(heap, error, why))
		return;
	for (uint32_t rank = 0; rank < heap->shape.ranks; rank++)
		if (rank != heap->rank)
			send_note(heap, rank, FAILURE,
			          (uint64_t)heap->rank << 32 | (uint32_t)-error);
}

static void say_farewell(sluice_heap *heap, uint32_t rank)
{
	int error = send_note(heap, rank, FAREWELL, 0);

	if (error)
		sl_heap_fail(heap, error, "rank %u cannot be told of the closing", rank);
}

static void count_farewell(sluice_heap *heap)
{
	if (++heap->farewells == heap->shape.ranks && !heap->rank)
		for (uint32_t rank = 1; rank < heap->shape.ranks; rank++)
			say_farewell(heap, rank);
}

void sl_heap_part(sluice_heap *heap)
{
	heap->parting = true;
	if (heap->rank)
		say_farewell(heap, 0);
	else
		count_farewell(heap);
}

bool sl_heap_may_leave(const sluice_heap *heap)
{
	return heap->farewells >= (heap->rank ? 1 : heap->shape.ranks);
}

void sl_heap_take_note(sluice_heap *heap, const struct sluice_completion *note)
{
	const uint32_t reported = (uint32_t)note->data;
	char why[64];
	int error;

	if (note->tag == FAREWELL) {
		count_farewell(heap);
	} else {
		snprintf(why, sizeof(why), "see what rank %u has printed",
		         (uint32_t)(note->data >> 32));
		if (end(heap, reported && reported < 4096 ? -(int)reported : -EPROTO, why))
			send_note(heap, (heap->rank + heap->shape.ranks - 1) % heap->shape.ranks,
			          FAILURE, note->data);
	}
	if ((error = listen_for_note(heap)))
		sl_heap_fail(heap, error, "no receive can be posted; check the job's memory");
}

void sl_heap_watch(sluice_heap *heap)
{
	int status = sluice_peer_status(heap->endpoint, heap->members[watched(heap)].peer);

	/* It may have had its farewell before us. */
	if (status && !(status == -EPIPE && heap->parting))
		sl_heap_fail(heap, status, "rank %u is gone; look for its own error",
		             watched(heap));
}
