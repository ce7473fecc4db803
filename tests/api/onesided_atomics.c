/* Atomics compute what C does, keep their order, and lose no update among many origins. */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "onesided.h"

#define ADAPTER .settings = "SLUICE_ATOMICS=adapter", .verbs_only = true

/* Every pair of these meets in each operation. */
static const int samples[] = { 0, 1, -1, 6, -7, 100 };
#define PAIRS (COUNT(samples) * COUNT(samples))

/* Defines a function that fills the arrays of one operation, with the results that C gives. */
#define DEFINE_REFERENCE(type, wide)                                                         \
	static size_t reference_##type(uint32_t op, void *old, void *operand, void *compare, \
	                               void *expected)                                       \
	{                                                                                    \
		for (size_t i = 0; i < PAIRS; i++) {                                         \
			int left = samples[i / COUNT(samples)],                              \
			    right = samples[i % COUNT(samples)],                             \
			    third = i % 3 ? 5 - 8 * (int)(i % 2) : left;                     \
			type a = (type)left, b = (type)right, c = (type)third;               \
			type results[] = { a < b ? a : b,                                    \
				           a > b ? a : b,                                    \
				           (type)((wide)a + (wide)b),                        \
				           (type)((wide)a * (wide)b),                        \
				           left || right,                                    \
				           left && right,                                    \
				           (type)(left | right),                             \
				           (type)(left & right),                             \
				           !left != !right,                                  \
				           (type)(left ^ right),                             \
				           a,                                                \
				           b,                                                \
				           a == c ? b : a,                                   \
				           c != a ? b : a,                                   \
				           c <= a ? b : a,                                   \
				           c < a ? b : a,                                    \
				           c >= a ? b : a,                                   \
				           c > a ? b : a,                                    \
				           (type)((right & third) | (left & ~third)) };      \
                                                                                             \
			((type *)old)[i] = a;                                                \
			((type *)operand)[i] = b;                                            \
			((type *)compare)[i] = c;                                            \
			((type *)expected)[i] = results[op];                                 \
		}                                                                            \
		return PAIRS * sizeof(type);                                                 \
	}

DEFINE_REFERENCE(int8_t, uint64_t)
DEFINE_REFERENCE(uint8_t, uint64_t)
DEFINE_REFERENCE(int16_t, uint64_t)
DEFINE_REFERENCE(uint16_t, uint64_t)
DEFINE_REFERENCE(int32_t, uint64_t)
DEFINE_REFERENCE(uint32_t, uint64_t)
DEFINE_REFERENCE(int64_t, uint64_t)
DEFINE_REFERENCE(uint64_t, uint64_t)
DEFINE_REFERENCE(float, float)
DEFINE_REFERENCE(double, double)

static size_t (*const references[])(uint32_t, void *, void *, void *, void *) = {
	reference_int8_t,  reference_uint8_t,  reference_int16_t, reference_uint16_t,
	reference_int32_t, reference_uint32_t, reference_int64_t, reference_uint64_t,
	reference_float,   reference_double,
};

static void check_operation(const struct window *window, uint32_t op, uint32_t type, size_t step)
{
	uint8_t *old = job_alloc(5 * PAIRS * 8), *operand = old + PAIRS * 8;
	uint8_t *compare = operand + PAIRS * 8, *expected = compare + PAIRS * 8;
	uint8_t *result = expected + PAIRS * 8;
	size_t length = references[type](op, old, operand, compare, expected);

	CHECK_OK(window_put(window, 0, old, length));
	for (size_t at = 0; at < length; at += step * (length / PAIRS))
		CHECK_OK(window_atomic(window, (struct sluice_atomic){ .op = op,
		                                                       .type = type,
		                                                       .count = step,
		                                                       .address = at,
		                                                       .operand = operand + at,
		                                                       .compare = compare + at,
		                                                       .result = result + at }));
	CHECK(!memcmp(result, old, length));
	CHECK_OK(window_get(window, 0, result, length));
	if (memcmp(result, expected, length) != 0)
		job_fail(__FILE__, __LINE__, "operation %u on type %u", op, type);
	free(old);
}

static void every_operation(struct rank *rank)
{
	struct window window = window_open(rank, rank->size - 1, PAIRS * 8, REMOTE);
	unsigned offered = 0;

	for (uint32_t op = 0; rank->id == 0 && op <= SLUICE_OP_MASKED_SWAP; op++) {
		for (uint32_t type = 0; type <= SLUICE_DOUBLE; type++) {
			size_t most = sluice_atomic_max_count(rank->context, op, type);

			offered += most > 0;
			if (most)
				check_operation(&window, op, type, most < PAIRS ? 1 : PAIRS);
		}
	}
	/* All but the bitwise ones on reals; or an adapter's three, on two types. */
	if (rank->id == 0)
		CHECK_EQUAL(offered, job_statistic(rank->endpoint, "adapter_atomics") ? 6 : 182);
	job_barrier_away(rank);
	window_close(rank, &window);
}

/* The longest array takes many messages, and its inputs are free as soon as the call returns. */
static void longest_array(struct rank *rank)
{
	size_t count =
		sluice_atomic_max_count(rank->context, SLUICE_OP_COMPARE_SWAP, SLUICE_UINT32);
	size_t length = count * sizeof(uint32_t);
	struct window window = window_open(rank, 1, length, REMOTE);
	uint32_t *operand = job_alloc(3 * length), *compare = operand + count;
	struct sluice_atomic atomic = { .op = SLUICE_OP_COMPARE_SWAP,
		                        .type = SLUICE_UINT32,
		                        .count = count,
		                        .operand = operand,
		                        .compare = compare,
		                        .result = compare + count };

	for (unsigned round = 1; rank->id == 0 && round <= 2; round++) {
		job_fill(operand, length, round);
		if (round > 1)
			job_fill(compare, length, round - 1);
		CHECK_OK(window_post_atomic(&window, atomic, SLUICE_QUIET, NULL));
		memset(operand, 0, 2 * length);
	}
	CHECK_OK(sluice_flush(rank->endpoint, window.peer, -1));
	job_barrier(rank);
	CHECK(rank->id ? job_filled(window.bytes, length, 2)
	               : job_filled(atomic.result, length, 1));
	window_close(rank, &window);
	free(operand);
}

/* Each swap succeeds only after the one before it. */
static void in_order(struct rank *rank)
{
	static uint64_t olds[300];
	struct window window = window_open(rank, 1, 8, REMOTE);

	for (uint64_t i = 0; rank->id == 0 && i < COUNT(olds); i++) {
		uint64_t next = i + 1;
		struct sluice_atomic atomic = { .op = SLUICE_OP_COMPARE_SWAP,
			                        .type = SLUICE_UINT64,
			                        .count = 1,
			                        .operand = &next,
			                        .compare = &i,
			                        .result = &olds[i] };

		CHECK_OK(window_post_atomic(&window, atomic, SLUICE_QUIET, NULL));
	}
	CHECK_OK(sluice_flush(rank->endpoint, SLUICE_ANY_PEER, -1));
	for (size_t i = 0; rank->id == 0 && i < COUNT(olds); i++)
		CHECK_EQUAL(olds[i], i);
	job_barrier_away(rank);
	window_close(rank, &window);
}

/* Every ticket is drawn exactly once, the owner's own among them. */
static void tickets(struct rank *rank)
{
	const uint64_t each = 250;
	struct window window = window_open(rank, 0, 8, REMOTE);
	uint8_t *drawn = rank->shared;
	uint64_t ticket;

	for (uint64_t i = 0; i < each; i++) {
		CHECK_OK(window_add(&window, 0, 1, &ticket));
		CHECK_THAT(ticket, <, each * rank->size);
		CHECK_OK(__atomic_fetch_add(&drawn[ticket], 1, __ATOMIC_RELAXED));
	}
	job_barrier_away(rank);
	CHECK_OK(window_add(&window, 0, 0, &ticket));
	CHECK_EQUAL(ticket, each * rank->size);
	CHECK_EQUAL(job_statistic(rank->endpoint, "atomic_ops"), each + 1);
	window_close(rank, &window);
}

static void tickets_by_adapter(struct rank *rank)
{
	tickets(rank);
	CHECK_EQUAL(job_statistic(rank->endpoint, "adapter_atomics"),
	            job_statistic(rank->endpoint, "atomic_ops"));
}

/* The owner's own instructions are atomic with what its service thread applies meanwhile. */
static void beside_the_owner(struct rank *rank)
{
	struct window window = window_open(rank, 1, 8, REMOTE);
	uint64_t *word = (uint64_t *)(void *)window.bytes, own = 0;
	bool *finished = rank->shared;

	for (int i = 0; rank->id == 0 && i < 100; i++)
		CHECK_OK(window_add(&window, 0, 1, NULL));
	if (rank->id == 0)
		__atomic_store_n(finished, true, __ATOMIC_RELEASE);
	for (; word && !__atomic_load_n(finished, __ATOMIC_ACQUIRE); own++)
		__atomic_fetch_add(word, 1, __ATOMIC_RELAXED);
	if (word)
		CHECK_EQUAL(*word, own + 100);
	window_close(rank, &window);
}

/* The owner's plain updates lose nothing: while it is away its memory stands still. */
static void only_in_the_owners_calls(struct rank *rank)
{
	struct window window = window_open(rank, 1, 8, REMOTE);
	volatile uint64_t *word = (uint64_t *)(void *)window.bytes;
	_Atomic bool *finished = rank->shared;
	uint64_t own = 0, old;

	for (int i = 0; rank->id == 0 && i < 20; i++) {
		CHECK_OK(window_add(&window, 0, 1, NULL));
		CHECK_OK(window_get(&window, 0, &old, sizeof(old)));
	}
	if (rank->id == 0)
		*finished = true;
	for (; word && !*finished; own++) {
		old = *word;
		job_sleep(10);
		*word = old + 1;
		job_poll(rank->endpoint);
	}
	if (word)
		CHECK_EQUAL(*word, own + 20);
	window_close(rank, &window);
}

static uint32_t ones[4000];

static int add_ones(const struct window *window, const uint32_t *operand, size_t count)
{
	return window_atomic(window, (struct sluice_atomic){ .op = SLUICE_OP_ADD,
	                                                     .type = SLUICE_UINT32,
	                                                     .count = count,
	                                                     .operand = operand });
}

/* Arrays and single elements meet on the same words, from every rank. */
static void arrays_lose_nothing(struct rank *rank)
{
	const uint32_t turns = job_on_verbs() ? 20 : 2000;
	struct window window = window_open(rank, 0, sizeof(ones), REMOTE);

	for (size_t i = 0; i < COUNT(ones); i++)
		ones[i] = 1;
	for (uint32_t turn = 0; turn < turns; turn++) {
		CHECK_OK(add_ones(&window, ones, COUNT(ones) - 1));
		CHECK_OK(add_ones(&window, ones, 1));
	}
	job_barrier(rank);
	CHECK_OK(window_get(&window, 0, ones, sizeof(ones)));
	for (size_t i = 0; i < COUNT(ones); i++)
		CHECK_EQUAL(ones[i], (i == 0 ? 2 : i + 1 < COUNT(ones)) * turns * rank->size);
	window_close(rank, &window);
}

static void stop_here(int number)
{
	(void)number;
	raise(SIGSTOP);
}

/* Rank 2 stops with the lock, at an operand that cannot be read, and is then killed. Atomics wait
 * for that, and messages do not. */
static void holder_stops(struct rank *rank)
{
	struct window window = window_open(rank, 0, sizeof(ones), REMOTE);
	struct sluice_atomic add = {
		.op = SLUICE_OP_ADD, .type = SLUICE_UINT64, .count = 1, .operand = &(uint64_t){ 1 }
	};
	struct op op = { 0 };

	CHECK_OK(window_atomic(&window, add));
	job_barrier(rank);
	if (rank->id == 2) {
		signal(SIGSEGV, stop_here);
		add_ones(&window,
		         mmap(NULL, sizeof(ones), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
		         COUNT(ones));
	}
	job_await_stop(2);
	CHECK_OK(window_post_atomic(&window, add, 0, &op));
	for (int i = 0; i < 2; i++) {
		job_send(rank->endpoint, rank->peers[!rank->id], 8, 1);
		job_recv(rank->endpoint, rank->peers[!rank->id], 8, 1);
		CHECK(i || !op.finished);
	}
	if (rank->id == 0)
		CHECK_OK(kill(job_pid(2), SIGKILL));
	CHECK_OK(job_wait(rank->endpoint, &op));
	job_barrier(rank);
	CHECK(rank->id || *(uint64_t *)(void *)window.bytes == 5);
	window_close(rank, &window);
}

#define SERIAL .endpoint_flags = SLUICE_ENDPOINT_SERIAL_ATOMICS

static const struct job_case cases[] = {
	ON_EVERY_WAY(every_operation, .ranks = 2),
	CASE_ON("/self", every_operation, REGISTERED, .ranks = 1),
	CASE_ON("/adapter", every_operation, REGISTERED, ADAPTER),
	CASE_ON("/locked/registered", every_operation, REGISTERED | LOCKED, .ranks = 2),
	CASE_ON("/locked/allocated", every_operation, ALLOCATED | LOCKED, .ranks = 2),
	CASE_ON("/registered", arrays_lose_nothing, REGISTERED | LOCKED, .ranks = 3),
	CASE_ON("/allocated", arrays_lose_nothing, ALLOCATED | LOCKED, .ranks = 3),
	CASE_ON("", holder_stops, ALLOCATED | LOCKED, .ranks = 3, .killed = 4, .shm_only = true),
	ON_EVERY_WAY(longest_array, .ranks = 2),
	ON_EVERY_WAY(in_order, .ranks = 2),
	CASE_ON("/adapter", in_order, REGISTERED, ADAPTER),
	ON_EVERY_WAY(tickets, .ranks = 4),
	CASE_ON("", tickets_by_adapter, ALLOCATED, ADAPTER, .ranks = 4),
	CASE_ON("/registered", beside_the_owner, REGISTERED, .settings = "SLUICE_ATOMICS=cpu"),
	CASE_ON("/allocated", beside_the_owner, ALLOCATED, .settings = "SLUICE_ATOMICS=cpu"),
	ON_EVERY_WAY(only_in_the_owners_calls, SERIAL),
	CASE_ON("/thread", only_in_the_owners_calls, REGISTERED, SERIAL,
	        .settings = "SLUICE_PROGRESS=thread"),
	CASE_ON("/adapter", only_in_the_owners_calls, REGISTERED, SERIAL, ADAPTER),
};

int main(int argc, char **argv)
{
	return job_main(argc, argv, cases, COUNT(cases));
}
