/* datapath.h: the calls that move data, which reach a device with no indirect call.
 *
 * A device NAME defines sl_NAME_CALL() for each call of its kind. The engine calls sl_lane_CALL()
 * or sl_rail_CALL(), which switch on the device; with one device of a kind, the switch vanishes.
 */
#ifndef SL_DEVICE_DATAPATH_H
#define SL_DEVICE_DATAPATH_H

#include "device/device.h"

/* Gives each device of the chosen kinds a prototype, and writes the function that switches. */
#define SL_NO_DEVICE(...)
#define SL_PROTOTYPE(name, type, call, parameters) type sl_##name##_##call parameters;
#define SL_CASE(name, call, arguments) \
	case SL_DEVICE_##name:         \
		return sl_##name##_##call arguments;
#define SL_ON_MAPPED(EACH, ...) SL_DEVICES(EACH, SL_NO_DEVICE, __VA_ARGS__)
#define SL_ON_POSTED(EACH, ...) SL_DEVICES(SL_NO_DEVICE, EACH, __VA_ARGS__)
#define SL_DIRECT(ON, rail, type, prefix, call, parameters, arguments) \
	ON(SL_PROTOTYPE, type, call, parameters)                       \
	SL_INLINE type sl_##prefix##_##call parameters                 \
	{                                                              \
		switch ((rail)->id) {                                  \
			ON(SL_CASE, call, arguments)                   \
		default:                                               \
			__builtin_unreachable();                       \
		}                                                      \
	}
#define SL_LANE_CALL(ON, type, ...) SL_DIRECT(ON, lane->rail, type, lane, __VA_ARGS__)
#define SL_RAIL_CALL(ON, type, ...) SL_DIRECT(ON, rail, type, rail, __VA_ARGS__)

/* A posted device has send queues and completions. */

/* Posts up to SL_CHAIN_MAX requests with one doorbell. The caller has checked the lane's depth, its
 * reads and the rail's cq_room. After a failure the lane must be closed. */
SL_LANE_CALL(SL_ON_POSTED, int, post,
             (struct sl_lane * lane, const struct sl_work *const *chain, unsigned count),
             (lane, chain, count))
/* The same for one inline write; `flags` is 0 or SL_WORK_SIGNALLED. */
SL_LANE_CALL(SL_ON_POSTED, int, write_inline,
             (struct sl_lane * lane, const void *data, uint32_t length, uint64_t remote_address,
              uint32_t rkey, unsigned flags),
             (lane, data, length, remote_address, rkey, flags))
/* Yields the next send completion of an open lane. Those of closed lanes only return cq_room. */
SL_RAIL_CALL(SL_ON_POSTED, bool, next_completion,
             (struct sl_rail * rail, struct sl_send_completion *completion), (rail, completion))
/* Yields the next arrival on an open lane. Each must be released before the next call; the receive
 * that it used is then as good as posted again. */
SL_RAIL_CALL(SL_ON_POSTED, bool, next_arrival, (struct sl_rail * rail, struct sl_arrival *arrival),
             (rail, arrival))
SL_RAIL_CALL(SL_ON_POSTED, void, release_arrival, (struct sl_rail * rail), (rail))

/* A mapped device has a mailbox for each lane. */

#define SL_CELL_SIZE 120U
#define SL_IN_CELL 1U

/* A range of the peer's mapping, or NULL if it lies outside. */
SL_LANE_CALL(SL_ON_MAPPED, uint8_t *, reach,
             (struct sl_lane * lane, uint64_t offset, size_t length), (lane, offset, length))
/* Where the next packet may be written, if it has a credit and at most SL_CELL_SIZE bytes. */
SL_LANE_CALL(SL_ON_MAPPED, uint8_t *, cell, (struct sl_lane * lane), (lane))
/* Tells the peer of the packet at that offset of our memory, or SL_IN_CELL. */
SL_LANE_CALL(SL_ON_MAPPED, void, send, (struct sl_lane * lane, uint64_t offset), (lane, offset))
/* Replaces any credit update that the peer has not read. A `head` of 0 leaves none. */
SL_LANE_CALL(SL_ON_MAPPED, void, send_update, (struct sl_lane * lane, uint64_t head), (lane, head))
/* Follows each write to a peer that may be asleep. */
SL_LANE_CALL(SL_ON_MAPPED, void, wake, (struct sl_lane * lane), (lane))
/* The peer's `regions_closed`. */
SL_LANE_CALL(SL_ON_MAPPED, uint64_t, regions_closed, (struct sl_lane * lane), (lane))
SL_RAIL_CALL(SL_ON_MAPPED, bool, has_packets, (struct sl_rail * rail), (rail))
/* An arrival's length is only a bound: the packet's head has the real one. */
SL_RAIL_CALL(SL_ON_MAPPED, bool, next_packet, (struct sl_rail * rail, struct sl_arrival *arrival),
             (rail, arrival))

#endif
