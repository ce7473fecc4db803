/* port.h: how a port is addressed at this moment, and the path from it to another. */
#ifndef SL_DEVICE_VERBS_PORT_H
#define SL_DEVICE_VERBS_PORT_H

#include "device/device.h"
#include "device/verbs/calls.h"

/* The `kind` of a rail address. The Ethernet kinds are in order of preference. */
enum sl_port_kind {
	SL_PORT_INFINIBAND = 1,
	SL_PORT_INFINIBAND_GLOBAL, /* needs a GRH even within its subnet */
	SL_PORT_ROCE_IPV4,
	SL_PORT_ROCE_IPV6,
	SL_PORT_ROCE_V1,
	SL_PORT_ROCE_LINK_LOCAL,
};

#define SL_GID_TEXT_SIZE 46
/* The top bit of a partition key. Two members that lack it cannot talk. */
#define SL_FULL_MEMBER 0x8000

struct sl_port_status {
	/* Why the port cannot carry traffic, in static words; NULL while it can. */
	const char *fault;
	struct sl_rail_address address; /* without a queue pair number */
	uint8_t gid_index;
	uint8_t mtu; /* enum ibv_mtu */
	uint8_t traffic_class;
	uint8_t bonded,
		lanes; /* the links under it, and the lanes to each peer that use them all */
	uint16_t pkey_index, pkey;
	uint32_t max_transfer;
	uint32_t speed; /* Mb/s */
	bool has_traffic_class;
	/* These two hold with a fault too. */
	bool infiniband;
	bool down; /* it waits for a cable, a subnet manager or an address */
};

/* Updates `status`, which is zeroed at first. A port keeps its GID while it has it, and takes no
 * worse a kind in its place. With a fault, the other fields keep their last good values. */
void sl_port_examine(const struct sl_verbs_calls *calls, const struct sl_env *env,
                     struct ibv_context *context, uint8_t number, struct sl_port_status *status);

static inline bool sl_port_is_infiniband(const struct sl_rail_address *address)
{
	return address->kind == SL_PORT_INFINIBAND || address->kind == SL_PORT_INFINIBAND_GLOBAL;
}

/* Beside one twice as fast a port still helps. One that is slower is mostly for management. */
static inline bool sl_port_is_slow(uint32_t speed, uint32_t fastest)
{
	return speed < fastest / 2;
}

const char *sl_port_kind_name(const struct sl_rail_address *address);
void sl_port_gid_text(const struct sl_rail_address *address, char text[SL_GID_TEXT_SIZE]);

int sl_port_affinity(const struct sl_rail *rail, const struct sl_rail_address *remote);
struct ibv_ah_attr sl_port_path(const struct sl_config *config, uint8_t number,
                                const struct sl_port_status *status,
                                const struct sl_rail_address *remote);

#endif
