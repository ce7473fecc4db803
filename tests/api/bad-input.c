/* Bad knobs, devices, addresses and arguments are refused, each with one message or one errno. */
#include <unistd.h>

#include "job.h"

static void refused(const char *setting, const char *named)
{
	const char *settings[] = { setting, NULL };
	struct sluice_context_attr attr = { .size = sizeof(attr), .settings = settings };
	int lines = job_logged("sluice["), naming = job_logged(named);
	sluice_context *context;

	CHECK_THAT(sluice_context_open(&attr, &context), <, 0);
	CHECK_EQUAL(job_logged("sluice["), lines + 1);
	CHECK_EQUAL(job_logged(named), naming + 1);
}

static void bad_knobs(struct rank *rank)
{
	refused("SLUICE_CREDITS=1", "SLUICE_CREDITS=1");
	refused("SLUICE_EAGER_MAX=12Q", "SLUICE_EAGER_MAX=12Q");
	refused("SLUICE_RNDV=fast", "copy");
	refused("CREDITS=4", "SLUICE_NAME=value");
	refused("SLUICE_DEVICES=nosuch0", "nosuch0");
	refused("SLUICE_DEVICES=shm,nosuch1:1", "nosuch1");
	CHECK_OK(setenv("SLUICE_RING_SLOTS", "3", 1));
	refused("SLUICE_CREDITS=4", "SLUICE_RING_SLOTS=3");
	/* The case's own setting mends it. */
	job_open(rank);
}

static void no_adapter(struct rank *rank)
{
	(void)rank;
	if (!access("/dev/infiniband", F_OK))
		job_skip("this machine has an adapter");
	refused("SLUICE_DEVICES=verbs", "no RDMA adapter");
}

static void misspelt_knob(struct rank *rank)
{
	(void)rank;
	CHECK_EQUAL(job_logged("SLUICE_CREDITS"), 1);
}

static void bad_addresses(struct rank *rank)
{
	unsigned char address[SLUICE_ADDRESS_SIZE] = { 0 };
	sluice_peer peer;

	CHECK_EQUAL(sluice_peer_add(rank->endpoint, address, &peer), -EINVAL);
	CHECK_EQUAL(job_logged("not a Sluice address"), 1);
	CHECK_EQUAL(sluice_check_address(address), -EINVAL);
	CHECK_EQUAL(job_logged("not a Sluice address"), 2);
	CHECK_OK(sluice_endpoint_address(rank->endpoint, address));
	CHECK_OK(sluice_check_address(address));
	/* The version is the third byte in every release. */
	address[2]++;
	CHECK_EQUAL(sluice_peer_add(rank->endpoint, address, &peer), -EPROTO);
	CHECK_EQUAL(job_logged("wire version"), 1);
	CHECK_EQUAL(sluice_check_address(address), -EPROTO);
	CHECK_EQUAL(sluice_check_address(NULL), -EINVAL);
}

static void without_a_context(struct rank *rank)
{
	const char *why = NULL;

	(void)rank;
	CHECK_EQUAL(sluice_check_settings(), -EINVAL);
	CHECK_EQUAL(sluice_check_settings(), -EINVAL);
	CHECK_EQUAL(sluice_check_network(NULL), -ENODEV);
	CHECK_EQUAL(sluice_check_network(&why), -ENODEV);
	CHECK(strstr(why, "SLUICE_DEVICES"));
	sluice_log(SLUICE_LOG_INFO, "%d lines\nin one", 2);
	sluice_log(SLUICE_LOG_DEBUG, "not admitted");
	CHECK_EQUAL(job_logged("error: SLUICE_CREDITS=1 "), 1);
	CHECK_EQUAL(job_logged("info: 2 lines?in one"), 1);
	CHECK_EQUAL(job_logged("sluice["), 2);
}

static void spoil_environment(struct rank *rank)
{
	(void)rank;
	CHECK_OK(setenv("SLUICE_CREDITS", "1", 1) || setenv("SLUICE_DEVICES", "shm", 1) ||
	         setenv("SLUICE_LOG", "info", 1));
}

#define INVALID(call) CHECK_EQUAL(call, -EINVAL)

static void bad_sends(sluice_endpoint *endpoint, sluice_peer peer)
{
	static char bytes[SLUICE_INJECT_MAX + 1];
	struct iovec many[SLUICE_IOV_MAX + 1] = { { 0 } };
	struct iovec endless[] = { { bytes, SIZE_MAX }, { bytes, 2 } };

	INVALID(sluice_send(endpoint, 1000, bytes, 8, 0, 0, 0, NULL));
	INVALID(sluice_send(endpoint, SLUICE_ANY_PEER, bytes, 8, 0, 0, 0, NULL));
	INVALID(sluice_send(endpoint, peer, bytes, 8, 0, 0, 1U << 30, NULL));
	INVALID(sluice_send(endpoint, peer, bytes, 8, 0, 0, SLUICE_MULTI_RECV, NULL));
	INVALID(sluice_sendv(endpoint, peer, many, COUNT(many), 0, 0, 0, NULL));
	INVALID(sluice_sendv(endpoint, peer, NULL, 1, 0, 0, 0, NULL));
	INVALID(sluice_sendv(endpoint, peer, endless, 2, 0, 0, 0, NULL));
	INVALID(sluice_inject(endpoint, 1000, bytes, 8, 0, 0, 0));
	CHECK_EQUAL(sluice_inject(endpoint, peer, bytes, sizeof(bytes), 0, 0, 0), -EMSGSIZE);
	CHECK_EQUAL(sluice_send(endpoint, peer, bytes, sizeof(bytes), 0, 0, SLUICE_COPY, NULL),
	            -EMSGSIZE);
}

static void bad_receives(sluice_endpoint *endpoint, sluice_peer peer)
{
	char bytes[8];
	struct iovec many[SLUICE_IOV_MAX + 1] = { { bytes, 4 }, { bytes + 4, 4 } };
	struct sluice_completion done = { 0 };

	INVALID(sluice_recv(endpoint, 1000, bytes, 8, 0, 0, 0, NULL));
	INVALID(sluice_recv(endpoint, peer, bytes, 8, 0, 0, 1U << 30, NULL));
	INVALID(sluice_recvv(endpoint, peer, many, COUNT(many), 0, 0, 0, NULL));
	INVALID(sluice_recvv(endpoint, peer, many, 2, 0, 0, SLUICE_MULTI_RECV, NULL));
	INVALID(sluice_probe(endpoint, 1000, 0, 0, 0, &done, sizeof(done), NULL));
	CHECK_OK(sluice_post_completion(endpoint, &done, sizeof(done)));
	INVALID(sluice_poll(endpoint, &done, 1, 8));
	CHECK_OK(job_next(endpoint).status);
	INVALID(sluice_post_completion(endpoint, &done, 8));
}

/* Cold and again with a ring, since the two take different paths. Nothing refused leaves a trace.
 */
static void bad_arguments(struct rank *rank)
{
	struct sluice_endpoint_attr unsized = { 0 },
				    odd = { .size = sizeof(odd), .flags = 1 << 20 };
	sluice_endpoint *endpoint = rank->endpoint, *other;
	struct sluice_completion done;
	uint64_t value;

	for (int round = 0; round < 2; round++) {
		bad_sends(endpoint, rank->other);
		bad_receives(endpoint, rank->other);
		job_warm_up(rank);
	}
	INVALID(sluice_endpoint_open(rank->context, &unsized, &other));
	INVALID(sluice_endpoint_open(rank->context, &odd, &other));
	INVALID(sluice_peer_status(endpoint, 1000));
	INVALID(sluice_count(endpoint, SLUICE_DATA, &value, NULL));
	INVALID(sluice_wait(endpoint, 0));
	INVALID(sluice_arm(endpoint));
	CHECK_EQUAL(sluice_statistic(endpoint, "nothing", &value), -ENOENT);
	CHECK_EQUAL(sluice_context_close(rank->context), -EBUSY);
	CHECK_OK(job_poll(endpoint));
	CHECK_EQUAL(sluice_probe(endpoint, SLUICE_ANY_PEER, 0, 0, 0, &done, sizeof(done), NULL),
	            -ENOMSG);
}

int main(int argc, char **argv)
{
	static const struct job_case cases[] = {
		{ "knobs", bad_knobs, "SLUICE_RING_SLOTS=4", .ranks = 1, .unopened = true },
		{ "no-adapter", no_adapter, .ranks = 1, .unopened = true, .shm_only = true },
		{ "misspelt", misspelt_knob, "SLUICE_CREDIT=4", .ranks = 1 },
		{ "addresses", bad_addresses, .ranks = 1 },
		{ "no-context", without_a_context, .ranks = 1, .prepare = spoil_environment,
		  .unopened = true },
		{ "arguments", .run = bad_arguments },
	};

	return job_main(argc, argv, cases, COUNT(cases));
}
