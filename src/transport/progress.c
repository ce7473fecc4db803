/* progress.c: the progress engine.
 *
 * A pass polls the rings, drains the completion queues, and delivers what they hold in sequence
 * order. Only if that, or a call since the last pass, has left the link busy does it go on to send
 * updates, drain the extended send queues and the backlogs, and advance transfers.
 */
#include <errno.h>

#include "link/ring/read.h"
#include "link/send.h"
#include "transport/completion.h"
#include "transport/deliver.h"
#include "transport/idle.h"
#include "transport/unexpected.h"

/* Packets taken from one source in a pass, so that a flood cannot keep the caller. */
#define RING_BUDGET 32
#define CHANNEL_BUDGET 128
#define READ_AHEAD_EVERY 4
/* About a hundred nanoseconds. */
#define AWAIT_SPINS 4
#define FIRST_INJECT_PERIOD SL_MILLISECOND
#define LONGEST_INJECT_PERIOD (16 * SL_MILLISECOND)

static SL_COLD void stop_for_memory(sluice_endpoint *endpoint, struct sl_peer *peer, uint32_t at)
{
	peer->delivery.resume_at = at;
	if (!endpoint->out_of_memory)
		sl_warn(endpoint->link.env,
		        "out of memory for a message from peer %s; it waits until there is some. "
		        "Post receives earlier, or lower SLUICE_UNEXPECTED_MAX",
		        peer->name);
	endpoint->out_of_memory = true;
}

/* Delivers a packet's messages. Returns whether it is consumed, and its peer still there. */
static SL_NOINLINE bool take_packet(sluice_endpoint *endpoint, const struct sl_packet *packet)
{
	struct sl_peer *peer = packet->peer;
	const uint8_t *body = packet->body;
	uint32_t length = packet->length;

	for (uint32_t at = peer->delivery.resume_at, size; at < length; at += size) {
		struct sl_message message;
		int status = 0;

		size = sl_message_parse(body + at, length - at, SL_MESSAGE_TYPES - 1, &message);
		if (!size) {
			sl_link_reject(&endpoint->link, peer, "a message that overruns its packet");
			return false;
		}
		if (!sl_deliver_plainly(endpoint, peer, &message))
			status = sl_deliver(endpoint, peer, &message);
		if (status == -ENOMEM)
			stop_for_memory(endpoint, peer, at);
		if (status || peer->status)
			return false;
	}
	peer->delivery.resume_at = 0;
	sl_link_consume(&endpoint->link, packet);
	return true;
}

static SL_NOINLINE bool take_frame(sluice_endpoint *endpoint, struct sl_peer *peer)
{
	struct sl_packet packet;

	return !peer->status && sl_link_read_ring(&endpoint->link, peer, &packet) &&
	       take_packet(endpoint, &packet);
}

/* A short cut for a frame with one whole message for the oldest posted receive. After false the
 * frame is still there for take_frame(), and taking its acknowledgement again does no harm. */
SL_INLINE bool take_plain_frame(sluice_endpoint *endpoint, struct sl_peer *peer, bool mapped,
                                uint64_t head)
{
	struct sl_link *link = &endpoint->link;
	struct sl_message message;

	if (sl_unlikely(!sl_link_frame_is_plain(peer, mapped, head) ||
	                !sl_link_take_packet_ack(link, peer, head) ||
	                sl_message_parse(sl_link_next_frame(peer) + SL_HEAD_SIZE,
	                                 sl_head_length(head), SL_MESSAGE_EAGER,
	                                 &message) != sl_head_length(head) ||
	                !sl_deliver_plainly(endpoint, peer, &message)))
		return false;
	sl_link_consume_frame(link, peer, mapped, head);
	return true;
}

/* `mapped` is a constant, so that each device gets its own code. */
SL_INLINE void drain_ring(sluice_endpoint *endpoint, struct sl_peer *peer, bool mapped,
                          uint64_t head)
{
	for (unsigned left = RING_BUDGET;
	     sl_likely(take_plain_frame(endpoint, peer, mapped, head)) ||
	     take_frame(endpoint, peer);) {
		endpoint->link.events++;
		if (!sl_link_peek_ring(peer, &head) || !--left)
			return;
		if (mapped && left % READ_AHEAD_EVERY == READ_AHEAD_EVERY - 1 &&
		    !(head & SL_HEAD_REFERENCE))
			sl_link_read_ahead(peer);
	}
}

static SL_NOINLINE void drain_mapped_ring(sluice_endpoint *endpoint, struct sl_peer *peer,
                                          uint64_t head)
{
	if (!(head & SL_HEAD_REFERENCE))
		sl_link_fetch_packet(sl_link_next_frame(peer), head);
	sl_claim_for_reply(peer, head);
	drain_ring(endpoint, peer, true, head);
}

static SL_NOINLINE void drain_posted_ring(sluice_endpoint *endpoint, struct sl_peer *peer,
                                          uint64_t head)
{
	drain_ring(endpoint, peer, false, head);
}

static SL_NOINLINE void drain_channel(sluice_endpoint *endpoint)
{
	struct sl_link *link = &endpoint->link;
	struct sl_packet packet;

	sl_link_complete_sends(link);
	for (unsigned i = 0; i < CHANNEL_BUDGET && sl_link_next_packet(link, &packet) &&
	                     take_packet(endpoint, &packet);
	     i++)
		link->events++;
}

static void take_back_posts(sluice_endpoint *endpoint)
{
	while (!sl_list_empty(&endpoint->link.finished)) {
		struct sl_post *post = sl_post_of(sl_list_pop(&endpoint->link.finished));
		struct sl_request *request = sl_chunk_take_back(&endpoint->chunks, post);

		if (post->owner == SL_POST_RNDV)
			sl_rndv_chunk_back(&endpoint->rndv, request, post->status);
		else
			sl_rma_chunk_back(endpoint->rma, request, post->status);
		endpoint->link.events++;
	}
}

static SL_NOINLINE void advance(sluice_endpoint *endpoint)
{
	struct sl_link *link = &endpoint->link;

	if (!sl_list_empty(&link->reordering))
		drain_channel(endpoint);
	link->busy = !sl_list_empty(&link->reordering);
	sl_cm_advance(link);
	sl_link_advance(link);
	take_back_posts(endpoint);
	while (!sl_list_empty(&link->lost)) {
		sl_fail_peer(endpoint, SL_OWNER(sl_list_pop(&link->lost), struct sl_peer, trouble));
		link->events++;
	}
	sl_rndv_advance(&endpoint->rndv);
	sl_rma_advance(endpoint->rma, false);
	take_back_posts(endpoint);
}

SL_INLINE void progress(sluice_endpoint *endpoint)
{
	struct sl_link *link = &endpoint->link;

	/* Backwards, since removing a peer moves the last one into its place. */
	for (size_t i = link->ring_count; i-- > 0;) {
		struct sl_peer *peer = link->rings[i];
		uint64_t head;

		if (sl_unlikely(sl_link_ring_updated(peer)) && !sl_link_take_update(link, peer))
			continue;
		if (!sl_link_peek_ring(peer, &head))
			continue;
		if (sl_peer_can(peer, SL_CAP_MAPPED))
			drain_mapped_ring(endpoint, peer, head);
		else
			drain_posted_ring(endpoint, peer, head);
	}
	if (sl_unlikely(sl_link_rails_stirred(link)))
		drain_channel(endpoint);
	if (sl_unlikely(link->busy))
		advance(endpoint);
}

bool sl_endpoint_progress(sluice_endpoint *endpoint)
{
	uint32_t before = endpoint->link.events;

	progress(endpoint);
	return endpoint->link.events != before;
}

void sl_endpoint_watch_injects(sluice_endpoint *endpoint, bool moving)
{
	endpoint->inject_period =
		moving ? FIRST_INJECT_PERIOD
		       : SL_MIN(2 * endpoint->inject_period, LONGEST_INJECT_PERIOD);
	sl_link_wake_by(&endpoint->link, sl_now(endpoint->link.env) + endpoint->inject_period);
}

/* Packets first: a peer's BYE must not overtake what it sent before. */
void sl_endpoint_handle_events(sluice_endpoint *endpoint)
{
	uint32_t injects = endpoint->requests.injects;

	sl_gate_clear(&endpoint->gate, SL_GATE_PENDING);
	sl_endpoint_progress(endpoint);
	sl_cm_control(&endpoint->link);
	sl_endpoint_progress(endpoint);
	sl_report_orphans(endpoint);
	sl_unexpected_tick(endpoint);
	if (endpoint->link.cm.has_paused_peer)
		sl_mark_awaited(endpoint);
	if (endpoint->requests.injects)
		sl_endpoint_watch_injects(endpoint, endpoint->requests.injects < injects);
}

/* An MPI's wait loop is slow, and a message that comes in the middle of it sits unseen. So each
 * poll of a waiting caller first spins on the ring of its oldest receive, unless the sender needs
 * the core. */
static SL_NOINLINE void await_likely_sender(const sluice_endpoint *endpoint)
{
	const struct sl_list *posted = &endpoint->matchers[0].posted;
	const struct sl_peer *peer;
	uint64_t head;

	if (sl_list_empty(posted) || endpoint->link.busy || endpoint->idle.crowded ||
	    endpoint->idle.spin_count || !sl_list_empty(&endpoint->requests.finished))
		return;
	peer = sl_link_peer(&endpoint->link, sl_request_of(posted->next)->done.peer);
	if (!peer || !sl_link_has_ring(peer))
		return;
	for (unsigned i = 0; i < AWAIT_SPINS && !sl_link_peek_ring(peer, &head); i++)
		sl_relax();
}

/* The completion queue is not empty. */
SL_INLINE int report_and_leave(sluice_endpoint *endpoint, void *completions, size_t count,
                               size_t size, bool fast)
{
	int written = -EINVAL;

	endpoint->idle.spin_on_ring = false;
	if (size >= sizeof(struct sluice_completion))
		written = sl_report(endpoint, completions, count, size, true);
	else if (sl_likely(size >= SLUICE_COMPLETION_BRIEF || !count))
		written = sl_report(endpoint, completions, count, size, false);
	sl_leave(endpoint, fast);
	return written;
}

static SL_NOINLINE int back_off(sluice_endpoint *endpoint, void *completions, size_t count,
                                size_t size, bool fast)
{
	fast = sl_idle_back_off(endpoint, fast);
	if (!sl_list_empty(&endpoint->requests.finished))
		return report_and_leave(endpoint, completions, count, size, fast);
	sl_leave(endpoint, fast);
	return 0;
}

SL_INLINE int poll_inside(sluice_endpoint *endpoint, void *completions, size_t count, size_t size,
                          bool fast)
{
	if (endpoint->idle.spin_on_ring)
		await_likely_sender(endpoint);
	progress(endpoint);
	if (!sl_list_empty(&endpoint->requests.finished))
		return report_and_leave(endpoint, completions, count, size, fast);
	endpoint->idle.spin_on_ring = endpoint->idle.mapped;
	if (sl_idle_count(endpoint))
		return back_off(endpoint, completions, count, size, fast);
	sl_leave(endpoint, fast);
	return 0;
}

static SL_NOINLINE int poll_locked(sluice_endpoint *endpoint, void *completions, size_t count,
                                   size_t size)
{
	sl_endpoint_lock(endpoint);
	return poll_inside(endpoint, completions, count, size, false);
}

int sluice_poll(sluice_endpoint *endpoint, struct sluice_completion *completions, size_t count,
                size_t size)
{
	if (sl_unlikely(!sl_gate_step_in(&endpoint->gate)))
		return poll_locked(endpoint, completions, count, size);
	return poll_inside(endpoint, completions, count, size, true);
}
