/* send.c: writing a lane's posts and its answers to reads, and completing the posts. */
#include "device/tcp/lane.h"

/* A system call costs far more than a short message. So after a burst of these with no poll
 * between, the lane has no room until the next poll, and the engine packs what waits. */
#define BURST 8
/* A caller that takes longer over each is computing, and may not poll for long. */
#define BURST_GAP (5 * SL_MICROSECOND)
#define SHORT_WRITE 2048
#define MOST_PIECES (2 * SL_TCP_DEPTH + SLUICE_IOV_MAX + 3)

static const uint8_t zeros[SL_PAGE];

void sl_tcp_set_hurried(struct sl_tcp_lane *lane, bool hurried)
{
	struct sl_tcp_rail *rail = lane->rail;

	rail->hurried_lanes += (uint32_t)(hurried - lane->hurried);
	rail->base.hurried = rail->hurried_lanes;
	lane->hurried = hurried;
}

void sl_tcp_finish(struct sl_tcp_lane *lane, struct sl_tcp_post *post)
{
	post->done = true;
	lane->rail->base.signals += sl_list_empty(&lane->completing);
	sl_list_append_once(&lane->rail->completing, &lane->completing);
}

static size_t size_of(const struct sl_tcp_post *post)
{
	return post->frame.type ? sizeof(post->frame) + post->frame.length : 0;
}

static unsigned gather_posts(struct sl_tcp_lane *lane, struct iovec *to)
{
	size_t skip = lane->post_bytes;
	unsigned count = 0;

	for (uint32_t number = lane->written; number != lane->base.posted; number++, skip = 0) {
		struct sl_tcp_post *post = &lane->posts[number % SL_TCP_DEPTH];
		const struct iovec pieces[] = { { &post->frame, sizeof(post->frame) },
			                        { (void *)post->body, post->frame.length } };

		if (post->frame.type)
			count += sl_tcp_slice(to + count, pieces, 2, skip);
	}
	return count;
}

/* The frame's length has been promised, so zeros stand in for a buffer that is not mapped. */
static unsigned gather_answer(struct sl_tcp_lane *lane, struct iovec *to)
{
	struct sl_tcp_answer *answer = &lane->answers[lane->served % SL_TCP_READS];
	size_t skip = lane->answer_bytes, head = sizeof(answer->frame),
	       end = head + answer->frame.length;
	unsigned count = sl_tcp_slice(to, &(struct iovec){ &answer->frame, head }, 1, skip);

	skip = SL_MAX(skip, head);
	if (answer->verdict.type == SL_TCP_SOUND) {
		count += sl_tcp_slice(to + count, answer->pieces, answer->count, skip - head);
	} else {
		for (; skip < end && count < SLUICE_IOV_MAX; skip += to[count++].iov_len)
			to[count] =
				(struct iovec){ (void *)zeros, SL_MIN(end - skip, sizeof(zeros)) };
		if (skip < end)
			return count;
	}
	return count + sl_tcp_slice(to + count, &(struct iovec){ &answer->verdict, head }, 1,
	                            SL_MAX(skip, end) - end);
}

static void count_sent(struct sl_tcp_lane *lane, size_t sent)
{
	for (; !lane->answer_bytes && lane->written != lane->base.posted; lane->written++) {
		struct sl_tcp_post *post = &lane->posts[lane->written % SL_TCP_DEPTH];
		size_t left = size_of(post) - lane->post_bytes;

		if (sent < left) {
			lane->post_bytes += (uint32_t)sent;
			return;
		}
		sent -= left;
		lane->post_bytes = 0;
		if (post->frame.type != SL_TCP_READ)
			sl_tcp_finish(lane, post);
	}
	lane->answer_bytes += sent;
	if (sent &&
	    lane->answer_bytes == 2 * sizeof(struct sl_tcp_frame) +
	                                  lane->answers[lane->served % SL_TCP_READS].frame.length) {
		lane->answer_bytes = 0;
		lane->served++;
	}
}

/* Copying a few bytes is quicker than having the kernel walk their list. */
static ssize_t send_short(const struct sl_tcp_lane *lane, const struct iovec *pieces,
                          unsigned count)
{
	uint8_t bytes[SHORT_WRITE];
	struct iovec whole = { bytes, 0 };

	for (unsigned i = 0; i < count; whole.iov_len += pieces[i++].iov_len)
		memcpy(bytes + whole.iov_len, pieces[i].iov_base, pieces[i].iov_len);
	return count ? lane->rail->calls->send(lane->socket.fd, &whole, 1) : 0;
}

/* Posts go between answers, so that a message waits behind one at most. Returns whether the
 * kernel may take more. */
static bool write_once(struct sl_tcp_lane *lane)
{
	struct iovec pieces[MOST_PIECES];
	unsigned count = lane->answer_bytes ? 0 : gather_posts(lane, pieces);
	bool answers = lane->served != lane->to_serve, is_short;
	size_t total = 0;
	ssize_t sent;

	if (answers)
		count += gather_answer(lane, pieces + count);
	for (unsigned i = 0; i < count; i++)
		total += pieces[i].iov_len;
	is_short = !answers && total <= SHORT_WRITE;
	if (lane->short_writes > 1 && sl_now(lane->rail->env) - lane->wrote_at > BURST_GAP)
		lane->short_writes = 0;
	lane->short_writes += is_short && lane->short_writes < BURST;
	sent = is_short ? send_short(lane, pieces, count)
	                : lane->rail->calls->send(lane->socket.fd, pieces, count);
	if (lane->short_writes > 1)
		lane->wrote_at = sl_now(lane->rail->env);
	if (sent == -EFAULT && answers) {
		lane->answers[lane->served % SL_TCP_READS].verdict.type = SL_TCP_UNSOUND;
		return true;
	}
	/* Any other error shows when the socket is read, after what had come before it. */
	if (sent == -ETIMEDOUT || sent == -EHOSTUNREACH)
		lane->timed_out = true;
	if (sent >= 0)
		count_sent(lane, (size_t)sent);
	return sent == (ssize_t)total;
}

void sl_tcp_flush(struct sl_tcp_lane *lane)
{
	bool blocked = false;

	if (lane->socket.fd < 0)
		return;
	while (!blocked && (lane->written != lane->base.posted || lane->served != lane->to_serve))
		blocked = !write_once(lane);
	sl_tcp_await_room(lane->rail, &lane->socket, blocked);
	sl_tcp_set_hurried(lane, blocked || lane->base.depth != SL_TCP_DEPTH);
}

static void take_read(struct sl_tcp_lane *lane, struct sl_tcp_post *post,
                      const struct sl_work *work)
{
	struct sl_tcp_landing *landing = &lane->landings[lane->reads_posted++ % SL_TCP_READS];

	post->frame = (struct sl_tcp_frame){ SL_TCP_READ, sizeof(post->read) };
	post->read = (struct sl_stream_read){ .offset = work->remote_address, .id = work->rkey };
	post->body = &post->read;
	landing->post = post;
	landing->count = 1 + work->sge_count;
	landing->pieces[0] = (struct iovec){ lane->padding, SL_TCP_PADDING };
	for (unsigned i = 0; i < work->sge_count; i++) {
		landing->pieces[1 + i] = (struct iovec){ (void *)(uintptr_t)work->sge[i].address,
			                                 work->sge[i].length };
		post->read.length += work->sge[i].length;
	}
}

/* The kernel watches an idle connection by itself, so a probe needs no traffic. */
int sl_tcp_post(struct sl_lane *base, const struct sl_work *const *chain, unsigned count)
{
	struct sl_tcp_lane *lane = sl_tcp_lane(base);

	for (unsigned i = 0; i < count; i++) {
		struct sl_tcp_post *post = &lane->posts[base->posted++ % SL_TCP_DEPTH];
		const struct sl_work *work = chain[i];

		*post = (struct sl_tcp_post){ 0 };
		if (work->opcode == SL_WORK_READ) {
			take_read(lane, post, work);
		} else if (work->opcode == SL_WORK_SEND) {
			post->frame = (struct sl_tcp_frame){ SL_TCP_PACKET, work->sge[0].length };
			post->body = (const void *)(uintptr_t)work->sge[0].address;
		}
	}
	base->rail->cq_room -= count;
	sl_tcp_flush(lane);
	/* Only if the next poll is sure to complete something, which makes the engine post again.
	 */
	if (lane->short_writes == BURST && lane->posts[base->completed % SL_TCP_DEPTH].done) {
		base->depth = base->posted - base->completed;
		sl_tcp_set_hurried(lane, true);
	}
	return 0;
}

/* There are no rings. */
int sl_tcp_write_inline(SL_UNUSED struct sl_lane *lane, SL_UNUSED const void *data,
                        SL_UNUSED uint32_t length, SL_UNUSED uint64_t remote_address,
                        SL_UNUSED uint32_t rkey, SL_UNUSED unsigned flags)
{
	return -EOPNOTSUPP;
}

void sl_tcp_serve(struct sl_lane *base, uint32_t id, const struct iovec *pieces, unsigned count)
{
	struct sl_tcp_lane *lane = sl_tcp_lane(base);
	struct sl_tcp_answer *answer = &lane->answers[lane->to_serve++ % SL_TCP_READS];

	answer->id = id;
	answer->count = 1 + count;
	answer->pieces[0] = (struct iovec){ (void *)zeros, SL_TCP_PADDING };
	answer->frame = (struct sl_tcp_frame){ SL_TCP_DATA, SL_TCP_PADDING };
	answer->verdict = (struct sl_tcp_frame){ SL_TCP_SOUND, 0 };
	for (unsigned i = 0; i < count; i++) {
		answer->pieces[1 + i] = pieces[i];
		answer->frame.length += (uint32_t)pieces[i].iov_len;
	}
	if (!lane->socket.awaits_room)
		sl_tcp_flush(lane);
}

bool sl_tcp_serves(const struct sl_lane *base, uint32_t id)
{
	const struct sl_tcp_lane *lane = sl_tcp_lane(base);

	for (uint32_t number = lane->served; number != lane->to_serve; number++)
		if (lane->answers[number % SL_TCP_READS].id == id)
			return true;
	return false;
}

bool sl_tcp_next_completion(struct sl_rail *base, struct sl_send_completion *completion)
{
	struct sl_list *node = sl_list_pop(&sl_tcp_rail(base)->completing);
	struct sl_tcp_lane *lane;

	if (!node)
		return false;
	lane = SL_OWNER(node, struct sl_tcp_lane, completing);
	base->signals--;
	lane->base.depth = SL_TCP_DEPTH;
	lane->short_writes = 0;
	sl_tcp_set_hurried(lane, lane->socket.awaits_room);
	*completion = (struct sl_send_completion){ .lane = &lane->base };
	for (; lane->base.completed != lane->written; lane->base.completed++, base->cq_room++) {
		const struct sl_tcp_post *post = &lane->posts[lane->base.completed % SL_TCP_DEPTH];

		if (post->done && post->refused) {
			completion->status = -EACCES;
			completion->failed = lane->base.completed + 1;
		}
		if (!post->done || post->refused)
			break;
	}
	return true;
}
