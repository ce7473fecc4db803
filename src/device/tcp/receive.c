/* receive.c: reading the lanes, and cutting their bytes into frames.
 *
 * While a read of ours is unanswered, no call takes more than the frame in hand and the next one's
 * head. So an answer's bytes never pass through the lane's buffer.
 */
#include "device/tcp/lane.h"

#define HEAD ((uint32_t)sizeof(struct sl_tcp_frame))
#define READY_AT_ONCE 32
/* Polls in between read the lane that spoke last, which spares its next packet a system call. */
#define POLLER_PERIOD (2 * SL_MICROSECOND)

enum parsed {
	INCOMPLETE,
	ARRIVED,
	CONSUMED,
	MALFORMED
};

static uint8_t *at(struct sl_tcp_lane *lane, uint32_t offset)
{
	return (uint8_t *)lane->buffer + offset;
}

static struct sl_tcp_frame next_frame(struct sl_tcp_lane *lane)
{
	struct sl_tcp_frame frame;

	memcpy(&frame, at(lane, lane->start), HEAD);
	return frame;
}

static struct sl_tcp_landing *oldest_read(struct sl_tcp_lane *lane)
{
	return &lane->landings[lane->reads_done % SL_TCP_READS];
}

static enum parsed take_data(struct sl_tcp_lane *lane, struct sl_tcp_frame frame)
{
	if (lane->reads_done == lane->reads_posted || lane->end - lane->start != HEAD ||
	    frame.length != SL_TCP_PADDING + oldest_read(lane)->post->read.length)
		return MALFORMED;
	lane->to_land = frame.length;
	lane->verdict_due = true;
	lane->start = lane->end = 0;
	return INCOMPLETE;
}

/* The lane then waits for the next pass, so that the engine can ask for more first. */
static enum parsed take_verdict(struct sl_tcp_lane *lane, struct sl_tcp_frame frame)
{
	struct sl_tcp_post *post = oldest_read(lane)->post;

	if (frame.length || (frame.type != SL_TCP_SOUND && frame.type != SL_TCP_UNSOUND))
		return MALFORMED;
	post->refused |= frame.type == SL_TCP_UNSOUND;
	sl_tcp_finish(lane, post);
	lane->reads_done++;
	lane->start += HEAD;
	lane->verdict_due = lane->readable = false;
	return CONSUMED;
}

static enum parsed parse(struct sl_tcp_lane *lane, struct sl_arrival *arrival)
{
	struct sl_tcp_frame frame;

	if (lane->end - lane->start < HEAD)
		return INCOMPLETE;
	frame = next_frame(lane);
	if (lane->verdict_due)
		return take_verdict(lane, frame);
	if (frame.type == SL_TCP_DATA)
		return take_data(lane, frame);
	if (frame.type == SL_TCP_READ ? frame.length != sizeof(struct sl_stream_read) ||
	                                        lane->to_serve - lane->served == SL_TCP_READS
	                              : frame.type != SL_TCP_PACKET || frame.length % 8 ||
	                                        frame.length > lane->rail->packet_size)
		return MALFORMED;
	if (lane->end - lane->start < HEAD + frame.length)
		return INCOMPLETE;
	*arrival = (struct sl_arrival){ .lane = &lane->base,
		                        .data = at(lane, lane->start + HEAD),
		                        .length = frame.length,
		                        .kind = frame.type == SL_TCP_READ ? SL_ARRIVAL_READ
		                                                          : SL_ARRIVAL_PACKET };
	lane->start += HEAD + frame.length;
	return ARRIVED;
}

/* Where the next bytes go. Those for a buffer that is not mapped are dropped. */
static unsigned aim(struct sl_tcp_lane *lane, struct iovec *to)
{
	const struct sl_tcp_landing *landing = oldest_read(lane);
	uint32_t until = lane->capacity;
	unsigned count = 0;

	if (lane->to_land && landing->post->refused) {
		*to = (struct iovec){ lane->buffer, SL_MIN(lane->to_land, lane->capacity) };
		return 1;
	}
	if (lane->to_land)
		count = sl_tcp_slice(to, landing->pieces, landing->count,
		                     SL_TCP_PADDING + landing->post->read.length - lane->to_land);
	if (lane->verdict_due)
		until = 2 * HEAD;
	else if (lane->reads_done != lane->reads_posted)
		until = lane->end < HEAD ? HEAD : 2 * HEAD + next_frame(lane).length;
	to[count] = (struct iovec){ at(lane, lane->end), until - lane->end };
	return count + 1;
}

/* The buffer holds less than a frame. Returns whether it got more. */
static bool fill(struct sl_tcp_lane *lane)
{
	struct iovec pieces[SL_MAX_SGE + 2];
	size_t wanted = 0, landed;
	unsigned count;
	ssize_t length;

	lane->end -= lane->start;
	if (lane->end)
		memmove(lane->buffer, at(lane, lane->start), lane->end);
	lane->start = 0;
	count = aim(lane, pieces);
	length = lane->rail->calls->receive(lane->socket.fd, pieces, count);
	if (length == -EFAULT && lane->to_land)
		return oldest_read(lane)->post->refused = true;
	if (length < 0) {
		if (length != -EAGAIN)
			sl_tcp_lane_break(lane, (int)length);
		return false;
	}
	while (count)
		wanted += pieces[--count].iov_len;
	landed = SL_MIN((size_t)length, lane->to_land);
	lane->to_land -= (uint32_t)landed;
	lane->end += (uint32_t)((size_t)length - landed);
	lane->readable = (size_t)length == wanted;
	lane->rail->latest = lane;
	return true;
}

static void make_ready(struct sl_tcp_lane *lane)
{
	lane->readable = true;
	sl_list_append_once(&lane->rail->ready, &lane->ready);
}

static void look(struct sl_tcp_rail *rail)
{
	const struct sl_system *system = rail->env->system;
	uint64_t tokens[READY_AT_ONCE], now = system->now(system);
	int count;

	/* A read locks the socket, and so would get in the way of a long answer's arrival. */
	if (rail->latest && rail->polled_at && !rail->latest->to_land &&
	    (now - rail->polled_at < POLLER_PERIOD ||
	     (rail->lane_count == 1 && !rail->hurried_lanes))) {
		make_ready(rail->latest);
		return;
	}
	rail->polled_at = now;
	count = system->poller_wait(system, rail->poller, tokens, READY_AT_ONCE, 0);
	for (int i = 0; i < count; i++) {
		struct sl_tcp_lane *lane =
			SL_OWNER((uintptr_t)tokens[i], struct sl_tcp_lane, socket);

		if (lane->socket.awaits_room)
			sl_tcp_flush(lane);
		make_ready(lane);
	}
}

/* False once the lane has no more for this pass. */
static bool next_on(struct sl_tcp_lane *lane, struct sl_arrival *arrival)
{
	for (;;) {
		enum parsed parsed = parse(lane, arrival);

		if (parsed == ARRIVED)
			return true;
		if (parsed == MALFORMED)
			sl_tcp_lane_break(lane, -EPROTO);
		if (parsed != CONSUMED && !(lane->readable && fill(lane)))
			return false;
	}
}

/* A pass calls this until it is false, and asks the kernel once. */
bool sl_tcp_next_arrival(struct sl_rail *base, struct sl_arrival *arrival)
{
	struct sl_tcp_rail *rail = sl_tcp_rail(base);

	if (!rail->looked && rail->lane_count) {
		rail->looked = true;
		look(rail);
	}
	for (; !sl_list_empty(&rail->ready); sl_list_pop(&rail->ready))
		if (next_on(SL_OWNER(rail->ready.next, struct sl_tcp_lane, ready), arrival))
			return true;
	return rail->looked = false;
}

/* Only the next call reuses an arrival's bytes. */
void sl_tcp_release_arrival(SL_UNUSED struct sl_rail *rail)
{
}
