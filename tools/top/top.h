/* top.h: sluice-top's view of some processes. It is the JSON of sluice-top(1), so that the views of
 * several nodes can be put together, and the text is made from it.
 */
#ifndef SL_TOP_TOP_H
#define SL_TOP_TOP_H

#include "../common/values.h"
#include "base/board.h"

/* Seconds after which a wait is no longer part of a job's ordinary flow. */
#define SL_TOP_PATIENCE 0.75

/* boards.c: adds each process of this node that the kernel lets us see, and counts those whose
 * boards are of another format. */
unsigned sl_find_processes(json_t *processes);

/* describe.c: adds a sound board to its process, which starts as an empty object. */
void sl_describe_board(json_t *process, const struct sl_board *board, bool stopped);

/* waits.c: tells each wait its peer's rank and state, and returns the cycles. */
json_t *sl_find_cycles(json_t *processes);

/* print.c */
void sl_print_view(json_t *view, FILE *file);

#endif
