#include "wire/handshake.h"

#include <errno.h>

int sl_address_check(const struct sl_env *env, const struct sl_address *address)
{
	if (address->magic != SL_WIRE_MAGIC) {
		sl_error(env, "cannot add a peer: it is not a Sluice address; pass the bytes from "
		              "sluice_endpoint_address()");
		return -EINVAL;
	}
	if (address->version != SL_WIRE_VERSION) {
		sl_error(env,
		         "cannot add a peer: the peer has another wire version; run one release "
		         "of Sluice on every node");
		return -EPROTO;
	}
	return 0;
}

const char *sl_wire_ring_check(const struct sl_wire_ring *ring)
{
	if (!ring->slots || ring->slots > SL_RING_SLOTS_MAX || ring->slots & (ring->slots - 1))
		return "a ring with an impossible number of slots";
	if (!ring->slot_size || ring->slot_size > SL_RING_SLOT_SIZE_MAX ||
	    ring->slot_size % SL_CACHE_LINE || ring->address % SL_CACHE_LINE)
		return "a ring with misshapen slots";
	if (ring->placement > SL_PLACED_ANY_ORDER)
		return "a ring with an unknown kind of frame";
	return NULL;
}

const char *sl_wire_terms_check(const struct sl_wire_terms *terms)
{
	if (terms->credits < 2 || terms->credits > SL_CREDITS_MAX)
		return "an impossible number of credits";
	if (terms->packet_size < SL_PACKET_SIZE_MIN || terms->packet_size > SL_PACKET_SIZE_MAX ||
	    terms->packet_size % SL_CACHE_LINE)
		return "an impossible packet size";
	if (terms->datagram_size < SL_DATAGRAM_MIN || terms->datagram_size > SL_DATAGRAM_MAX)
		return "an impossible datagram size";
	return NULL;
}

static const char *check_lanes(const struct sl_handshake *handshake)
{
	if (handshake->message_lanes > SL_MAX_MESSAGE_LANES || handshake->roles > SL_ROLES ||
	    handshake->connected_roles > handshake->roles)
		return "an impossible number of lanes";
	for (unsigned i = 0; i < handshake->message_lanes; i++) {
		const struct sl_lane_address *lane = &handshake->lane[i];
		bool stream = handshake->message_lanes == 1 && lane->port == SL_STREAM_PORT &&
		              lane->peer_port == SL_STREAM_PORT;

		if (!stream && (lane->port >= SL_MAX_PORTS || lane->peer_port >= SL_MAX_PORTS))
			return "a lane on a port that cannot exist";
	}
	return sl_wire_terms_check(&handshake->terms);
}

const char *sl_handshake_check(const struct sl_handshake *handshake)
{
	if (handshake->type >= SL_HANDSHAKE_TYPES || handshake->claim > SL_CLAIM_NEEDED)
		return "a handshake of an unknown type";
	if (handshake->port > SL_STREAM_PORT)
		return "a handshake from a port that cannot exist";
	return sl_handshake_has_lanes(handshake->type) ? check_lanes(handshake) : NULL;
}
