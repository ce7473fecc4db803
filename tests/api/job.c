/* job.c: starting a case's ranks, judging how they end, and their side channel. */
#include "job.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum verdict {
	PASSED = 0,
	FAILED = 1,
	SKIPPED = 77
};

static struct board {
	_Atomic unsigned barriers[JOB_MAX_RANKS]; /* those that each rank has reached */
	_Atomic bool ended[JOB_MAX_RANKS];
	_Atomic pid_t pids[JOB_MAX_RANKS];
	char broadcast[256];
	_Alignas(64) char shared[JOB_SHARED_SIZE];
} * board;

static const struct job_case *current;

void job_fail(const char *file, int line, const char *format, ...)
{
	va_list arguments;

	fprintf(stderr, "%s:%d: failed: ", file, line);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	_exit(FAILED);
}

void job_skip(const char *reason)
{
	fprintf(stderr, "%s\n", reason);
	_exit(SKIPPED);
}

bool job_on_network(void)
{
	const char *devices = getenv("SLUICE_DEVICES");

	return devices && *devices && !strstr(devices, "shm") && !strstr(devices, "auto");
}

bool job_on_tcp(void)
{
	const char *devices = getenv("SLUICE_DEVICES");

	return devices && !strncmp(devices, "tcp", 3);
}

bool job_on_verbs(void)
{
	return job_on_network() && !job_on_tcp();
}

pid_t job_pid(int id)
{
	return board->pids[id];
}

static bool has_stopped(int id)
{
	char text[128];
	bool stopped = true;
	glob_t threads;

	snprintf(text, sizeof(text), "/proc/%d/task/*/stat", job_pid(id));
	CHECK_OK(glob(text, 0, NULL, &threads));
	for (size_t i = 0; stopped && i < threads.gl_pathc; i++) {
		FILE *file = fopen(threads.gl_pathv[i], "r");

		stopped = file && fgets(text, sizeof(text), file) && strstr(text, ") T ");
		if (file)
			fclose(file);
	}
	globfree(&threads);
	return stopped;
}

void job_await_stop(int id)
{
	while (!has_stopped(id))
		job_sleep(1);
}

void job_stop(int id)
{
	CHECK_OK(kill(job_pid(id), SIGSTOP));
	job_await_stop(id);
}

static void meet(const struct rank *rank, sluice_endpoint *endpoint)
{
	unsigned reached = ++board->barriers[rank->id];

	for (int id = 0; id < rank->size; id++) {
		while (board->barriers[id] < reached && !board->ended[id]) {
			if (endpoint)
				CHECK_OK(sluice_poll(endpoint, NULL, 0,
				                     sizeof(struct sluice_completion)));
			usleep(50);
		}
	}
}

void job_barrier(struct rank *rank)
{
	meet(rank, rank->endpoint);
}

void job_barrier_away(struct rank *rank)
{
	meet(rank, NULL);
}

void job_broadcast(struct rank *rank, int from, void *bytes, size_t size)
{
	CHECK(size <= sizeof(board->broadcast));
	if (rank->id == from)
		memcpy(board->broadcast, bytes, size);
	job_barrier(rank);
	memcpy(bytes, board->broadcast, size);
	job_barrier(rank);
}

void job_exchange_addresses(struct rank *rank)
{
	char address[SLUICE_ADDRESS_SIZE];

	for (int id = 0; id < rank->size; id++) {
		CHECK_OK(sluice_endpoint_address(rank->endpoint, address));
		job_broadcast(rank, id, address, sizeof(address));
		CHECK_OK(sluice_peer_add(rank->endpoint, address, &rank->peers[id]));
	}
	rank->other = rank->peers[(rank->id + 1) % rank->size];
}

void job_open(struct rank *rank)
{
	char *words = strdup(current->settings ? current->settings : ""), *rest = NULL;
	const char *settings[32] = { NULL };
	struct sluice_context_attr context = { .size = sizeof(context), .settings = settings };
	struct sluice_endpoint_attr endpoint = { .size = sizeof(endpoint),
		                                 .flags = current->endpoint_flags,
		                                 .usual_ignore = current->usual_ignore };

	CHECK(words);
	for (size_t i = 0; (settings[i] = strtok_r(i ? NULL : words, " ", &rest)); i++)
		CHECK(i + 1 < COUNT(settings));
	CHECK_OK(sluice_context_open(&context, &rank->context));
	free(words);
	CHECK_OK(sluice_endpoint_open(rank->context, &endpoint, &rank->endpoint));
	job_exchange_addresses(rank);
}

void job_close(struct rank *rank)
{
	if (rank->endpoint)
		CHECK_OK(sluice_endpoint_close(rank->endpoint));
	if (rank->context)
		CHECK_OK(sluice_context_close(rank->context));
	rank->endpoint = NULL;
	rank->context = NULL;
}

static char *read_log(int fd)
{
	struct stat file;
	char *text;

	CHECK_OK(fstat(fd, &file));
	text = job_alloc((size_t)file.st_size + 1);
	CHECK_EQUAL(pread(fd, text, (size_t)file.st_size, 0), file.st_size);
	return text;
}

int job_logged(const char *text)
{
	char *log = read_log(STDERR_FILENO);
	int lines = 0;

	for (char *at = log; (at = strstr(at, text)); at = strchrnul(at, '\n'))
		lines++;
	free(log);
	return lines;
}

static void be_rank(int id, int size, int log)
{
	struct rank rank = {
		.id = id, .size = size, .argument = current->argument, .shared = board->shared
	};

	CHECK_OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
	CHECK_EQUAL(dup2(log, STDERR_FILENO), STDERR_FILENO);
	board->pids[id] = getpid();
	if (current->prepare)
		current->prepare(&rank);
	if (!current->unopened)
		job_open(&rank);
	current->run(&rank);
	job_barrier(&rank);
	job_close(&rank);
	exit(PASSED);
}

static enum verdict judge(int id, int status)
{
	bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;

	if (WIFEXITED(status) && WEXITSTATUS(status) == SKIPPED)
		return SKIPPED;
	if (current->killed >> id & 1 ? killed : !status)
		return PASSED;
	printf("rank %d ended with wait status %#x\n", id, (unsigned)status);
	return FAILED;
}

/* The first rank that does not pass decides, and the others are killed. */
static enum verdict supervise(const pid_t *pids, int size)
{
	long deadline = job_milliseconds() + 1000L * (current->seconds ? current->seconds : 60);
	enum verdict verdict = PASSED;

	for (int left = size; left; job_sleep(1)) {
		if (verdict == PASSED && job_milliseconds() > deadline) {
			puts("out of time");
			verdict = FAILED;
		}
		for (int id = 0, status; id < size; id++) {
			if (board->ended[id])
				continue;
			if (verdict != PASSED)
				kill(pids[id], SIGKILL);
			if (waitpid(pids[id], &status, WNOHANG) != pids[id])
				continue;
			verdict = verdict == PASSED ? judge(id, status) : verdict;
			board->ended[id] = true;
			left--;
		}
	}
	return verdict;
}

static enum verdict run_case(void)
{
	int size = current->ranks ? current->ranks : 2, logs[JOB_MAX_RANKS];
	pid_t pids[JOB_MAX_RANKS];
	enum verdict verdict;

	if ((current->shm_only && job_on_network()) || (current->verbs_only && !job_on_verbs())) {
		printf("it needs %s\n",
		       current->shm_only ? "shared memory" : "SLUICE_DEVICES=verbs");
		return SKIPPED;
	}
	memset(board, 0, sizeof(*board));
	fflush(stdout);
	for (int id = 0; id < size; id++) {
		logs[id] = memfd_create("log", 0);
		CHECK_OK(fcntl(logs[id], F_SETFL, O_APPEND));
		pids[id] = fork();
		CHECK(pids[id] >= 0);
		if (!pids[id])
			be_rank(id, size, logs[id]);
	}
	verdict = supervise(pids, size);
	for (int id = 0; id < size; id++) {
		char *log = read_log(logs[id]);

		if (*log)
			printf("rank %d:\n%s", id, log);
		free(log);
		close(logs[id]);
	}
	return verdict;
}

static bool chosen(const struct job_case *candidate, int argc, char **argv)
{
	for (int i = 1; i < argc; i++)
		if (!strcmp(argv[i], candidate->name))
			return true;
	return argc == 1 && !candidate->on_request;
}

int job_main(int argc, char **argv, const struct job_case *cases, size_t count)
{
	int passed = 0, failed = 0, skipped = 0;

	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
	             0);
	CHECK(board != MAP_FAILED);
	for (current = cases; current < cases + count; current++) {
		long start = job_milliseconds();
		enum verdict verdict;

		if (!chosen(current, argc, argv))
			continue;
		verdict = run_case();
		passed += verdict == PASSED;
		failed += verdict == FAILED;
		skipped += verdict == SKIPPED;
		printf("%s %s (%ld ms)\n",
		       verdict == PASSED   ? "PASS"
		       : verdict == FAILED ? "FAIL"
		                           : "SKIP",
		       current->name, job_milliseconds() - start);
	}
	printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
	if (failed || passed + skipped < argc - 1)
		return FAILED;
	return passed ? PASSED : SKIPPED;
}
