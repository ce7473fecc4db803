/* pool.c: which peers on the network have lanes.
 *
 * An adapter has too few queue pairs for every pair of ranks, so an endpoint has a bounded pool of
 * connections. Traffic earns a place in it, and much traffic earns that of an idle peer.
 *
 * Closing lanes would lose the result of an atomic that is under way, so an eviction is asked for
 * in a message. The asker starts nothing one-sided until it has the answer, which cannot be lost.
 */
#include "connection/internal.h"
#include "link/send.h"

/* Times SLUICE_CONNECT_AFTER. An eviction costs two connections' worth of calls to the driver. */
#define BUSY_FACTOR 16
/* The bytes of a transfer that count as a packet. */
#define PACKET_WORTH 4096
#define LONGEST_BACKOFF (5 * SL_SECOND)
/* Each try at lanes that cannot be added holds one-sided operations up for a second. */
#define AFTER_GIVING_UP (60 * SL_SECOND)

static bool is_idle(const struct sl_link *link, const struct sl_peer *peer)
{
	return sl_connection_state(peer) == SL_UP && sl_peer_can_send(link, peer) &&
	       !peer->connection->evicting && !peer->contact.stirred &&
	       peer->contact.active_at < link->cm.last_tick &&
	       peer->contact.mark == sl_peer_mark(peer) && !peer->held_count &&
	       sl_backlog_empty(&peer->backlog) && sl_transfers_have_landed(peer, SL_FOR_MESSAGES);
}

static void ask_to_evict(struct sl_link *link, struct sl_peer *peer)
{
	peer->connection->evicting = !sl_link_send_word(link, peer, SL_MESSAGE_EVICT, peer->epoch);
	sl_connection_wake(link, peer);
}

static void evict_idlest(struct sl_link *link)
{
	struct sl_peer *idlest = NULL;

	sl_list_each (node, &link->cm.pool) {
		struct sl_peer *peer = SL_OWNER(node, struct sl_connection, pooled)->peer;

		if (is_idle(link, peer) &&
		    (!idlest || peer->contact.active_at < idlest->contact.active_at))
			idlest = peer;
	}
	if (idlest)
		ask_to_evict(link, idlest);
}

bool sl_pool_has_room(struct sl_link *link, const struct sl_peer *peer, enum sl_claim claim)
{
	if (sl_is_pooled(peer))
		return true;
	if (claim < SL_CLAIM_NEEDED && link->cm.last_tick < peer->contact.barred_until)
		return false;
	if (link->cm.pooled < link->connections)
		return claim > SL_CLAIM_SPARE || link->network_peers <= link->connections;
	if (claim >= SL_CLAIM_BUSY)
		evict_idlest(link);
	return claim == SL_CLAIM_NEEDED;
}

bool sl_pool_enter(struct sl_link *link, struct sl_peer *peer, enum sl_claim claim)
{
	if (!sl_pool_has_room(link, peer, claim))
		return false;
	link->cm.pooled += !sl_is_pooled(peer);
	sl_list_append_once(&link->cm.pool, &peer->connection->pooled);
	peer->connection->claim = (uint8_t)SL_MAX(peer->connection->claim, claim);
	return true;
}

void sl_pool_leave(struct sl_link *link, struct sl_connection *connection)
{
	link->cm.pooled -= !sl_list_empty(&connection->pooled);
	sl_list_remove(&connection->pooled);
}

void sl_pool_back_off(struct sl_link *link, struct sl_peer *peer)
{
	struct sl_contact *contact = &peer->contact;

	sl_pool_leave(link, peer->connection);
	contact->connect_at = sl_link_backoff(link, contact->refusals, LONGEST_BACKOFF);
	contact->refusals += contact->refusals < UINT8_MAX;
	contact->refused_claim = peer->connection->claim;
}

void sl_pool_ask(struct sl_link *link, struct sl_peer *peer, enum sl_claim claim)
{
	struct sl_contact *contact = &peer->contact;
	bool full = link->cm.pooled >= link->connections;

	if (sl_connection_state(peer) != SL_DATAGRAMS || link->closing || link->paused ||
	    (claim < SL_CLAIM_NEEDED && !link->connections) || (claim < SL_CLAIM_BUSY && full) ||
	    (claim <= contact->refused_claim && sl_now(link->env) < contact->connect_at) ||
	    !sl_connection_open(link, peer))
		return;
	if (sl_pool_enter(link, peer, claim)) {
		sl_connection_enter(link, peer, SL_ASKING);
		sl_connection_begin(link, peer);
	} else {
		/* An eviction may be under way. */
		contact->connect_at = sl_link_backoff(link, 0, SL_TICK);
		contact->refused_claim = (uint8_t)claim;
		sl_connection_enter(link, peer, SL_DATAGRAMS);
	}
}

void sl_pool_earn(struct sl_link *link, struct sl_peer *peer, uint64_t bytes)
{
	uint64_t after = link->env->config.connect_after;
	uint64_t earned = sl_peer_packets(peer) - peer->contact.earned_from + bytes / PACKET_WORTH;

	if (earned >= after)
		sl_pool_ask(link, peer,
		            earned >= BUSY_FACTOR * after ? SL_CLAIM_BUSY : SL_CLAIM_EARNED);
}

void sl_cm_connect(struct sl_link *link, struct sl_peer *peer)
{
	sl_pool_ask(link, peer, SL_CLAIM_EARNED);
}

int sl_cm_take_eviction(struct sl_link *link, struct sl_peer *peer,
                        const struct sl_wire_message *message)
{
	struct sl_connection *connection = peer->connection;

	if (message->word != peer->epoch || !sl_is_pooled(peer) || !sl_peer_first_path(peer))
		return 0;
	if (message->type == SL_MESSAGE_KEEP) {
		connection->evicting = connection->agreed;
		link->busy = true;
		return 0;
	}
	/* Coming up would forget an agreement. */
	if (!peer->up ||
	    (!connection->evicting &&
	     (connection->one_sided_ticks || !sl_transfers_have_landed(peer, SL_FOR_MESSAGES))))
		return sl_link_send_word(link, peer, SL_MESSAGE_KEEP, peer->epoch);
	connection->evicting = connection->agreed = link->cm.evictions_agreed = link->busy = true;
	return 0;
}

void sl_pool_finish_evictions(struct sl_link *link)
{
	link->cm.evictions_agreed = false;
	sl_list_each_safe (node, &link->cm.pool) {
		struct sl_connection *connection = SL_OWNER(node, struct sl_connection, pooled);
		struct sl_pair pair = sl_first_pair(connection->peer);

		if (!connection->agreed || !connection->peer->up)
			continue;
		sl_pool_leave(link, connection);
		sl_forget_echoes(connection);
		sl_note_echo(connection, pair);
		sl_connect_call(link, connection->peer);
	}
}

bool sl_pool_give_up(struct sl_link *link, struct sl_peer *peer)
{
	if (peer->connection->evicting || !sl_transfers_have_landed(peer, SL_FOR_TRANSFERS))
		return true;
	peer->contact.barred_until = link->cm.last_tick + AFTER_GIVING_UP;
	ask_to_evict(link, peer);
	return peer->connection->evicting;
}

void sl_pool_tell_no_lanes(struct sl_link *link, const struct sl_peer *peer, int status)
{
	bool stream = peer->datagrams.pair.port == SL_STREAM_PORT || status == -EMFILE;
	const char *cure = "test the link with sluice-perf";

	if (stream)
		cure = "check the job's memory, or raise 'ulimit -n'";
	else if (status == -ENOMEM || status == -ENOSPC)
		cure = "the adapter may have run out: lower SLUICE_CONNECTIONS, or raise 'ulimit "
		       "-l'";
	sl_log(link->env, link->cm.told_no_lanes ? SLUICE_LOG_DEBUG : SLUICE_LOG_WARN,
	       "cannot make a %s for peer %s (%s), so it is reached by datagrams, which are "
	       "slower; %s",
	       stream ? "connection" : "queue pair", sl_peer_name(peer), strerror(-status), cure);
	link->cm.told_no_lanes = true;
}
