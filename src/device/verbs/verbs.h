/* verbs.h: the verbs device, without verbs types.
 *
 * `struct sl_verbs` is a context's set of ports, and is thread-safe. Each endpoint opens one rail
 * on each port.
 */
#ifndef SL_DEVICE_VERBS_H
#define SL_DEVICE_VERBS_H

#include "device/device.h"

struct sl_verbs;

#define SL_VERBS_CHAIN_MAX 16
/* Queue pair numbers and packet sequence numbers. */
#define SL_24_BITS 0xffffffU

/* Opens the ports that SLUICE_DEVICES names, or the nearest active ones. On failure `why` holds
 * the cause and the cure, for the caller to print or to keep: -ENODEV means no usable port. */
int sl_verbs_open(const struct sl_env *env, struct sl_verbs **verbs, char *why, size_t why_size);
/* Every rail has been closed and every registration dropped. */
void sl_verbs_close(struct sl_verbs *verbs);
unsigned sl_verbs_port_count(const struct sl_verbs *verbs);

/* With every rail closed, releases all that the adapters hold, but remembers the registrations;
 * those made meanwhile are only remembered. Resume opens the same ports and registers them all
 * again; if it fails, it logs why and stays suspended. */
void sl_verbs_suspend(struct sl_verbs *verbs);
int sl_verbs_resume(struct sl_verbs *verbs);

/* Asynchronous events. The service thread watches each port's descriptor (-1 where it shares an
 * earlier port's) and reads them; if that returns true, rails have events to report. A removed
 * adapter's descriptors stay readable, so watch these and the rails' for edges. One call reads
 * a bounded number, so after true call again without waiting for an edge. */
int sl_verbs_event_fd(const struct sl_verbs *verbs, unsigned port);
bool sl_verbs_read_events(struct sl_verbs *verbs);

enum sl_atomicity {
	SL_ATOMIC_NONE,
	SL_ATOMIC_ADAPTER,
	SL_ATOMIC_GLOBAL
};
/* The weakest of the ports. */
enum sl_atomicity sl_verbs_atomicity(const struct sl_verbs *verbs);

/* Registers on every port, or on none; logs nothing. */
int sl_verbs_register(struct sl_verbs *verbs, void *start, size_t length, unsigned access,
                      struct sl_keys **keys);
/* False if every adapter pages the range on demand, and so follows its changes. */
bool sl_verbs_pins_pages(const struct sl_keys *keys);
void sl_verbs_deregister(struct sl_verbs *verbs, struct sl_keys *keys);

/* Zeroed, page-aligned, registered memory on the NUMA node that suits the ports; logs nothing. */
int sl_verbs_alloc(struct sl_verbs *verbs, size_t length, unsigned access, void **memory,
                   struct sl_keys **keys);
void sl_verbs_free(struct sl_verbs *verbs, void *memory, struct sl_keys *keys);
/* Logs why `length` bytes that Sluice cannot do without were refused, with the locked-memory
 * limit and the amount needed where that is the cause. */
void sl_verbs_report_refusal(struct sl_verbs *verbs, size_t length, int error);

/* Opens the queues of one endpoint, whose receives take `packet_size` bytes. Logs a failure. */
int sl_verbs_open_rail(struct sl_verbs *verbs, unsigned port, uint32_t packet_size,
                       struct sl_rail **opened);

/* Posts up to SL_VERBS_CHAIN_MAX requests with one doorbell. The caller has checked the lane's
 * depth, its reads and the rail's cq_room. After a failure the lane must be closed. */
int sl_verbs_post(struct sl_lane *lane, const struct sl_work *const *chain, unsigned count);
/* The same for one inline write; `flags` is 0 or SL_WORK_SIGNALLED. */
int sl_verbs_write_inline(struct sl_lane *lane, const void *data, uint32_t length,
                          uint64_t remote_address, uint32_t rkey, unsigned flags);

/* Makes a lane that is about to close accept nothing more, and returns the packets that it has
 * accepted from the peer, in 24 bits. All of those are in memory. 0 if the adapter cannot tell. */
uint32_t sl_verbs_stop_lane(struct sl_lane *base);

struct sl_send_completion {
	struct sl_lane *lane; /* its `completed` has advanced past the requests that succeeded */
	/* Not 0: the lane failed and must be closed. -EACCES: the peer refused the address or key
	 * of request number `failed` (the value of `posted` just after it was posted). */
	int status;
	uint32_t failed;
	const char *failure; /* in words, with a likely cure; static */
};

/* Yields the next send completion of an open lane. Those of closed lanes only return cq_room. */
bool sl_verbs_next_completion(struct sl_rail *rail, struct sl_send_completion *completion);

/* Yields the next arrival on an open lane. Each must be released before the next call; the
 * receive that it used is then as good as posted again. */
bool sl_verbs_next_arrival(struct sl_rail *rail, struct sl_arrival *arrival);
void sl_verbs_release_arrival(struct sl_rail *base);

#endif
