/* stand-in.h: a libcuda.so.1 for machines without a GPU, and stricter than the real one.
 *
 * A device address faults when the CPU touches it. A copy lands only when it is waited for. An
 * address is used again as soon as it is free, and a peer's mapping keeps the old bytes.
 *
 * STAND_IN_FAIL=NAME  makes every call of that name fail.
 * STAND_IN_PEERMEM=1  lets an adapter register device addresses, and so the CPU touch them.
 */
#ifndef TESTS_GPU_STAND_IN_H
#define TESTS_GPU_STAND_IN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define DEVICES 2

enum {
	INVALID_VALUE = 1,
	OUT_OF_MEMORY = 2,
	NOT_INITIALIZED = 3,
	INVALID_DEVICE = 101,
	INVALID_CONTEXT = 201,
	ALREADY_MAPPED = 208,
	INVALID_HANDLE = 400,
	NOT_READY = 600,
	CONTEXT_IS_DESTROYED = 709,
	ALREADY_REGISTERED = 712,
	NOT_REGISTERED = 713,
	NOT_SUPPORTED = 801,
	CAPTURE_INVALIDATED = 901,
	UNKNOWN = 999,
};

struct context {
	int device;
	uint64_t id; /* 0 until it is retained, and after a reset */
};

enum need {
	NOTHING,
	STARTED,
	CONTEXT,
	/* Or'ed in for a call that only the tests make, which is never made to fail. */
	SURE = 4,
};

/* Takes the library's lock, which end() gives back. */
int begin(const char *name, unsigned needs);
void end(const int *refusal);

#define CALL(needs)                                                               \
	const int refusal __attribute__((cleanup(end))) = begin(__func__, needs); \
	if (refusal)                                                              \
	return refusal

struct context *current(void);
/* Where the CPU finds a range: NULL if it leaves its allocation. */
void *bytes_of(const void *pointer, size_t length, bool *pageable);
/* Lands the copies that wait. */
void drain_streams(void);
void free_memory_of(const struct context *context);
/* Streams, events, mappings and pinned ranges that exist. */
extern int objects;

#endif
