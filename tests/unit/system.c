/* Checks the Linux table of system calls. */
#include "unit.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/wait.h>

#include "../runner/refuse.h"
#include "base/checksum.h"

static const struct sl_system *const os = &sl_linux;

UNIT_TEST(an_eventfd_is_readable_until_cleared)
{
	int poller = os->poller_open(os), level = os->eventfd_open(os), edge = os->eventfd_open(os);
	uint64_t tokens[100];

	assert_int_equal(os->poller_add(os, poller, level, 11, false), 0);
	assert_int_equal(os->poller_add(os, poller, edge, UINT64_MAX, true), 0);
	assert_int_equal(os->poller_add(os, poller, -1, 0, true), -EBADF);
	os->eventfd_clear(os, level);
	os->eventfd_signal(os, edge);
	assert_int_equal(os->poller_wait(os, poller, tokens, 100, SL_NEVER), 1);
	assert_int_equal(tokens[0], UINT64_MAX);
	os->eventfd_signal(os, level);
	for (int i = 0; i < 2; i++) {
		assert_int_equal(os->poller_wait(os, poller, tokens, 100, SL_NEVER - 1), 1);
		assert_int_equal(tokens[0], 11);
	}
	os->eventfd_clear(os, level);
	assert_int_equal(os->poller_wait(os, poller, tokens, 100, 0), 0);
	os->eventfd_signal(os, level);
	os->poller_remove(os, poller, level);
	assert_int_equal(os->poller_wait(os, poller, tokens, 100, 0), 0);
	os->close(os, level);
	os->close(os, edge);
	os->close(os, poller);
}

UNIT_TEST(a_short_wait_is_not_rounded_down)
{
	int poller = os->poller_open(os);
	uint64_t token, start = os->now(os);

	assert_int_equal(os->poller_wait(os, poller, &token, 1, 300 * SL_MICROSECOND), 0);
	assert_true(os->now(os) - start >= 300 * SL_MICROSECOND);
	os->close(os, poller);
}

UNIT_TEST(a_copy_is_allowed_only_as_the_pages_allow)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	char *pages =
		mmap(NULL, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	mprotect(pages + page, page, PROT_READ);
	mprotect(pages + 2 * page, page, PROT_NONE);
	assert_false(os->can_copy(os, pages + 1, page, true));
	assert_false(os->can_copy(os, pages + 1, 2 * page, false));
	/* Before Linux 5.14 none is. */
	assert_int_equal(os->can_copy(os, pages + 1, 2 * page - 1, false),
	                 os->can_copy(os, pages + 1, page - 1, true));
	munmap(pages, 3 * page);
}

UNIT_TEST(holes_are_not_mapped)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	char *pages = mmap(NULL, 3 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_true(os->is_mapped(os, pages + 1, 3 * page - 1));
	munmap(pages + page, page);
	assert_true(os->is_mapped(os, pages + 1, page - 1));
	assert_false(os->is_mapped(os, pages + 1, page));
	assert_false(os->is_mapped(os, pages, 3 * page));
	assert_false(os->is_mapped(os, pages + 2 * page, SIZE_MAX));
	munmap(pages, 3 * page);
}

UNIT_TEST(memory_is_zeroed_and_aligned)
{
	const struct sl_env env = { .system = os };
	char *memory = sl_alloc(&env, 100), zeros[100] = { 0 };

	memset(memory, 1, 100);
	sl_free(&env, memory);
	memory = sl_zalloc(&env, 100);
	assert_int_equal((uintptr_t)memory % SL_CACHE_LINE, 0);
	assert_memory_equal(memory, zeros, 100);
	sl_free(&env, memory);
}

UNIT_TEST(identity_is_steady_and_randomness_is_not)
{
	uint64_t host = os->host_id(os), number = os->random(os);

	assert_int_equal(os->host_id(os), host);
	assert_int_not_equal(os->random(os), number);
}

static uint64_t stopped_clock(const struct sl_system *system)
{
	(void)system;
	return 7;
}

/* All that another user could know is held still, so only the key can make the values secret. */
static int draw_without_getrandom(void)
{
	uint64_t known[] = { 0, stopped_clock(os), (uint64_t)getpid() }, first;
	struct sl_system still = sl_linux;

	still.now = stopped_clock;
	if (!refuse_call(SYS_getrandom) || getrandom(&first, sizeof(first), 0) > 0)
		return UNIT_SKIPPED;
	first = still.random(&still);
	return first != sl_siphash((const uint8_t *)getauxval(AT_RANDOM), known, sizeof(known)) ||
	       first == still.random(&still);
}

UNIT_TEST(without_getrandom_values_are_keyed_by_the_kernels_bytes)
{
	pid_t child = fork();
	int status;

	if (!child)
		_exit(draw_without_getrandom());
	assert_int_equal(waitpid(child, &status, 0), child);
	if (WIFEXITED(status) && WEXITSTATUS(status) == UNIT_SKIPPED)
		skip();
	assert_int_equal(status, 0);
}

static void *note_mask(void *mask)
{
	pthread_sigmask(SIG_SETMASK, NULL, mask);
	return NULL;
}

UNIT_TEST(only_the_new_thread_blocks_signals)
{
	sigset_t mask;
	void *thread;

	assert_int_equal(os->start_thread(os, note_mask, &mask, &thread), 0);
	os->join_thread(os, thread);
	assert_true(sigismember(&mask, SIGALRM));
	note_mask(&mask);
	assert_false(sigismember(&mask, SIGALRM));
}

static void *count_turns(void *argument)
{
	atomic_int *turns = argument;

	while (++*turns < 1000)
		sched_yield();
	return NULL;
}

UNIT_TEST(yield_notices_a_rival_on_its_core)
{
	cpu_set_t before, one = { 0 };
	atomic_int turns = 0;
	int taken = 0, noticed = 0;
	void *thread;

	sched_getaffinity(0, sizeof(before), &before);
	CPU_SET(sched_getcpu(), &one);
	assert_int_equal(sched_setaffinity(0, sizeof(one), &one), 0);
	assert_int_equal(os->start_thread(os, count_turns, &turns, &thread), 0);
	for (int seen = turns; seen < 1000 && taken < 20; seen = turns) {
		bool reported = os->yield(os);

		taken += turns != seen;
		noticed += turns != seen && reported;
	}
	turns = 1000;
	os->join_thread(os, thread);
	sched_setaffinity(0, sizeof(before), &before);
	/* The rival may also get a turn by preemption, just outside the call. */
	assert_true(noticed > taken / 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_eventfd_is_readable_until_cleared),
		cmocka_unit_test(a_short_wait_is_not_rounded_down),
		cmocka_unit_test(a_copy_is_allowed_only_as_the_pages_allow),
		cmocka_unit_test(holes_are_not_mapped),
		cmocka_unit_test(memory_is_zeroed_and_aligned),
		cmocka_unit_test(identity_is_steady_and_randomness_is_not),
		cmocka_unit_test(without_getrandom_values_are_keyed_by_the_kernels_bytes),
		cmocka_unit_test(only_the_new_thread_blocks_signals),
		cmocka_unit_test(yield_notices_a_rival_on_its_core),
	};

	return UNIT_RUN(tests);
}
