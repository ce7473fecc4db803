/* First contact on shared memory with a peer that will never answer, and with one that will. */
#include <signal.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "job.h"

#define NOBODY 65534
#define SOCKETS_MAX 4

struct named_socket {
	struct sockaddr_un name;
	socklen_t length;
	int type, fd;
};

/* The sockets of this rank's endpoint, whatever they are called. */
struct sockets {
	int count;
	struct named_socket each[SOCKETS_MAX];
};

struct shared {
	_Atomic pid_t child;
	_Atomic bool peer_gave_up, counted;
	_Atomic int bytes, files; /* that the stranger got */
};

static struct sockets own_sockets(void)
{
	struct sockets found = { 0 };

	for (int fd = 0; fd < 256 && found.count < SOCKETS_MAX; fd++) {
		struct named_socket *socket = &found.each[found.count];
		socklen_t size = sizeof(socket->type);

		*socket = (struct named_socket){ .length = sizeof(socket->name), .fd = fd };
		if (!getsockname(fd, (struct sockaddr *)&socket->name, &socket->length) &&
		    !strncmp(socket->name.sun_path + 1, "sluice-", 7) &&
		    !getsockopt(fd, SOL_SOCKET, SO_TYPE, &socket->type, &size))
			found.count++;
	}
	CHECK_THAT(found.count, >=, 2);
	return found;
}

static void become_nobody(void)
{
	if (setgid(NOBODY) || setuid(NOBODY))
		job_skip("only root can be two users");
	CHECK_OK(prctl(PR_SET_DUMPABLE, 1));
}

/* Takes each name as soon as it is free. */
static void squat(struct sockets *sockets, int backlog)
{
	for (int i = 0; i < sockets->count; i++) {
		int fd = sockets->each[i].fd =
			socket(AF_UNIX, sockets->each[i].type | SOCK_NONBLOCK, 0);

		while (bind(fd, (struct sockaddr *)&sockets->each[i].name, sockets->each[i].length))
			job_sleep(1);
		CHECK(sockets->each[i].type == SOCK_DGRAM || !listen(fd, backlog));
	}
}

static void count_messages(int fd, struct shared *shared)
{
	for (ssize_t length = 1; length > 0;) {
		char bytes[1024], control[256];
		struct iovec iov = { bytes, sizeof(bytes) };
		struct msghdr message = { .msg_iov = &iov,
			                  .msg_iovlen = 1,
			                  .msg_control = control,
			                  .msg_controllen = sizeof(control) };

		length = recvmsg(fd, &message, MSG_DONTWAIT);
		shared->bytes += length > 0 ? (int)length : 0;
		shared->files += length >= 0 && message.msg_controllen;
	}
}

static void count_loot(const struct sockets *sockets, struct shared *shared)
{
	for (int i = 0; i < sockets->count; i++) {
		count_messages(sockets->each[i].fd, shared);
		for (int fd; (fd = accept(sockets->each[i].fd, NULL, NULL)) >= 0; close(fd))
			count_messages(fd, shared);
	}
	shared->counted = true;
}

static int first_send(struct rank *rank)
{
	struct op op = { 0 };
	int status = sluice_send(rank->endpoint, rank->other, "", 1, 0, 0, 0, &op);

	return status ? status : job_wait(rank->endpoint, &op);
}

/* Rank 1 has gone, and another user has its names. With `argument`, their queues are full. */
static void name_is_taken(struct rank *rank)
{
	struct shared *shared = rank->shared;

	if (rank->id) {
		struct sockets sockets = own_sockets();

		job_close(rank);
		become_nobody();
		CHECK_OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
		squat(&sockets, rank->argument ? 0 : 16);
		for (int i = 0; rank->argument && i < sockets.count; i++)
			CHECK_OK(connect(socket(AF_UNIX, sockets.each[i].type | SOCK_NONBLOCK, 0),
			                 (struct sockaddr *)&sockets.each[i].name,
			                 sockets.each[i].length));
		job_barrier(rank);
		job_barrier(rank);
		count_loot(&sockets, shared);
		CHECK_EQUAL(shared->bytes + shared->files, 0);
		return;
	}
	job_barrier(rank);
	CHECK_EQUAL(first_send(rank), -ECONNRESET);
	CHECK_EQUAL(job_logged(rank->argument ? "has taken no connection" : "another user"), 1);
	job_barrier(rank);
}

/* Rank 1 calls rank 0, and dies before the answer, which carries rank 0's memory. Its names pass to
 * a stranger, who is another user if `argument` says so. */
static void caller_is_replaced(struct rank *rank)
{
	struct shared *shared = rank->shared;
	struct sockets sockets = own_sockets();

	if (rank->argument && getuid())
		job_skip("only root can be two users");
	job_barrier(rank);
	if (!rank->id) {
		for (long end = job_milliseconds() + 3000;
		     !sluice_peer_status(rank->endpoint, rank->other) && job_milliseconds() < end;)
			job_poll_for(rank->endpoint, 1);
		shared->peer_gave_up = true;
		while (!shared->counted)
			job_sleep(1);
		CHECK_EQUAL(shared->files, 0);
		CHECK_EQUAL(sluice_peer_status(rank->endpoint, rank->other), -ECONNRESET);
		return;
	}
	job_stop(0);
	CHECK_OK(sluice_send(rank->endpoint, rank->other, "", 1, 0, 0, SLUICE_QUIET, NULL));
	if (fork())
		raise(SIGKILL);
	alarm(10);
	for (int i = 0; i < sockets.count; i++)
		close(sockets.each[i].fd);
	/* Root stays the real user, who may still signal rank 0. */
	CHECK(!rank->argument || !seteuid(NOBODY));
	squat(&sockets, 16);
	CHECK_OK(kill(job_pid(0), SIGCONT));
	while (!shared->peer_gave_up)
		job_sleep(1);
	count_loot(&sockets, shared);
	_exit(0);
}

/* Rank 1 calls and closes, all while rank 0 is stopped. */
static void caller_has_said_goodbye(struct rank *rank)
{
	struct op op = { 0 };

	job_barrier(rank);
	if (rank->id) {
		job_stop(0);
		CHECK_OK(sluice_recv(rank->endpoint, rank->other, NULL, 0, 0, 0, 0, &op));
		job_close(rank);
		CHECK_OK(kill(job_pid(0), SIGCONT));
		return;
	}
	while (!sluice_peer_status(rank->endpoint, rank->other))
		job_poll_for(rank->endpoint, 1);
	CHECK_EQUAL(sluice_peer_status(rank->endpoint, rank->other), -EPIPE);
	CHECK_EQUAL(job_logged("error"), 0);
}

enum {
	DIES,
	CLOSES,
	DIES_WHILE_CALLED
};

/* Rank 1 leaves a child that has all its descriptors. */
static void child_keeps_sockets(struct rank *rank)
{
	struct shared *shared = rank->shared;
	struct op op = { 0 };
	int status;

	if (rank->id) {
		pid_t child = fork();

		CHECK(child >= 0);
		if (!child) {
			sleep(15);
			_exit(0);
		}
		shared->child = child;
		if (rank->argument == DIES)
			raise(SIGKILL);
		if (rank->argument == CLOSES)
			job_close(rank);
		job_barrier(rank);
		return;
	}
	job_barrier(rank);
	if (rank->argument == DIES_WHILE_CALLED)
		job_stop(1);
	status = sluice_send(rank->endpoint, rank->other, "", 1, 0, 0, 0, &op);
	if (rank->argument == DIES_WHILE_CALLED) {
		job_poll_for(rank->endpoint, 100);
		CHECK(!status && !op.finished);
		CHECK_OK(kill(job_pid(1), SIGKILL));
	}
	CHECK_EQUAL(status ? status : job_wait(rank->endpoint, &op), -ECONNRESET);
	CHECK_EQUAL(job_logged("before the first contact"), 1);
	CHECK_OK(kill(shared->child, SIGKILL));
}

/* For longer than the outage limit, and with room for only two connections in its backlog. */
static void stopped_peer_is_awaited(struct rank *rank)
{
	_Atomic int *waited = rank->shared;
	struct sockets sockets = own_sockets();
	struct op op = { 0 };

	for (int i = 0; i < sockets.count; i++)
		CHECK(sockets.each[i].type == SOCK_DGRAM || !listen(sockets.each[i].fd, 1));
	job_barrier(rank);
	if (!rank->id) {
		/* Before its receives, which would connect it. */
		CHECK_OK(raise(SIGSTOP));
		job_recv(rank->endpoint, rank->peers[1], 0, 1);
		job_recv(rank->endpoint, rank->peers[2], 0, 1);
		return;
	}
	job_await_stop(0);
	CHECK_OK(sluice_send(rank->endpoint, rank->peers[0], NULL, 0, 1, 0, 0, &op));
	job_poll_for(rank->endpoint, 1500);
	CHECK(!op.finished);
	if (++*waited == 2)
		CHECK_OK(kill(job_pid(0), SIGCONT));
	CHECK_OK(job_wait(rank->endpoint, &op));
}

/* The caller has `argument` descriptors to spare, which are too few. */
static void no_descriptor_for_the_peer(struct rank *rank)
{
	struct rlimit limit, low;
	int last = -1;

	if (rank->id)
		return;
	CHECK_OK(getrlimit(RLIMIT_NOFILE, &limit));
	low = (struct rlimit){ 256, limit.rlim_max };
	CHECK_OK(setrlimit(RLIMIT_NOFILE, &low));
	for (int fd; (fd = dup(STDERR_FILENO)) >= 0;)
		last = fd;
	for (int spare = 0; spare < rank->argument; spare++)
		close(last - spare);
	CHECK_EQUAL(first_send(rank), -EHOSTUNREACH);
	CHECK_EQUAL(job_logged("cannot connect"), 1);
	CHECK_OK(setrlimit(RLIMIT_NOFILE, &limit));
}

#define ON_SHM(name, run, ...)                                                                     \
	{                                                                                          \
		name, run, "SLUICE_DEVICES=shm SLUICE_OUTAGE_LIMIT=1s", .shm_only = true,          \
									.seconds = 10, __VA_ARGS__ \
	}

int main(int argc, char **argv)
{
	static const struct job_case cases[] = {
		ON_SHM("taken/other-user", name_is_taken, .argument = 0),
		ON_SHM("taken/full", name_is_taken, .argument = 1),
		ON_SHM("replaced/same-user", caller_is_replaced, .killed = 2),
		ON_SHM("replaced/other-user", caller_is_replaced, .argument = 1, .killed = 2),
		ON_SHM("goodbye", caller_has_said_goodbye, .ranks = 2),
		ON_SHM("child/dies", child_keeps_sockets, .argument = DIES, .killed = 2),
		ON_SHM("child/closes", child_keeps_sockets, .argument = CLOSES),
		ON_SHM("child/dies-while-called", child_keeps_sockets,
		       .argument = DIES_WHILE_CALLED, .killed = 2),
		ON_SHM("stopped", stopped_peer_is_awaited, .ranks = 3),
		ON_SHM("descriptors/0", no_descriptor_for_the_peer, .argument = 0),
		ON_SHM("descriptors/1", no_descriptor_for_the_peer, .argument = 1),
		ON_SHM("descriptors/2", no_descriptor_for_the_peer, .argument = 2),
		ON_SHM("descriptors/3", no_descriptor_for_the_peer, .argument = 3),
	};

	return job_main(argc, argv, cases, COUNT(cases));
}
