/* vendor.h: what the loader needs to know of a vendor's library. */
#ifndef SL_GPU_VENDOR_H
#define SL_GPU_VENDOR_H

#include "gpu/driver.h"

/* Pointer attributes, which both vendors number alike. */
enum {
	SL_POINTER_CONTEXT = 1,
	SL_POINTER_TYPE = 2,
	SL_POINTER_SYNC_MEMOPS = 6,
	SL_POINTER_ID = 7,
	SL_POINTER_MANAGED = 8,
	SL_POINTER_DEVICE = 9,
	SL_POINTER_BASE = 11,
	SL_POINTER_SIZE = 12,
};

struct sl_gpu_symbol {
	const char *name;
	void *slot; /* a pointer to a function */
	bool optional;
};

struct sl_gpu_vendor {
	const char *libraries[5];            /* up to a NULL */
	const struct sl_gpu_symbol *symbols; /* up to one without a name */
	const struct sl_gpu_driver *driver;
};

extern const struct sl_gpu_vendor sl_cuda, sl_hip;

#endif
