#include "hosts/libfabric/host.h"

#include <stdlib.h>

#include "base/env.h"
#include "base/knob.h"
#include "device/verbs/survey.h"

static bool has_all(uint64_t bits, uint64_t wanted)
{
	return (bits & wanted) == wanted;
}

enum sl_fi_host sl_fi_recognise(const struct fi_info *hints)
{
	const struct fi_tx_attr *tx = hints ? hints->tx_attr : NULL;

	if (!tx || !hints->rx_attr || !hints->ep_attr || !hints->domain_attr)
		return SL_FI_OTHER;
	if (hints->ep_attr->protocol == SL_FI_PROTO_MPICH ||
	    (has_all(hints->mode, FI_CONTEXT | FI_ASYNC_IOV | FI_RX_CQ_DATA) &&
	     hints->ep_attr->mem_tag_format && tx->op_flags & FI_COMPLETION))
		return SL_FI_MPICH;
	if (hints->fabric_attr && hints->fabric_attr->prov_name)
		return SL_FI_OTHER;
	if (has_all(hints->caps, FI_TAGGED | FI_LOCAL_COMM | FI_REMOTE_COMM) &&
	    !(hints->caps & (FI_RMA | FI_ATOMIC)) && tx->msg_order == FI_ORDER_SAS &&
	    hints->domain_attr->resource_mgmt == FI_RM_ENABLED)
		return SL_FI_OPEN_MPI_MTL;
	if (hints->mode == (FI_CONTEXT | FI_CONTEXT2) && !(hints->caps & FI_TAGGED) &&
	    tx->op_flags & FI_DELIVERY_COMPLETE && tx->iov_limit == 1 &&
	    hints->rx_attr->iov_limit == 1)
		return SL_FI_OPEN_MPI_BTL;
	return SL_FI_OTHER;
}

/* A list that starts with a caret names what to leave out. */
static bool lists_us(const char *list)
{
	if (!list || *list == '^')
		return false;
	for (;; list++) {
		const char *start = list;

		list += strcspn(list, ",;");
		if (sl_text_is(sl_text_trim(start, list), SL_FI_NAME))
			return true;
		if (!*list)
			return false;
	}
}

bool sl_fi_is_named(const struct fi_info *hints)
{
	const enum sl_fi_host host = sl_fi_recognise(hints);
	const struct fi_fabric_attr *fabric = hints ? hints->fabric_attr : NULL;

	if (lists_us(getenv("FI_PROVIDER")) ||
	    (fabric && (lists_us(fabric->prov_name) || lists_us(fabric->name))) ||
	    (hints && hints->domain_attr && lists_us(hints->domain_attr->name)))
		return true;
	/* Open MPI applies its include list to the answers, and leaves it out of the hints. */
	return (host == SL_FI_OPEN_MPI_MTL || host == SL_FI_OPEN_MPI_BTL) &&
	       (lists_us(getenv("OMPI_MCA_mtl_ofi_provider_include")) ||
	        lists_us(getenv("OMPI_MCA_btl_ofi_provider_include")) ||
	        lists_us(getenv("OMPI_MCA_opal_common_ofi_provider_include")));
}

/* Hosts ask many times, so the process is examined once. */
static struct {
	pthread_once_t once;
	struct sl_env env;
	int settings_error;
	bool has_adapter;
	char no_adapter[256];
} process = { .once = PTHREAD_ONCE_INIT,
	      .no_adapter = "SLUICE_DEVICES leaves verbs out; set it to auto" };

/* Other faults than a plain lack of adapters are left for fi_domain() to meet. */
static bool find_adapter(void)
{
	struct sl_survey *survey = malloc(sizeof(*survey));
	struct sl_env quiet = process.env;
	int status;

	if (!survey)
		return true;
	quiet.config.log = SL_LOG_ERROR;
	status = sl_verbs_survey(&quiet, survey, process.no_adapter, sizeof(process.no_adapter));
	free(survey);
	return status != -ENODEV;
}

static void examine_process(void)
{
	process.env.system = &sl_linux;
	process.settings_error = sl_config_read(&process.env.config, &sl_linux, NULL);
	process.has_adapter = process.env.config.devices.verbs && find_adapter();
}

static const struct sl_env *examined(void)
{
	pthread_once(&process.once, examine_process);
	return &process.env;
}

int sl_fi_settings_error(void)
{
	examined();
	return process.settings_error;
}

bool sl_fi_has_adapter(void)
{
	examined();
	return process.has_adapter;
}

void sl_fi_warn_of_no_adapter(void)
{
	static atomic_bool said;
	const struct sl_env *env = examined();

	if (!atomic_exchange(&said, true))
		sl_warn(env, "FI_REMOTE_COMM is not offered: %s", process.no_adapter);
}

/* Left to its defaults, Open MPI asks for the unsigned minimum of signed integers, and keeps
 * registrations of memory that it no longer has. The provider can detect neither. */
bool sl_fi_suits_open_mpi_windows(void)
{
	static atomic_bool said;
	const char *rank = getenv("PMIX_RANK");

	if (getenv("OMPI_MCA_osc_rdma_acc_use_amo") && getenv("OMPI_MCA_opal_leave_pinned"))
		return true;
	if ((!rank || !strcmp(rank, "0")) && !atomic_exchange(&said, true))
		sl_warn(examined(),
		        "Open MPI's windows will not use Sluice, since its default "
		        "settings give wrong results there; start the job with sluice-run");
	return false;
}

int sl_fi_read_switch(const char *name, bool *on)
{
	/* The field of any switch will do to parse into. */
	static const struct sl_knob knob = { .kind = SL_KNOB_SWITCH,
		                             .offset = offsetof(struct sl_config, cma) };
	const char *value = getenv(name);
	struct sl_config parsed = { 0 };

	if (value) {
		const struct sl_text text = sl_text_trim(value, value + strlen(value));

		if (text.length && !sl_knob_parse(&knob, text, &parsed))
			return sl_fi_refuse(-FI_EINVAL, "%s=%.64s is not valid: it takes on or off",
			                    name, value);
	}
	*on = parsed.cma;
	return 0;
}
