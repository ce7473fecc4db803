/* marks.h: reads userfaultfd's write protection, a mark that no new page inherits.
 *
 * The monitor sets the marks. The kernel clears a page's mark by itself when the program writes to
 * it, so a missing mark means that the page was either replaced or written.
 */
#ifndef SL_MEMORY_MARKS_H
#define SL_MEMORY_MARKS_H

#include "memory/mappings.h"

/* Returns a descriptor, or -1. */
int sl_marks_open(void);
/* True if every page of the range is present and marked. */
bool sl_marks_intact(int marks, struct sl_extent pages);

#endif
