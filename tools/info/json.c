#include "json.h"

#include "../common/values.h"

static json_t *open[8];
static int depth;

static void add(const char *name, json_t *value)
{
	if (name)
		json_object_set_new(open[depth - 1], name, value);
	else
		json_array_append_new(open[depth - 1], value);
}

void sl_json_open(const char *name, char bracket)
{
	open[depth] = bracket == '{' ? json_object() : json_array();
	if (depth)
		add(name, open[depth]);
	depth++;
}

void sl_json_close(void)
{
	if (--depth)
		return;
	json_dumpf(open[0], stdout, JSON_INDENT(2));
	putchar('\n');
	json_decref(open[0]);
}

void sl_json_string(const char *name, const char *text)
{
	add(name, sl_text_value(text));
}

void sl_json_number(const char *name, long number)
{
	add(name, number >= 0 ? json_integer(number) : json_null());
}

void sl_json_bool(const char *name, bool value)
{
	add(name, json_boolean(value));
}
