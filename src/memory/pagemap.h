/* pagemap.h: finds pages that were replaced without an event, by their write protection.
 *
 * The monitor protects pages through userfaultfd, and no new page inherits that. A write by the
 * program lifts it too, so an unprotected page was either replaced or written.
 */
#ifndef SL_MEMORY_PAGEMAP_H
#define SL_MEMORY_PAGEMAP_H

#include "memory/mappings.h"

/* True if every page of the range is present and write-protected. `pagemap` is /proc/self/pagemap.
 */
bool sl_pagemap_protected(int pagemap, struct sl_extent pages);

#endif
