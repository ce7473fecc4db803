#include "totals.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../common/tool.h"

enum {
	MAX_NESTING = 8
};

static struct sl_total *find(const struct sl_totals *totals, const char *name)
{
	for (size_t i = 0; i < totals->count; i++)
		if (!strcmp(totals->items[i].name, name))
			return &totals->items[i];
	return NULL;
}

static void add(struct sl_totals *totals, const char *name, double value)
{
	struct sl_total *total = find(totals, name);

	if (total) {
		total->sum += value;
		return;
	}
	totals->items = sl_must(reallocarray(totals->items, totals->count + 1, sizeof(*total)));
	totals->items[totals->count++] = (struct sl_total){ sl_format("%s", name), value };
}

static bool take(char **text, char expected)
{
	*text += strspn(*text, " \t\r\n");
	if (**text != expected)
		return false;
	++*text;
	return true;
}

/* Ends the string in place and returns it, escapes and all; NULL if no string is next. */
static const char *take_string(char **text)
{
	char *start, *end;

	if (!take(text, '"'))
		return NULL;
	for (start = end = *text; *end != '"'; end += *end == '\\' && end[1] ? 2 : 1)
		if (!*end)
			return NULL;
	*end = '\0';
	*text = end + 1;
	return start;
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_NESTING */
static bool take_value(struct sl_totals *totals, char **text, const char *name, int depth)
{
	char *start;
	double number;

	if (depth < MAX_NESTING && take(text, '{')) {
		if (take(text, '}'))
			return true;
		do {
			const char *key = take_string(text);
			char *member;
			bool taken;

			if (!key || !take(text, ':'))
				return false;
			member = sl_format("%s%s%s", name, depth ? "." : "", key);
			taken = take_value(totals, text, member, depth + 1);
			free(member);
			if (!taken)
				return false;
		} while (take(text, ','));
		return take(text, '}');
	}
	if (!depth)
		return false;
	if (take_string(text))
		return true;
	start = *text;
	number = strtod(start, text);
	add(totals, name, number);
	return *text != start;
}

bool sl_totals_add_file(struct sl_totals *totals, const char *path)
{
	struct sl_totals own = { 0 };
	FILE *file = fopen(path, "re");
	char *contents = NULL;
	size_t size = 0;
	bool whole = false;

	if (!file)
		return false;
	if (getdelim(&contents, &size, '\0', file) > 0) {
		char *text = contents;

		whole = take_value(&own, &text, "", 0);
	}
	for (size_t i = 0; whole && i < own.count; i++)
		add(totals, own.items[i].name, own.items[i].sum);
	totals->files += whole;
	sl_totals_free(&own);
	free(contents);
	fclose(file);
	return whole;
}

double sl_totals_get(const struct sl_totals *totals, const char *name)
{
	const struct sl_total *total = find(totals, name);

	return total ? total->sum : 0;
}

void sl_totals_free(struct sl_totals *totals)
{
	for (size_t i = 0; i < totals->count; i++)
		free(totals->items[i].name);
	free(totals->items);
}
