/* The kinds of adapter. docs/simulator.md has the source of each figure. */
#include <string.h>

#include "fabric/fabric.h"

static size_t power_of_two(size_t least)
{
	size_t power = 1;

	while (power < least)
		power *= 2;
	return power;
}

/* Unless told otherwise, each slot has room for binding a memory window. */
static struct sim_cost mlx5_cost(const struct ibv_qp_cap *cap, enum ibv_qp_type type,
                                 uint64_t operations)
{
	size_t overhead = type == IBV_QPT_UD ? 64 : operations ? 48 : 192;
	size_t data = SL_MAX(16 * (size_t)cap->max_send_sge,
	                     cap->max_inline_data ? sl_align_up(4 + cap->max_inline_data, 16) : 0);
	size_t ring = power_of_two(sl_align_up(overhead + data, 64) * cap->max_send_wr);

	return (struct sim_cost){ sl_align_up(ring, SL_PAGE), ring / 4 };
}

static struct sim_cost irdma_cost(const struct ibv_qp_cap *cap, SL_UNUSED enum ibv_qp_type type,
                                  SL_UNUSED uint64_t operations)
{
	size_t units = power_of_two(4 * (size_t)cap->max_send_wr + 258);

	return (struct sim_cost){ 32 * units + SL_PAGE, 16 * units };
}

static struct sim_cost bnxt_re_cost(const struct ibv_qp_cap *cap, SL_UNUSED enum ibv_qp_type type,
                                    SL_UNUSED uint64_t operations)
{
	size_t slots = power_of_two(cap->max_send_wr + 129);

	return (struct sim_cost){ (128 + 16) * slots, 40 * slots };
}

/* The queue is the kernel's, and its entry's size an estimate. */
static struct sim_cost hfi1_cost(const struct ibv_qp_cap *cap, SL_UNUSED enum ibv_qp_type type,
                                 SL_UNUSED uint64_t operations)
{
	return (struct sim_cost){ 0, 250 * ((size_t)cap->max_send_wr + 1) };
}

#define MLX5                                                                                 \
	.in_order = true, .purges = true, .on_demand_paging = true, .extended = true,        \
	.thread_domains = true, .atomics = IBV_ATOMIC_HCA, .max_inline = 828, .max_sge = 30, \
	.max_reads = 16, .max_message = 1U << 30, .max_qp = 131072, .max_qp_wr = 32768,      \
	.max_cqe = 4194303, .max_ah = INT32_MAX, .max_srq_wr = 32767, .send_queue_cost = mlx5_cost
/* These are no real adapter, and each is awkward in its own way. */
#define MADE_UP                                                                                  \
	.mtu = IBV_MTU_4096, .pkeys = { 0xffff, 0x8001 }, .max_qp = 1 << 20, .max_qp_wr = 32768, \
	.max_cqe = 1 << 22, .max_ah = 1 << 20, .send_queue_cost = hfi1_cost

const struct sim_profile sim_profiles[] = {
	{ .name = "mlx5-infiniband",
	  MLX5,
	  .infiniband = true,
	  .mtu = IBV_MTU_4096,
	  .pkeys = { 0xffff, 0x8001 } },
	/* A small max_message makes ordinary messages split. */
	{ .name = "uneven",
	  MADE_UP,
	  .uneven = true,
	  .atomics = IBV_ATOMIC_HCA,
	  .max_inline = 512,
	  .max_sge = 8,
	  .max_reads = 128,
	  .max_message = 16384,
	  .max_srq_wr = 32768 },
	{ .name = "no-inline",
	  MADE_UP,
	  .infiniband = true,
	  .needs_grh = true,
	  .keeps_no_count = true,
	  .atomics = IBV_ATOMIC_GLOB,
	  .max_sge = 2,
	  .max_reads = 2,
	  .max_message = 16384,
	  .max_srq_wr = 32768 },
	{ .name = "no-srq",
	  MADE_UP,
	  .uneven = true,
	  .purges = true,
	  .atomics = IBV_ATOMIC_HCA,
	  .max_inline = 96,
	  .max_sge = 4,
	  .max_reads = 4,
	  .max_message = 1U << 30 },
	{ .name = "no-atomics",
	  MADE_UP,
	  .in_order = true,
	  .trims_inline = true,
	  .atomics = IBV_ATOMIC_NONE,
	  .max_inline = 32,
	  .max_sge = 1,
	  .max_reads = 1,
	  .max_message = 32768,
	  .max_srq_wr = 32768 },
	{ .name = "mlx5-roce", MLX5, .mtu = IBV_MTU_1024, .pkeys = { 0xffff } },
	{ .name = "e810",
	  .purges = true,
	  .atomics = IBV_ATOMIC_NONE,
	  .mtu = IBV_MTU_1024,
	  .pkeys = { 0xffff },
	  .max_inline = 101,
	  .max_sge = 6,
	  .max_reads = 8,
	  .max_message = 1U << 30,
	  .max_qp = 4092,
	  .max_qp_wr = 4063,
	  .max_cqe = 1048574,
	  .max_ah = 131072,
	  .send_queue_cost = irdma_cost },
	{ .name = "bnxt_re",
	  .purges = true,
	  .extended = true,
	  .atomics = IBV_ATOMIC_GLOB,
	  .mtu = IBV_MTU_4096,
	  .pkeys = { 0xffff },
	  .max_inline = 96,
	  .max_sge = 6,
	  .max_reads = 126,
	  .max_message = 1U << 30,
	  .max_qp = 65536,
	  .max_qp_wr = 4351,
	  .max_cqe = 1048575,
	  .max_ah = 65536,
	  .max_srq_wr = 4351,
	  .send_queue_cost = bnxt_re_cost },
	{ .name = "hfi1",
	  .infiniband = true,
	  .trims_inline = true,
	  .atomics = IBV_ATOMIC_GLOB,
	  .mtu = IBV_MTU_4096,
	  .pkeys = { 0x8001, 0x7fff },
	  .max_sge = 96,
	  .max_reads = 16,
	  .max_message = 1U << 30,
	  .max_qp = 32768,
	  .max_qp_wr = 16383,
	  .max_cqe = 3145727,
	  .max_ah = 65535,
	  .max_srq_wr = 131071,
	  .send_queue_cost = hfi1_cost },
};

const unsigned sim_profile_count = SL_COUNT(sim_profiles);

const struct sim_profile *sim_profile(const char *name)
{
	for (unsigned i = 0; i < sim_profile_count; i++)
		if (!strcmp(sim_profiles[i].name, name))
			return &sim_profiles[i];
	sim_fail("there is no profile '%s'", name);
}
