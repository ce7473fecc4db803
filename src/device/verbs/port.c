/* port.c: chooses a port's GID and partition, and routes by LID or by GID. */
#include "device/verbs/port.h"

#include <arpa/inet.h>
#include <endian.h>
#include <errno.h>
#include <string.h>

#define GID_BITS 128
#define SUBNET_BITS 64
/* An address handle holds the index in one byte. */
#define GID_INDEX_LIMIT 256
/* The top bit of a partition key tells a full member from a limited one. */
#define PARTITION_MASK 0x7fff

static const uint8_t ipv4_prefix[12] = { [10] = 0xff, [11] = 0xff };

static bool is_ipv4(const uint8_t *gid)
{
	return !memcmp(gid, ipv4_prefix, sizeof(ipv4_prefix));
}

static bool is_link_local(const uint8_t *gid)
{
	if (is_ipv4(gid))
		return gid[12] == 169 && gid[13] == 254;
	return gid[0] == 0xfe && (gid[1] & 0xc0) == 0x80;
}

static uint8_t kind_of(const struct ibv_port_attr *attr, const struct ibv_gid_entry *entry)
{
	if (attr->link_layer != IBV_LINK_LAYER_ETHERNET)
		return attr->flags & IBV_QPF_GRH_REQUIRED ? SL_PORT_INFINIBAND_GLOBAL
		                                          : SL_PORT_INFINIBAND;
	if (entry->gid_type != IBV_GID_TYPE_ROCE_V2)
		return SL_PORT_ROCE_V1;
	if (is_link_local(entry->gid.raw))
		return SL_PORT_ROCE_LINK_LOCAL;
	return is_ipv4(entry->gid.raw) ? SL_PORT_ROCE_IPV4 : SL_PORT_ROCE_IPV6;
}

/* Lower is better. RoCE v1 repeats the v2 entries, and is never routed. */
static int preference(uint8_t kind)
{
	return kind == SL_PORT_ROCE_V1 ? SL_PORT_ROCE_LINK_LOCAL + 1 : kind;
}

struct query {
	const struct sl_verbs_calls *calls;
	struct ibv_context *context;
	uint8_t number;
	struct ibv_port_attr attr;
};

static const char *choose_gid(const struct query *port, uint64_t wanted,
                              struct sl_port_status *status)
{
	const struct sl_rail_address old = status->address;
	uint64_t end = SL_MIN(port->attr.gid_tbl_len, GID_INDEX_LIMIT);
	uint8_t best = 0;

	if (wanted != SL_AUTO)
		end = SL_MIN(end, wanted + 1);
	for (uint64_t index = sl_config_or(wanted, 0); index < end; index++) {
		struct ibv_gid_entry entry = { 0 };
		int error = port->calls->query_gid_entry(port->context, port->number, index, &entry,
		                                         0, sizeof(entry));

		if (error && error != ENODATA)
			return "its GID table cannot be read";
		if (error || !(entry.gid.global.subnet_prefix | entry.gid.global.interface_id))
			continue;

		uint8_t kind = kind_of(&port->attr, &entry);
		bool kept = kind == old.kind && !memcmp(entry.gid.raw, old.gid, sizeof(old.gid));

		if (kept || !best || preference(kind) < preference(best)) {
			best = status->address.kind = kind;
			status->gid_index = index;
			memcpy(status->address.gid, entry.gid.raw, sizeof(old.gid));
		}
		if (kept || (!old.kind && kind <= SL_PORT_ROCE_IPV4))
			break;
	}
	if (!best && wanted != SL_AUTO)
		return "it has no GID at SLUICE_GID_INDEX; 'ibv_devinfo -v' lists the entries";
	if (!best)
		return "it has no GID; give its network interface an address";
	/* Peers could not follow us to a leftover link-local GID, so wait for the address. */
	if (old.kind >= SL_PORT_ROCE_IPV4 && preference(best) > preference(old.kind))
		return "it lost its GID; give its network interface its address back";
	return NULL;
}

static const char *choose_partition(const struct query *port, uint64_t wanted,
                                    struct sl_port_status *status)
{
	if (wanted == SL_AUTO)
		return NULL;

	bool found = false;

	for (int index = 0; index < port->attr.pkey_tbl_len; index++) {
		__be16 pkey;

		if (port->calls->query_pkey(port->context, port->number, index, &pkey))
			return "its partition table cannot be read";
		if ((be16toh(pkey) ^ wanted) & PARTITION_MASK || !(wanted & PARTITION_MASK))
			continue;
		found = true;
		status->pkey_index = index;
		/* Two limited members cannot talk, so look on for a full membership. */
		if (be16toh(pkey) & ~PARTITION_MASK)
			break;
	}
	return found ? NULL : "it is not in the partition that SLUICE_PKEY names";
}

static const char *find_fault(struct query *port, const struct sl_config *config,
                              struct sl_port_status *status)
{
	if (port->calls->query_port_attr(port->context, port->number, &port->attr))
		return "its state cannot be read";
	if (port->attr.state == IBV_PORT_INIT || port->attr.state == IBV_PORT_ARMED)
		return "the port is not active yet; check that a subnet manager is running";
	if (port->attr.state != IBV_PORT_ACTIVE && port->attr.state != IBV_PORT_ACTIVE_DEFER)
		return "the port is down; check its cable, its switch and its network interface";
	if (port->attr.active_mtu < IBV_MTU_512)
		return "its MTU is below 512 bytes; raise the MTU of the link";

	const char *fault = choose_gid(port, config->gid_index, status);

	return fault ? fault : choose_partition(port, config->pkey, status);
}

void sl_port_examine(const struct sl_verbs_calls *calls, const struct sl_config *config,
                     struct ibv_context *context, uint8_t number, struct sl_port_status *status)
{
	struct query port = { .calls = calls, .context = context, .number = number };
	struct sl_port_status found = *status;

	status->fault = find_fault(&port, config, &found);
	if (status->fault)
		return;
	found.fault = NULL;
	found.address.lid = sl_port_is_infiniband(&found.address) ? port.attr.lid : 0;
	found.mtu = port.attr.active_mtu;
	found.max_transfer = port.attr.max_msg_sz;
	*status = found;
}

const char *sl_port_kind_name(const struct sl_rail_address *address)
{
	if (sl_port_is_infiniband(address))
		return "InfiniBand";
	return address->kind == SL_PORT_ROCE_V1 ? "RoCE v1" : "RoCE v2";
}

void sl_port_gid_text(const struct sl_rail_address *address, char text[SL_GID_TEXT_SIZE])
{
	inet_ntop(AF_INET6, address->gid, text, SL_GID_TEXT_SIZE);
}

static int common_bits(const uint8_t *one, const uint8_t *other)
{
	int bits = 0;

	while (bits < GID_BITS && !((one[bits / 8] ^ other[bits / 8]) & (0x80 >> bits % 8)))
		bits++;
	return bits;
}

static bool share_a_protocol(const struct sl_rail_address *local,
                             const struct sl_rail_address *remote)
{
	if (!local->kind || !remote->kind || remote->kind > SL_PORT_ROCE_LINK_LOCAL)
		return false;
	if (sl_port_is_infiniband(local) || sl_port_is_infiniband(remote))
		return sl_port_is_infiniband(local) && sl_port_is_infiniband(remote);
	if (local->kind == SL_PORT_ROCE_V1 || remote->kind == SL_PORT_ROCE_V1)
		return local->kind == remote->kind;
	return is_ipv4(local->gid) == is_ipv4(remote->gid);
}

int sl_port_affinity(const struct sl_rail *rail, const struct sl_rail_address *remote)
{
	const struct sl_rail_address *local = &rail->address;
	int bits = common_bits(local->gid, remote->gid);

	if (!share_a_protocol(local, remote))
		return -1;
	/* Past its subnet prefix a GID is a serial number, which says nothing about cabling. */
	return bits == GID_BITS || is_ipv4(local->gid) ? bits : SL_MIN(bits, SUBNET_BITS);
}

struct ibv_ah_attr sl_port_path(const struct sl_config *config, uint8_t number,
                                const struct sl_port_status *status,
                                const struct sl_rail_address *remote)
{
	const struct sl_rail_address *local = &status->address;
	struct ibv_ah_attr path = {
		.dlid = remote->lid,
		.sl = config->service_level,
		.port_num = number,
	};

	if (local->kind == SL_PORT_INFINIBAND && remote->kind == SL_PORT_INFINIBAND &&
	    common_bits(local->gid, remote->gid) >= SUBNET_BITS)
		return path;
	path.is_global = 1;
	memcpy(path.grh.dgid.raw, remote->gid, sizeof(remote->gid));
	path.grh.sgid_index = status->gid_index;
	path.grh.hop_limit = config->hop_limit;
	path.grh.traffic_class = config->traffic_class;
	return path;
}
