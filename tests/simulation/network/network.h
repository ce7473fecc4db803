/* network.h: the hosts' IP interfaces and their TCP, as Sluice's table of calls sees them.
 *
 * A host has no interface until it is given some. Bytes come late and in pieces, reads and writes
 * are short, and connections stall, time out and are reset.
 */
#ifndef SIM_NETWORK_H
#define SIM_NETWORK_H

#include "device/tcp/calls.h"
#include "world/process.h"

#define SIM_NETWORK_HOSTS 8

enum {
	SIM_ETHERNET = 1,  /* eth0, with IPv4 */
	SIM_IPV6 = 2,      /* the same, with IPv6 */
	SIM_DOCKER = 4,    /* a bridge of no known name, with one address on every host */
	SIM_DEAD_END = 8,  /* eth1, which is the fastest, and reaches no other host */
	SIM_FIREWALL = 16, /* calls from other hosts go unanswered */
};

struct sim_network {
	unsigned interfaces[SIM_NETWORK_HOSTS];
	uint64_t stalled_until[SIM_NETWORK_HOSTS];
	uint64_t jitter;
	unsigned short_odds; /* a read, a write or a delivery moves less than it could */
	size_t window;       /* the bytes that a connection holds, each way */
	uint64_t descriptor_limit;
	/* Sees what each write takes, and may change it; may be NULL. */
	void (*on_send)(struct sim_process *from, uint8_t *data, size_t length);
};

extern struct sim_network sim_network;
extern const struct sl_tcp_calls sim_tcp;

/* Every socket of the last run has been closed. */
void sim_network_reset(void);
/* Resets one of the process's connections, if it has any. */
void sim_network_break(const struct sim_process *process);
/* Nothing passes between the host and others for that long. */
void sim_network_stall(unsigned host, uint64_t duration);

#endif
