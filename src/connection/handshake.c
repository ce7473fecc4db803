/* handshake.c: writing handshakes, and finding the peer that each datagram is from. */
#include "connection/internal.h"
#include "link/doubt.h"

_Static_assert(sizeof(struct sl_handshake) <= SL_DATAGRAM_MIN, "a handshake is one datagram");

static void describe_lanes(struct sl_link *link, struct sl_peer *peer,
                           struct sl_handshake *handshake)
{
	handshake->terms = sl_link_terms(link, peer);
	if (peer->connection) {
		handshake->roles = peer->connection->opened;
		handshake->connected_roles = peer->connection->connected;
	}
	sl_paths_describe(link, peer, handshake->type >= SL_HANDSHAKE_EXTEND, handshake);
}

int sl_handshake_send(struct sl_link *link, struct sl_peer *peer, unsigned type,
                      struct sl_pair pair)
{
	struct sl_rail *rail = sl_peer_rail(link, peer, pair.port);
	struct sl_route to = sl_peer_route(peer, pair.peer_port);
	struct sl_handshake handshake = { .magic = SL_WIRE_MAGIC,
		                          .version = SL_WIRE_VERSION,
		                          .type = (uint8_t)type,
		                          .port = pair.port,
		                          .flags = (uint8_t)(type >> 8),
		                          .claim = sl_is_pooled(peer) ? peer->connection->claim : 0,
		                          .from = link->endpoint,
		                          .to = peer->contact.endpoint,
		                          .epoch = peer->epoch,
		                          .incarnation = link->incarnation,
		                          .consumed = peer->credits.consumed,
		                          .accepted = peer->accepted_here };

	if (!rail || !rail->up ||
	    (!sl_peer_can(peer, SL_CAP_MAPPED) && !sl_peer_has_port(peer, pair.peer_port)))
		return -ENETDOWN;
	memcpy(handshake.name, link->name, sizeof(handshake.name));
	handshake.rank = link->rank;
	for (unsigned port = 0; port < link->port_count; port++)
		if (link->rails[port]->up)
			handshake.rails[port] = link->rails[port]->address;
	if (sl_handshake_has_lanes(type))
		describe_lanes(link, peer, &handshake);
	else if (sl_link_stream(link))
		handshake.listener = sl_link_stream(link)->listener;
	handshake.proof = sl_wire_proof(sl_peer_secret(link, peer), &handshake,
	                                offsetof(struct sl_handshake, proof));
	/* Our memory goes only in answer to a datagram, whose sender the kernel has vouched for. */
	return rail->ops->send_datagram(
		rail, &to, &handshake, sizeof(handshake),
		type == SL_HANDSHAKE_ACCEPT || type == SL_HANDSHAKE_READY ? SL_SEND_INTRODUCES : 0);
}

void sl_connection_wake(struct sl_link *link, struct sl_peer *peer)
{
	if (peer->up)
		sl_handshake_send(link, peer, SL_HANDSHAKE_WAKE, sl_first_pair(peer));
}

struct sl_peer *sl_find_sender(struct sl_link *link, const struct sl_rail *rail, uint64_t from,
                               unsigned port)
{
	bool mapped = rail->ops->caps & SL_CAP_MAPPED;
	struct sl_address address = { 0 };
	struct sl_peer *peer;
	uint32_t index;

	if ((port == SL_STREAM_PORT) != (rail->port == SL_STREAM_PORT))
		return NULL;
	if (mapped)
		memcpy(address.host, link->identity.host, SL_HOST_SIZE);
	if (from == link->endpoint || sl_table_add(&link->table, link->env, from, &address, &index))
		return NULL;
	peer = sl_peer_get(link, index);
	/* Without its address, only this shows which device it has. */
	if (peer && !mapped && !peer->wanted && sl_peer_can(peer, SL_CAP_FAILOVER))
		peer->caps = (uint8_t)rail->ops->caps;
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
		peer->contact.outage = 0;
	}
	sl_doubt_learn(peer, &handshake->accepted);
	memcpy(peer->name, handshake->name, sizeof(peer->name) - 1);
	peer->rank = handshake->rank;
	/* A late datagram from before this connection may have an address that is void by now. */
	if (!newer && peer->up && (int32_t)(handshake->epoch - peer->epoch) < 0)
		return true;
	if (!sl_handshake_has_lanes(handshake->type))
		peer->contact.listener = handshake->listener;
	/* A port that is down keeps its last address, which it will most likely have again. */
	for (unsigned port = 0; port < SL_MAX_PORTS; port++) {
		if (handshake->rails[port].kind && !peer->contact.rails[port].kind)
			sl_failback_seek_soon(peer);
		if (newer > 0 || handshake->rails[port].kind)
			peer->contact.rails[port] = handshake->rails[port];
	}
	return true;
}

static void handle(struct sl_link *link, struct sl_rail *rail, const struct sl_handshake *handshake)
{
	struct sl_peer *peer = sl_find_sender(link, rail, handshake->from, handshake->port);
	const char *flaw = sl_handshake_check(handshake);
	struct sl_pair pair = { (uint8_t)rail->port, handshake->port };

	if (!peer || !learn(peer, handshake))
		return;
	if (flaw)
		sl_link_reject(link, peer, flaw);
	else
		sl_connection_on_handshake(link, peer, pair, handshake);
}

/* `bytes` has its proof after `length`. */
static bool is_proven(struct sl_link *link, const struct sl_rail *rail, uint64_t from,
                      const uint8_t *bytes, size_t length)
{
	uint32_t index;
	uint64_t proof;

	memcpy(&proof, bytes + length, sizeof(proof));
	if (proof == sl_wire_proof(link->identity.secret, bytes, length) ||
	    (sl_table_find(&link->table, from, &index) && link->table.addresses[index].magic &&
	     proof == sl_wire_proof(link->table.addresses[index].secret, bytes, length)))
		return true;
	if (!link->cm.told_stranger)
		sl_warn(link->env,
		        "%s: a caller does not hold this endpoint's address, and is ignored; if it "
		        "is a rank of this job, check how the addresses are exchanged",
		        rail->label);
	link->cm.told_stranger = true;
	return false;
}

static void tell_of_version(struct sl_link *link, const struct sl_rail *rail, unsigned version)
{
	if (!link->cm.told_version)
		sl_error(link->env,
		         "%s: a peer has wire version %u, and this process has %u; "
		         "run one release of Sluice on every node",
		         rail->label, version, SL_WIRE_VERSION);
	link->cm.told_version = true;
}

bool sl_cm_take_datagram(struct sl_link *link, struct sl_rail *rail)
{
	union {
		uint8_t bytes[SL_DATAGRAM_MAX];
		struct sl_handshake handshake;
		struct sl_wire_datagram packet;
	} datagram;
	const struct sl_handshake *handshake = &datagram.handshake;
	const struct sl_wire_datagram *packet = &datagram.packet;
	size_t length = rail->ops->receive_datagram(rail, datagram.bytes);

	if (length < offsetof(struct sl_handshake, type) || handshake->magic != SL_WIRE_MAGIC)
		return length;
	if (handshake->version != SL_WIRE_VERSION) {
		tell_of_version(link, rail, handshake->version);
	} else if (length >= sizeof(*packet) && packet->type == SL_DATAGRAM_TYPE) {
		if (rail->ops->caps & SL_CAP_FAILOVER && packet->to == link->endpoint &&
		    is_proven(link, rail, packet->from, datagram.bytes,
		              offsetof(struct sl_wire_datagram, proof)))
			sl_datagrams_on_packet(link, rail, datagram.bytes, length);
	} else if (length == sizeof(*handshake) && handshake->to == link->endpoint &&
	           is_proven(link, rail, handshake->from, datagram.bytes,
	                     offsetof(struct sl_handshake, proof))) {
		handle(link, rail, handshake);
	}
	return true;
}
