/* knob.c: reads and writes the values of knobs. Nothing here depends on the caller's locale. */
#include "base/knob.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define SPACES " \t\r\n"
#define LAST_PORT 255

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

/* Text. */

static int lower(char letter)
{
	return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

static const char *end_of(struct sl_text text)
{
	return text.start + text.length;
}

struct sl_text sl_text_trim(const char *start, const char *end)
{
	while (start < end && strchr(SPACES, *start))
		start++;
	while (start < end && strchr(SPACES, end[-1]))
		end--;
	return (struct sl_text){ start, (size_t)(end - start) };
}

static bool same_text(struct sl_text one, struct sl_text other)
{
	if (one.length != other.length)
		return false;
	for (size_t i = 0; i < one.length; i++)
		if (lower(one.start[i]) != lower(other.start[i]))
			return false;
	return true;
}

struct sl_text sl_text_of(const char *string)
{
	return (struct sl_text){ string, strlen(string) };
}

bool sl_text_is(struct sl_text text, const char *word)
{
	return same_text(text, sl_text_of(word));
}

/* Takes the text up to the next separator off `rest`, whose start is NULL after the last piece. */
static struct sl_text take_piece(struct sl_text *rest, char separator)
{
	const char *start = rest->start, *end = end_of(*rest);
	const char *stop = memchr(start, separator, rest->length);

	*rest = stop ? (struct sl_text){ stop + 1, (size_t)(end - stop - 1) }
	             : (struct sl_text){ 0 };
	return sl_text_trim(start, stop ? stop : end);
}

/* Parsing. */

static bool parse_keyword(const char *keywords, struct sl_text text, uint64_t *index)
{
	struct sl_text rest = sl_text_of(keywords);

	for (*index = 0; rest.start; ++*index)
		if (same_text(text, take_piece(&rest, '|')))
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
	number = strtoumax(text.start, &rest, lower(text.start[1]) == 'x' ? 16 : 10);
	text = sl_text_trim(rest, end_of(text));
	while (unit->spellings && !parse_keyword(unit->spellings, text, &spelling))
		unit++;
	if (errno || (!unit->spellings && text.length))
		return false;
	return !__builtin_mul_overflow(number, unit->scale, value);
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
	struct sl_text first = take_piece(&text, memchr(text.start, ':', text.length) ? ':' : '-');

	return parse_number(knob, first, &range->first) &&
	       parse_number(knob, text.start ? sl_text_trim(text.start, end_of(text)) : first,
	                    &range->last) &&
	       range->first <= range->last && (range->last != SL_AUTO || !text.start);
}

static bool copy_text(struct sl_text text, char *to, size_t size)
{
	if (text.length >= size)
		return false;
	memset(to, 0, size);
	memcpy(to, text.start, text.length);
	return true;
}

/* NAME or NAME:PORT. */
static bool parse_adapter(struct sl_text text, struct sl_device_choice *choice)
{
	struct sl_text name = take_piece(&text, ':');
	struct sl_device_name *adapter = &choice->names[choice->count];
	uint64_t port = 0, keyword;

	if (choice->count == SL_COUNT(choice->names) || !name.length ||
	    parse_keyword("auto|shm|verbs|tcp", name, &keyword) ||
	    !copy_text(name, adapter->name, sizeof(adapter->name)) ||
	    strpbrk(adapter->name, SPACES))
		return false;
	if (text.start && (!parse_quantity(no_units, take_piece(&text, ':'), &port) || text.start ||
	                   !port || port > LAST_PORT))
		return false;
	adapter->port = (unsigned)port;
	choice->count++;
	return true;
}

/* ADDRESS/BITS, or one address. */
static bool parse_subnet(struct sl_text text, struct sl_network *network)
{
	char address[sizeof(network->name)];
	uint64_t bits;
	bool v4;

	if (!copy_text(take_piece(&text, '/'), address, sizeof(address)))
		return false;
	network->subnet[10] = network->subnet[11] = 0xff;
	v4 = inet_pton(AF_INET, address, network->subnet + 12) == 1;
	bits = v4 ? 32 : 128;
	if ((!v4 && inet_pton(AF_INET6, address, network->subnet) != 1) ||
	    (text.start && !parse_quantity(no_units, text, &bits)) || bits > (v4 ? 32 : 128) ||
	    (!v4 && !bits))
		return false;
	network->bits = (uint8_t)(bits + (v4 ? 96 : 0));
	return true;
}

/* tcp, tcp:INTERFACE or tcp:SUBNET. */
static bool parse_tcp(struct sl_text text, struct sl_device_choice *choice)
{
	struct sl_network *network = &choice->networks[choice->network_count];

	if (!sl_text_is(take_piece(&text, ':'), "tcp"))
		return false;
	if (!text.start)
		return true;
	text = sl_text_trim(text.start, end_of(text));
	if (choice->network_count == SL_COUNT(choice->networks) || !text.length ||
	    !copy_text(text, network->name, sizeof(network->name)) ||
	    (!parse_subnet(text, network) && strpbrk(network->name, SPACES "/")))
		return false;
	choice->network_count++;
	return true;
}

static bool parse_devices(struct sl_text text, struct sl_device_choice *choice)
{
	memset(choice, 0, sizeof(*choice));
	if (sl_text_is(text, "auto")) {
		choice->automatic = choice->shm = choice->verbs = choice->tcp = true;
		return true;
	}
	while (text.start) {
		struct sl_text item = take_piece(&text, ',');

		if (sl_text_is(item, "shm"))
			choice->shm = true;
		else if (parse_tcp(item, choice))
			choice->tcp = true;
		else if (sl_text_is(item, "verbs") || parse_adapter(item, choice))
			choice->verbs = true;
		else if (item.length)
			return false;
	}
	return choice->shm || choice->verbs || choice->tcp;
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
		return copy_text(text, field, knob->most + 1);
	case SL_KNOB_DEVICES:
		return parse_devices(text, field);
	default:
		return parse_number(knob, text, value);
	}
}

/* Writing, into a string of SL_KNOB_TEXT_SIZE. */

static SL_PRINTF(2) void append(char *out, const char *format, ...)
{
	size_t used = strlen(out);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(out + used, SL_KNOB_TEXT_SIZE - used, format, arguments);
	va_end(arguments);
}

static void append_keyword(char *out, const char *keywords, uint64_t index)
{
	struct sl_text rest = sl_text_of(keywords), keyword = take_piece(&rest, '|');

	while (index-- && rest.start)
		keyword = take_piece(&rest, '|');
	append(out, "%.*s", (int)keyword.length, keyword.start);
}

static void append_quantity(char *out, const struct sl_knob *knob, uint64_t value)
{
	const struct unit *unit = value ? units_of(knob) : no_units;

	while (unit->spellings && value % unit->scale)
		unit++;
	append(out, "%" PRIu64, value / unit->scale);
	if (unit->spellings)
		append_keyword(out, unit->spellings, 0);
}

static void append_devices(char *out, const struct sl_device_choice *choice)
{
	if (choice->automatic) {
		append(out, "auto");
		return;
	}
	append(out, "%s%s%s", choice->shm ? "shm" : "", choice->shm && choice->verbs ? "," : "",
	       choice->verbs && !choice->count ? "verbs" : "");
	for (unsigned i = 0; i < choice->count; i++) {
		append(out, "%s%s", i ? "," : "", choice->names[i].name);
		if (choice->names[i].port)
			append(out, ":%u", choice->names[i].port);
	}
	if (choice->tcp && !choice->network_count)
		append(out, "%stcp", out[0] ? "," : "");
	for (unsigned i = 0; i < choice->network_count; i++)
		append(out, "%stcp:%s", out[0] ? "," : "", choice->networks[i].name);
}

static void append_keywords(char *out, const char *keywords)
{
	for (struct sl_text rest = sl_text_of(keywords); rest.start;) {
		struct sl_text keyword = take_piece(&rest, '|');

		if (out[0])
			append(out, "%s", rest.start ? ", " : " or ");
		append(out, "%.*s", (int)keyword.length, keyword.start);
	}
}

static void append_range(char *out, const struct sl_knob *knob)
{
	static const char *const nouns[] = {
		[SL_KNOB_NUMBER] = "a number", [SL_KNOB_SIZE] = "a size", [SL_KNOB_TIME] = "a time"
	};

	if (may_be_auto(knob))
		append(out, "auto, or ");
	if (knob->power_of_two && !knob->least)
		append(out, "0, or a power of two up");
	else {
		append(out, "%s from ", knob->power_of_two ? "a power of two" : nouns[knob->kind]);
		append_quantity(out, knob, knob->least);
	}
	append(out, " to ");
	append_quantity(out, knob, knob->most);
	if (knob->multiple)
		append(out, " that is a multiple of %" PRIu64, knob->multiple);
	if (knob->kind == SL_KNOB_TIME)
		append(out, ", such as 60, 60s or 500ms");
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
		append(info->accepts, "%son or off", may_be_auto(knob) ? "auto, " : "");
		append_keyword(info->value, "off|on|auto", SL_MIN(*value, 2));
		break;
	case SL_KNOB_KEYWORD:
		append_keywords(info->accepts, knob->keywords);
		append_keyword(info->value, knob->keywords, *value);
		break;
	case SL_KNOB_PATH:
		append(info->accepts, "a path of up to %" PRIu64 " bytes", knob->most);
		append(info->value, "%s", (const char *)field);
		break;
	case SL_KNOB_DEVICES:
		append(info->accepts,
		       "auto, shm, verbs, tcp, or a list with up to %zu adapters and %zu "
		       "interfaces or "
		       "subnets, such as %s",
		       SL_COUNT(config->devices.names), SL_COUNT(config->devices.networks),
		       "shm,mlx5_0:1,mlx5_1,tcp:eth0,tcp:10.1.0.0/16");
		append_devices(info->value, field);
		break;
	case SL_KNOB_RANGE:
		append(info->accepts,
		       "auto, or a range within %" PRIu64 "-%" PRIu64 ", such as 50000-50999",
		       knob->least, knob->most);
		if (*value == SL_AUTO)
			append(info->value, "auto");
		else
			append(info->value, "%" PRIu64 "-%" PRIu64, value[0], value[1]);
		break;
	default:
		append_range(info->accepts, knob);
		if (*value == SL_AUTO)
			append(info->value, "auto");
		else
			append_quantity(info->value, knob, *value);
	}
}
