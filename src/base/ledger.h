/* ledger.h: the process's statistics file, which SLUICE_STATS names.
 *
 * Endpoints add what they have counted as they go. A thread rewrites the file from time to time, so
 * that it outlives a process that is killed, and a slow file system holds no transfer up.
 */
#ifndef SL_BASE_LEDGER_H
#define SL_BASE_LEDGER_H

#include "base/totals.h"

/* For each endpoint with SLUICE_STATS. Both write the file, and warn if they cannot. */
void sl_ledger_open(const struct sl_env *env, uint64_t endpoint);
void sl_ledger_close(void);

/* Between these two the totals are the caller's to add to. */
struct sl_totals *sl_ledger_lock(void);
void sl_ledger_unlock(bool changed);

#endif
