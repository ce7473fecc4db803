/* json.h: writes one JSON document on standard output. A @name is NULL inside an array. */
#ifndef SL_INFO_JSON_H
#define SL_INFO_JSON_H

#include <stdbool.h>

/* @bracket is '{' or '['. The document is printed when its outermost one closes. */
void sl_json_open(const char *name, char bracket);
void sl_json_close(void);

/* Any bytes will do: those that are not UTF-8 become U+FFFD. NULL and "" differ. */
void sl_json_string(const char *name, const char *text);
/* A negative number stands for an unknown one, and becomes null. */
void sl_json_number(const char *name, long number);
void sl_json_bool(const char *name, bool value);

#endif
