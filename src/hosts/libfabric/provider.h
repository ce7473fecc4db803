/* provider.h: libfabric's objects, translated to sluice.h. A domain is a context.
 *
 * Each object starts with its libfabric handle, so that one is cast to the other. Nothing here
 * imports a symbol from libfabric: one binary serves every release from 1.17 on.
 */
#ifndef SL_LIBFABRIC_PROVIDER_H
#define SL_LIBFABRIC_PROVIDER_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/queue.h>

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include "sluice.h"

#define SL_FI_NAME "sluice"

#define SL_FI_COUNT(array) (sizeof(array) / sizeof(*(array)))
#define SL_FI_COLD __attribute__((cold, noinline))
#define SL_FI_INLINE static inline __attribute__((always_inline))
#define sl_fi_likely(condition) __builtin_expect(!!(condition), 1)

#define SL_FI_LEVELS \
	(FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)

struct sl_fi_fabric {
	struct fid_fabric fid;
	atomic_int users;
};

struct sl_fi_domain {
	struct fid_domain fid;
	struct sl_fi_fabric *fabric;
	sluice_context *context;
	enum fi_threading threading;
	atomic_int users;
	atomic_bool one_sided_used;            /* a region or a one-sided operation has existed */
	bool hmem;                             /* it has FI_HMEM */
	atomic_bool gpu_used;                  /* a region on a GPU has existed */
	pthread_mutex_t lock;                  /* guards the lists */
	LIST_HEAD(, sl_fi_endpoint) endpoints; /* the enabled ones */
	LIST_HEAD(, sl_fi_region) regions;
};

/* Fills a slot with a function that serves several tables. */
#define SL_FI_SLOT(table, slot, function) \
	.slot = (__typeof__(((struct table *)0)->slot))(void (*)(void))(function)

/* Most of libfabric's wrappers call through without a check, so no slot of a table stays NULL. */
ssize_t sl_fi_unsupported(void);
#define SL_FI_UNSUPPORTED(table, slot) SL_FI_SLOT(table, slot, sl_fi_unsupported)

#define SL_FI_OBJECT_OPS(close_function, bind_function, control_function)               \
	{                                                                               \
		.size = sizeof(struct fi_ops), .close = (close_function),               \
		SL_FI_SLOT(fi_ops, bind, bind_function),                                \
		SL_FI_SLOT(fi_ops, control, control_function),                          \
		SL_FI_UNSUPPORTED(fi_ops, ops_open), SL_FI_UNSUPPORTED(fi_ops, ops_set) \
	}

/* Prints why a call is refused, and returns `error`. */
#define sl_fi_refuse(error, ...) (sluice_log(SLUICE_LOG_ERROR, __VA_ARGS__), (error))
const char *sl_fi_strerror(void *queue, int error, const void *data, char *buffer, size_t length);

/* Waiting. Deadlines are nanoseconds of the monotonic clock; a negative timeout has no end. */
uint64_t sl_fi_deadline(int timeout_ms);
/* Rounds up. Returns 0 once the deadline has passed, and -1 if there is none. */
int sl_fi_milliseconds_left(uint64_t deadline);
/* Waits for `fd` to be readable, and returns whether it is. */
bool sl_fi_poll(int fd, int timeout_ms);
/* Answers fi_control() for an object that waits on `fd`, which is negative if it cannot. */
int sl_fi_wait_control(int fd, int command, void *argument);

int sl_fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
                  const struct fi_info *hints, struct fi_info **result);
/* Adds to `caps` the directions that it implies by naming none. */
uint64_t sl_fi_complete_caps(uint64_t caps);

int sl_fi_domain_open(struct fid_fabric *fabric_fid, struct fi_info *info,
                      struct fid_domain **result, void *context);
int sl_fi_eq_open(struct fid_fabric *fabric_fid, struct fi_eq_attr *attr, struct fid_eq **result,
                  void *context);
int sl_fi_eq_trywait(struct fid *fid);
int sl_fi_av_open(struct fid_domain *domain_fid, struct fi_av_attr *attr, struct fid_av **result,
                  void *context);
int sl_fi_counter_open(struct fid_domain *domain_fid, struct fi_cntr_attr *attr,
                       struct fid_cntr **result, void *context);
int sl_fi_endpoint_open(struct fid_domain *domain_fid, struct fi_info *info, struct fid_ep **result,
                        void *context);
/* Sets `gpu_used`, and has the domain's endpoints ask about each buffer from now on. */
void sl_fi_admit_gpu(struct sl_fi_domain *domain);
int sl_fi_query_atomic(struct fid_domain *domain_fid, enum fi_datatype type, enum fi_op op,
                       struct fi_atomic_attr *attr, uint64_t flags);

#endif
