#include "memory.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GRANULE ((size_t)2 << 20)
#define ON_DEVICE 1

static void *library;
static int own_device;

static void must(int error, const char *what)
{
	if (!error)
		return;
	fprintf(stderr, "the test's own %s failed with %d\n", what, error);
	abort();
}

static void *find(const char *name)
{
	void *call = dlsym(library, name);

	must(!call, name);
	return call;
}

/* Every argument is an integer or a pointer, and the unused ones are zeros. */
typedef int any_call(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);
#define FIVE(name, a, b, c, d, e, ...)                                                \
	must(((any_call *)find(name))((uintptr_t)(a), (uintptr_t)(b), (uintptr_t)(c), \
	                              (uintptr_t)(d), (uintptr_t)(e)),                \
	     name)
#define CU(...) FIVE(__VA_ARGS__, 0, 0, 0, 0, 0, 0)

void gpu_start(int device)
{
	const char *name = getenv("GPU_LIBRARY");
	void *context;
	int count;

	library = dlopen(name ? name : "libcuda.so.1", RTLD_NOW);
	must(!library, "dlopen");
	CU("cuInit");
	CU("cuDeviceGetCount", &count);
	own_device = device % count;
	CU("cuDevicePrimaryCtxRetain", &context, own_device);
	CU("cuCtxSetCurrent", context);
}

void gpu_reset(void)
{
	CU("cuDevicePrimaryCtxReset_v2", own_device);
	gpu_start(own_device);
}

void *gpu_begin_capture(void)
{
	void *stream;

	CU("cuStreamCreate", &stream, 1);
	CU("cuStreamBeginCapture_v2", stream);
	return stream;
}

void gpu_end_capture(void *stream)
{
	void *graph;

	CU("cuStreamEndCapture", stream, &graph);
}

void *gpu_stand_in(const char *name)
{
	return dlsym(library, name);
}

static size_t in_granules(size_t size)
{
	return (size + GRANULE - 1) / GRANULE * GRANULE;
}

static void *map_virtual(size_t size)
{
	/* As CUmemAllocationProp and CUmemAccessDesc: pinned, and open to reads and writes. */
	const int properties[8] = { 1, 0, ON_DEVICE, own_device },
		  access[] = { ON_DEVICE, own_device, 3 };
	uint64_t handle = 0;
	void *memory;

	CU("cuMemAddressReserve", &memory, size);
	CU("cuMemCreate", &handle, size, properties);
	CU("cuMemMap", memory, size, 0, handle);
	CU("cuMemSetAccess", memory, size, access, 1);
	CU("cuMemRelease", handle);
	return memory;
}

uint8_t *gpu_alloc(enum kind kind, size_t size)
{
	void *memory = NULL;

	if (kind == HOST)
		memory = malloc(size);
	else if (kind == PLAIN)
		CU("cuMemAlloc_v2", &memory, size);
	else if (kind == MANAGED)
		CU("cuMemAllocManaged", &memory, size, 1);
	else if (kind == VIRTUAL)
		memory = map_virtual(in_granules(size));
	else
		CU("cuMemAllocAsync", &memory, size);
	must(!memory, "allocation");
	gpu_fill(memory, size, 0);
	return memory;
}

void gpu_free(enum kind kind, void *memory, size_t size)
{
	if (kind == HOST) {
		free(memory);
	} else if (kind == VIRTUAL) {
		CU("cuMemUnmap", memory, in_granules(size));
		CU("cuMemAddressFree", memory, in_granules(size));
	} else {
		CU("cuMemFree_v2", memory);
	}
}

void gpu_copy(void *to, const void *from, size_t length)
{
	CU("cuMemcpy", to, from, length);
	CU("cuCtxSynchronize");
}

/* No two words are equal, so a piece in the wrong place shows. */
static uint64_t *pattern(size_t length, uint64_t seed)
{
	uint64_t *words = malloc(length + sizeof(*words));

	must(!words, "malloc");
	for (size_t i = 0; i <= length / sizeof(*words); i++)
		words[i] = seed ? (i + (seed << 32) + seed) * UINT64_C(0x9e3779b97f4a7c15) : 0;
	return words;
}

void gpu_fill(void *bytes, size_t length, uint64_t seed)
{
	uint64_t *words = pattern(length, seed);

	gpu_copy(bytes, words, length);
	free(words);
}

bool gpu_filled(const void *bytes, size_t length, uint64_t seed)
{
	uint64_t *words = pattern(length, seed), *found = pattern(length, 0);
	bool equal;

	gpu_copy(found, bytes, length);
	equal = !memcmp(words, found, length);
	free(words);
	free(found);
	return equal;
}
