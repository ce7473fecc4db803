/* knob.h: one knob's declaration, and its values as text. */
#ifndef SL_BASE_KNOB_H
#define SL_BASE_KNOB_H

#include "base/config.h"
#include "base/text.h"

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

extern const struct sl_knob sl_knobs[];
extern const size_t sl_knob_count;

/* Stores a value in the knob's field, or returns false. */
bool sl_knob_parse(const struct sl_knob *knob, struct sl_text text, struct sl_config *config);
void sl_knob_describe(const struct sl_knob *knob, const struct sl_config *config,
                      struct sl_knob_info *info);

bool sl_parse_number(struct sl_text text, uint64_t *value);
/* To a string of SL_KNOB_TEXT_SIZE. */
SL_PRINTF(2) void sl_knob_append(char *out, const char *format, ...);

/* devices.c: the same for SL_KNOB_DEVICES. */
bool sl_devices_parse(struct sl_text text, struct sl_device_choice *choice);
void sl_devices_describe(const struct sl_device_choice *choice, struct sl_knob_info *info);

#endif
