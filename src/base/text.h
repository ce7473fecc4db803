/* text.h: pieces of longer strings. Nothing here depends on the caller's locale. */
#ifndef SL_BASE_TEXT_H
#define SL_BASE_TEXT_H

#include "base/compiler.h"

#define SL_SPACES " \t\r\n"

struct sl_text {
	const char *start;
	size_t length;
};

struct sl_text sl_text_of(const char *string);
const char *sl_text_end(struct sl_text text);
/* The text from `start` up to `end`, without the white space around it. */
struct sl_text sl_text_trim(const char *start, const char *end);
/* Takes the text up to the next separator off `rest`, whose start is NULL after the last piece. */
struct sl_text sl_text_take(struct sl_text *rest, char separator);
/* These three ignore case. */
bool sl_text_equal(struct sl_text one, struct sl_text other);
bool sl_text_is(struct sl_text text, const char *word);
bool sl_text_starts(struct sl_text text, const char *word);
/* Fills `to` up with zeros. False if there is no room for one. */
bool sl_text_copy(struct sl_text text, char *to, size_t size);

#endif
