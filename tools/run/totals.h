/* totals.h: the sum of the SLUICE_STATS files of a job, counter by counter. */
#ifndef SL_TOOLS_TOTALS_H
#define SL_TOOLS_TOTALS_H

#include <stdbool.h>
#include <stddef.h>

/* A member of a nested object is named "outer.inner", as in "bytes_sent.shm". */
struct sl_total {
	char *name;
	double sum;
};

struct sl_totals {
	struct sl_total *items;
	size_t count;
	unsigned files;
};

/* Adds one file. If it is unreadable or cut short, adds nothing and returns false. */
bool sl_totals_add_file(struct sl_totals *totals, const char *path);

/* Zero for a counter that no file had. */
double sl_totals_get(const struct sl_totals *totals, const char *name);

void sl_totals_free(struct sl_totals *totals);

#endif
