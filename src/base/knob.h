/* knob.h: one knob's declaration, and its values as text. */
#ifndef SL_BASE_KNOB_H
#define SL_BASE_KNOB_H

#include "base/config.h"

enum sl_knob_kind {
	SL_KNOB_NUMBER,  /* decimal, or hexadecimal after 0x */
	SL_KNOB_SIZE,    /* a number with an optional K, M, G or T, each a power of 1024 */
	SL_KNOB_TIME,    /* seconds, unless it has a unit */
	SL_KNOB_SWITCH,  /* on or off */
	SL_KNOB_KEYWORD, /* stored as its index in `keywords` */
	SL_KNOB_RANGE,   /* FIRST-LAST, or one number */
	SL_KNOB_PATH,
	SL_KNOB_DEVICES,
};

struct sl_knob {
	const char *name;
	size_t offset;       /* of its field in struct sl_config */
	const char *initial; /* the default. Where that is "auto", a number may be "auto" too. */
	enum sl_knob_kind kind;
	uint64_t least, most;
	uint64_t multiple;    /* 0: any */
	bool power_of_two;    /* or zero, if that is in range */
	const char *keywords; /* separated by '|' */
	const char *help;
};

/* A piece of a longer string. */
struct sl_text {
	const char *start;
	size_t length;
};

struct sl_text sl_text_of(const char *string);
/* The text from `start` up to `end`, without the white space around it. */
struct sl_text sl_text_trim(const char *start, const char *end);
/* Ignores case. */
bool sl_text_is(struct sl_text text, const char *word);

/* Stores a value in the knob's field, or returns false. */
bool sl_knob_parse(const struct sl_knob *knob, struct sl_text text, struct sl_config *config);
void sl_knob_describe(const struct sl_knob *knob, const struct sl_config *config,
                      struct sl_knob_info *info);

#endif
