/* A stream of everything, for a test case to disturb.
 *
 * It runs until the file "stop" appears, or for rounds=. After each round, rank 0 adds a byte to
 * the file "rounds", so that the case can watch it advance.
 */
#include "window.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define BURST 24

static size_t size_in_burst(int position, uint64_t seed)
{
	return position == BURST / 2 ? MIXED_MAX : mixed_size(seed) % (20 * KIB);
}

static void pass_burst(uint64_t first, char *out, char *in)
{
	MPI_Request sends[BURST];
	MPI_Status status;

	for (int i = 0; i < BURST; i++) {
		uint64_t seed = seed_of(rank, first + i);
		char *buf = out + i * MIXED_MAX;

		fill(buf, size_in_burst(i, seed), seed);
		MPI_Isend(buf, size_in_burst(i, seed), MPI_BYTE, right, 14, WORLD, &sends[i]);
	}
	for (int i = 0; i < BURST; i++) {
		uint64_t seed = seed_of(left, first + i);

		MPI_Recv(in, MIXED_MAX, MPI_BYTE, left, MPI_ANY_TAG, WORLD, &status);
		verify_received(in, size_in_burst(i, seed), seed, &status);
	}
	for (int i = 0; i < BURST; i++)
		MPI_Wait(&sends[i], &status);
}

/* Only this rank increments its neighbour's counter, so a lost or repeated atomic shows at once. */
static void access_neighbour(const struct window *window, int64_t round)
{
	window_put_and_get(window, right, round % 2 ? 100 : 64 * KIB, seed_of(rank, round));
	for (int64_t expected = 4 * round; expected < 4 * (round + 1); expected++) {
		int64_t found = window_increment(window, right);

		CHECK(found == expected, "the counter is %jd, not %jd", (intmax_t)found,
		      (intmax_t)expected);
	}
}

void check_stream(void)
{
	const bool one_sided = setting("one-sided", 1);
	char *out = allocate(BURST * MIXED_MAX), *in = allocate(MIXED_MAX);
	int tally = open("rounds", O_WRONLY | O_CREAT | O_APPEND, 0644), stop = 0;
	struct window window;

	CHECK(tally >= 0, "cannot open the file 'rounds'");
	if (one_sided) {
		window = window_open(WINDOW_CREATED);
		MPI_Win_lock_all(0, window.win);
	}
	for (int64_t round = 0; !stop; round++) {
		pass_burst(round * BURST, out, in);
		if (one_sided)
			access_neighbour(&window, round);
		if (rank == 0) {
			CHECK(write(tally, ".", 1) == 1, "cannot write to the file 'rounds'");
			stop = flag_is_raised("stop") || round + 1 == setting("rounds", 0);
		}
		MPI_Bcast(&stop, 1, MPI_INT, 0, WORLD);
	}
	if (one_sided) {
		MPI_Win_unlock_all(window.win);
		window_close(&window);
	}
	close(tally);
	free(out);
	free(in);
}
