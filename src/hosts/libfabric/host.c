#include "hosts/libfabric/host.h"

#include <strings.h>

static bool has_all(uint64_t bits, uint64_t wanted)
{
	return (bits & wanted) == wanted;
}

/* FI_RESTRICTED_COMP, which the headers of libfabric 2 no longer have. */
#define RESTRICTED_COMPLETIONS (UINT64_C(1) << 53)

enum sl_fi_host sl_fi_recognise(const struct fi_info *hints)
{
	const struct fi_tx_attr *tx = hints ? hints->tx_attr : NULL;

	if (!tx || !hints->rx_attr || !hints->ep_attr || !hints->domain_attr)
		return SL_FI_OTHER;
	if (hints->ep_attr->protocol == SL_FI_PROTO_MPICH)
		return SL_FI_MPICH;
	if (hints->ep_attr->protocol == SL_FI_PROTO_INTEL_MPI)
		return SL_FI_INTEL_MPI;
	if (has_all(hints->mode, FI_CONTEXT | FI_ASYNC_IOV | FI_RX_CQ_DATA) &&
	    tx->op_flags & FI_COMPLETION) {
		if (hints->ep_attr->mem_tag_format)
			return SL_FI_MPICH;
		if (tx->op_flags & FI_DELIVERY_COMPLETE &&
		    hints->domain_attr->mode & RESTRICTED_COMPLETIONS)
			return SL_FI_INTEL_MPI;
	}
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

/* Ignores case, and the white space around the `length` bytes of `text`. */
static bool is_word(const char *text, size_t length, const char *word)
{
	static const char spaces[] = " \t\r\n";
	const size_t start = strspn(text, spaces), end = start + strlen(word);

	return !strncasecmp(text + start, word, end - start) &&
	       end + strspn(text + end, spaces) == length;
}

/* A list that starts with a caret names what to leave out. */
static bool lists_us(const char *list)
{
	if (!list || *list == '^')
		return false;
	for (;; list++) {
		const size_t length = strcspn(list, ",;");

		if (is_word(list, length, SL_FI_NAME))
			return true;
		list += length;
		if (!*list)
			return false;
	}
}

bool sl_fi_is_named(const struct fi_info *hints, enum sl_fi_host host)
{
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

/* Left to its defaults, Open MPI asks for the unsigned minimum of signed integers, and keeps
 * registrations of memory that it no longer has. The provider can detect neither. */
bool sl_fi_suits_open_mpi_windows(void)
{
	static atomic_bool said;
	const char *rank = getenv("PMIX_RANK");

	if (getenv("OMPI_MCA_osc_rdma_acc_use_amo") && getenv("OMPI_MCA_opal_leave_pinned"))
		return true;
	if ((!rank || !strcmp(rank, "0")) && !atomic_exchange(&said, true))
		sluice_log(SLUICE_LOG_WARN,
		           "Open MPI's windows will not use Sluice, since its default "
		           "settings give wrong results there; start the job with sluice-run");
	return false;
}

int sl_fi_read_switch(const char *name, bool *on)
{
	static const char *const words[] = {
		"off", "on", "no", "yes", "false", "true", "0", "1", ""
	};
	const char *value = getenv(name);

	for (size_t i = 0; i < SL_FI_COUNT(words); i++) {
		*on = i % 2;
		if (!value || is_word(value, strlen(value), words[i]))
			return 0;
	}
	return sl_fi_refuse(-FI_EINVAL, "%s=%.64s is not valid: it takes on or off", name, value);
}
