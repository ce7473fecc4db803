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

#define SIM_PORTS_MAX 4

/* A kind of adapter. */
struct sim_profile {
	const char *name;
	bool infiniband; /* routes by LID; otherwise RoCE */
	bool in_order;   /* the bytes of one write land first to last */
	bool uneven;     /* GID indices and MTUs differ between ports */
	bool needs_grh;
	bool no_srq;
	bool on_demand_paging;
	bool purges;         /* destroying a queue pair removes its completions */
	bool keeps_no_count; /* a queue pair's receive PSN reads as it was set */
	enum ibv_atomic_cap atomics;
	uint32_t max_inline, max_sge, max_reads, max_message;
};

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
	bool dead;
};

struct sim_host {
	unsigned number;
	const struct sim_profile *profile;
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

	/* Hooks; each may be NULL. on_delivery is called before a request's last bytes land, and
	 * may change them. */
	void (*on_post)(const struct sim_transfer *transfer);
	void (*on_delivery)(const struct sim_transfer *transfer);
	/* Some bytes of a write, which the responder has accepted. */
	void (*on_accept)(struct sim_process *to, const uint8_t *start, uint32_t length);
	void (*on_datagram)(struct sim_process *from, struct sim_process *to, uint8_t *data,
	                    uint32_t length);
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
