/* onesided.h: what the tests of one-sided operations share. */
#ifndef SL_TESTS_ONESIDED_H
#define SL_TESTS_ONESIDED_H

#include "job.h"

#define REMOTE (SLUICE_REMOTE_READ | SLUICE_REMOTE_WRITE)

/* A case's argument: where its windows' memory comes from. */
enum {
	REGISTERED,
	ALLOCATED,
	LOCKED /* with either */
};

#define CASE_ON(suffix, function, memory, ...)                                                 \
	{                                                                                      \
		.name = #function suffix, .run = (function), .argument = (memory), __VA_ARGS__ \
	}

/* The quickest way to each kind of memory, and the way by messages that a CRC forces. */
#define ON_EVERY_WAY(function, ...)                                                     \
	CASE_ON("/registered", function, REGISTERED, __VA_ARGS__),                      \
		CASE_ON("/allocated", function, ALLOCATED, __VA_ARGS__),                \
		CASE_ON("/messages", function, REGISTERED, .settings = "SLUICE_CRC=on", \
	                __VA_ARGS__)

/* A zeroed region of one rank, as every rank knows it. */
struct window {
	sluice_endpoint *endpoint;
	sluice_peer peer;
	uint64_t address, key;
	/* At its owner only. */
	sluice_region *region;
	uint8_t *bytes;
	void *to_free;
};

/* Both are collective. */
struct window window_open(struct rank *rank, int owner, size_t length, uint32_t access);
void window_close(struct rank *rank, struct window *window);

/* These wait for the completion, and return its status. */
int window_put(const struct window *window, uint64_t offset, const void *bytes, size_t length);
int window_get(const struct window *window, uint64_t offset, void *bytes, size_t length);
/* `atomic` needs no size or key, and its address is an offset. */
int window_atomic(const struct window *window, struct sluice_atomic atomic);
int window_add(const struct window *window, uint64_t offset, uint64_t amount, uint64_t *old);

/* The same without waiting; returns what the call does. */
int window_post_atomic(const struct window *window, struct sluice_atomic atomic, uint32_t flags,
                       void *context);

#endif
