/* An MPI program that never ends. Each rank sends ten messages of 1000 times one more than its rank
 * to the next, leaves its pid in pid.RANK, and then does what its argument names. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

static char out[1 << 20], in[1 << 20];
static int rank, left, right;

static void exchange(int sent)
{
	MPI_Sendrecv(out, sent, MPI_BYTE, right, 1, in, sizeof(in), MPI_BYTE, left, 1, WORLD,
	             MPI_STATUS_IGNORE);
}

static void receive(int from, int tag)
{
	MPI_Recv(in, 4, MPI_BYTE, from, tag, WORLD, MPI_STATUS_IGNORE);
}

static void leave_pid(void)
{
	char name[32];
	FILE *file;

	snprintf(name, sizeof(name), "pid.%d", rank);
	file = fopen(name, "w");
	fprintf(file, "%d\n", getpid());
	fclose(file);
}

/* Ranks 0 and 1 send to each other, and rank 2 takes anything. */
static void send_at_once(void)
{
	if (rank == 0)
		MPI_Send(out, sizeof(out), MPI_BYTE, 1, 5, WORLD);
	else if (rank == 1)
		MPI_Ssend(out, 4, MPI_BYTE, 0, 6, WORLD);
	else
		receive(MPI_ANY_SOURCE, MPI_ANY_TAG);
}

/* Rank 0 asks once there is a file named ask, and rank 1 answers. */
static void ask_when_told(void)
{
	while (!rank && access("ask", F_OK))
		usleep(1000);
	if (rank)
		receive(0, 2);
	MPI_Send(out, 4, MPI_BYTE, !rank, 2, WORLD);
	if (!rank)
		receive(1, 2);
}

int main(int argc, char **argv)
{
	int ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	for (int i = 0; i < 10; i++)
		exchange(1000 * (rank + 1));
	leave_pid();
	if (!strcmp(argv[1], "receives")) {
		MPI_Send(out, 4, MPI_BYTE, right, 9, WORLD);
		receive(left, 40 + rank);
	} else if (!strcmp(argv[1], "sends")) {
		send_at_once();
	} else if (!strcmp(argv[1], "straggler") && rank) {
		MPI_Bcast(in, 4, MPI_BYTE, 0, WORLD);
	}
	if (!strcmp(argv[1], "question"))
		ask_when_told();
	while (!strcmp(argv[1], "busy"))
		exchange(64);
	for (;;)
		pause();
}
