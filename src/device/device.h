/* device.h: what the engine sees of verbs and of shared memory.
 *
 * A rail is one endpoint's presence on one port, or on the node's shared memory. It carries
 * unreliable datagrams for handshakes. A lane is a reliable connection to one peer on a rail.
 * Setting up goes through sl_rail_ops; moving data goes through direct calls in verbs/ and shm/.
 * One thread at a time uses a rail and its lanes.
 */
#ifndef SL_DEVICE_DEVICE_H
#define SL_DEVICE_DEVICE_H

#include "base/env.h"
#include "wire/address.h"

/* Fits the smallest path MTU in use, 512 bytes. */
#define SL_DATAGRAM_MAX 512
#define SL_MAX_SGE 4

struct sl_rail;

struct sl_lane {
	struct sl_rail *rail;
	void *owner;
	/* Work requests, counted by the device. A completion covers the unsignalled before it. */
	uint32_t posted, completed;
	uint32_t depth;     /* posted - completed may not exceed this */
	uint32_t max_reads; /* reads and atomics in flight, as both ends allow; set by connect */
	uint16_t mtu;       /* the bytes in each of the adapter's packets; set by connect */
	bool in_order;      /* the peer's writes land first byte to last; set by connect */
};

/* The other end of a datagram. Verbs goes by the rail, shared memory by the endpoint. */
struct sl_route {
	uint64_t endpoint;
	struct sl_rail_address rail;
};

struct sl_lane_attr {
	void *owner;
	uint64_t endpoint; /* the peer's */
	/* Receives that the peer may fill at once; 0 for a lane of one-sided traffic. */
	uint32_t receives;
};

struct sl_rail_event {
	enum {
		SL_RAIL_DOWN,    /* the port or the device; `up` is false now */
		SL_RAIL_UP,      /* `up` is true again, and `address` is current */
		SL_RAIL_CHANGED, /* `address` is new: lanes made on the old one are void */
		SL_LANE_FAILED,
	} kind;
	struct sl_lane *lane; /* open; for SL_LANE_FAILED */
	const char *cause;    /* in words; static */
};

struct sl_rail_ops {
	/* Never waits for room: -EAGAIN is a loss like any other. -ECONNREFUSED means that the
	 * endpoint is known to be gone. With `introduce`, the peer gains access to our memory. */
	int (*send_datagram)(struct sl_rail *rail, const struct sl_route *to, const void *data,
	                     size_t length, bool introduce);
	/* Returns the length written to `data`, or 0. After a 0, the next datagram makes
	 * `control_fd` fire. One that the device discards may show as a single zero byte. */
	size_t (*receive_datagram)(struct sl_rail *rail, uint8_t data[SL_DATAGRAM_MAX]);
	/* How likely the rail is to reach `remote`: higher is likelier, and negative is never. */
	int (*affinity)(const struct sl_rail *rail, const struct sl_rail_address *remote);

	int (*open_lane)(struct sl_rail *rail, const struct sl_lane_attr *attr,
	                 struct sl_lane **lane, struct sl_lane_address *local);
	/* Readies the lane to receive and to send. `remote` is off the wire: -EPROTO if absurd. */
	int (*connect_lane)(struct sl_lane *lane, const struct sl_route *to,
	                    const struct sl_lane_address *remote);
	/* On return the lane touches no more memory, and nothing more is reported about it. */
	void (*close_lane)(struct sl_lane *lane);

	/* Does the rail's housekeeping, and returns true while there are events to report. */
	bool (*next_event)(struct sl_rail *rail, struct sl_rail_event *event);
	/* Empties `wake_fd`; it turns readable at the next solicited arrival or send completion.
	 * What came earlier raises nothing, so the caller polls once more before it sleeps. */
	void (*arm)(struct sl_rail *rail);
	/* Optional. Spares the peers a wake-up, now that nobody sleeps. Without `may_sleep` they
	 * stop paying to find out too, and a write that crosses the next arming may raise nothing.
	 */
	void (*disarm)(struct sl_rail *rail, bool may_sleep);
	/* Optional. Whether the rail's peers and this thread have fewer cores than they need. */
	bool (*oversubscribed)(struct sl_rail *rail);
	/* Every lane has been closed. */
	void (*close)(struct sl_rail *rail);
};

struct sl_rail {
	const struct sl_rail_ops *ops;
	/* Entries free in the send completion queue. Every post takes one until it is covered,
	 * since a failing lane flushes unsignalled requests too. The device keeps the count. */
	uint32_t cq_room, cq_depth;
	uint32_t signals; /* send completions to come, of closed lanes too: poll while not 0 */
	uint32_t max_inline, max_sge;
	uint32_t port; /* the index of its keys in a registration */
	uint64_t max_transfer;
	bool up;
	int control_fd, wake_fd;
	struct sl_rail_address address;
	char device[64]; /* "shm", "mlx5_0" */
	char label[160]; /* for messages: "mlx5_0 port 1 GID ::ffff:198.18.0.1" */
};

enum sl_opcode {
	SL_WORK_SEND,
	SL_WORK_WRITE,
	SL_WORK_WRITE_IMMEDIATE,
	SL_WORK_READ,
	SL_WORK_FETCH_ADD,
	SL_WORK_COMPARE_SWAP,
};

enum {
	SL_WORK_SIGNALLED = 1,
	SL_WORK_INLINE = 2,
	SL_WORK_SOLICITED = 4,
};

struct sl_sge {
	uint64_t address;
	uint32_t length;
	uint32_t lkey;
};

/* A work request. With no entries it has no length, and needs no key. */
struct sl_work {
	uint8_t opcode, flags, sge_count;
	uint32_t immediate;
	uint32_t rkey;
	uint64_t remote_address;
	uint64_t compare_add, swap;
	struct sl_sge sge[SL_MAX_SGE];
};

/* A filled receive. */
struct sl_arrival {
	struct sl_lane *lane;
	const uint8_t *data; /* aligned to 8 bytes */
	uint32_t length;
	uint32_t immediate;
	bool is_immediate;
	const char *failure; /* not NULL: the lane failed instead; in words, static */
};

/* Any registration may be read by the local adapter. */
enum {
	SL_ACCESS_LOCAL_WRITE = 1,
	SL_ACCESS_REMOTE_READ = 2,
	SL_ACCESS_REMOTE_WRITE = 4,
	SL_ACCESS_REMOTE_ATOMIC = 8,
	/* The memory is polled for flags: never relaxed ordering, never on-demand paging. */
	SL_ACCESS_POLLED = 16,
};

/* A range registered on every port. A resume rewrites the keys in place. */
struct sl_keys {
	uint32_t lkey[SL_MAX_PORTS];
	uint32_t rkey[SL_MAX_PORTS];
};

#endif
