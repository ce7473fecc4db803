/* To whom the provider is offered, and with what. The process has no adapter. */
#include "rig.h"

static int ask(struct fi_info hints, int mr_mode, uint64_t *caps)
{
	struct fi_domain_attr domain = { .mr_mode = mr_mode, .threading = FI_THREAD_DOMAIN };
	struct fi_info *info;
	int error;

	hints.domain_attr = &domain;
	hints.fabric_attr = &(struct fi_fabric_attr){ .prov_name = (char[]){ "sluice" } };
	error = load_provider()->getinfo(FI_VERSION(1, 17), NULL, NULL, 0, &hints, &info);
	if (error)
		return error;
	assert_int_equal(info->domain_attr->threading, FI_THREAD_DOMAIN);
	assert_int_equal(info->domain_attr->mr_mode & ~mr_mode, 0);
	*caps = info->caps;
	free_info(info);
	return 0;
}

UNIT_TEST(hints_beyond_sluice_are_refused)
{
	static const uint64_t lacking[] = { FI_HMEM, FI_SOURCE, FI_RMA_EVENT, FI_NAMED_RX_CTX };
	const int mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	struct fi_ep_attr connected = { .type = FI_EP_MSG };
	struct fi_tx_attr ordered = { .msg_order = FI_ORDER_WAW };
	uint64_t caps = 0;

	for (size_t i = 0; i < sizeof(lacking) / sizeof(*lacking); i++)
		assert_int_equal(
			ask((struct fi_info){ .caps = FI_MSG | lacking[i] }, mr_mode, &caps),
			-FI_ENODATA);
	assert_int_equal(ask((struct fi_info){ .ep_attr = &connected }, mr_mode, &caps),
	                 -FI_ENODATA);
	assert_int_equal(ask((struct fi_info){ .tx_attr = &ordered }, mr_mode, &caps), -FI_ENODATA);
	assert_int_equal(ask((struct fi_info){ .caps = FI_RMA }, 0, &caps), -FI_ENODATA);
	assert_ok(ask((struct fi_info){ 0 }, 0, &caps));
	assert_int_equal(caps & (FI_TAGGED | FI_RMA | FI_ATOMIC), FI_TAGGED);
	assert_ok(ask((struct fi_info){ .caps = FI_RMA }, mr_mode, &caps));
	assert_int_equal(caps & (FI_TAGGED | FI_RMA | FI_WRITE), FI_RMA | FI_WRITE);
}

static int forget_names(__attribute__((unused)) void **state)
{
	return unsetenv("FI_PROVIDER") || unsetenv("OMPI_MCA_mtl_ofi_provider_include") ||
	       unsetenv("OMPI_MCA_osc_rdma_acc_use_amo") || unsetenv("OMPI_MCA_opal_leave_pinned");
}

struct answer {
	uint64_t caps, domain_caps, op_flags; /* all 0 for a refusal */
};

static struct answer answer_to(const struct hints *hints)
{
	struct answer answer = { 0 };
	struct fi_info *info;
	const int error = get_info(hints, &info);

	if (error) {
		assert_int_equal(error, -FI_ENODATA);
		return answer;
	}
	answer = (struct answer){ info->caps, info->domain_attr->caps, info->tx_attr->op_flags };
	free_info(info);
	return answer;
}

static struct answer answer_to_host(enum host host)
{
	struct hints hints;

	make_hints(&hints, host);
	return answer_to(&hints);
}

UNIT_TEST(it_is_offered_only_by_name)
{
	static const char *const naming[] = { "sluice", "SLUICE", "tcp,sluice", "sluice,tcp" };
	static const char *const others[] = { "", "tcp", "^tcp", "^tcp,sluice", "sluices" };
	struct hints hints;
	char **const names[] = { &hints.fabric.prov_name, &hints.fabric.name, &hints.domain.name };

	assert_false(answer_to(NULL).caps);
	for (enum host host = PLAIN; host <= OPEN_MPI_BTL; host++)
		assert_false(answer_to_host(host).caps);
	for (size_t i = 0; i < SL_COUNT(names); i++) {
		make_hints(&hints, PLAIN);
		*names[i] = (char[]){ "sluice" };
		assert_true(answer_to(&hints).caps);
	}
	for (size_t i = 0; i < SL_COUNT(naming); i++) {
		setenv("FI_PROVIDER", naming[i], 1);
		assert_true(answer_to(NULL).caps);
	}
	for (size_t i = 0; i < SL_COUNT(others); i++) {
		setenv("FI_PROVIDER", others[i], 1);
		assert_false(answer_to(NULL).caps);
	}
}

UNIT_TEST(the_include_list_names_it_to_open_mpi_alone)
{
	setenv("OMPI_MCA_mtl_ofi_provider_include", "psm2,sluice", 1);
	assert_true(answer_to_host(OPEN_MPI_MTL).caps);
	assert_false(answer_to_host(MPICH).caps);
	assert_false(answer_to(NULL).caps);
}

UNIT_TEST(open_mpi_gets_windows_only_with_safe_settings)
{
	setenv("FI_PROVIDER", "sluice", 1);
	assert_false(answer_to_host(OPEN_MPI_BTL).caps);
	setenv("OMPI_MCA_osc_rdma_acc_use_amo", "0", 1);
	assert_false(answer_to_host(OPEN_MPI_BTL).caps);
	setenv("OMPI_MCA_opal_leave_pinned", "0", 1);
	assert_true(answer_to_host(OPEN_MPI_BTL).caps);
}

UNIT_TEST(intel_mpi_gets_no_atomics)
{
	setenv("FI_PROVIDER", "sluice", 1);
	assert_int_equal(answer_to_host(INTEL_MPI).caps & (FI_RMA | FI_ATOMIC), FI_RMA);
	assert_int_equal(answer_to_host(MPICH).caps & (FI_RMA | FI_ATOMIC), FI_RMA | FI_ATOMIC);
}

UNIT_TEST(other_nodes_are_not_promised)
{
	struct answer answer;
	struct hints hints;

	setenv("FI_PROVIDER", "sluice", 1);
	for (enum host host = PLAIN; host <= OPEN_MPI_MTL; host++) {
		answer = answer_to_host(host);
		assert_int_equal(answer.caps & (FI_LOCAL_COMM | FI_REMOTE_COMM), FI_LOCAL_COMM);
		assert_int_equal(answer.domain_caps, FI_LOCAL_COMM);
	}
	make_hints(&hints, PLAIN);
	hints.info.caps = FI_TAGGED | FI_REMOTE_COMM;
	assert_false(answer_to(&hints).caps);
	hints.info.caps = FI_TAGGED;
	hints.domain.caps = FI_REMOTE_COMM;
	assert_false(answer_to(&hints).caps);
}

UNIT_TEST(fences_are_offered_without_sends)
{
	struct hints hints;

	setenv("FI_PROVIDER", "sluice", 1);
	assert_false(answer_to(NULL).caps & FI_FENCE);
	make_hints(&hints, PLAIN);
	hints.info.caps = FI_RMA | FI_FENCE;
	assert_true(answer_to(&hints).caps & FI_FENCE);
	hints.info.caps |= FI_TAGGED;
	assert_false(answer_to(&hints).caps);
}

UNIT_TEST(the_answer_names_the_level_of_completion)
{
	struct hints hints;

	setenv("FI_PROVIDER", "sluice", 1);
	assert_int_equal(answer_to_host(PLAIN).op_flags, FI_COMPLETION | FI_INJECT_COMPLETE);
	assert_int_equal(answer_to_host(MPICH).op_flags, FI_COMPLETION | FI_INJECT_COMPLETE);
	assert_int_equal(answer_to_host(INTEL_MPI).op_flags, FI_COMPLETION | FI_INJECT_COMPLETE);
	make_hints(&hints, PLAIN);
	hints.tx.op_flags = FI_DELIVERY_COMPLETE;
	assert_int_equal(answer_to(&hints).op_flags, FI_DELIVERY_COMPLETE);
	hints.tx.op_flags = FI_COMMIT_COMPLETE;
	assert_false(answer_to(&hints).caps);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(hints_beyond_sluice_are_refused, forget_names),
		cmocka_unit_test_setup(it_is_offered_only_by_name, forget_names),
		cmocka_unit_test_setup(the_include_list_names_it_to_open_mpi_alone, forget_names),
		cmocka_unit_test_setup(open_mpi_gets_windows_only_with_safe_settings, forget_names),
		cmocka_unit_test_setup(intel_mpi_gets_no_atomics, forget_names),
		cmocka_unit_test_setup(other_nodes_are_not_promised, forget_names),
		cmocka_unit_test_setup(fences_are_offered_without_sends, forget_names),
		cmocka_unit_test_setup(the_answer_names_the_level_of_completion, forget_names),
	};

	setenv("SLUICE_DEVICES", "shm", 1);
	return UNIT_RUN(tests);
}
