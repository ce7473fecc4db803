/* send.c: choosing a packet's way, filling it with messages, and the backlog. */
#include "link/send.h"

#include <errno.h>

#include "link/datagram.h"
#include "link/internal.h"

/* An extended send queue this long turns new sends into rendezvous. */
#define CONGESTED 16U
/* Each may cost its receiver a request, so this bounds the memory that a window can take there. */
#define MESSAGES_PER_PACKET 128
/* SL_CAP_MAPPED: the vbufs that rendezvous data may hold, which a small message may wait behind. */
#define PIPELINE_DEPTH (4 * SL_VBUFS_PER_UPDATE)
/* There, a message that finds the reader idle goes in about this many pieces, so that both cores
 * copy at once. */
#define PIPELINE_PIECES 4
#define SMALLEST_PIECE 8192
/* There, too, so many waiting messages pass over a cell or a narrow slot. */
#define COMPANY 8
#define ROOM_TO_COALESCE 1024

static uint32_t trailer_size(const struct sl_peer *peer)
{
	return peer->crc ? SL_TRAILER_SIZE : 0;
}

static uint32_t capacity_of(const struct sl_peer *peer, unsigned way)
{
	uint32_t body = peer->packet_size - SL_HEAD_SIZE;

	if (way == SL_WAY_CELL)
		body = SL_CELL_SIZE - SL_HEAD_SIZE;
	/* A posted frame, with its tail, is built in a vbuf. */
	if (way == SL_WAY_RING)
		body = SL_MIN(peer->writer.shape.capacity, body - SL_TRAILER_SIZE);
	return body - trailer_size(peer);
}

size_t sl_link_payload_max(const struct sl_peer *peer, unsigned type)
{
	return capacity_of(peer, SL_WAY_CHANNEL) - sl_message_size(type, 0);
}

static struct sl_path *next_path(const struct sl_link *link, const struct sl_peer *peer,
                                 unsigned way)
{
	return sl_peer_path(link, peer, way, peer->credits.spent.slots);
}

void sl_peer_refresh(struct sl_link *link, struct sl_peer *peer)
{
	size_t room;

	peer->direct_limit = 0;
	if (!sl_peer_can_send(link, peer) || !peer->credits.limit.slots || peer->crc ||
	    peer->unsent || !peer->watched || sl_backlog_throttled(&peer->backlog) ||
	    !sl_backlog_empty(&peer->backlog))
		return;
	room = capacity_of(peer, SL_WAY_RING);
	if (!sl_peer_can(peer, SL_CAP_MAPPED)) {
		size_t inlined = sl_peer_lane(peer)->rail->max_inline;

		if (peer->may_sleep || inlined < SL_CACHE_LINE ||
		    (link->env->config.rail_policy != SL_RAIL_FIXED &&
		     peer->path_count[SL_FOR_MESSAGES] > 1))
			return;
		room = SL_MIN(room, inlined / 8 * 8 - SL_HEAD_SIZE - SL_TRAILER_SIZE);
	}
	room = SL_MIN(room - SL_DIRECT_OVERHEAD, peer->eager_max);
	peer->direct_limit = 1 + (uint32_t)(peer->full ? SL_MIN(room, SLUICE_INJECT_MAX) : room);
}

static void starve(struct sl_link *link, struct sl_peer *peer)
{
	if (sl_list_empty(&peer->due)) {
		sl_list_append(&link->starved, &peer->due);
		link->stats.vbuf_waits++;
		link->busy = true;
	}
}

static enum sl_way choose_way(const struct sl_peer *peer, size_t size)
{
	bool slot = sl_credits_have_slot(&peer->credits);
	bool credit = sl_credits_have_credit(&peer->credits);

	/* On lanes, nothing passes a replay. */
	if (sl_unlikely(peer->unsent) && !sl_peer_on_datagrams(peer))
		return SL_WAY_NONE;
	if (slot && size <= capacity_of(peer, SL_WAY_RING))
		return SL_WAY_RING;
	if (!sl_peer_can(peer, SL_CAP_MAPPED))
		return credit ? SL_WAY_CHANNEL : SL_WAY_NONE;
	if (credit && size <= capacity_of(peer, SL_WAY_CELL))
		return SL_WAY_CELL;
	if (peer->has_its_share)
		return SL_WAY_NONE;
	return slot ? SL_WAY_REFERENCE : credit ? SL_WAY_CHANNEL : SL_WAY_NONE;
}

static bool open_packet(struct sl_link *link, struct sl_peer *peer, enum sl_way way,
                        struct sl_outgoing *packet)
{
	if (way == SL_WAY_NONE)
		return false;
	*packet = (struct sl_outgoing){ .way = (uint8_t)way, .capacity = capacity_of(peer, way) };
	if (way == SL_WAY_CELL) {
		packet->frame = sl_lane_cell(sl_peer_lane(peer));
	} else if (way == SL_WAY_RING && sl_peer_can(peer, SL_CAP_MAPPED)) {
		packet->frame = (uint8_t *)(uintptr_t)sl_next_slot(peer);
	} else if (peer->spare || sl_link_find_vbuf(link, peer->pool)) {
		packet->vbuf = peer->spare ? sl_peer_take_spare(peer) : sl_vbuf_take(peer->pool);
		packet->frame = packet->vbuf->data;
	} else {
		starve(link, peer);
	}
	return packet->frame;
}

/* Takes up the last packet again, if it still waits in an extended send queue. */
static bool reopen_packet(const struct sl_peer *peer, struct sl_outgoing *packet)
{
	struct sl_vbuf *last;

	if (!peer->held_count)
		return false;
	last = sl_vbuf_of(peer->held.previous);
	/* What follows the return of a ring must not be in it. */
	if (!last->open || (last->way == SL_WAY_RING && !peer->credits.limit.slots))
		return false;
	*packet = (struct sl_outgoing){ .frame = last->data,
		                        .vbuf = last,
		                        .length = last->length,
		                        .capacity = capacity_of(peer, last->way),
		                        .way = last->way,
		                        .messages = last->messages };
	return true;
}

static bool fits(const struct sl_outgoing *packet, const struct sl_passing *message)
{
	return packet->messages < MESSAGES_PER_PACKET &&
	       sl_message_size(message->type, message->length) <= packet->capacity - packet->length;
}

static size_t piece_limit(const struct sl_peer *peer, const struct sl_outgoing *packet,
                          const struct sl_passing *message)
{
	size_t room = packet->capacity - packet->length - sl_message_size(message->type, 0);

	if (!sl_peer_can(peer, SL_CAP_MAPPED) || packet->length || !packet->vbuf ||
	    message->type == SL_MESSAGE_RMA || !message->length ||
	    (!message->offset && peer->held_count))
		return room;
	return SL_MIN(room, SL_MAX(SMALLEST_PIECE, message->buffer->length / PIPELINE_PIECES));
}

/* Cuts a payload into packets of even length, so that the last is no crumb. */
static size_t first_piece(size_t length, size_t room)
{
	size_t whole_lines = room / SL_CACHE_LINE * SL_CACHE_LINE;

	if (length <= room)
		return length;
	return sl_align_up((length - 1) / ((length - 1) / whole_lines + 1) + 1, SL_CACHE_LINE);
}

/* Adds the message's header and what fits of its payload; returns how much that is. */
static size_t pack(struct sl_link *link, struct sl_peer *peer, struct sl_outgoing *packet,
                   const struct sl_passing *message)
{
	uint8_t *at = packet->frame + SL_HEAD_SIZE + packet->length;
	size_t length = first_piece(message->length, piece_limit(peer, packet, message));
	struct sl_wire_message fixed = { message->type, message->flags, (uint16_t)length,
		                         message->word };

	if (message->type == SL_MESSAGE_EAGER) {
		const struct sl_wire_envelope *envelope = message->header;

		if (sl_omit_envelope(link, peer, envelope->tag, envelope->data,
		                     length == message->length))
			fixed.type = SL_MESSAGE_SHORT;
		if (packet->way <= SL_WAY_REFERENCE)
			link->stats.sent_ring++;
		else if (sl_peer_on_datagrams(peer))
			link->stats.sent_datagram++;
		else
			link->stats.sent_channel++;
	}
	link->stats.coalesced += packet->messages++ != 0;
	link->bytes_sent[sl_peer_on_datagrams(peer) ? peer->datagrams.pair.port
	                                            : next_path(link, peer, packet->way)->rail] +=
		length;
	sl_buffer_read(message->buffer, message->offset, at + sl_message_size(fixed.type, 0),
	               length);
	sl_copy(at + sizeof(fixed), message->header, sl_message_header_size(fixed.type));
	memcpy(at, &fixed, sizeof(fixed));
	packet->length += (uint32_t)sl_message_size(fixed.type, length);
	return length;
}

static void flush(struct sl_link *link, struct sl_peer *peer)
{
	if (sl_peer_on_datagrams(peer))
		sl_datagrams_flush(link, peer, false);
	for (unsigned i = 0;
	     !sl_peer_can(peer, SL_CAP_MAPPED) && i < peer->path_count[SL_FOR_MESSAGES]; i++)
		sl_sendq_flush(link, &peer->paths[SL_FOR_MESSAGES][i]);
}

static bool leaves_at_once(const struct sl_link *link, const struct sl_peer *peer, unsigned way,
                           unsigned type)
{
	if (sl_peer_can(peer, SL_CAP_MAPPED))
		return type != SL_MESSAGE_DATA || peer->held_count < PIPELINE_DEPTH;
	return sl_peer_on_datagrams(peer) ? !peer->unsent
	                                  : sl_sendq_clear(next_path(link, peer, way));
}

SL_INLINE enum sl_way way_for_now(const struct sl_link *link, const struct sl_peer *peer,
                                  const struct sl_passing *message)
{
	enum sl_way way = choose_way(peer, sl_message_size(message->type, message->length));

	return sl_peer_can_send(link, peer) && sl_backlog_empty(&peer->backlog) &&
	                       leaves_at_once(link, peer, way, message->type)
	               ? way
	               : SL_WAY_NONE;
}

bool sl_link_has_room(const struct sl_link *link, const struct sl_peer *peer,
                      const struct sl_passing *message)
{
	return way_for_now(link, peer, message) != SL_WAY_NONE;
}

ssize_t sl_link_send_now(struct sl_link *link, struct sl_peer *peer,
                         const struct sl_passing *message)
{
	struct sl_outgoing packet;
	size_t length;

	if (!open_packet(link, peer, way_for_now(link, peer, message), &packet))
		return -EAGAIN;
	length = pack(link, peer, &packet, message);
	sl_emit_packet(link, peer, &packet);
	flush(link, peer);
	if (message->type == SL_MESSAGE_DATA && length == message->length &&
	    peer->rndv.transfers == 1)
		sl_lines_after_message(link, peer);
	return (ssize_t)length;
}

void sl_link_make_rts(struct sl_link *link, struct sl_peer *peer, struct sl_request *request)
{
	struct sl_wire_rts rts = { .envelope = { request->done.tag, request->done.data },
		                   .length = request->buffer.length };

	request->out.header.rts = rts;
	request->out.type = SL_MESSAGE_RTS;
	request->out.word = request->id;
	request->out.next_state = SL_REQUEST_AWAITING_CTS;
	request->traits |= SL_TRAIT_RENDEZVOUS;
	request->rndv = (struct sl_request_rndv){ .expecting = true };
	sl_list_init(&request->rndv.node);
	peer->rndv.transfers++;
	peer->rndv.unmatched++;
	link->stats.sent_rndv++;
}

void sl_link_make_confirm(const struct sl_peer *peer, struct sl_request *request,
                          unsigned packets_to_come)
{
	request->out.header.sequence =
		(uint16_t)(sl_counts_sequence(peer->credits.spent) + packets_to_come);
	sl_request_set_out(request, SL_MESSAGE_CONFIRM, request->id, SL_REQUEST_CONFIRMING);
}

/* A number that has wrapped can make this false, and never true. */
bool sl_link_was_delivered(const struct sl_peer *peer, const struct sl_request *request)
{
	return request->out.type == SL_MESSAGE_CONFIRM &&
	       (uint16_t)(sl_counts_sequence(peer->credits.spent) - request->out.header.sequence) >=
	               peer->unconsumed;
}

/* A send is judged when its turn comes, since the peer may have filled up while it waited. */
static void reconsider(struct sl_link *link, struct sl_peer *peer, struct sl_request *request)
{
	if (request->out.type != SL_MESSAGE_EAGER || request->offset ||
	    request->buffer.length <= SLUICE_INJECT_MAX)
		return;
	link->stats.held_back += peer->full != 0;
	if (peer->full || request->buffer.length > peer->eager_max ||
	    (!sl_peer_on_datagrams(peer) &&
	     next_path(link, peer, SL_WAY_CHANNEL)->waiting_count >= CONGESTED))
		sl_link_make_rts(link, peer, request);
}

/* What is left to send of the first request in the backlog. */
static struct sl_passing next_message(struct sl_link *link, struct sl_peer *peer,
                                      struct sl_request *request)
{
	struct sl_passing message = { .header = &request->out.header, .buffer = &request->buffer };

	reconsider(link, peer, request);
	message.type = request->out.type;
	message.word = request->out.word;
	message.flags = request->out.flags;
	if (request->out.type == SL_MESSAGE_EAGER) {
		request->out.header.envelope.tag = request->done.tag;
		request->out.header.envelope.data = request->done.data;
		message.type = request->offset ? SL_MESSAGE_MORE : SL_MESSAGE_EAGER;
		message.word = (uint32_t)request->buffer.length;
		message.offset = request->offset;
	}
	if (request->out.type == SL_MESSAGE_EAGER || request->out.type == SL_MESSAGE_RMA) {
		message.length = request->buffer.length - message.offset;
	} else if (request->out.type == SL_MESSAGE_RTS && sl_request_gpu(request)) {
		message.buffer = &sl_request_gpu(request)->offer;
		message.length = message.buffer->length;
	}
	return message;
}

/* A request finishes only when its packet has left, since its owner may then stop calling. */
static void packed(struct sl_link *link, const struct sl_peer *peer,
                   const struct sl_outgoing *packet, struct sl_request *request)
{
	/* It stays first in the backlog, so the SL_MESSAGE_CONFIRM mostly shares its packet. */
	if (request->out.next_state == SL_REQUEST_IDLE && request->traits & SL_TRAIT_CONFIRMED) {
		sl_link_make_confirm(peer, request, !(packet->vbuf && packet->vbuf->open));
		return;
	}
	sl_list_remove(&request->node);
	if (request->out.next_state != SL_REQUEST_IDLE)
		request->state = request->out.next_state;
	else if (!packet->vbuf || sl_peer_can(peer, SL_CAP_MAPPED))
		sl_request_finish(link->attr.requests, request);
	else
		sl_list_append(&packet->vbuf->departures, &request->node);
}

/* Moves waiting messages into the packet: one of any length if it is empty, then whole ones. */
static void fill(struct sl_link *link, struct sl_peer *peer, struct sl_outgoing *packet)
{
	struct sl_request *request;

	while ((request = sl_backlog_next(&peer->backlog, link->closing))) {
		struct sl_passing message = next_message(link, peer, request);
		size_t length;

		if (packet->length && !fits(packet, &message))
			return;
		length = pack(link, peer, packet, &message);
		if (length < message.length) {
			request->offset += length;
			return;
		}
		packed(link, peer, packet, request);
	}
}

/* Whether enough waits behind the backlog's first message to be worth a long packet. */
static bool has_company(const struct sl_backlog *backlog, const struct sl_request *first)
{
	const struct sl_list *node = &first->node;

	for (unsigned i = 0; i < COMPANY; i++)
		if ((node = node->next) == &backlog->queue)
			return false;
	return true;
}

static void drain_backlog(struct sl_link *link, struct sl_peer *peer)
{
	struct sl_request *request;
	struct sl_outgoing packet;

	if (reopen_packet(peer, &packet)) {
		fill(link, peer, &packet);
		packet.vbuf->length = (uint16_t)packet.length;
		packet.vbuf->messages = packet.messages;
	}
	while ((request = sl_backlog_next(&peer->backlog, link->closing))) {
		struct sl_passing message = next_message(link, peer, request);
		/* The last piece goes the way of the first, whose cache lines are the warmer. */
		size_t size = sl_message_size(message.type, message.offset + message.length);
		enum sl_way way = SL_WAY_NONE;

		if (sl_peer_can(peer, SL_CAP_MAPPED) && size < ROOM_TO_COALESCE &&
		    has_company(&peer->backlog, request))
			way = choose_way(peer, ROOM_TO_COALESCE);
		if (!open_packet(link, peer, way == SL_WAY_NONE ? choose_way(peer, size) : way,
		                 &packet))
			break;
		fill(link, peer, &packet);
		sl_emit_packet(link, peer, &packet);
	}
	flush(link, peer);
}

/* A short cut for a one-sided message that fits a slot of a mapped ring, with nothing ahead. */
static bool store_frame(struct sl_link *link, struct sl_peer *peer, struct sl_request *request)
{
	size_t length = request->buffer.length, size = sl_message_size(SL_MESSAGE_RMA, length);
	struct sl_wire_message fixed = { SL_MESSAGE_RMA, 0, (uint16_t)length, request->out.word };
	uint8_t *frame, *at;

	if (!sl_peer_can(peer, SL_CAP_MAPPED) || !sl_link_may_send_direct(peer, 0) ||
	    size > peer->writer.shape.capacity)
		return false;
	frame = (uint8_t *)(uintptr_t)sl_next_slot(peer);
	at = frame + SL_HEAD_SIZE;
	sl_copy(at + sl_message_size(SL_MESSAGE_RMA, 0), request->buffer.bytes, length);
	memcpy(at + sizeof(fixed), &request->out.header, SL_RMA_HEADER_SIZE);
	memcpy(at, &fixed, sizeof(fixed));
	link->bytes_sent[SL_LOCAL_RAIL] += length;
	sl_publish_frame(
		peer, frame,
		sl_spend_slot(peer, sl_make_head(link, peer, peer->credits.spent, (uint32_t)size)));
	sl_request_free(link->attr.requests, request);
	return true;
}

void sl_link_send(struct sl_link *link, struct sl_peer *peer, struct sl_request *request)
{
	bool first = sl_backlog_empty(&peer->backlog), alone = !peer->held_count;

	if (request->traits & SL_TRAIT_INTERNAL && request->out.type == SL_MESSAGE_RMA &&
	    store_frame(link, peer, request))
		return;
	sl_peer_watch(link, peer);
	request->state = SL_REQUEST_QUEUED;
	sl_list_append(&peer->backlog.queue, &request->node);
	if (first && sl_peer_can_send(link, peer))
		drain_backlog(link, peer);
	if (!sl_backlog_empty(&peer->backlog)) {
		link->stats.backlogged++;
		peer->direct_limit = 0;
	} else if (alone) {
		sl_lines_after_message(link, peer);
	}
}

int sl_link_send_word(struct sl_link *link, struct sl_peer *peer, unsigned type, uint32_t word)
{
	struct sl_request *request = sl_request_new(link->attr.requests);

	if (!request)
		return -ENOMEM;
	sl_link_make_internal(peer, request, type, word);
	sl_link_send(link, peer, request);
	return 0;
}

void sl_peer_serve(struct sl_link *link, struct sl_peer *peer)
{
	if (sl_unlikely(peer->unsent) && sl_peer_can_send(link, peer) &&
	    !sl_peer_on_datagrams(peer)) {
		sl_emit_unsent(link, peer);
		flush(link, peer);
	}
	if (sl_peer_can_send(link, peer) && !sl_backlog_empty(&peer->backlog))
		drain_backlog(link, peer);
	if (sl_peer_on_datagrams(peer)) {
		if (!link->paused)
			sl_datagrams_flush(link, peer, true);
	} else if (peer->update_due && peer->up) {
		if (sl_emit_update(link, peer))
			flush(link, peer);
		else
			starve(link, peer);
	}
	sl_peer_refresh(link, peer);
}

/* No ring outlives its connection, so the frames among them keep their numbers and spend credits
 * instead. They may then be more than the limit, and leave as credits return. */
void sl_link_replay(struct sl_link *link, struct sl_peer *peer)
{
	struct sl_credits *credits = &peer->credits;

	credits->spent = credits->returned;
	sl_list_each (node, &peer->held) {
		struct sl_vbuf *vbuf = sl_vbuf_of(node);

		vbuf->way = SL_WAY_CHANNEL;
		vbuf->post.was_posted = false;
		vbuf->spent = credits->spent;
		vbuf->head = sl_make_head(link, peer, credits->spent, 0);
		credits->spent.credits++;
		link->stats.replayed++;
	}
	sl_datagrams_go_back(link, peer);
}

void sl_link_transfer(struct sl_link *link, struct sl_path *path, struct sl_post *post)
{
	link->bytes_sent[path->rail] += post->length;
	if (!path->load && path->peer->pairs > 1)
		path->moving_since = sl_now(link->env);
	sl_sendq_transfer(link, path, post);
}
