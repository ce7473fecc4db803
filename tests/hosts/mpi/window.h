/* window.h: a window whose layout, and whose checked accesses, several scenarios share. */
#ifndef WINDOW_H
#define WINDOW_H

#include "checked.h"

enum window_kind {
	WINDOW_CREATED,
	WINDOW_ALLOCATED,
	WINDOW_DYNAMIC
};

struct window_memory {
	int64_t counter;
	int64_t word;
	int32_t narrow[2];
	char data[MIB];
};

struct window {
	MPI_Win win;
	enum window_kind kind;
	struct window_memory *memory;
	MPI_Aint *bases; /* the displacement of each rank's memory */
};

#define WINDOW_AT(window, target, member) \
	((window)->bases[target] + (MPI_Aint)offsetof(struct window_memory, member))

/* Both are collective. The memory starts as zeros. */
struct window window_open(enum window_kind kind);
void window_close(struct window *window);

/* These need a passive epoch, and are complete when they return. */
void window_put_and_get(const struct window *window, int target, size_t len, uint64_t seed);
int64_t window_increment(const struct window *window, int target);

#endif
