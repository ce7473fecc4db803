/* Scenarios that print a figure, for cases that compare two runs. Each lasts ms= milliseconds. */
#include "checked.h"

#include <stdio.h>
#include <stdlib.h>

/* Passes a token round the ranks; with two, that is ping-pong. Rank 0 ends it with a zero. */
void time_token(void)
{
	const double duration = setting("ms", 500) * 1e-3;
	long laps = 0, token = 1;
	double start;

	MPI_Barrier(WORLD);
	start = seconds();
	while (token) {
		laps++;
		if (rank == 0) {
			token = laps % 16 || seconds() < start + duration ? laps : 0;
			MPI_Send(&token, 1, MPI_LONG, right, 15, WORLD);
		}
		MPI_Recv(&token, 1, MPI_LONG, left, 15, WORLD, MPI_STATUS_IGNORE);
		CHECK(!token || token == laps, "the token is %ld in lap %ld", token, laps);
		if (rank != 0)
			MPI_Send(&token, 1, MPI_LONG, right, 15, WORLD);
	}
	if (rank == 0)
		printf("figure %.0f ns a hop\n", (seconds() - start) * 1e9 / laps / ranks);
}

static void send_window(char *buf, size_t len, int count)
{
	MPI_Request *requests = allocate(count * sizeof(*requests));

	for (int i = 0; rank == 0 && i < count; i++)
		MPI_Isend(buf + i * len, len, MPI_BYTE, 1, 16, WORLD, &requests[i]);
	for (int i = 0; rank == 1 && i < count; i++)
		MPI_Irecv(buf + i * len, len, MPI_BYTE, 0, 16, WORLD, &requests[i]);
	for (int i = 0; rank < 2 && i < count; i++)
		MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
	MPI_Barrier(WORLD);
	free(requests);
}

/* Sends windows of four 1 MiB messages from rank 0 to rank 1. */
void time_bandwidth(void)
{
	const int count = 4;
	const double duration = setting("ms", 500) * 1e-3;
	char *buf = allocate(count * MIB);
	int windows = 0, more = 1;
	double start;

	if (rank == 0)
		fill(buf, count * MIB, seed_of(0, 0));
	send_window(buf, MIB, count);
	for (start = seconds(); more; windows++) {
		send_window(buf, MIB, count);
		more = seconds() < start + duration;
		MPI_Bcast(&more, 1, MPI_INT, 0, WORLD);
	}
	if (rank == 0)
		printf("figure %.0f kB/s\n", 1e-3 * windows * count * MIB / (seconds() - start));
	if (rank == 1)
		verify(buf, count * MIB, seed_of(0, 0));
	free(buf);
}
