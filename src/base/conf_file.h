/* conf_file.h: where the files of settings lie, and how their lines are written. */
#ifndef SL_BASE_CONF_FILE_H
#define SL_BASE_CONF_FILE_H

#include <limits.h>

#include "base/env.h"
#include "base/text.h"

/* Names the user's file. It is no knob, since no file can hold it. */
#define SL_CONFIG_VARIABLE "SLUICE_CONFIG"

struct sl_conf_file {
	char path[PATH_MAX]; /* empty if there is no place to look */
	bool required;
};

/* The installation's, also after its prefix has been moved. */
void sl_conf_site_path(char *path, size_t size);
/* For SL_FROM_SITE and SL_FROM_USER. */
struct sl_conf_file sl_conf_file(const struct sl_env *env, enum sl_config_source source);

/* Takes one setting, whose name starts with SLUICE_. Returns whether its value is valid. */
typedef bool sl_conf_taker(void *argument, unsigned line, struct sl_text name,
                           struct sl_text value);
/* Logs each fault, by file and line. Returns whether there was none. */
bool sl_conf_read(const struct sl_env *env, const struct sl_conf_file *file, sl_conf_taker *take,
                  void *argument);

#endif
