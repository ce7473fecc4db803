/* work.h: what is posted on a lane, and what comes back from a rail. */
#ifndef SL_DEVICE_WORK_H
#define SL_DEVICE_WORK_H

#include "base/list.h"

#define SL_MAX_SGE 4
/* The requests that one call posts. */
#define SL_CHAIN_MAX 16

struct sl_lane;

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

/* SL_CAP_STREAM: a read, whose `rkey` is `id` and whose `remote_address` is `offset`. */
struct sl_stream_read {
	uint64_t offset;
	uint32_t length, id;
};

/* A filled receive. */
struct sl_arrival {
	struct sl_lane *lane;
	const uint8_t *data; /* aligned to 8 bytes */
	uint32_t length;
	uint32_t immediate;
	enum {
		SL_ARRIVAL_PACKET,
		SL_ARRIVAL_IMMEDIATE,
		SL_ARRIVAL_READ /* `data` is a struct sl_stream_read, which must be served */
	} kind;
	const char *failure; /* not NULL: the lane failed instead; in words, static */
};

struct sl_send_completion {
	struct sl_lane *lane; /* its `completed` has advanced past the requests that succeeded */
	/* Not 0: the lane failed and must be closed. -EACCES: the peer refused the address or key
	 * of request number `failed` (the value of `posted` just after it was posted). -ECANCELED:
	 * the lane had failed for another reason. */
	int status;
	uint32_t failed;
	const char *failure; /* in words, with a likely cure; static */
};

#endif
