/* applications.c: the time of one step of the exchanges that applications are made of.
 *
 * As in an application, each step sends data that has just been written.
 */
#include <string.h>

#include "mpibench.h"

enum {
	DIMENSIONS = 2,
	FACES = 2 * DIMENSIONS
};

static MPI_Comm grid;
static int neighbours[FACES];

static int faces(const struct point *point)
{
	(void)point;
	return FACES;
}

static void make_grid(const struct point *point)
{
	int extents[DIMENSIONS] = { 0 }, periodic[DIMENSIONS] = { 1, 1 };

	MPI_Dims_create(point->ranks, DIMENSIONS, extents);
	MPI_Cart_create(MPI_COMM_WORLD, DIMENSIONS, extents, periodic, 0, &grid);
	for (int face = 0; face < FACES; face += 2)
		MPI_Cart_shift(grid, face / 2, 1, &neighbours[face], &neighbours[face + 1]);
}

static void free_grid(const struct point *point)
{
	(void)point;
	MPI_Comm_free(&grid);
}

/* What arrived is what goes out next, which reads the one buffer and writes the other. */
static void turn_around(const struct point *point, int slots)
{
	memcpy(point->send, point->recv, (size_t)slots * (size_t)point->size);
}

static int halo(const struct point *point, long count)
{
	MPI_Request requests[2 * FACES];
	MPI_Status statuses[2 * FACES];

	while (count--) {
		for (int face = 0; face < FACES; face++)
			MPI_Irecv(slot(point->recv, point, face), point->size, MPI_CHAR,
			          neighbours[face], face ^ 1, grid, &requests[face]);
		for (int face = 0; face < FACES; face++)
			MPI_Isend(slot(point->send, point, face), point->size, MPI_CHAR,
			          neighbours[face], face, grid, &requests[FACES + face]);
		MPI_Waitall(2 * FACES, requests, statuses);
		turn_around(point, FACES);
	}
	return 1;
}

static int alltoall(const struct point *point, long count)
{
	while (count--) {
		MPI_Alltoall(point->send, point->size, MPI_CHAR, point->recv, point->size, MPI_CHAR,
		             MPI_COMM_WORLD);
		turn_around(point, point->ranks);
	}
	return 1;
}

/* Zeros stay zeros, however often they are summed; other values would overflow. */
static void clear(const struct point *point)
{
	memset(point->send, 0, (size_t)point->size);
	memset(point->recv, 0, (size_t)point->size);
}

static int allreduce(const struct point *point, long count)
{
	while (count--) {
		MPI_Allreduce(point->send, point->recv, point->size / (int)sizeof(double),
		              MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
		turn_around(point, 1);
	}
	return 1;
}

const struct test application_tests[] = {
	{ "halo", MICROSECONDS, ALL_RANKS, halo, .slots = faces, .prepare = make_grid,
	  .finish = free_grid },
	{ "alltoall", MICROSECONDS, ALL_RANKS, alltoall, .slots = all_ranks },
	{ "allreduce", MICROSECONDS, ALL_RANKS, allreduce, .prepare = clear },
	{ .name = NULL },
};
