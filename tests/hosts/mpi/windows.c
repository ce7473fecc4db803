/* Scenarios about one-sided operations. */
#include "window.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* No other data shares the first page, so a scenario may protect it. */
static void *allocate_pages(size_t len)
{
	const size_t page = sysconf(_SC_PAGESIZE);
	void *memory = aligned_alloc(page, (len + page - 1) / page * page);

	CHECK(memory, "no memory for a window");
	return memset(memory, 0, len);
}

struct window window_open(enum window_kind kind)
{
	struct window window = { .kind = kind, .bases = allocate(ranks * sizeof(MPI_Aint)) };
	const size_t len = sizeof(*window.memory);
	MPI_Aint base = 0;
	MPI_Info info;

	MPI_Info_create(&info);
	if (setting("name-operations", 0))
		MPI_Info_set(info, "which_accumulate_ops", "sum,min,max,bxor,replace,no_op,cswap");
	if (setting("network-accumulates", 0))
		MPI_Info_set(info, "disable_shm_accumulate", "true");
	if (kind == WINDOW_ALLOCATED) {
		MPI_Win_allocate(len, 1, info, WORLD, &window.memory, &window.win);
		memset(window.memory, 0, len);
	} else if (kind == WINDOW_CREATED) {
		window.memory = allocate_pages(len);
		MPI_Win_create(window.memory, len, 1, info, WORLD, &window.win);
	} else {
		window.memory = allocate(len);
		MPI_Win_create_dynamic(info, WORLD, &window.win);
		MPI_Win_attach(window.win, window.memory, len);
		MPI_Get_address(window.memory, &base);
	}
	MPI_Info_free(&info);
	MPI_Allgather(&base, 1, MPI_AINT, window.bases, 1, MPI_AINT, WORLD);
	return window;
}

void window_close(struct window *window)
{
	MPI_Barrier(WORLD);
	if (window->kind == WINDOW_DYNAMIC)
		MPI_Win_detach(window->win, window->memory);
	MPI_Win_free(&window->win);
	if (window->kind != WINDOW_ALLOCATED)
		free(window->memory);
	free(window->bases);
}

void window_put_and_get(const struct window *window, int target, size_t len, uint64_t seed)
{
	MPI_Aint at = WINDOW_AT(window, target, data);
	char *buf = allocate(len);

	fill(buf, len, seed);
	MPI_Put(buf, len, MPI_BYTE, target, at, len, MPI_BYTE, window->win);
	MPI_Win_flush(target, window->win);
	memset(buf, 0, len);
	MPI_Get(buf, len, MPI_BYTE, target, at, len, MPI_BYTE, window->win);
	MPI_Win_flush(target, window->win);
	verify(buf, len, seed);
	free(buf);
}

int64_t window_increment(const struct window *window, int target)
{
	int64_t one = 1, before;

	MPI_Fetch_and_op(&one, &before, MPI_INT64_T, target, WINDOW_AT(window, target, counter),
	                 MPI_SUM, window->win);
	MPI_Win_flush(target, window->win);
	return before;
}

/* Needs the target's word to be zero, and leaves it so. */
static void swap_words(const struct window *window, int target)
{
	const int64_t zero = 0, first = 0x1122334455667788, second = -5;
	const int32_t step = -7;
	MPI_Aint at = WINDOW_AT(window, target, word);
	int32_t narrow[2];
	int64_t old;

	MPI_Compare_and_swap(&first, &zero, &old, MPI_INT64_T, target, at, window->win);
	MPI_Win_flush(target, window->win);
	CHECK(old == 0, "the first compare-and-swap found %jd", (intmax_t)old);
	MPI_Compare_and_swap(&second, &zero, &old, MPI_INT64_T, target, at, window->win);
	MPI_Win_flush(target, window->win);
	CHECK(old == first, "the second compare-and-swap found %jd", (intmax_t)old);
	MPI_Fetch_and_op(&zero, &old, MPI_INT64_T, target, at, MPI_REPLACE, window->win);
	MPI_Win_flush(target, window->win);
	CHECK(old == first, "a compare-and-swap that did not match stored %jd", (intmax_t)old);

	for (int i = 0; i < 2; i++) {
		MPI_Fetch_and_op(&step, &narrow[i], MPI_INT32_T, target,
		                 WINDOW_AT(window, target, narrow), MPI_SUM, window->win);
		MPI_Win_flush(target, window->win);
	}
	CHECK(narrow[1] == narrow[0] + step, "a 32-bit add went from %d to %d", narrow[0],
	      narrow[1]);

	MPI_Accumulate(&first, 1, MPI_INT64_T, target, at, 1, MPI_INT64_T, MPI_BXOR, window->win);
	MPI_Win_flush(target, window->win);
	MPI_Fetch_and_op(&second, &old, MPI_INT64_T, target, at, MPI_MIN, window->win);
	MPI_Win_flush(target, window->win);
	CHECK(old == first, "an exclusive or stored %jd", (intmax_t)old);
	MPI_Fetch_and_op(&zero, &old, MPI_INT64_T, target, at, MPI_MAX, window->win);
	MPI_Win_flush(target, window->win);
	CHECK(old == second, "a minimum stored %jd", (intmax_t)old);
}

static void access_between_fences(const struct window *window, size_t len)
{
	char *out = allocate(len), *in = allocate(len);

	fill(out, len, seed_of(rank, len));
	MPI_Win_fence(0, window->win);
	MPI_Put(out, len, MPI_BYTE, right, WINDOW_AT(window, right, data), len, MPI_BYTE,
	        window->win);
	MPI_Win_fence(0, window->win);
	verify(window->memory->data, len, seed_of(left, len));
	MPI_Get(in, len, MPI_BYTE, right, WINDOW_AT(window, right, data), len, MPI_BYTE,
	        window->win);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window->win);
	verify(in, len, seed_of(rank, len));
	free(out);
	free(in);
}

static void accumulate_between_fences(const struct window *window)
{
	enum {
		COUNT = 100
	};
	double terms[COUNT], sums[COUNT];

	for (int i = 0; i < COUNT; i++)
		terms[i] = i * (rank + 1);
	memset(window->memory->data, 0, sizeof(sums));
	MPI_Win_fence(0, window->win);
	MPI_Accumulate(terms, COUNT, MPI_DOUBLE, 0, WINDOW_AT(window, 0, data), COUNT, MPI_DOUBLE,
	               MPI_SUM, window->win);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window->win);
	memcpy(sums, window->memory->data, sizeof(sums));
	for (int i = 0; rank == 0 && i < COUNT; i++)
		CHECK(2 * sums[i] == i * ranks * (ranks + 1), "sum %d is %g", i, sums[i]);
	MPI_Barrier(WORLD);
}

/* Open MPI 4 gets this wrong with its default of osc_rdma_network_max_amo. */
static void fetch_into_derived_type(const struct window *window)
{
	enum {
		COUNT = 5
	};
	int words[COUNT], ones[COUNT], found[COUNT];
	MPI_Datatype row;

	for (int i = 0; i < COUNT; i++) {
		words[i] = 100 * rank + i;
		ones[i] = 1;
	}
	MPI_Type_contiguous(COUNT, MPI_INT, &row);
	MPI_Type_commit(&row);
	memcpy(window->memory->data, words, sizeof(words));
	MPI_Win_fence(0, window->win);
	MPI_Get_accumulate(ones, 1, row, found, 1, row, right, WINDOW_AT(window, right, data), 1,
	                   row, MPI_SUM, window->win);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window->win);
	memcpy(words, window->memory->data, sizeof(words));
	for (int i = 0; i < COUNT; i++) {
		CHECK(found[i] == 100 * right + i, "fetched word %d is %d", i, found[i]);
		CHECK(words[i] == 100 * rank + i + 1, "word %d became %d", i, words[i]);
	}
	MPI_Type_free(&row);
	MPI_Barrier(WORLD);
}

void check_windows(void)
{
	const enum window_kind last = setting("dynamic", 1) ? WINDOW_DYNAMIC : WINDOW_ALLOCATED;

	for (enum window_kind kind = WINDOW_CREATED; kind <= last; kind++) {
		struct window window = window_open(kind);

		for (size_t len = 1; len <= MIB; len = len * 9 + 4)
			access_between_fences(&window, len);
		accumulate_between_fences(&window);
		fetch_into_derived_type(&window);
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, window.win);
		window_put_and_get(&window, right, MIB, seed_of(rank, kind));
		swap_words(&window, right);
		MPI_Win_unlock(right, window.win);
		CHECK(window.memory->narrow[1] == 0, "a 32-bit add spilled into the next word");
		window_close(&window);
	}
}

/*
 * Rank 0 works on the last rank's window while that rank is outside MPI. MPICH and MVAPICH apply
 * some accumulates themselves, so their targets take atomics only inside MPI, where none can clash.
 */
void check_passive_target(void)
{
#ifdef MPICH
	const bool atomics_need_a_call = true;
#else
	const bool atomics_need_a_call = false;
#endif
	struct window window = window_open(WINDOW_CREATED);
	const int target = ranks - 1, increments = 20;

	/* MPICH asks the target for a lock, whatever the transport, unless it is told not to. */
	MPI_Win_lock_all(MPI_MODE_NOCHECK, window.win);
	MPI_Barrier(WORLD);
	if (rank == target) {
		raise_flag("target-left");
		await_flag("origin-done");
		verify(window.memory->data, MIB, seed_of(0, MIB));
		if (atomics_need_a_call)
			MPI_Recv(NULL, 0, MPI_BYTE, 0, 15, WORLD, MPI_STATUS_IGNORE);
		CHECK(window.memory->counter == increments, "the counter is %jd",
		      (intmax_t)window.memory->counter);
	} else if (rank == 0) {
		await_flag("target-left");
		for (size_t len = 4; len <= MIB; len *= 8)
			window_put_and_get(&window, target, len, seed_of(0, len));
		if (atomics_need_a_call)
			raise_flag("origin-done");
		swap_words(&window, target);
		for (int i = 0; i < increments; i++)
			CHECK(window_increment(&window, target) == i, "increment %d went astray",
			      i);
		if (atomics_need_a_call)
			MPI_Send(NULL, 0, MPI_BYTE, target, 15, WORLD);
		else
			raise_flag("origin-done");
	}
	MPI_Win_unlock_all(window.win);
	window_close(&window);
}

/* All ranks, the owner among them, increment one counter; each value must be drawn once. */
void check_counter(void)
{
	struct window window = window_open(WINDOW_CREATED);
	const int count = scaled(5000, 200), total = count * ranks;
	int *draws = allocate(total * sizeof(*draws));

	MPI_Win_lock_all(0, window.win);
	for (int i = 0; i < count; i++) {
		int64_t value = window_increment(&window, 0);

		CHECK(value >= 0 && value < total, "drew %jd of %d", (intmax_t)value, total);
		draws[value]++;
	}
	MPI_Win_unlock_all(window.win);
	MPI_Allreduce(MPI_IN_PLACE, draws, total, MPI_INT, MPI_SUM, WORLD);
	for (int value = 0; value < total; value++)
		CHECK(draws[value] == 1, "%d was drawn %d times", value, draws[value]);
	free(draws);
	window_close(&window);
}

/* All ranks are on one node, and must be able to read each other's memory. */
void check_shared_window(void)
{
	const size_t len = 10000;
	MPI_Aint found_len;
	MPI_Comm node;
	MPI_Win win;
	char *mine, *theirs;
	int members, unit;

	MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &node);
	MPI_Comm_size(node, &members);
	CHECK(members == ranks, "only %d of %d ranks share this node", members, ranks);
	MPI_Win_allocate_shared(len, 1, MPI_INFO_NULL, node, &mine, &win);
	MPI_Win_fence(0, win);
	fill(mine, len, seed_of(rank, 0));
	MPI_Win_fence(0, win);
	MPI_Win_shared_query(win, left, &found_len, &unit, &theirs);
	verify(theirs, len, seed_of(left, 0));
	MPI_Win_free(&win);
	MPI_Comm_free(&node);
}
