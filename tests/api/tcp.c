/* The TCP device on real sockets: strangers, ports, stopped and forked peers, and IPv6. */
#include <arpa/inet.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "job.h"

#define STRANGERS 300
#define ON_LOOPBACK "SLUICE_DEVICES=tcp:127.0.0.1 "

static int option_of(int fd, int name)
{
	int value = 0;

	getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){ sizeof(value) });
	return value;
}

/* Counts this process's TCP sockets that listen, or that do not; `address` gets the last one's. */
static int count_sockets(bool listening, struct sockaddr_in *address)
{
	int count = 0;

	for (int fd = 3; fd < 1024; fd++) {
		if (option_of(fd, SO_PROTOCOL) != IPPROTO_TCP ||
		    option_of(fd, SO_ACCEPTCONN) != listening)
			continue;
		count++;
		if (address)
			CHECK_OK(getsockname(fd, (struct sockaddr *)address,
			                     &(socklen_t){ sizeof(*address) }));
	}
	return count;
}

static void exchange(struct rank *rank)
{
	job_warm_up(rank);
	if (rank->id)
		job_recv(rank->endpoint, rank->other, 3 * MIB, 5);
	else
		job_send(rank->endpoint, rank->other, 3 * MIB, 5);
	CHECK_EQUAL(job_statistic(rank->endpoint, "rndv_get"), rank->id);
}

/* A third say nothing, a third stop after a few bytes, and a third send garbage. */
static void strangers(struct rank *rank)
{
	static int callers[STRANGERS];
	struct sockaddr_in listener;
	char garbage[4096];

	CHECK_EQUAL(count_sockets(true, &listener), 1);
	job_broadcast(rank, 1, &listener, sizeof(listener));
	for (int i = 0; rank->id == 0 && i < STRANGERS; i++) {
		callers[i] = socket(AF_INET, SOCK_STREAM, 0);
		CHECK_OK(connect(callers[i], (struct sockaddr *)&listener, sizeof(listener)));
		job_fill(garbage, sizeof(garbage), i);
		if (i % 3)
			CHECK(send(callers[i], garbage, i % 3 == 1 ? 5 : sizeof(garbage),
			           MSG_NOSIGNAL) > 0);
	}
	job_barrier(rank);
	exchange(rank);
	if (rank->id)
		CHECK_THAT(count_sockets(false, NULL), <=, 64 + 3);
	job_barrier(rank);
	for (int i = 0; rank->id == 0 && i < STRANGERS; i++) {
		struct pollfd caller = { callers[i], POLLIN, 0 };

		CHECK_EQUAL(poll(&caller, 1, 30000), 1);
		CHECK_THAT(recv(callers[i], garbage, 1, 0), <=, 0);
		close(callers[i]);
	}
	job_barrier(rank);
	CHECK_EQUAL(job_logged("sluice["), 0);
}

static void keeps_to_its_ports(struct rank *rank)
{
	struct sluice_endpoint_attr attr = { .size = sizeof(attr) };
	struct sockaddr_in listener = { .sin_family = AF_INET,
		                        .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	int finder = socket(AF_INET, SOCK_STREAM, 0), port;
	sluice_endpoint *second;
	char range[32];

	CHECK_OK(bind(finder, (struct sockaddr *)&listener, sizeof(listener)));
	CHECK_OK(getsockname(finder, (struct sockaddr *)&listener,
	                     &(socklen_t){ sizeof(listener) }));
	port = ntohs(listener.sin_port);
	close(finder);
	snprintf(range, sizeof(range), "%d-%d", port, port);
	setenv("SLUICE_TCP_PORTS", range, true);
	job_open(rank);
	CHECK_EQUAL(count_sockets(true, &listener), 1);
	CHECK_EQUAL(ntohs(listener.sin_port), port);
	CHECK_EQUAL(ntohl(listener.sin_addr.s_addr), INADDR_LOOPBACK);
	CHECK_EQUAL(sluice_endpoint_open(rank->context, &attr, &second), -EADDRINUSE);
	CHECK_EQUAL(job_logged("SLUICE_TCP_PORTS"), 1);
	exchange(rank);
}

static void job_on_one_node_does_not_listen(struct rank *rank)
{
	setenv("OMPI_COMM_WORLD_SIZE", "2", true);
	setenv("OMPI_COMM_WORLD_LOCAL_SIZE", "2", true);
	/* The third is no rank of that job, and shares no memory. */
	setenv("SLUICE_DEVICES", rank->id == 2 ? "tcp:127.0.0.1" : "shm,tcp:127.0.0.1", true);
	CHECK_OK(sluice_context_open(NULL, &rank->context));
	CHECK_OK(sluice_endpoint_open(rank->context, NULL, &rank->endpoint));
	for (int id = 0; id < rank->size; id++) {
		char address[SLUICE_ADDRESS_SIZE];

		CHECK_EQUAL(count_sockets(true, NULL), rank->id == 2);
		CHECK_OK(sluice_endpoint_address(rank->endpoint, address));
		job_broadcast(rank, id, address, sizeof(address));
		CHECK_OK(sluice_peer_add(rank->endpoint, address, &rank->peers[id]));
	}
	CHECK_EQUAL(count_sockets(true, NULL), 1);
	if (rank->id == 2)
		job_send(rank->endpoint, rank->peers[0], MIB, 1);
	else if (rank->id == 0)
		job_recv(rank->endpoint, rank->peers[2], MIB, 1);
}

/* With `argument` bytes on their way to it, which may be more than its kernel takes. */
static void stopped(struct rank *rank)
{
	size_t length = (size_t)rank->argument;
	char *bytes = job_alloc(length);
	struct op op = { 0 };

	if (length > KIB)
		job_warm_up(rank);
	job_barrier_away(rank);
	if (rank->id) {
		CHECK_OK(sluice_recv(rank->endpoint, rank->other, bytes, length, 1, 0, 0, &op));
		while (length > KIB && !job_filled(bytes, 64, 1))
			job_poll(rank->endpoint);
		raise(SIGSTOP);
		CHECK_OK(job_wait(rank->endpoint, &op));
		CHECK(job_filled(bytes, length, 1));
	} else {
		if (length <= KIB)
			job_await_stop(1);
		job_fill(bytes, length, 1);
		CHECK_OK(sluice_send(rank->endpoint, rank->other, bytes, length, 1, 0, 0, &op));
		job_poll_for(rank->endpoint, 4500);
		CHECK(!op.finished);
		job_await_stop(1);
		CHECK_OK(kill(job_pid(1), SIGCONT));
		CHECK_OK(job_wait(rank->endpoint, &op));
	}
	CHECK_OK(sluice_peer_status(rank->endpoint, rank->other));
	free(bytes);
}

static void on_signal(int number)
{
	_exit(number);
}

/* Its child would keep the sockets open. The survivor goes on writing to them. */
static void dies_and_leaves_a_child(struct rank *rank)
{
	pid_t *child = rank->shared;
	long start;

	signal(SIGPIPE, on_signal);
	job_warm_up(rank);
	job_barrier(rank);
	if (rank->id) {
		pid_t pid = fork();

		if (!pid) {
			sleep(30);
			_exit(0);
		}
		*child = pid;
		raise(SIGKILL);
	}
	start = job_milliseconds();
	while (!sluice_peer_status(rank->endpoint, rank->other)) {
		sluice_inject(rank->endpoint, rank->other, NULL, 0, 1, 0, 0);
		job_poll_for(rank->endpoint, 20);
	}
	CHECK_THAT(job_milliseconds() - start, <, 20000);
	CHECK_OK(kill(*child, SIGKILL));
	CHECK_EQUAL(sluice_endpoint_close(rank->endpoint), -ECONNRESET);
	rank->endpoint = NULL;
}

static void need_ipv6(struct rank *rank)
{
	struct sockaddr_in6 address = { .sin6_family = AF_INET6,
		                        .sin6_addr = IN6ADDR_LOOPBACK_INIT };
	int fd = socket(AF_INET6, SOCK_STREAM, 0);

	(void)rank;
	if (bind(fd, (struct sockaddr *)&address, sizeof(address)))
		job_skip("the loopback interface has no IPv6 address");
	close(fd);
}

static void allow_few_descriptors(struct rank *rank)
{
	(void)rank;
	CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 48, 48 }));
}

/* Each rank has more peers than connections, and turns from one to the next. */
static void takes_turns(struct rank *rank)
{
	for (int shift = 1; shift < rank->size; shift++) {
		int partner = rank->id ^ shift;

		for (uint64_t tag = 0; tag < 40; tag++) {
			if ((rank->id < partner) == tag % 2)
				job_send(rank->endpoint, rank->peers[partner], tag * 4 * KIB, tag);
			else
				job_recv(rank->endpoint, rank->peers[partner], tag * 4 * KIB, tag);
		}
		job_poll_for(rank->endpoint, 450);
	}
	CHECK_THAT(job_statistic(rank->endpoint, "evictions"), >, 0);
	CHECK_EQUAL(job_statistic(rank->endpoint, "failovers"), 0);
}

int main(int argc, char **argv)
{
	static const struct job_case cases[] = {
		{ "strangers", strangers, .settings = ON_LOOPBACK "SLUICE_OUTAGE_LIMIT=8s" },
		{ "ports", keeps_to_its_ports, ON_LOOPBACK, .unopened = true },
		{ "one-node", job_on_one_node_does_not_listen, .ranks = 3, .unopened = true },
		{ "stopped/unconnected", stopped, ON_LOOPBACK "SLUICE_OUTAGE_LIMIT=1500ms",
		  .argument = 8 },
		{ "stopped/receiving", stopped,
		  ON_LOOPBACK "SLUICE_OUTAGE_LIMIT=1500ms SLUICE_RNDV_CHUNK=4M",
		  .argument = 128 * MIB },
		{ "child", dies_and_leaves_a_child, ON_LOOPBACK "SLUICE_OUTAGE_LIMIT=1s",
		  .killed = 2 },
		{ "ipv6", exchange, "SLUICE_DEVICES=tcp:::1", .prepare = need_ipv6 },
		{ "evictions", takes_turns,
		  ON_LOOPBACK "SLUICE_CONNECTIONS=1 SLUICE_CONNECT_AFTER=1", .ranks = 4,
		  .prepare = allow_few_descriptors },
	};

	return job_main(argc, argv, cases, COUNT(cases));
}
