/* connection.c: how a peer comes to be wanted, and the manager's share of each pass. */
#include "connection/internal.h"

/* A known endpoint has resumed. If it is connected, its handshake was here first. */
static void readdress(struct sl_link *link, struct sl_peer *peer, const struct sl_address *address)
{
	if (!sl_peer_can(peer, SL_CAP_FAILOVER) || peer->status || peer->self ||
	    sl_connection_state(peer) > SL_PROBING)
		return;
	memset(peer->contact.rails, 0, sizeof(peer->contact.rails));
	memcpy(peer->contact.rails, address->rails, sizeof(address->rails));
	peer->incarnation += peer->away;
	peer->away = false;
	if (peer->connection)
		peer->connection->outage = 0;
	if (peer->wanted)
		sl_connect_start(link, peer);
}

int sl_cm_add(struct sl_link *link, const struct sl_address *address, uint32_t *index)
{
	struct sl_address *known;
	struct sl_peer *peer;
	int status = sl_address_check(link->env, address);

	if (!status)
		status = sl_table_add(&link->table, link->env, sl_address_endpoint(address),
		                      address, index);
	if (status)
		return status;
	known = &link->table.addresses[*index];
	known->magic = address->magic;
	memcpy(known->secret, address->secret, SL_SECRET_SIZE);
	peer = link->table.peers[*index];
	if (peer)
		peer->delivery.forgotten = false;
	if (memcmp(known->rails, address->rails, sizeof(known->rails)) != 0) {
		memcpy(known->rails, address->rails, sizeof(known->rails));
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

void sl_cm_advance(struct sl_link *link)
{
	sl_failover_take_faults(link);
	sl_failback_send_waiting(link);
	if (sl_list_empty(&link->starved) || link->cm.reclaimed)
		return;
	/* Peers acknowledge lazily, so those that hold the vbufs are asked to, once a tick. */
	link->cm.reclaimed = true;
	sl_link_each_peer (peer, link)
		if (peer->held_count)
			sl_connection_wake(link, peer);
}
