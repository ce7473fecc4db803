/* shm.h: the shared-memory device.
 *
 * Each endpoint owns one segment, which its peers map whole. It holds the endpoint's vbufs, the
 * rings that it reads, and a mailbox for each peer. A segment is a memfd handed over a Unix socket,
 * so it has no name and leaves no file. A sender puts a short channel packet in a cell of its own
 * mailbox, or there the offset of the vbuf that holds a longer one, and marks its own doorbell. No
 * two senders share a word but `any_doorbell`, to which they only store 1, so none can block
 * another.
 */
#ifndef SL_DEVICE_SHM_H
#define SL_DEVICE_SHM_H

#include <pthread.h>

#include "device/datapath.h"
#include "device/shm/calls.h"

#define SL_SHM_MAX_LANES 4088
#define SL_SHM_MAILBOX_MAX 512
/* Every mailbox crosses the wrap within its first packets, so the wrap is always under test. */
#define SL_SHM_FIRST_COUNT 0xfffc

/* The wake word (wake.c). An armed word also counts the armings, so that a slow sender cannot
 * disarm a later one. */
enum {
	SL_WAKE_NEVER = 0,
	SL_WAKE_ARMED = 1,
	SL_WAKE_AWAKE = 2
};

/* The start of a segment. */
struct sl_shm_header {
	uint64_t endpoint;
	uint64_t cookie; /* the address of a private copy of `endpoint` (cma.c) */
	_Atomic uint32_t closed;
	_Atomic uint64_t regions_closed;
	_Alignas(2 * SL_CACHE_LINE) _Atomic uint32_t wake_word;
	_Atomic uint32_t cpu; /* where its owner last waited, plus one; or 0 */
	_Alignas(2 * SL_CACHE_LINE) _Atomic uint64_t any_doorbell;
	_Atomic uint8_t doorbells[SL_SHM_MAX_LANES];
};

struct sl_shm_mailbox {
	_Atomic uint64_t update; /* the latest credit update, or 0 */
	/* Set by the owner as it hands out its segment, and cleared by the writer as it lets go. */
	_Atomic uint64_t has_writer;
	/* The owner's counts. The writer leaves this line alone for as long as the owner lives. */
	_Alignas(SL_CACHE_LINE) _Atomic uint32_t ack;
	struct sl_shm_cell {
		/* A packet's offset, above a 16-bit count of the packets up to it. Credits keep the
		 * writer within one lap of the reader, so the next entry is new, one lap old or
		 * empty. The reader gives up a peer that leaves it any other. */
		_Alignas(SL_CACHE_LINE) _Atomic uint64_t entry;
		uint8_t packet[SL_CELL_SIZE];
	} cells[SL_SHM_MAILBOX_MAX];
};

struct sl_shm_lane {
	struct sl_lane lane;
	/* The peer's segment, and our places in it. NULL until the lane is connected. */
	struct sl_shm_header *segment;
	size_t segment_size;
	struct sl_shm_mailbox *outbox;
	_Atomic uint8_t *doorbell;
	struct sl_shm_mailbox *inbox;
	uint16_t sent, received;
	uint16_t outbox_mask, inbox_mask;
	uint32_t number;
	uint64_t endpoint;
	int heap_fd; /* the file behind the peer's allocated regions */
	/* The peer's process, once `identified`. */
	pid_t pid; /* 0 if it lives in another pid namespace */
	int pidfd; /* negative if the kernel gives none */
	bool identified;
	bool has_files; /* the peer may have our segment */
	bool refused;
	int connection;      /* our last to its listener, until the lane is connected */
	uint64_t full_since; /* when its listener's backlog was first found full */
	uint64_t next_check; /* of the pidfd, before a copy */
	enum {
		SL_CMA_UNTRIED,
		SL_CMA_ALLOWED,
		SL_CMA_REFUSED
	} cma;
};

struct sl_shm_domain {
	struct sl_domain domain;
	const struct sl_env *env;
	int heap_fd; /* handed to each peer */
	pthread_mutex_t heap_lock;
	uint64_t heap_size;
};

struct sl_shm_rail {
	struct sl_rail rail;
	struct sl_shm_header *segment;
	bool scanning; /* doorbells may be set although any_doorbell is not */
	uint32_t scan_at, drained, lane_end, next_number, armings;
	struct sl_shm_lane *draining;
	size_t segment_size, allocated;
	const struct sl_env *env;
	const struct sl_shm_calls *calls;
	struct sl_shm_files files; /* the heap is the context's */
	int listen_fd, send_fd;
	uint64_t *cookie;
	/* What came with the last datagram. */
	struct {
		int connection;
		struct sl_shm_files files;
	} accepted;
	int accept_error; /* of the last accept, or 0 */
	bool warned_of_cma, warned_of_accept;
	uint64_t update; /* an arrival's data */
	struct sl_shm_lane *lanes[SL_SHM_MAX_LANES];
};

static inline struct sl_shm_domain *sl_shm_domain(struct sl_domain *domain)
{
	return SL_OWNER(domain, struct sl_shm_domain, domain);
}

static inline struct sl_shm_rail *sl_shm_rail(struct sl_rail *rail)
{
	return SL_OWNER(rail, struct sl_shm_rail, rail);
}

static inline struct sl_shm_lane *sl_shm_lane(struct sl_lane *lane)
{
	return SL_OWNER(lane, struct sl_shm_lane, lane);
}

static inline void sl_shm_close(const struct sl_shm_rail *shm, int *fd)
{
	shm->env->system->close(shm->env->system, *fd);
	*fd = -1;
}

/* heap.c */
int sl_shm_open_domain(const struct sl_env *env, struct sl_domain **opened, char *why,
                       size_t why_size);
void sl_shm_close_domain(struct sl_domain *domain);
int sl_shm_heap_alloc(struct sl_domain *domain, size_t length, void **base, uint64_t *offset);
void sl_shm_heap_free(struct sl_domain *domain, void *base, size_t length, uint64_t offset);
int sl_shm_heap_map(struct sl_lane *lane, uint64_t offset, size_t length, bool writable,
                    void **base);
void sl_shm_heap_unmap(struct sl_domain *domain, void *base, size_t length);

/* socket.c */
int sl_shm_open_sockets(struct sl_shm_rail *shm, uint64_t endpoint);
void sl_shm_close_sockets(struct sl_shm_rail *shm);
int sl_shm_transmit(struct sl_shm_rail *shm, struct sl_shm_name to, const void *data,
                    size_t length);
int sl_shm_send_datagram(struct sl_rail *rail, const struct sl_route *to, const void *data,
                         size_t length, unsigned flags);
size_t sl_shm_receive_datagram(struct sl_rail *rail, uint8_t data[SL_DATAGRAM_MAX]);
int sl_shm_check_peer(struct sl_lane *lane);

/* listener.c */
int sl_shm_connect_and_send(struct sl_shm_lane *lane, const void *data, size_t length,
                            bool introduce);
ssize_t sl_shm_accept_and_receive(struct sl_shm_rail *shm, uint8_t data[SL_DATAGRAM_MAX]);
void sl_shm_drop_accepted(struct sl_shm_rail *shm);
bool sl_shm_process_ended(const struct sl_shm_lane *lane);

/* wake.c */
uint32_t sl_shm_publish_cpu(const struct sl_shm_rail *shm);
void sl_shm_arm(struct sl_rail *rail);
void sl_shm_disarm(struct sl_rail *rail, bool may_sleep);
bool sl_shm_oversubscribed(struct sl_rail *rail, bool waiting);

/* cma.c */
bool sl_shm_can_copy(struct sl_lane *lane);
int sl_shm_copy(struct sl_lane *lane, const struct sl_work *work);
/* yama.c */
/* Whether a process may be copied from only by its ancestors, and by one that it names. */
bool sl_yama_is_relational(const struct sl_system *system);
void sl_yama_admit_job(const struct sl_env *env);

#endif
