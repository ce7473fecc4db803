/* forward.h: makes each launcher hand the settings and the knobs to the ranks of other nodes. */
#ifndef SL_TOOLS_FORWARD_H
#define SL_TOOLS_FORWARD_H

#include "settings.h"

/* Comes after every other setting, since it may list their values. */
void sl_forward_settings(const struct sl_launch *launch);
/* Whether the environment shows that an earlier sluice-run has done that. */
bool sl_was_forwarded(void);
/* Takes the values in a site's mca_base_env_list as inherited, since they would outrank ours. */
void sl_inherit_listed(const struct sl_launch *launch);

#endif
