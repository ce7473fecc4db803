/* fabric.h: hosts with simulated adapters, behind the table of verbs entry points.
 *
 * The adapters fail the run on any misuse, and take every liberty that the standard gives them.
 * A call acts for sim.process. Between runs, every process has released its objects or been
 * unplugged.
 */
#ifndef SIM_FABRIC_H
#define SIM_FABRIC_H

#include "device/verbs/calls.h"
#include "world/process.h"

#define SIM_PORTS_MAX 10
#define SIM_PKEY_TABLE 4
#define SIM_VECTORS 8

/* What a driver holds for one object. */
struct sim_cost {
	size_t locked, other;
};

/* A kind of adapter. */
struct sim_profile {
	const char *name;
	bool infiniband; /* routes by LID; otherwise RoCE */
	bool in_order;   /* the bytes of one write land first to last */
	bool uneven;     /* GID indices and MTUs differ between ports */
	bool needs_grh;
	bool on_demand_paging;
	bool purges;         /* destroying a queue pair removes its completions */
	bool keeps_no_count; /* a queue pair's receive PSN reads as it was set */
	bool trims_inline;   /* too much inline is granted as less, and not refused */
	bool extended;       /* it has ibv_create_qp_ex with operations */
	bool thread_domains; /* and extended completion queues */
	enum ibv_atomic_cap atomics;
	enum ibv_mtu mtu;
	uint16_t pkeys[SIM_PKEY_TABLE];
	uint32_t max_inline, max_sge, max_reads, max_message;
	uint32_t max_qp, max_qp_wr, max_cqe, max_ah;
	uint32_t max_srq_wr; /* 0: no shared receive queue */
	/* Of a queue pair's send queue. `operations` is 0 unless they were declared. */
	struct sim_cost (*send_queue_cost)(const struct ibv_qp_cap *cap, enum ibv_qp_type type,
	                                   uint64_t operations);
};

/* The run fails if there is none of that name. */
const struct sim_profile *sim_profile(const char *name);
extern const struct sim_profile sim_profiles[];
extern const unsigned sim_profile_count;

/* How awkward the fabric is. Odds are one in so many; all zero is a prompt and perfect fabric. */
struct sim_weather {
	uint64_t jitter;    /* the longest extra delay of a step */
	unsigned tear_odds; /* a write lands after its acknowledgement, in parts, or after a later
	                       one */
	unsigned late_odds; /* a completion shows late */
	unsigned loss_odds; /* a packet or an acknowledgement has to be sent again */
	unsigned datagram_odds; /* a datagram is lost; as often, repeated or held up */
	unsigned overlap_odds;  /* the adapters work on during a verbs call */
};

struct sim_port {
	struct sim_adapter *adapter;
	uint8_t number;
	uint8_t network;          /* only ports of one network reach each other */
	uint8_t generation;       /* of its address */
	uint8_t ipv4_index;       /* where the routable entries start in a RoCE GID table */
	uint8_t in_common_subnet; /* not 0: its IPv4 address ends in this, whatever its network */
	enum ibv_mtu mtu;
	uint8_t width, speed; /* as in ibv_port_attr */
	uint64_t latency;
	bool down;
	bool mute; /* loses all that it sends, and nothing says so */
};

struct sim_adapter {
	struct ibv_device device;
	struct sim_host *host;
	struct sim_port *ports;
	unsigned port_count;
	struct sl_list contexts;
	uint32_t max_qp; /* the profile's, unless others have taken some */
	uint32_t queue_pairs, most_queue_pairs, handles;
	unsigned vectors_used; /* a bit each */
	bool dead;
};

struct sim_host {
	unsigned number;
	const struct sim_profile *profile;
	uint16_t pkeys[SIM_PKEY_TABLE];
	unsigned adapter_count, port_count;
	struct sim_adapter adapters[SIM_PORTS_MAX];
	struct sim_port ports[SIM_PORTS_MAX];
};

/* A transfer on a reliable connection, as an observer of the wire sees it. */
struct sim_transfer {
	struct sim_process *from, *to; /* `to` is NULL if the other queue pair is gone */
	uint32_t qp_number;
	enum ibv_wr_opcode opcode;
	uint32_t immediate;
	uint32_t length;
	uint64_t remote; /* the address, unless it is a send */
	uint8_t *data;   /* NULL for an atomic, and for a read until it is delivered */
};

struct sim_fabric {
	struct sim_weather weather;
	/* The run is set up so that a send always finds a receive posted. As on PCIe, a write then
	 * never shows before the completion of an earlier send on its queue pair. */
	bool receives_backed;
	/* Handshakes are falsified on their way. Ends that disagree are then no defect of either,
	 * and merely cannot talk. */
	bool handshakes_lie;
	/* A posted receive is not overwritten, so that those of many ranks take no memory. */
	bool spares_receives;

	/* Hooks; each may be NULL. on_delivery is called before a request's last bytes land, and
	 * may change them. */
	void (*on_post)(const struct sim_transfer *transfer);
	void (*on_delivery)(const struct sim_transfer *transfer);
	/* Some bytes of a write, which the responder has accepted. */
	void (*on_accept)(struct sim_process *to, const uint8_t *start, uint32_t length);
	void (*on_datagram)(struct sim_process *from, struct sim_process *to, uint8_t *data,
	                    uint32_t length);
	/* A datagram for a queue pair that the fabric does not have. */
	void (*on_stray)(uint32_t qp_number, const uint8_t *data, uint32_t length);
	/* Whether a refused access to this address is the application's doing, and no defect. */
	bool (*excuses)(uint64_t address);
};

extern struct sim_fabric sim_fabric;
extern const struct sl_verbs_calls sim_verbs;

/* Clears the weather and the hooks, and drops the datagrams still under way. */
void sim_fabric_reset(void);
/* Port i is on network i. `ports` is a multiple of `ports_per_adapter`. */
void sim_host_init(struct sim_host *host, unsigned number, const struct sim_profile *profile,
                   unsigned ports, unsigned ports_per_adapter);

/* Sends a datagram from outside the fabric. */
void sim_inject_datagram(uint32_t qp_number, const void *data, uint32_t length, bool solicited);

/* Fails the run if the process holds any verbs object. */
void sim_fabric_check_released(const struct sim_process *process);
/* Destroys them all, as the kernel does after a kill. */
void sim_fabric_unplug(struct sim_process *process);

/* Faults. */
void sim_port_set_down(struct sim_port *port, bool down);
/* Gives the port another LID or IP address. */
void sim_port_readdress(struct sim_port *port);
void sim_adapter_fail(struct sim_adapter *adapter);
/* Breaks one of the process's working queue pairs, if it has any. */
void sim_break_queue_pair(struct sim_process *process);

#endif
