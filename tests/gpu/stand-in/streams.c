/* streams.c: copies that land as late as they may, and events. */
#include <stdio.h>

#include "stand-in.h"

struct stream {
	const struct context *context;
	uint64_t generation;
};

struct event {
	struct stream home;
	const struct stream *stream;
	uint64_t after; /* the number of the last copy before it */
	int polls_left;
};

/* In the order of their numbers. */
static struct copy {
	struct copy *next;
	const struct stream *stream;
	uint64_t number;
	void *to;
	const void *from;
	size_t length;
} * waiting, **last = &waiting;

static uint64_t copies;

/* With no stream, those of all. */
static void land(const struct stream *stream, uint64_t until)
{
	for (last = &waiting; *last;) {
		struct copy *copy = *last;

		if ((stream && copy->stream != stream) || copy->number > until) {
			last = &copy->next;
			continue;
		}
		memmove(copy->to, copy->from, copy->length);
		*last = copy->next;
		free(copy);
	}
}

void drain_streams(void)
{
	land(NULL, UINT64_MAX);
}

/* The real driver has freed such a handle, and may crash on it. */
static void check_alive(const struct stream *stream)
{
	if (stream->generation == stream->context->id)
		return;
	fputs("stand-in libcuda: a stream or an event was used after its device's reset\n", stderr);
	abort();
}

static int create(void *handle, size_t size)
{
	struct stream *made = calloc(1, size);

	if (!made)
		return OUT_OF_MEMORY;
	*made = (struct stream){ current(), current()->id };
	*(void **)handle = made;
	objects++;
	return 0;
}

static int destroy(struct stream *stream)
{
	check_alive(stream);
	land(stream, UINT64_MAX);
	free(stream);
	objects--;
	return 0;
}

int cuStreamCreate(struct stream **stream, unsigned flags)
{
	CALL(CONTEXT);
	return create(stream, sizeof(**stream));
}

int cuStreamDestroy_v2(struct stream *stream)
{
	CALL(STARTED);
	return destroy(stream);
}

/* In the global mode, which is 0, a wait by a thread that is not in the relaxed one ruins it. */
static enum {
	NOT_CAPTURING,
	CAPTURING,
	RUINED
} capture;
static _Thread_local int capture_mode;

int cuThreadExchangeStreamCaptureMode(int *mode)
{
	const int wanted = *mode;

	*mode = capture_mode;
	capture_mode = wanted;
	return 0;
}

int cuStreamBeginCapture_v2(struct stream *stream, int mode)
{
	CALL(CONTEXT | SURE);
	capture = CAPTURING;
	return mode ? NOT_SUPPORTED : 0;
}

int cuStreamEndCapture(struct stream *stream, void **graph)
{
	const bool ruined = capture == RUINED;

	capture = NOT_CAPTURING;
	return ruined ? CAPTURE_INVALIDATED : 0;
}

static void note_wait(void)
{
	if (capture && capture_mode != 2)
		capture = RUINED;
}

/* As after a fault of the GPU's, the copies of a wait that fails never land. */
int cuStreamSynchronize(struct stream *stream)
{
	const int refusal = begin(__func__, stream ? STARTED : CONTEXT);

	if (stream)
		check_alive(stream);
	note_wait();
	for (struct copy *copy = waiting; refusal && copy; copy = copy->next)
		if (copy->stream == stream)
			copy->length = 0;
	land(stream, UINT64_MAX);
	end(&refusal);
	return refusal;
}

int cuCtxSynchronize(void)
{
	CALL(CONTEXT | SURE);
	return 0;
}

static int copy(void *to, const void *from, size_t length, const struct stream *stream)
{
	bool pageable = false;
	struct copy wanted = { .stream = stream,
		               .number = ++copies,
		               .to = bytes_of(to, length, &pageable),
		               .from = bytes_of(from, length, &pageable),
		               .length = length };

	if (!wanted.to || !wanted.from)
		return length ? INVALID_VALUE : 0;
	if (!stream || pageable) {
		if (stream)
			land(stream, UINT64_MAX);
		memmove(wanted.to, wanted.from, length);
		return 0;
	}
	*last = malloc(sizeof(wanted));
	if (!*last)
		return OUT_OF_MEMORY;
	**last = wanted;
	last = &(*last)->next;
	return 0;
}

int cuMemcpyAsync(void *to, const void *from, size_t length, struct stream *stream)
{
	CALL(CONTEXT);
	if (stream)
		check_alive(stream);
	return copy(to, from, length, stream);
}

int cuMemcpy(void *to, const void *from, size_t length)
{
	CALL(CONTEXT | SURE);
	return copy(to, from, length, NULL);
}

int cuEventCreate(struct event **event, unsigned flags)
{
	CALL(CONTEXT);
	return create(event, sizeof(**event));
}

int cuEventDestroy_v2(struct event *event)
{
	CALL(STARTED);
	return destroy(&event->home);
}

int cuEventRecord(struct event *event, const struct stream *stream)
{
	CALL(CONTEXT);
	check_alive(&event->home);
	if (stream && stream->context != event->home.context)
		return INVALID_HANDLE;
	event->stream = stream;
	event->after = copies;
	event->polls_left = 2;
	return 0;
}

int cuEventQuery(struct event *event)
{
	CALL(STARTED);
	check_alive(&event->home);
	note_wait();
	if (event->polls_left && --event->polls_left)
		return NOT_READY;
	if (event->stream)
		land(event->stream, event->after);
	return 0;
}
