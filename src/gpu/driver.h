/* driver.h: CUDA or HIP behind one table, which is loaded at first need. Thread-safe.
 *
 * Calls return 0 or the vendor's error, which explain() names. Those below `enter` need it first.
 */
#ifndef SL_GPU_DRIVER_H
#define SL_GPU_DRIVER_H

#include "base/env.h"

/* Both vendors give these the same numbers. */
enum {
	SL_GPU_INVALID = 1,
	SL_GPU_OUT_OF_MEMORY = 2,
	SL_GPU_ALREADY_MAPPED = 208,
	SL_GPU_NOT_READY = 600,
	SL_GPU_UNSUPPORTED = 801,

	SL_GPU_STREAM_NON_BLOCKING = 1,
	SL_GPU_EVENT_UNTIMED = 2,
	SL_GPU_HOST_PORTABLE = 1,
	SL_GPU_HOST_MAPPED = 2,
	SL_GPU_IPC_PEER_ACCESS = 1,
};

enum sl_gpu_kind {
	SL_GPU_HOST,
	SL_GPU_PLAIN,  /* may be shown to a peer or an adapter */
	SL_GPU_OPAQUE, /* managed, virtual or pooled: only the driver's copies reach it */
};

/* Where a thread must be to use some memory. */
struct sl_gpu_place {
	void *context; /* NULL under HIP */
	int device;
};

/* The allocation that holds a pointer. */
struct sl_gpu_memory {
	struct sl_gpu_place place;
	uintptr_t base;
	size_t size;
	uint64_t id; /* no other allocation of this process has had it */
	enum sl_gpu_kind kind;
};

struct sl_gpu_handle {
	char bytes[64];
};

struct sl_gpu_driver {
	const char *name; /* "CUDA" or "HIP" */
	const char *(*explain)(int error);
	/* Starts nothing: a process that has not started the driver has only host memory. From then
	 * on the program's synchronous copies to a plain allocation land before they return. */
	int (*classify)(const void *pointer, struct sl_gpu_memory *memory);
	/* Starts the driver, and counts the GPUs. */
	int (*count)(int *devices);
	/* The place of a device. With -1, that of the calling thread, or else of the first device.
	 */
	int (*place)(int device, struct sl_gpu_place *place);
	/* Differs after a reset, which frees the place's streams, events and mappings. */
	int (*generation)(struct sl_gpu_place place, uint64_t *generation);
	int (*bus_id)(char *text, int size, int device); /* "0000:3B:00.0" */
	/* Whether a device's atomics are atomic in another's memory. False if that one is hidden.
	 */
	bool (*has_atomics_on)(int device, const char *bus_id);

	/* Moves the calling thread. leave() takes `previous`, and moves it back. */
	int (*enter)(struct sl_gpu_place place, int *previous);
	void (*leave)(int previous);

	int (*alloc)(void **pointer, size_t size);
	/* Memory in which a running kernel sees what others write. */
	int (*alloc_coherent)(void **pointer, size_t size);
	int (*free)(void *pointer);
	int (*host_register)(void *start, size_t size, unsigned flags);
	int (*host_unregister)(void *start);
	int (*host_device_pointer)(void **pointer, void *host, unsigned zero);

	/* Between any two kinds of memory. It has landed once its stream has been waited for, or a
	 * later event has been found ready. Those two calls need no `enter`. */
	int (*copy)(void *to, const void *from, size_t length, void *stream);
	int (*stream_create)(void **stream, unsigned flags);
	int (*stream_wait)(void *stream);
	int (*stream_destroy)(void *stream);
	int (*event_create)(void **event, unsigned flags);
	int (*event_record)(void *event, void *stream);
	int (*event_query)(void *event);
	int (*event_destroy)(void *event);

	/* Of a whole plain allocation. A process cannot open its own. */
	int (*ipc_get)(struct sl_gpu_handle *handle, void *base);
	int (*ipc_open)(void **base, struct sl_gpu_handle handle, unsigned flags);
	int (*ipc_close)(void *base);

	/* A dmabuf of whole host pages, for the caller to close. They start at `offset` in it. */
	int (*export_dmabuf)(void *start, size_t size, int device, int *fd, uint64_t *offset);
	/* Shows running kernels what adapters have written, on a GPU that needs to be told. */
	int (*flush_remote_writes)(int device);
};

/* NULL if there is none. `why`, if not NULL, then gets the cause. */
const struct sl_gpu_driver *sl_gpu_driver(const struct sl_env *env, const char **why);

#endif
