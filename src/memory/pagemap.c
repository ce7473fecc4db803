/* pagemap.c: asks /proc/self/pagemap. */
#include "memory/pagemap.h"

#include <sys/ioctl.h>

/* PAGEMAP_SCAN of Linux 6.7, which the headers at hand may not know. */
struct scan {
	uint64_t size, flags, start, end, walk_end;
	uint64_t runs, most_runs, most_pages;
	uint64_t inverted, all_of, any_of, reported;
};

struct run {
	uint64_t start, end, kinds;
};

#define SCAN _IOWR('f', 16, struct scan)
enum {
	WATCHED = 1,
	WRITTEN = 2,
	PRESENT = 8,
};

/* Looks for the protected pages, since a search for the others passes over missing page tables. */
bool sl_pagemap_protected(int pagemap, struct sl_extent pages)
{
	struct run first = { 0 };
	struct scan scan = { .size = sizeof(scan),
		             .start = pages.start,
		             .end = pages.end,
		             .runs = (uintptr_t)&first,
		             .most_runs = 1,
		             .inverted = WRITTEN,
		             .all_of = WATCHED | WRITTEN | PRESENT,
		             .reported = PRESENT };

	return ioctl(pagemap, SCAN, &scan) == 1 && first.start == pages.start &&
	       first.end == pages.end;
}
