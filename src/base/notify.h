/* notify.h: how a process tells the sluice-run that started it that it uses Sluice.
 *
 * It sends one record to an abstract socket, which needs no file and reaches only this node.
 */
#ifndef SL_BASE_NOTIFY_H
#define SL_BASE_NOTIFY_H

#include "base/env.h"
#include "base/socket.h"

/* Holds the socket's name. It is no knob, so it does not start as those do. */
#define SL_NOTIFY_VARIABLE "SLUICERUN_SOCKET"

enum sl_library {
	SL_LIBRARY_MPI = 1 << 0,
	SL_LIBRARY_OPEN_MPI = 1 << 1,
	SL_LIBRARY_OPEN_MPI_4 = 1 << 2,
	SL_LIBRARY_OPENSHMEM = 1 << 3,
	SL_LIBRARY_FABRIC = 1 << 4
};

struct sl_notification {
	uint32_t opened;            /* 1 from a process's first endpoint */
	uint32_t carried;           /* 1 from an endpoint that closes, and has had a peer */
	uint32_t libraries;         /* of enum sl_library */
	uint32_t ranks, ranks_here; /* as the launcher says; 0 where it does not */
};

/* Both do nothing without sluice-run, and never fail. */
void sl_notify_open(const struct sl_env *env);
/* For an endpoint that closes, and has had a peer. */
void sl_notify_carried(const struct sl_env *env);

/* What sluice-run shares with the library. */
/* The enum sl_library of the shared object at `path`, or 0. */
unsigned sl_library_of(const char *path);
/* The record of this process, with no event in it. */
struct sl_notification sl_describe_process(void);

#endif
