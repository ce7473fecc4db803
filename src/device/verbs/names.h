/* names.h: which ports and GIDs the names in SLUICE_DEVICES stand for. */
#ifndef SL_DEVICE_VERBS_NAMES_H
#define SL_DEVICE_VERBS_NAMES_H

#include "base/env.h"

/* A bit for each of the list's names that is the adapter's, or that of an interface on its port. A
 * `port` of 0 stands for any. */
uint32_t sl_names_of_port(const struct sl_env *env, const struct sl_device_list *list,
                          const char *device, unsigned port);
/* A bit for each of the port's first GIDs whose interface is named. A VLAN has GIDs of its own. */
uint64_t sl_named_gids(const struct sl_env *env, const char *device, unsigned port);

/* Gives the first line of a file in sysfs, or an empty one. */
#define SL_SETTING_SIZE 64
SL_PRINTF(3)
void sl_read_setting(const struct sl_env *env, char text[SL_SETTING_SIZE], const char *format, ...);

#endif
