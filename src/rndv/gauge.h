/* gauge.h: which way of moving a large message within the node is faster for this peer.
 *
 * Between cores that share a cache, the pipelined copy beats the cross-memory calls; between cores
 * that do not, it may run at a third of their speed. A virtual machine hides which it is, and may
 * change it. So the receiver times both, by size, uses the faster, and now and then tries the
 * other.
 */
#ifndef SL_RNDV_GAUGE_H
#define SL_RNDV_GAUGE_H

#include "base/compiler.h"

/* The first is the favourite to begin with. */
enum sl_node_copy {
	SL_BY_PIPELINE,
	SL_BY_CROSS_MEMORY
};

/* Pipeline packets are timed one in so many. */
#define SL_GAUGE_PERIOD 5

/* Starts as zeros. */
struct sl_gauge {
	struct sl_gauge_class {
		uint64_t trial_at;
		uint32_t cost[2];
		uint8_t favourite, trial_left;
	} classes[5];
	uint32_t packing_cost; /* of our last timed packet to the peer */
	uint8_t packed, unpacked;
};

/* Nanoseconds for a MiB; never 0. */
uint32_t sl_gauge_cost(uint64_t nanoseconds, size_t bytes);
enum sl_node_copy sl_gauge_choose(struct sl_gauge *gauge, size_t length, uint64_t now);
/* `cost` is that of the busier of the two cores, for a message of `length`. */
void sl_gauge_record(struct sl_gauge *gauge, size_t length, enum sl_node_copy way, uint32_t cost);

#endif
