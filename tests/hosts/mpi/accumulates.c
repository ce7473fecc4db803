/* Scenarios about accumulates, which an MPI may apply itself or hand to its transport. */
#include "window.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define WORDS ((int)(MIB / sizeof(int64_t)))
#define FEW 64

/* The ways to add to rank 0's words. All cover the first FEW. */
enum way {
	SMALL,
	LARGE,
	STRIDED,
	WAYS
};

static int64_t ones[WORDS];

static void add_ones(const struct window *window, enum way way)
{
	const int count = way == SMALL ? FEW : way == LARGE ? WORDS : WORDS / 2;
	MPI_Datatype type = MPI_INT64_T;

	if (way == STRIDED) {
		MPI_Type_vector(count / FEW, FEW, 2 * FEW, MPI_INT64_T, &type);
		MPI_Type_commit(&type);
	}
	MPI_Accumulate(ones, count, MPI_INT64_T, 0, WINDOW_AT(window, 0, data),
	               way == STRIDED ? 1 : count, type, MPI_SUM, window->win);
	MPI_Win_flush(0, window->win);
	if (way == STRIDED)
		MPI_Type_free(&type);
}

static struct window begin_adding(enum window_kind kind)
{
	struct window window = window_open(kind);

	MPI_Win_lock_all(MPI_MODE_NOCHECK, window.win);
	return window;
}

/* Takes the number of times that this rank added in each way. */
static void finish_adding(struct window *window, long times[WAYS])
{
	MPI_Win_unlock_all(window->win);
	MPI_Allreduce(MPI_IN_PLACE, times, WAYS, MPI_LONG, MPI_SUM, WORLD);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window->win);
	for (int i = 0; rank == 0 && i < WORDS; i++) {
		const long expected = (i < FEW ? times[SMALL] : 0) + times[LARGE] +
		                      (i / FEW % 2 ? 0 : times[STRIDED]);
		int64_t word;

		memcpy(&word, window->memory->data + i * sizeof(word), sizeof(word));
		CHECK(word == expected, "word %d is %jd after %ld additions", i, (intmax_t)word,
		      expected);
	}
	window_close(window);
}

/* Every rank, the owner too, adds in every way. Most of the time goes to the small additions. */
static void race(enum window_kind kind)
{
	struct window window = begin_adding(kind);
	long times[WAYS] = { 0 };

	for (int turn = 0; turn < setting("turns", scaled(300, 12)); turn++) {
		const enum way way = (rank + turn) % WAYS;

		for (int i = 0; i < (way == SMALL ? 10 : 1); i++, times[way]++)
			add_ones(&window, way);
	}
	finish_adding(&window, times);
}

#ifdef MPICH
/*
 * MPICH adds with a load and a store, on the owner's own thread. A read-only page holds that
 * thread between the two, while another rank's addition has every chance to land and be lost.
 */
static const volatile char *trapped;

static void protect_trapped(int protection)
{
	const uintptr_t page = sysconf(_SC_PAGESIZE);

	CHECK(!mprotect((char *)trapped - (uintptr_t)trapped % page, page, protection),
	      "cannot protect the window");
}

/* The fault comes from MPICH's arithmetic, so the C library is free to be called. */
static void hold_the_store(int number)
{
	const char before = *trapped;

	(void)number;
	protect_trapped(PROT_READ | PROT_WRITE);
	raise_flag("held");
	await_flag("adding");
	for (int i = 0; i < 100 && *trapped == before; i++)
		pause_for(0.001);
}

static void interrupt_addition(int origin, enum way way)
{
	const struct sigaction hold = { .sa_handler = hold_the_store, .sa_flags = SA_RESETHAND };
	struct window window = begin_adding(WINDOW_CREATED);
	const int intruder = ranks - 1;
	long times[WAYS] = { 0 };
	struct sigaction usual;

	/* The first addition makes the connection, for which the owner may have to be in MPI. */
	add_ones(&window, SMALL);
	times[SMALL]++;
	MPI_Barrier(WORLD);
	if (rank == 0) {
		trapped = window.memory->data;
		sigaction(SIGSEGV, &hold, &usual);
		protect_trapped(PROT_READ);
	}
	MPI_Barrier(WORLD);
	if (rank == origin) {
		add_ones(&window, way);
		times[way]++;
	} else if (rank == intruder) {
		await_flag("held");
		raise_flag("adding");
		add_ones(&window, SMALL);
		times[SMALL]++;
	}
	finish_adding(&window, times);
	if (rank == 0)
		sigaction(SIGSEGV, &usual, NULL);
}
#endif

/* No addition may be lost, whichever way it and the others travel. */
void check_mixed_accumulates(void)
{
	CHECK(ranks >= 3, "this scenario needs three ranks or more");
	for (int i = 0; i < WORDS; i++)
		ones[i] = 1;
#ifdef MPICH
	for (int origin = 1; origin >= 0; origin--)
		for (enum way way = LARGE; way < WAYS; way++)
			interrupt_addition(origin, way);
#endif
	race(WINDOW_CREATED);
	race(WINDOW_ALLOCATED);
}

/* Open MPI 5, left to its defaults, asks a provider for the unsigned minimum and maximum. */
void check_negative_minimum(void)
{
	const int32_t negative = -5;
	struct window window = window_open(WINDOW_CREATED);
	int32_t *narrow = window.memory->narrow;

	narrow[0] = narrow[1] = 3;
	MPI_Win_fence(0, window.win);
	for (int i = 0; i < 2; i++)
		MPI_Accumulate(&negative, 1, MPI_INT32_T, right,
		               WINDOW_AT(&window, right, narrow) + i * (MPI_Aint)sizeof(*narrow), 1,
		               MPI_INT32_T, i ? MPI_MAX : MPI_MIN, window.win);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window.win);
	CHECK(narrow[0] == -5 && narrow[1] == 3, "3 and -5 have the minimum %d and the maximum %d",
	      narrow[0], narrow[1]);
	window_close(&window);
}
