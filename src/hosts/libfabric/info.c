/* info.c: fi_getinfo(). The core matches no hints, so all that Sluice lacks is refused here. */
#include "hosts/libfabric/host.h"

#define MESSAGES (FI_MSG | FI_TAGGED)
#define ONE_SIDED (FI_RMA | FI_ATOMIC)
#define MESSAGE_DIRECTIONS (FI_SEND | FI_RECV)
#define ONE_SIDED_DIRECTIONS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define DOMAIN_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define TX_CAPS (MESSAGES | ONE_SIDED | FI_SEND | FI_READ | FI_WRITE | FI_FENCE | FI_HMEM)
#define RX_CAPS                                                                              \
	(MESSAGES | ONE_SIDED | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_MULTI_RECV | \
	 FI_DIRECTED_RECV | FI_HMEM)
#define ALL_CAPS (TX_CAPS | RX_CAPS | DOMAIN_CAPS)

#define TX_OP_FLAGS (FI_COMPLETION | FI_INJECT | SL_FI_LEVELS)
#define RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV)
#define ORDER                                                                             \
	(FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | \
	 FI_ORDER_ATOMIC_WAW)
#define MR_MODE (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

/* Hosts split or refuse what is longer, so no message may reach it. */
#define MESSAGE_MAX (SIZE_MAX >> 2)
/* Queues grow and objects are limited by memory alone. This stands in for their number. */
#define PLENTY ((size_t)16384)
/* More are given on request. MPICH scatters any datatype that fits, however small its pieces, and
 * then overwrites the padding of long doubles with whatever a packing sender left there. */
#define USUAL_IOV_LIMIT ((size_t)8)
/* The core copies each part at the size that it has in the core's own release. */
#define PART_SIZE 512

uint64_t sl_fi_complete_caps(uint64_t caps)
{
	if (!(caps & (MESSAGES | ONE_SIDED)))
		caps |= MESSAGES | ONE_SIDED;
	if (caps & MESSAGES && !(caps & MESSAGE_DIRECTIONS))
		caps |= MESSAGE_DIRECTIONS;
	if (caps & ONE_SIDED && !(caps & ONE_SIDED_DIRECTIONS))
		caps |= ONE_SIDED_DIRECTIONS;
	return caps;
}

static bool is_our_name(const char *name)
{
	return !name || !strcmp(name, SL_FI_NAME);
}

static bool tx_fits(const struct fi_tx_attr *tx)
{
	return !tx || (!(tx->caps & ~ALL_CAPS) && !(tx->op_flags & ~TX_OP_FLAGS) &&
	               !(tx->msg_order & ~ORDER) && !tx->comp_order &&
	               tx->inject_size <= SLUICE_INJECT_MAX && tx->iov_limit <= SLUICE_IOV_MAX &&
	               tx->rma_iov_limit <= 1);
}

static bool rx_fits(const struct fi_rx_attr *rx)
{
	return !rx ||
	       (!(rx->caps & ~ALL_CAPS) && !(rx->op_flags & ~RX_OP_FLAGS) &&
	        !(rx->msg_order & ~ORDER) && !rx->comp_order && rx->iov_limit <= SLUICE_IOV_MAX);
}

static bool endpoint_fits(const struct fi_ep_attr *ep)
{
	return !ep || ((ep->type == FI_EP_UNSPEC || ep->type == FI_EP_RDM) &&
	               (ep->protocol == FI_PROTO_UNSPEC || ep->protocol == SL_FI_PROTO_MPICH ||
	                ep->protocol == SL_FI_PROTO_INTEL_MPI) &&
	               ep->max_msg_size <= MESSAGE_MAX && ep->tx_ctx_cnt <= 1 &&
	               ep->rx_ctx_cnt <= 1 && !ep->auth_key_size);
}

static bool domain_fits(const struct fi_domain_attr *domain)
{
	return !domain ||
	       (is_our_name(domain->name) && !(domain->caps & ~DOMAIN_CAPS) &&
	        domain->cq_data_size <= sizeof(uint64_t) && domain->mr_iov_limit <= 1 &&
	        domain->max_ep_tx_ctx <= 1 && domain->max_ep_rx_ctx <= 1 &&
	        !domain->max_ep_stx_ctx && !domain->max_ep_srx_ctx && !domain->auth_key_size);
}

static bool hints_fit(const struct fi_info *hints)
{
	return !(hints->caps & ~ALL_CAPS) && hints->addr_format == FI_FORMAT_UNSPEC &&
	       (!hints->dest_addr || hints->dest_addrlen == SLUICE_ADDRESS_SIZE) &&
	       (!hints->fabric_attr || is_our_name(hints->fabric_attr->name)) &&
	       tx_fits(hints->tx_attr) && rx_fits(hints->rx_attr) &&
	       endpoint_fits(hints->ep_attr) && domain_fits(hints->domain_attr);
}

/* Returns the registration mode in the caller's own terms, or 0 if it cannot follow it. */
static int agree_mr_mode(uint32_t version, const struct fi_info *hints)
{
	int offered;

	if (!hints || !hints->domain_attr)
		return MR_MODE;
	offered = hints->domain_attr->mr_mode;
	if (offered == FI_MR_BASIC || (version < FI_VERSION(1, 5) && offered == FI_MR_UNSPEC))
		return FI_MR_BASIC;
	return (offered & MR_MODE) == MR_MODE ? MR_MODE : 0;
}

static bool may_register_gpu(const struct fi_info *hints)
{
	return !hints || !hints->domain_attr || hints->domain_attr->mr_mode & FI_MR_HMEM;
}

/* Without FI_MR_HMEM every buffer has to be asked about, so a caller must then want FI_HMEM. */
static bool offers_hmem(const struct fi_info *hints)
{
	return (hints && hints->caps ? hints->caps & FI_HMEM : may_register_gpu(hints)) &&
	       !sluice_check_gpu(NULL);
}

/* Returns 0 if the caller wants one-sided operations and cannot follow their mode. */
static uint64_t agree_caps(uint64_t wanted, int mr_mode)
{
	uint64_t caps = wanted ? sl_fi_complete_caps(wanted) : ALL_CAPS;

	/* The engine fences one-sided operations, and no sends. */
	caps = (caps & ~(DOMAIN_CAPS | FI_FENCE)) | FI_LOCAL_COMM |
	       (caps & FI_SEND ? 0 : FI_FENCE) | (sluice_check_network(NULL) ? 0 : FI_REMOTE_COMM);
	if (caps & FI_MSG && caps & FI_RECV)
		caps |= FI_MULTI_RECV;
	if (mr_mode)
		return caps;
	return wanted & ONE_SIDED ? 0 : caps & ~(ONE_SIDED | ONE_SIDED_DIRECTIONS);
}

static void warn_of_no_network(void)
{
	static atomic_bool said;
	const char *why;

	if (sluice_check_network(&why) && !atomic_exchange(&said, true))
		sluice_log(SLUICE_LOG_WARN, "FI_REMOTE_COMM is not offered: %s", why);
}

/* Whether `caps` has what the hints need of the capabilities that Sluice only sometimes has. */
static bool caps_suffice(const struct fi_info *hints, enum sl_fi_host host, uint64_t caps)
{
	const uint64_t lacking =
		~caps & (hints->caps | (hints->tx_attr ? hints->tx_attr->caps : 0) |
	                 (hints->domain_attr ? hints->domain_attr->caps : 0));

	if (lacking & (FI_FENCE | FI_HMEM))
		return false;
	/* Open MPI asks for it even on one node, and does not look for it in the answer. */
	if (lacking & FI_REMOTE_COMM && host != SL_FI_OPEN_MPI_MTL) {
		warn_of_no_network();
		return false;
	}
	return host != SL_FI_OPEN_MPI_BTL || !(caps & FI_ATOMIC) || sl_fi_suits_open_mpi_windows();
}

static void free_info(struct fi_info *info)
{
	if (info->domain_attr)
		free(info->domain_attr->name);
	if (info->fabric_attr)
		free(info->fabric_attr->name);
	free(info->tx_attr);
	free(info->rx_attr);
	free(info->ep_attr);
	free(info->domain_attr);
	free(info->fabric_attr);
	free(info->src_addr);
	free(info->dest_addr);
	free(info);
}

/* The core frees each part by itself. */
static struct fi_info *allocate_info(bool with_destination)
{
	struct fi_info *info = calloc(1, PART_SIZE);

	if (!info)
		return NULL;
	if ((info->tx_attr = calloc(1, PART_SIZE)) && (info->rx_attr = calloc(1, PART_SIZE)) &&
	    (info->ep_attr = calloc(1, PART_SIZE)) && (info->domain_attr = calloc(1, PART_SIZE)) &&
	    (info->fabric_attr = calloc(1, PART_SIZE)) &&
	    (info->domain_attr->name = strdup(SL_FI_NAME)) &&
	    (info->fabric_attr->name = strdup(SL_FI_NAME)) &&
	    (info->src_addr = calloc(1, SLUICE_ADDRESS_SIZE)) &&
	    (!with_destination || (info->dest_addr = malloc(SLUICE_ADDRESS_SIZE))))
		return info;
	free_info(info);
	return NULL;
}

static void describe(struct fi_info *info, uint64_t caps, int mr_mode)
{
	struct fi_domain_attr *domain = info->domain_attr;

	info->caps = caps;
	info->src_addrlen = SLUICE_ADDRESS_SIZE; /* all zeros: the endpoint will choose it */
	*info->tx_attr = (struct fi_tx_attr){
		.caps = caps & TX_CAPS,
		.msg_order = ORDER,
		.inject_size = SLUICE_INJECT_MAX,
		.size = PLENTY,
		.iov_limit = USUAL_IOV_LIMIT,
		.rma_iov_limit = 1,
	};
	*info->rx_attr = (struct fi_rx_attr){
		.caps = caps & RX_CAPS,
		.msg_order = ORDER,
		.size = PLENTY,
		.iov_limit = USUAL_IOV_LIMIT,
	};
	*info->ep_attr = (struct fi_ep_attr){
		.type = FI_EP_RDM,
		.max_msg_size = MESSAGE_MAX,
		.max_order_raw_size = MESSAGE_MAX,
		.max_order_war_size = MESSAGE_MAX,
		.max_order_waw_size = MESSAGE_MAX,
		.mem_tag_format = UINT64_C(0xaaaaaaaaaaaaaaaa), /* 64 fields of one bit */
		.tx_ctx_cnt = 1,
		.rx_ctx_cnt = 1,
	};
	domain->caps = caps & DOMAIN_CAPS;
	domain->threading = FI_THREAD_SAFE;
	domain->control_progress = FI_PROGRESS_AUTO;
	domain->data_progress = FI_PROGRESS_MANUAL;
	domain->resource_mgmt = FI_RM_ENABLED;
	domain->mr_mode = caps & ONE_SIDED ? mr_mode : 0;
	domain->mr_key_size = domain->cq_data_size = sizeof(uint64_t);
	domain->cq_cnt = domain->ep_cnt = domain->cntr_cnt = domain->mr_cnt = PLENTY;
	domain->tx_ctx_cnt = domain->rx_ctx_cnt = PLENTY;
	domain->max_ep_tx_ctx = domain->max_ep_rx_ctx = domain->mr_iov_limit = 1;
}

/* Takes over the choices that are the caller's to make. */
static void follow_hints(struct fi_info *info, const struct fi_info *hints)
{
	const struct fi_domain_attr *wanted = hints->domain_attr;
	struct fi_domain_attr *domain = info->domain_attr;

	if (hints->dest_addr) {
		memcpy(info->dest_addr, hints->dest_addr, SLUICE_ADDRESS_SIZE);
		info->dest_addrlen = SLUICE_ADDRESS_SIZE;
	}
	if (hints->tx_attr) {
		info->tx_attr->op_flags = hints->tx_attr->op_flags;
		info->tx_attr->size = MAX(PLENTY, hints->tx_attr->size);
		info->tx_attr->iov_limit = MAX(USUAL_IOV_LIMIT, hints->tx_attr->iov_limit);
	}
	if (hints->rx_attr) {
		info->rx_attr->op_flags = hints->rx_attr->op_flags;
		info->rx_attr->size = MAX(PLENTY, hints->rx_attr->size);
		info->rx_attr->iov_limit = MAX(USUAL_IOV_LIMIT, hints->rx_attr->iov_limit);
	}
	if (hints->fabric_attr)
		info->fabric_attr->fabric = hints->fabric_attr->fabric;
	if (!wanted)
		return;
	domain->domain = wanted->domain;
	domain->av_type = wanted->av_type;
	if (wanted->threading)
		domain->threading = wanted->threading;
	if (wanted->control_progress)
		domain->control_progress = wanted->control_progress;
	if (wanted->data_progress)
		domain->data_progress = wanted->data_progress;
}

int sl_fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
                  const struct fi_info *hints, struct fi_info **result)
{
	const int mr_mode = agree_mr_mode(version, hints);
	const enum sl_fi_host host = sl_fi_recognise(hints);
	struct fi_info *info;
	uint64_t caps;

	/* A host takes any provider that it finds, and installing Sluice must change no job. */
	if (!sl_fi_is_named(hints, host))
		return -FI_ENODATA;
	/* An address comes from its endpoint alone, so no name resolves to a destination. */
	if (((node || service) && !(flags & FI_SOURCE)) || (hints && !hints_fit(hints)))
		return -FI_ENODATA;
	caps = agree_caps(hints ? hints->caps : 0, mr_mode);
	if (!offers_hmem(hints))
		caps &= ~FI_HMEM;
	if (!caps || (hints && !caps_suffice(hints, host, caps)))
		return -FI_ENODATA;
	/* With atomics it overruns its own lists; see fi_sluice(7). To refuse each in
	 * fi_atomicvalid() is no cure: its MPI_Rget_accumulate then completes before the result is
	 * there. */
	if (host == SL_FI_INTEL_MPI)
		caps &= ~FI_ATOMIC;
	info = allocate_info(hints && hints->dest_addr);
	if (!info)
		return -FI_ENOMEM;
	describe(info, caps, mr_mode);
	if (caps & FI_HMEM && may_register_gpu(hints))
		info->domain_attr->mr_mode |= FI_MR_HMEM;
	if (hints)
		follow_hints(info, hints);
	if (host == SL_FI_MPICH || host == SL_FI_INTEL_MPI) {
		info->ep_attr->protocol =
			host == SL_FI_MPICH ? SL_FI_PROTO_MPICH : SL_FI_PROTO_INTEL_MPI;
		/* It wants delivery only of one-sided operations, which always have it. As the
		 * default of sends it would cost an acknowledgement each. */
		info->tx_attr->op_flags &= ~FI_DELIVERY_COMPLETE;
	}
	if (!(info->tx_attr->op_flags & SL_FI_LEVELS))
		info->tx_attr->op_flags |= FI_INJECT_COMPLETE;
	*result = info;
	return 0;
}
