/* rank.h: one context of the production engine, with one endpoint, on a simulated process.
 *
 * The simulator does the service thread's work whenever that thread would wake, possibly late.
 * Calls into Sluice for a rank are made with sim.process set to it, as it is in the rank's tasks.
 */
#ifndef SIM_RANK_H
#define SIM_RANK_H

#include "fabric/fabric.h"
#include "network/network.h"
#include "node/node.h"
#include "sluice.h"

#define SIM_SETTINGS_MAX 56

struct sim_rank {
	struct sim_process process;
	sluice_context *context;
	sluice_endpoint *endpoint;
	uint64_t service_lag; /* the longest that the service thread takes to wake */
	bool audits_service;  /* sim_rank_audit() follows each of its steps */
	struct sim_timer service;
	uint64_t written[SIM_NODE_PROCESSES]; /* by a peer's index: moves with each write to it */
	unsigned setting_count;
	char settings[SIM_SETTINGS_MAX][48];
};

/* It starts with verbs alone. */
void sim_rank_init(struct sim_rank *rank, unsigned number, struct sim_host *host);
/* Adds "NAME=value", without the SLUICE_ prefix. A later setting overrides an earlier one. */
SL_PRINTF(2) void sim_rank_set(struct sim_rank *rank, const char *format, ...);
/* Opens both, or neither and returns the error. `attr` may be NULL. */
int sim_rank_open(struct sim_rank *rank, const struct sluice_endpoint_attr *attr);
/* Closes the endpoint and returns its verdict. */
int sim_rank_close_endpoint(struct sim_rank *rank);
/* Closes the context, and fails the run if anything is left behind. */
void sim_rank_close_context(struct sim_rank *rank);
/* As by SIGKILL. The caller frees the rank's tasks. */
void sim_rank_kill(struct sim_rank *rank);
/* Follows a call into Sluice that is made for the rank from outside its own tasks. */
void sim_rank_show_writes(struct sim_rank *rank);
/* Fails the run unless the endpoint's credits and vbufs add up. */
void sim_rank_audit(const struct sim_rank *rank);

#endif
