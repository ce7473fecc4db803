/* port.c: chooses a port's GID, partition and traffic class, and routes by LID or by GID. */
#include "device/verbs/port.h"

#include <arpa/inet.h>
#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "device/verbs/names.h"

#define GID_BITS 128
#define SUBNET_BITS 64
/* An address handle holds the index in one byte. */
#define GID_INDEX_LIMIT 256
#define PARTITION_MASK (SL_FULL_MEMBER - 1)
#define MOST_LANES 4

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

static const char *choose_gid(const struct query *port, const struct sl_env *env,
                              struct sl_port_status *status)
{
	const uint64_t wanted = env->config.gid_index;
	const uint64_t named =
		wanted == SL_AUTO ? sl_named_gids(env, port->context->device->name, port->number)
				  : 0;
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
		if (error || !(entry.gid.global.subnet_prefix | entry.gid.global.interface_id) ||
		    (named && (index >= 64 || !(named >> index & 1))))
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

/* The first full membership, or else the first limited one, of the wanted partition or of any. */
static const char *choose_partition(const struct query *port, uint64_t wanted,
                                    struct sl_port_status *status)
{
	status->pkey = 0;
	for (int index = 0; index < port->attr.pkey_tbl_len && !(status->pkey & SL_FULL_MEMBER);
	     index++) {
		__be16 entry;

		if (port->calls->query_pkey(port->context, port->number, index, &entry))
			return "its partition table cannot be read";

		uint16_t pkey = be16toh(entry);

		if (!(pkey & PARTITION_MASK) ||
		    (wanted != SL_AUTO && (pkey ^ wanted) & PARTITION_MASK) ||
		    (status->pkey && !(pkey & SL_FULL_MEMBER)))
			continue;
		status->pkey_index = index;
		status->pkey = pkey;
	}
	if (status->pkey)
		return NULL;
	return wanted == SL_AUTO ? "it is in no partition; ask the subnet manager's administrator"
	                         : "it is not in the partition that SLUICE_PKEY names";
}

/* Both attributes are single bits. */
static uint32_t speed_of(const struct ibv_port_attr *attr)
{
	static const uint8_t lanes[] = { 1, 4, 8, 12, 2, 1, 1, 1 };
	static const uint32_t rates[] = { 2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000 };

	if (!attr->active_width || !attr->active_speed)
		return 0;
	return lanes[__builtin_ctz(attr->active_width)] * rates[__builtin_ctz(attr->active_speed)];
}

/* NVIDIA's drivers have a setting for the whole port. The other is the connection manager's, where
 * 0 means that none was made. */
static uint64_t system_traffic_class(const struct query *port, const struct sl_env *env)
{
	static const char global[] = "Global tclass=";
	const char *device = port->context->device->name;
	char text[SL_SETTING_SIZE];
	uint64_t class;

	sl_read_setting(env, text, "/sys/class/infiniband/%s/tc/%u/traffic_class", device,
	                port->number);
	if (!strncmp(text, global, strlen(global)) &&
	    (class = strtoul(text + strlen(global), NULL, 10)) <= UINT8_MAX)
		return class;
	sl_read_setting(env, text, "/sys/kernel/config/rdma_cm/%s/ports/%u/default_roce_tos",
	                device, port->number);
	class = strtoul(text, NULL, 10);
	return class && class <= UINT8_MAX ? class : SL_AUTO;
}

/* A queue pair keeps to one link of a bond. */
static uint64_t bonded_links(const struct query *port, const struct sl_env *env)
{
	char interface[SL_SETTING_SIZE], text[SL_SETTING_SIZE];

	/* The first GID is the bond's own, even where ours is that of a VLAN on it. */
	sl_read_setting(env, interface, "/sys/class/infiniband/%s/ports/%u/gid_attrs/ndevs/0",
	                port->context->device->name, port->number);
	sl_read_setting(env, text, "/sys/class/net/%s/bonding/ad_num_ports", interface);
	return SL_MIN(SL_MAX(strtoul(text, NULL, 10), 1), MOST_LANES);
}

static void take_settings(const struct query *port, const struct sl_env *env,
                          struct sl_port_status *status)
{
	uint64_t class = env->config.traffic_class;

	if (class == SL_AUTO && !status->infiniband)
		class = system_traffic_class(port, env);
	status->has_traffic_class = class != SL_AUTO;
	status->traffic_class = sl_config_or(class, 0);
	status->bonded = status->infiniband ? 1 : bonded_links(port, env);
	status->lanes = sl_config_or(env->config.qps_per_port, status->bonded);
}

static const char *find_fault(struct query *port, const struct sl_env *env,
                              struct sl_port_status *status)
{
	if (port->calls->query_port_attr(port->context, port->number, &port->attr))
		return "its state cannot be read";
	status->infiniband = port->attr.link_layer != IBV_LINK_LAYER_ETHERNET;
	status->down = true;
	if (port->attr.state == IBV_PORT_INIT || port->attr.state == IBV_PORT_ARMED)
		return "the port is not active yet; check that a subnet manager is running";
	if (port->attr.state != IBV_PORT_ACTIVE && port->attr.state != IBV_PORT_ACTIVE_DEFER)
		return "the port is down; check its cable, its switch and its network interface";

	const char *fault = choose_gid(port, env, status);

	if (fault)
		return fault;
	status->down = false;
	if (port->attr.active_mtu < IBV_MTU_512)
		return "its MTU is below 512 bytes; raise the MTU of the link";
	return choose_partition(port, env->config.pkey, status);
}

void sl_port_examine(const struct sl_verbs_calls *calls, const struct sl_env *env,
                     struct ibv_context *context, uint8_t number, struct sl_port_status *status)
{
	struct query port = { .calls = calls, .context = context, .number = number };
	struct sl_port_status found = *status;

	status->fault = find_fault(&port, env, &found);
	status->infiniband = found.infiniband;
	status->down = found.down;
	if (status->fault)
		return;
	found.fault = NULL;
	found.address.lid = found.infiniband ? port.attr.lid : 0;
	found.mtu = port.attr.active_mtu;
	found.max_transfer = port.attr.max_msg_sz;
	found.speed = speed_of(&port.attr);
	take_settings(&port, env, &found);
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
	for (int at = 0; at < GID_BITS / 8; at++)
		if (one[at] != other[at])
			return 8 * at + __builtin_clz(one[at] ^ other[at]) - 24;
	return GID_BITS;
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

	/* Another InfiniBand subnet lies behind a router, whose LID only a path record gives. */
	if (!share_a_protocol(local, remote) ||
	    (sl_port_is_infiniband(local) && bits < SUBNET_BITS))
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

	if (local->kind == SL_PORT_INFINIBAND && remote->kind == SL_PORT_INFINIBAND)
		return path;
	path.is_global = 1;
	memcpy(path.grh.dgid.raw, remote->gid, sizeof(remote->gid));
	path.grh.sgid_index = status->gid_index;
	path.grh.hop_limit = config->hop_limit;
	path.grh.traffic_class = status->traffic_class;
	return path;
}
