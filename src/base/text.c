#include "base/text.h"

#include <string.h>

static int lower(char letter)
{
	return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

const char *sl_text_end(struct sl_text text)
{
	return text.start + text.length;
}

struct sl_text sl_text_trim(const char *start, const char *end)
{
	while (start < end && strchr(SL_SPACES, *start))
		start++;
	while (start < end && strchr(SL_SPACES, end[-1]))
		end--;
	return (struct sl_text){ start, (size_t)(end - start) };
}

bool sl_text_equal(struct sl_text one, struct sl_text other)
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
	return sl_text_equal(text, sl_text_of(word));
}

struct sl_text sl_text_take(struct sl_text *rest, char separator)
{
	const char *start = rest->start, *end = sl_text_end(*rest);
	const char *stop = memchr(start, separator, rest->length);

	*rest = stop ? (struct sl_text){ stop + 1, (size_t)(end - stop - 1) }
	             : (struct sl_text){ 0 };
	return sl_text_trim(start, stop ? stop : end);
}

bool sl_text_copy(struct sl_text text, char *to, size_t size)
{
	if (text.length >= size)
		return false;
	memset(to, 0, size);
	memcpy(to, text.start, text.length);
	return true;
}

bool sl_text_starts(struct sl_text text, const char *word)
{
	return sl_text_is((struct sl_text){ text.start, SL_MIN(text.length, strlen(word)) }, word);
}
