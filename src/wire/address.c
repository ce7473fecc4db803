/* address.c: an endpoint's ports, packed into its address, and what follows from its secret. */
#include "wire/address.h"

#include <string.h>

#include "base/checksum.h"

/* A packed rail starts with its kind and, above that, the form of its GID. One that is not in use
 * is a zero. The listener follows the two: its port, its `wide` below a 1 that shows their count,
 * and its addresses. */
#define FORM_SHIFT 6
#define RAIL_TAIL (sizeof(uint16_t) + 3)
#define LISTENER_HEAD (sizeof(uint16_t) + 1)

enum form {
	WHOLE,
	MAPPED,
	LINK_LOCAL
};

/* The start of a GID that is left out. */
static const struct {
	uint8_t length, bytes[12];
} prefixes[4] = {
	[MAPPED] = { 12, { [10] = 0xff, 0xff } },
	[LINK_LOCAL] = { 8, { 0xfe, 0x80 } },
};

static bool has_form(const uint8_t *gid, enum form form)
{
	return !memcmp(gid, prefixes[form].bytes, prefixes[form].length);
}

bool sl_ip_is_v4(const struct sl_ip *ip)
{
	return has_form(ip->bytes, MAPPED);
}

struct sl_ip sl_ip_from_v4(const void *bytes)
{
	struct sl_ip ip;

	memcpy(ip.bytes, prefixes[MAPPED].bytes, prefixes[MAPPED].length);
	memcpy(ip.bytes + prefixes[MAPPED].length, bytes, 4);
	return ip;
}

/* Of the listener's first `count` addresses. */
static size_t bytes_of(const struct sl_listener *listener, unsigned count)
{
	return 4 * count + 12 * (size_t)__builtin_popcount(listener->wide & ((1U << count) - 1));
}

bool sl_listener_add(struct sl_listener *listener, const struct sl_ip *ip)
{
	size_t at = bytes_of(listener, listener->count), size = sl_ip_is_v4(ip) ? 4 : 16;

	if (listener->count == SL_IP_ADDRESSES || at + size > sizeof(listener->bytes))
		return false;
	memcpy(listener->bytes + at, ip->bytes + 16 - size, size);
	listener->wide |= (uint8_t)((size == 16) << listener->count++);
	return true;
}

bool sl_listener_get(const struct sl_listener *listener, unsigned index, struct sl_ip *ip)
{
	if (index >= SL_MIN(listener->count, SL_IP_ADDRESSES) ||
	    bytes_of(listener, index + 1) > sizeof(listener->bytes))
		return false;
	if (listener->wide >> index & 1)
		memcpy(ip->bytes, listener->bytes + bytes_of(listener, index), sizeof(ip->bytes));
	else
		*ip = sl_ip_from_v4(listener->bytes + bytes_of(listener, index));
	return true;
}

static size_t pack_rail(uint8_t *at, const struct sl_rail_address *rail)
{
	enum form form = has_form(rail->gid, MAPPED)       ? MAPPED
	                 : has_form(rail->gid, LINK_LOCAL) ? LINK_LOCAL
	                                                   : WHOLE;
	size_t size = sizeof(rail->gid) - prefixes[form].length + RAIL_TAIL;

	if (!rail->kind)
		return 1;
	at[0] = (uint8_t)(rail->kind | form << FORM_SHIFT);
	memcpy(at + 1, (const uint8_t *)rail + prefixes[form].length, size);
	return 1 + size;
}

static size_t unpack_rail(const uint8_t *at, struct sl_rail_address *rail)
{
	size_t left_out = prefixes[at[0] >> FORM_SHIFT].length;
	size_t size = sizeof(rail->gid) - left_out + RAIL_TAIL;

	rail->kind = at[0] & ((1U << FORM_SHIFT) - 1);
	if (!rail->kind)
		return 1;
	memcpy(rail->gid, prefixes[at[0] >> FORM_SHIFT].bytes, left_out);
	memcpy((uint8_t *)rail + left_out, at + 1, size);
	return 1 + size;
}

static size_t size_of(const struct sl_listener *listener, unsigned index)
{
	return bytes_of(listener, index + 1) - bytes_of(listener, index);
}

/* The surest address, and in their order the others that fit beside it. */
static struct sl_listener shorten(const struct sl_listener *listener, size_t room)
{
	struct sl_listener kept = { .port = listener->port };
	struct sl_ip ip;

	room -= size_of(listener, listener->surest);
	for (unsigned i = 0; sl_listener_get(listener, i, &ip); i++) {
		size_t size = i == listener->surest ? 0 : size_of(listener, i);

		if (size <= room && sl_listener_add(&kept, &ip))
			room -= size;
	}
	return kept;
}

void sl_address_pack(struct sl_address *address, const struct sl_first_ports *ports)
{
	struct sl_listener listener = ports->listener;
	uint8_t second[sizeof(ports->rails[1])] = { 0 };
	size_t room = sizeof(address->ports), size = pack_rail(second, &ports->rails[1]), at;

	memset(address->ports, 0, room);
	at = pack_rail(address->ports, &ports->rails[0]);
	if (listener.port && at + size + LISTENER_HEAD + size_of(&listener, listener.surest) > room)
		size = 1;
	else
		memcpy(address->ports + at, second, size);
	at += size;
	if (!listener.port)
		return;
	listener = shorten(&listener, room - at - LISTENER_HEAD);
	memcpy(address->ports + at, &listener.port, sizeof(listener.port));
	address->ports[at + 2] = (uint8_t)(1U << listener.count | listener.wide);
	memcpy(address->ports + at + LISTENER_HEAD, listener.bytes,
	       bytes_of(&listener, listener.count));
}

struct sl_first_ports sl_address_unpack(const struct sl_address *address)
{
	struct sl_first_ports ports = { 0 };
	struct sl_listener *listener = &ports.listener;
	size_t at = unpack_rail(address->ports, &ports.rails[0]);

	at += unpack_rail(address->ports + at, &ports.rails[1]) + LISTENER_HEAD;
	if (at > sizeof(address->ports) || !address->ports[at - 1])
		return ports;
	listener->key = sl_address_listener_key(address);
	memcpy(&listener->port, address->ports + at - LISTENER_HEAD, sizeof(listener->port));
	listener->count = (uint8_t)(31 - __builtin_clz(address->ports[at - 1]));
	listener->wide = address->ports[at - 1] ^ (uint8_t)(1U << listener->count);
	memcpy(listener->bytes, address->ports + at, sizeof(address->ports) - at);
	return ports;
}

uint64_t sl_wire_proof(const uint8_t secret[SL_SECRET_SIZE], const void *data, size_t length)
{
	uint8_t key[16] = { 0 };

	memcpy(key, secret, SL_SECRET_SIZE);
	return sl_siphash(key, data, length);
}

uint64_t sl_address_endpoint(const struct sl_address *address)
{
	return sl_wire_proof(address->secret, NULL, 0);
}

uint64_t sl_address_listener_key(const struct sl_address *address)
{
	return sl_wire_proof(address->secret, "key", 3);
}
