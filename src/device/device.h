/* device.h: what the engine sees of a device: its capabilities and one table of slow calls.
 *
 * A domain is a device as a context has opened it, and is thread-safe. A rail is one endpoint's
 * presence on one of its ports, and carries datagrams. A lane is a reliable
 * connection to one peer on a rail. One thread at a time uses a rail and its lanes.
 * The calls that move data are in datapath.h.
 */
#ifndef SL_DEVICE_DEVICE_H
#define SL_DEVICE_DEVICE_H

#include <stdatomic.h>

#include "base/env.h"
#include "device/work.h"
#include "wire/handshake.h"

/* Every device, the preferred first, under the kind of data path that it has. */
#define SL_DEVICES(MAPPED, POSTED, ...) \
	MAPPED(shm, __VA_ARGS__)        \
	POSTED(verbs, __VA_ARGS__)      \
	POSTED(tcp, __VA_ARGS__)

#define SL_DEVICE_ID(name, unused) SL_DEVICE_##name,
enum sl_device_id {
	SL_DEVICES(SL_DEVICE_ID, SL_DEVICE_ID, ) SL_DEVICE_COUNT
};

enum sl_capability {
	/* Peers map each other's memory, and so are on one node. A ring frame is a store, a longer
	 * packet stays in its sender's vbuf, and nothing is posted or completed. */
	SL_CAP_MAPPED = 1,
	/* The adapter reads and writes a peer's registered memory, by key. */
	SL_CAP_RDMA = 2,
	/* The calling CPU copies to and from any of a peer's memory, if can_copy() agrees. */
	SL_CAP_COPY = 4,
	/* Datagrams and lanes can be lost while both ends live, and a pause releases the ports.
	 * Without this there is one port, and a lane lasts as long as its peer. */
	SL_CAP_FAILOVER = 8,
	/* It has one rail, which is reached at a listener and used only where no other is. Its
	 * lanes read a send's buffer by the send's id, and the peer's engine serves each such read.
	 */
	SL_CAP_STREAM = 16,
};

enum sl_atomicity {
	SL_ATOMIC_NONE,
	SL_ATOMIC_ADAPTER, /* the adapter's atomics are atomic only with each other */
	SL_ATOMIC_GLOBAL
};

/* Queue pair numbers and packet sequence numbers. */
#define SL_24_BITS 0xffffffU

struct sl_domain {
	const struct sl_device *ops;
	atomic_uint port_count; /* it rises when a port that was down comes up */
};

struct sl_rail_attr {
	uint64_t endpoint;
	uint32_t packet_size; /* of a receive */
	size_t memory;        /* the most that the endpoint will allocate */
	uint64_t key;         /* SL_CAP_STREAM: its listener's */
	bool unvisited;       /* SL_CAP_STREAM: nobody is expected to call, until admit() */
};

struct sl_rail {
	const struct sl_device *ops;
	uint8_t id; /* the device's */
	bool up;
	bool hurried; /* what has been posted may not leave before the next poll */
	/* Entries free in the send completion queue. Every post takes one until it is covered,
	 * since a failing lane flushes unsignalled requests too. The device keeps the count. */
	uint32_t cq_room, cq_depth;
	uint32_t signals; /* send completions to come, of closed lanes too: poll while not 0 */
	uint32_t max_inline, max_sge;
	uint32_t port; /* in its domain: the index of its keys in a registration */
	uint64_t max_transfer;
	/* SL_CAP_FAILOVER: the longest datagram, the lanes that keep a port busy, and the peers to
	 * which the rail can afford lanes. */
	uint32_t max_datagram, lanes_per_peer, connections;
	int control_fd, wake_fd;
	/* SL_CAP_MAPPED: peers drop the keys that they know when this moves. */
	_Atomic uint64_t *regions_closed;
	struct sl_rail_address address;
	struct sl_listener listener; /* SL_CAP_STREAM: in place of `address` */
	char device[64];             /* "shm", "mlx5_0" */
	char label[160];             /* for messages: "mlx5_0 port 1 GID ::ffff:198.18.0.1" */
};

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

/* The other end of a datagram. Each device goes by one of these. */
struct sl_route {
	uint64_t endpoint;
	struct sl_rail_address rail;
	const struct sl_listener *listener;
};

struct sl_lane_attr {
	void *owner;
	uint64_t endpoint; /* the peer's */
	/* Receives that the peer may fill at once; 0 for a lane of one-sided traffic. */
	uint32_t receives;
};

/* Receives that back the credits. Each update answers at least one packet that its receiver has in
 * flight, so the updates that it has not seen need no more room than that window, and one more
 * for an update whose news was carried by the packets that it queued behind. */
static inline uint32_t sl_lane_receives(const struct sl_config *config)
{
	return (uint32_t)(config->credits + (config->credits + config->ring_slots) + 1);
}

struct sl_rail_event {
	enum {
		SL_RAIL_DOWN,    /* the port or the device; `up` is false now */
		SL_RAIL_UP,      /* `up` is true again, and `address` is current */
		SL_RAIL_CHANGED, /* `address` is new: lanes made on the old one are void */
		SL_LANE_FAILED,
	} kind;
	struct sl_lane *lane; /* open; for SL_LANE_FAILED */
	const char *cause;    /* in words; static */
	uint64_t silence;     /* for how long the lane's peer is known not to have answered */
	bool moved;           /* the address is not the one that peers know */
};

/* Any registration may be read by the local adapter. */
enum {
	SL_ACCESS_LOCAL_WRITE = 1,
	SL_ACCESS_REMOTE_READ = 2,
	SL_ACCESS_REMOTE_WRITE = 4,
	SL_ACCESS_REMOTE_ATOMIC = 8,
	/* The memory is polled for flags: never relaxed ordering, never on-demand paging. */
	SL_ACCESS_POLLED = 16,
	/* Sluice can do without it, so it is refused beyond the budget of locked memory. */
	SL_ACCESS_SPARE = 32,
};

enum {
	SL_SEND_INTRODUCES = 1, /* the peer gains access to our memory */
	SL_SEND_SILENT = 2,     /* it raises no event at a peer that polls for datagrams */
};

/* A range registered on every port. A resume rewrites the keys in place. */
struct sl_keys {
	uint32_t lkey[SL_MAX_PORTS];
	uint32_t rkey[SL_MAX_PORTS];
};

/* Part of a GPU's memory. Without a dmabuf, only a peer-memory module lets an adapter reach it. */
struct sl_gpu_range {
	void *start;
	size_t length;
	int dmabuf;      /* open until the range is deregistered; or -1 */
	uint64_t offset; /* of `start` in that */
};

/* Memory that peers can reach belongs to a domain; with SL_CAP_MAPPED, to one of its rails. */
struct sl_memory_source {
	struct sl_domain *domain;
	struct sl_rail *rail;
};

struct sl_memory {
	uint8_t *base;
	uint64_t remote;      /* how a peer names `base`: an address, or an offset in the mapping */
	struct sl_keys *keys; /* of a posted device */
};

/* What the two ends of a connected, mapped lane show each other. */
struct sl_shared_words {
	const _Atomic uint32_t *wake; /* not 0: sl_lane_wake() must follow each write */
	/* The counts consumed, which the other end can read even after a death. */
	_Atomic uint32_t *our_ack;
	const _Atomic uint32_t *their_ack;
};

#define SL_PASSED_OVER 1

/* Calls that can fail return a negative errno. Those of a capability are NULL without it. */
struct sl_device {
	const char *name;
	unsigned caps;
	/* What suits it, where the knob is auto. A mapped ring then starts so, and is widened. */
	uint32_t vbuf_size, vbuf_max, ring_slot_size;

	/* Logs a failure. A device that is not wanted, or unusable and not insisted on, is none:
	 * `*domain` stays NULL, and `why` has the cause and the cure. If the node has such
	 * hardware, the result is then SL_PASSED_OVER. */
	int (*open_domain)(const struct sl_env *env, struct sl_domain **domain, char *why,
	                   size_t why_size);
	/* Every rail has been closed and every registration dropped. */
	void (*close_domain)(struct sl_domain *domain);
	/* Logs a failure. */
	int (*open_rail)(struct sl_domain *domain, unsigned port, const struct sl_rail_attr *attr,
	                 struct sl_rail **rail);

	/* Zeroed pages, which a touch cannot find missing. Logs nothing. */
	int (*alloc)(struct sl_memory_source source, size_t length, unsigned access,
	             struct sl_memory *memory);
	/* NULL if the memory goes back when its rail closes. */
	void (*free)(struct sl_domain *domain, void *base, struct sl_keys *keys);
	/* Logs why `length` bytes that Sluice cannot do without were refused, with the cure. */
	void (*report_refusal)(struct sl_domain *domain, size_t length, int error);

	/* Never waits for room. -ENOBUFS means that there will be some at once, and -ECONNREFUSED
	 * that the endpoint is known to be gone. Any other error is a loss like any other. */
	int (*send_datagram)(struct sl_rail *rail, const struct sl_route *to, const void *data,
	                     size_t length, unsigned flags);
	/* Returns the length written to `data`, or 0. After a 0, the next datagram makes
	 * `control_fd` fire, unless the device has listen(). One that the device discards may show
	 * as a single zero byte. */
	size_t (*receive_datagram)(struct sl_rail *rail, uint8_t data[SL_DATAGRAM_MAX]);

	/* -ENOSPC or -ENOMEM: the adapter or the process has no more to give. */
	int (*open_lane)(struct sl_rail *rail, const struct sl_lane_attr *attr,
	                 struct sl_lane **lane, struct sl_lane_address *local);
	/* Readies the lane to receive and to send. `remote` is off the wire: -EPROTO if absurd. */
	int (*connect_lane)(struct sl_lane *lane, const struct sl_route *to,
	                    const struct sl_lane_address *remote);
	/* On return the lane touches no more memory, and nothing more is reported about it. */
	void (*close_lane)(struct sl_lane *lane);

	/* Empties `wake_fd`; it turns readable at the next solicited arrival or send completion.
	 * What came earlier raises nothing, so the caller polls once more before it sleeps. */
	void (*arm)(struct sl_rail *rail);
	/* Optional. Spares the peers a wake-up, now that nobody sleeps. Without `may_sleep` they
	 * stop paying to find out too, and a write that crosses the next arming may raise nothing.
	 */
	void (*disarm)(struct sl_rail *rail, bool may_sleep);
	/* Every lane has been closed. */
	void (*close)(struct sl_rail *rail);

	/* SL_CAP_FAILOVER. With every rail closed, suspend() releases the ports but remembers the
	 * registrations. If resume() fails, it logs why and stays suspended. */
	void (*suspend)(struct sl_domain *domain);
	int (*resume)(struct sl_domain *domain);
	/* Optional. Empties `control_fd`. It fires at the next datagram, or with `polling` at the
	 * next that is not silent. What came earlier raises nothing. */
	void (*listen)(struct sl_rail *rail, bool polling);
	/* Does the rail's housekeeping, and returns true while there are events to report. */
	bool (*next_event)(struct sl_rail *rail, struct sl_rail_event *event);

	/* SL_CAP_STREAM. Starts to take calls. */
	void (*admit)(struct sl_rail *rail);
	/* The longest that the endpoint's kernel can have been silent, which holds for a stopped
	 * process too; SL_NEVER if no connection shows it. */
	uint64_t (*silence)(struct sl_rail *rail, uint64_t endpoint);
	/* Answers the read that has just arrived. The pieces are in use while serves() says so. */
	void (*serve)(struct sl_lane *lane, uint32_t id, const struct iovec *pieces,
	              unsigned count);
	bool (*serves)(const struct sl_lane *lane, uint32_t id);

	/* SL_CAP_RDMA. The descriptor for an adapter's asynchronous events, to be watched for
	 * edges, or -1. `index` is below SL_MAX_PORTS. After read_events() returns true, rails have
	 * events to report, and more may be waiting with no new edge. */
	int (*event_fd)(struct sl_domain *domain, unsigned index);
	bool (*read_events)(struct sl_domain *domain);
	/* How likely the rail is to reach `remote`: higher is likelier, and negative is never. */
	int (*affinity)(const struct sl_rail *rail, const struct sl_rail_address *remote);
	/* Registers on every port, or on none; logs nothing. */
	int (*register_memory)(struct sl_domain *domain, void *start, size_t length,
	                       unsigned access, struct sl_keys **keys);
	/* The same, but a port that comes into use later may be left without keys. */
	int (*register_gpu)(struct sl_domain *domain, const struct sl_gpu_range *range,
	                    unsigned access, struct sl_keys **keys);
	void (*deregister_memory)(struct sl_domain *domain, struct sl_keys *keys);
	/* False if every adapter pages the range on demand, and so follows its changes. */
	bool (*pins_pages)(const struct sl_keys *keys);
	/* The weakest of the ports. */
	enum sl_atomicity (*atomicity)(struct sl_domain *domain);
	/* Makes a lane that is about to close accept nothing more, and returns the packets that it
	 * has accepted, in 24 bits. All of those are in memory. 0 if the adapter cannot tell. */
	uint32_t (*stop_lane)(struct sl_lane *lane);

	/* SL_CAP_COPY. The first refusal draws a notice. copy() does a read or a write at once. */
	bool (*can_copy)(struct sl_lane *lane);
	int (*copy)(struct sl_lane *lane, const struct sl_work *work);

	/* SL_CAP_MAPPED. 0 while the peer's process lives, stopped or not, with its endpoint open;
	 * -EPIPE if it has closed that, and otherwise -ECONNRESET. */
	int (*check_peer)(struct sl_lane *lane);
	/* Whether the rail's peers and this thread have fewer cores than they need. A thread that
	 * is `waiting` shows them where it runs, and also counts a peer that is there by chance. */
	bool (*oversubscribed)(struct sl_rail *rail, bool waiting);
	struct sl_shared_words (*shared_words)(struct sl_lane *lane);
	/* The heap holds the regions that peers map. No offset is used twice, so a store that races
	 * a close hits no later region. heap_map() may leave `*base` alone and return 0. */
	int (*heap_alloc)(struct sl_domain *domain, size_t length, void **base, uint64_t *offset);
	void (*heap_free)(struct sl_domain *domain, void *base, size_t length, uint64_t offset);
	int (*heap_map)(struct sl_lane *lane, uint64_t offset, size_t length, bool writable,
	                void **base);
	void (*heap_unmap)(struct sl_domain *domain, void *base, size_t length);
};

#define SL_DEVICE_TABLE(name, unused) extern const struct sl_device sl_##name##_device;
SL_DEVICES(SL_DEVICE_TABLE, SL_DEVICE_TABLE, )

static inline int sl_memory_alloc(struct sl_memory_source source, size_t length, unsigned access,
                                  struct sl_memory *memory)
{
	*memory = (struct sl_memory){ 0 };
	return source.domain->ops->alloc(source, length, access, memory);
}

static inline void sl_memory_free(struct sl_memory_source source, const struct sl_memory *memory)
{
	if (memory->base && source.domain->ops->free)
		source.domain->ops->free(source.domain, memory->base, memory->keys);
}

#endif
