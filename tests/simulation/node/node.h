/* node.h: the kernel of a simulated node, behind shared memory's table of system calls.
 *
 * A call acts for sim.process. Processes with the same `machine` share memory. Another user is on
 * every node, and the run fails if a handshake, a file or a cross-memory copy reaches that user.
 */
#ifndef SIM_NODE_H
#define SIM_NODE_H

#include "device/shm/calls.h"
#include "world/process.h"

#define SIM_NODE_PROCESSES 96

/* Odds are one in so many; all zero is a prompt and peaceful node. */
struct sim_node {
	bool short_queues;   /* a socket holds 10 datagrams, as some kernels have it */
	unsigned crowd_odds; /* a listener is full, or accepts before anything was sent */
	bool no_pidfd;
	bool forks;       /* a process that is killed leaves a child, which has its sockets */
	bool squats;      /* the other user takes each name that falls free */
	bool reuses_pids; /* and the pid of each process that is killed */

	/* Called for each datagram and handshake that is sent, but not for a wake-up; may be NULL.
	 */
	void (*on_datagram)(void);
	/* The same for each cross-memory copy, and each batch of writes to a peer's segment. */
	void (*on_transfer)(void);
};

extern struct sim_node sim_node;
extern const struct sl_shm_calls sim_shm;

/* Between runs. Until then every file keeps its bytes, for the checks. */
void sim_node_reset(void);
bool sim_in_shared_file(uint64_t address);
/* The running process has written to the segment of this endpoint. Returns its owner, or NULL. */
struct sim_process *sim_node_note_write(uint64_t endpoint);
/* The other user sends this many datagrams and connections to each socket of the process. */
void sim_node_flood(const struct sim_process *process, unsigned count);

#endif
