#include "link/datagram.h"

#include "link/early.h"
#include "link/internal.h"
#include "link/ring/write.h"

#define FIRST_WINDOW 4
#define WIDEST_WINDOW 16
#define POLLED_TICKS 2

void sl_datagrams_init(struct sl_peer *peer)
{
	peer->datagrams.window = FIRST_WINDOW;
	peer->datagrams.size = SL_DATAGRAM_MIN;
}

/* Each packet leaves room for a CRC, which the peer may turn out to want. */
void sl_datagrams_assume_terms(const struct sl_link *link, struct sl_peer *peer)
{
	peer->crc = link->env->config.crc;
	peer->packet_size = SL_PACKET_SIZE_MIN - SL_TRAILER_SIZE;
	peer->credits.limit.credits = SL_FIRST_PACKETS;
}

void sl_datagrams_stop(struct sl_peer *peer)
{
	struct sl_datagram_lane *lane = &peer->datagrams;

	sl_list_remove(&lane->timer);
	lane->window = FIRST_WINDOW;
	lane->offset = lane->tries = 0;
	lane->only_first = lane->too_long = false;
	peer->unsent = NULL;
}

static void keep_polling(struct sl_link *link, unsigned port)
{
	link->datagram_ticks = POLLED_TICKS;
	link->stream_datagrams |= port == SL_STREAM_PORT;
	sl_link_poll_ports(link, port);
}

static void set_timer(struct sl_link *link, struct sl_peer *peer)
{
	struct sl_datagram_lane *lane = &peer->datagrams;

	lane->resend_at = sl_link_backoff(link, lane->tries, SL_LONGEST_RETRY);
	link->next_resend = SL_MIN(link->next_resend, lane->resend_at);
	sl_list_append_once(&link->unacknowledged, &lane->timer);
	sl_link_wake_by(link, lane->resend_at);
}

/* Sending. */

static bool has_gap(const struct sl_peer *peer)
{
	return peer->early_count && sl_list_empty(&peer->reordering) &&
	       sl_early_of(peer->early.previous)->sequence !=
	               sl_counts_sequence(peer->credits.consumed);
}

static struct sl_wire_datagram make_header(struct sl_link *link, struct sl_peer *peer)
{
	const struct sl_datagram_lane *lane = &peer->datagrams;

	return (struct sl_wire_datagram){
		.magic = SL_WIRE_MAGIC,
		.version = SL_WIRE_VERSION,
		.type = SL_DATAGRAM_TYPE,
		.port = lane->pair.port,
		.flags = (lane->greeted ? 0 : SL_DATAGRAM_GREETS) |
		         (peer->granted ? SL_DATAGRAM_GREETED : 0) |
		         (peer->crc ? SL_DATAGRAM_CRC : 0) |
		         (lane->tries ? SL_DATAGRAM_REPEAT : 0) |
		         (has_gap(peer) ? SL_DATAGRAM_GAP : 0),
		.from = link->endpoint,
		.to = peer->contact.endpoint,
		.epoch = peer->epoch,
		.update = { sl_make_head(link, peer, peer->credits.spent, 0),
		            peer->released + peer->held_count },
		.taken = peer->credits.taken,
	};
}

/* Sends the header with what fits of its packet. Returns the length of that piece, or -1 if the
 * rail has no room yet. Any other failure is a loss. */
static ssize_t send_piece(struct sl_link *link, struct sl_peer *peer,
                          struct sl_wire_datagram *header, const uint8_t *packet)
{
	const struct sl_datagram_lane *lane = &peer->datagrams;
	struct sl_rail *rail = link->rails[lane->pair.port];
	struct sl_route to = sl_peer_route(peer, lane->pair.peer_port);
	size_t size = lane->tries < SL_TRIES_AT_FULL_SIZE ? lane->size : SL_DATAGRAM_MIN;
	size_t at = sizeof(*header), length;
	uint8_t bytes[SL_DATAGRAM_MAX];

	header->proof = sl_wire_proof(sl_peer_secret(link, peer), header,
	                              offsetof(struct sl_wire_datagram, proof));
	memcpy(bytes, header, at);
	if (header->flags & SL_DATAGRAM_GREETS) {
		struct sl_wire_greeting greeting = { .terms = sl_link_terms(link, peer),
			                             .rail = rail->address };

		if (sl_link_stream(link))
			greeting.listener = sl_link_stream(link)->listener;
		memcpy(greeting.name, link->name, sizeof(greeting.name));
		greeting.rank = link->rank;
		memcpy(bytes + at, &greeting, sizeof(greeting));
		at += sizeof(greeting);
	}
	length = (SL_MIN(size, rail->max_datagram) - at) / SL_DATAGRAM_GRAIN * SL_DATAGRAM_GRAIN;
	length = SL_MIN(length, (size_t)header->size - header->offset);
	if (packet)
		memcpy(bytes + at, packet + header->offset, length);
	if (rail->ops->send_datagram(rail, &to, bytes, at + length,
	                             packet && lane->tries ? 0 : SL_SEND_SILENT) == -ENOBUFS) {
		sl_list_remove(&peer->due);
		sl_list_append(&link->congested, &peer->due);
		sl_link_wake_by(link, sl_now(link->env) + SL_MILLISECOND);
		link->busy = true;
		return -1;
	}
	peer->update_due = false;
	keep_polling(link, lane->pair.port);
	return (ssize_t)length;
}

static bool send_packet(struct sl_link *link, struct sl_peer *peer, struct sl_vbuf *vbuf)
{
	struct sl_datagram_lane *lane = &peer->datagrams;
	struct sl_wire_datagram header = make_header(link, peer);

	header.size = (uint16_t)sl_emit_whole(peer, vbuf);
	header.back = (uint16_t)(peer->held_count - sl_vbuf_lead(peer, vbuf));
	while ((header.offset = lane->offset) < header.size) {
		ssize_t length = send_piece(link, peer, &header, vbuf->data);

		if (length < 0)
			return false;
		lane->offset += (uint16_t)length;
	}
	link->stats.retransmits += vbuf->post.was_posted;
	vbuf->post.was_posted = true;
	if (sl_list_empty(&lane->timer))
		set_timer(link, peer);
	/* Sends to a peer that has never answered wait for that, and so fail if it is not there. */
	if (peer->granted)
		sl_emit_departed(link, vbuf);
	return true;
}

void sl_datagrams_flush(struct sl_link *link, struct sl_peer *peer, bool or_update)
{
	struct sl_datagram_lane *lane = &peer->datagrams;

	while (peer->unsent &&
	       sl_vbuf_lead(peer, peer->unsent) <
	               SL_MIN(lane->window, SL_MAX(peer->granted, SL_FIRST_PACKETS))) {
		if (!send_packet(link, peer, peer->unsent))
			return;
		do
			sl_peer_pass_unsent(peer);
		while (lane->only_first && peer->unsent && peer->unsent->post.was_posted);
		lane->only_first = false;
	}
	if (or_update && peer->update_due) {
		struct sl_wire_datagram header = make_header(link, peer);

		link->stats.credit_updates += !send_piece(link, peer, &header, NULL);
	}
}

void sl_datagrams_go_back(struct sl_link *link, struct sl_peer *peer)
{
	peer->unsent = peer->held_count ? sl_vbuf_of(peer->held.next) : NULL;
	peer->datagrams.offset = 0;
	peer->datagrams.only_first = false;
	sl_peer_make_ready(link, peer);
}

void sl_datagrams_time_out(struct sl_link *link, struct sl_peer *peer)
{
	struct sl_datagram_lane *lane = &peer->datagrams;

	/* A handshake can acknowledge packets too. */
	if (!peer->held_count) {
		sl_datagrams_stop(peer);
		return;
	}
	lane->tries += lane->tries < UINT8_MAX;
	lane->window = 1;
	sl_datagrams_go_back(link, peer);
	set_timer(link, peer);
}

/* Receiving. */

static void take_acknowledgement(struct sl_link *link, struct sl_peer *peer,
                                 const struct sl_wire_datagram *header)
{
	struct sl_datagram_lane *lane = &peer->datagrams;
	uint64_t before = peer->released;

	if (header->taken < before || !sl_peer_take_update(link, peer, header->update))
		return;
	if (peer->released > before) {
		lane->window =
			(uint8_t)SL_MIN(lane->window + peer->released - before, WIDEST_WINDOW);
		if (lane->too_long && lane->tries >= SL_TRIES_AT_FULL_SIZE)
			lane->size = SL_DATAGRAM_MIN;
		lane->tries = 0;
		lane->only_first = lane->too_long = false;
		sl_list_remove(&lane->timer);
		if (peer->held_count)
			set_timer(link, peer);
	}
	if (header->flags & SL_DATAGRAM_GAP && peer->held_count &&
	    lane->hurried <= peer->released) {
		lane->hurried = peer->released + 1;
		lane->window = SL_MAX(lane->window / 2, SL_MIN(lane->window, FIRST_WINDOW));
		sl_datagrams_go_back(link, peer);
		lane->only_first = true;
	}
}

static bool is_well_cut(const struct sl_peer *peer, const struct sl_datagram *datagram)
{
	const struct sl_wire_datagram *header = &datagram->header;
	size_t end = header->offset + datagram->length;

	return header->size > SL_HEAD_SIZE && header->size <= peer->packet_size &&
	       datagram->length && header->offset % SL_DATAGRAM_GRAIN == 0 &&
	       (end == header->size || (end < header->size && end % SL_DATAGRAM_GRAIN == 0));
}

static const char *fill_in(struct sl_early *early, const struct sl_datagram *datagram)
{
	size_t offset = datagram->header.offset;

	if (early->size != datagram->header.size)
		return "pieces of a packet that differ in its length";
	memcpy((uint8_t *)early->packet + offset, datagram->piece, datagram->length);
	for (size_t grain = offset / SL_DATAGRAM_GRAIN;
	     grain * SL_DATAGRAM_GRAIN < offset + datagram->length; grain++) {
		early->missing -= !(early->have[grain / 64] >> grain % 64 & 1);
		early->have[grain / 64] |= UINT64_C(1) << grain % 64;
	}
	if (!early->missing && (sl_head_sequence(early->packet[0]) != early->sequence ||
	                        SL_HEAD_SIZE + sl_head_length(early->packet[0]) != early->size))
		return "a packet that its head does not describe";
	return NULL;
}

/* A packet that is consumed is acknowledged then. Any other that is whole shows a gap, or that an
 * acknowledgement was lost, and is answered too. */
static const char *take_piece(struct sl_link *link, struct sl_peer *peer,
                              const struct sl_datagram *datagram)
{
	const struct sl_wire_datagram *header = &datagram->header;
	uint64_t lead = header->update.packets_before - header->back - peer->credits.taken;
	uint16_t sequence = (uint16_t)(sl_counts_sequence(peer->credits.consumed) + lead);
	struct sl_early *early = NULL;
	struct sl_list *next;
	const char *flaw;

	if (!is_well_cut(peer, datagram))
		return "a piece that lies outside its packet";
	if (lead >= peer->granted || !(header->flags & SL_DATAGRAM_CRC) != !peer->crc ||
	    ((early = sl_early_find(peer, sequence, &next)) && !early->missing)) {
		sl_link_owe(link, peer);
		return NULL;
	}
	if (!early) {
		early = sl_early_add(link, peer, next, sequence, header->size, datagram->port);
		if (!early) {
			if (!link->told_no_memory)
				sl_warn(link->env,
				        "out of memory for a packet from peer %s; it is sent again "
				        "until there is some",
				        peer->name);
			link->told_no_memory = true;
			return NULL;
		}
		early->missing = (uint16_t)((header->size - 1U) / SL_DATAGRAM_GRAIN + 1);
	}
	flaw = fill_in(early, datagram);
	if (!early->missing && lead)
		sl_link_owe(link, peer);
	sl_early_review(link, peer);
	return flaw;
}

const char *sl_datagrams_take(struct sl_link *link, struct sl_peer *peer,
                              const struct sl_datagram *datagram)
{
	keep_polling(link, datagram->port);
	peer->datagrams.greeted |= !!(datagram->header.flags & SL_DATAGRAM_GREETED);
	take_acknowledgement(link, peer, &datagram->header);
	return datagram->header.size && !peer->status ? take_piece(link, peer, datagram) : NULL;
}
