/* component.c: how Open MPI selects the PML, and the table of its calls. */
#include "hosts/ompi/pml/pml.h"
#include "ompi/mca/pml/base/base.h"
#include "ompi/runtime/params.h"

#if OMPI_MAJOR_VERSION >= 5
#define PML_VERSION MCA_PML_BASE_VERSION_2_1_0
#else
#define PML_VERSION MCA_PML_BASE_VERSION_2_0_0
#endif

/* Above those of UCX, ob1 and cm. */
#define PRIORITY 100
#define MAX_CONTEXT_ID ((1U << 20) - 1)

static int add_procs(ompi_proc_t **procs, size_t count)
{
	return mca_pml_base_pml_check_selected("sluice", procs, count);
}

static int del_procs(ompi_proc_t **procs, size_t count)
{
	return OMPI_SUCCESS;
}

static int enable(bool on)
{
	sl_ompi_find_devices();
	sl_pml_take_over_waits();
	return OMPI_SUCCESS;
}

static int dump(ompi_communicator_t *comm, int verbose)
{
	return OMPI_ERR_NOT_SUPPORTED;
}

#if OMPI_MAJOR_VERSION >= 5 && OPAL_ENABLE_FT_MPI
/* Without --with-ft, a revocation only fails this process's later calls, as it does on ob1. */
static int revoke_comm(ompi_communicator_t *comm, bool collectives_only)
{
	for (; comm; comm = OMPI_COMM_IS_INTER(comm) ? comm->c_local_comm : NULL) {
		comm->comm_revoked |= !collectives_only;
		comm->coll_revoked = true;
	}
	return OMPI_SUCCESS;
}
#endif

static mca_pml_base_module_t module = {
#if OMPI_MAJOR_VERSION >= 5 && OPAL_ENABLE_FT_MPI
	.pml_revoke_comm = revoke_comm,
#endif
	.pml_add_procs = add_procs,
	.pml_del_procs = del_procs,
	.pml_enable = enable,
	.pml_add_comm = sl_pml_add_comm,
	.pml_del_comm = sl_pml_del_comm,
	.pml_irecv_init = sl_pml_irecv_init,
	.pml_irecv = sl_pml_irecv,
	.pml_recv = sl_pml_recv,
	.pml_isend_init = sl_pml_isend_init,
	.pml_isend = sl_pml_isend,
	.pml_send = sl_pml_send,
	.pml_iprobe = sl_pml_iprobe,
	.pml_probe = sl_pml_probe,
	.pml_start = sl_pml_start,
	.pml_improbe = sl_pml_improbe,
	.pml_mprobe = sl_pml_mprobe,
	.pml_imrecv = sl_pml_imrecv,
	.pml_mrecv = sl_pml_mrecv,
	.pml_dump = dump,
	.pml_max_contextid = MAX_CONTEXT_ID,
	.pml_max_tag = INT_MAX,
#if OMPI_MAJOR_VERSION >= 5
	.pml_flags = MCA_PML_BASE_FLAG_SUPPORTS_EXT_CID,
#endif
};

/* Unless it is told of one, Open MPI tries only the PMLs on this list. */
static int open_component(void)
{
	char *name = strdup("sluice");

	return name && opal_pointer_array_add(&mca_pml_base_pml, name) >= 0
	               ? OMPI_SUCCESS
	               : OMPI_ERR_OUT_OF_RESOURCE;
}

static bool is_named(void)
{
	const char **list = NULL;

	mca_base_var_get_value(mca_base_var_find("ompi", "pml", NULL, NULL), &list, NULL, NULL);
	return list && *list && **list && **list != '^';
}

/* Why this job is better left to another PML, or NULL. */
static const char *obstacle(void)
{
	const char *why;

#if OMPI_MAJOR_VERSION >= 5 && OPAL_ENABLE_FT_MPI
	/* Open MPI would then read every request as one of ob1's. */
	if (ompi_ftmpi_enabled)
		return "it lacks Open MPI's fault tolerance; leave out --with-ft, or use another "
		       "PML";
#endif
	if (!is_named() && ompi_process_info.num_local_peers + 1U < ompi_process_info.num_procs &&
	    sluice_check_network(&why))
		return why;
	return NULL;
}

static int finalize(void)
{
	sl_pml_give_back_waits();
	sl_pml_pool_empty();
	sl_pml_peers_close();
	return sl_ompi_close();
}

static mca_pml_base_module_t *init(int *priority, bool progress_threads, bool threads)
{
	const char *why = obstacle();

	if (why)
		sluice_log(is_named() ? SLUICE_LOG_ERROR : SLUICE_LOG_INFO,
		           "Sluice does not carry this job: %s", why);
	if (why || sl_ompi_open())
		return NULL;
	if (sl_pml_peers_open()) {
		finalize();
		return NULL;
	}
	*priority = PRIORITY;
	return &module;
}

const mca_pml_base_component_t sl_pml_component = {
	.pmlm_version = { PML_VERSION, SL_OMPI_COMPONENT, .mca_open_component = open_component },
	.pmlm_init = init,
	.pmlm_finalize = finalize,
};
