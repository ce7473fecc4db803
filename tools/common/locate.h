/* locate.h: finds the libfabric provider that belongs to the running tool. */
#ifndef SL_TOOLS_LOCATE_H
#define SL_TOOLS_LOCATE_H

#include <limits.h>
#include <stdbool.h>

#define SL_PROVIDER_FILE "libsluice-fi.so"

/* True if the provider is in @dir, whose absolute name is then in @found. */
bool sl_provider_in(const char *dir, char found[PATH_MAX]);

/* On failure @found names the folder in which an installation would have it. */
bool sl_locate_provider(char found[PATH_MAX]);

#endif
