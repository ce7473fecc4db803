#include "base/conf_file.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FILE_NAME "sluice.conf"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"
#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"
#define LONGEST_LINE 4096

/* Conda rewrites these in the binary, so the compiler must not know their lengths. */
static const char *volatile const prefix = SL_PREFIX, *volatile const sysconfdir = SL_SYSCONFDIR,
				  *volatile const libdir = SL_LIBDIR,
				  *volatile const bindir = SL_BINDIR;

/* The part of a configured folder after the prefix, or NULL. */
static const char *below_prefix(const char *folder)
{
	size_t length = strlen(prefix);

	return !strncmp(folder, prefix, length) && folder[length] == '/' ? folder + length : NULL;
}

/* The engine lies in the library or in a tool. */
static bool find_prefix(char found[PATH_MAX])
{
	struct link_map *object;
	const char *folder;
	size_t length;
	Dl_info info;

	if (!dladdr1(&sl_linux, &info, (void **)&object, RTLD_DL_LINKMAP) ||
	    !realpath(*object->l_name ? object->l_name : "/proc/self/exe", found))
		return false;
	*strrchr(found, '/') = '\0';
	folder = below_prefix(*object->l_name ? libdir : bindir);
	if (!folder || strlen(found) < strlen(folder))
		return false;
	length = strlen(found) - strlen(folder);
	if (strcmp(found + length, folder) != 0)
		return false;
	found[length] = '\0';
	return true;
}

void sl_conf_site_path(char *path, size_t size)
{
	char found[PATH_MAX];
	bool movable = below_prefix(sysconfdir) && find_prefix(found);

	if (snprintf(path, size, "%s%s/" FILE_NAME, movable ? found : "",
	             movable ? below_prefix(sysconfdir) : sysconfdir) >= (int)size)
		*path = '\0';
}

struct sl_conf_file sl_conf_file(const struct sl_env *env, enum sl_config_source source)
{
	const char *named = sl_getenv(env, SL_CONFIG_VARIABLE), *home = sl_getenv(env, "HOME");
	const char *folder = sl_getenv(env, "XDG_CONFIG_HOME");
	struct sl_conf_file file = { .required = source == SL_FROM_USER && named && *named };

	if (file.required)
		snprintf(file.path, sizeof(file.path), "%s", named);
	else if (source == SL_FROM_SITE && env->system->site_file)
		env->system->site_file(file.path, sizeof(file.path));
	else if (source == SL_FROM_USER && folder && *folder == '/')
		snprintf(file.path, sizeof(file.path), "%s/sluice/" FILE_NAME, folder);
	else if (source == SL_FROM_USER && home && *home)
		snprintf(file.path, sizeof(file.path), "%s/.config/sluice/" FILE_NAME, home);
	return file;
}

struct value {
	char text[LONGEST_LINE];
	size_t length;
	size_t kept; /* up to the last byte that is no bare space */
};

/* What does not fit is cut, and is then too long for any knob. */
static void add(struct value *value, const char *text, size_t length, bool bare)
{
	length = SL_MIN(length, sizeof(value->text) - 1 - value->length);
	memcpy(value->text + value->length, text, length);
	value->length += length;
	if (length && !(bare && strchr(SL_SPACES, *text)))
		value->kept = value->length;
}

/* Reads $NAME or ${NAME}, and returns what follows; or NULL if that is not what `at` holds. */
static const char *expand(const struct sl_env *env, const char *at, struct value *value)
{
	bool braced = at[1] == '{';
	const char *start = at + 1 + braced, *end = start + strspn(start, NAME_LETTERS), *text;
	char name[256];

	if (end == start || (braced && *end != '}') ||
	    !sl_text_copy((struct sl_text){ start, (size_t)(end - start) }, name, sizeof(name)))
		return NULL;
	text = sl_getenv(env, name);
	if (text)
		add(value, text, strlen(text), false);
	return end + braced;
}

/* As a shell reads it, but for spaces. Returns what is wrong, or NULL. */
static const char *read_value(const struct sl_env *env, const char *at, struct value *value)
{
	char quote = 0;

	at += strspn(at, SL_SPACES);
	if (!strncmp(at, "~/", 2)) {
		expand(env, "$HOME", value);
		at++;
	}
	while (*at && (quote || !strchr("#;", *at) || (*at == '#' && !strchr(SL_SPACES, at[-1])))) {
		if (*at == '$' && quote != '\'') {
			at = expand(env, at, value);
			if (!at)
				return "a $ must start $NAME or ${NAME}, or stand within single "
				       "quotes";
			continue;
		}
		if (quote ? *at == quote : *at == '"' || *at == '\'')
			quote = (char)(quote ? 0 : *at);
		else
			add(value, at, 1, !quote);
		at++;
	}
	value->text[value->kept] = '\0';
	if (*at == ';' && !strchr(SL_SPACES, at[-1]) &&
	    !strchr("#", at[1 + strspn(at + 1, SL_SPACES)]))
		return "a line holds one setting, and a list's items are parted by commas";
	return quote ? "a quote is not closed" : NULL;
}

/* Leaves `name` empty for a line without a setting. Returns what is wrong, or NULL. */
static const char *read_line(const struct sl_env *env, const char *line, char name[LONGEST_LINE],
                             struct value *value)
{
	static const char export[] = "export";
	size_t length;

	/* Files that are joined have a mark each. */
	if (!strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		line += strlen(BYTE_ORDER_MARK);
	line += strspn(line, SL_SPACES);
	if (strchr("#;", *line))
		return NULL;
	if (!strncmp(line, export, strlen(export)) && strspn(line + strlen(export), " \t"))
		line += strlen(export) + strspn(line + strlen(export), " \t");
	length = strspn(line, NAME_LETTERS);
	snprintf(name, LONGEST_LINE, "%s%.*s",
	         sl_text_starts(sl_text_of(line), SL_KNOB_PREFIX) ? "" : SL_KNOB_PREFIX,
	         (int)length, line);
	line += length + strspn(line + length, " \t");
	if (!length || *line != '=')
		return "write a setting as SLUICE_NAME=value, and start a comment with #";
	return read_value(env, line + 1, value);
}

/* Returns the length of the next line, which either of CR and LF ends, or both; or -1 at the end.
 */
static long next_line(FILE *stream, char line[LONGEST_LINE])
{
	long length = 0;
	int byte;

	while (length < LONGEST_LINE - 1 && (byte = getc(stream)) != EOF && byte != '\n' &&
	       byte != '\r')
		line[length++] = (char)byte;
	line[length] = '\0';
	if (byte == '\r' && (byte = getc(stream)) != '\n')
		ungetc(byte, stream);
	return length || byte != EOF ? length : -1;
}

/* Text from a web page has no-break spaces. From the first quote on, they may be meant. */
static void plain_spaces(char *line)
{
	size_t bare = strcspn(line, "\"'");

	for (char *at; (at = memmem(line, bare, NO_BREAK_SPACE, strlen(NO_BREAK_SPACE)));)
		memset(at, ' ', strlen(NO_BREAK_SPACE));
}

static bool read_lines(const struct sl_env *env, const char *path, FILE *stream,
                       sl_conf_taker *take, void *argument)
{
	char line[LONGEST_LINE], name[LONGEST_LINE];
	bool valid = true;
	long length;

	for (unsigned number = 1; (length = next_line(stream, line)) >= 0; number++) {
		struct value value = { .length = 0 };
		const char *fault;

		if (length == LONGEST_LINE - 1 || (size_t)length != strlen(line)) {
			sl_error(env, "%s:%u: this is no line of text; save the file as UTF-8",
			         path, number);
			return false;
		}
		*name = '\0';
		plain_spaces(line);
		fault = read_line(env, line, name, &value);
		if (fault)
			sl_error(env, "%s:%u: cannot read \"%.100s\": %s", path, number, line,
			         fault);
		valid &= !fault &&
		         (!*name || take(argument, number, sl_text_of(name),
		                         sl_text_trim(value.text, value.text + value.kept)));
	}
	return valid;
}

bool sl_conf_read(const struct sl_env *env, const struct sl_conf_file *file, sl_conf_taker *take,
                  void *argument)
{
	FILE *stream;
	bool valid;

	/* Behind a folder that is closed to us, nobody has meant a file for us. */
	if (!file->required && access(file->path, F_OK))
		return true;
	stream = fopen(file->path, "re");
	valid = stream && read_lines(env, file->path, stream, take, argument);
	if (!stream || ferror(stream)) {
		sl_error(env, "cannot read the settings in %s: %s; %s", file->path, strerror(errno),
		         file->required ? "correct or unset " SL_CONFIG_VARIABLE
		                        : "make it a readable file, or remove it");
		valid = false;
	}
	if (stream)
		fclose(stream);
	return valid;
}
