/* tuner.h: which way of moving a large message within the node is faster for this peer.
 *
 * Between cores that share a cache, the pipelined copy beats the cross-memory calls; between cores
 * that do not, it may run at a third of their speed. A virtual machine hides which it is, and may
 * change it. So the receiver times both, by size, uses the faster, and now and then tries the
 * other.
 */
#ifndef SL_RNDV_TUNER_H
#define SL_RNDV_TUNER_H

#include "base/env.h"

enum sl_node_copy {
	SL_BY_PIPELINE,
	SL_BY_CROSS_MEMORY
};

struct sl_tuner {
	struct sl_tuner_class {
		uint64_t trial_at, period;
		uint32_t cost[2]; /* nanoseconds for a MiB; 0 until measured */
		uint8_t favourite, trial_left, messages;
	} classes[6];
	/* The run of pipeline packets that is being timed. */
	uint64_t run_start;
	uint32_t run_bytes, next_event;
	uint64_t lone_start; /* of a message that is being timed whole; or 0 */
};

/* `guess` is used until both ways have been timed. NULL without memory. */
struct sl_tuner *sl_tuner_new(const struct sl_env *env, enum sl_node_copy guess);
enum sl_node_copy sl_tuner_choose(struct sl_tuner *tuner, size_t length, uint64_t now);
/* Notes the time that `bytes` of a message of `length` took, with both cores at work. */
void sl_tuner_record(struct sl_tuner *tuner, size_t length, enum sl_node_copy way,
                     uint64_t nanoseconds, size_t bytes);
/* Around each receive. A short message that is `alone` has no run of packets to time, and its
 * handshakes count; so it is timed whole, and its parts are not. */
void sl_tuner_begin(struct sl_tuner *tuner, const struct sl_env *env, size_t length, bool alone);
void sl_tuner_end(struct sl_tuner *tuner, const struct sl_env *env, size_t length,
                  enum sl_node_copy way);
/* Times the pipeline by runs of packets with nothing between them, which includes the waits for the
 * sender and for cache lines. `event` counts all that the endpoint does. */
void sl_tuner_packet(struct sl_tuner *tuner, const struct sl_env *env, size_t length,
                     uint32_t bytes, uint32_t event);

#endif
