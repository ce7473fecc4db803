/* lane.h: a lane: one connection, with the posts that wait for it and the bytes that it brought.
 *
 * Invariant: completed <= written <= posted. A send is done once the kernel has it, and a read once
 * its answer has landed.
 */
#ifndef SL_DEVICE_TCP_LANE_H
#define SL_DEVICE_TCP_LANE_H

#include "device/tcp/tcp.h"

#define SL_TCP_DEPTH 64U
#define SL_TCP_READS 8U

struct sl_tcp_post {
	struct sl_tcp_frame frame; /* a probe has no type, and nothing is sent for it */
	struct sl_stream_read read;
	const void *body;
	bool done, refused;
};

/* A read of ours. */
struct sl_tcp_landing {
	struct sl_tcp_post *post;
	unsigned count;
	struct iovec pieces[1 + SL_MAX_SGE];
};

/* The answer to a read of the peer's: a frame, the bytes, and the verdict. */
struct sl_tcp_answer {
	uint32_t id;
	unsigned count;
	struct sl_tcp_frame frame, verdict;
	struct iovec pieces[1 + SLUICE_IOV_MAX];
};

struct sl_tcp_lane {
	struct sl_lane base;
	struct sl_tcp_socket socket;
	struct sl_tcp_rail *rail;
	struct sl_list node, ready, completing, ailing;

	/* Getting its connection. */
	uint64_t endpoint;
	uint32_t number, peer_number;
	bool can_dial, connected, attached;
	struct sl_tcp_dial *dial;
	int offered; /* a connection from `peer_number` that came before connect_lane(), or -1 */
	/* While it is ailing: it has no connection, or no longer, and is reported at `fails_at`. */
	const char *failure;
	uint64_t fails_at, silence;

	/* Sending. At most one of the two is under way. */
	uint32_t written, post_bytes;
	uint32_t served, to_serve;
	size_t answer_bytes;
	uint64_t wrote_at;
	uint8_t short_writes; /* in a row, since the last poll */
	bool hurried;
	bool timed_out; /* a write was told so, and a read will only find the end */

	/* Receiving. */
	uint32_t reads_done, reads_posted;
	uint32_t to_land; /* of the oldest read's bytes */
	bool verdict_due, readable;
	uint32_t start, end, capacity;

	struct sl_tcp_post posts[SL_TCP_DEPTH];
	struct sl_tcp_landing landings[SL_TCP_READS];
	struct sl_tcp_answer answers[SL_TCP_READS];
	uint8_t padding[SL_TCP_PADDING]; /* lands here */
	uint64_t buffer[];
};

static inline struct sl_tcp_lane *sl_tcp_lane(const struct sl_lane *lane)
{
	return SL_OWNER(lane, struct sl_tcp_lane, base);
}

/* Copies the pieces, less their first `skip` bytes, and returns how many are left. */
static inline unsigned sl_tcp_slice(struct iovec *to, const struct iovec *pieces, unsigned count,
                                    size_t skip)
{
	unsigned kept = 0;

	for (const struct iovec *piece = pieces; piece < pieces + count; piece++) {
		if (skip < piece->iov_len)
			to[kept++] = (struct iovec){ (uint8_t *)piece->iov_base + skip,
				                     piece->iov_len - skip };
		skip -= SL_MIN(skip, piece->iov_len);
	}
	return kept;
}

/* lane.c */
int sl_tcp_open_lane(struct sl_rail *base, const struct sl_lane_attr *attr, struct sl_lane **opened,
                     struct sl_lane_address *local);
int sl_tcp_connect_lane(struct sl_lane *base, const struct sl_route *to,
                        const struct sl_lane_address *remote);
void sl_tcp_close_lane(struct sl_lane *base);
/* The lane that would take this proven call, or NULL. */
struct sl_tcp_lane *sl_tcp_lane_awaiting(const struct sl_tcp_rail *rail,
                                         const struct sl_tcp_call *call);
void sl_tcp_lane_called(struct sl_tcp_lane *lane, int fd, uint32_t peer_number);
void sl_tcp_lane_attach(struct sl_tcp_lane *lane, int fd);
/* `status` is a socket's error, or -EPROTO. */
SL_COLD void sl_tcp_lane_break(struct sl_tcp_lane *lane, int status);
bool sl_tcp_next_failure(struct sl_tcp_rail *rail, uint64_t now, struct sl_rail_event *event);

/* send.c */
void sl_tcp_flush(struct sl_tcp_lane *lane);
void sl_tcp_set_hurried(struct sl_tcp_lane *lane, bool hurried);
void sl_tcp_finish(struct sl_tcp_lane *lane, struct sl_tcp_post *post);
void sl_tcp_serve(struct sl_lane *base, uint32_t id, const struct iovec *pieces, unsigned count);
bool sl_tcp_serves(const struct sl_lane *base, uint32_t id);

#endif
