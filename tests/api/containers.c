/* Shared memory under what containers take away, and what it shows to the rest of the node. */
#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../runner/refuse.h"
#include "job.h"

#define NOBODY 65534

static void exchange(struct rank *rank)
{
	job_warm_up(rank);
	for (size_t length = 1, turn = 0; length <= 16 * MIB; length *= 8)
		for (int side = 0; side < 2; side++, turn++)
			(rank->id == side ? job_recv : job_send)(rank->endpoint, rank->other,
			                                         length, turn);
}

static void falls_back(struct rank *rank)
{
	exchange(rank);
	CHECK_THAT(job_logged("cross-memory"), <=, 1);
	job_barrier(rank);
	CHECK(rank->id || job_statistic(rank->endpoint, "rndv_copy"));
}

static void refuse(unsigned call)
{
	if (!refuse_call(call))
		job_skip("the kernel has no seccomp");
}

/* `argument` has a bit for each rank that is confined. */
static void refuse_cross_memory(struct rank *rank)
{
	if (rank->argument >> rank->id & 1) {
		refuse(SYS_process_vm_readv);
		refuse(SYS_process_vm_writev);
	}
}

static void refuse_writes(struct rank *rank)
{
	(void)rank;
	refuse(SYS_process_vm_writev);
}

static void refuse_membarrier(struct rank *rank)
{
	(void)rank;
	refuse(SYS_membarrier);
}

static void write_file(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY);

	if (fd < 0 || write(fd, text, strlen(text)) < 0)
		job_skip("this user may not map ids in a namespace");
	close(fd);
}

static void map_to_itself(const char *path, unsigned id)
{
	char map[64];

	snprintf(map, sizeof(map), "%u %u 1", id, id);
	write_file(path, map);
}

static void enter_namespaces(int kinds)
{
	unsigned user = getuid(), group = getgid();

	if (!unshare(kinds))
		return;
	if (unshare(kinds | CLONE_NEWUSER))
		job_skip("this user may not make namespaces");
	write_file("/proc/self/setgroups", "deny");
	map_to_itself("/proc/self/uid_map", user);
	map_to_itself("/proc/self/gid_map", group);
}

/* Each rank goes on as process 1 of its own namespace, so the peer's pid names the rank itself. */
static void separate_pids(struct rank *rank)
{
	pid_t child;
	int status;

	(void)rank;
	enter_namespaces(CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNS);
	child = fork();
	CHECK(child >= 0);
	if (child) {
		CHECK_EQUAL(waitpid(child, &status, 0), child);
		_exit(WIFEXITED(status) ? WEXITSTATUS(status) : 1);
	}
	CHECK_OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
	if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
	    mount("proc", "/proc", "proc", 0, NULL))
		job_skip("this user may not mount /proc");
}

static void separate_networks(struct rank *rank)
{
	if (rank->id)
		enter_namespaces(CLONE_NEWNET);
}

static void become_nobody(struct rank *rank)
{
	if (rank->id && (setgid(NOBODY) || setuid(NOBODY)))
		job_skip("only root can be two users");
	CHECK_OK(prctl(PR_SET_DUMPABLE, 1));
	CHECK_OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
}

static void cannot_talk(struct rank *rank)
{
	struct op op = { 0 };
	int status = sluice_send(rank->endpoint, rank->other, "", 1, 0, 0, 0, &op);

	CHECK_EQUAL(status ? status : job_wait(rank->endpoint, &op), -EHOSTUNREACH);
	CHECK_EQUAL(job_logged("lost peer"), 1);
	CHECK_EQUAL(job_logged("namespace"), 1);
}

static void private_tmpfs(const char *path)
{
	if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
	    mount("small", path, "tmpfs", 0, "size=4k"))
		job_skip("this user may not mount");
}

static void fill_dev_shm(struct rank *rank)
{
	static const char block[4096];
	int fd;

	(void)rank;
	enter_namespaces(CLONE_NEWNS);
	private_tmpfs("/dev/shm");
	fd = open("/dev/shm/filler", O_WRONLY | O_CREAT, 0600);
	while (write(fd, block, sizeof(block)) > 0)
		;
	CHECK_EQUAL(errno, ENOSPC);
	close(fd);
}

/* Growing a file past this limit raises SIGXFSZ. */
static void small_file_limit(struct rank *rank)
{
	struct rlimit limit = { 64 * KIB, 64 * KIB };

	CHECK_OK(setrlimit(RLIMIT_FSIZE, &limit));
	if (!sluice_context_open(NULL, &rank->context))
		CHECK_THAT(sluice_endpoint_open(rank->context, NULL, &rank->endpoint), <, 0);
	CHECK_EQUAL(job_logged("ulimit -f"), 1);
}

static int count_entries(const char *path)
{
	DIR *directory = opendir(path);
	int count = 0;

	CHECK(directory);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

/* Each shortage of descriptors in turn is an error that leaks none. */
static void few_descriptors(struct rank *rank)
{
	int before = count_entries("/proc/self/fd"), failures = 0;
	struct rlimit limit;

	CHECK_OK(getrlimit(RLIMIT_NOFILE, &limit));
	for (struct rlimit low = { 3, limit.rlim_max }; !rank->endpoint; low.rlim_cur++) {
		sluice_endpoint *endpoint;
		sluice_context *context;

		CHECK_OK(setrlimit(RLIMIT_NOFILE, &low));
		if (!sluice_context_open(NULL, &context)) {
			if (!sluice_endpoint_open(context, NULL, &endpoint)) {
				rank->context = context;
				rank->endpoint = endpoint;
			} else {
				CHECK_OK(sluice_context_close(context));
			}
		}
		CHECK_OK(setrlimit(RLIMIT_NOFILE, &limit));
		failures += !rank->endpoint;
		CHECK_THAT(job_logged("error"), >=, failures);
	}
	job_close(rank);
	CHECK_EQUAL(count_entries("/proc/self/fd"), before);
}

/* Calls `visit` with the path under /proc of each of a rank's descriptors of Sluice's memory. */
static void each_segment(int id, void (*visit)(const char *path))
{
	int segments = 0;

	for (int fd = 0; fd < 256; fd++) {
		char path[64], target[256] = "";

		snprintf(path, sizeof(path), "/proc/%d/fd/%d", job_pid(id), fd);
		if (readlink(path, target, sizeof(target) - 1) > 0 &&
		    strstr(target, "memfd:sluice")) {
			visit(path);
			segments++;
		}
	}
	CHECK_THAT(segments, >, 0);
}

static void check_private(const char *path)
{
	struct stat file;

	CHECK_OK(stat(path, &file));
	CHECK_EQUAL(file.st_nlink, 0);
	CHECK_EQUAL(file.st_mode & (S_IRWXG | S_IRWXO), 0);
}

/* Nothing that the ranks share has a name, so there is nothing for a killed job to leave. */
static void leaves_no_file(struct rank *rank)
{
	int before = count_entries("/dev/shm");

	job_open(rank);
	exchange(rank);
	/* This acknowledges all that rank 0 has sent, so the kill loses nothing. */
	(rank->id ? job_send : job_recv)(rank->endpoint, rank->other, 0, 0);
	each_segment(rank->id, check_private);
	job_barrier(rank);
	if (rank->id)
		raise(SIGKILL);
	job_barrier(rank);
	CHECK_EQUAL(count_entries("/dev/shm"), before);
}

static void empty_dev_shm(struct rank *rank)
{
	(void)rank;
	enter_namespaces(CLONE_NEWNS);
	private_tmpfs("/dev/shm");
}

static void check_closed_to_nobody(const char *path)
{
	int handle = open(path, O_PATH), status;
	pid_t child = fork();
	char own[64];

	CHECK(handle >= 0 && child >= 0);
	if (!child) {
		/* With a handle of its own, only the file's mode stands in the user's way. */
		snprintf(own, sizeof(own), "/proc/self/fd/%d", handle);
		CHECK(!setgid(NOBODY) && !setuid(NOBODY) && !prctl(PR_SET_DUMPABLE, 1));
		CHECK(!access(own, F_OK) && open(own, O_RDONLY) < 0 && errno == EACCES);
		CHECK(open(path, O_RDONLY) < 0 && errno == EACCES);
		_exit(0);
	}
	CHECK(waitpid(child, &status, 0) == child && !status);
	close(handle);
}

static void closed_to_other_users(struct rank *rank)
{
	if (getuid())
		job_skip("only root can be two users");
	exchange(rank);
	each_segment(rank->id, check_closed_to_nobody);
}

#define ON_SHM(name, run, knobs, ...)                                                     \
	{                                                                                 \
		name, run, "SLUICE_DEVICES=shm SLUICE_LOG=info " knobs, .shm_only = true, \
									__VA_ARGS__       \
	}

int main(int argc, char **argv)
{
	static const struct job_case cases[] = {
		ON_SHM("seccomp/auto", falls_back, "SLUICE_CMA_MIN=0",
		       .prepare = refuse_cross_memory, .argument = 3),
		ON_SHM("seccomp/get", falls_back, "SLUICE_RNDV=get", .prepare = refuse_cross_memory,
		       .argument = 3),
		ON_SHM("seccomp/put", falls_back, "SLUICE_RNDV=put", .prepare = refuse_cross_memory,
		       .argument = 3),
		ON_SHM("seccomp/one-rank", exchange, "SLUICE_CMA_MIN=0",
		       .prepare = refuse_cross_memory, .argument = 1),
		ON_SHM("seccomp/writes", exchange, "SLUICE_RNDV=put", .prepare = refuse_writes),
		ON_SHM("seccomp/membarrier", exchange, "", .prepare = refuse_membarrier),
		ON_SHM("pid-namespaces/auto", falls_back, "SLUICE_CMA_MIN=0",
		       .prepare = separate_pids),
		ON_SHM("pid-namespaces/get", falls_back, "SLUICE_RNDV=get",
		       .prepare = separate_pids),
		ON_SHM("network-namespaces", cannot_talk, "", .prepare = separate_networks),
		ON_SHM("two-users", cannot_talk, "", .prepare = become_nobody),
		ON_SHM("full-dev-shm", exchange, "", .prepare = fill_dev_shm),
		ON_SHM("file-limit", small_file_limit, "", .ranks = 1, .unopened = true),
		ON_SHM("few-descriptors", few_descriptors, "", .ranks = 1, .unopened = true),
		ON_SHM("no-file", leaves_no_file, "", .prepare = empty_dev_shm, .unopened = true,
		       .killed = 2),
		ON_SHM("other-user", closed_to_other_users, "", .ranks = 2),
	};

	return job_main(argc, argv, cases, COUNT(cases));
}
