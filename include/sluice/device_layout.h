/* device_layout.h: what a heap's kernels and its host thread share. No part of the interface.
 *
 * Programs have this compiled in, so a change needs a new symbol version of sluice_heap_open().
 */
#ifndef SLUICE_DEVICE_LAYOUT_H
#define SLUICE_DEVICE_LAYOUT_H

#include <errno.h>
#include <stdbool.h>

#ifdef SLUICE_DEVICE_CALL
#define SL_KERNEL_SHARED SLUICE_DEVICE_CALL
#else
#define SL_KERNEL_SHARED static inline
#endif

#define SL_KERNEL_SLOTS 1024
/* A team's signals follow the program's: one for each stage of its barrier, and last a count of
 * the barriers that this rank has entered. */
#define SL_KERNEL_TEAM_SIGNALS 32

enum sl_kernel_kind {
	SL_KERNEL_PUT = 1,
	SL_KERNEL_PUT_SIGNAL,
	SL_KERNEL_BARRIER_SIGNAL,
	SL_KERNEL_GET,
	SL_KERNEL_ADD,
	SL_KERNEL_FENCE
};

enum sl_kernel_fault {
	SL_KERNEL_BAD_RANK = 1,
	SL_KERNEL_BAD_RANGE,
	SL_KERNEL_BAD_ALIGNMENT,
	SL_KERNEL_BAD_SIGNAL,
	SL_KERNEL_BAD_TEAM,
	SL_KERNEL_TIMED_OUT,
	SL_KERNEL_ABORTED,
	SL_KERNEL_GARBLED
};

struct sl_kernel_operation {
	uint32_t kind, rank;
	uint64_t remote, local, length; /* offsets in the two heaps, and bytes */
	uint64_t amount;
	uint32_t signal;
};

/* Tickets count from 1. The holder of one fills the slot `ticket % SL_KERNEL_SLOTS` once the ticket
 * a lap before is done, and stores its own last. */
struct __attribute__((aligned(64))) sl_kernel_slot {
	struct sl_kernel_operation operation;
	uint64_t ticket;
};

/* In pinned host memory. No word is added to by both sides, since a GPU's atomics and a CPU's are
 * not atomic with each other. */
struct sl_kernel_ring {
	uint64_t done;  /* the host's: every ticket up to this one has taken effect */
	uint64_t error; /* the host's: a positive errno, for good */
	uint64_t clock; /* the host's: milliseconds */
	uint64_t fault __attribute__((aligned(64))); /* an sl_kernel_fault, only ever stored */
	struct sl_kernel_slot slots[SL_KERNEL_SLOTS];
};

struct sl_kernel_peer {
	char *heap;        /* NULL unless our stores reach it */
	uint64_t *signals; /* NULL unless our atomics do too */
};

struct sl_kernel_shape {
	uint64_t length;
	uint32_t ranks, signals;
};

/* A signal is the sum of two words that only grow: one that GPUs add to, and one for the host. */
struct sluice_device {
	struct sl_kernel_shape shape;
	uint32_t rank, timeout_ms;
	struct sl_kernel_peer own;
	const struct sl_kernel_peer *peers;
	struct sl_kernel_ring *ring;
	const uint64_t *host_signals; /* NULL if every rank's atomics reach every other */
	uint64_t tickets __attribute__((aligned(128)));
};

SL_KERNEL_SHARED int sl_kernel_errno(uint64_t fault)
{
	return !fault                         ? 0
	       : fault == SL_KERNEL_BAD_RANGE ? -ERANGE
	       : fault == SL_KERNEL_TIMED_OUT ? -ETIMEDOUT
	       : fault == SL_KERNEL_ABORTED   ? -ECANCELED
	       : fault >= SL_KERNEL_GARBLED   ? -EPROTO
	                                      : -EINVAL;
}

SL_KERNEL_SHARED bool sl_kernel_within(uint64_t offset, uint64_t length, uint64_t limit)
{
	return length <= limit && offset <= limit - length;
}

SL_KERNEL_SHARED uint32_t sl_kernel_all_signals(const struct sl_kernel_shape *shape)
{
	return shape->signals + SLUICE_TEAMS * SL_KERNEL_TEAM_SIGNALS;
}

/* Returns 0 or a fault. A kernel asks before it acts, and the host again: the ring is memory that
 * any stray store may hit. */
SL_KERNEL_SHARED int sl_kernel_check(const struct sl_kernel_shape *shape,
                                     const struct sl_kernel_operation *operation)
{
	const uint32_t kind = operation->kind;

	if (kind < SL_KERNEL_PUT || kind > SL_KERNEL_FENCE)
		return SL_KERNEL_GARBLED;
	if (operation->rank >= shape->ranks)
		return SL_KERNEL_BAD_RANK;
	if (!sl_kernel_within(operation->remote, kind == SL_KERNEL_ADD ? 8 : operation->length,
	                      shape->length) ||
	    !sl_kernel_within(operation->local, operation->length, shape->length))
		return SL_KERNEL_BAD_RANGE;
	if (kind == SL_KERNEL_ADD)
		return operation->remote % 8 ? SL_KERNEL_BAD_ALIGNMENT : 0;
	if (operation->amount > UINT32_MAX)
		return SL_KERNEL_GARBLED;
	if (kind == SL_KERNEL_PUT_SIGNAL && operation->signal >= shape->signals)
		return SL_KERNEL_BAD_SIGNAL;
	return operation->signal < sl_kernel_all_signals(shape) ? 0 : SL_KERNEL_BAD_SIGNAL;
}

#endif
