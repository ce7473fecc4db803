#include "settings.h"

#include <stdlib.h>
#include <string.h>

#include "../common/locate.h"
#include "../common/tool.h"
#include "base/config.h"
#include "environment.h"
#include "forward.h"
#include "gpus.h"

#define OFF_SLUICE "it would keep traffic off Sluice; unset it, or run without sluice-run"
#define UNSAFE "the MPI can crash or give wrong results with it; unset it"

/* What selects the transport. An inherited value is overridden, and one in an argument refused. */
static const struct selector {
	const char *name, *value;
	bool only_if_set; /* another spelling, which matters only when it is inherited */
} selectors[] = {
	{ "FI_PROVIDER", "sluice", false },
	{ SL_MCA "mtl", "ofi", false },
	{ SL_MCA "mtl_ofi_provider_include", "sluice", false },
	{ SL_MCA "opal_common_ofi_provider_include", "sluice", true },
	{ "MPIR_CVAR_CH4_NETMOD", "ofi", false },
	{ "MPIR_CVAR_OFI_USE_PROVIDER", "sluice", true },
	{ "MVP_CH4_NETMOD", "ofi", true },
	{ "I_MPI_OFI_PROVIDER", "sluice", true },
	{ "HYDRA_ENV", "all", true },
};

static void select_transport(const struct sl_launch *launch, const struct selector *selector)
{
	/* Open MPI's native components heed nothing that it has been told about libfabric. */
	const bool matters =
		launch->libfabric || strncmp(selector->name, SL_MCA, strlen(SL_MCA)) != 0;

	if (selector->only_if_set && !getenv(selector->name))
		return;
	/* Open MPI refuses the two together, and FI_PROVIDER is enough. */
	if (strstr(selector->name, "_provider_include") &&
	    (getenv(SL_MCA "mtl_ofi_provider_exclude") ||
	     getenv(SL_MCA "opal_common_ofi_provider_exclude")))
		return;
	if (matters)
		sl_select(launch, selector->name, selector->value, OFF_SLUICE);
	else
		sl_set_unless_chosen(launch, selector->name, selector->value);
}

static bool is_inherited(const char *name, const char *value)
{
	return !strcmp(sl_inherited(name), value);
}

/* Emptied and not unset, so that --env still prints what is set only where it is inherited. */
static void forget_if(const char *name, const char *values)
{
	if (sl_has_item(values, sl_inherited(name), ' '))
		setenv(name, "", 1);
}

/* What an earlier sluice-run has set, perhaps for other options, is not the site's choice. */
static void forget_earlier_run(const struct sl_launch *launch)
{
	if (!is_inherited("FI_PROVIDER", "sluice") || !sl_was_forwarded())
		return;
	forget_if(SL_MCA "btl", "self self,ofi ^ofi");
	if (launch->libfabric && is_inherited(SL_MCA "pml", "sluice")) {
		sl_readmit(SL_MCA "osc", "rdma");
		sl_readmit(SL_MCA "btl", "ofi");
	}
	forget_if(SL_MCA "pml", "sluice cm");
	forget_if("MPIR_CVAR_NOLOCAL", "0 1");
	forget_if("I_MPI_FABRICS", "shm:ofi ofi");
	forget_if("MVP_NOLOCAL", "0 1");
}

/* Of two providers with one name libfabric takes the newer, wherever it stands in the path. */
static void find_provider(const struct sl_launch *launch)
{
	static const char variable[] = "FI_PROVIDER_PATH";
	const char *own = sl_inherited(variable);
	/* An @ asks for the path's order. Standing alone, it does no harm where it is unknown. */
	char *path = sl_format("%s%s", *own == '@' ? "@:" : "", launch->provider_dir);
	char found[PATH_MAX];
	bool conflict = false;

	own += *own == '@';
	for (char *dir; (dir = sl_take_item(&own, ':')); free(dir)) {
		if (sl_module_in(&sl_provider, dir, found))
			conflict |= strcmp(found, launch->provider_dir) != 0;
		else
			sl_add_item(&path, dir, ':');
	}
	if (conflict)
		sl_replace(launch, variable, path,
		           "it leads to another Sluice; take that out, or use its own sluice-run");
	else
		sl_set(launch, variable, path);
	free(path);
}

static const char *pml(const struct sl_launch *launch)
{
	return launch->libfabric ? "cm" : "sluice";
}

bool sl_asks_for_libfabric(const struct sl_command *command)
{
	const char *chosen = sl_option_for(command, SL_MCA "pml");

	return chosen && !strcmp(chosen, "cm");
}

/* The path replaces Open MPI's own, and its search ends at a folder that does not exist. Under the
 * short name, Open MPI 5 would hand it to PMIx too. */
static void find_components(const struct sl_launch *launch)
{
	static const char variable[] = SL_MCA "opal_mca_base_component_path";
	const char *own = sl_inherited(variable);
	char *path = sl_format("%s", launch->component_dir);

	if (!*own)
		own = sl_inherited(SL_MCA "mca_base_component_path");
	if (!*own)
		own = "SYS_DEFAULT:USER_DEFAULT";
	for (char *dir; (dir = sl_take_item(&own, ':')); free(dir))
		sl_add_item(&path, dir, ':');
	sl_set(launch, variable, path);
	free(path);
}

static void route_natively(const struct sl_launch *launch)
{
	find_components(launch);
	sl_exclude(launch, SL_MCA "osc", "ucx,rdma", "sluice", OFF_SLUICE);
	/* These collectives run on UCX, and some builds turn them on. */
	sl_set_unless_chosen(launch, SL_MCA "coll_hcoll_enable", "0");
	sl_set_unless_chosen(launch, SL_MCA "coll_ucc_enable", "0");
	/* Nothing uses a BTL, and each takes time and memory to start. But a site's list does no
	 * harm, and osc/rdma, which the user's own list may let in, looks for one at every window.
	 */
	if (*sl_inherited(SL_MCA "btl") || sl_option_for(&launch->command, SL_MCA "osc"))
		sl_exclude(launch, SL_MCA "btl", "ofi", "", UNSAFE);
	else
		sl_set(launch, SL_MCA "btl", "self");
}

static void route_through_libfabric(const struct sl_launch *launch)
{
	/* These collectives have transports of their own. */
	sl_exclude(launch, SL_MCA "coll", "sm,han,xhc,acoll,ucc,hcoll", "", OFF_SLUICE);
	sl_exclude(launch, SL_MCA "osc", "ucx", "", OFF_SLUICE);
	sl_select(launch, SL_MCA "btl", "self,ofi", OFF_SLUICE);
	sl_select(launch, SL_MCA "osc_rdma_btls", "ofi", OFF_SLUICE);
	/* Open MPI's own cache keeps a region registered after the heap has shrunk and grown again,
	 * and puts then land in pages that the process no longer has. */
	sl_require(launch, SL_MCA "opal_leave_pinned", "0", UNSAFE);
	if (getenv(SL_MCA "mpi_leave_pinned"))
		sl_require(launch, SL_MCA "mpi_leave_pinned", "0", UNSAFE);
	/* Left to use atomics for accumulates, Open MPI 4 aborts on all but add and swap, and Open
	 * MPI 5 asks for the unsigned minimum or maximum of signed integers. */
	sl_require(launch, SL_MCA "osc_rdma_acc_use_amo", "0", UNSAFE);
	/* Up to this many elements get two round trips each, and Open MPI 4 then unpacks a derived
	 * result from the wrong place. At 0, a swap would not be atomic with a compare-and-swap. */
	sl_require(launch, SL_MCA "osc_rdma_network_max_amo", "1", UNSAFE);
	/*
	 * Leaves MPI_Win_allocate within a node to osc/sm, as Open MPI 5 does. In 4.1.4, osc/rdma
	 * crashes in MPI_Compare_and_swap on such a window, over its own transport too.
	 */
	sl_require(launch, SL_MCA "osc_rdma_priority", "90", UNSAFE);
}

static void route_open_mpi(const struct sl_launch *launch)
{
	sl_select(launch, SL_MCA "pml", pml(launch), OFF_SLUICE);
	/* The user's own --mca osc replaces our list, and must not favour UCX by accident. */
	sl_set_unless_chosen(launch, SL_MCA "osc_ucx_priority", "0");
	(launch->libfabric ? route_through_libfabric : route_natively)(launch);
}

static bool takes_effect(const struct sl_assignment *assignment)
{
	return !assignment->yields || !getenv(assignment->name);
}

bool sl_one_kind_of_device(const struct sl_command *command)
{
	char **settings = sl_must(calloc(command->assignment_count + 1, sizeof(*settings)));
	struct sl_config config;
	size_t count = 0;

	for (size_t i = 0; i < command->assignment_count; i++) {
		const struct sl_assignment *given = &command->assignments[i];

		if (takes_effect(given))
			settings[count++] = sl_format("%s=%s", given->name, given->value);
	}
	sl_config_peek(&config, (const char *const *)settings);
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
	const char *why = launch->all_traffic
	                          ? OFF_SLUICE
	                          : "the MPI keeps the traffic within a node and Sluice has the "
	                            "rest; unset it, or give sluice-run the option --all-traffic";

	sl_require(launch, "MPIR_CVAR_NOLOCAL", nolocal, why);
	if (getenv("MVP_NOLOCAL"))
		sl_require(launch, "MVP_NOLOCAL", nolocal, why);
	sl_require(launch, "I_MPI_FABRICS", intel_fabrics(launch), why);
	/*
	 * After a matched probe of any source, MPICH 5 looks the sender up under an index of -1 if
	 * it receives in pieces, and crashes. When it packs, it needs no sender.
	 */
	sl_require(launch, "MPIR_CVAR_CH4_OFI_ENABLE_PT2PT_NOPACK", "0", UNSAFE);
	/* Without it MPICH uses none of our atomics; fi_sluice(7) says why. */
	sl_set_unless_chosen(launch, "FI_SLUICE_MPICH_ATOMICS", "1");
}

/* An MPI that is built for GPUs may still leave them off. A login node need not have one. */
static void turn_on_gpus(const struct sl_launch *launch)
{
	const char *vendor = sl_gpu_vendor_here();

	if ((vendor ? !strcmp(vendor, "CUDA") : launch->command.may_leave_node) &&
	    sl_open_mpi_has_cuda(&launch->command))
		sl_set_unless_chosen(launch, SL_MCA "opal_cuda_support", "1");
	if (!vendor)
		return;
	sl_set_unless_chosen(launch, "MPIR_CVAR_CH4_OFI_ENABLE_HMEM", "1");
	/* Below this it would inject from a GPU's memory, which it has not registered. */
	sl_set_unless_chosen(launch, "MPIR_CVAR_CH4_OFI_GPU_RDMA_THRESHOLD", "257");
}

void sl_apply_settings(const struct sl_launch *launch)
{
	forget_earlier_run(launch);
	sl_inherit_listed(launch);
	find_provider(launch);
	for (size_t i = 0; i < SL_LENGTH(selectors); i++)
		select_transport(launch, &selectors[i]);
	route_open_mpi(launch);
	route_mpich(launch);
	turn_on_gpus(launch);
	sl_forward_settings(launch);
}

/* Open MPI 4's osc/pt2pt makes windows of messages, which Sluice carries. */
bool sl_windows_go_elsewhere(const struct sl_launch *launch, bool open_mpi_4)
{
	const char *list = sl_option_for(&launch->command, SL_MCA "osc");

	if (!list || sl_admits(list, launch->libfabric ? "rdma" : "sluice"))
		return false;
	return sl_admits(list, "rdma") ||
	       (sl_admits(list, "ucx") && !(open_mpi_4 && sl_admits(list, "pt2pt")));
}

static noreturn void refuse(const char *option, const char *cure)
{
	sl_say("'%s' would take the job off Sluice; %s", option, cure);
	exit(2);
}

static void check_assignment(const struct sl_launch *launch, const struct sl_assignment *given)
{
	const bool nolocal = sl_has_item("MPIR_CVAR_NOLOCAL,MVP_NOLOCAL", given->name, ',');
	const bool fabrics = !strcmp(given->name, "I_MPI_FABRICS");

	for (size_t i = 0; i < SL_LENGTH(selectors); i++)
		if (!strcmp(given->name, selectors[i].name) &&
		    strcmp(given->value, selectors[i].value) != 0 &&
		    (!given->yields || (selectors[i].only_if_set && takes_effect(given))))
			refuse(given->spelling, "leave it out, or run without sluice-run");
	if (!given->yields && !strcmp(given->name, SL_MCA "pml") &&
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
