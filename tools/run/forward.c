#include "forward.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "../common/tool.h"
#include "environment.h"

#define PUBLIC_LIST SL_MCA "mca_base_env_list"
#define INTERNAL_LIST PUBLIC_LIST "_internal"

static bool starts(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/* As far as `text` is a name that a shell could set. */
static int name_length(const char *text)
{
	int len = 0;

	while (isalnum((unsigned char)text[len]) || text[len] == '_')
		len++;
	return len;
}

/* The length of the name in "NAME=value" if that is a knob which a shell could have set, or 0. */
static int knob_name_length(const char *entry)
{
	const int len = name_length(entry);

	return starts(entry, "SLUICE_") && entry[len] == '=' ? len : 0;
}

/* The library ignores the case of a knob's name, and Open MPI's forwarding does not. */
static void capitalise_knobs(void)
{
	for (size_t i = 0; environ[i]; i++) {
		char *entry, *value;

		if (strncasecmp(environ[i], "SLUICE_", strlen("SLUICE_")) != 0)
			continue;
		entry = sl_format("%s", environ[i]);
		for (value = entry; *value && *value != '='; value++)
			*value = (char)toupper((unsigned char)*value);
		if (*value && value[1] && knob_name_length(entry)) {
			*value++ = '\0';
			if (setenv(entry, value, 0))
				sl_die("cannot set %s: %m", entry);
		}
		free(entry);
	}
}

/* Open MPI 4 drops a listed variable whose value has an equals sign, unless the list spells it. */
static void list_variable(char **list, const char *name, char separator)
{
	const char *value = getenv(name);
	char *item;

	if (value && strchr(value, '=') && !strchr(value, separator))
		item = sl_format("%s=%s", name, value);
	else
		item = sl_format("%s", name);
	sl_add_item(list, item, separator);
	free(item);
}

/* These are listed anew, or travel by themselves. An earlier sluice-run may have listed a value
 * that has changed, or a knob that has gone. */
static bool is_ours(const char *item)
{
	return starts(item, "SLUICE_") || starts(item, "FI_PROVIDER") || starts(item, SL_MCA);
}

/* Open MPI 4 refuses the public list beside -x or the internal list. So ours is the internal one,
 * unless the site has taken the other. */
static const char *open_mpi_4_list(char *separator)
{
	const char *chosen = sl_inherited(PUBLIC_LIST "_delimiter");
	const bool public = getenv(PUBLIC_LIST);

	*separator = ';';
	if (public && *chosen)
		*separator = *chosen;
	return public ? PUBLIC_LIST : INTERNAL_LIST;
}

bool sl_was_forwarded(void)
{
	char separator;
	const char *variable = open_mpi_4_list(&separator);

	return sl_has_item(sl_inherited(variable), "FI_PROVIDER", separator);
}

void sl_inherit_listed(const struct sl_launch *launch)
{
	char separator;
	const char *own = sl_inherited(open_mpi_4_list(&separator));

	for (char *item; getenv(PUBLIC_LIST) && (item = sl_take_item(&own, separator));
	     free(item)) {
		char *value = item + name_length(item);

		if (*value == '=' && is_ours(item)) {
			*value++ = '\0';
			sl_set_unless_chosen(launch, item, value);
		}
	}
}

/* Open MPI 4 wants each name. */
static void forward_open_mpi_4(const struct sl_launch *launch)
{
	char separator, *list = sl_format("%s", "");
	const char *variable = open_mpi_4_list(&separator), *own = sl_inherited(variable);

	if (getenv(PUBLIC_LIST) && getenv(INTERNAL_LIST))
		sl_set(launch, INTERNAL_LIST, "");
	for (char *item; (item = sl_take_item(&own, separator)); free(item))
		if (!is_ours(item))
			sl_add_item(&list, item, separator);
	list_variable(&list, "FI_PROVIDER", separator);
	list_variable(&list, "FI_PROVIDER_PATH", separator);
	for (char **entry = environ; *entry; entry++) {
		const int len = knob_name_length(*entry);
		char *name;

		if (!len)
			continue;
		name = sl_format("%.*s", len, *entry);
		list_variable(&list, name, separator);
		if (launch->print)
			sl_print_setting(name, *entry + len + 1);
		free(name);
	}
	sl_set(launch, variable, list);
	free(list);
}

static void forward_open_mpi_5(const struct sl_launch *launch)
{
	static const char variable[] = "PMIX_MCA_pmdl_ompi_include_envars";
	static const char *const patterns[] = { "OMPI_*", "OPAL_*", "FI_PROVIDER*", "SLUICE_*" };
	char *list = sl_format("%s", sl_inherited(variable));

	for (size_t i = 0; i < SL_LENGTH(patterns); i++)
		sl_add_item(&list, patterns[i], ',');
	sl_set(launch, variable, list);
	free(list);
}

/* Returns an --export list with ALL. The values that @list gives must still arrive. */
static char *export_all(const char *list)
{
	if (sl_slurm_exports_all(list))
		return sl_format("%s", list);
	return strchr(list, '=') ? sl_format("ALL,%s", list) : sl_format("ALL");
}

static void forward_slurm(const struct sl_launch *launch)
{
	const char *own = sl_inherited("SRUN_EXPORT_ENV");
	/* This one is nobody's choice for srun: sbatch leaves its own --export there. */
	char *list = export_all(sl_inherited("SLURM_EXPORT_ENV"));

	sl_set(launch, "SLURM_EXPORT_ENV", list);
	free(list);
	if (!getenv("SRUN_EXPORT_ENV") || sl_slurm_exports_all(own))
		return;
	list = export_all(own);
	sl_replace(launch, "SRUN_EXPORT_ENV", list, "the ranks need the environment; unset it");
	free(list);
}

void sl_forward_settings(const struct sl_launch *launch)
{
	capitalise_knobs();
	forward_open_mpi_4(launch);
	forward_open_mpi_5(launch);
	forward_slurm(launch);
}
