/* Sends over verbs from and into memory that a registration cache could get wrong.
 *
 *   remap changes|threads|huge-page|read-only|many-buffers...
 *
 * Each trial prints "right" or "wrong" and its name. The status is 1 if one was wrong, and 2 if a
 * trial could not be set up. SLUICE_RNDV is get or put.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "changes.h"

enum way {
	LIBRARY,
	RAW,
	OTHER_THREAD
};

struct trial {
	const struct change *change;
	enum way way;
	enum side side;
	void *buffers[2];
};

static sluice_context *contexts[2];
static atomic_bool any_wrong;
/* Inside a function, clang's analyzer would take minutes over it. */
static const char constant[LENGTH] = { 1, [LENGTH / 2] = 2, [LENGTH - 1] = 3 };
static bool threaded;

static void report(bool right, const char *name, const char *way, const char *side)
{
	printf("%s %s %s %s\n", right ? "right" : "wrong", name, way, side);
	if (!right)
		any_wrong = true;
}

/* Sends until both ends find their buffer in the cache, which on some kernels a write prevents. */
static bool warm_up(struct pair *pair, void *const buffers[2])
{
	for (int tries = 0;; tries++) {
		uint64_t hits = pair_statistic(pair, "reg_hits");
		uint64_t misses = pair_statistic(pair, "reg_misses");

		REQUIRE(tries < 100);
		if (!(tries ? pair_send(pair, buffers[SENDER], buffers[RECEIVER])
		            : pair_send_new(pair, buffers)))
			return false;
		if (pair_statistic(pair, "reg_misses") == misses &&
		    pair_statistic(pair, "reg_hits") >= hits + 2)
			return true;
	}
}

static void *apply(void *argument)
{
	struct trial *trial = argument;
	void **buffer = &trial->buffers[trial->side];
	uintptr_t before = (uintptr_t)*buffer;

	*buffer = trial->change->apply(*buffer, trial->way == RAW);
	/* With a second thread about, malloc may give the address to that one instead. */
	REQUIRE(*buffer && ((uintptr_t)*buffer == before || threaded));
	return NULL;
}

/* Buffers are never freed, so that one trial's stale registration cannot spoil the next. */
static void run_trial(struct pair *pair, const struct change *change, enum way way, enum side side)
{
	static const char *const ways[] = { "library", "raw", "other-thread" };
	struct trial trial = { change, way, side, { 0 } };
	pthread_t thread;
	bool warm;

	trial.buffers[!side] = map_buffer();
	trial.buffers[side] = change->allocate();
	REQUIRE(trial.buffers[side]);
	warm = warm_up(pair, trial.buffers);
	REQUIRE(warm || threaded);
	if (way == OTHER_THREAD)
		REQUIRE(!pthread_create(&thread, NULL, apply, &trial) &&
		        !pthread_join(thread, NULL));
	else
		apply(&trial);
	report(pair_send_new(pair, trial.buffers) && warm, change->name, ways[way],
	       side == SENDER ? "sender" : "receiver");
}

static void try_change(struct pair *pair, const struct change *change)
{
	for (enum way way = LIBRARY; way <= (change->has_raw_form ? OTHER_THREAD : LIBRARY);
	     way++) {
		run_trial(pair, change, way, SENDER);
		run_trial(pair, change, way, RECEIVER);
	}
}

static void try_changes(struct pair *pair)
{
	for (const struct change *change = changes; change->name; change++)
		try_change(pair, change);
	if (has_guards())
		try_change(pair, &guard_change);
}

static void *try_changes_on_own_pair(void *argument)
{
	struct pair pair;

	pair_open(&pair, contexts);
	try_changes(&pair);
	pair_close(&pair);
	return argument;
}

/* The two threads share both caches. */
static void try_threads(struct pair *pair)
{
	pthread_t thread;

	threaded = true;
	REQUIRE(!pthread_create(&thread, NULL, try_changes_on_own_pair, NULL));
	try_changes(pair);
	REQUIRE(!pthread_join(thread, NULL));
	threaded = false;
}

static void try_huge_page(struct pair *pair)
{
	try_change(pair, &huge_page_change);
}

static void try_read_only(struct pair *pair)
{
	int file = open("/proc/self/exe", O_RDONLY);

	report(pair_send(pair, constant, map_buffer()), "constant", "library", "sender");
	for (int shared = 0; shared < 2; shared++) {
		void *mapped =
			mmap(NULL, LENGTH, PROT_READ, shared ? MAP_SHARED : MAP_PRIVATE, file, 0);

		REQUIRE(mapped != MAP_FAILED);
		report(pair_send(pair, mapped, map_buffer()),
		       shared ? "shared-file" : "private-file", "library", "sender");
	}
	close(file);
}

/* The kernel's own count, from iproute2. */
static void print_regions(void)
{
	fflush(stdout);
	REQUIRE(!system("echo regions $(rdma resource show mr | wc -l)"));
}

static void try_many_buffers(struct pair *pair)
{
	bool right = true;

	for (int i = 1; i <= 36; i++) {
		right &= pair_send_new(pair, (void *[]){ map_buffer(), map_buffer() });
		if (i % 12 == 0)
			print_regions();
	}
	report(right, "many-buffers", "library", "both");
}

static void run_scenario(struct pair *pair, const char *name)
{
	static const struct {
		const char *name;
		void (*run)(struct pair *pair);
	} scenarios[] = {
		{ "changes", try_changes },           { "threads", try_threads },
		{ "huge-page", try_huge_page },       { "read-only", try_read_only },
		{ "many-buffers", try_many_buffers },
	};
	size_t i = 0;

	while (strcmp(name, scenarios[i].name) != 0)
		REQUIRE(++i < sizeof(scenarios) / sizeof(scenarios[0]));
	scenarios[i].run(pair);
}

int main(int count, char **arguments)
{
	struct pair pair;

	setvbuf(stdout, NULL, _IOLBF, 0);
	for (int side = SENDER; side <= RECEIVER; side++)
		REQUIRE(!sluice_context_open(NULL, &contexts[side]));
	pair_open(&pair, contexts);
	for (int i = 1; i < count; i++)
		run_scenario(&pair, arguments[i]);
	pair_close(&pair);
	for (int side = SENDER; side <= RECEIVER; side++)
		REQUIRE(!sluice_context_close(contexts[side]));
	return any_wrong;
}
