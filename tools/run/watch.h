/* watch.h: finds out whether Sluice carries a job, and says so if it does not.
 *
 * Ranks that use Sluice say so themselves, but only those of this node can be heard. Until one has,
 * the node's processes are looked through now and then, to tell a job that runs here without Sluice
 * from one that runs elsewhere. What cannot be known is not claimed.
 */
#ifndef SL_TOOLS_WATCH_H
#define SL_TOOLS_WATCH_H

#include "base/notify.h"
#include "census.h"
#include "settings.h"

struct sl_watch {
	int socket;                   /* negative if nobody can be heard */
	struct sl_notification heard; /* the sum of the records */
	unsigned ranks_heard;
	struct sl_census census;
	long next_census_ms, interval_ms;
};

/* Before the job: opens the socket, and names it in the environment. */
void sl_watch_begin(struct sl_watch *watch);

/* Does what is due. Returns the milliseconds until more is, or -1 if only the socket matters. */
int sl_watch_step(struct sl_watch *watch);

/* After the job: prints one line if Sluice carried nothing, or only a part. */
void sl_watch_end(struct sl_watch *watch, const struct sl_launch *launch, bool succeeded);

#endif
