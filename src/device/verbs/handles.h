/* handles.h: a rail's address handles, one for each port that it sends datagrams to.
 *
 * The table grows with the job, up to the process's share of the adapter's handles.
 */
#ifndef SL_DEVICE_VERBS_HANDLES_H
#define SL_DEVICE_VERBS_HANDLES_H

#include "device/verbs/rail.h"

struct sl_handles {
	struct sl_handle **buckets;
	uint32_t bucket_count, count;
	struct sl_list by_use; /* the least recently used first */
};

/* The handle for the datagram that follows `sent` others, of which `completed` have left; or NULL.
 */
struct ibv_ah *sl_handle_for(struct sl_verbs_rail *rail, struct sl_handles *handles,
                             struct sl_rail_address port, uint64_t sent, uint64_t completed);
/* None is in flight. */
void sl_handles_clear(struct sl_verbs_rail *rail, struct sl_handles *handles);

#endif
