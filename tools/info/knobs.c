/* knobs.c: sluice-info --config. */
#include <stdio.h>
#include <string.h>

#include "info.h"
#include "json.h"

enum {
	INDENT = 4,
	WIDTH = 80
};

static void print_wrapped(const char *text)
{
	while (*text) {
		size_t length = strlen(text);

		if (length > WIDTH - INDENT) {
			const char *space = memrchr(text, ' ', WIDTH - INDENT + 1);

			length = space ? (size_t)(space - text) : strcspn(text, " ");
		}
		printf("%*s%.*s\n", INDENT, "", (int)length, text);
		text += length + strspn(text + length, " ");
	}
}

static void print_knob(const struct sl_knob_info *knob)
{
	char facts[2 * SL_KNOB_TEXT_SIZE];

	printf("\n%s=%s\n", knob->name, knob->value);
	print_wrapped(knob->help);
	snprintf(facts, sizeof(facts), "Default: %s. Takes %s.",
	         *knob->initial ? knob->initial : "unset", knob->accepts);
	print_wrapped(facts);
}

static void write_knob(const struct sl_knob_info *knob)
{
	sl_json_open(NULL, '{');
	sl_json_string("name", knob->name);
	sl_json_string("value", knob->value);
	sl_json_string("default", knob->initial);
	sl_json_string("accepts", knob->accepts);
	sl_json_string("help", knob->help);
	sl_json_close('}');
}

void sl_show_knobs(const struct sl_node *node, bool json)
{
	struct sl_knob_info knob;

	if (json)
		sl_json_open("knobs", '[');
	for (size_t i = 0; sl_config_describe(&node->env.config, i, &knob); i++)
		(json ? write_knob : print_knob)(&knob);
	if (json)
		sl_json_close(']');
}
