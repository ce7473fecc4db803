/* pair.h: two endpoints in one process, between which a test moves checked bytes. */
#ifndef SL_TESTS_REMAP_PAIR_H
#define SL_TESTS_REMAP_PAIR_H

#include <sluice.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define LENGTH ((size_t)256 * 1024)

#define REQUIRE(condition)                                                             \
	do {                                                                           \
		if (!(condition)) {                                                    \
			printf("%s:%d: not so: %s\n", __FILE__, __LINE__, #condition); \
			exit(2);                                                       \
		}                                                                      \
	} while (0)

enum side {
	SENDER,
	RECEIVER
};

struct pair {
	sluice_endpoint *endpoints[2];
	sluice_peer receiver;
	uint64_t messages;
};

void pair_open(struct pair *pair, sluice_context *const contexts[2]);
void pair_close(struct pair *pair);
/* The sum over both endpoints. */
uint64_t pair_statistic(const struct pair *pair, const char *name);

/* Moves LENGTH bytes, and returns whether the right ones arrived. */
bool pair_send(struct pair *pair, const void *from, void *to);
/* The same with bytes that no earlier message had. */
bool pair_send_new(struct pair *pair, void *const buffers[2]);

#endif
