/* cacheline: the time that one cache line takes between the first two cores that we may use.
 *
 * No transport can beat it. On a virtual machine it also shows when the cores have been moved.
 */
#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

enum {
	WARM_UP = 2000,
	TRIPS = 20000
};

static alignas(128) atomic_long ball;
static int cores[2];

/* Of the threads of one core, the lowest numbered stands for it. */
static int first_thread_of(int cpu)
{
	char path[96];
	FILE *file;

	snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
	         cpu);
	file = fopen(path, "re");
	if (file) {
		/* NOLINTNEXTLINE(cert-err34-c): the kernel writes small numbers */
		if (fscanf(file, "%d", &cpu) != 1)
			cpu = -1;
		fclose(file);
	}
	return cpu;
}

static int find_cores(void)
{
	cpu_set_t allowed;
	int found = 0;

	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		return 0;
	for (int cpu = 0; cpu < CPU_SETSIZE && found < 2; cpu++)
		if (CPU_ISSET(cpu, &allowed) &&
		    (!found || first_thread_of(cpu) != first_thread_of(cores[0])))
			cores[found++] = cpu;
	return found;
}

static void play(int side, long first, long last)
{
	cpu_set_t own;

	CPU_ZERO(&own);
	CPU_SET(cores[side], &own);
	sched_setaffinity(0, sizeof(own), &own);
	for (long turn = 2 * first + side; turn < 2 * last; turn += 2) {
		while (atomic_load_explicit(&ball, memory_order_acquire) != turn)
			;
		atomic_store_explicit(&ball, turn + 1, memory_order_release);
	}
}

static void *opponent(void *unused)
{
	play(1, 0, WARM_UP + TRIPS);
	return unused;
}

static double nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

int main(void)
{
	pthread_t thread;
	double start;

	if (find_cores() < 2 || pthread_create(&thread, NULL, opponent, NULL)) {
		fputs("cacheline: needs two cores\n", stderr);
		return 1;
	}
	play(0, 0, WARM_UP);
	start = nanoseconds();
	play(0, WARM_UP, WARM_UP + TRIPS);
	printf("cacheline %.1f ns\n", (nanoseconds() - start) / (2 * TRIPS));
	return pthread_join(thread, NULL);
}
