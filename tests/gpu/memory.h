/* memory.h: a test's own use of the driver: the stand-in, or a real one. Any failure aborts. */
#ifndef TESTS_GPU_MEMORY_H
#define TESTS_GPU_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum kind {
	HOST,
	PLAIN,
	MANAGED,
	VIRTUAL,
	POOLED,
	KINDS
};

/* Loads the library that GPU_LIBRARY names, or libcuda.so.1, and makes a GPU the thread's: this
 * one, counted round. */
void gpu_start(int device);
/* Frees all that the GPU has, and starts it again. */
void gpu_reset(void);
/* Of an empty graph, in the global mode. The end fails if a call in between has ruined it. */
void *gpu_begin_capture(void);
void gpu_end_capture(void *stream);
/* A call that only the stand-in has, or NULL. */
void *gpu_stand_in(const char *name);

/* Zeroed. */
uint8_t *gpu_alloc(enum kind kind, size_t size);
void gpu_free(enum kind kind, void *memory, size_t size);

/* These take any kind of memory, and are done on return. Seed 0 stands for zeros. */
void gpu_copy(void *to, const void *from, size_t length);
void gpu_fill(void *bytes, size_t length, uint64_t seed);
bool gpu_filled(const void *bytes, size_t length, uint64_t seed);

#endif
