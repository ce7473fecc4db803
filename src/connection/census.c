/* census.c: an idle peer costs nothing.
 *
 * The tick looks only at watched peers. Once a second, those with which nothing is under way stop
 * being watched, until their next use. If there are many, those without lanes also rest.
 */
#include "connection/internal.h"

#define PERIOD SL_SECOND
#define USUAL_RESIDENTS 1024

static bool has_traffic(const struct sl_peer *peer)
{
	return !sl_credits_all_returned(&peer->credits) || sl_credits_owed(&peer->credits) ||
	       !sl_backlog_empty(&peer->backlog) || !sl_list_empty(&peer->backlog.parked) ||
	       peer->early_count || peer->update_due || peer->rndv.transfers ||
	       peer->delivery.unconfirmed || peer->delivery.arriving;
}

static bool needs_ticks(const struct sl_link *link, const struct sl_peer *peer)
{
	const struct sl_connection *connection = peer->connection;

	if (peer->delivery.awaited || !sl_list_empty(&peer->trouble) ||
	    !sl_list_empty(&peer->due) || !sl_list_empty(&peer->rndv.active) ||
	    !sl_list_empty(&peer->datagrams.timer))
		return true;
	if (peer->status || peer->contact.said_goodbye)
		return !peer->status;
	switch (sl_connection_state(peer)) {
	case SL_CLOSED:
		return peer->away ? peer->contact.probe_paused || has_traffic(peer)
		                  : peer->wanted && (!link->paused || has_traffic(peer));
	case SL_DATAGRAMS:
		return has_traffic(peer) || peer->contact.outage;
	case SL_UP:
	case SL_LOOPBACK:
		return has_traffic(peer) || connection->failback.quiet ||
		       connection->failback.repair || connection->one_sided_ticks;
	default:
		return true;
	}
}

/* A peer that is not up may not have our counts of what its last connection had accepted. */
static bool may_rest(const struct sl_link *link, const struct sl_peer *peer)
{
	uint64_t connections = link->env->config.connections;

	return link->resident > (connections == SL_AUTO ? USUAL_RESIDENTS : 2 * connections) &&
	       !peer->connection && !peer->self && !peer->delivery.unexpected &&
	       !peer->delivery.dropped && peer->throttling % 2 == 0 &&
	       (peer->up || peer->status || !peer->accepted_here.epoch);
}

bool sl_census_is_due(const struct sl_link *link)
{
	return link->resident >= link->census_at ||
	       (link->cm.last_tick >= link->cm.last_census + PERIOD &&
	        !sl_list_empty(&link->watched));
}

void sl_census_begin(struct sl_link *link)
{
	link->cm.crowded = link->resident >= link->census_at;
	sl_list_splice(&link->cm.counted, &link->watched);
}

/* Returns whether it is to rest. */
static bool count(struct sl_link *link, struct sl_peer *peer, bool periodic)
{
	struct sl_contact *contact = &peer->contact;
	bool busy = needs_ticks(link, peer), rests = !busy && may_rest(link, peer);
	bool quiet = !contact->stirred && contact->mark == sl_peer_mark(peer) &&
	             link->cm.last_tick >= contact->active_at + PERIOD;

	/* The tick clears it for a peer that has paused. */
	peer->delivery.awaited &= peer->away && !peer->status;
	if (periodic)
		contact->earned_from += (sl_peer_packets(peer) - contact->earned_from + 1) / 2;
	/* Among few records, a peer that is in use keeps its own. */
	if (busy || !(quiet || (rests && !periodic))) {
		sl_list_append(&link->watched, &peer->watch);
		return false;
	}
	peer->watched = false;
	peer->direct_limit = 0;
	contact->probed_at = link->cm.last_tick - contact->silence;
	if (sl_peer_first_path(peer))
		sl_list_append(&link->idle, &peer->watch);
	return rests;
}

struct sl_peer *sl_census_next(struct sl_link *link)
{
	bool periodic = !link->cm.crowded;

	while (!sl_list_empty(&link->cm.counted)) {
		struct sl_peer *peer =
			SL_OWNER(sl_list_pop(&link->cm.counted), struct sl_peer, watch);

		if (count(link, peer, periodic))
			return peer;
	}
	if (periodic)
		link->cm.last_census = link->cm.last_tick;
	link->census_at = link->resident + SL_MAX(link->resident / 2, SL_CENSUS_STEP);
	return NULL;
}

/* So the death of a peer that nobody waits for is still reported, at a cost that does not grow. */
void sl_census_probe_idle(struct sl_link *link)
{
	struct sl_peer *peer = SL_OWNER(link->idle.next, struct sl_peer, watch);

	if (sl_list_empty(&link->idle) ||
	    link->cm.last_tick < peer->contact.probed_at + sl_watch_probe_period(link, peer))
		return;
	peer->contact.probed_at = link->cm.last_tick;
	sl_list_unlink(&peer->watch);
	sl_list_append(&link->idle, &peer->watch);
	sl_watch_probe(link, peer);
}
