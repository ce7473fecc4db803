#include "json.h"

#include <stdio.h>

static int depth;
static bool first_member = true;

/* The length of the well-formed multi-byte character at @at, or 0. */
static int utf8_length(const unsigned char *at)
{
	static const unsigned least[] = { 0, 0, 0x80, 0x800, 0x10000 };
	const int length = *at >= 0xf8   ? 0
	                   : *at >= 0xf0 ? 4
	                   : *at >= 0xe0 ? 3
	                   : *at >= 0xc0 ? 2
	                                 : 0;
	unsigned code = *at & 0x7fU >> length;

	for (int i = 1; i < length; i++) {
		if ((at[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (at[i] & 0x3f);
	}
	if (code < least[length] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
		return 0;
	return length;
}

static void quote(const char *text)
{
	putchar('"');
	for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
		const int length = *at < 0x80 ? 1 : utf8_length(at);

		if (*at == '"' || *at == '\\')
			printf("\\%c", *at);
		else if (*at < ' ' || !length)
			printf("\\u%04x", length ? *at : 0xfffd);
		else
			at += fwrite(at, (size_t)length, 1, stdout) ? length - 1 : 0;
	}
	putchar('"');
}

static void begin_member(const char *name)
{
	if (depth)
		printf("%s\n%*s", first_member ? "" : ",", 2 * depth, "");
	first_member = false;
	if (name) {
		quote(name);
		fputs(": ", stdout);
	}
}

void sl_json_open(const char *name, char bracket)
{
	begin_member(name);
	putchar(bracket);
	depth++;
	first_member = true;
}

void sl_json_close(char bracket)
{
	depth--;
	if (!first_member)
		printf("\n%*s", 2 * depth, "");
	printf("%c%s", bracket, depth ? "" : "\n");
	first_member = false;
}

void sl_json_string(const char *name, const char *text)
{
	begin_member(name);
	if (text)
		quote(text);
	else
		fputs("null", stdout);
}

void sl_json_number(const char *name, long number)
{
	begin_member(name);
	if (number >= 0)
		printf("%ld", number);
	else
		fputs("null", stdout);
}

void sl_json_bool(const char *name, bool value)
{
	begin_member(name);
	fputs(value ? "true" : "false", stdout);
}
