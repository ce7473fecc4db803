/* fake_adapter.h: a registration cache over a stand-in for the verbs device.
 *
 * A registration remembers the first word of its memory, as a real one holds on to its pages. A
 * test that writes a new word after each change of pages can therefore tell a stale one.
 */
#ifndef SL_TESTS_FAKE_ADAPTER_H
#define SL_TESTS_FAKE_ADAPTER_H

#include "unit.h"

#include <stdatomic.h>

#include "memory/calls.h"
#include "memory/regcache.h"

struct fake_adapter {
	struct sl_domain domain;
	_Atomic size_t regions, bytes; /* registered now */
	size_t most_bytes;             /* beyond this, -ENOMEM */
	int error;                     /* not 0: every registration fails with it */
	_Atomic unsigned last_access;  /* of the newest registration */
	enum sl_atomicity atomicity;
	bool on_demand;
};

extern struct fake_adapter adapter;
extern struct unit_env unit;
extern struct sl_regcache *cache;
extern size_t page;

/* Says why if not. */
bool kernel_can_watch(void);
/* With `watched`, the cache runs on the real kernel and its monitor. */
void open_cache(bool watched, const char *const *settings);
/* Fails if a registration is left. */
void close_cache(void);

/* Private anonymous pages, between two inaccessible ones that keep other mappings from merging. */
char *map_pages(size_t count);
void unmap_pages(char *start, size_t count);

/* Pins and releases a range, and returns whether that was a hit. */
bool hits(const void *start, size_t length, unsigned access);
uint32_t word_at_registration(const struct sl_pin *pin);

#endif
