#include "environment.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "../common/tool.h"

const char *sl_inherited(const char *name)
{
	const char *value = getenv(name);

	return value ? value : "";
}

char *sl_take_item(const char **list, char separator)
{
	const char *start = *list;

	while (*start == separator)
		start++;
	*list = strchrnul(start, separator);
	return *start ? sl_format("%.*s", (int)(*list - start), start) : NULL;
}

bool sl_has_item(const char *list, const char *item, char separator)
{
	const size_t len = strlen(item);

	for (const char *at = list; len && (at = strstr(at, item)); at++)
		if ((at == list || at[-1] == separator || at[-1] == '^') &&
		    (!at[len] || at[len] == separator))
			return true;
	return false;
}

void sl_add_item(char **list, const char *item, char separator)
{
	char *longer;

	if (sl_has_item(*list, item, separator))
		return;
	if (!**list || !strcmp(*list, "^"))
		longer = sl_format("%s%s", *list, item);
	else
		longer = sl_format("%s%c%s", *list, separator, item);
	free(*list);
	*list = longer;
}

bool sl_admits(const char *selection, const char *items)
{
	bool all = true;

	for (char *item; *selection && (item = sl_take_item(&items, ',')); free(item))
		all &= sl_has_item(selection, item, ',') != (*selection == '^');
	return all;
}

/* Returns a new selection of the same kind, which does not name @items. */
static char *without(const char *selection, const char *items)
{
	const bool excludes = *selection == '^';
	char *rest = sl_format("%s", excludes ? "^" : "");

	selection += excludes;
	for (char *item; (item = sl_take_item(&selection, ',')); free(item))
		if (!sl_has_item(items, item, ','))
			sl_add_item(&rest, item, ',');
	return rest;
}

static void put(const char *name, const char *value)
{
	if (setenv(name, value, 1))
		sl_die("cannot set %s: %m", name);
}

void sl_readmit(const char *name, const char *item)
{
	const char *own = sl_inherited(name);
	char *list = without(own, item);

	if (*own && *own != '^')
		sl_add_item(&list, item, ',');
	put(name, list);
	free(list);
}

void sl_print_setting(const char *name, const char *value)
{
	printf("export %s='", name);
	for (; *value; value++) {
		if (*value == '\'')
			fputs("'\\''", stdout);
		else
			putchar(*value);
	}
	puts("'");
}

void sl_set(const struct sl_launch *launch, const char *name, const char *value)
{
	if (launch->print)
		sl_print_setting(name, value);
	put(name, value);
}

void sl_set_unless_chosen(const struct sl_launch *launch, const char *name, const char *value)
{
	if (!*sl_inherited(name))
		sl_set(launch, name, value);
}

/* Where each rank is started through sluice-run, the first speaks for all. */
static bool is_later_rank(void)
{
	static const char *const ranks[] = { "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID" };

	for (size_t i = 0; i < SL_LENGTH(ranks); i++)
		if (getenv(ranks[i]))
			return strcmp(sl_inherited(ranks[i]), "0") != 0;
	return false;
}

void sl_replace(const struct sl_launch *launch, const char *name, const char *value,
                const char *why)
{
	/* An option of the launcher outranks both values. */
	if (!sl_option_for(&launch->command, name) && !is_later_rank())
		sl_say("replaced %s=%s with %s: %s", name, sl_inherited(name), value, why);
	sl_set(launch, name, value);
}

static void settle(const struct sl_launch *launch, const char *name, const char *value,
                   bool conflict, const char *why)
{
	if (conflict)
		sl_replace(launch, name, value, why);
	else
		sl_set(launch, name, value);
}

static bool means(const char *text, const char *value)
{
	static const char *const words[] = { "no",       "yes",     "off", "on", "false", "true",
		                             "disabled", "enabled", "n",   "y",  "f",     "t" };

	for (size_t i = 0; i < SL_LENGTH(words); i++)
		if (!strcasecmp(text, words[i]))
			text = i % 2 ? "1" : "0";
	return !strcasecmp(text, value);
}

void sl_require(const struct sl_launch *launch, const char *name, const char *value,
                const char *why)
{
	const char *own = sl_inherited(name);

	settle(launch, name, value, *own && !means(own, value), why);
}

void sl_select(const struct sl_launch *launch, const char *name, const char *items, const char *why)
{
	const char *own = sl_inherited(name);

	settle(launch, name, items, !sl_admits(own, items) && !means(own, items), why);
}

/* Excluding, unlike including, works when an Open MPI lacks a component. */
void sl_exclude(const struct sl_launch *launch, const char *name, const char *unwanted,
                const char *needed, const char *why)
{
	const char *own = sl_inherited(name), *rest = unwanted;
	const bool includes = *own && *own != '^';
	char *list = without(*own ? own : "^", includes ? unwanted : needed);
	bool conflict = !sl_admits(own, needed);

	for (char *item; includes && (item = sl_take_item(&rest, ',')); free(item))
		conflict |= sl_has_item(own, item, ',');
	if (!*list)
		sl_add_item(&list, "^", ',');
	rest = *list == '^' ? unwanted : needed;
	for (char *item; (item = sl_take_item(&rest, ',')); free(item))
		sl_add_item(&list, item, ',');
	settle(launch, name, list, conflict, why);
	free(list);
}
