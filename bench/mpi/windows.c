/* windows.c: one operation and a flush, as in osu_put_latency, to a target that waits in MPI. */
#include "mpibench.h"

static MPI_Win window;

static void create(const struct point *point)
{
	MPI_Win_create(point->recv, point->size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	MPI_Win_lock_all(0, window);
}

static void allocate(const struct point *point)
{
	void *base;

	MPI_Win_allocate(point->size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
	MPI_Win_lock_all(0, window);
}

static void destroy(const struct point *point)
{
	(void)point;
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
}

static int put(const struct point *point, long count)
{
	while (!point->rank && count--) {
		MPI_Put(point->send, point->size, MPI_CHAR, 1, 0, point->size, MPI_CHAR, window);
		MPI_Win_flush(1, window);
	}
	return 1;
}

static int get(const struct point *point, long count)
{
	while (!point->rank && count--) {
		MPI_Get(point->send, point->size, MPI_CHAR, 1, 0, point->size, MPI_CHAR, window);
		MPI_Win_flush(1, window);
	}
	return 1;
}

static int fetch_add(const struct point *point, long count)
{
	const long one = 1;
	long old = 0, first = 0;

	if (point->size != sizeof(long))
		fail("a fetch-and-add has 8 bytes");
	for (long done = 0; !point->rank && done < count; done++) {
		MPI_Fetch_and_op(&one, &old, MPI_LONG, 1, 0, MPI_SUM, window);
		MPI_Win_flush(1, window);
		first = done ? first : old;
		if (old != first + done)
			fail("a fetch-and-add returned the wrong value");
	}
	return 1;
}

const struct test window_tests[] = {
	{ "put-created", MICROSECONDS, .run = put, .prepare = create, .finish = destroy },
	{ "get-created", MICROSECONDS, .run = get, .prepare = create, .finish = destroy },
	{ "add-created", MICROSECONDS, .run = fetch_add, .prepare = create, .finish = destroy },
	{ "put-allocated", MICROSECONDS, .run = put, .prepare = allocate, .finish = destroy },
	{ "get-allocated", MICROSECONDS, .run = get, .prepare = allocate, .finish = destroy },
	{ "add-allocated", MICROSECONDS, .run = fetch_add, .prepare = allocate, .finish = destroy },
	{ .name = NULL },
};
