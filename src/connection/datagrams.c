/* datagrams.c: a peer that has no lanes: first contact, the choice of ports, and the timers. */
#include "connection/internal.h"
#include "link/datagram.h"

/* Timeouts after which the ports are probed, and after which unlikely pairs are too. */
#define TRIES_BEFORE_SEEKING 2
#define TRIES_OF_LIKELY_PAIRS 8

void sl_datagrams_begin(struct sl_link *link, struct sl_peer *peer)
{
	peer->wanted = peer->up = true;
	peer->datagrams.pair = sl_pairing_guess(link, peer);
	if (!peer->granted)
		sl_datagrams_assume_terms(link, peer);
}

void sl_datagrams_seek(struct sl_link *link, struct sl_peer *peer, bool all)
{
	peer->contact.seeking = true;
	sl_pairing_broadcast(link, peer, SL_HANDSHAKE_PROBE, all);
}

void sl_datagrams_on_echo(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair)
{
	struct sl_pair *used = &peer->datagrams.pair;

	peer->contact.outage = peer->contact.silence = 0;
	if ((peer->contact.seeking || used->port == SL_STREAM_PORT) &&
	    (used->port != pair.port || used->peer_port != pair.peer_port)) {
		*used = pair;
		sl_datagrams_go_back(link, peer);
	} else if (peer->contact.seeking && peer->datagrams.tries) {
		peer->datagrams.too_long |= peer->datagrams.tries < SL_TRIES_AT_FULL_SIZE;
	}
	peer->contact.seeking = false;
}

void sl_datagrams_resend(struct sl_link *link, uint64_t now)
{
	link->next_resend = SL_NEVER;
	sl_list_each_safe (node, &link->unacknowledged) {
		struct sl_peer *peer = SL_OWNER(node, struct sl_peer, datagrams.timer);

		if (now < peer->datagrams.resend_at) {
			link->next_resend = SL_MIN(link->next_resend, peer->datagrams.resend_at);
			continue;
		}
		sl_datagrams_time_out(link, peer);
		if (peer->datagrams.tries >= TRIES_BEFORE_SEEKING)
			sl_datagrams_seek(link, peer,
			                  peer->datagrams.tries >= TRIES_OF_LIKELY_PAIRS &&
			                          !peer->granted);
	}
}

/* A greeting can be old, so it gives only what is not known yet. */
static void take_ports(struct sl_peer *peer, unsigned port, const struct sl_wire_greeting *greeting)
{
	if (port != SL_STREAM_PORT && !sl_peer_has_port(peer, port))
		peer->contact.rails[port] = greeting->rail;
	if (!sl_peer_has_port(peer, SL_STREAM_PORT))
		peer->contact.listener = greeting->listener;
}

static const char *take_greeting(struct sl_link *link, struct sl_peer *peer,
                                 const struct sl_wire_greeting *greeting)
{
	const char *flaw = sl_wire_terms_check(&greeting->terms);

	memcpy(peer->name, greeting->name, sizeof(peer->name) - 1);
	peer->rank = greeting->rank;
	if (!flaw && !peer->granted)
		sl_peer_settle(link, peer, &greeting->terms);
	return flaw;
}

/* Whether the peer's packets of that epoch are taken now. */
static bool admit(struct sl_link *link, struct sl_peer *peer, uint32_t epoch)
{
	if (epoch != peer->epoch)
		return false;
	if (!peer->wanted && !epoch && !link->paused)
		sl_datagrams_begin(link, peer);
	else if (sl_connection_state(peer) == SL_ANSWERING && !sl_peer_first_path(peer))
		sl_connect_on_ready(link, peer, NULL);
	return sl_peer_on_datagrams(peer);
}

static void take(struct sl_link *link, struct sl_peer *peer, const struct sl_datagram *datagram,
                 const struct sl_wire_greeting *greeting)
{
	const struct sl_wire_datagram *header = &datagram->header;
	struct sl_pair pair = { (uint8_t)datagram->port, header->port };
	uint64_t released = peer->released;
	bool first = !peer->granted;
	const char *flaw = greeting ? take_greeting(link, peer, greeting) : NULL;

	if (!flaw && !peer->granted)
		return;
	/* A repeat means that our answers by another pair may not be getting through. */
	if ((first || header->flags & SL_DATAGRAM_REPEAT) && sl_peer_has_port(peer, pair.peer_port))
		peer->datagrams.pair = pair;
	if (peer->datagrams.pair.port == SL_STREAM_PORT)
		sl_fallback_note(link, peer, false);
	if (flaw || (flaw = sl_datagrams_take(link, peer, datagram)))
		sl_link_reject(link, peer, flaw);
	if (peer->released != released)
		peer->contact.outage = 0;
	sl_pool_earn(link, peer, 0);
}

void sl_datagrams_on_packet(struct sl_link *link, const struct sl_rail *rail, const uint8_t *bytes,
                            size_t length)
{
	struct sl_datagram datagram = { .port = rail->port };
	struct sl_wire_datagram *header = &datagram.header;
	struct sl_wire_greeting greeting = { 0 };
	size_t before = sizeof(*header);
	struct sl_peer *peer;
	bool greets;

	memcpy(header, bytes, sizeof(*header));
	greets = header->flags & SL_DATAGRAM_GREETS;
	before += greets ? sizeof(greeting) : 0;
	if (length < before || header->port > SL_STREAM_PORT)
		return;
	memcpy(&greeting, bytes + sizeof(*header), before - sizeof(*header));
	datagram.piece = bytes + before;
	datagram.length = length - before;
	peer = sl_find_sender(link, rail, header->from, header->port);
	if (!peer)
		return;
	if (greets)
		take_ports(peer, header->port, &greeting);
	/* An answer to an acknowledgement would only draw another. */
	if (header->size &&
	    sl_disconnect_turn_away(link, peer,
	                            (struct sl_pair){ (uint8_t)rail->port, header->port }))
		return;
	if (!peer->status && !link->cm.leaving && admit(link, peer, header->epoch))
		take(link, peer, &datagram, greets ? &greeting : NULL);
}
