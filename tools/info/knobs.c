/* knobs.c: sluice-info --config. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../common/tool.h"
#include "base/conf_file.h"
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

static void print_knob(const struct sl_knob_info *knob, const char *origin)
{
	char facts[2 * SL_KNOB_TEXT_SIZE];

	printf("\n%s=%s\n", knob->name, knob->value);
	printf("%*sFrom: %s\n", INDENT, "", origin);
	print_wrapped(knob->help);
	snprintf(facts, sizeof(facts), "Default: %s. Takes %s.",
	         *knob->initial ? knob->initial : "unset", knob->accepts);
	print_wrapped(facts);
}

static void write_knob(const struct sl_knob_info *knob, const char *origin)
{
	sl_json_open(NULL, '{');
	sl_json_string("name", knob->name);
	sl_json_string("value", knob->value);
	sl_json_string("from", origin);
	sl_json_string("default", knob->initial);
	sl_json_string("accepts", knob->accepts);
	sl_json_string("help", knob->help);
	sl_json_close();
}

char *sl_knob_origin(const struct sl_node *node, size_t index)
{
	const struct sl_origin origin = node->origins[index];

	if (origin.line)
		return sl_format("%s:%u", sl_conf_file(&node->env, origin.source).path,
		                 origin.line);
	return sl_format(origin.source == SL_FROM_DEFAULT ? "default" : "environment");
}

static void show_file(const struct sl_node *node, enum sl_config_source source, bool json)
{
	const struct sl_conf_file file = sl_conf_file(&node->env, source);
	const bool exists = !access(file.path, F_OK);

	if (!json) {
		printf("The %s's file: %s%s\n", source == SL_FROM_SITE ? "site" : "user", file.path,
		       exists ? "" : " (there is none)");
		return;
	}
	sl_json_open(source == SL_FROM_SITE ? "site_file" : "user_file", '{');
	sl_json_string("path", file.path);
	sl_json_bool("exists", exists);
	sl_json_close();
}

void sl_show_knobs(const struct sl_node *node, bool json)
{
	struct sl_knob_info knob;

	show_file(node, SL_FROM_SITE, json);
	show_file(node, SL_FROM_USER, json);
	if (json)
		sl_json_open("knobs", '[');
	for (size_t i = 0; sl_config_describe(&node->env.config, i, &knob); i++) {
		char *origin = sl_knob_origin(node, i);

		(json ? write_knob : print_knob)(&knob, origin);
		free(origin);
	}
	if (json)
		sl_json_close();
}
