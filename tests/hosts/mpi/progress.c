/* Scenarios about a rank that is away, idle or swamped. Rank 0 sends and rank 1 receives. */
#include "checked.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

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

/* Small sends start while their receiver is out of MPI, and arrive while their sender is. */
void check_receiver_away(void)
{
	enum {
		COUNT = 1000,
		LONGEST = 64
	};
	static char bufs[COUNT][LONGEST];
	static MPI_Request sends[COUNT];
	MPI_Status status;

	if (rank == 0) {
		await_flag("receiver-left");
		for (int i = 0; i < COUNT; i++) {
			fill(bufs[i], i % LONGEST, seed_of(0, i));
			MPI_Isend(bufs[i], i % LONGEST, MPI_BYTE, 1, 16, WORLD, &sends[i]);
		}
		raise_flag("all-started");
		await_flag("all-arrived");
		for (int i = 0; i < COUNT; i++)
			MPI_Wait(&sends[i], &status);
	} else if (rank == 1) {
		raise_flag("receiver-left");
		await_flag("all-started");
		for (int i = 0; i < COUNT; i++) {
			MPI_Recv(bufs[i], LONGEST, MPI_BYTE, 0, 16, WORLD, &status);
			verify_received(bufs[i], i % LONGEST, seed_of(0, i), &status);
		}
		raise_flag("all-arrived");
	}
}

static void pass_word(int from, int tag, int word)
{
	int got = ~word;

	if (rank == from) {
		MPI_Send(&word, 1, MPI_INT, !from, tag, WORLD);
	} else {
		MPI_Recv(&got, 1, MPI_INT, from, tag, WORLD, MPI_STATUS_IGNORE);
		CHECK(got == word, "got %d from rank %d, not %d", got, from, word);
	}
}

/* Rank 0 waits, outside MPI, until rank 1 has come this far. */
static void let_receiver_catch_up(int fifo)
{
	char byte = 0;

	CHECK((rank ? write(fifo, &byte, 1) : read(fifo, &byte, 1)) == 1, "the pipe failed");
}

/*
 * A message to rank 0 lies unread while that rank sends more than half of what 16 bits can count,
 * and then a little more than all of it. A pipe paces the sender, which so never has cause to poll.
 * Both ranks must be on one node.
 */
void check_unread_frame(void)
{
	static const int counts[] = { 33000, 34000, 40000, 65536 - 64, 65536, 33000, 35000 };
	int fifo;

	CHECK(rank || !mkfifo("pace", 0600), "cannot make a pipe");
	MPI_Barrier(WORLD);
	if (rank > 1)
		return;
	fifo = open("pace", O_RDWR);
	for (size_t round = 0; round < COUNT_OF(counts); round++) {
		/* Enough traffic for a transport to give both ranks its fastest path. */
		for (int i = 0; i < 100; i++)
			pass_word(i % 2, 17, i);
		let_receiver_catch_up(fifo);
		for (int i = 0; i < counts[round]; i++) {
			pass_word(0, 17, i);
			if (i == 0 && rank == 1)
				pass_word(1, 18, -1);
			if (i % 16 == 15)
				let_receiver_catch_up(fifo);
		}
		if (rank == 0)
			pass_word(1, 18, -1);
	}
	close(fifo);
	CHECK(rank || !unlink("pace"), "cannot remove the pipe");
}

/* The transfer starts after the receiver has left MPI, and must end before either rank returns. */
void check_both_away(void)
{
	const size_t len = setting("mib", 64) * MIB;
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

/* Ends the job: rank 0 finalizes with a send that rank 1 asks for only after the close timeout. */
void check_late_receiver(void)
{
	static char bytes[1 << 20];
	MPI_Request send;

	if (rank == 0) {
		memset(bytes, 7, sizeof(bytes));
		MPI_Isend(bytes, sizeof(bytes), MPI_CHAR, 1, 0, WORLD, &send);
		MPI_Request_free(&send);
	} else if (rank == 1) {
		sleep(11);
		MPI_Recv(bytes, sizeof(bytes), MPI_CHAR, 0, 0, WORLD, MPI_STATUS_IGNORE);
		CHECK(bytes[0] == 7 && !memcmp(bytes, bytes + 1, sizeof(bytes) - 1), "wrong bytes");
	}
	/* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): the request was freed. */
	exit(MPI_Finalize());
}
