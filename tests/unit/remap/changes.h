/* changes.h: the ways in which a program changes the pages behind a buffer of LENGTH bytes. */
#ifndef SL_TESTS_REMAP_CHANGES_H
#define SL_TESTS_REMAP_CHANGES_H

#include "pair.h"

struct change {
	const char *name;
	void *(*allocate)(void);
	/* Returns the buffer, which only malloc may have moved. With `raw`, the C library is
	 * bypassed. */
	void *(*apply)(void *buffer, bool raw);
	bool has_raw_form;
};

/* Up to one without a name. */
extern const struct change changes[];
extern const struct change guard_change;
bool has_guards(void);
/* Needs six free huge pages of 2 MiB. */
extern const struct change huge_page_change;

/* At an address that nothing has used before. */
void *map_buffer(void);

#endif
