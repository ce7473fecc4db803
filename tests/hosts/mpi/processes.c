/* Processes that come and go, and what MPI 4 has added. */
#include "checked.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#if MPI_VERSION >= 4 || (defined(OMPI_MAJOR_VERSION) && OMPI_MAJOR_VERSION >= 5)
#define HAS_MPI_4 1
#else
#define HAS_MPI_4 0
#endif

/* Each rank sends a short and a long message to every rank of the other group, or of its own. */
static void greet_all(MPI_Comm comm)
{
	char *out = allocate(100 * KIB), *in = allocate(100 * KIB);
	int inter, own, count;

	MPI_Comm_test_inter(comm, &inter);
	MPI_Comm_rank(comm, &own);
	(inter ? MPI_Comm_remote_size : MPI_Comm_size)(comm, &count);
	for (int length = 100; length <= 100 * (int)KIB; length *= KIB) {
		MPI_Request *sends = allocate((size_t)count * sizeof(MPI_Request));
		MPI_Status status;

		fill(out, (size_t)length, seed_of(own, (uint64_t)length));
		for (int to = 0; to < count; to++)
			MPI_Isend(out, length, MPI_BYTE, to, length, comm, &sends[to]);
		for (int i = 0; i < count; i++) {
			MPI_Recv(in, length, MPI_BYTE, MPI_ANY_SOURCE, length, comm, &status);
			verify_received(in, (size_t)length,
			                seed_of(status.MPI_SOURCE, (uint64_t)length), &status);
		}
		for (int to = 0; to < count; to++)
			MPI_Wait(&sends[to], MPI_STATUS_IGNORE);
		free(sends);
	}
	free(out);
	free(in);
}

static void meet(MPI_Comm *other, bool high)
{
	MPI_Comm merged;
	MPI_Win win;
	int *cell, own, count;

	greet_all(*other);
	MPI_Intercomm_merge(*other, high, &merged);
	greet_all(merged);
	MPI_Comm_rank(merged, &own);
	MPI_Comm_size(merged, &count);
	MPI_Win_allocate(sizeof(*cell), 1, MPI_INFO_NULL, merged, &cell, &win);
	MPI_Win_fence(0, win);
	MPI_Put(&own, 1, MPI_INT, (own + 1) % count, 0, 1, MPI_INT, win);
	MPI_Win_fence(0, win);
	CHECK((*cell + 1) % count == own, "rank %d of the merged group got %d", own, *cell);
	MPI_Win_free(&win);
	MPI_Comm_free(&merged);
	MPI_Comm_disconnect(other);
}

/* The children run this scenario too. */
void check_spawn(void)
{
	char *words[] = { "spawn", NULL }, *program = realpath("/proc/self/exe", NULL);
	MPI_Comm other;

	MPI_Comm_get_parent(&other);
	for (int turn = 0; other == MPI_COMM_NULL && turn < 2; turn++) {
		MPI_Comm_spawn(program, words, 2, MPI_INFO_NULL, 0, WORLD, &other,
		               MPI_ERRCODES_IGNORE);
		meet(&other, false);
	}
	if (other != MPI_COMM_NULL)
		meet(&other, true);
	free(program);
}

/* The parents connect to their children a second time, after they have forgotten them. */
void check_connect(void)
{
	char *words[] = { "connect", NULL }, *program = realpath("/proc/self/exe", NULL);
	char port[MPI_MAX_PORT_NAME] = "";
	MPI_Comm other;
	bool child;

	MPI_Comm_get_parent(&other);
	child = other != MPI_COMM_NULL;
	if (!child)
		MPI_Comm_spawn(program, words, 2, MPI_INFO_NULL, 0, WORLD, &other,
		               MPI_ERRCODES_IGNORE);
	if (child && rank == 0) {
		MPI_Open_port(MPI_INFO_NULL, port);
		MPI_Send(port, sizeof(port), MPI_CHAR, 0, 0, other);
	} else if (rank == 0) {
		MPI_Recv(port, sizeof(port), MPI_CHAR, 0, 0, other, MPI_STATUS_IGNORE);
	}
	greet_all(other);
	MPI_Comm_disconnect(&other);
	(child ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, WORLD, &other);
	meet(&other, child);
	if (child && rank == 0)
		MPI_Close_port(port);
	free(program);
}

/* It needs no MPI_Init. Rank 0 makes a communicator more, so that the ranks' context ids differ. */
void check_sessions(void)
{
#if HAS_MPI_4
	for (long turn = 0; turn < setting("sessions", 2); turn++) {
		MPI_Comm comm, copy, own = MPI_COMM_NULL;
		MPI_Session session;
		MPI_Group world, self;

		MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
		MPI_Group_from_session_pset(session, "mpi://WORLD", &world);
		MPI_Group_from_session_pset(session, "mpi://SELF", &self);
		MPI_Group_rank(world, &rank);
		if (rank == 0)
			MPI_Comm_create_from_group(self, "own", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL,
			                           &own);
		MPI_Comm_create_from_group(world, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL,
		                           &comm);
		MPI_Comm_dup(comm, &copy);
		greet_all(comm);
		greet_all(copy);
		if (own != MPI_COMM_NULL)
			MPI_Comm_free(&own);
		MPI_Comm_free(&copy);
		MPI_Comm_free(&comm);
		MPI_Group_free(&world);
		MPI_Group_free(&self);
		MPI_Session_finalize(&session);
	}
#else
	CHECK(false, "this MPI has no sessions");
#endif
}

#if HAS_MPI_4
static void *echo(void *comm)
{
	for (int i = 0, word; i < 50000; i++) {
		MPI_Sendrecv(&i, 1, MPI_INT, 0, 0, &word, 1, MPI_INT, 0, 0, *(MPI_Comm *)comm,
		             MPI_STATUS_IGNORE);
		CHECK(word == i, "message %d came as %d", i, word);
	}
	return NULL;
}
#endif

/* A session asks for threads after MPI_Init has not. */
void check_session_threads(void)
{
#if HAS_MPI_4
	pthread_t threads[3];
	MPI_Comm comms[COUNT_OF(threads)];
	MPI_Session session;
	MPI_Group self;
	MPI_Info info;

	MPI_Info_create(&info);
	MPI_Info_set(info, "thread_level", "MPI_THREAD_MULTIPLE");
	MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &session);
	MPI_Group_from_session_pset(session, "mpi://SELF", &self);
	MPI_Comm_create_from_group(self, rank ? "odd" : "even", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL,
	                           &comms[0]);
	for (size_t i = 1; i < COUNT_OF(threads); i++)
		MPI_Comm_dup(comms[0], &comms[i]);
	for (size_t i = 0; i < COUNT_OF(threads); i++)
		CHECK(!pthread_create(&threads[i], NULL, echo, &comms[i]), "no thread");
	for (size_t i = 0; i < COUNT_OF(threads); i++)
		pthread_join(threads[i], NULL);
	for (size_t i = 0; i < COUNT_OF(threads); i++)
		MPI_Comm_free(&comms[i]);
	MPI_Group_free(&self);
	MPI_Info_free(&info);
	MPI_Session_finalize(&session);
#else
	CHECK(false, "this MPI has no sessions");
#endif
}

void check_partitioned(void)
{
#if HAS_MPI_4
	const int parts = 4, part = 30 * KIB;
	const size_t length = (size_t)parts * (size_t)part;
	char *out = allocate(length), *in = allocate(length);
	MPI_Request requests[2];
	MPI_Status statuses[2];

	MPI_Psend_init(out, parts, part, MPI_BYTE, right, 0, WORLD, MPI_INFO_NULL, &requests[0]);
	MPI_Precv_init(in, parts, part, MPI_BYTE, left, 0, WORLD, MPI_INFO_NULL, &requests[1]);
	for (int turn = 0; turn < 3; turn++) {
		fill(out, length, seed_of(rank, turn));
		MPI_Startall(2, requests);
		for (int i = parts; i-- > 0;)
			MPI_Pready(i, requests[0]);
		MPI_Waitall(2, requests, statuses);
		verify(in, length, seed_of(left, turn));
	}
	MPI_Request_free(&requests[0]);
	MPI_Request_free(&requests[1]);
	free(out);
	free(in);
#else
	CHECK(false, "this MPI has no partitioned requests");
#endif
}

/* Rank 2 dies, and what involves it fails, while ranks 0 and 1 go on. No MPI_Finalize can follow.
 */
void check_dead_peer(void)
{
	char *bytes = allocate(MIB), *memory = allocate(MIB);
	MPI_Request waiting[2];
	MPI_Win win;

	CHECK(ranks == 3, "it needs three ranks");
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	MPI_Win_create(memory, MIB, 1, MPI_INFO_NULL, WORLD, &win);
	MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
	MPI_Win_lock_all(0, win);
	greet_all(WORLD);
	if (rank == 2) {
		for (int from = 0; from < 2; from++)
			MPI_Recv(NULL, 0, MPI_BYTE, from, 1, WORLD, MPI_STATUS_IGNORE);
		raise(SIGKILL);
	}
	MPI_Irecv(bytes, 8, MPI_BYTE, 2, 0, WORLD, &waiting[0]);
	MPI_Issend(memory, 8, MPI_BYTE, 2, 0, WORLD, &waiting[1]);
	MPI_Send(NULL, 0, MPI_BYTE, 2, 1, WORLD);
	for (int i = 0; i < 2; i++)
		CHECK(MPI_Wait(&waiting[i], MPI_STATUS_IGNORE), "request %d succeeded", i);
	CHECK(MPI_Send(bytes, 8, MPI_BYTE, 2, 0, WORLD), "a send succeeded");
	CHECK(MPI_Recv(bytes, 8, MPI_BYTE, 2, 0, WORLD, MPI_STATUS_IGNORE), "a receive succeeded");
	CHECK(MPI_Probe(2, 0, WORLD, MPI_STATUS_IGNORE), "a probe succeeded");
	CHECK(MPI_Get(bytes, 8, MPI_BYTE, 2, 0, 8, MPI_BYTE, win) || MPI_Win_flush(2, win),
	      "a get succeeded");
	fill(bytes, MIB, seed_of(rank, 0));
	CHECK(!MPI_Put(bytes, MIB, MPI_BYTE, !rank, 0, MIB, MPI_BYTE, win) &&
	              !MPI_Win_flush_all(win) &&
	              !MPI_Sendrecv(NULL, 0, MPI_BYTE, !rank, 2, NULL, 0, MPI_BYTE, !rank, 2, WORLD,
	                            MPI_STATUS_IGNORE),
	      "the living cannot reach each other");
	verify(memory, MIB, seed_of(!rank, 0));
	raise_flag(rank ? "survived.1" : "survived.0");
	pause();
}
