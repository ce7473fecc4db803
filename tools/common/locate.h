/* locate.h: finds the hosts' modules that belong to the running tool. */
#ifndef SL_TOOLS_LOCATE_H
#define SL_TOOLS_LOCATE_H

#include <limits.h>
#include <stdbool.h>

#define SL_PROVIDER_FILE "libsluice-fi.so"

struct sl_module {
	const char *file;
	const char *volatile installed_dir; /* as configured; locate.c says why it is volatile */
	const char *build_dir;              /* from the top of the build tree */
};

extern const struct sl_module sl_provider, sl_components;

/* True if the module is in @dir, whose absolute name is then in @found. */
bool sl_module_in(const struct sl_module *module, const char *dir, char found[PATH_MAX]);

/* On failure @found names the folder in which an installation would have it. */
bool sl_locate(const struct sl_module *module, char found[PATH_MAX]);

/* Finds the file that a shell would run for @name, and follows its links. */
bool sl_find_program(const char *name, char found[PATH_MAX]);

#endif
