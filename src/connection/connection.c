/* connection.c: how a peer comes to be wanted, and the manager's share of each pass. */
#include "connection/internal.h"

/* A known endpoint has resumed. If we hear from it, its handshake was here first. */
static void readdress(struct sl_link *link, struct sl_peer *peer, const struct sl_address *address)
{
	struct sl_first_ports ports = sl_address_unpack(address);
	struct sl_rail_address *rails = peer->contact.rails;

	if (!sl_peer_can(peer, SL_CAP_FAILOVER) || peer->status || peer->self ||
	    sl_connection_state(peer) > SL_PROBING)
		return;
	if (peer->up && peer->granted && !peer->datagrams.tries) {
		for (unsigned port = 0; port < SL_COUNT(ports.rails); port++)
			rails[port] = rails[port].kind ? rails[port] : ports.rails[port];
		return;
	}
	memset(rails, 0, sizeof(peer->contact.rails));
	memcpy(rails, ports.rails, sizeof(ports.rails));
	peer->contact.listener = ports.listener;
	peer->incarnation += peer->away;
	peer->away = false;
	peer->contact.outage = 0;
	if (peer->up)
		peer->datagrams.pair = sl_pairing_guess(link, peer);
	else if (peer->wanted)
		sl_connect_start(link, peer);
}

/* For a peer that made contact before it was added. */
static bool is_as_it_called(const struct sl_peer *peer, const struct sl_address *address)
{
	struct sl_first_ports ports = sl_address_unpack(address);

	for (unsigned port = 0; port < SL_COUNT(ports.rails); port++)
		if (ports.rails[port].kind && memcmp(&ports.rails[port], &peer->contact.rails[port],
		                                     sizeof(ports.rails[0])) != 0)
			return false;
	return ports.listener.port == peer->contact.listener.port;
}

static void expect_visits(struct sl_link *link, uint32_t index)
{
	if (link->visited || link->table.endpoints[index] == link->endpoint ||
	    sl_link_shares_memory(link, index))
		return;
	link->visited = true;
	if (sl_link_stream(link))
		sl_link_stream(link)->ops->admit(sl_link_stream(link));
}

int sl_cm_add(struct sl_link *link, const struct sl_address *address, uint32_t *index)
{
	struct sl_address *known;
	struct sl_peer *peer = NULL;
	int status = sl_address_check(link->env, address);

	if (!status)
		status = sl_table_add(&link->table, link->env, sl_address_endpoint(address),
		                      address, index);
	if (!status && sl_link_has_met(link, *index) && !(peer = sl_peer_get(link, *index)))
		status = -ENOMEM;
	if (status)
		return status;
	expect_visits(link, *index);
	known = &link->table.addresses[*index];
	if (!known->magic && peer && is_as_it_called(peer, address))
		memcpy(known->ports, address->ports, sizeof(known->ports));
	known->magic = address->magic;
	memcpy(known->secret, address->secret, SL_SECRET_SIZE);
	if (peer)
		peer->delivery.forgotten = false;
	if (memcmp(known->ports, address->ports, sizeof(known->ports)) != 0) {
		memcpy(known->ports, address->ports, sizeof(known->ports));
		if (peer)
			readdress(link, peer, address);
	} else if (peer && peer->away) {
		/* It may have resumed at its old address, and be waiting for us in turn. */
		peer->contact.probe_paused = true;
	}
	return 0;
}

int sl_cm_contact(struct sl_link *link, uint32_t index, struct sl_peer **peer)
{
	if (index >= link->table.count)
		return -EINVAL;
	*peer = sl_peer_get(link, index);
	if (!*peer)
		return -ENOMEM;
	if (!(*peer)->wanted)
		sl_connect_start(link, *peer);
	return 0;
}

void sl_cm_start_sweep(struct sl_link *link)
{
	link->cm.sweep = 0;
	link->cm.sweep_end = link->table.count;
	link->busy = true;
}

/* A peer that is up has not been told of our leaving, and one that is not has yet to hear of a
 * resume. So it does no harm that others revive peers meanwhile. */
static void tell_news(struct sl_link *link, struct sl_peer *peer)
{
	enum sl_connection_state state = sl_connection_state(peer);

	if (link->cm.leaving) {
		if (state == SL_DATAGRAMS || state == SL_ASKING)
			sl_disconnect_leave(link, peer);
	} else if (state == SL_DATAGRAMS ? link->cm.moved : state == SL_CLOSED && peer->wanted) {
		sl_connect_start(link, peer);
	}
}

void sl_cm_sweep(struct sl_link *link)
{
	struct sl_cm *cm = &link->cm;

	for (; sl_connections_admit(link) && cm->sweep < cm->sweep_end; cm->sweep++) {
		struct sl_peer *peer =
			sl_link_has_met(link, cm->sweep) && !sl_link_status(link, cm->sweep)
				? sl_peer_get(link, cm->sweep)
				: NULL;

		if (peer)
			tell_news(link, peer);
	}
	cm->moved &= cm->sweep < cm->sweep_end;
}

void sl_cm_advance(struct sl_link *link)
{
	sl_failover_take_faults(link);
	sl_failback_send_waiting(link);
	if (link->cm.evictions_agreed)
		sl_pool_finish_evictions(link);
	if (!sl_list_empty(&link->cm.queued) || link->cm.sweep < link->cm.sweep_end)
		sl_cm_sweep(link);
	if (sl_list_empty(&link->starved) || link->cm.reclaimed)
		return;
	/* Peers acknowledge lazily, so those that hold the vbufs are asked to, once a tick. */
	link->cm.reclaimed = true;
	sl_list_each (node, &link->watched) {
		struct sl_peer *peer = SL_OWNER(node, struct sl_peer, watch);

		if (peer->held_count && sl_peer_first_path(peer))
			sl_connection_wake(link, peer);
	}
}
