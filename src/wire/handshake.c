#include "wire/handshake.h"

#include <errno.h>

#include "base/checksum.h"

static uint64_t keyed_hash(const uint8_t secret[SL_SECRET_SIZE], const void *data, size_t length)
{
	uint8_t key[16] = { 0 };

	memcpy(key, secret, SL_SECRET_SIZE);
	return sl_siphash(key, data, length);
}

uint64_t sl_address_endpoint(const struct sl_address *address)
{
	return keyed_hash(address->secret, NULL, 0);
}

uint64_t sl_handshake_proof(const struct sl_handshake *handshake,
                            const uint8_t secret[SL_SECRET_SIZE])
{
	return keyed_hash(secret, handshake, offsetof(struct sl_handshake, proof));
}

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

static const char *check_terms(const struct sl_handshake *handshake)
{
	if (handshake->credits < 2 || handshake->credits > SL_CREDITS_MAX)
		return "an impossible number of credits";
	if (handshake->packet_size < SL_PACKET_SIZE_MIN ||
	    handshake->packet_size > SL_PACKET_SIZE_MAX || handshake->packet_size % SL_CACHE_LINE)
		return "an impossible packet size";
	if (!handshake->message_lanes || handshake->message_lanes > SL_MAX_MESSAGE_LANES ||
	    handshake->roles > SL_ROLES || handshake->connected_roles > handshake->roles)
		return "an impossible number of lanes";
	for (unsigned i = 0; i < handshake->message_lanes; i++)
		if (handshake->lane[i].port >= SL_MAX_PORTS ||
		    handshake->lane[i].peer_port >= SL_MAX_PORTS)
			return "a lane on a port that cannot exist";
	return handshake->ring.slots ? sl_wire_ring_check(&handshake->ring) : NULL;
}

const char *sl_handshake_check(const struct sl_handshake *handshake)
{
	if (handshake->type >= SL_HANDSHAKE_TYPES)
		return "a handshake of an unknown type";
	if (handshake->port >= SL_MAX_PORTS)
		return "a handshake from a port that cannot exist";
	return sl_handshake_has_lanes(handshake->type) ? check_terms(handshake) : NULL;
}
