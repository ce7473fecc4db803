/* values.h: what the tools add to jansson, and how they print figures and strangers' text. */
#ifndef SL_TOOLS_VALUES_H
#define SL_TOOLS_VALUES_H

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

/* Any bytes will do: those that are not UTF-8 become U+FFFD. NULL becomes null. */
json_t *sl_text_value(const char *text);

/* A member that is missing or of another type reads as "", 0 or false. */
const char *sl_text_in(const json_t *object, const char *key);
json_int_t sl_integer_in(const json_t *object, const char *key);
double sl_real_in(const json_t *object, const char *key);
bool sl_flag_in(const json_t *object, const char *key);
bool sl_has_text(const json_t *object, const char *key, const char *text);
/* -1 without one. */
json_int_t sl_rank_in(const json_t *object);

/* Adds to an integer member, which need not exist. */
void sl_add_to(json_t *object, const char *key, json_int_t amount);
/* Returns a member, which is made from @initial if need be. That is taken over. */
json_t *sl_member(json_t *object, const char *key, json_t *initial);
void sl_sort(json_t *array, int (*compare)(const json_t *one, const json_t *other));

/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is a name to declare. */
#define sl_each(item, array)                                                               \
	for (json_t *item##_all = (array), *item; item##_all; item##_all = NULL)           \
		for (size_t item##_at = 0; (item = json_array_get(item##_all, item##_at)); \
		     item##_at++)
/* NOLINTEND(bugprone-macro-parentheses) */

struct sl_figure {
	char text[24];
};

/* Such as "512 B" or "1.5 MiB"; such as "0.4 s" or "3 h 20 min". */
struct sl_figure sl_bytes(double amount);
struct sl_figure sl_duration(double seconds);

/* fprintf, with a ? for each control character but the format's last, so no name drives a terminal.
 */
void sl_print(FILE *file, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
