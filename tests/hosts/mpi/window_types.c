/* Windows with derived types on each side, and every accumulate operation on every type. */
#include "window.h"

#include <complex.h>
#include <stdlib.h>
#include <string.h>

#define CELLS 40000

/* `count` ints: where each lies, and the type that says the same. */
struct layout {
	int *places, count;
	MPI_Datatype type;
};

/* In one piece, strided in short or long blocks, backwards, or in uneven blocks. */
static struct layout layout_open(int shape, int count)
{
	struct layout layout = { allocate((size_t)count * sizeof(int)), count, MPI_DATATYPE_NULL };
	const int blocks[] = { count, 1, 3, 1500 };

	for (int i = 0; i < count; i++)
		layout.places[i] =
			shape < 4    ? i / blocks[shape] * (blocks[shape] + 1) + i % blocks[shape]
			: shape == 4 ? 2 * (count - i)
				     : i + i / 3 + i / 7;
	if (shape < 4 && count % blocks[shape] == 0)
		MPI_Type_vector(count / blocks[shape], blocks[shape], blocks[shape] + 1, MPI_INT,
		                &layout.type);
	else
		MPI_Type_create_indexed_block(count, 1, layout.places, MPI_INT, &layout.type);
	MPI_Type_commit(&layout.type);
	return layout;
}

static void layout_close(struct layout *layout)
{
	MPI_Type_free(&layout->type);
	free(layout->places);
}

/* The layout's cells hold `times` their number and the owner's rank, and all others hold 0. */
static void expect_cells(int *cells, const struct layout *layout, int owner, int times)
{
	for (int i = 0; i < layout->count; i++) {
		CHECK(cells[layout->places[i]] == times * (i + owner), "cell %d holds %d", i,
		      cells[layout->places[i]]);
		cells[layout->places[i]] = 0;
	}
	for (int i = 0; i < CELLS; i++)
		CHECK(!cells[i], "the gap at %d was written", i);
}

static void move_typed(const struct window *window, const struct layout *near,
                       const struct layout *far)
{
	int *out = allocate(CELLS * sizeof(int)), *in = allocate(CELLS * sizeof(int));
	const MPI_Aint there = WINDOW_AT(window, right, data);
	MPI_Win win = window->win;
	MPI_Request request;

	for (int i = 0; i < near->count; i++)
		out[near->places[i]] = i + rank;
	MPI_Win_lock(MPI_LOCK_SHARED, right, 0, win);
	MPI_Put(out, 1, near->type, right, there, 1, far->type, win);
	MPI_Win_flush(right, win);
	MPI_Get(in, 1, near->type, right, there, 1, far->type, win);
	MPI_Win_flush_local(right, win);
	expect_cells(in, near, rank, 1);
	MPI_Accumulate(out, 1, near->type, right, there, 1, far->type, MPI_SUM, win);
	MPI_Rget_accumulate(out, 1, near->type, in, 1, far->type, right, there, 1, far->type,
	                    MPI_SUM, win, &request);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	expect_cells(in, far, rank, 2);
	MPI_Win_unlock(right, win);
	MPI_Barrier(WORLD);
	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
	expect_cells((int *)(void *)window->memory->data, far, left, 3);
	MPI_Win_unlock(rank, win);
	MPI_Barrier(WORLD);
	free(out);
	free(in);
}

void check_window_types(void)
{
	for (enum window_kind kind = WINDOW_CREATED; kind <= WINDOW_DYNAMIC; kind++) {
		struct window window = window_open(kind);

		for (int shape = 0; shape < 12; shape++) {
			const int count = shape % 2       ? 6
			                  : shape / 2 < 4 ? 18000
			                                  : (int)scaled(3000, 60);
			struct layout far = layout_open(shape / 2, count);
			struct layout near = layout_open((shape + (int)kind) % 5, count);

			move_typed(&window, &near, &far);
			layout_close(&near);
			layout_close(&far);
		}
		window_close(&window);
	}
}

enum {
	INTEGER = 1,
	REAL = 2,
	COMPLEX = 4,
	LOGICAL = 8,
	BITS = 16,
	PAIR = 32
};

/* Small values of either sign, or 0, that are exact in every type. */
#define SETTER(name, type, assignment)                 \
	static void set_##name(void *to, int value)    \
	{                                              \
		type element;                          \
                                                       \
		memset(&element, 0, sizeof(element));  \
		assignment;                            \
		memcpy(to, &element, sizeof(element)); \
	}
#define PLAIN(name, type) SETTER(name, type, element = (type)value)
#define PAIRED(name, type)  \
	struct name {       \
		type value; \
		int place;  \
	};                  \
	SETTER(name, struct name, (element.value = (type)(value >> 1), element.place = value))

PLAIN(8, int8_t)
PLAIN(16, int16_t)
PLAIN(32, int32_t)
PLAIN(64, int64_t)
PLAIN(truth, bool)
PLAIN(single, float)
PLAIN(real, double)
PLAIN(wide, long double)
SETTER(complex, double complex, element = value + 2 * I)
PAIRED(short_int, short)
PAIRED(two_int, int)
PAIRED(double_int, double)

struct element {
	MPI_Datatype type;
	unsigned classes;
	void (*set)(void *to, int value);
};

/* Compares by value, since a pair and a long double have bytes that mean nothing. */
static void expect_elements(const char *found, const char *wanted, int count,
                            const struct element *element, int op)
{
	char packed[2][512];
	int ends[2] = { 0 };

	MPI_Pack(found, count, element->type, packed[0], sizeof(packed[0]), &ends[0], WORLD);
	MPI_Pack(wanted, count, element->type, packed[1], sizeof(packed[1]), &ends[1], WORLD);
	for (int i = 0; element->set == set_wide && i < count; i++) {
		long double values[2];

		memcpy(&values[0], found + i * sizeof(*values), sizeof(*values));
		memcpy(&values[1], wanted + i * sizeof(*values), sizeof(*values));
		CHECK(values[0] == values[1], "operation %d on a long double", op);
	}
	CHECK(element->set == set_wide || !memcmp(packed[0], packed[1], (size_t)ends[0]),
	      "operation %d on elements of %d bytes", op, ends[0] / count);
}

/* The wanted values are reduced one at a time, since vector code may saturate small integers. */
static void try_op(const struct window *window, const struct element *element, MPI_Op op,
                   int number, MPI_Aint shift)
{
	static const int olds[] = { 3, -5, 0, 6, 7 }, news[] = { -5, 3, 2, 0, 6 };
	_Alignas(16) char old[160], operand[160], wanted[160], found[160];
	const MPI_Aint there = WINDOW_AT(window, right, data) + shift;
	const int count = COUNT_OF(olds);
	MPI_Aint lower, extent;

	MPI_Type_get_extent(element->type, &lower, &extent);
	for (int i = 0; i < count; i++) {
		element->set(old + i * extent, olds[i]);
		element->set(wanted + i * extent, op == MPI_REPLACE ? news[i] : olds[i]);
		element->set(operand + i * extent, news[i]);
		if (op != MPI_REPLACE && op != MPI_NO_OP)
			MPI_Reduce_local(operand + i * extent, wanted + i * extent, 1,
			                 element->type, op);
	}
	/* Nothing but the order of accumulates lies between these three. */
	MPI_Accumulate(old, count, element->type, right, there, count, element->type, MPI_REPLACE,
	               window->win);
	MPI_Get_accumulate(operand, count, element->type, found, count, element->type, right, there,
	                   count, element->type, op, window->win);
	MPI_Win_flush_local(right, window->win);
	expect_elements(found, old, count, element, number);
	MPI_Get_accumulate(NULL, 0, element->type, found, count, element->type, right, there, count,
	                   element->type, MPI_NO_OP, window->win);
	MPI_Win_flush(right, window->win);
	expect_elements(found, wanted, count, element, number);
}

void check_every_op(void)
{
	const struct element elements[] = {
		{ MPI_INT8_T, INTEGER, set_8 },
		{ MPI_UINT8_T, INTEGER, set_8 },
		{ MPI_SHORT, INTEGER, set_16 },
		{ MPI_UINT16_T, INTEGER, set_16 },
		{ MPI_INT, INTEGER, set_32 },
		{ MPI_UNSIGNED, INTEGER, set_32 },
		{ MPI_INT64_T, INTEGER, set_64 },
		{ MPI_UINT64_T, INTEGER, set_64 },
		{ MPI_FLOAT, REAL, set_single },
		{ MPI_DOUBLE, REAL, set_real },
		{ MPI_LONG_DOUBLE, REAL, set_wide },
		{ MPI_C_DOUBLE_COMPLEX, COMPLEX, set_complex },
		{ MPI_C_BOOL, LOGICAL, set_truth },
		{ MPI_BYTE, BITS, set_8 },
		{ MPI_SHORT_INT, PAIR, set_short_int },
		{ MPI_2INT, PAIR, set_two_int },
		{ MPI_DOUBLE_INT, PAIR, set_double_int },
	};
	const struct {
		MPI_Op op;
		unsigned classes;
	} ops[] = { { MPI_MIN, INTEGER | REAL },
		    { MPI_MAX, INTEGER | REAL },
		    { MPI_SUM, INTEGER | REAL | COMPLEX },
		    { MPI_PROD, INTEGER | REAL | COMPLEX },
		    { MPI_LAND, INTEGER | LOGICAL },
		    { MPI_LOR, INTEGER | LOGICAL },
		    { MPI_LXOR, INTEGER | LOGICAL },
		    { MPI_BAND, INTEGER | BITS },
		    { MPI_BOR, INTEGER | BITS },
		    { MPI_BXOR, INTEGER | BITS },
		    { MPI_MINLOC, PAIR },
		    { MPI_MAXLOC, PAIR },
		    { MPI_REPLACE, ~0U },
		    { MPI_NO_OP, ~0U } };

	for (enum window_kind kind = WINDOW_CREATED; kind <= WINDOW_ALLOCATED; kind++) {
		struct window window = window_open(kind);

		MPI_Win_lock_all(0, window.win);
		for (size_t i = 0; i < COUNT_OF(elements); i++)
			for (int op = 0; op < (int)COUNT_OF(ops); op++)
				for (int shift = 0;
				     shift < 2 && ops[op].classes & elements[i].classes; shift++)
					try_op(&window, &elements[i], ops[op].op, op, shift);
		MPI_Win_unlock_all(window.win);
		window_close(&window);
	}
}

/* All ranks add to elements that no instruction updates, and none of the sums may be lost. */
void check_wide_sums(void)
{
	const int turns = (int)scaled(2000, 20), one = 1;
	const long double wide = 1;
	const double complex both = 1 + 2 * I;
	struct window window = window_open(WINDOW_CREATED);
	const MPI_Aint there = WINDOW_AT(&window, 0, data);
	long double wide_sum;
	double complex both_sum;
	int odd_sum;

	MPI_Win_fence(0, window.win);
	for (int i = 0; i < turns; i++) {
		MPI_Accumulate(&wide, 1, MPI_LONG_DOUBLE, 0, there, 1, MPI_LONG_DOUBLE, MPI_SUM,
		               window.win);
		MPI_Accumulate(&both, 1, MPI_C_DOUBLE_COMPLEX, 0, there + 32, 1,
		               MPI_C_DOUBLE_COMPLEX, MPI_SUM, window.win);
		MPI_Accumulate(&one, 1, MPI_INT, 0, there + 65, 1, MPI_INT, MPI_SUM, window.win);
	}
	MPI_Win_fence(0, window.win);
	memcpy(&wide_sum, window.memory->data, sizeof(wide_sum));
	memcpy(&both_sum, window.memory->data + 32, sizeof(both_sum));
	memcpy(&odd_sum, window.memory->data + 65, sizeof(odd_sum));
	CHECK(rank || (wide_sum == turns * ranks && both_sum == turns * ranks * both &&
	               odd_sum == turns * ranks),
	      "sums of %Lg, %g and %d", wide_sum, creal(both_sum), odd_sum);
	window_close(&window);
}
