/* scale.h: a thousand ranks in one pattern, and what their peers cost in memory. */
#ifndef SIM_SCALE_H
#define SIM_SCALE_H

#include "base/compiler.h"

/* Returns false for an unknown pattern or too many ranks; 0 ranks are the pattern's usual number.
 */
bool sim_run_scale(const char *pattern, uint64_t ranks, bool starved, uint64_t seed);

#endif
