/* What locks exclude, what is refused, and dynamic windows that change under their origins. */
#include "window.h"

#include <stdlib.h>

/* Writers add one to two words with plain gets and puts, and readers never see them differ. */
void check_locks(void)
{
	const int turns = (int)scaled(500, 15);

	for (enum window_kind kind = WINDOW_CREATED; kind <= WINDOW_ALLOCATED; kind++) {
		struct window window = window_open(kind);
		const MPI_Aint there = WINDOW_AT(&window, 0, data);
		int64_t words[2] = { -1, -1 };

		for (int turn = 0; turn <= 3 * turns; turn++) {
			if (turn == 3 * turns)
				MPI_Barrier(WORLD);
			if (turn % 3 == 0)
				MPI_Win_lock_all(0, window.win);
			else
				MPI_Win_lock(turn % 3 == 1 ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED,
				             0, 0, window.win);
			for (int i = 0; i < 2; i++) {
				MPI_Get(&words[i], 1, MPI_INT64_T, 0, there + 8L * i, 1,
				        MPI_INT64_T, window.win);
				MPI_Win_flush(0, window.win);
			}
			CHECK(words[0] == words[1], "a reader saw half of a writer's work");
			for (int i = 0; turn % 3 == 1 && i < 2; i++) {
				words[i]++;
				MPI_Put(&words[i], 1, MPI_INT64_T, 0, there + 8L * i, 1,
				        MPI_INT64_T, window.win);
				MPI_Win_flush(0, window.win);
			}
			if (turn % 3 == 0)
				MPI_Win_unlock_all(window.win);
			else
				MPI_Win_unlock(0, window.win);
		}
		CHECK(words[0] == (int64_t)turns * ranks, "two writers overlapped: %ld",
		      (long)words[0]);
		window_close(&window);
	}
}

static void expect_class(int error, int wanted, int line)
{
	int class;

	MPI_Error_class(error, &class);
	CHECK(class == wanted, "line %d gave error class %d, not %d", line, class, wanted);
}

#define EXPECT(call, class) expect_class(call, class, __LINE__)

void check_window_errors(void)
{
	for (enum window_kind kind = WINDOW_CREATED; kind <= WINDOW_DYNAMIC; kind++) {
		struct window window = window_open(kind);
		const MPI_Aint last =
			window.bases[right] + (MPI_Aint)sizeof(struct window_memory) - 8;
		const int64_t words[2] = { 1, 2 };
		MPI_Win win = window.win;

		MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
		EXPECT(MPI_Put(words, 8, MPI_BYTE, right, last, 8, MPI_BYTE, win),
		       MPI_ERR_RMA_SYNC);
		EXPECT(MPI_Win_unlock(right, win), MPI_ERR_RMA_SYNC);
		EXPECT(MPI_Win_complete(win), MPI_ERR_RMA_SYNC);
		EXPECT(MPI_Win_wait(win), MPI_ERR_RMA_SYNC);
		EXPECT(MPI_Win_lock(MPI_LOCK_SHARED, right, 0, win), MPI_SUCCESS);
		EXPECT(MPI_Win_lock(MPI_LOCK_SHARED, right, 0, win), MPI_ERR_RMA_SYNC);
		EXPECT(MPI_Put(words, 16, MPI_BYTE, right, last, 16, MPI_BYTE, win),
		       MPI_ERR_RMA_RANGE);
		EXPECT(MPI_Put(words, 8, MPI_BYTE, right, last + 8, 8, MPI_BYTE, win),
		       MPI_ERR_RMA_RANGE);
		EXPECT(MPI_Put(words, 8, MPI_BYTE, right, last, 8, MPI_BYTE, win), MPI_SUCCESS);
		EXPECT(MPI_Win_flush(MPI_PROC_NULL, win), MPI_SUCCESS);
		EXPECT(MPI_Win_flush_local(ranks, win), MPI_ERR_RANK);
		EXPECT(MPI_Win_unlock(right, win), MPI_SUCCESS);
		window_close(&window);
	}
}

/* They are left to MPI_Finalize, and take the freed handle in another order at each rank. */
void check_windows_left(void)
{
	MPI_Win first, left_over;
	void *memory;

	if (rank == 0)
		MPI_Win_allocate(8, 1, MPI_INFO_NULL, MPI_COMM_SELF, &memory, &first);
	MPI_Win_allocate(8, 1, MPI_INFO_NULL, WORLD, &memory, &left_over);
	if (rank == 0)
		MPI_Win_free(&first);
	MPI_Win_allocate(8, 1, MPI_INFO_NULL, WORLD, &memory, &left_over);
}

/* Each rank attaches and detaches all the time, while its neighbour uses what stays. Memory comes
 * back at the same address, and one put spans many attachments. */
void check_attaching(void)
{
	const int count = (int)scaled(400, 140), turns = (int)scaled(6, 2);
	int64_t *cells = allocate((size_t)count * sizeof(*cells)),
		*out = allocate((size_t)count * sizeof(*out));
	MPI_Aint own, there;
	MPI_Win win;

	MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
	MPI_Get_address(cells, &own);
	MPI_Win_attach(win, cells, sizeof(*cells));
	MPI_Sendrecv(&own, 1, MPI_AINT, left, 0, &there, 1, MPI_AINT, right, 0, WORLD,
	             MPI_STATUS_IGNORE);
	MPI_Win_lock_all(0, win);
	for (int turn = 0; turn < turns; turn++) {
		for (int i = count; --i > 0;) {
			MPI_Win_attach(win, &cells[i], sizeof(*cells));
			out[i] = (int64_t)seed_of(rank, (uint64_t)turn) + i;
			if (i % scaled(1, 20) == 0)
				MPI_Accumulate(&(int64_t){ scaled(1, 20) }, 1, MPI_INT64_T, right,
				               there, 1, MPI_INT64_T, MPI_SUM, win);
			MPI_Win_flush_local(right, win);
		}
		MPI_Barrier(WORLD);
		MPI_Put(out + 1, count - 1, MPI_INT64_T, right, there + 8, count - 1, MPI_INT64_T,
		        win);
		MPI_Win_flush(right, win);
		MPI_Barrier(WORLD);
		MPI_Win_sync(win);
		for (int i = 1; i < count; i++) {
			CHECK(cells[i] == (int64_t)seed_of(left, (uint64_t)turn) + i,
			      "cell %d is wrong", i);
			MPI_Win_detach(win, &cells[i]);
		}
	}
	MPI_Win_unlock_all(win);
	CHECK(cells[0] == turns * (count - scaled(1, 20)), "%ld updates arrived", (long)cells[0]);
	MPI_Win_free(&win);
	free(cells);
	free(out);
}
