#include "values.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "tool.h"

/* The bytes of the character at @text, or 0 if it is not well formed. */
static size_t character_length(const char *text)
{
	for (size_t length = 1; length <= 4 && text[length - 1]; length++) {
		json_t *value = json_stringn(text, length);

		json_decref(value);
		if (value)
			return length;
	}
	return 0;
}

json_t *sl_text_value(const char *text)
{
	json_t *value = text ? json_string(text) : json_null();
	char *clean, *end;

	if (value || !text)
		return value;
	end = clean = sl_must(calloc(3, strlen(text) + 1));
	for (size_t length; *text; text += length ? length : 1) {
		length = character_length(text);
		end = length ? mempcpy(end, text, length) : stpcpy(end, "\ufffd");
	}
	value = sl_must(json_string(clean));
	free(clean);
	return value;
}

const char *sl_text_in(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "";
}

json_int_t sl_integer_in(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

double sl_real_in(const json_t *object, const char *key)
{
	return json_number_value(json_object_get(object, key));
}

bool sl_flag_in(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

bool sl_has_text(const json_t *object, const char *key, const char *text)
{
	return !strcmp(sl_text_in(object, key), text);
}

json_int_t sl_rank_in(const json_t *object)
{
	const json_int_t rank = sl_integer_in(object, "rank");

	return json_is_integer(json_object_get(object, "rank")) && rank >= 0 && rank <= INT32_MAX
	               ? rank
	               : -1;
}

void sl_add_to(json_t *object, const char *key, json_int_t amount)
{
	const unsigned long long sum =
		(unsigned long long)sl_integer_in(object, key) + (unsigned long long)amount;

	json_object_set_new(object, key, json_integer((json_int_t)sum));
}

json_t *sl_member(json_t *object, const char *key, json_t *initial)
{
	if (json_object_get(object, key))
		json_decref(initial);
	else
		json_object_set_new_nocheck(object, key, initial);
	return json_object_get(object, key);
}

static int compare_through(const void *one, const void *other, void *compare)
{
	return (*(int (**)(const json_t *, const json_t *))compare)(*(json_t *const *)one,
	                                                            *(json_t *const *)other);
}

void sl_sort(json_t *array, int (*compare)(const json_t *one, const json_t *other))
{
	const size_t count = json_array_size(array);
	json_t **items = sl_must(calloc(count + 1, sizeof(json_t *)));

	for (size_t i = 0; i < count; i++)
		items[i] = json_incref(json_array_get(array, i));
	qsort_r(items, count, sizeof(json_t *), compare_through, &compare);
	for (size_t i = 0; i < count; i++)
		json_array_set_new(array, i, items[i]);
	free(items);
}

struct sl_figure sl_bytes(double amount)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	struct sl_figure figure;
	size_t unit = 0;

	for (; amount >= 1024 && unit + 1 < SL_LENGTH(units); unit++)
		amount /= 1024;
	snprintf(figure.text, sizeof(figure.text), "%.*f %s", unit ? 1 : 0, amount, units[unit]);
	return figure;
}

struct sl_figure sl_duration(double seconds)
{
	const unsigned minutes = seconds > 0 && seconds < 1e9 ? (unsigned)(seconds / 60) : 0;
	struct sl_figure figure;

	if (minutes >= 60)
		snprintf(figure.text, sizeof(figure.text), "%u h %u min", minutes / 60,
		         minutes % 60);
	else if (minutes >= 2)
		snprintf(figure.text, sizeof(figure.text), "%u min", minutes);
	else
		snprintf(figure.text, sizeof(figure.text), "%.*f s", seconds < 10, seconds);
	return figure;
}

void sl_print(FILE *file, const char *format, ...)
{
	const bool ends_line = *format && format[strlen(format) - 1] == '\n';
	va_list args;
	char *text;
	int length;

	va_start(args, format);
	length = vasprintf(&text, format, args);
	va_end(args);
	if (length < 0)
		sl_die("out of memory");
	for (unsigned char *at = (unsigned char *)text;
	     at < (unsigned char *)text + length - ends_line; at++) {
		/* The second range of controls, as UTF-8 has it. */
		if (*at == 0xc2 && at[1] < 0xa0 && at[1] >= 0x80)
			at[0] = at[1] = '?';
		if (*at < ' ' || *at == 0x7f)
			*at = '?';
	}
	fputs(text, file);
	free(text);
}
