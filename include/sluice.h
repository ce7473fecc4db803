/* sluice.h: point-to-point messages and one-sided access over RDMA verbs and shared memory.
 *
 * Open a context, then an endpoint. Hand its address to the other processes by any means, add
 * theirs as peers, post operations, and collect their completions with sluice_poll().
 *
 * Calls return 0 (or a count) on success and a negative errno on failure. An operation that was
 * refused has no completion. A struct that starts with `size` is zeroed by the caller and has
 * `size` set to its sizeof; later releases only append fields.
 */
#ifndef SLUICE_H
#define SLUICE_H

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

#define SLUICE_ADDRESS_SIZE 64
#define SLUICE_INJECT_MAX 256
#define SLUICE_IOV_MAX 32
#define SLUICE_DEFAULT_MULTI_RECV_MIN 64
#define SLUICE_ANY_PEER UINT32_MAX

typedef struct sluice_context sluice_context;
typedef struct sluice_endpoint sluice_endpoint;
typedef struct sluice_message sluice_message;
typedef struct sluice_region sluice_region;
/* An index in one endpoint's table. A peer that makes contact first has one before it is added. */
typedef uint32_t sluice_peer;

/* Flags of completions. Those marked "in" are also accepted by the calls that they describe. */
#define SLUICE_UNTAGGED (1U << 1)      /* in: matched in order, apart from tagged messages */
#define SLUICE_RMA (1U << 2)           /* a put or a get */
#define SLUICE_TAGGED (1U << 3)        /* in: the default */
#define SLUICE_ATOMIC (1U << 4)        /* an atomic */
#define SLUICE_READ (1U << 8)          /* a get, or an atomic that fetches; an access right */
#define SLUICE_WRITE (1U << 9)         /* a put, or an atomic that does not; an access right */
#define SLUICE_RECV (1U << 10)         /* a receive */
#define SLUICE_SEND (1U << 11)         /* a send */
#define SLUICE_REMOTE_READ (1U << 12)  /* an access right */
#define SLUICE_REMOTE_WRITE (1U << 13) /* a peer's put with data has landed; an access right */
#define SLUICE_MULTI_RECV (1U << 16)   /* in: the buffer takes many messages; out: it is released */
#define SLUICE_DATA (1U << 17)         /* in: `data` travels with the message or the put */
/* Flags of calls only. */
#define SLUICE_FENCE (1U << 21)   /* one-sided: starts once all earlier ones to the peer are done */
#define SLUICE_QUIET (1U << 24)   /* no completion unless the operation fails */
#define SLUICE_COPY (1U << 25)    /* the source, up to SLUICE_INJECT_MAX bytes, is free on return */
#define SLUICE_DISCARD (1U << 26) /* a claimed message need not fit: the rest is dropped */
#define SLUICE_DELIVERED (1U << 27) /* a send completes once the peer has taken all of it in */
#define SLUICE_MATCHED (1U << 28)   /* the same, and a receive has matched it */
#define SLUICE_PACKED (1U << 29)    /* the buffer of a send or a receive is a sluice_packer */
/* An inject, a put, a get or an atomic is done within the call, with no completion; or it is
 * refused with -EAGAIN. An inject may then be longer, but must fit the peer's ring. The others need
 * a region that is mapped here, a key that has been used before, and nothing unfinished ahead. */
#define SLUICE_NOW (1U << 22)
/* The call's buffers may lie in CUDA or HIP memory, and Sluice asks the driver about each. Without
 * this they are the host's. Also in the `access` of sluice_region_register(). The GPU's work on a
 * buffer must have finished. An operation whose copy the driver refuses fails with -EIO. With
 * this flag, SLUICE_NOW is always refused. */
#define SLUICE_GPU (1U << 23)

/* Returns the release, such as "0.2.0". */
const char *sluice_version(void);

/* For a host, such as an MPI's plug-in, that must answer before it has a context. These go by the
 * environment as it was at the first of them, and any thread may call them. */

enum sluice_log_level {
	SLUICE_LOG_ERROR,
	SLUICE_LOG_WARN,
	SLUICE_LOG_INFO,
	SLUICE_LOG_DEBUG,
};

/* Prints one line in Sluice's own form, if SLUICE_LOG admits `level`. */
void sluice_log(uint32_t level, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Returns -EINVAL if a SLUICE_* variable has a bad value, which is printed once. */
int sluice_check_settings(void);
/* Returns -ENODEV if no device reaches other nodes. `why`, if not NULL, then gets the cause. */
int sluice_check_network(const char **why);
/* Returns -ENODEV if there is no GPU driver to load. `why`, if not NULL, then gets the cause. */
int sluice_check_gpu(const char **why);
/* Returns 1 for a GPU's memory, 0 for the host's, or -EIO if the driver cannot tell. */
int sluice_is_gpu_memory(const void *pointer);
/* Refuses, and prints why, an address that sluice_peer_add() would refuse. */
int sluice_check_address(const void *address);

/* Contexts: the settings, the devices and one service thread. */

struct sluice_context_attr {
	size_t size;
	/* "SLUICE_NAME=value" strings up to a NULL, which override the environment. May be NULL. */
	const char *const *settings;
	/* What the statistics file calls the layer above, such as an MPI's plug-in. May be NULL. */
	const char *host;
};

/* `attr` may be NULL. A failure also prints its cause on standard error. */
int sluice_context_open(const struct sluice_context_attr *attr, sluice_context **context);
/* Closes the regions still open. Fails with -EBUSY while an endpoint is open. */
int sluice_context_close(sluice_context *context);

/* Waits up to `timeout_ms` for traffic in flight, then releases every adapter resource. Operations
 * that are unfinished or posted later wait for sluice_resume(). Both calls use every endpoint of
 * the context, so no other thread may be using one that is not thread-safe. */
int sluice_pause(sluice_context *context, int timeout_ms);
/* Gives each endpoint a new address, for its peers to pass to sluice_peer_add(). */
int sluice_resume(sluice_context *context);

/* Endpoints: an address, its peers, two matching queues and a completion queue. */

#define SLUICE_ENDPOINT_THREAD_SAFE (1U << 0) /* any thread may call at any time */
#define SLUICE_ENDPOINT_WAIT (1U << 1)        /* allows sluice_wait() and sluice_arm() */
/* For an endpoint that is polled in turn with a more important one: whatever SLUICE_IDLE says, its
 * polls never sleep, and yield only while one-sided operations of its own are unfinished. */
#define SLUICE_ENDPOINT_NO_IDLE (1U << 2)
/* For a caller that also updates its regions with plain loads and stores: atomics that come to this
 * endpoint are applied only inside the caller's own calls. */
#define SLUICE_ENDPOINT_SERIAL_ATOMICS (1U << 3)
/* For a caller that closes without waiting for its peers: unless SLUICE_CLOSE_TIMEOUT is set,
 * closing waits for as long as a receiver lives and is not closing too. */
#define SLUICE_ENDPOINT_LINGER (1U << 4)

struct sluice_endpoint_attr {
	size_t size;
	uint64_t flags;
	/* Tag bits that ordinary receives ignore. Those that ignore no more match in constant time,
	 * and so do those within one wider mask, the first that is used. */
	uint64_t usual_ignore;
	/* Joins this endpoint's progress group: idle polls of one member advance the others.
	 * Members must all be thread-safe, or be used by one thread at a time. May be NULL. */
	sluice_endpoint *group;
};

/* `attr` may be NULL. */
int sluice_endpoint_open(sluice_context *context, const struct sluice_endpoint_attr *attr,
                         sluice_endpoint **endpoint);
/* Delivers accepted sends, tells the peers, drops posted receives and frees the endpoint. Returns
 * -ETIMEDOUT if SLUICE_CLOSE_TIMEOUT passed with sends undelivered, or a peer's error if sends were
 * lost with it and no completion has shown that error. The endpoint is freed all the same. */
int sluice_endpoint_close(sluice_endpoint *endpoint);
/* Turns SLUICE_ENDPOINT_THREAD_SAFE on, before a second thread calls. Not in a progress group. */
int sluice_set_thread_safe(sluice_endpoint *endpoint);
/* Writes SLUICE_ADDRESS_SIZE bytes. */
int sluice_endpoint_address(sluice_endpoint *endpoint, void *address);
/* A multi-receive buffer is released once fewer than `bytes` are left in it. */
int sluice_set_multi_recv_min(sluice_endpoint *endpoint, size_t bytes);

/* Makes no connection. A known endpoint keeps its index and takes the new address. */
int sluice_peer_add(sluice_endpoint *endpoint, const void *address, sluice_peer *peer);
/* Starts connecting now, if the pool of connections has room. With SLUICE_IF_SHARED, it does
 * nothing unless the peer is reached by shared memory. */
#define SLUICE_IF_SHARED (1U << 0)
int sluice_peer_connect(sluice_endpoint *endpoint, sluice_peer peer, uint32_t flags);
/* Returns 0, or the error with which operations to the peer now fail: -EPIPE after it closed,
 * -ECONNRESET after it died, -EHOSTUNREACH, -EPROTO or -EBADMSG after a fault that was printed.
 * Receives from a peer that closed stay posted, to be cancelled; the other errors end them. */
int sluice_peer_status(sluice_endpoint *endpoint, sluice_peer peer);
/* Cancels the receives that name the peer, and discards its unmatched messages. Until it is added
 * again, its death is not printed as an error. Accepted sends to it are still delivered. */
int sluice_peer_forget(sluice_endpoint *endpoint, sluice_peer peer);

/* Messages. Those from one endpoint to another are matched in the order of their sends. */

/* Stands for a message's bytes, which then go straight into the packets, or out of them. A send
 * needs only `pack`, and a receive only `unpack`. They get each byte once and in order, in parts of
 * any length. Any thread may call them, the service thread too, and they must not call Sluice. */
struct sluice_packer {
	void (*pack)(struct sluice_packer *packer, size_t offset, void *to, size_t length);
	void (*unpack)(struct sluice_packer *packer, size_t offset, const void *from,
	               size_t length);
};

/* Never refused for lack of room. The buffer is Sluice's until the completion. */
int sluice_send(sluice_endpoint *endpoint, sluice_peer peer, const void *buffer, size_t length,
                uint64_t tag, uint64_t data, uint32_t flags, void *context);
int sluice_sendv(sluice_endpoint *endpoint, sluice_peer peer, const struct iovec *iov, size_t count,
                 uint64_t tag, uint64_t data, uint32_t flags, void *context);
/* Sends up to SLUICE_INJECT_MAX bytes, with no completion. What cannot leave at once is queued, and
 * leaves with no further call. Returns -EAGAIN when that queue is full: poll and try again. */
int sluice_inject(sluice_endpoint *endpoint, sluice_peer peer, const void *buffer, size_t length,
                  uint64_t tag, uint64_t data, uint32_t flags);

/* Matches a message from `peer` whose tag equals `tag` outside the bits of `ignore`. A longer
 * message fills the buffer and completes with -EMSGSIZE. */
int sluice_recv(sluice_endpoint *endpoint, sluice_peer peer, void *buffer, size_t length,
                uint64_t tag, uint64_t ignore, uint32_t flags, void *context);
int sluice_recvv(sluice_endpoint *endpoint, sluice_peer peer, const struct iovec *iov, size_t count,
                 uint64_t tag, uint64_t ignore, uint32_t flags, void *context);
/* Completes the oldest unmatched receive of `context` with -ECANCELED, or returns -ENOENT. */
int sluice_cancel(sluice_endpoint *endpoint, void *context);

struct sluice_completion {
	void *context;
	uint64_t flags;
	size_t length; /* bytes stored by a receive or by a peer's put */
	void *buffer;  /* where a received message starts */
	uint64_t data; /* 0 without SLUICE_DATA */
	uint64_t tag;
	size_t message_length; /* bytes that the peer sent */
	sluice_peer peer;
	int32_t status; /* 0 or a negative errno */
};

/* Describes, in the `size` bytes of `found`, the message that such a receive would match, or
 * returns -ENOMSG. With `claim` not NULL, the message is also taken out of matching. */
int sluice_probe(sluice_endpoint *endpoint, sluice_peer peer, uint64_t tag, uint64_t ignore,
                 uint32_t flags, struct sluice_completion *found, size_t size,
                 sluice_message **claim);
/* Receives a claimed message. To discard one, pass no buffer and SLUICE_DISCARD. */
int sluice_recv_claimed(sluice_endpoint *endpoint, sluice_message *message, const struct iovec *iov,
                        size_t count, uint32_t flags, void *context);

/* Completions and waiting. */

/* The size of a completion cut off after `tag`, the shortest that sluice_poll() writes. */
#define SLUICE_COMPLETION_BRIEF offsetof(struct sluice_completion, message_length)

/* Advances the endpoint, writes up to `count` completions of `size` bytes each, and returns their
 * number. Brief completions have no status, so such a poll stops before a failed operation, and
 * returns -ENOBUFS when that is next. With a `count` of 0 it only advances. */
int sluice_poll(sluice_endpoint *endpoint, struct sluice_completion *completions, size_t count,
                size_t size);
/* Queues a completion of the caller's own, which also wakes a waiter. */
int sluice_post_completion(sluice_endpoint *endpoint, const struct sluice_completion *completion,
                           size_t size);
/* Sleeps until a completion is ready, or returns -ETIMEDOUT. A negative timeout has no end. */
int sluice_wait(sluice_endpoint *endpoint, int timeout_ms);
/* Returns a descriptor for epoll or poll. Sleep on it only after sluice_arm() returned 0. */
int sluice_wait_fd(sluice_endpoint *endpoint);
/* Returns 0 if the descriptor will turn readable at the next event, or -EAGAIN: poll first. */
int sluice_arm(sluice_endpoint *endpoint);

/* Counts the finished operations of one kind, quiet ones and injects too: SLUICE_SEND,
 * SLUICE_RECV, SLUICE_READ or SLUICE_WRITE. Either result may be NULL. */
int sluice_count(sluice_endpoint *endpoint, uint32_t kind, uint64_t *succeeded, uint64_t *failed);
/* Reads one counter of the statistics file, such as "sent_ring", for this endpoint. */
int sluice_statistic(sluice_endpoint *endpoint, const char *name, uint64_t *value);

/* Regions. `access` holds SLUICE_REMOTE_READ and SLUICE_REMOTE_WRITE for peers, SLUICE_READ if
 * receives and gets land in the region, and SLUICE_WRITE if sends and puts leave from it. Transfers
 * inside a region skip registration, unless they need a remote right that it lacks. Its memory must
 * stay mapped until it is closed. */

/* In `access` too: atomics on the region take turns under a lock, so that arrays are updated at the
 * speed of memory. They are then not atomic with the owner's own instructions. */
#define SLUICE_LOCKED_ATOMICS (1U << 30)

int sluice_region_register(sluice_context *context, void *base, size_t length, uint32_t access,
                           sluice_region **region);
/* Allocates zeroed memory that peers on the node map, and so reach without a system call. */
int sluice_region_alloc(sluice_context *context, size_t length, uint32_t access,
                        sluice_region **region);
void *sluice_region_base(const sluice_region *region);
/* What a peer needs, with an address in the region, to reach it through any of the endpoints. */
uint64_t sluice_region_key(const sluice_region *region);
int sluice_region_close(sluice_region *region);

/* One-sided operations. They need no call by the target, and complete once they have taken effect
 * there. A wrong key completes with -ENOKEY, an access outside the region with -ERANGE, one
 * against its rights with -EACCES, and a misaligned atomic with -EINVAL. Atomics to one peer apply
 * in order; puts and gets need a fence. */

int sluice_put(sluice_endpoint *endpoint, sluice_peer peer, const struct iovec *iov, size_t count,
               uint64_t address, uint64_t key, uint64_t data, uint32_t flags, void *context);
int sluice_get(sluice_endpoint *endpoint, sluice_peer peer, const struct iovec *iov, size_t count,
               uint64_t address, uint64_t key, uint32_t flags, void *context);

/* A target in blocks of equal length, for a buffer in one piece that holds a whole number of them.
 * Between nodes the target's CPU moves the blocks, so plain puts and gets suit long ones better. */
struct sluice_strided {
	size_t size;
	uint64_t address; /* of the first block */
	uint64_t key;
	uint64_t block;  /* bytes in each */
	uint64_t stride; /* bytes from one's start to the next's; at least `block` */
};

int sluice_put_strided(sluice_endpoint *endpoint, sluice_peer peer, const void *buffer,
                       size_t length, const struct sluice_strided *target, uint32_t flags,
                       void *context);
int sluice_get_strided(sluice_endpoint *endpoint, sluice_peer peer, void *buffer, size_t length,
                       const struct sluice_strided *target, uint32_t flags, void *context);

enum sluice_type {
	SLUICE_INT8,
	SLUICE_UINT8,
	SLUICE_INT16,
	SLUICE_UINT16,
	SLUICE_INT32,
	SLUICE_UINT32,
	SLUICE_INT64,
	SLUICE_UINT64,
	SLUICE_FLOAT,
	SLUICE_DOUBLE,
};

enum sluice_op {
	SLUICE_OP_MIN,
	SLUICE_OP_MAX,
	SLUICE_OP_ADD,
	SLUICE_OP_MULTIPLY,
	SLUICE_OP_LOGICAL_OR,
	SLUICE_OP_LOGICAL_AND,
	SLUICE_OP_OR,
	SLUICE_OP_AND,
	SLUICE_OP_LOGICAL_XOR,
	SLUICE_OP_XOR,
	SLUICE_OP_LOAD,
	SLUICE_OP_SWAP,
	SLUICE_OP_COMPARE_SWAP,
	/* These swap if `compare` is unequal to the old value, at most it, below it, and so on. */
	SLUICE_OP_COMPARE_SWAP_NE,
	SLUICE_OP_COMPARE_SWAP_LE,
	SLUICE_OP_COMPARE_SWAP_LT,
	SLUICE_OP_COMPARE_SWAP_GE,
	SLUICE_OP_COMPARE_SWAP_GT,
	SLUICE_OP_MASKED_SWAP, /* swaps the bits that are set in `compare` */
};

struct sluice_atomic {
	size_t size;
	uint32_t op;   /* enum sluice_op */
	uint32_t type; /* enum sluice_type */
	size_t count;  /* elements, each updated atomically */
	uint64_t address;
	uint64_t key;
	const void *operand; /* free on return; unused by SLUICE_OP_LOAD */
	const void *compare; /* free on return; for SLUICE_OP_COMPARE_SWAP and those after it */
	void *result;        /* takes the old values; may be NULL */
	uint64_t block;      /* 0, or as in sluice_strided, and whole elements */
	uint64_t stride;
};

int sluice_atomic(sluice_endpoint *endpoint, sluice_peer peer, const struct sluice_atomic *atomic,
                  uint32_t flags, void *context);
/* Returns the largest `count` for this operation and type, or 0 if it is not offered. */
size_t sluice_atomic_max_count(sluice_context *context, uint32_t op, uint32_t type);
/* Later one-sided operations to `peer`, or to each peer, start after the earlier ones are done. */
int sluice_fence(sluice_endpoint *endpoint, sluice_peer peer);
/* Advances the endpoint until no one-sided operation to `peer`, or to any, is left; or returns
 * -ETIMEDOUT. Their completions stay queued. A negative timeout has no end. */
int sluice_flush(sluice_endpoint *endpoint, sluice_peer peer, int timeout_ms);
/* The same, but only until none of them uses the caller's memory. So it does not wait for a put
 * with SLUICE_COPY, or for an atomic without a result. */
int sluice_flush_local(sluice_endpoint *endpoint, sluice_peer peer, int timeout_ms);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
