/* atomic.c: libfabric's three families of atomics, each in three spellings, as one engine call. */
#include "hosts/libfabric/endpoint.h"

/* Both lists are in libfabric's order. */
SL_FI_SAME(SLUICE_INT8, FI_INT8);
SL_FI_SAME(SLUICE_UINT32, FI_UINT32);
SL_FI_SAME(SLUICE_DOUBLE, FI_DOUBLE);
SL_FI_SAME(SLUICE_OP_MIN, FI_MIN);
SL_FI_SAME(SLUICE_OP_OR, FI_BOR);
SL_FI_SAME(SLUICE_OP_LOAD, FI_ATOMIC_READ);
SL_FI_SAME(SLUICE_OP_SWAP, FI_ATOMIC_WRITE);
SL_FI_SAME(SLUICE_OP_COMPARE_SWAP, FI_CSWAP);
SL_FI_SAME(SLUICE_OP_COMPARE_SWAP_NE, FI_CSWAP_NE);
SL_FI_SAME(SLUICE_OP_COMPARE_SWAP_LE, FI_CSWAP_LE);
SL_FI_SAME(SLUICE_OP_COMPARE_SWAP_LT, FI_CSWAP_LT);
SL_FI_SAME(SLUICE_OP_COMPARE_SWAP_GE, FI_CSWAP_GE);
SL_FI_SAME(SLUICE_OP_COMPARE_SWAP_GT, FI_CSWAP_GT);
SL_FI_SAME(SLUICE_OP_MASKED_SWAP, FI_MSWAP);

struct pieces {
	const struct fi_ioc *list;
	size_t count;
};

/* What a call has besides its operand. The families are 0, FI_FETCH_ATOMIC and FI_COMPARE_ATOMIC.
 */
struct arrays {
	uint64_t family;
	struct pieces result, compare;
};

static size_t size_of(enum fi_datatype type)
{
	static const unsigned char sizes[] = { 1, 1, 2, 2, 4, 4, 8, 8, 4, 8 };

	return (size_t)type < SL_FI_COUNT(sizes) ? sizes[type] : 0;
}

static bool is_known(uint64_t family, enum fi_datatype type, enum fi_op op)
{
	if (!size_of(type))
		return false;
	if (family == FI_COMPARE_ATOMIC)
		return op >= FI_CSWAP && op <= FI_MSWAP;
	return (unsigned)op < FI_CSWAP && (family || op != FI_ATOMIC_READ);
}

static int find_limit(struct sl_fi_domain *domain, uint64_t family, enum fi_datatype type,
                      enum fi_op op, size_t *count)
{
	*count =
		is_known(family, type, op) ? sluice_atomic_max_count(domain->context, op, type) : 0;
	return *count ? 0 : -FI_EOPNOTSUPP;
}

int sl_fi_query_atomic(struct fid_domain *domain_fid, enum fi_datatype type, enum fi_op op,
                       struct fi_atomic_attr *attr, uint64_t flags)
{
	if (flags && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
		return flags & FI_TAGGED ? -FI_EOPNOTSUPP : -FI_EBADFLAGS;
	attr->size = size_of(type);
	return find_limit((struct sl_fi_domain *)domain_fid, flags, type, op, &attr->count);
}

static size_t count_elements(struct pieces pieces)
{
	size_t count = 0;

	for (size_t i = 0; i < pieces.count; i++)
		count += pieces.list[i].count;
	return count;
}

static bool is_contiguous(struct pieces pieces, size_t size)
{
	for (size_t i = 1; i < pieces.count; i++)
		if (pieces.list[i].addr !=
		    (char *)pieces.list[i - 1].addr + pieces.list[i - 1].count * size)
			return false;
	return true;
}

static bool has_gpu_piece(struct pieces pieces)
{
	for (size_t i = 0; i < pieces.count; i++)
		if (sluice_is_gpu_memory(pieces.list[i].addr))
			return true;
	return false;
}

/* Returns the pieces as one array, which is `room` if they had to be copied. */
static const void *gather(struct pieces pieces, size_t size, char *room)
{
	char *end = room;

	if (!pieces.count || !room)
		return pieces.count ? pieces.list->addr : NULL;
	for (size_t i = 0; i < pieces.count; i++)
		end = mempcpy(end, pieces.list[i].addr, pieces.list[i].count * size);
	return room;
}

static ssize_t post(struct fid_ep *fid, const struct fi_msg_atomic *msg, struct arrays arrays,
                    uint32_t flags)
{
	struct sl_fi_endpoint *endpoint = sl_fi_endpoint_of(fid);
	const struct pieces operand = { msg->msg_iov,
		                        msg->op == FI_ATOMIC_READ ? 0 : msg->iov_count };
	const size_t size = size_of(msg->datatype);
	const size_t count = count_elements(arrays.family ? arrays.result : operand);
	struct sluice_atomic atomic = {
		.size = sizeof(atomic),
		.op = msg->op,
		.type = msg->datatype,
		.count = count,
		.result = arrays.result.count ? arrays.result.list->addr : NULL,
	};
	char *room = NULL;
	bool scattered;
	sluice_peer peer;
	int error;

	if (msg->rma_iov_count != 1 || msg->rma_iov->count < count)
		return sl_fi_refuse(-FI_EINVAL,
		                    "an atomic needs one remote range of its own length");
	error = sl_fi_find_target(endpoint, msg->addr, &peer);
	if (error)
		return error;
	if (!is_known(arrays.family, msg->datatype, msg->op))
		return -FI_EOPNOTSUPP;
	if (msg->op != FI_ATOMIC_READ &&
	    (!count || count_elements(operand) != count ||
	     (arrays.family == FI_COMPARE_ATOMIC && count_elements(arrays.compare) != count)))
		return sl_fi_refuse(-FI_EINVAL,
		                    "an atomic's arrays must be equally long, and not empty");
	if (!is_contiguous(arrays.result, size))
		return sl_fi_refuse(-FI_EOPNOTSUPP, "an atomic's results must be contiguous");
	scattered = operand.count > 1 || arrays.compare.count > 1;
	if (scattered && flags & SLUICE_GPU &&
	    (has_gpu_piece(operand) || has_gpu_piece(arrays.compare)))
		return sl_fi_refuse(-FI_EOPNOTSUPP,
		                    "an atomic's arrays on a GPU must each be in one piece");
	if (scattered && !(room = calloc(count, 2 * size)))
		return -FI_ENOMEM;
	atomic.address = msg->rma_iov->addr;
	atomic.key = msg->rma_iov->key;
	atomic.operand = gather(operand, size, room);
	atomic.compare = gather(arrays.compare, size, room ? room + count * size : NULL);
	error = sluice_atomic(endpoint->engine, peer, &atomic, flags & ~SLUICE_COPY, msg->context);
	free(room);
	return error;
}

static ssize_t post_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg, struct arrays arrays,
                        uint64_t flags)
{
	if (sl_fi_check_one_sided_flags(sl_fi_endpoint_of(fid), flags))
		return -FI_EBADFLAGS;
	if (flags & FI_REMOTE_CQ_DATA)
		return sl_fi_refuse(-FI_EBADFLAGS, "an atomic carries no completion data");
	return post(fid, msg, arrays,
	            sl_fi_flags(&sl_fi_endpoint_of(fid)->tx, flags, SLUICE_FENCE));
}

/* These gather the parameters that the calls below name alike. */
#define ONE_PIECE(buffer) (&(struct fi_ioc){ (void *)(buffer), count })
#define MESSAGE(list, pieces, user_context)                                                  \
	(&(struct fi_msg_atomic){ .msg_iov = (list),                                         \
	                          .iov_count = (pieces),                                     \
	                          .addr = target,                                            \
	                          .rma_iov = &(struct fi_rma_ioc){ address, SIZE_MAX, key }, \
	                          .rma_iov_count = 1,                                        \
	                          .datatype = type,                                          \
	                          .op = op,                                                  \
	                          .context = (user_context) })
#define UPDATING ((struct arrays){ 0 })
#define FETCHING ((struct arrays){ .family = FI_FETCH_ATOMIC, .result = { results, result_count } })
#define COMPARING         \
	((struct arrays){ \
		FI_COMPARE_ATOMIC, { results, result_count }, { expected, expected_count } })

static ssize_t update_vector(struct fid_ep *fid, const struct fi_ioc *iov, void **descriptors,
                             size_t count, fi_addr_t target, uint64_t address, uint64_t key,
                             enum fi_datatype type, enum fi_op op, void *context)
{
	return post(fid, MESSAGE(iov, count, context), UPDATING, sl_fi_endpoint_of(fid)->tx.flags);
}

static ssize_t update(struct fid_ep *fid, const void *operand, size_t count, void *descriptor,
                      fi_addr_t target, uint64_t address, uint64_t key, enum fi_datatype type,
                      enum fi_op op, void *context)
{
	return update_vector(fid, ONE_PIECE(operand), NULL, 1, target, address, key, type, op,
	                     context);
}

static ssize_t update_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return post_msg(fid, msg, UPDATING, flags);
}

static ssize_t inject(struct fid_ep *fid, const void *operand, size_t count, fi_addr_t target,
                      uint64_t address, uint64_t key, enum fi_datatype type, enum fi_op op)
{
	return post(fid, MESSAGE(ONE_PIECE(operand), 1, NULL), UPDATING,
	            SLUICE_QUIET | sl_fi_endpoint_of(fid)->inject_flags);
}

static ssize_t fetch_vector(struct fid_ep *fid, const struct fi_ioc *iov, void **descriptors,
                            size_t count, struct fi_ioc *results, void **result_descriptors,
                            size_t result_count, fi_addr_t target, uint64_t address, uint64_t key,
                            enum fi_datatype type, enum fi_op op, void *context)
{
	return post(fid, MESSAGE(iov, count, context), FETCHING, sl_fi_endpoint_of(fid)->tx.flags);
}

static ssize_t fetch(struct fid_ep *fid, const void *operand, size_t count, void *descriptor,
                     void *result, void *result_descriptor, fi_addr_t target, uint64_t address,
                     uint64_t key, enum fi_datatype type, enum fi_op op, void *context)
{
	return fetch_vector(fid, ONE_PIECE(operand), NULL, 1, ONE_PIECE(result), NULL, 1, target,
	                    address, key, type, op, context);
}

static ssize_t fetch_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
                         struct fi_ioc *results, void **result_descriptors, size_t result_count,
                         uint64_t flags)
{
	return post_msg(fid, msg, FETCHING, flags);
}

static ssize_t compare_vector(struct fid_ep *fid, const struct fi_ioc *iov, void **descriptors,
                              size_t count, const struct fi_ioc *expected,
                              void **expected_descriptors, size_t expected_count,
                              struct fi_ioc *results, void **result_descriptors,
                              size_t result_count, fi_addr_t target, uint64_t address, uint64_t key,
                              enum fi_datatype type, enum fi_op op, void *context)
{
	return post(fid, MESSAGE(iov, count, context), COMPARING, sl_fi_endpoint_of(fid)->tx.flags);
}

static ssize_t compare(struct fid_ep *fid, const void *operand, size_t count, void *descriptor,
                       const void *expected, void *expected_descriptor, void *result,
                       void *result_descriptor, fi_addr_t target, uint64_t address, uint64_t key,
                       enum fi_datatype type, enum fi_op op, void *context)
{
	return compare_vector(fid, ONE_PIECE(operand), NULL, 1, ONE_PIECE(expected), NULL, 1,
	                      ONE_PIECE(result), NULL, 1, target, address, key, type, op, context);
}

static ssize_t compare_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
                           const struct fi_ioc *expected, void **expected_descriptors,
                           size_t expected_count, struct fi_ioc *results, void **result_descriptors,
                           size_t result_count, uint64_t flags)
{
	return post_msg(fid, msg, COMPARING, flags);
}

/* MPICH stores these answers by libfabric's operation but looks them up by MPI's, so it reads
 * answers to meaningless questions. One refusal makes it send all atomics of that type as messages.
 * With FI_SLUICE_MPICH_ATOMICS, a type that has all of its operations therefore refuses none. */
static int answer_valid(struct fid_ep *fid, uint64_t family, enum fi_datatype type, enum fi_op op,
                        size_t *count)
{
	const struct sl_fi_endpoint *endpoint = sl_fi_endpoint_of(fid);
	int error = find_limit(endpoint->domain, family, type, op, count);

	if (error && endpoint->mpich_atomics)
		return find_limit(endpoint->domain, 0, type, FI_PROD, count);
	return error;
}

static int update_valid(struct fid_ep *fid, enum fi_datatype type, enum fi_op op, size_t *count)
{
	return answer_valid(fid, 0, type, op, count);
}

static int fetch_valid(struct fid_ep *fid, enum fi_datatype type, enum fi_op op, size_t *count)
{
	return answer_valid(fid, FI_FETCH_ATOMIC, type, op, count);
}

static int compare_valid(struct fid_ep *fid, enum fi_datatype type, enum fi_op op, size_t *count)
{
	return answer_valid(fid, FI_COMPARE_ATOMIC, type, op, count);
}

struct fi_ops_atomic sl_fi_atomic_ops = {
	.size = sizeof(sl_fi_atomic_ops),
	.write = update,
	.writev = update_vector,
	.writemsg = update_msg,
	.inject = inject,
	.readwrite = fetch,
	.readwritev = fetch_vector,
	.readwritemsg = fetch_msg,
	.compwrite = compare,
	.compwritev = compare_vector,
	.compwritemsg = compare_msg,
	.writevalid = update_valid,
	.readwritevalid = fetch_valid,
	.compwritevalid = compare_valid,
};
