/* FI_HMEM, as callers other than Open MPI use it. */
#define PLAIN PLAIN_HOST
#include "../hosts/libfabric/rig.h"
#undef PLAIN
#include "memory.h"

#define LONG ((size_t)100000)
#define RIGHTS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)

static void expect_offer(uint64_t caps, int mode, uint64_t offered, int required)
{
	struct hints hints;
	struct fi_info *info;

	make_hints(&hints, PLAIN_HOST);
	hints.fabric.prov_name = (char[]){ "sluice" };
	hints.info.caps = caps;
	hints.domain.mr_mode |= mode;
	assert_ok(get_info(&hints, &info));
	assert_int_equal(info->caps & FI_HMEM, offered);
	assert_int_equal(info->domain_attr->mr_mode & FI_MR_HMEM, required);
	free_info(info);
}

UNIT_TEST(only_a_caller_that_asks_pays_for_each_buffer)
{
	expect_offer(FI_TAGGED, FI_MR_HMEM, 0, 0);
	expect_offer(FI_TAGGED | FI_HMEM, FI_MR_HMEM, FI_HMEM, FI_MR_HMEM);
	expect_offer(FI_TAGGED | FI_HMEM, 0, FI_HMEM, 0);
	expect_offer(0, FI_MR_HMEM, FI_HMEM, FI_MR_HMEM);
	expect_offer(0, 0, 0, 0);
}

UNIT_TEST(without_registration_any_buffer_may_be_a_gpus)
{
	uint8_t *out, *in;

	gpu_start(0);
	out = gpu_alloc(PLAIN, LONG);
	in = gpu_alloc(PLAIN, LONG);
	open_sides((struct shape){ .caps = FI_MSG | FI_TAGGED | FI_HMEM });
	gpu_fill(out, LONG, 1);
	assert_ok(fi_recv(sides[1].ep, in, LONG, NULL, 0, in));
	assert_ok(fi_send(sides[0].ep, out, LONG, NULL, 1, out));
	await_success(sides[1].rx, in);
	await_success(sides[0].tx, out);
	assert_true(gpu_filled(in, LONG, 1));
	gpu_fill(out, 200, 2);
	assert_ok(fi_tinject(sides[0].ep, out, 200, 1, 7));
	assert_ok(fi_trecv(sides[1].ep, in, LONG, NULL, 0, 7, 0, in));
	await_success(sides[1].rx, in);
	assert_true(gpu_filled(in, 200, 2));
	close_sides();
}

UNIT_TEST(regions_and_options)
{
	struct fi_mr_attr attr = { .iov_count = 1, .access = RIGHTS, .iface = FI_HMEM_ZE };
	uint64_t *local, *window, value = 5;
	struct fid_mr *region;

	gpu_start(0);
	local = (void *)gpu_alloc(PLAIN, LONG);
	window = (void *)gpu_alloc(PLAIN, LONG);
	open_sides((struct shape){ .caps = FI_RMA | FI_ATOMIC | FI_HMEM });
	attr.mr_iov = &(struct iovec){ window, LONG };
	assert_int_equal(fi_mr_regattr(sides[1].domain, &attr, 0, &region), -FI_ENOSYS);
	attr.iface = FI_HMEM_SYSTEM;
	assert_ok(fi_mr_regattr(sides[1].domain, &attr, FI_HMEM_DEVICE_ONLY, &region));
	gpu_copy(local, &value, sizeof(value));
	assert_ok(fi_inject_write(sides[0].ep, local, 8, 1, (uintptr_t)window, fi_mr_key(region)));
	assert_ok(fi_cntr_wait(sides[0].one_sided, 1, -1));
	assert_ok(fi_fetch_atomic(sides[0].ep, local, 1, NULL, local + 1, NULL, 1,
	                          (uintptr_t)window, fi_mr_key(region), FI_UINT64, FI_SUM, local));
	await_success(sides[0].tx, local);
	assert_ok(fi_read(sides[0].ep, local, 8, NULL, 1, (uintptr_t)window, fi_mr_key(region),
	                  local));
	await_success(sides[0].tx, local);
	for (int i = 0; i < 2; i++) {
		gpu_copy(&value, local + i, sizeof(value));
		assert_int_equal(value, i ? 5 : 10);
	}
	for (int way = FI_HMEM_P2P_ENABLED; way <= FI_HMEM_P2P_REQUIRED; way++)
		assert_int_equal(fi_setopt(&sides[0].ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P,
		                           &way, sizeof(way)),
		                 way == FI_HMEM_P2P_REQUIRED ? -FI_EOPNOTSUPP : 0);
	assert_ok(fi_close(&region->fid));
	close_sides();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_a_caller_that_asks_pays_for_each_buffer),
		cmocka_unit_test(without_registration_any_buffer_may_be_a_gpus),
		cmocka_unit_test(regions_and_options),
	};

	setenv("SLUICE_DEVICES", "shm", 1);
	return UNIT_RUN(tests);
}
