/* stats.h: an endpoint's counters. */
#ifndef SL_BASE_STATS_H
#define SL_BASE_STATS_H

#include "base/env.h"

#define SL_STATISTICS(X)                                                                         \
	X(sent_ring) /* eager messages by the way they went */                                   \
	X(sent_channel)                                                                          \
	X(sent_datagram)                                                                         \
	X(sent_rndv)                                                                             \
	X(sent_self)                                                                             \
	X(short_headers)  /* messages that repeated the last envelope */                         \
	X(backlogged)     /* messages that waited for a credit, a vbuf or a connection */        \
	X(ext_queued)     /* posts that waited for a send or completion queue */                 \
	X(coalesced)      /* messages that joined another in its packet */                       \
	X(credit_updates) /* updates that went out alone */                                      \
	X(inject_retries) /* injects told to try again */                                        \
	X(vbuf_waits)     /* times that a peer began to wait for a vbuf */                       \
	X(reordered)      /* packets that arrived early and were kept */                         \
	X(unexpected)     /* messages that arrived before their receive */                       \
	X(held_back)      /* sends turned to rendezvous by the peer's memory cap */              \
	X(rndv_get)       /* rendezvous, at the receiver, by how the bytes moved */              \
	X(rndv_put)                                                                              \
	X(rndv_copy)                                                                             \
	X(reg_hits)                                                                              \
	X(reg_misses)                                                                            \
	X(gpu_ipc) /* uses of a GPU's memory, by how the bytes moved */                          \
	X(gpu_direct)                                                                            \
	X(gpu_staged)                                                                            \
	X(no_reg_cache) /* endpoints with an adapter whose cache the kernel refused */           \
	X(rma_ops)                                                                               \
	X(atomic_ops)                                                                            \
	X(adapter_atomics)                                                                       \
	X(connections)                                                                           \
	X(evictions)   /* connections closed to make room, at either end */                      \
	X(retransmits) /* packets sent again as datagrams */                                     \
	X(rings)       /* rings granted to peers */                                              \
	X(rings_widened)                                                                         \
	X(rings_revoked) /* taken back from quiet peers */                                       \
	X(failovers)     /* connections remade after a fault */                                  \
	X(failbacks)     /* connections remade to take a rail back */                            \
	X(fallbacks)     /* peers reached by the stream device though the node has an adapter */ \
	X(replayed)      /* packets sent again on a new connection */                            \
	X(peers_lost)                                                                            \
	X(sleeps) /* stays the last */

struct sl_stats {
#define SL_STATISTIC_FIELD(name) uint64_t name;
	SL_STATISTICS(SL_STATISTIC_FIELD)
#undef SL_STATISTIC_FIELD
};

/* Class 0 holds the size 0, and class N the sizes from 2 to the power of N - 1 up to the next. */
#define SL_SIZE_CLASSES 65

struct sl_device_bytes {
	const char *device; /* entries of one name are summed */
	uint64_t bytes;
};

/* The payload of the operations that were started for one peer. */
struct sl_traffic {
	uint64_t sent;    /* messages, puts and atomics */
	uint64_t fetched; /* gets */
};

/* In the order of struct sl_stats, which holds nothing else. */
extern const char *const sl_statistic_names[sizeof(struct sl_stats) / sizeof(uint64_t)];

static inline unsigned sl_size_class(uint64_t size)
{
	return size ? 64 - (unsigned)__builtin_clzll(size) : 0;
}

/* Returns -ENOENT for an unknown name. */
int sl_stats_find(const struct sl_stats *stats, const struct sl_device_bytes *devices,
                  size_t device_count, const char *name, uint64_t *value);

#endif
