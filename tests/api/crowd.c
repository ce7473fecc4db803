/* What many peers on one node cost. One process stands for them all, with an endpoint for each. */
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "job.h"

#define CROWD_MAX 511
#define ABSENT 46

/* Rank 1's endpoints, and rank 0 as the peer of each; at rank 0, those as its peers. */
static sluice_endpoint *members[CROWD_MAX];
static sluice_peer peers[CROWD_MAX];

static void limit_descriptors(rlim_t count)
{
	struct rlimit limit;

	CHECK_OK(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = count;
	if (setrlimit(RLIMIT_NOFILE, &limit))
		job_skip("the hard limit of descriptors is too low to stand for a crowd");
}

static void gather(struct rank *rank, int count)
{
	char hub[SLUICE_ADDRESS_SIZE], address[SLUICE_ADDRESS_SIZE];

	limit_descriptors(rank->id ? 64 + 16 * (rlim_t)count : 1024);
	CHECK_OK(sluice_endpoint_address(rank->endpoint, hub));
	job_broadcast(rank, 0, hub, sizeof(hub));
	for (int i = 0; i < count; i++) {
		if (rank->id == 1) {
			CHECK_OK(sluice_endpoint_open(rank->context, NULL, &members[i]));
			CHECK_OK(sluice_endpoint_address(members[i], address));
			CHECK_OK(sluice_peer_add(members[i], hub, &peers[i]));
		}
		job_broadcast(rank, 1, address, sizeof(address));
		if (!rank->id)
			CHECK_OK(sluice_peer_add(rank->endpoint, address, &peers[i]));
	}
}

static void disperse(struct rank *rank, int count)
{
	job_barrier(rank);
	for (int i = 0; rank->id == 1 && i < count; i++)
		CHECK_OK(sluice_endpoint_close(members[i]));
}

static void connect_all(struct rank *rank, int count)
{
	for (int i = 0; !rank->id && i < count; i++)
		CHECK_OK(sluice_peer_connect(rank->endpoint, peers[i], SLUICE_IF_SHARED));
	while (!rank->id && job_statistic(rank->endpoint, "connections") < (uint64_t)count) {
		job_poll_for(rank->endpoint, 1);
		CHECK_EQUAL(job_statistic(rank->endpoint, "peers_lost"), 0);
	}
	job_barrier(rank);
}

static void one_to_each(struct rank *rank, int count, size_t length, uint64_t tag)
{
	for (int i = 0; i < count; i++) {
		if (rank->id)
			job_recv(members[i], peers[i], length, tag);
		else
			job_send(rank->endpoint, peers[i], length, tag);
	}
}

static void a_full_node_fits_the_usual_descriptors(struct rank *rank)
{
	gather(rank, CROWD_MAX);
	connect_all(rank, CROWD_MAX);
	one_to_each(rank, CROWD_MAX, 8, 1);
	disperse(rank, CROWD_MAX);
}

/* Rank 2 is there. Nothing runs for the members, as their process is stopped. */
static void absent_receivers_leave_vbufs(struct rank *rank)
{
	static char bytes[8 * KIB];

	gather(rank, ABSENT);
	connect_all(rank, ABSENT);
	if (rank->id == 2) {
		for (uint64_t tag = 0; tag < 100; tag++)
			job_recv(rank->endpoint, rank->peers[0], sizeof(bytes), tag);
	} else if (!rank->id) {
		job_stop(1);
		for (int i = 0; i < 64 * ABSENT; i++)
			CHECK_OK(sluice_send(rank->endpoint, peers[i / 64], bytes, sizeof(bytes), 0,
			                     0, SLUICE_QUIET, NULL));
		for (uint64_t tag = 0; tag < 100; tag++)
			job_send(rank->endpoint, rank->peers[2], sizeof(bytes), tag);
		CHECK_EQUAL(job_statistic(rank->endpoint, "vbuf_waits"), 0);
		CHECK_OK(kill(job_pid(1), SIGCONT));
	}
	for (int i = 0; rank->id == 1 && i < 64 * ABSENT; i++) {
		struct op op = { 0 };

		CHECK_OK(sluice_recv(members[i / 64], peers[i / 64], bytes, sizeof(bytes), 0, 0, 0,
		                     &op));
		CHECK_OK(job_wait(members[i / 64], &op));
	}
	disperse(rank, ABSENT);
}

/* Small messages are in the old ring when the writer leaves it, and others on the channel. */
static void a_ring_widens_under_traffic(struct rank *rank)
{
	static const size_t lengths[] = { 1000, 2000, 4000, 8192 };
	uint64_t tag = 0;

	job_warm_up(rank);
	for (size_t step = 0; step < COUNT(lengths); step++) {
		for (int burst = 0; burst < 40; burst++) {
			for (int i = 0; i < 80; i++, tag++) {
				size_t length = i % 4 ? tag % 90 : lengths[step];

				if (rank->id)
					job_recv(rank->endpoint, rank->other, length, tag);
				else
					job_send(rank->endpoint, rank->other, length, tag);
			}
			job_barrier(rank);
		}
		if (rank->id)
			CHECK_EQUAL(job_statistic(rank->endpoint, "rings_widened"), step + 1);
	}
}

static void needs_two_cores(struct rank *rank)
{
	cpu_set_t cpus;

	if (rank && (sched_getaffinity(0, sizeof(cpus), &cpus) || CPU_COUNT(&cpus) < 2))
		job_skip("ranks that share one core keep their narrow rings");
}

static void a_long_inject_goes_now_or_never(struct rank *rank)
{
	static char bytes[1000];
	struct op op = { 0 };

	job_fill(bytes, sizeof(bytes), 7);
	if (!rank->id) {
		CHECK_EQUAL(
			sluice_inject(rank->endpoint, rank->other, bytes, sizeof(bytes), 7, 0, 0),
			-EMSGSIZE);
		CHECK_EQUAL(sluice_inject(rank->endpoint, rank->other, bytes, sizeof(bytes), 7, 0,
		                          SLUICE_NOW),
		            -EAGAIN);
	}
	job_warm_up(rank);
	job_barrier(rank);
	if (!rank->id) {
		int sent = 0;

		job_stop(1);
		while (!sluice_inject(rank->endpoint, rank->other, bytes, sizeof(bytes), 7, 0,
		                      SLUICE_NOW))
			sent++;
		CHECK(sent > 0 && sent <= 64);
		CHECK_OK(sluice_inject(rank->endpoint, rank->other, &sent, sizeof(sent), 8, 0, 0));
		CHECK_OK(kill(job_pid(1), SIGCONT));
	} else {
		int sent = 0;

		CHECK_OK(sluice_recv(rank->endpoint, rank->other, &sent, sizeof(sent), 8, 0, 0,
		                     &op));
		CHECK_OK(job_wait(rank->endpoint, &op));
		while (sent--)
			job_recv(rank->endpoint, rank->other, sizeof(bytes), 7);
		CHECK_EQUAL(sluice_probe(rank->endpoint, rank->other, 7, 0, 0, NULL, 0, NULL),
		            -ENOMSG);
	}
}

static void connecting_checks_its_arguments(struct rank *rank)
{
	CHECK_EQUAL(sluice_peer_connect(rank->endpoint, 99, 0), -EINVAL);
	CHECK_EQUAL(sluice_peer_connect(rank->endpoint, rank->other, 2), -EINVAL);
	if (!rank->id)
		CHECK_OK(sluice_peer_connect(rank->endpoint, rank->other, 0));
	while (!job_statistic(rank->endpoint, "connections"))
		job_poll_for(rank->endpoint, 1);
}

int main(int argc, char **argv)
{
	static const struct job_case cases[] = {
		{ "descriptors", a_full_node_fits_the_usual_descriptors, .shm_only = true },
		{ "absent", absent_receivers_leave_vbufs, .ranks = 3, .shm_only = true },
		{ "widening", a_ring_widens_under_traffic, .prepare = needs_two_cores,
		  .shm_only = true },
		{ "widening/crc", a_ring_widens_under_traffic, "SLUICE_CRC=on",
		  .prepare = needs_two_cores, .shm_only = true },
		{ "inject-now", a_long_inject_goes_now_or_never, "SLUICE_RING_SLOT_SIZE=2k",
		  .shm_only = true },
		{ "connect", connecting_checks_its_arguments, .ranks = 2 },
	};

	return job_main(argc, argv, cases, COUNT(cases));
}
