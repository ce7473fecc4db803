/* kernels.h: kernels that check the calls of sluice_device.h, on CPU threads or on a GPU. */
#ifndef SL_TESTS_KERNELS_H
#define SL_TESTS_KERNELS_H

#include <sluice_device.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HEAP_LENGTH ((size_t)16 << 20)
#define HEAP_SIGNALS 64
#define BLOCKS 2

enum kernel {
	THREAD_TRANSFERS,
	BLOCK_TRANSFERS,
	FLOOD,
	FENCE,
	QUIET,
	ADDS,
	TEAMS,
	PING_PONG, /* `argument` round trips */
	COUNT_TICKETS,
	/* These end with an error. */
	WAIT_FOR_NOBODY,
	BARRIER_OF_ALL,
	FILL_THE_RING, /* with puts to the rank in `argument` */
	MISUSE         /* `argument` chooses which */
};

enum misuse {
	NO_SUCH_RANK,
	TARGET_OUTSIDE,
	SOURCE_OUTSIDE,
	LENGTH_WRAPS,
	MISALIGNED_WORD,
	NO_SUCH_SIGNAL,
	WAIT_FOR_NO_SUCH_SIGNAL,
	TEAM_WITHOUT_US,
	TEAM_TOO_LARGE,
	NO_SUCH_TEAM,
	MISUSES
};

/* At the start of the heap. */
struct outcome {
	uint64_t failed_line;
	uint64_t error;   /* positive; every thread got the same */
	uint64_t tickets; /* the operations that went through the ring */
};

struct task {
	sluice_device *device;
	char *heap;
	enum kernel kernel;
	uint32_t argument;
};

/* Returns once the kernel has ended. */
struct outcome launch(struct task task);

#ifdef __cplusplus
}
#endif

#endif
