/* Ports: their addresses, who reaches whom, and their faults. */
#include <endian.h>
#include <errno.h>
#include <string.h>

#include "fabric/objects.h"

struct sim_port *sim_find_port(struct ibv_context *context, unsigned number)
{
	struct sim_adapter *adapter = SIM(context, context)->adapter;

	sim_require(number >= 1 && number <= adapter->port_count, "%s has no port %u",
	            adapter->device.name, number);
	return &adapter->ports[number - 1];
}

static const struct sim_profile *profile_of(const struct sim_port *port)
{
	return port->adapter->host->profile;
}

/* Each subnet numbers its ports alike, so a LID alone does not tell the network. */
uint16_t sim_port_lid(const struct sim_port *port)
{
	return profile_of(port)->infiniband
	               ? 1 + port->adapter->host->number + port->generation % 16 * 2048
	               : 0;
}

static union ibv_gid link_local_gid(const struct sim_port *port)
{
	uint64_t subnet = profile_of(port)->infiniband ? port->network : 0;
	uint64_t guid = UINT64_C(2) << 56 | port->adapter->host->number << 8 | port->network;

	return (union ibv_gid){ .global = { htobe64(UINT64_C(0xfe80) << 48 | subnet),
		                            htobe64(guid) } };
}

static union ibv_gid ipv4_gid(const struct sim_port *port)
{
	unsigned host = 1 + port->adapter->host->number + port->generation % 16 * 2048;

	if (port->in_common_subnet)
		return (union ibv_gid){
			.raw = { [10] = 0xff, 0xff, 198, 18, 0, port->in_common_subnet }
		};
	return (union ibv_gid){
		.raw = { [10] = 0xff, 0xff, 198, 18 + port->network, host >> 8, host }
	};
}

/* A RoCE table has each address twice, as v1 and then as v2, with a hole between the two pairs. */
static bool find_gid(const struct sim_port *port, unsigned index, struct ibv_gid_entry *entry)
{
	bool routable = index >= port->ipv4_index;
	unsigned version = routable ? index - port->ipv4_index : index;

	if (profile_of(port)->infiniband ? index > 0 : version > 1)
		return false;
	*entry = (struct ibv_gid_entry){
		.gid = routable ? ipv4_gid(port) : link_local_gid(port),
		.gid_index = index,
		.port_num = port->number,
		.gid_type = profile_of(port)->infiniband ? IBV_GID_TYPE_IB
		                                         : IBV_GID_TYPE_ROCE_V1 + version,
	};
	return true;
}

int sim_query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *attr)
{
	const struct sim_port *port = sim_find_port(context, number);
	const struct sim_profile *profile = profile_of(port);

	if (SIM(context, context)->dead)
		return EIO;
	attr->state = port->down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
	attr->max_mtu = IBV_MTU_4096;
	attr->active_mtu = port->mtu;
	attr->active_width = port->width;
	attr->active_speed = port->speed;
	attr->gid_tbl_len = SIM_GID_TABLE;
	attr->pkey_tbl_len = SIM_PKEY_TABLE;
	attr->max_msg_sz = profile->max_message;
	attr->lid = sim_port_lid(port);
	attr->link_layer =
		profile->infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
	attr->flags = profile->needs_grh ? IBV_QPF_GRH_REQUIRED : 0;
	return 0;
}

int sim_query_gid(struct ibv_context *context, uint32_t port, uint32_t index,
                  struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	if (flags || entry_size < sizeof(*entry) || index >= SIM_GID_TABLE)
		return EINVAL;
	return find_gid(sim_find_port(context, port), index, entry) ? 0 : ENODATA;
}

int sim_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	if (index < 0 || index >= SIM_PKEY_TABLE)
		return -1;
	*pkey = htobe16(sim_find_port(context, port)->adapter->host->pkeys[index]);
	return 0;
}

/* Two limited members of a partition do not reach each other. */
bool sim_share_a_partition(const struct sim_qp *one, const struct sim_qp *other)
{
	unsigned first = one->path.port->adapter->host->pkeys[one->pkey_index];
	unsigned second = other->path.port->adapter->host->pkeys[other->pkey_index];

	return first & 0x7fff && !((first ^ second) & 0x7fff) && (first | second) & 0x8000;
}

int sim_path_resolve(struct sim_path *path, struct ibv_context *context,
                     const struct ibv_ah_attr *attr)
{
	struct sim_port *port = sim_find_port(context, attr->port_num);
	const struct sim_profile *profile = profile_of(port);
	struct ibv_gid_entry source = { 0 };

	sim_require(attr->is_global || (profile->infiniband && !profile->needs_grh),
	            "a path lacks the global route header that its port needs");
	sim_require(!attr->is_global || find_gid(port, attr->grh.sgid_index, &source),
	            "a path starts from GID %u, a hole in the table", attr->grh.sgid_index);
	/* RoCE has to find the next hop's MAC address now. */
	if (!profile->infiniband && port->down)
		return ENETUNREACH;
	*path = (struct sim_path){ .port = port,
		                   .lid = attr->dlid,
		                   .generation = port->generation,
		                   .gid_type = source.gid_type };
	if (attr->is_global)
		path->gid = attr->grh.dgid;
	return 0;
}

static bool same_gid(union ibv_gid a, union ibv_gid b)
{
	return !memcmp(&a, &b, sizeof(a));
}

bool sim_path_reaches(const struct sim_path *path, const struct sim_port *to)
{
	const struct sim_port *from = path->port;

	if (from->down || from->mute || to->down || from->network != to->network ||
	    path->generation != from->generation)
		return false;
	if (!profile_of(from)->infiniband)
		return same_gid(path->gid, ipv4_gid(to)) || same_gid(path->gid, link_local_gid(to));
	return path->lid == sim_port_lid(to) &&
	       (!path->gid.global.interface_id || same_gid(path->gid, link_local_gid(to)));
}

static void announce(struct sim_port *port, enum ibv_event_type type)
{
	sl_list_each (node, &port->adapter->contexts)
		sim_raise_event(SL_OWNER(node, struct sim_context, in_adapter), type, NULL,
		                port->number);
}

void sim_port_set_down(struct sim_port *port, bool down)
{
	if (port->down == down || port->adapter->dead)
		return;
	sim.tallies.port_down += down;
	sim_trace("host %lu network %lu: down is %lu", port->adapter->host->number, port->network,
	          down);
	port->down = down;
	announce(port, down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
}

void sim_port_readdress(struct sim_port *port)
{
	sim_tally(address_changed);
	sim_trace("host %lu network %lu: new address", port->adapter->host->number, port->network);
	port->generation++;
	announce(port, profile_of(port)->infiniband ? IBV_EVENT_LID_CHANGE : IBV_EVENT_GID_CHANGE);
}
