#include "forward.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "../common/tool.h"
#include "environment.h"

/* The length of the name in "NAME=value" if that is a knob which a shell could have set, or 0. */
static int knob_name_length(const char *entry)
{
	int len = 0;

	if (strncmp(entry, "SLUICE_", strlen("SLUICE_")) != 0)
		return 0;
	while (isalnum((unsigned char)entry[len]) || entry[len] == '_')
		len++;
	return entry[len] == '=' ? len : 0;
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
static void list_variable(char **list, const char *name)
{
	const char *value = getenv(name);
	char *item;

	if (value && strchr(value, '=') && !strchr(value, ';'))
		item = sl_format("%s=%s", name, value);
	else
		item = sl_format("%s", name);
	sl_add_item(list, item, ';');
	free(item);
}

/* An earlier sluice-run may have listed a value that has changed, or a knob that has gone. */
static char *listed_by_others(const char *list)
{
	char *kept = sl_format("%s", "");

	for (char *item; (item = sl_take_item(&list, ';')); free(item))
		if (strncmp(item, "SLUICE_", strlen("SLUICE_")) != 0 &&
		    strncmp(item, "FI_PROVIDER", strlen("FI_PROVIDER")) != 0)
			sl_add_item(&kept, item, ';');
	return kept;
}

/* Open MPI 4 wants each name. It refuses -x beside mca_base_env_list, but not beside this list. */
static void forward_open_mpi_4(const struct sl_launch *launch)
{
	static const char variable[] = SL_MCA "mca_base_env_list_internal";
	char *list = listed_by_others(sl_inherited(variable));

	list_variable(&list, "FI_PROVIDER");
	list_variable(&list, "FI_PROVIDER_PATH");
	for (char **entry = environ; *entry; entry++) {
		const int len = knob_name_length(*entry);
		char *name;

		if (!len)
			continue;
		name = sl_format("%.*s", len, *entry);
		list_variable(&list, name);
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
