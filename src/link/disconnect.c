/* parting.c: how contact ends: by closing, by pausing, or by the loss of the peer. */
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "link/internal.h"
#include "link/receive.h"

/* About two seconds. The peer's answer may be lost, and the peer gone by the next try. */
#define FAREWELL_TRIES 7

/* A peer that lingers may yet read the vbufs that it was pointed to,
 * and must not find another's message there. They are set aside while the pool can spare them. */
static void drop_held(struct sl_peer *peer)
{
	for (; peer->held_count; peer->held_count--) {
		struct sl_vbuf *vbuf = sl_vbuf_of(sl_list_pop(&peer->held));

		sl_list_splice(&peer->backlog.queue, &vbuf->departures);
		vbuf->open = false;
		if (sl_peer_may_linger(peer) && !sl_vbuf_pool_pressed(peer->pool))
			peer->pool->set_aside++;
		else
			sl_vbuf_release(peer->pool, vbuf);
	}
}

void sl_peer_end(struct sl_link *link, struct sl_peer *peer, int status)
{
	if (peer->status)
		return;
	peer->status = status;
	if (peer->paths && peer->shared.their_ack)
		sl_credits_return(&peer->credits,
		                  (union sl_counts){ .both = atomic_load(peer->shared.their_ack) });
	sl_paths_close(link, peer);
	sl_peer_enter(peer, SL_PEER_GONE);
	sl_offer_withdraw(link, peer);
	sl_list_remove(&peer->due);
	drop_held(peer);
	/* A peer that closes wants no more messages; one that is lost may have needed them. */
	peer->unconsumed = sl_counts_sequence(peer->credits.spent) -
	                   sl_counts_sequence(peer->credits.returned);
	peer->delivery.dropped = status != -EPIPE && peer->unconsumed;
	peer->credits.returned = peer->credits.spent;
	sl_list_append(&link->lost, &peer->trouble);
	link->busy = true;
}

static void tell(struct sl_link *link, struct sl_peer *peer, unsigned type)
{
	sl_paths_close(link, peer);
	if (!sl_peer_can(peer, SL_CAP_FAILOVER))
		sl_handshake_send(link, peer, type, (struct sl_pair){ 0 });
	else
		sl_pairing_broadcast(link, peer, type, false);
}

void sl_peer_lose(struct sl_link *link, struct sl_peer *peer, int port, int status,
                  const char *format, ...)
{
	const struct sl_rail *rail = port < 0 ? NULL : sl_peer_rail(link, peer, (unsigned)port);
	char text[1280];
	va_list arguments;

	if (peer->status)
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (!peer->name[0])
		snprintf(peer->name, sizeof(peer->name), "%016" PRIx64 " (never reached)",
		         peer->endpoint);
	sl_error(link->env, "lost peer %s%s%s: %s", peer->name, rail ? " on " : "",
	         rail ? rail->label : "", text);
	link->stats.peers_lost++;
	if (status != -ECONNRESET)
		tell(link, peer, SL_HANDSHAKE_REJECT);
	sl_peer_end(link, peer, status);
}

void sl_link_reject(struct sl_link *link, struct sl_peer *peer, const char *what)
{
	sl_peer_lose(link, peer, peer->paths ? peer->paths->port : 0, -EPROTO,
	             "it sent %s; look for memory corruption in that process, or set SLUICE_CRC=on",
	             what);
}

static void have_left(struct sl_link *link, struct sl_peer *peer)
{
	if (link->farewell == SL_HANDSHAKE_BYE)
		sl_peer_end(link, peer, -EPIPE);
	else
		sl_peer_enter(peer, SL_PEER_PAUSED);
}

void sl_parting_retry(struct sl_link *link, struct sl_peer *peer)
{
	if (peer->tries == FAREWELL_TRIES || peer->away ||
	    (sl_peer_can(peer, SL_CAP_FAILOVER) && !link->port_count)) {
		have_left(link, peer);
		return;
	}
	if (sl_peer_can(peer, SL_CAP_FAILOVER)) {
		tell(link, peer, link->farewell);
	} else if (sl_handshake_send(link, peer, link->farewell, (struct sl_pair){ 0 }) !=
	           -EAGAIN) {
		/* A datagram that a socket has taken is never lost. */
		have_left(link, peer);
		return;
	}
	sl_peer_retry_later(link, peer);
}

void sl_parting_start(struct sl_link *link, struct sl_peer *peer)
{
	if (peer->status ||
	    (!sl_peer_can(peer, SL_CAP_FAILOVER) && link->farewell == SL_HANDSHAKE_PAUSE))
		return;
	sl_paths_close(link, peer);
	if (peer->state == SL_PEER_SELF) {
		if (link->farewell == SL_HANDSHAKE_BYE)
			sl_peer_end(link, peer, -EPIPE);
		return;
	}
	sl_peer_enter(peer, SL_PEER_LEAVING);
	sl_parting_retry(link, peer);
}

void sl_link_leave(struct sl_link *link, enum sl_handshake_type farewell)
{
	link->farewell = (uint8_t)farewell;
	link->paused |= farewell == SL_HANDSHAKE_PAUSE;
	sl_link_each_peer (peer, link) {
		sl_parting_start(link, peer);
		peer->direct_limit = 0;
	}
}

bool sl_link_has_left(const struct sl_link *link)
{
	sl_list_each (node, &link->timed)
		if (SL_OWNER(node, struct sl_peer, timer)->state == SL_PEER_LEAVING)
			return false;
	return true;
}

static void on_farewell(struct sl_link *link, struct sl_peer *peer,
                        const struct sl_handshake *farewell)
{
	if (peer->status || !sl_link_take_ack(link, peer, farewell->consumed))
		return;
	if (farewell->type == SL_HANDSHAKE_BYE) {
		sl_peer_end(link, peer, -EPIPE);
	} else if (sl_peer_can(peer, SL_CAP_FAILOVER)) {
		sl_paths_close(link, peer);
		peer->outage = peer->away ? peer->outage : 0;
		peer->away = true;
		peer->seeking = false;
		sl_peer_enter(peer, SL_PEER_PAUSED);
		if (link->farewell == SL_HANDSHAKE_BYE)
			sl_peer_end(link, peer, -EPIPE);
	}
}

/* Also takes every datagram from a peer that is gone, and every one while we are leaving. */
void sl_parting_handle(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair,
                       const struct sl_handshake *handshake)
{
	switch (handshake->type) {
	case SL_HANDSHAKE_PAUSE:
	case SL_HANDSHAKE_BYE:
		on_farewell(link, peer, handshake);
		if (sl_peer_can(peer, SL_CAP_FAILOVER))
			sl_handshake_send(link, peer, SL_HANDSHAKE_NOTED, pair);
		break;
	case SL_HANDSHAKE_NOTED:
		if (peer->state == SL_PEER_LEAVING)
			have_left(link, peer);
		break;
	case SL_HANDSHAKE_REJECT:
		sl_peer_lose(link, peer, pair.port, -ECONNRESET,
		             "it has given this process up; its own message says why");
		break;
	default:
		if (peer->state == SL_PEER_IDLE)
			sl_parting_start(link, peer);
		else if (peer->status && peer->status != -EPIPE)
			sl_handshake_send(link, peer, SL_HANDSHAKE_REJECT, pair);
		else if (link->farewell)
			sl_handshake_send(link, peer, link->farewell, pair);
	}
}

static bool has_undelivered(const struct sl_peer *peer, bool everything)
{
	if (peer->status || peer->state == SL_PEER_SELF || (!everything && peer->away))
		return false;
	if (!sl_credits_all_returned(&peer->credits) || peer->rndv.transfers > peer->rndv.unmatched)
		return true;
	return everything &&
	       (peer->rndv.unmatched || peer->delivery.unconfirmed ||
	        !sl_list_empty(&peer->backlog.parked) || !sl_backlog_empty(&peer->backlog));
}

struct sl_peer *sl_link_undelivered(struct sl_link *link, bool everything, bool knock)
{
	struct sl_peer *found = NULL;

	sl_link_each_peer (peer, link) {
		if (!has_undelivered(peer, everything))
			continue;
		found = peer;
		if (!knock)
			break;
		sl_link_knock(link, peer);
	}
	/* The next search starts here, and so does not pass the finished peers again. */
	if (found)
		sl_list_rotate(&link->contacted, &found->contacted);
	return found;
}

bool sl_link_may_yet_deliver(const struct sl_link *link)
{
	sl_link_each_peer (peer, link) {
		if (has_undelivered(peer, true) && !peer->closing && !link->paused)
			return true;
	}
	return false;
}
