/* board.h: what an endpoint shows of itself to sluice-top.
 *
 * The endpoint rewrites a memfd about twice a second. The tool finds that among the process's
 * descriptors in /proc, which the kernel shows only to its own user. So it needs no answer from a
 * process that is stopped, and nothing is left of one that is killed.
 *
 * A board is a struct sl_board, then its peers, then its waits. Times are nanoseconds.
 */
#ifndef SL_BASE_BOARD_H
#define SL_BASE_BOARD_H

#include "base/job.h"
#include "base/stats.h"

#define SL_BOARD_NAME "sluice-board"
/* Raised when any of these structs changes. */
#define SL_BOARD_FORMAT 1
#define SL_BOARD_DEVICES 10
#define SL_BOARD_PEERS 1024
#define SL_BOARD_WAITS_OF_A_KIND 256
#define SL_BOARD_NAME_SIZE 48

enum sl_board_way {
	SL_BOARD_RING,
	SL_BOARD_CHANNEL,
	SL_BOARD_DATAGRAMS,
	SL_BOARD_CONNECTING,
	SL_BOARD_UNUSED,
	SL_BOARD_SELF,
	SL_BOARD_PAUSED,
	SL_BOARD_CLOSED,
	SL_BOARD_LOST,
	SL_BOARD_WAYS
};

enum sl_board_kind {
	SL_BOARD_RECEIVE,   /* that no message has matched */
	SL_BOARD_ARRIVAL,   /* a matched one with more to come */
	SL_BOARD_SEND,      /* that has not finished */
	SL_BOARD_ONE_SIDED, /* the same */
	SL_BOARD_MESSAGE,   /* that no receive has matched */
	SL_BOARD_KINDS
};

struct sl_board_party {
	uint64_t endpoint; /* 0: any */
	int32_t rank;
	char name[SL_BOARD_NAME_SIZE]; /* HOST:PID, or empty if it has never answered */
};

struct sl_board_peer {
	struct sl_board_party who;
	struct sl_traffic traffic;
	uint16_t devices; /* a bit for each of the board's */
	uint8_t way;
	uint8_t undelivered; /* it has not acknowledged all that was sent */
};

struct sl_board_wait {
	struct sl_board_party who;
	uint64_t tag, ignore, length;
	uint64_t since;
	uint32_t request; /* its id */
	uint8_t kind, untagged;
	char obstacle[26]; /* of a send */
};

struct sl_board {
	/* These three keep their places in every format. */
	uint32_t checksum; /* CRC32C of all that follows; a read may overlap a write */
	uint32_t format;
	char release[16];

	uint32_t peer_count, peers_left_out, wait_count;
	uint32_t full_kinds; /* a bit for each that has more waits than are shown */
	struct sl_board_party who;
	struct sl_job job;
	char host[sizeof(((struct sl_env *)NULL)->host)];
	/* These two tell how an MPI lays out its tags. */
	uint64_t usual_ignore;
	uint32_t libraries; /* of enum sl_library */
	uint32_t unexpected;
	int32_t pid; /* in its own namespace. A forked child has the descriptor too. */
	uint64_t written_at;
	uint64_t moved_at;                   /* when an operation last finished, or bytes moved */
	uint64_t called_at;                  /* when the application was last in Sluice */
	uint64_t operations, operation_rate; /* sends and one-sided ones; a second, lately */
	struct sl_stats stats;
	struct {
		char name[64]; /* empty where there is none */
		uint64_t bytes, rate;
	} devices[SL_BOARD_DEVICES];
};

static inline size_t sl_board_size(size_t peers, size_t waits)
{
	return sizeof(struct sl_board) + peers * sizeof(struct sl_board_peer) +
	       waits * sizeof(struct sl_board_wait);
}

#endif
