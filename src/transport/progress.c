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
#define DATAGRAM_BUDGET 256
/* The rest of a flood of datagrams waits this long, in which the caller gets on with its work. */
#define AFTER_FLOOD SL_MILLISECOND
#define READ_AHEAD_EVERY 4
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

/* A short cut for a frame with one eager message. After false the frame is still there for
 * take_frame(), unless the peer is gone, and taking its acknowledgement again does no harm. */
SL_INLINE bool take_plain_frame(sluice_endpoint *endpoint, struct sl_peer *peer, bool mapped,
                                uint64_t head)
{
	struct sl_link *link = &endpoint->link;
	struct sl_message message;

	if (sl_unlikely(!sl_link_frame_is_plain(peer, mapped, head) ||
	                !sl_link_take_packet_ack(link, peer, head) ||
	                sl_message_parse(sl_link_next_frame(peer) + SL_HEAD_SIZE,
	                                 sl_head_length(head), SL_MESSAGE_EAGER,
	                                 &message) != sl_head_length(head)))
		return false;
	if (sl_unlikely(!sl_deliver_plainly(endpoint, peer, &message))) {
		const struct sl_message copy = message;

		if (sl_deliver(endpoint, peer, &copy) || peer->status)
			return false;
	}
	sl_link_consume_frame(link, peer, mapped, head);
	return true;
}

/* `mapped` is a constant, so that each device gets its own code. */
SL_INLINE void drain_ring(sluice_endpoint *endpoint, struct sl_peer *peer, bool mapped,
                          uint64_t head)
{
	const bool awaited = !sl_list_empty(&endpoint->matchers[0].posted);

	for (unsigned left = RING_BUDGET;;) {
		if (sl_unlikely(!take_plain_frame(endpoint, peer, mapped, head)) &&
		    !take_frame(endpoint, peer))
			return;
		endpoint->link.events++;
		/* After the last receive the caller may post more, which spares a copy of each. */
		if (!sl_link_peek_ring(peer, &head) || !--left ||
		    (awaited && sl_list_empty(&endpoint->matchers[0].posted)))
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

/* Returns false if it has left some. */
static bool drain_datagrams(sluice_endpoint *endpoint, struct sl_rail *rail)
{
	struct sl_link *link = &endpoint->link;
	struct sl_packet packet;

	for (unsigned i = 0; i < DATAGRAM_BUDGET; i++) {
		if (!sl_cm_take_datagram(link, rail))
			return true;
		link->events += link->datagram_ticks != 0;
		while (sl_link_next_early(link, &packet) && take_packet(endpoint, &packet))
			link->events++;
	}
	return false;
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
	sl_link_follow_stream(link);
	if (!link->datagram_ticks || endpoint->packets_first)
		return;
	if (link->stream_datagrams)
		drain_datagrams(endpoint, sl_link_stream(link));
	for (unsigned port = 0; port < link->port_count; port++)
		drain_datagrams(endpoint, link->rails[port]);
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
		sl_chunks_follow_gpu(&endpoint->chunks, true);
		take_back_posts(endpoint);
		sl_fail_peer(endpoint, SL_OWNER(sl_list_pop(&link->lost), struct sl_peer, trouble));
		link->events++;
	}
	sl_rndv_advance(&endpoint->rndv);
	sl_rma_advance(endpoint->rma, false);
	if (sl_unlikely(endpoint->gpu.flights))
		sl_chunks_follow_gpu(&endpoint->chunks, false);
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

/* Silent datagrams raise no event only while the caller is sure to poll for them. */
static void take_datagrams(sluice_endpoint *endpoint, bool *flooded)
{
	struct sl_link *link = &endpoint->link;
	bool polling = link->datagram_ticks > 1 && !link->borrowed &&
	               !sl_gate_has(&endpoint->gate, SL_GATE_ARMED | SL_GATE_ASYNC_ARMED);
	struct sl_rail *rail;

	for (unsigned i = 0; (rail = sl_link_rail(link, i)); i++) {
		if (rail->ops->listen)
			rail->ops->listen(rail, polling);
		*flooded |= !drain_datagrams(endpoint, rail);
	}
}

/* Packets first: a peer's BYE must not overtake what it sent before, be that a whole ring. */
void sl_endpoint_handle_events(sluice_endpoint *endpoint)
{
	uint64_t passes = endpoint->link.env->config.ring_slots / RING_BUDGET + 2;
	uint32_t injects = endpoint->requests.injects, ports = endpoint->link.port_count;
	bool flooded = false;

	sl_gate_clear(&endpoint->gate, SL_GATE_PENDING);
	endpoint->packets_first = true;
	while (sl_endpoint_progress(endpoint) && --passes)
		continue;
	endpoint->packets_first = false;
	take_datagrams(endpoint, &flooded);
	sl_cm_control(&endpoint->link);
	for (; ports < endpoint->link.port_count; ports++)
		sl_service_watch_rail(endpoint, endpoint->link.rails[ports], true);
	if (flooded)
		sl_link_wake_by(&endpoint->link, sl_now(endpoint->link.env) + AFTER_FLOOD);
	sl_endpoint_progress(endpoint);
	sl_report_orphans(endpoint);
	sl_unexpected_tick(endpoint);
	sl_show_tick(endpoint);
	if (sl_census_is_due(&endpoint->link))
		sl_take_census(endpoint);
	else if (endpoint->link.cm.has_paused_peer)
		sl_mark_awaited(endpoint);
	if (endpoint->requests.injects)
		sl_endpoint_watch_injects(endpoint, endpoint->requests.injects < injects);
}

/* The completion queue is not empty. */
SL_INLINE int report_and_leave(sluice_endpoint *endpoint, void *completions, size_t count,
                               size_t size, bool fast)
{
	int written = -EINVAL;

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
	progress(endpoint);
	if (!sl_list_empty(&endpoint->requests.finished))
		return report_and_leave(endpoint, completions, count, size, fast);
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

static SL_NOINLINE int enter_and_poll(sluice_endpoint *endpoint, void *completions, size_t count,
                                      size_t size)
{
	if (sl_unlikely(!sl_gate_step_in(&endpoint->gate)))
		return poll_locked(endpoint, completions, count, size);
	return poll_inside(endpoint, completions, count, size, true);
}

/* A look at `polled_ports` from outside only saves time, as sl_idle_plainly() looks again. */
int sluice_poll(sluice_endpoint *endpoint, struct sluice_completion *completions, size_t count,
                size_t size)
{
	if (!__atomic_load_n(&endpoint->link.polled_ports, __ATOMIC_RELAXED) &&
	    sl_gate_step_in(&endpoint->gate) && sl_list_empty(&endpoint->requests.finished) &&
	    sl_idle_plainly(endpoint)) {
		sl_gate_step_out(&endpoint->gate);
		return 0;
	}
	return enter_and_poll(endpoint, completions, count, size);
}
