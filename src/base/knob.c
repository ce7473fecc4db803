/* knob.c: reads and writes the values of knobs. Nothing here depends on the caller's locale. */
#include "base/knob.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* The first spelling is the one that is written. The largest unit comes first, and the last entry
 * has no spellings and gives the scale of a bare number. */
struct unit {
	const char *spellings;
	uint64_t scale;
};

static const struct unit no_units[] = { { NULL, 1 } };
static const struct unit size_units[] = {
	{ "T|TiB|TB", UINT64_C(1) << 40 },
	{ "G|GiB|GB", 1024 * SL_MIB },
	{ "M|MiB|MB", SL_MIB },
	{ "K|KiB|KB", SL_KIB },
	{ "|B", 1 },
	{ NULL, 1 },
};
static const struct unit time_units[] = {
	{ "h", 3600 * SL_SECOND }, { "s", SL_SECOND },       { "min|m", 60 * SL_SECOND },
	{ "ms", SL_MILLISECOND },  { "us", SL_MICROSECOND }, { NULL, SL_SECOND },
};

static const struct unit *units_of(const struct sl_knob *knob)
{
	if (knob->kind == SL_KNOB_SIZE)
		return size_units;
	return knob->kind == SL_KNOB_TIME ? time_units : no_units;
}

static bool may_be_auto(const struct sl_knob *knob)
{
	return !strcmp(knob->initial, "auto");
}

/* Parsing. */

static bool parse_keyword(const char *keywords, struct sl_text text, uint64_t *index)
{
	struct sl_text rest = sl_text_of(keywords);

	for (*index = 0; rest.start; ++*index)
		if (sl_text_equal(text, sl_text_take(&rest, '|')))
			return true;
	return false;
}

static bool parse_quantity(const struct unit *unit, struct sl_text text, uint64_t *value)
{
	uint64_t number, spelling;
	char *rest;

	if (!text.length || !isdigit((unsigned char)text.start[0]))
		return false;
	/* A piece of text is never followed by a digit, so this stays inside it. */
	errno = 0;
	number = strtoumax(text.start, &rest, (text.start[1] | 0x20) == 'x' ? 16 : 10);
	text = sl_text_trim(rest, sl_text_end(text));
	while (unit->spellings && !parse_keyword(unit->spellings, text, &spelling))
		unit++;
	if (errno || (!unit->spellings && text.length))
		return false;
	return !__builtin_mul_overflow(number, unit->scale, value);
}

bool sl_parse_number(struct sl_text text, uint64_t *value)
{
	return parse_quantity(no_units, text, value);
}

static bool parse_auto(const struct sl_knob *knob, struct sl_text text, uint64_t *value)
{
	*value = SL_AUTO;
	return may_be_auto(knob) && sl_text_is(text, "auto");
}

static bool parse_number(const struct sl_knob *knob, struct sl_text text, uint64_t *value)
{
	return parse_auto(knob, text, value) ||
	       (parse_quantity(units_of(knob), text, value) && *value >= knob->least &&
	        *value <= knob->most && !(knob->multiple && *value % knob->multiple) &&
	        !(knob->power_of_two && (*value & (*value - 1))));
}

/* Firewalls' rules are written with either separator. */
static bool parse_range(const struct sl_knob *knob, struct sl_text text, struct sl_range *range)
{
	struct sl_text first =
		sl_text_take(&text, memchr(text.start, ':', text.length) ? ':' : '-');

	return parse_number(knob, first, &range->first) &&
	       parse_number(knob, text.start ? sl_text_trim(text.start, sl_text_end(text)) : first,
	                    &range->last) &&
	       range->first <= range->last && (range->last != SL_AUTO || !text.start);
}

bool sl_knob_parse(const struct sl_knob *knob, struct sl_text text, struct sl_config *config)
{
	void *field = (char *)config + knob->offset;
	uint64_t *value = field;

	switch (knob->kind) {
	case SL_KNOB_SWITCH:
		if (parse_auto(knob, text, value))
			return true;
		if (!parse_keyword("off|on|no|yes|false|true|0|1", text, value))
			return false;
		*value %= 2;
		return true;
	case SL_KNOB_KEYWORD:
		return parse_keyword(knob->keywords, text, value);
	case SL_KNOB_RANGE:
		return parse_range(knob, text, field);
	case SL_KNOB_PATH:
		return sl_text_copy(text, field, knob->most + 1);
	case SL_KNOB_DEVICES:
		return sl_devices_parse(text, field);
	default:
		return parse_number(knob, text, value);
	}
}

/* Writing, into a string of SL_KNOB_TEXT_SIZE. */

void sl_knob_append(char *out, const char *format, ...)
{
	size_t used = strlen(out);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(out + used, SL_KNOB_TEXT_SIZE - used, format, arguments);
	va_end(arguments);
}

static void append_keyword(char *out, const char *keywords, uint64_t index)
{
	struct sl_text rest = sl_text_of(keywords), keyword = sl_text_take(&rest, '|');

	while (index-- && rest.start)
		keyword = sl_text_take(&rest, '|');
	sl_knob_append(out, "%.*s", (int)keyword.length, keyword.start);
}

static void append_quantity(char *out, const struct sl_knob *knob, uint64_t value)
{
	const struct unit *unit = value ? units_of(knob) : no_units;

	while (unit->spellings && value % unit->scale)
		unit++;
	sl_knob_append(out, "%" PRIu64, value / unit->scale);
	if (unit->spellings)
		append_keyword(out, unit->spellings, 0);
}

static void append_keywords(char *out, const char *keywords)
{
	for (struct sl_text rest = sl_text_of(keywords); rest.start;) {
		struct sl_text keyword = sl_text_take(&rest, '|');

		if (out[0])
			sl_knob_append(out, "%s", rest.start ? ", " : " or ");
		sl_knob_append(out, "%.*s", (int)keyword.length, keyword.start);
	}
}

static void append_range(char *out, const struct sl_knob *knob)
{
	static const char *const nouns[] = {
		[SL_KNOB_NUMBER] = "a number", [SL_KNOB_SIZE] = "a size", [SL_KNOB_TIME] = "a time"
	};

	if (may_be_auto(knob))
		sl_knob_append(out, "auto, or ");
	if (knob->power_of_two && !knob->least)
		sl_knob_append(out, "0, or a power of two up");
	else {
		sl_knob_append(out, "%s from ",
		               knob->power_of_two ? "a power of two" : nouns[knob->kind]);
		append_quantity(out, knob, knob->least);
	}
	sl_knob_append(out, " to ");
	append_quantity(out, knob, knob->most);
	if (knob->multiple)
		sl_knob_append(out, " that is a multiple of %" PRIu64, knob->multiple);
	if (knob->kind == SL_KNOB_TIME)
		sl_knob_append(out, ", such as 60, 60s or 500ms");
}

void sl_knob_describe(const struct sl_knob *knob, const struct sl_config *config,
                      struct sl_knob_info *info)
{
	const void *field = (const char *)config + knob->offset;
	const uint64_t *value = field;

	*info = (struct sl_knob_info){ .name = knob->name,
		                       .initial = knob->initial,
		                       .help = knob->help };
	switch (knob->kind) {
	case SL_KNOB_SWITCH:
		sl_knob_append(info->accepts, "%son or off", may_be_auto(knob) ? "auto, " : "");
		append_keyword(info->value, "off|on|auto", SL_MIN(*value, 2));
		break;
	case SL_KNOB_KEYWORD:
		append_keywords(info->accepts, knob->keywords);
		append_keyword(info->value, knob->keywords, *value);
		break;
	case SL_KNOB_PATH:
		sl_knob_append(info->accepts, "a path of up to %" PRIu64 " bytes", knob->most);
		sl_knob_append(info->value, "%s", (const char *)field);
		break;
	case SL_KNOB_DEVICES:
		sl_devices_describe(field, info);
		break;
	case SL_KNOB_RANGE:
		sl_knob_append(info->accepts,
		               "auto, or a range within %" PRIu64 "-%" PRIu64
		               ", such as 50000-50999",
		               knob->least, knob->most);
		if (*value == SL_AUTO)
			sl_knob_append(info->value, "auto");
		else
			sl_knob_append(info->value, "%" PRIu64 "-%" PRIu64, value[0], value[1]);
		break;
	default:
		append_range(info->accepts, knob);
		if (*value == SL_AUTO)
			sl_knob_append(info->value, "auto");
		else
			append_quantity(info->value, knob, *value);
	}
}
