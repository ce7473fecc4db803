/* scale.h: many ranks, or one rank with very many peers. */
#ifndef SIM_SCALE_H
#define SIM_SCALE_H

#include "rank.h"

#define SIM_SCALE_SETTINGS 8

struct sim_scale {
	const char *pattern, *profile;
	uint64_t ranks; /* 0 for the pattern's usual number */
	uint64_t per_node, seed;
	bool starved;
	const char *settings[SIM_SCALE_SETTINGS + 1]; /* "NAME=value", up to a NULL */
};

/* Returns false for an unknown pattern or too many ranks, and otherwise only if all held. */
bool sim_run_scale(const struct sim_scale *scale);

/* Opens a rank on a host that it may share. Any error that it logs fails the run. */
void sim_scale_open(const struct sim_scale *scale, struct sim_rank *rank, unsigned number,
                    struct sim_host *host);

/* crowd.c: one endpoint exchanges a message with each of many peers that are only a few bytes. */
void sim_run_crowd(const struct sim_scale *scale, unsigned peers);

#endif
