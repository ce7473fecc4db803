#include "tool.h"

#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static __attribute__((format(printf, 1, 0))) void complain(const char *format, va_list args)
{
	fflush(stdout);
	fprintf(stderr, "%s: ", sl_tool_name);
	vfprintf(stderr, format, args);
	fputc('\n', stderr);
}

void sl_say(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	complain(format, args);
	va_end(args);
}

void sl_die(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	complain(format, args);
	va_end(args);
	exit(1);
}

void sl_usage_error(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	complain(format, args);
	va_end(args);
	fputs(sl_tool_usage, stderr);
	exit(2);
}

void sl_common_option(int option, char *const argv[])
{
	const char *word = argv[optind - 1];

	switch (option) {
	case 'h':
		fputs(sl_tool_usage, stdout);
		exit(0);
	case 'V':
		printf("%s %s\n", sl_tool_name, PACKAGE_VERSION);
		exit(0);
	case ':':
		sl_usage_error("%s needs an argument", word);
	default:
		if (optopt && strncmp(word, "--", 2) != 0)
			sl_usage_error("unknown option -%c", optopt);
		sl_usage_error("unknown option %s", word);
	}
}

void *sl_must(void *allocation)
{
	if (!allocation)
		sl_die("out of memory");
	return allocation;
}

char *sl_format(const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	if (vasprintf(&text, format, args) < 0)
		text = NULL;
	va_end(args);
	return sl_must(text);
}

long sl_parse_count(const char *option, const char *text, long most)
{
	char *end;
	const long number = strtol(text, &end, 10);

	if (*end || number < 1 || number > most)
		sl_usage_error("%s takes a number from 1 to %ld, not '%s'", option, most, text);
	return number;
}
