/* census.h: what /proc shows of the job's processes on this node. */
#ifndef SL_TOOLS_CENSUS_H
#define SL_TOOLS_CENSUS_H

#include <stdbool.h>

struct sl_census {
	bool saw_rank;
	unsigned libraries;  /* those of the ranks, of enum sl_library */
	bool may_leave_node; /* a process is a launcher with hosts, or starts a daemon elsewhere */
	bool unreachable;    /* a process could use Sluice without our hearing of it */
};

/* Adds to @census. The job's processes are those that have inherited the name of our socket. */
void sl_census_take(struct sl_census *census);

#endif
