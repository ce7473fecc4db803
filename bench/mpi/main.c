/* mpibench: times MPI communication by the method of the OSU micro-benchmarks.
 *
 * Each point is warmed up, then averaged over one loop. The loop's length is chosen to fill a given
 * time, so that a slow transport costs no more to measure than a fast one.
 */
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../line.h"
#include "mpibench.h"

#define PAGE 4096

static const struct test *const lists[] = { pt2pt_tests,  matching_tests, application_tests,
	                                    window_tests, crowd_tests,    polling_tests,
	                                    NULL };

void fail(const char *reason)
{
	fprintf(stderr, "mpibench: %s\n", reason);
	MPI_Abort(MPI_COMM_WORLD, 1);
	exit(1);
}

static void print_usage(void)
{
	fputs("Usage: mpiexec -n 2 mpibench MILLISECONDS TEST:SIZE...\n"
	      "Times each point for about that long, and prints: result TEST SIZE VALUE UNIT\n"
	      "Where ranks 0 and 1 share memory, it times a bare cache line around each point.\n"
	      "Tests:",
	      stderr);
	for (const struct test *const *list = lists; *list; list++)
		for (const struct test *test = *list; test->name; test++)
			fprintf(stderr, " %s", test->name);
	fputc('\n', stderr);
}

/* The test of a word "TEST:SIZE", or NULL. */
static const struct test *find_test(const char *word)
{
	const size_t len = strcspn(word, ":");

	for (const struct test *const *list = lists; word[len] && *list; list++)
		for (const struct test *test = *list; test->name; test++)
			if (strlen(test->name) == len && !strncmp(test->name, word, len))
				return test;
	return NULL;
}

/* Returns NULL if the word is wrong, or does not suit the number of ranks. */
static const struct test *parse_point(const char *word, struct point *point)
{
	const struct test *test = find_test(word);
	char *end;
	long size;

	if (!test)
		return NULL;
	size = strtol(word + strlen(test->name) + 1, &end, 10);
	if (*end || size < 1 || size > INT_MAX)
		return NULL;
	point->size = (int)size;
	return test->ranks == ALL_RANKS || point->ranks == 2 ? test : NULL;
}

static size_t buffer_bytes(const struct test *test, const struct point *point)
{
	const size_t bytes = (size_t)point->size * (size_t)(test->slots ? test->slots(point) : 1);

	return (bytes / PAGE + 1) * PAGE;
}

static char *allocate(size_t bytes)
{
	char *buffer = aligned_alloc(PAGE, bytes);

	if (!buffer)
		fail("out of memory");
	return memset(buffer, 1, bytes);
}

/* Returns the seconds that the slowest rank took. */
static double time_loop(const struct test *test, const struct point *point, long count, int *steps)
{
	double seconds;

	MPI_Barrier(MPI_COMM_WORLD);
	seconds = MPI_Wtime();
	*steps = test->run(point, count);
	seconds = MPI_Wtime() - seconds;
	MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
	return seconds;
}

/* Returns the microseconds that one message or step takes. */
static double measure(const struct test *test, const struct point *point, double budget)
{
	double seconds, pace;
	long count = 1;
	int steps;

	if (test->prepare)
		test->prepare(point);
	/*
	 * Longer and longer loops warm up, and the last one counts. Its length follows from the
	 * best pace so far, or one interruption would cut it down to a single pass.
	 */
	pace = time_loop(test, point, count, &steps);
	for (;;) {
		seconds = time_loop(test, point, count, &steps);
		if (seconds / (double)count < pace)
			pace = seconds / (double)count;
		if ((double)count * pace > budget / 2)
			break;
		count = (double)count * pace > budget / 32 ? (long)(budget / pace) + 1 : 4 * count;
	}
	if (test->finish)
		test->finish(point);
	return seconds * 1e6 / ((double)count * steps);
}

/* Returns a counter that ranks 0 and 1 share, or NULL on other ranks and between nodes. */
static atomic_long *share_line(int rank)
{
	char name[64];
	void *line = MAP_FAILED;
	int file = -1, sharers;

	snprintf(name, sizeof(name), "/mpibench.%d.%.0f", getpid(), line_clock());
	if (rank == 0)
		file = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
	MPI_Bcast(name, sizeof(name), MPI_CHAR, 0, MPI_COMM_WORLD);
	if (rank == 1)
		file = shm_open(name, O_RDWR, 0);
	if (file >= 0 && !posix_fallocate(file, 0, PAGE))
		line = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	sharers = line != MAP_FAILED;
	MPI_Allreduce(MPI_IN_PLACE, &sharers, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	if (file >= 0) {
		shm_unlink(name);
		close(file);
	}
	return sharers == 2 && line != MAP_FAILED ? line : NULL;
}

static void print_line_time(atomic_long *line, int rank)
{
	double nanoseconds;

	/* A rank that spins on the line no longer advances sends that the other waits for. */
	MPI_Barrier(MPI_COMM_WORLD);
	if (!line)
		return;
	nanoseconds = line_time(line, rank);
	if (!rank)
		printf("cacheline %.1f ns\n", nanoseconds);
}

static void print_result(const struct test *test, const struct point *point, double value)
{
	static const char *const units[] = { "us", "MB/s", "MiB", "calls" };

	if (!point->rank)
		printf("result %s %d %.6g %s\n", test->name, point->size,
		       test->unit == MEGABYTES_PER_SECOND ? point->size / value : value,
		       units[test->unit]);
}

static double time_point(const struct test *test, const struct point *point, size_t bytes,
                         double budget)
{
	static char *send, *recv;
	struct point on_gpu = *point;
	double value;

	if (!test->gpu)
		return measure(test, point, budget);
	on_gpu.send = send = send ? send : gpu_allocate(bytes);
	on_gpu.recv = recv = recv ? recv : gpu_allocate(bytes);
	gpu_fill(&on_gpu, point);
	value = measure(test, &on_gpu, budget);
	gpu_check(&on_gpu, point);
	return value;
}

static void run_points(char *const words[], struct point *point, size_t bytes, double budget)
{
	atomic_long *line = NULL;
	bool warm = false;

	point->send = allocate(bytes);
	point->recv = allocate(bytes);
	for (char *const *word = words; *word; word++) {
		const struct test *test = parse_point(*word, point);

		if (test->once) {
			print_result(test, point, test->once(point, budget));
			continue;
		}
		/* Transports set up their fast paths only for a peer that has proved busy. */
		if (!warm) {
			line = share_line(point->rank);
			time_point(test, point, bytes, budget);
		}
		warm = true;
		print_line_time(line, point->rank);
		print_result(test, point, time_point(test, point, bytes, budget));
	}
	print_line_time(line, point->rank);
	free(point->send);
	free(point->recv);
}

static void start_mpi(int argc, char *argv[])
{
	int wanted = MPI_THREAD_SINGLE, provided;
	const char *no_gpu;
	bool gpu = false;

	for (int i = 2; i < argc; i++) {
		const struct test *test = find_test(argv[i]);

		if (test && test->threads)
			wanted = MPI_THREAD_MULTIPLE;
		gpu |= test && test->gpu;
	}
	no_gpu = gpu ? gpu_open() : NULL;
	MPI_Init_thread(NULL, NULL, wanted, &provided);
	if (no_gpu)
		fail(no_gpu);
	if (provided < wanted)
		fail("this MPI lacks MPI_THREAD_MULTIPLE");
}

int main(int argc, char *argv[])
{
	struct point point = { .started = line_clock() };
	const double budget = argc > 2 ? strtod(argv[1], NULL) / 1e3 : 0;
	bool valid = budget > 0;
	size_t bytes = PAGE;

	start_mpi(argc, argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &point.rank);
	MPI_Comm_size(MPI_COMM_WORLD, &point.ranks);
	for (int i = 2; valid && i < argc; i++) {
		const struct test *test = parse_point(argv[i], &point);

		valid = test != NULL;
		if (valid && buffer_bytes(test, &point) > bytes)
			bytes = buffer_bytes(test, &point);
	}
	if (valid)
		run_points(argv + 2, &point, bytes, budget);
	else if (!point.rank)
		print_usage();
	MPI_Finalize();
	return valid ? 0 : 2;
}
