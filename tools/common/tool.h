/* tool.h: how every Sluice tool gives up. Unlike the library, a tool may exit. */
#ifndef SL_TOOLS_TOOL_H
#define SL_TOOLS_TOOL_H

#include <stdnoreturn.h>

#define SL_LENGTH(array) (sizeof(array) / sizeof(*(array)))

/* Each tool defines these two. */
extern const char sl_tool_name[];
extern const char sl_tool_usage[];

/* Prints the message as one line on standard error, after the tool's name. */
void sl_say(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Prints the message and exits with status 1. */
noreturn void sl_die(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Prints the message and the usage, and exits with status 2. */
noreturn void sl_usage_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Handles what getopt_long() returns for -h, -V, a missing argument (':') and an unknown option. */
noreturn void sl_common_option(int option, char *const argv[]);

/* Reads the argument of @option as a number from 1 to @most, or ends with the usage. */
long sl_parse_count(const char *option, const char *text, long most);

/* Returns @allocation, unless it is NULL. */
void *sl_must(void *allocation) __attribute__((returns_nonnull));

/* Returns a new string, which the caller frees. */
char *sl_format(const char *format, ...) __attribute__((format(printf, 1, 2)))
__attribute__((returns_nonnull));

#endif
