/* choice.h: which of the machine's ports a context uses. */
#ifndef SL_DEVICE_VERBS_CHOICE_H
#define SL_DEVICE_VERBS_CHOICE_H

#include "device/verbs/adapter.h"
#include "device/verbs/survey.h"

/* Fills in the survey, and opens the chosen adapters and ports of `verbs`, which has none yet.
 * Fails as sl_verbs_open() does, and may then leave adapters for the caller to close. */
int sl_choose_ports(struct sl_verbs *verbs, struct sl_survey *survey, char *why, size_t why_size);

#endif
