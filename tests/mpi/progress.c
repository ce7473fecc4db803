/* Scenarios about a rank that is away, idle or swamped. Rank 0 sends and rank 1 receives. */
#include "checked.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

/* The sender stays out of MPI until the receiver says, by other means, that it has the message. */
void check_sender_away(void)
{
	static const size_t sizes[] = { 8, 0, 200, 1000 };
	char buf[1000];
	MPI_Status status;

	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		if (rank == 0) {
			fill(buf, sizes[i], seed_of(0, i));
			MPI_Send(buf, sizes[i], MPI_BYTE, 1, 9, WORLD);
			await_flag("arrived");
		} else if (rank == 1) {
			MPI_Recv(buf, sizeof(buf), MPI_BYTE, 0, 9, WORLD, &status);
			verify_received(buf, sizes[i], seed_of(0, i), &status);
			raise_flag("arrived");
		}
	}
}

/* The transfer starts after the receiver has left MPI, and must end before either rank returns. */
void check_both_away(void)
{
	const size_t len = 64 * MIB;
	char *buf = allocate(len);
	MPI_Request request = MPI_REQUEST_NULL;

	if (rank == 0) {
		fill(buf, len, seed_of(0, len));
		await_flag("receiver-left");
		MPI_Isend(buf, len, MPI_BYTE, 1, 10, WORLD, &request);
		await_flag("whole");
	} else if (rank == 1) {
		double deadline = seconds() + 50;

		MPI_Irecv(buf, len, MPI_BYTE, 0, 10, WORLD, &request);
		raise_flag("receiver-left");
		while (first_difference(buf, len, seed_of(0, len)) < len && seconds() < deadline)
			pause_for(0.2);
		verify(buf, len, seed_of(0, len));
		raise_flag("whole");
	}
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	free(buf);
}

static struct rusage usage_so_far(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return usage;
}

static double cpu_seconds(void)
{
	struct rusage usage = usage_so_far();

	return usage.ru_utime.tv_sec + usage.ru_stime.tv_sec +
	       (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1e-6;
}

/* A rank blocked in a receive uses at most percent= of a core, all of its threads counted. */
void check_idle(void)
{
	double start, cpu, share;
	int word = 0;

	MPI_Barrier(WORLD);
	start = seconds();
	cpu = cpu_seconds();
	if (rank == 0) {
		pause_for(2);
		MPI_Send(&word, 1, MPI_INT, 1, 11, WORLD);
	} else if (rank == 1) {
		MPI_Recv(&word, 1, MPI_INT, 0, 11, WORLD, MPI_STATUS_IGNORE);
		share = 100 * (cpu_seconds() - cpu) / (seconds() - start);
		printf("waiting took %.2f%% of a core\n", share);
		CHECK(share <= setting("percent", 5), "that is too much");
	}
}

/* A million blocking sends meet a receiver that only polls for 3 s. */
void check_flood(void)
{
	const long count = setting("count", 1000000);
	long peak_kib, added_mib;
	char buf[KIB];
	MPI_Status status;
	int found;

	MPI_Barrier(WORLD);
	peak_kib = usage_so_far().ru_maxrss;
	if (rank == 0) {
		for (long i = 0; i < count; i++) {
			fill(buf, sizeof(buf), seed_of(0, i));
			MPI_Send(buf, sizeof(buf), MPI_BYTE, 1, 12, WORLD);
		}
	} else if (rank == 1) {
		for (double end = seconds() + 3; seconds() < end;)
			MPI_Iprobe(0, 13, WORLD, &found, &status);
		for (long i = 0; i < count; i++) {
			MPI_Recv(buf, sizeof(buf), MPI_BYTE, 0, 12, WORLD, &status);
			verify_received(buf, sizeof(buf), seed_of(0, i), &status);
		}
		added_mib = (usage_so_far().ru_maxrss - peak_kib + 1023) / 1024;
		printf("the flood added %ld MiB\n", added_mib);
		CHECK(added_mib <= setting("mib", 48), "that is too much");
	}
}

/* The receiver wants the last message first, so no cap on memory may stop the others coming. */
void check_last_first(void)
{
	const int count = setting("count", 200000), last = count - 1;
	const size_t len = setting("len", KIB);
	char *buf = allocate(rank == 0 ? count * len : len);
	MPI_Request *sends = allocate(count * sizeof(*sends));
	MPI_Status status;

	for (int i = 0; rank == 0 && i < count; i++) {
		fill(buf + i * len, len, seed_of(0, i));
		MPI_Isend(buf + i * len, len, MPI_BYTE, 1, i, WORLD, &sends[i]);
	}
	for (int i = 0; rank == 0 && i < count; i++)
		MPI_Wait(&sends[i], &status);
	for (int i = 0; rank == 1 && i < count; i++) {
		int tag = i ? i - 1 : last;

		MPI_Recv(buf, len, MPI_BYTE, 0, tag, WORLD, &status);
		verify_received(buf, len, seed_of(0, tag), &status);
	}
	free(sends);
	free(buf);
}
