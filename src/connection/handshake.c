/* handshake.c: writing and reading handshakes, and finding the peer that each is from. */
#include "connection/internal.h"
#include "link/doubt.h"
#include "link/ring/grant.h"

/* Datagrams read from a rail at a time, so that a flood cannot keep the caller. */
#define DRAIN_BUDGET 256

_Static_assert(sizeof(struct sl_handshake) <= SL_DATAGRAM_MAX, "a handshake is one datagram");

static void describe_terms(struct sl_link *link, struct sl_peer *peer,
                           struct sl_handshake *handshake)
{
	const struct sl_config *config = &link->env->config;

	handshake->flags = (link->attr.may_sleep ? SL_HANDSHAKE_MAY_SLEEP : 0) |
	                   (config->crc ? SL_HANDSHAKE_CRC : 0);
	handshake->credits = (uint16_t)config->credits;
	handshake->ring_slots = (uint16_t)config->ring_slots;
	handshake->packet_size = peer->pool->size;
	handshake->eager_max = peer->eager_max;
	handshake->roles = peer->connection->opened;
	handshake->connected_roles = peer->connection->connected;
	sl_paths_describe(link, peer, handshake);
	/* Only connected lanes can say how writes land. */
	if (peer->reader.store && !sl_peer_can(peer, SL_CAP_MAPPED) &&
	    handshake->type != SL_HANDSHAKE_HELLO)
		sl_ring_describe(peer, &handshake->ring);
}

int sl_handshake_send(struct sl_link *link, struct sl_peer *peer, unsigned type,
                      struct sl_pair pair)
{
	struct sl_rail *rail = sl_peer_rail(link, peer, pair.port);
	const struct sl_address *address = &link->table.addresses[peer->index];
	struct sl_route to = { peer->contact.endpoint, peer->contact.rails[pair.peer_port] };
	struct sl_handshake handshake = { .magic = SL_WIRE_MAGIC,
		                          .version = SL_WIRE_VERSION,
		                          .type = (uint8_t)type,
		                          .port = pair.port,
		                          .flags = type & SL_WHEN_QUIET ? SL_HANDSHAKE_QUIET : 0,
		                          .from = link->endpoint,
		                          .to = peer->contact.endpoint,
		                          .epoch = peer->epoch,
		                          .incarnation = link->incarnation,
		                          .consumed = peer->credits.consumed,
		                          .accepted = peer->accepted_here };

	if (!rail || !rail->up || (!sl_peer_can(peer, SL_CAP_MAPPED) && !to.rail.kind))
		return -ENETDOWN;
	memcpy(handshake.name, link->name, sizeof(handshake.name));
	for (unsigned port = 0; port < link->port_count; port++)
		if (link->rails[port]->up)
			handshake.rails[port] = link->rails[port]->address;
	if (sl_handshake_has_lanes(type))
		describe_terms(link, peer, &handshake);
	/* A peer that was never added has called us, and so holds our secret. */
	handshake.proof = sl_handshake_proof(&handshake,
	                                     (address->magic ? address : &link->identity)->secret);
	/* Our memory goes only in answer to a datagram, whose sender the kernel has vouched for. */
	return rail->ops->send_datagram(rail, &to, &handshake, sizeof(handshake),
	                                type == SL_HANDSHAKE_ACCEPT || type == SL_HANDSHAKE_READY);
}

void sl_connection_wake(struct sl_link *link, struct sl_peer *peer)
{
	if (peer->up)
		sl_handshake_send(link, peer, SL_HANDSHAKE_WAKE, sl_first_pair(peer));
}

static bool is_proven(const struct sl_link *link, const struct sl_handshake *handshake)
{
	const struct sl_address *sender;
	uint32_t index;

	if (handshake->proof == sl_handshake_proof(handshake, link->identity.secret))
		return true;
	if (!sl_table_find(&link->table, handshake->from, &index))
		return false;
	sender = &link->table.addresses[index];
	return sender->magic && handshake->proof == sl_handshake_proof(handshake, sender->secret);
}

static struct sl_peer *find_sender(struct sl_link *link, bool mapped,
                                   const struct sl_handshake *handshake)
{
	struct sl_address address = { 0 };
	struct sl_peer *peer;
	uint32_t index;

	memcpy(address.rails, handshake->rails, sizeof(address.rails));
	if (mapped)
		memcpy(address.host, link->identity.host, SL_HOST_SIZE);
	if (handshake->from == link->endpoint ||
	    sl_table_add(&link->table, link->env, handshake->from, &address, &index))
		return NULL;
	peer = sl_peer_get(link, index);
	return peer && sl_peer_can(peer, SL_CAP_MAPPED) == mapped ? peer : NULL;
}

/* Takes the sender's name and rails; false if the datagram is from before its last pause. */
static bool learn(struct sl_peer *peer, const struct sl_handshake *handshake)
{
	int32_t newer = (int32_t)(handshake->incarnation - peer->incarnation);

	if (!sl_peer_can(peer, SL_CAP_FAILOVER))
		newer = 0;
	if (newer < 0 || (!newer && peer->away && handshake->type < SL_HANDSHAKE_PAUSE))
		return false;
	if (newer > 0) {
		peer->incarnation = handshake->incarnation;
		peer->away = false;
		if (peer->connection)
			peer->connection->outage = 0;
	}
	sl_doubt_learn(peer, &handshake->accepted);
	memcpy(peer->name, handshake->name, sizeof(peer->name) - 1);
	/* A late datagram from before this connection may have an address that is void by now. */
	if (!newer && peer->up && (int32_t)(handshake->epoch - peer->epoch) < 0)
		return true;
	/* A port that is down keeps its last address, which it will most likely have again. */
	for (unsigned port = 0; port < SL_MAX_PORTS; port++)
		if (newer > 0 || handshake->rails[port].kind)
			peer->contact.rails[port] = handshake->rails[port];
	return true;
}

static void handle(struct sl_link *link, struct sl_rail *rail, const struct sl_handshake *handshake)
{
	struct sl_peer *peer = find_sender(link, rail->ops->caps & SL_CAP_MAPPED, handshake);
	const char *flaw = sl_handshake_check(handshake);
	struct sl_pair pair = { (uint8_t)rail->port, handshake->port };

	if (!peer || !learn(peer, handshake))
		return;
	if (flaw)
		sl_link_reject(link, peer, flaw);
	else
		sl_connection_on_handshake(link, peer, pair, handshake);
}

static void turn_away(struct sl_link *link, const struct sl_rail *rail)
{
	if (!link->cm.told_stranger)
		sl_warn(link->env,
		        "%s: a caller does not hold this endpoint's address, and is ignored; if it "
		        "is a rank of this job, check how the addresses are exchanged",
		        rail->label);
	link->cm.told_stranger = true;
}

bool sl_handshake_drain(struct sl_link *link, struct sl_rail *rail)
{
	union {
		uint8_t bytes[SL_DATAGRAM_MAX];
		struct sl_handshake handshake;
	} datagram;
	const struct sl_handshake *handshake = &datagram.handshake;

	for (unsigned i = 0; i < DRAIN_BUDGET; i++) {
		size_t length = rail->ops->receive_datagram(rail, datagram.bytes);

		if (!length)
			return true;
		if (length < offsetof(struct sl_handshake, type) ||
		    handshake->magic != SL_WIRE_MAGIC)
			continue;
		if (handshake->version != SL_WIRE_VERSION) {
			if (!link->cm.told_version)
				sl_error(link->env,
				         "%s: a peer has wire version %u, and this process has %u; "
				         "run one release of Sluice on every node",
				         rail->label, handshake->version, SL_WIRE_VERSION);
			link->cm.told_version = true;
		} else if (length == sizeof(*handshake) && handshake->to == link->endpoint) {
			if (is_proven(link, handshake))
				handle(link, rail, handshake);
			else
				turn_away(link, rail);
		}
	}
	return false;
}
