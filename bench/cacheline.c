/* cacheline: prints the time of a cache line between the first two cores that we may use. */
#include <pthread.h>
#include <stdalign.h>
#include <stdio.h>

#include "line.h"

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

static double play(int side)
{
	cpu_set_t own;

	CPU_ZERO(&own);
	CPU_SET(cores[side], &own);
	sched_setaffinity(0, sizeof(own), &own);
	return line_time(&ball, side);
}

static void *opponent(void *unused)
{
	play(1);
	return unused;
}

int main(void)
{
	pthread_t thread;

	if (find_cores() < 2 || pthread_create(&thread, NULL, opponent, NULL)) {
		fputs("cacheline: needs two cores\n", stderr);
		return 1;
	}
	printf("cacheline %.1f ns\n", play(0));
	return pthread_join(thread, NULL);
}
