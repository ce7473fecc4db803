/* gauge.h: which way of moving a large message within the node is faster for this peer.
 *
 * Between cores that share a cache, the pipelined copy beats the cross-memory calls; between cores
 * that do not, it may run at a third of their speed. A virtual machine hides which it is, and may
 * change it. So the receiver times both, by size, uses the faster, and now and then tries the
 * other.
 */
#ifndef SL_RNDV_GAUGE_H
#define SL_RNDV_GAUGE_H

#include "base/env.h"

enum sl_node_copy {
	SL_BY_PIPELINE,
	SL_BY_CROSS_MEMORY
};

struct sl_gauge {
	struct sl_gauge_class {
		uint64_t trial_at, period;
		uint32_t cost[2];
		uint8_t favourite, trial_left, messages;
	} classes[6];
	/* The run of pipeline packets that is being timed. */
	uint64_t run_start;
	uint32_t run_bytes, next_event;
	uint64_t lone_start; /* of a message that is being timed whole; or 0 */
};

/* `guess` is used until both ways have been timed. NULL without memory. */
struct sl_gauge *sl_gauge_new(const struct sl_env *env, enum sl_node_copy guess);
/* Nanoseconds for a MiB; never 0. */
uint32_t sl_gauge_cost(uint64_t nanoseconds, size_t bytes);
enum sl_node_copy sl_gauge_choose(struct sl_gauge *gauge, size_t length, uint64_t now);
/* `cost` is that of a part of a message of `length`, with both cores at work. */
void sl_gauge_record(struct sl_gauge *gauge, size_t length, enum sl_node_copy way, uint32_t cost);
/* Around each receive. A short message that is `alone` has no run of packets to time, and its
 * handshakes count; so it is timed whole, and its parts are not. */
void sl_gauge_begin(struct sl_gauge *gauge, const struct sl_env *env, size_t length, bool alone);
void sl_gauge_end(struct sl_gauge *gauge, const struct sl_env *env, size_t length,
                  enum sl_node_copy way);
/* Times the pipeline by runs of packets with nothing between them, which includes the waits for the
 * sender and for cache lines. `event` counts all that the endpoint does. */
void sl_gauge_packet(struct sl_gauge *gauge, const struct sl_env *env, size_t length,
                     uint32_t bytes, uint32_t event);

#endif
