/* settings.c: how the files, the environment and a caller's settings reach the knobs. */
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/checksum.h"
#include "base/conf_file.h"
#include "base/job.h"
#include "base/knob.h"

/* Input is cut to this length in messages, and when looking for the nearest name. */
#define LONGEST_QUOTE 100

/* The sources are read from the strongest to the weakest, so SLUICE_LOG holds for their warnings.
 */
struct reading {
	struct sl_env env;
	struct sl_origin *origins;
	enum sl_config_source source;
	const char *path;
};

static int quoted_length(struct sl_text text)
{
	return (int)SL_MIN(text.length, LONGEST_QUOTE);
}

static struct sl_text name_of(const char *setting)
{
	return sl_text_trim(setting, strchrnul(setting, '='));
}

static const struct sl_knob *find_knob(struct sl_text name)
{
	for (size_t i = 0; i < sl_knob_count; i++)
		if (sl_text_is(name, sl_knobs[i].name))
			return &sl_knobs[i];
	return NULL;
}

/* Levenshtein's distance, one row at a time. */
static unsigned edit_distance(struct sl_text typed, const char *name)
{
	unsigned row[LONGEST_QUOTE + 1], length = (unsigned)quoted_length(typed);

	for (unsigned i = 0; i <= length; i++)
		row[i] = i;
	for (; *name; name++) {
		unsigned diagonal = row[0]++;

		for (unsigned i = 1; i <= length; i++) {
			struct sl_text letter = { typed.start + i - 1, 1 };
			unsigned replace = diagonal + !sl_text_is(letter, (char[]){ *name, '\0' });

			diagonal = row[i];
			row[i] = SL_MIN(replace, SL_MIN(row[i - 1], diagonal) + 1);
		}
	}
	return row[length];
}

static const char *nearest_name(struct sl_text typed)
{
	const char *nearest = sl_knobs[0].name;

	for (size_t i = 1; i < sl_knob_count; i++)
		if (edit_distance(typed, sl_knobs[i].name) < edit_distance(typed, nearest))
			nearest = sl_knobs[i].name;
	return nearest;
}

/* An MPI opens several contexts, and a mistake is worth one warning in each process. */
static bool first_sight(const char *place, struct sl_text name)
{
	static _Atomic uint32_t seen[64];
	uint32_t hash = sl_crc32c(sl_crc32c(0, place, strlen(place)), name.start, name.length) | 1;

	for (size_t i = 0; i < SL_COUNT(seen); i++) {
		uint32_t found = 0;

		if (atomic_compare_exchange_strong(&seen[i], &found, hash))
			return true;
		if (found == hash)
			return false;
	}
	return false;
}

/* What module files and build systems say of an installation, such as SLUICE_ROOT. */
static bool describes_installation(struct sl_text name)
{
	static const char words[] =
		"ROOT HOME DIR PATH PREFIX BASE INSTALL VERSION VER BIN LIB LIBS LIB64 LIBRARY "
		"LIBRARIES SHLIB INC INCLUDE INCLUDES MAN DOC DOCS SHARE ETC SRC SOURCE MODULE "
		"CFLAGS CPPFLAGS LDFLAGS LINK WWW URL ROOTDIR BASEDIR INSTALLDIR BINDIR LIBDIR "
		"INCDIR INCLUDEDIR MANDIR MANPATH LIBPATH";
	struct sl_text rest = name, first;

	sl_text_take(&rest, '_');
	first = sl_text_take(&rest, '_');
	for (rest = sl_text_of(words); rest.start;)
		if (sl_text_equal(first, sl_text_take(&rest, ' ')))
			return true;
	return false;
}

/* `place` is empty, or "FILE:LINE: ". */
static void warn_of_unknown(const struct sl_env *env, const char *place, struct sl_text name)
{
	if (first_sight(place, name))
		sl_warn(env, "%s%.*s is not a setting and is ignored; the nearest is %s", place,
		        quoted_length(name), name.start, nearest_name(name));
}

/* An empty value is the default. A bad one that a stronger source overrides only draws a warning,
 * so that a user can get round a mistake in the site's file. */
static bool give(struct reading *reading, const struct sl_knob *knob, struct sl_text value,
                 const char *place, struct sl_origin from)
{
	struct sl_origin *origin = &reading->origins[knob - sl_knobs];
	bool overridden = origin->source > from.source;
	struct sl_config scratch, *config = overridden ? &scratch : &reading->env.config;
	struct sl_text initial = sl_text_of(knob->initial);
	struct sl_knob_info info;

	if (!overridden)
		*origin = from;
	if (sl_knob_parse(knob, value.length ? value : initial, config))
		return true;
	/* The default keeps the rest usable, for a caller that reports the fault. */
	sl_knob_parse(knob, initial, config);
	sl_knob_describe(knob, config, &info);
	if (!overridden || first_sight(place, value))
		sl_log(&reading->env, overridden ? SLUICE_LOG_WARN : SLUICE_LOG_ERROR,
		       "%s%s=%.*s is not valid: it takes %s", place, knob->name,
		       quoted_length(value), value.start, info.accepts);
	return overridden;
}

static bool take_line(void *argument, unsigned line, struct sl_text name, struct sl_text value)
{
	struct reading *reading = argument;
	const struct sl_knob *knob = find_knob(name);
	char place[PATH_MAX + 16];

	snprintf(place, sizeof(place), "%s:%u: ", reading->path, line);
	if (!knob)
		warn_of_unknown(&reading->env, place, name);
	return !knob ||
	       give(reading, knob, value, place, (struct sl_origin){ reading->source, line });
}

static bool read_file(struct reading *reading, enum sl_config_source source)
{
	const struct sl_conf_file file = sl_conf_file(&reading->env, source);

	reading->source = source;
	reading->path = file.path;
	return sl_conf_read(&reading->env, &file, take_line, reading);
}

/* Notes the value that each setting gives its knob. An empty one yields to any other here. */
static void collect(const char *const *settings, enum sl_config_source source,
                    struct sl_text *values, enum sl_config_source *sources)
{
	for (; settings && *settings; settings++) {
		const struct sl_knob *knob = find_knob(name_of(*settings));
		const char *equals = strchr(*settings, '=');
		struct sl_text value;

		if (!knob || !equals)
			continue;
		value = sl_text_trim(equals + 1, strchr(equals, '\0'));
		if (value.length || !sources[knob - sl_knobs]) {
			values[knob - sl_knobs] = value;
			sources[knob - sl_knobs] = source;
		}
	}
}

static void check_names(const struct sl_env *env, const char *const *settings)
{
	for (; settings && *settings; settings++) {
		struct sl_text name = name_of(*settings);

		if (sl_text_starts(name, SL_KNOB_PREFIX) && !find_knob(name) &&
		    !describes_installation(name) && !sl_text_is(name, SL_CONFIG_VARIABLE) &&
		    !sl_text_is(name, SL_RUN_VARIABLE))
			warn_of_unknown(env, "", name);
	}
}

static bool well_formed(const struct sl_env *env, const char *const *settings)
{
	for (; settings && *settings; settings++) {
		if (!sl_text_starts(name_of(*settings), SL_KNOB_PREFIX) ||
		    !strchr(*settings, '=')) {
			sl_error(env, "the setting \"%.*s\" is not of the form SLUICE_NAME=value",
			         LONGEST_QUOTE, *settings);
			return false;
		}
	}
	return true;
}

int sl_config_trace(struct sl_config *config, const struct sl_system *system,
                    const char *const *settings, struct sl_origin origins[SL_KNOBS_MAX])
{
	const char *const *environment = system->environment(system);
	struct reading reading = { .env.system = system, .origins = origins };
	struct sl_text values[SL_KNOBS_MAX] = { 0 };
	enum sl_config_source sources[SL_KNOBS_MAX] = { SL_FROM_DEFAULT };
	bool valid = well_formed(&reading.env, settings);

	memset(origins, 0, SL_KNOBS_MAX * sizeof(*origins));
	collect(environment, SL_FROM_ENVIRONMENT, values, sources);
	collect(settings, SL_FROM_CALLER, values, sources);
	for (size_t i = 0; i < sl_knob_count; i++)
		valid &= give(&reading, &sl_knobs[i], values[i], "",
		              (struct sl_origin){ sources[i], 0 });
	valid &= read_file(&reading, SL_FROM_USER);
	valid &= read_file(&reading, SL_FROM_SITE);
	check_names(&reading.env, environment);
	check_names(&reading.env, settings);
	*config = reading.env.config;
	return valid ? 0 : -EINVAL;
}

int sl_config_read(struct sl_config *config, const struct sl_system *system,
                   const char *const *settings)
{
	struct sl_origin origins[SL_KNOBS_MAX];

	return sl_config_trace(config, system, settings, origins);
}

static void drop_line(SL_UNUSED const struct sl_system *system, SL_UNUSED const char *line)
{
}

void sl_config_peek(struct sl_config *config, const char *const *settings)
{
	struct sl_system quiet = sl_linux;

	quiet.log = drop_line;
	sl_config_read(config, &quiet, settings);
}
