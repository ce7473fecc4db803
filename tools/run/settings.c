#include "settings.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "../common/tool.h"
#include "base/config.h"
#include "gpus.h"

#define MCA "OMPI_MCA_"

/* What selects the transport. The user's own value is overridden, or refused in an argument. */
static const struct selector {
	const char *name, *value;
	bool only_if_set; /* another spelling, which matters only when it is inherited */
} selectors[] = {
	{ "FI_PROVIDER", "sluice", false },
	{ MCA "mtl", "ofi", false },
	{ MCA "mtl_ofi_provider_include", "sluice", false },
	{ MCA "opal_common_ofi_provider_include", "sluice", true },
	{ "MPIR_CVAR_CH4_NETMOD", "ofi", false },
	{ "MPIR_CVAR_OFI_USE_PROVIDER", "sluice", true },
	{ "MVP_CH4_NETMOD", "ofi", true },
	{ "I_MPI_OFI_PROVIDER", "sluice", true },
	{ "HYDRA_ENV", "all", true },
};

static void print_setting(const char *name, const char *value)
{
	printf("export %s='", name);
	for (; *value; value++) {
		if (*value == '\'')
			fputs("'\\''", stdout);
		else
			putchar(*value);
	}
	puts("'");
}

static void set(const struct sl_launch *launch, const char *name, const char *value)
{
	if (launch->print)
		print_setting(name, value);
	if (setenv(name, value, 1))
		sl_die("cannot set %s: %m", name);
}

static bool has_item(const char *list, const char *item, char separator)
{
	const size_t len = strlen(item);

	for (const char *at = list; len && (at = strstr(at, item)); at++)
		if ((at == list || at[-1] == separator || at[-1] == '^') &&
		    (!at[len] || at[len] == separator))
			return true;
	return false;
}

/* Appends to the allocated *@list. Settings applied twice, by --env and again, stay the same. */
static void add_item(char **list, const char *item, char separator)
{
	char *longer;

	if (has_item(*list, item, separator))
		return;
	if (!**list || !strcmp(*list, "^"))
		longer = sl_format("%s%s", *list, item);
	else
		longer = sl_format("%s%c%s", *list, separator, item);
	free(*list);
	*list = longer;
}

static char *inherited(const char *name)
{
	const char *value = getenv(name);

	return sl_format("%s", value ? value : "");
}

/* Excluding, unlike including, works when an Open MPI lacks a component. */
static void exclude(const struct sl_launch *launch, const char *name, const char *const unwanted[])
{
	const char *own = getenv(name);
	char *list = sl_format("%s", own && *own == '^' ? own : "^");

	for (; *unwanted; unwanted++)
		add_item(&list, *unwanted, ',');
	set(launch, name, list);
	free(list);
}

static const char *pml(const struct sl_launch *launch)
{
	return launch->libfabric ? "cm" : "sluice";
}

/* The value that an option gives to an MCA parameter, or NULL. */
static const char *option_for(const struct sl_command *command, const char *name)
{
	for (size_t i = 0; i < command->assignment_count; i++)
		if (!command->assignments[i].yields && !strcmp(command->assignments[i].name, name))
			return command->assignments[i].value;
	return NULL;
}

bool sl_asks_for_libfabric(const struct sl_command *command)
{
	const char *chosen = option_for(command, MCA "pml");

	return chosen && !strcmp(chosen, "cm");
}

/* The path replaces Open MPI's own, and its search ends at a folder that does not exist. Under the
 * short name, Open MPI 5 would hand it to PMIx too. */
static void route_natively(const struct sl_launch *launch)
{
	static const char variable[] = MCA "opal_mca_base_component_path";
	const char *own = getenv(variable);
	char *path;

	if (!own || !*own)
		own = getenv(MCA "mca_base_component_path");
	if (!own || !*own)
		own = "SYS_DEFAULT:USER_DEFAULT";
	path = has_item(own, launch->component_dir, ':')
	               ? sl_format("%s", own)
	               : sl_format("%s:%s", launch->component_dir, own);
	set(launch, variable, path);
	free(path);
	/* Nothing uses a BTL, and each takes time and memory to start. But osc/rdma, which the
	 * user's own list may let in, looks for one at every window. */
	exclude(launch, MCA "osc", (const char *const[]){ "ucx", "rdma", NULL });
	set(launch, MCA "btl", option_for(&launch->command, MCA "osc") ? "^ofi" : "self");
}

static void route_through_libfabric(const struct sl_launch *launch)
{
	/* These collectives have transports of their own. */
	static const char *const colls[] = { "sm", "han", "xhc", "acoll", "ucc", "hcoll", NULL };

	exclude(launch, MCA "coll", colls);
	exclude(launch, MCA "osc", (const char *const[]){ "ucx", NULL });
	set(launch, MCA "btl", "self,ofi");
	set(launch, MCA "osc_rdma_btls", "ofi");
	/* Open MPI's own cache keeps a region registered after the heap has shrunk and grown again,
	 * and puts then land in pages that the process no longer has. */
	set(launch, MCA "opal_leave_pinned", "0");
	/* Left to use atomics for accumulates, Open MPI 4 aborts on all but add and swap, and Open
	 * MPI 5 asks for the unsigned minimum or maximum of signed integers. */
	set(launch, MCA "osc_rdma_acc_use_amo", "0");
	/* Up to this many elements get two round trips each, and Open MPI 4 then unpacks a derived
	 * result from the wrong place. At 0, a swap would not be atomic with a compare-and-swap. */
	set(launch, MCA "osc_rdma_network_max_amo", "1");
	/*
	 * Leaves MPI_Win_allocate within a node to osc/sm, as Open MPI 5 does. In 4.1.4, osc/rdma
	 * crashes in MPI_Compare_and_swap on such a window, over its own transport too.
	 */
	set(launch, MCA "osc_rdma_priority", "90");
}

static void route_open_mpi(const struct sl_launch *launch)
{
	const char *earlier = getenv(MCA "pml");

	/* What an earlier sluice-run has excluded, this route may need. */
	if (launch->libfabric && earlier && !strcmp(earlier, "sluice"))
		unsetenv(MCA "osc");
	set(launch, MCA "pml", pml(launch));
	/* The user's own --mca osc replaces our list, and must not favour UCX by accident. */
	set(launch, MCA "osc_ucx_priority", "0");
	(launch->libfabric ? route_through_libfabric : route_natively)(launch);
}

static void drop_line(const struct sl_system *system, const char *line)
{
	(void)system;
	(void)line;
}

static bool takes_effect(const struct sl_assignment *assignment)
{
	return !assignment->yields || !getenv(assignment->name);
}

bool sl_one_kind_of_device(const struct sl_command *command)
{
	char **settings = sl_must(calloc(command->assignment_count + 1, sizeof(*settings)));
	struct sl_system quiet = sl_linux;
	struct sl_config config;
	size_t count = 0;

	for (size_t i = 0; i < command->assignment_count; i++) {
		const struct sl_assignment *given = &command->assignments[i];

		if (takes_effect(given))
			settings[count++] = sl_format("%s=%s", given->name, given->value);
	}
	/* A bad knob is for the ranks to report. */
	quiet.log = drop_line;
	sl_config_read(&config, &quiet, (const char *const *)settings);
	while (count)
		free(settings[--count]);
	free(settings);
	return config.devices.shm != (config.devices.verbs || config.devices.tcp);
}

static const char *intel_fabrics(const struct sl_launch *launch)
{
	return launch->all_traffic ? "ofi" : "shm:ofi";
}

static void route_mpich(const struct sl_launch *launch)
{
	const char *nolocal = launch->all_traffic ? "1" : "0";

	set(launch, "MPIR_CVAR_NOLOCAL", nolocal);
	if (getenv("MVP_NOLOCAL"))
		set(launch, "MVP_NOLOCAL", nolocal);
	set(launch, "I_MPI_FABRICS", intel_fabrics(launch));
	/*
	 * After a matched probe of any source, MPICH 5 looks the sender up under an index of -1 if
	 * it receives in pieces, and crashes. When it packs, it needs no sender.
	 */
	set(launch, "MPIR_CVAR_CH4_OFI_ENABLE_PT2PT_NOPACK", "0");
	/* Without it MPICH uses none of our atomics; fi_sluice(7) says why. */
	set(launch, "FI_SLUICE_MPICH_ATOMICS", "1");
}

static void set_unless_chosen(const struct sl_launch *launch, const char *name, const char *value)
{
	const char *own = getenv(name);

	if (!own || !*own)
		set(launch, name, value);
}

/* An MPI that is built for GPUs may still leave them off. A login node need not have one. */
static void turn_on_gpus(const struct sl_launch *launch)
{
	const char *vendor = sl_gpu_vendor_here();

	if ((vendor ? !strcmp(vendor, "CUDA") : launch->command.may_leave_node) &&
	    sl_open_mpi_has_cuda(&launch->command))
		set_unless_chosen(launch, MCA "opal_cuda_support", "1");
	if (!vendor)
		return;
	set_unless_chosen(launch, "MPIR_CVAR_CH4_OFI_ENABLE_HMEM", "1");
	/* Below this it would inject from a GPU's memory, which it has not registered. */
	set_unless_chosen(launch, "MPIR_CVAR_CH4_OFI_GPU_RDMA_THRESHOLD", "257");
}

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
	add_item(list, item, ';');
	free(item);
}

/* Open MPI 4 wants each name. It refuses -x beside mca_base_env_list, but not beside this list. */
static void forward_open_mpi_4(const struct sl_launch *launch)
{
	char *list = sl_format("FI_PROVIDER");

	list_variable(&list, "FI_PROVIDER_PATH");
	for (char **entry = environ; *entry; entry++) {
		const int len = knob_name_length(*entry);
		char *name;

		if (!len)
			continue;
		name = sl_format("%.*s", len, *entry);
		list_variable(&list, name);
		if (launch->print)
			print_setting(name, *entry + len + 1);
		free(name);
	}
	set(launch, MCA "mca_base_env_list_internal", list);
	free(list);
}

static void forward_open_mpi_5(const struct sl_launch *launch)
{
	static const char variable[] = "PMIX_MCA_pmdl_ompi_include_envars";
	static const char *const patterns[] = { "OMPI_*", "OPAL_*", "FI_PROVIDER*", "SLUICE_*" };
	char *list = inherited(variable);

	for (size_t i = 0; i < SL_LENGTH(patterns); i++)
		add_item(&list, patterns[i], ',');
	set(launch, variable, list);
	free(list);
}

/* srun inherits the --export of its sbatch, which may have been NONE or a list. */
static void forward_slurm(const struct sl_launch *launch)
{
	static const char *const variables[] = { "SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV" };

	for (size_t i = 0; i < SL_LENGTH(variables); i++) {
		const char *own = getenv(variables[i]);
		char *list;

		if (i && !own)
			continue;
		/* The values that a list gives must still arrive. */
		if (own && sl_slurm_exports_all(own))
			list = sl_format("%s", own);
		else
			list = own && strchr(own, '=') ? sl_format("ALL,%s", own)
			                               : sl_format("ALL");
		set(launch, variables[i], list);
		free(list);
	}
}

void sl_apply_settings(const struct sl_launch *launch)
{
	set(launch, "FI_PROVIDER_PATH", launch->provider_dir);
	for (size_t i = 0; i < SL_LENGTH(selectors); i++)
		if (!selectors[i].only_if_set || getenv(selectors[i].name))
			set(launch, selectors[i].name, selectors[i].value);
	route_open_mpi(launch);
	route_mpich(launch);
	turn_on_gpus(launch);
	capitalise_knobs();
	forward_open_mpi_4(launch);
	forward_open_mpi_5(launch);
	forward_slurm(launch);
}

static bool admits(const char *list, const char *component)
{
	return !*list || has_item(list, component, ',') != (*list == '^');
}

/* Open MPI 4's osc/pt2pt makes windows of messages, which Sluice carries. */
bool sl_windows_go_elsewhere(const struct sl_launch *launch, bool open_mpi_4)
{
	const char *list = option_for(&launch->command, MCA "osc");

	if (!list || admits(list, launch->libfabric ? "rdma" : "sluice"))
		return false;
	return admits(list, "rdma") ||
	       (admits(list, "ucx") && !(open_mpi_4 && admits(list, "pt2pt")));
}

static noreturn void refuse(const char *option, const char *cure)
{
	sl_say("'%s' would take the job off Sluice; %s", option, cure);
	exit(2);
}

static void check_assignment(const struct sl_launch *launch, const struct sl_assignment *given)
{
	const bool nolocal = has_item("MPIR_CVAR_NOLOCAL,MVP_NOLOCAL", given->name, ',');
	const bool fabrics = !strcmp(given->name, "I_MPI_FABRICS");

	for (size_t i = 0; i < SL_LENGTH(selectors); i++)
		if (!strcmp(given->name, selectors[i].name) &&
		    strcmp(given->value, selectors[i].value) != 0 &&
		    (!given->yields || (selectors[i].only_if_set && takes_effect(given))))
			refuse(given->spelling, "leave it out, or run without sluice-run");
	if (!given->yields && !strcmp(given->name, MCA "pml") &&
	    strcmp(given->value, pml(launch)) != 0)
		refuse(given->spelling, "leave it out, or run without sluice-run");
	if (!given->yields && launch->all_traffic &&
	    ((nolocal && strcmp(given->value, "1") != 0) ||
	     (fabrics && strcmp(given->value, intel_fabrics(launch)) != 0)))
		refuse(given->spelling, "give sluice-run the option --host-shm instead");
}

void sl_refuse_conflicts(const struct sl_launch *launch)
{
	const struct sl_command *command = &launch->command;

	if (command->drops_environment)
		refuse(command->drops_environment, command->cure);
	for (size_t i = 0; i < command->assignment_count; i++)
		check_assignment(launch, &command->assignments[i]);
}
